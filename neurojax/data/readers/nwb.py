"""Neurodata Without Borders files, through pynwb."""

import contextlib
import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from neurojax.data.limits import within_limit
from neurojax.data.readers.contents import Contents, Intervals, Pairs, parsing, scalar_columns
from neurojax.data.readers.intervals import merged, without
from neurojax.data.signals import Events, Signal
from neurojax.extras import optional
from neurojax.messages import listing

_KIND = "an NWB 2 file"
_NOT_BEHAVIOUR = {
    "AnnotationSeries",
    "DecompositionSeries",
    "ElectricalSeries",
    "ImageSeries",
    "IndexSeries",
    "PatchClampSeries",
    "RoiResponseSeries",
}
_MOST_CHANNELS, _MOST_VALUES = 16, 20_000_000  # of a series that is loaded without being named
_MOST_KINDS = 16  # of the events in a series, if each kind is to be a signal too
_TURNS = {"rad": 2 * np.pi, "deg": 360.0}


@contextlib.contextmanager
def open_nwb(path: Path) -> Iterator[Contents]:
    """The contents, whose signals can be loaded while the file is open."""
    pynwb = optional("pynwb", "nwb")
    with contextlib.ExitStack() as stack:
        with parsing(path, _KIND), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the versions of the schema
            io = stack.enter_context(pynwb.NWBHDF5IO(str(path), "r"))
            file = io.read()
        found = [x for x in file.objects.values() if isinstance(x, pynwb.TimeSeries)]
        series = _named({io.manager.get_builder(each).path: each for each in found})
        units = _units(file, pynwb, path)
        within_limit(len(units), "units", path)
        within_limit(len(units.spike_times.data), "spikes", path)
        with parsing(path, _KIND):
            contents, events = _contents(file, units), dict(_events(file, series))
        contents.signals = {name: partial(_signal, each, path) for name, each in series.items()}
        contents.usual = [name for name, each in series.items() if _is_behaviour(each)]
        contents.signals |= events
        contents.usual += [name for name in events if name not in series and ":" not in name]
        yield contents


def _units(file: Any, pynwb: Any, path: Path) -> Any:
    """The file's own table of units, or else the only other one."""
    tables = [x for x in file.objects.values() if isinstance(x, pynwb.misc.Units)]
    tables = [table for table in tables if len(table) and "spike_times" in table.colnames]
    if any(table is file.units for table in tables):
        return file.units
    if len(tables) == 1:
        return tables[0]
    others = listing([*file.acquisition, *file.processing, *(t.name for t in tables)])
    raise ValueError(
        f"{path} has no main Units table with spike times; it holds {others or 'no data'}. Sort "
        "its spikes first, or read the file of this session that has the sorted units."
    )


def _contents(file: Any, units: Any) -> Contents:
    ids, metadata, notes = units.id.data[:].tolist(), _columns(units), []
    if len(set(ids)) < len(ids):
        notes.append('the file\'s unit ids repeat: units are numbered by row, with ids in "id"')
        ids, metadata = list(range(len(ids))), {"id": np.array(ids)} | metadata
    if "electrodes" in units.colnames and "location" not in metadata:
        metadata["location"] = _locations(units["electrodes"])
    tables = {name: _intervals(table) for name, table in file.intervals.items() if len(table)}
    spikes = dict(zip(ids, _ragged(units["spike_times"]), strict=True))
    observed = {}
    if "obs_intervals" in units.colnames:
        for unit, pairs in zip(ids, _ragged(units["obs_intervals"]), strict=True):
            if len(pairs := merged(pairs.reshape(-1, 2))) or not len(spikes[unit]):
                observed[unit] = pairs
    epochs = tables.get("epochs")
    if epochs is not None and not _hold_most(merged(epochs.pairs), list(spikes.values())):
        epochs = None  # they mark some phases of the session, and not its extent
    if epochs is None and len(observed) == len(ids) and any(map(len, observed.values())):
        epochs = Intervals(merged(np.concatenate(list(observed.values()))))
    if (invalid := tables.pop("invalid_times", None)) is not None:
        always: Pairs = np.array([[-1e15, 1e15]])
        observed = {unit: without(observed.get(unit, always), invalid.pairs) for unit in ids}
    return Contents(
        spikes, 1.0, metadata=metadata, observed=observed, epochs=epochs, tables=tables, notes=notes
    )


def _hold_most(pairs: Pairs, trains: list[np.ndarray]) -> bool:
    inside = sum((pairs.ravel().searchsorted(times, "right") % 2).sum() for times in trains)
    return 2 * inside >= sum(map(len, trains))


def _locations(column: Any) -> np.ndarray:
    """Where each unit's electrodes are in the brain."""
    ragged = hasattr(column, "target")
    table = (column.target if ragged else column).table
    places = dict(enumerate(map(_label, table["location"].data[:])))
    rows = _ragged(column) if ragged else np.c_[column.data[:]]
    return np.array([", ".join(sorted({places.get(i, "nan") for i in row})) for row in rows])


