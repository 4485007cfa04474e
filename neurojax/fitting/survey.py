"""What is measured of the design and the responses before the first step."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from neurojax.core.design import Chunk, Design
from neurojax.fitting.device import compiled
from neurojax.model.families import Family
from neurojax.model.streaming import Standardization, StreamedDesign

_PROBED_CHUNKS = 8


def standardize(design: StreamedDesign) -> Standardization:
    """Scales, and centres where a mean dwarfs its spread, that bring signals' columns near one."""
    layout = design.layout
    centre, scale = np.zeros(layout.size), np.ones(layout.size)
    terms = [term for term in layout.with_role("shared") if not term.bounded]
    moments = jax.device_get(_probe(design, tuple(t.name for t in terms))) if terms else []
    for term, (mean, square) in zip(terms, moments, strict=True):
        scale[layout.slice(term)] = np.sqrt(np.where(square > 0, square, 1))
        if layout.intercept:  # the other columns keep their zeros, and so their exact sums
            centre[layout.slice(term)] = np.where(mean**2 > 0.99 * square, mean, 0)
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
    return [total.sum(axis=0) / counts.sum() for total in totals]


class Survey(NamedTuple):
    """Sums over each neuron's scored bins, and Gram matrices of the constant and shared columns.

    The watched columns are the neuron's own, then the unpenalized shared ones.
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


class Constant(NamedTuple):
    """Each neuron's best constant predictor, nearly, and the curvature of one bin there."""

    predictor: Float[Any, " neuron"]
    curvature: Float[Any, " neuron"]


@partial(compiled, static_argnums=3)
def survey(
    design: Design, family: Family, unpenalized: Int[Array, " column"], per_chunk: int
) -> tuple[Survey, Constant]:
    """One pass over the design. The sampled Gram matrix takes `per_chunk` bins of each chunk."""

    def measure(chunk: Chunk) -> Survey:
        dtype, n_rows = chunk.shared.dtype, chunk.shared.shape[1]
        scored = chunk.scored.astype(dtype)
        response = chunk.response * scored
        shared, constant = chunk.shared[unpenalized], scored.max(axis=0, keepdims=True)

        def watched(transform: Any, factor: Array) -> Array:
            own = jnp.einsum("nct,nt->nc", transform(chunk.own), factor) if chunk.own.size else None
            parts = [part for part in (own, factor @ transform(shared).T) if part is not None]
            return jnp.hstack([jnp.broadcast_to(p, (len(response), p.shape[1])) for p in parts])

        some = np.sort(np.random.default_rng(0).permutation(n_rows)[:per_chunk])
        sample = jnp.vstack([constant[:, some], chunk.shared[:, some]])
        exact = jnp.vstack([constant, shared]).astype(float)
        addends = (1, response, response**2, chunk.offset, chunk.attempts)
        sums = [(scored * (0 if x is None else x)).sum(axis=1) for x in addends]
        return Survey(
            *(jnp.broadcast_to(total, len(response)) for total in sums),
            watched(lambda x: x, scored),
            watched(jnp.abs, scored),
            watched(jnp.abs, response),
            sample @ sample.T,
            exact @ exact.T,
        )  # type: ignore[call-arg]

    shapes = jax.eval_shape(measure, design.abstract_chunk())
    totals = design.fold(
        lambda totals, _, chunk: jax.tree.map(jnp.add, totals, measure(chunk)),
        jax.tree.map(lambda part: jnp.zeros(part.shape), shapes),
    )
    output, _ = family.constant(
        totals.response, totals.sum_of_squares, totals.n_bins, totals.attempts
    )
    attempts = totals.attempts / totals.n_bins.clip(min=1) if family.attempts_signal else None
    return totals, jax.vmap(partial(_invert_link, family))(output, attempts)


def _invert_link(family: Family, output: Array, attempts: Array | None) -> Constant:
    """On a grid, since a user's nonlinearity comes with no inverse."""
    steps = np.geomspace(1e-9, 1e12, 2000)
    grid = jnp.asarray(np.r_[steps, -steps])
    misses = jnp.abs(family.nonlinearity.mean(grid) - output)
    predictor = grid[jnp.argmin(jnp.where(misses < jnp.inf, misses, jnp.inf))]
    curvature = -jax.grad(jax.grad(family.kernel))(
        predictor, family.mean(predictor, attempts), attempts
    )
    return Constant(predictor, curvature)
