"""Recordings in several segments, each of which may have a clock of its own."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from jaxtyping import Int

from neurojax.data.readers.contents import Pairs

MOVED = "the segments' clocks overlap, so they are laid end to end: see rec.epochs"


def shifts(extents: Pairs, second: float = 1.0) -> Int[np.ndarray, " segment"]:
    """What to add to each segment's times, in ticks of which `second` make one.

    It is nothing if no two overlap. Otherwise each follows the last, by a second or two.
    """
    starts, stops = extents[np.argsort(extents[:, 0])].T
    if (starts[1:] >= stops[:-1] - 1e-9).all():
        return np.zeros(len(extents), np.int64)
    steps = np.ceil((extents[:-1, 1] - extents[1:, 0]) / second + 1) * second
    return np.r_[0, np.cumsum(np.round(steps))].astype(np.int64)


def joined(
    segments: Sequence[Mapping[Hashable, np.ndarray]], moves: Int[np.ndarray, " segment"]
) -> dict[Hashable, np.ndarray]:
    """Each unit's times from all the segments, on one clock."""
    parts: dict[Hashable, list[np.ndarray]] = {}
    for segment, move in zip(segments, moves, strict=True):
        for unit, times in segment.items():
            parts.setdefault(unit, []).append(times + move if move else times)
    return {unit: np.concatenate(each) for unit, each in parts.items()}
