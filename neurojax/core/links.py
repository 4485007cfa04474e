"""Links, as functions from the linear predictor to the mean and its logarithms."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

Elementwise = Callable[[Array], Array]


@dataclass(frozen=True)
class Link:
    """A nonlinearity, with logarithms that stay accurate where the mean underflows.

    Attributes:
        mean: The expected response, given the predictor.
        log_mean: `log(mean)`. By default it is computed as written.
        log_complement: `log(1 - mean)`, for probabilities. Likewise.
    """

    mean: Elementwise
    log_mean: Elementwise | None = None
    log_complement: Elementwise | None = None

    def times_log_mean(self, factor: Array, predictor: Array) -> Array:
        """`factor * log(mean)`, which is 0, with a finite gradient, wherever `factor` is."""
        if self.log_mean is not None:
            return factor * self.log_mean(predictor)
        return _times_log(factor, self.mean(predictor))

    def times_log_complement(self, factor: Array, predictor: Array) -> Array:
        """`factor * log(1 - mean)`, likewise."""
        if self.log_complement is not None:
            return factor * self.log_complement(predictor)
        return _times_log(factor, 1 - self.mean(predictor))


def _times_log(factor: Array, x: Array) -> Array:
    return factor * jnp.log(jnp.where(factor == 0, 1, x))


def _identity(x: Array) -> Array:
    return x


def _log_of_small(function: Elementwise, x: Array) -> Array:
    """The log of a function that is `exp(x) * (1 - exp(x) / 2 + ...)` far below zero."""
    far = x < -15
    return jnp.where(
        far, x - jnp.exp(jnp.minimum(x, 0)) / 2, jnp.log(function(jnp.where(far, 0, x)))
    )


def _log_softplus(x: Array) -> Array:
    return _log_of_small(jax.nn.softplus, x)


def _log_sigmoid_complement(x: Array) -> Array:
    return jax.nn.log_sigmoid(-x)


def _log_ndtr_complement(x: Array) -> Array:
    return special.log_ndtr(-x)


def _minus_exp(x: Array) -> Array:
    return -jnp.exp(x)


def _inverse_cloglog(x: Array) -> Array:
    return -jnp.expm1(-jnp.exp(x))


def _log_inverse_cloglog(x: Array) -> Array:
    return _log_of_small(_inverse_cloglog, x)


exp = Link(jnp.exp, _identity)
"""`exp(x)`, the usual one for counts."""
softplus = Link(jax.nn.softplus, _log_softplus)
"""`log(1 + exp(x))`, which grows only linearly."""
identity = Link(_identity)
"""`x`, the usual one for real values."""
rectified = Link(jax.nn.relu)
"""`max(x, 0)`, which is what `"identity"` means for counts."""
logit = Link(jax.nn.sigmoid, jax.nn.log_sigmoid, _log_sigmoid_complement)
"""The chance `1 / (1 + exp(-x))`."""
probit = Link(special.ndtr, special.log_ndtr, _log_ndtr_complement)
"""The chance that a standard normal value is under `x`."""
cloglog = Link(_inverse_cloglog, _log_inverse_cloglog, _minus_exp)
"""`1 - exp(-exp(x))`: the chance of any spike, from a Poisson mean of `exp(x)`."""
