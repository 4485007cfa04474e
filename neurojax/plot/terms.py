"""A fit's filters, and what every plot of a term starts from."""

from typing import Any

import numpy as np
from jaxtyping import Int

from neurojax.analysis.bands import axes_of, band
from neurojax.fitting.result import Fit
from neurojax.model.features import Filtered, TimeCourse
from neurojax.plot.canvas import GREY, RATE, Axes, canvas, expect, legend, short
from neurojax.plot.curves import FEW, Curves, title_of
from neurojax.plot.effects import infinite_lags, scale_of
from neurojax.tabular import positions


def effect_label(fit: Fit) -> str:
    """For values on the link's scale."""
    return f"Effect ({scale_of(fit)})"


def response_label(fit: Fit) -> str:
    """For the values of a tuning curve."""
    return RATE if fit.model.family.counts else "Response"


def term_curves(
    fit: Fit,
    name: str,
    neurons: Int[np.ndarray, " neuron"],
    source: Any,
    level: Any,
    **options: Any,
) -> Curves:
    """Of some neurons and sources. They get bands only if they are few, and `level` is given."""
    timed = isinstance(fit.layout[name].feature, Filtered)
    x, values = fit.filter(name) if timed else fit.tuning_curve(name, options.get("at"))
    if x.ndim > 1:
        raise ValueError(f"Term {name!r} has {x.shape[-1]} dimensions. For two, use place_field.")
    axes, values = axes_of(fit, name, x, neurons)[:-1], values[neurons]
    if timed:
        infinite = infinite_lags(fit.layout[name], fit.unbounded[name][neurons])
        values = np.where(infinite, np.copysign(np.inf, values), values)
    values[fit.solution.idle[neurons]] = np.nan
    kept: Any = np.s_[...]
    if source is not None:
        axes[-1], kept = {"source": source}, np.s_[..., positions(fit.unit_ids, source), :]
    arrays, linked = [values[kept]], any(term.source is None for term, _ in fit.layout.learned)
    if level is not None and arrays[0][..., 0].size <= FEW and (timed or not linked):
        units = [fit.unit_ids[neuron] for neuron in neurons]
        arrays += [edge[kept] for edge in band(fit, name, level, units=units, **options)[2:]]
    return Curves.of(x, axes, *arrays)


def filter(
    fit: Fit,
    name: str,
    unit: Any = None,
    *,
    source: Any = None,
    level: float | None = 0.95,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """A filter, history, coupling or peristimulus term against seconds, with its band.

    Each unit, level, channel and source has a curve. More than eight make an image, with no bands.
    A triangle marks each lag at which there is no finite estimate.

    Args:
        source: For coupling, the ids of the units whose spikes act on `unit`; by default, all.
        level: Of the band; None for no band, which saves the Hessian.
        options: Those of `nj.band`, such as `simultaneous=True`.
    """
    expect(fit, Fit, "nj.fit")
    term, neurons = fit.layout[name], positions(fit.unit_ids, unit)
    course, title = isinstance(term.feature, TimeCourse), title_of(fit.unit_ids, neurons)
    if not (course or isinstance(term.feature, Filtered)):
        raise ValueError(f"Term {name!r} is no function of time. Use plot.tuning_curve.")
    if source is not None and term.role != "coupling":
        raise ValueError(f"Term {name!r} is no coupling, so it has no sources. Leave out source=.")
    if term.role == "coupling":
        neurons, source, title = _pairs(fit.unit_ids, neurons, positions(fit.unit_ids, source))
    curves = term_curves(fit, name, neurons, source, level, **options)
    label = response_label(fit) if course else effect_label(fit)
    if term.role == "shared" and not course:
        label = label.replace(" ", f" per unit of {short(name)}\n", 1)
    ax = canvas(ax, "Time in trial (s)" if course else "Lag (s)", label, title)
    if not curves.few:
        finite = np.abs(curves.values[np.isfinite(curves.values)])
        beyond = 2 * finite.max(initial=1)
        curves = curves._replace(values=curves.values.clip(-beyond, beyond))
        curves.rows(ax, label, signed=not course)
        return ax
    if not course:
        ax.axhline(0, color=GREY, lw=0.8, zorder=0)
    infinite = np.isinf(curves.values)
    finite_curves = curves._replace(values=np.where(infinite, np.nan, curves.values))
    for line, values in zip(finite_curves.estimates(ax), curves.values, strict=True):
        _mark_infinite(ax, curves.x, values, line)
    if label == RATE:
        ax.set_ylim(bottom=0)
    return ax


def _pairs(
    ids: list[Any], targets: Int[np.ndarray, " target"], sources: Int[np.ndarray, " source"]
) -> tuple[Int[np.ndarray, " kept"], list[Any], str]:
    """The targets, the sources' ids and a title, without a unit's coupling to itself."""
    if len(targets) == 1:
        sources = sources[sources != targets[0]]
    elif len(sources) == 1:
        targets = targets[targets != sources[0]]
    else:
        raise ValueError("Choose one unit= or one source=. For all the pairs, use plot.coupling.")
    if not len(sources):
        raise ValueError("A unit is not coupled to itself. Plot its history term.")
    start, end = (title_of(ids, side) or "Each unit" for side in (sources, targets))
    return targets, [ids[source] for source in sources], f"{start} → {end[0].lower()}{end[1:]}"


def _mark_infinite(ax: Axes, x: np.ndarray, values: np.ndarray, line: Any) -> None:
    """At the top or the bottom of the axes."""
    style = {"color": line.get_color(), "transform": ax.get_xaxis_transform(), "clip_on": False}
    for end, height, marker in ((-np.inf, 0.02, "v"), (np.inf, 0.98, "^")):
        if (at := x[values == end]).size:
            (mark,) = ax.plot(at, np.full(at.shape, height), marker, ms=4, **style)
            legend(ax, {"no finite estimate": mark})
