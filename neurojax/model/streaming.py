"""The design made chunk by chunk, from sparse spikes and binned signals.

Each epoch is cut into short blocks of bins, and a chunk is a fixed number of blocks. A block reads
only within its epoch, so nothing crosses an edge, and every chunk has the same shapes.
"""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real

from neurojax.core.design import Chunk, Design
from neurojax.core.module import Module, changed
from neurojax.model.features import Feature, FrozenTerm
from neurojax.model.layout import Layout
from neurojax.model.reading import Reader
from neurojax.model.sources import Source

_SPARSE = 0.08  # spikes a bin and neuron, above which a dense product filters them faster


class Spikes(Module):
    """Sorted spikes. A chunk's lie among the `most` that follow its entry in `first`."""

    bins: Int[Array, " spike"]
    neurons: Int[Array, " spike"]
    first: Int[Array, " chunk"]
    most: int = eqx.field(static=True)

    NEVER: ClassVar[int] = 2**31 - 1  # the bin of the padding

    @property
    def count(self) -> int:
        """How many there are, on the host."""
        return int(np.searchsorted(self.bins, self.NEVER))

    def of_chunk(self, index: Array) -> tuple[Int[Array, " most"], Int[Array, " most"]]:
        """The bins and the neurons of a chunk's spikes, and of some later ones."""
        some = partial(
            jax.lax.dynamic_slice_in_dim, start_index=self.first[index], slice_size=self.most
        )
        return some(self.bins), some(self.neurons)

    def counts(
        self, index: Array, start: Array, shape: tuple[int, int], dtype: Any
    ) -> Real[Array, "time neuron"]:
        """The counts from bin `start` on."""
        bins, neurons = self.of_chunk(index)
        return jnp.zeros(shape, dtype).at[bins - start, neurons].add(1, mode="drop")


class Blocks(NamedTuple):
    """Each block's first bin, and the first and the end of its epoch."""

    start: Int[Array, "chunk block"]
    epoch_start: Int[Array, "chunk block"]
    epoch_stop: Int[Array, "chunk block"]


class Standardization(NamedTuple):
    """The solver sees each column as `(x - centre) / scale`; and the columns at the flat indices
    `mixed`, as `mixing` times those."""

    centre: Float[Any, " weight"]
    scale: Float[Any, " weight"]
    mixed: Int[Any, " mixed"] | None = None
    mixing: Float[Any, "mixed mixed"] | None = None

    def to_user(
        self, weights: Float[np.ndarray, "*neuron weight"]
    ) -> Float[np.ndarray, "*neuron weight"]:
        """The solver's weights, in the user's units."""
        weights = weights.copy()
        if self.mixed is not None:
            weights[..., self.mixed] = weights[..., self.mixed] @ self.mixing
        weights /= self.scale
        weights[..., 0] -= weights @ self.centre
        return weights

    def from_user(
        self, weights: Float[np.ndarray, "neuron weight"]
    ) -> Float[np.ndarray, "neuron weight"]:
        """The inverse of `to_user`."""
        position = weights * self.scale
        position[:, 0] += weights @ self.centre
        if self.mixed is not None:
            mixing: Any = self.mixing
            position[:, self.mixed] = np.linalg.solve(mixing.T, position[:, self.mixed].T).T
        return position


