"""Goodness of fit: time rescaling, residuals, and the intervals that a model implies."""
