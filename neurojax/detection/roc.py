"""The receiver operating characteristic of two samples, and its area."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from neurojax.analysis.intervals import Estimate, quantile
from neurojax.data.checks import samples
from neurojax.describe.grids import ratio
from neurojax.fitting.device import in_threads, traced
from neurojax.tabular import labelled, tabular

_BLOCK = 2**17  # responses at a time, to stay in the cache
_dot = partial(np.einsum, "np,np->n")  # not BLAS, whose threads would starve those of the blocks


@tabular("false_alarm", "hit", "threshold")
class Roc(NamedTuple):
    """The shares of responses at or above each threshold, from (0, 0) to (1, 1).

    The thresholds are infinity, then the distinct responses, downward. A neuron with fewer than
    the others repeats its last point.
    """

    false_alarm: Float[np.ndarray, "*neuron point"]
    hit: Float[np.ndarray, "*neuron point"]
    threshold: Float[np.ndarray, "*neuron point"]


def roc_curve(present: ArrayLike, absent: ArrayLike) -> Roc:
    """From responses as `(trial, *neuron)`, with NaN for a missing trial.

    >>> roc_curve([2, 3], [1, 2]).hit.tolist()
    [0.0, 0.5, 1.0, 1.0]
    """
    parts, shape = by_blocks(lambda curve, *_: curve, present, absent)
    width = max(part.hit.shape[1] for part in parts)
    columns = (
        [np.pad(each, [(0, 0), (0, width - each.shape[1])], "edge") for each in column]
        for column in zip(*parts, strict=True)
    )
    curve = Roc(*(np.concatenate(column).reshape(*shape, width) for column in columns))
    return curve if shape else labelled(curve, {"point": np.arange(width)})


def roc_area(present: ArrayLike, absent: ArrayLike, *, level: float = 0.95) -> Estimate:
    """The chance that a response with the stimulus exceeds one without; a tie counts half.

    The error is DeLong's. The interval is a score interval, which has a width even at an area of 1.

    >>> float(roc_area([2, 3], [1, 2]).value)
    0.875
    """
    z, (parts, shape) = quantile(level, np.inf), by_blocks(_area, present, absent)
    area, variance, m, n = np.concatenate(parts, axis=1)
    ends = _score_interval(area, variance, m, n, z)
    return Estimate(*(each.reshape(shape)[()] for each in (area, np.sqrt(variance), *ends)))


def by_blocks(function: Callable[..., Any], present: Any, absent: Any) -> tuple[list, tuple]:
    """`function(curve, n_present, n_absent, neurons)` of each block, and the neurons' shape."""
    if traced():
        raise TypeError("Ranks have no derivatives. Call this outside jit, grad and vmap.")
    both = samples(present, absent)
    shape = both[0].shape[1:]
    rows = [each.reshape(len(each), -1).T for each in both]
    size = max(_BLOCK // sum(map(len, both)), 1)

    def one(neurons: slice) -> Any:
        return function(*_curve(*(each[neurons] for each in rows)), neurons)

    firsts = range(0, math.prod(shape), size)
    return in_threads(one, [slice(first, first + size) for first in firsts]), shape


def _curve(
    present: Float[np.ndarray, "neuron m"], absent: Float[np.ndarray, "neuron n"]
) -> tuple[Roc, Int[np.ndarray, " neuron"], Int[np.ndarray, " neuron"]]:
    # Negated, so that the largest come first and NaN last. A stable sort merges the two runs.
    runs = np.concatenate([np.sort(np.negative(x, order="C")) for x in (present, absent)], axis=1)
    order = runs.argsort(kind="stable")
    values, hits = np.take_along_axis(runs, order, 1), (order < present.shape[1]).cumsum(axis=1)
    last = values == values  # of each run of ties
    last[:, :-1] &= values[:, 1:] != values[:, :-1]
    places, sizes = np.append(np.flatnonzero(last), 0), last.sum(axis=1, keepdims=True)
    steps = np.arange(1, max(sizes.max(), 1) + 1)
    at = places[sizes.cumsum(axis=0) - sizes + np.minimum(steps, sizes) - 1]
    hits, threshold = hits.ravel()[at] * (sizes > 0), np.where(sizes, -values.ravel()[at], np.nan)
    false_alarms = (at % runs.shape[1] + 1) * (sizes > 0) - hits
    false, hit = (ratio(np.insert(x, 0, 0, axis=1), x[:, -1:]) for x in (false_alarms, hits))
    return (
        Roc(false, hit, np.insert(threshold, 0, np.inf, axis=1)),
        hits[:, -1],
        false_alarms[:, -1],
    )


def _area(curve: Roc, m: np.ndarray, n: np.ndarray, _: slice) -> Float[np.ndarray, "4 neuron"]:
    """With its variance, from each response's placement among those of the other condition."""
    wide, tall = np.diff(curve.false_alarm), np.diff(curve.hit)
    beaten_by, beats = curve.hit[:, 1:] - tall / 2, 1 - curve.false_alarm[:, 1:] + wide / 2
    area = _dot(wide, beaten_by) / wide.sum(axis=1)
    variance = ratio(_dot(tall, (beats - area[:, None]) ** 2), m - 1)
    variance += ratio(_dot(wide, (beaten_by - area[:, None]) ** 2), n - 1)
    return np.stack([area.clip(0, 1), variance, m, n])


def _score_interval(
    area: np.ndarray, variance: np.ndarray, m: np.ndarray, n: np.ndarray, z: float
) -> Float[np.ndarray, "2 neuron"]:
    """The areas within `z` of their own standard errors of the one seen.

    Those follow Hanley and McNeil's formula in Newcombe's symmetric form, scaled to the variance
    seen. One trial's worth is added to both, so that a variance of zero is not believed.
    """

    def formula(a: np.ndarray) -> np.ndarray:
        return ratio(
            a * (1 - a) * (1 + ((m + n) / 2 - 1) * ((1 - a) / (2 - a) + a / (1 + a))), m * n
        )

    one_trial = ratio(1, np.minimum(m, n) ** 2)
    scale = z**2 * (variance + one_trial) / (formula(area) + one_trial)
    inside, outside = np.stack([area, area]), np.array([[0.0], [1.0]])
    for _ in range(40):
        middle = (inside + outside) / 2
        near = (middle - area) ** 2 <= scale * formula(middle)
        inside, outside = np.where(near, middle, inside), np.where(near, outside, middle)
    return inside + 0 * scale
