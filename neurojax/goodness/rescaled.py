"""Intervals in the time of a model's own conditional intensity, where they are exponential.

What an epoch's end cuts off is carried into the next epoch's first interval. So the intervals that
happen to be long are not lost, however short the trials.
"""

import zlib
from functools import partial
from itertools import pairwise, starmap
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from neurojax.core import likelihoods
from neurojax.core.design import Chunk
from neurojax.core.laws import Law
from neurojax.data.points import Points
from neurojax.data.ragged import members, ranks, search_each, sums
from neurojax.data.recording import Recording
from neurojax.fitting import evaluation
from neurojax.fitting.device import elementwise, in_threads
from neurojax.model.families import Family
from neurojax.model.problem import Params, Problem
from neurojax.model.segments import Intervals

_MARKED = 2000  # of a neuron's intervals, at the least, if it has so many
_BYTES_A_SPIKE = 120


class Rescaled(NamedTuple):
    """The neurons' intervals, end to end.

    Attributes:
        marked: The intervals that have marks. See `kolmogorov.null` for those, and for `known`.
    """

    intervals: Float[np.ndarray, " interval"]
    edges: Int[np.ndarray, " neuron+1"]
    marked: Int[np.ndarray, " marked"]
    marks: Float[np.ndarray, "marked parameter"]
    known: Float[np.ndarray, "neuron parameter parameter"]


def uniforms(keys: np.ndarray, edges: np.ndarray, seed: int) -> Float[np.ndarray, " key"]:
    """One for each of the neurons' keys."""
    return np.concatenate([_uniforms(keys[first:stop], seed) for first, stop in pairwise(edges)])


def _uniforms(keys: np.ndarray, seed: int) -> Float[np.ndarray, " key"]:
    """A neuron's are seeded by its own keys, so they depend on nothing else in the recording."""
    salt = zlib.crc32(np.ascontiguousarray(keys).data)
    return np.random.default_rng([seed, salt]).random(len(keys))


def of_counts(
    problem: Problem, params: Params, rec: Recording, seed: int, memory: float
) -> Rescaled:
    """For as many neurons at a time as have room for their spikes."""
    edges, scored = rec.points.edges, problem.scored
    shares = edges[:-1] // max(memory / 2 // _BYTES_A_SPIKE, 1)
    groups = list(pairwise(np.flatnonzero(np.diff(shares, prepend=-1, append=-1)).tolist()))

    def of_group(first: int, stop: int) -> Rescaled:
        kept, own = np.zeros(edges[-1], dtype=bool), np.s_[edges[first] : edges[stop]]
        kept[own] = scored[rec.points.bins[own] - rec.span.start]
        return _of_points(problem, params, rec.points.only(kept), rec.span.start, seed)

    if len(groups) == 1:
        return of_group(*groups[0])
    parts = list(starmap(of_group, groups))
    before = np.cumsum([0, *(len(part.intervals) for part in parts)])
    return parts[0]._replace(
        intervals=np.concatenate([part.intervals for part in parts]),
        edges=np.sum([part.edges for part in parts], axis=0),
        marked=np.concatenate([part.marked + before[i] for i, part in enumerate(parts)]),
        marks=np.concatenate([part.marks for part in parts]),
    )


def _of_points(problem: Problem, params: Params, points: Points, start: int, seed: int) -> Rescaled:
    """A binned model is exactly one in continuous time, with its spikes uniform in their bins.

    After `j` spikes and a share `s` of a bin, the intensity is `mean (1 + a j) / (1 + a mean s)`,
    where `a` is the family's dispersion. The spikes are placed at random, with a fixed seed.
    """
    bins, edges, marked = points.bins - start, points.edges, _marked(points.edges)
    (before, mean, *dispersions), columns = _at_spikes(problem, params, points, bins, marked)
    dispersion, slopes = dispersions[0] if dispersions else None, columns[0]
    elapsed, intervals = np.empty((2, len(bins)))
    neurons = [np.s_[first:stop] for first, stop in pairwise(edges) if first < stop]

    def place(own: slice) -> None:
        ordered = np.sort(bins[own] + _uniforms(bins[own], seed))
        elapsed[own] = (ordered - bins[own]) * mean[own]

    def hazard(means: np.ndarray) -> np.ndarray:
        return means if dispersion is None else elementwise(_hazard, means, dispersion)

    in_threads(place, neurons)
    within, firsts = hazard(elapsed), edges[:-1][np.diff(edges) > 0]
    before += within
    np.subtract(before[1:], before[:-1], out=intervals[1:])
    intervals[firsts] = before[firsts]
    marks = slopes[:, None] * np.column_stack([np.ones(len(marked)), *columns[1:]])
    if dispersion is not None:
        follows = np.ones(len(bins), dtype=bool)
        follows[firsts] = False
        later = follows & (np.diff(bins, prepend=-1) == 0)  # in its bin
        earlier = ranks(np.bincount(np.cumsum(~later)))
        until = np.where(np.roll(later, -1), np.roll(within, -1), hazard(mean))
        intervals += np.roll(dispersion * (earlier + 1) * (until - within), 1) * follows
        a, j, elapsed = (values[marked] for values in (dispersion, earlier, elapsed))
        marks /= (1 + a * elapsed).clip(1e-12)[:, None]
        if problem.family.searched:
            marks = np.c_[marks, (j / (1 + a * j) - elapsed / (1 + a * elapsed)) * (a > 0)]
    elif np.ptp(slopes if len(slopes) else 0):  # under any link, the terms can scale the rate
        marks[:, 0] = 1
    layout, known = problem.layout, np.zeros((len(edges) - 1, marks.shape[1], marks.shape[1]))
    if any(term.penalty for term in layout.with_role("own")):
        penalty, focus = layout.penalty(), np.s_[: 1 + layout.n_own]
        known[:, focus, focus] = [penalty.matrix(each, focus) for each in layout.strengths()]
    return Rescaled(intervals.clip(0, out=intervals), edges, marked, marks, known)


