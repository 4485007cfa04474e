"""Tuning curves: the rate at each value of a signal, corrected for the time spent there."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from neurojax.data.ragged import members
from neurojax.data.recording import Recording
from neurojax.describe.grids import as_bins, check_size, ratio, rounding
from neurojax.describe.trains import observed_alike, trains_of
from neurojax.describe.trials import Trials, as_recording, track_of
from neurojax.tabular import labelled, tabular

_BINS = 20
_MOST_STATES = 64  # integers with more values are a quantity
_MOST_AXES = 3


@tabular("rate", "standard_error", "counts", "occupancy")
class TuningCurve(NamedTuple):
    """Rates over a grid that has an axis for each channel of the signals.

    Attributes:
        rate: In Hz. NaN where the signal never was while the neuron was observed.
        standard_error: For Poisson counts.
        counts: The spikes, never smoothed.
        occupancy: The seconds, never smoothed.
        centres: For each axis, the middles of its bins, or its labels.
        edges: For each axis, the edges of its bins, or None.
    """

    rate: Float[np.ndarray, "neuron *bin"]
    standard_error: Float[np.ndarray, "neuron *bin"]
    counts: Int[np.ndarray, "neuron *bin"]
    occupancy: Float[np.ndarray, "neuron *bin"]
    centres: tuple[np.ndarray, ...]
    edges: tuple[np.ndarray | None, ...]


class _Axis(NamedTuple):
    cells: Int[np.ndarray, " time"]  # one past the last bin, where the value is in none
    centres: np.ndarray
    edges: np.ndarray | None = None
    period: float | None = None


def tuning_curve(
    rec: Recording | Trials,
    signal: str | Sequence[str],
    bins: Any = None,
    *,
    period: Any = None,
    smooth: Any = None,
) -> TuningCurve:
    """Each neuron's spikes over the time spent, in bins of a signal's value.

    Args:
        signal: A name or several, with up to three channels in all. The other arguments take one
            value for all channels, or a list with one for each.
        bins: A number of bins over the range, or their edges. The default is 20; or one for each
            value of text, booleans, and integers that have up to 64 values.
        period: One turn, for an angle. A `Signal` that is an angle has its own.
        smooth: The standard deviation, in the signal's units, of a Gaussian that smooths both
            the counts and the occupancy.
    """
    rec = as_recording(rec)
    names: Sequence[Any] = signal if isinstance(signal, list | tuple) else [signal]
    trains, widths = trains_of(rec), [track_of(rec, s).width for s in names]
    if not 0 < (n := sum(widths)) <= _MOST_AXES:
        raise ValueError(
            f"Signal {signal!r} has {n} channels; a tuning curve takes 1 to {_MOST_AXES}. Make a "
            "signal of the channels you want, or use spike_triggered_average."
        )
    channels = [(name, c) for name, width in zip(names, widths, strict=True) for c in range(width)]
    axes = [
        _axis(rec, *channel, *options)
        for channel, *options in zip(channels, _each(bins, n), _each(period, n), strict=True)
    ]
    padded = [len(axis.centres) + 1 for axis in axes]
    check_size("Take fewer bins.", neurons=rec.n_neurons, bins=(size := math.prod(padded)))
    cells = axes[0].cells if n == 1 else np.ravel_multi_index([a.cells for a in axes], padded)
    counts = np.array([np.bincount(cells[t.bins - rec.span.start], None, size) for t in trains])
    occupancy = np.empty(counts.shape)
    for neurons, (first, stop, *_) in observed_alike(rec):
        whole = (stop - first).sum() == len(cells)
        seen = cells if whole else cells[members(first, stop) - rec.span.start]
        occupancy[neurons] = np.bincount(seen, None, size) * rec.dt
    inner = (slice(None), *[slice(-1)] * n)
    counts, occupancy = counts.reshape(-1, *padded)[inner], occupancy.reshape(-1, *padded)[inner]
    spikes, variance, time = np.array([counts, counts, occupancy])
    for number, (axis, deviation) in enumerate(zip(axes, _each(smooth, n), strict=True), start=1):
        # An axis with a bin for each value is smoothed only by a deviation that is its own.
        own = (n == 1 or np.ndim(smooth) > 0) and axis.centres.dtype.kind == "f"
        if deviation is not None and (own or axis.edges is not None):
            kernel = _kernel(axis, deviation)
            spikes, variance, time = (
                (values.swapaxes(number, -1) @ kernel**power).swapaxes(number, -1)
                for values, power in ((spikes, 1), (variance, 2), (time, 1))
            )
    time = time * (occupancy > 0)
    centres, edges = zip(*(axis[1:3] for axis in axes), strict=True)
    rate, error = ratio(spikes, time), ratio(np.sqrt(variance), time)
    titles = [name if rec.track(name).width == 1 else f"{name}[{c}]" for name, c in channels]
    grid = ({title: values} for title, values in zip(titles, centres, strict=True))
    return labelled(TuningCurve(rate, error, counts, occupancy, centres, edges), rec.units, *grid)


def _each(option: Any, n: int) -> list:
    """An option's value for each of `n` axes."""
    listed = isinstance(option, list | tuple) or np.ndim(option) > 0
    return list(option) if listed and len(option) == n else [option] * n


