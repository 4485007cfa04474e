"""Whether some weights are zero, in a way that keeps its level under any penalty.

A penalty shrinks the weights that are tested, the more so when the data choose its strength. So the
test takes their penalty off again, to get their score and information with the other weights
integrated out. With no penalty this is Wald's test.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Float, Int
from scipy import special

from neurojax.fitting.posterior import Posterior
from neurojax.fitting.result import Fit
from neurojax.tabular import tabular

_SPARSE = 1 / 3  # degrees of freedom, at the unit strength, for half a spike
_FEW_SPIKES = 50  # for each weight tested, and once more: too few to trust a sandwich alone

Matrices = Float[np.ndarray, "test weight weight"]


@tabular("statistic", "degrees_of_freedom", "p_value")
class Test(NamedTuple):
    """A χ² statistic for each neuron. Under a penalty its degrees of freedom are fractional."""

    statistic: Float[np.ndarray, " neuron"]
    degrees_of_freedom: Float[np.ndarray, " neuron"]
    p_value: Float[np.ndarray, " neuron"]


class Evidence(NamedTuple):
    """For each of some tests, what the data say of its weights, under only a weak penalty.

    Attributes:
        statistic: Under the null it is a sum of squared normals, each times one of `shares`.
        precision: The information plus the weak penalty; the inverse of the estimate's covariance.
    """

    statistic: Float[np.ndarray, " test"]
    shares: Float[np.ndarray, "test direction"]
    estimate: Float[np.ndarray, "test weight"]
    covariance: Matrices
    information: Matrices
    precision: Matrices


def reference_strengths(fit: Fit, whole: bool) -> Float[np.ndarray, "neuron term"]:
    """Weak ones that do not depend on what is tested: the unit strength, or the user's if less.

    They keep the directions that hold a spike or two from upsetting the χ² law. Coupling as a
    `whole` has so many of those that it takes its usual strength.
    """
    unit, usual = fit.solution.yardsticks
    strengths = unit.copy()
    for term in fit.layout.weighted:
        place = fit.layout.place(term.name)
        if whole and term.role == "coupling":
            strengths[:, place] = usual[:, place]
        elif term.penalty and not (term.penalty.chosen or term.sparse):
            strengths[:, place] = np.minimum(unit[:, place], term.penalty.strength)
    return strengths


class Tester:
    """Tests the weights of one fit, neuron by neuron: a few at a time, or as `whole` terms."""

    def __init__(self, fit: Fit, whole: bool = False) -> None:
        self._solution, self._penalty = fit.solution, fit.layout.penalty()
        self._references = reference_strengths(fit, whole)
        self._spikes = np.where(fit.model.family.counts, fit.solution.totals.response, np.inf)

    def judge(
        self, test: Callable[..., Evidence], neuron: int, posterior: Posterior, where: np.ndarray
    ) -> tuple[Float[np.ndarray, " test"], ...]:
        """The statistics, shares, estimates and p-values of `each` or `jointly`.

        A sandwich of few spikes is often far too thin, so the plain test then has a veto.
        """
        found = test(neuron, posterior, where)
        results = *found[:3], p_value(*found[:2], posterior.n_clusters)
        enough = self._spikes[neuron] >= _FEW_SPIKES * (1 + where.shape[-1])
        if enough or posterior.n_clusters == np.inf:
            return results
        plain = self.judge(test, neuron, without_sandwich(posterior), where)
        weaker = plain[-1] > results[-1]
        return tuple(np.where(weaker, a.T, b.T).T for a, b in zip(plain, results, strict=True))

    def each(
        self, neuron: int, posterior: Posterior, where: Int[np.ndarray, "test weight"]
    ) -> Evidence:
        """A test for each row of flat indices."""
        return _evidence(*self._blocks(neuron, posterior, where))

    def jointly(
        self, neuron: int, posterior: Posterior, where: Int[np.ndarray, " weight"]
    ) -> Evidence:
        """One test, of the part of these weights that no other columns could stand in for."""
        mean, *matrices = self._blocks(neuron, posterior, where[None])
        flat = np.vstack([self._solution.identification.partitions, posterior.loose])[:, where]
        if not flat.any():
            return _evidence(mean, *matrices)
        scale = self._solution.units.scale[where]
        kept = scipy.linalg.null_space(flat * scale, 1e-6).T
        contrasts, steps = kept * scale, kept / scale
        covariances = (contrasts @ matrix @ contrasts.T for matrix in matrices[:2])
        precisions = (steps @ matrix @ steps.T for matrix in matrices[2:])
        return _evidence(mean @ contrasts.T, *covariances, *precisions)

    def _blocks(self, neuron: int, posterior: Posterior, where: np.ndarray) -> tuple[Any, ...]:
        pairs, penalty = (where[:, :, None], where[:, None]), self._penalty
        eye, quadratic = np.eye(where.shape[1]), penalty.quadratic
        shape = quadratic[pairs] if quadratic.ndim == 2 else eye * quadratic[where][:, None]
        places = penalty.term[where][:, None]
        prior = (
            shape * self._solution.strengths[neuron, places] + eye * posterior.ridge[where][:, None]
        )
        reference = (
            np.where(posterior.ridge[where][:, None] > 0, eye, shape)
            * self._references[neuron, places]
        )
        return (
            posterior.mean[where],
            posterior.inverse[pairs],
            posterior.covariance[pairs],
            prior,
            reference,
        )


def without_sandwich(posterior: Posterior) -> Posterior:
    """With the model's own covariance."""
    return replace(posterior, covariance=posterior.inverse, n_clusters=np.inf)


