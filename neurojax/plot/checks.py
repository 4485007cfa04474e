"""Plots that judge a model or a detector."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from neurojax.analysis.comparison import Sweep
from neurojax.data.recording import Recording
from neurojax.describe.trials import Trials, as_recording
from neurojax.describe.variability import count_intervals, gaps_of, interval_densities
from neurojax.detection import Roc
from neurojax.fitting.interval_fit import IntervalFit
from neurojax.fitting.result import Fit
from neurojax.goodness.implied import IntervalDensity, interval_density
from neurojax.goodness.rescaling import TimeRescaling
from neurojax.plot.canvas import GREY, Axes, canvas, expect, legend, note
from neurojax.plot.curves import Curves, ids_of, one_unit, title_of
from neurojax.tabular import axes_in, positions

Tests = TimeRescaling | Mapping[Any, TimeRescaling]


def aic(
    result: Sweep,
    unit: Any = None,
    *,
    criterion: Literal["aic", "bic"] = "aic",
    ax: Axes | None = None,
) -> Axes:
    """The excess over each unit's least AIC or BIC, against the order or the lead in seconds.

    A dot marks the least. The scale is logarithmic above 10, if the excess passes 100.
    """
    expect(result, Sweep, "nj.sweep")
    if criterion not in ("aic", "bic"):
        raise ValueError(f'criterion must be "aic" or "bic"; got {criterion!r}.')
    ids, order = ids_of(result, len(result.aic)), np.argsort(result.values)
    neurons, scores = positions(ids, unit), getattr(result, criterion)[:, order]
    excess = scores - np.fmin.reduce(scores, axis=1, keepdims=True)
    excess[~excess.any(axis=1) & (len(order) > 1)] = np.nan  # a silent unit has no best
    curves = Curves.picked(result, neurons, result.values[order], excess)
    leads = "lead" in axes_in(result)[-1]
    label = f"{criterion.upper()} above the least"
    ax = canvas(ax, "Lead (s)" if leads else "Order (lags)", label, title_of(ids, neurons))
    if (curves.values > 100).any():
        ax.set_yscale("symlog", linthresh=10)
        ax.yaxis.set_major_formatter("{x:g}")
    for line, values in zip(curves.lines(ax), curves.values, strict=False):
        if curves.few:
            line.set(marker="o", markevery=list(values == 0), clip_on=False)
    ax.locator_params(axis="x", integer=not leads)
    ax.set_ylim(bottom=0)
    return ax


def intervals(
    rec: Recording | Trials,
    unit: Any = None,
    *,
    models: Any = None,
    bins: Any = 50,
    ax: Axes | None = None,
) -> Axes:
    """The histogram of one unit's intervals in seconds, as a density, under those of models.

    Args:
        models: A result of `nj.fit_intervals`, `nj.interval_density` or `nj.fit`, or a dict of them
            by name. A fit is simulated on `rec`.
        bins: As for `describe.interval_histogram`, but a number of them spans this unit's range.
    """
    rec = as_recording(rec)
    neuron = one_unit(rec.unit_ids, unit)
    edges, counts, n = count_intervals(rec, [gaps_of(rec)[neuron]], bins)
    ax = canvas(ax, "Interval (s)", "Density (1/s)", title_of(rec.unit_ids, [neuron]))
    if not n[0]:
        note(ax, "Too few spikes")
        return ax
    ax.stairs(interval_densities(edges, counts, n)[0], edges, fill=True, color="0.8")
    top, lines = ax.get_ylim()[1], {}
    if not isinstance(models, Mapping):
        name = models.law.name.replace("_", " ") if isinstance(models, IntervalFit) else "model"
        models = {} if models is None else {name: models}
    for name, model in models.items():
        x, density = _density(model, rec, rec.unit_ids[neuron], edges)
        (lines[str(name)],) = ax.plot(x, density)
    ax.set(xlim=edges[[0, -1]], ylim=(0, min(ax.get_ylim()[1], 1.5 * top)))
    legend(ax, lines)
    return ax


def _density(model: Any, rec: Recording, unit: Any, edges: np.ndarray) -> tuple[Any, Any]:
    """Intervals in seconds, and a model's density there."""
    expect(model, IntervalFit | IntervalDensity | Fit, "nj.fit_intervals, interval_density or fit")
    neuron = one_unit(model.unit_ids, [unit])
    if isinstance(model, IntervalFit):
        x = np.linspace(edges[0], edges[-1], 301)[1:]
        return x, model.density(x)[neuron]
    implied = interval_density(model, rec, edges) if isinstance(model, Fit) else model
    return (implied.edges[1:] + implied.edges[:-1]) / 2, implied.density[neuron]


