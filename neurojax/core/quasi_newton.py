"""Limited-memory BFGS as an Optax transformation that needs one evaluation an update."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import jax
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
    moves: Float[Array, "memory weight"]  # a ring, whose next slot is `n_learned % memory`
    gradient_changes: Float[Array, "memory weight"]
    products: Float[Array, "memory memory"]  # of each move with each change that is not older
    n_learned: Int[Array, ""]
    step_size: Float[Array, ""]
    gain: Float[Array, ""]
    status: Int[Array, ""]


def initial_state(point: Any, memory: int) -> QuasiNewtonState:
    """The state before any evaluation, for `(..., weight)` points in JAX or NumPy."""
    xp, batch, size = point.__array_namespace__(), point.shape[:-1], point.shape[-1]

    def full(value: float, *shape: int, dtype: Any = point.dtype) -> Any:
        return xp.full((*batch, *shape), value, dtype=dtype)

    return QuasiNewtonState(
        best=point.copy(),
        value=full(xp.inf),
        gradient=full(0, size),
        moves=full(0, memory, size),
        gradient_changes=full(0, memory, size),
        products=full(0, memory, memory),
        n_learned=full(0, dtype="int32"),
        step_size=full(1),
        gain=full(xp.inf),
        status=full(Status.RUNNING, dtype="int32"),
    )


def quasi_newton(
    tolerance: Any = 1e-6, memory: int = 10, noise: Any = 1e-6, caution: Any = 0.0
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
        caution: For a rough `precondition`, whose predictions flatter most where progress is
            slowest: after `k` steps, divide the tolerance by `1 + (caution * k)³`.

    >>> solver, x = quasi_newton(), jnp.zeros(2)
    >>> state = solver.init(x)
    >>> while state.status == Status.RUNNING:
    ...     value, grad = jax.value_and_grad(lambda x: jnp.sum((x - 3) ** 2))(x)
    ...     updates, state = solver.update(grad, state, x, value=value)
    ...     x = optax.apply_updates(x, updates)
    >>> print(f"{x[0]:.3f}")
    3.000
    """

    def init(params: optax.Params) -> QuasiNewtonState:
        return initial_state(ravel_pytree(params)[0], memory)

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
        state = judge(state, point, value, gradient, noise)
        direction = -_inverse_hessian_times_gradient(state, precondition)
        gain = -state.gradient @ direction / 2
        state = conclude(state, gain, tolerance, caution)
        running = state.status == Status.RUNNING
        target = state.best + jnp.where(running, state.step_size * direction, 0)
        return unravel(target - point), state

    return optax.GradientTransformationExtraArgs(init, update)


def conclude(
    state: QuasiNewtonState, gain: Array, tolerance: Any, caution: Any
) -> QuasiNewtonState:
    """Set the status, given the decrease that a whole step from the best point promises."""
    converged = jnp.abs(gain) * (1 + (caution * state.n_learned) ** 3) < tolerance
    stalled = ~jnp.isfinite(state.value + gain) | (state.step_size * gain < 1e-8 * tolerance)
    verdict = jnp.where(stalled, Status.STALLED, Status.RUNNING)
    verdict = jnp.where(converged & jnp.isfinite(state.value), Status.CONVERGED, verdict)
    status = jnp.where(state.status == Status.RUNNING, verdict, state.status).astype(jnp.int32)
    return state._replace(gain=gain, status=status)


def judge(
    state: QuasiNewtonState, point: Array, value: Array, gradient: Array, noise: Any, rise: Any = 0
) -> QuasiNewtonState:
    """Accept the point and learn from it, or shorten the step.

    `rise` is the change, from the best point, in any part of the value that the gradient omits.
    """
    move = point - state.best
    slope_before, slope_after = state.gradient @ move + rise, gradient @ move + rise
    change = value - state.value
    decreased = change <= 1e-4 * slope_before
    within_noise = change <= noise * (jnp.abs(value) + 1e4)
    accepted = decreased | (within_noise & (slope_after <= -0.8 * slope_before))
    accepted &= jnp.isfinite(value + gradient.sum()) & (state.status == Status.RUNNING)
    learned = accepted & (slope_after - slope_before > -1e-6 * slope_before)

    if len(state.moves):
        state = _learn(state, learned, move, gradient - state.gradient)
    # The minimum of the parabola through both points, unless the objective has blown up.
    shrink = jnp.clip(-slope_before / (2 * (change - slope_before)), 0.2, 0.5)
    shrink = jnp.where(jnp.isfinite(change), shrink, 0.1)
    return state._replace(
        best=jnp.where(accepted, point, state.best),
        value=jnp.where(accepted, value, state.value),
        gradient=jnp.where(accepted, gradient, state.gradient),
        step_size=jnp.minimum(state.step_size * jnp.where(accepted, 4, shrink), 1),
    )


def _learn(state: QuasiNewtonState, wanted: Array, move: Array, change: Array) -> QuasiNewtonState:
    """Put a step in the ring, in place. An index past the end drops the write."""
    slot = jnp.where(wanted, state.n_learned % len(state.moves), len(state.moves))
    moves = state.moves.at[slot].set(move, mode="drop")
    return state._replace(
        moves=moves,
        gradient_changes=state.gradient_changes.at[slot].set(change, mode="drop"),
        products=state.products.at[:, slot].set(moves @ change, mode="drop"),
        n_learned=state.n_learned + wanted,
    )


def _inverse_hessian_times_gradient(state: QuasiNewtonState, precondition: Precondition) -> Array:
    """The two loops of L-BFGS, each written as a triangular solve."""
    moves, changes, memory = state.moves, state.gradient_changes, len(state.moves)
    if not memory:
        return precondition(state.gradient)
    by_age = (state.n_learned + jnp.arange(memory, dtype=jnp.int32)) % memory
    by_slot = (jnp.arange(memory, dtype=jnp.int32) - state.n_learned) % memory
    curvatures = jnp.diag(state.products)
    upper = (state.products + jnp.diag(curvatures == 0))[by_age][
        :, by_age
    ]  # empty slots do nothing

    def solve(vector: Array, trans: str) -> Array:
        return solve_triangular(upper, vector[by_age], trans=trans)[by_slot]

    alphas = solve(moves @ state.gradient, "N")
    latest = changes[by_age[-1]]
    probe, step = jax.vmap(precondition)(jnp.stack([latest, state.gradient - alphas @ changes]))
    step *= jnp.where(state.n_learned > 0, upper[-1, -1] / jnp.sum(latest * probe), 1)
    return step + solve(curvatures * alphas - changes @ step, "T") @ moves
