"""Exact half-open bins of any width, the time observed in them, and the checks on their sizes."""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from neurojax.data.arrays import as_seconds, as_times
from neurojax.data.recording import Recording
from neurojax.messages import warn

_MOST_CELLS = 2**28
LONG = 10.0  # a window of so many seconds may have been meant in milliseconds
DRIFT = 0.02  # of a step: how far off its grid a difference of spike times may be


def rounding(values: ArrayLike) -> float:
    """A bound on the rounding error in a difference of numbers as large as these."""
    return 16 * float(np.finfo(np.float64).eps * np.abs(values).max())


def ratio(top: ArrayLike, bottom: ArrayLike) -> np.ndarray:
    """`top / bottom`; NaN where `bottom` is not positive."""
    return np.divide(top, np.where(np.greater(bottom, 0), bottom, np.nan))


class Grid(NamedTuple):
    """`size` bins of `width` seconds from `start`. A time within `slack` of an edge is on it."""

    start: float
    width: float
    size: int
    slack: float

    @classmethod
    def over(cls, start: float, stop: float, width: float, slack: float) -> "Grid":
        """The bins that cover a range, with edges at multiples of `width`."""
        first = math.floor((start + slack) / width)
        return cls(first * width, width, math.ceil((stop - slack) / width) - first, slack)

    @property
    def edges(self) -> Float[np.ndarray, " bin+1"]:
        return (round(self.start / self.width) + np.arange(self.size + 1)) * self.width

    def locate(self, times: Float[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        """The bin of each time, which must be on the grid."""
        index = ((times - (self.start - self.slack)) / self.width).astype(np.int64)
        return np.minimum(index, self.size - 1, out=index)

    def exposure(
        self, low: np.ndarray, high: np.ndarray, rows: np.ndarray, n_rows: int
    ) -> Float[np.ndarray, "row bin"]:
        """The seconds of each bin that the ranges `[low, high)` cover, summed in their `rows`."""
        steps, parts = np.zeros((2, n_rows, self.size + 1))
        for times, sign in ((low, 1.0), (high, -1.0)):
            place = np.clip((times - self.start) / self.width, 0, self.size)
            whole = (place + self.slack / self.width).astype(np.int64)
            part, cells = (place - whole) * self.width, rows * (self.size + 1) + whole
            np.add.at(steps.reshape(-1), cells, sign)
            np.add.at(parts.reshape(-1), cells, sign * part * (part > self.slack))
        return (np.cumsum(steps, axis=1) * self.width - parts)[:, :-1]


def check_size(cure: str, **lengths: float) -> None:
    """Refuse an array, given by the lengths of its axes, that would exhaust the memory."""
    if math.prod(map(float, lengths.values())) > _MOST_CELLS:
        shape = " x ".join(f"{n:,.0f} {axis}" for axis, n in lengths.items())
        raise ValueError(f"{shape} is more than the limit of {_MOST_CELLS:,} values. {cure}")


def check_reach(rec: Recording, seconds: float, name: str, times: float = 1) -> None:
    """Refuse a length of more than so many `times` the longest epoch's."""
    longest = rec.bins.lengths.max() * rec.dt
    if seconds > times * longest * (1 + 1e-9):
        raise ValueError(
            f"{name} reaches {seconds:g} s, but the longest epoch lasts {longest:g} s. Give it in "
            "seconds, not milliseconds."
        )


def doubt_unit(name: str, seconds: float, evidence: str) -> None:
    """Warn of a length that may have been given in milliseconds."""
    warn(f"{name} reaches {seconds:g} s, {evidence}. Give it in seconds, not milliseconds.")


def step_of(rec: Recording, width: float) -> float:
    """The step of the spikes' grid, without its rounding; 0 if it is under 1% of `width`."""
    step = rec.resolution
    if rec.exact is None:
        return step
    if 100 * step < width:
        return 0.0
    round_ones = float(f"{step:.4g}"), 1 / float(f"{1 / step:.4g}")  # as a period, or as a rate
    return next((each for each in round_ones if abs(each / step - 1) < 1e-5), step)


def nearest_multiple(width: float, step: float) -> float:
    """At least one step. `width` itself if there is no step."""
    return max(round(width / step), 1) * step if step else width


def as_width(rec: Recording, value: Any, name: str, whole: bool = True) -> float:
    """A checked length of time. If `whole`, spikes given as counts need whole bins."""
    seconds = as_seconds(value)
    if seconds.ndim or not 1e-9 <= seconds < np.inf:
        raise ValueError(f"{name} must be a positive number of seconds; got {value}.")
    check_reach(rec, float(seconds), name)
    if rec.exact is not None or not whole:
        return float(seconds)
    nearest = nearest_multiple(float(seconds), rec.dt)
    if abs(seconds / nearest - 1) > 1e-5:
        raise ValueError(
            f"The spikes are counts in bins of {rec.dt:g} s, so {name} must be a whole multiple "
            f"of that, such as {nearest:g}; got {seconds:g}."
        )
    return nearest


def as_range(window: Any, meaning: str) -> tuple[float, float]:
    """A checked `(start, stop)`."""
    pair = as_seconds(window)
    if pair.shape != (2,) or not -np.inf < pair[0] < pair[1] < np.inf:
        raise ValueError(f"window must be {meaning}; got {window}.")
    return float(pair[0]), float(pair[1])


def as_bins(bins: Any) -> int | Float[np.ndarray, " edge"]:
    """A checked number of bins, or their edges."""
    if isinstance(bins, int | np.integer) and bins > 0:
        return int(bins)
    edges = as_seconds(as_times(bins, "The edges in bins="))
    if len(edges) < 2 or (np.diff(edges) <= 0).any():
        raise ValueError(f"bins must be a whole number of bins, or increasing edges; got {bins}.")
    return edges
