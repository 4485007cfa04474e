"""Plots, with matplotlib, which is imported on the first call. See docs/plots.md.

Each draws on `ax=`, or else on a new figure, and returns the axes. `unit` is an id or a list of
ids; by default, all of them.
"""

from neurojax.plot.checks import aic, autocorrelation, intervals, ks, roc
from neurojax.plot.decoding import posterior
from neurojax.plot.maps import coupling, place_field
from neurojax.plot.rasters import raster
from neurojax.plot.rates import correlogram, psth, tuning_curve
from neurojax.plot.terms import filter

__all__ = [
    "aic",
    "autocorrelation",
    "correlogram",
    "coupling",
    "filter",
    "intervals",
    "ks",
    "place_field",
    "posterior",
    "psth",
    "raster",
    "roc",
    "tuning_curve",
]