def _axis(rec: Recording, name: str, channel: int, bins: Any, period: float | None) -> _Axis:
    track = rec.track(name)
    period = track.turn if period is None else period
    if period is not None and (np.ndim(period) or not 0 < period < np.inf):
        raise ValueError(f"period must be a positive number, or one a channel; got {period}.")
    given = track.values.reshape(len(track.values), -1)[:, channel]
    if period and period < 7 and 300 < np.fmax.reduce(given) - np.fmin.reduce(given) <= 360:
        raise ValueError(
            f"Signal {name!r} seems to be in degrees, but its period is {period:.3g}. Give it "
            "period=360."
        )
    held = track.kind == "label" or (
        track.discrete
        and track.kind in (None, "frames")
        and len(np.unique(given[~np.isnan(given)])) <= _MOST_STATES
    )
    if held:
        values = replace(track, kind="label").on_bins(rec.bins)
    else:
        values = rec.resampled(name, "angle", (period,)) if period else rec.resampled(name)
    values = values.reshape(len(values), -1)[rec.span.start : rec.span.stop, channel]
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if np.isnan(low):
        raise ValueError(f"Signal {name!r} is missing in every bin. Check its times and values.")
    start = -period / 2 if period and np.nanmin(given) < 0 else 0
    if track.levels is not None or (held and bins is None):
        if period and track.levels is None:
            values = values - (values - start) // period * period
        levels = np.unique(values[~np.isnan(values)])
        words = levels if track.levels is None else track.levels[levels.astype(int)]
        return _Axis(np.searchsorted(levels, values), words, None, period)
    edges = as_bins(_BINS if bins is None else bins)
    slack = rounding([low, high])
    if whole_range := isinstance(edges, int):
        check_size("Take fewer bins.", neurons=rec.n_neurons, bins=edges)
        if period:
            limits = start, start + period
        else:
            limits = (low, high) if low < high else (low - 0.5, high + 0.5)
        edges = np.linspace(*limits, edges + 1)
    if period:
        values = (values - edges[0] + slack) % period + edges[0]
    lowered = edges - slack
    if whole_range:
        lowered[-1] = np.inf  # the greatest value counts
    numbers = np.r_[len(edges) - 1, np.arange(len(edges))]
    index = numbers[np.searchsorted(lowered, values, side="right")]
    if index.min() == len(edges) - 1:
        raise ValueError(
            f"Signal {name!r} runs from {low:.6g} to {high:.6g}, and is never in the bins, from "
            f"{edges[0]:.6g} to {edges[-1]:.6g}. Give edges in its units, or a number of bins."
        )
    return _Axis(index, (edges[1:] + edges[:-1]) / 2, edges, period)


def _kernel(axis: _Axis, deviation: float) -> Float[np.ndarray, "bin bin"]:
    if np.ndim(deviation) or not 0 <= deviation < np.inf:
        raise ValueError(f"smooth must be a length in the signal's units; got {deviation}.")
    check_size("Take fewer bins.", bins=len(axis.centres), neighbours=len(axis.centres))
    distance = np.subtract.outer(axis.centres, axis.centres)
    if axis.period:
        distance = (distance + axis.period / 2) % axis.period - axis.period / 2
    return np.exp(-0.5 * (distance / deviation) ** 2) if deviation else np.eye(len(distance))
