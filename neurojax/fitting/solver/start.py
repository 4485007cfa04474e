"""Where a fit starts: its weights, and the strengths that are yet to be chosen."""

import numpy as np
from jaxtyping import Float

from neurojax.fitting.solver.constant import best_constant, partition_weights
from neurojax.fitting.solver.identification import Identification
from neurojax.fitting.solver.shared import Population
from neurojax.fitting.solver.survey import Survey, widest_partition
from neurojax.fitting.solver.tuning import by_evidence
from neurojax.model.families import Family
from neurojax.model.layout import Layout

_COUPLING = 30.0  # against the unit strength; most pairs are not coupled at all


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
    return weights * found.free + found.limits


def unit_strengths(
    family: Family,
    layout: Layout,
    totals: Survey,
    gram: Float[np.ndarray, "weight weight"],
    scale: Float[np.ndarray, " weight"],
) -> Float[np.ndarray, "neuron term"]:
    """The ridge that leaves a weight about unit effect, whatever the user's units.

    For counts that is on the link's scale, and otherwise against the response's own deviation.
    """
    unit = np.ones_like(layout.strengths())
    per_bin = 1 if family.counts else best_constant(family, totals)[1] / totals.n_bins.clip(1)
    for term in layout.weighted:
        where, place = layout.slices[term.name], layout.place(term.name)
        if term.role == "shared":
            unit[:, place] = per_bin * np.mean(scale[where] ** 2)
        elif term.role == "coupling" and not family.counts:
            unit[:, place] = per_bin * (np.mean(np.diag(gram)[where] - gram[0, where] ** 2) or 1)
    return np.abs(unit)


def starting_strengths(
    layout: Layout, unit: Float[np.ndarray, "neuron term"]
) -> Float[np.ndarray, "neuron term"]:
    """The strengths that the user gave, and a first guess at the others."""
    strengths = layout.strengths()
    for term in filter(by_evidence, layout.weighted):
        place = layout.place(term.name)
        strengths[:, place] = unit[:, place] * (_COUPLING if term.role == "coupling" else 1)
    return strengths
