"""The threshold of least expected loss, from samples or from two distributions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy import special

from neurojax.data.checks import chances, not_negative, numbers, positive
from neurojax.detection.roc import Roc, by_blocks
from neurojax.fitting.device import exact_arithmetic, traced
from neurojax.tabular import tabular

LogDensity = Callable[[np.ndarray], Any]


@tabular("threshold", "above", "hit", "false_alarm", "loss", "ideal_loss")
class Rule(NamedTuple):
    """Say "yes" where `(response >= threshold) == above`.

    Thresholds and crossings are in the responses' units, and losses in those of `miss` and
    `false_alarm`.

    Attributes:
        threshold: Infinite where it is best always to give the same answer.
        above: False where it is low responses that speak for the stimulus.
        loss: Expected on each trial.
        crossings: All responses at which the likelihood ratio passes `best_ratio`, in order and
            filled out with infinity. Like `ideal_loss`, it needs distributions.
        ideal_loss: That of an observer who changes answer at every crossing.
    """

    threshold: Float[Any, " *neuron"]
    above: Bool[Any, " *neuron"]
    hit: Float[Any, " *neuron"]
    false_alarm: Float[Any, " *neuron"]
    loss: Float[Any, " *neuron"]
    crossings: Float[Any, "*neuron crossing"] | None = None
    ideal_loss: Float[Any, " *neuron"] | None = None


def stakes(prior: ArrayLike, miss: ArrayLike, false_alarm: ArrayLike) -> tuple[Any, Any]:
    """The expected losses of always saying "no", and of always saying "yes"."""
    chance = chances(prior, "prior")
    return chance * positive(miss, "miss"), (1 - chance) * positive(false_alarm, "false_alarm")


@np.errstate(divide="ignore")
def best_ratio(prior: ArrayLike = 0.5, miss: ArrayLike = 1, false_alarm: ArrayLike = 1) -> Any:
    """The likelihood ratio above which "yes" is the better answer.

    The arguments broadcast. The result is a plain ratio, not its logarithm.

    Args:
        prior: The chance that the stimulus is present.
        miss: With `false_alarm`, the loss for each error, beyond that for the right answer.

    >>> float(best_ratio(prior=0.2, miss=2))
    2.0
    """
    no, yes = stakes(prior, miss, false_alarm)
    return yes / no


def best_threshold(
    present: ArrayLike,
    absent: ArrayLike,
    *,
    prior: ArrayLike = 0.5,
    miss: ArrayLike = 1,
    false_alarm: ArrayLike = 1,
) -> Rule:
    """The rule that does best on these responses, `(trial, *neuron)`. It lies midway between two.

    >>> float(best_threshold([5, 6, 7], [1, 2, 3]).threshold)
    4.0
    """
    losses = stakes(prior, miss, false_alarm)

    def choose(curve: Roc, _m: Any, _n: Any, neurons: slice) -> Rule:
        shape = np.shape(present)[1:]
        if any(np.shape(each) not in ((), shape) for each in losses):
            raise ValueError(f"Give one prior and loss, or one for each of the {shape} neurons.")
        at = curve.threshold
        below = np.column_stack([at[:, 1:], at[:, -1]])
        midway = np.where(below < at, (at + below) / 2, -np.inf)
        each = (np.broadcast_to(x, shape).ravel()[neurons, None] for x in losses)
        return _least_loss(midway, curve.hit, curve.false_alarm, *each)

    parts, shape = by_blocks(choose, present, absent)
    return jax.tree.map(lambda *each: np.concatenate(each).reshape(shape)[()], *parts)


@np.errstate(all="ignore")
def gaussian_threshold(
    present: tuple[ArrayLike, ArrayLike],
    absent: tuple[ArrayLike, ArrayLike],
    *,
    prior: ArrayLike = 0.5,
    miss: ArrayLike = 1,
    false_alarm: ArrayLike = 1,
) -> Rule:
    """For two Gaussians, each as `(mean, standard deviation)`. All arguments broadcast.

    >>> float(gaussian_threshold((3, 1), (1, 1)).threshold)
    2.0
    """
    if not all(isinstance(each, tuple | list) and len(each) == 2 for each in (present, absent)):
        raise ValueError("Give each Gaussian as a pair: (mean, standard deviation).")
    means = (numbers(each[0], "A mean") for each in (present, absent))
    spreads = (positive(each[1], "A standard deviation") for each in (present, absent))
    return _gaussian(*means, *spreads, *stakes(prior, miss, false_alarm))


@np.errstate(all="ignore")
def poisson_threshold(
    present: ArrayLike,
    absent: ArrayLike,
    *,
    prior: ArrayLike = 0.5,
    miss: ArrayLike = 1,
    false_alarm: ArrayLike = 1,
) -> Rule:
    """For Poisson counts with these means. The threshold is not rounded to a whole count.

    Each mean is an expected count: a number, or `(*neuron,)`. All arguments broadcast.
    """
    means = not_negative(present, "present"), not_negative(absent, "absent")
    return _poisson(*means, *stakes(prior, miss, false_alarm))


@np.errstate(all="ignore")
def density_threshold(
    present: LogDensity,
    absent: LogDensity,
    grid: ArrayLike,
    *,
    discrete: bool = False,
    prior: ArrayLike = 0.5,
    miss: ArrayLike = 1,
    false_alarm: ArrayLike = 1,
) -> Rule:
    """For any two log-densities, such as SciPy's `logpdf`, of `(*neuron, point)` responses.

    Args:
        grid: Increasing responses that cover both. Rates are integrated on it; crossings are found
            on it, then refined.
        discrete: The functions give log-probabilities, and the grid holds every possible response.
    """
    points = numbers(grid, "grid")
    if points.ndim != 1 or len(points) < 2 or not (np.diff(points) > 0).all():
        raise ValueError("grid must be a flat array of two or more increasing responses.")
    no, yes = (np.asarray(each)[..., None] for each in stakes(prior, miss, false_alarm))

    def logs(at: np.ndarray) -> list[np.ndarray]:
        with exact_arithmetic():
            return [np.asarray(function(at), np.float64) for function in (present, absent)]

    def favours(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a + np.log(no) > b + np.log(yes)

    on_grid = logs(points)
    answers = favours(*on_grid)
    changes = answers[..., 1:] != answers[..., :-1]
    cells = np.argsort(~changes, kind="stable")[..., : max(changes.sum(axis=-1).max(), 1)]
    low, high, first = points[cells], points[cells + 1], np.take_along_axis(answers, cells, -1)
    for _ in range(0 if discrete else 50):
        middle = (low + high) / 2
        same = favours(*logs(middle)) == first
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    crossings, real = (low + high) / 2, np.take_along_axis(changes, cells, -1)

    def beyond(density: np.ndarray) -> np.ndarray:
        density = np.broadcast_to(density, answers.shape)
        masses = density if discrete else _trapezoids(points, density)
        tails = masses[..., ::-1].cumsum(axis=-1)[..., ::-1]
        if len(off := tails[..., 0][~(np.abs(tails[..., 0] - 1) < 0.01)]):
            raise ValueError(
                f"A distribution has a total of {off[0]:.3g} on the grid. Pass normalized "
                "log-densities, and a grid that is wide and fine enough."
            )
        tail = np.take_along_axis(tails, cells + discrete, -1)
        if not discrete:
            left, right = (np.take_along_axis(density, cells + i, -1) for i in (0, 1))
            part, width = crossings - points[cells], np.diff(points)[cells]
            tail -= part * (left + (right - left) * part / width / 2)
        return np.where(real, tail / tails[..., :1], 0)

    hit, false = (beyond(np.exp(each)) for each in on_grid)
    return _from_crossings(np.where(real, crossings, np.inf), hit, false, no, yes)


def _trapezoids(points: np.ndarray, density: np.ndarray) -> np.ndarray:
    return np.diff(points) * (density[..., 1:] + density[..., :-1]) / 2


def _columns(*values: Any) -> list[Any]:
    return [each[..., None] for each in (jnp if traced() else np).broadcast_arrays(*values)]


def _quotient(top: Any, bottom: Any, exists: Any = True) -> tuple[Any, Any]:
    """Finite even where there is none, to keep derivatives so; and where there is one."""
    xp = jnp if traced() else np
    exists = exists & (bottom != 0) & xp.isfinite(top) & xp.isfinite(bottom)
    return xp.where(exists, top, 0) / xp.where(exists, bottom, 1), exists


def _gaussian(*arguments: Any) -> Rule:
    xp, functions = (jnp, jax.scipy.special) if traced() else (np, special)
    mean, origin, spread, unit, no, yes = _columns(*arguments)
    d, s = (mean - origin) / unit, spread / unit
    # In these units the crossings solve a z² + 2 d z - c = 0. This form is exact as `a` nears 0.
    a, c = s**2 - 1, d**2 + 2 * s**2 * xp.log(s * yes / no)
    square = d**2 + a * c
    root = d + xp.where(d < 0, -1, 1) * xp.sqrt(xp.where(square > 0, square, 1))
    z, real = _quotient(xp.concat([c, -root], axis=-1), xp.concat([root, a], axis=-1), square > 0)
    order = xp.argsort(xp.where(real, z, xp.inf), axis=-1)
    z, real = (xp.take_along_axis(each, order, -1) for each in (z, real))
    hit, false = real * functions.ndtr((d - z) / s), real * functions.ndtr(-z)
    no = no + 0 * (d + s)  # so that NaN in gives NaN out
    return _from_crossings(xp.where(real, origin + unit * z, xp.inf), hit, false, no, yes)


def _poisson(*arguments: Any) -> Rule:
    xp, functions = (jnp, jax.scipy.special) if traced() else (np, special)
    high, low, no, yes = _columns(*arguments)
    high, low = (xp.maximum(mean, 1e-30) for mean in (high, low))
    count, real = _quotient(xp.log(yes / no) + high - low, xp.log(high / low))
    real &= count > 0
    least = xp.ceil(jax.lax.stop_gradient(count) if traced() else count).clip(1)
    hit, false = (real * functions.gammainc(least, mean) for mean in (high, low))
    no = no + 0 * (high + low)
    return _from_crossings(xp.where(real, count, xp.inf), hit, false, no, yes)


def _from_crossings(crossings: Any, hit: Any, false: Any, no: Any, yes: Any) -> Rule:
    """Given the chances of a response at or above each."""
    xp = jnp if traced() else np

    def between(first: float, values: Any, last: float) -> Any:
        widths = [(0, 0)] * (values.ndim - 1) + [(1, 1)]
        return xp.pad(values, widths, constant_values=(first, last))

    hit, false = between(1, hit, 0), between(1, false, 0)
    ideal = xp.minimum(-no * xp.diff(hit), -yes * xp.diff(false)).sum(axis=-1)
    rule = _least_loss(between(-np.inf, crossings, np.inf), hit, false, no, yes)
    return rule._replace(crossings=crossings, ideal_loss=ideal)


def _least_loss(thresholds: Any, hit: Any, false: Any, no: Any, yes: Any) -> Rule:
    """Among `(*neuron, threshold)` candidates. A tie goes to "yes" above the threshold."""
    xp = jnp if traced() else np
    upward = no * (1 - hit) + yes * false
    downward = no + yes - upward
    above = ~(downward.min(axis=-1) < upward.min(axis=-1) - 1e-6 * xp.minimum(no, yes)[..., 0])
    losses = xp.where(above[..., None], upward, downward)
    best = losses.argmin(axis=-1)[..., None]
    threshold, hit, false, loss = (
        xp.take_along_axis(each, best, -1)[..., 0] for each in (thresholds, hit, false, losses)
    )
    hit, false = (xp.where(above, each, 1 - each) for each in (hit, false))
    return Rule(threshold + 0 * loss, above, hit + 0 * loss, false + 0 * loss, loss[()])
