"""Passes that weigh the spikes first and filter afterwards, for wide coupling on a CPU.

A dense pass multiplies every source's filtered past by its weights in every bin. Here each spike
adds its source's weights to its bin, and those sums are filtered. So the work for one target does
not grow with the number of sources, but only with their spikes; and no design is stored.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from neurojax.core.design import Chunk, Design, Part, band_matrix
from neurojax.core.loops import add_rows
from neurojax.core.module import Module, changed
from neurojax.core.objective import Clusters, Curvature, Evaluation, Loss, Target, where_scored
from neurojax.model.binding import power_of_two
from neurojax.model.features import Filtered
from neurojax.model.layout import Layout
from neurojax.model.streaming import Spikes, StreamedDesign

Weights = Float[Array, "batch weight"]
BySource = Float[Array, "source function*batch"]
_BLOCK = 32  # bins; a longer block multiplies more of its band's zeros
_LEAST_CHUNKS = 64  # that a thinned Hessian reads
_ROW = 24  # operations at the product rate, to add one weight to a bin and to take its slope back


def weighed_cost(design: StreamedDesign) -> float:
    """Of the coupling, for one target and bin, in operations; infinite if it cannot be weighed."""
    layout, spikes = design.layout, design.responses
    term = layout.shared[-1] if layout.shared else None
    plain = term is not None and term.role == "coupling" and term.by is None
    if not (plain and isinstance(spikes, Spikes)) or layout.learned or layout.alignment > 1:
        return float("inf")
    n_lags, n_functions = term.feature.kernel.shape  # type: ignore[union-attr]
    chunk = design.scored.shape[1]
    per_bin = spikes.count / design.n_chunks / chunk
    size = min(_BLOCK, chunk // design.blocks.start.shape[1])
    return float(n_functions * (5 * (n_lags + size) * (_BLOCK / size) ** 0.5 + _ROW * per_bin))


class _Coupling(NamedTuple):
    """One chunk of the coupling's columns, as an operator. Bins count from the first it reads."""

    bins: Int[Array, " spike"]
    sources: Int[Array, " spike"]
    n_spikes: Int[Array, ""]
    starts: Int[Array, " block"]  # of each block's window
    opens: Int[Array, " block"]  # where in that window its epoch starts
    band: Float[Array, "window function time"]
    length: int

    @classmethod
    def of(cls, design: StreamedDesign, feature: Filtered, index: Array) -> "_Coupling":
        start, epoch_start, _ = (part[index] for part in design.blocks)
        chunk, origin = design.scored.shape[1], start[0] - design.back
        size = min(_BLOCK, whole := chunk // len(start))
        bins, sources = design.responses.of_chunk(index)  # type: ignore[union-attr]
        first = (start[:, None] + jnp.arange(0, whole, size, dtype=start.dtype)) - feature.reach[0]
        kernel = jnp.asarray(feature.kernel, jax.dtypes.canonicalize_dtype(design.dtype))
        band, length = band_matrix(kernel, size).swapaxes(1, 2), design.back + chunk
        n_spikes = (bins < origin + length).sum(dtype=jnp.int32)
        windows = (first - origin).ravel(), (epoch_start[:, None] - first).ravel()
        return cls(bins - origin, sources, n_spikes, *windows, band, length)

    def times(self, weights: BySource) -> Float[Array, "time batch"]:
        sums = jnp.zeros((self.length, weights.shape[1]), weights.dtype)
        sums = add_rows(sums, self.bins, weights, self.sources, self.n_spikes)

        def filtered(block: Array) -> Array:
            band = self._band(block)
            return band.T @ self._window(sums, block).reshape(len(band), -1)

        blocks = jax.lax.map(filtered, jnp.arange(len(self.starts)))
        return blocks.reshape(-1, blocks.shape[-1])

    def add_transposed(self, total: BySource, slopes: Float[Array, "time batch"]) -> BySource:
        by_block = slopes.reshape(len(self.starts), -1, slopes.shape[1])

        def add(block: Array, sums: Array) -> Array:
            window = self._window(sums, block)
            window += (self._band(block) @ by_block[block]).reshape(window.shape)
            return jax.lax.dynamic_update_slice_in_dim(sums, window, self.starts[block], 0)

        sums = jnp.zeros((self.length, total.shape[1]), total.dtype)
        sums = jax.lax.fori_loop(0, len(self.starts), add, sums)
        return add_rows(total, self.sources, sums, self.bins, self.n_spikes)

    def _window(self, sums: Array, block: Array) -> Array:
        return jax.lax.dynamic_slice_in_dim(sums, self.starts[block], len(self.band))

    def _band(self, block: Array) -> Float[Array, "window*function time"]:
        inside = jnp.arange(len(self.band))[:, None, None] >= self.opens[block]
        return jnp.where(inside, self.band, 0).reshape(-1, self.band.shape[-1])


class _OneChunk(Design):
    """A neuron's rows as a design of their own."""

    capacity, precision = 1, "highest"

    def __init__(self, chunk: Chunk, index: Array) -> None:
        self._chunk, self._index = chunk, index

    def abstract_chunk(self) -> Chunk:
        return self._chunk

    def fold(self, add: Callable[..., Any], start: Any) -> Any:
        return add(start, self._index, self._chunk)


class WeighedLoss(Module):
    """It has `Loss`'s sums over a part of a streamed design, but for a batch of tasks at once."""

    part: Part
    likelihood: Any
    merges: bool = eqx.field(static=True)  # history has the coupling's basis

    def evaluate(self, weights: Weights, targets: Target) -> Evaluation:
        return self._between(weights, targets, 0, self._design.scored.size)[0]

    def by_cluster(
        self, weights: Weights, targets: Target, clusters: Clusters
    ) -> tuple[Array, Array, Array]:
        """For a few long clusters."""
        ends = clusters.starts, jnp.append(clusters.starts[1:], self._design.scored.size)
        loss, counts = jax.lax.map(lambda rows: self._between(weights, targets, *rows), ends)
        return loss.value.sum(axis=0), loss.gradient.swapaxes(0, 1), counts.T

    def hessian(self, weights: Weights, targets: Target, gram: Any, kind: Curvature) -> Array:
        """By a `SummedGram` that has no coupling in it. Where there are many chunks, it thins by
        skipping whole ones, since every bin of a chunk must be filtered."""
        skip = min(gram.stride, power_of_two(self._design.capacity / _LEAST_CHUNKS))
        gram = replace(gram, stride=gram.stride // skip)
        layout, narrow, wide = self._split(weights, targets, merge=False)

        def add(count: Array, total: Array) -> Array:
            index = count * skip

            def of_task(drive: Array, own: Array, weights: Array, target: Target) -> Array:
                chunk = gram.thin(self._narrow(layout, index, own, target), count)
                offset = drive[None] + (0 if chunk.offset is None else chunk.offset)
                loss = Loss(_OneChunk(chunk._replace(offset=offset), index), self.likelihood)
                return loss.hessian(weights, target, replace(gram, stride=1), kind)

            drives = gram.thin(self._coupling(index).times(wide).T, count)
            own = self._own(layout, index, targets)
            return total + skip * gram.stride * jax.vmap(of_task)(drives, own, narrow, targets)

        size = 1 + layout.n_own + gram.n_shared
        start = jnp.zeros((len(weights), size, size))
        return jax.lax.fori_loop(0, -(-self.part.n_chunks // skip), add, start)

    @property
    def _design(self) -> Any:
        return self.part.whole

    def _coupling(self, index: Array) -> _Coupling:
        feature = self._design.layout.shared[-1].feature
        return _Coupling.of(self._design, feature, self.part.place(index))

    def _split(
        self, weights: Weights, targets: Target, merge: bool
    ) -> tuple[Layout, Array, BySource]:
        """The other terms, with their weights; and the coupling's. With `merge`, history takes the
        unused place of coupling to oneself."""
        whole, batch = self._design.layout, jnp.arange(len(weights))
        term, layout = whole.shared[-1], whole.without(whole.shared[-1].name)
        narrow, wide = weights[:, : layout.size], weights[:, layout.size :].reshape(-1, *term.shape)
        if merge:
            intercept, own, shared = jnp.split(narrow, [1, 1 + layout.n_own], axis=1)
            narrow, wide = jnp.hstack([intercept, shared]), wide.at[batch, targets.neuron].set(own)
            layout = layout.without(layout.with_role("own")[0].name)
        wide = jnp.moveaxis(wide, 0, -1).reshape(term.shape[0], -1)
        return layout, narrow, wide.astype(self._design.dtype)

    def _own(self, layout: Layout, index: Array, targets: Target) -> Float[Array, "batch own time"]:
        return changed(self._design, layout=layout).own(self.part.place(index), targets.neuron)

    def _narrow(self, layout: Layout, index: Array, own: Array, target: Target) -> Chunk:
        """One neuron's chunk of the other terms."""
        units, gone = self._design.standardization, self._design.layout.n_own - layout.n_own
        mixed = None if units.mixed is None else units.mixed - gone
        units = units._replace(centre=units.centre[gone:], scale=units.scale[gone:], mixed=mixed)
        design = changed(self._design, layout=layout, standardization=units, by_spike=False)
        return design.chunk(self.part.place(index), target.neuron)._replace(own=own[None])

    def _between(
        self, weights: Weights, targets: Target, first: Any, stop: Any
    ) -> tuple[Evaluation, Float[Array, " batch"]]:
        """Over a range of the whole design's rows; with the number that are scored."""
        batch, merge = jnp.arange(len(weights)), self.merges
        layout, narrow, wide = self._split(weights, targets, merge)
        extra = {name: x.astype(wide.dtype) for name, x in (targets.extra or {}).items()}

        def add(index: Array, totals: tuple[Array, ...]) -> tuple[Array, ...]:
            """Time comes first here, as it does in the coupling, so that nothing is transposed."""

            def rows_of(*task: Any) -> Chunk:
                rows = self._narrow(layout, index, *task).of(*task[1][:2])
                return rows._replace(scored=rows.scored & (rows.row >= first) & (rows.row < stop))

            def one(weights: Array, *task: Any) -> tuple[Chunk, Array]:
                return rows_of(*task), self.part.predictor(rows_of(*task), weights)

            def back(slopes: Array, *task: Any) -> Array:
                return self.part.transposed(rows_of(*task), slopes)

            tasks = self._own(layout, index, targets), targets
            rows, predictor = jax.vmap(one, out_axes=-1)(narrow, *tasks)
            coupling, kernel = self._coupling(index), partial(self.likelihood.kernel, **extra)
            losses, pull_back = jax.vjp(
                lambda at: -where_scored(rows, kernel, at), predictor + coupling.times(wide)
            )
            (slopes,) = pull_back(jnp.ones_like(losses))
            gradient, count = jax.vmap(back, (1, 0, 0))(slopes, *tasks), rows.scored.sum(0, "int32")
            sums = map(jnp.add, totals[1:], (losses.sum(axis=0), gradient, count))
            return coupling.add_transposed(totals[0], slopes), *sums

        chunk = self._design.scored.shape[1]
        low, high = (self.part.before(row) for row in (first // chunk, -(-stop // chunk)))
        zeros = jax.tree.map(jnp.zeros_like, (wide, narrow[:, 0], narrow, narrow[:, 0]))
        by_source, value, gradient, count = jax.lax.fori_loop(low, high, add, zeros)
        by_source = jnp.moveaxis(by_source.reshape(len(wide), -1, len(batch)), -1, 0)
        own = [by_source[batch, targets.neuron]] if merge else []
        parts = gradient[:, :1], *own, gradient[:, 1:], by_source.reshape(len(batch), -1)
        return Evaluation(value, jnp.hstack(parts)), count
