"""Linear Fisher information from trials, without the bias that their small number gives it."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from neurojax.coding.trials import Repeats, Table
from neurojax.data.checks import complete


class LinearInformation(NamedTuple):
    """For two conditions, numbers; for more, one for each pair of neighbours.

    It is over the square of the unit of `step`.

    Attributes:
        information: Unbiased for Gaussian noise, so it can be negative when it is small.
        naive: With no correction.
        n_neurons: The independent neurons: those that are silent, or copies, do not count.
    """

    information: Float[np.ndarray, " *pair"]
    standard_error: Float[np.ndarray, " *pair"]
    naive: Float[np.ndarray, " *pair"]
    n_neurons: Int[np.ndarray, " *pair"]


def linear_information(
    responses: Any, labels: Any = None, *, step: Any = None, shuffled: bool = False
) -> LinearInformation:
    """`f' Q⁻¹ f'` between neighbouring stimuli, with the correction of Kanitscheider et al.

    Args:
        responses: With `labels`, as for `noise_correlation`.
        step: The distance between the stimuli; by default, that between their sorted labels. With
            a step of 1 the result is d'².
        shuffled: What the same neurons would carry with no noise correlations.
    """
    trials = Repeats.of(responses, labels).complete()
    conditions, (_, means, residuals) = trials.conditions, trials.centred()
    if len(conditions) < 2:
        raise ValueError("Linear Fisher information needs labels, of two or more stimuli.")
    if step is None and (labels is None or conditions.dtype.kind == "U" or conditions.ndim > 1):
        raise ValueError("The labels are not numbers, so give step=. With step=1 this is d'².")
    steps = np.diff(conditions.astype(float)) if step is None else complete(step, "step")
    if steps.shape not in ((), (len(conditions) - 1,)) or not steps.all():
        raise ValueError(
            f"step must be a distance, or one for each pair of neighbours; got {step}."
        )
    groups = np.split(
        residuals[np.argsort(trials.groups)], np.cumsum(np.bincount(trials.groups))[:-1]
    )
    pairs = zip(np.diff(means, axis=0), pairwise(groups), strict=True)
    fields = np.array([_between(change, *pair, shuffled) for change, pair in pairs]).T
    information, error, naive = (field.squeeze() for field in fields[:3] / steps**2)
    return LinearInformation(information, error, naive, fields[3].astype(int).squeeze())


def _between(
    change: Float[np.ndarray, " neuron"], first: Table, second: Table, shuffled: bool
) -> tuple[float, float, float, int]:
    """For a step of one, from the change in the means and the residuals about each."""
    residuals, noise = np.vstack([first, second]), 1 / len(first) + 1 / len(second)
    freedom, sizes = len(residuals) - 2, np.linalg.norm(residuals, axis=0)
    live = sizes > 0
    if (least := 4 + (1 if shuffled else int(live.sum()))) > freedom:
        raise ValueError(
            f"{live.sum()} neurons need {least + 2} trials of two neighbouring stimuli together; "
            f"there are {len(first)} and {len(second)}. Take more trials"
            + ("." if shuffled else ", take fewer neurons, or pass shuffled=True.")
        )
    if (abs(change[~live]) > 1e-9).any():
        raise ValueError(
            f"Neuron {np.argmax(~live & (abs(change) > 1e-9))} differs between two stimuli with no "
            "noise at all, so the information is infinite. Leave it out, or take more trials."
        )
    unit, slope = residuals[:, live] / sizes[live], change[live] / sizes[live] * freedom**0.5
    if shuffled:
        return _shuffled(slope, unit, freedom, noise)
    values, vectors = np.linalg.eigh(unit.T @ unit)
    kept = values > 1e-11
    naive, n = ((slope @ vectors[:, kept]) ** 2 / values[kept]).sum(), kept.sum()
    information = naive * (freedom - n - 1) / freedom - n * noise
    known = max(information, 0)
    variance = 2 * (known**2 + (freedom - 1) * noise * (2 * known + n * noise)) / (freedom - n - 3)
    return information, variance**0.5, naive, n


def _shuffled(
    slope: Float[np.ndarray, " neuron"], unit: Table, freedom: int, noise: float
) -> tuple[float, float, float, int]:
    """The sum over single neurons. Their errors are correlated, as their noise is."""
    each, correlation = slope**2 * (freedom - 2) / freedom - noise, unit.T @ unit
    squares = correlation**2 - (1 - correlation**2) ** 2 / (freedom - 2)
    chance = 2 * noise**2 * squares.sum()
    of_means = max(4 * noise * (slope @ (correlation * (1 - 2 / freedom)) @ slope) - chance, chance)
    of_variances = 2 * (each + noise) @ squares @ (each + noise) / (freedom - 4)
    return each.sum(), max(of_means + of_variances, 0) ** 0.5, slope @ slope, len(slope)
