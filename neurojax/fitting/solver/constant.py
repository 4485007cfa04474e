"""Each neuron's best constant predictor, and a rough tuning curve, from a table of the link."""

from functools import lru_cache, partial

import jax
import numpy as np
from jaxtyping import Array, Float

from neurojax.core import links
from neurojax.fitting.device import compiled
from neurojax.fitting.solver.survey import Survey
from neurojax.model.families import Family, Renewal
from neurojax.model.modules import LearnedLink

_GRID = np.r_[np.geomspace(1e12, 1e-9, 4000), -np.geomspace(1e-9, 1e12, 4000)]  # of predictors


def best_constant(
    family: Family, totals: Survey
) -> tuple[Float[np.ndarray, " neuron"], Float[np.ndarray, " neuron"]]:
    """The predictor, to about a percent, and the curvature there summed over the bins."""
    n_bins = totals.n_bins.clip(min=1)
    output, extra = family.constant(totals.response, totals.sum_of_squares, n_bins, totals.attempts)
    outputs, predictors, curvatures = _tabulate(family)
    if not family.counts:  # a mean at the end of the link's range is where its slope vanishes
        margin = 0.1 * np.sqrt(totals.sum_of_squares / n_bins)
        output = output.clip(outputs[0] + margin, outputs[-1] - margin)
    nearest = np.interp(output, outputs, np.arange(len(outputs))).round().astype(int)
    curvature = np.maximum(curvatures[nearest] * totals.attempts, 1e-6) / family.noise(extra)
    # Where the rate can reach zero, no bin may start there.
    offset = (
        totals.least_offset if family.nonlinearity == links.rectified else totals.offset / n_bins
    )
    level = predictors[nearest] - offset
    return level, curvature


def partition_weights(
    family: Family, totals: Survey, shares: Float[np.ndarray, " partition"], prior: float
) -> Float[np.ndarray, "neuron partition"]:
    """Weights that give each spline or indicator the mean rate under it, shrunk by `prior` spikes.

    `shares` is each one's mean over the bins. A sharply tuned cell gains several steps.
    """
    outputs, predictors, _ = _tabulate(family)
    mean = family.constant(totals.response, 0, totals.n_bins, totals.attempts)[0][:, None]
    ratios = (totals.in_partition + prior) / (totals.response[:, None] * shares + prior)
    local = np.minimum(mean * ratios, (mean + outputs[-1]) / 2)
    return np.interp(local, outputs, predictors) - np.interp(mean, outputs, predictors)


def can_be_silenced(family: Family) -> bool:
    """Whether the family is of counts, and its mean vanishes for any predictor far below zero."""
    if isinstance(family, Renewal):  # other laws may prefer some rate where no spike falls
        return family.law == "exponential"
    return family.counts and bool((_on_grid(family)[0][_GRID < -25] < 1e-10).all())


@lru_cache(maxsize=32)
def _on_grid(family: Family) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(family.link, LearnedLink):
        family = family.with_link(family.link.__call__)
    return jax.device_get(_output_and_curvature(family, _GRID))


@lru_cache(maxsize=32)
def _tabulate(family: Family) -> Float[np.ndarray, "3 point"]:
    """The link's outputs, rising; their predictors; and the curvature there, for one attempt.

    A user's link comes with no inverse. Of two predictors with one output, the greater is kept.
    """
    outputs, curvatures = _on_grid(family)
    table = np.stack([outputs, _GRID, curvatures])
    table = table[:, np.isfinite(table).all(axis=0)]
    return table[:, np.unique(table[0], return_index=True)[1]]


@compiled
@partial(jax.vmap, in_axes=(None, 0))
def _output_and_curvature(family: Family, predictor: Array) -> tuple[Array, Array]:
    output = family.nonlinearity.mean(predictor)
    return output, -jax.grad(jax.grad(family.kernel))(predictor, output, 1.0)
