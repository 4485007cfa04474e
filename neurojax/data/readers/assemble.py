"""From any reader's `Contents` to a `Recording`, with the user's choices applied."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from neurojax.data.arrays import TICKS_PER_SECOND, as_seconds, library_of
from neurojax.data.binning import as_intervals
from neurojax.data.metadata import quality_column, tally
from neurojax.data.readers import intervals, neo, pynapple, tables
from neurojax.data.readers.contents import Contents, Intervals
from neurojax.data.readers.text import Dialect
from neurojax.data.recording import Recording
from neurojax.data.signals import Events, Signal
from neurojax.data.spikes import SpikeTrains, checked_rate
from neurojax.data.timed import timed_track
from neurojax.messages import counted, listing, warn

_MOST_EVENT_BINS = 30_000_000  # in all, of the events that nobody named; each has every bin


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `nj.read` that every source shares."""

    dt: float
    unit: str | None = None
    sample_rate: float | None = None
    quality: Any = None
    epochs: Any = None
    trials: Any = None
    signals: Any = None
    signals_unit: str | None = None
    trials_unit: str | None = None
    dialect: Dialect = field(default_factory=Dialect)


def assemble(contents: Contents, options: Options) -> Recording:
    """Bin what a reader found."""
    if contents.counts is not None:
        return _from_counts(contents, contents.counts, options)
    kept = _of_quality(contents.metadata, options.quality, len(contents.spikes))
    spikes = dict(compress(contents.spikes.items(), kept))
    epochs, notes = _epochs(contents, options)
    rec = Recording.from_spikes(
        spikes,
        dt=options.dt,
        epochs=None if epochs is None else epochs.pairs,
        sample_rate=_rate(contents, options),
        observed={unit: pairs for unit, pairs in contents.observed.items() if unit in spikes},
        metadata={name: values[kept] for name, values in contents.metadata.items()},
    )
    order, tracks = np.arange(len(rec.bins.epochs)), {}
    found: dict[str, Any] = {name: v.copy for name, v in (epochs.columns if epochs else {}).items()}
    if options.signals is None:
        found |= {name: contents.signals[name] for name in contents.usual}
    room = _MOST_EVENT_BINS
    for name, load in list(found.items()):
        try:
            if isinstance(signal := load(), Events) and (room := room - rec.n_bins) < 0:
                del found[name]
            else:
                tracks[name] = timed_track(name, signal, rec.bins, order)
        except ValueError as error:  # a signal that nobody asked for must not stop the reading
            notes.append(f"skipped: {str(error).split('. ')[0]}")
    if epochs is not None and epochs.order is not None:
        order = np.argsort(np.argsort(epochs.order))  # a value a trial is in the user's order
    for name, signal in _signals(options.signals, contents, options):
        tracks[name] = timed_track(name, signal, rec.bins, order)
    if rest := [name for name in contents.signals if name not in tracks | found]:
        notes.append(f"also there, for signals=: {listing(rest)}")
    others = sum(map(len, compress(contents.spikes.values(), ~kept)))
    left_out = rec.left_out | {f"in {counted(int((~kept).sum()), 'unit')} of other quality": others}
    return replace(rec, tracks=tracks, left_out=left_out, notes=(*contents.notes, *notes))


def _rate(contents: Contents, options: Options) -> float:
    """Ticks a second. The user may confirm what the source says, or refine a sample rate."""
    given = checked_rate(options.unit or "s", options.sample_rate)
    if contents.in_samples and options.sample_rate is None:
        if contents.rate is None or options.unit not in (None, "s"):
            raise ValueError(
                "The spike times are sample numbers, and no rate came with them (as Kilosort's "
                "does in params.py). Pass sample_rate= in Hz, such as 30000."
                if contents.rate is None
                else f"The spike times are samples at {contents.rate:g} Hz. Leave unit= out."
            )
        return contents.rate
    if contents.rate is None:
        return given
    if options.unit is None and options.sample_rate is None:
        return contents.rate
    if abs(given / contents.rate - 1) > 0.01:
        units = {rate: unit for unit, rate in TICKS_PER_SECOND.items()}
        said = units.get(contents.rate, f"samples at {contents.rate:g} Hz")
        conflict = f"The source says that its spike times are in {said}."
        if not (
            contents.in_samples or SpikeTrains.parse(contents.spikes, "s", contents.rate).is_slow()
        ):
            raise ValueError(f"{conflict} Leave out unit= and sample_rate=.")
        warn(f"{conflict} They are read at {given:g} a second, as you ask.")
    return given


def _of_quality(metadata: dict[str, np.ndarray], quality: Any, n_units: int) -> np.ndarray:
    """Which units have one of the labels."""
    kept = np.ones(n_units, dtype=bool)
    if quality is None:
        return kept
    wanted = quality if isinstance(quality, Mapping) else {quality_column(metadata): quality}
    for column, labels in wanted.items():
        if column not in metadata:
            raise ValueError(
                f"quality= needs labels of the units, and their columns are "
                f"{listing(metadata, 20) or 'none'}. Leave it out, or name a column, as in "
                'quality={"column": "good"}.'
            )
        have = np.strings.lower(np.strings.strip(metadata[column].astype(str)))
        asked = [str(label).lower() for label in np.atleast_1d(labels)]
        kept &= np.isin(have, asked) | np.isin(have, [f"{label}.0" for label in asked])
        if not kept.any():
            others = [n for n, v in metadata.items() if n != column and np.isin(v, asked).any()]
            raise ValueError(
                f"No unit has quality {labels!r}: {column!r} has {tally(have)}. Name one of "
                "those, or leave quality= out."
                + "".join(f" Another column has it: quality={ {n: labels} }." for n in others[:1])
            )
    return kept


