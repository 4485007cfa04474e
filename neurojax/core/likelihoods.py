"""Log-likelihoods of each bin, in nats, as functions of the linear predictor.

They broadcast like any elementwise function, and work under `jit`, `grad`, `hessian` and `vmap`.
Each has a kernel, the part that depends on the predictor, which is all that a solver needs.

>>> round(float(poisson(jnp.log(2.0), 3)), 4)
-1.7123
"""

import math

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from neurojax.core import links
from neurojax.core.links import Link


def floats(*arrays: ArrayLike) -> list[Array]:
    """The arrays in their common floating type, so that small integer types cannot wrap."""
    dtype = jnp.result_type(*arrays, float)
    return [jnp.asarray(array, dtype) for array in arrays]


def poisson_kernel(
    predictor: ArrayLike, count: ArrayLike, link: Link = links.exp
) -> Float[Array, " *bins"]:
    """`y log(mu) - mu`."""
    predictor, count = floats(predictor, count)
    return link.times_log_mean(count, predictor) - link.mean(predictor)


def poisson(
    predictor: ArrayLike, count: ArrayLike, link: Link = links.exp
) -> Float[Array, " *bins"]:
    """`y log(mu) - mu - log(y!)`, where `mu = link.mean(predictor)` is the expected count."""
    predictor, _ = floats(predictor, count)
    predictor = jnp.where((count == 0) & (predictor == -jnp.inf), -1e30, predictor)
    return poisson_kernel(predictor, count, link) - _log_factorial(count, predictor)


def negative_binomial_kernel(
    predictor: ArrayLike, count: ArrayLike, dispersion: ArrayLike, link: Link = links.exp
) -> Float[Array, " *bins"]:
    """`y log(mu) - (y + 1 / a) log(1 + a mu)`, which is Poisson's where the dispersion `a` is 0."""
    predictor, count, dispersion = floats(predictor, count, dispersion)
    mean = link.mean(predictor)
    damped = (1 + dispersion * count) * mean * _log1p_ratio(dispersion * mean)
    return link.times_log_mean(count, predictor) - damped


def negative_binomial(
    predictor: ArrayLike, count: ArrayLike, dispersion: ArrayLike, link: Link = links.exp
) -> Float[Array, " *bins"]:
    """Counts of mean `mu = link.mean(predictor)` and variance `mu + dispersion * mu²`.

    It is smooth in the dispersion down to 0, where it is `poisson`.
    """
    predictor, y, dispersion = floats(predictor, count, dispersion)
    predictor = jnp.where((count == 0) & (predictor == -jnp.inf), -1e30, predictor)
    kernel = negative_binomial_kernel(predictor, count, dispersion, link)
    return kernel + _log_rising(y, dispersion) - _log_factorial(count, y)


def binomial_kernel(
    predictor: ArrayLike, count: ArrayLike, n: ArrayLike, link: Link = links.logit
) -> Float[Array, " *bins"]:
    """`y log(p) + (n - y) log(1 - p)`."""
    predictor, count, n = floats(predictor, count, n)
    return link.times_log_mean(count, predictor) + link.times_log_complement(n - count, predictor)


def binomial(
    predictor: ArrayLike, count: ArrayLike, n: ArrayLike, link: Link = links.logit
) -> Float[Array, " *bins"]:
    """`log C(n, y) + y log(p) + (n - y) log(1 - p)`, where `p = link.mean(predictor)`."""
    predictor, count, n = floats(predictor, count, n)
    ways = _log_factorial(n, n) - _log_factorial(count, n) - _log_factorial(n - count, n)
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
    predictor, response = floats(predictor, response)
    return -0.5 * (response - link.mean(predictor)) ** 2


def gaussian(
    predictor: ArrayLike, response: ArrayLike, variance: ArrayLike, link: Link = links.identity
) -> Float[Array, " *bins"]:
    """`-(y - mu)² / (2 v) - log(2 pi v) / 2`, where `mu = link.mean(predictor)`."""
    kernel = gaussian_kernel(predictor, response, link)
    return kernel / variance - 0.5 * jnp.log(2 * jnp.pi * variance)


def count_hazard(mean: Array, dispersion: Array | None) -> Array:
    """`-log` of the chance of no spike, for the counts of `sampling.counts`."""
    return mean if dispersion is None else mean * _log1p_ratio(dispersion * mean)


def short_of_certain(mean: Array, dispersion: Array | None) -> Array:
    """The mean of those counts, kept just under a binomial's `n`."""
    if dispersion is None:
        return mean
    return mean / jnp.maximum(-dispersion * mean * (1 + 1e4 * jnp.finfo(mean.dtype).eps), 1)


def possible(mean: Array, dispersion: Array | None) -> Array:
    """The mean of those counts, kept where each has a finite log-likelihood and curvature."""
    limits = jnp.finfo(mean.dtype)
    return short_of_certain(mean.clip(4 * limits.tiny**0.5, limits.max**0.25), dispersion)


def _log1p_ratio(x: Array) -> Array:
    """`log(1 + x) / x`, with accurate derivatives near 0."""
    small = jnp.abs(x) < 0.02
    near, far = jnp.where(small, x, 0), jnp.where(small, 1, x)
    series = jnp.polyval(
        jnp.asarray([(-1) ** k / (k + 1) for k in range(7, -1, -1)], x.dtype), near
    )
    return jnp.where(small, series, jnp.log1p(far) / far)


def _log_rising(count: Array, a: Array) -> Array:
    """`sum(log(1 + a * j) for j in range(count))`: 8 terms as they are, the rest by Stirling.

    The usual difference of two `gammaln(1 / a + ...)` loses every digit as `a` nears 0.
    """
    first = jnp.log(math.prod(jnp.where(j < count, 1 + a * j, 1) for j in range(1, 4)))
    first += jnp.log(math.prod(jnp.where(j < count, 1 + a * j, 1) for j in range(4, 8)))
    rest, b = jnp.maximum(count - 8, 0), a / (1 + 8 * a)
    stirling = rest * ((1 + b * (rest - 0.5)) * _log1p_ratio(b * rest) - 1 + jnp.log1p(8 * a))
    return first + stirling + stirling_remainder(b / (1 + b * rest)) - stirling_remainder(b)


def stirling_remainder(inverse: Array) -> Array:
    """What `gammaln(1 / inverse)` has beyond Stirling's formula, for a small `inverse`."""
    return inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))


def _log_factorial(count: ArrayLike, like: Array) -> Array:
    if jnp.result_type(count) == jnp.uint8:  # a table is several times quicker
        table = np.cumsum(np.log(np.arange(256).clip(1)))
        return jnp.asarray(table, like.dtype).at[count].get(mode="promise_in_bounds")
    count = jnp.asarray(count, like.dtype)
    # Exactly zero for 0 and 1: nearly every bin is one of these, so any rounding would add up.
    return jnp.where(count <= 1, 0, gammaln(count + 1))
