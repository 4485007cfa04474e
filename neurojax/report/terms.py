"""A plot for each term of the model: filters, tuning curves, strongest inputs or plain weights."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from neurojax.analysis.bands import Band, band
from neurojax.analysis.intervals import confidence_intervals
from neurojax.fitting import curves
from neurojax.messages import listing
from neurojax.model.features import FrozenTerm, TimeCourse, Timed
from neurojax.model.sources import Source
from neurojax.plot.effects import infinite_lags, peaks, scale_of
from neurojax.report.evidence import Evidence, stated
from neurojax.report.panels import Axis, Panel, spread

_POINTS, _PIXELS, _WEIGHTS = 80, 25, 200  # the most along a curve, an image's side and a term
_SERIES, _INPUTS = 8, 5
_BANDS = " Bands are pointwise, at 95%."
_BARS = " The bars are 95% intervals."
_UNTESTED = " Ranked by size: the model is too wide to test them here."


def term_panels(evidence: Evidence) -> list[Panel]:
    """For each term that has weights to show. A neuron with no fit has NaN."""
    panels = []
    for term in evidence.fit.layout.terms:
        if term.role == "offset" or term.is_shape or term.name == "link":
            continue
        panel = _drawer(evidence, term)(evidence, term)
        if (tails := evidence.p_values(term.name)) is not None:
            notes = [f"Wald test of no effect: {stated('p', p)}." if p >= 0 else "" for p in tails]
            panel = replace(panel, notes=notes)
        panels.append(panel)
    return panels


def _drawer(evidence: Evidence, term: FrozenTerm) -> Any:
    if isinstance(term.feature, Timed):
        return _tuning if isinstance(term.feature, TimeCourse) else _filters
    source, several = term.feature.source, len(_labels(term.by)) > 1
    if source.levels or source.width == 1:
        return _tuning
    return _field if source.width == 2 and not several else _weights


def _event(evidence: Evidence) -> str:
    return "spike" if evidence.counts else "response"


def _labels(source: Source | None) -> list[str]:
    """Of a signal's levels or channels."""
    if source is None or (source.width == 1 and not source.levels):
        return [""]
    if source.levels:
        return [f"{source.names[0]} = {level}" for level in source.levels]
    return [f"{source.names[0]}{list(index)}" for index in np.ndindex(source.shape)]


def _filters(evidence: Evidence, term: FrozenTerm) -> Panel:
    """All of them, or each neuron's largest."""
    fit, coupled = evidence.fit, term.role == "coupling"
    channels = list(map(str, fit.unit_ids)) if coupled else _labels(term.feature.source)
    names = [", ".join(filter(None, p)) for p in itertools.product(_labels(term.by), channels)]
    n, most = len(fit.unit_ids), _INPUTS if coupled else _SERIES
    sizes = np.nan_to_num(peaks(fit, term.name)).reshape(n, -1)
    ranked = coupled or len(names) > most
    order = np.argsort(-np.abs(sizes) * ranked, axis=1, kind="stable")[:, :most]

    def chosen(values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values.reshape(n, len(names), -1), order[..., None], axis=1)

    lags, values = curves.over_time(term, chosen(fit.params[term.name]), fit.recording.dt)
    values[infinite_lags(term, chosen(fit.unbounded[term.name]))] = np.nan
    edges = map(chosen, band(fit, term.name)[2:]) if evidence.narrow else ()
    log = term.role != "shared" and len(lags) > 20
    kept, short = spread(len(lags), _POINTS, log), np.abs(lags).max() < 2
    title, caption = f"Filter: {term.name}", "The effect of one unit of the signal in one bin."
    if term.role == "own":
        title = term.name.capitalize()
        caption = f"The effect of the neuron's own {_event(evidence)}."
    if ranked:
        caption += f" These are the {most} largest of {len(names)}."
    panel = Panel(
        title,
        caption + _BANDS * evidence.narrow,
        Axis(f"lag ({'ms' if short else 's'})", log),
        Axis(f"effect ({scale_of(fit)})"),
        lags[kept] * (1000 if short else 1),
        *(each[..., kept] for each in (values, *edges)),
        names=names,
        which=np.where(np.abs(chosen(sizes)[..., 0]) > 0, order, -1) if ranked else order,
        guide=0.0,
    )
    return _as_inputs(evidence, term, panel) if coupled else panel


