"""What the terms read one chunk's inputs with."""

from typing import TYPE_CHECKING, Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from neurojax.core.design import filter_blocks
from neurojax.core.loops import add_kernels
from neurojax.model.sources import Source

if TYPE_CHECKING:
    from neurojax.model.streaming import StreamedDesign


class Reader:
    """A source of None stands for the responses: every neuron's, or those of some `neurons`."""

    def __init__(
        self, design: "StreamedDesign", index: Int[Array, ""], neurons: Int[Array, " some"] | None
    ) -> None:
        self._design, self._index, self._neurons = design, index, neurons
        self._start, self._opens, self._closes = (part[index] for part in design.blocks)
        self._n_rows = design.scored.shape[1]
        self._size = self._n_rows // len(self._start)
        self._dtype = jax.dtypes.canonicalize_dtype(design.dtype)
        self._responses: Any = design.responses
        self._origin = jnp.int32(0)
        if hasattr(design.responses, "counts"):
            self._origin = self._start[0] - design.back
            shape = (design.back + self._n_rows, design.layout.n_neurons)
            dtype = jnp.uint8 if neurons is not None and design.small_counts else self._dtype
            self._responses = design.responses.counts(index, self._origin, shape, dtype)
        if neurons is not None:
            self._responses = self._responses.at[:, neurons].get(mode="promise_in_bounds")

    def __call__(
        self, source: Source | None, before: int, after: int
    ) -> Float[Array, "block window channel"]:
        """From so many bins before each block to so many after it; zero outside its epoch."""
        design, start, length = self._design, self._start, before + self._size + after
        values = self._responses if source is None else design.signals[design.sources.index(source)]
        first = start - before - (self._origin if source is None else 0)
        windows = jax.vmap(lambda at: jax.lax.dynamic_slice_in_dim(values, at, length))(first)
        bins = (start - before)[:, None] + jnp.arange(length, dtype=start.dtype)
        if source is not None and design.edit is not None:
            windows = design.edit(source, windows, bins)
        windows = windows.astype(self._dtype) if source is None else source.expand(windows)
        if before == after == 0:
            return windows
        inside = (bins >= self._opens[:, None]) & (bins < self._closes[:, None])
        return jnp.where(inside[..., None], windows, 0)

    def filtered(
        self, source: Source | None, kernel: Float[Any, "lag function"], first: int
    ) -> Float[Array, "channel function time"]:
        """Each channel, convolved with each function from lag `first`."""
        if source is None and self._design.by_spike and first >= 0:
            return self._by_spike(jnp.pad(kernel.astype(self._dtype), ((first, 0), (0, 0))))
        windows = self(source, first + len(kernel) - 1, -first)
        return filter_blocks(windows, kernel.astype(windows.dtype))

    def _by_spike(
        self, kernel: Float[Array, "lag function"]
    ) -> Float[Array, "channel function time"]:
        """Each spike adds the kernel to the rows after it, up to the end of its epoch."""
        start, back, n = self._start, len(kernel) - 1, self._design.layout.n_neurons
        bins, channels = self._design.responses.of_chunk(self._index)  # type: ignore[union-attr]
        block = jnp.argmax(jnp.where(start <= bins[:, None], start, -1), axis=1).astype(jnp.int32)
        offset = bins - start[block]
        wanted = (bins >= self._opens[block]) & (offset >= -back) & (offset < self._size)
        lengths = jnp.where(wanted, self._closes[block] - bins, 0)
        spikes = [channels, wanted * (back + block * self._size + offset), lengths]
        count, rows = jnp.sum(bins < start[0] + self._n_rows), cast(Any, np.s_[:])
        if (some := self._neurons) is not None:  # a neuron that is asked for twice is made once
            slots = jnp.full(n, -1, jnp.int32).at[some].set(jnp.arange(len(some), dtype=jnp.int32))
            n, rows, spikes[0] = len(some), slots[some], slots[channels]
            (which,) = jnp.nonzero(wanted := wanted & (spikes[0] >= 0), size=len(wanted))
            count, spikes = wanted.sum(), [each[which] for each in spikes]
        into = jnp.zeros((n, kernel.shape[1], self._n_rows + 2 * back), self._dtype)
        columns = add_kernels(into, kernel, tuple(spikes), count.astype(jnp.int32))
        return columns[rows, :, back : back + self._n_rows]
