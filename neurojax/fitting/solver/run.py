"""Takes a batch of tasks to their optimum: strengths first, then the stages of the plan."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from neurojax.core import links
from neurojax.core.objective import Objective
from neurojax.core.quasi_newton import Status
from neurojax.fitting.solver import dispersion, passes
from neurojax.fitting.solver.descent import DOUBTFUL, Outcome, Watch, descend
from neurojax.fitting.solver.identification import Identification
from neurojax.fitting.solver.journal import Journal, Scope
from neurojax.fitting.solver.parts import Parts
from neurojax.fitting.solver.plan import FIRM, Planner, Stage
from neurojax.fitting.solver.recession import receding
from neurojax.fitting.solver.shared import Population
from neurojax.fitting.solver.start import Yardsticks
from neurojax.fitting.solver.steppers import (
    OptaxStepper,
    ProximalStepper,
    QuasiNewtonStepper,
    Stepper,
)
from neurojax.fitting.solver.tuning import Tuner
from neurojax.model.families import RoundedRectifier

_BLOCKS = 8  # of time, to judge how far the likelihood can be trusted
_ROUNDS = (3, 3, 3, 4, 4, 6, 6, 8, 8, 12, 12, 16)  # the passes before each choice of strengths


@dataclass(frozen=True)
class Run:
    """It updates `outcome`, and the tasks' strengths and extra parameters, in place.

    Attributes:
        found: The identification on all the data.
        mean: Each task's mean response.
        wary: The start may be where an earlier run's slow progress left off.
    """

    parts: Parts
    planner: Planner
    population: Population
    found: Identification
    objectives: Objective
    outcome: Outcome
    mean: Float[np.ndarray, " task"]
    scope: Scope
    journal: Journal
    wary: bool = False

    def to_optimum(
        self, yardsticks: Yardsticks | None, optimizer: Any, max_passes: int | None
    ) -> None:
        """With `yardsticks`, choose the strengths that are left to the evidence."""
        outcome, journal = self.outcome, self.journal
        tasks, searching = journal.tasks, self.objectives.task.target.extra is not None
        if optimizer is not None:
            if journal.round >= 0 and (searching or yardsticks is not None):
                # The user's optimizer moves only the weights.
                copy = Outcome(*map(np.copy, outcome))
                unkept = Journal(None, copy, self.objectives.task, self.parts.units)
                replace(self, outcome=copy, journal=unkept).to_optimum(yardsticks, None, None)
            journal.tuned(-1, tasks)
            return self._through([self.planner.stage_for_optimizer()], max_passes, optimizer)
        self._tune(tasks, yardsticks, max_passes)
        self._through(self._stages(), max_passes)
        while searching and (tasks := self._disperse(tasks)).size:
            outcome.status[tasks] = Status.RUNNING
            self._through(self._stages(), max_passes)
            tasks = tasks[outcome.status[tasks] == Status.CONVERGED]

    def near_optimum(self, yardsticks: Yardsticks | None) -> None:
        """The same, to about a nat."""
        self._tune(self.journal.tasks, yardsticks, None)
        first = replace(self._stages()[0], tolerance=1.0, caution=0.0, doubts=False, polish=0)
        self._through([first], None)
        self.outcome.flat[:] = False

    def recede(self) -> dict[int, Float[np.ndarray, "direction weight"]]:
        """By task, the directions with no finite estimate that the survey could not see."""
        layout, task, outcome = self.population.layout, self.objectives.task, self.outcome
        flat = np.flatnonzero(outcome.flat & (outcome.status == Status.CONVERGED))
        if not flat.size or not self.objectives.likelihood.counts:  # type: ignore[attr-defined]
            return {}
        loose = ~layout.where(lambda term: term.held)
        stage = self.planner.covering(np.flatnonzero(loose & self.found.independent).max(initial=0))
        losses = self.parts.for_tasks(float, True, stage.gram.n_shared)
        inputs = (losses, outcome.weights, task.target, flat)
        each = (
            passes.in_batches(passes.hessian, *inputs, stage.refresh_batches, stage.gram, kind)
            for kind in ("convex", "uncertain", "scored")
        )
        found, curvature = {}, self.population.curvature
        for (batch, hessian), (_, uncertain), (_, gram) in zip(*each, strict=True):
            for t, i in zip(*np.unique(batch, return_index=True), strict=True):
                prior = self.objectives.penalty.matrix(task.strengths[t], np.s_[: stage.focus])
                typical = curvature[t % len(curvature)] / task.n_bins[t]
                matrices = hessian[i], uncertain[i] + prior, gram[i]
                found[int(t)] = receding(*matrices, loose & task.free[t], typical)
        return {t: directions for t, directions in found.items() if len(directions)}

    def _stages(self) -> list[Stage]:
        penalty, weakest = self.objectives.penalty, self.objectives.task.strengths.min(axis=0)
        weak = (weakest[penalty.term] * penalty.floor < FIRM) & self.found.independent
        weak &= ~self.population.layout.where(lambda term: term.by_evidence and term.held)
        stages = self.planner.stages(self.population.dtype, weak=np.append(False, weak[1:]))
        if self.planner.segments is not None:
            return self.planner.for_intervals(stages)
        rectified = self.objectives.likelihood.nonlinearity == links.rectified  # type: ignore
        return self.planner.round_corners(stages) if rectified else stages

    def _tune(
        self, tasks: np.ndarray, yardsticks: Yardsticks | None, max_passes: int | None
    ) -> None:
        """Take turns: a few passes, then better strengths and extra parameters."""
        journal = self.journal
        fixed = yardsticks is None and self.objectives.task.target.extra is None
        if fixed or journal.round < 0:
            return journal.tuned(-1, tasks)
        first, everyone = replace(self._stages()[0], doubts=False, polish=0), tasks
        layout, outcome = self.population.layout, self.outcome
        tuner = None
        if yardsticks is not None:
            terms = (term for term in layout.weighted if term.by_evidence)
            stage = self.planner.for_evidence(terms, first.dtype)
            tuner = Tuner(layout, stage, self.population, self.parts.blocks(_BLOCKS), yardsticks)
        tasks = tasks if journal.moving is None else journal.moving
        for n_passes in _ROUNDS[journal.round :]:
            if not tasks.size or outcome.passes.max() + n_passes > (max_passes or np.inf):
                break
            self._descend(replace(first, passes=n_passes), tasks, room=len(everyone))
            moving = np.zeros(len(outcome.status), dtype=bool)
            if self.objectives.task.target.extra is not None:
                moving[self._disperse(tasks, enough=0.1)] = True
            if tuner is not None:
                losses = self.parts.for_tasks(first.dtype, columns=tuner.stage.gram.n_shared)
                moving |= tuner.update(losses, self.objectives, outcome.weights, tasks)
            tasks = np.flatnonzero(moving)
            journal.tuned(journal.round + 1, tasks)
        outcome.status[everyone] = Status.RUNNING
        journal.tuned(-1, tasks)

    def _disperse(self, tasks: np.ndarray, enough: float = 1e-4) -> Int[np.ndarray, " moved"]:
        """Search for the extra parameter, and return the tasks that gained `enough` nats."""
        losses, sizes = self.parts.for_tasks(float, widen=True), self._stages()[0].batches
        inputs = (self.outcome.weights, self.objectives.task.target, tasks, sizes, self.mean)
        return np.flatnonzero(dispersion.search(losses, *inputs) > enough)

    def _through(self, stages: list[Stage], max_passes: int | None, optimizer: Any = None) -> None:
        """Each stage takes the tasks that are still unfinished."""
        outcome, journal = self.outcome, self.journal
        for index in range(min(journal.stage, len(stages) - 1), len(stages)):
            journal.stage, stage, last = index, stages[index], index == len(stages) - 1
            if max_passes is not None:
                left = max_passes - outcome.passes.max()
                stage = replace(stage, passes=left if last else min(stage.passes, left))
            waiting = (outcome.status == DOUBTFUL) & (not stage.takes_doubtful)
            tasks = np.flatnonzero((outcome.status != Status.CONVERGED) & ~waiting)
            if not tasks.size or stage.passes < 1:
                continue
            self._descend(stage, tasks, optimizer=optimizer)
            journal.forget()
        journal.stage = 0

    def _descend(
        self, stage: Stage, tasks: np.ndarray, room: int = 0, optimizer: Any = None
    ) -> None:
        rounded = RoundedRectifier(width=stage.rounding) if stage.rounding else None
        losses = tuple(
            self.parts.for_tasks(stage.dtype, stage.widens, columns, rounded)
            for columns in (0, stage.gram.n_shared)
        )
        sparse = self.objectives.penalty.sparse
        settings = (1e-6 if stage.dtype is np.float32 else 1e-13, stage.caution, stage.memory)
        stepper: Stepper
        if optimizer is not None:
            stepper = OptaxStepper(optimizer, self.parts.losses(stage.dtype)[0])
        elif sparse is None:
            stepper = QuasiNewtonStepper(self.population.metric(stage.focus), *settings)
        else:
            smooth = tuple(np.flatnonzero(sparse[: stage.focus] == 0)[1:].tolist())
            rest, iterations = (
                self.population.remainder(stage.focus),
                self.planner.iterations(stage),
            )
            stepper = ProximalStepper(rest, *settings, smooth, iterations)
        watch = Watch(self.scope, self.journal, self.wary)
        descend(losses, self.objectives, stepper, stage, tasks, self.outcome, room, watch)
