"""Fitted weights applied to a recording, in float64, with NumPy results."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from neurojax.core import links
from neurojax.core.design import Chunk, Part
from neurojax.core.laws import Law
from neurojax.core.module import changed
from neurojax.core.objective import where_scored
from neurojax.fitting.device import (
    Device,
    check_result,
    compiled,
    exact_arithmetic,
    in_threads,
    optimized,
    total_over,
)
from neurojax.fitting.solver.renewal import intervals_of
from neurojax.fitting.solver.survey import Totals
from neurojax.model import problem as problems
from neurojax.model.binding import power_of_two, spread_chunks
from neurojax.model.families import Family
from neurojax.model.problem import Params, Problem, each_neuron
from neurojax.model.renewal import RenewalLoss
from neurojax.model.segments import Intervals

_GROUP = 2**19  # numbers in the results of some chunks, which then stay in the cache


class Scores(NamedTuple):
    """Sums over each neuron's scored bins."""

    log_likelihood: Float[Any, " neuron"]
    constant_log_likelihood: Float[Any, " neuron"]
    response: Float[Any, " neuron"]
    n_bins: Float[Any, " neuron"]

    def bits(self, family: Family) -> Float[np.ndarray, "*fold neuron"]:
        """The gain over the constant, for each spike or else each bin; NaN if there is none."""
        amount = self.response if family.counts else self.n_bins
        gain = (self.log_likelihood - self.constant_log_likelihood) / np.log(2)
        return np.divide(gain, amount, out=np.full_like(gain, np.nan), where=amount > 0)


class Deviances(NamedTuple):
    """Twice the kernel's shortfall from a perfect fit's."""

    fitted: Float[Any, " neuron"]
    constant: Float[Any, " neuron"]


def scores(problem: Problem, params: Params, training: Totals) -> Scores:
    """The log-likelihood of the fit, and that of a constant at the training mean."""
    mean, extra = _constant(problem.family, training)
    if problem.segments is None:
        return _total(problem, params, _scores, mean, extra)
    intervals = intervals_of(problem)
    n_spikes, n_bins = intervals.n_spikes(), intervals.duration().round()
    constant = n_spikes * np.log(mean / problem.segments.dt) - mean * n_bins
    with exact_arithmetic():
        return Scores(np.array(_log_likelihood(problem, params)), constant, n_spikes, n_bins)


_log_likelihood = optimized(Problem.log_likelihood)


def deviances(problem: Problem, params: Params, training: Totals) -> Deviances:
    """Of the fit, and of a constant at the training mean."""
    if problem.segments is not None:
        raise ValueError(
            "A renewal model has no deviance, since a density of exact times has no perfect fit. "
            "Use score, compare or time_rescaling."
        )
    return _total(problem, params, _deviances, _constant(problem.family, training)[0])


def _constant(family: Family, totals: Totals) -> tuple[Any, Params]:
    return family.constant(totals.response, totals.sum_of_squares, totals.n_bins, totals.attempts)


def _scores(
    family: Family, rows: Chunk, predictor: Array, extra: Params, mean: Array, plain: Params
) -> Scores:
    unlinked, constant = family.with_link(links.identity), jnp.full_like(predictor, mean)
    return Scores(
        where_scored(rows, partial(family.log_likelihood, **extra), predictor).sum(),
        where_scored(rows, partial(unlinked.log_likelihood, **plain), constant).sum(),
        where_scored(rows, lambda _, response, __: response, predictor).sum(),
        rows.scored.sum(dtype=float),
    )


def _deviances(
    family: Family, rows: Chunk, predictor: Array, extra: Params, mean: Array
) -> Deviances:
    unlinked = family.with_link(links.identity)

    def total(family: Family, at: Array) -> Array:
        return 2 * where_scored(rows, partial(family.kernel, **extra), at).sum()

    perfect = total(unlinked, rows.response / jnp.maximum(family.attempts(rows.attempts), 1.0))
    constant = total(unlinked, jnp.full_like(predictor, mean))
    return Deviances(perfect - total(family, predictor), perfect - constant)


def _total(problem: Problem, params: Params, function: Any, *per_neuron: Any) -> Any:
    """The sum of `function` over the chunks from the first scored bin to the last."""
    busy = np.flatnonzero(np.asarray(problem.design.scored).any(axis=1))
    first, last = busy[[0, -1]] if busy.size else (0, 0)
    design, step = changed(problem.design, n_chunks=np.int32(last + 1)), Device.default().threads
    with exact_arithmetic():
        design = design.on_device()  # once, for all the parts
        parts = [Part(design, np.int32(i), step) for i in range(first, min(first + step, last + 1))]
        return total_over(parts, _sum, problem.family, params, function, per_neuron)


@partial(optimized, static_argnums=3)
def _sum(part: Any, family: Family, params: Params, function: Any, per_neuron: Any) -> Any:
    extra = {name: params[name] for name in family.extra_parameters}
    _, of_chunk = each_neuron(
        part.whole, family, params, partial(function, family), extra, *per_neuron
    )
    of_chunk = jax.jit(of_chunk)  # traced once, for its shapes and for the loop
    zeros = jax.tree.map(jnp.zeros_like, of_chunk.eval_shape(part.abstract_chunk()))
    return part.fold(lambda total, _, chunk: jax.tree.map(jnp.add, total, of_chunk(chunk)), zeros)


