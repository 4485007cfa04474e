"""The loop that drives every optimizer: a pass for the neurons still running, then a step."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from neurojax.core.curvature import ExactGram, SampledGram
from neurojax.core.metric import OwnMetric
from neurojax.core.objective import Objective
from neurojax.core.quasi_newton import Status
from neurojax.fitting.device import compiled
from neurojax.fitting.plan import Stage
from neurojax.fitting.steppers import Point, Stepper

_READING_COST = 16  # going through the design costs as much as this many more neurons


class Outcome(NamedTuple):
    """Where each neuron stands. `descend` updates it in place."""

    weights: Float[np.ndarray, "neuron weight"]
    diagonals: Float[np.ndarray, "neuron weight"]  # of the Hessian, roughly
    status: Int[np.ndarray, " neuron"]
    passes: Int[np.ndarray, " neuron"]


def descend(
    objective: Objective,
    stepper: Stepper,
    stage: Stage,
    neurons: Int[np.ndarray, " unfinished"],
    focus: int,
    outcome: Outcome,
) -> None:
    """Run one stage for some neurons, a group at a time. `focus` is the size of their own metric."""
    n_slots = min(
        size for size in (stage.slots, *stage.batches) if size >= min(len(neurons), stage.slots)
    )
    for group in np.array_split(neurons, -(-len(neurons) // n_slots)):
        slots = np.pad(group, (0, n_slots - len(group)), mode="edge").astype(np.int32)
        points = _unvisited(outcome.weights[slots], outcome.diagonals[slots, :focus])
        running, state, due, interval = np.arange(len(group)), None, 0.0, stage.interval
        for count in range(stage.passes):
            refresh = count >= due
            if refresh:
                due, interval = due + interval, interval * stage.growth
            for batch in _batches(running, stage.batches):
                points = _evaluate(objective, points, slots, batch, stage.gram if refresh else None)
            outcome.passes[group[running]] += 1
            state = _init(stepper, points) if state is None else state
            points, state = _step(objective, stepper, slots, points, state)
            status = np.array(state.status)[: len(group)]
            running = np.flatnonzero(status == Status.RUNNING)
            if not running.size:
                break
        assert state is not None
        outcome.weights[group] = np.asarray(state.best)[: len(group)]
        outcome.diagonals[group, :focus] = np.asarray(points.metric.diagonal)[: len(group)]
        outcome.status[group] = status


def _unvisited(weights: np.ndarray, diagonals: np.ndarray) -> Point:
    n, focus = diagonals.shape
    metric: Any = (diagonals, np.tile(np.eye(focus), (n, 1, 1)))
    fields: Any = (weights, np.full(n, np.inf), 0 * weights, np.full(n, np.inf))
    return jax.device_put(Point(*fields, OwnMetric(*metric), np.zeros(n, bool)))  # type: ignore


def _batches(running: np.ndarray, sizes: tuple[int, ...]) -> Iterator[np.ndarray]:
    """The running slots in batches of the compiled sizes, padded with repeats."""
    while len(running):
        size = min(sizes, key=lambda size: -(-len(running) // size) * (size + _READING_COST))
        batch, running = running[:size], running[size:]
        yield np.pad(batch, (0, size - len(batch)), mode="edge").astype(np.int32)


@partial(compiled, static_argnums=4, donate_argnums=1)
def _evaluate(
    objective: Objective,
    points: Point,
    neurons: Int[Array, " slot"],
    batch: Int[Array, " batch"],
    gram: ExactGram | SampledGram | None,
) -> Point:
    """One pass for a batch of slots. With `gram` it refreshes their metrics too."""
    exact = objective.design.abstract_chunk().shared.dtype == jnp.float64

    def evaluate(slot: Array) -> dict[str, Any]:
        point, neuron = jax.tree.map(lambda field: field[slot], points), neurons[slot]
        value, gradient, hessian = objective.evaluate(
            point.weights, neuron, gram, point.metric.diagonal
        )
        found = {"value": value, "gradient": gradient, "lowest": jnp.fmin(value, point.lowest)}
        if hessian is None:
            return found | {"fresh": False}
        free = objective.free[neuron, : len(hessian)]
        metric = OwnMetric.of(hessian, free, 1e-14 if exact else 1e-6)
        # A step that overshot says nothing of the curvature where the next will start.
        sound = (value < point.lowest + 0.1) & jnp.isfinite(metric.factor[-1, -1])
        metric = jax.tree.map(partial(jnp.where, sound), metric, point.metric)
        return found | {"metric": metric, "fresh": sound}

    found = jax.vmap(evaluate)(batch)
    old = {name: getattr(points, name) for name in found}
    return points._replace(**jax.tree.map(lambda all, new: all.at[batch].set(new), old, found))


@compiled
def _init(stepper: Stepper, points: Point) -> Any:
    return jax.vmap(stepper.init)(points)


@partial(compiled, donate_argnums=(3, 4))
def _step(
    objective: Objective, stepper: Stepper, neurons: Int[Array, " slot"], points: Point, state: Any
) -> tuple[Point, Any]:
    weights, state = jax.vmap(partial(stepper.step, objective))(neurons, points, state)
    return points._replace(weights=weights), state
