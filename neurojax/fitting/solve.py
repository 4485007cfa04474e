"""From a bound problem to every neuron's optimum, stage by stage."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from neurojax.core import links
from neurojax.core.curvature import ExactGram
from neurojax.core.design import Design, store
from neurojax.core.objective import Objective
from neurojax.core.quasi_newton import Status
from neurojax.fitting.descent import Outcome, descend
from neurojax.fitting.device import Device, compiled
from neurojax.fitting.identification import Identification, identify, unpenalized_shared
from neurojax.fitting.plan import Planner
from neurojax.fitting.start import Start
from neurojax.fitting.steppers import OptaxStepper, QuasiNewtonStepper, Stepper
from neurojax.fitting.survey import Survey, standardize, survey
from neurojax.model.problem import Problem
from neurojax.model.streaming import StreamedDesign

_store = compiled(store)
_WORDS = {Status.RUNNING: "pass limit", Status.CONVERGED: "converged", Status.STALLED: "stalled"}


@dataclass(frozen=True)
class Solution:
    """The weights, in the user's units, and how they were reached."""

    weights: Float[np.ndarray, "neuron weight"]
    status: np.ndarray
    passes: Int[np.ndarray, " neuron"]
    totals: Survey
    identification: Identification


def solve(problem: Problem, device: Device, optimizer: Any, max_passes: int | None) -> Solution:
    """Minimize each neuron's objective. Call it under `exact_arithmetic`."""
    family, layout = problem.family, problem.design.layout
    planner = Planner(layout, int(problem.design.n_chunks), problem.design.scored.shape[1], device)
    streamed = jax.device_put(problem.design)  # the spikes go to the device once
    units = standardize(streamed)
    streamed = replace(streamed, standardization=jax.device_put(units))
    ridge = layout.ridge() / units.scale**2

    # A Gaussian likelihood divides by its residuals, which float32 may lose altogether.
    single = family.counts and not planner.is_small and optimizer is None
    for dtype in (np.float32, np.float64) if single else (np.float64,):
        design = None  # the last one's memory is free before the next is made
        design = _materialize(streamed, dtype, device)
        watched = unpenalized_shared(layout) - 1 - layout.n_own
        rows = planner.rows_per_chunk(max(20 * layout.size, 4096))
        totals, constant = jax.device_get(survey(design, family, watched, rows))
        log_like = family.counts and family.nonlinearity != links.rectified
        found = identify(layout, totals, units, log_like)
        start = Start.of(totals, constant, ridge, found.free.any(axis=0))
        exactly_known = all(len(columns) == 1 for columns in found.collinear)
        if dtype is np.float64 or (exactly_known and start.suits_float32(layout.intercept)):
            break

    silent = totals.sum_of_squares == 0
    idle = (totals.n_bins == 0) | (silent & layout.intercept & family.counts)
    status = np.where(idle, Status.CONVERGED, Status.RUNNING)
    weights = start.weights(layout.intercept) * found.free
    outcome = Outcome(weights, start.diagonals(), status, np.zeros_like(status))
    constants = jax.device_put((ridge, found.free, totals.n_bins, totals.sum_of_squares))
    for stage in planner.stages(own_solver=optimizer is None):
        if max_passes is not None:
            left = max_passes - outcome.passes.max()
            stage = replace(stage, passes=left if optimizer else min(stage.passes, left))
        neurons = np.flatnonzero(outcome.status != Status.CONVERGED)
        if not neurons.size or stage.passes < 1:
            break
        if isinstance(stage.gram, ExactGram) and dtype is np.float32:
            design, dtype = None, np.float64
            design = _materialize(streamed, dtype, device)
        focus = 1 + layout.n_own + stage.gram.n_shared
        stepper: Stepper = OptaxStepper(optimizer, stage.tolerance)
        if optimizer is None:
            shared = start.shared_metric(focus, layout.intercept) if focus < layout.size else None
            noise = 1e-6 if dtype is np.float32 else 1e-13
            stepper = QuasiNewtonStepper(
                shared, stage.tolerance, noise, stage.patience, stage.memory
            )
        assert design is not None
        objective = Objective(design, family, *constants)
        descend(objective, jax.device_put(stepper), stage, neurons, focus, outcome)
        del objective

    weights = outcome.weights / units.scale
    weights[:, 0] -= weights @ units.centre
    words = np.array([_WORDS[status] for status in Status])[outcome.status]
    words = np.where(totals.n_bins == 0, "unobserved", np.where(silent, "silent", words))
    return Solution(found.centred(weights), words, outcome.passes, totals, found)


def _materialize(streamed: StreamedDesign, dtype: Any, device: Device) -> Design:
    """The design in one floating type: stored, if that leaves room to work, or else streamed."""
    precision = device.precision if dtype is np.float32 else "highest"
    design = replace(streamed, dtype=dtype, precision=precision)
    layout = design.layout
    numbers = layout.n_shared + layout.n_neurons * (
        layout.n_own + (0.25 if design.small_counts else 1)
    )
    size = design.scored.size * numbers * np.dtype(dtype).itemsize
    return _store(design) if size <= 0.6 * device.memory else design
