"""Trials aligned to events, and their rasters."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from neurojax.data.arrays import as_seconds, as_times, as_values, is_discrete
from neurojax.data.binning import Bins
from neurojax.data.points import Points
from neurojax.data.recording import Recording
from neurojax.data.responses import Coverage, DenseResponses, SparseResponses
from neurojax.data.signals import Track
from neurojax.describe.grids import as_range, check_reach, check_size, rounding
from neurojax.describe.trains import Train, epoch_of, members, observed_alike, trains_of
from neurojax.messages import counted, warn


class Pieces(NamedTuple):
    """The unbroken parts of trials in which a neuron was observed, in seconds from their events."""

    trials: Int[np.ndarray, " piece"]
    start: Float[np.ndarray, " piece"]
    stop: Float[np.ndarray, " piece"]


@dataclass(frozen=True, eq=False, repr=False)
class Trials:
    """A window of a recording around each of some events. Make them with `align`.

    Attributes:
        events: In seconds, in the order given.
        window: The start and stop of a trial, in seconds from its event.
        anchors: The bin nearest to each event, in the epoch that its trial keeps to.
    """

    recording: Recording
    events: Float[np.ndarray, " trial"]
    window: tuple[float, float]
    anchors: Int[np.ndarray, " trial"]

    @classmethod
    def of(cls, source: "Trials | Recording") -> "Trials":
        """A recording's epochs as trials, aligned to their starts."""
        if isinstance(source, Trials):
            return source
        bins = source.bins
        cuts = np.unique(bins.edges.clip(source.span.start, source.span.stop))
        epochs = epoch_of(bins, cuts[:-1])
        start, stop = (cuts[:-1] - bins.edges[epochs]).min(), (cuts[1:] - bins.edges[epochs]).max()
        return cls(source, bins.epochs[epochs, 0], (start * bins.dt, stop * bins.dt), cuts[:-1])

    def __len__(self) -> int:
        return len(self.events)

    def __repr__(self) -> str:
        units, (start, stop) = counted(self.recording.n_neurons, "unit"), self.window
        return f"Trials: {units}, {counted(len(self), 'trial')} from {start:g} to {stop:g} s"

    @cached_property
    def slack(self) -> float:
        return rounding(np.r_[self.recording.bins.epochs.ravel(), self.window])

    @cached_property
    def _trains(self) -> list[Train]:
        # A float32 time that stands for an edge may lie just before the bin it was put in.
        starts = self.recording.bins.starts
        trains = trains_of(self.recording)
        return [t._replace(times=np.maximum(t.times, starts(t.bins))) for t in trains]

    def observed(self) -> Iterator[tuple[list[int], Pieces]]:
        """Each group of neurons that were observed alike, and when."""
        bins, (start, stop) = self.recording.bins, self.window
        epochs = epoch_of(bins, self.anchors)
        for neurons in observed_alike(self._trains):
            train = self._trains[neurons[0]]
            first = np.maximum(
                np.searchsorted(train.closes, self.events + start + self.slack),
                np.searchsorted(train.first, bins.edges[epochs]),
            )
            last = np.minimum(
                np.searchsorted(train.opens, self.events + stop - self.slack),
                np.searchsorted(train.first, bins.edges[epochs + 1]),
            ).clip(first)
            trials, stretch = np.repeat(np.arange(len(self)), last - first), members(first, last)
            limits = np.stack([train.opens[stretch], train.closes[stretch]]) - self.events[trials]
            yield neurons, Pieces(trials, *limits.clip(start, stop))

    def spikes(
        self, neuron: int, pieces: Pieces
    ) -> tuple[Int[np.ndarray, " spike"], Float[np.ndarray, " spike"]]:
        """The piece of each of a neuron's spikes, and its time from the event."""
        times, events = self._trains[neuron].times, self.events[pieces.trials]
        first, stop = (np.searchsorted(times, events + end - self.slack) for end in pieces[1:])
        check_size("Give window in seconds, or take fewer events.", spikes=(stop - first).sum())
        piece = np.repeat(np.arange(len(events)), stop - first)
        return piece, times[members(first, stop)] - events[piece]

    def conditions(self, by: Any) -> tuple[np.ndarray | None, Int[np.ndarray, " trial"], int]:
        """The conditions, each trial's index among them, and their number.

        A trial with no label gets that number as its index.
        """
        if by is None:
            return None, np.zeros(len(self), dtype=np.int64), 1
        if isinstance(by, str):
            track = self.recording.track(by)
            values = self.recording.resampled(by, "label")[self.anchors]
        else:
            track = self._labels(by, "by")
            values = track.values
        if values.size != len(self):
            raise ValueError(f"by= needs one label a trial; got shape {values.shape}.")
        levels, index = np.unique(values.ravel(), return_inverse=True)
        levels = levels[~np.isnan(levels)]
        if not len(levels) or len(levels) == len(self) > 20:
            raise ValueError(
                f"by= has {len(levels)} distinct labels for {len(self)} trials. Give labels that "
                "trials share; np.digitize groups a quantity."
            )
        if track.discrete and (levels % 1 == 0).all():
            levels = levels.astype(np.int64)
        return levels if track.levels is None else track.levels[levels], index, len(levels)

    def _labels(self, labels: Any, name: str) -> Track:
        values = as_values(labels, name)
        if len(values) != len(self):
            raise ValueError(f"{name} has {len(values)} values; give one a trial, {len(self)}.")
        return Track.from_values(values, is_discrete(labels))

    def to_recording(self, signals: Mapping[str, Any] | None = None) -> Recording:
        """A recording with these trials, in order of time, as its epochs. They must not overlap.

        It keeps the signals, and `signals` adds others that have one value a trial.
        """
        rec, order = self.recording, np.argsort(self.events)
        ordered = replace(self, events=self.events[order], anchors=self.anchors[order])
        bins = Bins.from_epochs(ordered.events[:, None] + self.window, rec.dt)
        found = {}
        for neurons, pieces in ordered.observed():
            origin = bins.edges[pieces.trials] - self.window[0] / rec.dt
            slack = (self.slack + rounding(len(bins) * rec.dt)) / rec.dt
            first = np.ceil(origin + pieces.start / rec.dt - slack).astype(np.int64)
            stop = np.floor(origin + pieces.stop / rec.dt + slack).astype(np.int64).clip(first)
            for neuron in neurons:
                piece, times = ordered.spikes(neuron, pieces)
                index = np.floor(origin[piece] + times / rec.dt + slack).astype(np.int64)
                kept = (index >= first[piece]) & (index < stop[piece])
                times += ordered.events[pieces.trials[piece]]
                found[neuron] = times[kept], index[kept], np.c_[first, stop]
        each, indices, ranges = zip(*(found[n] for n in range(rec.n_neurons)), strict=True)
        edges = np.r_[0, np.cumsum(list(map(len, each)))]
        points, span = (
            Points(np.concatenate(each), np.concatenate(indices), edges),
            range(len(bins)),
        )
        sparse = SparseResponses.of(points.bins, points.neurons, rec.n_neurons)
        store = sparse if rec.exact else DenseResponses.of(sparse.dense(span))
        seen = Coverage.from_ranges(list(ranges))
        coverage = None if (seen.n_bins(span) == len(bins)).all() else seen
        # A bin outside the old epochs is unobserved, so any value will do there.
        old, tracks = rec.bins.locate(bins.centres())[0], dict(rec.tracks)
        for name, track in rec.tracks.items():
            if track.times is None and len(track.values) == len(rec.bins):
                tracks[name] = replace(track, values=track.values[old])
            elif track.times is None:
                epochs = epoch_of(rec.bins, ordered.anchors)
                tracks[name] = replace(track, values=track.values[epochs])
        for name, labels in (signals or {}).items():
            track = self._labels(labels, name)
            tracks[name] = replace(track, values=track.values[order])
        exact = points if rec.exact else None
        return Recording(bins, span, rec.unit_ids, store, coverage, tracks, {}, exact)


