"""Renewal processes of constant rate, fitted from their intervals alone, with no pass over bins."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Bool, Float, Int

from neurojax.core.laws import Gamma, InverseGaussian, Law, LogNormal
from neurojax.data.ragged import sums
from neurojax.fitting.device import compiled, in_threads
from neurojax.fitting.solver.passes import padded, rows_of
from neurojax.model.segments import Intervals

LEAST_INTERVALS = 3  # to estimate a shape from
_LEAST_CV = 1e-4  # in a train that is more regular, the likelihood may have no maximum
_MOST_STEPS, _TOLERANCE = 200, 1e-6
_BLOCK, _OPEN = 2**17, 2**9  # whole and open intervals at a time, so that they stay in the cache


class Estimate(NamedTuple):
    """For each neuron.

    Attributes:
        logs: Of the mean interval, and of the law's unit-free shape.
        active: Whether it has a spike, and so a mean.
        shaped: Whether the shape was estimated. If not, it is held at a CV of 1 for want of
            intervals, or at the least CV.
        n_intervals: Whole ones.
    """

    logs: Float[np.ndarray, "neuron 2"]
    covariance: Float[np.ndarray, "neuron 2 2"] | None
    converged: Bool[np.ndarray, " neuron"]
    active: Bool[np.ndarray, " neuron"]
    shaped: Bool[np.ndarray, " neuron"]
    n_intervals: Int[np.ndarray, " neuron"]


def by_likelihood(law: type[Law], intervals: Intervals, rough: bool = False) -> Estimate:
    """Maximum likelihood, open segments included.

    A `rough` one is that of the whole intervals alone, and has no covariance.
    """
    # The likelihood of a sample depends on two statistics, so two intervals can stand for it.
    if law is LogNormal:
        n, (centre, squares) = _means(intervals, _logs_then_squares)
        squares = (squares - centre**2).clip(_LEAST_CV**2)
        pair = np.exp(centre + np.outer([-1, 1], np.sqrt(squares)))
        mean, squared_cv = np.exp(centre + squares / 2), np.expm1(squares)
    elif law is InverseGaussian:
        n, (mean, inverse) = _means(intervals, lambda x: (x, 1 / x))
        squared_cv = (mean * inverse - 1).clip(_LEAST_CV**2)
        pair = _pair(mean, 1 / (1 + squared_cv))
    elif law is Gamma:
        n, (mean, logs) = _means(intervals, lambda x: (x, np.log(x)))
        gap = (np.log(mean) - logs).clip(_LEAST_CV**2 / 2)
        squared_cv = 1 / _gamma_shape(gap)
        pair = _pair(mean, np.exp(-2 * gap))
    else:
        n, (mean,) = _means(intervals, lambda x: (x,))
        squared_cv, pair = np.ones_like(mean), np.stack([mean, mean])
    method = None if rough else _likelihood
    return _estimate(method, law, intervals, n, mean, squared_cv, np.where(n > 0, pair, 1).T)


def by_moments(law: type[Law], intervals: Intervals, rough: bool = False) -> Estimate:
    """The law with the intervals' mean and variance. One that an edge cuts off counts as the law
    expects it to, and the wait for a first spike is not used."""
    n, powers = _means(intervals, lambda x: (x, squares := x * x, squares * x, squares * squares))
    squared_cv = (powers[1] / powers[0] ** 2 - 1).clip(_LEAST_CV**2)
    method = None if rough else _moments
    return _estimate(method, law, intervals, n, powers[0], squared_cv, np.where(n > 0, powers, 1).T)


def _logs_then_squares(x: np.ndarray) -> Iterator[np.ndarray]:
    yield (logs := np.log(x))
    yield np.square(logs, out=logs)


def _gamma_shape(gap: np.ndarray) -> np.ndarray:
    """The root of `log(k) - digamma(k) = gap`, by correcting a formula that is right to 1.5%."""
    aim = gap
    for _ in range(7):
        shape = (3 - aim + np.sqrt((aim - 3) ** 2 + 24 * aim)) / (12 * aim)
        aim = aim + gap - np.log(shape) + scipy.special.digamma(shape)
    return shape


def _pair(mean: np.ndarray, product: np.ndarray) -> Float[np.ndarray, "2 neuron"]:
    """The two numbers with this mean whose product, over the mean's square, is as given."""
    greater = 1 + np.sqrt(1 - product)
    return mean * np.stack([product / greater, greater])


