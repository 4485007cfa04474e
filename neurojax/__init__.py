"""Statistical models of spike trains, fitted exactly for whole populations, in JAX."""

import importlib
from typing import Any

from neurojax import bases, coding, counts, decode, describe, detection, plot
from neurojax.analysis.bands import band
from neurojax.analysis.coefficients import coefficient_table
from neurojax.analysis.comparison import compare, sweep
from neurojax.analysis.connectivity import connectivity
from neurojax.analysis.hypotheses import likelihood_ratio_test, wald_test
from neurojax.analysis.intervals import confidence_intervals, delta_method
from neurojax.analysis.validation import cross_validate, penalty_path
from neurojax.core import laws, likelihoods, links
from neurojax.core.quasi_newton import quasi_newton
from neurojax.data.readers.read import read
from neurojax.data.recording import Recording
from neurojax.data.signals import Events, Signal
from neurojax.fitting.compilation import keep_compiled
from neurojax.fitting.curves import Curve
from neurojax.fitting.fit import fit
from neurojax.fitting.interval_fit import fit_intervals
from neurojax.fitting.joining import join
from neurojax.fitting.result import Fit
from neurojax.fitting.storage.loading import load
from neurojax.goodness.implied import interval_density
from neurojax.goodness.rescaling import time_rescaling
from neurojax.goodness.residuals import residuals
from neurojax.messages import NeurojaxWarning
from neurojax.model.families import (
    Bernoulli,
    Binomial,
    Gaussian,
    NegativeBinomial,
    Poisson,
    Renewal,
)
from neurojax.model.glm import GLM
from neurojax.model.penalties import ElasticNet, GroupLasso, Lasso, Ridge, Roughness
from neurojax.model.problem import Problem
from neurojax.model.terms import (
    Coupling,
    Custom,
    Filter,
    History,
    Linear,
    Offset,
    Peristimulus,
    Smooth,
)
from neurojax.report.page import write_report
from neurojax.simulation.continuous import spike_times
from neurojax.simulation.simulate import simulate, stability
from neurojax.version import __version__

__all__ = [
    "GLM",
    "Bernoulli",
    "Binomial",
    "Coupling",
    "Curve",
    "Custom",
    "ElasticNet",
    "Events",
    "Filter",
    "Fit",
    "Gaussian",
    "GroupLasso",
    "History",
    "Lasso",
    "Linear",
    "NegativeBinomial",
    "NeurojaxWarning",
    "Offset",
    "Peristimulus",
    "Poisson",
    "Problem",
    "Recording",
    "Renewal",
    "Ridge",
    "Roughness",
    "Signal",
    "Smooth",
    "__version__",
    "band",
    "bases",
    "coding",
    "coefficient_table",
    "compare",
    "confidence_intervals",
    "connectivity",
    "counts",
    "cross_validate",
    "decode",
    "delta_method",
    "describe",
    "detection",
    "fit",
    "fit_intervals",
    "interval_density",
    "join",
    "keep_compiled",
    "laws",
    "likelihood_ratio_test",
    "likelihoods",
    "links",
    "load",
    "penalty_path",
    "plot",
    "quasi_newton",
    "read",
    "residuals",
    "simulate",
    "spike_times",
    "stability",
    "sweep",
    "time_rescaling",
    "wald_test",
    "write_report",
]


def __getattr__(name: str) -> Any:
    """The modules that need a heavy library are imported on first use."""
    if name in {"sklearn"}:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
