"""How irregular spike trains are: their intervals, and the Fano factors of their counts."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import special

from neurojax.data.arrays import as_seconds
from neurojax.data.binning import whole_bins
from neurojax.data.recording import Recording
from neurojax.describe.grids import as_bins, as_width, check_reach, check_size, ratio, rounding
from neurojax.describe.trains import epoch_of, trains_of
from neurojax.describe.trials import Trials


class IntervalHistogram(NamedTuple):
    """The distribution of each neuron's complete intervals.

    Attributes:
        density: Per second, as a share of all `n_intervals`, even those beyond the edges.
        cv: The sample standard deviation over the mean. NaN with fewer than two intervals.
        cv2: The mean of `2 |b - a| / (b + a)` over adjacent intervals, which slow drift spares.
    """

    edges: Float[np.ndarray, " bin+1"]
    counts: Int[np.ndarray, "neuron bin"]
    density: Float[np.ndarray, "neuron bin"]
    n_intervals: Int[np.ndarray, " neuron"]
    cv: Float[np.ndarray, " neuron"]
    cv2: Float[np.ndarray, " neuron"]


class FanoFactor(NamedTuple):
    """The variance of counts over their mean. The axes after the first are there if asked for.

    Attributes:
        fano: NaN with fewer than two spikes or two windows.
        lower: With `upper`, the range that holds 95% of the factors of Poisson counts.
        n_windows: The counts that went into each.
        window: The length of each, in seconds.
    """

    fano: Float[np.ndarray, "neuron *condition_width"]
    lower: Float[np.ndarray, "neuron *condition_width"]
    upper: Float[np.ndarray, "neuron *condition_width"]
    mean: Float[np.ndarray, "neuron *condition_width"]
    variance: Float[np.ndarray, "neuron *condition_width"]
    n_windows: Int[np.ndarray, "neuron *condition_width"]
    window: Float[np.ndarray, " *width"]
    conditions: np.ndarray | None


def _gaps(rec: Recording) -> list[Float[np.ndarray, " gap"]]:
    """The time from each spike to the neuron's next; NaN if that is in another stretch."""
    gaps = []
    for train in trains_of(rec):
        gaps.append(np.diff(train.times))
        firsts = np.searchsorted(train.bins, train.first)
        gaps[-1][firsts[(firsts > 0) & (firsts < len(train.bins))] - 1] = np.nan
    return gaps


def intervals(rec: Recording) -> list[Float[np.ndarray, " interval"]]:
    """Each neuron's intervals in seconds, in order. None crosses an epoch's edge or a gap."""
    return [gaps[~np.isnan(gaps)] for gaps in _gaps(rec)]


def interval_histogram(rec: Recording, bins: int | ArrayLike = 50) -> IntervalHistogram:
    """Histograms of `intervals`, with their coefficients of variation.

    Args:
        bins: Edges in seconds; or a number of equal bins, from zero to the 99th percentile of all
            intervals, or to ten times their median if that is less.
    """
    edges, gaps = as_bins(bins), _gaps(rec)
    size = edges if isinstance(edges, int) else len(edges) - 1
    check_size("Take fewer bins.", neurons=rec.n_neurons, bins=size)
    ordered = [np.sort(g)[: np.count_nonzero(g == g)] for g in gaps]
    n = np.array(list(map(len, ordered)))
    if isinstance(edges, int):
        every = n.sum() // 100_000 + 1  # a sample of them finds the quantiles well enough
        sample = np.concatenate([g[::-every] for g in ordered])
        reach = (np.quantile(sample, [0.5, 0.99]) * [10, 1]).min() if sample.size else 0
        width = reach * (1 + 1e-6) / size or rec.dt
        if rec.exact is None or width > rec.dt:
            width = whole_bins(width, rec.dt) * rec.dt
        edges = np.arange(size + 1) * width
    else:
        check_reach(rec, edges[1], "The first of the bins")
    lowered = edges - rounding(rec.bins.epochs)
    counts = np.diff([np.searchsorted(g, lowered) for g in ordered])
    cv, cv2 = np.full((2, rec.n_neurons), np.nan)
    with np.errstate(invalid="ignore"):  # duplicate spike times give 0 / 0
        for neuron in np.flatnonzero(n > 1):
            g, centred = gaps[neuron], ordered[neuron] - (mean := ordered[neuron].sum() / n[neuron])
            local = np.abs(g[1:] - g[:-1]) / (g[1:] + g[:-1])
            local = local[~np.isnan(local)]
            cv[neuron] = np.sqrt(np.square(centred).sum() / (n[neuron] - 1)) / mean
            cv2[neuron] = 2 * local.sum() / len(local)
    return IntervalHistogram(edges, counts, ratio(counts, n[:, None] * np.diff(edges)), n, cv, cv2)


