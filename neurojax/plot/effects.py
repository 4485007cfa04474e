"""A fit's filters as numbers to draw, for the plots and for the report."""

import numpy as np
from jaxtyping import Bool, Float

from neurojax.fitting import curves
from neurojax.fitting.result import Fit
from neurojax.model.features import FrozenTerm

_SCALES = {"exp": "log rate", "log": "log rate", "logit": "log odds", "identity": "response"}


def scale_of(fit: Fit) -> str:
    """What the link's scale is called."""
    family, totals = fit.model.family, fit.solution.totals
    rare = family.counts and totals.response.sum() < 0.1 * totals.n_bins.sum()
    if family.link_name == "softplus" and rare:
        return "≈ log rate"  # so far under one spike a bin, it is nearly the exponential
    return _SCALES.get(family.link_name or "", "link scale")


def infinite_lags(
    term: FrozenTerm, unbounded: Bool[np.ndarray, "*filter function"]
) -> Bool[np.ndarray, "*filter lag"]:
    """Where a filter depends on a weight with no finite estimate."""
    sizes = np.abs(term.feature.kernel)  # type: ignore[attr-defined]
    return unbounded @ (sizes > 1e-9 * sizes.max()).T


def peaks(fit: Fit, name: str) -> Float[np.ndarray, "neuron *filter"]:
    """Each filter where it is furthest from zero; NaN if it has no fit, or no finite estimate."""
    term = fit.layout[name]
    # A neuron at a time, since all the coupling filters together are large.
    found = [furthest(curves.over_time(term, each, 1).values, -1) for each in fit.params[name]]
    unknown = fit.unbounded[name].any(axis=-1).T | fit.solution.idle
    return np.where(unknown.T, np.nan, found)


def coupling_matrix(fit: Fit, name: str) -> Float[np.ndarray, "target source"]:
    """The largest of each pair's `peaks`, over the levels of any condition."""
    n = len(fit.unit_ids)
    return np.where(np.eye(n), np.nan, furthest(peaks(fit, name).reshape(n, -1, n), 1))


def furthest(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """The values that are furthest from zero, with their signs."""
    low, high = values.min(axis), values.max(axis)
    return np.where(high > -low, high, low)
