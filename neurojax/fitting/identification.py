"""Which weights the data determine: dependent columns, and weights with no finite estimate."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from neurojax.fitting.survey import Survey, unpenalized_shared, watches_own
from neurojax.model.features import Timed
from neurojax.model.layout import Layout
from neurojax.model.streaming import Standardization

_DEPENDENT = 1e-13  # the share of a column's sum of squares that earlier columns leave unexplained


@dataclass(frozen=True)
class Identification:
    """What is left to estimate. A penalized weight always is.

    Attributes:
        free: The weights that the solver moves.
        partitions: Directions, in the user's units, in which the model is flat by construction:
            splines or dummies that sum to the intercept.
        collinear: The flat indices of each other set of dependent columns. The last is held at 0.
        limits: The sign of the infinity that a weight tends to, because its column has one sign
            and is zero at every spike; otherwise 0.
    """

    free: Bool[np.ndarray, "neuron weight"]
    partitions: Float[np.ndarray, "direction weight"]
    collinear: list[list[int]]
    limits: Int[np.ndarray, "neuron weight"]

    @property
    def unbounded(self) -> Bool[np.ndarray, "neuron weight"]:
        """The weights with no finite estimate."""
        return self.limits != 0

    def centred(
        self, weights: Float[np.ndarray, "neuron weight"]
    ) -> Float[np.ndarray, "neuron weight"]:
        """The same model, with the finite weights of each partition summing to zero."""
        counted = ~self.unbounded
        counted[:, 0] = False
        constraints = self.partitions * counted[:, None]
        shifts = np.linalg.pinv(constraints @ self.partitions.T) @ (
            constraints @ weights[..., None]
        )
        return weights - shifts[..., 0] @ self.partitions


def identify(
    layout: Layout, totals: Survey, units: Standardization, log_like: bool
) -> Identification:
    """Read the survey. `log_like` says that the mean reaches zero only in the limit."""
    shared, own = unpenalized_shared(layout), np.arange(1, 1 + layout.n_own * watches_own(layout))
    watched, unpenalized = np.r_[own, shared], layout.ridge() == 0
    free, limits = layout.free(), np.zeros((layout.n_neurons, layout.size), dtype=np.int8)
    one_sign = np.abs(totals.signed) > (1 - 1e-5) * totals.absolute
    limits[:, watched] = -np.sign(totals.signed) * (log_like & one_sign & (totals.at_spikes == 0))
    limits *= free & unpenalized
    free[:, watched] &= totals.absolute > 0

    skip = int(not layout.intercept)
    relations = _relations(totals.exact_gram[skip:, skip:], np.r_[0, shared][skip:], layout.size)
    relations += _own_relations(layout)
    indicator = np.zeros(layout.size, dtype=bool)
    indicator[0] = True
    indicator[shared] = np.isclose(  # sum(x²) = sum(x): zeros and ones
        np.diag(totals.exact_gram)[1:] * units.scale[shared], totals.exact_gram[0, 1:], 1e-6, 0
    )
    for term in layout.shared:
        indicator[layout.slices[term.name]] |= term.feature.sums_to_one and term.bounded

    partitions, collinear = [], []
    for held, relation in relations:
        free[:, held] = False
        relation = relation / units.scale
        relation[0] -= relation @ units.centre
        relation /= relation[held]
        involved = np.flatnonzero(np.abs(relation * units.scale) > 1e-5 * units.scale[held])
        ones = np.allclose(np.abs(relation[involved]), 1, atol=1e-3)
        if len(involved) > 2 and ones and indicator[involved].all():
            partitions.append(np.round(relation))
        else:
            collinear.append(involved.tolist())
    return Identification(free, np.reshape(partitions, (-1, layout.size)), collinear, limits)


def _own_relations(layout: Layout) -> list[tuple[int, np.ndarray]]:
    """A neuron's own columns depend on one another where their kernels do."""
    terms = [term for term in layout.with_role("own") if not term.ridge and term.by is None]
    kernels = [term.feature.kernel for term in terms if isinstance(term.feature, Timed)]
    if not kernels:
        return []
    longest = max(map(len, kernels))
    joined = np.hstack([np.pad(kernel, ((0, longest - len(kernel)), (0, 0))) for kernel in kernels])
    return _relations(
        joined.T @ joined, np.r_[tuple(layout.slices[term.name] for term in terms)], layout.size
    )


def _relations(
    gram: Float[np.ndarray, "column column"], where: Int[np.ndarray, " column"], size: int
) -> list[tuple[int, Float[np.ndarray, " weight"]]]:
    """Each column that earlier ones explain, with the combination of them that is zero.

    This is Gram-Schmidt in order, so that the later of two equal columns is the one set aside.
    """
    norms = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1))
    unit, orthonormal, relations = gram / norms / norms[:, None], np.zeros_like(gram), []
    for j in range(len(gram)):
        earlier = orthonormal[:j, :j]
        shares = earlier @ unit[:j, j]
        residual, combination = unit[j, j] - shares @ shares, np.append(-shares @ earlier, 1)
        if residual > _DEPENDENT * (combination @ combination):
            orthonormal[j, : j + 1] = combination / np.sqrt(residual)
        else:
            relation = np.zeros(size)
            relation[where[: j + 1]] = combination / norms[: j + 1]
            relations.append((int(where[j]), relation))
    return relations
