"""Population codes, and their limits. See docs/coding.md."""

from neurojax.coding.accuracy import Performance, estimator_performance, performance
from neurojax.coding.code import Code
from neurojax.coding.correlations import (
    noise_correlation,
    residual_correlation,
    signal_correlation,
    tuning_correlation,
)
from neurojax.coding.curves import Cosine, Gaussian, RectifiedCosine, TuningCurves, VonMises
from neurojax.coding.empirical import EmpiricalInformation, empirical_entropy, empirical_information
from neurojax.coding.encoding import code_of
from neurojax.coding.fisher import cramer_rao, discriminability, fisher_information
from neurojax.coding.linear import LinearInformation, linear_information
from neurojax.coding.shannon import Information, mutual_information
from neurojax.coding.tuning_fit import TuningFit, fit_tuning

__all__ = [
    "Code",
    "Cosine",
    "EmpiricalInformation",
    "Gaussian",
    "Information",
    "LinearInformation",
    "Performance",
    "RectifiedCosine",
    "TuningCurves",
    "TuningFit",
    "VonMises",
    "code_of",
    "cramer_rao",
    "discriminability",
    "empirical_entropy",
    "empirical_information",
    "estimator_performance",
    "fisher_information",
    "fit_tuning",
    "linear_information",
    "mutual_information",
    "noise_correlation",
    "performance",
    "residual_correlation",
    "signal_correlation",
    "tuning_correlation",
]
