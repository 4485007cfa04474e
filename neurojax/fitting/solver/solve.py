"""From a bound problem to every neuron's optimum, stage by stage."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from neurojax.core import links
from neurojax.core.objective import Loss, Objective
from neurojax.core.quasi_newton import Status
from neurojax.fitting.device import Device
from neurojax.fitting.solver.descent import DOUBTFUL, Outcome, descend
from neurojax.fitting.solver.identification import Identification, identify
from neurojax.fitting.solver.parts import Parts
from neurojax.fitting.solver.plan import FIRM, Planner, Stage
from neurojax.fitting.solver.start import Start
from neurojax.fitting.solver.steppers import OptaxStepper, QuasiNewtonStepper, Stepper
from neurojax.fitting.solver.survey import Survey, survey
from neurojax.model.families import RoundedRectifier
from neurojax.model.problem import Problem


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
    n_chunks, chunk = int(problem.design.n_chunks), problem.design.scored.shape[1]
    planner = Planner(layout, n_chunks, chunk, device, family.counts)
    n_parts = 1 if optimizer or planner.is_small else min(device.threads, planner.n_chunks)
    parts = Parts(problem, device, n_parts)
    ridge = layout.ridge() / parts.units.scale**2

    # A Gaussian likelihood divides by its residuals, which float32 may lose altogether.
    single = family.counts and not planner.is_small and optimizer is None
    dtypes: list[type] = [np.float32, float] if single else [float]
    for dtype in dtypes:
        totals = survey(parts.losses(dtype), layout, planner.surveyed_rows())
        found = identify(layout, totals, parts.units, family)
        start = Start.of(family, layout, totals, ridge, found)
        independent = all(len(columns) == 1 for columns in found.collinear)
        if dtype is float or (independent and start.suits_float32()):
            break

    if optimizer is None:
        stages = planner.stages(
            dtype, weak=np.append(False, (ridge < FIRM)[1:] & found.independent[1:])
        )
        stages = planner.round_corners(stages) if family.nonlinearity == links.rectified else stages
    else:
        stages = [planner.stage_for_optimizer()]
    unobserved, silent = totals.n_bins == 0, totals.sum_of_squares == 0
    idle = unobserved | (silent & layout.intercept & family.counts)
    status = np.where(idle, Status.CONVERGED, Status.RUNNING)
    outcome = Outcome(start.weights, status, np.zeros_like(status))
    ridges = np.broadcast_to(ridge, found.free.shape)
    objectives = Objective(family, ridges, found.free, totals.n_bins, totals.sum_of_squares)
    for stage in stages:
        last = stage is stages[-1]
        if max_passes is not None:
            left = max_passes - outcome.passes.max()
            stage = replace(stage, passes=left if last else min(stage.passes, left))
        _run(stage, last, parts, objectives, start, optimizer, outcome)

    reasons = [
        unobserved,
        silent,
        outcome.status == Status.CONVERGED,
        outcome.status == Status.STALLED,
    ]
    words = np.select(reasons, ["unobserved", "silent", "converged", "stalled"], "pass limit")
    weights = found.centred(parts.units.to_user(outcome.weights))
    return Solution(weights, words, outcome.passes, totals, found)


def _run(
    stage: Stage,
    last: bool,
    parts: Parts,
    objectives: Objective,
    start: Start,
    optimizer: Any,
    outcome: Outcome,
) -> None:
    """Take the unfinished neurons through a stage."""
    waiting = (outcome.status == DOUBTFUL) & (not stage.takes_doubtful)
    neurons = np.flatnonzero((outcome.status != Status.CONVERGED) & ~waiting)
    if not neurons.size or stage.passes < 1:
        return
    losses = parts.losses(stage.dtype, stage.widens)
    if stage.rounding:
        losses = [Loss(loss.design, RoundedRectifier(width=stage.rounding)) for loss in losses]
    stepper: Stepper
    if optimizer is None:
        shared = start.shared_metric(stage.focus, stage.dtype)
        noise = 1e-6 if stage.dtype is np.float32 else 1e-13
        stepper = QuasiNewtonStepper(shared, noise, stage.caution, stage.memory)
    else:
        stepper = OptaxStepper(optimizer, losses[0])
    descend(losses, objectives, stepper, stage, neurons, outcome)
    if stage.widens:  # weights this large magnify the rounding of the stored columns
        largest = np.abs(outcome.weights * objectives.free)[neurons].max(axis=1)
        outcome.status[neurons[largest > 1e5]] = DOUBTFUL
    if stage.rounding and not last:
        outcome.status[neurons] = DOUBTFUL
