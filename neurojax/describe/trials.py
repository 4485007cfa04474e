"""Trials aligned to events, and their rasters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from neurojax.data.arrays import as_seconds, as_times, as_values, is_discrete
from neurojax.data.binning import Bins
from neurojax.data.points import Points
from neurojax.data.ragged import members
from neurojax.data.recording import Recording
from neurojax.data.responses import DenseResponses
from neurojax.data.signals import Events, Track
from neurojax.describe.grids import LONG, as_range, check_reach, check_size, doubt_unit, rounding
from neurojax.describe.trains import CHUNK, coverage_of, epoch_edges, observed_alike
from neurojax.messages import counted, warn
from neurojax.table import Table
from neurojax.tabular import labelled, tabular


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
        given: The events before any moved to the start of a bin. Signals are read at these.
    """

    recording: Recording
    events: Float[np.ndarray, " trial"]
    window: tuple[float, float]
    anchors: Int[np.ndarray, " trial"]
    given: Float[np.ndarray, " trial"]

    @classmethod
    def of(cls, source: "Trials | Recording") -> "Trials":
        """A recording's epochs as trials, aligned to their starts."""
        if isinstance(source, Trials):
            return source
        bins, cuts = as_recording(source).bins, epoch_edges(source)
        epochs = bins.epoch_of(cuts[:-1])
        start, stop = (cuts[:-1] - bins.edges[epochs]).min(), (cuts[1:] - bins.edges[epochs]).max()
        events = bins.epochs[epochs, 0]
        return cls(source, events, (start * bins.dt, stop * bins.dt), cuts[:-1], events)

    def __len__(self) -> int:
        return len(self.events)

    def __repr__(self) -> str:
        units, (start, stop) = counted(self.recording.n_neurons, "unit"), self.window
        return f"Trials: {units}, {counted(len(self), 'trial')} from {start:g} to {stop:g} s"

    @cached_property
    def slack(self) -> float:
        """The seconds within which a time is on an edge."""
        return rounding([*self.recording.bins.epochs.flat[[0, -1]], *self.window])

    @cached_property
    def _times(self) -> Float[np.ndarray, " spike"]:
        # A float32 time that stands for an edge may lie just before the bin it was put in.
        points = self.recording.points
        return np.maximum(points.times, self.recording.bins.starts(points.bins))

    def observed(self) -> Iterator[tuple[list[int], Pieces]]:
        """Each group of neurons that were observed alike, and when."""
        bins, (start, stop) = self.recording.bins, self.window
        epochs = bins.epoch_of(self.anchors)
        for neurons, seen in observed_alike(self.recording):
            first = np.maximum(
                seen.closes.searchsorted(self.events + (start + self.slack)),
                seen.first.searchsorted(bins.edges[epochs]),
            )
            last = np.minimum(
                seen.opens.searchsorted(self.events + (stop - self.slack)),
                seen.first.searchsorted(bins.edges[epochs + 1]),
            ).clip(first)
            trials, stretch = np.arange(len(self)).repeat(last - first), members(first, last)
            limits = np.array([seen.opens[stretch], seen.closes[stretch]]) - self.events[trials]
            yield neurons, Pieces(trials, *limits.clip(start, stop))

    def batches(self, neurons: list[int], numbers: int) -> list[list[int]]:
        """Few enough to stay in the cache, with their spikes and so many more numbers each."""
        rec = self.recording
        size = CHUNK // (numbers + len(rec.points.times) // rec.n_neurons + 1) + 1
        return [neurons[first : first + size] for first in range(0, len(neurons), size)]

    def gather(
        self, neurons: Sequence[int], pieces: Pieces
    ) -> tuple[Int[np.ndarray, " neuron*piece"], Float[np.ndarray, " spike"]]:
        """How many spikes each neuron has in each piece; and their times, on the spikes' clock."""
        times, edges = self._times, self.recording.points.edges
        limits = self.events[pieces.trials] + pieces[1:] - self.slack
        each = [edges[n] + times[edges[n] : edges[n + 1]].searchsorted(limits) for n in neurons]
        first, stop = np.concatenate(each, axis=1)
        total = (counts := stop - first).cumsum()
        check_size("Give window in seconds, or take fewer events.", spikes=(size := counts.sum()))
        return counts, times[np.arange(size) + (stop - total).repeat(counts)]

    def spikes(
        self, neuron: int, pieces: Pieces
    ) -> tuple[Int[np.ndarray, " spike"], Float[np.ndarray, " spike"]]:
        """The piece of each of a neuron's spikes, and its time in seconds from the event."""
        counts, times = self.gather([neuron], pieces)
        piece = np.arange(len(counts)).repeat(counts)
        return piece, times - self.events[pieces.trials][piece]

    def conditions(self, by: Any) -> tuple[np.ndarray | None, Int[np.ndarray, " trial"], int]:
        """The conditions, each trial's index among them, and their number.

        A trial with no label gets that number as its index.
        """
        if by is None:
            return None, np.zeros(len(self), dtype=np.int64), 1
        if isinstance(by, str):
            track = self.recording.track(by)
            values = self._at_events(track)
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

    def _at_events(self, track: Track) -> Float[np.ndarray, "trial *channel"]:
        """A signal's latest value at each event."""
        if track.times is None:
            return track.on_bins(self.recording.bins)[self.anchors]
        # A sample is at an event if no more than the rounding of a float32 parts them.
        nearest = track.times[np.searchsorted((track.times[1:] + track.times[:-1]) / 2, self.given)]
        at = np.abs(nearest - self.given) <= np.minimum(np.abs(nearest) * 2**-23, 0.001)
        when, instant = np.where(at, nearest, self.given), 1e-6
        instants = Bins(instant, np.c_[when, when + instant], np.arange(len(self) + 1))
        return replace(track, kind="label").on_bins(instants)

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
            seen = np.c_[first, stop]
            for neuron in neurons:
                piece, times = ordered.spikes(neuron, pieces)
                index = np.floor(origin[piece] + times / rec.dt + slack).astype(np.int64)
                kept = (index >= first[piece]) & (index < stop[piece])
                times += ordered.events[pieces.trials[piece]]
                found[neuron] = times[kept], index[kept], seen
        each, indices, ranges = zip(*(found[n] for n in range(rec.n_neurons)), strict=True)
        points, span = Points.joined(each, indices), range(len(bins))
        sparse = points.sparse()
        store = sparse if rec.exact else DenseResponses.of(sparse.dense(span))
        coverage = coverage_of(ranges, len(bins))
        # A bin outside the old epochs is unobserved, so any value will do there.
        old, tracks = rec.bins.locate(bins.centres())[0], dict(rec.tracks)
        for name, track in rec.tracks.items():
            if track.times is None and len(track.values) == len(rec.bins):
                tracks[name] = replace(track, values=track.values[old])
            elif track.times is None:
                epochs = rec.bins.epoch_of(ordered.anchors)
                tracks[name] = replace(track, values=track.values[epochs])
        for name, labels in (signals or {}).items():
            track = self._labels(labels, name)
            tracks[name] = replace(track, values=track.values[order])
        exact = points if rec.exact else None
        return Recording(bins, span, rec.unit_ids, store, coverage, tracks, {}, exact, rec.metadata)


