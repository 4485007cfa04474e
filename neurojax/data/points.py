"""Spikes as points in time, and the unbroken stretches in which each neuron was observed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from neurojax.data.binning import Bins
from neurojax.data.ragged import members, ranks
from neurojax.data.responses import Coverage, SparseResponses


def grid_step(intervals: Float[np.ndarray, " interval"]) -> float:
    """The step that some intervals in seconds are all multiples of, if ties show one; or else 0."""
    ordered = np.sort(intervals[:: len(intervals) // 20_000 + 1])
    gaps = np.diff(ordered)
    distinct = gaps > 1e-8
    if distinct.sum() < 2 or distinct.mean() > 0.95:
        return 0.0
    step = gaps[distinct].min()
    multiples = ordered[ordered < 1e3 * step] / step
    return float(step) if np.abs(multiples - multiples.round()).max(initial=0) < 0.05 else 0.0


@dataclass(frozen=True, eq=False)
class Points:
    """Spikes, sorted by neuron and then by time.

    Attributes:
        times: In seconds.
        bins: As `Bins` numbers them.
        edges: Where each neuron's spikes start, then their number.
    """

    times: Float[np.ndarray, " spike"]
    bins: Int[np.ndarray, " spike"]
    edges: Int[np.ndarray, "neuron+1"]

    @classmethod
    def from_counts(
        cls, counts: Int[np.ndarray, "time neuron"], first: int, bins: Bins
    ) -> "Points":
        """From bin `first` on. A bin's spikes are spread evenly, so a lone one is at its centre."""
        neurons, where = np.nonzero(counts.T)
        each = counts[where, neurons].astype(np.int64)
        where, phases = np.repeat(first + where, each), (ranks(each) + 0.5) / np.repeat(each, each)
        edges = np.r_[0, np.cumsum(counts.sum(axis=0, dtype=np.int64))]
        return cls(bins.starts(where) + phases * bins.dt, where, edges)

    @classmethod
    def joined(cls, times: Sequence[np.ndarray], bins: Sequence[np.ndarray]) -> "Points":
        """From each neuron's."""
        edges = np.r_[0, np.cumsum(list(map(len, bins)))]
        return cls(np.concatenate(times), np.concatenate(bins), edges)

    @cached_property
    def neurons(self) -> Int[np.ndarray, " spike"]:
        return np.repeat(np.arange(len(self.edges) - 1), np.diff(self.edges))

    def sparse(self) -> SparseResponses:
        """As counts."""
        n = len(self.edges) - 1
        # Bin and neuron are packed in one integer to be sorted, of 32 bits where that will do.
        shift = (n - 1).bit_length()
        narrow = int(self.bins.max(initial=0)) << shift < 2**31
        cells: np.ndarray = np.empty(len(self.bins), np.int32 if narrow else np.int64)
        for neuron, (first, stop) in enumerate(pairwise(self.edges.tolist())):
            own = cells[first:stop]
            own[:] = self.bins[first:stop]
            own <<= shift
            own |= neuron
        cells.sort()
        neurons = np.bitwise_and(cells, (1 << shift) - 1, dtype=np.int64)
        return SparseResponses(np.right_shift(cells, shift, dtype=np.int64), neurons, n)

    def of_neurons(self, which: Int[np.ndarray, " chosen"]) -> "Points":
        """Those of some neurons, in that order."""
        first, stop = self.edges[which], self.edges[which + 1]
        kept = members(first, stop)
        return Points(self.times[kept], self.bins[kept], np.r_[0, np.cumsum(stop - first)])

    def only(self, kept: Bool[np.ndarray, " spike"]) -> "Points":
        """Some of the spikes."""
        if kept.all():
            return self
        where = np.flatnonzero(kept)
        return Points(self.times[where], self.bins[where], np.searchsorted(where, self.edges))


class Stretches(NamedTuple):
    """Unbroken runs of one neuron's observed bins, each within an epoch, by neuron and time."""

    neurons: Int[np.ndarray, " stretch"]
    first: Int[np.ndarray, " stretch"]
    stop: Int[np.ndarray, " stretch"]

    @classmethod
    def of(cls, bins: Bins, span: range, coverage: Coverage | None, n_neurons: int) -> "Stretches":
        """Those in `span`."""
        changes = np.r_[bins.edges, coverage.starts] if coverage else bins.edges
        cuts = np.unique(changes.clip(span.start, span.stop))
        seen = np.ones((n_neurons, len(cuts) - 1), dtype=bool)
        if coverage is not None:
            seen &= coverage.observed[coverage.stretch(cuts[:-1])].T
        joined = seen[:, 1:] & seen[:, :-1] & ~np.isin(cuts[1:-1], bins.edges)
        neurons, first = np.nonzero(seen & ~np.pad(joined, ((0, 0), (1, 0))))
        last = np.nonzero(seen & ~np.pad(joined, ((0, 0), (0, 1))))[1]
        return cls(neurons, cuts[first], cuts[last + 1])

    def within(self, mask: Bool[np.ndarray, " time"], start: int = 0) -> "Stretches":
        """Their parts in some of the bins from `start` on."""
        changes = start + np.flatnonzero(np.diff(mask, prepend=False, append=False))
        opens, closes = changes[::2], changes[1::2]
        low = np.searchsorted(closes, self.first, side="right")
        counts = np.searchsorted(opens, self.stop) - low
        neurons, first, stop, runs = (np.repeat(values, counts) for values in (*self, low))
        runs += ranks(counts)
        return Stretches(neurons, np.maximum(first, opens[runs]), np.minimum(stop, closes[runs]))
