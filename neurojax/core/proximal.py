"""Quasi-Newton steps for a penalty with corners. Each step lands on exact zeros.

A step minimizes the penalty plus a quadratic model of the rest, by accelerated proximal gradients.
Those read no data, so many of them cost less than one pass.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from neurojax.core.metric import OwnMetric
from neurojax.core.penalty import FlatPenalty
from neurojax.core.quasi_newton import QuasiNewtonState

Vector = Float[Array, " weight"]
_BURST = 8  # iterations between tests of convergence


class Remainder(NamedTuple):
    """The shared metric, for multiplying: the other columns' regression on the focus's, and the
    Gram matrix of what that leaves."""

    slopes: Float[Any, "focus rest"]
    gram: Float[Any, "rest rest"]


class Model(NamedTuple):
    """An approximate Hessian, with the intercept eliminated, and a cruder one to step by."""

    times: Callable[[Vector], Vector]
    intercept: Vector  # its row, before it was eliminated
    stiffness: Vector  # the diagonal
    smooth: np.ndarray  # the weights of the focus that have no corner
    block: Float[Array, "smooth smooth"]


def quadratic_model(
    own: OwnMetric,
    rest: Remainder | None,
    penalty: FlatPenalty,
    strengths: Float[Array, " term"],
    free: Bool[Array, " weight"],
    smooth: np.ndarray,
    state: QuasiNewtonState,
) -> Model:
    """The metric, corrected by the steps that `state` remembers."""
    root, focus = own.factor * own.diagonal**0.5, len(own.diagonal)
    hessian = root.T @ root
    centred = hessian - free[0] * jnp.outer(hessian[0], hessian[0]) / hessian[0, 0]
    stiffness = jnp.maximum(jnp.diag(centred), 1e-9 * own.diagonal)
    if rest is not None:
        prior = jnp.diag(penalty.matrix(strengths, np.s_[focus:]))
        leaning = jnp.sum(rest.slopes * (centred @ rest.slopes), axis=0)
        stiffness = jnp.append(stiffness, hessian[0, 0] * jnp.diag(rest.gram) + prior + leaning)

    def metric(vector: Vector) -> Vector:
        if rest is None:
            return free * (hessian @ vector)
        near = hessian @ (vector[:focus] + rest.slopes @ vector[focus:])
        far = hessian[0, 0] * (vector[focus:].astype(rest.gram.dtype) @ rest.gram)
        far += near @ rest.slopes + penalty.pull(strengths, vector)[focus:]
        return free * jnp.append(near, far)

    corrected = _corrected(metric, state)
    row = corrected(jnp.zeros_like(stiffness).at[0].set(free[0])).at[0].add(~free[0])

    def times(vector: Vector) -> Vector:
        return corrected(vector) - row * (row @ vector / row[0])

    moves = free[smooth]
    block = jnp.where(moves & moves[:, None], centred[np.ix_(smooth, smooth)], 0)
    block += jnp.diag(jnp.where(moves, 1e-12 * own.diagonal[smooth], 1))
    return Model(times, row, penalty.even_out(stiffness), smooth, block)


def _corrected(metric: Callable[[Vector], Vector], state: QuasiNewtonState) -> Any:
    """Limited-memory BFGS in its compact form, which multiplies by the Hessian itself."""
    if not (memory := len(state.moves)):
        return metric
    by_age = (state.n_learned + jnp.arange(memory, dtype=jnp.int32)) % memory
    moves, changes = state.moves[by_age], state.gradient_changes[by_age]
    images, products = jax.vmap(metric)(moves), moves @ changes.T
    empty = jnp.diag(products) == 0
    curvatures = jnp.diag(products) + empty
    scale = jnp.where(empty[-1], 1, curvatures[-1] / (moves[-1] @ images[-1]))
    lower = jnp.tril(products, -1)
    inner = scale * moves @ images.T + (lower / curvatures) @ lower.T
    inner += jnp.diag(empty + 1e-6 * jnp.diag(inner))
    removed = scale * images + (lower / curvatures) @ changes
    removed = jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(inner), removed, lower=True)

    def times(vector: Vector) -> Vector:
        added = (changes @ vector / curvatures) @ changes
        return scale * metric(vector) + added - (removed @ vector) @ removed

    return times


class _Iterate(NamedTuple):
    points: Float[Array, "2 weight"]  # the last two
    gradients: Float[Array, "2 weight"]
    momentum: Float[Array, ""]
    bound: Float[Array, ""]  # on the model's curvature, against the cruder one's
    residual: Float[Array, ""]


def minimize(
    model: Model,
    penalty: FlatPenalty,
    strengths: Float[Array, " term"],
    free: Bool[Array, " weight"],
    start: Vector,
    gradient: Vector,
    iterations: Any,
    tolerance: Any,
) -> tuple[Vector, Float[Array, ""]]:
    """The least point of the model plus the corners; and the gain, with what may be left of it."""
    smooth, row, moves = model.smooth, model.intercept, free.at[0].set(False)
    inverse = jnp.linalg.inv(model.block)
    shift = gradient[0] / row[0]
    gradient = gradient - shift * row

    def iterate(_: Any, old: _Iterate) -> _Iterate:
        ahead = old.momentum / (old.momentum + 3)
        point, slope = (pair[0] + ahead * (pair[0] - pair[1]) for pair in old[:2])
        step = (slope / model.stiffness).at[smooth].set(inverse @ slope[smooth]) / old.bound
        new = penalty.shrink(strengths, point - step, old.bound * model.stiffness)
        new = jnp.where(moves, new, start)
        move = new - point
        image = model.times(move)
        crude = (model.stiffness * move).at[smooth].set(model.block @ move[smooth])
        curvature = move @ image / (move @ crude + 1e-300)
        accepted = _Iterate(
            jnp.stack([new, old.points[0]]),
            jnp.stack([slope + image, old.gradients[0]]),
            jnp.where(crude @ (new - old.points[0]) < 0, 0, old.momentum + 1),
            old.bound,
            old.bound * move @ crude,
        )
        refused = old._replace(bound=1.3 * curvature)
        return jax.tree.map(lambda a, b: jnp.where(curvature > old.bound, a, b), refused, accepted)

    def gain(at: _Iterate) -> Array:
        smooth_part = (gradient + at.gradients[0]) @ (at.points[0] - start) / 2
        corners = penalty.corners(strengths, at.points[0]) - penalty.corners(strengths, start)
        return shift**2 * row[0] / 2 - smooth_part - corners

    def unfinished(carry: tuple[Array, _Iterate]) -> Array:
        count, at = carry
        return (count < iterations) & (at.residual > 1e-4 * gain(at) + 1e-5 * tolerance)

    def burst(carry: tuple[Array, _Iterate]) -> tuple[Array, _Iterate]:
        return carry[0] + _BURST, jax.lax.fori_loop(0, _BURST, iterate, carry[1])

    zero = 0 * shift
    first = _Iterate(
        jnp.stack([start] * 2), jnp.stack([gradient] * 2), zero, zero + 1, zero + 1e300
    )
    _, last = jax.lax.while_loop(unfinished, burst, (zero, first))
    end = last.points[0]
    end = end.at[0].add(-shift - row @ (end - start) / row[0])
    return end, gain(last) + 1e3 * last.residual
