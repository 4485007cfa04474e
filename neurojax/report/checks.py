"""The plots that set each neuron's data beside its model."""

import numpy as np

from neurojax.describe.variability import count_intervals, gaps_of
from neurojax.goodness.implied import interval_density
from neurojax.model.families import Renewal
from neurojax.report import tallies
from neurojax.report.evidence import Evidence
from neurojax.report.panels import Axis, Panel, spread
from neurojax.report.terms import response_axis

_CLASSES, _QUANTILES = 36, 60
_LONGEST = 10.0  # seconds, of the intervals that are shown
_SIMULATED = 1e7  # bins of all the neurons, unless the recording itself has more
_PAIR = ["observed", "model"]


def check_panels(evidence: Evidence) -> list[Panel]:
    """The rate through time; and for spikes, their intervals and the KS plot."""
    makers = [_intervals, _ks, _rate] if evidence.counts else [_rate]
    return [make(evidence) for make in makers]


def _rate(evidence: Evidence) -> Panel:
    rec, edges, both = evidence.parts[0], evidence.edges, len(evidence.parts) > 1
    first, stop, bins = edges[0], edges[-1], rec.bins
    observed, expected, n_bins = np.sum(evidence.through_time, axis=0)
    scale = np.where(n_bins, n_bins, np.nan) * (rec.dt if evidence.counts else 1)
    origin = bins.epochs[0, 0] if len(bins.epochs) == 1 else 0
    return Panel(
        "Rate through time" if evidence.counts else "Response through time",
        f"In windows of {(stop - first) * rec.dt / (len(edges) - 1):.2g} s. The model predicts "
        "each bin from the true past.",
        Axis("time (s)" if len(bins.epochs) == 1 else "time, with the epochs end to end (s)"),
        response_axis(evidence),
        origin + (edges[1:] + edges[:-1]) / 2 * rec.dt,
        np.stack([observed / scale, expected / scale], axis=1),
        marks=("bars" if evidence.counts else "dots", "line"),
        names=_PAIR,
        shade=(origin + rec.span.stop * rec.dt, origin + stop * rec.dt) if both else None,
        wide=True,
    )


def _intervals(evidence: Evidence) -> Panel:
    """A binned model's are not simulated, since one runaway would spoil every coupled neuron's."""
    fit, rec = evidence.fit, evidence.judged
    longest = min(max(_LONGEST / rec.dt, _CLASSES), rec.bins.lengths.max(), rec.n_bins)
    edges = 1 + spread(int(longest) + 1, _CLASSES + 1, log=True)
    widths = np.diff(np.log10(edges - 0.5))
    if isinstance(fit.model.family, Renewal):
        seconds, how = (edges - 0.5) * rec.dt, "The line is from simulations of the model."
        _, observed, n_intervals = count_intervals(rec, gaps_of(rec), seconds)
        repeats = int(np.clip(_SIMULATED / rec.n_bins / rec.n_neurons, 1, 20))
        density = interval_density(fit, rec, seconds, repeats=repeats).density
        expected = density * np.diff(seconds) * n_intervals[:, None]
    else:
        how = "The line is the spikes that the model expects, by the time since the last."
        observed, expected, _ = tallies.by_age(fit, rec, edges)
    return Panel(
        "Intervals",
        f"{_source(evidence)} {how}",
        Axis("interval (ms)", log=True),
        Axis("count per decade", span=(0, 0)),
        np.sqrt((edges[1:] - 0.5) * (edges[:-1] - 0.5)) * rec.dt * 1000,
        np.stack([observed, expected], axis=1) / widths,
        marks=("bars", "line"),
        names=_PAIR,
    )


def _ks(evidence: Evidence) -> Panel:
    x, *curves = evidence.rescaling.ks_curve(points=_QUANTILES)
    return Panel(
        "KS plot",
        f"{_source(evidence)} A true model's rescaled intervals stay within the band 95% of the "
        "time.",
        Axis("model's quantile", span=(0, 1)),
        Axis("share of intervals", span=(0, 1)),
        x,
        *(each[:, None] for each in curves),
        guide="diagonal",
    )


def _source(evidence: Evidence) -> str:
    return "On the training data." if evidence.held_out is None else "On held-out data."
