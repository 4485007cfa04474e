"""A term's weights as the filter or the tuning curve that they stand for."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from neurojax.data.recording import Recording
from neurojax.fitting import evaluation
from neurojax.fitting.device import exact_arithmetic
from neurojax.model.features import Expanded, Feature, Filtered, FrozenTerm, TimeCourse, Timed
from neurojax.model.problem import Params, Problem

_GRID_POINTS = {1: 200, 2: 50}  # along each dimension; 20 for more dimensions


class Curve(NamedTuple):
    """`values[neuron, ..., i]` belongs to `x[i]`. The axes between are levels and channels.

    On a grid of several dimensions, `x` is `(*grid, dimension)` and `values` ends in `grid`.
    """

    x: np.ndarray
    values: np.ndarray


def over_time(term: FrozenTerm, weights: np.ndarray, dt: float) -> Curve:
    """The weighted sum of a term's functions, at each lag or at the centre of each bin."""
    feature = term.feature
    if not isinstance(feature, Timed):
        raise ValueError(f"Term {term.name!r} is no function of time. Use tuning_curve.")
    first = 0.5 if isinstance(feature, TimeCourse) else feature.first
    return Curve((first + np.arange(len(feature.kernel))) * dt, weights @ feature.kernel.T)


def tuning(
    problem: Problem, rec: Recording, params: Params, name: str, at: ArrayLike | None
) -> Curve:
    """The mean response against a term's input, with the rest of the predictor at its median."""
    term, family = problem.design.layout[name], problem.family
    x, columns = _columns(term, rec, at)
    weights = params[name]
    leading = weights.shape[: weights.ndim - len(term.feature.channels + term.feature.functions)]
    effect = np.tensordot(weights.reshape(*leading, -1), columns, axes=(-1, -1))
    groups = np.ones((1, rec.n_bins), dtype=bool)
    if term.by is not None and term.by.levels:
        groups = term.by.read(rec)[rec.span.start : rec.span.stop, 0] == np.c_[: term.by.width]
    others = params | {name: np.zeros_like(weights)}
    rest = np.stack([evaluation.median_predictor(problem, others, bins) for bins in groups], axis=1)
    predictor = effect + rest.reshape(*rest.shape, *[1] * (effect.ndim - 2))
    attempts = np.nanmean(rec.signal(family.attempts_signal)) if family.attempts_signal else None
    with exact_arithmetic():
        mean = np.asarray(family.mean(predictor, attempts))
    return Curve(x, mean / rec.dt if family.counts else mean)


def _columns(
    term: FrozenTerm, rec: Recording, at: ArrayLike | None
) -> tuple[np.ndarray, Float[np.ndarray, "*point column"]]:
    """The points, and the term's columns there."""
    feature = term.feature
    if isinstance(feature, Filtered):
        raise ValueError(f"Term {term.name!r} is a filter. Use fit.filter({term.name!r}).")
    if isinstance(feature, TimeCourse) or feature.source.levels:
        if at is not None:
            raise ValueError(f"Term {term.name!r} has fixed points. Leave out at=.")
        if isinstance(feature, TimeCourse):
            return (np.arange(len(feature.kernel)) + 0.5) * rec.dt, feature.kernel
        return np.array(feature.source.levels), np.eye(feature.source.width)
    width = feature.source.width
    x = _grid(feature, rec) if at is None else np.array(at, dtype=np.float64, ndmin=1)
    if width > 1 and x.shape[-1] != width:
        raise ValueError(f"Term {term.name!r} needs at= of shape (point, {width}); got {x.shape}.")
    columns = x.reshape(-1, width)
    if isinstance(feature, Expanded):
        columns = np.asarray(feature.basis(columns if width > 1 else columns[:, 0]))
    return x, columns.reshape(*(x.shape[:-1] if width > 1 else x.shape), -1)


def _grid(feature: Feature, rec: Recording) -> np.ndarray:
    """Evenly spaced points over the training range."""
    if feature.source.width > 3:
        raise ValueError(f"The signal has {feature.source.width} channels. Give the points as at=.")
    if isinstance(feature, Expanded):
        ranges = feature.basis.ranges
    else:
        values = feature.source.read(rec)[rec.span.start : rec.span.stop]
        ranges = tuple(zip(np.nanmin(values, axis=0), np.nanmax(values, axis=0), strict=True))
    axes = [np.linspace(*ends, _GRID_POINTS.get(len(ranges), 20)) for ends in ranges]
    return axes[0] if len(axes) == 1 else np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
