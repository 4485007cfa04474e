"""Array-likes as users bring them (masked, sparse, a table's columns), as plain NumPy arrays."""

from datetime import timedelta
from numbers import Integral
from typing import Any

import numpy as np

TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6}


def library_of(value: Any) -> str:
    """The package that defines a value's class, such as "pandas", found without importing it."""
    return type(value).__module__.partition(".")[0]


def plain(values: Any) -> np.ndarray:
    """Numbers, booleans or text where that is what `values` holds. A blank becomes NaN."""
    array = np.asanyarray(values.toarray() if hasattr(values, "toarray") else values)
    if np.ma.is_masked(array) or array.dtype.kind in "OT":
        entries = [np.nan if _is_blank(entry) else entry for entry in array.ravel().tolist()]
        if all(np.isscalar(entry) for entry in entries):
            array = np.reshape(entries, array.shape)
    if str(getattr(values, "dtype", "")) == "category" or array.dtype.kind == "S":
        array = np.array([f"{x:g}" if isinstance(x, float) else x for x in array.tolist()], str)
    return np.asarray(array)


def is_discrete(values: Any) -> bool:
    """Whether the entries are integers or booleans, even if blanks will turn them into floats."""
    kind = getattr(getattr(values, "dtype", None), "kind", "O")
    if kind != "O":
        return kind in "biu"
    if isinstance(values, str | bytes) or not np.iterable(values):
        return isinstance(values, Integral) or _is_blank(values) or values != values
    return all(map(is_discrete, values))


def _is_blank(entry: Any) -> bool:
    return entry is None or type(entry).__name__ == "NAType"  # pandas.NA


def has_unit(times: Any) -> bool:
    """Whether times carry their own unit, as those of Neo, pynapple and `timedelta` do."""
    while isinstance(times, list | tuple) and times:
        times = times[-1]
    timed = getattr(getattr(times, "dtype", None), "kind", "") == "m"
    timed = timed or isinstance(times, timedelta) or hasattr(times, "dimensionality")
    return timed or (library_of(times) == "pynapple" and hasattr(times, "t"))


def _without_unit(times: Any) -> np.ndarray:
    """In seconds."""
    if isinstance(times, list | tuple):
        return np.array([as_seconds(each) for each in times])
    if library_of(times) == "pynapple":
        return times.t
    if not hasattr(times, "dimensionality"):
        spans = np.timedelta64(times) if isinstance(times, timedelta) else np.asarray(times)
        return np.asarray(spans / np.timedelta64(1, "s"))
    one = 1.0 * times.units
    try:
        seconds = float((one.rescale("s") if hasattr(one, "rescale") else one.to("s")).magnitude)
    except (TypeError, ValueError):
        raise ValueError(f"Times must be in a unit of time; got {one}.") from None
    ticks, values = 1 / seconds, as_seconds(times.magnitude)
    # Dividing by a whole rate rounds once, where multiplying by its inverse would round twice.
    return values / round(ticks) if abs(ticks - round(ticks)) < 1e-12 * ticks else values * seconds


def as_seconds(seconds: Any) -> np.ndarray:
    """In float64. A float32 stands for the decimal that it prints as."""
    array = np.asarray(_without_unit(seconds) if has_unit(seconds) else seconds)
    return (array.astype(str) if array.dtype == np.float32 else array).astype(np.float64)


def whole_number(value: Any, name: str, least: int = 0, most: int | None = None) -> int:
    """A checked argument."""
    if isinstance(value, bool) or not (
        isinstance(value, Integral) and least <= int(value) <= (most or 2**62)
    ):
        reach = f"{least} or more" if most is None else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be a whole number, {reach}; got {value!r}.")
    return int(value)


def as_times(times: Any, what: str) -> np.ndarray:
    """A flat array of finite times, in their own type; in seconds if they had a unit."""
    times = as_seconds(times) if has_unit(times) else times
    try:
        array = plain(times.compressed() if np.ma.isMaskedArray(times) else times)
    except ValueError:
        raise ValueError(f"{what} must be a flat array of numbers; got a ragged one.") from None
    if array.dtype.kind not in "iuf" or sum(length > 1 for length in array.shape) > 1:
        raise ValueError(
            f"{what} must be a flat array of numbers; got shape {array.shape} of {array.dtype}."
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{what} contain NaN or infinity. Remove those entries.")
    return array.ravel()


def as_values(values: Any, name: str) -> np.ndarray:
    """A private copy of a signal's values: numbers, booleans or text."""
    array = plain(values).copy()
    if array.dtype.kind not in "biufU" or not array.ndim:
        raise ValueError(
            f"Signal {name!r} must be an array of real numbers or labels; got shape "
            f"{array.shape} of {array.dtype}."
        )
    if array.dtype.kind == "f" and np.isinf(array).any():
        raise ValueError(
            f"Signal {name!r} has infinite values. Correct them, or set them to NaN to leave "
            "those bins out."
        )
    return array
