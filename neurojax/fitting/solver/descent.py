"""The loop that drives every optimizer: a pass for the neurons still running, then a step.

The neurons being worked on sit in slots. Passes take batches of the slots, in a few fixed sizes,
so that a finished neuron costs next to nothing.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from neurojax.core.metric import OwnMetric
from neurojax.core.objective import BY_TASK, Evaluation, Objective
from neurojax.core.quasi_newton import Status
from neurojax.fitting.device import compiled
from neurojax.fitting.solver import passes
from neurojax.fitting.solver.journal import Journal, Scope
from neurojax.fitting.solver.plan import FIRM, Stage
from neurojax.fitting.solver.steppers import Point, Stepper

DOUBTFUL = len(Status)  # converged, but along a direction too flat for the stage to judge

_STEP_COST = 0.05  # of a slot, finished or not, against a pass for one neuron
_REACH = 5.0  # how far a step may go along a column with no curvature, on the link's scale
_WARINESS = 100.0  # what a tolerance is divided by, if earlier steps may have been slow
_WORTH_COMPILING = 1.5e8  # idle slots times weights squared, for steps on fewer slots


class Outcome(NamedTuple):
    """Where each task stands. `descend` updates it in place."""

    weights: Float[np.ndarray, "task weight"]
    status: Int[np.ndarray, " task"]
    passes: Int[np.ndarray, " task"]
    flat: Bool[np.ndarray, " task"]  # its last Hessian was, in some direction

    @classmethod
    def at(cls, weights: np.ndarray, idle: Bool[np.ndarray, " task"]) -> "Outcome":
        """Before the first pass."""
        status = np.where(idle, Status.CONVERGED, Status.RUNNING)
        return cls(weights, status, np.zeros_like(status), np.zeros_like(idle))


class Watch(NamedTuple):
    """Where a stage's progress goes; and whether to be `wary` of a quick convergence."""

    scope: Scope
    journal: Journal
    wary: bool


