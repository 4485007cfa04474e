"""What the neurons did in each bin, stored sparsely or densely, and when each was observed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Real

from neurojax.data.ragged import members, range_sums

Bounds = Int[np.ndarray, " range"]


@dataclass(frozen=True, eq=False)
class SparseResponses:
    """One entry a spike, sorted by bin and then by neuron."""

    bins: Int[np.ndarray, " spike"]
    neurons: Int[np.ndarray, " spike"]
    n_neurons: int

    def _between(self, span: range) -> slice:
        return slice(*np.searchsorted(self.bins, [span.start, span.stop]))

    def dense(self, span: range) -> Int[np.ndarray, "time neuron"]:
        """The counts in a range of bins."""
        spikes = self._between(span)
        cells = (self.bins[spikes] - span.start) * self.n_neurons + self.neurons[spikes]
        return np.bincount(cells, minlength=len(span) * self.n_neurons).reshape(len(span), -1)

    def totals(self, span: range) -> Int[np.ndarray, " neuron"]:
        """Each neuron's sum over a range of bins."""
        return np.bincount(self.neurons[self._between(span)], minlength=self.n_neurons)

    def sums(self, start: Bounds, stop: Bounds) -> Float[np.ndarray, "range neuron"]:
        """The same for many ranges, which are in order and not empty."""
        first, last = np.searchsorted(self.bins, [start, stop])
        rows = np.repeat(self.n_neurons * np.arange(len(start)), last - first)
        cells = rows + self.neurons[members(first, last)]
        return 1.0 * np.bincount(cells, None, len(start) * self.n_neurons).reshape(len(start), -1)

    def of_neurons(self, which: Int[np.ndarray, " chosen"]) -> "SparseResponses":
        """Those of some neurons, in that order."""
        places = np.full(self.n_neurons, -1)
        places[which] = np.arange(len(which))
        neurons = places[self.neurons]
        cells = np.sort((self.bins * len(which) + neurons)[neurons >= 0])
        return SparseResponses(*np.divmod(cells, len(which)), len(which))

    def greatest(self) -> Int[np.ndarray, " neuron"]:
        """Each neuron's greatest response."""
        first = np.flatnonzero(np.diff(self.bins * self.n_neurons + self.neurons, prepend=-1))
        greatest = np.zeros(self.n_neurons, dtype=np.int64)
        np.maximum.at(greatest, self.neurons[first], np.diff(first, append=len(self.bins)))
        return greatest

    @cached_property
    def most(self) -> float:
        """The greatest count; infinite if the responses are not counts."""
        return self.greatest().max()


@dataclass(frozen=True, eq=False)
class DenseResponses:
    """Responses that were given bin by bin. The methods are those of `SparseResponses`."""

    values: Real[np.ndarray, "time neuron"]  # unsigned integers if they are counts, else float64

    @classmethod
    def of(cls, values: Real[np.ndarray, "time neuron"]) -> "DenseResponses":
        """Keep finite values, counts in the smallest type that holds them."""
        if values.min() >= 0 and (most := values.max()) < 2**32:
            counts = values.astype(np.min_scalar_type(int(most)), copy=False)
            if values.dtype.kind != "f" or np.array_equal(counts, values):
                return cls(counts)
        return cls(values.astype(np.float64, copy=False))

    def dense(self, span: range) -> Real[np.ndarray, "time neuron"]:
        values = self.values[span.start : span.stop]
        return values.astype(np.float64 if values.dtype.kind == "f" else np.int64)

    def totals(self, span: range) -> Real[np.ndarray, " neuron"]:
        total = np.float64 if self.values.dtype.kind == "f" else np.int64
        return self.values[span.start : span.stop].sum(axis=0, dtype=total)

    def sums(self, start: Bounds, stop: Bounds) -> Float[np.ndarray, "range neuron"]:
        if (start[1:] == stop[:-1]).all() and not np.ptp(stop - start):
            values = self.values[start[0] : stop[-1]].reshape(len(start), -1, self.values.shape[1])
            return values.sum(axis=1, dtype=np.float64)
        return range_sums(self.values, start, stop)

    def of_neurons(self, which: Int[np.ndarray, " chosen"]) -> "DenseResponses":
        return DenseResponses.of(self.values.take(which, axis=1))

    def greatest(self) -> Real[np.ndarray, " neuron"]:
        return self.values.max(axis=0)

    @cached_property
    def most(self) -> float:
        return np.inf if self.values.dtype.kind == "f" else int(self.values.max())


@dataclass(frozen=True, eq=False)
class Coverage:
    """Which neurons were observed, for each stretch of bins over which that does not change."""

    starts: Int[np.ndarray, " stretch"]
    observed: Bool[np.ndarray, "stretch neuron"]

    @classmethod
    def from_mask(cls, observed: Bool[np.ndarray, "time neuron"]) -> "Coverage":
        """Compress a mask that has a row for every bin."""
        starts = np.flatnonzero(np.r_[True, (observed[1:] != observed[:-1]).any(axis=1)])
        return cls(starts, observed[starts])

    @classmethod
    def from_ranges(cls, ranges: list[Int[np.ndarray, "_ 2"]]) -> "Coverage":
        """From each neuron's observed `(first, past the last)` bins."""
        starts = np.unique(np.concatenate([[0], *(pairs.ravel() for pairs in ranges)]))

        def inside(pairs: np.ndarray) -> np.ndarray:
            opened, closed = (np.searchsorted(np.sort(e), starts, side="right") for e in pairs.T)
            return opened > closed

        return cls(starts, np.stack([inside(pairs) for pairs in ranges], axis=1))

    def n_bins(self, span: range) -> Int[np.ndarray, " neuron"]:
        """How many of a range of bins each neuron was observed in."""
        return self.observed_before(span.stop) - self.observed_before(span.start)

    def observed_before(self, bins: Any) -> Int[np.ndarray, "*shape neuron"]:
        """The same, of all the bins before each of some."""
        stretch = self.stretch(bins)
        return (
            self._earlier[stretch]
            + (bins - self.starts[stretch])[..., None] * self.observed[stretch]
        )

    @cached_property
    def _earlier(self) -> Int[np.ndarray, "stretch neuron"]:
        each = np.diff(self.starts)[:, None] * self.observed[:-1]
        return np.cumulative_sum(each, axis=0, dtype=np.int32, include_initial=True)

    def stretch(self, bins: Int[np.ndarray, " *shape"]) -> Int[np.ndarray, " *shape"]:
        """The row of `observed` for each bin."""
        return np.searchsorted(self.starts, bins, side="right") - 1
