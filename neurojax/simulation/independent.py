"""With no feedback the bins are independent, and NumPy's samplers are the quickest."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from neurojax.fitting.device import in_threads, optimized
from neurojax.model.families import Binomial
from neurojax.simulation.process import Drawn, Process
from neurojax.simulation.runaways import Runaways

_AT_A_TIME = 16  # chunks


def draw(process: Process, seed: int, chunks: Sequence[int]) -> Iterator[tuple[Drawn, Runaways]]:
    """Each chunk's responses in turn, with the runaways so far."""
    runaways = Runaways.none(process.lanes)
    for first in range(0, len(chunks), _AT_A_TIME):
        some = chunks[first : first + _AT_A_TIME]
        for responses, (times, row) in in_threads(partial(_chunk, process, seed), some):
            runaways = runaways.plus(times, row, np)
            yield Drawn(responses), runaways


def _chunk(process: Process, seed: int, index: int) -> tuple[np.ndarray, Runaways]:
    mean, spread, runaways = jax.device_get(_moments(process, np.int32(index)))
    rng, size = np.random.default_rng([seed, index]), (len(mean), *process.lanes)
    if not process.family.counts:
        return rng.normal(mean, spread, size), runaways
    if isinstance(process.family, Binomial):
        n = np.round(-1 / spread).astype(int)
        return rng.binomial(n, np.minimum(mean / n, 1), size), runaways
    if spread is not None:
        mean = rng.gamma(1 / spread.clip(1e-12), mean * spread.clip(1e-12), size)
    return rng.poisson(mean, size), runaways


@optimized
def _moments(process: Process, index: Array) -> tuple[Float[Array, "time 1 neuron"], Any, Runaways]:
    bins = jax.tree.map(lambda values: values[:, None], process.bins(index))
    mean = process.mean(bins.drive, bins)
    away = process.limits.bursts(mean, mean)
    runaways = Runaways(away.sum(axis=0), index * len(away) + away.argmax(axis=0))
    return jnp.where(away, 0, mean), process.spread(bins), runaways
