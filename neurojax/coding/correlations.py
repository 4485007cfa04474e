"""Signal and noise correlations, from trials or from a model."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from neurojax.coding import stimuli
from neurojax.coding.code import Code
from neurojax.coding.encoding import code_of
from neurojax.coding.trials import Repeats, Table
from neurojax.data.checks import is_traced
from neurojax.data.recording import Recording
from neurojax.data.windows import Windows
from neurojax.describe.grids import as_width, check_size, ratio
from neurojax.fitting.device import exact_unless_traced
from neurojax.fitting.result import Fit

Matrix = Float[np.ndarray, "neuron neuron"]
_BLOCK = 2**21  # responses of a long recording at once


def noise_correlation(responses: Any, labels: Any = None, *, zscore: bool = False) -> Matrix:
    """Of the responses about their condition's mean. NaN for a neuron that never varies.

    Args:
        responses: `(trial, neuron)`; `(repeat, neuron)` arrays, one a condition; a `Recording`,
            whose epochs are the trials; or trials from `describe.align`.
        labels: A label or a vector for each trial, or the name of a signal. With none, all trials
            are of one condition.
        zscore: Give each condition's residuals unit variance first. That suits variances that
            differ much between conditions, but shrinks the result if repeats are few.
    """
    trials = Repeats.of(responses, labels)
    n, _, residuals = trials.centred()
    if zscore:
        spread = np.sqrt(ratio(trials.sums(np.nan_to_num(residuals) ** 2), n - 1))
        residuals = residuals / np.where(spread > 0, spread, np.inf)[trials.groups]
    return _correlate([residuals])


def signal_correlation(responses: Any, labels: Any = None, *, corrected: bool = True) -> Matrix:
    """Of the mean responses across conditions, which all count alike.

    The means of a few repeats share the noise of those trials. If `corrected`, its covariance is
    taken out, and a neuron whose means then vary no more than noise explains gets NaN.
    """
    trials = Repeats.of(responses, labels)
    if len(trials.conditions) < 2:
        raise ValueError("A signal correlation needs labels, of two or more conditions.")
    n, means, residuals = trials.centred()
    covariance = _products(_about(means, means.mean(axis=0), np)) / (len(n) - 1)
    if corrected:
        # The noise of a condition with one trial is taken to be that of the others, pooled.
        pooled = ratio((n == 1).sum(axis=0), (n - 1).clip(0).sum(axis=0))
        weights = 1 / (n * (n - 1)).clip(1) + pooled
        covariance -= _products(np.nan_to_num(residuals) * np.sqrt(weights)[trials.groups]) / len(n)
    return _normalized(covariance, np)


def residual_correlation(fit: Fit, rec: Recording | None = None, *, window: float | str) -> Matrix:
    """The noise correlation that a fit leaves: of the responses less its predictions.

    They are summed over `window` seconds, or a `"trial"`. Each epoch starts a window. Correlations
    grow with the window, up to the time over which the noise is shared.
    """
    if not isinstance(fit, Fit):
        raise TypeError(f"Pass a result of nj.fit; got {type(fit).__name__}.")
    fit.check(rec := fit.recording if rec is None else rec)
    if isinstance(window, str):
        starts = Windows.of(rec, window).start - rec.span.start
    else:
        seconds = as_width(replace(rec, exact=None), window, "window")
        starts = rec.window_starts(round(seconds / rec.dt))
    edges = np.append(starts, rec.n_bins)
    step = max(_BLOCK // (np.diff(edges).max() * rec.n_neurons), 1)

    def blocks() -> Iterator[Table]:
        for first in range(0, len(edges) - 1, step):
            cuts = edges[first : first + step + 1]
            part = (
                rec if len(cuts) == len(edges) else replace(rec, span=rec.span[cuts[0] : cuts[-1]])
            )
            yield np.add.reduceat(part.responses - fit.predict(part), cuts[:-1] - cuts[0])

    correlation, silent = _correlate(blocks(), centre=True), rec.spike_counts == 0
    silent &= fit.model.family.counts or rec.store.greatest() == 0
    return np.where(silent | silent[:, None], np.nan, correlation)


@exact_unless_traced
def tuning_correlation(
    model: Any, at: Any = None, *, signal: Any = None, prior: Any = None
) -> Matrix:
    """A model's signal correlation: that of its tuning curves over some stimuli.

    `prior` has a weight for each stimulus, or is a JAX function of one. The default is flat.
    """
    code = code_of(model, signal)
    points, shape = stimuli.read(code, at)
    prior, n = stimuli.as_prior(prior, points, shape), stimuli.noise_shape(code, points)[0]
    check_size("Take fewer stimuli or neurons.", rows=max(len(points), n), neurons=n)
    means = stimuli.moments(Code(code.tuning), points)[0]
    stimuli.check(abs(means) < np.inf, points)
    xp = jnp if is_traced((means, prior)) else np
    centred = _about(xp.asarray(means), prior @ xp.asarray(means), xp)
    return _normalized((centred.T * prior) @ centred, xp)


def _about(values: Any, mean: Any, xp: Any) -> Any:
    """Less the mean, with no rounding error left in a constant column."""
    return xp.where((values == values[0]).all(axis=0), 0, values - mean)


def _products(rows: Table) -> Matrix:
    check_size(
        "If these are (neuron, trial), transpose them.", rows=rows.shape[1], columns=rows.shape[1]
    )
    return rows.T @ rows


def _normalized(covariance: Any, xp: Any) -> Any:
    varies = xp.diag(covariance) > 0
    deviation = xp.sqrt(xp.where(varies, xp.diag(covariance), 1))
    correlation = (covariance / deviation / deviation[:, None]).clip(-1, 1)
    return xp.where(varies & varies[:, None], correlation, np.nan)


def _correlate(blocks: Iterable[Table], centre: bool = False) -> Matrix:
    """Each pair over the rows in which both were observed."""
    sums: list[Any] = [0.0] * 4
    for block in blocks:
        seen, rows = ~np.isnan(block), np.nan_to_num(block)
        # One column of `seen` serves for all, unless neurons were observed apart.
        seen = (seen[:, :1] if (seen == seen[:, :1]).all() else seen).astype(float)
        terms = _products(rows), (rows**2).T @ seen, rows.T @ seen, seen.T @ seen
        sums = [total + term for total, term in zip(sums, terms, strict=True)]
    products, squares, totals, n = sums
    if centre:
        products, squares = products - ratio(totals * totals.T, n), squares - ratio(totals**2, n)
    return ratio(products, np.sqrt((squares * squares.T).clip(0))).clip(-1, 1)
