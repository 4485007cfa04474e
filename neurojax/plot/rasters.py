"""Rasters: of a population through time, and of one unit by trial."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from neurojax.data.recording import Recording
from neurojax.describe.trains import trains_of
from neurojax.describe.trials import Trials
from neurojax.plot.canvas import (
    GREY,
    RATE,
    UNOBSERVED,
    Axes,
    canvas,
    colorbar,
    expect,
    name_ticks,
    shading,
)
from neurojax.plot.curves import one_unit, title_of
from neurojax.tabular import positions

_MOST_TICKS, _MOST_IN_ROW = 30_000, 1500  # more spikes would be a blot, so they are shown as a rate
_COLUMNS = 400

Seen = tuple[Int[np.ndarray, " piece"], Float[np.ndarray, " piece"], Float[np.ndarray, " piece"]]


def raster(
    data: Recording | Trials,
    unit: Any = None,
    *,
    window: tuple[float, float] | None = None,
    by: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Spikes against seconds: a row for each unit of a recording, or for each of one unit's trials.

    Over 30,000 spikes, or 1,500 in a row, are shown as a rate. Unobserved time is tinted.

    Args:
        data: A recording; or trials, from `describe.align` or `describe.Trials.of(rec)`.
        window: The `(start, stop)` to show, in seconds.
        by: Group the trials, by a label for each or by the name of a signal.
    """
    expect(data, Recording | Trials, "nj.read, nj.Recording.from_spikes or nj.describe.align")
    if window is not None and not (np.shape(window) == (2,) and window[0] < window[1]):
        raise ValueError(f"window must be (start, stop) in seconds; got {window}.")
    if isinstance(data, Trials) or by is not None:
        return _by_trial(Trials.of(data), unit, window, by, ax)
    neurons, trains = positions(data.unit_ids, unit), trains_of(data)
    trains, rows = [trains[neuron] for neuron in neurons], np.arange(len(neurons))
    whole = data.epochs[0, 0], data.epochs[-1, 1]
    if window is not None and (window[1] <= whole[0] or window[0] >= whole[1]):
        raise ValueError(f"window={window} misses the recording: {whole[0]:g} to {whole[1]:g} s.")
    ax = canvas(ax, "Time (s)", "Unit")
    opens, closes = (np.concatenate(ends) for ends in zip(*(t[-2:] for t in trains), strict=True))
    seen = rows.repeat([len(train.opens) for train in trains]), opens, closes
    _draw(ax, [train.times for train in trains], seen, window or whole, data.dt, 0 * rows - 1)
    name_ticks(ax.yaxis, [data.unit_ids[neuron] for neuron in neurons])
    return ax


def _by_trial(trials: Trials, unit: Any, window: Any, by: Any, ax: Axes | None) -> Axes:
    ids, (conditions, index, n) = trials.recording.unit_ids, trials.conditions(by)
    neuron, order = one_unit(ids, unit), np.argsort(index, kind="stable")
    pieces = next(pieces for neurons, pieces in trials.observed() if neuron in neurons)
    (piece, times), rows = trials.spikes(neuron, pieces), np.argsort(order)
    cuts = np.searchsorted(pieces.trials[piece], np.arange(1, len(trials)))
    each = np.split(times.clip(trials.window[0]), cuts)
    label = "Trial" if by is None else f"Trials, by {by if isinstance(by, str) else 'condition'}"
    ax = canvas(ax, "Time from event (s)", label, title_of(ids, [neuron]))
    groups = np.where((index < n) & (by is not None), index, -1)[order]
    seen = rows[pieces.trials], pieces.start, pieces.stop
    window = window or trials.window
    _draw(ax, [each[trial] for trial in order], seen, window, trials.recording.dt, groups)
    if window[0] < 0 < window[1]:
        ax.axvline(0, color=GREY, lw=0.8)
    if conditions is None:
        ax.locator_params(axis="y", integer=True)
        return ax
    ends = np.cumsum(np.r_[0, np.bincount(index, minlength=n)[:n]]) - 0.5
    name_ticks(ax.yaxis, list(conditions), (ends[1:] + ends[:-1]) / 2)
    ax.hlines(ends[1:], *window, color=GREY, lw=0.5)
    return ax


def _draw(
    ax: Axes,
    times: list[Float[np.ndarray, " spike"]],
    seen: Seen,
    window: tuple[float, float],
    dt: float,
    groups: Int[np.ndarray, " row"],
) -> None:
    """Each row's sorted spikes, in its group's colour; or in black, for a group of -1."""
    from matplotlib.colors import ListedColormap, PowerNorm

    times, n = [each[slice(*np.searchsorted(each, window))] for each in times], len(times)
    width = np.ceil((window[1] - window[0]) / _COLUMNS / dt) * dt  # whole bins, against aliasing
    edges = window[0] + width * np.arange(np.ceil((window[1] - window[0]) / width - 1e-9) + 1)
    exposure = _exposure(seen, n, edges)
    place: Any = {"extent": (edges[0], edges[-1], n - 0.5, -0.5), "aspect": "auto"}
    if (unseen := exposure < 1e-6 * width).any():
        tint = np.where(unseen, 1, np.nan)
        ax.imshow(tint, cmap=ListedColormap([UNOBSERVED]), interpolation="nearest", **place)
    if sum(map(len, times)) > _MOST_TICKS or max(map(len, times)) > _MOST_IN_ROW:
        counts = np.diff([np.searchsorted(each, edges) for each in times])
        rates = counts / np.where(unseen, np.nan, exposure)
        norm = PowerNorm(0.7, 0, shading(rates)["vmax"])
        blend = "nearest" if n <= 100 else "antialiased"  # which loses no row, but blurs them
        colorbar(ax, ax.imshow(rates, "Greys", norm, interpolation=blend, **place), RATE)
    else:
        for group in np.unique(groups):
            rows = np.flatnonzero(groups == group)
            x = np.concatenate([times[row] for row in rows])
            y = rows.repeat([len(times[row]) for row in rows])[:, None] + [-0.4, 0.4, np.nan]
            colour, weight = "k" if group < 0 else f"C{group}", 0.8 if len(x) < 1000 else 0.5
            ax.plot(x.repeat(3), y.ravel(), color=colour, lw=weight, snap=False)
    ax.set(xlim=window, ylim=(n - 0.5, -0.5))


def _exposure(
    seen: Seen, n_rows: int, edges: Float[np.ndarray, " column+1"]
) -> Float[np.ndarray, "row column"]:
    """The seconds observed in each cell."""
    (rows, opens, closes), before = seen, np.zeros((n_rows, len(edges)))
    for ends, sign in ((opens, 1), (closes, -1)):  # the time since each end, summed over the ends
        cells, size = rows * (len(edges) + 1) + edges.searchsorted(ends), n_rows * (len(edges) + 1)
        number, total = (
            np.bincount(cells, weights, size).reshape(n_rows, -1).cumsum(axis=1)[:, :-1]
            for weights in (None, ends - edges[0])
        )
        before += sign * (number * (edges - edges[0]) - total)
    return np.diff(before)
