"""Arrays of counts in a file: which axis is which, and the signals that go with them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from neurojax.data.readers import headers
from neurojax.data.readers.contents import Contents

_AXES = ("trial", "time", "unit")


def from_counts(
    name: str, scope: dict[str, Any], where: str, axes: Sequence[str] | None
) -> Contents:
    """The variable `name`. The others are signals if they have a value for each bin or trial."""
    counts = scope[name]
    others = {n: v for n, v in scope.items() if n != name and isinstance(v, np.ndarray)}
    widths = [others[n] for n in headers.best(list(others), "width") if others[n].size == 1]
    others = {n: v for n, v in others.items() if v.ndim and v.dtype.kind in "biufU"}
    clocks = [n for n, v in others.items() if v.ndim == 1 and len(v) in counts.shape and len(v) > 1]
    clock = next(
        iter(headers.best([n for n in clocks if others[n].dtype.kind != "U"], "time")), None
    )
    axes = tuple(axes or _axes(name, counts.shape, others, clock, where))
    axes = tuple("unit" if axis == "neuron" else axis for axis in axes)
    if not (len(axes) == len(set(axes) & set(_AXES)) == counts.ndim and "time" in axes):
        raise ValueError(
            f'axes must name each of the axes of {where}, of shape {counts.shape}, as "time", '
            f'"unit" or "trial"; got {axes}.'
        )
    lacking = [axis for axis in _AXES if axis not in axes]
    full = counts.reshape(counts.shape + (1,) * len(lacking))
    counts = full.transpose([[*axes, *lacking].index(axis) for axis in _AXES])
    n_trials, n_bins, _ = counts.shape
    contents = Contents(counts=counts if n_trials > 1 else counts[0])
    if widths and widths[0].dtype.kind in "iuf":
        contents.width = float(widths[0].item())
    if clock is not None and len(others[clock]) == n_bins:
        contents.width = float(np.median(np.diff(others[clock].astype(np.float64))))
    for other, values in others.items():
        if n_trials == 1 and other != clock and n_bins in values.shape:
            values = np.moveaxis(values, values.shape.index(n_bins), 0)
        elif n_trials > 1 and values.shape in ((n_bins,), (n_trials, n_bins)):
            values = np.broadcast_to(values, (n_trials, n_bins))
        elif n_trials > 1 and values.shape == (n_bins, n_trials):
            values = values.T
        elif n_trials == 1 or values.shape != (n_trials,):
            continue
        contents.signals[other] = partial(np.array, values)
    contents.usual = list(contents.signals)
    return contents


def _axes(
    name: str, shape: tuple[int, ...], others: dict[str, np.ndarray], clock: str | None, where: str
) -> tuple[str, ...]:
    """Time is as long as the clock, or is much the longer axis. Trials are never guessed."""
    if len(shape) == 1:
        return ("time",)
    time = int(np.argmax(shape)) if clock is None else shape.index(len(others[clock]))
    if len(shape) == 2 and (shape[time] >= 4 * shape[1 - time] or (clock and shape[0] != shape[1])):
        by_row = [n for n, values in others.items() if values.shape == (shape[1 - time],)]
        of_units = headers.best(by_row, "unit") or not by_row
        if of_units and (time == 0 or headers.rank(name, "counts") is not None):
            return ("time", "unit") if time == 0 else ("unit", "time")
    examples: list[tuple] = [("unit", "time"), ("trial", "time")] if len(shape) == 2 else [_AXES]
    examples = [each[::-1] if len(shape) == 2 and time == 0 else each for each in examples]
    raise ValueError(
        f"{where} holds counts of shape {shape}, and does not say what its axes are. Pass "
        + " or ".join(f"axes={each}" for each in examples)
        + ", or whichever order is right."
    )