def descend(
    losses: tuple[list[Any], ...],
    objectives: Objective,
    stepper: Stepper,
    stage: Stage,
    tasks: Int[np.ndarray, " unfinished"],
    outcome: Outcome,
    room: int,
    watch: Watch,
) -> None:
    """Run one stage. `losses` are those for passes and for Hessians; `objectives.task` has a row a
    task.

    There are slots for at least `room` tasks, so that a run of calls compiles only one size.
    """
    needed = min(max(len(tasks), room), stage.batches[0])
    n_slots = min(size for size in stage.batches if size >= needed)
    waiting, journal = len(tasks), watch.journal
    for group in np.array_split(tasks, -(-len(tasks) // n_slots)):
        rows, waiting = passes.padded(group, n_slots), waiting - len(group)
        some = objectives._replace(task=passes.rows_of(objectives.task, rows))
        slots = _Slots(losses, some, stepper, stage, outcome.weights[rows])
        # Without the count of its steps, the stopping test cannot allow for a poor metric.
        wary = (not journal.recall(group, slots.states) or watch.wary) and stage.caution > 0
        running, due, interval, spent = np.arange(len(group)), 0.0, stage.interval, 0.0
        for count in range(stage.passes):
            spent += slots.evaluate(running)
            if count >= due:
                due, interval = due + interval, interval * stage.growth
                slots.refresh(running)
            outcome.passes[group[running]] += 1
            tolerance = stage.tolerance_at(count) / (_WARINESS if wary else 1)
            status = slots.step(tolerance)[: len(group)]
            running = np.flatnonzero(status == Status.RUNNING)
            watch.scope.show(outcome, len(running), waiting)
            if not running.size or spent > stage.budget:
                break
            if journal.due and journal.round < 0:
                slots.report(outcome, group, status if stage.decides else Status.RUNNING)
                journal.save(group, slots.states)
            fewer = min(size for size in stage.batches if size >= len(running))
            waste = (len(slots.weights) - fewer) * outcome.weights.shape[1] ** 2
            if not room and waste > _WORTH_COMPILING:
                slots.conclude(outcome, group, status)
                slots.keep(passes.padded(running, fewer))
                group, status, running = group[running], status[running], np.arange(len(running))
        slots.conclude(outcome, group, status)


class _Slots:
    """The state of a group of neurons. What a pass reads and gives is on the host."""

    def __init__(
        self,
        losses: tuple[list[Any], ...],
        objectives: Objective,
        stepper: Stepper,
        stage: Stage,
        weights: Float[np.ndarray, "slot weight"],
    ) -> None:
        n, focus = len(weights), stage.focus
        self.losses, self.stage, self.targets = losses, stage, objectives.task.target
        self.weights = weights
        self.loss = Evaluation(np.zeros(n), np.zeros_like(self.weights))
        self.hessians: np.ndarray = np.zeros((n, focus, focus), stage.dtype)
        metrics: Any = (np.ones((n, focus)), np.tile(np.eye(focus), (n, 1, 1)))
        self.metrics, self.states = OwnMetric(*metrics), stepper.init(self.weights)
        self.objectives = jax.device_put(objectives)
        self.stepper = jax.device_put(stepper)
        self.fresh = self.flat = self.never = np.zeros(n, bool)

    def evaluate(self, running: np.ndarray) -> float:
        """Make a pass. Returns its cost for each running slot, against a full batch's."""
        cost = len(self.weights) * _STEP_COST
        for batch, found in self._over(
            passes.evaluate, self.losses[0], running, self.stage.batches
        ):
            self.loss.value[batch], self.loss.gradient[batch] = found
            cost += len(batch) + passes.READING_COST
        return cost / len(running)

    def refresh(self, running: np.ndarray) -> None:
        """Remake the metrics at the weights of the last pass."""
        sizes, gram = self.stage.refresh_batches, self.stage.gram
        for batch, hessian in self._over(
            passes.hessian, self.losses[1], running, sizes, gram, "convex"
        ):
            with np.errstate(over="ignore"):  # that of a step which overshot is not used
                self.hessians[batch] = hessian
        self.metrics, self.fresh, self.flat = _refresh(
            self.objectives,
            self.weights,
            self.loss,
            self.hessians,
            self.states.value,
            self.metrics,
            self.stage.damping,
        )

    def step(self, tolerance: float) -> Int[np.ndarray, " slot"]:
        """Move to the weights of the next pass, and return each slot's status."""
        known = (self.weights, self.loss, self.metrics, self.fresh)
        weights, self.states = _step(self.stepper, tolerance, self.objectives, *known, self.states)
        self.weights, self.fresh = np.array(weights), self.never
        return np.array(self.states.status)

    def keep(self, slots: Int[np.ndarray, " kept"]) -> None:
        """Drop the others."""
        for name in "targets weights loss hessians metrics states fresh flat never".split():  # noqa: SIM905
            setattr(self, name, passes.rows_of(jax.device_get(getattr(self, name)), slots))
        task = passes.rows_of(jax.device_get(self.objectives.task), slots)
        self.objectives = self.objectives._replace(task=jax.device_put(task))

    def conclude(
        self, outcome: Outcome, group: Int[np.ndarray, " task"], status: np.ndarray
    ) -> None:
        """Check the verdicts that the stage cannot be sure of, and report them."""
        stage, status = self.stage, status.copy()
        if stage.doubts and (done := np.flatnonzero(status == Status.CONVERGED)).size:
            self.refresh(done)
            status[done[np.asarray(self.flat)[done]]] = DOUBTFUL
        if stage.widens:  # weights this large magnify the rounding of the stored columns
            largest = np.abs(np.asarray(self.states.best) * np.asarray(self.objectives.task.free))
            status[largest.max(axis=1)[: len(group)] > 1e5] = DOUBTFUL
        self.report(outcome, group, DOUBTFUL if stage.provisional else status)

    def report(self, outcome: Outcome, group: Int[np.ndarray, " task"], status: Any) -> None:
        """Write where the tasks in the first slots stand."""
        outcome.weights[group] = np.asarray(self.states.best)[: len(group)]
        outcome.status[group], outcome.flat[group] = status, np.asarray(self.flat)[: len(group)]

    def _over(self, function: Any, losses: list[Any], running: np.ndarray, *rest: Any) -> Any:
        return passes.in_batches(function, losses, self.weights, self.targets, running, *rest)


@partial(compiled, donate_argnums=5)
@partial(jax.vmap, in_axes=(BY_TASK, 0, 0, 0, 0, 0, None))
def _refresh(
    objective: Objective,
    weights: Float[Array, " weight"],
    loss: Evaluation,
    hessian: Float[Array, "focus focus"],
    best_value: Float[Array, ""],
    metric: OwnMetric,
    damping: Any,
) -> tuple[OwnMetric, Bool[Array, ""], Bool[Array, ""]]:
    """A slot's metric, remade if that is sound; whether it was; and whether it is flat anywhere."""
    focus, damping = len(hessian), damping + 8 * jnp.finfo(hessian.dtype).eps
    (value, gradient), task = objective.evaluate(weights, loss), objective.task
    reach = _REACH * jnp.sqrt(1 + task.sum_of_squares / task.n_bins) + jnp.abs(weights)
    least, free = (jnp.abs(gradient) / reach)[:focus], task.free[:focus]
    new = OwnMetric.of(objective.hessian(loss, hessian), free, least, damping)
    # A step that overshot says nothing of the curvature where the next will start.
    sound = (value < best_value + 0.1) & jnp.isfinite(new.factor[-1, -1])
    # Each weight's curvature with the earlier ones free, less what rounding may have made up.
    curvature = new.diagonal * (jnp.diag(new.factor) ** 2 - 10 * damping)
    held = task.strengths[objective.penalty.term] * objective.penalty.floor
    firm = (curvature >= FIRM) | (held[:focus] >= FIRM) | ~free
    return jax.tree.map(partial(jnp.where, sound), new, metric), sound, ~firm.all()


@partial(compiled, donate_argnums=7)
@partial(jax.vmap, in_axes=(None, None, BY_TASK, 0, 0, 0, 0, 0))
def _step(
    stepper: Stepper,
    tolerance: Float[Array, ""],
    objective: Objective,
    weights: Float[Array, " weight"],
    loss: Evaluation,
    metric: OwnMetric,
    fresh: Bool[Array, ""],
    state: Any,
) -> tuple[Float[Array, " weight"], Any]:
    """A slot's next weights and state."""
    point = Point(weights, *objective.evaluate(weights, loss), metric, fresh, tolerance)
    return stepper.step(objective, point, state)
