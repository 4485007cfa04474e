"""Pairs of units that count the same spikes twice, as spike sorters sometimes give."""

import numpy as np
from jaxtyping import Bool
from scipy import special

from neurojax.data.recording import Recording
from neurojax.describe.trains import close_pairs

_WINDOW = 0.0005  # seconds to each side; a synapse takes longer
_COARSEST = 0.002  # in wider bins, coincidences cannot be told from shared input
_SHARE = 0.05  # of the smaller unit's spikes
_CHANCE = 0.001  # that any pair is flagged by chance
_MOST_SPIKES = 2_000_000


def duplicates(rec: Recording) -> Bool[np.ndarray, "neuron neuron"]:
    """The pairs with a sharp excess of coincidences over those a few milliseconds apart."""
    n = rec.n_neurons
    if rec.exact is None and (rec.dt > _COARSEST * 1.001 or rec.store.most == np.inf):
        return np.zeros((n, n), dtype=bool)
    order = np.argsort(rec.points.times)[:_MOST_SPIKES]
    times, units = rec.points.times[order], rec.points.neurons[order]
    if rec.exact is None:
        times = rec.points.bins[order] * rec.dt
    window = _WINDOW if rec.exact else (max(round(_WINDOW / rec.dt - 0.5), 0) + 0.5) * rec.dt
    near, flank = np.zeros((2, n * n))
    for first, second in close_pairs(times, times, times + 12 * window):
        first, second = first[second > first], second[second > first]
        gaps, pairs = times[second] - times[first], units[first] * n + units[second]
        np.add.at(near, pairs[gaps < window], 1)
        np.add.at(flank, pairs[(gaps > 3 * window) & (gaps < 11 * window)], 1)
    near, flank = (half.reshape(n, n) + half.reshape(n, n).T for half in (near, flank))
    counts = np.bincount(units, minlength=n)
    large = near - flank / 8 > _SHARE * np.minimum.outer(counts, counts)
    chance = special.betainc(near.clip(1), flank + 1, 1 / 9)  # of so many falling in the window
    return large & (chance < _CHANCE / n**2) & ~np.eye(n, dtype=bool)
