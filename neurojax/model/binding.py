"""Lays a recording out for a streamed design: which bins are scored, in which blocks and chunks.

Every array is padded to one of a few sizes, so recordings of like lengths share compiled programs.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from neurojax.data.ragged import members, ranks
from neurojax.data.recording import Recording
from neurojax.data.responses import SparseResponses
from neurojax.data.windows import Windows
from neurojax.messages import listing, warn
from neurojax.model.features import Filtered
from neurojax.model.layout import Layout
from neurojax.model.sources import Source
from neurojax.model.streaming import Blocks, Spikes, StreamedDesign

CHUNK = 1024  # bins; on a CPU a chunk of a wide design then stays in cache between its two products
_BLOCK = 64


def power_of_two(n: float) -> int:
    """The least power of two that is `n` or more."""
    return 1 << max(int(np.ceil(n)) - 1, 0).bit_length()


def even_batch(n: int, most: int) -> int:
    """The size of the fewest equal batches, of `most` or less, that hold `n`."""
    return math.ceil(n / math.ceil(n / most))


def spread_chunks(rows: Bool[np.ndarray, "chunk time"], count: int) -> Int[np.ndarray, " count"]:
    """Evenly spread chunks among those that have any of `rows`, repeated if there are too few."""
    busy = np.flatnonzero(rows.any(axis=1))
    return busy[np.linspace(0, len(busy) - 1, count).round().astype(int)]


def stream(
    layout: Layout,
    rec: Recording,
    attempts_signal: str | None,
    drop_edges: bool,
    chunk: int | Windows = CHUNK,
) -> tuple[StreamedDesign, Int[np.ndarray, " time"]]:
    """The design of a recording, and the row that each of its bins has there.

    `chunk` is the most bins in one; or windows, which are then a chunk each.
    """
    attempts = Source.of(rec, attempts_signal) if attempts_signal else None
    uses = [(term.feature.source, term.feature.reach) for term in layout.terms]
    uses += [(source, (0, 0)) for source in [*(t.by for t in layout.terms), attempts] if source]
    signals = {source: source.read(rec) for source, _ in uses if source is not None}
    back, ahead = np.max([(0, 0), *(reach for _, reach in uses)], axis=0).tolist()
    usable = _usable_bins(rec, signals, uses, drop_edges)

    tiling = _by_window(rec, chunk) if isinstance(chunk, Windows) else _by_epoch(layout, rec, chunk)
    start, epoch, size, chunk, rows, kept = tiling
    n_chunks = -(-len(start) * size // chunk)
    capacity = _capacity(n_chunks, chunk * numbers_a_bin(layout))
    origin = rec.span.start - back
    length = back + max(capacity * chunk, start.max() - rec.span.start) + size + ahead

    def by_block(bins: np.ndarray) -> Any:
        padded = np.pad(bins - origin, (0, capacity * chunk // size - len(bins)), mode="edge")
        return padded.astype(np.int32).reshape(capacity, -1)

    def by_row(values: np.ndarray) -> Any:
        padded = np.zeros(capacity * chunk, values.dtype)
        padded[rows] = values[kept]
        return padded.reshape(capacity, chunk)

    def by_bin(values: np.ndarray) -> Any:
        padded = _aligned_zeros((length, values.shape[1]), values.dtype)
        needed = values[max(origin, 0) : rec.span.stop + ahead]
        (filled := padded[max(-origin, 0) :][: len(needed)])[:] = needed
        if padded.dtype.kind == "f":
            filled[np.isnan(filled)] = 0
        return padded

    blocks = Blocks(*map(by_block, (start, rec.bins.edges[epoch], rec.bins.edges[epoch + 1])))
    if isinstance(rec.store, SparseResponses):
        starts = np.asarray(blocks.start[:, 0]) - back
        responses = _spikes(rec.store, origin, starts, back + chunk, min(4 * chunk, 1024))
    else:
        responses = by_bin(rec.store.values)
    coverage: Any = None
    if rec.coverage is not None:
        stretch = rec.coverage.stretch(np.arange(rec.span.start, rec.span.stop))
        coverage = (by_row(stretch.astype(np.int32)), rec.coverage.observed.T)
    design = StreamedDesign(
        layout=layout,
        responses=responses,
        signals=tuple(map(by_bin, signals.values())),
        blocks=blocks,
        scored=by_row(usable),
        coverage=coverage,
        n_chunks=np.int32(n_chunks),
        sources=tuple(signals),
        attempts=attempts,
        back=back,
        small_counts=bool(rec.store.most < 256),
    )
    return design, rows


def _aligned_zeros(shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    """JAX uses an array on the CPU without a copy, if it starts at a multiple of 64 bytes."""
    room = np.zeros(math.prod(shape) * dtype.itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % 64)


def numbers_a_bin(layout: Layout) -> int:
    """How many a chunk holds."""
    return layout.size + layout.n_neurons * (1 + layout.n_own)


class _Tiling(NamedTuple):
    """Blocks of `size` bins, in chunks of `chunk`. The bins that are `kept` lie at `rows`."""

    start: Int[np.ndarray, " block"]
    epoch: Int[np.ndarray, " block"]
    size: int
    chunk: int
    rows: Int[np.ndarray, " time"]
    kept: Any


def _by_epoch(layout: Layout, rec: Recording, most: int) -> _Tiling:
    edges = np.clip(rec.bins.edges, rec.span.start, rec.span.stop)
    size = _block_size(layout, np.diff(edges))
    per_epoch = -(-np.diff(edges) // size)
    epoch = np.repeat(np.arange(len(per_epoch)), per_epoch)
    start = edges[epoch] + size * ranks(per_epoch)
    present = (np.arange(size) < (edges[epoch + 1] - start)[:, None]).ravel()
    chunk = min(most, max(power_of_two(len(present)), 256))
    return _Tiling(start, epoch, size, chunk, np.flatnonzero(present), slice(None))


def _by_window(rec: Recording, windows: Windows) -> _Tiling:
    lengths = windows.stop - windows.start
    size = even_batch(int(lengths.max()), _BLOCK)
    offsets = np.arange(0, lengths.max(), size)
    chunk = len(offsets) * size
    rows = np.flatnonzero(np.arange(chunk) < lengths[:, None])
    start, epoch = np.add.outer(windows.start, offsets).ravel(), windows.epoch.repeat(len(offsets))
    kept = members(windows.start, windows.stop) - rec.span.start
    return _Tiling(start, epoch, size, chunk, rows, kept)


def _capacity(n_chunks: int, numbers_a_chunk: int) -> int:
    """Room for the chunks: a power of two, or a finer step where that would waste memory."""
    step = power_of_two(n_chunks)
    while step > max(1, n_chunks // 16) and step * numbers_a_chunk > 2**25:
        step //= 2
    return -(-n_chunks // step) * step


def _block_size(layout: Layout, lengths: Int[np.ndarray, " epoch"]) -> int:
    """Long blocks filter faster, but waste rows at each epoch's end and widen the band matrix."""
    kernels = [t.feature.kernel for t in layout.terms if isinstance(t.feature, Filtered)]
    size = _BLOCK
    while size > 1 and (
        (-lengths % size).sum() > 0.1 * lengths.sum() + 64
        or any((len(kernel) + size) * size * kernel.shape[1] > 2**21 for kernel in kernels)
    ):
        size //= 2
    return size


