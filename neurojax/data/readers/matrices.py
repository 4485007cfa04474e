"""What a bare array of numbers holds: times, rows of unit and time, or counts."""

from collections.abc import Hashable

import numpy as np
from jaxtyping import Real

from neurojax.data.readers.contents import Contents, by_number


def is_whole(values: np.ndarray) -> bool:
    """Whether every entry is a whole number."""
    return values.dtype.kind in "biu" or bool((values == np.floor(values)).all())


def is_counts(values: np.ndarray) -> bool:
    """Whether the entries are small whole numbers that recur, zero among them."""
    seen = values[~np.isnan(values)] if values.dtype.kind == "f" else values
    if not (seen.size and seen.min() == 0 and seen.max() < 1000 and is_whole(seen)):
        return False
    return len(np.flatnonzero(np.bincount(seen.ravel().astype(np.uint16)))) <= seen.size / 2


def is_train(values: Real[np.ndarray, " spike"], distinct: float = 0.9) -> bool:
    """Whether the entries never fall, and a share of them rise. NaN may pad the end."""
    times = values[: np.count_nonzero(values == values)]
    rises = np.count_nonzero(times[1:] > times[:-1])
    return bool((times[1:] >= times[:-1]).all() and rises >= distinct * (len(times) - 1))


def from_vector(values: Real[np.ndarray, " n"]) -> Contents:
    """One unit's times, or its counts."""
    return Contents(counts=values[:, None]) if is_counts(values) else Contents({0: values})


def from_matrix(
    values: Real[np.ndarray, "row column"], ids: list[Hashable] | None = None
) -> Contents | None:
    """Units and times side by side, or a column or row of times for each unit; None if unsure."""
    if ids is None and values.shape[1] > len(values):
        values = values.T
    padded = bool(np.isnan(values).any())
    if values.shape[1] == 2 and len(values) > 2 and np.isfinite(values).all():
        for units, times in (values.T, values.T[::-1]):
            labels = is_whole(units) and len(np.unique(units)) <= len(units) / 1.5
            steps = np.diff(times)
            if len(steps) > 20 and steps[0] > 0 and np.allclose(steps, steps[0], 1e-3, 0):
                continue  # a clock, beside counts or a signal
            if labels and (not is_whole(times) or (times.max() > 1000 and is_train(times, 0.5))):
                return Contents(by_number(times, units))
    # Two full columns that rise may as well be starts and stops, or a signal.
    if (
        (values.shape[1] != 2 or padded)
        and len(values) > 2 - padded
        and all(map(is_train, values.T))
    ):
        names = range(values.shape[1]) if ids is None else ids
        return Contents({i: t[t == t] for i, t in zip(names, values.T, strict=True)})
    return None
