"""The spike-triggered average."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from neurojax.data.binning import Bins
from neurojax.data.recording import Recording
from neurojax.describe.grids import LONG, as_range, check_reach, check_size, doubt_unit, ratio
from neurojax.describe.trains import CHUNK, trains_of
from neurojax.describe.trials import Trials, as_recording, track_of
from neurojax.tabular import labelled, tabular

_EARLY = 1e-3  # of a sample: a spike so little before one is at it


@tabular("mean", "standard_error", "n_spikes")
class TriggeredAverage(NamedTuple):
    """A signal's mean around each neuron's spikes.

    `mean`, `standard_error` and `baseline` are in the signal's units.

    Attributes:
        standard_error: Takes the spikes as independent. NaN with fewer than two.
        n_spikes: Those for which the signal was known at that lag.
        lags: Seconds before the spike; negative ones are after it.
        baseline: The signal's own mean, which an indifferent neuron's average would be near.
    """

    mean: Float[np.ndarray, "neuron lag *channel"]
    standard_error: Float[np.ndarray, "neuron lag *channel"]
    n_spikes: Int[np.ndarray, "neuron lag *channel"]
    lags: Float[np.ndarray, " lag"]
    baseline: Float[np.ndarray, " *channel"]


def spike_triggered_average(
    rec: Recording | Trials, signal: str, window: float | tuple[float, float]
) -> TriggeredAverage:
    """The mean of a signal at each lag before a spike.

    Lags step by the signal's own interval if that is finer than the bins, and otherwise by a bin;
    for images, by a frame.

    Args:
        window: The longest lag in seconds, or the first and last: `(-0.1, 0.3)` is from 0.1 s
            after the spike back to 0.3 s before it.
    """
    rec, pair = as_recording(rec), window if np.ndim(window) else (0, window)
    near, far = as_range(pair, "the longest lag in seconds, or (first, last) into the past")
    check_reach(rec, max(-near, far), "window")
    trains, (grid, table, rows, stride) = trains_of(rec), _sampled(rec, signal)
    step, channels = grid.dt * stride, table.shape[1:]
    first, last = int(np.ceil(near / step - _EARLY)), int(np.floor(far / step + _EARLY))
    table = table.reshape(len(table), -1)
    shape = rec.n_neurons, max(last + 1 - first, 1), table.shape[1]
    check_size("Give window in seconds.", neurons=shape[0], lags=shape[1], channels=shape[2])
    if (reach := max(-near, far)) >= LONG and shape[1] >= 2000:
        doubt_unit("window", reach, f"which is {shape[1]:,} lags")
    lags = (first + np.arange(shape[1])) * stride

    def place(times: np.ndarray, epoch: np.ndarray, early: float = _EARLY) -> np.ndarray:
        position = np.floor((times - grid.epochs[epoch, 0]) / grid.dt + early).astype(np.int64)
        return grid.edges[epoch] + position.clip(0, grid.lengths[epoch])

    # Row -1 is for what is unknown. Centring keeps the squares accurate.
    known = np.pad(~np.isnan(table), ((0, 1), (0, 0)))
    centred = np.pad(np.nan_to_num(table), ((0, 1), (0, 0)))
    start, stop = place(
        rec.epochs[[0, -1], [0, 1]], rec.bins.epoch_of(np.r_[rec.span[0], rec.span[-1]])
    )
    uses = np.bincount(rows[start:stop] % len(known), minlength=len(known))
    baseline = ratio(uses @ centred, uses @ known)
    centred -= known * np.nan_to_num(baseline)
    n, total, squares = np.zeros((3, *shape))
    chunk, whole = CHUNK // 2 // n[0].size + 1, known[:-1].all()
    direct = np.array_equal(rows, np.arange(len(rows)))
    for neuron, train in enumerate(trains):
        own, epoch = train.stretch(), rec.bins.epoch_of(train.first)
        low, high = place(train.opens, epoch, 1 - _EARLY)[own], place(train.closes, epoch)[own]
        index = place(train.times, epoch[own]) if grid is not rec.bins else train.bins
        for a in range(0, len(index), chunk):
            part = np.s_[a : a + chunk, None]
            when = index[part] - lags
            read = when if direct else rows.take(when, mode="clip")
            read[(when < low[part]) | (when >= high[part])] = -1
            values = centred.take(read, axis=0)
            n[neuron] += (read[..., None] >= 0 if whole else known.take(read, axis=0)).sum(axis=0)
            total[neuron] += values.sum(axis=0)
            squares[neuron] += np.einsum("slc,slc->lc", values, values)
    mean = ratio(total, n)
    error = np.sqrt(ratio((squares - total * mean).clip(0), n * (n - 1)))
    mean, error, n = (each.reshape(*shape[:2], *channels) for each in (mean + baseline, error, n))
    result = TriggeredAverage(
        mean, error, n.astype(int), lags * grid.dt, baseline.reshape(channels)
    )
    return labelled(result, rec.units, {"lag": result.lags})


def _sampled(rec: Recording, name: str) -> tuple[Bins, np.ndarray, Int[np.ndarray, " bin"], int]:
    """The bins to read a signal on, its values, each bin's row of them, and the bins to a lag."""
    track, grid = track_of(rec, name), rec.bins
    if track.levels is not None or track.kind == "angle":
        raise ValueError(
            f"Signal {name!r} holds labels or angles, which have no mean. Use tuning_curve, or "
            "pass indicators, or a sine and a cosine, as the signal."
        )
    interval = float(f"{track.intervals(rec.dt)[1]:.12g}")
    if interval > rec.dt * 1.005 and track.values.ndim > 2 and track.kind != "continuous":
        # Held images are not copied into each bin.
        numbered = replace(track, values=np.arange(len(track.values), dtype=float), kind="frames")
        rows = np.nan_to_num(numbered.on_bins(grid), nan=-1).astype(np.int64)
        return grid, track.values, rows, round(interval / rec.dt)
    if interval < rec.dt * 0.995:
        check_size(f"Resample {name!r} evenly.", samples=len(grid) * rec.dt / interval / 4)
        grid = Bins.from_epochs(rec.bins.epochs, interval)
    values = rec.resampled(name) if grid is rec.bins else track.on_bins(grid)
    return grid, values, np.arange(len(grid)), 1
