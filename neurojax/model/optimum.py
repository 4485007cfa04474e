"""The optimum as a JAX function of whatever the objective depends on.

It is found by Fisher scoring under `stop_gradient`. Its derivatives come from the condition that
the gradient is zero there, so they cost one linear solve, however many steps were taken.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from neurojax.core.metric import OwnMetric
from neurojax.core.quasi_newton import Status, initial_state, quasi_newton

Points = Float[Array, "neuron parameter"]
_MOST_STEPS, _MEMORY = 500, 8


def minimize(
    objective: Callable[[Points], Float[Array, " neuron"]],
    curvature: Callable[[Points], Float[Array, "neuron parameter parameter"]],
    start: Points,
    free: Bool[Array, "neuron parameter"],
) -> tuple[Points, OwnMetric]:
    """Each neuron's minimum, or NaN if it is not reached; and the metric there.

    `curvature` approximates the Hessian. Neither function may carry derivatives.
    """
    eps = jnp.finfo(start.dtype).eps
    solver = quasi_newton(tolerance=100 * eps, memory=_MEMORY, noise=10 * eps)

    def metrics_at(points: Points, gradients: Points) -> OwnMetric:
        least = jnp.abs(gradients) / (5 + jnp.abs(points))
        return jax.vmap(partial(OwnMetric.of, damping=100 * eps))(curvature(points), free, least)

    @jax.vmap
    def update(point: Array, value: Array, gradient: Array, metric: OwnMetric, state: Any) -> Any:
        def precondition(vector: Array) -> Array:
            return metric.unwhiten(metric.whiten(vector))

        move, state = solver.update(gradient, state, point, value=value, precondition=precondition)
        return point + move, state

    def step(carry: Any) -> Any:
        count, points, metrics, states = carry
        values, pull_back = jax.vjp(objective, points)
        gradients = jnp.where(free, pull_back(jnp.ones_like(values))[0], 0)
        better = (values < states.value)[:, None]
        best = jnp.where(better, points, states.best), jnp.where(better, gradients, states.gradient)
        metrics = jax.lax.cond(count % 3 == 0, metrics_at, lambda *_: metrics, *best)
        points, states = update(points, values, gradients, metrics, states)
        return count + 1, points, metrics, states

    def running(carry: Any) -> Array:
        return (carry[0] < _MOST_STEPS) & (carry[3].status == Status.RUNNING).any()

    unset = jax.tree.map(jnp.zeros_like, jax.eval_shape(metrics_at, start, start))
    states = jax.lax.while_loop(running, step, (0, start, unset, initial_state(start, _MEMORY)))[3]
    reached = jnp.abs(states.gain) < 1e-3
    return jnp.where(reached[:, None], states.best, jnp.nan), metrics_at(states.best, 0 * start)


def implicitly(
    objective: Callable[[Points], Float[Array, " neuron"]],
    minimum: Points,
    metrics: OwnMetric,
    free: Bool[Array, "neuron parameter"],
) -> Points:
    """The minimum, with its derivatives in all that `objective` closes over."""
    whiten, unwhiten = (
        partial(jax.vmap(f), metrics) for f in (OwnMetric.whiten, OwnMetric.unwhiten)
    )
    eps = jnp.finfo(minimum.dtype).eps
    moves = free & jnp.isfinite(minimum)
    safe = jnp.nan_to_num(minimum)

    def condition(points: Points) -> Points:
        gradient = jax.grad(lambda at: objective(at).sum())(jnp.where(moves, points, safe))
        # The metric's own damping settles the directions in which the model is flat.
        return jnp.where(moves, gradient, 0) + metrics.diagonal * (100 * eps + ~moves) * (
            points - safe
        )

    def solve(hessian: Callable[[Points], Points], vector: Points) -> Points:
        whitened, _ = jax.scipy.sparse.linalg.cg(
            lambda x: whiten(hessian(unwhiten(x))), vector, tol=eps**0.6, maxiter=200
        )
        return whitened

    def tangent_solve(hessian: Callable[[Points], Points], vector: Points) -> Points:
        return jax.lax.custom_linear_solve(
            hessian, vector, lambda times, b: unwhiten(solve(times, whiten(b))), symmetric=True
        )

    root = jax.lax.custom_root(condition, safe, lambda _, start: start, tangent_solve)
    return jnp.where(jnp.isnan(minimum), jnp.nan, root)
