"""Each neuron's spikes beside its stretches, and the search for spikes in windows."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Real

from neurojax.data.recording import Recording
from neurojax.data.responses import Coverage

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
        counts = self.bins.searchsorted(self.stop) - self.bins.searchsorted(self.first)
        return np.arange(len(counts)).repeat(counts)


class Seen(NamedTuple):
    """The last fields of a `Train`, which neurons that were observed alike share."""

    first: Int[np.ndarray, " stretch"]
    stop: Int[np.ndarray, " stretch"]
    opens: Float[np.ndarray, " stretch"]
    closes: Float[np.ndarray, " stretch"]


def epoch_edges(rec: Recording) -> Int[np.ndarray, " epoch+1"]:
    """The first bin of each epoch that has some in `rec.span`, and then the span's end."""
    edges = rec.bins.edges
    inside = edges[1:][(edges[1:] > rec.span.start) & (rec.bins.lengths > 0)]
    return np.concatenate([[rec.span.start], inside[inside < rec.span.stop], [rec.span.stop]])


def observed_alike(rec: Recording) -> list[tuple[list[int], Seen]]:
    """The groups of neurons that have the same stretches. Mostly there is one."""

    def seen(first: np.ndarray, stop: np.ndarray) -> Seen:
        return Seen(first, stop, rec.bins.starts(first), rec.bins.starts(stop - 1) + rec.dt)

    if rec.coverage is None:
        edges = epoch_edges(rec)
        return [(list(range(rec.n_neurons)), seen(edges[:-1], edges[1:]))]
    neurons, first, stop = rec.stretches()
    groups: dict[bytes, tuple[list[int], Seen]] = {}
    for neuron, (a, b) in enumerate(pairwise(neurons.searchsorted(range(rec.n_neurons + 1)))):
        if (key := first[a:b].tobytes() + stop[a:b].tobytes()) not in groups:
            groups[key] = [], seen(first[a:b], stop[a:b])
        groups[key][0].append(neuron)
    return list(groups.values())


def trains_of(rec: Recording) -> list[Train]:
    """One for each neuron."""
    points, seen = rec.points, {n: own for neurons, own in observed_alike(rec) for n in neurons}
    return [
        Train(points.times[a:b], points.bins[a:b], *seen[neuron])
        for neuron, (a, b) in enumerate(pairwise(points.edges.tolist()))
    ]


def coverage_of(ranges: Sequence[Int[np.ndarray, "_ 2"]], n_bins: int) -> Coverage | None:
    """From each neuron's observed `(first, past the last)` bins; None if all have all `n_bins`."""
    whole = all(np.diff(pairs).sum() == n_bins for pairs in ranges)
    return None if whole else Coverage.from_ranges(list(ranges))


def close_pairs(
    times: Real[np.ndarray, " spike"],
    low: Real[np.ndarray, " window"],
    high: Real[np.ndarray, " window"],
) -> Iterator[tuple[Int[np.ndarray, " pair"], Int[np.ndarray, " pair"]]]:
    """Each window `[low, high)` with each of the sorted `times` in it, as indices, in chunks."""
    first = times.searchsorted(low)
    counts = np.maximum(times.searchsorted(high) - first, 0)
    total = counts.cumsum()
    cuts = total.searchsorted(np.arange(0, total[-1] if total.size else 0, CHUNK), "right")
    shifts = first + counts - total
    for a, b in pairwise([*dict.fromkeys(cuts.tolist()), len(low)]):
        window = np.arange(a, b).repeat(counts[a:b])
        yield window, shifts[window] + np.arange(total[a] - counts[a], total[b - 1])
