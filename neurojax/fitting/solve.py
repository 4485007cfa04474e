"""From a bound problem to every neuron's optimum, stage by stage."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from neurojax.core import links
from neurojax.core.design import Part, Widened, store
from neurojax.core.objective import Loss, Objective
from neurojax.core.quasi_newton import Status
from neurojax.fitting.descent import DOUBTFUL, Outcome, descend
from neurojax.fitting.device import Device, compiled, for_each
from neurojax.fitting.identification import Identification, identify
from neurojax.fitting.plan import FIRM, Planner, Stage
from neurojax.fitting.start import Start
from neurojax.fitting.steppers import OptaxStepper, QuasiNewtonStepper, Stepper
from neurojax.fitting.survey import Survey, survey
from neurojax.fitting.units import standardize
from neurojax.model.families import RoundedRectifier
from neurojax.model.problem import Problem
from neurojax.model.streaming import StreamedDesign

_WORDS = {Status.CONVERGED: "converged", Status.STALLED: "stalled"}
_store = compiled(store, static_argnums=1)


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
    losses: list[Loss] = []
    n_parts = 1 if optimizer or planner.is_small else min(device.threads, planner.n_chunks)

    def materialize(dtype: type) -> None:
        losses.clear()  # one design at a time is in memory
        parts = _materialize(streamed, dtype, device, n_parts)
        losses.extend(Loss(part, family) for part in parts)

    # A Gaussian likelihood divides by its residuals, which float32 may lose altogether.
    single = family.counts and not planner.is_small and optimizer is None
    dtypes: list[type] = [np.float32, float] if single else [float]
    for dtype in dtypes:
        materialize(dtype)
        totals = survey(losses, layout, planner.surveyed_rows())
        found = identify(layout, totals, units, family)
        start = Start.of(family, layout, totals, ridge, found)
        independent = all(len(columns) == 1 for columns in found.collinear)
        if dtype is float or (independent and start.suits_float32()):
            break

    silent = totals.sum_of_squares == 0
    idle = (totals.n_bins == 0) | (silent & layout.intercept & family.counts)
    status = np.where(idle, Status.CONVERGED, Status.RUNNING)
    outcome = Outcome(start.weights, status, np.zeros_like(status))
    ridges = np.broadcast_to(ridge, found.free.shape)
    objectives = Objective(family, ridges, found.free, totals.n_bins, totals.sum_of_squares)
    weak = (ridge < FIRM) & found.independent & (np.arange(layout.size) > 0)
    stages = planner.stages(dtype, weak) if optimizer is None else [planner.stage_for_optimizer()]
    if optimizer is None and family.nonlinearity == links.rectified:
        stages = planner.round_corners(stages)
    for stage in stages:
        if max_passes is not None:
            left = max_passes - outcome.passes.max()
            stage = replace(stage, passes=left if stage is stages[-1] else min(stage.passes, left))
        waiting = (outcome.status == DOUBTFUL) & (not stage.takes_doubtful)
        neurons = np.flatnonzero((outcome.status != Status.CONVERGED) & ~waiting)
        if not neurons.size or stage.passes < 1:
            continue
        widened = stage.widens and dtype is not float
        if stage.dtype is not dtype and not widened:
            materialize(dtype := stage.dtype)
        likelihood = RoundedRectifier(width=stage.rounding) if stage.rounding else family
        parts = [
            Loss(Widened(loss.design) if widened else loss.design, likelihood) for loss in losses
        ]
        descend(
            parts, objectives, _stepper(stage, start, optimizer, parts[0]), stage, neurons, outcome
        )
        if widened:  # weights this large magnify the rounding of the stored columns
            outcome.status[np.abs(outcome.weights * found.free).max(axis=1) > 1e5] = DOUBTFUL
        if stage.rounding and stage is not stages[-1]:
            outcome.status[neurons] = DOUBTFUL

    weights = units.to_user(outcome.weights)
    words = np.array([_WORDS.get(status, "pass limit") for status in outcome.status])
    words = np.where(totals.n_bins == 0, "unobserved", np.where(silent, "silent", words))
    return Solution(found.centred(weights), words, outcome.passes, totals, found)


def _stepper(stage: Stage, start: Start, optimizer: Any, loss: Loss) -> Stepper:
    if optimizer is not None:
        return OptaxStepper(optimizer, loss)
    shared = start.shared_metric(stage.focus, stage.dtype)
    noise = 1e-6 if stage.dtype is np.float32 else 1e-13
    return QuasiNewtonStepper(shared, noise, stage.caution, stage.memory)


def _materialize(streamed: StreamedDesign, dtype: type, device: Device, n_parts: int) -> list[Any]:
    """The design's parts in one floating type: stored, if that leaves room to work."""
    precision = device.precision if dtype is np.float32 else "highest"
    design = replace(streamed, dtype=dtype, precision=precision)
    parts = [Part(design, np.int32(first), n_parts) for first in range(n_parts)]
    layout, own_at = design.layout, design.layout.own_among_shared()
    per_neuron = (layout.n_own if own_at is None else 0) + (0.25 if design.small_counts else 1)
    numbers = design.scored.size * (layout.n_shared + layout.n_neurons * per_neuron)
    fits = numbers * np.dtype(dtype).itemsize <= 0.6 * device.memory
    return for_each(parts, _store, own_at) if fits else parts
