"""Poisson and renewal spike times in continuous time, at a constant or a changing rate."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from neurojax.core.laws import Exponential, Law
from neurojax.data.binning import as_intervals
from neurojax.fitting.device import elementwise
from neurojax.messages import listing
from neurojax.model.families import Renewal

MAX_SPIKES = 2**28
SCALE = "An intercept is on the link's scale for one bin, as in np.log(rate * dt)."


def spike_times(
    rate: Any, epochs: ArrayLike, law: Law | None = None, *, start: str = "ongoing", seed: int = 0
) -> list[Float[np.ndarray, " spike"]]:
    """Each neuron's spike times in seconds, with no bins. Epochs are independent.

    Args:
        rate: In Hz: a number, one for each neuron, or `(times, values)` with values `(time,)` or
            `(time, neuron)`, joined by straight lines. None for one over the law's mean.
        epochs: `(start, stop)` pairs in seconds.
        law: Such as `laws.Gamma(shape=4, scale=0.01)`, with numbers or one for each neuron. The
            rate sets its mean, and leaves its shape. The default gives Poisson spikes.
        start: As for `Renewal`.
    """
    if not (isinstance(law, Law) or (law is None and rate is not None)):
        raise TypeError(f"Give a rate, or a law such as laws.Gamma(4, 0.01); got law={law!r}.")
    law, renews = law or Exponential(1.0), Renewal(start=start).renews
    mean, shape = jax.tree.map(
        lambda x: np.array(x, float, ndmin=1), law, is_leaf=_is_list
    ).standard
    if (bad := ~((mean > 0) & (shape > 0) & np.isfinite(mean * shape))).any():
        raise ValueError(
            "The law's parameters must be positive and finite, and are not for the neurons at "
            f"{listing(np.flatnonzero(bad))}. Leave those out."
        )
    pairs = as_intervals(epochs, "epochs")
    pairs = pairs[np.argsort(pairs[:, 0])]
    if (pairs[1:, 0] < pairs[:-1, 1] - 1e-9).any():
        raise ValueError("The epochs overlap. Shorten or merge them.")
    knots, rates = _rate(1 / mean if rate is None else rate, pairs)
    if shape.ndim > 1 or len({rates.shape[1], len(shape)} - {1}) > 1:
        raise ValueError(
            f"There are rates for {rates.shape[1]} neurons, and laws of shape {shape.shape}."
        )
    n = max(rates.shape[1], len(shape))
    areas = np.cumsum(np.diff(knots)[:, None] * (rates[1:] + rates[:-1]) / 2, axis=0)
    areas = np.broadcast_to(np.pad(areas, ((1, 0), (0, 0))), (len(knots), n))
    ends = areas[np.searchsorted(knots, pairs)].transpose(1, 2, 0)  # (2, neuron, epoch)
    unit = law.of(np.ones(n * len(pairs)), np.broadcast_to(shape, n).repeat(len(pairs)))
    trains, rescaled = renewal_times(unit, (ends[1] - ends[0]).ravel(), renews, seed)
    parts = np.split(
        rescaled + ends[0].ravel()[trains], np.searchsorted(trains, np.arange(1, n) * len(pairs))
    )
    columns = np.broadcast_to(rates, areas.shape).T
    return [_invert(knots, *each) for each in zip(columns, areas.T, parts, strict=True)]


def renewal_times(
    law: Law, lengths: np.ndarray, renews: bool, seed: Any
) -> tuple[Int[np.ndarray, " spike"], Float[np.ndarray, " spike"]]:
    """Trains of rate one, each with its law and length: each spike's train and time, in order."""
    check_size(lengths.sum())
    rng = np.random.default_rng(seed)

    def draw(sampler: Any, trains: np.ndarray) -> np.ndarray:
        return elementwise(
            sampler, jax.tree.map(lambda x: x[trains], law), rng.integers(2**63, size=len(trains))
        )

    going = np.arange(len(lengths))
    last = draw(_intervals if renews else _waits, going)
    found = [(going[last < lengths], last[last < lengths])]
    while (going := going[last[going] < lengths[going]]).size:
        left = lengths[going] - last[going]
        counts = np.ceil(left + np.sqrt(left) + len(found) ** 2 / 2).astype(int)
        trains, stops = going.repeat(counts), np.cumsum(counts)
        total = np.cumsum(np.minimum(draw(_intervals, trains), lengths[trains]))
        times = total + np.repeat(last[going] - np.r_[0, total[stops[:-1] - 1]], counts)
        last[going], inside = times[stops - 1], times < lengths[trains]
        found.append((trains[inside], times[inside]))
    trains, times = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(trains, kind="stable")
    return trains[order], times[order]


def check_size(n_spikes: float) -> None:
    """Refuse more spikes than memory is likely to hold."""
    if not n_spikes <= MAX_SPIKES:
        raise ValueError(
            f"That is {n_spikes:.3g} spikes or more; the limit is {MAX_SPIKES:,}. Times are in "
            f"seconds and rates in Hz. {SCALE}"
        )


@jax.vmap
def _intervals(law: Law, seed: Array) -> Array:
    return law.sample(jax.random.key(seed))


@jax.vmap
def _waits(law: Law, seed: Array) -> Array:
    return law.sample_wait(jax.random.key(seed))


def _is_list(node: Any) -> bool:
    return isinstance(node, list | tuple)


def _rate(rate: Any, pairs: np.ndarray) -> tuple[np.ndarray, Float[np.ndarray, "knot neuron"]]:
    """Knots, which include the epochs' edges, and the rates there."""
    if _is_list(rate) and len(rate) == 2 and np.ndim(rate[0]):
        times, values = (np.asarray(part, float) for part in rate)
    else:
        times, values = pairs.ravel()[[0, -1]], np.array([np.atleast_1d(rate)] * 2, float)
    if times.ndim != 1 or len(values) != len(times) or values.ndim > 2 or len(times) < 2:
        raise ValueError(
            "rate must be a number, one for each neuron, or (times, values) with time first; got "
            f"{values.shape[1:] if len(times) == 2 else (times.shape, values.shape)}."
        )
    if not ((values >= 0) & (values < np.inf)).all():
        raise ValueError("Rates must be finite, and not negative.")
    order, slack = np.argsort(times, kind="stable"), 1.001 * np.ptp(times) / (len(times) - 1)
    if not (times.min() - slack <= pairs[0, 0] and pairs[-1, 1] <= times.max() + slack):
        raise ValueError(
            f"The rate is given from {times.min():.6g} to {times.max():.6g} s, but the epochs run "
            f"from {pairs[0, 0]:.6g} to {pairs[-1, 1]:.6g} s. Give it throughout, in seconds."
        )
    times, values = times[order], values[order].reshape(len(times), -1)
    edges = np.setdiff1d(pairs, times)
    at_edges = np.transpose([np.interp(edges, times, column) for column in values.T])
    places = np.searchsorted(times, edges)
    return np.insert(times, places, edges), np.insert(values, places, at_edges, axis=0)


def _invert(knots: np.ndarray, rates: np.ndarray, areas: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The times by which so many spikes are expected: between two knots, a parabola's root."""
    i = (np.searchsorted(areas, at, side="right") - 1).clip(max=len(knots) - 2)
    left, slope = at - areas[i], (rates[i + 1] - rates[i]) / (knots[i + 1] - knots[i])
    root = np.sqrt(np.maximum(rates[i] ** 2 + 2 * slope * left, 0))
    return knots[i] + 2 * left / (rates[i] + root + 1e-300)
