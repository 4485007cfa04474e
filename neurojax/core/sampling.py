"""Responses drawn from numbers that were drawn beforehand, which keeps a step of a scan cheap."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from neurojax.core import likelihoods, links


def counts(uniform: Array, mean: Array, dispersion: Array | None = None) -> Float[Array, " *bins"]:
    """The quantiles of counts whose variance is `mean + dispersion * mean²`.

    With no dispersion they are Poisson, with a positive one negative binomial, and with `-1 / n`
    binomial. In all three, each probability is a simple multiple of the one before.

    >>> counts(jnp.array([0.1, 0.5, 0.9]), jnp.array(2.0)).tolist()
    [0.0, 2.0, 4.0]
    """
    a: Any = 0.0 if dispersion is None else dispersion
    mean = jnp.broadcast_to(likelihoods.short_of_certain(mean, dispersion), uniform.shape)
    ratio = mean / (1 + a * mean)

    def from_zero() -> tuple[Array, Array]:
        return jnp.zeros_like(mean), jnp.exp(-likelihoods.count_hazard(mean, dispersion))

    def from_far_below() -> tuple[Array, Array]:
        start = jnp.maximum(jnp.floor(mean - 9 * jnp.sqrt(mean * (1 + a * mean)) - 20), 0)
        return start, jnp.exp(log_probability(start, mean, dispersion))

    def goes_on(count: Array, chance: Array, left: Array) -> Array:
        return (left > 0) & (1 + a * count > 1e-9) & ((count < mean) | (chance > 1e-18))

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, chance, left = state
        more, following = goes_on(*state), chance * ratio * (1 + a * count) / (count + 1)
        return count + more, jnp.where(more, following, 0), jnp.where(more, left - following, 0)

    start, chance = jax.lax.cond((mean > 20).any(), from_far_below, from_zero)
    state = step((start, chance, uniform - chance))  # in fine bins this is nearly always enough
    return jax.lax.while_loop(lambda state: goes_on(*state).any(), step, state)[0]


def log_probability(count: Array, mean: Array, dispersion: Array | None) -> Array:
    """Of those counts."""
    if dispersion is None:
        return likelihoods.poisson(mean, count, links.identity)
    n = jnp.round(-1 / jnp.where(dispersion < 0, dispersion, -1))
    chance = jnp.where(dispersion < 0, mean / n, 0.5)
    bounded = likelihoods.binomial(chance, count, n, links.identity)
    spread = likelihoods.negative_binomial(mean, count, jnp.maximum(dispersion, 0), links.identity)
    return jnp.where(dispersion < 0, bounded, spread)


class Clock(NamedTuple):
    """Renewal processes in rescaled time, side by side.

    Attributes:
        wait: Until the next spike.
        intervals: To use in turn. Once `used` passes their number, the results are void.
        times: Of the spikes so far, in bins.
    """

    wait: Float[Array, " *train"]
    used: Int[Array, " *train"]
    intervals: Float[Array, "interval *train"]
    times: Float[Array, "interval *train"]

    def advance(self, now: Any, mean: Float[Array, " *train"]) -> tuple["Clock", Array]:
        """Through the bin `now`, in which so many spikes are expected. Also returns the counts."""
        trains, room = np.indices(mean.shape), len(self.times)

        def due(clock: Clock) -> Bool[Array, " *train"]:
            return (clock.wait < mean) & (clock.used <= room)

        def fire(clock: Clock) -> Clock:
            slots = (jnp.where(due(clock), clock.used, room), *trains)
            return clock._replace(
                wait=clock.wait + clock.intervals.at[slots].get(fill_value=0, mode="fill"),
                used=clock.used + due(clock),
                times=clock.times.at[slots].set(now + clock.wait / mean, mode="drop"),
            )

        after = jax.lax.while_loop(lambda clock: due(clock).any(), fire, self)
        return after._replace(wait=after.wait - mean), (after.used - self.used).astype(mean.dtype)