def _as_inputs(evidence: Evidence, term: FrozenTerm, panel: Panel) -> Panel:
    ids, found = evidence.fit.recording.units["unit"], evidence.connections(term.name)
    notes = [
        f"Significant inputs, at a false-discovery rate of 5%: {listing(ids[row]) or 'none'}."
        for row in (found.significant if found else ())
    ]
    return replace(
        panel,
        title="Strongest inputs" + f": {term.name}" * (term.name != "coupling"),
        caption=f"The effect of another unit's {_event(evidence)}."
        + (_BANDS if found else _UNTESTED),
        links=[index % len(ids) for index in range(len(panel.names))],
        notes=notes,
    )


def _tuning(evidence: Evidence, term: FrozenTerm) -> Panel:
    fit, source = evidence.fit, term.feature.source
    banded = evidence.narrow and all(f.source is not None for f, _ in fit.layout.learned)
    found: Band | curves.Curve = band(fit, term.name) if banded else fit.tuning_curve(term.name)
    x, names = found.x, _labels(term.by)[:_SERIES]
    axis = Axis(source.names[0] if source.names else "time in the trial (s)")
    if source.levels:
        x, axis = np.arange(len(x)), replace(axis, names=list(map(str, source.levels)))
    kept = spread(len(x), len(x) if source.levels else _POINTS)
    return Panel(
        f"Tuning: {term.name}",
        "With the rest of the model at its median." + (_BARS if source.levels else _BANDS) * banded,
        axis,
        response_axis(evidence),
        x[kept],
        *(each.reshape(len(each), -1, len(x))[:, :_SERIES, kept] for each in found[1:]),
        marks=("dots" if source.levels else "line",),
        names=names,
    )


def _field(evidence: Evidence, term: FrozenTerm) -> Panel:
    (grid, values), source = evidence.fit.tuning_curve(term.name), term.feature.source
    across, up = source.names if len(source.names) == 2 else (f"{term.name}[{i}]" for i in (0, 1))
    kept = spread(len(grid), _PIXELS)
    return Panel(
        f"Tuning: {term.name}",
        f"The {response_axis(evidence).label}, with the rest of the model at its median.",
        Axis(across),
        Axis(up, span=(grid[0, 0, 1], grid[0, -1, 1])),
        grid[kept, 0, 0],
        values.reshape(len(values), *grid.shape[:2])[:, kept][:, :, kept].swapaxes(1, 2),
        marks=("image",),
    )


def _weights(evidence: Evidence, term: FrozenTerm) -> Panel:
    """For a term of too many dimensions to draw as a curve."""
    fit, banded = evidence.fit, evidence.narrow and not term.is_module
    weights = fit.solution.weights[:, fit.layout.slices[term.name]]
    edges = confidence_intervals(fit)[term.name] if banded else ()
    arrays = np.where(fit.solution.fitted[:, None], weights, np.nan), *edges
    return Panel(
        f"Weights: {term.name}",
        "In their order in the fit's parameters."
        + f" These are the first {_WEIGHTS} of {term.size}." * (term.size > _WEIGHTS)
        + _BARS * banded,
        Axis("index", names=list(map(str, range(min(term.size, _WEIGHTS))))),
        Axis("weight"),
        np.arange(min(term.size, _WEIGHTS)),
        *(each.reshape(len(each), 1, -1)[..., :_WEIGHTS] for each in arrays),
        marks=("dots",),
        guide=0.0,
    )


def response_axis(evidence: Evidence) -> Axis:
    """For rates, or for the Gaussian family's responses."""
    return Axis("rate (Hz)", span=(0, 0)) if evidence.counts else Axis("response")