def _is_pairs(given: Any) -> bool:
    named = hasattr(given, "columns") or hasattr(given, "durations")
    return not (named or isinstance(given, str | os.PathLike | Mapping))


def _table(given: Any, contents: Contents, options: Options) -> Intervals:
    if library_of(given) == "pynapple":
        return pynapple.read_interval_set(given)
    if library_of(given) == "neo":
        return neo.read_epochs([(given, 0)])
    if isinstance(given, str) and given in contents.tables:
        return contents.tables[given]
    if isinstance(given, str) and not Path(given).expanduser().exists():
        raise FileNotFoundError(
            f"{given!r} is neither a file nor one of the source's tables of intervals, which are: "
            f"{listing(contents.tables) or 'none'}."
        )
    return tables.read_intervals(given, options.trials_unit, options.dialect)


def _epochs(contents: Contents, options: Options) -> tuple[Intervals | None, list[str]]:
    """The epochs in order, with their columns; and lines for the summary."""
    chosen, notes = None, []
    for given, trials in ((options.epochs, False), (options.trials, True)):
        if given is None:
            continue
        if _is_pairs(given):
            pairs = as_intervals(given, "trials" if trials else "epochs")
            table = Intervals(pairs).rows(np.argsort(pairs[:, 0]))
        else:
            table, changes = intervals.tidied(_table(given, contents, options), trials)
            if changes and len(table.pairs):
                warn(f"To make epochs of the table, neurojax {' and '.join(changes)}.")
            notes += changes
        chosen = table if chosen is None else intervals.inside(table, chosen.pairs)
        if not len(chosen.pairs):
            raise ValueError(
                "No interval has a start and a later stop (and, for trials, lies within epochs=)."
            )
    if chosen is None and contents.epochs is not None:
        whole = intervals.past_last_spikes(contents, float(as_seconds(options.dt)))
        chosen, notes = intervals.tidied(whole, trials=False)
        chosen = {0: None, 1: Intervals(chosen.pairs)}.get(len(chosen.pairs), chosen)
    if options.epochs is None and options.trials is None:
        rest = [name for name, table in contents.tables.items() if table is not contents.epochs]
        notes += [f"also there, for trials= or epochs=: {listing(rest)}"] * bool(rest)
    return chosen, notes


def _signals(given: Any, contents: Contents, options: Options) -> Iterator[tuple[str, Any]]:
    """Each signal that the user gave or named."""
    if isinstance(given, Mapping):
        for name, each in given.items():
            if not (isinstance(each, str | os.PathLike) or _is_frame(each)):
                yield name, each
                continue
            found = dict(_signals(each, contents, options))
            parts = [found[name]] if name in found else list(found.values())
            if len(parts) > 1:
                parts = [Signal(parts[0].times, np.column_stack([p.values for p in parts]))]
            yield name, parts[0]
    elif isinstance(given, str) and given in contents.signals:
        yield given, contents.signals[given]()
    elif isinstance(given, str) and not Path(given).expanduser().exists():
        raise FileNotFoundError(
            f"{given!r} is neither a file nor one of the source's signals, which are: "
            f"{listing(contents.signals, 20) or 'none'}."
        )
    elif isinstance(given, str | os.PathLike) or _is_frame(given):
        yield from tables.read_signals(given, options.signals_unit, options.dialect).items()
    elif isinstance(given, Sequence):
        for each in given:
            yield from _signals(each, contents, options)
    elif type(given).__name__ == "TsdFrame":
        yield from pynapple.read_frame(given).items()
    elif given is not None:
        raise ValueError(
            f"signals= got a {type(given).__name__}, which needs a name. Pass a dict, as in "
            'signals={"speed": speed}.'
        )


def _is_frame(given: Any) -> bool:
    return library_of(given) == "pandas" and given.ndim == 2


def _from_counts(contents: Contents, counts: np.ndarray, options: Options) -> Recording:
    for name in ("unit", "sample_rate", "quality", "epochs", "trials"):
        if getattr(options, name) is not None:
            raise ValueError(f"The file holds counts in bins, so {name}= does not apply to it.")
    width = contents.width
    if width and all(abs(options.dt * r / width - 1) > 0.01 for r in TICKS_PER_SECOND.values()):
        raise ValueError(
            f"The file holds counts in bins whose times are {width:.6g} apart, and dt is "
            f"{options.dt:g}. Pass that width as dt=, in seconds."
        )
    named = contents.usual if options.signals is None else options.signals
    signals = dict(_signals(named, contents, options))
    timed = {name: s for name, s in signals.items() if isinstance(s, Signal | tuple)}
    binned = {name: signal for name, signal in signals.items() if name not in timed}
    rec = Recording.from_bins(counts, dt=options.dt, signals=binned)
    order = np.arange(len(rec.bins.epochs))
    tracks = {name: timed_track(name, signal, rec.bins, order) for name, signal in timed.items()}
    return replace(rec, tracks=rec.tracks | tracks, notes=tuple(contents.notes))
