"""Distributions of a count, as pytrees whose parameters broadcast against the counts."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Key

from neurojax.core import likelihoods, links
from neurojax.data.checks import chances, counted, not_negative, numbers
from neurojax.fitting.device import exact_unless_traced


@exact_unless_traced
@eqx.filter_jit
def evaluate(method: Callable[..., Any], *arguments: Any) -> Any:
    """As one program, which unless it is traced computes in float64 and returns NumPy."""
    return method(*arguments)


class Distribution(eqx.Module):
    """Of a count. Results are float64 NumPy, except within `jit`, `grad` or `vmap`."""

    def probability(self, count: ArrayLike) -> Float[Any, " *count"]:
        """The chance of exactly this count."""
        return self._at(_probability, count)

    def log_probability(self, count: ArrayLike) -> Float[Any, " *count"]:
        """The same, in nats."""
        return self._at(_log_probability, count)

    def at_least(self, count: ArrayLike) -> Float[Any, " *count"]:
        """The chance of this count or more."""
        return self._at(_at_least, count)

    def at_most(self, count: ArrayLike) -> Float[Any, " *count"]:
        """The chance of this count or fewer."""
        return self._at(_at_most, count)

    def sample(self, key: Key[Array, ""], size: int | tuple[int, ...] = ()) -> Any:
        """Counts, of a shape that `size` and the parameters broadcast to."""
        return evaluate(type(self)._draw, self, key, np.broadcast_shapes(size, self.mean.shape))

    @property
    def mean(self) -> Float[Any, " *neuron"]:
        """The expected count."""
        return self._cumulants()[0]

    @property
    def variance(self) -> Float[Any, " *neuron"]:
        """Of the count."""
        return self._cumulants()[1]

    @property
    def fano(self) -> Float[Any, " *neuron"]:
        """The variance over the mean."""
        return self._ratio(1, 0, 1)

    @property
    def skewness(self) -> Float[Any, " *neuron"]:
        """The third cumulant over the cube of the standard deviation."""
        return self._ratio(2, 1, 1.5)

    @property
    def kurtosis(self) -> Float[Any, " *neuron"]:
        """In excess of a Gaussian's."""
        return self._ratio(3, 1, 2)

    def __repr__(self) -> str:
        return eqx.tree_pformat(self, short_arrays=False)

    @np.errstate(invalid="ignore")
    def _ratio(self, top: int, bottom: int, power: float) -> Any:
        cumulants = self._cumulants()
        return cumulants[top] / cumulants[bottom] ** power

    def _at(self, function: Callable[..., Any], count: ArrayLike) -> Any:
        return evaluate(function, self, numbers(count, "count"))[()]

    @abstractmethod
    def _cumulants(self) -> tuple[Any, Any, Any, Any]:
        """The first four, by arithmetic that suits NumPy and JAX alike."""

    @abstractmethod
    def _log_mass(self, count: Array) -> Array:
        """At whole counts from 0."""

    @abstractmethod
    def _split(self, count: Array) -> tuple[Array, Array]:
        """The chances of fewer than a whole count, from 1, and of the rest."""

    @abstractmethod
    def _draw(self, key: Array, shape: tuple[int, ...]) -> Array: ...


def _log_probability(law: Distribution, count: Array) -> Array:
    whole = (count >= 0) & (count == jnp.floor(count))
    return jnp.where(whole, law._log_mass(jnp.where(whole, count, 0)), 0 * count - jnp.inf)


def _probability(law: Distribution, count: Array) -> Array:
    return jnp.exp(_log_probability(law, count))


def _at_least(law: Distribution, count: Array) -> Array:
    return jnp.where(count <= 0, 1, law._split(jnp.ceil(count).clip(1))[1])


def _at_most(law: Distribution, count: Array) -> Array:
    return jnp.where(count < 0, 0, law._split(jnp.floor(count).clip(0) + 1)[0])


