"""The likelihood-ratio test between two stimuli of a population code."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from neurojax.coding.code import Code
from neurojax.coding.encoding import code_of
from neurojax.data.arrays import whole_number
from neurojax.data.checks import complete, counted, not_negative, numbers
from neurojax.data.space import check_radians
from neurojax.detection.thresholds import best_ratio
from neurojax.fitting.device import exact_unless_traced

_BLOCK = 256  # simulated trials at a time


class RatioTest(NamedTuple):
    """For each trial.

    Attributes:
        log_ratio: In nats, in favour of `present`. Unobserved neurons are left out; NaN if all are.
        yes: Whether the ratio exceeds `best_ratio`.
        probability: The posterior, of `present`.
    """

    log_ratio: Float[Any, " *trial"]
    yes: Bool[Any, " *trial"]
    probability: Float[Any, " *trial"]


@exact_unless_traced
def likelihood_ratio_test(
    model: Any,
    responses: Float[Any, "*trial neuron"],
    present: ArrayLike,
    absent: ArrayLike,
    *,
    signal: Any = None,
    window: float | None = None,
    prior: ArrayLike = 0.5,
    miss: ArrayLike = 1,
    false_alarm: ArrayLike = 1,
) -> RatioTest:
    """Decide between two stimuli, with the least expected loss.

    Args:
        model: A `Fit`, with the name of its `signal`; a tuning function, in Hz; or a `Code`.
        responses: Of every neuron, in a window of `window` seconds.
    """
    code = code_of(model, signal, window)
    stimuli = _stimuli(code, present, absent)
    responses = (numbers if code.gaussian else counted)(responses, "responses")
    ratios = best_ratio(prior), best_ratio(prior, miss, false_alarm)
    return _test(code, responses, *stimuli, *ratios)


@exact_unless_traced
def simulated_ratios(
    model: Any,
    present: ArrayLike,
    absent: ArrayLike,
    *,
    signal: Any = None,
    window: float | None = None,
    n_trials: int = 10_000,
    seed: int = 0,
) -> tuple[Float[Any, " trial"], Float[Any, " trial"]]:
    """Log-likelihood ratios of trials drawn with each stimulus: the ideal observer's responses.

    They are in nats, for `present` and then `absent`. The arguments are those of
    `likelihood_ratio_test`.
    """
    code, n = code_of(model, signal, window), whole_number(n_trials, "n_trials", 1, 10**8)
    return _simulate(code, *_stimuli(code, present, absent), jax.random.key(seed), n)


def _stimuli(code: Code, present: Any, absent: Any) -> tuple[Any, Any]:
    if code.levels:
        present, absent = code.index([present, absent])
    both = numbers(present, "present"), numbers(absent, "absent")
    if both[0].shape != both[1].shape:
        raise ValueError(f"Give two stimuli of one shape; got {[each.shape for each in both]}.")
    for stimulus, name in zip(both, ("present", "absent"), strict=True):
        check_radians(stimulus, code.period, name)
        mean = complete(code.mean(stimulus), f"The model's mean response to {name}")
        if not code.gaussian:
            not_negative(mean, "The model's mean count")
    return both


def _log_ratio(code: Code, responses: Array, present: Array, absent: Array) -> Array:
    if responses.shape[-1:] != (neurons := code.mean(present).shape):
        raise ValueError(f"responses must be (trial, {neurons[0]} neurons); got {responses.shape}.")
    return code.log_likelihood(responses, present) - code.log_likelihood(responses, absent)


@eqx.filter_jit
def _test(code: Code, responses: Any, present: Any, absent: Any, even: Any, best: Any) -> RatioTest:
    log_ratio = _log_ratio(code, responses, present, absent)
    log_ratio = jnp.where(jnp.isnan(responses).all(axis=-1), jnp.nan, log_ratio)
    posterior = jax.nn.sigmoid(log_ratio - jnp.log(even))
    return RatioTest(log_ratio, log_ratio > jnp.log(best), posterior)


@eqx.filter_jit
def _simulate(code: Code, present: Any, absent: Any, key: Array, n: int) -> tuple[Array, Array]:
    def block(keys: Array) -> Array:
        drawn = jax.vmap(lambda key, x: code.sample(key, x, (_BLOCK,)))(keys, stimuli)
        return _log_ratio(code, drawn, present, absent)

    stimuli = jnp.stack([present, absent])
    ratios = jax.lax.map(block, jax.random.split(key, (-(-n // _BLOCK), 2)))
    return ratios[:, 0].ravel()[:n], ratios[:, 1].ravel()[:n]