def by_chunks(problem: Problem, params: Params, function: Any, digest: Any) -> None:
    """Call `digest(chunks, results)` for each group of chunks, in bounded memory.

    The results are those of `function(family, rows, predictor, extra)`, by chunk and neuron.
    """
    design, layout = problem.design, problem.layout
    n_chunks, numbers = int(design.n_chunks), layout.n_neurons * (4 + layout.n_own)
    size = min(power_of_two(_GROUP / numbers / design.scored.shape[1]), design.capacity)
    with exact_arithmetic():
        inputs = design.on_device(), problem.family, jax.device_put(params)

    def one(first: int) -> None:
        chunks = range(first, min(first + size, n_chunks))
        results = _each(*inputs, function, np.resize(chunks, size))
        digest(chunks, jax.tree.map(lambda x: np.asarray(x)[: len(chunks)], results))

    in_threads(one, range(0, n_chunks, size))


@partial(optimized, static_argnums=3)
def _each(design: Any, family: Family, params: Params, function: Any, chunks: Array) -> Any:
    extra = {name: params[name] for name in family.extra_parameters}
    design, of_chunk = each_neuron(design, family, params, partial(function, family), extra)
    return design.map(of_chunk, chunks)


def rescaled_intervals(problem: Problem, params: Params) -> tuple[Law, Intervals, Intervals]:
    """Each neuron's law at a mean of one; and the segments in bins, and in expected spikes."""
    train, edges = intervals_of(problem)
    with exact_arithmetic():
        lengths = np.asarray(_lengths(problem, params))
    lengths = lengths[np.arange(lengths.shape[1]) < np.diff(edges)[:, None]]
    unit = problem.family.unit_law(params, len(edges) - 1)  # type: ignore[attr-defined]
    return unit, Intervals(train, edges), Intervals(train._replace(lengths=lengths), edges)


@optimized
def _lengths(problem: Problem, params: Params) -> Array:
    return problem.each_train(RenewalLoss.rescaled, params)[0]


_predict = optimized(problems.predict, static_argnums=4)


def predict(
    problem: Problem, params: Params, fitted: Bool[np.ndarray, " neuron"]
) -> Float[np.ndarray, "time neuron"]:
    """The expected response in each bin; NaN for a neuron with no fit."""
    rows, size = np.asarray(problem.rows), problem.design.scored.shape[1]
    cure = "Take a part of the recording, as from rec.split."
    check_result(len(rows) * len(fitted), f"{len(rows):,} bins of {len(fitted):,} neurons", cure)
    means, scored = np.empty((len(rows), len(fitted))), problem.scored

    def keep(chunks: range, found: Float[np.ndarray, "chunk neuron time"]) -> None:
        bins = slice(*np.searchsorted(rows, [chunks.start * size, chunks.stop * size]))
        chunk, place = np.divmod(rows[bins] - chunks.start * size, size)
        means[bins] = found[chunk, :, place]

    by_chunks(problem, params, _mean, keep)
    means[~scored], means[:, ~fitted] = np.nan, np.nan
    return means


def _mean(family: Family, rows: Chunk, predictor: Array, _: Params) -> Array:
    return family.mean(predictor, rows.attempts)


class Median:
    """The median of the predictor over some bins, from chunks spread through them."""

    def __init__(self, problem: Problem, params: Params, bins: Bool[np.ndarray, " time"]) -> None:
        wanted = np.asarray(problem.design.scored) & problem.by_row(bins)
        wanted = wanted if wanted.any() else np.asarray(problem.design.scored)
        chunks = spread_chunks(wanted, 32)
        self._inputs = (problem.design, problem.family, params, chunks)
        self._counted = (wanted[chunks] & (np.diff(chunks, prepend=-1) > 0)[:, None]).ravel()
        with exact_arithmetic():
            self.sample = np.asarray(_predict(*self._inputs, False))[self._counted]
        self.value: Float[np.ndarray, " neuron"] = np.median(self.sample, axis=0)

    def gradient(self) -> Float[np.ndarray, "neuron weight"]:
        """In the weights: the mean row of the tenth of the bins that are nearest to the median."""
        distance = np.abs(self.sample - self.value)
        near = distance <= np.quantile(distance, 0.1, axis=0)
        shares = np.zeros((len(self._counted), len(self.value)))
        shares[self._counted] = near / near.sum(axis=0).clip(1)
        with exact_arithmetic():
            return np.array(_mean_row(*self._inputs, shares))


@compiled
def _mean_row(design: Any, family: Family, params: Params, chunks: Array, shares: Array) -> Array:
    _, pull_back = jax.vjp(lambda p: problems.predict(design, family, p, chunks, False), params)
    return design.layout.pack(pull_back(shares)[0])
