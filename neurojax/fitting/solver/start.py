"""Where a fit starts: its weights, and the strengths that are yet to be chosen."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from neurojax.fitting.solver.constant import best_constant, partition_weights
from neurojax.fitting.solver.identification import Identification
from neurojax.fitting.solver.shared import Population
from neurojax.fitting.solver.survey import Survey, widest_partition
from neurojax.model.families import Family
from neurojax.model.layout import Layout
from neurojax.model.streaming import Standardization

# The variance that coupling usually adds to the predictor. Held-out scores peak at 0.04 to 0.3 in
# cortex and across a probe; a value at the low end costs independent neurons least.
_COUPLING_VARIANCE = 0.05


def starting_weights(
    family: Family, population: Population, totals: Survey, found: Identification
) -> Float[np.ndarray, "neuron weight"]:
    """Each neuron's best constant predictor, plus a rough tuning curve."""
    layout, penalty = population.layout, population.penalty
    weights = best_constant(family, totals)[0][:, None] * population.constant()
    if (part := widest_partition(layout)).size and family.counts and layout.intercept:
        shares = totals.sampled_gram[0, part - layout.n_own] / max(totals.sampled_gram[0, 0], 1)
        ridge = penalty.matrix(population.strengths, np.s_[part[0] : part[0] + 1]).item()
        rough = partition_weights(family, totals, shares, 0.3 + ridge)
        # A weight that is held at zero passes its value to the intercept.
        held = ~found.free[:, part] & ~found.unbounded[:, part]
        level = np.sum(rough * held, axis=1) / np.maximum(held.sum(axis=1), 1)
        weights[:, 0] += level
        weights[:, part] += rough - level[:, None]
    return (weights + layout.initial()) * found.free + found.limits


def from_guess(
    guess: Float[np.ndarray, "neuron weight"],
    plain: Float[np.ndarray, "neuron weight"],
    found: Identification,
    units: Standardization,
) -> Float[np.ndarray, "neuron weight"]:
    """A guess in the user's units as a start, with the `plain` one where it has none."""
    weights = np.where(np.isnan(guess), units.to_user(plain), guess)
    if len(found.partitions):  # the same model, with the weight that is held at zero
        weights = found.shifted(weights, found.seen & ~found.free & (found.limits == 0))
    return np.where(found.free, units.from_user(weights), plain)


class Yardsticks(NamedTuple):
    """Strengths that depend on the design and the mean response, but not on what links them.

    An effect is measured on the link's scale for counts, and otherwise against the response's own
    deviation. So both are free of the user's units.

    Attributes:
        unit: The ridge that leaves a weight about unit effect.
        usual: What a term most often needs.
    """

    unit: Float[np.ndarray, "neuron term"]
    usual: Float[np.ndarray, "neuron term"]

    @classmethod
    def of(
        cls,
        family: Family,
        layout: Layout,
        totals: Survey,
        gram: Float[np.ndarray, "weight weight"],
        scale: Float[np.ndarray, " weight"],
    ) -> "Yardsticks":
        """`gram` is in the solver's units, which are the user's times `scale`."""
        unit, usual = np.ones((2, *layout.strengths().shape))
        variances = np.diag(gram) - gram[0] ** 2
        per_bin = 1 if family.counts else best_constant(family, totals)[1] / totals.n_bins.clip(1)
        for term in layout.weighted:
            where, place = layout.slices[term.name], layout.place(term.name)
            if term.role == "shared":
                unit[:, place] = per_bin * np.mean(scale[where] ** 2)
            usual[:, place] = unit[:, place]
            if term.role == "coupling" and (total := variances[where].sum()) > 0:
                unit[:, place] = 1 if family.counts else per_bin * total / term.size
                usual[:, place] = np.maximum(per_bin * total / _COUPLING_VARIANCE, unit[:, place])
        return cls(unit, usual)

    def starting(self, layout: Layout) -> Float[np.ndarray, "neuron term"]:
        """The user's strengths, and the usual ones where the evidence is to choose."""
        chosen = [False, *(term.by_evidence for term in layout.weighted)]
        return np.where(chosen, self.usual, layout.strengths())