def _spikes(
    store: SparseResponses, origin: int, starts: Int[np.ndarray, " chunk"], length: int, least: int
) -> Spikes:
    """The spikes that chunks read: each for `length` bins from its start, and `least` or more."""
    first, stop = np.searchsorted(store.bins, origin + np.add.outer([0, length], starts))
    most, needed = power_of_two(max((stop - first).max(), least)), slice(first[0], stop[-1])
    count = stop[-1] - first[0]
    padding = (0, power_of_two(max(count + most, 2**14)) - count)
    arrays: Any = (
        np.pad(store.bins[needed] - origin, padding, constant_values=Spikes.NEVER),
        np.pad(store.neurons[needed], padding),
        first - first[0],
    )
    bins, neurons, first = (array.astype(np.int32) for array in arrays)
    return Spikes(bins, neurons, first, most)


def _usable_bins(
    rec: Recording,
    signals: dict[Source, np.ndarray],
    uses: list[tuple[Source | None, tuple[int, int]]],
    drop_edges: bool,
) -> Bool[np.ndarray, " time"]:
    """The bins whose terms read no missing value; and, if asked, nothing outside the epoch."""
    missing = {source: np.isnan(values).any(axis=1) for source, values in signals.items()}
    at_edge, lost = np.zeros((2, rec.n_bins), dtype=bool)
    culprits: list[str] = []
    for source, (before, after) in uses:
        incomplete = source is not None and missing[source].any()
        if not (incomplete or drop_edges):
            continue
        bins = np.arange(rec.span.start, rec.span.stop)
        epoch = rec.bins.epoch_of(bins)
        wanted = np.stack([bins - before, bins + after + 1])
        first, stop = window = wanted.clip(rec.bins.edges[epoch], rec.bins.edges[epoch + 1])
        at_edge |= drop_edges & (window != wanted).any(axis=0)
        if source is not None and incomplete:
            seen = np.r_[0, np.cumsum(missing[source])]
            lost |= (reached := seen[stop] > seen[first])
            culprits += source.names if reached.any() else ()
    cause = f"signal {listing(map(repr, dict.fromkeys(culprits)))} is NaN or has no samples"
    if (lost | at_edge).all():
        cause = cause if lost.any() else "drop_edges=True and no epoch is longer than the filters"
        raise ValueError(f"No bin is left to score: {cause}.")
    if lost.any():
        warn(
            f"{lost.sum()} of {rec.n_bins} bins are left out: {cause} there, or within a filter's "
            "reach. Fill the gaps, or choose epochs that avoid them."
        )
    return ~(lost | at_edge)
