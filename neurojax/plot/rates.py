"""Rates against time, lag or a signal."""

from typing import Any

import numpy as np

from neurojax.analysis.bands import axes_of
from neurojax.describe import PSTH, Correlogram, TuningCurve
from neurojax.fitting.result import Fit
from neurojax.model.features import Filtered, TimeCourse
from neurojax.plot.canvas import GREY, RATE, Axes, canvas, expect, legend, name_ticks, note, short
from neurojax.plot.curves import Curves, ids_of, title_of
from neurojax.plot.terms import response_label, term_curves
from neurojax.tabular import axes_in, positions

_SHARE = "Share of own peak"


def psth(result: PSTH, unit: Any = None, *, sort: bool = False, ax: Axes | None = None) -> Axes:
    """Spikes a second against seconds from the event, with a band of one standard error.

    Each unit and condition has a curve. More than eight make an image, whose rows `sort` puts in
    the order of their peaks.
    """
    expect(result, PSTH, "nj.describe.psth")
    curves, title = _with_errors(result, unit, result.times)
    ax = canvas(ax, "Time from event (s)", RATE, title)
    _draw(ax, curves, sort=sort)
    _mark_zero(ax, result.edges)
    return ax


def tuning_curve(
    result: Fit | TuningCurve,
    name: str | None = None,
    unit: Any = None,
    *,
    level: float | None = 0.95,
    sort: bool = False,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Spikes a second against a signal, in the signal's own units.

    Each unit and level has a curve. More than eight make an image.

    Args:
        result: A fit; or from `describe.tuning_curve`, whose band is one standard error.
        name: The fit's term.
        level: Of a fit's band; None for no band, which saves the Hessian.
        sort: Put an image's rows in the order of their peaks.
        options: Those of `nj.band`, such as `at=` or `simultaneous=True`.
    """
    check_tuned(result, name)
    if isinstance(result, TuningCurve):
        if result.rate.ndim > 2:
            raise ValueError("This tuning curve has several dimensions. For two, use place_field.")
        curves, title = _with_errors(result, unit, result.centres[0])
        signal, label, levels = next(iter(axes_in(result)[1])), RATE, result.edges[0] is None
    else:
        neurons, feature = positions(result.unit_ids, unit), result.layout[str(name)].feature
        curves = term_curves(result, str(name), neurons, None, level, **options)
        (signal,) = axes_of(result, str(name), curves.x, neurons)[-1]
        signal = "Time in trial (s)" if isinstance(feature, TimeCourse) else signal
        label, title = response_label(result), title_of(result.unit_ids, neurons)
        levels = bool(feature.source.levels)
    ax = canvas(ax, signal, label, title)
    if levels and curves.x.dtype.kind not in "if":
        name_ticks(ax.xaxis, list(curves.x))
        curves = curves._replace(x=np.arange(len(curves.x)))
        if curves.few:
            _points(ax, curves)
            return ax
    _draw(ax, curves, zero=label == RATE, sort=sort)
    return ax


def check_tuned(result: Any, name: str | None) -> None:
    """Refuse what has no tuning curve."""
    expect(result, Fit | TuningCurve, "nj.fit or nj.describe.tuning_curve")
    if isinstance(result, TuningCurve):
        if name is not None:
            raise TypeError(f"Only a fit has terms. To choose a unit, write unit={name!r}.")
    elif name is None:
        raise TypeError(f"Name one of the fit's terms: {[t.name for t in result.layout.weighted]}.")
    elif isinstance(result.layout[name].feature, Filtered):
        raise ValueError(f"Term {name!r} is a filter. Use plot.filter.")


def correlogram(
    result: Correlogram, unit: Any = None, target: Any = None, *, ax: Axes | None = None
) -> Axes:
    """The target's spikes a second, against the seconds after a spike of the reference, `unit`.

    One pair is a histogram, with the rate by chance. More than eight make an image.
    """
    expect(result, Correlogram, "nj.describe.autocorrelogram or cross_correlogram")
    sides = {name: ids for axis in axes_in(result)[:-1] for name, ids in axis.items()}
    first, second = (sides["unit" if "unit" in sides else side] for side in ("reference", "target"))
    pairs = np.broadcast_arrays(first[:, None] if result.rate.ndim == 3 else first, second)
    kept = np.flatnonzero(_among(pairs[0].ravel(), unit) & _among(pairs[1].ravel(), target))
    if not kept.size:
        raise ValueError(f"The result has no pair ({unit!r}, {target!r}). Add it to pairs=.")
    names = [
        str(a) + f" → {b}" * ("unit" not in sides)
        for a, b in zip(*(side.ravel()[kept] for side in pairs), strict=True)
    ]
    rates = result.rate.reshape(-1, len(result.lags))[kept]
    ax = canvas(ax, "Lag (s)", RATE, f"Unit {short(names[0], 48)}" * (len(kept) == 1))
    if len(kept) > 1:
        curves = Curves.of(result.lags, [{"unit" if "unit" in sides else "pair": names}], rates)
        _draw(ax, curves)
        return ax
    edges = result.edges + result.lags[0] - result.edges[:2].mean()
    if np.isnan(rates).all():
        note(ax, "Too few spikes")
    else:
        ax.stairs(rates[0], edges, fill=True, color="0.3")
        legend(ax, {"chance": ax.axhline(result.chance.flat[kept[0]], color="C1", lw=1, ls="--")})
    ax.set_xlim(edges[0], edges[-1])
    return ax


def _among(ids: np.ndarray, unit: Any) -> np.ndarray:
    distinct = list(dict.fromkeys(ids))
    wanted = {distinct[place] for place in positions(distinct, unit)}
    return np.array([each in wanted for each in ids])


def _with_errors(result: PSTH | TuningCurve, unit: Any, x: np.ndarray) -> tuple[Curves, str]:
    """The units' rates, with a standard error to each side; and a title."""
    rate, error, ids = result.rate, result.standard_error, ids_of(result, len(result.rate))
    neurons = positions(ids, unit)
    curves = Curves.picked(result, neurons, x, rate, (rate - error).clip(0), rate + error)
    return curves, title_of(ids, neurons)


def _draw(ax: Axes, curves: Curves, *, zero: bool = True, sort: bool = False) -> None:
    if not curves.few:
        curves.by_peak(sort).rows(ax, _SHARE, signed=bool((curves.values < 0).any()), share=1)
        return
    curves.estimates(ax, zero=zero)
    if zero:
        ax.set_ylim(bottom=0)


def _points(ax: Axes, curves: Curves) -> None:
    """For labels, which no line should join."""
    n = len(curves.values)
    x = curves.x + (np.arange(n)[:, None] - (n - 1) / 2) * 0.5 / n
    lines = curves._replace(x=x, edges=curves.edges[:0]).lines(ax, marker="o", ls="")
    for row, line in enumerate(lines if len(curves.edges) else []):
        ax.vlines(x[row], *curves.edges[:, row], color=line.get_color())
    ax.set_xlim(-0.5, x.shape[1] * (1.3 if n > 1 else 1) - 0.5)  # with room for a legend


def _mark_zero(ax: Axes, edges: np.ndarray) -> None:
    ax.set_xlim(edges[0], edges[-1])
    if edges[0] < 0 < edges[-1]:
        ax.axvline(0, color=GREY, lw=0.8)
