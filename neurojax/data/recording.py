"""The `Recording`: binned responses of a population, with its signals and epochs."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Float, Int, Real
from numpy.typing import ArrayLike

from neurojax.data import summary, trials
from neurojax.data.arrays import as_seconds, is_discrete
from neurojax.data.binning import Bins, as_intervals
from neurojax.data.metadata import checked_metadata, chosen
from neurojax.data.points import Points, Stretches, grid_step
from neurojax.data.readers.objects import library_of_spikes, read_object
from neurojax.data.readers.pynapple import write_pynapple
from neurojax.data.readers.tables import read_spikes
from neurojax.data.readers.text import Dialect
from neurojax.data.responses import Coverage, DenseResponses, SparseResponses
from neurojax.data.signals import Kind, Track
from neurojax.data.spikes import SpikeTrains
from neurojax.data.timed import timed_track
from neurojax.messages import warn
from neurojax.table import Table, labels

_UNRESOLVED = 0.15  # Poisson spikes have this share at 0.1 a bin, where a gamma shape is 9% off


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """A population's responses in bins of `dt` seconds. See `nj.read` and the `from_` methods.

    The parts of a split share all their data and differ in `span`, the range of bins that they
    score, so each still sees its true past.

    Attributes:
        unit_ids: In the order of every neuron axis.
        left_out: The number of spikes that are in no bin, by reason.
        metadata: By name, `(neuron,)` arrays.
        notes: What the reader of a file has to say in the summary.
    """

    bins: Bins
    span: range
    unit_ids: list[Hashable]
    store: SparseResponses | DenseResponses
    coverage: Coverage | None
    tracks: dict[str, Track]
    left_out: dict[str, int] = field(default_factory=dict)
    exact: Points | None = None  # the times of the spikes in bins, if they were given
    metadata: dict[str, np.ndarray] = field(default_factory=dict)  # each has a value for each unit
    notes: tuple[str, ...] = ()  # what a reader has to say in the summary
    _resampled: dict[Hashable, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_spikes(
        cls,
        spikes: Sequence[ArrayLike] | Mapping[Any, ArrayLike],
        *,
        dt: float,
        epochs: ArrayLike | None = None,
        signals: Mapping[str, Any] | None = None,
        unit: str = "s",
        sample_rate: float | None = None,
        observed: Mapping[Any, ArrayLike] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> "Recording":
        """Bin spike times. Bins are half-open and start at each epoch's start.

        Args:
            spikes: A list, or a dict by unit id, of arrays of spike times. Times that carry a unit,
                as Neo's and pynapple's do, are read in it.
            dt: The bin width in seconds.
            epochs: `(start, stop)` pairs in seconds: trials, or stretches of recording. The
                default is one epoch, from the first spike to the last.
            signals: By name: `(times, values)`, a `Signal`, `Events`, or one value an epoch.
            unit: What the spike times are in: `"s"`, `"ms"` or `"us"`.
            sample_rate: In Hz, for spike times that are sample numbers.
            observed: By unit id, the `(start, stop)` intervals of units that were not recorded
                throughout. Their other bins are unobserved, rather than silent.
            metadata: By name, a value for each unit, such as its depth. See `units`.
        """
        dt = _checked_width(dt)
        if library := library_of_spikes(spikes):
            found = read_object(spikes, library)
            found.observed |= observed or {}
            found.metadata |= checked_metadata(metadata, list(found.spikes))
            return _assembled(found, dt, epochs=epochs, signals=signals)
        trains = SpikeTrains.parse(spikes, unit, sample_rate)
        pairs = trains.default_epoch(dt) if epochs is None else as_intervals(epochs, "epochs")
        order = np.argsort(pairs[:, 0])
        bins = Bins.from_epochs(pairs[order], dt)
        coverage = trains.coverage(observed, bins) if observed else None
        exact, left_out = trains.locate(bins, coverage)
        store = exact.sparse()
        tracks = {name: timed_track(name, s, bins, order) for name, s in _items(signals)}
        ids = list(trains.unit_ids)
        known = checked_metadata(metadata, ids)
        return cls(bins, range(len(bins)), ids, store, coverage, tracks, left_out, exact, known)

    @classmethod
    def from_bins(
        cls,
        responses: Any,
        *,
        dt: float,
        signals: Mapping[str, Any] | None = None,
        unit_ids: Sequence[Hashable] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> "Recording":
        """Take responses that are already binned.

        Args:
            responses: `(time, neuron)`, `(trial, time, neuron)` or a list of ragged trials.
                Counts, or real values for the Gaussian family. NaN marks an unobserved bin.
            dt: The bin width in seconds.
            signals: By name, arrays with the same leading axes, or with one value a trial.
            unit_ids: A name for each neuron. The default is its index, or a table's column name.
            metadata: By name, a value for each unit.
        """
        values, lengths = trials.join_responses(responses)
        bins = Bins.from_lengths(lengths, _checked_width(dt))
        n_neurons = values.shape[1]
        tracks = {
            name: Track.from_values(
                trials.join_signal(name, signal, lengths, n_neurons), is_discrete(signal)
            )
            for name, signal in _items(signals)
        }
        if all(len(track.values) != len(bins) for track in tracks.values()):
            trials.check_orientation(len(bins), n_neurons)
        ids = list(
            getattr(responses, "columns", range(n_neurons)) if unit_ids is None else unit_ids
        )
        if not len(ids) == len(set(ids)) == n_neurons:
            raise ValueError(f"unit_ids must be {n_neurons} distinct names, one for each neuron.")
        coverage = None
        if values.dtype.kind == "f" and (missing := ~np.isfinite(values)).any():
            if np.isinf(values[missing]).any():
                raise ValueError(
                    "responses has infinite values. Set them to NaN to leave them out."
                )
            warn(f"{missing.sum()} responses are NaN. They are taken as unobserved.")
            coverage, values[missing] = Coverage.from_mask(~missing), 0
        store, known = DenseResponses.of(values), checked_metadata(metadata, ids)
        return cls(bins, range(len(bins)), ids, store, coverage, tracks, metadata=known)

    @classmethod
    def from_table(
        cls,
        table: Any,
        *,
        dt: float,
        columns: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> "Recording":
        """Bin a DataFrame, or a dict of columns, with a row for each spike: its unit and time.

        Columns that are constant within each unit become metadata. `columns` and the `options`
        (`unit`, `sample_rate`, `quality`, `epochs`, `trials`, `signals`) are those of `nj.read`.
        """
        return _assembled(read_spikes(table, Dialect(), columns), dt, **options)

    @classmethod
    def from_pynapple(cls, group: Any, *, dt: float, **options: Any) -> "Recording":
        """Bin a `TsGroup` with its metadata, or a `Ts`. Its time support gives the epochs.

        The `options` are those of `nj.read`. Epochs and trials may be an `IntervalSet`, and
        signals a `TsdFrame`, or a dict of any of pynapple's series and intervals.
        """
        return _assembled(read_object(group, "pynapple"), dt, **options)

    @classmethod
    def from_neo(cls, source: Any, *, dt: float, **options: Any) -> "Recording":
        """Bin Neo's `SpikeTrain`s, a `Segment` or a `Block`. Each segment is an epoch.

        The `options` are those of `nj.read`; they may name a segment's signals and epochs.
        """
        return _assembled(read_object(source, "neo"), dt, **options)

    @classmethod
    def from_spikeinterface(cls, sorting: Any, *, dt: float, **options: Any) -> "Recording":
        """Bin a sorting, with its properties as metadata. Each segment is an epoch.

        The `options` are those of `nj.read`.
        """
        return _assembled(read_object(sorting, "spikeinterface"), dt, **options)

    def to_pynapple(self, signal: str | None = None) -> Any:
        """The spikes as a `TsGroup`, with the metadata, and the epochs as its time support.

        Ids that are not integers go in the column `"unit_id"`. Real-valued responses give a
        `TsdFrame`. With `signal`, it gives that signal at the bins' centres; labels are numbered.
        """
        return write_pynapple(self, signal)

    def select(self, units: Any) -> "Recording":
        """Some of the units, on the same bins: ids in the order wanted, or a `(neuron,)` mask."""
        which = chosen(units, self.unit_ids)
        exact = None if self.exact is None else self.exact.of_neurons(which)
        store = self.store.of_neurons(which)
        coverage = self.coverage and replace(
            self.coverage, observed=self.coverage.observed[:, which]
        )
        everything, fate = range(len(self.bins)), "in units not selected"
        others = int(self.store.totals(everything).sum() - store.totals(everything).sum())
        return replace(
            self,
            unit_ids=[self.unit_ids[i] for i in which],
            store=store,
            coverage=coverage,
            left_out=self.left_out | {fate: self.left_out.get(fate, 0) + others},
            exact=exact,
            metadata={name: values[which] for name, values in self.metadata.items()},
        )

    @property
    def dt(self) -> float:
        """The bin width in seconds."""
        return self.bins.dt

    @property
    def n_neurons(self) -> int:
        """The number of units."""
        return len(self.unit_ids)

    @property
    def units(self) -> Table:
        """A row for each unit: its id, as `"unit"`, and its metadata."""
        return Table({"unit": labels(self.unit_ids)} | self.metadata)

    @property
    def n_bins(self) -> int:
        """The length of every time axis: the bins of all the epochs, or of a split's part."""
        return len(self.span)

    @property
    def times(self) -> Float[np.ndarray, " time"]:
        """The centre of each bin, in seconds."""
        return self.bins.centres()[self.span.start : self.span.stop]

    @property
    def epochs(self) -> Float[np.ndarray, "epoch 2"]:
        """The start and stop of each epoch's whole bins, in seconds."""
        edges = np.clip(self.bins.edges, self.span.start, self.span.stop)
        first = self.bins.epochs[:, 0] + (edges[:-1] - self.bins.edges[:-1]) * self.dt
        return np.c_[first, first + np.diff(edges) * self.dt][np.diff(edges) > 0]

    @property
    def responses(self) -> Real[np.ndarray, "time neuron"]:
        """The responses, trials end to end, made on request. NaN where a unit was unobserved."""
        values = self.store.dense(self.span)
        if self.coverage is None:
            return values
        stretch = self.coverage.stretch(np.arange(self.span.start, self.span.stop))
        return np.where(self.coverage.observed[stretch], values, np.nan)

    @property
    def spike_counts(self) -> Real[np.ndarray, " neuron"]:
        """Each neuron's total response."""
        return self.store.totals(self.span)

    @property
    def spike_times(self) -> list[Float[np.ndarray, " spike"]]:
        """Each neuron's, in seconds. Spikes that were given as counts are spread evenly in bins."""
        return np.split(self.points.times.copy(), self.points.edges[1:-1])

    @cached_property
    def points(self) -> Points:
        """The same, end to end and with their bins."""
        start, stop = self.span.start, self.span.stop
        if self.exact is not None:
            return self.exact.only((self.exact.bins >= start) & (self.exact.bins < stop))
        if self.store.most == np.inf:
            raise ValueError(
                "This needs spikes, but the responses are real values. Pass spike times or counts, "
                "not rates."
            )
        counts = self.store.values[start:stop]  # type: ignore[union-attr]
        return Points.from_counts(counts, start, self.bins)

    @cached_property
    def phases(self) -> Float[np.ndarray, " spike"]:
        """How far through its bin each of the `points` lies."""
        return ((self.points.times - self.bins.starts(self.points.bins)) / self.dt).clip(0, 1)

    @cached_property
    def resolution(self) -> float:
        """The step, in seconds, of the grid that spike times lie on: `dt` for counts; 0 if none."""
        if self.exact is None:
            return self.dt
        points = self.points
        some = np.arange(1, len(points.bins), len(points.bins) // 20_000 + 1)
        epochs = self.bins.epoch_of(points.bins[[some - 1, some]])
        intervals = (points.times[some] - points.times[some - 1])[epochs[0] == epochs[1]]
        return grid_step(intervals[intervals > 0])

    @cached_property
    def unresolved(self) -> Bool[np.ndarray, " neuron"]:
        """The neurons of whose intervals many are a step of `resolution` or less."""
        points, step, counts = self.points, self.resolution, np.diff(self.points.edges)
        if not step:
            return np.zeros(self.n_neurons, dtype=bool)
        gaps = np.diff(points.bins) * step if self.exact is None else np.diff(points.times)
        close = points.neurons[1:][(gaps < 1.5 * step) & (np.diff(points.neurons) == 0)]
        return np.bincount(close, minlength=self.n_neurons) > _UNRESOLVED * counts + 3

    def stretches(self, scored: Bool[np.ndarray, " time"] | None = None) -> Stretches:
        """Each neuron's unbroken runs of observed bins; if `scored` is given, of those bins."""
        whole = Stretches.of(self.bins, self.span, self.coverage, self.n_neurons)
        return whole if scored is None else whole.within(scored, self.span.start)

    def window_starts(self, size: int) -> Int[np.ndarray, " window"]:
        """The first of each run of `size` bins, which start afresh in each epoch."""
        positions = self.bins.positions()[self.span.start : self.span.stop]
        return np.union1d(0, np.flatnonzero(positions % size == 0))

    def signal(self, name: str) -> np.ndarray:
        """A signal's value in each bin, `(time, ...)`. A missing one is NaN, or "" among text."""
        values = self.resampled(name)[self.span.start : self.span.stop]
        if (levels := self.tracks[name].levels) is None:
            return values.copy()
        return np.append(levels, "")[np.nan_to_num(values, nan=-1).astype(int)]

    def track(self, name: str) -> Track:
        """A signal as it was given."""
        if name not in self.tracks:
            raise ValueError(
                f"The recording has no signal {name!r}; it has {list(self.tracks) or 'none'}. "
                "Add it with signals=."
            )
        return self.tracks[name]

    def by_trial(self, name: str) -> bool:
        """Whether a signal was given as one value for each of several epochs."""
        track = self.track(name)
        return track.times is None and len(track.values) == len(self.bins.epochs) > 1

    def resampled(
        self, name: str, kind: Kind | None = None, period: tuple[float, ...] = ()
    ) -> Float[np.ndarray, "bin *channel"]:
        """A signal over all the bins, not only those in `span`. See `Track.on_bins`."""
        key = (name, kind, repr(period))
        if key not in self._resampled:
            self._resampled[key] = self.track(name).on_bins(self.bins, kind, np.array(period))
        return self._resampled[key]

    def split(
        self, fraction: float, by: Literal["time", "trial"] | None = None
    ) -> tuple["Recording", "Recording"]:
        """The first `fraction` of the bins, and the rest.

        The cut is at the nearest edge between trials if there are several, unless `by="time"`.
        """
        if by not in (None, "time", "trial"):
            raise ValueError(f'by must be "time" or "trial"; got {by!r}.')
        start, stop = self.span.start, self.span.stop
        edges = self.bins.edges[(self.bins.edges > start) & (self.bins.edges < stop)]
        if by == "trial" and not edges.size:
            raise ValueError('The recording has one trial. Split it by="time".')
        cut = start + round(fraction * self.n_bins) if 0 < fraction < 1 else start
        if not start < cut < stop:
            raise ValueError(
                f"fraction must be between 0 and 1, and leave bins on both sides; got {fraction}."
            )
        if by != "time" and edges.size:
            cut = int(edges[np.abs(edges - cut).argmin()])
            share = (cut - start) / self.n_bins
            if min(share / fraction, (1 - share) / (1 - fraction)) < 0.25:
                warn(
                    f"The nearest edge between epochs puts {share:.1%} of the bins in the first "
                    f'part, not {fraction:.1%}. Pass by="time" to cut within an epoch.'
                )
        return replace(self, span=range(start, cut)), replace(self, span=range(cut, stop))

    def __repr__(self) -> str:
        return summary.text(self)

    def _repr_html_(self) -> str:
        return summary.html(self)


def _assembled(contents: Any, dt: float, **options: Any) -> Recording:
    from neurojax.data.readers.assemble import Options, assemble  # it imports this module

    return assemble(contents, Options(dt=dt, **options))


def _items(signals: Mapping[str, Any] | None) -> Iterable[tuple[str, Any]]:
    return () if signals is None else signals.items()


def _checked_width(dt: float) -> float:
    width = float(as_seconds(dt))
    if not 0 < width < np.inf:
        raise ValueError(f"dt must be a positive number of seconds; got {dt}.")
    return width
