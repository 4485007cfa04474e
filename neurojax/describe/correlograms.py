"""Auto- and cross-correlograms."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from neurojax.data.recording import Recording
from neurojax.describe.grids import (
    DRIFT,
    LONG,
    Grid,
    as_width,
    check_size,
    doubt_unit,
    nearest_multiple,
    ratio,
    rounding,
    step_of,
)
from neurojax.describe.trains import Train, close_pairs, epoch_edges, observed_alike, trains_of
from neurojax.describe.trials import Trials, as_recording
from neurojax.messages import warn
from neurojax.tabular import labelled, tabular

_CURE = "Give window and width in seconds, or choose some pairs with pairs=."


@tabular("counts", "rate", "exposure", "chance")
class Correlogram(NamedTuple):
    """A target's spikes around a reference's. At a positive lag, the target fires later.

    The leading axes are `(neuron,)`, `(reference, target)` or `(pair,)`.

    Attributes:
        rate: The target's, in Hz, given a reference spike: `counts / exposure`.
        exposure: The seconds observed at each lag, summed over the reference's spikes.
        chance: The rate, in Hz, of a steady target that ignores the reference.
        lags: The middle of the lags in each bin, in seconds.
    """

    counts: Int[np.ndarray, "*pair lag"]
    rate: Float[np.ndarray, "*pair lag"]
    exposure: Float[np.ndarray, "*pair lag"]
    chance: Float[np.ndarray, " *pair"]
    lags: Float[np.ndarray, " lag"]
    edges: Float[np.ndarray, " lag+1"]


def autocorrelogram(
    rec: Recording | Trials,
    window: float | None = None,
    width: float | None = None,
    *,
    shift: int = 0,
) -> Correlogram:
    """Each neuron's `cross_correlogram` with itself. No spike is paired with itself.

    `window` and `width` are in seconds, and the results are `(neuron, lag)`.
    """
    rec = as_recording(rec)
    pairs = [(unit, unit) for unit in rec.unit_ids]
    result = cross_correlogram(rec, window, width, pairs=pairs, shift=shift)
    return labelled(result, rec.units, {"lag": result.lags})


def cross_correlogram(
    rec: Recording | Trials,
    window: float | None = None,
    width: float | None = None,
    *,
    pairs: Iterable[tuple[Hashable, Hashable]] | None = None,
    shift: int = 0,
) -> Correlogram:
    """Histograms of the target's spike times less the reference's.

    Args:
        window: The longest lag to each side, in seconds. The default is 50 ms, or 10 bins if more.
        width: Of a bin, in seconds. The default is 1 ms, in whole steps of `rec.resolution`.
        pairs: `(reference, target)` unit ids. The default is all, as `(reference, target, lag)`.
        shift: Take the target from so many epochs later, cyclically. 1 is the shift predictor.
    """
    rec = as_recording(rec)
    width, step = _width_and_step(rec, width)
    window = max(0.05, 10 * width) if window is None else as_width(rec, window, "window", False)
    if width > window:
        raise ValueError(f"width={width:g} is longer than window={window:g}. Both are in seconds.")
    slack = max(rounding(np.r_[rec.bins.epochs.ravel(), window]), DRIFT * step)
    grid = Grid.over(-window, window, width, slack)
    trains = [_on_clock(rec, train, grid.slack) for train in trains_of(rec)]
    references = _shifted(rec, trains, shift) if shift else trains
    spikes, n = np.diff(rec.points.edges), rec.n_neurons
    first, second = np.ogrid[:n, :n] if pairs is None else _positions(rec, pairs)
    check_size(_CURE, pairs=n * n if pairs is None else len(first), lags=grid.size)
    close = (spikes[first] * 2.0 * spikes[second]).sum() * window / (rec.n_bins * rec.dt)
    if close > 1e10 and window > 5:
        raise ValueError(f"window={window:g} s holds about {close:.0e} pairs of spikes. {_CURE}")
    if window >= LONG and (held := spikes.mean() * window / (rec.n_bins * rec.dt)) > 20:
        doubt_unit("window", window, f"in which a neuron fires {held:.0f} times")
    if pairs is None:
        counts, groups = np.empty((n, n, grid.size), np.int64), observed_alike(rec)
        exposure = np.empty((n, n if len(groups) > 1 else 1, grid.size))
        for group, _ in groups:
            columns = group if len(groups) > 1 else slice(None)
            targets = [trains[neuron] for neuron in group]
            counts[:, columns], exposure[:, columns] = _correlate(references, targets, grid)
    else:
        counts = np.empty((len(first), grid.size), np.int64)
        exposure = np.empty(counts.shape)
        for row, (i, j) in enumerate(zip(first, second, strict=True)):
            counts[row], exposure[row] = _correlate([references[i]], [trains[j]], grid)
    own = (first == second) * spikes[first] * (shift == 0)
    counts[..., grid.size // 2] -= own
    observed = np.array([(train.stop - train.first).sum() * rec.dt for train in trains])
    chance = ratio(spikes[second] - (own > 0), observed[second])
    lags = grid.edges[:-1] + (width - step) / 2
    rate, exposure = ratio(counts, exposure), np.broadcast_to(exposure, counts.shape)
    result, ids = Correlogram(counts, rate, exposure, chance, lags, grid.edges), rec.units["unit"]
    if pairs is None:
        return labelled(result, {"reference": ids}, {"target": ids}, {"lag": lags})
    return labelled(result, {"reference": ids[first], "target": ids[second]}, {"lag": lags})


def _width_and_step(rec: Recording, width: float | None) -> tuple[float, float]:
    """A checked width, and the step between the lags that can fall in a bin; 0 if any can."""
    if width is None:
        width = nearest_multiple(0.001, step_of(rec, 0.001))
    width = as_width(rec, width, "width")
    step = step_of(rec, width)
    whole = nearest_multiple(width, step)
    if abs(width / whole - 1) < 1e-5:
        return width, step
    if 10 * step > width:
        warn(
            f"The spike times lie on a grid of {step:g} s, so bins of {width:g} s hold unequal "
            f"numbers of lags. Give a whole multiple, such as width={whole:g}."
        )
    return width, 0.0


def _positions(rec: Recording, pairs: Iterable) -> Int[np.ndarray, "2 pair"]:
    position = {unit: index for index, unit in enumerate(rec.unit_ids)}
    try:
        return np.array([(position[a], position[b]) for a, b in pairs], np.int64).reshape(-1, 2).T
    except KeyError as error:
        raise ValueError(f"pairs= names the unit {error}, which is not in rec.unit_ids.") from None
    except (TypeError, ValueError):
        raise ValueError("pairs must be a list of (reference, target) unit ids.") from None


def _on_clock(rec: Recording, train: Train, slack: float) -> Train:
    """With counts at the starts of their bins, and no time rounded out of its stretch."""
    if rec.exact is None:
        return train._replace(times=rec.bins.starts(train.bins))
    own = train.stretch() if len(train.first) != 1 else 0
    return train._replace(times=train.times.clip(train.opens[own], train.closes[own] - 2 * slack))


def _shifted(rec: Recording, trains: list[Train], shift: int) -> list[Train]:
    """Each spike and stretch moved, in seconds only, to the same place in a later epoch."""
    epochs = rec.bins.epoch_of(epoch_edges(rec)[:-1])
    if not isinstance(shift, int | np.integer) or shift % len(epochs) == 0:
        raise ValueError(
            f"shift={shift} must pair each of the {len(epochs)} epochs with another. Make the "
            "trials epochs, as align(...).to_recording() does."
        )
    starts, moves = rec.bins.epochs[epochs, 0], np.zeros(len(rec.bins.epochs))
    moves[epochs] = np.roll(starts, -shift) - starts
    # Ragged trials: what would run into the epoch after has no counterpart.
    ends, shifted = rec.bins.epochs[np.roll(epochs, -shift), 1], []
    for train in trains:
        own = rec.bins.epoch_of(train.first)
        move, limit = moves[own], ends[np.searchsorted(epochs, own)]
        times, closes = train.times + move[train.stretch()], np.minimum(train.closes + move, limit)
        shifted.append(train._replace(times=times, opens=train.opens + move, closes=closes))
    return shifted


def _seen_together(train: Train, target: Train, slack: float) -> tuple[np.ndarray, ...]:
    """The spikes at which the target was observed too; and from when until when both were."""
    t, own = train.times, train.stretch()
    low, high = train.opens[own], train.closes[own]
    if train.opens is target.opens:
        return t, low, high
    # An empty stretch comes first, for the spikes that precede all the others.
    opens, closes = np.append(-np.inf, target.opens), np.append(-np.inf, target.closes)
    other = opens.searchsorted(t + slack, side="right") - 1
    low, high = np.maximum(low, opens[other]), np.minimum(high, closes[other])
    inside = t < high - slack
    return t[inside], low[inside], high[inside]


def _correlate(
    references: list[Train], targets: list[Train], grid: Grid
) -> tuple[Int[np.ndarray, "reference target lag"], Float[np.ndarray, "reference 1 lag"]]:
    """Counts and exposures, for targets that were observed alike."""
    times = np.concatenate([target.times for target in targets])
    cells = (np.arange(len(targets)) * grid.size).repeat([len(t.times) for t in targets])
    if len(targets) > 1:
        order = np.argsort(times)
        times, cells = times[order], cells[order]
    # Counts in wide bins share few times. Running totals at those are cheaper than the pairs.
    if crowded := len(targets) > 1 and 8 * np.count_nonzero(np.diff(times)) < len(times):
        times = np.unique(times)
        moments = np.append(times, np.inf)
        totals = np.stack([np.searchsorted(t.times, moments) for t in targets], 1, dtype=float)
    counts = np.zeros((len(references), len(targets) * grid.size), np.int64)
    exposure = np.zeros((len(references), 1, grid.size))
    for row, train in enumerate(references):
        t, low, high = _seen_together(train, targets[0], grid.slack)
        start, stop = t + grid.start, t - grid.start
        cut = np.flatnonzero((low > start) | (high < stop))
        exposure[row] = (len(t) - len(cut)) * grid.width
        if cut.size:
            exposure[row] += grid.exposure(low[cut] - t[cut], high[cut] - t[cut], 0 * cut, 1)
            start, stop = np.maximum(start, low), np.minimum(stop, high)
        if crowded:
            t, kept, repeats = np.unique(t, return_index=True, return_counts=True)
            ends = np.add.outer(grid.edges, t).clip(start[kept], stop[kept]) - grid.slack
            entries = np.tile(repeats, len(ends)), np.searchsorted(times, ends.ravel())
            rows = np.arange(len(ends) + 1) * len(t)
            before = sparse.csr_array((*entries, rows), (len(ends), len(totals))) @ totals
            counts[row] = np.diff(before, axis=0).T.ravel()
            continue
        for spike, near in close_pairs(times, start - grid.slack, stop - grid.slack):
            np.add.at(counts[row], cells[near] + grid.locate(times[near] - t[spike]), 1)
    return counts.reshape(len(references), len(targets), -1), exposure
