"""The likelihood and the posterior on a grid, for each window on its own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from neurojax.core.newton import climb
from neurojax.core.state_space import normalized
from neurojax.data.checks import is_traced
from neurojax.data.space import TURN, Space
from neurojax.decode.evidence import Block
from neurojax.decode.gathering import gather
from neurojax.decode.grid import Grid
from neurojax.decode.likelihood import Likelihood, OnGrid, Points
from neurojax.decode.results import GridPosterior
from neurojax.decode.task import Task
from neurojax.fitting.device import check_result, exact_unless_traced, traced


class Summary(NamedTuple):
    """What is kept of some windows' posteriors. The first two are places in the grid."""

    map: Int[Any, " window"]
    ml: Int[Any, " window"]
    moments: Float[Any, "window coordinate"]
    posterior: Float[Any, "window point"] | None

    @classmethod
    def of(cls, posterior: OnGrid, ml: Array, coordinates: Array, keep: bool) -> "Summary":
        return cls(_greatest(posterior), ml, posterior @ coordinates, posterior if keep else None)


def likeliest(log_likelihood: OnGrid, prior: Float[Array, " point"]) -> Int[Array, " window"]:
    """Among the points that the prior allows."""
    return _greatest(jnp.where(prior > 0, log_likelihood, -jnp.inf))


def _greatest(values: OnGrid) -> Int[Array, " window"]:
    """`argmax`, which XLA takes eight times as long over on a CPU."""
    places = jnp.arange(values.shape[1], dtype=values.dtype)
    at_top = jnp.where(values < values.max(axis=1, keepdims=True), places[-1], places)
    return at_top.min(axis=1).astype(jnp.int32)


class OnAGrid:
    """What every decoder on a grid starts from, and how it ends."""

    def __init__(self, task: Task, grid: Any, keep: bool) -> None:
        self.task, self.grid, self.keep = task, Grid.of(task, grid), bool(keep)
        if keep:
            n, size = len(task.opens), len(self.grid)
            cure = "Take a longer window or a coarser grid, or keep=False for the estimates alone."
            check_result(n * size, f"{n:,} windows x {size:,} grid points", cure)
        evidence, points = task.evidence(self.grid.space), self.grid.points
        task.check_model(self.grid.space.squeezed(points))
        self.blocks = evidence.blocks(len(points))
        self._tables = {id(r): _table(r.likelihood, points) for r in evidence.readers}
        self._centre = points.mean(axis=0) * self.grid.space.linear
        centred = points - self._centre
        self.coordinates = jax.device_put(np.c_[self.grid.space.embed(centred), centred**2])

    def inputs(self, block: Block) -> tuple[Likelihood, Any, Any]:
        """A block's likelihood, with its data and its table."""
        return block.reader.likelihood, block.data(), self._tables[id(block.reader)]

    def result(self, summary: Summary, peaks: Any = None) -> GridPosterior:
        """`peaks` are the MAP and ML values, if they are off the grid."""
        space, xp = self.grid.space, summary.moments.__array_namespace__()
        points = xp.asarray(self.grid.points)
        first, squares = summary.moments[:, : -len(space)], summary.moments[:, -len(space) :]
        spreads = zip(space.split(first), squares.T, space.periods, space.levels, strict=True)
        deviation = xp.stack([_deviation(*spread) for spread in spreads], axis=1)
        map_, ml = peaks or (points[summary.map], points[summary.ml])
        mean, task = space.nearest(first) + self._centre, self.task
        task.runaways.report(task.responses)
        rest = ml, mean, deviation, self.grid.points, summary.posterior
        return GridPosterior(space, task.times, task.actual(space), map_, *rest, **task.about)


def _deviation(first: Any, square: Any, period: float | None, levels: Any) -> Any:
    if levels:
        return 1 - first.max(axis=1)
    xp, length = first.__array_namespace__(), (first**2).sum(axis=1)
    variance = -xp.log(length.clip(1e-30)) * (period / TURN) ** 2 if period else square - length
    return xp.where(variance > 0, variance, 1) ** 0.5 * (variance > 0)  # with a slope at zero


@eqx.filter_jit
def _table(likelihood: Likelihood, points: Points) -> Any:
    return likelihood.table(points)


