"""Classic tuning curves fitted to every neuron by maximum likelihood."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from neurojax.coding.curves import Cosine, Gaussian, RectifiedCosine, TuningCurves, VonMises
from neurojax.coding.starts import starts
from neurojax.coding.trials import as_responses, edges_of, totals, units_of
from neurojax.coding.unconstrained import Form, LogRate
from neurojax.core.design import Chunk
from neurojax.data.arrays import as_values
from neurojax.data.recording import Recording
from neurojax.data.signals import Track
from neurojax.data.space import TURN, Space, check_radians, checked_period
from neurojax.describe.grids import ratio
from neurojax.describe.trials import Trials, track_of
from neurojax.fitting import evaluation, reports
from neurojax.fitting.device import exact_arithmetic
from neurojax.fitting.fit import bind, fit_problem
from neurojax.fitting.result import Fit
from neurojax.messages import warn
from neurojax.model.families import Family
from neurojax.model.glm import GLM
from neurojax.model.terms import Custom
from neurojax.table import Table
from neurojax.tabular import labelled, tabular, tabulate, with_errors

_KINDS = (Gaussian, Cosine, RectifiedCosine, VonMises)
_SHORT = ("stalled", "pass limit")
_NUDGED_PASSES = 50
_NUDGES = ((0, 0.2), (0.07, 0.08), (-0.07, 0.08), (0, -0.15), (0.03, 0), (-0.03, 0), (0, 0.04))


@tabular()
class TuningFit(NamedTuple):
    """One value a neuron.

    Attributes:
        curves: In Hz and the stimulus's units. They can be the tuning of a `Code`.
        standard_errors: Shaped like `curves`. NaN for what was not fitted or is not determined.
        status: Those of `Fit.status`, or "untuned". Untuned and silent neurons get a flat curve.
        log_likelihood: In nats, of the best curve, even if the neuron is then taken as untuned.
        p_value: Of the likelihood ratio against a constant rate, allowing for the search.
    """

    curves: Any
    standard_errors: Any
    status: np.ndarray
    log_likelihood: Float[np.ndarray, " neuron"]
    p_value: Float[np.ndarray, " neuron"]

    def table(self: Any) -> Table:
        """A row for each neuron and dimension: the curve's parameters, and their errors."""
        values, errors = (
            {name: x for name, x in vars(curves).items() if isinstance(x, np.ndarray)}
            for curves in (self.curves, self.standard_errors)
        )
        tests = {name: getattr(self, name) for name in ("status", "log_likelihood", "p_value")}
        return tabulate(self.axes, with_errors(values, errors) | tests)


def fit_tuning(
    kind: type[TuningCurves],
    responses: Any,
    stimulus: Any,
    *,
    window: float | None = None,
    period: Any = None,
    baseline: bool = True,
    level: float = 0.01,
) -> TuningFit:
    """Fit a curve to each neuron's counts, by the Poisson likelihood.

    Where the counts clearly vary more than that, the errors and the test allow for it.

    Args:
        kind: `Gaussian`, `Cosine`, `RectifiedCosine` or `VonMises`.
        responses: A `Recording`; or `(trial, neuron)` counts in `window` seconds (by default 1).
        stimulus: The name of a signal, or for `Gaussian` a tuple of them; or one value a trial.
        period: One turn. The default is the signal's own; or else 2π, but for `Gaussian` none.
        baseline: Whether to fit the least rate, or else hold it at zero.
        level: A neuron whose `p_value` is above this is "untuned". With 1, none is.
    """
    if kind not in _KINDS:
        raise TypeError(
            "The first argument must be the class nj.coding.Gaussian, Cosine, RectifiedCosine or "
            f"VonMises; got {kind!r}. For a shape of your own, fit a Custom term."
        )
    if not 0 < level <= 1:
        raise ValueError(f"level must be a probability, such as 0.01; got {level}.")
    rec, x, period = _data(kind, responses, stimulus, window, period)
    turns = np.array(period, dtype=float) + np.zeros(x.shape[1])
    form, seen = (
        Form(kind, tuple((turns > 0).tolist()), bool(baseline)),
        x[rec.span.start : rec.span.stop],
    )
    least, most = np.nanmin(seen, axis=0), np.nanmax(seen, axis=0)
    scale = np.where(form.angles, turns / TURN, (most - least) / 2)
    low = np.where(form.angles, -scale, least)
    _check_variety(form, seen)
    circles = Space.of([TURN if angle else None for angle in form.angles])
    standard = circles.difference((x - low) / scale, 1.0)
    rec = replace(rec, tracks={"x": Track.from_values(standard, False)}, _resampled={})
    start, n_cells = starts(form, rec, standard[rec.span.start : rec.span.stop])
    fit, status = _search(form, rec, start)
    fano, doubt = _fano(fit)  # such counts are skewed too, so the test takes a cautious factor
    p_value = _p_values(fit, fano + doubt, 2 * n_cells if form.floor and kind is not Cosine else 1)
    status = np.where(~fit.solution.idle & (p_value > level), "untuned", status)
    if (short := np.isin(status, _SHORT)).any():
        warn(
            f"{reports.some_units(fit.unit_ids, short)} stopped short of the optimum. See .status."
        )
    flat = fit.solution.idle | (status == "untuned")
    curves, errors = _estimates(fit, form, (low, scale, period), flat, fano)
    space = Space.sharing(period, x.shape[1]).turning_as(least[None])
    curves.preferred.flat = space.wrapped(curves.preferred.reshape(len(curves), -1))
    result = TuningFit(curves, errors, status, fit.log_likelihood(), p_value)
    return labelled(result, units_of(responses))