def align(rec: Recording, events: ArrayLike, window: tuple[float, float]) -> Trials:
    """A trial around each event. Trials may overlap.

    Each keeps to the epoch of its event, and the rest of its window is unobserved. Where the spikes
    were given as counts, an event moves to the start of its bin, and the window to whole bins.

    Args:
        events: Times in seconds, in any order.
        window: Seconds from the event: `(-0.5, 1)` is from 0.5 s before it to 1 s after.
    """
    times = as_seconds(as_times(events, "The events"))
    start, stop = as_range(window, "(start, stop) in seconds from the event, such as (-0.5, 1)")
    check_reach(rec, stop - start, "window", times=10)
    bins, slack = rec.bins, rounding(rec.bins.epochs)
    if rec.exact is None:
        start = round(start / rec.dt) * rec.dt
        stop = max(round(stop / rec.dt) * rec.dt, start + rec.dt)
    filled = np.flatnonzero(bins.lengths)
    opens, lengths = bins.epochs[filled, 0], bins.lengths[filled]
    closes = opens + lengths * rec.dt
    # The epoch that has begun by the window's nearest point to the event; the next, if it is over.
    nearest = times + np.clip(slack, start + slack, stop - slack)
    epoch = (np.searchsorted(opens, nearest) - 1).clip(0)
    epoch = (epoch + (closes[epoch] <= times + start + slack)).clip(max=len(opens) - 1)
    outside = (closes[epoch] <= times + start + slack) | (opens[epoch] >= times + stop - slack)
    if outside.any() or not len(times):
        message = (
            f"{outside.sum()} of {counted(len(times), 'event')} have no part of their window in "
            f"the epochs, which run from {opens[0]:.6g} to {closes[-1]:.6g} s. Give events in "
            "seconds, on the spikes' clock."
        )
        if outside.all():
            raise ValueError(message)
        warn(f"{message} Those trials are taken as unobserved.")
    position = np.floor((times - opens[epoch] + slack) / rec.dt)
    if rec.exact is None:
        times = opens[epoch] + position * rec.dt
    anchors = bins.edges[filled[epoch]] + position.clip(0, lengths[epoch] - 1).astype(np.int64)
    return Trials(rec, times, (start, stop), anchors)


class Raster(NamedTuple):
    """Each neuron's spikes, by trial and then by time.

    Attributes:
        times: For each neuron, seconds from the event.
        trials: For each neuron, the trial of each spike.
        observed: For each neuron, the `trials`, `start` and `stop` of the pieces it was seen in.
    """

    times: list[Float[np.ndarray, " spike"]]
    trials: list[Int[np.ndarray, " spike"]]
    observed: list[Pieces]
    window: tuple[float, float]
    n_trials: int


def raster(trials: Trials | Recording) -> Raster:
    """The spikes of aligned trials, or of a recording's epochs."""
    trials, found = Trials.of(trials), {}
    for neurons, pieces in trials.observed():
        for neuron in neurons:
            piece, times = trials.spikes(neuron, pieces)
            found[neuron] = times.clip(trials.window[0]), pieces.trials[piece], pieces
    each, rows, observed = map(list, zip(*(found[n] for n in sorted(found)), strict=True))
    return Raster(each, rows, observed, trials.window, len(trials))
