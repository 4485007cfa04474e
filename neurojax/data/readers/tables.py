"""Tables of spikes, of signals and of trials: text files, or DataFrames."""

import functools
import os
from collections.abc import Hashable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from neurojax.data.arrays import TICKS_PER_SECOND
from neurojax.data.readers import headers, matrices
from neurojax.data.readers.contents import Contents, Intervals, by_unit, existing, scalar_columns
from neurojax.data.readers.sheet import Sheet
from neurojax.data.readers.text import Dialect, read_sheet
from neurojax.data.signals import Events, Signal
from neurojax.messages import listing

Columns = Mapping[str, Any]
_CURE = 'Name the columns "unit" and "time", or say which they are, as in columns={%s}.'
_BINS = "If its rows are bins, save the counts as a .npy file or pass them to Recording.from_bins."


def _sheet(source: Any, roles: list[str], dialect: Dialect, columns: Columns) -> Sheet:
    if not isinstance(source, str | os.PathLike):
        return source if isinstance(source, Sheet) else Sheet.from_frame(source)

    chosen = {
        role: np.atleast_1d(np.array(each, object)).tolist() for role, each in columns.items()
    }

    def plays(name: str, role: str) -> bool:
        return name in chosen.get(role, []) or headers.rank(name, role) is not None

    return read_sheet(
        existing(source),
        lambda name: any(plays(name, role) for role in roles),
        lambda name: "unit" in roles and plays(name, "unit"),
        dialect,
        [place for place in chosen.get("unit", []) if isinstance(place, int)],
    )


def read_spikes(source: Any, dialect: Dialect, columns: Columns | None = None) -> Contents:
    """A row for each spike, a column for each unit, or a plain list of times."""
    columns = dict(columns or {})
    if unknown := set(columns) - {"unit", "time"}:
        raise ValueError(f'The keys of columns= are "unit" and "time"; got {listing(unknown)}.')
    sheet = _sheet(source, ["time", "unit"], dialect, columns)
    if not len(sheet.frame):
        raise ValueError(f"{sheet.source} has no rows of spikes. Check that it is the right one.")
    if isinstance(columns.get("unit"), list | tuple):
        sheet, columns["unit"] = _with_joined(sheet, columns["unit"])
    time, unit = sheet.find("time", columns), sheet.find("unit", columns)
    if time is None and unit is None:
        return _without_roles(sheet)
    if time is None or (unit is None and len(sheet.names) > 1 and "time" not in columns):
        raise ValueError(
            f"{sheet.source} has no column of {'times' if time is None else 'units'}; it has "
            f"{listing(sheet.names, 20)}. "
            + _CURE % '"unit": "name", "time": "when"'
            + f' For one unit, give only "time". {_BINS}'
        )
    times = sheet.numbers(time)
    codes, ids = (np.zeros(len(times), int), [0]) if unit is None else sheet.ids(unit)
    if "unit" not in columns and (len(ids) == len(times) > 100 or set(ids) <= {*TICKS_PER_SECOND}):
        raise ValueError(
            f"The column {unit!r} of {sheet.source} holds {listing(ids, 3)}, which do not look "
            "like units. Say which column does, as in columns={'unit': 'neuron'}."
        )
    others = [name for name in sheet.names if name not in (time, unit)]
    metadata = _constant_columns(sheet, others, codes)
    spikes = by_unit(times, codes, ids)
    for name in (name for name in others if name not in metadata):
        if headers.rank(name, "tally") is not None or _share_a_clock(list(spikes.values())):
            raise ValueError(
                f"{sheet.source} seems to have a row for each bin, with {name!r} in it. If its "
                f"rows are spikes, remove that column. {_BINS}"
            )
        if headers.rank(name, "trial") is not None:
            _check_one_clock(sheet, name, times)
        if headers.rank(name, "site") is not None and unit and "unit" not in columns:
            _check_numbering(sheet, name, unit)
    return Contents(spikes, metadata=metadata, **_clock(sheet, time))


def _share_a_clock(trains: list[np.ndarray]) -> bool:
    first, *others = trains
    return len(first) > 20 and bool(others) and all(np.array_equal(first, t) for t in others)


def _with_joined(sheet: Sheet, parts: list) -> tuple[Sheet, str]:
    """With a column of ids such as "3_1", from those of the tetrode and the cell; and its name."""
    names = [str(sheet.find("unit", {"unit": part})) for part in parts]
    labels = [np.array(ids, str)[codes] for codes, ids in map(sheet.ids, names)]
    joined = functools.reduce(lambda left, right: left + "_" + right, labels)
    return replace(sheet, frame=sheet.frame.assign(**{"+".join(names): joined})), "+".join(names)


def _clock(sheet: Sheet, time: str) -> dict[str, Any]:
    rate = 1.0 if sheet.frame[time].dtype.kind == "m" else headers.ticks_per_second(time)
    return {"rate": rate or None, "in_samples": rate == 0}


def _check_numbering(sheet: Sheet, site: str, unit: str) -> None:
    """Refuse units that are numbered afresh on each tetrode or channel, which would be merged."""
    sites = sheet.frame.groupby(unit, observed=True)[site].nunique()
    if sites.max() > sheet.frame[site].nunique() / 2 or headers.rank(site, "unit") is None:
        raise ValueError(
            f"{sheet.source} has the same {unit!r} with several values of {site!r}. If units are "
            f"numbered afresh in each, pass columns={{'unit': {[site, unit]}}}; if not, "
            f"columns={{'unit': {unit!r}}}."
        )


