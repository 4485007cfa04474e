"""One neuron's uncertainty, from its information and its penalty. Dense algebra, on the host."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy
from jaxtyping import Bool, Float

from neurojax.core.penalty import FlatPenalty
from neurojax.fitting.device import quiet_blas
from neurojax.fitting.information import Information, Informer
from neurojax.fitting.solver.solve import Solution
from neurojax.model.problem import Params, Problem

# The most by which other weights may inflate one's variance: before float32's rounding shows at
# about 0.3%, and before float64's hides whether the weight is determined at all.
_SINGLE, _DOUBLE = 3e4, 1e12


@dataclass(frozen=True)
class Posterior:
    """A Gaussian over one neuron's flat weights, in the user's units.

    A penalty with corners is stood in for by the Gaussian prior of the same variance.

    Attributes:
        mean: The weights, after a last Newton step under that prior.
        inverse: Of the information plus the prior's precision.
        covariance: The same, or the sandwich.
        ridge: The precision that stands in for corners.
        hidden: The weights that have no interval: unbounded, unused, or under a corner.
        loose: Other directions along which the data do not hold the weights.
        n_clusters: Infinite, unless the covariance is a sandwich.
        extra: The variances of the family's own parameters.
    """

    mean: Float[np.ndarray, " weight"]
    inverse: Float[np.ndarray, "weight weight"]
    covariance: Float[np.ndarray, "weight weight"]
    ridge: Float[np.ndarray, " weight"]
    hidden: Bool[np.ndarray, " weight"]
    loose: Float[np.ndarray, "direction weight"]
    degrees_of_freedom: float
    n_clusters: float
    extra: Float[np.ndarray, " extra"]

    @property
    def variances(self) -> Float[np.ndarray, " weight"]:
        """Each weight's; NaN if it has no interval."""
        unknown = self.hidden | self.loose.any(axis=0)
        return np.where(unknown, np.nan, np.diag(self.covariance).clip(0))

    def determines(self, rows: Float[np.ndarray, "*row weight"]) -> Bool[np.ndarray, "*row"]:
        """Whether each linear function of the weights has an interval."""
        sizes, loose = np.abs(rows), self.loose.T
        touched = sizes @ self.hidden > 1e-9 * sizes.max(axis=-1, initial=0)
        return ~touched & (np.abs(rows @ loose) <= 1e-2 * sizes @ np.abs(loose)).all(axis=-1)


def posteriors(
    informer: Informer, problem: Problem, solution: Solution, params: Params
) -> Iterator[Posterior]:
    """Each of the informer's neurons', in order."""
    penalty = problem.layout.penalty().in_units(solution.units.scale)
    exists, noise = problem.layout.free(), problem.family.noise(params)
    noise = np.broadcast_to(noise, len(exists))

    def of(neurons: np.ndarray) -> list[Posterior | None]:
        limit = np.inf if informer.sharp else _SINGLE
        pairs = zip(neurons, informer.measure(neurons), strict=True)
        with quiet_blas():
            return [
                _posterior(
                    n, found, solution, penalty, exists[n], problem.family.counts, noise[n], limit
                )
                for n, found in pairs
            ]

    for neurons in informer.batches():
        batch = of(neurons)
        if any(posterior is None for posterior in batch):
            informer.sharpen()
            batch = of(neurons)
        yield from batch  # type: ignore[misc]


