"""`X.T @ diag(c) @ X` for one neuron's leading columns: exactly, or from a sample of the bins."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from neurojax.core.design import Chunk


@dataclass(frozen=True)
class ExactGram:
    """Sums over every bin, for the intercept, the own columns and `n_shared` shared ones."""

    n_shared: int

    def start(self, size: int, capacity: int, like: Array) -> Float[Array, "focus focus"]:
        """An empty sum, for `size` columns."""
        return jnp.zeros((size, size))

    def add(
        self, total: Array, index: Array, rows: Chunk, curvature: Array, diagonal: Array
    ) -> Float[Array, "focus focus"]:
        """Take in one chunk."""
        columns = jnp.vstack([jnp.ones_like(curvature), rows.own, rows.shared[: self.n_shared]])
        return total + jnp.dot(columns * curvature, columns.T, precision="highest")

    def finish(self, total: Array) -> Float[Array, "focus focus"]:
        """The matrix."""
        return total


Sample = tuple[Float[Array, "row focus"], Float[Array, " focus"]]


@dataclass(frozen=True)
class SampledGram:
    """An unbiased estimate from `per_chunk` bins of each chunk. The methods are `ExactGram`'s.

    A bin is drawn in proportion to its curvature times its leverage, `sum(x² / diagonal)`, where
    `diagonal` is a guess at the result's. So the sample follows a rate that gathers in a few bins,
    and still reaches the columns that matter only where the rate is low.
    """

    n_shared: int
    per_chunk: int

    def start(self, size: int, capacity: int, like: Array) -> Sample:
        return jnp.zeros_like(like, shape=(capacity * self.per_chunk, size)), jnp.zeros(size)

    def add(
        self, total: Sample, index: Array, rows: Chunk, curvature: Array, diagonal: Array
    ) -> Sample:
        shared = rows.shared[: self.n_shared]
        one, own_scale, scale = jnp.split(1 / diagonal.astype(shared.dtype), [1, 1 + len(rows.own)])
        leverage = one + own_scale @ rows.own**2 + scale @ shared**2
        picked, mass = _pick(curvature * leverage, self.per_chunk, index)
        drawn = jnp.hstack([jnp.ones_like(mass)[:, None], rows.own.T[picked], shared.T[picked]])
        drawn *= jnp.sqrt(mass / leverage[picked])[:, None]
        sample = jax.lax.dynamic_update_slice_in_dim(total[0], drawn, index * self.per_chunk, 0)
        squares = [curvature.sum()[None], rows.own**2 @ curvature, curvature @ shared.T**2]
        return sample, total[1] + jnp.concatenate(squares)

    def finish(self, total: Sample) -> Float[Array, "focus focus"]:
        sample, exact_diagonal = total
        gram = jnp.dot(sample.T, sample, precision="highest").astype(exact_diagonal.dtype)
        # Only a column that the sample all but missed is topped up: noise on the rest of the
        # diagonal would hide the small eigenvalues.
        return gram + jnp.diag(jnp.maximum(exact_diagonal / 3 - jnp.diag(gram), 0))


def _pick(
    mass: Float[Array, " time"], count: int, seed: Int[Array, ""]
) -> tuple[Int[Array, " count"], Float[Array, " count"]]:
    """One bin from each of `count` interleaved groups, in proportion to mass; the groups' masses."""
    size = len(mass)
    clocks = np.random.default_rng(0).exponential(size=2 * size).astype(mass.dtype)
    speeds = jax.lax.dynamic_slice_in_dim(1 / clocks, seed * 389 % size, size)
    race = (mass * speeds).reshape(-1, count)
    bins = jnp.arange(size, dtype=jnp.int32).reshape(-1, count)
    winners = jnp.where(race == race.max(axis=0), bins, 0).max(axis=0)
    return winners, mass.reshape(-1, count).sum(axis=0)
