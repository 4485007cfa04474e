"""Epochs cut into half-open bins, and the exact assignment of times to them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Real
from numpy.typing import ArrayLike

from neurojax.data.arrays import as_seconds

MAX_BINS = 2**30

# The few operations between a decimal time and its bin number err by less than this, relatively.
_ROUNDING = 4 * np.finfo(np.float64).eps


def whole_bins(seconds: float, dt: float) -> int:
    """The number of bins that cover `seconds`, without being fooled by rounding."""
    return int(np.ceil(as_seconds(seconds) / dt * (1 - 1e-9)))


def bins_in(window: Any, dt: float) -> int:
    """The number of bins in a window, which must be whole."""
    size = (
        float(window) / dt if not np.ndim(window) and np.asarray(window).dtype.kind in "iuf" else 0
    )
    if not (0.5 < size < np.inf and abs(size - round(size)) < 1e-5 * size):
        raise ValueError(f"window must be in seconds, and a multiple of dt={dt:g}; got {window!r}.")
    return round(size)


def pairs_of(intervals: Any) -> np.ndarray:
    """`(start, stop)` in seconds, from pairs, an `IntervalSet`, or a Neo `Epoch`."""
    if not hasattr(intervals, "durations"):
        return np.atleast_2d(as_seconds(intervals))
    starts = as_seconds(intervals.times)
    return np.c_[starts, starts + as_seconds(intervals.durations)]


def as_intervals(intervals: ArrayLike, what: str) -> Float[np.ndarray, "interval 2"]:
    """Checked `(start, stop)` pairs; a single pair will do."""
    pairs = pairs_of(intervals)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs):
        raise ValueError(f"{what} must be (start, stop) pairs in seconds; got shape {pairs.shape}.")
    bad = ~(np.isfinite(pairs).all(axis=1) & (pairs[:, 0] < pairs[:, 1]))
    if bad.any():
        raise ValueError(
            f"{what} has the pair {tuple(pairs[bad][0].tolist())}. Each must be a finite "
            "(start, stop) in seconds, with the start before the stop."
        )
    return pairs


@dataclass(frozen=True, eq=False)
class Bins:
    """Bins of width `dt`, numbered end to end through all the epochs.

    Attributes:
        epochs: Each epoch's start and stop in seconds, in order of time.
        edges: The number of each epoch's first bin, then the number of bins.
    """

    dt: float
    epochs: Float[np.ndarray, "epoch 2"]
    edges: Int[np.ndarray, "epoch+1"]

    @classmethod
    def from_epochs(cls, epochs: Float[np.ndarray, "epoch 2"], dt: float) -> "Bins":
        """The whole bins of sorted epochs; a last, partial bin is left out."""
        starts, stops = epochs.T
        slack = _ROUNDING * np.abs(epochs).max(axis=1)
        overlap = np.flatnonzero(starts[1:] < (stops - slack)[:-1])
        if overlap.size:
            first, second = epochs[overlap[0] : overlap[0] + 2].tolist()
            raise ValueError(
                f"The epochs {tuple(first)} and {tuple(second)} overlap, so their spikes would "
                "count twice. Shorten or merge them."
            )
        lengths = np.floor((stops - starts + slack) / dt)
        if lengths.sum() > MAX_BINS:
            raise ValueError(
                f"{(stops - starts).sum():.6g} s at dt={dt:g} is {lengths.sum():.3g} bins; the "
                f"limit is {MAX_BINS:,}. Epochs and dt are in seconds; if the spike times are "
                'not, pass unit="ms", unit="us" or sample_rate=.'
            )
        if not lengths.any():
            raise ValueError(f"No epoch is as long as one bin of dt={dt:g}. Both are in seconds.")
        return cls(dt, epochs, np.r_[0, np.cumsum(lengths)].astype(np.int64))

    @classmethod
    def from_lengths(cls, lengths: list[int], dt: float) -> "Bins":
        """Trials of so many bins each, end to end from time zero."""
        edges = np.r_[0, np.cumsum(lengths)].astype(np.int64)
        return cls(dt, np.c_[edges[:-1], edges[1:]] * dt, edges)

    def __len__(self) -> int:
        return int(self.edges[-1])

    @cached_property
    def lengths(self) -> Int[np.ndarray, " epoch"]:
        """The number of bins in each epoch."""
        return np.diff(self.edges)

    def positions(self) -> Int[np.ndarray, " bin"]:
        """Each bin's number within its epoch."""
        return np.arange(len(self)) - np.repeat(self.edges[:-1], self.lengths)

    def centres(self) -> Float[np.ndarray, " bin"]:
        """The time of each bin's centre, in seconds."""
        centres = np.arange(0.5, len(self))
        centres -= np.repeat(self.edges[:-1].astype(np.float64), self.lengths)
        centres *= self.dt
        centres += np.repeat(self.epochs[:, 0], self.lengths)
        return centres

    def epoch_of(self, bins: Int[np.ndarray, " *shape"]) -> Int[np.ndarray, " *shape"]:
        """The epoch that each of some bins is in."""
        return np.searchsorted(self.edges, bins, side="right") - 1

    def starts(self, bins: Int[np.ndarray, " *shape"]) -> Float[np.ndarray, " *shape"]:
        """The time at which each of some bins starts, in seconds."""
        epoch = self.epoch_of(bins) if len(self.epochs) > 1 else 0
        return self.epochs[epoch, 0] + (bins - self.edges[epoch]) * self.dt

    def locate(
        self, ticks: Real[np.ndarray, " time"], rate: float = 1.0
    ) -> tuple[Int[np.ndarray, " time"], Bool[np.ndarray, " time"]]:
        """The bin of each time (-1 for none), and whether it is in an epoch's partial bin.

        Times are `ticks / rate` seconds. One that is a bin's edge, to within the rounding of its
        own type, belongs to the bin that starts there. Integer ticks are never rounded.
        """
        ticks, epoch, position = self._place(ticks, rate)
        begun = (position >= 0) & (epoch >= 0)
        binned = begun & (position < self.lengths[epoch])
        index = np.where(binned, position + self.edges[epoch], -1).astype(np.int64)
        return index, begun & ~binned & (ticks < _snap(self.epochs[:, 1] * rate)[epoch])

    def locate_sorted(
        self, ticks: Real[np.ndarray, " time"], rate: float
    ) -> tuple[Real[np.ndarray, " kept"], Real[np.ndarray, " kept"], int]:
        """Of sorted times: those in bins, their bins (maybe floats), and how many are partial."""
        if len(self.epochs) > 1:
            index, partial = self.locate(ticks, rate)
            return ticks[index >= 0], index[index >= 0], int(partial.sum())
        position = self._place(ticks, rate)[2]
        first, stop = np.searchsorted(position, np.array([0, len(self)], position.dtype))
        late = int(self.locate(ticks[stop:], rate)[1].sum()) if stop < len(ticks) else 0
        return ticks[first:stop], position[first:stop], late

    def _place(self, ticks: np.ndarray, rate: float) -> tuple[np.ndarray, Any, np.ndarray]:
        """The times as they are compared, the last epoch begun at each, and the bin within it."""
        starts = _snap(self.epochs[:, 0] * rate)
        width = float(_snap(np.float64(self.dt * rate)))
        if ticks.dtype.kind == "f":
            nudged = np.abs(ticks, dtype=np.float64)
            nudged *= _ROUNDING
            if ticks.dtype.itemsize < 8:
                nudged += np.minimum(np.spacing(np.abs(ticks)) / 2, width / 8)
            ticks = np.add(nudged, ticks, out=nudged)
        else:
            ticks = ticks.astype(np.int64, copy=False)
        epoch = np.searchsorted(starts, ticks, side="right") - 1 if len(starts) > 1 else 0
        whole = np.floor(starts)
        elapsed = ticks - whole.astype(ticks.dtype)[epoch]
        if elapsed.dtype.kind == "i" and width.is_integer() and (whole == starts).all():
            return ticks, epoch, np.floor_divide(elapsed, int(width), out=elapsed)
        fraction = starts - whole
        slack = _ROUNDING * np.abs(starts) * ((fraction > 0) | (elapsed.dtype.kind == "f"))
        position = elapsed.astype(np.float64, copy=False)
        position -= (fraction - slack)[epoch]
        position /= width
        position *= 1 + _ROUNDING
        return ticks, epoch, np.floor(position, out=position)


def _snap(ticks: np.ndarray | np.float64) -> np.ndarray:
    """Whole numbers of ticks, where only rounding keeps them from being so."""
    nearest = np.round(ticks)
    return np.where(np.abs(ticks - nearest) <= _ROUNDING * np.abs(ticks), nearest, ticks)
