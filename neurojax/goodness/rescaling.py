"""`time_rescaling`: whether spikes come as a model's conditional intensity says they should."""

from collections.abc import Hashable
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from neurojax.analysis.bands import Band
from neurojax.analysis.intervals import checked_level
from neurojax.data.arrays import whole_number
from neurojax.data.points import grid_step
from neurojax.data.recording import Recording
from neurojax.fitting import evaluation
from neurojax.fitting.device import Device, in_threads, quiet_blas
from neurojax.fitting.interval_fit import IntervalFit
from neurojax.fitting.result import Fit
from neurojax.goodness import kolmogorov, rescaled
from neurojax.goodness.kolmogorov import Null
from neurojax.goodness.rescaled import Rescaled
from neurojax.model.families import NegativeBinomial, Poisson
from neurojax.model.segments import Intervals
from neurojax.table import Table
from neurojax.tabular import Summary, labelled, positions, tabular, tabulate

_MOST_POINTS = 10_000
_SINGLES = (
    "\nNo bin holds two spikes, which this family expects now and then. That alone can reject a "
    "fast neuron: try Bernoulli()."
)


@tabular("values", "bound")
class Autocorrelation(NamedTuple):
    """Lags are in intervals. Each of the true model's values is within `bound` of 0 at `level`."""

    lags: Int[np.ndarray, " lag"]
    values: Float[np.ndarray, "neuron lag"]
    bound: Float[np.ndarray, " neuron"]


@dataclass(frozen=True, eq=False, repr=False)
class TimeRescaling(Summary):
    """The test of each neuron's rescaled intervals. A neuron with no interval gets NaN.

    Attributes:
        ks: The greatest distance between the intervals' distribution and the exponential one.
        intervals: Each neuron's, rescaled. Under the true model they are independent, and
            exponential with a mean of one.
        units: As for a recording.
    """

    ks: Float[np.ndarray, " neuron"]
    p_value: Float[np.ndarray, " neuron"]
    intervals: list[Float[np.ndarray, " interval"]]
    units: Table
    null: Null
    note: str = ""

    @property
    def unit_ids(self) -> list[Hashable]:
        """One for each neuron."""
        return list(self.units["unit"])

    @property
    def n_intervals(self) -> Int[np.ndarray, " neuron"]:
        """How many each neuron was tested on."""
        return np.array(list(map(len, self.intervals)))

    def only(self, units: Any) -> "TimeRescaling":
        """That of one unit or of a list of them, by id."""
        kept = positions(self.unit_ids, units)
        table = Table({name: values[kept] for name, values in self.units.items()})
        each, null = [self.intervals[n] for n in kept], Null(*(part[kept] for part in self.null))
        return TimeRescaling(self.ks[kept], self.p_value[kept], each, table, null, self.note)

    def ks_curve(self, level: float = 0.95, points: int = 200) -> Band:
        """The share of the intervals under each of the model's quantiles `x`.

        The true model's whole curve stays within the band at `level`.

        `x` is `(point,)`, and the rest `(neuron, point)`.
        """
        x = np.linspace(0, 1, whole_number(points, "points", 2, _MOST_POINTS))
        shares = [np.searchsorted(np.sort(-np.expm1(-z)), x, "right") for z in self.intervals]
        reach = self.null.critical(checked_level(level), self.n_intervals)[:, None]
        return self._band(x, shares / self._counts(), (x - reach).clip(0), (x + reach).clip(max=1))

    def qq_curve(self, level: float = 0.95, points: int = 200) -> Band:
        """The intervals' quantiles against the exponential law's, `x`. The band is pointwise.

        `x` is `(point,)`, and the rest `(neuron, point)`, all in rescaled time: expected spikes.
        """
        shares = (np.arange(whole_number(points, "points", 2, _MOST_POINTS)) + 0.5) / points
        n, ranks = self._counts(), (shares * self.n_intervals[:, None]).astype(int)
        values = [
            np.append(np.sort(z), np.nan)[r] for z, r in zip(self.intervals, ranks, strict=True)
        ]
        tails = (1 + checked_level(level) * np.array([-1, 1])) / 2
        lower, upper = (-np.log1p(-special.betaincinv(ranks + 1, n - ranks, t)) for t in tails)
        return self._band(-np.log1p(-shares), np.array(values), lower, upper)

    def autocorrelation(self, lags: int = 20, level: float = 0.95) -> Autocorrelation:
        """Of the intervals, each turned into the normal quantile of its probability."""
        values = np.full((len(self.ks), whole_number(lags, "lags", 1, _MOST_POINTS)), np.nan)
        for into, z in zip(values, self.intervals, strict=True):
            if len(z) > 2 and np.ptp(z):
                normal = -special.ndtri_exp(-z.clip(1e-15, 35))
                normal -= normal.mean()
                sums = [normal[lag:] @ normal[:-lag] for lag in range(1, min(lags + 1, len(z)))]
                into[: len(sums)] = np.divide(sums, normal @ normal + 1e-300)
        bound = special.ndtri((1 + checked_level(level)) / 2) / np.sqrt(self._counts()[:, 0])
        result = Autocorrelation(np.arange(1, lags + 1), values, bound)
        return labelled(result, self.units, {"lag": result.lags})

    def table(self) -> Table:
        """A row for each neuron: its number of intervals, and the test."""
        columns = {"intervals": self.n_intervals, "ks": self.ks, "p_value": self.p_value}
        return tabulate([self.units], columns)

    def _title(self) -> str:
        rejected, tested = np.sum(self.p_value < 0.05), np.count_nonzero(self.n_intervals)
        return f"Time rescaling rejects {rejected} of {tested} at 5%{self.note}"

    def _band(self, x: Float[np.ndarray, " point"], *curves: np.ndarray) -> Band:
        return labelled(Band(x, *curves), self.units, {"model": x})

    def _counts(self) -> Float[np.ndarray, "neuron 1"]:
        return np.where(self.n_intervals > 0, self.n_intervals, np.nan)[:, None]


