"""The spikes among the named variables of a `.mat` or `.npz` file, and the signals beside them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from neurojax.data.readers import headers, matrices, tables
from neurojax.data.readers.binned import from_counts
from neurojax.data.readers.contents import Contents, Intervals, scalar_columns
from neurojax.data.readers.sheet import Sheet
from neurojax.data.readers.text import Dialect
from neurojax.data.signals import Signal
from neurojax.messages import listing

Scope = dict[str, Any]


def read_variables(
    scope: Scope,
    source: str,
    variable: str | Sequence[str] | None,
    axes: Sequence[str] | None,
    columns: Mapping[str, Any] | None,
) -> Contents:
    """From the variable that the user names, or else from the only likely one."""
    columns = dict(columns or {})
    chosen = variable or columns.get("time")
    if chosen is not None and not isinstance(chosen, str):
        return Contents({name: _look_up(scope, name, source)[1] for name in chosen})
    if chosen is not None:
        scope, name = _look_up(scope, chosen, source)[0], chosen.rpartition(".")[2]
    elif (found := _likely(scope)) is not None:
        name = found
    else:
        return _each_a_unit(scope, source)
    value, where = scope[name], f"{name!r} of {source}"
    if isinstance(value, dict):
        return read_variables(value, where, None, axes, {"unit": columns.get("unit")})
    if isinstance(value, list):
        contents = _from_cells(name, value, scope, where)
    elif not _is_numeric(value):
        raise ValueError(
            f"{where} is {_described(value)}, not spike times or counts. Name another with "
            "variable=. For cells by unit and trial, join each unit's trials on one clock."
        )
    elif axes is not None or (value.ndim and matrices.is_counts(value)):
        return from_counts(name, scope, where, axes)
    elif value.ndim < 2:
        contents = _from_vector(name, scope, columns.get("unit"), source)
    elif (spikes := matrices.from_matrix(value) if value.ndim == 2 else None) is None:
        raise ValueError(
            f"{where} is {_described(value)}, and not plainly units and times, or counts. If it "
            'is binned, say how, as in axes=("time", "unit"); or name another with variable=.'
        )
    else:
        contents = spikes
    _add_rate(contents, name, scope)
    _add_signals(contents, name, scope)
    return contents


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def _is_vector(value: Any) -> bool:
    return _is_numeric(value) and value.ndim < 2


def _described(value: Any) -> str:
    if isinstance(value, dict):
        return f"a struct of {listing(value)}"
    if isinstance(value, list):
        return f"{len(value)} cells"
    kind = {"O": "cells", "U": "text"}.get(np.asarray(value).dtype.kind, "numbers")
    return "an object" if value is None else f"{kind} of shape {np.shape(value)}"


def _inventory(scope: Scope) -> str:
    return (
        listing((f"{name} ({_described(value)})" for name, value in scope.items()), 20) or "nothing"
    )


def _look_up(scope: Scope, path: str, source: str) -> tuple[Scope, Any]:
    """The struct that holds a variable such as "session.spikes", and its value."""
    first, _, rest = (path, "", "") if path in scope else path.partition(".")
    if first not in scope or (rest and not isinstance(scope[first], dict)):
        raise ValueError(f"{source} has no variable {path!r}. It holds {_inventory(scope)}.")
    return _look_up(scope[first], rest, source) if rest else (scope, scope[first])


def _likely(scope: Scope) -> str | None:
    """The one variable whose name or form says that it holds the spikes."""
    names = [n for n, v in scope.items() if v is not None and headers.rank(n, "rate") is None]
    nested = [name for name in names if isinstance(scope[name], list | dict)]
    times, units = headers.best(names, "time"), headers.best(names, "unit")
    explicit = [name for name in times if headers.rank(name, "time") == 0]
    sizes = {np.size(scope[name]) for name in units if name not in nested}
    labelled = [name for name in times if name in nested or np.size(scope[name]) in sizes]
    arrays = [name for name in names if name in nested or np.size(scope[name]) > 1]
    counts, structs = headers.best(names, "counts"), [name for name in units if name in nested]
    for found in (explicit, counts, labelled, structs, arrays if len(names) > 1 else names):
        if len(found) == 1 and (found is not arrays or not _is_numbered(names)):
            return found[0]
    return None


def _is_numbered(names: list[str]) -> bool:
    """Whether they are such as "n1" and "n2", or "sig001a" and "sig002b"."""
    stems = [re.fullmatch(r"(\D*)\d.*", name) for name in names]
    return all(stems) and len({stem[1] for stem in stems if stem}) == 1


def _each_a_unit(scope: Scope, source: str) -> Contents:
    """Variables named for their units. At the top of a workspace, they must be numbered too."""
    trains = {n: v for n, v in scope.items() if headers.rank(n, "rate") is None}
    if trains and all(map(_is_vector, trains.values())):
        trains = {name: value.ravel() for name, value in trains.items()}
        paired = len(trains) == 2 and len(set(map(len, trains.values()))) == 1
        contents = matrices.from_matrix(np.column_stack([*trains.values()])) if paired else None
        workspace = source.lower().endswith(".mat") and " of " not in source
        rising = all(map(matrices.is_train, trains.values())) and not headers.best(
            [*trains], "time"
        )
        if not contents and (_is_numbered([*trains]) or (rising and not workspace)):
            numbers = all(re.fullmatch(r"0|[1-9][0-9]{0,17}", name) for name in trains)
            contents = Contents({int(n) if numbers else n: t for n, t in trains.items()})
        if contents:
            _add_rate(contents, "", scope)
            return contents
    largest = max(scope, key=lambda name: _length(scope[name]), default="spikes")
    example = next((name for name in scope if "spi" in name.lower()), largest)
    raise ValueError(
        f"{source} does not say which variable holds the spikes. It holds {_inventory(scope)}. "
        f"Name it, as in variable={example!r}, or give a list of names, one for each unit."
    )


def _from_vector(name: str, scope: Scope, unit: str | None, source: str) -> Contents:
    """Times, with the unit of each if another variable gives that."""
    times = scope[name].ravel()
    alike = [
        n
        for n, v in scope.items()
        if n != name and not isinstance(v, dict) and _length(v) == len(times)
    ]
    if unit is None and len(found := headers.best(alike, "unit")) != 1:
        if found or (len(times) > 1 and any(_are_labels(scope[other]) for other in alike)):
            raise ValueError(
                f"{source} has a value for each spike in {listing(alike)}. Say which is the unit, "
                f"as in columns={{'unit': {alike[0]!r}}}; for one unit, pass variable=[{name!r}]."
            )
        several = [n for n in headers.best([*scope], "unit") if _length(scope[n]) > 1]
        if several := several or [n for n in scope if n == f"{name}_index"]:
            raise ValueError(
                f"{source} has {len(times)} spike times, and {_length(scope[several[0]])} entries "
                f"in {several[0]!r}. Save the unit of each spike; for one unit, pass "
                f"variable=[{name!r}]."
            )
        return Contents({0: times})
    units = _look_up(scope, unit or found[0], source)[1]
    if _length(units) != len(times):
        raise ValueError(
            f"{source} has {len(times)} spike times, and {_length(units)} units for them."
        )
    table = {"unit": np.ravel(units), "time": times}
    table |= {other: np.ravel(scope[other]) for other in headers.best(alike, "trial")}
    return tables.read_spikes(Sheet.from_frame(table, source), Dialect())


def _length(value: Any) -> int:
    return len(value) if isinstance(value, list) else np.size(value)


def _are_labels(value: Any) -> bool:
    return not _is_numeric(value) or matrices.is_whole(value)


def _from_cells(name: str, cells: list, scope: Scope, where: str) -> Contents:
    """A unit for each array of times, or each struct with one, however deep it lies."""
    leaves = list(_leaves(cells, name, where))
    if any(fields is not None for *_, fields in leaves):  # then a bare [] is a gap, not a unit
        leaves = [leaf for leaf in leaves if leaf[2] is not None or leaf[1].size]
    if not leaves:
        raise ValueError(f"{where} is empty. Name another with variable=.")
    places, trains, found = zip(*leaves, strict=True)
    fields = [each or {} for each in found]
    keys = dict.fromkeys(key for each in fields for key in each)
    table = {key: [each.get(key, np.nan) for each in fields] for key in keys}
    table |= {
        n: v for n, v in scope.items() if n != name and _length(v) == len(cells) == len(trains)
    }
    metadata = scalar_columns(table)
    ids = list(range(len(trains)))
    for key in headers.best(list(metadata), "unit")[:1]:
        values = metadata[key]
        if len(set(values)) == len(ids):
            whole = _is_numeric(values) and matrices.is_whole(values)
            ids = metadata.pop(key).astype(int if whole else values.dtype).tolist()
    spikes = dict(zip(ids, trains, strict=True))
    return Contents(spikes, metadata=metadata | {"source": np.array(places)})  # type: ignore[arg-type]


def _leaves(value: Any, place: str, where: str) -> Iterator[tuple[str, np.ndarray, Scope | None]]:
    """Each train's place as MATLAB would write it, its times, and its struct's other fields."""
    if isinstance(value, list):
        for i, cell in enumerate(value, 1):
            yield from _leaves(cell, f"{place}{{{i}}}", where)
    elif _is_vector(value) and not matrices.is_counts(value):
        yield place, value.ravel(), None
    elif isinstance(value, dict) and len(found := headers.best(list(value), "time")) == 1:
        scalars = {k: v for k, v in value.items() if isinstance(v, np.ndarray) and not v.ndim}
        scalars.pop(found[0], None)
        for at, times, _ in _leaves(value[found[0]], place, where):
            yield at, times, scalars
    else:
        raise ValueError(
            f"In {where}, {place} is {_described(value)}. Each unit must be a vector of times (not "
            'of counts), or a struct with one in a field named "time".'
        )


def _add_rate(contents: Contents, name: str, scope: Scope) -> None:
    """From the variable's name; or, for whole numbers, from a variable such as `fs`."""
    said = headers.ticks_per_second(name)
    contents.rate, contents.in_samples = said or None, said == 0
    rates = [scope[n] for n in headers.best(list(scope), "rate") if _is_numeric(scope[n])]
    whole = rates and all(map(matrices.is_whole, contents.spikes.values()))
    if whole and not said and rates[0].size == 1 and rates[0] > 0:
        contents.rate, contents.in_samples = float(rates[0].item()), True


def _add_signals(contents: Contents, name: str, scope: Scope) -> None:
    """The variables that are as long as a clock in seconds, which then gives the epoch."""
    clocks = [n for n in scope if n != name and _is_vector(scope[n]) and scope[n].size > 2]
    for clock in headers.best(clocks, "time")[:1]:
        times = scope[clock] / (headers.ticks_per_second(clock) or 1.0)
        if len(times) == _length(scope[name]) or not matrices.is_train(times):
            return
        for other, values in scope.items():
            if other not in (name, clock) and _is_numeric(values) and len(times) in values.shape:
                first = np.moveaxis(values, values.shape.index(len(times)), 0)
                contents.signals[other] = partial(Signal, times, first)
        contents.usual = list(contents.signals)
        spikes = np.concatenate(list(contents.spikes.values())) / (contents.rate or 1.0)
        stop = times[-1] + np.median(np.diff(times))
        if spikes.size and times[0] <= spikes.min() and stop / 2 < spikes.max() < stop:
            contents.epochs = Intervals(np.array([[times[0], stop]]))
