"""Many small likelihoods, maximized side by side by the optimizer of `Problem.optimum`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from neurojax.fitting.device import compiled, in_threads
from neurojax.model.optimum import minimize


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
    n_problems, n_starts, _ = starts.shape

    def program(indices: np.ndarray) -> Any:
        problem, start = np.divmod(indices, n_starts)
        rows = [each[problem] for each in data]
        return _climb(log_likelihood, starts[problem, start], free[problem], rows)

    found = in_blocks(program, n_problems * n_starts, block)
    return Maxima(*(each.reshape(n_problems, n_starts, *each.shape[1:]) for each in found))


@partial(compiled, static_argnums=0)
def _climb(log_likelihood: Callable[..., Array], starts: Array, free: Array, data: list) -> Any:
    def loss(points: Array) -> Array:
        return -jax.vmap(log_likelihood)(points, *data)

    def curvature(points: Array) -> Array:
        """The observed information, with any negative curvature reversed."""
        hessians = jax.vmap(jax.jacfwd(jax.jacfwd(log_likelihood)))(points, *data)
        values, vectors = jnp.linalg.eigh(jnp.where(free[:, None] & free[..., None], hessians, 0))
        return vectors * jnp.abs(values)[:, None] @ vectors.mT

    points, metrics = minimize(loss, curvature, starts, free)
    solve = jax.vmap(lambda metric, x: metric.unwhiten(metric.whiten(x)), (None, 0))
    covariances = jax.vmap(solve)(metrics, free[:, None] * jnp.eye(free.shape[1]))
    return points, covariances, jnp.nan_to_num(-loss(points), nan=-jnp.inf, neginf=-jnp.inf)
