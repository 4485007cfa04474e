"""From a bound problem to every neuron's optimum, in any number of variants at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from neurojax.core.objective import BY_TASK, Evaluation, Objective, Target, Task
from neurojax.core.quasi_newton import Status
from neurojax.fitting.checkpoint import Checkpoint
from neurojax.fitting.device import Device, compiled
from neurojax.fitting.solver import passes, renewal, start
from neurojax.fitting.solver.constant import best_constant
from neurojax.fitting.solver.descent import Outcome
from neurojax.fitting.solver.identification import Identification, identify
from neurojax.fitting.solver.journal import EVERYONE, Journal, Scope
from neurojax.fitting.solver.parts import Parts
from neurojax.fitting.solver.plan import Planner
from neurojax.fitting.solver.run import Run
from neurojax.fitting.solver.shared import Population, mean_gram
from neurojax.fitting.solver.survey import Survey, Totals, survey
from neurojax.model.layout import Layout
from neurojax.model.problem import Params, Problem
from neurojax.model.streaming import Standardization


@dataclass(frozen=True)
class Solution:
    """The weights, in the user's units, and how they were reached.

    Attributes:
        position: The weights in the solver's `units`.
        strengths: As from `Layout.strengths`.
        extra: The family's own parameters.
    """

    weights: Float[np.ndarray, "neuron weight"]
    status: np.ndarray
    passes: Int[np.ndarray, " neuron"]
    totals: Totals
    identification: Identification
    position: Float[np.ndarray, "neuron weight"]
    units: Standardization
    strengths: Float[np.ndarray, "neuron term"]
    yardsticks: start.Yardsticks
    extra: dict[str, Float[np.ndarray, " neuron"]]

    def params(self, layout: Layout) -> Params:
        """The weights by name, and the family's own parameters."""
        extra = {name: values.copy() for name, values in self.extra.items()}
        return layout.unpack(self.weights.copy()) | extra

    @property
    def idle(self) -> Bool[np.ndarray, " neuron"]:
        """The neurons with no response to learn from."""
        return ~self.fitted | (self.status == "silent")

    @property
    def fitted(self) -> Bool[np.ndarray, " neuron"]:
        """The neurons that have a fit at all."""
        return ~np.isin(self.status, ["unobserved", "skipped"])


@dataclass(frozen=True)
class Variant:
    """One way to fit the population. The default is the problem as it stands.

    Attributes:
        held_out: The label of the bins to leave out.
        used: The weights to fit; the others are zero.
        strengths: In place of the layout's. They are then not chosen.
        start: A solution near by, for the same problem.
        guess: Weights to start from, in the user's units; NaN where there is none.
    """

    held_out: int = -1
    used: Bool[np.ndarray, " weight"] | None = None
    strengths: Float[np.ndarray, "neuron term"] | None = None
    start: Solution | None = None
    guess: Float[np.ndarray, "neuron weight"] | None = None


