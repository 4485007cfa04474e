"""`X.T @ diag(c) @ X` for a neuron's focus: the intercept, its own columns and some shared."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from neurojax.core.design import Chunk

_TAIL = 0.1  # the share of a sample that is spread evenly, for columns that are on at low rates


@dataclass(frozen=True)
class SummedGram:
    """A sum over one bin in `stride`, so never more than `stride` times the truth.

    With `paired`, the products of the shared columns are formed first. That serves many neurons
    with one matrix product, and pays where they outnumber the columns. Otherwise most of the
    upper triangle is skipped.
    """

    n_shared: int
    stride: int = 1
    paired: bool = False

    def thin(self, chunk: Any, index: Int[Array, ""]) -> Any:
        """The bins that are used, of a chunk or of any arrays with time last."""

        def keep(array: Array) -> Array:
            runs = array.reshape(*array.shape[:-1], array.shape[-1] // self.stride, self.stride)
            return jax.lax.dynamic_index_in_dim(runs, index % self.stride, -1, keepdims=False)

        return jax.tree.map(keep, chunk) if self.stride > 1 else chunk

    def start(self, size: int, capacity: int, like: Array) -> Any:
        """An empty sum, for a focus of `size` columns."""
        if self.paired:
            return jnp.zeros(self._positions(size).max() + 1)
        return tuple(jnp.zeros((stop - start, stop)) for start, stop in pairwise(_band_edges(size)))

    def add(self, total: Array, index: Array, rows: Chunk, curvature: Array) -> Any:
        """Take in one chunk."""
        ones = jnp.ones_like(rows.shared, shape=len(curvature))
        constant = ones if rows.constant is None else rows.constant
        shared = jnp.vstack([constant, rows.shared[: self.n_shared]])
        if not self.paired:
            columns = jnp.vstack([shared[:1], rows.own, shared[1:]])
            bands = pairwise(_band_edges(len(columns)))
            return tuple(
                part + (columns[start:stop] * curvature) @ columns[:stop].T
                for part, (start, stop) in zip(total, bands, strict=True)
            )
        first, second = np.triu_indices(len(shared))
        own = rows.own * curvature
        parts = [curvature @ (shared[first] * shared[second]).T, own @ shared.T, own @ rows.own.T]
        return total + jnp.concatenate([part.ravel() for part in parts])

    def finish(self, total: Array, size: int) -> Float[Array, "focus focus"]:
        """The matrix."""
        if self.paired:
            return self.stride * total[self._positions(size)]
        lower = jnp.vstack([jnp.pad(band, ((0, 0), (0, size - band.shape[1]))) for band in total])
        return self.stride * jnp.where(np.tri(size, dtype=bool), lower, lower.T)

    def _positions(self, size: int) -> Int[np.ndarray, "focus focus"]:
        """Where each entry of the matrix lies in a paired sum."""
        own, shared = np.arange(1, size - self.n_shared), np.r_[0, size - self.n_shared : size]
        pairs = shared[np.array(np.triu_indices(len(shared)))]
        grids = (
            np.reshape(np.meshgrid(own, other, indexing="ij"), (2, -1)) for other in (shared, own)
        )
        row, column = np.hstack([pairs, *grids])
        positions = np.empty((size, size), np.int32)
        positions[row, column] = positions[column, row] = np.arange(len(row))
        return np.maximum(positions, positions.T)


@dataclass(frozen=True)
class SampledGram:
    """An unbiased estimate from `per_chunk` bins of each chunk. The methods are `SummedGram`'s.

    A bin is drawn in proportion to its curvature, so the sample follows a rate that gathers in a
    few bins; and to its leverage, so that it reaches the columns that are seldom on.
    """

    n_shared: int
    per_chunk: int

    def thin(self, chunk: Chunk, index: Int[Array, ""]) -> Chunk:
        return chunk

    def start(self, size: int, capacity: int, like: Array) -> Float[Array, "row focus"]:
        return jnp.zeros_like(like, shape=(capacity * self.per_chunk, size))

    def add(
        self, total: Array, index: Array, rows: Chunk, curvature: Array
    ) -> Float[Array, "row focus"]:
        shared = rows.shared[: self.n_shared]
        squares = shared**2
        leverage = (1 / (squares.sum(axis=1) + 1e-6)) @ squares + 1 / len(curvature)
        leverage += (rows.own**2).sum(axis=0) * len(rows.own) / ((rows.own**2).sum() + 1e-6)
        chance = (curvature + _TAIL * curvature.mean()) * leverage
        picked, mass = _pick(chance, self.per_chunk, index)
        drawn = jnp.hstack([jnp.ones_like(mass)[:, None], rows.own.T[picked], shared.T[picked]])
        drawn *= jnp.sqrt(mass * curvature[picked] / (chance[picked] + 1e-30))[:, None]
        return jax.lax.dynamic_update_slice_in_dim(total, drawn, index * self.per_chunk, 0)

    def finish(self, total: Array, size: int) -> Float[Array, "focus focus"]:
        return total.T @ total


Gram = SummedGram | SampledGram


def _band_edges(size: int) -> list[int]:
    """Bands of rows, each taken only up to the diagonal. Narrower ones would multiply slowly."""
    return np.linspace(0, size, 1 + min(max(size // 120, 1), 8)).round().astype(int).tolist()


def _pick(
    mass: Float[Array, " time"], count: int, seed: Int[Array, ""]
) -> tuple[Int[Array, " count"], Float[Array, " count"]]:
    """One bin from each of `count` groups, in proportion to its mass; and each group's mass."""
    size = len(mass)
    clocks = np.random.default_rng(0).exponential(size=2 * size).astype(mass.dtype)
    speeds = jax.lax.dynamic_slice_in_dim(1 / clocks, seed * 389 % size, size)
    # Groups are interleaved, to part the neighbours in a burst, and laid along the longer axis.
    axis = int(count**2 < size)
    mass, speeds, bins = (
        jnp.moveaxis(array.reshape(-1, count), 0, axis)
        for array in (mass, speeds, jnp.arange(size, dtype=mass.dtype))
    )
    race = mass * speeds
    winners = jnp.where(race == race.max(axis, keepdims=True), bins, 0).max(axis)
    return winners.astype(jnp.int32), mass.sum(axis)