def _means(
    intervals: Intervals, statistics: Callable[[np.ndarray], Iterable[np.ndarray]]
) -> tuple[Int[np.ndarray, " neuron"], Float[np.ndarray, "statistic neuron"]]:
    """The number of whole intervals, and their means, for a few neurons at a time."""
    (lengths, _, ends, opened), edges = intervals
    n = np.diff(edges) - (opened >= 0).sum(axis=1)
    cuts = np.searchsorted(edges, np.arange(_BLOCK, edges[-1], _BLOCK))

    def totals(block: tuple[int, int]) -> list[np.ndarray]:
        where, local = np.s_[edges[block[0]] : edges[block[1]]], np.r_[0, n[slice(*block)].cumsum()]
        whole = lengths[where][ends[where] == 2] if opened.size else lengths[where]
        return [sums(values, local) for values in statistics(whole)]

    blocks = list(pairwise([0, *cuts.tolist(), len(n)]))
    return n, np.hstack(in_threads(totals, blocks)) / np.where(n > 0, n, np.nan)


def _estimate(
    method: Callable[..., Any] | None,
    law: type[Law],
    intervals: Intervals,
    n: np.ndarray,
    mean: np.ndarray,
    squared_cv: np.ndarray,
    summary: np.ndarray,
) -> Estimate:
    """From a start that the whole intervals give."""
    lengths, opened, closed = intervals.open()
    enough = (n >= LEAST_INTERVALS) & bool(law.shape_name)
    shaped, n_spikes = enough & (squared_cv > 1.01 * _LEAST_CV**2), n + closed.sum(axis=1)
    if lengths.size:  # in short trials the whole intervals are the short ones
        overall = (np.nan_to_num(n * mean) + lengths.sum(axis=1)) / n_spikes.clip(1)
        mean = np.where(enough & (squared_cv < 0.01), mean, overall)
    shape = law.shape_for(np.where(enough, squared_cv, 1))
    start = np.log(np.column_stack([np.where(mean > 0, mean, 1), shape]))
    free = np.column_stack([n_spikes > 0, shaped])
    if method is None:
        return Estimate(start, None, n > 0, n_spikes > 0, shaped, n)
    inputs = start, free, (n, summary, lengths, opened, closed)
    size = int(np.clip(_OPEN // max(lengths.shape[1], 1), 1, len(n)))

    def solve(first: int) -> Any:
        some = rows_of(inputs, padded(np.arange(first, len(n)), size))
        return jax.device_get(_newton(method, law, *some))

    parts = zip(*in_threads(solve, range(0, len(n), size)), strict=True)
    logs, covariance, converged = (np.concatenate(part)[: len(n)] for part in parts)
    return Estimate(logs, covariance, converged, n_spikes > 0, shaped, n)


class _Local(NamedTuple):
    """What is known at one point: a merit to lower, Newton's step, and its gain in nats."""

    merit: Array
    step: Array
    gain: Array
    covariance: Array


@partial(compiled, static_argnums=(0, 1))
@partial(jax.vmap, in_axes=(None, None, 0, 0, 0))
def _newton(method: Any, law: type[Law], start: Array, free: Array, data: Any) -> Any:
    """Steps are at most one long, and are halved until the merit falls."""

    def step(state: Any) -> Any:
        count, size, best, there = state
        point = best + size * there.step / jnp.maximum(jnp.abs(there.step).max(), 1)
        here = method(law, point, free, *data)
        better = here.merit <= there.merit + 1e-12 * jnp.abs(there.merit)
        kept = jax.tree.map(partial(jnp.where, better), (point, here), (best, there))
        return count + 1, jnp.where(better, 1, size / 2), *kept

    def running(state: Any) -> Array:
        return (state[0] < _MOST_STEPS) & (state[1] > 1e-9) & (state[3].gain > _TOLERANCE)

    unset = _Local(jnp.inf, jnp.zeros(2), jnp.inf, jnp.zeros((2, 2)))  # type: ignore[arg-type]
    _, _, best, there = jax.lax.while_loop(running, step, (0, 1.0, start, unset))
    return best + there.step * (there.gain <= _TOLERANCE), there.covariance, there.gain < 1e-4


def _likelihood(
    law: type[Law],
    point: Array,
    free: Array,
    n: Array,
    pair: Array,
    lengths: Array,
    opened: Array,
    closed: Array,
) -> _Local:
    def loss(point: Array) -> Array:
        at = law.of(*jnp.exp(point))
        edges = at.log_open(lengths, opened | closed).sum() if lengths.size else 0
        return (
            closed.sum() * point[0] - jnp.where(n > 0, n * at.log_density(pair).mean(), 0) - edges
        )

    def slopes(point: Array) -> tuple[Array, Any]:
        gradient, value = jax.jacfwd(lambda at: (loss(at),) * 2, has_aux=True)(point)
        return gradient, (value, gradient * free)

    hessian, (value, gradient) = jax.jacfwd(slopes, has_aux=True)(point)
    hessian = _among(free, hessian)
    # Where it is not positive, a larger diagonal makes it so.
    (a, b), (_, c) = hessian
    lifted = hessian + jnp.diag(2 * jnp.abs(jnp.diag(hessian)) + jnp.abs(b) + 1e-6)
    inverse = _inverse(jnp.where((a > 0) & (a * c > b * b), hessian, lifted))
    step = -(inverse * gradient).sum(axis=1)
    return _Local(value, step, -(step * gradient).sum() / 2, inverse)


def _moments(
    law: type[Law],
    point: Array,
    free: Array,
    n: Array,
    powers: Array,
    lengths: Array,
    opened: Array,
    closed: Array,
) -> _Local:
    def deviations(point: Array) -> tuple[Array, Any]:
        """Of the first two powers from their means, in the sample's units: totals and products."""
        at, units = law.of(*jnp.exp(point)), powers[0] ** jnp.arange(1, 5)
        seen = powers / units
        due = jnp.exp(point[0] * jnp.arange(1, 3)) * jnp.stack([1, 1 + at.cv**2]) / units[:2]
        cut = jnp.stack([at.moment_beyond(lengths, power) for power in (1, 2)])
        cut = jnp.where(opened, cut / units[:2, None] - due[:, None], 0)
        means = seen[:2] - due
        spread = jnp.stack([seen[1:3], seen[2:]]) - jnp.outer(seen[:2], seen[:2])
        totals = free * (n * means + cut.sum(axis=1))
        return totals, (totals, n * (spread + jnp.outer(means, means)) + cut @ cut.T)

    slopes, (totals, products) = jax.jacfwd(deviations, has_aux=True)(point)
    inverse, count = _inverse(_among(free, slopes)), n + opened.sum()
    step, covariance = -inverse @ totals, inverse @ (products * jnp.outer(free, free)) @ inverse.T
    return _Local(jnp.sum(totals**2), step, count * (step @ step), covariance)


def _among(free: Array, matrix: Array) -> Array:
    return jnp.where(jnp.outer(free, free), matrix, jnp.eye(2))


def _inverse(matrix: Float[Array, "2 2"]) -> Float[Array, "2 2"]:
    (a, b), (c, d) = matrix
    return jnp.array([[d, -b], [-c, a]]) / (a * d - b * c)
