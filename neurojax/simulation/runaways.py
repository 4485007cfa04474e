"""When a simulated neuron counts as having run away."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from neurojax.model.families import Binomial, Family

_SUSTAINED, _LEAST_BINS = 0.5, 20.0  # the seconds over which a rate is averaged
_FAST = 200.0  # Hz
_FASTEST = 1e5  # Hz, in any one bin
_BURST = 20.0  # times the limit on the running mean


class Activity(NamedTuple):
    """Running means of the responses' size, and of their means without feedback."""

    drawn: Float[Any, "repeat neuron"]
    driven: Float[Any, " neuron"]


class Limits(NamedTuple):
    """In responses a bin.

    Attributes:
        level, gain: The running mean must pass the first, and the second times its driven part.
        saturated: Or else this, where a count cannot grow further.
        most: The greatest mean that one bin is drawn from.
        bins: Of the running means.
    """

    level: Float[Any, " neuron"]
    gain: float
    saturated: float
    most: Float[Any, " neuron"]
    bins: float

    @classmethod
    def of(cls, family: Family, dt: float, usual: np.ndarray, max_rate: float | None) -> "Limits":
        """`usual` is the size of each neuron's response a bin."""
        bins = max(_SUSTAINED / dt, _LEAST_BINS)
        if not family.counts:
            return cls(1e3 * usual, 1e3, np.inf, np.full_like(usual, 1e100), bins)
        n = family.n if isinstance(family, Binomial) and max_rate is None else ""
        level = np.maximum((max_rate or _FAST) * dt, 3 * usual)
        most = np.maximum(_FASTEST * dt, 100 * level)
        return cls(level, 10.0, np.inf if isinstance(n, str) else 0.95 * n, most, bins)

    def bursts(self, mean: Array, driven: Array) -> Bool[Array, "... neuron"]:
        """Whether a bin's mean is too great to draw from."""
        reach = _BURST * jnp.maximum(jnp.maximum(self.level, 1), self.gain * jnp.abs(driven))
        return ~(jnp.abs(mean) <= jnp.minimum(reach, self.most))

    def follow(
        self, activity: Activity, drawn: Array, driven: Array
    ) -> tuple[Activity, Bool[Array, "repeat neuron"]]:
        """Take in a bin, and say who has run away."""
        drawn = activity.drawn + (jnp.abs(drawn) - activity.drawn) / self.bins
        driven = activity.driven + (jnp.abs(driven) - activity.driven) / self.bins
        fast = drawn > jnp.maximum(self.level, self.gain * driven)
        return Activity(drawn, driven), fast | (drawn > jnp.maximum(self.saturated, 3 * driven))


class Runaways(NamedTuple):
    """How often each neuron has run away, and in which row of the design it first did."""

    times: Int[Any, "repeat neuron"]
    first: Int[Any, "repeat neuron"]

    @classmethod
    def none(cls, lanes: tuple[int, int]) -> "Runaways":
        """Before the first bin."""
        return cls(np.zeros(lanes, np.int32), np.zeros(lanes, np.int32))

    def plus(self, times: Any, row: Any, xp: Any = jnp) -> "Runaways":
        """With later ones."""
        return Runaways(self.times + times, xp.where(self.times == 0, row, self.first))
