"""Combinations of weights with no finite estimate, found where a fit has ended flat.

Along such a direction the fit has pushed every bin that it touches to certainty, so next to no
curvature is left, although the columns themselves are far from dependent.
"""

import numpy as np
from jaxtyping import Bool, Float

_LEFT = 3e-3  # the curvature, for a step of one in the weight that moves most
_SILENCED = 0.01  # the curvature a bin, against that at the neuron's mean rate
_INVOLVED = 0.02  # a weight's movement, against the greatest


def receding(
    hessian: Float[np.ndarray, "focus focus"],
    uncertain: Float[np.ndarray, "focus focus"],
    gram: Float[np.ndarray, "focus focus"],
    candidates: Bool[np.ndarray, " weight"],
    typical: float,
) -> Float[np.ndarray, "direction weight"]:
    """The directions, among the `candidates`.

    They are zero in every bin of the Gram matrix `uncertain`, but not of `gram`, which has all the
    bins. `typical` is a bin's curvature at the mean rate.
    """
    which = np.flatnonzero(candidates[: len(gram)] & (np.diag(gram) > 0))
    hessian, uncertain, gram = (m[np.ix_(which, which)] for m in (hessian, uncertain, gram))
    norms = np.sqrt(np.diag(gram))
    values, vectors = np.linalg.eigh(gram / norms / norms[:, None])
    whitener = vectors[:, values > 1e-10] / np.sqrt(values[values > 1e-10]) / norms[:, None]
    values, vectors = np.linalg.eigh(whitener.T @ uncertain @ whitener)
    whitener = whitener @ vectors[:, values < 1e-11]
    per_bin, axes = np.linalg.eigh(whitener.T @ hessian @ whitener)
    steps = (whitener @ axes).T
    longest = np.abs(steps).max(axis=1, initial=0)
    found = (per_bin < _SILENCED * typical) & (per_bin < _LEFT * longest**2)
    steps = steps[found] / longest[found, None]
    directions = np.zeros((len(steps), len(candidates)))
    directions[:, which] = steps * (np.abs(steps) > _INVOLVED)
    return directions
