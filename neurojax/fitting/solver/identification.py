"""Which weights the data determine: dependent columns, and weights with no finite estimate."""

from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Bool, Float, Int

from neurojax.fitting.solver.constant import can_be_silenced
from neurojax.fitting.solver.survey import Survey, unpenalized_shared, watches_own
from neurojax.model.families import Family
from neurojax.model.features import Timed
from neurojax.model.layout import Layout
from neurojax.model.streaming import Standardization

_DEPENDENT = 1e-13  # the share of a column's sum of squares that earlier columns leave unexplained
_SILENCING = 30.0  # a predictor so much lower leaves no spike expected in any recording


@dataclass(frozen=True)
class Identification:
    """What is left to estimate. A penalized weight always is.

    Attributes:
        free: The weights that the solver moves.
        seen: The weights that the model has, and whose columns are not zero, or are penalized.
        independent: The columns that are not zero, nor combinations of earlier ones.
        limits: Where a weight has no finite estimate, since its column has one sign and is zero at
            every spike, a value that silences every bin under it. Zero elsewhere.
        n_parameters: The number of independent weights, the unbounded ones included.
        partitions: Directions, in the user's units, in which the model is flat by construction:
            splines or dummies that sum to the intercept.
        collinear: The flat indices of each other set of dependent columns. The last is held at 0.
        relations: For each of those sets, the direction in which the model is flat.
        receding: By neuron, the combinations of weights that have no finite estimate.
    """

    free: Bool[np.ndarray, "neuron weight"]
    seen: Bool[np.ndarray, "neuron weight"]
    independent: Bool[np.ndarray, " weight"]
    limits: Float[np.ndarray, "neuron weight"]
    n_parameters: Int[np.ndarray, " neuron"]
    partitions: Float[np.ndarray, "direction weight"]
    collinear: list[list[int]]
    relations: Float[np.ndarray, "direction weight"]
    receding: dict[int, Float[np.ndarray, "direction weight"]] = field(default_factory=dict)

    @property
    def unbounded(self) -> Bool[np.ndarray, "neuron weight"]:
        """The weights with no finite estimate."""
        unbounded = self.limits != 0
        for neuron, directions in self.receding.items():
            unbounded[neuron] |= directions.any(axis=0)
        return unbounded

    def with_receding(
        self, receding: dict[int, np.ndarray], units: Standardization
    ) -> "Identification":
        """With directions that the solver found, in its own units."""
        return replace(self, receding={n: units.to_user(d) for n, d in receding.items()})

    def centred(
        self, weights: Float[np.ndarray, "row weight"], neuron: int | None = None
    ) -> Float[np.ndarray, "row weight"]:
        """The same model, with the finite weights of each partition summing to zero.

        The rows are the neurons', or else all one `neuron`'s.
        """
        if not len(self.partitions):
            return weights
        counted = ~self.unbounded[np.s_[:] if neuron is None else [neuron]]
        counted[:, 0] = False
        return self.shifted(weights, counted)

    def shifted(
        self, weights: Float[np.ndarray, "row weight"], counted: Bool[np.ndarray, "#row weight"]
    ) -> Float[np.ndarray, "row weight"]:
        """The same model, with the `counted` weights of each partition summing to zero."""
        constraints = self.partitions * counted[:, None]
        shifts = np.linalg.pinv(constraints @ self.partitions.T) @ (
            constraints @ weights[..., None]
        )
        return weights - shifts[..., 0] @ self.partitions


