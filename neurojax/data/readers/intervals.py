"""Intervals as files have them, which may overlap or be incomplete, made fit to be epochs."""

from dataclasses import replace

import numpy as np

from neurojax.data.readers.contents import Contents, Intervals, Pairs
from neurojax.messages import counted

_ROUNDING = 1e-9  # seconds


def _is_valid(pairs: Pairs) -> np.ndarray:
    return np.isfinite(pairs).all(axis=1) & (pairs[:, 0] < pairs[:, 1])


def merged(pairs: Pairs) -> Pairs:
    """The valid pairs in order, with those that overlap joined. Those that touch stay apart."""
    pairs = pairs[_is_valid(pairs)]
    starts, stops = pairs[np.argsort(pairs[:, 0])].T
    stops = np.maximum.accumulate(stops)
    fresh = np.r_[True, starts[1:] >= stops[:-1]][: len(starts)]
    return np.c_[starts[fresh], stops[np.roll(fresh, -1)]]


def without(pairs: Pairs, holes: Pairs) -> Pairs:
    """The parts of merged `pairs` that are in none of the `holes`."""
    holes = merged(holes)
    cuts = np.unique(np.r_[pairs.ravel(), holes.ravel()])

    def covered(by: Pairs) -> np.ndarray:
        return np.searchsorted(by.ravel(), cuts[:-1], side="right") % 2 == 1

    return np.c_[cuts[:-1], cuts[1:]][covered(pairs) & ~covered(holes)]


def tidied(table: Intervals, trials: bool) -> tuple[Intervals, list[str]]:
    """In order and apart, and what it took.

    A trial that overlaps the next is cut short. Epochs that overlap are joined, and lose their
    columns.
    """
    noun, changes = "trial" if trials else "epoch", []
    valid = np.flatnonzero(_is_valid(table.pairs))
    if n := len(table.pairs) - len(valid):
        changes.append(f"left out {counted(n, noun)} with no start and later stop")
    table = table.rows(valid[np.argsort(table.pairs[valid, 0], kind="stable")])
    starts, stops = table.pairs.astype(np.float64).T
    following = np.r_[starts[1:], np.inf]
    if n := int((stops > following + _ROUNDING).sum()):
        if not trials:
            changes.append(f"joined {counted(n, noun)} with the next, which they overlap")
            return Intervals(merged(table.pairs)), changes
        changes.append(f"cut {counted(n, noun)} short at the start of the next")
    table = replace(table, pairs=np.c_[starts, np.minimum(stops, following)])
    return table.rows(_is_valid(table.pairs)), changes


def past_last_spikes(contents: Contents, dt: float) -> Intervals:
    """The source's epochs. One that stops at a spike, as a default one does, gains its bin."""
    assert contents.epochs is not None
    starts, stops = contents.epochs.pairs.astype(np.float64).T
    at_spike = np.zeros(len(stops), dtype=bool)
    for times in filter(len, contents.spikes.values()):
        # Only a sorting's segments stop at spikes other than the last.
        ends = times if len(stops) > 1 and contents.in_samples else times.max(keepdims=True)
        at_spike |= np.isin(stops, ends / (contents.rate or 1.0))
    room = np.r_[starts[1:], np.inf] >= stops + dt
    return replace(contents.epochs, pairs=np.c_[starts, stops + dt * (at_spike & room)])


def inside(table: Intervals, pairs: Pairs) -> Intervals:
    """The rows that lie wholly in one of some sorted `pairs`."""
    which = np.searchsorted(pairs[:, 0], table.pairs[:, 0] + _ROUNDING, side="right") - 1
    return table.rows((which >= 0) & (table.pairs[:, 1] <= pairs[which, 1] + _ROUNDING))
