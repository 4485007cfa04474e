"""The peristimulus time histogram, and the choice of its bin width."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from neurojax.data.recording import Recording
from neurojax.describe.grids import Grid, as_width, check_size, ratio, step_of
from neurojax.describe.trials import Trials
from neurojax.tabular import axis, labelled, tabular

_ROUND = np.unique(np.outer(10 ** np.arange(9), [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8]).astype(np.int64))
_FINEST = 4000  # the most bins that a chosen width may give
_OFFSETS = 8


@tabular("rate", "standard_error", "counts", "n_trials")
class PSTH(NamedTuple):
    """Rates around an event. There is a condition axis only if `by=` was given.

    Attributes:
        rate: In Hz: the spikes over the time observed. NaN where there was none.
        standard_error: From the spread across trials. NaN with fewer than two.
        n_trials: Those that were observed in any of the bin.
        times: The bins' centres, in seconds from the event.
        conditions: The labels, `(condition,)`.
        edges: Seconds from the event: multiples of `width`, and the window's ends.
    """

    rate: Float[np.ndarray, "neuron *condition bin"]
    standard_error: Float[np.ndarray, "neuron *condition bin"]
    counts: Int[np.ndarray, "neuron *condition bin"]
    n_trials: Int[np.ndarray, "neuron *condition bin"]
    times: Float[np.ndarray, " bin"]
    edges: Float[np.ndarray, " bin+1"]
    width: float
    conditions: np.ndarray | None


@tabular("costs", "best")
class WidthCosts(NamedTuple):
    """How well each bin width serves a PSTH. Widths are in seconds.

    Attributes:
        width: The best for the population: the least sum of the costs, each over its mean rate.
        best: Each neuron's best. NaN with fewer than two spikes.
        costs: In Hz²: the mean squared error of the rate, less a constant of each neuron's.
    """

    width: float
    best: Float[np.ndarray, " neuron"]
    widths: Float[np.ndarray, " width"]
    costs: Float[np.ndarray, "neuron width"]


def psth(trials: Trials | Recording, width: float | None = None, *, by: Any = None) -> PSTH:
    """The rate in bins of time from the event, averaged over trials.

    Args:
        trials: From `align`; or a recording, whose epochs are then the trials.
        width: In seconds. The default is `psth_width`'s.
        by: A label for each trial, or the name of a signal, which is read at the event.
    """
    trials = Trials.of(trials)
    rec, (conditions, index, n) = trials.recording, trials.conditions(by)
    width = psth_width(trials, by=by).width if width is None else as_width(rec, width, "width")
    if width > np.ptp(trials.window) + trials.slack:
        raise ValueError(f"width={width:g} is longer than the trials. Give it in seconds.")
    grid = Grid.over(*trials.window, width, trials.slack)
    check_size("Take a larger width.", trials=len(trials), bins=grid.size)
    check_size("Take a larger width.", neurons=rec.n_neurons, conditions=n, bins=grid.size)
    pool = sparse.csr_array(
        (np.ones(len(trials)), (index, range(len(trials)))), (n + 1, len(index))
    )
    rate, error = np.empty((2, rec.n_neurons, n + 1, grid.size))
    counts, n_trials = np.empty((2, *rate.shape), dtype=np.int64)
    for neurons, pieces in trials.observed():
        seen = grid.exposure(pieces.start, pieces.stop, pieces.trials, len(trials))
        time, time_squared, k = pool @ seen, pool @ seen**2, pool @ (seen > 0)
        for some in trials.batches(neurons, len(trials) + k.size):
            each, times = trials.gather(some, pieces)
            member = np.arange(len(some)).repeat(len(pieces.trials)).repeat(each)
            rows = np.tile(pieces.trials, len(some)).repeat(each)
            columns = grid.locate(times - trials.events[rows])
            places = (member * len(trials) + rows) * grid.size + columns
            runs = np.diff(np.flatnonzero(np.diff(places, prepend=-1, append=-1)))
            cells = (member * (n + 1) + index[rows]) * grid.size + columns
            total, squares, cross = (
                np.bincount(cells, weights, len(some) * k.size).reshape(-1, *k.shape)
                for weights in (None, np.repeat(runs, runs), seen[rows, columns])
            )
            # A ratio's error, from the sum over trials of (count - rate * time)².
            mean = ratio(total, time)
            spread = (squares - 2 * mean * cross + mean**2 * time_squared).clip(0)
            rate[some], error[some] = mean, ratio(np.sqrt(ratio(spread * k, k - 1)), time)
            counts[some], n_trials[some] = total, k
    edges, kept = grid.edges.clip(*trials.window), np.s_[:, 0] if by is None else np.s_[:, :n]
    centres = (edges[1:] + edges[:-1]) / 2
    result = PSTH(
        rate[kept], error[kept], counts[kept], n_trials[kept], centres, edges, width, conditions
    )
    return labelled(result, rec.units, axis("condition", conditions), {"time": centres})


def psth_width(trials: Trials | Recording, *, by: Any = None) -> WidthCosts:
    """Shimazaki and Shinomoto's cost of round bin widths, averaged over offsets of the bins.

    With `k` spikes in the `e` seconds that all trials spend in a bin, the cost is
    `sum((2k - k²) / e) / sum(e)` plus the squared mean rate. For equal trials that is their
    `(2 mean(k) - var(k)) / e²`.
    """
    trials = Trials.of(trials)
    rec, (_, index, n) = trials.recording, trials.conditions(by)
    step = min(rec.dt, 0.001)
    step = max(step, step_of(rec, step))
    step *= _ROUND[np.searchsorted(_ROUND, np.ptp(trials.window) / step / _FINEST)]
    grid = Grid.over(*trials.window, step, trials.slack)
    check_size("Give width=.", neurons=rec.n_neurons, conditions=n, bins=grid.size)
    multiples = _ROUND[: np.searchsorted(_ROUND, max(grid.size / 2, 1), "right")]
    costs, (rates, totals) = np.zeros((rec.n_neurons, len(multiples))), np.zeros((2, rec.n_neurons))
    for neurons, pieces in trials.observed():
        rows = index[pieces.trials]
        # Running sums over the finest bins: the spikes of each neuron, then the time observed.
        sums = np.zeros((grid.size + 1, n + 1, len(neurons) + 1))
        sums[1:, :, -1] = grid.exposure(pieces.start, pieces.stop, rows, n + 1).T
        for column, neuron in enumerate(neurons):
            piece, times = trials.spikes(neuron, pieces)
            cells = grid.locate(times) * (n + 1) + rows[piece]
            sums[1:, :, column] = np.bincount(cells, None, grid.size * (n + 1)).reshape(-1, n + 1)
        sums = np.cumsum(sums[:, :n], axis=0)
        totals[neurons], time = sums[-1, :, :-1].sum(axis=0), sums[-1, :, -1].sum()
        rates[neurons] = ratio(totals[neurons], time)
        for column, m in enumerate(multiples):
            offsets = np.unique(np.arange(_OFFSETS) * m // _OFFSETS)
            cuts = (offsets[:, None] + np.arange(-m, grid.size + m, m)).clip(0, grid.size)
            binned = np.diff(sums[cuts], axis=1).reshape(-1, len(neurons) + 1)
            k, weights = binned[:, :-1], np.nan_to_num(ratio(1, binned[:, -1]))
            cost = ratio(weights @ (k * (2 - k)), len(offsets) * time)
            costs[neurons, column] = cost + rates[neurons] ** 2
    widths, active = multiples * step, totals > 1
    shared = (costs[active] / rates[active, None]).sum(axis=0).argmin() if active.any() else -1
    best = np.where(active, widths[costs.argmin(axis=1)], np.nan)
    result = WidthCosts(float(widths[shared]), best, widths, costs)
    return labelled(result, rec.units, {"width": widths})
