"""One neuron's tuning curve as free weights, for a stimulus in standard units."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from neurojax.coding.curves import Cosine, Gaussian, RectifiedCosine, TuningCurves, VonMises
from neurojax.data.space import TURN

_REACH = 3.0  # a preferred value stays within one range of the stimuli, which run from -1 to 1


class Form(eqx.Module):
    """What is fitted. In standard units a line runs from -1 to 1, and an angle is in radians.

    The weights are the log of the height above the floor, each dimension's preferred value, each
    dimension's log breadth (a cosine has none), and the log of the floor if there is one.
    """

    kind: type[TuningCurves] = eqx.field(static=True)
    angles: tuple[bool, ...] = eqx.field(static=True)
    floor: bool = eqx.field(static=True)

    def pack(self, height: Any, preferred: Any, breadth: Any, floor: Any) -> np.ndarray:
        """Weights in rows. The breadth is about a Gaussian's width."""
        place = np.where(
            self.angles, preferred, _REACH * np.arctanh((preferred / _REACH).clip(-0.9, 0.9))
        )
        spread = np.log(breadth)[:, None] + np.zeros(0 if self.kind is Cosine else len(self.angles))
        return np.column_stack([np.log(height), place, spread, *[np.log(floor)] * self.floor])

    def nudged(self, weights: np.ndarray, turn: float, spread: float) -> np.ndarray:
        """Starts near some weights, with a floor high enough to move."""
        n, moved = len(self.angles), weights.copy()
        moved[:, 1 : 1 + n] += turn
        moved[:, 1 + n : weights.shape[1] - self.floor] += (
            spread if self.floor else abs(spread) + abs(turn)
        )
        if self.floor:
            moved[:, -1] = np.maximum(moved[:, -1], moved[:, 0] - 4)
        return moved

    def curves(self, weights: Array, low: Any = -1.0, scale: Any = 1.0, period: Any = None) -> Any:
        """One neuron's, in units where a stimulus is `low + scale * (standard + 1)`."""
        n = len(self.angles)
        height, floor = jnp.exp(weights[0]), jnp.exp(weights[-1]) if self.floor else 0.0
        place, spread = weights[1 : 1 + n], weights[1 + n : 1 + 2 * n]
        place = jnp.where(np.array(self.angles), place, _REACH * jnp.tanh(place / _REACH))
        preferred = low + scale * (place + 1)
        if period is None and any(self.angles):
            period = TURN if n == 1 else tuple(TURN if angle else None for angle in self.angles)
        shared: dict[str, Any] = {"peak": floor + height, "baseline": floor, "period": period}
        if self.kind is Gaussian:
            shape = (1, n) if n > 1 else (1,)
            width = (scale * jnp.exp(spread)).reshape(shape)
            return Gaussian(preferred.reshape(shape), width, **shared)
        if self.kind is VonMises:
            return VonMises(preferred, jnp.exp(-2 * spread), **shared)
        if self.kind is Cosine:
            return Cosine(preferred, floor + height, floor + height / 2, period=period)
        # A threshold under -1 only lifts the curve, which a floor does too.
        depth = 2 * jax.nn.sigmoid(2 * spread + 1) if self.floor else 1.5 * jnp.exp(2 * spread)
        return RectifiedCosine(preferred, threshold=1 - depth, **shared)

    def log_rate(self, weights: Array, x: Array) -> Float[Array, ""]:
        x = x.reshape(-1 if len(self.angles) > 1 else ())
        above = weights[0] + self.curves(weights).log_profile(x)[0]
        return jnp.logaddexp(above, weights[-1]) if self.floor else above


class LogRate(eqx.Module):
    """For a `Custom` term."""

    weights: Float[Any, "*neuron weight"]
    form: Form

    def __call__(self, x: Array) -> Float[Array, ""]:
        return self.form.log_rate(self.weights, x)
