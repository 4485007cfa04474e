"""How irregular spike trains are: their intervals, and the Fano factors of their counts."""

from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import special

from neurojax.data.arrays import as_seconds
from neurojax.data.binning import whole_bins
from neurojax.data.recording import Recording
from neurojax.describe.grids import (
    DRIFT,
    LONG,
    as_bins,
    as_width,
    check_reach,
    check_size,
    doubt_unit,
    ratio,
    rounding,
    step_of,
)
from neurojax.describe.trains import trains_of
from neurojax.describe.trials import Pieces, Trials, as_recording
from neurojax.messages import listing, warn
from neurojax.tabular import axis, labelled, tabular

_LEAST_KEPT = 0.75  # of the observed time, below which a Fano factor warns


@tabular("counts", "density", "n_intervals", "cv", "cv2")
class IntervalHistogram(NamedTuple):
    """The distribution of each neuron's complete intervals.

    Attributes:
        edges: In seconds.
        density: Per second, as a share of all `n_intervals`, even those beyond the edges.
        cv: The sample standard deviation over the mean. NaN with fewer than two intervals, and
            like `cv2` for the neurons in `rec.unresolved`.
        cv2: The mean of `2 |b - a| / (b + a)` over adjacent intervals, which slow drift spares.
    """

    edges: Float[np.ndarray, " bin+1"]
    counts: Int[np.ndarray, "neuron bin"]
    density: Float[np.ndarray, "neuron bin"]
    n_intervals: Int[np.ndarray, " neuron"]
    cv: Float[np.ndarray, " neuron"]
    cv2: Float[np.ndarray, " neuron"]


@tabular("fano", "lower", "upper", "mean", "variance", "n_windows")
class FanoFactor(NamedTuple):
    """The variance of counts over their mean. The axes after the first are there if asked for.

    Attributes:
        fano: NaN with fewer than two spikes or two windows.
        lower: With `upper`, the range that holds 95% of the factors of Poisson counts.
        n_windows: The counts that went into each.
        width: The length of each, in seconds.
    """

    fano: Float[np.ndarray, "neuron *condition_width"]
    lower: Float[np.ndarray, "neuron *condition_width"]
    upper: Float[np.ndarray, "neuron *condition_width"]
    mean: Float[np.ndarray, "neuron *condition_width"]
    variance: Float[np.ndarray, "neuron *condition_width"]
    n_windows: Int[np.ndarray, "neuron *condition_width"]
    width: Float[np.ndarray, " *width"]
    conditions: np.ndarray | None


def gaps_of(rec: Recording) -> list[Float[np.ndarray, " gap"]]:
    """The time from each spike to the neuron's next; NaN if that is in another stretch."""
    gaps = []
    for train in trains_of(rec):
        gaps.append(train.times[1:] - train.times[:-1])
        firsts = train.bins.searchsorted(train.first)
        gaps[-1][firsts[(firsts > 0) & (firsts < len(train.bins))] - 1] = np.nan
    return gaps


def intervals(rec: Recording | Trials) -> list[Float[np.ndarray, " interval"]]:
    """Each neuron's intervals in seconds, in order. None crosses an epoch's edge or a gap."""
    return [gaps[~np.isnan(gaps)] for gaps in gaps_of(as_recording(rec))]


