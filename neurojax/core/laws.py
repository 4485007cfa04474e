"""Laws of the interval between spikes, with derivatives of any order far into both tails.

Parameters broadcast against the intervals, and the type follows the input.

Each law is written once, as the density of `y = log(interval / mean)`, which is log-concave. Its
tails are integrals of that away from the mean, by a fixed quadrature. Unlike `gammaincc` they never
underflow, and they are differentiable in the shape.

>>> round(float(Gamma(shape=2.5, scale=1.0).log_survival(200.0)), 2)
-192.33
"""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Key

from neurojax.core.likelihoods import floats, stirling_remainder

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(40)
_FALL = 36.0  # a tail ends where its log density has fallen by so much


class Law(eqx.Module):
    """An interval law. Besides its usual parameters, each has a mean and a shape that is free of
    units: `standard` gives those, and `of` takes them.

    Attributes:
        name: What `Renewal` and `fit_intervals` call it.
    """

    name: ClassVar[str]
    shape_name: ClassVar[str | None] = "shape"  # of the parameter that a mean of one leaves free

    @classmethod
    def of(cls, mean: Any, shape: Any) -> Self:
        """The law with this mean and unit-free shape."""
        raise NotImplementedError

    @property
    def standard(self) -> tuple[Any, Any]:
        """The mean, and the unit-free shape."""
        raise NotImplementedError

    @staticmethod
    def shape_for(squared_cv: Any) -> Any:
        """The unit-free shape with this variance over the squared mean."""
        return 1 / squared_cv

    @property
    def cv(self) -> Any:
        """The coefficient of variation."""
        return self.standard[1] ** -0.5

    def log_density(self, x: ArrayLike) -> Float[Array, " *interval"]:
        """Of an interval of length `x`."""
        y, mean, shape = self._logs(x)
        return _at_ends(x, self._log_density(y, shape) - y - jnp.log(mean), -jnp.inf, -jnp.inf)

    def log_survival(self, x: ArrayLike) -> Float[Array, " *interval"]:
        """Of the chance that an interval is longer than `x`."""
        return self.log_open(x, True)

    def log_hazard(self, x: ArrayLike) -> Float[Array, " *interval"]:
        """Of the rate of spiking, `x` after the last spike."""
        y, mean, shape = self._logs(x)
        tail = self._tail(y, shape, y >= 0, jnp.ones_like)
        density = self._log_density(jnp.where(y >= 0, 0, y), shape)
        below = density - jnp.log1p(-jnp.where(y >= 0, 0, jnp.exp(density) * tail))
        values = jnp.where(y >= 0, -jnp.log(tail), below) - y - jnp.log(mean)
        return _at_ends(x, values, -jnp.inf, jnp.nan)

    def density(self, x: ArrayLike) -> Float[Array, " *interval"]:
        """Per second, of an interval of `x` seconds."""
        return jnp.exp(self.log_density(x))

    def survival(self, x: ArrayLike) -> Float[Array, " *interval"]:
        """The chance that an interval is longer than `x` seconds."""
        return jnp.exp(self.log_survival(x))

    def hazard(self, x: ArrayLike) -> Float[Array, " *interval"]:
        """The spikes a second, `x` seconds after the last one."""
        return jnp.exp(self.log_hazard(x))

    def log_open(self, x: ArrayLike, at_spike: Any) -> Float[Array, " *interval"]:
        """Of the chance of no spike for a time `x`: from a spike, or else from an arbitrary moment
        of an ongoing train. The first, over the mean, is also the density of such a moment's wait.
        """
        y, _, shape = self._logs(x)
        power = jnp.where(at_spike, 0, 1).astype(y.dtype)  # the second is the mean excess over x
        excess = self._log_beyond(
            y, shape, lambda s: 1 - power + power * jnp.expm1(s), -power * jnp.exp(y), power
        )
        return _at_ends(x, excess, 0, -jnp.inf)

    def moment_beyond(self, x: ArrayLike, power: int) -> Float[Array, " *interval"]:
        """The mean of the first or second power of the intervals that are longer than `x`."""
        y, mean, shape = self._logs(jnp.maximum(x, 1e-6 * self.standard[0]))
        more = self.of(1, shape).cv ** 2 * (power - 1)
        part = self._log_beyond(y, shape, lambda s: jnp.exp(power * s), more, power)
        return mean**power * jnp.exp(part - self.log_survival(mean * jnp.exp(y)))

    def sample(self, key: Key[Array, ""], size: int | tuple[int, ...] = ()) -> Array:
        """Intervals, of shape `size` broadcast with the parameters'."""
        mean, shape = self._broadcast(size)
        return mean * self._draw(key, shape)

    def sample_wait(self, key: Key[Array, ""], size: int | tuple[int, ...] = ()) -> Array:
        """Waits from an arbitrary moment to the next spike of an ongoing train."""
        (mean, shape), (first, second) = self._broadcast(size), jax.random.split(key)
        share = jax.random.uniform(first, shape.shape, shape.dtype)
        return mean * share * self._draw_covering(second, shape)

    @classmethod
    def information(cls, shape: Float[Array, ""]) -> Float[Array, "2 2"]:
        """Fisher's, in one interval, about the log of the rate and the unit-free shape."""

        def products(y: Array) -> Array:
            scores = jnp.stack(jax.vmap(jax.grad(cls._log_density, (0, 1)), (0, None))(y, shape))
            return scores * scores[:, None]

        sides = cls._tail(jnp.zeros(2, shape.dtype), shape, np.array([False, True]), products)
        return (sides[..., 0] + sides[..., 1]) * jnp.exp(cls._at_mean(shape))

    @staticmethod
    def _at_mean(shape: Array) -> Array:
        """The log density of `y`, at 0."""
        raise NotImplementedError

    @staticmethod
    def _change(y: Any, s: Array, shape: Array) -> Array:
        """Its change from `y` to `y + s`, written so that no large terms cancel."""
        raise NotImplementedError

    @staticmethod
    def _draw(key: Key[Array, ""], shape: Array) -> Array:
        """Intervals with a mean of one."""
        raise NotImplementedError

    @classmethod
    def _draw_covering(cls, key: Key[Array, ""], shape: Array) -> Array:
        """The same, in proportion to their lengths. For two of the laws these are reciprocals."""
        return 1 / cls._draw(key, shape)

    @classmethod
    def _log_density(cls, y: Array, shape: Array) -> Array:
        return cls._at_mean(shape) + cls._change(0.0, y, shape)

    @classmethod
    def _tail(cls, y: Array, shape: Array, upward: Any, weight: Callable, power: Any = 0) -> Array:
        """The integral of `weight(s)` times the density at `y + s`, over that at `y`.

        Upward it reaches far enough for a weight that grows as `exp(power * s)`.
        """
        sign, fixed = jnp.where(upward, 1, -1).astype(y.dtype), jax.lax.stop_gradient((y, shape))

        def bisect(_: Any, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
            level, step = bounds
            s = sign * jnp.exp(level - step)
            short = cls._change(fixed[0], s, fixed[1]) + power * jnp.maximum(s, 0) > -_FALL
            return jnp.where(short, level, level - step), step / 2

        top = jnp.full(jnp.broadcast_shapes(*map(jnp.shape, (y, shape, power))), 16, y.dtype)
        level = jax.lax.fori_loop(0, 12, bisect, (top, jnp.asarray(48, y.dtype)))[0]
        half = jnp.log1p(jnp.exp(level)) / 2

        def add(total: Array, node: Any) -> tuple[Array, None]:
            # Nodes spread out geometrically, for a long tail that bends only near its start.
            distance = jnp.expm1(half * node[0])
            mass = node[1] * (1 + distance) * jnp.exp(cls._change(y, sign * distance, shape))
            return total + mass * weight(sign * distance), None

        # A loop, since on a CPU jax 0.10 compiles a large sum of `expm1(-s)` wrongly.
        nodes = np.column_stack([1 + _NODES, _WEIGHTS]).astype(y.dtype)
        return half * jax.lax.scan(add, jnp.zeros_like(weight(half)), nodes)[0]

    @classmethod
    def _log_beyond(cls, y: Array, shape: Array, weight: Callable, more: Any, power: Any) -> Array:
        """The log of `exp(power * y) * weight(s)` integrated upward from `y`. Over the whole law,
        that has a mean of `1 + more`."""
        upward, level = y >= 0, cls._log_density(y, shape) + power * y
        tail = cls._tail(y, shape, upward, weight, power)
        below = jnp.log1p(jnp.where(upward, 0, more - jnp.exp(level) * tail))
        return jnp.where(upward, level + jnp.log(jnp.where(upward, tail, 1)), below)

    def _logs(self, x: ArrayLike) -> tuple[Array, Array, Array]:
        x, mean, shape = floats(x, *self.standard)
        return jnp.log(jnp.where((x <= 0) | (x == jnp.inf), 1, x / mean)), mean, shape

    def _broadcast(self, size: int | tuple[int, ...]) -> tuple[Array, Array]:
        mean, shape = floats(*self.standard)
        return mean, jnp.broadcast_to(shape, np.broadcast_shapes(size, mean.shape, shape.shape))


def _at_ends(x: Any, values: Array, at_zero: float, at_infinity: float) -> Array:
    x = jnp.asarray(x)
    return jnp.where(x <= 0, at_zero, jnp.where(x == jnp.inf, at_infinity, values))


class _GammaLike(Law):
    @staticmethod
    def _at_mean(shape: Array) -> Array:
        small, large = jnp.where(shape < 16, shape, 1), jnp.where(shape < 16, 16, shape)
        stirling = jnp.log(large / (2 * jnp.pi)) / 2 - stirling_remainder(1 / large)
        return jnp.where(shape < 16, small * (jnp.log(small) - 1) - gammaln(small), stirling)

    @staticmethod
    def _change(y: Any, s: Array, shape: Array) -> Array:
        return shape * (s - jnp.exp(y) * jnp.expm1(s))

    @staticmethod
    def _draw(key: Key[Array, ""], shape: Array) -> Array:
        return jax.random.gamma(key, shape, dtype=shape.dtype) / shape

    @classmethod
    def _draw_covering(cls, key: Key[Array, ""], shape: Array) -> Array:
        return cls._draw(key, shape + 1) * (1 + 1 / shape)


class Gamma(_GammaLike):
    """Density `x^(shape - 1) exp(-x / scale)`, normalized. Above a shape of 1 it is refractory."""

    shape: Any
    scale: Any
    name: ClassVar[str] = "gamma"

    @classmethod
    def of(cls, mean: Any, shape: Any) -> Self:
        return cls(shape, mean / shape)

    @property
    def standard(self) -> tuple[Any, Any]:
        return self.shape * self.scale, self.shape


class Exponential(_GammaLike):
    """Density `rate exp(-rate x)`: the intervals of a Poisson process. Its shape is always 1."""

    rate: Any
    name: ClassVar[str] = "exponential"
    shape_name: ClassVar[str | None] = None

    @classmethod
    def of(cls, mean: Any, shape: Any) -> Self:
        return cls(1 / mean)

    @property
    def standard(self) -> tuple[Any, Any]:
        return 1 / self.rate, 1.0 + 0 * self.rate

    def log_density(self, x: ArrayLike) -> Float[Array, " *interval"]:
        return self.log_hazard(x) + self.log_survival(x)

    def log_open(self, x: ArrayLike, at_spike: Any) -> Float[Array, " *interval"]:
        return -self.rate * jnp.maximum(x, 0.0)

    def log_hazard(self, x: ArrayLike) -> Float[Array, " *interval"]:
        return jnp.where(jnp.asarray(x) < 0, -jnp.inf, jnp.log(self.rate))

    @staticmethod
    def _draw(key: Key[Array, ""], shape: Array) -> Array:
        return jax.random.exponential(key, shape.shape, shape.dtype)

    def sample_wait(self, key: Key[Array, ""], size: int | tuple[int, ...] = ()) -> Array:
        return self.sample(key, size)


class InverseGaussian(Law):
    """Density `sqrt(shape / (2 pi x³)) exp(-shape (x - mean)² / (2 mean² x))`.

    It is the time that a drifting random walk takes to a threshold. `shape` is a time too.
    """

    mean: Any
    shape: Any
    name: ClassVar[str] = "inverse_gaussian"

    @classmethod
    def of(cls, mean: Any, shape: Any) -> Self:
        return cls(mean, shape * mean)

    @property
    def standard(self) -> tuple[Any, Any]:
        return self.mean, self.shape / self.mean

    @staticmethod
    def _at_mean(shape: Array) -> Array:
        return jnp.log(shape / (2 * jnp.pi)) / 2

    @staticmethod
    def _change(y: Any, s: Array, shape: Array) -> Array:
        return -(s + shape * (jnp.exp(y) * jnp.expm1(s) + jnp.exp(-y) * jnp.expm1(-s))) / 2

    @staticmethod
    def _draw(key: Key[Array, ""], shape: Array) -> Array:
        # Michael, Schucany and Haas: the two roots are reciprocals, and the greater is accurate.
        first, second = jax.random.split(key)
        half = jax.random.normal(first, shape.shape, shape.dtype) ** 2 / (2 * shape)
        root = 1 + half + jnp.sqrt(half * (half + 2))
        greater = jax.random.uniform(second, shape.shape, shape.dtype) * (1 + root) < 1
        return jnp.where(greater, root, 1 / root)


class LogNormal(Law):
    """The log interval is normal, with a mean of `log(median)` and a deviation of `sigma`."""

    sigma: Any
    median: Any
    name: ClassVar[str] = "lognormal"
    shape_name: ClassVar[str | None] = "sigma"

    @classmethod
    def of(cls, mean: Any, shape: Any) -> Self:
        return cls(shape, mean * _numbers(shape).exp(-(shape**2) / 2))

    @property
    def standard(self) -> tuple[Any, Any]:
        return self.median * _numbers(self.sigma).exp(self.sigma**2 / 2), self.sigma

    @staticmethod
    def shape_for(squared_cv: Any) -> Any:
        return _numbers(squared_cv).log1p(squared_cv) ** 0.5

    @property
    def cv(self) -> Any:
        return _numbers(self.sigma).expm1(self.sigma**2) ** 0.5

    @staticmethod
    def _at_mean(shape: Array) -> Array:
        return -jnp.log(shape) - np.log(2 * np.pi).item() / 2 - shape**2 / 8

    @staticmethod
    def _change(y: Any, s: Array, shape: Array) -> Array:
        return -s * ((y + s / 2) / shape**2 + 1 / 2)

    @staticmethod
    def _draw(key: Key[Array, ""], shape: Array) -> Array:
        return jnp.exp(shape * (jax.random.normal(key, shape.shape, shape.dtype) - shape / 2))


def _numbers(x: Any) -> Any:
    """NumPy for NumPy's arrays, so that fitted parameters keep their float64."""
    return np if isinstance(x, np.ndarray) else jnp


LAWS: dict[str, type[Law]] = {
    law.name: law for law in (Exponential, Gamma, InverseGaussian, LogNormal)
}


def named(name: str) -> type[Law]:
    """A law's class."""
    if not isinstance(name, str) or name not in LAWS:
        raise ValueError(f"The interval laws are {', '.join(map(repr, LAWS))}; got {name!r}.")
    return LAWS[name]
