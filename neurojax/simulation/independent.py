"""With no feedback the bins are independent, and NumPy's samplers are the quickest."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from neurojax.fitting.device import in_threads, optimized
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
    return counts(mean, spread, rng, size), runaways


def counts(
    mean: np.ndarray, dispersion: Any, rng: np.random.Generator, size: tuple[int, ...]
) -> Int[np.ndarray, " *size"]:
    """Of variance `mean + dispersion * mean²`: the laws of `core.sampling.counts`."""
    if dispersion is None:
        return rng.poisson(mean, size)
    bounded, spread = np.less(dispersion, 0), np.abs(dispersion).clip(1e-12)
    drawn: Any = 0
    if bounded.any():
        attempts = np.round(bounded / spread).astype(int)
        drawn = rng.binomial(attempts, np.minimum(mean / attempts.clip(1), 1), size)
    if not bounded.all():
        drawn += rng.poisson(rng.gamma(1 / spread, mean * spread * ~bounded, size))
    return drawn


@optimized
def _moments(process: Process, index: Array) -> tuple[Float[Array, "time 1 neuron"], Any, Runaways]:
    bins = jax.tree.map(lambda values: values[:, None], process.bins(index))
    mean = process.mean(bins.drive, bins)
    away = process.limits.bursts(mean, mean)
    runaways = Runaways(away.sum(axis=0), index * len(away) + away.argmax(axis=0))
    return jnp.where(away, 0, mean), process.spread(bins), runaways