def _posterior(
    neuron: int,
    information: Information,
    solution: Solution,
    penalty: FlatPenalty,
    exists: Bool[np.ndarray, " weight"],
    counts: bool,
    noise: float,
    limit: float,
) -> Posterior | None:
    """None, if some variance is inflated by more than `limit`."""
    found, units, weights = solution.identification, solution.units, solution.position[neuron]
    strengths, n_bins = solution.strengths[neuron], solution.totals.n_bins[neuron]
    lost = bool(solution.idle[neuron])
    free = found.free[neuron] & (not lost)
    prior, corners = penalty.matrix(strengths), _Corners(penalty, strengths, weights)
    smooth = prior + np.diag(corners.ridge)
    hessian = information.hessian / noise
    inverse, null, inflation = _invert(hessian + smooth, free)
    if inflation > limit:
        return None
    exact = inverse
    if corners.mask.any():
        active = free & ~(corners.mask & (weights == 0))
        exact, *_ = _invert(hessian + (prior + corners.hessian()), active)
    unknown = found.n_parameters[neuron] - free.sum()  # those with no finite estimate
    freedom = unknown + np.sum(exact * hessian) if not lost else min(unknown, 1)
    if not counts:  # the variance's maximum-likelihood estimate is too small
        noise *= n_bins / max(n_bins - freedom, 1e-9) if n_bins else 1
        inverse, null, _ = _invert(information.hessian / noise + smooth, free)

    gradients = information.gradients[information.counts > 0] / noise
    mean = weights - inverse @ (gradients.sum(axis=0) + smooth @ weights)
    covariance, n_clusters = inverse, len(gradients) if len(information.counts) > 1 else np.inf
    if n_clusters < np.inf:
        shares = information.counts[information.counts > 0, None] / max(n_bins, 1)
        spread = (gradients - shares * gradients.sum(axis=0)) @ inverse
        correction = n_clusters / (n_clusters - 1) if n_clusters > 1 else np.nan
        covariance = correction * spread.T @ spread + inverse @ smooth @ inverse

    def to_user(rows: np.ndarray) -> np.ndarray:
        return found.centred(units.to_user(rows), neuron)

    inverse, covariance = (
        [to_user(to_user(inverse).T)] * 2
        if covariance is inverse
        else [to_user(to_user(matrix).T) for matrix in (inverse, covariance)]
    )
    pivots = found.partitions.any(axis=0) & found.seen[neuron] & (found.limits[neuron] == 0)
    hidden = exists & (lost | corners.mask | ~(free | pivots | found.relations.any(axis=0)))
    loose = [found.relations, found.receding.get(neuron, null[:0]), units.to_user(null)]
    extra = 1 / np.where((information.extra > 0) & (not lost), information.extra, np.nan)
    ridge = corners.ridge * units.scale**2
    return Posterior(
        to_user(mean[None])[0],
        inverse,
        covariance,
        ridge,
        hidden,
        np.vstack(loose),
        freedom,
        n_clusters,
        extra,
    )


class _Corners:
    """The part of a penalty that gives exact zeros, at one neuron's weights."""

    def __init__(self, penalty: FlatPenalty, strengths: np.ndarray, weights: np.ndarray) -> None:
        sparse = np.zeros_like(weights) if penalty.sparse is None else penalty.sparse
        self._group = np.arange(len(weights)) if penalty.group is None else penalty.group
        self._slopes, self._weights = strengths[penalty.term] * sparse, weights
        self.mask = sparse > 0
        # The density exp(-s |w|) in k dimensions has a variance of (k + 1) / s² in each.
        self.ridge = self._slopes**2 / (1 + np.bincount(self._group)[self._group])

    def hessian(self) -> Float[np.ndarray, "weight weight"]:
        """Away from the corners: each group's norm bends across its own direction."""
        scaled = self._slopes * self._weights
        norms = np.sqrt(np.bincount(self._group, scaled**2))[self._group]
        inverse = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
        along = self._slopes * scaled * inverse**1.5
        return np.diag(self._slopes**2 * inverse) - np.outer(along, along) * (
            self._group == self._group[:, None]
        )


def _invert(
    matrix: Float[np.ndarray, "weight weight"], free: Bool[np.ndarray, " weight"]
) -> tuple[Float[np.ndarray, "weight weight"], Float[np.ndarray, "direction weight"], float]:
    """The inverse among the `free` weights, the directions that it leaves out for want of
    curvature, and the greatest factor by which other weights inflate one's variance."""
    diagonal = np.diag(matrix)
    scale = free * np.where(diagonal > 0, diagonal, 1) ** -0.5
    unit = np.nan_to_num(matrix * scale * scale[:, None], copy=False)
    unit[~free, ~free] = 1
    factor, failed = scipy.linalg.lapack.dpotrf(unit)
    inverse, null = scipy.linalg.lapack.dpotri(factor)[0], np.empty((0, len(free)))
    inflation = np.inf if failed else np.diag(inverse).max()
    if inflation < _DOUBLE:
        inverse += np.triu(inverse, 1).T
    else:
        values, vectors = np.linalg.eigh(unit)
        kept = values > 10 / _DOUBLE
        inverse = vectors[:, kept] / values[kept] @ vectors[:, kept].T
        null = vectors[:, ~kept].T
        null = null * (np.abs(null) > 1e-4) * scale
    return inverse * scale * scale[:, None], null, inflation