def fano_factor(
    trials: Trials | Recording, window: ArrayLike | None = None, *, by: Any = None, ddof: int = 0
) -> FanoFactor:
    """The Fano factor of spike counts, across trials or across windows.

    Args:
        trials: From `align`; or a recording, whose epochs are then the trials.
        window: A width in seconds, or several. Whole windows tile each trial, and are pooled. The
            default is one count a trial, over the length of the shortest if they are epochs.
        by: A label for each trial, or the name of a signal, which is read at the event.
        ddof: The variance divides by the number of counts less this.
    """
    if isinstance(trials, Recording) and window is None:
        trials = Trials.of(trials)
        bins = trials.recording.bins
        shortest = bins.lengths[epoch_of(bins, trials.anchors)].min()
        trials = replace(trials, window=(0.0, shortest * bins.dt))
    trials = Trials.of(trials)
    rec, (conditions, index, n) = trials.recording, trials.conditions(by)
    length, slack = np.ptp(trials.window), trials.slack
    if window is None and len(trials) < 2:
        raise ValueError("There is one trial. Pass window=, in seconds, or the result of align.")
    given = length if window is None else as_seconds(window)
    widths = [length] if window is None else [as_width(rec, w, "window") for w in given.ravel()]
    if not widths or max(widths) > length + slack:
        raise ValueError(f"window must be in seconds, and fit in {length:g} s; got {given}.")
    number, total, squares = np.zeros((3, rec.n_neurons, n + 1, len(widths)))
    for neurons, pieces in trials.observed():
        rows = index[pieces.trials]
        whole = np.floor((pieces.stop - pieces.start + slack) / np.c_[widths])
        number[neurons] = np.transpose([np.bincount(rows, each, n + 1) for each in whole])
        for neuron in neurons:
            piece, times = trials.spikes(neuron, pieces)
            elapsed = (times - pieces.start[piece] + slack).clip(0)
            for column, width in enumerate(widths):
                place = np.floor(elapsed / width)
                first = np.flatnonzero(
                    np.diff(piece, prepend=-1) | (np.diff(place, prepend=0) != 0)
                )
                counts = np.diff(first, append=len(piece))
                counts *= place[first] < whole[column, piece[first]]
                total[neuron, :, column] = np.bincount(rows[piece[first]], counts, n + 1)
                squares[neuron, :, column] = np.bincount(rows[piece[first]], counts**2, n + 1)
    shape = (rec.n_neurons, *([] if by is None else [n]), *given.shape)
    number, total, squares = (each[:, :n].reshape(shape) for each in (number, total, squares))
    mean = ratio(total, number)
    variance = ratio((squares - total * mean).clip(0), (number - ddof) * (number > 1))
    lower, upper = (ratio(special.chdtri(number - 1, p), number - ddof) for p in (0.975, 0.025))
    fano, windows = ratio(variance, mean * (total > 1)), np.reshape(widths, given.shape)
    return FanoFactor(fano, lower, upper, mean, variance, number.astype(int), windows, conditions)