def time_rescaling(
    fit: Fit | IntervalFit,
    rec: Recording | None = None,
    *,
    estimated: bool | None = None,
    seed: int = 0,
) -> TimeRescaling:
    """The Kolmogorov-Smirnov test of each neuron's rescaled intervals.

    Args:
        rec: The default is the training data.
        estimated: Whether the p-value allows for the error in the fitted parameters. By default it
            does on any part of the recording that the training data are from. On another, such as
            a simulation, it tests the parameters as they stand.
        seed: Of the spikes' places within their bins.
    """
    seed = whole_number(seed, "seed")
    if isinstance(fit, IntervalFit):
        if rec is not None:
            raise ValueError("To test on other data, fit GLM(family=Renewal(law)) with nj.fit.")
        step = grid_step(fit.intervals.all.lengths) if fit.resolution is None else fit.resolution
        jitter = step * _centred(fit.intervals, seed) if step else None
        found = rescaled.of_renewal(fit.law, fit.intervals, jitter)
        effect = -1.0 * (fit.method == "likelihood" and estimated is not False)
        return _tested(
            found,
            np.full(len(fit.unit_ids), effect),
            fit.units,
            np.isfinite(fit.law.standard[0]),
        )
    if not isinstance(fit, Fit):
        raise TypeError(f"Pass a result of nj.fit or nj.fit_intervals; got {type(fit).__name__}.")
    if not fit.model.family.counts:
        raise ValueError(
            'A Gaussian model has no spikes to rescale. Use residuals(fit, kind="quantile").'
        )
    problem, rec = fit.bind(rec), fit.recording if rec is None else rec
    if problem.segments is None:
        found = rescaled.of_counts(
            problem, fit.params, rec, seed, Device.default(fit.memory).memory
        )
    else:
        law, in_bins, intervals = evaluation.rescaled_intervals(problem, fit.params)
        steps = intervals.all.lengths / in_bins.all.lengths.clip(1e-12) * rec.resolution / rec.dt
        jitter = steps * _centred(in_bins, seed) if rec.resolution else None
        found = rescaled.of_renewal(law, intervals, jitter)
    result = _tested(found, _effects(fit, rec, estimated), rec.units, fit.solution.fitted)
    unbounded = isinstance(fit.model.family, Poisson | NegativeBinomial)
    if unbounded and rec.store.most == 1 and (result.p_value < 0.05).any():
        return replace(result, note=_SINGLES)
    return result


def _centred(intervals: Intervals, seed: int) -> Float[np.ndarray, " segment"]:
    return rescaled.uniforms(intervals.all.lengths, intervals.edges, seed) - 0.5


def _effects(fit: Fit, rec: Recording, estimated: bool | None) -> Float[np.ndarray, " neuron"]:
    """Errors in the parameters add to the statistic, but where they come of these very spikes."""
    trained, shared = fit.recording, 0.0
    if same := _same_data(rec, trained):
        both = range(max(rec.span.start, trained.span.start), min(rec.span.stop, trained.span.stop))
        shared = len(both) / rec.n_bins
    if not (same if estimated is None else estimated):
        return np.zeros(rec.n_neurons)
    ratio = (rec.spike_counts + 0.5) / (trained.spike_counts + 0.5)
    return np.maximum((1 - 2 * shared) * ratio, -1)


def _same_data(first: Recording, second: Recording) -> bool:
    a, b = first.store, second.store
    equal = (np.array_equal(getattr(a, f.name), getattr(b, f.name)) for f in fields(a))
    return a is b or (type(a) is type(b) and all(equal))


def _tested(found: Rescaled, effects: np.ndarray, units: Table, fitted: Any) -> TimeRescaling:
    each = [
        found.intervals[a:b][: b * ok]
        for (a, b), ok in zip(pairwise(found.edges), fitted, strict=True)
    ]
    cuts = np.searchsorted(found.marked, found.edges)

    def test(neuron: int) -> tuple[float, float, float]:
        if not (n := len(each[neuron])):
            return np.nan, 0.0, 1.0
        gaps = np.expm1(-np.sort(each[neuron])) + np.arange(n) / n
        some = np.s_[cuts[neuron] : cuts[neuron + 1]]
        marks = found.marks[some][np.argsort(found.intervals[found.marked[some]])]
        null = kolmogorov.null(marks, found.known[neuron] * len(marks) / n, effects[neuron])
        return max(gaps.max() + 1 / n, -gaps.min()), *null

    with quiet_blas():
        ks, offset, slope = np.transpose(in_threads(test, range(len(each))))
    null, counts = Null(offset, slope), np.array(list(map(len, each)))
    return TimeRescaling(ks, null.p_value(ks, counts), each, units, null)
