"""The approximate Hessian that a neuron's quasi-Newton steps start from.

The leading columns, the focus, get the neuron's own Hessian. The rest, if any, get
`mean curvature * X'X + penalty`, for which one eigendecomposition serves every neuron.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int


class OwnMetric(NamedTuple):
    """One neuron's Hessian of the focus, as its diagonal and the Cholesky factor of the rest."""

    diagonal: Float[Array, " focus"]
    factor: Float[Array, "focus focus"]  # upper, which is LAPACK's lower without a copy

    @classmethod
    def of(
        cls,
        hessian: Float[Array, "focus focus"],
        free: Bool[Array, " focus"],
        least: Float[Array, " focus"],
        damping: float,
    ) -> "OwnMetric":
        """Raise the diagonal to `least`, then by `damping`: the entries' relative error."""
        diagonal = jnp.maximum(jnp.diag(hessian), least + 1e-30)
        scale = jnp.where(free, diagonal**-0.5, 0)
        unit = jnp.where(
            np.eye(len(free), dtype=bool), 1 + damping, hessian * scale * scale[:, None]
        )
        return cls(diagonal, jax.lax.linalg.cholesky(unit, symmetrize_input=False).T)

    def whiten(self, gradient: Float[Array, " focus"]) -> Float[Array, " focus"]:
        """A gradient, in coordinates where the Hessian is the identity."""
        scaled = gradient * self.diagonal**-0.5
        return jax.scipy.linalg.solve_triangular(self.factor.T, scaled, lower=True)

    def unwhiten(self, step: Float[Array, " focus"]) -> Float[Array, " focus"]:
        """A step, back from those coordinates."""
        scaled = jax.scipy.linalg.solve_triangular(self.factor.T, step, lower=True, trans="T")
        return scaled * self.diagonal**-0.5


class Pencil(NamedTuple):
    """The matrices `c * gram + s * penalty` for any `c` and `s`, in a basis where all are diagonal.

    `s` is the strength at the place `term`.
    """

    vectors: Float[Any, "column column"]
    gram: Float[Any, " column"]
    penalty: Float[Any, " column"]
    term: Int[Any, ""]

    def solve(
        self, c: Float[Array, ""], strengths: Float[Array, " term"], vector: Float[Array, " column"]
    ) -> Float[Array, " column"]:
        """The inverse of one of them, times a vector."""
        dtype = self.vectors.dtype
        spectrum = (c * self.gram + strengths[self.term] * self.penalty).astype(dtype)
        return self.vectors @ (vector.astype(dtype) @ self.vectors / spectrum)


class SharedMetric(NamedTuple):
    """The Hessian of a neuron at a constant rate, by blocks.

    `rest` is a Schur complement, with a block of its own for each term whose strength varies.
    """

    focus: Pencil
    cross: Float[Any, "focus rest"]
    rest: tuple[Pencil, ...]


def solve(
    own: OwnMetric,
    shared: SharedMetric | None,
    strengths: Float[Array, " term"],
    free: Bool[Array, " weight"],
    gradient: Float[Array, " weight"],
) -> Float[Array, " weight"]:
    """The inverse metric times a gradient, with no movement in the weights that are not free."""
    focus, rest = jnp.split(gradient, [len(own.diagonal)])
    step = own.unwhiten(own.whiten(focus))
    if shared is not None:
        c, moves = own.diagonal[0], free[len(focus) :]  # the curvature, summed over the bins
        residual = moves * (rest - c * shared.focus.solve(c, strengths, focus) @ shared.cross)
        parts = jnp.split(residual, np.cumsum([len(block.gram) for block in shared.rest[:-1]]))
        rest_step = moves * jnp.concatenate(
            [
                block.solve(c, strengths, part)
                for block, part in zip(shared.rest, parts, strict=True)
            ]
        )
        step -= c * shared.focus.solve(c, strengths, shared.cross @ rest_step)
        step = jnp.concatenate([step, rest_step])
    return free * step
