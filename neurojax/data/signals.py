"""Covariates at their own rates, and how each kind is brought onto the bins."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, get_args

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from neurojax.data.arrays import as_times, as_values, is_discrete
from neurojax.data.binning import Bins

Kind = Literal["continuous", "frames", "label", "angle"]

_GAP = 8.0  # a long gap, in typical sampling intervals
_MOST_STATES = 32


@dataclass(frozen=True, eq=False)
class Signal:
    """A sampled covariate, for when the defaults of a plain `(times, values)` do not suit.

    A signal faster than the bins is averaged in each, and one at their rate is kept. A slower one
    is read at each bin's centre, in the way that `kind` says.

    Args:
        times: Seconds, in any order.
        values: One value, vector or frame for each time. NaN marks a missing one.
        kind: `"continuous"` is interpolated; `"angle"` too, but round the circle. `"frames"` is
            held until the next sample; `"label"` too, and is never averaged. By default text and
            booleans are labels, images and integers with few states are frames, and whatever a
            periodic basis reads is an angle.
        period: One turn, which makes the signal an angle. For `kind="angle"` the default is 2π.
        max_gap: Bins between samples more than this many seconds apart are missing. The default
            is eight typical intervals. A held last sample lasts this long, if it is given.
    """

    times: ArrayLike
    values: ArrayLike
    kind: Kind | None = None
    period: float | None = None
    max_gap: float | None = None


@dataclass(frozen=True, eq=False)
class Events:
    """The times of events, in seconds. As a signal, it is the number of events in each bin."""

    times: ArrayLike


@dataclass(frozen=True, eq=False)
class Track:
    """A checked signal: a sample for each of `times`, or else for each bin or each epoch.

    Labels are kept as indices into `levels`, so that NaN can mark a missing value of any kind.
    """

    values: Float[np.ndarray, "sample *channel"]
    levels: np.ndarray | None
    discrete: bool  # given as labels or as integers, so fit to be a condition
    kind: Kind | None = None
    times: Float[np.ndarray, " sample"] | None = None
    period: float = 2 * np.pi
    max_gap: float | None = None

    @classmethod
    def from_values(cls, values: np.ndarray, discrete: bool) -> "Track":
        """From the results of `as_values` and `is_discrete`."""
        if values.dtype.kind != "U":
            return cls(values.astype(np.float64, copy=False), None, discrete)
        levels = np.setdiff1d(values, ["nan"])
        return cls(np.where(values == "nan", np.nan, np.searchsorted(levels, values)), levels, True)

    @classmethod
    def from_signal(cls, signal: Signal, name: str) -> "Track":
        """Check a sampled signal, sort it by time and settle its kind."""
        times = as_times(signal.times, f"The times of signal {name!r}")
        if times.dtype == np.float32:  # one that is an edge, but for rounding, is not before it
            times = times + np.spacing(np.abs(times)).astype(np.float64) / 2
        times = times.astype(np.float64)
        values = as_values(signal.values, name)
        if len(values) != len(times) or not len(times):
            raise ValueError(
                f"Signal {name!r} has times of shape {times.shape} and values of shape "
                f"{values.shape}. Give one row of values for each time, time first."
            )
        if signal.kind not in (None, *get_args(Kind)):
            raise ValueError(f"Signal {name!r}: kind must be one of {get_args(Kind)}.")
        kind = signal.kind or (None if signal.period is None else "angle")
        if values.dtype.kind == "U" or (kind is None and values.dtype.kind == "b"):
            kind = "label"
        if (np.diff(times) < 0).any():
            order = np.argsort(times, kind="stable")
            times, values = times[order], values[order]
        track = cls.from_values(values, is_discrete(signal.values))
        return replace(
            track,
            discrete=track.discrete or kind == "label",
            kind=kind,
            times=times,
            period=signal.period or 2 * np.pi,
            max_gap=signal.max_gap,
        )

    @property
    def width(self) -> int:
        """The number of channels."""
        return math.prod(self.values.shape[1:])

    @property
    def turn(self) -> float | None:
        """The period, if it was given as an angle."""
        return self.period if self.kind == "angle" else None

    @cached_property
    def few_states(self) -> bool:
        """Whether it is integers that name states: of a small range, or a few values that recur."""
        if not self.discrete:
            return False
        states = np.unique(np.nan_to_num(self.values))
        return bool(
            np.ptp(states) < _MOST_STATES or len(states) <= min(_MOST_STATES, self.values.size / 2)
        )

    def intervals(self, otherwise: float) -> tuple[float, float]:
        """Between samples: the median, and the mean of those near it."""
        steps = np.zeros(0) if self.times is None else np.diff(self.times)
        typical = np.median(steps[steps > 0]) if steps.any() else otherwise
        regular = steps[np.abs(steps - typical) <= typical / 2]
        return typical, float(regular.mean() if regular.size else typical)

    def on_bins(
        self, bins: Bins, kind: Kind | None = None, period: Any = None
    ) -> Float[np.ndarray, "bin *channel"]:
        """A value for each bin. `kind` and `period` serve where the user has named no kind."""
        if self.times is None:
            per_bin = len(self.values) == len(bins)
            return self.values if per_bin else np.repeat(self.values, bins.lengths, axis=0)
        if self.kind is not None:
            kind, period = self.kind, self.period
        if kind != "angle":
            return self._resample(self.values, bins, kind or self._usual_kind())
        # Unwrapping makes an angle continuous. A channel whose period is NaN is not an angle.
        steps = np.diff(_fill_forward(self.values), axis=0, prepend=self.values[:1])
        turns = np.cumsum(np.nan_to_num(np.round(steps / period)), axis=0)
        unwrapped = self._resample(self.values - np.nan_to_num(turns * period), bins, "continuous")
        low = np.fmin.reduce(self.values, axis=0)
        return np.where(np.isnan(period), unwrapped, (unwrapped - low) % period + low)

    def _usual_kind(self) -> Kind:
        return "frames" if self.few_states or self.values.ndim > 2 else "continuous"

    def _resample(self, values: np.ndarray, bins: Bins, kind: Kind) -> np.ndarray:
        assert self.times is not None
        typical, interval = self.intervals(bins.dt)
        longest = (self.max_gap or _GAP * typical) + typical * 1e-6
        gaps = np.flatnonzero(np.diff(self.times) > longest)
        hold = partial(_hold, self.times, values, gaps, interval, self.max_gap or interval)
        read = (
            partial(_interpolate, self.times, values, gaps, interval)
            if kind == "continuous"
            else hold
        )
        if abs(interval / bins.dt - 1) < 0.005:
            # One sample a bin. A bin takes it from just before its start too, so that jitter in
            # samples on the edges moves none of them.
            return hold(bins.centres() + 0.4 * bins.dt)
        if kind == "label" or interval > bins.dt:
            return read(bins.centres())
        index = bins.locate(self.times)[0]
        first = np.flatnonzero(np.diff(index, prepend=-2))
        counts = np.diff(first, append=len(index)).reshape(-1, *[1] * (values.ndim - 1))
        # The extra last row takes the samples outside the epochs, whose index is -1.
        binned, empty = np.empty((len(bins) + 1, *values.shape[1:])), np.ones(len(bins) + 1, bool)
        binned[index[first]], empty[index] = np.add.reduceat(values, first, axis=0) / counts, False
        if (unfilled := np.flatnonzero(empty[:-1])).size:
            binned[unfilled] = read(bins.centres()[unfilled])
        return binned[:-1]


def _fill_forward(values: np.ndarray) -> np.ndarray:
    """Each NaN replaced by the last number before it."""
    rows = np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
    last = np.maximum.accumulate(np.where(np.isnan(values), 0, rows), axis=0)
    return np.take_along_axis(values, last, axis=0)


def _hold(
    times: np.ndarray,
    values: np.ndarray,
    gaps: np.ndarray,
    interval: float,
    last: float,
    when: np.ndarray,
) -> Float[np.ndarray, "when *channel"]:
    """The latest sample. One before a gap (by index) lasts an interval; the final one, `last`."""
    ends = np.append(gaps, len(times) - 1)
    expiry = np.append(np.minimum(times[gaps] + interval, times[gaps + 1]), times[-1] + last)
    knots = np.insert(times, ends + 1, expiry) - interval * 1e-6  # rounding must not delay a sample
    return np.insert(values, ends + 1, np.nan, axis=0)[np.searchsorted(knots, when, "right") - 1]


def _interpolate(
    times: np.ndarray, values: np.ndarray, gaps: np.ndarray, interval: float, when: np.ndarray
) -> Float[np.ndarray, "when *channel"]:
    """Straight lines between samples. Beside a gap or an end, a sample holds for one interval."""
    left, right = times[gaps], times[gaps + 1]
    reach = np.minimum(interval, (right - left) / 3)
    inside = np.c_[left + reach, (left + right) / 2, right - reach].ravel()
    knots = np.r_[
        times[0] - interval, np.insert(times, (gaps + 1).repeat(3), inside), times[-1] + interval
    ]
    missing = len(times)
    samples = np.c_[gaps, np.full_like(gaps, missing), gaps + 1].ravel()
    samples = np.r_[0, np.insert(np.arange(missing), (gaps + 1).repeat(3), samples), missing - 1]
    channels = [
        np.interp(when, knots, np.append(channel, np.nan)[samples], left=np.nan, right=np.nan)
        for channel in values.reshape(len(values), -1).T
    ]
    return np.stack(channels, axis=1).reshape(-1, *values.shape[1:])
