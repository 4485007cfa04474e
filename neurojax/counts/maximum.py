"""Many small likelihoods, maximized side by side by damped Newton steps.

The steps are taken on the host: a compiled loop would take seconds to build, for a few numbers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from neurojax.fitting.device import compiled, in_threads

_MOST_STEPS = 300
_SETTLED, _REACHED = 1e-11, 1e-3  # nats left to gain


class Maxima(NamedTuple):
    """Of each problem from each start. One that was not reached has a log-likelihood of -inf."""

    point: Float[np.ndarray, "problem start parameter"]
    covariance: Float[np.ndarray, "problem start parameter parameter"]
    log_likelihood: Float[np.ndarray, "problem start"]

    def best(self, values: np.ndarray) -> np.ndarray:
        """Those of each problem's highest maximum, from `(problem, start, ...)` values."""
        return values[np.arange(len(values)), self.log_likelihood.argmax(axis=1)]

    def doubt(self, values: np.ndarray, weights: Any = 1) -> np.ndarray:
        """The mean square of how far the other maxima's values lie, weighted by likelihood."""
        lead = np.nan_to_num(self.best(self.log_likelihood))[:, None]
        weights = np.nan_to_num(np.exp(self.log_likelihood - lead) * weights)
        squares = np.nan_to_num(values - self.best(values)[:, None]) ** 2
        weights /= weights.sum(axis=1, keepdims=True).clip(1e-300)
        return np.einsum("ps,ps...->p...", weights, squares)


def in_blocks(program: Callable[[Int[np.ndarray, " block"]], Any], n: int, block: int) -> Any:
    """The joined results of a program of indices, which is always given `block` of them."""

    def one(first: int) -> Any:
        return jax.device_get(program(np.arange(first, first + block).clip(max=n - 1)))

    parts = in_threads(one, range(0, n, block))
    return jax.tree.map(lambda *each: np.concatenate(each)[:n], *parts)


def maximize(
    log_likelihood: Callable[..., Array],
    starts: Float[np.ndarray, "problem start parameter"],
    free: Bool[np.ndarray, "problem parameter"],
    data: tuple[np.ndarray, ...],
    block: int,
) -> Maxima:
    """`log_likelihood(point, *data)`, where each of the data has a row for each problem."""
    points, problems = np.concatenate(starts), np.arange(len(starts)).repeat(starts.shape[1])
    free, tasks, damping = free[problems], np.arange(len(points)), np.full(len(points), 0.01)

    def measure(at: np.ndarray) -> Any:
        def program(some: np.ndarray) -> Any:
            rows = [each[problems[tasks[some]]] for each in data]
            return _derivatives(log_likelihood, at[some], rows)

        return in_blocks(program, len(tasks), block)

    value, gradient, hessian = known = measure(points)
    gain, covariance = np.full(len(points), np.inf), np.zeros_like(hessian)
    for _ in range(_MOST_STEPS):
        slope = np.nan_to_num(gradient[tasks]) * free[tasks]
        axes, curvature = _axes(hessian[tasks], free[tasks], abs(slope) / (5 + abs(points[tasks])))
        along, covariance[tasks] = (
            (slope[:, None] @ axes)[:, 0],
            axes / curvature[:, None] @ axes.mT,
        )
        gain[tasks] = (along**2 / curvature).sum(axis=1) / 2
        steps = (axes @ (along / (curvature + damping[tasks, None]))[..., None])[..., 0]
        going = (gain[tasks] > _SETTLED) & (damping[tasks] < 1e8)
        if not (tasks := tasks[going]).size:
            break
        tried = points[tasks] + steps[going]
        found = measure(tried)
        better = (found[0] > value[tasks]) & np.isfinite(found[2]).all(axis=(1, 2))
        for kept, new in zip((points, *known), (tried, *found), strict=True):
            kept[tasks[better]] = new[better]
        damping[tasks] = np.where(better, damping[tasks] / 8, np.maximum(damping[tasks] * 8, 1e-3))
    reached = (gain < _REACHED) & np.isfinite(value)
    points[~reached], covariance[~reached], value[~reached] = np.nan, np.nan, -np.inf
    return Maxima(*(x.reshape(starts.shape[:2] + x.shape[1:]) for x in (points, covariance, value)))


def _axes(hessian: np.ndarray, free: np.ndarray, least: np.ndarray) -> tuple[np.ndarray, ...]:
    """The principal directions among the free parameters, and the size of each one's curvature."""
    hessian = np.nan_to_num(hessian)
    scale = (free / np.sqrt(abs(hessian.diagonal(0, 1, 2)) + least + 1e-200))[..., None]
    values, vectors = np.linalg.eigh(hessian * scale * scale.mT)
    return scale * vectors, abs(values) + 1e-13


@partial(compiled, static_argnums=0)
@partial(jax.vmap, in_axes=(None, 0, 0))
def _derivatives(log_likelihood: Callable[..., Array], point: Array, data: list) -> Any:
    def slope(at: Array) -> Any:
        gradient, value = jax.jacfwd(lambda x: (log_likelihood(x, *data),) * 2, has_aux=True)(at)
        return gradient, (value, gradient)

    hessian, (value, gradient) = jax.jacfwd(slope, has_aux=True)(point)
    return value, gradient, hessian
