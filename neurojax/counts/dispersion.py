"""The dispersion test. Given their total, Poisson counts are multinomial whatever the rate."""

import math
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import special

from neurojax.counts.tally import Tally
from neurojax.tabular import tabular

_FEW = 40  # the most spikes whose arrangements are counted exactly


@tabular("fano", "statistic", "p_value")
class DispersionTest(NamedTuple):
    """NaN with fewer than two trials or two spikes.

    Attributes:
        fano: The sample variance over the mean.
        statistic: `fano` times the trials less one.
    """

    fano: Float[Any, " *neuron"]
    statistic: Float[Any, " *neuron"]
    p_value: Float[Any, " *neuron"]


def dispersion_test(
    counts: ArrayLike | None = None,
    *,
    frequencies: ArrayLike | None = None,
    alternative: Literal["two-sided", "greater", "less"] = "two-sided",
) -> DispersionTest:
    """Whether counts vary more, or less, than Poisson ones. The data are given as to `estimate`.

    It is exact for up to 40 spikes in all, or for two trials. Otherwise it takes a gamma law with
    the statistic's first three moments, which tends to the usual chi-square.
    """
    if alternative not in ("two-sided", "greater", "less"):
        raise ValueError(f'alternative is "two-sided", "greater" or "less"; got {alternative!r}.')
    tally = Tally.of(counts, frequencies)
    n, total = (np.where(each > 1, each, np.nan) for each in (tally.n, tally.total))
    statistic = tally.scatter * n / total
    tails = _by_moments(statistic, n, total)
    for exact, which in ((_by_counting, (total <= _FEW) & (n > 2)), (_of_two, n == 2)):
        if which.any():
            tails[:, which] = exact(statistic[which], n[which], total[which])
    greater, less = tails.clip(max=1)
    either = np.minimum(2 * np.minimum(greater, less), 1)
    p_value = {"two-sided": either, "greater": greater, "less": less}[alternative]
    return DispersionTest(statistic / (n - 1), statistic, p_value)


def _by_moments(statistic: Any, n: Any, total: Any) -> Float[np.ndarray, "2 *neuron"]:
    """The chances of a statistic at least this large, and at most."""
    scale = np.maximum(n + 2 * total - 6, 1) / total  # the third cumulant over twice the second
    shape = 2 * (n - 1) * (1 - 1 / total) / scale**2
    # Each further pair of spikes that share a trial adds 2 n / total: correct by half of that.
    centre, half = shape + (statistic - n + 1) / scale, n / total / scale
    below, above = np.maximum(centre - half, 0), np.maximum(centre + half, 0)
    return np.stack([special.gammaincc(shape, below), special.gammainc(shape, above)])


def _of_two(statistic: Any, _: Any, total: Any) -> Float[np.ndarray, "2 neuron"]:
    smaller = np.rint((total - np.sqrt(statistic * total)) / 2)
    upto, under = (special.betainc(total - k, k + 1, 0.5) for k in (smaller, smaller - 1))
    return np.stack([2 * upto, 1 - 2 * np.where(smaller == 0, 0, under)])


def _by_counting(statistic: Any, n: Any, total: Any) -> Float[np.ndarray, "2 neuron"]:
    pairs = np.rint(total * ((statistic + total) / n - 1) / 2).astype(int)
    groups = np.arange(_FEW + 1)
    # The chance that the spikes fall in one given way into so many groups, a trial for each.
    apart = np.cumprod((1 - (groups - 1) / n[:, None]).clip(0, 1), axis=1)
    chances = apart * n[:, None] ** np.minimum(groups - total[:, None], 0)
    return np.stack([(ways[total.astype(int), :, pairs] * chances).sum(1) for ways in _ways()])


@cache
def _ways() -> tuple[Float[np.ndarray, "spikes groups pairs"], ...]:
    """To split spikes into groups, with at least so many pairs that share one; and at most."""
    size = math.comb(_FEW, 2) + 1
    ways = np.zeros((_FEW + 1, _FEW + 1, size))
    ways[0, 0, 0] = 1
    for spikes in range(1, _FEW + 1):
        for k in range(1, spikes + 1):  # the size of the first spike's group
            pairs, partners = math.comb(k, 2), math.comb(spikes - 1, k - 1)
            ways[spikes, 1:, pairs:] += partners * ways[spikes - k, :-1, : size - pairs]
    return ways[..., ::-1].cumsum(axis=-1)[..., ::-1], ways.cumsum(axis=-1)
