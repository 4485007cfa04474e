"""Descriptions of a population's spike trains that need no model. See docs/description.md."""

from neurojax.describe.correlograms import Correlogram, autocorrelogram, cross_correlogram
from neurojax.describe.peristimulus import PSTH, WidthCosts, psth, psth_width
from neurojax.describe.reflection import Reflection, reflection_coefficients
from neurojax.describe.trials import Raster, Trials, align, raster
from neurojax.describe.triggered import TriggeredAverage, spike_triggered_average
from neurojax.describe.tuning import TuningCurve, tuning_curve
from neurojax.describe.variability import (
    FanoFactor,
    IntervalHistogram,
    fano_factor,
    interval_histogram,
    intervals,
)

__all__ = [
    "PSTH",
    "Correlogram",
    "FanoFactor",
    "IntervalHistogram",
    "Raster",
    "Reflection",
    "Trials",
    "TriggeredAverage",
    "TuningCurve",
    "WidthCosts",
    "align",
    "autocorrelogram",
    "cross_correlogram",
    "fano_factor",
    "interval_histogram",
    "intervals",
    "psth",
    "psth_width",
    "raster",
    "reflection_coefficients",
    "spike_triggered_average",
    "tuning_curve",
]
