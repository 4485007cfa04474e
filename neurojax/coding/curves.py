"""Tuning curves of the classic shapes, for a whole population at once."""

import math
from abc import abstractmethod
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from neurojax.data.checks import is_traced
from neurojax.data.space import TURN, Space, check_radians, checked_period
from neurojax.fitting.device import exact_unless_traced


class TuningCurves(eqx.Module):
    """`baseline + (peak - baseline) * profile(x)` in Hz, where the profile is 1 at `preferred`.

    Each parameter is one number, or one a neuron. Called with a stimulus it gives `(neuron,)`
    rates, and with several, `(point, neuron)`. Indexing picks neurons.
    """

    preferred: Float[Any, "neuron *dimension"]
    peak: Float[Any, " neuron"]
    baseline: Float[Any, " neuron"]
    period: Any = eqx.field(static=True)

    @abstractmethod
    def profile(self, x: Array) -> Float[Array, "*point neuron"]:
        """The shape alone."""

    def log_profile(self, x: Array) -> Float[Array, "*point neuron"]:
        """Its logarithm, which is very negative but finite where the profile is zero."""
        profile = self.profile(x)
        return jnp.where(profile > 0, jnp.log(jnp.where(profile > 0, profile, 1)), -1e4)

    @exact_unless_traced
    def __call__(self, x: ArrayLike) -> Float[Array, "*point neuron"]:
        return _rates(self, jnp.asarray(x, float))

    def __len__(self) -> int:
        return len(self.preferred)

    def __getitem__(self, neurons: Any) -> Any:
        return jax.tree.map(lambda values: values[np.ravel(np.arange(len(self))[neurons])], self)

    def _set(self, preferred: Any, period: Any, peak: Any, baseline: Any, ndim: int = 1) -> None:
        self.preferred = _checked(preferred, "preferred", np.shape(preferred) or (1,))
        if self.preferred.ndim > ndim or not self.preferred.size:
            wanted = "(neuron,)" + " or (neuron, dimension)" * (ndim > 1)
            raise ValueError(f"preferred must be {wanted}; got shape {self.preferred.shape}.")
        self.period = checked_period(period, self.preferred.shape[1:], angle=ndim == 1)
        check_radians(self.preferred, self.period, "preferred")
        self.peak = _checked(peak, "peak", (len(self),), 0)
        self.baseline = _checked(baseline, "baseline", (len(self),), 0)

    def _cosine(self, x: Array) -> Float[Array, "*point neuron"]:
        return jnp.cos((x[..., None] - self.preferred) * (TURN / self.period))


@jax.jit
def _rates(curves: TuningCurves, x: Array) -> Array:
    return curves.baseline + (curves.peak - curves.baseline) * curves.profile(x)


class Gaussian(TuningCurves):
    """The profile is `exp(-sum(((x - preferred) / width)²) / 2)`.

    Args:
        preferred: `(neuron,)`, or `(neuron, dimension)` for a vector stimulus.
        width: One number, one a neuron, `(1, dimension)` or `(neuron, dimension)`.
        period: For an angle, whose distance is then the shorter way round; or for each dimension,
            that or None.

    >>> Gaussian([0.0, 1.0], width=1.0, peak=10.0)(1.0).round(2).tolist()
    [6.07, 10.0]
    """

    width: Float[Any, "neuron *dimension"]

    def __init__(
        self, preferred: Any, width: Any, peak: Any, baseline: Any = 0.0, *, period: Any = None
    ) -> None:
        self._set(preferred, period, peak, baseline, ndim=2)
        if self.preferred.ndim == 2 and np.shape(width) == (len(self),):
            width = _checked(width, "width", (len(self),))[:, None]
        self.width = _checked(width, "width", self.preferred.shape, np.finfo(float).tiny)

    def profile(self, x: Array) -> Float[Array, "*point neuron"]:
        return jnp.exp(self.log_profile(x))

    def log_profile(self, x: Array) -> Float[Array, "*point neuron"]:
        shape = self.preferred.shape[1:]
        if shape and x.shape[-1:] != shape:
            raise ValueError(f"These curves take vectors of {shape[0]}; got shape {x.shape}.")
        x, n = x[..., None, :] if shape else x[..., None, None], len(self)
        distance = Space.sharing(self.period, math.prod(shape)).difference(
            x, self.preferred.reshape(n, -1)
        )
        return -0.5 * ((distance / self.width.reshape(n, -1)) ** 2).sum(axis=-1)


