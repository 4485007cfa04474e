"""Maximum-likelihood estimates of count distributions, with exact intervals."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import special

from neurojax.analysis.intervals import checked_level
from neurojax.counts.distributions import Binomial, Distribution, Poisson, Tabulated
from neurojax.counts.tally import Tally
from neurojax.data.arrays import whole_number
from neurojax.describe.grids import ratio
from neurojax.tabular import labelled, tabular

_MODELS = ("poisson", "binomial", "bernoulli", "table")


@tabular("value", "standard_error", "lower", "upper")
class CountEstimate(NamedTuple):
    """Of a Poisson's mean, a binomial's `p`, or each probability of a table.

    Attributes:
        lower: With `upper`, Garwood's or Clopper and Pearson's interval, which never covers less
            than its level.
    """

    value: Float[Any, " *neuron"]
    standard_error: Float[Any, " *neuron"]
    lower: Float[Any, " *neuron"]
    upper: Float[Any, " *neuron"]
    distribution: Distribution


def estimate(
    counts: ArrayLike | None = None,
    model: str = "poisson",
    *,
    frequencies: ArrayLike | None = None,
    n: int | None = None,
    level: float = 0.95,
) -> CountEstimate:
    """Fit a distribution to each neuron's counts.

    Args:
        counts: `(trial, *neuron)`, with NaN for a missing trial.
        model: `"poisson"`, `"binomial"`, `"bernoulli"` or `"table"`.
        frequencies: In place of counts, `(*neuron, count)`: how often 0, 1, 2 and so on were seen.
        n: The binomial's number of attempts.

    >>> float(estimate([1, 2, 6]).value)
    3.0
    """
    return estimate_from(Tally.of(counts, frequencies), model, n, level)


def estimate_from(tally: Tally, model: str, n: int | None, level: float = 0.95) -> CountEstimate:
    if not isinstance(model, str) or model not in _MODELS:
        raise ValueError(f"model must be one of {_MODELS}; got {model!r}.")
    if (model == "binomial") != (n is not None):
        raise ValueError('model="binomial" needs n=, its number of attempts; no other takes it.')
    tail, trials, total = (1 - checked_level(level)) / 2, tally.n, tally.total
    if model == "poisson":
        lower = np.where(total > 0, special.gammaincinv(total, tail), 0)
        sums = total, np.sqrt(total), lower, special.gammainccinv(total + 1, tail)
        mean, error, lower, upper = (ratio(each, trials) for each in sums)
        return CountEstimate(mean, error, lower, upper, Poisson(mean))
    if model == "table":
        shares = _proportion(tally.table(), np.expand_dims(trials, -1), tail)
        result, counts = CountEstimate(*shares, Tabulated(shares[0])), range(shares[0].shape[-1])
        return labelled(result, {"count": counts} if shares[0].ndim == 1 else None)
    attempts = 1 if n is None else whole_number(n, "n", 1)
    if (most := tally.largest.max()) > attempts:
        raise ValueError(
            f"A count of {most:g} exceeds the {attempts} of this {model} model. Use "
            'model="binomial" with a larger n=, or "poisson".'
        )
    share = _proportion(total, attempts * trials, tail)
    return CountEstimate(*share, Binomial(attempts, share[0]))


def _proportion(k: np.ndarray, n: np.ndarray, tail: float) -> tuple[Any, Any, Any, Any]:
    p = ratio(k, n)
    lower = np.where(k > 0, special.betaincinv(k, n - k + 1, tail), 0)
    upper = np.where(k < n, special.betainccinv(k + 1, n - k, tail), 1)
    return p, np.sqrt(ratio(p * (1 - p), n)), lower + 0 * p, upper + 0 * p
