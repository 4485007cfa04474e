"""Signals whose values are unknown, and the edits that put candidates for them into a design."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from neurojax.data.recording import Recording
from neurojax.data.signals import Track
from neurojax.data.space import Space
from neurojax.messages import listing
from neurojax.model.features import FrozenTerm, Learned
from neurojax.model.layout import Layout
from neurojax.model.sources import Source
from neurojax.model.streaming import Blocks, StreamedDesign


class _Place(NamedTuple):
    """A channel of a source that is a dimension of the candidates."""

    source: Source
    channel: int
    dimension: int


@dataclass(frozen=True)
class Unknowns:
    """Some of a model's signals, as one vector. A condition is there as its level's index."""

    names: tuple[str, ...]
    widths: tuple[int, ...]
    space: Space
    places: tuple[_Place, ...]

    @classmethod
    def of(cls, layout: Layout, rec: Recording, signal: Any) -> "Unknowns":
        """For a signal's name, or several; or None, if the model reads only one."""
        sources = list(dict.fromkeys(s for term in layout.terms for s in _sources(term)))
        known = list(dict.fromkeys(name for source in sources for name in source.names))
        names = tuple(signal) if isinstance(signal, list | tuple) else (signal,)
        names = tuple(known) if signal is None and len(known) == 1 else names
        valid = all(isinstance(name, str) and name in known for name in names)
        if not (valid and 0 < len(names) == len(set(names))):
            raise ValueError(
                f"signal must be the name of one that the model reads, or a tuple of them; got "
                f"{signal!r}. It reads {listing(map(repr, known)) or 'none'}."
            )
        widths = {name: rec.track(name).width for name in known}
        dimensions = [(name, channel) for name in names for channel in range(widths[name])]
        periods = [rec.track(name).turn for name, _ in dimensions]
        levels: list[Any] = [None] * len(dimensions)
        places = []
        for source in sources:
            channels = [(name, channel) for name in source.names for channel in range(widths[name])]
            for channel, which in enumerate(channels):
                if which[0] in names:
                    places.append(_Place(source, channel, dimension := dimensions.index(which)))
                    levels[dimension] = source.levels or levels[dimension]
                    if source.periods:
                        periods[dimension] = source.periods[channel] or periods[dimension]
        space = Space.of(periods, levels)
        return cls(names, tuple(widths[name] for name in names), space, tuple(places))

    @classmethod
    def named(cls, rec: Recording, signal: Any, space: Space) -> "Unknowns":
        """For signals that no term reads, in a space that takes their periods if it has none."""
        names = tuple(signal) if isinstance(signal, list | tuple) else (signal,)
        widths = tuple(rec.track(name).width for name in names)
        if sum(widths) != len(space):
            raise ValueError(
                f"Signal {signal!r} has {sum(widths)} channels, but the grid has {len(space)}."
            )
        turns = np.repeat([rec.track(name).turn for name in names], widths)
        periods = space.periods if any(space.periods) else turns.tolist()
        return cls(names, widths, Space.of(periods, space.levels), ())

    def read_by(self, term: FrozenTerm) -> bool:
        return any(set(source.names) & set(self.names) for source in _sources(term))

    def settle(self, term: FrozenTerm) -> bool:
        """Whether a term reads nothing else: no other signal, no spikes and not the time."""
        sources = [term.feature.source, *([term.by] if term.by else [])]
        return all(s is not None and s.names and set(s.names) <= set(self.names) for s in sources)

    def values(self, rec: Recording) -> Float[np.ndarray, "bin dimension"]:
        """The true ones, in all the recording's bins; NaN where it has none."""
        parts, first = [], 0
        for name, width in zip(self.names, self.widths, strict=True):
            levels, periods = self.space.levels[first], self.space.periods[first : first + width]
            first += width
            if name not in rec.tracks:
                parts.append(np.full((len(rec.bins), width), np.nan))
            elif levels:
                parts.append(Source((name,), (len(levels),), levels).indices(rec, strict=False))
            else:
                parts.append(Source((name,), (width,), periods=periods).read(rec))
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def hidden_in(self, rec: Recording) -> Recording:
        """With some valid value in place of these signals, which it need not have."""
        tracks, first = dict(rec.tracks), 0
        for name, width in zip(self.names, self.widths, strict=True):
            value = (self.space.levels[first] or [0])[0]
            tracks[name] = Track.from_values(np.full((len(rec.bins.epochs), width), value), True)
            first += width
        return replace(rec, tracks=tracks, _resampled={})

    def put(
        self,
        source: Source,
        windows: Float[Array, "block bin channel"],
        values: Float[Array, "... dimension"],
    ) -> Float[Array, "block bin channel"]:
        """What a source reads, with these values for its unknown channels."""
        places = [place for place in self.places if place.source == source]
        if not places:
            return windows
        _, channels, dimensions = map(list, zip(*places, strict=True))
        new = jnp.broadcast_to(values[..., dimensions], (*windows.shape[:2], len(places)))
        for i, levels in enumerate(self.space.levels[d] for d in dimensions):
            if levels and not source.levels:  # a condition that this source reads as a number
                new = new.at[..., i].set(jnp.array(levels, new.dtype)[new[..., i].astype(int)])
        if len(channels) == windows.shape[-1]:
            return new
        return windows.astype(new.dtype).at[..., channels].set(new)


def _sources(term: FrozenTerm) -> list[Source]:
    return [source for source in (term.feature.source, term.by) if source is not None]


def is_link(term: FrozenTerm) -> bool:
    """Whether it stands for a learned link."""
    return isinstance(term.feature, Learned) and term.feature.source is None


class Held(eqx.Module):
    """One value in every bin."""

    unknowns: Unknowns = eqx.field(static=True)
    value: Float[Array, " dimension"]

    def __call__(self, source: Source, windows: Array, bins: Int[Array, "block bin"]) -> Array:
        return self.unknowns.put(source, windows, self.value)


class Series(eqx.Module):
    """A value for each of the design's bins from `first` on."""

    unknowns: Unknowns = eqx.field(static=True)
    values: Float[Array, "bin dimension"]
    first: Int[Array, ""]

    def __call__(self, source: Source, windows: Array, bins: Int[Array, "block bin"]) -> Array:
        return self.unknowns.put(source, windows, self.values[bins - self.first])


def one_bin(design: StreamedDesign, layout: Layout) -> StreamedDesign:
    """Some of a design's terms in a single bin, far from any edge, for an edit to fill."""
    reach = max([0, *(max(term.feature.reach) for term in layout.terms)])
    length = 2 * reach + 1
    blocks: Any = np.array([reach, 0, length], np.int32).reshape(3, 1, 1)
    arrays: dict[str, Any] = {
        "responses": np.zeros((length, layout.n_neurons), np.uint8),
        "signals": tuple(np.zeros((length, values.shape[1])) for values in design.signals),
        "scored": np.ones((1, 1), dtype=bool),
        "n_chunks": np.int32(1),
    }
    return replace(
        design, layout=layout, blocks=Blocks(*blocks), coverage=None, attempts=None, **arrays
    )