def _evidence(
    mean: np.ndarray, inverse: Matrices, covariance: Matrices, prior: Matrices, reference: Matrices
) -> Evidence:
    errors = np.sqrt(np.diagonal(inverse, axis1=1, axis2=2).clip(0))
    units = np.divide(1, errors, out=np.zeros_like(errors), where=errors > 0)
    shrink, grow = units[:, None] * units[..., None], errors[:, None] * errors[..., None]
    root = _inverse_root(inverse * shrink)
    precision = root @ root.mT
    score = precision @ (mean * units)[..., None]
    information = precision @ np.nan_to_num(covariance * shrink) @ precision - prior * grow
    root = _inverse_root(precision := information + reference * grow)
    whitened, shares = root.mT @ score, np.linalg.eigvalsh(root.mT @ information @ root)
    shares = np.where(shares > 1e-6, shares.clip(max=1), 0)
    estimate = (root @ whitened)[..., 0] * errors
    matrices = root @ root.mT * grow, information * shrink, precision * shrink
    return Evidence(np.sum(whitened**2, axis=(1, 2)), shares, estimate, *matrices)


def _inverse_root(matrices: Matrices) -> Matrices:
    """`R` with `R R'` the pseudo-inverse."""
    values, vectors = np.linalg.eigh(matrices)
    kept = values > 1e-12 * np.abs(values[:, -1:])
    return vectors * (kept / np.sqrt(np.where(kept, values, 1)))[:, None]


def p_value(
    statistic: Any, shares: Float[np.ndarray, "*test direction"], n_clusters: float = np.inf
) -> Any:
    """From the χ² law with the same three moments; for a sandwich, from Hotelling's.

    It is exact where every share is 0 or 1, and is 1 where there is nothing to test.
    """
    first, second, third = (np.sum(shares**power, axis=-1) for power in (1, 2, 3))
    with np.errstate(divide="ignore", invalid="ignore"):
        freedom = second**3 / third**2
        matched = np.maximum((statistic - first) * np.sqrt(freedom / second) + freedom, 0)
        tail = special.chdtrc(freedom, matched)
        if n_clusters < np.inf:
            spare = np.where(n_clusters > freedom + 0.5, n_clusters - freedom, np.nan)
            tail = special.fdtrc(freedom, spare, matched / freedom * spare / (n_clusters - 1))
    # With well under one spike expected in all, the statistic counts the few that did fall.
    expected = first.clip(1e-300, _SPARSE) / (1 - first.clip(max=_SPARSE))
    counted = special.gammainc(expected + np.sqrt(statistic * (1 + expected)), expected)
    return np.where(first > 0, np.maximum(tail, counted * (first < _SPARSE)), 1.0)
