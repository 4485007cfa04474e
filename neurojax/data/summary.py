"""What a recording shows of itself, as text and in a notebook."""

from html import escape
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from neurojax.data.metadata import quality_column, tally
from neurojax.data.signals import Track
from neurojax.messages import counted, listing
from neurojax.table import Table

if TYPE_CHECKING:
    from neurojax.data.recording import Recording

_UNITS_SHOWN = 10


def text(rec: "Recording") -> str:
    """A headline, and a line for each thing that the recording holds."""
    return "\n  ".join(_lines(rec))


def html(rec: "Recording") -> str:
    """The same, above a table of the first units."""
    headline, *lines = map(escape, _lines(rec))
    spiking = rec.store.most < np.inf
    activity = {"spikes": rec.spike_counts, "rate (Hz)": _rates(rec)} if spiking else {}
    units = Table({"unit": rec.units["unit"]} | activity | rec.metadata)
    items = "".join(f"<li>{line}</li>" for line in lines)
    return f"<div><b>{headline}</b><ul>{items}</ul>{units._repr_html_(_UNITS_SHOWN)}</div>"


def _observed_bins(rec: "Recording") -> np.ndarray:
    return rec.coverage.n_bins(rec.span) if rec.coverage else np.array(rec.n_bins)


def _rates(rec: "Recording") -> np.ndarray:
    return rec.spike_counts / np.maximum(_observed_bins(rec), 1) / rec.dt


def _lines(rec: "Recording") -> list[str]:
    totals = rec.spike_counts
    lines = [
        f"Recording: {counted(rec.n_neurons, 'unit')}, {counted(len(rec.epochs), 'epoch')}, "
        f"{rec.n_bins * rec.dt:.6g} s in {rec.n_bins} bins of {rec.dt:.6g} s"
    ]
    if rec.store.most < np.inf:
        elsewhere = int(rec.store.totals(range(len(rec.bins))).sum() - totals.sum())
        fates = {"in bins": int(totals.sum()), "in the rest of the split": elsewhere}
        spikes = [f"{n} {fate}" for fate, n in (fates | rec.left_out).items() if n]
        rates = np.percentile(_rates(rec), [0, 100, 50])
        lines.append(f"spikes: {', '.join(spikes) or 'none'}")
        lines.append("rates: {:.3g} to {:.3g} Hz, median {:.3g}".format(*rates))
    else:
        lines.append(f"responses: real values, with a mean of {totals.mean() / rec.n_bins:.6g}")
    if (partly := _observed_bins(rec) < rec.n_bins).any():
        lines.append(f"partly observed: {listing(compress(rec.unit_ids, partly))}")
    if column := quality_column(rec.metadata):
        lines.append(f"quality: {tally(rec.metadata[column])}")
    if rec.metadata:
        lines.append(f"metadata: {listing(rec.metadata)}")
    lines += [f"signal {name!r}: {_describe(track)}" for name, track in rec.tracks.items()]
    return [*lines, *rec.notes]


def _describe(track: Track) -> str:
    shape = f" of shape {track.values.shape[1:]}" if track.values.ndim > 1 else ""
    what = "values" if track.levels is None else f"labels ({listing(track.levels)})"
    when = "" if track.times is None else f", {track.times[0]:.6g} to {track.times[-1]:.6g} s"
    missing = np.isnan(track.values).reshape(len(track.values), -1).any(axis=1).sum()
    return f"{len(track.values)} {what}{shape}{when}" + (f", {missing} NaN" if missing else "")