def _data(
    kind: type, responses: Any, stimulus: Any, window: float | None, period: Any
) -> tuple[Recording, Float[np.ndarray, "bin dimension"], Any]:
    """The counts, the stimulus in every bin, and its period."""
    named = isinstance(stimulus, str) or (
        isinstance(stimulus, tuple | list) and all(isinstance(name, str) for name in stimulus)
    )
    if isinstance(responses, Recording | Trials):
        if window is not None:
            raise ValueError("A recording has its own bins, so leave out window=.")
        if isinstance(responses, Trials) and not named:
            return _data(kind, totals(responses), stimulus, np.ptp(responses.window), period)
        rec = responses.to_recording() if isinstance(responses, Trials) else responses
        names = ([stimulus] if isinstance(stimulus, str) else stimulus) if named else [stimulus]
    elif named:
        raise TypeError(
            "Only a Recording has named signals. Give a number or vector for each trial."
        )
    else:
        counts, values, names = as_responses(responses)[0], as_values(stimulus, "stimulus"), ["x"]
        dt = 1.0 if window is None else window
        rec = Recording.from_bins(counts, dt=dt, signals={"x": values})
    tracks = [track_of(rec, name) for name in names]
    if any(track.levels is not None for track in tracks):
        raise ValueError("The stimulus is text. A tuning curve needs numbers, such as angles.")
    if rec.store.most == np.inf:
        raise ValueError("The responses must be spike counts, not rates or other real values.")
    widths = [track.values[0].size for track in tracks]
    if (n := sum(widths)) > 1 and kind is not Gaussian:
        raise ValueError(f"{kind.__name__} takes one angle; the stimulus has {n} dimensions.")
    if period is None:
        own = [t.period if t.kind == "angle" or kind is not Gaussian else None for t in tracks]
        period = own[0] if n == 1 or not any(own) else np.repeat(np.array(own, object), widths)
    period = checked_period(period, (n,) if n > 1 else (), kind is not Gaussian)
    turns = np.split(np.array(period, dtype=float) + np.zeros(n), np.cumsum(widths)[:-1])
    columns = [
        rec.resampled(name, "angle", tuple(turn)) if (turn > 0).any() else rec.resampled(name)
        for name, turn in zip(names, turns, strict=True)
    ]
    x = np.hstack([values.reshape(len(values), -1) for values in columns])
    if np.isnan(x[rec.span.start : rec.span.stop]).any(axis=1).all():
        raise ValueError("The stimulus is missing in every bin. Check its times and values.")
    check_radians(x, period, "The stimulus")
    return *_by_trial(rec, x), period


def _by_trial(rec: Recording, x: np.ndarray) -> tuple[Recording, np.ndarray]:
    """With one bin a trial, if the trials are alike and each has one value: far quicker."""
    lengths, seen = np.diff(edges_of(rec)), x[rec.span.start : rec.span.stop]
    if rec.coverage is not None or np.ptp(lengths) or (n := lengths[0]) == 1:
        return rec, x
    if not np.array_equal(seen, seen[::n].repeat(n, axis=0), equal_nan=True):
        return rec, x
    signals, ids = {"x": seen[::n]}, rec.unit_ids
    return Recording.from_bins(totals(rec), dt=n * rec.dt, signals=signals, unit_ids=ids), seen[::n]


def _check_variety(form: Form, x: Float[np.ndarray, "bin dimension"]) -> None:
    needed = 2 + (form.kind is not Cosine) + (form.floor and x.shape[1] == 1)
    if (n := min(len(np.unique(values[~np.isnan(values)])) for values in x.T)) < needed:
        cure = ", or pass baseline=False" * (n == needed - 1 and form.floor and x.shape[1] == 1)
        raise ValueError(
            f"The stimulus has {n} distinct values, and this curve needs {needed}. Take more{cure}."
        )


