"""Newton's method for the peak of a function of a few variables."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Point = Float[Array, " dimension"]
_MOST_STEPS = 50


class Local(NamedTuple):
    """A function's value, gradient and negated Hessian at a point."""

    point: Point
    value: Float[Array, ""]
    slope: Point
    bend: Float[Array, "dimension dimension"]


def _local(function: Callable[[Point], Array], point: Point) -> Local:
    def slope(at: Point) -> tuple[Point, tuple[Array, Point]]:
        gradient, value = jax.jacfwd(lambda x: (function(x),) * 2, has_aux=True)(at)
        return gradient, (value, gradient)

    hessian, (value, gradient) = jax.jacfwd(slope, has_aux=True)(point)
    return Local(point, value, gradient, -hessian)


def at_least(matrix: Float[Array, "n n"], floor: Any) -> Float[Array, "n n"]:
    """With its eigenvalues raised to `floor`. Only the matrix as it was has derivatives."""
    if len(matrix) == 1:
        return jnp.maximum(matrix, floor)
    values, vectors = jnp.linalg.eigh(jax.lax.stop_gradient(matrix))
    return matrix + vectors * jnp.maximum(floor - values, 0) @ vectors.T


def solve(matrix: Float[Array, "n n"], vector: Float[Array, " n"]) -> Float[Array, " n"]:
    return vector / matrix[0] if len(matrix) == 1 else jnp.linalg.solve(matrix, vector)


def climb(
    function: Callable[[Point], Array], low: Point, high: Point, reach: float, derivatives: bool
) -> tuple[Point, Float[Array, "dimension dimension"]]:
    """The peak that lies uphill of zero, within bounds; and the negated Hessian there.

    A step is about `reach` long at most, and is shortened until it gains. With `derivatives`,
    which cost two more evaluations, both are differentiable in all that `function` closes over.
    """
    tolerance = float(jnp.finfo(low.dtype).eps) ** 0.25

    def step_from(here: Local) -> Point:
        x, _, slope, bend = jax.lax.stop_gradient(here)
        free = ((x > low) | (slope > 0)) & ((x < high) | (slope < 0))
        least = jnp.linalg.norm(jnp.where(free, slope, 0)) / reach + 1e-12
        bend = at_least(jnp.where(free & free[:, None], bend, 0), least)
        return solve(bend, jnp.where(free, here.slope, 0))

    def improve(state: tuple[int, Local, Point]) -> tuple[int, Local, Point]:
        count, best, step = state
        trial = jax.lax.stop_gradient(_local(function, (best.point + step).clip(low, high)))
        gains = (trial.value > best.value) & jnp.isfinite(trial.bend).all()
        best = jax.tree.map(lambda new, old: jnp.where(gains, new, old), trial, best)
        return count + 1, best, jnp.where(gains, step_from(trial), step / 4)

    def moving(state: tuple[int, Local, Point]) -> Array:
        return (state[0] == 0) | ((state[0] < _MOST_STEPS) & (abs(state[2]).max() > tolerance))

    zero = jnp.zeros_like(low)
    nowhere = Local(zero, jnp.array(-jnp.inf, low.dtype), zero, jnp.outer(zero, zero))
    last = jax.lax.while_loop(moving, improve, (0, nowhere, zero))[1]
    last = _local(function, last.point) if derivatives else last
    step = step_from(last)
    smooth = abs(step).max() <= tolerance  # at a corner it is not, and no step gains
    peak = last.point + jnp.where(smooth, step, 0)
    return peak, (_local(function, peak) if derivatives else last).bend
