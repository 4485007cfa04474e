"""The starting weights and the shared metric, from the survey. Small dense algebra, on the host."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
from jaxtyping import Float

from neurojax.core.metric import Pencil, SharedMetric
from neurojax.fitting.solver.constant import best_constant, partition_weights
from neurojax.fitting.solver.identification import Identification
from neurojax.fitting.solver.survey import Survey, unpenalized_shared, widest_partition
from neurojax.model.families import Family
from neurojax.model.layout import Layout


@dataclass(frozen=True)
class Start:
    """The population at constant rates.

    Attributes:
        gram: The mean of `x x'` over the bins, with zeros for own columns and unused weights.
        curvature: Each neuron's, summed over the bins.
        level: Each neuron's best constant predictor, nearly.
        tuning: A rough tuning curve, as weights to add to that.
    """

    gram: Float[np.ndarray, "weight weight"]
    curvature: Float[np.ndarray, " neuron"]
    level: Float[np.ndarray, " neuron"]
    ridge: Float[np.ndarray, " weight"]
    tuning: Float[np.ndarray, "neuron weight"]
    identification: Identification
    intercept: bool

    @classmethod
    def of(
        cls,
        family: Family,
        layout: Layout,
        totals: Survey,
        ridge: Float[np.ndarray, " weight"],
        identification: Identification,
    ) -> "Start":
        """`ridge` is in the solver's units."""
        used = identification.independent
        shared, gram = np.r_[0, 1 + layout.n_own : layout.size], np.zeros((layout.size,) * 2)
        gram[np.ix_(shared, shared)] = totals.sampled_gram / max(totals.sampled_gram[0, 0], 1)
        # A column that the sample missed must not seem stiff, or its weight would pass for settled.
        known, squares = unpenalized_shared(layout), np.diag(totals.exact_gram)
        missed = gram[known, known] == 0
        gram[known, known] += missed * squares[1:] / max(squares[0], 1)
        gram[1:] *= used[1:, None]
        gram[:, 1:] *= used[1:]
        level, curvature = best_constant(family, totals)
        tuning, part = np.zeros(identification.free.shape), widest_partition(layout)
        if part.size and family.counts and layout.intercept:
            shares = totals.sampled_gram[0, part - layout.n_own] / max(totals.sampled_gram[0, 0], 1)
            rough = partition_weights(family, totals, shares, 0.3 + ridge[part[0]])
            # A weight that is held at zero passes its value to the intercept.
            held = ~identification.free[:, part] & ~identification.unbounded[:, part]
            tuning[:, 0] = np.sum(rough * held, axis=1) / np.maximum(held.sum(axis=1), 1)
            tuning[:, part] = rough - tuning[:, :1]
        return cls(gram, curvature, level, ridge, tuning, identification, layout.intercept)

    @property
    def weights(self) -> Float[np.ndarray, "neuron weight"]:
        """The weights whose predictor is nearest to each neuron's level."""
        ones = np.eye(1, len(self.ridge))[0]
        if not self.intercept:
            ones = np.append(0, _solve(self._typical()[1:, 1:], self.gram[1:, :1]))
        found = self.identification
        return (self.level[:, None] * ones + self.tuning) * found.free + found.limits

    def suits_float32(self) -> bool:
        """Whether the busiest neuron's Hessian has no direction that rounding would hide."""
        skip = int(not self.intercept)
        hessian = (self.curvature.max() * self.gram + np.diag(self.ridge))[skip:, skip:]
        try:
            return bool(np.isfinite(np.linalg.cholesky(_lifted(hessian, -2e-6))).all())
        except np.linalg.LinAlgError:
            return False

    def shared_metric(self, focus: int, dtype: type) -> SharedMetric | None:
        """The metric of the weights after the first `focus`, if there are any."""
        if focus == len(self.ridge):
            return None
        typical, cross = self._typical(), self.gram[:focus, focus:].copy()
        cross[0] *= self.intercept
        inner = typical[:focus, :focus].copy()
        inner[0, 1:] = inner[1:, 0] = inner[0, 1:] * self.intercept
        rest = typical[focus:, focus:] - cross.T @ _solve(inner, cross)

        def pencil(matrix: np.ndarray, where: slice, dtype: type) -> Pencil:
            # The lift covers the sample's rounding, and columns that it missed.
            lifted = _lifted(matrix, 0) + np.diag(1e-6 * np.diag(typical)[where])
            ridge, vectors = scipy.linalg.eigh(
                np.diag(self.ridge[where]), lifted, check_finite=False
            )
            gram = np.maximum(1 - ridge / np.median(self.curvature), 1e-9)
            parts: Any = (vectors.astype(dtype), gram, np.maximum(ridge, 0))
            return Pencil(*parts)

        return SharedMetric(
            pencil(inner, np.s_[:focus], float), cross, pencil(rest, np.s_[focus:], dtype)
        )

    def _typical(self) -> Float[np.ndarray, "weight weight"]:
        """The median neuron's Hessian, over its curvature."""
        return self.gram + np.diag(self.ridge / np.median(self.curvature))


def _lifted(matrix: np.ndarray, share: float) -> np.ndarray:
    """The matrix with `share` more on its diagonal, and ones there in place of zeros."""
    diagonal = np.diag(matrix)
    return matrix + np.diag(np.where(diagonal == 0, 1, share * diagonal))


def _solve(gram: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.linalg.solve(_lifted(gram, 1e-6), targets)
