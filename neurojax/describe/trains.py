"""Each neuron's spikes beside its stretches, and the search for spikes in windows."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Real

from neurojax.data.ragged import ranks
from neurojax.data.recording import Recording

CHUNK = 2**16  # numbers worked on at once; so few stay in the cache


class Train(NamedTuple):
    """One neuron's spikes, and the stretches in which it was observed, in bins and in seconds."""

    times: Float[np.ndarray, " spike"]
    bins: Int[np.ndarray, " spike"]
    first: Int[np.ndarray, " stretch"]
    stop: Int[np.ndarray, " stretch"]
    opens: Float[np.ndarray, " stretch"]
    closes: Float[np.ndarray, " stretch"]

    def stretch(self) -> Int[np.ndarray, " spike"]:
        """The one that each spike is in."""
        counts = np.searchsorted(self.bins, self.stop) - np.searchsorted(self.bins, self.first)
        return np.repeat(np.arange(len(counts)), counts)


def trains_of(rec: Recording) -> list[Train]:
    """One for each neuron."""
    points, (neurons, first, stop) = rec.points, rec.stretches()
    limits = first, stop, rec.bins.starts(first), rec.bins.starts(stop - 1) + rec.dt
    cuts = np.searchsorted(neurons, np.arange(rec.n_neurons + 1))
    return [
        Train(points.times[a:b], points.bins[a:b], *(limit[c:d] for limit in limits))
        for (a, b), (c, d) in zip(pairwise(points.edges), pairwise(cuts), strict=True)
    ]


def observed_alike(trains: Sequence[Train]) -> Iterable[list[int]]:
    """The groups of neurons that have the same stretches. Mostly there is one."""
    groups: dict[bytes, list[int]] = {}
    for neuron, train in enumerate(trains):
        groups.setdefault(train.first.tobytes() + train.stop.tobytes(), []).append(neuron)
    return groups.values()


def close_pairs(
    times: Real[np.ndarray, " spike"],
    low: Real[np.ndarray, " window"],
    high: Real[np.ndarray, " window"],
) -> Iterator[tuple[Int[np.ndarray, " pair"], Int[np.ndarray, " pair"]]]:
    """Each window `[low, high)` with each of the sorted `times` in it, as indices, in chunks."""
    first = np.searchsorted(times, low)
    counts = (np.searchsorted(times, high) - first).clip(0)
    total = np.cumsum(counts)
    cuts = np.searchsorted(total, np.arange(0, total[-1] if total.size else 0, CHUNK), "right")
    for a, b in pairwise([*dict.fromkeys(cuts.tolist()), len(low)]):
        window = np.repeat(np.arange(a, b), counts[a:b])
        yield window, first[window] + ranks(counts[a:b])
