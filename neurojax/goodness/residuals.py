"""Residuals of each kind, bin by bin or summed over windows."""

from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from neurojax.core import links
from neurojax.data.arrays import whole_number
from neurojax.data.binning import bins_in
from neurojax.data.recording import Recording
from neurojax.fitting import evaluation
from neurojax.fitting.device import elementwise
from neurojax.fitting.result import Fit
from neurojax.goodness.rescaled import uniforms
from neurojax.model.families import Family
from neurojax.model.problem import Problem
from neurojax.tabular import labelled, tabular

Kind = Literal["pearson", "point_process", "deviance", "quantile"]
Values = Float[np.ndarray, "time neuron"]
_BLOCK = 2**16


@tabular("values")
class Residuals(NamedTuple):
    """What a model leaves unexplained.

    Attributes:
        times: The centres of the bins or windows, in seconds.
        values: In the response's units for `"point_process"`, and otherwise unit-free. NaN where
            nothing was scored.
    """

    times: Float[np.ndarray, " time"]
    values: Values


def residuals(
    fit: Fit,
    rec: Recording | None = None,
    kind: Kind = "pearson",
    *,
    window: float | None = None,
    seed: int = 0,
) -> Residuals:
    """What the model leaves unexplained. With no `window`, rows match `rec.responses`.

    Args:
        kind: `"point_process"` is the response less what was expected, and `"pearson"` is that
            over its standard deviation. The squares of `"deviance"` residuals add up to the
            deviance. `"quantile"` residuals are standard normal under the true model.
        window: For the first two kinds, the seconds to sum over. Each epoch starts a window.
        seed: Of the place within its step of the distribution that a count takes, for `"quantile"`.
    """
    if not isinstance(fit, Fit):
        raise TypeError(f"Pass a result of nj.fit; got {type(fit).__name__}.")
    if kind not in get_args(Kind):
        raise ValueError(f"kind must be one of {get_args(Kind)}; got {kind!r}.")
    problem, rec, family = fit.bind(rec), fit.recording if rec is None else rec, fit.model.family
    if kind not in get_args(Kind)[:2] and (window is not None or problem.segments):
        raise ValueError(
            f'Over windows, or for a renewal model, kind is "point_process" or "pearson"; got '
            f"{kind!r}. A renewal model's quantiles are its rescaled intervals: see time_rescaling."
        )
    starts = np.arange(rec.n_bins) if window is None else rec.window_starts(bins_in(window, rec.dt))
    means = evaluation.predict(problem, fit.params, fit.solution.fitted)
    attempts = rec.signal(name).reshape(-1, 1) if (name := family.attempts_signal) else None
    extra = {name: fit.params[name] for name in family.extra_parameters}
    given = None  # a renewal model's expected counts, or the draws for quantiles
    if problem.segments is not None:
        given = _compensator(problem, fit, np.nan_to_num(means + 0 * rec.responses), starts)
    elif kind == "quantile" and family.counts:
        edges, counts = np.arange(rec.n_neurons + 1) * rec.n_bins, rec.responses.T.ravel()
        given = uniforms(counts, edges, whole_number(seed, "seed")).reshape(rec.n_neurons, -1).T

    edges = np.append(starts, rec.n_bins)
    values = means if window is None else np.empty((len(starts), rec.n_neurons))  # block by block
    step = max(_BLOCK * len(starts) // means.size, 1)
    for first in range(0, len(starts), step):
        cuts, windows = edges[first : first + step + 1], np.s_[first : first + step]
        bins, part = np.s_[cuts[0] : cuts[-1]], replace(rec, span=rec.span[cuts[0] : cuts[-1]])
        block = _Block(part.responses, means[bins], None if attempts is None else attempts[bins])
        inputs = family, extra, cuts[:-1] - cuts[0], None if given is None else given[windows]
        values[windows] = block.residuals(kind, *inputs)
    times = np.add.reduceat(rec.times, starts) / np.diff(edges)
    return labelled(Residuals(times, values), {"time": times}, rec.units)


class _Block(NamedTuple):
    """Some bins, so few that the work on them stays in the cache."""

    response: Values
    mean: Values
    attempts: Any

    def residuals(
        self, kind: Kind, family: Family, extra: Any, starts: np.ndarray, given: Any
    ) -> Values:
        """For the windows at `starts`."""
        scored = ~np.isnan(self.mean + self.response)
        response, mean = np.where(scored, self.response, 0), np.where(scored, self.mean, 0)

        def summed(values: np.ndarray) -> np.ndarray:
            return values if len(starts) == len(values) else np.add.reduceat(values, starts)

        if kind == "deviance":
            unlinked = family.with_link(links.identity)
            values = elementwise(_deviance, unlinked, mean, response, self.attempts, extra)
        elif kind == "quantile" and family.counts:
            values = _quantiles(response, mean, family.dispersion(self.attempts, extra), given)
        else:
            values = summed(response) - (summed(mean) if given is None else given)
            if kind != "point_process":  # a renewal model's variance is, on average, its rate
                variance = summed(family.variance(mean, self.attempts, extra) * scored)
                values /= np.sqrt(variance.clip(1e-300))
        return np.where(summed(scored), values, np.nan)


def _deviance(family: Family, mean: Array, response: Array, attempts: Any, extra: Any) -> Array:
    n = jnp.maximum(family.attempts(attempts), 1.0)
    perfect, fitted = (
        family.kernel(at / n, response, attempts, **extra) for at in (response, mean)
    )
    return jnp.sign(response - mean) * jnp.sqrt(2 * jnp.maximum(perfect - fitted, 0))


def _quantiles(counts: Values, mean: Values, dispersion: Any, share: Values) -> Values:
    """Dunn and Smyth's, a `share` of the way through each count's step, from the nearer tail."""
    a = np.broadcast_to(0.0 if dispersion is None else dispersion, mean.shape)

    def tails(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chances of fewer than `y`, and of `y` or more."""
        fewer, more = np.zeros_like(mean), np.ones_like(mean)
        if (at := (y > 0) & (a == 0)).any():
            fewer[at], more[at] = (
                f(y[at], mean[at]) for f in (special.gammaincc, special.gammainc)
            )
        if (at := (y > 0) & (a != 0)).any():
            spread = a[at] * mean[at]
            others = np.where(spread < 0, np.round(-1 / a[at]) - y[at] + 1, 1 / np.abs(a[at]))
            chance = np.where(spread < 0, np.minimum(-spread, 1), spread / (1 + np.abs(spread)))
            more[at] = np.where(others > 0, special.betainc(y[at], others, chance), 0)
            fewer[at] = np.where(others > 0, special.betainc(others, y[at], 1 - chance), 1)
        return fewer, more

    below, above = (
        low + share * (high - low)
        for low, high in zip(tails(counts), tails(counts + 1), strict=True)
    )
    return np.sign(above - below) * special.ndtri(np.minimum(below, above).clip(1e-300))


def _compensator(problem: Problem, fit: Fit, rates: Values, starts: np.ndarray) -> Values:
    """The integral over each window of a renewal model's conditional intensity."""
    law, _, intervals = evaluation.rescaled_intervals(problem, fit.params)
    train, edges = intervals
    segments: Any = problem.segments
    opened, last = intervals.opened, np.append(starts[1:], len(rates)) - 1
    expected = np.zeros((len(starts), rates.shape[1]))
    for neuron, (first, stop) in enumerate(pairwise(edges)):
        own, lengths = (
            jax.tree.map(lambda values, n=neuron: values[n], law),
            train.lengths[first:stop],
        )
        knots = np.searchsorted(segments.rows[first:stop], np.asarray(problem.rows)[last], "right")
        ages = np.cumsum(rates[:, neuron])[last] - np.r_[0, 0, np.cumsum(lengths)][knots]
        flags = np.append(True, opened[first:stop])
        done = np.cumsum(elementwise(type(law).log_open, own, np.append(0, lengths), flags))
        total = np.append(0, done)[knots] + elementwise(type(law).log_open, own, ages, flags[knots])
        expected[:, neuron] = -np.diff(total, prepend=0)
    return expected