def _constant_columns(sheet: Sheet, names: list[str], codes: np.ndarray) -> dict[str, np.ndarray]:
    """The columns that have one value for each unit, as metadata."""
    names = [name for name in names if np.ndim(sheet.frame[name].iloc[0]) == 0]
    if not names:
        return {}
    groups = sheet.frame[names].groupby(codes)
    firsts = groups.first().loc[:, groups.nunique().max() <= 1]
    units = Sheet(firsts, sheet.source, decimal=sheet.decimal, row=sheet.row)
    return scalar_columns({name: units.values(name) for name in units.names})


def _check_one_clock(sheet: Sheet, trial: str, times: np.ndarray) -> None:
    """Refuse times that start afresh in each trial, which would be piled on top of each other."""
    import pandas

    ranges = pandas.Series(times).groupby(sheet.frame[trial].to_numpy()).agg(["min", "max"])
    first, last = ranges.sort_values("min").to_numpy().T
    if len(first) > 1 and np.mean(first[1:] < last[:-1]) > 0.5:
        raise ValueError(
            f"The times in {sheet.source} start afresh in each {trial!r}. Add each trial's start "
            "to its times, and give the starts and stops as trials=."
        )


def _without_roles(sheet: Sheet) -> Contents:
    """A table whose header, if it has one, names no times and no units."""
    cure = _CURE % '"unit": 0, "time": 1'
    if len(sheet.names) == 1:
        return matrices.from_vector(sheet.numbers(sheet.names[0]))
    values = [sheet.values(name) for name in sheet.names]
    text = [column.dtype.kind == "U" for column in values]
    if sorted(text) == [False, True] and not sheet.named:
        unit, time = sheet.names if text[0] else sheet.names[::-1]
        return Contents(by_unit(sheet.numbers(time), *sheet.ids(unit)))
    ids: list[Hashable] | None = list(sheet.names) if sheet.named else None
    found = None if any(text) else matrices.from_matrix(np.column_stack(values), ids)
    if found is None:
        first = sheet.frame.iloc[0]
        what = listing(sheet.names if sheet.named else first.tolist())
        where = "its columns are" if sheet.named else f"{sheet.row} {first.name} is"
        raise ValueError(
            f"{sheet.source} does not say which are the units and the times: {where} {what}. "
            f'{cure} For one column with decimal commas, pass decimal="," too. {_BINS}'
        )
    return found


def read_signals(source: Any, unit: str | None, dialect: Dialect) -> dict[str, Any]:
    """A signal for each column but the times, which are the first if no name says so."""
    sheet = _sheet(source, ["time"], dialect, {})
    time = sheet.find("time") or ("0" if not sheet.named else None)
    if time is None or not len(sheet.frame):
        raise ValueError(
            f"{sheet.source} needs rows of samples and a column named time; it has "
            f"{len(sheet.frame)} rows of {listing(sheet.names, 20)}."
        )
    times = _seconds(sheet, time, unit, "signals_unit")
    stem = Path(sheet.source).stem
    others = [name for name in sheet.names if name != time]
    if not others:
        return {stem: Events(times)}
    if not sheet.named:
        values = np.column_stack([sheet.values(name) for name in others])
        return {stem: Signal(times, values[:, 0] if len(others) == 1 else values)}
    return {name: Signal(times, sheet.values(name)) for name in others}


def read_intervals(source: Any, unit: str | None, dialect: Dialect) -> Intervals:
    """A row for each trial: its start, its stop or duration, and any other columns."""
    sheet = _sheet(source, ["start", "stop", "duration"], dialect, {})
    start, stop = sheet.find("start"), sheet.find("stop")
    if not sheet.named and len(sheet.names) == 2:
        start, stop = sheet.names
    end = stop or sheet.find("duration")
    if start is None or end is None:
        raise ValueError(
            f"{sheet.source} needs columns named start and stop (or duration); it has "
            f"{listing(sheet.names, 20)}."
        )
    starts, ends = (_seconds(sheet, name, unit, "trials_unit", False) for name in (start, end))
    others = {name: sheet.values(name) for name in sheet.names if name not in (start, end)}
    return Intervals(np.c_[starts, ends if stop else starts + ends], scalar_columns(others))


def _seconds(
    sheet: Sheet, name: str, unit: str | None, option: str, complete: bool = True
) -> np.ndarray:
    """A column of times, in the unit of its header, or else in `unit`."""
    if unit not in (None, *TICKS_PER_SECOND):
        raise ValueError(f'{option} must be "s", "ms" or "us"; got {unit!r}.')
    clock = _clock(sheet, name)
    if clock["in_samples"] or (unit and clock["rate"] not in (None, TICKS_PER_SECOND[unit])):
        raise ValueError(
            f"The column {name!r} of {sheet.source} is not in {unit or 'seconds'}. "
            + ("Divide it by its rate, and rename it." if unit is None else f"Leave {option}= out.")
        )
    rate = clock["rate"] or TICKS_PER_SECOND[unit or "s"]
    times = sheet.numbers(name, complete)
    return times if rate == 1 else times.astype(np.float64) / rate