def _search(form: Form, rec: Recording, start: np.ndarray) -> tuple[Fit, np.ndarray]:
    """The best fit, with its statuses. A curve with corners has many local optima."""

    def descend(weights: np.ndarray, max_passes: int | None = None) -> Fit:
        model = GLM(Custom("x", LogRate(weights, form), per_neuron=True), intercept=False)
        return fit_problem(model, rec, bind(model, rec, None), None, None, max_passes)

    fit, corners = descend(start), form.kind is RectifiedCosine
    if not (corners or np.isin(fit.status, _SHORT).any()):
        return fit, fit.status
    weights, best = fit.params["x"].weights, fit.log_likelihood()
    for turn, spread in _NUDGES if corners else _NUDGES[-1:]:
        fit = descend(form.nudged(weights, turn, spread), _NUDGED_PASSES)
        weights = np.where((fit.log_likelihood() > best)[:, None], fit.params["x"].weights, weights)
        best = np.fmax(best, fit.log_likelihood())
    # An optimum on a corner, or at a floor of zero, has a slope, but a fresh descent gains nothing.
    fit = descend(weights)
    settled = (fit.status == "stalled") & (fit.log_likelihood() - best < 1e-3)
    return fit, np.where(settled, "converged", fit.status)


def _fano(fit: Fit) -> Float[np.ndarray, "2 neuron"]:
    """Of the counts about the curve, and its error; but 1 and 0 unless it is clearly more.

    That is judged by Dean and Lawless's test, at three standard deviations.
    """
    parts: list[np.ndarray] = []
    evaluation.by_chunks(fit.problem, fit.params, _scatter, lambda _, sums: parts.append(sums))
    excess, fourth, total, squares = np.concatenate(parts).sum(axis=0).T
    fano = 1 + ratio(excess, total)
    error = ratio(np.sqrt((fourth - fano**2 * squares).clip(0)), total)
    return np.where(excess > 3 * np.sqrt(2 * squares), [fano, error], [[1], [0]])


def _scatter(family: Family, rows: Chunk, predictor: Array, _: Any) -> Float[Array, " 4"]:
    mean = family.mean(predictor, None)
    square = (rows.response - mean) ** 2
    terms = jnp.stack([square - rows.response, square**2, mean, mean**2])
    return jnp.where(rows.scored, terms, 0).sum(axis=1)


def _p_values(fit: Fit, fano: np.ndarray, n_places: int) -> Float[np.ndarray, " neuron"]:
    """Against a constant rate. Chance may put a narrow bump at any of so many places."""
    totals, size = fit.solution.totals, fit.layout.slices["x"].stop - fit.layout.slices["x"].start
    statistic = 2 * np.nan_to_num(fit.score() * totals.response * np.log(2)).clip(0) / fano
    bump = (n_places * special.ndtr(-np.sqrt(statistic))).clip(0, 1)
    p_value = np.where(totals.response < size, 1, special.chdtrc(size - 1, statistic).clip(bump))
    return np.where(totals.n_bins > 0, p_value, np.nan)


def _estimates(
    fit: Fit, form: Form, units: tuple[Any, Any, Any], flat: np.ndarray, fano: np.ndarray
) -> tuple[Any, Any]:
    """The curves in the user's units, and their standard errors."""
    weights, totals, dt = fit.params["x"].weights, fit.solution.totals, fit.recording.dt
    weights = np.where(flat[:, None], 0, weights)
    with exact_arithmetic():
        curves, slopes = jax.tree.map(np.array, _in_units(form, weights, *units))
    covariance = fit.covariance("x") * fano[:, None, None]

    def error(slope: np.ndarray) -> np.ndarray:
        used = (slope[..., None] * slope[..., None, :]).reshape(
            len(slope), -1, *covariance.shape[1:]
        )
        variance = np.where(used != 0, used * covariance[:, None], 0).sum(axis=(2, 3))
        return np.sqrt(np.where((variance > 0) & ~flat[:, None], variance, np.nan)).reshape(
            slope.shape[:-1]
        )

    errors = jax.tree.map(error, slopes)
    for rates, uncertainty in ((curves.peak, errors.peak), (curves.baseline, errors.baseline)):
        rates[flat] = (totals.response / totals.n_bins.clip(1))[flat]
        rates /= dt
        uncertainty /= dt
    return curves, errors


@jax.jit(static_argnums=4)
def _in_units(form: Form, weights: Array, low: Array, scale: Array, period: Any) -> tuple[Any, Any]:
    """The curves, and their derivatives in the weights."""

    def one(own: Array) -> Any:
        return jax.tree.map(lambda x: x[0], form.curves(own, low, scale, period))

    return jax.vmap(one)(weights), jax.vmap(jax.jacfwd(one))(weights)
