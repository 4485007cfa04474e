"""The entropy of a model's responses, and their mutual information with the stimulus, in bits."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float

from neurojax.coding import stimuli
from neurojax.coding.code import Code
from neurojax.coding.encoding import code_of
from neurojax.core import likelihoods, links, sampling
from neurojax.data.arrays import whole_number
from neurojax.data.checks import is_traced
from neurojax.describe.grids import check_size
from neurojax.fitting.device import exact_unless_traced
from neurojax.fitting.result import Fit
from neurojax.tabular import labelled, tabular

_NODES = 16  # responses summed over at once
_MOST_NODES, _MOST_TRACED = 2**17, 2**11
_IMPOSSIBLE = -1e30


@tabular("bits", "standard_error", "bits_per_spike", "entropy", "noise_entropy")
class Information(NamedTuple):
    """In bits a window: one value a neuron, or one for the population.

    Attributes:
        bits: The mutual information, which is `entropy - noise_entropy`.
        standard_error: Of `bits` and of `entropy`, from the Monte Carlo draws; 0 if it is exact.
        bits_per_spike: NaN for a silent neuron, or for Gaussian noise.
        entropy: Of the responses; for Gaussian noise, the differential entropy.
        noise_entropy: The same given the stimulus, on average.
        stimulus_entropy: That of the prior, which `bits` cannot pass.
    """

    bits: Float[Any, " *neuron"]
    standard_error: Float[Any, " *neuron"]
    bits_per_spike: Float[Any, " *neuron"]
    entropy: Float[Any, " *neuron"]
    noise_entropy: Float[Any, " *neuron"]
    stimulus_entropy: Float[Any, ""]


@exact_unless_traced
def mutual_information(
    model: Any,
    at: Any = None,
    *,
    signal: Any = None,
    window: float | None = None,
    prior: Any = None,
    joint: bool = False,
    samples: int = 10_000,
    seed: int = 0,
) -> Information:
    """What the response in one window tells of which stimulus it was. For each neuron it is exact.

    Args:
        model: A `Fit` with its `signal`, a tuning function, or a `Code`. See `code_of`.
        at: The stimuli that can occur, as for `fisher_information`. For categories, labels; by
            default all.
        prior: A weight for each, or a JAX function of one stimulus. The default is flat.
        joint: For the whole population, from so many `samples` of its response.

    >>> sure = mutual_information(lambda x: 100 * x, [0.0, 1.0])
    >>> sure.bits.round(6).tolist()
    [1.0]
    """
    if isinstance(model, np.ndarray | jax.Array | list):
        raise TypeError("mutual_information takes a model. For data, use empirical_information.")
    code = code_of(model, signal, window)
    points, shape = stimuli.read(code, at)
    prior, n_neurons = stimuli.as_prior(prior, points, shape), stimuli.noise_shape(code, points)[0]
    check_size("Take fewer stimuli.", stimuli=len(points), neurons=n_neurons)
    samples, seed = whole_number(samples, "samples", 2, 2**24), whole_number(seed, "seed")
    traced = is_traced((moments := stimuli.moments(code, points), prior))
    xp = jnp if traced else np
    mean, variance = map(xp.asarray, moments)
    stimuli.check_likelihood(code, points, mean, variance)
    if joint and code.gaussian:
        noise = _gaussian_entropy(code, points, prior)
        stimuli.check(xp.broadcast_to(xp.isfinite(noise), len(points)), points)
    else:
        most = _MOST_TRACED if traced else _most_nodes(code, mean, variance)
        dispersion = None if code.dispersion is None else code.dispersion + 0 * mean[0]
        each = _entropies(mean.T, variance.T, dispersion, prior, code.gaussian, most)
        entropy, noise = map(xp.asarray, each)
    if joint:
        key = jax.random.key(seed)
        nats, error = map(xp.asarray, _population(code, points, prior, key, samples, traced))
        noise, spikes = xp.asarray(noise).sum(), (prior @ mean).sum()
    else:
        nats, error, spikes = xp.maximum(entropy - noise, 0), 0 * noise, prior @ mean
    counted, bit = (spikes > 0) & (not code.gaussian), math.log(2)
    result = Information(
        nats / bit,
        error / bit,
        xp.where(counted, nats / bit / xp.where(counted, spikes, 1), np.nan),
        (nats + noise) / bit,
        noise / bit,
        -prior @ xp.log2(xp.where(prior > 0, prior, 1)),
    )
    return labelled(result, model.recording.units if isinstance(model, Fit) else None)


def _nodes(mean: Any, variance: Any, gaussian: bool, xp: Any) -> tuple[Any, Any, Any]:
    """The first response, the step and the number of steps that cover a neuron's distribution."""
    deviation = xp.sqrt(variance.clip(0))
    low, high = (mean - 9 * deviation).min(axis=-1), (mean + 9 * deviation).max(axis=-1)
    if gaussian:
        return low, (step := deviation.min(axis=-1) / 4), (high - low) / step
    # The tail of a negative binomial falls off as the mean over the variance.
    low, tail = xp.floor(low).clip(0), (variance / mean.clip(1e-30)).clip(1, None).max(axis=-1)
    return low, xp.ones_like(low), high + 10 + 25 * (tail - 1) - low


