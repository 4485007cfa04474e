"""The approximate Hessian that a neuron's quasi-Newton steps start from.

The leading columns, the focus, get the neuron's own Hessian. The rest, if any, get
`mean curvature * X'X + ridge`, for which one eigendecomposition serves every neuron.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


class OwnMetric(NamedTuple):
    """One neuron's Hessian of the focus, as its diagonal and the Cholesky factor of the rest."""

    diagonal: Float[Array, " focus"]
    factor: Float[Array, "focus focus"]

    @classmethod
    def of(
        cls, hessian: Float[Array, "focus focus"], free: Bool[Array, " focus"], damping: float
    ) -> "OwnMetric":
        """Factorize at unit diagonal, plus `damping`: the relative error of the entries."""
        diagonal = jnp.maximum(jnp.diag(hessian), 1e-30)
        scale = jnp.where(free, diagonal**-0.5, 0)
        unit = jnp.where(
            jnp.eye(len(free), dtype=bool), 1 + damping, hessian * scale * scale[:, None]
        )
        return cls(diagonal, jax.lax.linalg.cholesky(unit, symmetrize_input=False))

    def whiten(self, gradient: Float[Array, " focus"]) -> Float[Array, " focus"]:
        """A gradient, in coordinates where the Hessian is the identity."""
        scaled = gradient * self.diagonal**-0.5
        return jax.scipy.linalg.solve_triangular(self.factor, scaled, lower=True)

    def unwhiten(self, step: Float[Array, " focus"]) -> Float[Array, " focus"]:
        """A step, back from those coordinates."""
        scaled = jax.scipy.linalg.solve_triangular(self.factor, step, lower=True, trans="T")
        return scaled * self.diagonal**-0.5


class SharedMetric(NamedTuple):
    """The columns outside the focus, less their regression on it.

    In the basis `vectors`, the metric of a neuron whose curvature sums to `c` over the bins is
    diagonal: `c * data + ridge`.
    """

    regression: Float[Array, "focus rest"]
    vectors: Float[Array, "rest rest"]
    data: Float[Array, " rest"]
    ridge: Float[Array, " rest"]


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
        moves = free[len(focus) :]
        residual = moves * (rest - focus @ shared.regression)
        total_curvature = own.diagonal[0]
        spectrum = total_curvature * shared.data + shared.ridge
        rest_step = moves * (shared.vectors @ (residual @ shared.vectors / spectrum))
        step = jnp.concatenate([step - shared.regression @ rest_step, rest_step])
    return free * step