class Solver:
    """A design, stored and surveyed once for any number of fits. Use it under `exact_arithmetic`.

    `n_variants` is the most that will be solved at a time. The design's labels, if it has any, are
    its folds, numbered from 0.
    """

    def __init__(
        self,
        problem: Problem,
        device: Device,
        optimizer: Any = None,
        max_passes: int | None = None,
        n_variants: int = 1,
        scope: Scope = EVERYONE,
    ) -> None:
        self.scope = scope
        design, family = problem.design, problem.family
        self.problem, self.layout, self.family = problem, design.layout, family
        self.optimizer, self.max_passes, self.device = optimizer, max_passes, device
        planner = self._planner(n_variants)
        n_parts = 1 if optimizer or planner.is_small else min(device.threads, planner.n_chunks)
        self.parts = Parts(problem, device, n_parts)
        self.penalty = self.layout.penalty().in_units(self.parts.units.scale)
        folds: Any = [None] if design.labels is None else range(int(design.labels.max()) + 1)

        # A Gaussian likelihood divides by its residuals, which float32 may lose altogether.
        single = family.counts and not planner.is_small and optimizer is None and not planner.learns
        dtypes: list[type] = [np.float32, float] if single else [float]
        for self.dtype in dtypes:
            losses, rows = self.parts.for_survey(self.dtype), self._planner(1).surveyed_rows()
            if problem.segments and self.layout.constant:
                self.by_fold = [renewal.survey_of_constant(problem, fold) for fold in folds]
            else:
                self.by_fold = [survey(losses, self.layout, rows, fold) for fold in folds]
            self.totals = reduce(Survey.plus, self.by_fold)
            self.found = identify(self.layout, self.totals, self.parts.units, family)
            self.gram = mean_gram(self.layout, self.totals, self.found.independent)
            self.yardsticks = self._yardsticks(self.totals)
            independent = all(len(columns) == 1 for columns in self.found.collinear)
            if self.dtype is float or (
                independent
                and self._population(self.yardsticks.starting(self.layout)).suits_float32()
            ):
                break

    def solve(
        self,
        variants: Sequence[Variant] = (Variant(),),
        rough: bool = False,
        checkpoint: Checkpoint | None = None,
    ) -> list[Solution]:
        """Minimize each neuron's objective in each variant, all in one batch.

        A `rough` solution is within a nat or so, and serves only as a start.
        """
        choosing = variants[0].strengths is None and any(t.by_evidence for t in self.layout.terms)
        surveys, found = zip(*map(self._identify, variants), strict=True)
        tasks = list(map(self._tasks, variants, surveys, found))
        task, yardsticks = _joined(tasks), _joined(list(map(self._yardsticks, surveys)))
        population = self._population(task.strengths, choosing)
        starts = map(partial(self._start, population), variants, surveys, found)
        found, weights, settled = zip(*starts, strict=True)
        task = task._replace(free=np.vstack([each.free for each in found]))
        unobserved, silent = task.n_bins == 0, task.sum_of_squares == 0
        idle = unobserved | (silent & self.layout.intercept & self.family.counts)
        skipped = np.tile(~self._wanted(), len(variants))
        outcome = Outcome.at(np.vstack(weights), idle | skipped | np.concatenate(settled))
        objectives = Objective(self.family, self.penalty, task)
        planner = self._planner(len(variants))
        mean = np.concatenate([t.response.clip(1) / t.n_bins.clip(1) for t in surveys])
        guess, units = variants[0].guess, self.parts.units
        if guess is not None and not (checkpoint and checkpoint.saved):
            self._try(start.from_guess(guess, outcome.weights, found[0], units), task, outcome)
        journal = Journal(checkpoint, outcome, task, units)
        inputs = self.found, objectives, outcome, mean, self.scope, journal
        run = Run(self.parts, planner, population, *inputs, wary=guess is not None)
        if rough:
            run.near_optimum(yardsticks if choosing else None)
        else:
            run.to_optimum(yardsticks if choosing else None, self.optimizer, self.max_passes)
        journal.save(ended=True)

        ends = [outcome.status == status for status in (Status.CONVERGED, Status.STALLED)]
        words = ["skipped", "unobserved", "silent", "converged", "stalled"]
        status, directions = (
            np.select([skipped, unobserved, silent, *ends], words, "pass limit"),
            run.recede(),
        )
        solutions, n = [], self.layout.n_neurons
        extra = task.target.extra or ({} if rough else self._best_extra(outcome, task, ~skipped))
        for i, (totals, identification) in enumerate(zip(surveys, found, strict=True)):
            rows = np.s_[i * n : (i + 1) * n]
            receding = {t % n: d for t, d in directions.items() if t // n == i}
            identification = identification.with_receding(receding, units)
            position = outcome.weights[rows]
            solutions.append(
                Solution(
                    weights=identification.centred(units.to_user(position)),
                    status=status[rows],
                    passes=outcome.passes[rows],
                    totals=totals.totals(),
                    identification=identification,
                    position=position,
                    units=units,
                    strengths=task.strengths[rows],
                    yardsticks=passes.rows_of(yardsticks, rows),
                    extra={name: values[rows] for name, values in extra.items()},
                )
            )
        return solutions

    def critical(self, solution: Solution, name: str) -> Float[np.ndarray, " neuron"]:
        """The least strength that keeps a sparse term at zero, given a solution without it."""
        tasks, n = (
            self._tasks(Variant(start=solution), self.totals, self.found),
            len(solution.status),
        )
        objectives, strengths = Objective(self.family, self.penalty, tasks), np.zeros(n)
        inside = self.layout.where(lambda term: term.name == name)
        for batch, loss in self._evaluate(solution.position, tasks, self._wanted()):
            some = objectives._replace(task=passes.rows_of(tasks, batch))
            strengths[batch] = _critical(some, solution.position[batch], loss, inside)
        return np.where(strengths > 0, strengths, 1)

    def _evaluate(self, weights: np.ndarray, tasks: Task, which: np.ndarray) -> Any:
        """One pass, in batches."""
        losses, sizes = self.parts.for_tasks(self.dtype, columns=0), self._planner(1).batches()
        inputs = weights, tasks.target, np.flatnonzero(which), sizes
        return passes.in_batches(passes.evaluate, losses, *inputs)

    def _best_extra(self, outcome: Outcome, tasks: Task, which: np.ndarray) -> dict[str, Any]:
        """The family's parameters that have a closed form."""
        if not self.family.extra_parameters:
            return {}
        losses = np.zeros(len(which))
        for batch, loss in self._evaluate(outcome.weights, tasks, which):
            losses[batch] = loss.value
        return self.family.best_extra(losses, tasks.n_bins, tasks.sum_of_squares)

    def _try(self, guess: np.ndarray, tasks: Task, outcome: Outcome) -> None:
        """Start from a guess wherever it fits the data better than the plain start."""
        running = outcome.status == Status.RUNNING
        each = (self._evaluate(weights, tasks, running) for weights in (guess, outcome.weights))
        for (batch, guessed), (_, plain) in zip(*each, strict=True):
            better = batch[guessed.value < plain.value]
            outcome.weights[better] = guess[better]

    def _wanted(self) -> Bool[np.ndarray, " neuron"]:
        wanted = self.scope.wanted
        return np.ones(self.layout.n_neurons, dtype=bool) if wanted is None else wanted

    def _planner(self, n_variants: int) -> Planner:
        return Planner(self.problem, n_variants * max(int(self._wanted().sum()), 1), self.device)

    def _yardsticks(self, totals: Survey) -> start.Yardsticks:
        scale = self.parts.units.scale
        return start.Yardsticks.of(self.family, self.layout, totals, self.gram, scale)

    def _identify(self, variant: Variant) -> tuple[Survey, Identification]:
        if variant.held_out < 0 and variant.used is None:
            return self.totals, self.found
        kept = (totals for i, totals in enumerate(self.by_fold) if i != variant.held_out)
        totals = reduce(Survey.plus, kept)
        return totals, identify(self.layout, totals, self.parts.units, self.family, variant.used)

    def _tasks(self, variant: Variant, totals: Survey, found: Identification) -> Task:
        n, near, name = self.layout.n_neurons, variant.start, self.family.searched
        held_out = np.full(n, variant.held_out, np.int32) if len(self.by_fold) > 1 else None
        extra = {name: near.extra[name] if near else np.zeros(n)} if name else None
        target = Target(np.arange(n, dtype=np.int32), held_out, extra)
        usual = near.strengths if near else self.yardsticks.starting(self.layout)
        strengths = usual if variant.strengths is None else variant.strengths
        return Task(target, found.free, strengths, totals.n_bins, totals.sum_of_squares)

    def _population(
        self, strengths: Float[np.ndarray, "task term"], choosing: bool = False
    ) -> Population:
        varies = np.ptp(strengths, axis=0) > 0
        varies[1:] |= np.array([choosing and t.by_evidence for t in self.layout.weighted], bool)
        curvature, typical = (
            best_constant(self.family, self.totals)[1],
            np.median(strengths, axis=0),
        )
        return Population(
            self.layout, self.gram, curvature, self.penalty, typical, varies, self.dtype
        )

    def _start(
        self, population: Population, variant: Variant, totals: Survey, found: Identification
    ) -> tuple[Identification, Float[np.ndarray, "neuron weight"], Bool[np.ndarray, " neuron"]]:
        """What is left to estimate, the first weights, and for whom they are the optimum."""
        weights = start.starting_weights(self.family, population, totals, found)
        nobody = alike = np.zeros(len(weights), dtype=bool)
        if (near := variant.start) is not None:
            # A weight that this variant does not determine must keep no trace of the other's data.
            alike = (near.identification.free == found.free).all(axis=1)
            alike &= (near.status == "converged") & (totals.sum_of_squares > 0)
            alike[list(near.identification.receding)] = False
            weights = np.where(alike[:, None] & found.free, near.position, weights)
        if self.problem.segments is None:
            return found, weights, nobody
        return renewal.begin(self.problem, variant.held_out, found, weights, alike)


def _joined(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *rows: np.concatenate(rows), *trees)


@compiled
@partial(jax.vmap, in_axes=(BY_TASK, 0, 0, None))
def _critical(objective: Objective, weights: Array, loss: Evaluation, inside: Array) -> Array:
    return objective.penalty.critical(inside * objective.evaluate(weights, loss).gradient)