class StreamedDesign(Design, Module):
    """A design that makes each chunk when asked. Bins are numbered from `back` before the first."""

    layout: Layout
    responses: Spikes | Real[Array, "bin neuron"]
    signals: tuple[Float[Array, "bin channel"], ...]
    blocks: Blocks
    scored: Bool[Array, "chunk time"]
    coverage: tuple[Int[Array, "chunk time"], Bool[Array, "neuron stretch"]] | None
    n_chunks: Int[Any, ""]
    sources: tuple[Source, ...] = eqx.field(static=True)
    attempts: Source | None = eqx.field(static=True)
    back: int = eqx.field(static=True)
    small_counts: bool = eqx.field(static=True)  # they fit in a byte
    labels: Int[Array, "chunk time"] | None = None  # folds
    standardization: Standardization | None = None
    edit: Any = None  # gives other values for a source's windows of bins: see `unknowns`
    dtype: Any = eqx.field(static=True, default=float)
    precision: str = eqx.field(static=True, default="highest")
    by_spike: bool = eqx.field(static=True, default=False)

    @property
    def capacity(self) -> int:
        return len(self.scored)

    def chunk(self, index: Int[Array, ""], neuron: Int[Array, ""] | None = None) -> Chunk:
        """With `neuron`, which needs a layout without coupling, only its own spikes are read."""
        some = None if neuron is None else neuron[None]
        read, scored, layout = self.reader(index, some), self.scored[index], self.layout
        dtype, n_rows = jax.dtypes.canonicalize_dtype(self.dtype), len(scored)
        units = self.standardization

        def columns(term: FrozenTerm, dtype: Any = dtype) -> Array:
            values = term(read)
            if units is not None and term.role == "shared" and not term.bounded:
                where = layout.slices[term.name]
                values = (values - units.centre[where, None]) * (1 / units.scale[where, None])
            return jnp.where(scored, values, 0).astype(dtype)

        padding = jnp.zeros((layout.n_shared - sum(t.size for t in layout.shared), n_rows), dtype)
        if units is None or units.mixed is None:
            shared = jnp.concatenate([*map(columns, layout.shared), padding])
        else:
            shared = jnp.concatenate([*(columns(term, float) for term in layout.shared), padding])
            mixed = units.mixed - 1 - layout.n_own
            shared = shared.at[mixed].set(jnp.asarray(units.mixing) @ shared[mixed]).astype(dtype)
        offsets = [columns(term).sum(axis=1) for term in layout.with_role("offset")]
        response = Feature(None)(read)[:, 0]
        observed = self.coverage[1][:, self.coverage[0][index]] if self.coverage else True
        return Chunk(
            shared=shared,
            own=self.own(index, some),
            response=response.astype(jnp.uint8) if self.small_counts else response,
            scored=scored[None] & observed,
            offset=sum(offsets[1:], offsets[0]) if offsets else None,
            attempts=Feature(self.attempts)(read)[0].astype(dtype) if self.attempts else None,
            label=None if self.labels is None else self.labels[index][None],
            row=(index * n_rows + jnp.arange(n_rows)).astype(jnp.int32)[None],
            inputs=tuple(
                f.inputs(read, scored)[None].astype(dtype) for f, _ in layout.learned if f.source
            ),
        )

    def own(
        self, index: Int[Array, ""], neurons: Int[Array, " some"] | None = None
    ) -> Float[Array, "some own time"]:
        """The own columns of every neuron, or of some."""
        read, scored = self.reader(index, neurons), self.scored[index]
        own = [jnp.where(scored, term(read), 0) for term in self.layout.with_role("own")]
        none = jnp.zeros((1 if neurons is None else len(neurons), 0, len(scored)))
        columns = jnp.concatenate(own, axis=1) if own else none
        return columns.astype(jax.dtypes.canonicalize_dtype(self.dtype))

    def reader(self, index: Int[Array, ""], neurons: Int[Array, " some"] | None = None) -> Reader:
        """What the terms read one chunk's inputs with."""
        return Reader(self, index, neurons)

    def on_device(self, where: Any = None) -> "StreamedDesign":
        """For the host's own programs, which may filter sparse spikes one by one."""
        spikes, starts = self.responses, np.asarray(self.blocks.start)
        n_bins = np.ptp(starts) + self.scored.size // starts.size
        rate = spikes.count / n_bins / self.layout.n_neurons if isinstance(spikes, Spikes) else 1
        by_spike = bool(rate < _SPARSE) and jax.default_backend() == "cpu"
        return jax.device_put(changed(self, by_spike=by_spike), where)
