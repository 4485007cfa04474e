"""Each neuron's scored time, cut at its spikes: what a renewal likelihood sums over.

A segment starts at a knot, which is a spike or the start of a stretch, and runs to the next spike
or to the stretch's end. So it is a whole interval if it has a spike at both ends, and else is open.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from neurojax.core.laws import Law
from neurojax.core.module import Module
from neurojax.data.points import Stretches
from neurojax.data.ragged import members, search_each, sums
from neurojax.data.recording import Recording
from neurojax.model.binding import power_of_two

# Of a bin. Spikes so close are one, since no law has intervals of zero. The start of an epoch
# counts as a spike only to within the rounding of its time.
_SAME, _AT_START = 1e-12, 1e-6


class Train(NamedTuple):
    """One neuron's segments, with padding that is neither whole nor open.

    Attributes:
        open: The places of the open segments; then -1.
    """

    lengths: Float[Any, " segment"]  # in bins
    spike: Bool[Any, " segment"]  # it starts with one
    ends: Int[Any, " segment"]  # how many of its two ends renew the process; -1 for padding
    open: Int[Any, " open"]

    def log_likelihoods(self, law: Law, lengths: Float[Array, " segment"]) -> Array:
        """Each segment's, were these their lengths."""
        whole = law.log_density(jnp.where(self.ends == 2, lengths, 1))
        some = jnp.where(self.open >= 0, lengths[self.open], 1)
        partial = law.log_open(some, self.ends[self.open] == 1) * (self.open >= 0)
        return jnp.where(self.ends == 2, whole, 0).at[self.open].add(partial)


class Intervals(NamedTuple):
    """The neurons' segments on the host, end to end. `edges` is where each one's start."""

    all: Train
    edges: Int[np.ndarray, " neuron+1"]

    @classmethod
    def of(cls, lengths: Float[np.ndarray, " interval"], edges: np.ndarray) -> "Intervals":
        """Whole ones alone."""
        spike, ends = (np.broadcast_to(value, lengths.shape) for value in (True, np.int8(2)))
        return cls(Train(lengths, spike, ends, np.empty((len(edges) - 1, 0), int)), edges)

    @property
    def closed(self) -> Bool[np.ndarray, " segment"]:
        """Which end with a spike."""
        return np.roll(self.all.spike, -1)

    @property
    def opened(self) -> Bool[np.ndarray, " segment"]:
        """Which start with a spike, or as if with one."""
        return self.all.ends > self.closed

    def whole(self) -> tuple[Float[np.ndarray, " interval"], Int[np.ndarray, " neuron+1"]]:
        """The lengths of the whole intervals, and where each neuron's start."""
        if not self.all.open.size:
            return self.all.lengths, self.edges
        before = np.r_[0, np.cumsum((self.all.open >= 0).sum(axis=1))]
        return self.all.lengths[self.all.ends == 2], self.edges - before

    def open(self) -> tuple[Float[np.ndarray, "neuron open"], np.ndarray, np.ndarray]:
        """The others' lengths, padded with zeros; and which start, and which end, with a spike."""
        real, places = self.all.open >= 0, self.all.open + self.edges[:-1, None]
        closed = real & self.all.spike.take(places + 1, mode="wrap")
        return (
            self.all.lengths[places] * real,
            real & ~closed & (self.all.ends[places] == 1),
            closed,
        )

    def n_spikes(self) -> Int[np.ndarray, " neuron"]:
        """Each neuron's."""
        return np.diff(self.edges) - (self.all.open >= 0).sum(axis=1) + self.open()[2].sum(axis=1)

    def duration(self) -> Float[np.ndarray, " neuron"]:
        """Each neuron's."""
        return sums(self.all.lengths, self.edges)