def interval_histogram(rec: Recording | Trials, bins: int | ArrayLike = 50) -> IntervalHistogram:
    """Histograms of `intervals`, with their coefficients of variation.

    Args:
        bins: Edges in seconds; or a number of equal bins, from zero to the 99th percentile of all
            intervals, or to ten times their median if that is less.
    """
    rec = as_recording(rec)
    gaps = gaps_of(rec)
    edges, counts, n = count_intervals(rec, gaps, bins)
    below = counts[:, 0].sum() if edges[0] <= 0 else 0
    crowded = max(below, n.sum() - counts.sum()) > n.sum() / 2
    if np.ndim(bins) and edges[-1] >= 2 * LONG and len(edges) > 2 and crowded:
        doubt_unit("bins", edges[-1], "but most intervals are in the first bin or in none")
    if rec.unresolved.any():
        warn(
            f"cv and cv2 are NaN for units {listing(compress(rec.unit_ids, rec.unresolved))}: many "
            f"of their intervals are at most the {rec.resolution:g} s to which spikes are "
            "timed. Give finer spike times, or use fano_factor."
        )
    cv, cv2 = np.full((2, rec.n_neurons), np.nan)
    with np.errstate(invalid="ignore"):  # duplicate spike times give 0 / 0
        for neuron in np.flatnonzero((n > 1) & ~rec.unresolved):
            g = gaps[neuron]
            whole, local = g[~np.isnan(g)], np.abs(g[1:] - g[:-1]) / (g[1:] + g[:-1])
            local, mean = local[~np.isnan(local)], whole.sum() / n[neuron]
            cv[neuron] = np.sqrt(np.square(whole - mean).sum() / (n[neuron] - 1)) / mean
            cv2[neuron] = 2 * local.sum() / len(local)
    result = IntervalHistogram(edges, counts, interval_densities(edges, counts, n), n, cv, cv2)
    return labelled(result, rec.units, {"start": edges[:-1], "stop": edges[1:]})


