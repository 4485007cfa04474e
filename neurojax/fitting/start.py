"""The starting weights and the shared metric, from the survey. Small dense algebra, on the host."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
from jaxtyping import Bool, Float

from neurojax.core.metric import SharedMetric
from neurojax.fitting.survey import Constant, Survey


@dataclass(frozen=True)
class Start:
    """The population at constant rates.

    Attributes:
        gram: The mean of `x x'` over the bins, with zeros for own columns and unused weights.
        curvature: Each neuron's, summed over the bins.
    """

    totals: Survey
    constant: Constant
    gram: Float[np.ndarray, "weight weight"]
    curvature: Float[np.ndarray, " neuron"]
    ridge: Float[np.ndarray, " weight"]
    n_own: int

    @classmethod
    def of(
        cls,
        totals: Survey,
        constant: Constant,
        ridge: Float[np.ndarray, " weight"],
        used: Bool[np.ndarray, " weight"],
    ) -> "Start":
        """`used` marks the weights that are free in any neuron."""
        n_own = len(ridge) - len(totals.sampled_gram)
        shared, gram = np.r_[0, 1 + n_own : len(ridge)], np.zeros((len(ridge), len(ridge)))
        gram[np.ix_(shared, shared)] = totals.sampled_gram / max(totals.sampled_gram[0, 0], 1)
        gram[1:] *= used[1:, None]
        gram[:, 1:] *= used[1:]
        curvature = np.maximum(np.nan_to_num(constant.curvature) * totals.n_bins, 1e-6)
        return cls(totals, constant, gram, curvature, ridge, n_own)

    def weights(self, intercept: bool) -> Float[np.ndarray, "neuron weight"]:
        """The weights whose predictor is nearest to each neuron's best constant."""
        level = self.constant.predictor - self.totals.offset / np.maximum(self.totals.n_bins, 1)
        ones = np.eye(1, len(self.ridge))[0]
        if not intercept:
            ones = np.append(0, _solve(self._typical()[1:, 1:], self.gram[1:, :1]))
        return level[:, None] * ones

    def diagonals(self) -> Float[np.ndarray, "neuron weight"]:
        """A rough guess at the diagonal of each neuron's Hessian."""
        squares = np.tile(np.diag(self.gram), (len(self.curvature), 1))
        own = self.totals.absolute[:, : self.n_own] / np.maximum(self.totals.n_bins, 1)[:, None]
        squares[:, 1 : 1 + self.n_own] = own
        return self.curvature[:, None] * np.maximum(squares, 1e-6) + self.ridge

    def suits_float32(self, intercept: bool) -> bool:
        """Whether the busiest neuron's Hessian has no direction that rounding would hide."""
        skip = int(not intercept)
        hessian = (self.curvature.max() * self.gram + np.diag(self.ridge))[skip:, skip:]
        if not np.isfinite(hessian).all():
            return False
        return scipy.linalg.lapack.dpotrf(_lifted(hessian, -2e-6))[1] == 0

    def shared_metric(self, focus: int, intercept: bool) -> SharedMetric:
        """The metric of the weights after the first `focus`."""
        typical, inside = self._typical(), slice(int(not intercept), focus)
        regression = np.zeros((focus, len(typical) - focus))
        regression[inside] = _solve(typical[inside, inside], typical[inside, focus:])
        rest = typical[focus:, focus:] - typical[focus:, :focus] @ regression
        ridge = self.ridge[focus:]
        # The lift covers the sample's rounding, and columns that it missed.
        rest = _lifted(rest, 0) + np.diag(1e-6 * np.diag(typical)[focus:])
        penalties, vectors = scipy.linalg.eigh(np.diag(ridge), rest, check_finite=False)
        data = np.maximum(1 - penalties / np.median(self.curvature), 1e-9)
        return SharedMetric(regression, vectors, data, np.maximum(penalties, 0))

    def _typical(self) -> Float[np.ndarray, "weight weight"]:
        """The median neuron's Hessian, over its curvature."""
        return self.gram + np.diag(self.ridge / np.median(self.curvature))


def _lifted(matrix: np.ndarray, share: float) -> np.ndarray:
    """The matrix with `share` more on its diagonal, and ones there in place of zeros."""
    diagonal = np.diag(matrix)
    return matrix + np.diag(np.where(diagonal == 0, 1, share * diagonal))


def _solve(gram: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.linalg.solve(_lifted(gram, 1e-6), targets)