class Cosine(TuningCurves):
    """The profile is `cos(x - preferred)`, so `baseline` is the mean rate: by default, `peak / 2`.

    `period` is one turn: 360 for degrees, and π or 180 for orientation.

    `preferred` is `(neuron,)`, in the unit of `period`. Rates are in Hz.
    """

    def __init__(
        self, preferred: Any, peak: Any, baseline: Any = None, *, period: float = TURN
    ) -> None:
        self._set(preferred, period, peak, 0.0 if baseline is None else baseline)
        if baseline is None:
            self.baseline = self.peak / 2

    def profile(self, x: Array) -> Float[Array, "*point neuron"]:
        return self._cosine(x)

    def log_profile(self, x: Array) -> Float[Array, "*point neuron"]:
        """Of the profile raised and halved, to run from 0 to 1."""
        return jnp.log(jnp.maximum((1 + self._cosine(x)) / 2, 1e-12))


class RectifiedCosine(TuningCurves):
    """The profile is `max(cos(x - preferred) - threshold, 0) / (1 - threshold)`.

    `preferred` is `(neuron,)`, in the unit of `period`, one turn. Rates are in Hz.
    """

    threshold: Float[Any, " neuron"]

    def __init__(
        self,
        preferred: Any,
        peak: Any,
        baseline: Any = 0.0,
        *,
        threshold: Any = 0.0,
        period: float = TURN,
    ) -> None:
        self._set(preferred, period, peak, baseline)
        self.threshold = _checked(threshold, "threshold", (len(self),), below=1)

    def profile(self, x: Array) -> Float[Array, "*point neuron"]:
        above = self._cosine(x) - self.threshold
        # A cosine of a right angle is zero but for rounding, and the neuron is then silent.
        return jnp.where(above > 8 * jnp.finfo(above.dtype).eps, above, 0) / (1 - self.threshold)


class VonMises(TuningCurves):
    """The profile is `exp(concentration * (cos(x - preferred) - 1))`.

    `preferred` is `(neuron,)`, in the unit of `period`, one turn. Rates are in Hz.
    """

    concentration: Float[Any, " neuron"]

    def __init__(
        self,
        preferred: Any,
        concentration: Any,
        peak: Any,
        baseline: Any = 0.0,
        *,
        period: float = TURN,
    ) -> None:
        self._set(preferred, period, peak, baseline)
        self.concentration = _checked(concentration, "concentration", (len(self),), 0)

    def profile(self, x: Array) -> Float[Array, "*point neuron"]:
        return jnp.exp(self.log_profile(x))

    def log_profile(self, x: Array) -> Float[Array, "*point neuron"]:
        return self.concentration * (self._cosine(x) - 1)


def _checked(
    given: Any, name: str, shape: tuple[int, ...], least: float = -np.inf, below: float = np.inf
) -> Any:
    """With this shape. JAX arrays stay so, to be differentiated."""
    xp = jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(given)) else np
    values = xp.asarray(given, dtype=float)
    if not is_traced(values):
        known = np.asarray(values)
        if (bad := ~(np.isfinite(known) & (known >= least) & (known < below))).any():
            rule = "positive" if least > 0 else "0 or more" if least == 0 else f"under {below}"
            rule = "finite" if rule == "under inf" else f"finite and {rule}"
            raise ValueError(f"{name} must be {rule}; got {known[bad].flat[0]}.")
    try:
        return xp.broadcast_to(values, shape).copy()
    except ValueError:
        raise ValueError(
            f"{name} has shape {values.shape}, and preferred has {shape[0]} neurons. Give one "
            "number, or one a neuron."
        ) from None
