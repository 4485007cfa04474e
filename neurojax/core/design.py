"""The design as an operator that yields a chunk of time, and the products that derive from it.

One neuron's weights are a flat vector: the intercept, its own columns, then the shared ones.
Functions are written for one neuron. Under `vmap` the shared columns stay unbatched, so the
neurons' matrix-vector products become one matrix product.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Real

from neurojax.core.module import Module

Carry = TypeVar("Carry")


class Chunk(NamedTuple):
    """Some bins of the design, with time last.

    All but `shared` have a leading neuron axis, of length one where all neurons are alike, until
    `of` picks a neuron.
    """

    shared: Float[Array, "shared time"]
    own: Float[Array, "*neuron own time"]
    response: Real[Array, "*neuron time"]
    scored: Bool[Array, "*neuron time"]
    offset: Float[Array, "*neuron time"] | None
    attempts: Float[Array, "*neuron time"] | None  # the n of a binomial, where it varies
    label: Int[Array, "*neuron time"] | None = None  # each bin's fold
    row: Int[Array, "*neuron time"] | None = None  # each bin's place in the whole design
    inputs: tuple[Float[Array, "*neuron channel time"], ...] = ()  # of terms that are not linear
    constant: Float[Array, "*neuron time"] | None = None  # the intercept's column, if not ones

    def of(self, neuron: Int[Array, ""], held_out: Int[Array, ""] | None = None) -> "Chunk":
        """One neuron's part, with the bins labelled `held_out` not scored."""

        def pick(array: Array) -> Array:
            return array[0] if len(array) == 1 else array.at[neuron].get(mode="promise_in_bounds")

        rows = Chunk(self.shared, *jax.tree.map(pick, self[1:]))
        if held_out is None:
            return rows
        return rows._replace(scored=rows.scored & (rows.label != held_out))


class Design:
    """A design matrix in chunks. Only the first `n_chunks` of `capacity` hold data.

    `n_chunks` is an array, so that recordings of like lengths share their compiled programs.
    """

    n_chunks: Any
    capacity: Any
    precision: Any  # of the products with the shared columns

    def chunk(self, index: Int[Array, ""]) -> Chunk:
        """The rows of one chunk."""
        raise NotImplementedError

    def abstract_chunk(self) -> Chunk:
        """The shapes and types of a chunk."""
        return jax.eval_shape(lambda design: design.chunk(jnp.int32(0)), self)

    def fold(self, add: Callable[[Carry, Array, Chunk], Carry], start: Carry) -> Carry:
        """Carry a result through the chunks. Take gradients inside `add`, not through this."""
        return jax.lax.fori_loop(0, self.n_chunks, lambda i, c: add(c, i, self.chunk(i)), start)

    def map(self, function: Callable[[Chunk], Any], chunks: Array | None = None) -> Any:
        """Stack a result for some chunks, or all of `capacity`. Reverse mode recomputes them."""
        chunks = jnp.arange(self.capacity) if chunks is None else chunks
        return jax.lax.map(jax.checkpoint(lambda index: function(self.chunk(index))), chunks)

    def predictor(self, rows: Chunk, weights: Float[Array, " weight"]) -> Float[Array, " time"]:
        """`X @ w` plus the offset, for one neuron."""
        intercept, own, shared = jnp.split(
            weights.astype(rows.shared.dtype), [1, 1 + len(rows.own)]
        )
        predictor = intercept + jnp.dot(shared, rows.shared, precision=self.precision)
        predictor += jnp.dot(own, rows.own, precision="highest")
        return predictor if rows.offset is None else predictor + rows.offset

    def transposed(self, rows: Chunk, values: Float[Array, " time"]) -> Float[Array, " weight"]:
        """`X.T @ values`, for one neuron."""
        own = jnp.dot(rows.own, values, precision="highest")
        shared = jnp.dot(values, rows.shared.T, precision=self.precision)
        intercept = values.sum() if rows.constant is None else values @ rows.constant
        return jnp.concatenate([intercept[None], own, shared])


