"""Responses drawn bin by bin, in a scan whose random numbers were drawn beforehand."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key

from neurojax.core import sampling
from neurojax.core.loops import as_one_kernel
from neurojax.core.sampling import Clock
from neurojax.fitting.device import exact_arithmetic, stepwise
from neurojax.model.binding import power_of_two
from neurojax.model.families import Renewal
from neurojax.simulation.feedback import Lanes, Loop, Pending
from neurojax.simulation.process import Bin, Drawn, Process
from neurojax.simulation.runaways import Activity, Runaways


class State(NamedTuple):
    """What one bin hands to the next."""

    pending: list[Pending]  # for each loop
    kept: Lanes  # zero where that is void, since the past is empty
    activity: Activity
    runaways: Runaways


def draw(process: Process, seed: int, chunks: Sequence[int]) -> Iterator[tuple[Drawn, Runaways]]:
    """Each chunk's responses in turn, with the runaways so far."""
    lanes, room, waits = process.lanes, 0, None
    pending = [loop.empty(process.repeats) for loop in process.loops]
    activity = Activity(np.zeros(lanes), np.zeros(lanes[1]))
    state = State(pending, np.ones(lanes, np.float32), activity, Runaways.none(lanes))
    if isinstance(process.family, Renewal):  # room for a chunk's spikes, which grows if need be
        typical = np.exp(min(np.asarray(process.params.get("intercept", -4.0)).max(), 3))
        room = power_of_two(3 * typical * process.closes.shape[1] + 32)
        waits = np.full(lanes, np.nan)
    for index in map(np.int32, chunks):
        with exact_arithmetic():
            while int((result := _chunk(process, seed, index, state, waits, room))[0]) > room:
                room *= 4
        _, drawn, state, waits = result
        yield jax.device_get((drawn, state.runaways))


@partial(stepwise, static_argnums=5)
def _chunk(
    process: Process, seed: Any, index: Array, state: State, waits: Lanes | None, room: int
) -> tuple[Any, Drawn, State, Lanes | None]:
    """First the room that it needed. A renewal process's wait is NaN until it starts."""
    bins, key = process.bins(index), jax.random.fold_in(jax.random.key(seed), index)
    scan = partial(jax.lax.scan, partial(_step, process, index * len(bins.place)))
    if waits is None:
        sampler = jax.random.uniform if process.family.counts else jax.random.normal
        inputs = (state, None), (bins, sampler(key, (len(bins.place), *process.lanes)))
        plain = isinstance(process.family.link, str)
        (state, _), responses = as_one_kernel(scan, *inputs) if plain else scan(*inputs)
        return 0, Drawn(responses), state, None
    keys = jax.random.split(key, len(bins.place) + 1)
    intervals = process.law.sample(keys[0], (room, *process.lanes))
    clock = Clock(waits, jnp.zeros(waits.shape, jnp.int32), intervals, jnp.nan * intervals)
    (state, clock), responses = scan((state, clock), (bins, keys[1:]))
    return clock.used.max(), Drawn(responses, clock.times), state, clock.wait


def _step(
    process: Process, first: Array, carry: tuple[State, Any], inputs: tuple[Bin, Array]
) -> tuple[tuple[State, Any], Lanes]:
    (state, clock), (now, noise), loops = carry, inputs, process.loops
    feedback = jnp.where(state.kept > 0, sum(map(Loop.now, loops, state.pending, now.gates)), 0)
    driven, mean = process.mean(now.drive, now), process.mean(now.drive + feedback, now)
    away = process.limits.bursts(mean, driven)
    mean = jnp.where(away, 0, mean)
    if clock is not None:
        clock, drawn = _tick(process, clock, noise, mean, now)
    elif process.family.counts:
        drawn = sampling.counts(noise, mean, process.spread(now))
    else:
        drawn = mean + noise * process.spread(now)
    activity, sustained = process.limits.follow(state.activity, drawn, driven)
    away |= sustained
    # Coupled neurons keep one another going, so they all start again.
    coupled = any(loop.kernel is not None for loop in loops)
    again = away.any(axis=1, keepdims=True) if coupled else away
    state = State(
        list(map(partial(Loop.after, kept=state.kept, drawn=drawn), loops, state.pending)),
        jnp.where(again | now.closes, 0, jnp.ones_like(state.kept)),
        activity._replace(drawn=jnp.where(again, 0, activity.drawn)),
        state.runaways.plus(away, first + now.place),
    )
    return (state, clock), drawn


def _tick(
    process: Process, clock: Clock, key: Key[Array, ""], mean: Lanes, now: Bin
) -> tuple[Clock, Float[Array, "repeat neuron"]]:
    """A renewal process starts afresh in each epoch, and after a gap."""
    starts, law, wait = now.scored & jnp.isnan(clock.wait), process.law, clock.wait
    sample = partial(law.sample if process.family.renews else law.sample_wait, key, mean.shape)
    wait = jax.lax.cond(starts.any(), lambda: jnp.where(starts, sample(), wait), lambda: wait)
    clock, drawn = clock._replace(wait=wait).advance(now.place, mean)
    return clock._replace(wait=jnp.where(now.scored & ~now.closes, clock.wait, jnp.nan)), drawn
