"""Runs of bins that are read together: windows of one length, or whole trials."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from neurojax.data.binning import bins_in
from neurojax.data.ragged import range_sums, ranks
from neurojax.data.recording import Recording
from neurojax.data.space import Space


class Windows(NamedTuple):
    """Each one's first bin, the bin after its last, and its epoch."""

    start: Int[np.ndarray, " window"]
    stop: Int[np.ndarray, " window"]
    epoch: Int[np.ndarray, " window"]

    @classmethod
    def of(cls, rec: Recording, window: Any) -> "Windows":
        """Of `window` seconds from each epoch's start, less a last, partial one; or `"trial"`."""
        edges = np.clip(rec.bins.edges, rec.span.start, rec.span.stop)
        if isinstance(window, str) and window == "trial":
            epoch = np.flatnonzero(np.diff(edges))
            return cls(edges[epoch], edges[epoch + 1], epoch)
        size = bins_in(window, rec.dt)
        if size > (longest := np.diff(edges).max()):
            raise ValueError(
                f"window is {window:g} s, but the longest epoch lasts {longest * rec.dt:g} s. Give "
                'it in seconds, or as "trial".'
            )
        counts = np.diff(edges) // size
        epoch = np.repeat(np.arange(len(counts)), counts)
        start = edges[epoch] + size * ranks(counts)
        return cls(start, start + size, epoch)

    @property
    def opens(self) -> Bool[np.ndarray, " window"]:
        """Which are the first of their epoch."""
        return np.diff(self.epoch, prepend=-1) > 0

    def some(self, which: Any) -> "Windows":
        return Windows(*(values[which] for values in self))

    def times(self, rec: Recording) -> Float[np.ndarray, " window"]:
        """Their centres, in seconds."""
        return rec.bins.starts(self.start) + (self.stop - self.start) * rec.dt / 2

    def responses(self, rec: Recording) -> tuple[Float[np.ndarray, "#window neuron"], ...]:
        """Each neuron's total in each window, and the number of bins that it was observed in."""
        totals = rec.store.sums(self.start, self.stop)
        if rec.coverage is not None:
            before, after = (rec.coverage.observed_before(bins) for bins in self[:2])
            return totals, (after - before).astype(np.float64)
        return totals, np.outer(self.stop - self.start, np.ones(rec.n_neurons))

    def means(
        self, rec: Recording, values: Float[np.ndarray, "bin dimension"], space: Space, lag: int = 0
    ) -> Float[np.ndarray, "window dimension"]:
        """Of a signal `lag` bins earlier, within the epoch; for a label, the one in the middle."""
        first, last = rec.bins.edges[self.epoch], rec.bins.edges[self.epoch + 1]
        start, stop = ((bins - lag).clip(first, last) for bins in self[:2])
        means, some = np.full((len(start), len(space)), np.nan), stop > start
        start, stop = start[some], stop[some]
        means[some] = values[(start + stop) // 2]
        if some.any() and (numbers := ~space.labelled).any():
            part = Space.of(np.array(space.periods)[numbers])
            embedded = values if space.linear.all() else part.embed(values[:, numbers])
            sums = range_sums(embedded, start, stop)
            means[np.ix_(some, numbers)] = part.nearest(sums / (stop - start)[:, None])
        return space.wrapped(means)
