"""Entropy and mutual information from the frequencies of responses, in bits.

Entropies are corrected by the method of Chao, Wang and Jost, who estimate the unseen part of the
distribution from the responses that were seen once and twice.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from neurojax.coding.trials import Repeats, Table, units_of
from neurojax.data.arrays import whole_number
from neurojax.describe.grids import ratio
from neurojax.messages import listing, warn
from neurojax.tabular import labelled, tabular

Words = Int[np.ndarray, "neuron trial"]  # each neuron's are 1, 2, ...; 0 marks an unobserved one
_BLOCK = 2**17


@tabular("bits", "standard_error", "p_value", "bits_per_spike", "naive", "entropy")
class EmpiricalInformation(NamedTuple):
    """In bits a trial: one value a neuron, or one for the population.

    Attributes:
        bits: When corrected it averages 0 for independent data, and so can be negative.
        standard_error: An approximation, from the spread over trials and over shuffles.
        p_value: Against shuffled labels. It is at least `1 / (shuffles + 1)`.
        bits_per_spike: NaN for a silent neuron, or for responses that are not counts.
        naive: From the frequencies as they are, which is too high.
        entropy: Of the responses.
    """

    bits: Float[np.ndarray, " *neuron"]
    standard_error: Float[np.ndarray, " *neuron"]
    p_value: Float[np.ndarray, " *neuron"]
    bits_per_spike: Float[np.ndarray, " *neuron"]
    naive: Float[np.ndarray, " *neuron"]
    entropy: Float[np.ndarray, " *neuron"]


def empirical_entropy(
    responses: Any, *, joint: bool = False, bins: int | None = None, corrected: bool = True
) -> Float[np.ndarray, " *neuron"]:
    """Of each neuron's response in a trial. The arguments are those of `empirical_information`.

    >>> empirical_entropy([0, 0, 1, 1], corrected=False).tolist()
    [1.0]
    """
    trials = Repeats.of(responses, None, counts=True)
    words = _words((trials.complete() if joint else trials).responses, joint, bins)
    counts = _frequencies(words, 0, 1)[:, 0]
    return (_entropy(counts, corrected) + _unknown(counts, corrected)).reshape(() if joint else -1)


def empirical_information(
    responses: Any,
    labels: Any = None,
    *,
    joint: bool = False,
    bins: int | None = None,
    corrected: bool = True,
    shuffles: int = 100,
    seed: int = 0,
) -> EmpiricalInformation:
    """What a trial's response tells of its label, with no model.

    Args:
        responses: With `labels`, as for `noise_correlation`. Counts, unless there are `bins`.
        joint: Take all the neurons' responses in a trial as one word.
        bins: First group each neuron's responses into so many levels of about equal frequency.
        corrected: Correct each entropy for unseen responses, and then subtract what information
            is left when the labels are shuffled.
    """
    trials = Repeats.of(responses, labels, counts=True)
    trials = trials.complete() if joint else trials
    if (n_labels := len(trials.conditions)) < 2:
        raise ValueError("Mutual information needs labels, of two or more conditions.")
    shuffles, seed = whole_number(shuffles, "shuffles", 2, 10**6), whole_number(seed, "seed")
    words = _words(trials.responses, joint, bins)
    unknown = _unknown(_frequencies(words, 0, 1)[:, 0], corrected)
    step = max(_BLOCK // max(words.shape[1], n_labels * words.max()), 1)
    blocks = (words[first : first + step] for first in range(0, len(words), step))
    parts = [_information(block, trials.groups, corrected, shuffles, seed) for block in blocks]
    bits, error, p_value, naive, entropy = np.hstack(parts)
    seen, values = ~np.isnan(trials.responses), np.nan_to_num(trials.responses)
    spikes = ratio(values.sum(axis=0), seen.sum(axis=0)) * _are_counts(values)
    per_spike = ratio(bits, spikes.sum() if joint else spikes)
    fields = (*(x + unknown for x in (bits, error, p_value, per_spike)), naive, entropy + unknown)
    result = EmpiricalInformation(*(x.reshape(() if joint else -1) for x in fields))
    return labelled(result, units_of(responses))


def _are_counts(values: Table) -> bool:
    return bool((values == abs(values).round()).all())


def _words(responses: Table, joint: bool, bins: int | None) -> Words:
    """Each response's rank among the distinct ones."""
    values = responses.T
    order = np.argsort(values, axis=1)
    ordered = np.take_along_axis(values, order, axis=1)
    seen, new = ~np.isnan(ordered), np.diff(ordered, axis=1, prepend=-np.inf) > 0
    if bins is not None:
        # Equal responses go together, to the level of their middle rank.
        places, n = np.arange(values.shape[1]), seen.sum(axis=1, keepdims=True)
        first = np.maximum.accumulate(places * new, axis=1)
        ends = np.where(np.roll(new | ~seen, -1, axis=1), places, len(places))
        last = np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1]
        levels = (first + last + 1) * whole_number(bins, "bins", 2, 2**24) // (2 * n.clip(1))
        new = np.diff(levels, axis=1, prepend=-1) > 0
    elif (abs(ordered - ordered.round()) > 0).any() and (
        new.sum(axis=1) > seen.sum(axis=1) / 2
    ).any():
        raise ValueError(
            "The responses are real values, which do not recur. Give counts, or group them into "
            "levels with bins=."
        )
    words = np.empty(values.shape, np.int64)
    np.put_along_axis(words, order, new.cumsum(axis=1) * seen, axis=1)
    if not joint:
        return words
    rows = np.ascontiguousarray(words.T, np.min_scalar_type(words.max()))
    return np.unique(rows.view(f"V{rows[0].nbytes}"), return_inverse=True)[1].reshape(1, -1) + 1


