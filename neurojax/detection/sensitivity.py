"""Hit and false-alarm rates, d' and the criterion."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import special

from neurojax.analysis.intervals import Estimate, quantile
from neurojax.data.checks import chances, floats, not_negative, samples
from neurojax.fitting.device import traced
from neurojax.tabular import tabular


@tabular("hit", "false_alarm", "n_present", "n_absent")
class Rates(NamedTuple):
    """The shares of "yes", with the stimulus and without, and the trials behind each."""

    hit: Float[Any, " *neuron"]
    false_alarm: Float[Any, " *neuron"]
    n_present: Int[Any, " *neuron"]
    n_absent: Int[Any, " *neuron"]


class YesNo(NamedTuple):
    """An observer, as two Gaussians of one variance and a threshold.

    Both estimates are `(*observer,)`, in the Gaussians' standard deviations.

    Attributes:
        d_prime: `z(hit) - z(false_alarm)`.
        criterion: `-(z(hit) + z(false_alarm)) / 2`: positive if the observer leans to "no".
        likelihood_ratio: At the observer's threshold; often called beta.
    """

    d_prime: Estimate
    criterion: Estimate
    likelihood_ratio: Float[Any, " *observer"]


@np.errstate(invalid="ignore")
def rates(present: ArrayLike, absent: ArrayLike, threshold: ArrayLike = 0.5) -> Rates:
    """How often the responses, `(trial, *neuron)`, reach a threshold. The default suits yes/no.

    >>> float(rates([3, 5, 8, 9], [1, 2, 5], threshold=5).hit)
    0.75
    """
    both = samples(present, absent)
    level = floats(threshold, "threshold")
    if level.ndim >= both[0].ndim:
        raise ValueError("Give one threshold, or one a neuron. roc_curve gives the rates at all.")
    n = [(each == each).sum(axis=0) for each in both]
    hit, false_alarm = ((x >= level).sum(axis=0) / k for x, k in zip(both, n, strict=True))
    return Rates(hit, false_alarm, *n)


@np.errstate(divide="ignore", invalid="ignore")
def d_prime(present: ArrayLike, absent: ArrayLike, *, level: float = 0.95) -> Estimate:
    """The difference of the means, over the root of the mean of the two sample variances.

    Responses are `(trial, *neuron)`, with NaN for a missing trial. Responses that never vary give 0
    if the means are equal, and otherwise an infinite value.

    >>> float(d_prime([4, 5, 6], [1, 2, 3]).value)
    3.0
    """
    xp, both = jnp if traced() else np, samples(present, absent)
    origin = xp.nan_to_num(xp.fmax.reduce(both[1]) if xp is np else xp.nanmax(both[1], axis=0))
    (high, a, m), (low, b, n) = (_moments(each - origin) for each in both)
    pooled = (a + b) / 2
    pooled = xp.where((pooled == 0) & (high == low), 1, pooled)
    value = (high - low) / xp.sqrt(pooled)
    of_spread = value**2 * ((a / pooled) ** 2 / m + (b / pooled) ** 2 / n) / 8
    return _around(value, xp.sqrt(of_spread + (a / m + b / n) / pooled), level)


@np.errstate(all="ignore")
def yes_no(
    hit: ArrayLike,
    false_alarm: ArrayLike,
    n_present: ArrayLike | None = None,
    n_absent: ArrayLike | None = None,
    *,
    level: float = 0.95,
) -> YesNo:
    """d' and the criterion from two rates, as in `yes_no(*rates(...))`.

    Given the numbers of trials, a rate of 0 or 1 moves inward by half a trial. Without them it
    gives an infinite d', and the errors are NaN. `n_absent` is `n_present` unless given.

    >>> round(float(yes_no(0.8413, 0.1587).d_prime.value), 3)
    2.0
    """
    xp = jnp if traced() else np
    z_hit, a = _z_score(chances(hit, "hit"), n_present)
    n_absent = n_present if n_absent is None else n_absent
    z_false, b = _z_score(chances(false_alarm, "false_alarm"), n_absent)
    d, criterion, error = z_hit - z_false, -(z_hit + z_false) / 2, xp.sqrt(a + b)
    return YesNo(
        _around(d, error, level), _around(criterion, error / 2, level), xp.exp(d * criterion)
    )


def _moments(responses: Any) -> tuple[Any, Any, Any]:
    """The mean, the sample variance, and its degrees of freedom."""
    xp, seen = jnp if traced() else np, responses == responses
    n = seen.sum(axis=0)
    mean = xp.where(seen, responses, 0).sum(axis=0) / n
    deviations, freedom = xp.where(seen, responses - mean, 0), xp.maximum(n - 1, 0)
    return mean, xp.einsum("t...,t...->...", deviations, deviations) / freedom, freedom


def _z_score(rate: Any, n: Any) -> tuple[Any, Any]:
    """With its variance, by the delta method."""
    xp, inverse = (jnp, jax.scipy.special.ndtri) if traced() else (np, special.ndtri)
    if n is None:
        return inverse(rate), rate * np.nan
    n = not_negative(n, "The number of trials")
    rate = xp.where(rate == 0, 0.5 / n, xp.where(rate == 1, 1 - 0.5 / n, rate))
    z = inverse(rate)
    return z, 2 * np.pi * xp.exp(z**2) * rate * (1 - rate) / n


def _around(value: Any, error: Any, level: float) -> Estimate:
    reach = quantile(level, np.inf) * error
    return Estimate(value, error, value - reach, value + reach)