class Part(Design, Module):
    """One in every `step` chunks of a design, from chunk `first`."""

    whole: Design
    first: Int[Any, ""]
    step: int = eqx.field(static=True)

    @property
    def n_chunks(self) -> Int[Array, ""]:
        return self.before(self.whole.n_chunks)

    @property
    def capacity(self) -> int:
        return -(-self.whole.capacity // self.step)

    @property
    def precision(self) -> str:
        return self.whole.precision

    def chunk(self, index: Int[Array, ""]) -> Chunk:
        return self.whole.chunk(self.place(index))

    def place(self, index: Int[Array, ""]) -> Int[Array, ""]:
        """A chunk's index in the whole."""
        return self.first + index * self.step

    def before(self, place: Any) -> Int[Array, ""]:
        """How many of its chunks come before one of the whole's."""
        ahead = jnp.minimum(place, self.whole.n_chunks).astype(jnp.int32) - self.first
        return jax.lax.div(ahead + self.step - 1, jnp.int32(self.step))


class Wrapped(Design, Module):
    """Another design's chunks, which a subclass changes as they are read."""

    inner: Design

    @property
    def n_chunks(self) -> Int[Array, ""]:
        return self.inner.n_chunks

    @property
    def capacity(self) -> int:
        return self.inner.capacity

    @property
    def precision(self) -> str:
        return self.inner.precision


class Widened(Wrapped):
    """In float64."""

    @property
    def precision(self) -> str:
        return "highest"

    def chunk(self, index: Int[Array, ""]) -> Chunk:
        chunk = self.inner.chunk(index)
        return jax.tree.map(lambda a: a.astype(float) if a.dtype == jnp.float32 else a, chunk)


class StoredDesign(Design, Module):
    """A design whose chunks are kept in memory.

    Where each neuron's own columns are also among the shared ones, `own_at` is their range there,
    and they are kept only once.
    """

    chunks: Chunk
    n_chunks: Int[Array, ""]
    capacity: int = eqx.field(static=True)
    precision: str = eqx.field(static=True)
    own_at: range | None = eqx.field(static=True)

    def chunk(self, index: Int[Array, ""]) -> Chunk:
        def at_index(array: Array) -> Array:
            return jax.lax.dynamic_index_in_dim(
                array, index, 0, False, allow_negative_indices=False
            )

        chunk = jax.tree.map(at_index, self.chunks)
        if self.own_at is None:
            return chunk
        own = chunk.shared[self.own_at.start : self.own_at.stop]
        return chunk._replace(own=own.reshape(len(chunk.response), -1, own.shape[1]))


def store(design: Design, own_at: range | None = None) -> StoredDesign:
    """Compute every chunk once."""

    @jax.jit  # traced once, for its shapes and for the loop
    def kept(design: Design, index: Array) -> Chunk:
        chunk = design.chunk(index)
        return chunk if own_at is None else chunk._replace(own=chunk.own[:, :0])

    def keep(index: Array, chunks: Chunk) -> Chunk:
        write = partial(jax.lax.dynamic_update_index_in_dim, index=index, axis=0)
        return jax.tree.map(write, chunks, kept(design, index))

    shapes = kept.eval_shape(design, jnp.int32(0))
    room = jax.tree.map(lambda a: jax.lax.empty((design.capacity, *a.shape), a.dtype), shapes)
    chunks = jax.lax.fori_loop(jnp.int32(0), design.n_chunks, keep, room)
    return StoredDesign(chunks, design.n_chunks, design.capacity, design.precision, own_at)


def filter_blocks(
    windows: Float[Array, "block window channel"], kernel: Float[Any, "lag function"]
) -> Float[Array, "channel function time"]:
    """Filter blocks of consecutive bins, by one banded matrix product.

    A block's window holds the `len(kernel) - 1` samples before it, then its own. Row `l` of the
    kernel weighs the sample `l` bins back.
    """
    band = band_matrix(kernel, windows.shape[1] - len(kernel) + 1)
    filtered = jnp.einsum("bwc,wtf->cfbt", windows, band, precision="highest")
    return filtered.reshape(windows.shape[2], kernel.shape[1], -1)


def band_matrix(
    kernel: Float[Any, "lag function"], size: int
) -> Float[Array, "window time function"]:
    """The weight of each sample of such a window, in each of a block's `size` bins."""
    n_lags = len(kernel)
    lag = jnp.arange(size) + n_lags - 1 - jnp.arange(size + n_lags - 1)[:, None]
    return jnp.where(((lag >= 0) & (lag < n_lags))[..., None], kernel[lag % n_lags], 0)
