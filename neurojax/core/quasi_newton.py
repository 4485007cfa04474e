"""Limited-memory BFGS as an Optax transformation that needs one evaluation an update."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Int

Precondition = Callable[[Float[Array, " weight"]], Float[Array, " weight"]]


class Status(IntEnum):
    """Where one minimization stands."""

    RUNNING = 0
    CONVERGED = 1
    STALLED = 2  # no step, however short, lowers the objective


class QuasiNewtonState(NamedTuple):
    """The best point so far, and what has been learned on the way to it."""

    best: Float[Array, " weight"]
    value: Float[Array, ""]
    gradient: Float[Array, " weight"]
    moves: Float[Array, "memory weight"]  # oldest first
    gradient_changes: Float[Array, "memory weight"]
    step_size: Float[Array, ""]
    recent_decrease: Float[Array, ""]
    gain: Float[Array, ""]
    status: Int[Array, ""]


def quasi_newton(
    tolerance: Any = 1e-6, memory: int = 10, noise: Any = 1e-6, patience: Any = 0.0
) -> optax.GradientTransformationExtraArgs:
    """L-BFGS whose line search is spread over the updates.

    Each update judges the point just evaluated. It moves on from there if the point is good, and
    back toward the best one if not. So under `vmap` all the problems share every evaluation, and
    none waits for another's line search. Once `state.status` leaves `Status.RUNNING`, the updates
    lead to `state.best` and stay there.

    `update` takes the objective as `value=`, and optionally `precondition=`, a function that
    multiplies a flat gradient by an approximate inverse Hessian. It may change between updates.

    Args:
        tolerance: Converge when the predicted decrease is below this.
        memory: The number of earlier steps to learn from.
        noise: The objective's relative rounding error. Changes within it are judged by slope.
        patience: For a rough `precondition`, whose predictions flatter: also wait until the sum of
            past decreases, each weighted by `patience ** age`, is below 30 tolerances.

    >>> import jax
    >>> solver, x = quasi_newton(), jnp.zeros(2)
    >>> state = solver.init(x)
    >>> while state.status == Status.RUNNING:
    ...     value, grad = jax.value_and_grad(lambda x: jnp.sum((x - 3) ** 2))(x)
    ...     updates, state = solver.update(grad, state, x, value=value)
    ...     x = optax.apply_updates(x, updates)
    >>> x.round(3).tolist()
    [3.0, 3.0]
    """

    def init(params: optax.Params) -> QuasiNewtonState:
        point = ravel_pytree(params)[0]
        zero, history = jnp.zeros((), point.dtype), jnp.zeros((memory, len(point)), point.dtype)
        unknown, running = zero + jnp.inf, jnp.int32(Status.RUNNING)
        gradient = jnp.zeros_like(point)
        return QuasiNewtonState(
            point, unknown, gradient, history, history, zero + 1, zero, unknown, running
        )

    def update(
        updates: optax.Updates,
        state: Any,
        params: Any = None,
        *,
        value: Array,
        precondition: Precondition = lambda gradient: gradient,
        **_: Any,
    ) -> tuple[optax.Updates, QuasiNewtonState]:
        (point, unravel), gradient = ravel_pytree(params), ravel_pytree(updates)[0]
        state = _judge(state, point, value, gradient, noise, patience)
        direction = -_inverse_hessian_times_gradient(state, precondition)
        gain = -state.gradient @ direction / 2
        settled = patience * state.recent_decrease < 30 * tolerance
        converged = (gain < tolerance) & (settled | (gain < 1e-4 * tolerance))
        stalled = ~jnp.isfinite(state.value + gain) | (state.step_size * gain < 1e-6 * tolerance)
        verdict = jnp.where(stalled, Status.STALLED, Status.RUNNING)
        verdict = jnp.where(converged & jnp.isfinite(state.value), Status.CONVERGED, verdict)
        status = jnp.where(state.status == Status.RUNNING, verdict, state.status).astype(jnp.int32)
        target = state.best + jnp.where(status == Status.RUNNING, state.step_size * direction, 0)
        return unravel(target - point), state._replace(gain=gain, status=status)

    return optax.GradientTransformationExtraArgs(init, update)


def _judge(
    state: QuasiNewtonState, point: Array, value: Array, gradient: Array, noise: Any, patience: Any
) -> QuasiNewtonState:
    """Accept the point and learn from it, or shorten the step."""
    move = point - state.best
    slope_before, slope_after = state.gradient @ move, gradient @ move
    change = value - state.value
    decreased = change <= 1e-4 * slope_before
    within_noise = change <= noise * (jnp.abs(value) + 1e4)
    accepted = decreased | (within_noise & (slope_after <= -0.8 * slope_before))
    accepted &= jnp.isfinite(value + gradient.sum()) & (state.status == Status.RUNNING)
    learned = accepted & (slope_after - slope_before > -1e-6 * slope_before)

    def remember(history: Array, latest: Array) -> Array:
        return jnp.where(learned, jnp.concatenate([history, latest[None]])[1:], history)

    # The minimum of the parabola through both points, unless the objective has blown up.
    shrink = jnp.clip(-slope_before / (2 * (change - slope_before)), 0.2, 0.5)
    shrink = jnp.where(jnp.isfinite(change), shrink, 0.1)
    decrease = jnp.abs(slope_before + slope_after) / 2
    return state._replace(
        best=jnp.where(accepted, point, state.best),
        value=jnp.where(accepted, value, state.value),
        gradient=jnp.where(accepted, gradient, state.gradient),
        moves=remember(state.moves, move),
        gradient_changes=remember(state.gradient_changes, gradient - state.gradient),
        step_size=jnp.minimum(state.step_size * jnp.where(accepted, 4, shrink), 1),
        recent_decrease=jnp.where(
            accepted, patience * state.recent_decrease + decrease, state.recent_decrease
        ),
    )


def _inverse_hessian_times_gradient(state: QuasiNewtonState, precondition: Precondition) -> Array:
    """The two loops of L-BFGS, each written as a triangular solve."""
    moves, changes = state.moves, state.gradient_changes
    if not len(moves):
        return precondition(state.gradient)
    products = moves @ changes.T
    curvatures = jnp.diag(products)
    upper = products + jnp.diag(curvatures == 0)  # a slot not yet filled does nothing
    alphas = solve_triangular(upper, moves @ state.gradient)
    scale = jnp.where(
        curvatures[-1] > 0, curvatures[-1] / (changes[-1] @ precondition(changes[-1])), 1
    )
    step = scale * precondition(state.gradient - alphas @ changes)
    return step + solve_triangular(upper, curvatures * alphas - changes @ step, trans="T") @ moves
