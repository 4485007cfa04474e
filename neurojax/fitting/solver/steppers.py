"""How one neuron moves after each pass: by our quasi-Newton steps, or by the user's optimizer.

Either way the state has `best`, the best weights so far, and `status`.
"""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from neurojax.core import metric, proximal
from neurojax.core.metric import OwnMetric
from neurojax.core.module import Module
from neurojax.core.objective import Evaluation, Loss, Objective, Target
from neurojax.core.quasi_newton import Status, conclude, initial_state, judge, quasi_newton
from neurojax.fitting.device import compiled


class Point(NamedTuple):
    """Where a neuron's last pass was made, and what is known there."""

    weights: Float[Array, " weight"]
    value: Float[Array, ""]
    gradient: Float[Array, " weight"]
    metric: OwnMetric
    fresh: Bool[Array, ""]  # the metric is that of these very weights
    tolerance: Float[Array, ""]


class QuasiNewtonStepper(Module):
    """The default solver, preconditioned with the neuron's metric."""

    shared: Any  # a SharedMetric, or None
    noise: float
    caution: float
    memory: int = eqx.field(static=True)

    def init(self, weights: Float[np.ndarray, "slot weight"]) -> Any:
        """The state of every slot. It is made on the host, where nothing needs compiling."""
        return initial_state(weights, self.memory)

    def step(
        self, objective: Objective, point: Point, state: Any
    ) -> tuple[Float[Array, " weight"], Any]:
        """The weights for the next pass, and the new state."""
        solver = quasi_newton(point.tolerance, self.memory, self.noise, self.caution)
        task = objective.task
        precondition = partial(metric.solve, point.metric, self.shared, task.strengths, task.free)
        updates, state = solver.update(
            point.gradient, state, point.weights, value=point.value, precondition=precondition
        )
        return point.weights + updates, state


class ProximalStepper(QuasiNewtonStepper):
    """The same for a penalty with corners. `shared` is then a `proximal.Remainder`.

    Attributes:
        smooth: The weights of the focus that have no corner, but for the intercept.
        iterations: The most that are spent on finding one step.
    """

    smooth: tuple[int, ...] = eqx.field(static=True)
    iterations: int

    def step(
        self, objective: Objective, point: Point, state: Any
    ) -> tuple[Float[Array, " weight"], Any]:
        penalty, free, strengths = objective.penalty, objective.task.free, objective.task.strengths
        rise = penalty.corners(strengths, point.weights) - penalty.corners(strengths, state.best)
        state = judge(state, *point[:3], self.noise, rise)
        model = proximal.quadratic_model(
            point.metric, self.shared, penalty, strengths, free, np.array(self.smooth, int), state
        )
        # A shorter step stiffens the model, so that it too lands on exact zeros.
        size, running = state.step_size, state.status == Status.RUNNING
        inputs = (size * strengths, free, state.best, size * state.gradient)
        tolerance = jnp.maximum(point.tolerance, 1e-9)  # the corners' sum has rounding of its own
        end, gain = proximal.minimize(model, penalty, *inputs, running * self.iterations, tolerance)
        state = conclude(state, gain / size**2, tolerance, self.caution)
        finished = running & (state.status == Status.CONVERGED)  # its last step fixes the zeros
        state = state._replace(best=jnp.where(finished, end, state.best))
        return jnp.where(state.status == Status.RUNNING, end, state.best), state


class OptaxState(NamedTuple):
    """The user's optimizer moves `position`, in coordinates set by `origin` and `frame`."""

    best: Float[Any, " weight"]
    value: Float[Any, ""]
    status: Int[Any, ""]
    inner: Any
    position: Float[Any, " weight"]
    origin: Float[Any, " weight"]
    frame: OwnMetric


class OptaxStepper(Module):
    """Any Optax transformation. The methods are those of `QuasiNewtonStepper`.

    It sees whitened weights, starting at zero, and an objective whose Hessian there is the
    identity. A step of length one changes the predictor by about one. So a learning rate means the
    same whatever the units, the rate or the number of bins.
    """

    optimizer: Any = eqx.field(static=True)
    loss: Loss  # for a line search

    def init(self, weights: Float[np.ndarray, "slot weight"]) -> OptaxState:
        position, (n, size) = np.zeros_like(weights), weights.shape
        unset: Any = (np.ones((n, size)), np.zeros((n, size, size)))
        status, inner = np.full(n, Status.RUNNING, np.int32), _init(self.optimizer, position)
        return OptaxState(
            weights.copy(),
            np.full(n, np.inf),
            status,
            inner,
            position,
            weights.copy(),
            OwnMetric(*unset),
        )

    def step(
        self, objective: Objective, point: Point, state: OptaxState
    ) -> tuple[Float[Array, " weight"], OptaxState]:
        frame = jax.tree.map(partial(jnp.where, state.value == jnp.inf), point.metric, state.frame)
        curvature = frame.diagonal[0]

        def weights_at(position: Array) -> Array:
            return state.origin + objective.task.free * frame.unwhiten(position) * jnp.sqrt(
                curvature
            )

        def value_at(position: Array) -> Array:
            # A pass gives the gradient itself; nothing can be differentiated through its loop.
            weights = weights_at(position)
            fixed = jax.lax.stop_gradient(weights)
            loss = _evaluate(self.loss, fixed, objective.task.target)
            value, gradient = objective.evaluate(fixed, loss)
            return (value + jnp.nan_to_num(gradient) @ (weights - fixed)) / curvature

        gradient = frame.whiten(point.gradient) / jnp.sqrt(curvature)
        extra = {"value": point.value / curvature, "grad": gradient, "value_fn": value_at}
        optimizer = optax.with_extra_args_support(self.optimizer)
        updates, inner = optimizer.update(gradient, state.inner, state.position, **extra)

        gain = jnp.sum(point.metric.whiten(point.gradient) ** 2) / 2
        converged, running = point.fresh & (gain < point.tolerance), state.status == Status.RUNNING
        verdict = jnp.where(converged, Status.CONVERGED, Status.RUNNING)
        verdict = jnp.where(jnp.isfinite(point.value), verdict, Status.STALLED)
        status = jnp.where(running, verdict, state.status).astype(jnp.int32)
        improved = running & (converged | (point.value < state.value))
        moved = (inner, state.position + updates)
        inner, position = jax.tree.map(
            partial(jnp.where, status == Status.RUNNING), moved, (state.inner, state.position)
        )
        best, value = jax.tree.map(partial(jnp.where, improved), point[:2], state[:2])
        state = OptaxState(best, value, status, inner, position, state.origin, frame)
        return weights_at(position), state


@jax.custom_batching.custom_vmap
def _evaluate(loss: Loss, weights: Float[Array, " weight"], target: Target) -> Evaluation:
    return loss.evaluate(weights, target)


@_evaluate.def_vmap
def _on_one_design(n: int, batched: list[Any], loss: Loss, *task: Any) -> tuple[Evaluation, Any]:
    """A line search has branches, and `vmap` gives those a copy of the design for each neuron."""
    loss = jax.tree.map(lambda array, copied: array[0] if copied else array, loss, batched[0])
    axes = jax.tree.map(lambda each: 0 if each else None, tuple(batched[1:]))
    return jax.vmap(loss.evaluate, axes, axis_size=n)(*task), Evaluation(True, True)


@partial(compiled, static_argnums=0)
def _init(optimizer: Any, positions: Float[Array, "slot weight"]) -> Any:
    return jax.vmap(optimizer.init)(positions)


Stepper = QuasiNewtonStepper | OptaxStepper
