"""pynapple's objects, in and out."""

import re
import warnings
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from neurojax.data.readers.contents import Contents, Intervals, scalar_columns
from neurojax.data.signals import Signal
from neurojax.extras import optional

if TYPE_CHECKING:
    from neurojax.data.recording import Recording

_SHAVED = 1e-6  # what pynapple takes off the end of an interval that touches the next
_ID = "unit_id"  # the column for ids that a TsGroup cannot have as keys


def read_pynapple(group: Any) -> Contents:
    """A `TsGroup` with its metadata, or one `Ts`. The time support gives the epochs."""
    if type(group).__name__ not in ("TsGroup", "Ts"):
        raise ValueError(
            f"The spikes must be a TsGroup or a Ts; got a {type(group).__name__}. For a Tsd of "
            "unit numbers, pass its to_tsgroup(); for counts, use Recording.from_bins."
        )
    epochs = read_interval_set(group.time_support)
    if hasattr(group, "t"):
        return Contents({0: group.t}, 1.0, epochs=epochs)
    metadata = scalar_columns(group.metadata.drop(columns="rate", errors="ignore"))
    keys = ids = [int(key) for key in group]
    if _ID in metadata and metadata[_ID].dtype.kind == "U" and len(set(metadata[_ID])) == len(ids):
        ids = metadata.pop(_ID).tolist()
    spikes = {unit: group[key].t for unit, key in zip(ids, keys, strict=True)}
    return Contents(spikes, 1.0, metadata=metadata, epochs=epochs)  # type: ignore[arg-type]


def read_interval_set(intervals: Any) -> Intervals:
    """With its metadata as columns. Intervals that were made to touch do so again."""
    starts, stops = np.array(intervals.start), np.array(intervals.end)
    shaved = np.flatnonzero(np.abs(starts[1:] - stops[:-1] - _SHAVED) < 2e-9)
    stops[shaved] = starts[shaved + 1]
    return Intervals(np.c_[starts, stops], scalar_columns(intervals.metadata))


def read_frame(frame: Any) -> dict[str, Signal]:
    """A signal for each column of a `TsdFrame`."""
    return {str(name): Signal(frame.t, frame.values[:, i]) for i, name in enumerate(frame.columns)}


def write_pynapple(rec: "Recording", signal: str | None) -> Any:
    """See `Recording.to_pynapple`."""
    import pandas

    nap = optional("pynapple", "pynapple")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Some starts and ends are equal")
        starts, stops = rec.epochs.T
        support = nap.IntervalSet(starts, np.minimum(stops, np.r_[starts[1:], np.inf]))
    if signal is not None:
        values = rec.resampled(signal)[rec.span.start : rec.span.stop].copy()
        kind = (nap.Tsd, nap.TsdFrame, nap.TsdTensor)[min(values.ndim, 3) - 1]
        return kind(rec.times, values, time_support=support)
    if rec.store.most == np.inf:
        return nap.TsdFrame(rec.times, rec.responses, time_support=support, columns=rec.unit_ids)
    columns = {
        "rate_" if name == "rate" else re.sub(r"\W", "_", name): list(values)
        for name, values in rec.metadata.items()
    }
    keys: list = rec.unit_ids
    if not all(isinstance(unit, Integral) for unit in keys):
        keys, columns[_ID] = list(range(rec.n_neurons)), list(map(str, keys))
    trains = sorted(zip(keys, rec.spike_times, strict=True))
    return nap.TsGroup(
        {int(key): nap.Ts(times, time_support=support) for key, times in trains},
        time_support=support,
        metadata=pandas.DataFrame(columns, keys).sort_index() if columns else None,
    )
