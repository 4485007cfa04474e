"""Sets of functions that a filter, a time course or a tuning curve is a weighted sum of.

`span` is the length in seconds of a filter or a time course. Under `Smooth` leave it out to get the
range of the training data, or give `(low, high)`. Beyond its range a basis keeps its edge value.

>>> BSpline(5, span=(0, 1))(np.array([0.0, 1.0])).round(9)
array([[1., 0., 0., 0., 0.],
       [0., 0., 0., 0., 1.]])
"""

import dataclasses
import operator
from typing import Any, ClassVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from neurojax.core.module import Module
from neurojax.data.binning import whole_bins

__all__ = [
    "BSpline",
    "Basis",
    "Bounded",
    "CyclicSpline",
    "Fourier",
    "GaussianBumps",
    "Indicators",
    "Lags",
    "LogCosine",
    "Matrix",
    "Periodic",
    "Polynomial",
    "Product",
]

MAX_LAGS = 100_000

# Bases compute with their argument's own library: JAX in a design, NumPy on the host.
Points = Float[Array | np.ndarray, " point"]
Values = Float[Any, "point function"]


def _count(n: int) -> int:
    if not isinstance(n, int | np.integer) or n < 1:
        raise ValueError(f"A basis needs a whole number of functions, 1 or more; got {n!r}.")
    return operator.index(n)


class Basis(Module):
    """Functions of one variable. To add one, subclass `Bounded` or `Periodic`.

    Attributes:
        sums_to_one: Whether the functions add up to a constant, which the intercept already is.
    """

    sums_to_one: ClassVar[bool] = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of functions, along each dimension."""
        return (self.n,)  # type: ignore[attr-defined]

    @property
    def periods(self) -> tuple[float, ...]:
        """The period along each dimension, or NaN."""
        return (np.nan,)

    @property
    def ranges(self) -> tuple[tuple[float, float], ...]:
        """What a frozen basis covers, along each dimension."""
        raise NotImplementedError

    def __call__(self, x: Points) -> Values:
        """Each function's value at each point."""
        raise NotImplementedError

    def frozen_on(self, x: Float[np.ndarray, "point dimension"]) -> "Basis":
        """This basis with its range set to that of `x`, unless it has one."""
        raise ValueError(
            f"{type(self).__name__} is a basis over time. Under Smooth use BSpline, CyclicSpline, "
            "GaussianBumps, Indicators, Fourier or Polynomial."
        )

    def over_time(self, dt: float, span: float | None = None) -> Float[np.ndarray, "lag function"]:
        """The functions' values in each bin of the basis's span, or else of `span`."""
        raise ValueError(f"{type(self).__name__} is not a basis over time. Use it under Smooth.")

    def roughness(self, order: int) -> Float[np.ndarray, "function function"]:
        """`R`, such that `w' R w` sums the squared differences between neighbouring weights."""
        differences = np.diff(np.eye(self.shape[0]), order, axis=0)
        return differences.T @ differences

    def __mul__(self, other: "Basis") -> "Product":
        return Product(self, other)


class Lags(Basis):
    """One weight for each of `n` bins."""

    n: int = eqx.field(static=True, converter=_count)
    sums_to_one: ClassVar[bool] = True

    def over_time(self, dt: float, span: float | None = None) -> Float[np.ndarray, "lag function"]:
        if self.n > MAX_LAGS // 10:
            raise ValueError(f"Lags takes up to {MAX_LAGS // 10:,} lags. Use a smooth basis.")
        return np.eye(self.n)


class Matrix(Basis):
    """Your own `(lag, function)` array, used as given. Row 0 is the term's first lag."""

    array: Float[np.ndarray, "lag function"]

    def __init__(self, array: ArrayLike) -> None:
        traced = isinstance(array, jax.core.Tracer)
        values: Any = array if traced else np.array(array, dtype=np.float64)
        if (
            values.ndim not in (1, 2)
            or not values.size
            or not (traced or np.isfinite(values).all())
        ):
            raise ValueError(f"Matrix needs a finite (lag, function) array; got {values.shape}.")
        self.array = values.reshape(len(values), -1)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape[1:]

    def over_time(self, dt: float, span: float | None = None) -> Float[np.ndarray, "lag function"]:
        return self.array


def _bin_centres(basis: Basis, span: Any, dt: float) -> Float[np.ndarray, " lag"]:
    """The centres, in seconds, of the bins that cover a span."""
    name, n = type(basis).__name__, basis.shape[0]
    if span is None or np.ndim(span):
        raise ValueError(f"Give {name} its length in seconds, as in {name}({n}, span=0.1).")
    n_bins = whole_bins(span, dt)
    if not n <= n_bins <= MAX_LAGS:
        raise ValueError(
            f"{name} has {n} functions over {span:g} s, which is {n_bins} bins of dt={dt:g}. It "
            f"needs from {n} to {MAX_LAGS:,} bins: change the span (in seconds) or the functions."
        )
    return (np.arange(n_bins) + 0.5) * dt