class Poisson(Distribution):
    """Independent events, of which so many are expected.

    `mean` is a count, not a rate: a number, or `(*neuron,)`.

    >>> round(float(Poisson(2.0).probability(3)), 4)
    0.1804
    """

    expected: Any

    def __init__(self, mean: ArrayLike) -> None:
        self.expected = not_negative(mean, "mean")

    def _cumulants(self) -> tuple[Any, Any, Any, Any]:
        return (1.0 * self.expected,) * 4

    def _log_mass(self, count: Array) -> Array:
        return likelihoods.poisson(self.expected, count, links.identity)

    def _split(self, count: Array) -> tuple[Array, Array]:
        return special.gammaincc(count, self.expected), special.gammainc(count, self.expected)

    def _draw(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.poisson(key, self.expected, shape)


class Binomial(Distribution):
    """The successes in `n` independent attempts, each with the chance `p`.

    Each is a number, or `(*neuron,)`.
    """

    n: Any
    p: Any

    def __init__(self, n: ArrayLike, p: ArrayLike) -> None:
        self.n, self.p = counted(n, "n"), chances(p, "p")

    def _cumulants(self) -> tuple[Any, Any, Any, Any]:
        each = self.p * (1 - self.p)
        variance = self.n * each
        return self.n * self.p, variance, variance * (1 - 2 * self.p), variance * (1 - 6 * each)

    def _log_mass(self, count: Array) -> Array:
        mass = likelihoods.binomial(self.p, jnp.minimum(count, self.n), self.n, links.identity)
        return jnp.where(count > self.n, -jnp.inf, mass)

    def _split(self, count: Array) -> tuple[Array, Array]:
        beyond, rest = count > self.n, jnp.maximum(self.n - count + 1, 1)
        fewer, more = special.betainc(rest, count, 1 - self.p), special.betainc(count, rest, self.p)
        return jnp.where(beyond, 1, fewer), jnp.where(beyond, 0, more)

    def _draw(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.binomial(key, self.n, self.p, shape).astype(int)


class Bernoulli(Binomial):
    """1 with the chance `p`, and otherwise 0.

    It is a number, or `(*neuron,)`.
    """

    def __init__(self, p: ArrayLike) -> None:
        super().__init__(1, p)


class Tabulated(Distribution):
    """Any distribution, as the `(*neuron, count)` probabilities of 0, 1, 2 and so on.

    >>> float(Tabulated([0.25, 0.25, 0.5]).mean)
    1.25
    """

    probabilities: Any

    def __init__(self, probabilities: ArrayLike) -> None:
        table = chances(probabilities, "A probability")
        if not table.ndim:
            raise ValueError("Give the probabilities of 0, 1, 2 and so on, along the last axis.")
        totals = table.sum(axis=-1, keepdims=True)
        if isinstance(totals, np.ndarray) and len(off := totals[np.abs(totals - 1) > 1e-5]):
            raise ValueError(
                f"The probabilities sum to {off[0]:.6g} along the last axis. Divide by their sum."
            )
        self.probabilities = table / totals

    @property
    def _counts(self) -> np.ndarray:
        return np.arange(self.probabilities.shape[-1], dtype=self.probabilities.dtype)

    def _cumulants(self) -> tuple[Any, Any, Any, Any]:
        mean = (self.probabilities * self._counts).sum(axis=-1)
        deviations = self._counts - mean[..., None]
        second, third, fourth = ((self.probabilities * deviations**k).sum(-1) for k in (2, 3, 4))
        return mean, second, third, fourth - 3 * second**2

    def _log_mass(self, count: Array) -> Array:
        return jnp.log(_look_up(self.probabilities, count, 0))

    def _split(self, count: Array) -> tuple[Array, Array]:
        last = self.probabilities.ndim - 1
        upto, onward = (jax.lax.cumsum(self.probabilities, last, back) for back in (False, True))
        return _look_up(upto, count - 1, 1), _look_up(onward, count, 0)

    def _draw(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.categorical(key, jnp.log(self.probabilities), shape=shape)


def _look_up(table: Float[Array, "*neuron count"], count: Array, beyond: float) -> Array:
    *neurons, size = table.shape
    entries = table[*np.indices(neurons, sparse=True), count.clip(0, size - 1).astype(int)]
    return jnp.where(count < size, entries, beyond + 0 * count)