def of_renewal(law: Law, rescaled: Intervals, jitter: Any = None) -> Rescaled:
    """`law` has a value for each neuron. `jitter` is how far rounding may have moved each length.

    The wait for an epoch's first spike is left out, so nothing is assumed of how the train began.
    """
    train, opened, closed = rescaled.all, rescaled.opened, rescaled.closed
    each = jax.tree.map(lambda values: values.repeat(np.diff(rescaled.edges)), law)
    lengths = train.lengths if jitter is None else np.abs(train.lengths + jitter * opened * closed)
    hazards = -elementwise(type(law).log_survival, each, lengths) * opened
    whole = np.flatnonzero(opened & closed)
    edges = np.searchsorted(whole, rescaled.edges)
    cuts = np.union1d(whole + 1, rescaled.edges)
    intervals = sums(hazards, cuts)[np.searchsorted(cuts, whole + 1) - 1]

    def slopes(function: Any, where: np.ndarray) -> Float[np.ndarray, "segment parameter"]:
        some = jax.tree.map(lambda values: values[where], (each, lengths, closed))
        return np.column_stack(elementwise(function, *some))[:, : 1 + bool(law.shape_name)]

    marked, waits = _marked(edges), np.flatnonzero(~opened)
    by_neuron = np.split(slopes(_wait_scores, waits), np.searchsorted(waits, rescaled.edges[1:-1]))
    known = np.array([scores.T @ scores for scores in by_neuron])
    return Rescaled(intervals, edges, marked, slopes(_hazard_marks, whole[marked]), known)


def _marked(edges: np.ndarray) -> Int[np.ndarray, " marked"]:
    steps = (np.diff(edges) // _MARKED).clip(1)
    return np.concatenate(list(map(np.arange, edges[:-1], edges[1:], steps)))


def _hazard(mean: Array, dispersion: Array | None) -> Array:
    return likelihoods.count_hazard(likelihoods.short_of_certain(mean, dispersion), dispersion)


def _in_logs(function: Any, law: Law) -> tuple[Array, ...]:
    """A function's derivatives in the logs of the rate and of the shape."""
    (mean, shape), zero = law.standard, jnp.zeros_like(law.standard[0])
    along = jax.linearize(lambda *standard: function(law.of(*standard)), mean, shape)[1]
    return along(-mean, zero), along(zero, shape)


def _hazard_marks(law: Law, lengths: Array, _: Array) -> tuple[Array, ...]:
    return _in_logs(lambda at: at.log_hazard(lengths), law)


def _wait_scores(law: Law, lengths: Array, closed: Bool[Array, " segment"]) -> tuple[Array, ...]:
    return _in_logs(lambda at: at.log_open(lengths, closed) - closed * jnp.log(at.standard[0]), law)


def _along_chunk(family: Family, rows: Chunk, predictor: Array, extra: Params) -> Any:
    """The whole hazard. For each bin: the hazard before it, the mean, the dispersion; the slope of
    the log mean, and the neuron's own columns."""
    link = partial(family.mean, attempts=rows.attempts)
    mean, rise = jax.jvp(link, [predictor], [jnp.ones_like(predictor)])
    dispersion = family.dispersion(rows.attempts, extra)
    dispersions = [] if dispersion is None else [jnp.broadcast_to(dispersion, mean.shape)]
    # A hazard this large leaves no doubt, and a larger one would swamp the running sum.
    hazard = jnp.where(rows.scored, _hazard(mean, dispersion), 0).clip(max=1e9)
    total = jnp.cumsum(hazard)
    everywhere = [total - hazard, mean.clip(max=1e9), *dispersions]
    return total[-1], everywhere, [rise / mean.clip(1e-300), *rows.own]


def _at_spikes(
    problem: Problem, params: Params, points: Points, bins: np.ndarray, marked: np.ndarray
) -> tuple[Float[np.ndarray, "value spike"], Float[np.ndarray, "value marked"]]:
    """What `_along_chunk` gives: at every spike, and at the marked ones."""
    design, n, rows = problem.design, len(points.edges) - 1, np.asarray(problem.rows)[bins]
    size, totals = design.scored.shape[1], np.zeros((design.capacity + 1, n))
    dispersed = problem.family.dispersion(1, params) is not None
    found = np.empty((2 + dispersed, len(bins))), np.empty((1 + design.layout.n_own, len(marked)))
    spikes = [(rows, points.edges), (rows[marked], np.searchsorted(marked, points.edges))]

    def gather(chunks: range, results: Any) -> None:
        totals[chunks.start + 1 : chunks.stop + 1] = results[0]
        for (where, edges), arrays, into in zip(spikes, results[1:], found, strict=True):
            ends = np.c_[[chunks.start, chunks.stop]] * size
            first, stop = search_each(where, edges, np.tile(np.arange(n), (2, 1)), ends)
            some = members(first, stop)
            chunk, place = np.divmod(where[some] - chunks.start * size, size)
            index = (chunk * n + np.arange(n).repeat(stop - first)) * size + place
            for values, array in zip(into, arrays, strict=True):
                values[some] = array.take(index)

    evaluation.by_chunks(problem, params, _along_chunk, gather)
    found[0][0] += np.cumsum(totals, axis=0).take(rows // size * n + points.neurons)
    return found
