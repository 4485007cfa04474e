"""Maps: a unit's rate over a plane, and the coupling between every pair."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from neurojax.analysis.bands import axes_of
from neurojax.analysis.connectivity import Connectivity, connectivity, coupling_term
from neurojax.data.space import Space
from neurojax.decode.grid import Grid
from neurojax.describe import TuningCurve
from neurojax.fitting.result import Fit
from neurojax.plot.canvas import (
    RATE,
    Axes,
    canvas,
    colorbar,
    edges_around,
    expect,
    image,
    name_ticks,
    note,
    shading,
)
from neurojax.plot.curves import ids_of, one_unit, title_of
from neurojax.plot.effects import coupling_matrix
from neurojax.plot.rates import check_tuned
from neurojax.plot.terms import effect_label, response_label
from neurojax.tabular import axes_in, positions

_MOST_CELLS = 100  # along a side; in a larger matrix, a lone pair is too small to see


def place_field(
    result: Fit | TuningCurve,
    name: str | None = None,
    unit: Any = None,
    *,
    condition: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """One unit's spikes a second over a signal of two dimensions. Unvisited places are blank.

    Args:
        result: A fit, or from `describe.tuning_curve`.
        name: The fit's term.
        condition: The level to show, if the term has `by=`.
    """
    check_tuned(result, name)
    if isinstance(result, TuningCurve):
        ids, axes, label = ids_of(result, len(result.rate)), axes_in(result)[1:], RATE
        values = result.rate[neuron := one_unit(ids, unit)]
        _check_plane(values.ndim)
        given = result.edges
    else:
        ids, label, given = result.unit_ids, response_label(result), (None, None)
        neuron = one_unit(ids, unit)
        values, axes = _fitted_field(result, str(name), neuron, condition)
    (x_name, x), (y_name, y) = (next(iter(axis.items())) for axis in axes)
    ax, edges = canvas(ax, x_name, y_name, title_of(ids, [neuron])), []
    for axis, centres, own in zip((ax.xaxis, ax.yaxis), (x, y), given, strict=True):
        if centres.dtype.kind not in "if":
            name_ticks(axis, list(centres))
            centres = np.arange(len(centres))
        edges.append(edges_around(centres) if own is None else own)
    if np.isnan(values).all():
        note(ax, "Too few spikes")
    low, high = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    scale = {"vmin": 0, "vmax": high if high > 0 else 1} if label == RATE else {"vmin": low}
    image(ax, edges[0], edges[1], values.T, label, cmap="viridis", **scale)
    if x.dtype == y.dtype == float and 1 / 4 < np.ptp(edges[0]) / np.ptp(edges[1]) < 4:
        ax.set_aspect("equal")  # both seem to be in one unit
    return ax


def _check_plane(n_dimensions: int) -> None:
    if n_dimensions != 2:
        raise ValueError(
            f"A place field has two dimensions; this has {n_dimensions}. For one, use "
            "plot.tuning_curve."
        )


def _fitted_field(fit: Fit, name: str, neuron: int, condition: Any) -> tuple[np.ndarray, Any]:
    """The rates, with NaN where training never was; and the labels of their two axes."""
    term, rec = fit.layout[name], fit.recording
    _check_plane(1 if term.feature.source.levels else term.feature.source.width)
    x, values = fit.tuning_curve(name)
    values, used, span = values[neuron], fit.problem.scored, np.s_[rec.span.start : rec.span.stop]
    levels = (term.by and term.by.levels) or ()
    if condition not in (levels or [None]) or values.ndim != 2 + bool(levels):
        raise ValueError(f"condition must be one of {levels or [None]}; got {condition!r}.")
    if term.by and levels:
        values = values[levels.index(condition)]
        used = used & (term.by.read(rec)[span, 0] == levels.index(condition))
    covered = _covered(x, term.feature.source.read(rec)[span][used], term.feature.source.periods)
    return np.where(covered, values, np.nan), axes_of(fit, name, x, np.array([neuron]))[-2:]


def _covered(
    x: Float[np.ndarray, "row column 2"], samples: Float[np.ndarray, "sample 2"], periods: Any
) -> Bool[np.ndarray, "row column"]:
    """As for a decoder's default prior."""
    grid = Grid(Space.of(periods or [None, None]), x.reshape(-1, 2), samples)
    return grid.visits(samples)[1].reshape(x.shape[:2])


def coupling(
    result: Fit | Connectivity,
    unit: Any = None,
    *,
    significant: bool = False,
    name: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The `(target, source)` matrix on the link's scale: red excites, and blue inhibits.

    Args:
        result: A fit, for each filter where it is largest; or from `nj.connectivity`, for `size`.
        unit: The ids to show, in the order wanted.
        significant: Only the pairs that `nj.connectivity` finds.
        name: The `Coupling` term, if there are several.
    """
    expect(result, Fit | Connectivity, "nj.fit or nj.connectivity")
    neurons = positions(result.unit_ids, unit)
    label = effect_label(result) if isinstance(result, Fit) else "Effect (link scale)"
    if isinstance(result, Fit) and significant:
        result = connectivity(result, name=name)
    if isinstance(result, Fit):
        sizes = coupling_matrix(result, coupling_term(result, name))
    else:
        sizes = np.where(result.significant | (not significant), result.size, np.nan)
    sizes, ax = sizes[np.ix_(neurons, neurons)], canvas(ax, "Source unit", "Target unit")
    shown: Any = ax.imshow(sizes, **(scale := shading(sizes, True, 0.8 if significant else 0.995)))
    if significant and len(neurons) > _MOST_CELLS:
        targets, sources = np.nonzero(~np.isnan(sizes))
        shown.set_visible(False)
        shown = ax.scatter(sources, targets, 6, sizes[targets, sources], marker="s", lw=0, **scale)
    if significant and np.isnan(sizes).all():
        note(ax, "No significant pair")
    ax.axline((0, 0), slope=1, color="0.8", lw=0.6)
    colorbar(ax, shown, label)
    ax.spines[:].set_visible(True)
    for axis in (ax.xaxis, ax.yaxis):
        name_ticks(axis, [result.unit_ids[neuron] for neuron in neurons])
    return ax
