"""A population code: the responses in one window, given a stimulus that holds still through it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import multivariate_normal, norm
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from neurojax.core import likelihoods, sampling
from neurojax.data.checks import complete, is_traced
from neurojax.data.space import Space, checked_period


class _Function(eqx.Module):
    """A plain function. Each wrapping is compiled anew, since what it closes over may change."""

    function: Callable[..., Any] = eqx.field(static=True)

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = lambda x: function(x)

    def __call__(self, x: Any) -> Any:
        return self.function(x)


def _as_pytree(value: Any) -> Any:
    if callable(value):
        return value if isinstance(value, eqx.Module | jax.tree_util.Partial) else _Function(value)
    return value if value is None or isinstance(value, jax.Array) else np.asarray(value, np.float64)


def _checked_window(window: Any) -> Any:
    seconds = np.nan if isinstance(window, str) else _as_pytree(window)
    if not is_traced(seconds) and (np.shape(seconds) or not 0 < seconds < np.inf):
        raise ValueError(f"window must be a positive number of seconds; got {window}.")
    return seconds


def _as_tuple(value: Any) -> Any:
    return tuple(np.asarray(value, dtype=object).tolist()) if np.ndim(value) else value


class Code(eqx.Module):
    """A pytree whose methods take one stimulus, and work under `jit`, `grad` and `vmap`.

    Args:
        tuning: A JAX function from a stimulus, a number or a vector, to each neuron's rate in Hz.
        window: In seconds. The expected response is `tuning(x) * window`.
        covariance: For Gaussian noise, that of the responses in a window: a number, `(neuron,)`
            variances, a matrix, or a function of the stimulus that gives one of these.
        dispersion: For counts of variance `mean + dispersion * mean²`: negative binomial, or for
            `-1 / n` binomial. With neither this nor `covariance`, counts are Poisson.
        period: One turn, if the stimulus is an angle; or for each dimension, that or None. The
            default is the `period` of `tuning`, if it has one.
        levels: Labels, for a categorical stimulus. `tuning` then takes a level's index, as a float.

    >>> code = Code(lambda x: jnp.array([10.0, 20.0]) * x, window=0.5)
    >>> code.mean(2.0).tolist()
    [10.0, 20.0]
    """

    tuning: Callable[[Any], Any] = eqx.field(converter=_as_pytree)
    window: Any = eqx.field(default=1.0, converter=_checked_window)
    covariance: Any = eqx.field(default=None, converter=_as_pytree, kw_only=True)
    dispersion: Any = eqx.field(default=None, converter=_as_pytree, kw_only=True)
    period: Any = eqx.field(default=None, static=True, kw_only=True, converter=_as_tuple)
    levels: Any = eqx.field(default=None, static=True, kw_only=True, converter=_as_tuple)

    def __post_init__(self) -> None:
        if self.period is None:
            self.period = getattr(self.tuning, "period", None)

    def __check_init__(self) -> None:
        checked_period(self.period, np.shape(self.period)[:1])
        if not callable(self.tuning):
            raise TypeError("Code takes a function from a stimulus to each neuron's rate.")
        if self.covariance is not None and self.dispersion is not None:
            raise ValueError("Give covariance= for Gaussian noise, or dispersion= for counts.")

    @property
    def gaussian(self) -> bool:
        """Whether the noise is Gaussian, rather than that of counts."""
        return self.covariance is not None

    def space(self, n_dimensions: int) -> Space:
        """That of stimuli with so many dimensions."""
        periods = Space.sharing(self.period, n_dimensions).periods
        if len(periods) != n_dimensions or (self.levels and n_dimensions > 1):
            raise ValueError(
                f"The stimuli have {n_dimensions} dimensions, which does not suit the code's "
                "period= or levels=."
            )
        return Space.of(periods, [self.levels] * n_dimensions)

    def index(self, labels: Any) -> Float[np.ndarray, " *label"]:
        """The stimuli that some of the `levels` stand for."""
        return complete(self.space(1).along(0, labels), "Each label's index")

    def over(self, window: Any) -> "Code":
        """For a window of another length, whose parts are independent."""
        window = _checked_window(window)
        ratio, covariance = window / self.window, self.covariance
        if callable(covariance):
            covariance = jax.tree_util.Partial(_scaled, covariance, ratio)
        elif covariance is not None:
            covariance = covariance * ratio
        dispersion = None if self.dispersion is None else self.dispersion / ratio
        return replace(self, window=window, covariance=covariance, dispersion=dispersion)

    def mean(self, x: ArrayLike) -> Float[Array, " neuron"]:
        """The expected responses."""
        return jnp.ravel(jnp.asarray(self.tuning(*likelihoods.floats(x)))) * self.window

    def noise(self, x: ArrayLike) -> Float[Array, "neuron *neuron"]:
        """The responses' variances; or if they are correlated, their covariance matrix."""
        mean = self.mean(x)
        if not self.gaussian:
            return mean if self.dispersion is None else mean * (1 + self.dispersion * mean)
        given = self.covariance
        given = jnp.asarray(given(*likelihoods.floats(x)) if callable(given) else given, mean.dtype)
        if given.shape not in ((), mean.shape, mean.shape * 2):
            raise ValueError(f"There are {len(mean)} neurons, but covariance is {given.shape}.")
        return given if given.ndim == 2 else jnp.broadcast_to(given, mean.shape)

    def log_likelihood(
        self, responses: Float[ArrayLike, "*trial neuron"], x: ArrayLike
    ) -> Float[Array, " *trial"]:
        """In nats, with every constant. A rate of zero counts as a tiny one, about 1e-153.

        A response of NaN is unobserved, and adds nothing; under a covariance matrix it gives NaN.
        """
        responses, mean, noise = likelihoods.floats(responses, self.mean(x), self.noise(x))
        if noise.ndim == 2:
            return jnp.asarray(multivariate_normal.logpdf(responses, mean, noise))
        missing = jnp.isnan(responses)
        responses = jnp.where(missing, 0, responses)
        if self.gaussian:
            logs = norm.logpdf(responses, mean, jnp.sqrt(noise))
        else:
            mean = likelihoods.possible(mean, self.dispersion)
            logs = sampling.log_probability(responses, mean, self.dispersion)
        return jnp.where(missing, 0, logs).sum(axis=-1)

    def factors(
        self, x: ArrayLike, centre: ArrayLike = 0.0
    ) -> tuple[Float[Array, " neuron"], Float[Array, " neuron"]]:
        """The log-likelihood is `slopes @ (responses - centre) + offsets.sum()`, plus a constant.

        That holds unless the covariance is a function. A `centre` near the means saves digits.
        """
        mean, dispersion = self.mean(x), self.dispersion
        if self.gaussian:
            mean, noise = mean - centre, self.noise(x)
            slopes = mean / noise if noise.ndim == 1 else jnp.linalg.solve(noise, mean)
            return slopes, -slopes * mean / 2
        mean = likelihoods.possible(mean, dispersion)
        slopes = jnp.log(mean if dispersion is None else mean / (1 + dispersion * mean))
        return slopes, slopes * centre - likelihoods.count_hazard(mean, dispersion)

    def sample(
        self, key: Array, x: ArrayLike, shape: tuple[int, ...] = ()
    ) -> Float[Array, "*shape neuron"]:
        """Responses drawn with a `jax.random` key."""
        mean, noise = self.mean(x), self.noise(x)
        shape = (*shape, len(mean))
        if not self.gaussian:
            uniform = jax.random.uniform(key, shape, mean.dtype)
            return sampling.counts(uniform, mean, self.dispersion)
        if noise.ndim == 1:
            return mean + jnp.sqrt(noise) * jax.random.normal(key, shape, mean.dtype)
        return jax.random.multivariate_normal(key, mean, noise, shape[:-1], mean.dtype)


def _scaled(function: Callable[[Any], Any], factor: Any, x: Any) -> Any:
    return function(x) * factor