def identify(
    layout: Layout,
    totals: Survey,
    units: Standardization,
    family: Family,
    used: Bool[np.ndarray, " weight"] | None = None,
) -> Identification:
    """Read the survey, for a model of the `used` weights; by default, all."""
    used = np.ones(layout.size, dtype=bool) if used is None else used
    penalized = layout.where(lambda term: term.penalty is not None)
    shared, own = unpenalized_shared(layout), np.arange(1, 1 + layout.n_own * watches_own(layout))
    watched, free = np.r_[own, shared], layout.free() & used
    free[:, watched] &= (totals.absolute > 0) | penalized[watched]
    seen = free.copy()
    limits, evidence = np.zeros((2, *free.shape))
    silenced = (np.abs(totals.signed) > (1 - 1e-5) * totals.absolute) & (totals.at_spikes < 1e-18)
    typical = totals.sum_of_squares / np.maximum(totals.response, 1)  # a count; for linear links
    far = _SILENCING * np.maximum(typical, 1)[:, None] / np.maximum(totals.smallest, 1e-12)
    limits[:, watched] = -np.sign(totals.signed) * far * silenced
    limits *= can_be_silenced(family) & free & ~penalized
    limits[(totals.response == 0) & layout.intercept] = 0  # there the intercept does it all

    held, partitions, relations = _dependencies(layout, totals, units, used)
    if totals.response.any():  # lags longer than any trial
        empty = [j for j in own if used[j] and not free[:, j].any() and j not in held]
        relations += [1.0 * (np.arange(layout.size) == j) for j in empty]
    collinear = [np.flatnonzero(relation).tolist() for relation in relations]
    independent = np.array(free.any(axis=0))
    independent[held] = False
    n_parameters = (free & independent).sum(axis=1)
    free[:, [columns[-1] for columns in collinear]] = False
    free &= limits == 0
    # Each neuron holds the best-determined weight of each partition, which keeps the rest apart.
    evidence[:, watched] = np.abs(totals.at_spikes) + 1e-9
    directions, neurons = np.tile(partitions, (len(free), 1, 1)), np.arange(len(free))
    for i in range(len(partitions)):
        candidates = evidence * free * (np.abs(directions[:, i]) > 1e-6)
        pivot, found = candidates.argmax(axis=1), candidates.any(axis=1)
        free[neurons, pivot] &= ~found
        shares = directions[neurons, :, pivot] * found[:, None]
        shares /= np.where(found, shares[:, i], 1)[:, None]
        directions -= shares[..., None] * directions[:, i, None]
    flat = np.reshape(relations, (-1, layout.size))
    return Identification(
        free, seen, independent, limits, n_parameters, partitions, collinear, flat
    )


def _dependencies(
    layout: Layout, totals: Survey, units: Standardization, used: Bool[np.ndarray, " weight"]
) -> tuple[list[int], Float[np.ndarray, "direction weight"], list[np.ndarray]]:
    """The dependent columns; and their relations, sorted into partitions and accidents."""
    shared, gram = unpenalized_shared(layout), totals.exact_gram
    columns, quadratic = np.r_[0, shared], layout.penalty().in_units(units.scale).quadratic
    held = gram
    if quadratic.ndim == 2:  # a direction is flat only if no roughness penalty bends it
        held = gram + np.diag(gram).mean() * quadratic[np.ix_(columns, columns)] / quadratic.max()
    fitted = np.append(layout.intercept, used[shared])
    relations = _relations(held, columns, fitted, layout.size) + _own_relations(layout, used)
    indicator = np.arange(layout.size) == 0
    # Zeros and ones have sum(x²) = sum(x).
    indicator[shared] = np.isclose(np.diag(gram)[1:] * units.scale[shared], gram[0, 1:], 1e-6, 0)
    for term in layout.shared:
        indicator[layout.slices[term.name]] |= term.feature.sums_to_one and term.bounded

    partitions, collinear = [], []
    for held, standardized in relations:
        relation = units.to_user(standardized)
        relation /= relation[held]
        involved = np.flatnonzero(np.abs(relation * units.scale) > 1e-5 * units.scale[held])
        ones = np.allclose(np.abs(relation[involved]), 1, atol=1e-3)
        if len(involved) > 2 and ones and indicator[involved].all():
            partitions.append(np.round(relation))
        else:
            collinear.append(relation * np.isin(np.arange(layout.size), involved))
    return [held for held, _ in relations], np.reshape(partitions, (-1, layout.size)), collinear


def _own_relations(layout: Layout, used: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """A neuron's own columns depend on one another where their kernels do."""
    terms = [term for term in layout.with_role("own") if not term.penalty and term.by is None]
    kernels = [term.feature.kernel for term in terms if isinstance(term.feature, Timed)]
    if not kernels:
        return []
    longest = max(map(len, kernels))
    joined = np.hstack([np.pad(kernel, ((0, longest - len(kernel)), (0, 0))) for kernel in kernels])
    columns = np.r_[tuple(layout.slices[term.name] for term in terms)]
    return _relations(joined.T @ joined, columns, used[columns], layout.size)


def _relations(
    gram: Float[np.ndarray, "column column"],
    where: Int[np.ndarray, " column"],
    used: Bool[np.ndarray, " column"],
    size: int,
) -> list[tuple[int, Float[np.ndarray, " weight"]]]:
    """Each column that earlier ones explain, with the combination of them that is zero.

    This is Gram-Schmidt in order, so that the later of two equal columns is the one set aside.
    """
    gram, where = gram[np.ix_(used, used)], where[used]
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