class Knots(NamedTuple):
    """Those of one neuron in one chunk. The first `number` are real."""

    first: Int[Array, ""]  # the place of the first, among the neuron's
    number: Int[Array, ""]
    bins: Int[Array, " knot"]  # within the chunk
    phases: Float[Array, " knot"]
    spike: Bool[Array, " knot"]

    def integrate(self, rates: Float[Array, " time"]) -> Float[Array, " knot+1"]:
        """Over the segment that enters the chunk, then over each that starts in it.

        These are sums, never differences of a running total, so a tiny one keeps its digits.
        """
        real = jnp.arange(len(self.bins)) < self.number
        started = jnp.zeros(len(rates), jnp.int32).at[self.bins].add(real).cumsum(dtype=jnp.int32)
        sums = jnp.zeros(len(real) + 1, rates.dtype).at[started].add(rates)
        before = jnp.where(real, rates[self.bins] * self.phases.astype(rates.dtype), 0)
        return sums + jnp.pad(before, (0, 1)) - jnp.pad(before, (1, 0))

    def spikes(self, n_bins: int) -> Int[Array, " time"]:
        """In each bin."""
        return jnp.zeros(n_bins, jnp.int32).at[self.bins].add(self.spike)


class Segments(Module):
    """Every neuron's, end to end, and padded. With folds, all follow again without each fold.

    Attributes:
        rows: Each knot's, in the design.
        phases: How far through its bin a knot lies.
        edges: Where each neuron's knots start, then their number.
        firsts: Where each neuron's knots in each chunk start, then where they end.
        renews: Whether each stretch starts as if with a spike.
    """

    rows: Int[Any, " knot"]
    phases: Float[Any, " knot"]
    all: Train
    edges: Int[Any, " neuron+1"]
    firsts: Int[Any, "neuron chunk+1"]
    dt: float
    most: int = eqx.field(static=True)
    most_in_chunk: int = eqx.field(static=True)
    chunk: int = eqx.field(static=True)
    renews: bool = eqx.field(static=True)

    @classmethod
    def of(
        cls, rec: Recording, scored: Bool[np.ndarray, "chunk time"], rows: np.ndarray, renews: bool
    ) -> "Segments":
        """`rows` is the design's row for each bin."""
        points, start, stretches = rec.points, rec.span.start, rec.stretches(scored.ravel()[rows])
        stretches = Stretches(stretches.neurons, stretches.first - start, stretches.stop - start)
        spikes = (points.edges, points.bins - start, rec.phases)
        return cls._cut(*spikes, stretches, rows, scored.shape, rec.dt, renews)

    def only(self, masks: Bool[np.ndarray, "mask time"], rows: np.ndarray) -> "Segments":
        """For each mask in turn, the neurons' segments in its bins alone."""
        n, size = len(self.edges) - 1, self.edges[-1]
        bins, spike = np.searchsorted(rows, self.rows[:size]), self.all.spike[:size]
        starts, kept = np.flatnonzero(~spike), np.flatnonzero(spike)
        stops = (bins + self.phases[:size] + self.all.lengths[:size])[np.roll(~spike, -1)]
        neurons = np.searchsorted(self.edges, starts, side="right") - 1
        whole = Stretches(neurons, bins[starts], stops.round().astype(int))
        parts = [whole._replace(neurons=neurons + i * n).within(m) for i, m in enumerate(masks)]
        counts = np.tile(np.diff(np.searchsorted(kept, self.edges)), len(masks))
        bins, phases = (np.tile(values[kept], len(masks)) for values in (bins, self.phases))
        stretches = Stretches(*map(np.concatenate, zip(*parts, strict=True)))
        shape = (self.firsts.shape[1] - 1, self.chunk)
        edges = np.r_[0, np.cumsum(counts)]
        return self._cut(edges, bins, phases, stretches, rows, shape, self.dt, self.renews)

    @classmethod
    def _cut(
        cls,
        edges: np.ndarray,
        bins: np.ndarray,
        phases: np.ndarray,
        stretches: Stretches,
        rows: np.ndarray,
        shape: tuple[int, ...],
        dt: float,
        renews: bool,
    ) -> "Segments":
        n, (neurons, first, stop) = len(edges) - 1, stretches
        low, high = (search_each(bins, edges, neurons, ends) for ends in (first, stop))
        starts = np.r_[0, np.cumsum(high - low + 1)]
        if starts[-1] - len(low) < len(bins):
            inside = members(low, high)
            bins, phases = bins[inside], phases[inside]
        edges = starts[np.searchsorted(neurons, np.arange(n + 1))]
        size, last = starts[-1], starts[1:] - 1
        # Room for any slice: a neuron's knots, and then those of a chunk.
        room = _rounded_up(size + 4 * np.diff(edges).max() + 1024)
        spike, where, ends = (np.zeros(room, dtype) for dtype in (bool, np.int32, np.int8))
        within, lengths = np.zeros(room), np.zeros(room)
        spike[:size], spike[starts[:-1]] = True, False
        where[spike], where[starts[:-1]], within[spike] = bins, first, phases
        np.subtract(within[1 : size + 1], within[:size], out=lengths[:size])
        lengths[:size] += np.diff(where[: size + 1])
        lengths[last] = stop - where[last] - within[last]

        twice = np.flatnonzero(lengths[:size] < _AT_START) + 1
        same = np.where(spike[twice - 1], lengths[twice - 1] < _SAME, renews)
        if (twice := twice[spike[twice] & same]).size:
            spike[twice] = False
            edges -= np.searchsorted(starts, edges) + np.searchsorted(twice, edges)
            return cls._cut(edges, where[spike], within[spike], stretches, rows, shape, dt, renews)

        ends[:size] = (spike[:size] | renews).view(np.int8) + spike[1 : size + 1]
        opened = np.flatnonzero(ends[:size] < 2)
        counts = np.diff(np.searchsorted(opened, edges))
        places = np.full((n, _rounded_up(counts.max(), 2)), -1, np.int32)
        places[np.arange(places.shape[1]) < counts[:, None]] = opened - edges[:-1].repeat(counts)

        if rows[-1] >= len(rows):
            where = rows.astype(np.int32)[where]
        borders = np.arange(shape[0] + 1) * shape[1]
        owners = np.arange(n).repeat(len(borders))
        firsts = search_each(where, edges, owners, np.tile(borders, n)).reshape(n, -1)
        most_in_chunk = power_of_two(max(np.diff(firsts).max(), 8))
        most = _rounded_up(np.diff(edges).max() + most_in_chunk + 1)
        indices = edges.astype(np.int32), firsts.astype(np.int32)
        sizes = most, most_in_chunk, shape[1]
        return cls(where, within, Train(lengths, spike, ends, places), *indices, dt, *sizes, renews)

    @property
    def numbers(self) -> int:
        """About how many are held at once to differentiate one neuron's likelihood."""
        return 16 * self.most + 1000 * self.all.open.shape[1]

    def intervals(self, first: int, stop: int) -> Intervals:
        """Those of a range of neurons."""
        edges = self.edges[first : stop + 1]
        flat = (values[edges[0] : edges[-1]] for values in self.all[:3])
        return Intervals(Train(*flat, self.all.open[first:stop]), edges - edges[0])  # type: ignore[call-arg]

    def part(self, values: Any, neuron: Int[Array, ""]) -> Array:
        """One neuron's entries of an array with one for each knot, and whatever follows them."""
        return jax.lax.dynamic_slice_in_dim(values, jnp.asarray(self.edges)[neuron], self.most)

    def train(self, neuron: Int[Array, ""]) -> Train:
        """One neuron's segments."""
        lengths, spike, ends = (self.part(values, neuron) for values in self.all[:3])
        real = jnp.arange(self.most) < jnp.diff(self.edges)[neuron]
        places = jnp.asarray(self.all.open)[neuron]
        return Train(lengths * real, spike & real, jnp.where(real, ends, -1), places)

    def knots(self, neuron: Int[Array, ""], chunk: Int[Array, ""]) -> Knots:
        """One neuron's in one chunk."""
        firsts, size = jnp.asarray(self.firsts), self.most_in_chunk
        first, count = firsts[neuron, chunk], firsts[neuron, chunk + 1] - firsts[neuron, chunk]
        rows, phases, spike = (
            jax.lax.dynamic_slice_in_dim(values, first, size)
            for values in (self.rows, self.phases, self.all.spike)
        )
        real = jnp.arange(size) < count
        return Knots(first - firsts[neuron, 0], count, rows % self.chunk, phases, spike & real)


def _rounded_up(size: int, least: int = 256) -> int:
    """To one of a few sizes, so that like recordings share their compiled programs."""
    step = max(power_of_two(size) // 8, least)
    return int(max(-(-size // step), 1) * step)
