"""What a reader finds, before it is binned; and the helpers that readers share."""

import contextlib
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Real

from neurojax.data.arrays import plain
from neurojax.data.limits import within_limit
from neurojax.files import PathLike

Pairs = Float[np.ndarray, "interval 2"]


@dataclass(frozen=True, eq=False)
class Intervals:
    """A table of trials or epochs: `(start, stop)` in seconds, and a value each in `columns`.

    `order` is each row's place in the table as it was given, once rows have been picked.
    """

    pairs: Pairs
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    order: Int[np.ndarray, " interval"] | None = None

    def rows(self, which: np.ndarray) -> "Intervals":
        """Some of the rows."""
        order = np.arange(len(self.pairs)) if self.order is None else self.order
        columns = {name: values[which] for name, values in self.columns.items()}
        return Intervals(self.pairs[which], columns, order[which])


@dataclass(eq=False)
class Contents:
    """The spikes of a file or an object, and what came with them.

    Attributes:
        spikes: Each unit's times, by id.
        rate: Their ticks a second, if the source says.
        in_samples: Whether they are sample numbers, so that a rate is needed.
        counts: `(time, neuron)` or `(trial, time, neuron)`, in place of `spikes`.
        width: Of the bins of `counts`, in any unit, if the source says.
        metadata: By name, a value for each unit.
        observed: By id, when the units that were not recorded throughout were, in seconds.
        epochs: The default ones, if the source has any.
        tables: The intervals that `epochs=` and `trials=` may name.
        signals: Those that `signals=` may name. Each is loaded by calling it.
        usual: Those that are loaded when none is named.
        notes: Lines for the recording's summary.
    """

    spikes: dict[Hashable, Any] = field(default_factory=dict)
    rate: float | None = None
    in_samples: bool = False
    counts: np.ndarray | None = None
    width: float | None = None
    metadata: dict[str, np.ndarray] = field(default_factory=dict)
    observed: dict[Hashable, Any] = field(default_factory=dict)
    epochs: Intervals | None = None
    tables: dict[str, Intervals] = field(default_factory=dict)
    signals: dict[str, Callable[[], Any]] = field(default_factory=dict)
    usual: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def by_unit(
    times: Real[np.ndarray, " spike"], codes: Int[np.ndarray, " spike"], ids: Sequence[Hashable]
) -> dict[Hashable, np.ndarray]:
    """Each unit's times, from the index in `ids` of each spike's unit."""
    within_limit(len(ids), "units", "The input")
    if (codes[1:] < codes[:-1]).any():  # 16 bits get NumPy's radix sort
        times = times[np.argsort(codes.astype(np.min_scalar_type(len(ids))), kind="stable")]
    edges = np.cumsum(np.bincount(codes, minlength=len(ids)))
    return dict(zip(ids, np.split(times, edges[:-1]), strict=True))


def by_number(
    times: Real[np.ndarray, " spike"], units: Real[np.ndarray, " spike"]
) -> dict[Hashable, np.ndarray]:
    """The same, from the id of each spike's unit, which is a whole number."""
    units = units.astype(np.int64, copy=False)
    if not len(units) or units.min() < 0 or units.max() > 2**20:
        ids, codes = np.unique(units, return_inverse=True)
    else:
        present = np.bincount(units) > 0
        ids, codes = np.flatnonzero(present), (np.cumsum(present) - 1)[units]
    return by_unit(times, codes, ids.tolist())


def scalar_columns(columns: Mapping[Any, Any]) -> dict[str, np.ndarray]:
    """The columns that hold one number, boolean or label a row."""
    kept = {}
    for name, values in columns.items():
        with contextlib.suppress(ValueError):  # ragged
            array = plain(values)
            if array.ndim == 1 and array.dtype.kind in "biufU":
                kept[str(name)] = array
    return kept


def natural_order(name: Hashable) -> list:
    """A sort key that puts "n2" before "n10"."""
    parts = re.split(r"([0-9]{1,30})", str(name))
    return [[int(part) if i % 2 else part for i, part in enumerate(parts)], str(name)]


def existing(path: PathLike) -> Path:
    """The path of a folder or of a plain file."""
    found = Path(path).expanduser()
    if not found.exists():
        raise FileNotFoundError(f"There is no file or folder {found}. Check the path.")
    if not (found.is_file() or found.is_dir()):
        raise ValueError(f"{found} is a pipe or a device. Save the data in a file first.")
    return found


@contextlib.contextmanager
def parsing(path: Path, kind: str) -> Iterator[None]:
    """Round a library's reading of a file, which fails in many ways if the file is damaged."""
    try:
        yield
    except (PermissionError, ModuleNotFoundError):
        raise
    except Exception as error:
        reason = (str(error).splitlines() or [type(error).__name__])[0][:200]
        raise ValueError(
            f"{path} is damaged, or is not {kind} ({reason}). Copy or export it again."
        ) from error