def ks(
    test: Tests,
    unit: Any = None,
    *,
    level: float = 0.95,
    difference: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """The rescaled intervals' distribution against the model's. Leaving the band is rejection.

    Args:
        test: From `nj.time_rescaling`, or a dict of them by the model's name.
        difference: Take off the diagonal, which shows a narrow band better.
    """

    def arrays(one: TimeRescaling) -> tuple[np.ndarray, ...]:
        x, *curves = one.ks_curve(level, 200)
        return x, *(curve - x * difference for curve in curves)

    curves, title = _of_tests(test, unit, arrays)
    label = "Observed less model" if difference else "Observed probability"
    ax = canvas(ax, "Model probability", label, title)
    ax.plot([0, 1], [0, 1 - difference], color=GREY, lw=0.8)
    curves.lines(ax, null=True)
    ax.set_xlim(0, 1)
    if not difference:
        ax.set(ylim=(0, 1), aspect="equal")
    return ax


def autocorrelation(
    test: Tests, unit: Any = None, *, lags: int = 20, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """That of the rescaled intervals, with the band that holds each of a true model's at `level`.

    `test` is as for `ks`. More than eight curves are each divided by their own bound.
    """

    def arrays(one: TimeRescaling) -> tuple[np.ndarray, ...]:
        x, values, bound = one.autocorrelation(lags, level)
        bounds = np.broadcast_to(bound[:, None], values.shape)
        return x, values, -bounds, bounds

    curves, title = _of_tests(test, unit, arrays)
    label = "Autocorrelation" + " / its bound" * (not curves.few)
    ax = canvas(ax, "Lag (rescaled intervals)", label, title)
    ax.axhline(0, color=GREY, lw=0.8)
    if not curves.few:
        curves = curves._replace(values=curves.values / curves.edges[1])
        ax.hlines([-1, 1], 1, lags, color="C1", lw=1, ls="--", zorder=3)
    curves.lines(ax, null=True, marker=".", lw=0.8)
    ax.locator_params(axis="x", integer=True)
    return ax


def _of_tests(test: Tests, unit: Any, arrays: Any) -> tuple[Curves, str]:
    """For each unit and model, the curve and band that `arrays` gives; and a title."""
    named, parts = test if isinstance(test, Mapping) and test else {"": test}, []
    for one in named.values():
        expect(one, TimeRescaling, "nj.time_rescaling")
    ids = next(iter(named.values())).unit_ids  # type: ignore[union-attr]
    ids = [ids[neuron] for neuron in positions(ids, unit)]
    for one in named.values():
        x, *each = arrays(one.only(ids))  # type: ignore[union-attr]
        parts.append(each)
    axes = [{"unit": ids}, {"model": list(named)}]
    return Curves.of(x, axes, *np.stack(parts, axis=2)), title_of(ids, range(len(ids)))


def roc(curve: Roc, unit: Any = None, *, ax: Axes | None = None) -> Axes:
    """The share of hits against that of false alarms. A unit's id is its column of responses."""
    expect(curve, Roc, "nj.detection.roc_curve")
    x, hit = (values.reshape(-1, values.shape[-1]) for values in curve[:2])
    ids = list(range(len(hit)))
    neurons = positions(ids, unit)
    ax = canvas(ax, "False-alarm rate", "Hit rate", title_of(ids, neurons) * (len(ids) > 1))
    ax.plot([0, 1], [0, 1], color=GREY, lw=0.8)
    Curves.of(x[neurons], [{"unit": neurons}], hit[neurons]).lines(ax, clip_on=False, zorder=3)
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    return ax
