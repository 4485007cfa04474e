"""Draws a population's responses chunk by chunk, for several repeats at once.

The terms that read only signals give a drive, by the code that fits them. History and coupling are
added to it bin by bin, in a scan whose random numbers were all drawn beforehand.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key

from neurojax.core import sampling
from neurojax.core.sampling import Clock
from neurojax.data.recording import Recording
from neurojax.fitting.device import as_one_kernel, exact_arithmetic, in_threads, optimized, stepwise
from neurojax.model.binding import power_of_two, stream
from neurojax.model.families import Binomial, Family, Renewal
from neurojax.model.layout import Layout
from neurojax.model.problem import Params, Problem, each_neuron
from neurojax.simulation.feedback import (
    Activity,
    Lanes,
    Limits,
    Loop,
    Pending,
    Runaways,
    feeds_back,
)

_LANES, _CPU_LANES = 2**14, 2**7  # repeats times neurons; a CPU's scan must stay in its cache
_AT_A_TIME = 16  # independent chunks


class State(NamedTuple):
    """What one bin hands to the next."""

    pending: list[Pending]  # for each loop
    kept: Float[Any, "repeat neuron"]  # zero where that is void, since the past is empty
    activity: Activity
    runaways: Runaways
    wait: Float[Any, "repeat neuron"]  # of a renewal process; NaN until it starts


class Drawn(NamedTuple):
    """One chunk's responses. For a renewal family, also its spikes' times in bins, NaN-padded."""

    responses: Float[Any, "time repeat neuron"]
    times: Float[Any, "spike repeat neuron"] | None


class _Bin(NamedTuple):
    """The inputs of a step; or with time first, of a chunk."""

    place: Int[Array, ""]  # in its chunk
    closes: Bool[Array, ""]  # an epoch
    drive: Float[Array, " neuron"]
    scored: Bool[Array, " neuron"]
    attempts: Any
    gates: list[Any]
    noise: Any = None


class Engine(eqx.Module):
    """A model with its parameters, on a recording's signals and epochs.

    Attributes:
        problem: Without the terms that feed back.
        closes: The last row of each epoch.
        fitted: The neurons that have parameters to draw from.
    """

    problem: Problem
    params: Params
    loops: list[Loop]
    limits: Limits
    closes: Bool[Any, "chunk time"]
    fitted: Bool[Any, " neuron"]
    repeats: int = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        layout: Layout,
        family: Family,
        params: Params,
        rec: Recording,
        limits: Limits,
        fitted: np.ndarray,
        repeats: int,
    ) -> "Engine":
        """Every bin that has its signals is drawn, even near an epoch's edge. Of the `repeats`, as
        many are drawn at a time as suits the device."""
        on_cpu = jax.default_backend() == "cpu" and any(map(feeds_back, layout.terms))
        most = max((_CPU_LANES if on_cpu else _LANES) // layout.n_neurons, 1)
        repeats = -(-repeats // -(-repeats // most))
        chunk = power_of_two(2**18 / (layout.n_neurons * repeats + layout.size))
        design, rows = stream(
            layout, rec, family.attempts_signal, False, min(max(chunk, 256), 2**13)
        )
        weights, dtype = layout.pack(params, np), np.float32 if family.counts else float
        loops = Loop.all_of(layout, weights, dtype)
        driving = replace(layout, terms=tuple(t for t in layout.terms if not feeds_back(t)))
        problem = Problem(design, family, rows).with_layout(driving)
        closes = problem.by_row(
            np.isin(np.arange(rec.span.start, rec.span.stop) + 1, rec.bins.edges)
        )
        return cls(problem, params, loops, limits, closes, fitted, repeats)

    @property
    def scans(self) -> bool:
        """Whether each bin waits for the one before."""
        return bool(self.loops) or isinstance(self.problem.family, Renewal)

    def batches(self, function: Callable[[Any], Any], seed: Any, repeats: int) -> list[Any]:
        """`function(rng)` for enough batches. A scan fills one core, so those run in threads."""
        rngs = np.random.default_rng(seed).spawn(-(-repeats // self.repeats))
        return in_threads(function, rngs) if self.loops else list(map(function, rngs))

    def run(self, seed: int, chunks: Sequence[int]) -> Iterator[tuple[Drawn, Runaways]]:
        """Each chunk's responses in turn, with the runaways so far."""
        lanes = (self.repeats, self.problem.layout.n_neurons)
        runaways = Runaways(*np.zeros((2, *lanes), np.int32))
        with exact_arithmetic():
            engine, room = jax.device_put(self), self._room()
        if not self.scans:
            for first in range(0, len(chunks), _AT_A_TIME):
                some = chunks[first : first + _AT_A_TIME]
                for drawn, (times, row) in in_threads(partial(engine._at_once, seed), some):
                    earliest = np.where(runaways.times, runaways.first, row)
                    yield drawn, (runaways := Runaways(runaways.times + times, earliest))
            return
        pending = [loop.empty(self.repeats) for loop in self.loops]
        activity = Activity(np.zeros(lanes), np.zeros(lanes[1]))
        state = State(
            pending, np.ones(lanes, np.float32), activity, runaways, np.full(lanes, np.nan)
        )
        for index in map(np.int32, chunks):
            with exact_arithmetic():
                while int((result := _scan(engine, seed, index, state, room))[2]) > room:
                    room *= 4
            drawn, state, _ = result
            yield jax.device_get((drawn, state.runaways))

    def _at_once(self, seed: int, index: int) -> tuple[Drawn, Runaways]:
        """With no feedback the bins are independent, and NumPy's samplers are the quickest."""
        mean, spread, runaways = jax.device_get(_moments(self, np.int32(index)))
        rng, family = np.random.default_rng([seed, index]), self.problem.family
        size = (len(mean), self.repeats, mean.shape[-1])
        if not family.counts:
            return Drawn(rng.normal(mean, spread, size), None), runaways
        if isinstance(family, Binomial):
            n = np.round(-1 / spread).astype(int)
            return Drawn(rng.binomial(n, np.minimum(mean / n, 1), size), None), runaways
        if spread is not None:
            mean = rng.gamma(1 / spread.clip(1e-12), mean * spread.clip(1e-12), size)
        return Drawn(rng.poisson(mean, size), None), runaways

    def moments(self, index: Array) -> tuple[Array, Array | None, Runaways]:
        """With no feedback: a chunk's means, and its dispersions or else deviations."""
        bins, family = jax.tree.map(lambda x: x[:, None], self._bins(index)), self.problem.family
        mean = self._mean(bins.drive, bins)
        away = self.limits.bursts(mean, mean)
        runaways = Runaways(away.sum(axis=0), index * len(away) + away.argmax(axis=0))
        if family.counts:
            spread = family.dispersion(bins.attempts, self.params)
        else:
            spread = jnp.sqrt(family.noise(self.params)) * bins.scored
        return jnp.where(away, 0, mean), spread, runaways

    def _room(self) -> int:
        """For the spikes of a renewal process in one chunk. It grows if it proves too small."""
        if not isinstance(self.problem.family, Renewal):
            return 0
        typical = np.exp(np.max(self.params.get("intercept", -4.0)).clip(max=3))
        return power_of_two(3 * typical * self.closes.shape[1] + 32)

    def scan(self, seed: Any, index: Array, state: State, room: int) -> tuple[Drawn, State, Any]:
        """One chunk, bin by bin. The last result is the room that its spikes needed."""
        bins, keys = (
            self._bins(index),
            jax.random.split(jax.random.fold_in(jax.random.key(seed), index)),
        )
        noise, clock = self._noise(keys, len(bins.place), state.wait, room)
        step = partial(self._step, index * len(bins.place), keys[1])
        scan, inputs = partial(jax.lax.scan, step), ((state, clock), bins._replace(noise=noise))
        plain = clock is None and isinstance(self.problem.family.link, str)
        (state, clock), responses = as_one_kernel(scan, *inputs) if plain else scan(*inputs)
        if clock is None:
            return Drawn(responses, None), state, 0
        times = clock.times.reshape(room, *state.wait.shape)
        state = state._replace(wait=clock.wait.reshape(state.wait.shape))
        return Drawn(responses, times), state, clock.used.max()

    def _bins(self, index: Array) -> _Bin:
        design, family = self.problem.design, self.problem.family
        _, drives = each_neuron(design, family, self.params, lambda _, drive: drive, linked=False)
        chunk, read = design.chunk(index), design.reader(index)
        return _Bin(
            place=jnp.arange(chunk.scored.shape[1], dtype=jnp.int32),
            closes=self.closes[index],
            drive=drives(chunk).T,
            scored=chunk.scored.T & self.fitted,
            attempts=None if chunk.attempts is None else chunk.attempts[0][:, None],
            gates=[loop.gates(read) for loop in self.loops],
        )

    def _noise(self, keys: Array, n_bins: int, wait: Lanes, room: int) -> tuple[Any, Clock | None]:
        family = self.problem.family
        if not isinstance(family, Renewal):
            draw = jax.random.uniform if family.counts else jax.random.normal
            return draw(keys[0], (n_bins, *wait.shape)), None
        intervals = self._law().sample(keys[0], (room, *wait.shape)).reshape(room, -1)
        unused = jnp.zeros(wait.size, jnp.int32)
        return None, Clock(wait.ravel(), unused, intervals, jnp.full_like(intervals, jnp.nan))

    def _step(
        self, first: Array, key: Key[Array, ""], carry: tuple[State, Any], now: _Bin
    ) -> tuple[tuple[State, Any], Lanes]:
        state, clock = carry
        feedback = sum(map(Loop.now, self.loops, state.pending, now.gates))
        driven, feedback = self._mean(now.drive, now), jnp.where(state.kept > 0, feedback, 0)
        mean = jnp.broadcast_to(self._mean(now.drive + feedback, now), state.wait.shape)
        away = self.limits.bursts(mean, driven)
        mean = jnp.where(away, 0, mean)
        if clock is None:
            drawn = self._respond(mean, now)
        else:
            clock, drawn = self._tick(clock, jax.random.fold_in(key, now.place), mean, now)
        bound = self.problem.family.attempts(now.attempts)
        bound = bound if isinstance(self.problem.family, Binomial) else None
        activity, sustained = self.limits.follow(state.activity, drawn, driven, bound)
        away |= sustained
        # Coupled neurons keep one another going, so they all start again.
        coupled = any(loop.kernel is not None for loop in self.loops)
        again = away.any(axis=1, keepdims=True) if coupled else away
        pending = map(partial(Loop.after, kept=state.kept, drawn=drawn), self.loops, state.pending)
        state = State(
            list(pending),
            jnp.where(again | now.closes, 0, jnp.ones_like(state.kept)),
            activity._replace(drawn=jnp.where(again, 0, activity.drawn)),
            state.runaways.plus(away, first + now.place),
            state.wait,
        )
        return (state, clock), drawn

    def _mean(self, predictor: Array, now: _Bin) -> Array:
        """Of neurons along the last axis."""
        layout = self.problem.layout
        for link, where in layout.learned:
            if link.source is None:
                weights, flat = (
                    layout.pack(self.params)[:, where],
                    predictor.reshape(-1, layout.n_neurons),
                )
                predictor = jax.vmap(link.apply, (0, 1), 1)(weights, flat).reshape(predictor.shape)
        return jnp.where(now.scored, self.problem.family.mean(predictor, now.attempts), 0)

    def _respond(self, mean: Array, now: _Bin) -> Array:
        family = self.problem.family
        if family.counts:
            return sampling.counts(now.noise, mean, family.dispersion(now.attempts, self.params))
        return jnp.where(now.scored, mean + now.noise * jnp.sqrt(family.noise(self.params)), 0)

    def _tick(self, clock: Clock, key: Array, mean: Lanes, now: _Bin) -> tuple[Clock, Lanes]:
        """A process starts afresh in each epoch, and after a gap."""
        wait, family = clock.wait.reshape(mean.shape), self.problem.family
        starts, law = now.scored & jnp.isnan(wait), self._law()
        first = law.sample if family.start == "spike" else law.sample_wait  # type: ignore[attr-defined]
        wait = jax.lax.cond(
            starts.any(), lambda: jnp.where(starts, first(key, mean.shape), wait), lambda: wait
        )
        clock, drawn = clock._replace(wait=wait.ravel()).advance(now.place, mean.ravel())
        wait = jnp.where(now.scored & ~now.closes, clock.wait.reshape(mean.shape), jnp.nan)
        return clock._replace(wait=wait.ravel()), drawn.reshape(mean.shape)

    def _law(self) -> Any:
        law = self.problem.family.interval_law  # type: ignore[attr-defined]
        return law.of(1.0, self.params.get(law.shape_name, 1.0))


_scan, _moments = stepwise(Engine.scan, static_argnums=4), optimized(Engine.moments)
