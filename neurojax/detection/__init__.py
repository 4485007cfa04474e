"""Signal detection. See docs/detection.md."""

from neurojax.detection.ratio import RatioTest, likelihood_ratio_test, simulated_ratios
from neurojax.detection.roc import Roc, roc_area, roc_curve
from neurojax.detection.sensitivity import Rates, YesNo, d_prime, rates, yes_no
from neurojax.detection.thresholds import (
    Rule,
    best_ratio,
    best_threshold,
    density_threshold,
    gaussian_threshold,
    poisson_threshold,
)

__all__ = [
    "Rates",
    "RatioTest",
    "Roc",
    "Rule",
    "YesNo",
    "best_ratio",
    "best_threshold",
    "d_prime",
    "density_threshold",
    "gaussian_threshold",
    "likelihood_ratio_test",
    "poisson_threshold",
    "rates",
    "roc_area",
    "roc_curve",
    "simulated_ratios",
    "yes_no",
]
