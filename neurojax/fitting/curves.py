"""A term's weights as the filter or the tuning curve that they stand for."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from neurojax.data.recording import Recording
from neurojax.fitting.device import exact_arithmetic
from neurojax.fitting.evaluation import Median
from neurojax.model.features import (
    Expanded,
    Feature,
    Filtered,
    FrozenTerm,
    Learned,
    TimeCourse,
    Timed,
)
from neurojax.model.problem import Params, Problem

GRID_POINTS = {1: 200, 2: 50}  # along each dimension; 20 for more dimensions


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


class Tuning:
    """The predictor against a term's input, with the rest of it at its median.

    Attributes:
        x: The points.
        predictor: For each neuron, then for each level or channel of `by=`, then at each point.
        rests: The rest of the predictor, for each level of a condition in `by=`, or else for all.
    """

    def __init__(
        self, problem: Problem, rec: Recording, params: Params, name: str, at: ArrayLike | None
    ) -> None:
        self._problem, self._rec, self._term = problem, rec, problem.layout[name]
        term, self._params, self._weights = self._term, params, problem.layout.pack(params, np)
        self.x, self._columns = _columns(term, rec, at)
        weights = self._weights[:, problem.layout.slices[name]]
        if isinstance(term.feature, Learned):
            effect = self._by_module(term.feature.apply)
            # A module need not vanish at zero weights, so it is left out altogether.
            others = problem.with_layout(problem.layout.without(name)), params
        else:
            by = term.shape[: len(term.shape) - len(term.feature.channels + term.feature.functions)]
            effect = np.tensordot(weights.reshape(len(weights), *by, -1), self._columns, (-1, -1))
            others = problem, params | {name: np.zeros_like(params[name])}
        groups = np.ones((1, rec.n_bins), dtype=bool)
        if term.by is not None and term.by.levels:
            groups = term.by.read(rec)[rec.span.start : rec.span.stop, 0] == np.c_[: term.by.width]
        self._others = others[0].layout
        self.rests = [Median(*others, bins) for bins in groups]
        rest = np.stack([median.value for median in self.rests], axis=1)
        self.predictor = effect + rest.reshape(*rest.shape, *[1] * (effect.ndim - 2))

    def mean(self, predictor: Float[np.ndarray, "neuron ..."]) -> Float[np.ndarray, "neuron ..."]:
        """Through the link: in spikes a second, or for the Gaussian family as a response."""
        family, rec = self._problem.family, self._rec
        attempts = np.nanmean(rec.signal(name)) if (name := family.attempts_signal) else None
        with exact_arithmetic():
            flat = self._problem.layout.linked(self._params, predictor.reshape(len(predictor), -1))
            mean = np.asarray(family.mean(flat, attempts)).reshape(predictor.shape)
        return mean / rec.dt if family.counts else mean

    def columns(self) -> Float[np.ndarray, "neuron point column"]:
        """The derivatives of one level's curve in that level's weights."""
        if isinstance(self._term.feature, Learned):
            columns = self._by_module(jax.jacfwd(self._term.feature.apply))
            return columns.reshape(len(columns), -1, columns.shape[-1])
        columns = self._columns.reshape(-1, self._columns.shape[-1])
        return np.broadcast_to(columns, (len(self._weights), *columns.shape))

    def rest_gradients(self) -> Float[np.ndarray, "neuron level weight"]:
        """The derivatives of the rest in the other terms' weights."""
        layout, name = self._problem.layout, self._term.name
        zeros = {name: layout.unpack(np.zeros_like(self._weights))[name]}
        gradients = (self._others.unpack(median.gradient()) | zeros for median in self.rests)
        return np.stack([layout.pack(gradient, np) for gradient in gradients], axis=1)

    def _by_module(self, function: Any) -> np.ndarray:
        weights = self._weights[:, self._problem.layout.slices[self._term.name]]
        points = self._columns.reshape(-1, self._columns.shape[-1])
        with exact_arithmetic():
            values = np.asarray(jax.jit(jax.vmap(function, (0, None)))(weights, points))
        return values.reshape(len(values), *self._columns.shape[:-1], *values.shape[2:])


def _columns(
    term: FrozenTerm, rec: Recording, at: ArrayLike | None
) -> tuple[np.ndarray, Float[np.ndarray, "*point column"]]:
    """The points, and the term's columns there."""
    feature = term.feature
    if term.is_shape:
        raise ValueError(f"{term.name!r} is a number, and no curve. See params[{term.name!r}].")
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
    axes = [np.linspace(*ends, GRID_POINTS.get(len(ranges), 20)) for ends in ranges]
    return axes[0] if len(axes) == 1 else np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