class Bounded(Basis):
    """A basis over an interval. A subclass defines its functions on [0, 1].

    Attributes:
        n: The number of functions.
        span: Over time, the length in seconds. Under `Smooth`, `(low, high)` in the signal's units,
            or None for the range of the training data.
    """

    n: int = eqx.field(static=True, converter=_count)
    span: Any = None

    def __check_init__(self) -> None:
        if self.span is not None and not 0 < np.diff(self.ranges[0]).item() < np.inf:
            raise ValueError(f"span must be a positive length or (low, high); got {self.span}.")

    def on_unit_interval(self, u: Points) -> Values:
        """The functions, with the range mapped to [0, 1]."""
        raise NotImplementedError

    @property
    def ranges(self) -> tuple[tuple[float, float], ...]:
        if self.span is None:
            raise ValueError(f"This {type(self).__name__} has no range yet. Give it span=.")
        return (tuple(self.span) if np.iterable(self.span) else (0.0, self.span),)

    def __call__(self, x: Points) -> Values:
        ((low, high),) = self.ranges
        return self.on_unit_interval(((x - low) / (high - low)).clip(0, 1))

    def frozen_on(self, x: Float[np.ndarray, "point dimension"]) -> Basis:
        if self.span is not None and not np.ndim(self.span):
            raise ValueError(
                f"Under Smooth, leave out span={self.span:g} to cover the training data, or give "
                "span=(low, high) in the signal's units."
            )
        low, high = (x.min(), x.max()) if self.span is None else self.span
        if low == high:
            raise ValueError(
                f"The signal is {low:g} throughout, so it has no tuning curve. Leave it out."
            )
        return dataclasses.replace(self, span=(float(low), float(high)))

    def over_time(self, dt: float, span: float | None = None) -> Float[np.ndarray, "lag function"]:
        centres = _bin_centres(self, span if self.span is None else self.span, dt)
        return dataclasses.replace(self, span=len(centres) * dt)(centres)


class Indicators(Bounded):
    """`n` equal, half-open steps: a histogram."""

    sums_to_one: ClassVar[bool] = True

    def on_unit_interval(self, u: Points) -> Values:
        step = (u * self.n + 1e-9).astype("int32").clip(0, self.n - 1)
        return (step[:, None] == np.arange(self.n)).astype(u.dtype)


class LogCosine(Bounded):
    """Raised cosines in `log(t + offset * span)`: fine at short lags, coarse at long ones.

    The first peaks at the start and the last ends at `span` (Pillow et al. 2008). A larger
    `offset` spaces them more evenly. The default is 0.1, or more where the bins are too coarse.
    """

    offset: Any = None

    def on_unit_interval(self, u: Points) -> Values:
        offset = 0.1 if self.offset is None else self.offset
        xp: Any = (u / offset).__array_namespace__()
        position = xp.log1p(u / offset) / xp.log1p(1 / offset) * (self.n + 1)
        return (1 + xp.cos(np.pi / 2 * (position[:, None] - np.arange(self.n)).clip(-2, 2))) / 2

    def over_time(self, dt: float, span: float | None = None) -> Float[np.ndarray, "lag function"]:
        if self.offset is None:
            crowding = self.n / len(super().over_time(dt, span))
            return dataclasses.replace(self, offset=max(0.1, 2 * crowding**2)).over_time(dt, span)
        return super().over_time(dt, span)


def _b_splines(x: Points, knots: np.ndarray, degree: int) -> Values:
    """The Cox-de Boor recursion, for points from the first knot to just below the last."""
    column, knots = x[:, None], knots.astype(x.dtype)
    values = ((column >= knots[:-1]) & (column < knots[1:])).astype(x.dtype)
    for order in range(1, degree + 1):
        widths = knots[order:] - knots[:-order]
        rising = (column - knots[:-order]) * (1 / np.where(widths > 0, widths, 1)) * values
        values = rising[:, :-1] + values[:, 1:] - rising[:, 1:]
    return values


class BSpline(Bounded):
    """`n` B-splines with evenly spaced knots, clamped at both ends. Cubic, if `n` allows."""

    degree: int = eqx.field(static=True, default=3)
    sums_to_one: ClassVar[bool] = True

    def on_unit_interval(self, u: Points) -> Values:
        degree = min(self.degree, self.n - 1)
        knots = np.pad(np.linspace(0, 1, self.n - degree + 1), degree, mode="edge")
        return _b_splines(u.clip(max=1 - np.finfo(u.dtype).epsneg), knots, degree)


class GaussianBumps(Bounded):
    """`n` Gaussians, evenly spaced from end to end, whose deviation is `width` spacings."""

    width: Any = 0.75

    def on_unit_interval(self, u: Points) -> Values:
        distance = (u[:, None] * max(self.n - 1, 1) - np.arange(self.n)) / self.width
        return distance.__array_namespace__().exp(-0.5 * distance**2)