def as_recording(source: Recording | Trials) -> Recording:
    """A checked first argument. Trials become epochs."""
    if not isinstance(source, Recording | Trials):
        raise TypeError(
            f"The first argument must be a Recording, or trials from align; got "
            f"{type(source).__name__}. Make one with nj.Recording.from_spikes or from_bins."
        )
    return source.to_recording() if isinstance(source, Trials) else source


def track_of(rec: Recording, name: str) -> Track:
    """The signal that a checked `signal` argument names."""
    if not isinstance(name, str):
        raise TypeError(
            'signal must be a name, not values. Make the recording with signals={"x": ...}, and '
            'pass "x".'
        )
    return rec.track(name)


def align(rec: Recording, events: ArrayLike | Events, window: tuple[float, float]) -> Trials:
    """A trial around each event. Trials may overlap.

    Each keeps to the epoch of its event, and the rest of its window is unobserved. Where the spikes
    were given as counts, an event moves to the start of its bin, and the window to whole bins.

    Args:
        events: Times in seconds, in any order.
        window: Seconds from the event: `(-0.5, 1)` is from 0.5 s before it to 1 s after.
    """
    rec, events = as_recording(rec), events.times if isinstance(events, Events) else events
    times = as_seconds(as_times(events, "The events"))
    start, stop = as_range(window, "(start, stop) in seconds from the event, such as (-0.5, 1)")
    length, bins, slack = stop - start, rec.bins, rounding(rec.bins.epochs)
    check_reach(rec, length, "window", times=10 if length < 2 * LONG else 2)
    spacings = np.diff(np.unique(times))
    if length >= 2 * LONG and spacings.size and length > 10 * (usual := np.median(spacings)):
        doubt_unit("window", length, f"but the events are {usual:.3g} s apart")
    if rec.exact is None:
        start = round(start / rec.dt) * rec.dt
        stop = max(round(stop / rec.dt) * rec.dt, start + rec.dt)
    epoch, outside = _choose_epochs(bins, times, start, stop)
    if outside.any() or not len(times):
        message = (
            f"{outside.sum()} of {counted(len(times), 'event')} have no part of their window in "
            f"the epochs, which run from {bins.epochs[0, 0]:.6g} to {bins.epochs[-1, 1]:.6g} s. "
            "Give events in seconds, on the spikes' clock."
        )
        if outside.all():
            raise ValueError(message)
        warn(f"{message} Those trials are taken as unobserved.")
    opens = bins.epochs[epoch, 0]
    position = np.floor((times - opens + slack) / rec.dt)
    moved = opens + position * rec.dt if rec.exact is None else times
    anchors = bins.edges[epoch] + position.clip(0, bins.lengths[epoch] - 1).astype(np.int64)
    return Trials(rec, moved, (start, stop), anchors, times)


