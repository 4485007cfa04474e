"""Groups of unequal size, kept end to end. `edges` is where each starts, then where they end."""

import numpy as np
from jaxtyping import Float, Int


def ranks(counts: Int[np.ndarray, " group"]) -> Int[np.ndarray, " member"]:
    """0 to `count - 1` for each group in turn."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def members(first: Int[np.ndarray, " range"], stop: Int[np.ndarray, " range"]) -> np.ndarray:
    """The integers of each range in turn."""
    return np.repeat(first, stop - first) + ranks(stop - first)


def sums(values: np.ndarray, edges: Int[np.ndarray, " group+1"]) -> Float[np.ndarray, " group"]:
    """Of each group, even an empty one."""
    totals, some = np.zeros(len(edges) - 1), np.diff(edges) > 0
    totals[some] = np.add.reduceat(values, edges[:-1][some])
    return totals


def range_sums(
    values: np.ndarray, first: Int[np.ndarray, " range"], stop: Int[np.ndarray, " range"]
) -> Float[np.ndarray, "range ..."]:
    """Of ranges of rows, which are in order and not empty."""
    edges = np.c_[first, stop].ravel()[:-1] - first[0]
    return np.add.reduceat(values[first[0] : stop[-1]], edges, dtype=np.float64)[::2]


def search_each(
    values: np.ndarray, edges: np.ndarray, groups: np.ndarray, wanted: np.ndarray
) -> Int[np.ndarray, " *wanted"]:
    """`searchsorted` for each of `wanted`, within its own sorted group of `values`."""
    low, high = edges[groups], edges[groups + 1]
    for _ in range(int(np.diff(edges).max()).bit_length()):
        middle = (low + high) >> 1
        after = (values.take(middle, mode="clip") < wanted) & (middle < high)
        low, high = np.where(after, middle + 1, low), np.where(after, high, middle)
    return low