class Polynomial(Bounded):
    """The powers `x, x², ..., xⁿ`, with `x` in its own units. The intercept is the constant."""

    def __call__(self, x: Points) -> Values:
        xp: Any = x.__array_namespace__()
        held = x.clip(*self.ranges[0])
        return xp.stack([held**power for power in range(1, self.n + 1)], axis=1)

    def roughness(self, order: int) -> Float[np.ndarray, "function function"]:
        raise ValueError("A Polynomial's weights have no neighbours. Use Ridge, or a BSpline.")


class Periodic(Basis):
    """A basis round a circle. A subclass defines its functions of the fraction of a turn.

    Attributes:
        period: One turn, in the signal's units; over time, in seconds.
    """

    n: int = eqx.field(static=True, converter=_count)
    period: float = eqx.field(static=True, default=2 * np.pi, converter=float)

    def __check_init__(self) -> None:
        if not 0 < self.period < np.inf:
            raise ValueError(f"period must be positive; got {self.period}.")

    def on_turn(self, u: Points) -> Values:
        """The functions, for `u` in [0, 1]."""
        raise NotImplementedError

    @property
    def periods(self) -> tuple[float, ...]:
        return (self.period,)

    @property
    def ranges(self) -> tuple[tuple[float, float], ...]:
        return ((0.0, self.period),)

    def __call__(self, x: Points) -> Values:
        return self.on_turn(x / self.period % 1)

    def frozen_on(self, x: Float[np.ndarray, "point dimension"]) -> Basis:
        return self

    def over_time(self, dt: float, span: float | None = None) -> Float[np.ndarray, "lag function"]:
        return np.asarray(self(_bin_centres(self, span or self.period, dt)))

    def roughness(self, order: int) -> Float[np.ndarray, "function function"]:
        step = np.roll(np.eye(self.n), 1, axis=1) - np.eye(self.n)
        return np.linalg.matrix_power(step.T @ step, order)


class CyclicSpline(Periodic):
    """`n` cubic B-splines round a circle. Function `k` peaks at `k * period / n`."""

    sums_to_one: ClassVar[bool] = True

    def __check_init__(self) -> None:
        if self.n < 4:
            raise ValueError(f"CyclicSpline needs 4 or more functions; got {self.n}. Use Fourier.")

    def on_turn(self, u: Points) -> Values:
        apart = abs(u[:, None] * self.n - np.arange(self.n))
        distance = self.n / 2 - abs(apart - self.n / 2)
        return ((2 - distance).clip(min=0) ** 3 - 4 * (1 - distance).clip(min=0) ** 3) / 6


class Fourier(Periodic):
    """The cosine and the sine of each of the first `n` harmonics, in turn: `2 * n` functions."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (2 * self.n,)

    def on_turn(self, u: Points) -> Values:
        xp: Any = u.__array_namespace__()
        phase = 2 * np.pi * u[:, None] * np.arange(1, self.n + 1)
        return xp.stack([xp.cos(phase), xp.sin(phase)], axis=2).reshape(len(u), -1)

    def roughness(self, order: int) -> Float[np.ndarray, "function function"]:
        return np.diag(np.repeat(np.arange(1.0, self.n + 1), 2) ** (2 * order))


class Product(Basis):
    """Every product of one function from each basis, each over its own dimension: `a * b`."""

    factors: tuple[Basis, ...]

    def __init__(self, *factors: Basis) -> None:
        self.factors = sum((getattr(basis, "factors", (basis,)) for basis in factors), ())

    @property
    def sums_to_one(self) -> bool:  # type: ignore[override]
        return all(basis.sums_to_one for basis in self.factors)

    @property
    def shape(self) -> tuple[int, ...]:
        return sum((basis.shape for basis in self.factors), ())

    @property
    def periods(self) -> tuple[float, ...]:
        return sum((basis.periods for basis in self.factors), ())

    @property
    def ranges(self) -> tuple[tuple[float, float], ...]:
        return sum((basis.ranges for basis in self.factors), ())

    def __call__(self, x: Float[Array | np.ndarray, "point dimension"]) -> Values:
        values = self.factors[0](x[:, 0])
        for dimension, basis in enumerate(self.factors[1:], start=1):
            values = (values[:, :, None] * basis(x[:, dimension])[:, None]).reshape(len(x), -1)
        return values

    def frozen_on(self, x: Float[np.ndarray, "point dimension"]) -> Basis:
        frozen = []
        for i, basis in enumerate(self.factors):
            try:
                frozen.append(basis.frozen_on(x[:, [i]]))
            except ValueError as error:
                raise ValueError(f"In channel {i} of {x.shape[1]}: {error}") from None
        return Product(*frozen)

    def roughness(self, order: int) -> Float[np.ndarray, "function function"]:
        total = np.zeros((1, 1))
        for basis in self.factors:
            along = basis.roughness(order)
            total = np.kron(total, np.eye(len(along))) + np.kron(np.eye(len(total)), along)
        return total