def _choose_epochs(
    bins: Bins, times: Float[np.ndarray, " trial"], start: float, stop: float
) -> tuple[Int[np.ndarray, " trial"], Bool[np.ndarray, " trial"]]:
    """The epoch that each trial keeps to, and whether its window misses even that."""
    filled, slack = np.flatnonzero(bins.lengths), rounding(bins.epochs)
    # The candidates are the last epoch to open before the window's nearest point, and the next.
    point = times + np.clip(0, start, stop)
    after = np.searchsorted(bins.epochs[filled, 0], point - slack)
    pair = filled.take([after - 1, after], mode="clip")
    opens, ends = bins.epochs[pair, 0], bins.epochs[pair, 1]
    closes = opens + bins.lengths[pair] * bins.dt
    overlap = np.minimum(closes, times + stop) - np.maximum(opens, times + start)
    holds = (opens <= point + slack) & (point - slack <= ends) & (overlap > slack)
    later = np.where(holds[0] == holds[1], overlap[1] >= overlap[0] - slack, holds[1])
    # Where two epochs meet, the other events may show whether these are starts or stops.
    shared = holds.all(axis=0) & (pair[0] != pair[1])
    starts, stops = (
        (np.abs(edges - times) <= slack).any(axis=0).sum() for edges in (opens, np.r_[closes, ends])
    )
    if starts != stops:
        later[shared] = starts > stops
    elif (unsure := shared & (overlap[0] >= overlap[1] - slack)).any():
        warn(
            f"{unsure.sum()} of {counted(len(times), 'event')} are where one epoch stops and the "
            "next starts. Each trial keeps to the one that holds more of its window, or the later "
            "if they tie. To choose, give a window that starts or stops at 0."
        )
    return np.where(later, pair[1], pair[0]), overlap.max(axis=0) <= slack


@tabular()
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

    def table(self: Any) -> Table:
        """A row for each spike."""
        neurons = np.repeat(np.arange(len(self.times)), list(map(len, self.times)))
        spikes = {"trial": np.concatenate(self.trials), "time": np.concatenate(self.times)}
        return Table(unit=self.axes[0]["unit"][neurons], **spikes)


def raster(trials: Trials | Recording) -> Raster:
    """The spikes of aligned trials, or of a recording's epochs."""
    trials, found = Trials.of(trials), {}
    for neurons, pieces in trials.observed():
        for neuron in neurons:
            piece, times = trials.spikes(neuron, pieces)
            found[neuron] = times.clip(trials.window[0]), pieces.trials[piece], pieces
    each, rows, observed = map(list, zip(*(found[n] for n in sorted(found)), strict=True))
    result = Raster(each, rows, observed, trials.window, len(trials))
    return labelled(result, trials.recording.units)
