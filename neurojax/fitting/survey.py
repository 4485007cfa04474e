"""What is measured of the design and the responses before the first step."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from neurojax.core.design import Chunk
from neurojax.core.objective import Loss
from neurojax.fitting.device import compiled, total_over
from neurojax.model.layout import Layout
from neurojax.model.streaming import Standardization, StreamedDesign

_PROBED_CHUNKS = 8


def standardize(design: StreamedDesign) -> Standardization:
    """Scales, and centres where a mean dwarfs its spread, that bring signals' columns near one."""
    layout = design.layout
    centre, scale = np.zeros(layout.size), np.ones(layout.size)
    terms = [term for term in layout.with_role("shared") if not term.bounded]
    moments = jax.device_get(_probe(design, tuple(t.name for t in terms))) if terms else []
    for term, (mean, square) in zip(terms, moments, strict=True):
        scale[layout.slices[term.name]] = np.sqrt(np.where(square > 0, square, 1))
        if layout.intercept:  # the other columns keep their zeros, and so their exact sums
            centre[layout.slices[term.name]] = np.where(mean**2 > 0.99 * square, mean, 0)
    return Standardization(centre, scale)


@partial(compiled, static_argnums=1)
def _probe(design: StreamedDesign, names: tuple[str, ...]) -> list[Float[Array, "2 column"]]:
    """The mean and the mean square of some terms' columns, over chunks from start to end."""

    def sums(index: Array) -> tuple[Array, list[Array]]:
        scored, read = design.scored[index], design.reader(index)
        columns = (design.layout[name](read) for name in names)
        return scored.sum(), [jnp.stack([x, x**2]) @ scored.astype(x.dtype) for x in columns]

    busy = jnp.cumsum(design.scored.any(axis=1))
    wanted = (2 * jnp.arange(_PROBED_CHUNKS) + 1) * busy[-1] // (2 * _PROBED_CHUNKS)
    counts, totals = jax.lax.map(sums, (busy <= wanted[:, None]).sum(axis=1))
    return [sums.sum(axis=0) / counts.sum() for sums in totals]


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
    sampled_gram: Float[Any, "1+shared 1+shared"]  # from some of the bins
    exact_gram: Float[Any, "1+unpenalized 1+unpenalized"]


def unpenalized_shared(layout: Layout) -> Int[np.ndarray, " column"]:
    """The flat indices of the shared columns that have no penalty."""
    spans = [np.r_[layout.slices[term.name]] for term in layout.shared if not term.ridge]
    return np.concatenate([np.empty(0, int), *spans])


def survey(losses: list[Loss], layout: Layout, per_chunk: int) -> Survey:
    """One pass over the design. The sampled Gram matrix takes `per_chunk` bins of each chunk."""
    unpenalized = unpenalized_shared(layout) - 1 - layout.n_own
    sums, *grams = total_over(losses, _survey, unpenalized, per_chunk, watches_own(layout))
    return Survey(*sums[:, :5].T, *np.split(sums[:, 5:], 3, axis=1), *grams)


def watches_own(layout: Layout) -> bool:
    """Whether any of a neuron's own columns is unpenalized."""
    return any(not term.ridge for term in layout.with_role("own"))


@partial(compiled, static_argnums=(2, 3))
def _survey(
    loss: Loss, unpenalized: Int[Array, " column"], per_chunk: int, own: bool
) -> list[Array]:
    """The neurons' sums side by side, in the order of `Survey`, then the two Gram matrices."""

    @jax.jit  # traced once, for its shapes and for the loop
    def measure(chunk: Chunk, unpenalized: Array) -> list[Array]:
        dtype, n_rows = chunk.shared.dtype, chunk.shared.shape[1]
        response, shared = chunk.response.astype(dtype), chunk.shared[unpenalized]
        scored = jnp.broadcast_to(chunk.scored, response.shape).astype(dtype)
        offset = 0 if chunk.offset is None else chunk.offset
        addends = (1, response, response**2, offset, loss.likelihood.attempts(chunk.attempts))
        sums = [(scored * addend).sum(axis=1, keepdims=True) for addend in addends]
        for transform, factor in (jnp.positive, scored), (jnp.abs, scored), (jnp.abs, response):
            sums += [jnp.einsum("nct,nt->nc", transform(chunk.own), factor)] if own else []
            sums += [factor @ transform(shared).T]

        constant = chunk.scored.any(axis=0, keepdims=True).astype(dtype)
        some = np.sort(np.random.default_rng(0).permutation(n_rows)[:per_chunk])
        sample = jnp.vstack([constant[:, some], chunk.shared[:, some]])
        exact = jnp.vstack([constant, shared]).astype(float)
        return [jnp.hstack(sums), sample @ sample.T, exact @ exact.T]

    def add(totals: list[Array], _: Array, chunk: Chunk) -> list[Array]:
        return jax.tree.map(jnp.add, totals, measure(chunk, unpenalized))

    shapes = measure.eval_shape(loss.design.abstract_chunk(), unpenalized)
    return loss.design.fold(add, [jnp.zeros(part.shape) for part in shapes])
