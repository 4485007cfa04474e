"""An estimator for scikit-learn."""
