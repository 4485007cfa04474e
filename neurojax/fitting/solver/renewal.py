"""What the solver does differently for a renewal family: its survey, and where it starts."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from neurojax.fitting.solver import stationary
from neurojax.fitting.solver.identification import Identification
from neurojax.fitting.solver.survey import Survey
from neurojax.model.problem import Problem
from neurojax.model.segments import Intervals

_PENALIZED = 30  # the most penalized weights that count against a neuron's intervals


def intervals_of(problem: Problem, held_out: int = -1) -> Intervals:
    """Every neuron's, in the bins that are not held out."""
    n, segments = problem.layout.n_neurons, problem.segments
    assert segments is not None
    return segments.intervals((held_out + 1) * n, (held_out + 2) * n)


def survey_of_constant(problem: Problem, fold: int | None) -> Survey:
    """With no terms, the intervals tell all that a pass over the bins would."""

    def totals(intervals: Intervals) -> np.ndarray:
        return np.array([intervals.duration().round(), intervals.n_spikes()])

    without = 0 if fold is None else totals(intervals_of(problem, fold))
    n_bins, n_spikes = totals(intervals_of(problem)) - without
    none, gram = np.empty((len(n_bins), 0)), np.zeros((problem.layout.size,) * 2)
    gram[0, 0], zeros = n_bins.max(), 0 * n_bins
    sums = n_bins, n_spikes, n_spikes, zeros, n_bins
    return Survey(*sums, none, none, none, none, none, zeros, gram, gram[:1, :1])


def begin(
    problem: Problem, held_out: int, found: Identification, weights: np.ndarray, warm: np.ndarray
) -> tuple[Identification, Float[np.ndarray, "neuron weight"], Bool[np.ndarray, " neuron"]]:
    """The shape starts at its value for a constant rate, unless the weights are `warm`. Also
    returns who is then at the optimum.

    The shape stays there if the weights could make all the intervals equal in rescaled time, since
    the likelihood then has no maximum.
    """
    layout, family = problem.layout, problem.family
    settles = layout.constant and layout.intercept
    if not (settles or layout.shape.any()):
        return found, weights, np.zeros(len(weights), dtype=bool)
    law: Any = family.interval_law  # type: ignore[attr-defined]
    estimate = stationary.by_likelihood(law, intervals_of(problem, held_out), rough=not settles)
    penalized = layout.where(lambda term: term.penalty is not None)
    n_weights = (found.free & ~penalized).sum(axis=1) + min(penalized.sum(), _PENALIZED)
    held = layout.shape & ~(estimate.shaped & (estimate.n_intervals > n_weights))[:, None]
    weights = np.where(
        layout.shape & (held | ~warm[:, None]), np.exp(estimate.logs[:, 1:]), weights
    )
    if settles:
        weights[estimate.active, 0] = -estimate.logs[estimate.active, 0]
    n_parameters = found.n_parameters - held.sum(axis=1)
    found = replace(found, free=found.free & ~held, n_parameters=n_parameters)
    return found, weights, estimate.converged & settles
