"""The density of intervals that a fitted model implies, beside the data's histogram."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from neurojax.data.recording import Recording
from neurojax.describe.variability import count_intervals, gaps_of, interval_densities
from neurojax.fitting.result import Fit
from neurojax.simulation.simulate import simulate
from neurojax.tabular import labelled, tabular

_INTERVALS = 50_000  # to draw for a typical neuron, which gives about 3% in each of 50 bins
_MOST_BINS, _MOST_REPEATS = 1e8, 200


@tabular("density", "observed")
class IntervalDensity(NamedTuple):
    """The model's `density` of intervals, and the `observed` one, between `edges` in seconds.

    Both are per second, and would integrate to one if the edges reached every interval.
    """

    edges: Float[np.ndarray, " bin+1"]
    density: Float[np.ndarray, "neuron bin"]
    observed: Float[np.ndarray, "neuron bin"]


def interval_density(
    fit: Fit,
    rec: Recording | None = None,
    bins: Any = 50,
    *,
    repeats: int | None = None,
    seed: int = 0,
) -> IntervalDensity:
    """By simulation on `rec`'s signals and epochs, so short trials cut it as they cut the data.

    Args:
        bins: As for `describe.interval_histogram`.
        repeats: The default gives a typical neuron 50,000 intervals, unless the recording is large.
    """
    if not (isinstance(fit, Fit) and fit.model.family.counts):
        raise TypeError("Pass a result of nj.fit, for a family that has spikes.")
    rec = fit.recording if rec is None else rec
    fit.check(rec)
    edges, seen, n_seen = count_intervals(rec, gaps_of(rec), bins)
    if repeats is None:
        wanted = _INTERVALS / max(np.median(n_seen), 1)
        repeats = int(np.ceil(min(wanted, _MOST_BINS / rec.n_bins / rec.n_neurons, _MOST_REPEATS)))
    counts, total = 0 * seen, 0 * n_seen
    for each in simulate(fit, rec, seed, repeats=repeats):
        if each.exact is not None and (step := rec.resolution):
            each = replace(each, exact=replace(each.exact, times=each.exact.times // step * step))
        _, drawn, n_drawn = count_intervals(each, gaps_of(each), edges)
        counts, total = counts + drawn, total + n_drawn
    density = interval_densities(edges, counts, total)
    result = IntervalDensity(edges, density, interval_densities(edges, seen, n_seen))
    return labelled(result, rec.units, {"start": edges[:-1], "stop": edges[1:]})
