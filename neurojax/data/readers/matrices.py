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
    return np.count_nonzero(np.bincount(seen.ravel().astype(np.uint16))) <= seen.size / 2


def is_train(values: Real[np.ndarray, " spike"]) -> bool:
    """Whether the entries rise as one unit's times do, but for any padding with NaN at the end."""
    times = values[: np.count_nonzero(values == values)]
    rises = np.count_nonzero(times[1:] > times[:-1])
    return bool((times[1:] >= times[:-1]).all() and rises >= 0.9 * (len(times) - 1))


def from_vector(values: Real[np.ndarray, " n"]) -> Contents:
    """One unit's times, or its counts."""
    return Contents(counts=values[:, None]) if is_counts(values) else Contents({0: values})


def from_matrix(
    values: Real[np.ndarray, "row column"], ids: list[Hashable] | None = None
) -> Contents | None:
    """Units and times side by side, or a column or row of times for each unit; None if unsure."""
    for matrix in (values, values.T) if ids is None else (values,):
        if matrix.shape[1] == 2 and len(matrix) > 2 and np.isfinite(matrix).all():
            for units, times in (matrix.T, matrix.T[::-1]):
                labels = is_whole(units) and len(np.unique(units)) <= len(units) / 1.5
                if labels and (not is_whole(times) or _are_samples(times, units)):
                    return Contents(by_number(times, units))
        long = ids is not None or len(matrix) > max(matrix.shape[1], 3) or np.isnan(matrix).any()
        if long and matrix.shape[1] > 2 - np.isnan(matrix).any() and all(map(is_train, matrix.T)):
            names = range(matrix.shape[1]) if ids is None else ids
            return Contents({i: t[t == t] for i, t in zip(names, matrix.T, strict=True)})
    return None


def _are_samples(times: np.ndarray, units: np.ndarray) -> bool:
    """Whether whole numbers rise within each unit, and are not the halves of decimal numbers."""
    own = all(map(is_train, by_number(times, units).values()))
    return own and times.max() > 1000 and bool((times[1:] >= times[:-1]).all())