def _most_nodes(code: Code, mean: np.ndarray, variance: np.ndarray) -> int:
    needed = _nodes(mean.T, variance.T, code.gaussian, np)[2]
    if needed.max() >= _MOST_NODES:
        cure = "Give its variance a floor" if code.gaussian else "Give window in seconds"
        raise ValueError(
            f"Neuron {needed.argmax()} has over {_MOST_NODES:,} distinct responses. {cure}."
        )
    return _MOST_TRACED if needed.max() < _MOST_TRACED else _MOST_NODES


@eqx.filter_jit
def _entropies(
    means: Float[Array, "neuron point"],
    variances: Float[Array, "neuron point"],
    dispersions: Array | None,
    prior: Array,
    gaussian: bool,
    most: int,
) -> Float[Array, "2 neuron"]:
    """Each neuron's entropy and noise entropy, in nats; NaN if it needs over `most` nodes."""

    def of_neuron(neuron: tuple[Array, Array, Array | None]) -> Array:
        mean, variance, dispersion = neuron
        low, step, needed = jax.lax.stop_gradient(_nodes(mean, variance, gaussian, jnp))

        @jax.checkpoint
        def part(first: Array) -> Array:
            response = low + step * (first + jnp.arange(_NODES))[:, None]
            if gaussian:
                logs = likelihoods.gaussian(mean, response, variance, links.identity)
            else:
                logs = _log_probabilities(response, mean, dispersion)
            chances = jnp.exp(logs)
            overall = chances @ prior
            entropy = overall @ jnp.log(jnp.where(overall > 1e-30, overall, 1))
            return -step * jnp.stack([entropy, (chances * logs).sum(axis=0) @ prior])

        def add(total: Array, first: Array) -> tuple[Array, None]:
            return total + jax.lax.cond(first <= needed, part, lambda _: 0 * total, first), None

        total = jax.lax.scan(add, jnp.zeros(2, mean.dtype), jnp.arange(0, most, _NODES))[0]
        return jnp.where(needed < most, total, jnp.nan)

    return jax.lax.map(jax.checkpoint(of_neuron), (means, variances, dispersions)).T


def _log_probabilities(count: Array, mean: Array, dispersion: Array | None) -> Array:
    """They are finite even beyond a binomial's n."""
    mean = likelihoods.possible(mean, dispersion)
    if dispersion is None:
        return sampling.log_probability(count, mean, None)
    possible = 1 + dispersion.clip(max=0) * (count - 1) > 1e-6
    logs = sampling.log_probability(jnp.where(possible, count, 0), mean, dispersion)
    return jnp.where(possible, logs, _IMPOSSIBLE)


@eqx.filter_jit
def _gaussian_entropy(code: Code, points: Array, prior: Array) -> Array:
    """The population's noise entropy, in nats."""

    def one(x: Array) -> Array:
        noise = code.noise(x)
        scales = jnp.diag(jnp.linalg.cholesky(noise)) if noise.ndim == 2 else jnp.sqrt(noise)
        return jnp.log(scales * math.sqrt(2 * math.pi * math.e)).sum()

    return prior @ stimuli.over(one, points, stimuli.cost(code, points))


@eqx.filter_jit
def _population(
    code: Code, points: Array, prior: Array, key: Array, samples: int, traced: bool
) -> tuple[Array, Array]:
    """The mean divergence of the posterior from the prior, in nats, and its standard error."""
    log_prior = jnp.where(prior > 0, jnp.log(jnp.where(prior > 0, prior, 1)), _IMPOSSIBLE)
    table, keys = _table(code, points), jax.random.split(key, samples + 1)
    drawn = jax.random.choice(keys[0], len(points), (samples,), p=jax.lax.stop_gradient(prior))
    fixed = jax.tree.map(lambda x: jax.lax.stop_gradient(x) if eqx.is_array(x) else x, code)

    def one(draw: tuple[Array, Array]) -> tuple[Array, Array]:
        own_key, index = draw
        response = fixed.sample(own_key, jax.lax.stop_gradient(points[index]))
        response = jax.lax.stop_gradient(response)
        logs = table(response) + log_prior
        logs -= logsumexp(logs)
        own = code.log_likelihood(response, points[index]) + log_prior[index] if traced else 0.0
        return jnp.exp(logs) @ (logs - log_prior), jnp.asarray(own)

    gains, own = stimuli.over(one, (keys[1:], drawn), max(len(points), stimuli.cost(code, points)))
    # The draws are held fixed, and this term, which is zero, has the gradient of their chances.
    chances = jax.lax.stop_gradient(gains - gains.mean()) * (own - jax.lax.stop_gradient(own))
    return (gains + chances).mean(), jax.lax.stop_gradient(gains).std(ddof=1) / samples**0.5


def _table(code: Code, points: Array) -> Callable[[Array], Float[Array, " point"]]:
    """A response's log-likelihood at each point, but for a constant: a product, if it can be."""
    mean, variance = stimuli.moments(code, points)
    centre = jax.lax.stop_gradient(mean.mean(axis=0))
    if not callable(code.covariance):
        slopes, offsets = jax.vmap(lambda x: code.factors(x, centre))(points)
        offset = offsets.sum(axis=1)
        return lambda response: slopes @ (response - centre) + offset
    if len(stimuli.noise_shape(code, points)) == 2:
        return lambda response: jax.lax.map(lambda x: code.log_likelihood(response, x), points)
    mean -= centre
    weights = jnp.hstack([mean / variance, -0.5 / variance])
    offset = -(mean**2 / variance + jnp.log(variance)).sum(axis=1) / 2
    return lambda r: weights @ jnp.concatenate([r - centre, (r - centre) ** 2]) + offset
