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
from neurojax.fitting.device import compiled, total_over
from neurojax.fitting.plan import Stage
from neurojax.fitting.steppers import Point, Stepper

_READING_COST = 16  # going through the design costs as much as this many more neurons
_STEP_COST = 0.05  # of a slot, finished or not, against a pass for one neuron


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
    """Run one stage for some neurons. `losses` has a part for each thread; `objectives`, a row
    for each neuron."""
    n_slots = min(size for size in stage.batches if size >= min(len(neurons), stage.batches[0]))
    for group in np.array_split(neurons, -(-len(neurons) // n_slots)):
        _descend(losses, objectives, stepper, stage, _padded(group, n_slots), outcome)


def _descend(
    losses: list[Loss],
    objectives: Objective,
    stepper: Stepper,
    stage: Stage,
    slots: Int[np.ndarray, " slot"],
    outcome: Outcome,
) -> None:
    """`slots` holds neurons in rising order, the last repeated to fill it."""
    group, n_slots = np.unique(slots), len(slots)
    weights, objective = outcome.weights[slots], jax.tree.map(lambda a: a[slots], objectives)
    loss = Evaluation(np.zeros(n_slots), np.zeros_like(weights))
    hessians = np.zeros((n_slots, stage.focus, stage.focus), stage.dtype)
    metrics = OwnMetric(
        np.ones((n_slots, stage.focus)), np.tile(np.eye(stage.focus), (n_slots, 1, 1))
    )
    objective, stepper, metrics, states = jax.device_put(
        (objective, stepper, metrics, stepper.init(weights))
    )
    stale = jax.device_put(np.zeros(n_slots, bool))
    running, due, interval, spent = np.arange(len(group)), 0.0, stage.interval, 0.0

    def over(sizes: tuple[int, ...], function: Any, *rest: Any) -> Iterator[tuple[np.ndarray, Any]]:
        for batch in _batches(running, sizes):
            yield batch, total_over(losses, function, weights[batch], slots[batch], *rest)

    for count in range(stage.passes):
        for batch, found in over(stage.batches, _evaluate):
            loss.value[batch], loss.gradient[batch] = found
            spent += (len(batch) + _READING_COST + n_slots * _STEP_COST) / len(running)
        fresh = stale
        if count >= due:
            due, interval = due + interval, interval * stage.growth
            for batch, hessian in over(stage.refresh_batches, _hessian, stage.gram):
                hessians[batch] = hessian
            metrics, fresh = _refresh(
                objective, stage.radius, weights, loss, hessians, metrics, states.value
            )
        outcome.passes[group[running]] += 1
        stepped, states = _step(
            objective,
            stepper,
            stage.tolerance_at(count),
            slots,
            weights,
            loss,
            metrics,
            fresh,
            states,
        )
        weights, status = np.array(stepped), np.array(states.status)[: len(group)]
        running = np.flatnonzero(status == Status.RUNNING)
        if not running.size or spent > stage.budget:
            break
    outcome.weights[group] = np.asarray(states.best)[: len(group)]
    outcome.status[group] = status


def _padded(indices: np.ndarray, size: int) -> Int[np.ndarray, " size"]:
    return indices.take(np.arange(size), mode="clip").astype(np.int32)


def _batches(running: np.ndarray, sizes: tuple[int, ...]) -> Iterator[np.ndarray]:
    """The running slots in batches of the compiled sizes, padded with repeats."""
    while len(running):
        size = min(sizes, key=lambda size: -(-len(running) // size) * (size + _READING_COST))
        yield _padded(running, size)
        running = running[size:]


@compiled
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
@partial(jax.vmap, in_axes=(0, None, 0, 0, 0, 0, 0))
def _refresh(
    objective: Objective,
    radius: float,
    weights: Float[Array, " weight"],
    loss: Evaluation,
    hessian: Float[Array, "focus focus"],
    metric: OwnMetric,
    best_value: Float[Array, ""],
) -> tuple[OwnMetric, Bool[Array, ""]]:
    """A slot's metric, remade from the Hessian of its loss if that is sound; and whether it was."""
    value, gradient = objective.evaluate(weights, loss)
    # A column that the sample missed would take a step without bound.
    reach = radius * jnp.sqrt(1 + objective.sum_of_squares / objective.n_bins)
    least, free = jnp.abs(gradient[: len(hessian)]) / reach, objective.free[: len(hessian)]
    damping = 8 * jnp.finfo(hessian.dtype).eps
    new = OwnMetric.of(objective.hessian(loss, hessian), free, least, damping)
    # A step that overshot says nothing of the curvature where the next will start.
    sound = (value < best_value + 0.1) & jnp.isfinite(new.factor[-1, -1])
    return jax.tree.map(partial(jnp.where, sound), new, metric), sound


@partial(compiled, donate_argnums=8)
@partial(jax.vmap, in_axes=(0, None, None, 0, 0, 0, 0, 0, 0))
def _step(
    objective: Objective,
    stepper: Stepper,
    tolerance: Float[Array, ""],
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
