"""What is measured of the design and the responses before the first step."""

import operator
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from neurojax.core.design import Chunk
from neurojax.core.objective import Loss
from neurojax.fitting.device import compiled, for_each
from neurojax.model.layout import Layout


class Totals(NamedTuple):
    """The part of a `Survey` that a fit keeps."""

    n_bins: Float[np.ndarray, " neuron"]
    response: Float[np.ndarray, " neuron"]
    sum_of_squares: Float[np.ndarray, " neuron"]
    attempts: Float[np.ndarray, " neuron"]

    def vary(self, counts: bool) -> Bool[np.ndarray, " neuron"]:
        """The neurons that had a spike; for real values, two different responses."""
        spread = self.sum_of_squares - self.response**2 / self.n_bins.clip(min=1)
        return self.response > 0 if counts else spread > 1e-13 * self.sum_of_squares


class Survey(NamedTuple):
    """Sums over each neuron's scored bins, and Gram matrices of the constant and shared columns.

    The watched columns are the own ones, if any is unpenalized, then the unpenalized shared ones.
    """

    n_bins: Float[Any, " neuron"]
    response: Float[Any, " neuron"]
    sum_of_squares: Float[Any, " neuron"]
    offset: Float[Any, " neuron"]
    attempts: Float[Any, " neuron"]
    signed: Float[Any, "neuron watched"]  # sum(x)
    absolute: Float[Any, "neuron watched"]  # sum(|x|)
    at_spikes: Float[Any, "neuron watched"]  # sum(|x| y)
    in_partition: Float[Any, "neuron partition"]  # sum(x y), for `widest_partition`
    smallest: Float[Any, "neuron watched"]  # min(|x|), of those that are not zero
    least_offset: Float[Any, " neuron"]
    sampled_gram: Float[Any, "1+shared 1+shared"]  # from some of the bins
    exact_gram: Float[Any, "1+unpenalized 1+unpenalized"]

    def totals(self) -> Totals:
        """Without what only the solver needs."""
        return Totals(self.n_bins, self.response, self.sum_of_squares, self.attempts)

    def plus(self, other: "Survey") -> "Survey":
        """The survey of both sets of bins."""
        minima = (
            np.minimum(self.smallest, other.smallest),
            np.minimum(self.least_offset, other.least_offset),
        )
        return Survey(*map(np.add, self, other))._replace(
            smallest=minima[0], least_offset=minima[1]
        )


def unpenalized_shared(layout: Layout) -> Int[np.ndarray, " column"]:
    """The flat indices of the shared columns that no penalty holds in every direction."""
    spans = [np.r_[layout.slices[term.name]] for term in layout.shared if not term.held]
    return np.concatenate([np.empty(0, int), *spans])


def widest_partition(layout: Layout) -> Int[np.ndarray, " column"]:
    """The flat indices of the widest term of splines or indicators, if there is one."""
    terms = [term for term in layout.shared if term.feature.sums_to_one and term.bounded]
    return np.r_[layout.slices[terms[-1].name]] if terms else np.empty(0, int)


def survey(losses: list[Loss], layout: Layout, per_chunk: int, fold: int | None) -> Survey:
    """One pass over the design, or one fold. The sampled Gram takes `per_chunk` bins a chunk."""
    columns = [f(layout) - 1 - layout.n_own for f in (unpenalized_shared, widest_partition)]
    parts = jax.device_get(
        for_each(losses, _survey, *columns, per_chunk, watches_own(layout), fold)
    )
    minima, sums, *grams = reduce(partial(_merge, np.minimum), parts)
    smallest, least_offset = minima[:, :-1], minima[:, -1]
    by_column = np.split(sums[:, 5:], smallest.shape[1] * np.arange(1, 4), axis=1)
    fields = [*sums[:, :5].T, *by_column, smallest, least_offset, *grams]
    return Survey(*fields)


def _merge(minimum: Any, first: list[Any], second: list[Any]) -> list[Any]:
    return [minimum(first[0], second[0]), *map(operator.add, first[1:], second[1:])]


def watches_own(layout: Layout) -> bool:
    """Whether any of a neuron's own columns is unpenalized."""
    return any(not term.held for term in layout.with_role("own"))


@partial(compiled, static_argnums=(3, 4))
def _survey(
    loss: Loss,
    unpenalized: Int[Array, " column"],
    partition: Int[Array, " part"],
    per_chunk: int,
    own: bool,
    fold: Int[Array, ""] | None,
) -> list[Array]:
    """The minima and the sums, side by side in the order of `Survey`, and the Gram matrices."""

    @jax.jit  # traced once, for its shapes and for the loop
    def measure(chunk: Chunk, unpenalized: Array, partition: Array) -> list[Array]:
        dtype, n_rows = chunk.shared.dtype, chunk.shared.shape[1]
        response, shared = chunk.response.astype(dtype), chunk.shared[unpenalized]
        scored = chunk.scored.astype(dtype)
        offset = 0 if chunk.offset is None else chunk.offset
        addends = (1, response, response**2, offset, loss.likelihood.attempts(chunk.attempts))
        sums = [(scored * addend).sum(axis=1, keepdims=True) for addend in addends]
        for transform, factor in (jnp.positive, scored), (jnp.abs, scored), (jnp.abs, response):
            sums += [jnp.einsum("nct,nt->nc", transform(chunk.own), factor)] if own else []
            sums += [factor @ transform(shared).T]
        sums += [response @ chunk.shared[partition].T]

        constant = chunk.scored.any(axis=0, keepdims=True).astype(dtype)
        some = np.sort(np.random.default_rng(0).permutation(n_rows)[:per_chunk])
        sample = jnp.vstack([constant[:, some], chunk.shared[:, some]])
        exact = jnp.vstack([constant, shared]).astype(float)
        least = [
            jnp.abs(x).min(-1, where=x != 0, initial=jnp.inf)
            for x in [chunk.own] * own + [shared[None]]
        ]
        least += [jnp.min(offset + jnp.zeros((1, n_rows), dtype), axis=1, keepdims=True)]
        minima, totals = (
            jnp.hstack([jnp.broadcast_to(x, (len(response), x.shape[1])) for x in parts])
            for parts in (least, sums)
        )
        return [minima, totals, sample @ sample.T, exact @ exact.T]

    def add(totals: list[Array], _: Array, chunk: Chunk) -> list[Array]:
        def merged(chunk: Chunk) -> list[Array]:
            return _merge(jnp.minimum, totals, measure(chunk, unpenalized, partition))

        if fold is None:
            return merged(chunk)
        inside = chunk.label == fold
        masked = {name: inside * getattr(chunk, name) for name in ("shared", "own", "response")}
        some = chunk._replace(scored=inside & chunk.scored, **masked)
        return jax.lax.cond(some.scored.any(), merged, lambda _: totals, some)

    shapes = measure.eval_shape(loss.design.abstract_chunk(), unpenalized, partition)
    start = [
        jnp.full(shapes[0].shape, jnp.inf, float),
        *(jnp.zeros(part.shape) for part in shapes[1:]),
    ]
    return loss.design.fold(add, start)