def _ragged(column: Any) -> list[np.ndarray]:
    """Each row of an indexed column, from one read."""
    ends = column.data[:].astype(np.int64)
    return np.split(np.asarray(column.target.data[:]), ends)[:-1]


def _columns(table: Any) -> dict[str, np.ndarray]:
    """Those that have a number or a label a row. A group gives its name, and tags are joined."""
    found = {}
    for name in table.colnames:
        column = table[name]
        if name == "tags":
            found[name] = [", ".join(map(str, tags)) or "nan" for tags in _ragged(column)]
        elif not hasattr(column, "target") and len(getattr(column.data, "shape", [0])) == 1:
            found[name] = _labelled(column.data[:])
    return scalar_columns(found)


def _labelled(values: Any) -> Any:
    """With bytes as text, and NWB's objects as their names."""
    if isinstance(values, np.ndarray) and values.dtype.kind not in "OS":
        return values
    return np.fromiter(map(_label, values), object)


def _label(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return getattr(value, "name", value)


def _intervals(table: Any) -> Intervals:
    columns = _columns(table)
    return Intervals(np.c_[columns.pop("start_time"), columns.pop("stop_time")], columns)


def _named(series: dict[str, Any]) -> dict[str, Any]:
    """From their paths in the file, by the shortest end of each that is no other's."""
    ends = {
        path: [path.split("/", n)[-1] for n in range(path.count("/"), -1, -1)] for path in series
    }
    uses = Counter(end for each in ends.values() for end in each)
    named = {next(end for end in ends[path] if uses[end] == 1): x for path, x in series.items()}
    return dict(sorted(named.items()))


def _is_behaviour(series: Any) -> bool:
    shape = getattr(series.data, "shape", None) or (0,)
    small = math.prod(shape[1:]) <= _MOST_CHANNELS and 0 < math.prod(shape) <= _MOST_VALUES
    return small and not _NOT_BEHAVIOUR & {kind.__name__ for kind in type(series).__mro__}


def _events(file: Any, series: dict[str, Any]) -> Iterator[tuple[str, Callable[[], Events]]]:
    """Each table or series of events. If they have a few values, "name:value" is those with one."""
    found: dict[str, tuple[Any, Any]] = {
        name: (table["timestamp"].data[:], _columns(table).get("annotation", []))
        for name, table in (getattr(file, "events", None) or {}).items()
    }
    for name, each in series.items():
        instants = each.continuity == "instantaneous"
        if (instants or type(each.parent).__name__ == "BehavioralEvents") and _is_behaviour(each):
            times, values = each.get_timestamps()[:], _labelled(each.data[:])
            regular = len(times) > 100 and np.ptp(steps := np.diff(times)) < np.median(steps)
            if not (regular and len(np.unique(values)) > 1):  # or else it is a sensor's samples
                found[name] = times, values
    for name, (times, values) in found.items():
        yield name, partial(Events, times[timed := np.isfinite(times)])
        kinds = np.unique(values).tolist() if np.shape(values) == times.shape else []
        for kind in kinds if 1 < len(kinds) <= _MOST_KINDS else []:
            label = f"{kind:g}" if isinstance(kind, float) else kind
            yield f"{name}:{label}", partial(Events, times[timed & (values == kind)])


def _signal(series: Any, path: Path) -> Signal:
    """In the series' own unit, with its conversion and offset applied."""
    within_limit(math.prod(series.data.shape), "values in one array", f"{path}: {series.name}")
    with parsing(path, _KIND):
        gains = getattr(series, "channel_conversion", None)
        plain = series.conversion == 1 and not series.offset and gains is None  # so labels stay
        scaled = series.data.dtype.kind in "iuf" and not plain
        values = series.get_data_in_units() if scaled else np.asarray(series.data[:])
        times = np.asarray(series.get_timestamps()[:])
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if len(times) == len(values) and (timed := np.isfinite(times)).any():
        times, values = times[timed], values[timed]
    if type(series).__name__ == "IntervalSeries":  # positive at each start, negative at each stop
        before = times.min(initial=0) - 1
        return Signal(np.r_[before, times], np.r_[False, values > 0], max_gap=np.inf)
    if getattr(series, "continuity", None) == "step":
        return Signal(times, values, "frames", max_gap=np.inf)
    return Signal(times, values, period=_period(series.unit, values))


def _period(unit: str, values: np.ndarray) -> float | None:
    """One turn, if the values wrap round. A wheel's running angle and a gaze angle do not."""
    turn = _TURNS.get(unit.lower()[:3])
    if turn is None or values.dtype.kind not in "iuf" or "/" in unit or "per" in unit:
        return None
    seen = values[np.isfinite(values)].astype(np.float64)
    return (
        turn if values.ndim == 1 and seen.size and turn / 2 < np.ptp(seen) < turn * 1.001 else None
    )
