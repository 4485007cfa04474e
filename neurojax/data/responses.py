"""What the neurons did in each bin, stored sparsely or densely, and when each was observed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int, Real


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

    @cached_property
    def extremes(self) -> Float[np.ndarray, "2 neuron"]:
        """Each neuron's least and greatest response."""
        first = np.flatnonzero(np.diff(self.bins * self.n_neurons + self.neurons, prepend=-1))
        extremes = np.zeros((2, self.n_neurons), dtype=np.int64)
        np.maximum.at(extremes[1], self.neurons[first], np.diff(first, append=len(self.bins)))
        return extremes

    @property
    def whole(self) -> Bool[np.ndarray, " neuron"]:
        """Whether each neuron's responses are whole numbers."""
        return np.ones(self.n_neurons, dtype=bool)


@dataclass(frozen=True, eq=False)
class DenseResponses:
    """Responses that were given bin by bin. The methods are those of `SparseResponses`."""

    values: Real[np.ndarray, "time neuron"]

    def dense(self, span: range) -> Real[np.ndarray, "time neuron"]:
        values = self.values[span.start : span.stop]
        return values.astype(np.float64 if values.dtype.kind == "f" else np.int64)

    def totals(self, span: range) -> Real[np.ndarray, " neuron"]:
        return self.values[span.start : span.stop].sum(axis=0, dtype=np.float64)

    @cached_property
    def extremes(self) -> Real[np.ndarray, "2 neuron"]:
        return np.stack([self.values.min(axis=0), self.values.max(axis=0)])

    @cached_property
    def whole(self) -> Bool[np.ndarray, " neuron"]:
        if self.values.dtype.kind != "f":
            return np.ones(self.values.shape[1], dtype=bool)
        return np.all(self.values == np.floor(self.values), axis=0)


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

    def stretch(self, bins: Int[np.ndarray, " *shape"]) -> Int[np.ndarray, " *shape"]:
        """The row of `observed` for each bin."""
        return np.searchsorted(self.starts, bins, side="right") - 1