@exact_unless_traced
def bayes(
    model: Any,
    rec: Any,
    signal: Any = None,
    grid: Any = None,
    window: Any = None,
    *,
    prior: Any = None,
    refine: bool = False,
    keep: bool = True,
) -> GridPosterior:
    """The posterior of a signal in each window, through which it is taken to hold still.

    Args:
        model: A `Fit`, a `Code`, or a JAX function from a stimulus to each neuron's rate in Hz.
        rec: A `Recording`, which need not have the signal; or responses as `(window, neuron)`.
        signal: Its name, or a tuple of names.
        grid: Points, as `(point,)` or `(point, dimension)`; a number of them for each dimension;
            or a tuple with each dimension's values or number. The default spans the training data.
        window: In seconds, or `"trial"`. The default is a trial for a signal that has one value a
            trial, and else a bin.
        prior: Weights for the points, a density function of all of them, `"flat"`, or the
            training `"occupancy"`. The default is flat over the points that training covered.
        refine: Move `map` and `ml` off the grid, to the nearest peaks.
        keep: Whether to keep the posterior itself, or only the estimates.
    """
    on = OnAGrid(Task.of(model, rec, signal, window), grid, keep)
    chances = on.grid.prior(prior)
    refiner = _Refiner.of(on.grid, prior, chances) if refine else None
    chances = jax.device_put(chances)

    def one(block: Block) -> tuple[Summary, Any]:
        inputs = on.inputs(block)
        summary = _summary(*inputs, chances, on.coordinates, on.keep)
        return summary, refiner and refiner.peaks(*inputs[:2], summary.map, summary.ml)

    return on.result(*gather(one, on.blocks))


@eqx.filter_jit
def _summary(
    likelihood: Likelihood, data: Any, table: Any, prior: Array, coordinates: Array, keep: bool
) -> Summary:
    values = likelihood.on_grid(data, table)
    return Summary.of(normalized(prior, values), likeliest(values, prior), coordinates, keep)


@exact_unless_traced
def log_likelihood(
    model: Any, rec: Any, signal: Any = None, grid: Any = None, window: Any = None
) -> Float[Any, "window point"]:
    """Of each grid point, in nats below the window's greatest. The arguments are `bayes`'s."""
    on = OnAGrid(Task.of(model, rec, signal, window), grid, True)
    values = gather(lambda block: _relative(*on.inputs(block)), on.blocks)
    on.task.runaways.report(rec)
    return values


@eqx.filter_jit
def _relative(likelihood: Likelihood, data: Any, table: Any) -> OnGrid:
    values = likelihood.on_grid(data, table)
    return values - values.max(axis=1, keepdims=True)


class _Refiner(eqx.Module):
    """Climbs from grid points, within the grid's range and the part that the prior allows."""

    space: Space = eqx.field(static=True)
    density: Callable[[Array], Array] | None
    points: Points
    spacing: Float[Any, " dimension"]
    distinct: Any
    allowed: Any
    derivatives: bool = eqx.field(static=True, default_factory=traced)

    @classmethod
    def of(cls, grid: Grid, prior: Any, chances: Any) -> "_Refiner":
        named = isinstance(prior, str | None)
        weights = prior == "occupancy" if named else not callable(prior)
        if weights and (is_traced(chances) or np.ptp(chances[chances > 0])):
            raise ValueError(
                "refine=True needs the prior between the grid points too. Give it as a density "
                "function, written with jax.numpy."
            )
        within = grid.points, grid.spacing, grid.distinct | (chances > 0), chances > 0
        if not callable(prior):
            return cls(grid.space, None, *within)

        def density(x: Array) -> Array:  # a new function each time, for what it closes over
            return prior(grid.space.squeezed(x[None])).reshape(())

        try:
            jax.eval_shape(density, grid.points[0])
        except jax.errors.JAXTypeError:
            raise TypeError("For refine=True, write the prior with jax.numpy.") from None
        return cls(grid.space, density, *within)

    @eqx.filter_jit
    def peaks(self, likelihood: Likelihood, data: Any, map_: Array, ml: Array) -> tuple[Any, Any]:
        def from_points(function: Any, starts: Array) -> Points:
            return jax.vmap(lambda datum, i: self._peak(lambda x: function(datum, x), i))(
                data, starts
            )

        best = from_points(likelihood.at, ml)
        if (density := self.density) is None:
            return best, best
        return from_points(lambda d, x: likelihood.at(d, x) + jnp.log(density(x)), map_), best

    def _peak(self, function: Callable[[Array], Array], index: Array) -> Array:
        space, points, start = self.space, self.points, self.points[index]
        low, high = (
            jnp.where(space.linear, (end - start) / self.spacing, ~space.labelled * far)
            for end, far in ((points.min(axis=0), -1e9), (points.max(axis=0), 1e9))
        )

        def point(steps: Array) -> Array:
            return space.wrapped(start + steps * self.spacing)

        peak = point(climb(lambda steps: function(point(steps)), low, high, 2, self.derivatives)[0])
        apart = (space.difference(points, peak) / self.spacing) ** 2
        nearest = jnp.where(self.distinct, apart.sum(axis=1), jnp.inf).argmin()
        return jnp.where(self.allowed[nearest], peak, start)
