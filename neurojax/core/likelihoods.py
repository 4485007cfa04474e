"""Log-likelihoods of each bin, in nats, as functions of the linear predictor.

They broadcast like any elementwise function, and work under `jit`, `grad`, `hessian` and `vmap`.
Each has a kernel, the part that depends on the predictor, which is all that a solver needs.

>>> round(float(poisson(jnp.log(2.0), 3)), 4)
-1.7123
"""

import jax.numpy as jnp
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from neurojax.core import links
from neurojax.core.links import Link


def _floats(*arrays: ArrayLike) -> list[Array]:
    """The arrays in their common floating type, so that small integer types cannot wrap."""
    dtype = jnp.result_type(*arrays, float)
    return [jnp.asarray(array, dtype) for array in arrays]


def poisson_kernel(
    predictor: ArrayLike, count: ArrayLike, link: Link = links.exp
) -> Float[Array, " *bins"]:
    """`y log(mu) - mu`."""
    predictor, count = _floats(predictor, count)
    return link.times_log_mean(count, predictor) - link.mean(predictor)


def poisson(
    predictor: ArrayLike, count: ArrayLike, link: Link = links.exp
) -> Float[Array, " *bins"]:
    """`y log(mu) - mu - log(y!)`, where `mu = link.mean(predictor)` is the expected count."""
    predictor, count = _floats(predictor, count)
    predictor = jnp.where((count == 0) & (predictor == -jnp.inf), -1e30, predictor)
    return poisson_kernel(predictor, count, link) - _log_factorial(count)


def binomial_kernel(
    predictor: ArrayLike, count: ArrayLike, n: ArrayLike, link: Link = links.logit
) -> Float[Array, " *bins"]:
    """`y log(p) + (n - y) log(1 - p)`."""
    predictor, count, n = _floats(predictor, count, n)
    return link.times_log_mean(count, predictor) + link.times_log_complement(n - count, predictor)


def binomial(
    predictor: ArrayLike, count: ArrayLike, n: ArrayLike, link: Link = links.logit
) -> Float[Array, " *bins"]:
    """`log C(n, y) + y log(p) + (n - y) log(1 - p)`, where `p = link.mean(predictor)`."""
    predictor, count, n = _floats(predictor, count, n)
    ways = _log_factorial(n) - _log_factorial(count) - _log_factorial(n - count)
    return binomial_kernel(predictor, count, n, link) + ways


def bernoulli(
    predictor: ArrayLike, spike: ArrayLike, link: Link = links.logit
) -> Float[Array, " *bins"]:
    """`y log(p) + (1 - y) log(1 - p)`, where `p = link.mean(predictor)`."""
    return binomial_kernel(predictor, spike, 1, link)


def gaussian_kernel(
    predictor: ArrayLike, response: ArrayLike, link: Link = links.identity
) -> Float[Array, " *bins"]:
    """`-(y - mu)² / 2`."""
    predictor, response = _floats(predictor, response)
    return -0.5 * (response - link.mean(predictor)) ** 2


def gaussian(
    predictor: ArrayLike, response: ArrayLike, variance: ArrayLike, link: Link = links.identity
) -> Float[Array, " *bins"]:
    """`-(y - mu)² / (2 v) - log(2 pi v) / 2`, where `mu = link.mean(predictor)`."""
    kernel = gaussian_kernel(predictor, response, link)
    return kernel / variance - 0.5 * jnp.log(2 * jnp.pi * variance)


def _log_factorial(count: Array) -> Array:
    # Exactly zero for 0 and 1: nearly every bin is one of these, so any rounding would add up.
    return jnp.where(count <= 1, 0, gammaln(count + 1))