def _unknown(counts: Int[np.ndarray, "neuron word"], corrected: bool) -> np.ndarray:
    """0; or NaN with no trial, or if most responses were seen once, which nothing corrects for."""
    sparse = corrected & ((counts == 1).sum(axis=1) > counts.sum(axis=1) / 2)
    message = (
        "over half of the trials have a response that no other has, so its frequencies are unknown."
        " Take more trials, fewer levels with bins=, or fewer neurons in a word."
    )
    if sparse.all():
        raise ValueError(f"In these responses, {message}")
    if sparse.any():
        warn(f"Neurons {listing(np.flatnonzero(sparse))} get NaN: {message}")
    return np.where(sparse | ~counts.any(axis=1), np.nan, 0)


def _frequencies(words: Words, labels: Any, n_labels: int) -> Int[np.ndarray, "neuron label word"]:
    shape = len(words), n_labels, max(words.max(), 1) + 1
    cells = (np.arange(len(words))[:, None] * n_labels + labels) * shape[2] + words
    return np.bincount(cells.ravel(), minlength=math.prod(shape)).reshape(shape)[..., 1:]


def _entropy(
    counts: Int[np.ndarray, "*batch word"], corrected: bool
) -> Float[np.ndarray, "*batch"]:
    n, whole = counts.sum(axis=-1).clip(1), np.arange(counts.max() + 1).clip(1)
    log = special.digamma if corrected else np.log
    nats = (log(n) * counts.sum(axis=-1) - (counts * log(whole)[counts]).sum(axis=-1)) / n
    if corrected:
        once, twice = (counts == 1).sum(axis=-1), (counts == 2).sum(axis=-1)
        odds = ratio(np.maximum(2 * twice, 2), (n - 1) * (once - (twice == 0)))
        # `sum((1 + odds)**-j / (n - 1 + j))` over j from 1, as an integral.
        decay = np.log1p(odds)
        x = np.minimum(decay * (n - 0.5), 500)
        unseen = np.exp(x - decay / 2) * special.exp1(x) * decay / 2 / np.sinh(decay / 2)
        nats += once / n * np.nan_to_num(unseen)
    return nats.clip(0) / np.log(2)


def _information(
    words: Words, labels: np.ndarray, corrected: bool, shuffles: int, seed: int
) -> Float[np.ndarray, "5 neuron"]:
    """The bits, their error and p-value, the naive bits, and the entropy."""
    rng, n_labels = np.random.default_rng(seed), labels.max() + 1
    counts, n = _frequencies(words, labels, n_labels), (words > 0).sum(axis=1).clip(1)
    overall = counts.sum(axis=1, keepdims=True)

    def given_label(counts: np.ndarray) -> np.ndarray:
        return (_entropy(counts, corrected) * counts.sum(axis=-1)).sum(axis=-1) / n

    def shuffled(size: int) -> Float[np.ndarray, "shuffle neuron"]:
        each = [_frequencies(words, rng.permutation(labels), n_labels) for _ in range(size)]
        return given_label(np.array(each))

    step = max(_BLOCK // counts.size, 1)
    sizes = (min(step, shuffles - first) for first in range(0, shuffles, step))
    noise, chance = given_label(counts), np.vstack(list(map(shuffled, sizes)))
    expected = overall * counts.sum(axis=2, keepdims=True) / n[:, None, None]
    gains = np.log2(np.where(counts > 0, ratio(counts, expected), 1))
    naive, square = ((counts * gains**power).sum(axis=(1, 2)) / n for power in (1, 2))
    # The spread over trials holds the variance under shuffling twice.
    null = chance.var(axis=0, ddof=1)
    error = np.sqrt(np.maximum((square - naive**2) / n - null, null))
    p_value = (1 + (chance <= noise + 1e-12).sum(axis=0)) / (1 + shuffles)
    most = _entropy(counts.sum(axis=2), corrected=False)
    bits = np.minimum((chance - noise).mean(axis=0), most) if corrected else naive
    return np.array([bits, error, p_value, naive, _entropy(overall[:, 0], corrected)])