def count_intervals(
    rec: Recording, gaps: list[np.ndarray], bins: int | ArrayLike
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From `gaps_of(rec)`: the edges, and each neuron's counts and number of intervals."""
    edges, slack = as_bins(bins), rounding(rec.bins.epochs)
    size = edges if isinstance(edges, int) else len(edges) - 1
    check_size("Take fewer bins.", neurons=rec.n_neurons, bins=size)
    ordered = [np.sort(g)[: np.count_nonzero(g == g)] for g in gaps]
    n = np.array(list(map(len, ordered)))
    if isinstance(edges, int):
        every = n.sum() // 100_000 + 1  # a sample of them finds the quantiles well enough
        sample = np.concatenate([g[::-every] for g in ordered])
        reach = (np.quantile(sample, [0.5, 0.99]) * [10, 1]).min() if sample.size else 0
        width = reach * (1 + 1e-6) / size or rec.dt
        if width > rec.dt:
            width = whole_bins(width, rec.dt) * rec.dt
        if step := step_of(rec, width):
            width, slack = whole_bins(width, step) * step, max(slack, DRIFT * step)
        edges = np.arange(size + 1) * width
    else:
        check_reach(rec, edges[1], "The first of the bins")
    counts = np.diff([np.searchsorted(g, edges - slack) for g in ordered])
    return edges, counts, n


def interval_densities(edges: np.ndarray, counts: np.ndarray, n: np.ndarray) -> np.ndarray:
    """Per second, from the results of `count_intervals`."""
    return ratio(counts, n[:, None] * np.diff(edges))


def fano_factor(
    trials: Trials | Recording, width: ArrayLike | None = None, *, by: Any = None, ddof: int = 0
) -> FanoFactor:
    """The Fano factor of spike counts, across trials or across windows.

    Args:
        trials: From `align`; or a recording, whose epochs are then the trials.
        width: In seconds, or a list of widths. Whole windows tile each trial, and are pooled. The
            default is one count a trial; for epochs, over the length that keeps the most data.
        by: A label for each trial, or the name of a signal, which is read at the event.
        ddof: The variance divides by the number of counts less this.
    """
    epochs, trials = isinstance(trials, Recording), Trials.of(trials)
    rec, (conditions, index, n) = trials.recording, trials.conditions(by)
    length, slack = trials.window[1] - trials.window[0], trials.slack
    if width is None:
        if len(trials) < 2:
            raise ValueError("There is one trial. Pass width=, in seconds, or the result of align.")
        widths = np.array([_best_length(trials) if epochs else length])
    else:
        widths = np.array([as_width(rec, each, "width") for each in as_seconds(width).ravel()])
    if not widths.size or widths.max() > length + slack:
        raise ValueError(f"width must be in seconds, and fit in {length:g} s; got {widths}.")
    number, total, squares = np.zeros((3, rec.n_neurons, n + 1, len(widths)))
    observed = np.zeros(n + 1)
    for neurons, pieces in trials.observed():
        rows = index[pieces.trials]
        observed += len(neurons) * np.bincount(rows, pieces.stop - pieces.start, n + 1)
        for column, seconds in enumerate(widths):
            whole = np.floor((pieces.stop - pieces.start + slack) / seconds)
            if width is None:
                whole = whole.clip(max=1) * (pieces.start <= trials.window[0] + slack)
            number[neurons, :, column] = np.bincount(rows, whole, n + 1)
            tiled = pieces._replace(stop=pieces.start + whole * seconds)
            for some in trials.batches(neurons, len(rows)):
                cells = (np.arange(len(some))[:, None] * (n + 1) + rows).ravel()
                sums = _in_windows(trials, some, tiled, seconds)
                for into, each in zip((total, squares), sums, strict=True):
                    pooled = np.bincount(cells, each, len(some) * (n + 1))
                    into[some, :, column] = pooled.reshape(len(some), -1)
    kept = np.fmin.reduce(ratio(number.sum(axis=0) * widths, observed[:, None])[:n], axis=0)
    if (short := kept < _LEAST_KEPT if width is None else kept == 0).any():
        warn(
            f"Wholly observed windows of {widths[short][0]:g} s hold {kept[short][0]:.0%} of the "
            f"observed time{'' if by is None else ' of one condition'}; the rest is left out. "
            "Align to a window that fits in the epochs, or pass a shorter width=."
        )
    given = () if width is None else np.shape(width)
    shape = (rec.n_neurons, *([] if by is None else [n]), *given)
    number, total, squares = (each[:, :n].reshape(shape) for each in (number, total, squares))
    mean = ratio(total, number)
    variance = ratio((squares - total * mean).clip(0), (number - ddof) * (number > 1))
    lower, upper = (ratio(special.chdtri(number - 1, p), number - ddof) for p in (0.975, 0.025))
    fano, widths = ratio(variance, mean * (total > 1)), widths.reshape(given)
    result = FanoFactor(fano, lower, upper, mean, variance, number.astype(int), widths, conditions)
    by_width = {"width": widths} if len(given) == 1 else None
    return labelled(result, rec.units, axis("condition", conditions), by_width)


def _in_windows(
    trials: Trials, neurons: list[int], pieces: Pieces, seconds: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each neuron and piece: the sum of the counts in its windows, and of their squares."""
    counts, times = trials.gather(neurons, pieces)
    starts = trials.events[pieces.trials] + (pieces.start - trials.slack)
    times -= np.concatenate([starts] * len(neurons)).repeat(counts)
    window, ends = np.divide(times, seconds, out=times).astype(np.int64), counts.cumsum()
    opens = np.ones(len(times) + 1, dtype=bool)
    np.not_equal(window[1:], window[:-1], out=opens[1:-1])
    opens[ends] = True
    firsts = opens.nonzero()[0]
    running = np.concatenate([[0], np.square(firsts[1:] - firsts[:-1]).cumsum()])
    return counts, running[firsts.searchsorted(ends)] - running[firsts.searchsorted(ends - counts)]


def _best_length(trials: Trials) -> float:
    """Of epochs as trials: the one that keeps the most data, in two or more that are so long."""
    rec = trials.recording
    uncut = trials.anchors == rec.bins.edges[rec.bins.epoch_of(trials.anchors)]
    lengths = np.sort(np.diff(rec.epochs).ravel()[uncut] / rec.dt).round()[::-1]
    kept = lengths * np.arange(1, len(lengths) + 1)
    kept[0] = 0
    return lengths[kept.argmax()] * rec.dt
