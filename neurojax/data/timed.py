"""The signals of a recording of spike times, in whichever form they come, checked."""

from typing import Any

import numpy as np

from neurojax.data.arrays import as_times, as_values, is_discrete, library_of
from neurojax.data.binning import Bins, pairs_of
from neurojax.data.signals import Events, Signal, Track
from neurojax.messages import warn


def _native(signal: Any, bins: Bins) -> Any:
    """An object of pynapple or Neo as a `Signal` or `Events`. Intervals are 1 inside, else 0."""
    if library_of(signal) not in ("pynapple", "neo"):
        return signal
    kind = type(signal).__name__
    if kind in ("IntervalSet", "Epoch"):
        starts, stops = np.sort(pairs_of(signal), axis=0).T
        times = np.unique(np.r_[bins.epochs[0, 0], starts, stops, bins.epochs[-1, 1]])
        inside = np.searchsorted(starts, times, "right") > np.searchsorted(stops, times, "right")
        return Signal(times, inside, max_gap=np.inf)
    if kind in ("Ts", "Event", "SpikeTrain"):
        return Events(signal)
    if hasattr(signal, "magnitude"):
        values = signal.magnitude
        return Signal(signal.times, values[:, 0] if values.shape[1] == 1 else values)
    return Signal(signal.t, np.asarray(signal.values)) if hasattr(signal, "t") else signal


def timed_track(name: str, signal: Any, bins: Bins, epoch_order: np.ndarray) -> Track:
    """Check one of the signals given to `from_spikes`."""
    signal = _native(signal, bins)
    if isinstance(signal, Events):
        index = bins.locate(as_times(signal.times, f"The times of {name!r}"))[0]
        if len(index) and (index < 0).all():
            raise ValueError(f"None of the events {name!r} is in an epoch. Give them in seconds.")
        return Track.from_values(np.bincount(index[index >= 0], minlength=len(bins)), True)
    if isinstance(signal, tuple | list) and len(signal) == 2 and np.ndim(signal[0]):
        signal = Signal(*signal)
    if not isinstance(signal, Signal):
        values = as_values(signal, name)
        if len(values) != len(epoch_order):
            raise ValueError(
                f"Signal {name!r} has shape {values.shape}. Give it as (times, values), or as one "
                f"value for each of the {len(epoch_order)} epochs."
            )
        return Track.from_values(values[epoch_order], is_discrete(signal))
    track = Track.from_signal(signal, name)
    assert track.times is not None
    (first, last), start, stop = track.times[[0, -1]], bins.epochs[0, 0], bins.epochs[-1, 1]
    inside = np.count_nonzero((track.times >= start) & (track.times < stop))
    if last < start or first >= stop or (last - first > 300 * (stop - start) and inside < 3):
        raise ValueError(
            f"Signal {name!r} runs from {first:.6g} to {last:.6g} s, and the epochs from "
            f"{start:.6g} to {stop:.6g} s. Give a signal's times in seconds, on the spikes' "
            "clock: unit= and sample_rate= apply to the spike times only. For a table that is "
            "read, pass signals_unit=."
        )
    if last - first > 300 * (stop - start) and inside < 0.003 * len(bins):
        warn(
            f"Signal {name!r} runs from {first:.6g} to {last:.6g} s, with only {inside} samples in "
            "the epochs. Check that its times are in seconds: unit= applies to spike times only."
        )
    return track
