"""From options to a recording; and whether a file is the one that a fit was made from."""

import argparse
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from neurojax.cli import console
from neurojax.data.readers.read import read
from neurojax.data.recording import Recording
from neurojax.messages import counted, listing
from neurojax.report.evidence import differing

DT = 0.001
FIT_SUFFIX = ".fit"
_FORMAT = ("unit", "sample_rate", "columns", "variable", "axes", "decimal", "encoding")
_SELECTION = ("dt", "quality", "epochs", "trials", "signals", "signals_unit", "trials_unit")


def given(options: argparse.Namespace) -> dict[str, Any]:
    """The options of `nj.read` that were given, as they were typed."""
    pairs = ((name, getattr(options, name, None)) for name in _FORMAT + _SELECTION)
    return {name: value for name, value in pairs if value is not None}


def tables(options: argparse.Namespace) -> list[Path]:
    """The other files that they may name."""
    signals = [_named(text)[1] for text in options.signals or ()]
    return [Path(text) for text in [options.epochs, options.trials, *signals] if text]


def recording(options: argparse.Namespace) -> Recording:
    """The units and the time that were asked for."""
    rec = read(options.file, **_arguments({"dt": DT} | given(options)))
    if not options.least_spikes:
        return rec
    kept = rec.spike_counts >= options.least_spikes
    if not kept.any():
        raise ValueError(
            f"No unit has {options.least_spikes} spikes; the busiest has "
            f"{rec.spike_counts.max():g}. Lower --least-spikes."
        )
    return rec.select(kept)


def is_fit(path: Path) -> bool:
    """Whether it is meant as a saved fit, even a damaged one."""
    if not path.is_file() or not zipfile.is_zipfile(path):
        return path.is_file() and path.suffix == FIT_SUFFIX
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith(".json") for name in archive.namelist())


def difference(trained: Recording, path: Path, typed: dict[str, Any]) -> str | None:
    """How a file differs from the recording that `trained` is a part of, if it does."""
    arguments = _arguments({name: typed[name] for name in _FORMAT if name in typed})
    epochs = None if trained.exact is None else trained.bins.epochs
    try:
        with warnings.catch_warnings(action="ignore"):  # they were shown when it was fitted
            rec = read(path, dt=trained.dt, epochs=epochs, signals=[], **arguments)
    except ValueError as error:
        return f"It cannot be read in the same way ({console.explained(error).split('. ')[0]})."
    known = set(rec.unit_ids)
    if missing := [unit for unit in trained.unit_ids if unit not in known]:
        return f"It lacks {counted(len(missing), 'unit')} of the fit: {listing(missing)}."
    if not np.array_equal(rec.bins.edges, trained.bins.edges):
        return f"It has {len(rec.bins)} bins, and not {len(trained.bins)}."
    if (changed := differing(trained, rec.select(trained.unit_ids), rec.span)).any():
        return f"The spikes differ, in units {listing(trained.units['unit'][changed])}."
    return None


def _arguments(typed: dict[str, Any]) -> dict[str, Any]:
    """As `nj.read` takes them."""
    parsers = {
        "quality": _quality,
        "epochs": _spans,
        "trials": _spans,
        "signals": lambda texts: [{n: t} if n else t for n, t in map(_named, texts)],
        "columns": _columns,
        "variable": _some,
        "axes": lambda text: text.split(","),
    }
    return {name: parsers[name](text) if name in parsers else text for name, text in typed.items()}


def _named(text: str) -> tuple[str, str]:
    """`NAME=VALUE`, unless the whole of it names a file."""
    name, equals, value = text.partition("=")
    return (name, value) if equals and not Path(text).exists() else ("", text)


def _some(text: str) -> str | list[str]:
    return text.split(",") if "," in text else text


def _quality(text: str) -> Any:
    column, labels = _named(text)
    return {column: _some(labels)} if column else _some(labels)


def _spans(text: str) -> Any:
    """Pairs; or else it names a table."""
    try:
        pairs = [[float(end) for end in span.split(":")] for span in text.split(",")]
    except ValueError:
        return text
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"Give spans as START:STOP in seconds, as in 0:60,90:120; got {text!r}.")
    return pairs


def _columns(text: str) -> dict[str, Any]:
    """In `unit=tetrode,cell,time=t`, a bare name is a further column for the role before it."""
    found: dict[str, list[str | int]] = {}
    role = "unit"
    for named, column in map(_named, text.split(",")):
        role = named or role
        found.setdefault(role, []).append(int(column) if column.isdecimal() else column)
    if len(found.get("time", "")) > 1:
        raise ValueError(f"Give --columns one column of times, as in unit=A,time=B; got {text!r}.")
    return {role: each if len(each) > 1 else each[0] for role, each in found.items()}
