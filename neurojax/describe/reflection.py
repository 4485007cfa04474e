"""Partial autocorrelations of binned counts, from the spikes alone."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from neurojax.data.recording import Recording
from neurojax.describe.grids import ratio
from neurojax.describe.trains import Train, close_pairs, trains_of
from neurojax.describe.trials import Trials, as_recording
from neurojax.tabular import labelled, tabular

_MOST_LAGS = 10_000


@tabular("coefficients", "autocorrelation", "bound")
class Reflection(NamedTuple):
    """Correlations at lags of 1 to `order` bins. NaN for a neuron with fewer than two spikes.

    Attributes:
        coefficients: The partial autocorrelations: positive where a spike makes another likelier.
        bound: Independent counts stay within plus or minus this 95% of the time.
        lags: In seconds.
    """

    coefficients: Float[np.ndarray, "neuron lag"]
    autocorrelation: Float[np.ndarray, "neuron lag"]
    bound: Float[np.ndarray, "neuron lag"]
    lags: Float[np.ndarray, " lag"]


def reflection_coefficients(rec: Recording | Trials, order: int) -> Reflection:
    """The correlation of counts at each lag that the shorter lags do not explain.

    The last lag that stands clear of the bound suggests the length of a `History` filter.

    `order` is the longest lag, in bins.
    """
    rec = as_recording(rec)
    most = min(rec.bins.lengths.max() - 1, _MOST_LAGS)
    if not isinstance(order, int | np.integer) or not 0 < order <= most:
        raise ValueError(
            f"order is a whole number of bins of {rec.dt:g} s, from 1 to {most}; got {order}."
        )
    sums, n_pairs = np.stack([_lagged_sums(train, order) for train in trains_of(rec)], axis=1)
    varies = sums[:, :1] * (np.diff(rec.points.edges) > 1)[:, None]
    correlation = ratio(sums, varies)[:, 1:]
    # Levinson and Durbin's recursion, for all neurons at once.
    (partial, weights), error = np.zeros((2, *correlation.shape)), np.ones(rec.n_neurons)
    for k in range(order):
        explained = np.einsum("nk,nk->n", weights[:, :k], correlation[:, :k][:, ::-1])
        partial[:, k] = weights[:, k] = ratio(correlation[:, k] - explained, error)
        weights[:, :k] -= partial[:, k, None] * weights[:, :k][:, ::-1]
        error *= 1 - partial[:, k] ** 2
    bound = 1.959964 * ratio(np.sqrt(n_pairs[:, 1:]), n_pairs[:, :1])
    for values in (partial, correlation, bound):
        values[n_pairs[:, 1:] == 0] = np.nan
    lags = np.arange(1, order + 1) * rec.dt
    return labelled(Reflection(partial, correlation, bound, lags), rec.units, {"lag": lags})


def _lagged_sums(train: Train, order: int) -> Float[np.ndarray, "2 lag"]:
    """From lag 0: the sum of products of centred counts in one stretch, and its number of terms."""

    def at_least(room: Int[np.ndarray, " n"], weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(room.clip(max=order), weights, order + 1)[::-1].cumsum()[::-1]

    first = np.flatnonzero(np.diff(train.bins, prepend=-1))
    bins, own = train.bins[first], train.stretch()[first]
    counts = np.diff(first, append=len(train.bins)).astype(np.float64)
    products = np.zeros(order + 1)
    for a, b in close_pairs(bins, bins, np.minimum(bins + order + 1, train.stop[own])):
        products += np.bincount(bins[b] - bins[a], counts[a] * counts[b], order + 1)
    lengths = train.stop - train.first
    n_pairs = at_least(lengths, lengths) - np.arange(order + 1) * at_least(lengths)
    mean = ratio(len(train.bins), n_pairs[0])
    ends = at_least(bins - train.first[own], counts) + at_least(train.stop[own] - 1 - bins, counts)
    return np.stack([products - mean * ends + mean**2 * n_pairs, n_pairs])
