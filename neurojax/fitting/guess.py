"""An earlier fit as the start of another."""

import numpy as np
from jaxtyping import Float

from neurojax.data.recording import Recording
from neurojax.fitting.result import Fit
from neurojax.messages import listing
from neurojax.model.layout import Layout


def guess_from(start: Fit, rec: Recording, layout: Layout) -> Float[np.ndarray, "neuron weight"]:
    """An earlier fit's weights, in this layout; NaN where it has none to offer."""
    if not isinstance(start, Fit):
        raise TypeError(f"start must be an earlier Fit; got {type(start).__name__}.")
    places = {unit: i for i, unit in enumerate(start.unit_ids)}
    rows = np.array([places.get(unit, -1) for unit in rec.unit_ids])
    known = np.where(start.solution.identification.unbounded, np.nan, start.solution.weights)
    known[start.solution.idle] = np.nan
    known = np.pad(known, ((0, 1), (0, 0)), constant_values=np.nan)[rows]
    guess, before = np.full((len(rows), layout.size), np.nan), start.layout
    guess[:, 0] = known[:, 0]
    for term in (term for term in layout.weighted if term.name in before.slices):
        weights = known[:, before.slices[term.name]].reshape(-1, *before[term.name].shape)
        if term.role == before[term.name].role == "coupling":
            weights = np.where(rows[:, None] < 0, np.nan, weights[..., rows, :])
        if weights.shape[1:] == term.shape:
            guess[:, layout.slices[term.name]] = weights.reshape(len(rows), -1)
    if np.isnan(guess).all():
        raise ValueError(
            f"start has fitted none of these units. Its ids are {listing(start.unit_ids)}, and the "
            f"recording's {listing(rec.unit_ids)}."
        )
    return guess
