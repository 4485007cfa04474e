"""The Hessian that all neurons have at constant rates. Small dense algebra, on the host."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import scipy
from jaxtyping import Bool, Float

from neurojax.core.metric import Pencil, SharedMetric
from neurojax.core.penalty import FlatPenalty
from neurojax.core.proximal import Remainder
from neurojax.fitting.solver.survey import Survey, unpenalized_shared
from neurojax.model.layout import Layout


def mean_gram(
    layout: Layout, totals: Survey, used: Bool[np.ndarray, " weight"]
) -> Float[np.ndarray, "weight weight"]:
    """The mean of `x x'` over the bins, with zeros for own columns and unused weights."""
    shared, gram = np.r_[0, 1 + layout.n_own : layout.size], np.zeros((layout.size,) * 2)
    gram[np.ix_(shared, shared)] = totals.sampled_gram / max(totals.sampled_gram[0, 0], 1)
    # A column that the sample missed must not seem stiff, or its weight would pass for settled.
    known, squares = unpenalized_shared(layout), np.diag(totals.exact_gram)
    missed = gram[known, known] == 0
    gram[known, known] += missed * squares[1:] / max(squares[0], 1)
    gram[1:] *= used[1:, None]
    gram[:, 1:] *= used[1:]
    return gram


@dataclass(frozen=True)
class Population:
    """Everything is in the solver's units.

    Attributes:
        curvature: Each neuron's, summed over the bins.
        strengths: Typical ones.
        varies: Which of them differ between tasks, or are yet to be chosen.
    """

    layout: Layout
    gram: Float[np.ndarray, "weight weight"]
    curvature: Float[np.ndarray, " neuron"]
    penalty: FlatPenalty
    strengths: Float[np.ndarray, " term"]
    varies: Bool[np.ndarray, " term"]
    dtype: type
    _metrics: dict[int, SharedMetric] = field(default_factory=dict)

    def constant(self) -> Float[np.ndarray, " weight"]:
        """The weights whose predictor is nearest to one in every bin."""
        if self.layout.intercept:
            return np.eye(1, len(self.gram))[0]
        return np.append(0, _solve(self._typical()[1:, 1:], self.gram[1:, :1]))

    def suits_float32(self) -> bool:
        """Whether the busiest neuron's Hessian has no direction that rounding would hide."""
        skip = int(not self.layout.intercept)
        hessian = self.curvature.max() * self.gram + self.penalty.matrix(self.strengths)
        if self.penalty.sparse is not None:  # a corner holds a weight as a ridge would
            hessian += np.diag(self.strengths[self.penalty.term] * self.penalty.sparse)
        try:
            return bool(
                np.isfinite(np.linalg.cholesky(_lifted(hessian[skip:, skip:], -2e-6))).all()
            )
        except np.linalg.LinAlgError:
            return False

    def metric(self, focus: int) -> SharedMetric | None:
        """The metric of the weights after the first `focus`, if there are any."""
        if focus < len(self.gram) and focus not in self._metrics:
            typical = self._typical()
            inner, cross, slopes = self._regress(typical, focus)
            rest = typical[focus:, focus:] - cross.T @ slopes
            blocks = []
            for where in self._blocks(focus):
                at = np.s_[where.start - focus : where.stop - focus]
                blocks.append(self._pencil(rest[at, at], typical, where, self.dtype))
            near = self._pencil(inner, typical, np.s_[0:focus], float)
            self._metrics[focus] = SharedMetric(near, cross, tuple(blocks))
        return self._metrics.get(focus)

    def pencil(
        self, focus: int, place: int
    ) -> tuple[Pencil, slice, Float[np.ndarray, "focus some"]]:
        """For a term whose strength varies: its block of `metric`, the weights that it covers, and
        their columns' regression on the focus's."""
        metric: Any = self.metric(focus)
        pairs = zip(metric.rest, self._blocks(focus), strict=True)
        pencil, where = next(pair for pair in pairs if pair[0].term == place)
        slopes = self._regress(self._typical(), focus)[2]
        return pencil, where, slopes[:, where.start - focus : where.stop - focus]

    def remainder(self, focus: int) -> Remainder | None:
        """The same metric, in the form that proximal steps need."""
        if focus == len(self.gram):
            return None
        _, cross, slopes = self._regress(self._typical(), focus)
        rest = self.gram[focus:, focus:] - cross.T @ slopes
        squares = np.diag(self.gram)[focus:]
        least = np.where(squares > 0, 2e-6 * squares, 1e-3 * squares.mean() + 1e-30)
        return Remainder(slopes, (rest + np.diag(least)).astype(self.dtype))

    def _blocks(self, focus: int) -> list[slice]:
        keys = np.where(self.varies, np.arange(len(self.varies)), 0)[self.penalty.term[focus:]]
        edges = focus + np.flatnonzero(np.diff(keys, prepend=-1, append=-1))
        return [slice(*pair) for pair in pairwise(edges.tolist())]

    def _regress(self, typical: np.ndarray, focus: int) -> tuple[np.ndarray, ...]:
        """The focus's block, the block between it and the rest, and the one over the other."""
        inner, cross = typical[:focus, :focus].copy(), self.gram[:focus, focus:].copy()
        cross[0] *= self.layout.intercept
        inner[0, 1:] = inner[1:, 0] = inner[0, 1:] * self.layout.intercept
        return inner, cross, _solve(inner, cross)

    def _pencil(self, matrix: np.ndarray, typical: np.ndarray, where: slice, dtype: type) -> Pencil:
        # The lift covers the sample's rounding, and columns that it missed.
        lifted = _lifted(matrix, 0) + np.diag(1e-6 * np.diag(typical)[where])
        penalty, vectors = scipy.linalg.eigh(
            self.penalty.matrix(self.strengths, where), lifted, check_finite=False
        )
        gram = np.maximum(1 - penalty / np.median(self.curvature), 1e-9)
        place = self.penalty.term[where.start]
        place *= self.varies[place]
        return Pencil(vectors.astype(dtype), gram, penalty.clip(0) / self.strengths[place], place)

    def _typical(self) -> Float[np.ndarray, "weight weight"]:
        """The median neuron's Hessian, over its curvature."""
        return self.gram + self.penalty.matrix(self.strengths) / np.median(self.curvature)


def _lifted(matrix: np.ndarray, share: float) -> np.ndarray:
    """The matrix with `share` more on its diagonal, and ones there in place of zeros."""
    diagonal = np.diag(matrix)
    return matrix + np.diag(np.where(diagonal == 0, 1, share * diagonal))


def _solve(gram: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.linalg.solve(_lifted(gram, 1e-6), targets)
