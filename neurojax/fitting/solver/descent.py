"""The loop that drives every optimizer: a pass for the neurons still running, then a step.

The neurons being worked on sit in slots. Passes take batches of the slots, in a few fixed sizes,
so that a finished neuron costs next to nothing.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from neurojax.core.curvature import Gram
from neurojax.core.metric import OwnMetric
from neurojax.core.objective import Evaluation, Loss, Objective
from neurojax.core.quasi_newton import Status
from neurojax.fitting.device import compiled, optimized, total_over
from neurojax.fitting.solver.plan import FIRM, Stage
from neurojax.fitting.solver.steppers import Point, Stepper

DOUBTFUL = len(Status)  # converged, but along a direction too flat for the stage to judge

_READING_COST = 16  # going through the design costs as much as this many more neurons
_STEP_COST = 0.05  # of a slot, finished or not, against a pass for one neuron
_REACH = 5.0  # how far a step may go along a column with no curvature, on the link's scale


class Outcome(NamedTuple):
    """Where each neuron stands. `descend` updates it in place."""

    weights: Float[np.ndarray, "neuron weight"]
    status: Int[np.ndarray, " neuron"]
    passes: Int[np.ndarray, " neuron"]


def descend(
    losses: list[Loss],
    objectives: Objective,
    stepper: Stepper,
    stage: Stage,
    neurons: Int[np.ndarray, " unfinished"],
    outcome: Outcome,
) -> None:
    """Run one stage. `losses` has a part for each thread, and `objectives` a row a neuron."""
    n_slots = min(size for size in stage.batches if size >= min(len(neurons), stage.batches[0]))
    for group in np.array_split(neurons, -(-len(neurons) // n_slots)):
        slots = _Slots(losses, objectives, stepper, stage, _padded(group, n_slots), outcome.weights)
        running, due, interval, spent = np.arange(len(group)), 0.0, stage.interval, 0.0
        for count in range(stage.passes):
            spent += slots.evaluate(running)
            if count >= due:
                due, interval = due + interval, interval * stage.growth
                slots.refresh(running)
            outcome.passes[group[running]] += 1
            status = slots.step(stage.tolerance_at(count))[: len(group)]
            running = np.flatnonzero(status == Status.RUNNING)
            if not running.size or spent > stage.budget:
                break
        if stage.doubts and (done := np.flatnonzero(status == Status.CONVERGED)).size:
            slots.refresh(done)
            status[done[np.asarray(slots.flat)[done]]] = DOUBTFUL
        outcome.weights[group] = np.asarray(slots.states.best)[: len(group)]
        outcome.status[group] = status


class _Slots:
    """The state of a group of neurons. What a pass reads and gives is on the host."""

    def __init__(
        self,
        losses: list[Loss],
        objectives: Objective,
        stepper: Stepper,
        stage: Stage,
        neurons: Int[np.ndarray, " slot"],
        weights: Float[np.ndarray, "neuron weight"],
    ) -> None:
        n, focus = len(neurons), stage.focus
        self.losses, self.stage, self.neurons = losses, stage, neurons
        self.weights = weights[neurons]
        self.loss = Evaluation(np.zeros(n), np.zeros_like(self.weights))
        self.hessians: np.ndarray = np.zeros((n, focus, focus), stage.dtype)
        metrics: Any = (np.ones((n, focus)), np.tile(np.eye(focus), (n, 1, 1)))
        self.metrics, self.states = OwnMetric(*metrics), stepper.init(self.weights)
        self.objectives = jax.device_put(jax.tree.map(lambda field: field[neurons], objectives))
        self.stepper = jax.device_put(stepper)
        self.fresh = self.flat = self.never = np.zeros(n, bool)

    def evaluate(self, running: np.ndarray) -> float:
        """Make a pass. Returns its cost for each running slot, against a full batch's."""
        cost = len(self.neurons) * _STEP_COST
        for batch, found in self._over(running, self.stage.batches, _evaluate):
            self.loss.value[batch], self.loss.gradient[batch] = found
            cost += len(batch) + _READING_COST
        return cost / len(running)

    def refresh(self, running: np.ndarray) -> None:
        """Remake the metrics at the weights of the last pass."""
        stage = self.stage
        for batch, hessian in self._over(running, stage.refresh_batches, _hessian, stage.gram):
            self.hessians[batch] = hessian
        self.metrics, self.fresh, self.flat = _refresh(
            self.objectives, self.weights, self.loss, self.hessians, self.states.value, self.metrics
        )

    def step(self, tolerance: float) -> Int[np.ndarray, " slot"]:
        """Move to the weights of the next pass, and return each slot's status."""
        known = (self.neurons, self.weights, self.loss, self.metrics, self.fresh)
        weights, self.states = _step(self.stepper, tolerance, self.objectives, *known, self.states)
        self.weights, self.fresh = np.array(weights), self.never
        return np.array(self.states.status)

    def _over(
        self, running: np.ndarray, sizes: tuple[int, ...], function: Any, *rest: Any
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """A sum over the design, for the running slots in batches of the compiled sizes."""
        while len(running):
            reading = _READING_COST if sizes[-1] > 1 else 0.5
            size = min(sizes, key=lambda size: -(-len(running) // size) * (size + reading))
            batch, running = _padded(running, size), running[size:]
            inputs = (self.weights[batch], self.neurons[batch], *rest)
            yield batch, total_over(self.losses, function, *inputs)


def _padded(indices: np.ndarray, size: int) -> Int[np.ndarray, " size"]:
    """The first `size` indices, the last repeated if there are too few."""
    return indices.take(np.arange(size), mode="clip").astype(np.int32)


@optimized
def _evaluate(
    loss: Loss, weights: Float[Array, "batch weight"], neurons: Int[Array, " batch"]
) -> Evaluation:
    return jax.vmap(loss.evaluate)(weights, neurons)


@partial(compiled, static_argnums=3)
def _hessian(
    loss: Loss, weights: Float[Array, "batch weight"], neurons: Int[Array, " batch"], gram: Gram
) -> Float[Array, "batch focus focus"]:
    return jax.vmap(partial(loss.hessian, gram=gram))(weights, neurons)


@partial(compiled, donate_argnums=5)
@jax.vmap
def _refresh(
    objective: Objective,
    weights: Float[Array, " weight"],
    loss: Evaluation,
    hessian: Float[Array, "focus focus"],
    best_value: Float[Array, ""],
    metric: OwnMetric,
) -> tuple[OwnMetric, Bool[Array, ""], Bool[Array, ""]]:
    """A slot's metric, remade if that is sound; whether it was; and whether it is flat anywhere."""
    focus, damping = len(hessian), 8 * jnp.finfo(hessian.dtype).eps
    value, gradient = objective.evaluate(weights, loss)
    reach = _REACH * jnp.sqrt(1 + objective.sum_of_squares / objective.n_bins) + jnp.abs(weights)
    least, free = (jnp.abs(gradient) / reach)[:focus], objective.free[:focus]
    new = OwnMetric.of(objective.hessian(loss, hessian), free, least, damping)
    # A step that overshot says nothing of the curvature where the next will start.
    sound = (value < best_value + 0.1) & jnp.isfinite(new.factor[-1, -1])
    # Each weight's curvature with the earlier ones free, less what rounding may have made up.
    curvature = new.diagonal * (jnp.diag(new.factor) ** 2 - 10 * damping)
    firm = (curvature >= FIRM) | (objective.ridge[:focus] >= FIRM) | ~free
    return jax.tree.map(partial(jnp.where, sound), new, metric), sound, ~firm.all()


@partial(compiled, donate_argnums=8)
@partial(jax.vmap, in_axes=(None, None, 0, 0, 0, 0, 0, 0, 0))
def _step(
    stepper: Stepper,
    tolerance: Float[Array, ""],
    objective: Objective,
    neuron: Int[Array, ""],
    weights: Float[Array, " weight"],
    loss: Evaluation,
    metric: OwnMetric,
    fresh: Bool[Array, ""],
    state: Any,
) -> tuple[Float[Array, " weight"], Any]:
    """A slot's next weights and state."""
    point = Point(neuron, weights, *objective.evaluate(weights, loss), metric, fresh, tolerance)
    return stepper.step(objective, point, state)
