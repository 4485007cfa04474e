"""The approximate Hessian that a neuron's quasi-Newton steps start from.

The leading columns, the focus, get the neuron's own Hessian. The rest, if any, get
`mean curvature * X'X + ridge`, for which one eigendecomposition serves every neuron.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float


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
    """The matrices `c * gram + ridge` for every `c`, in a basis where they are all diagonal."""

    vectors: Float[Array, "column column"]
    gram: Float[Array, " column"]
    ridge: Float[Array, " column"]

    def solve(
        self, c: Float[Array, ""], vector: Float[Array, " column"]
    ) -> Float[Array, " column"]:
        """The inverse of one of them, times a vector."""
        dtype = self.vectors.dtype
        spectrum = (c * self.gram + self.ridge).astype(dtype)
        return self.vectors @ (vector.astype(dtype) @ self.vectors / spectrum)


class SharedMetric(NamedTuple):
    """The Hessian of a neuron at a constant rate, by blocks. `rest` is a Schur complement."""

    focus: Pencil
    cross: Float[Any, "focus rest"]
    rest: Pencil


def solve(
    own: OwnMetric,
    shared: SharedMetric | None,
    free: Bool[Array, " weight"],
    gradient: Float[Array, " weight"],
) -> Float[Array, " weight"]:
    """The inverse metric times a gradient, with no movement in the weights that are not free."""
    focus, rest = jnp.split(gradient, [len(own.diagonal)])
    step = own.unwhiten(own.whiten(focus))
    if shared is not None:
        c, moves = own.diagonal[0], free[len(focus) :]  # the curvature, summed over the bins
        residual = rest - c * shared.focus.solve(c, focus) @ shared.cross
        rest_step = moves * shared.rest.solve(c, moves * residual)
        step -= c * shared.focus.solve(c, shared.cross @ rest_step)
        step = jnp.concatenate([step, rest_step])
    return free * step
