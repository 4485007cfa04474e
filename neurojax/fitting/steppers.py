"""How one neuron moves after each pass: by our quasi-Newton steps, or by the user's optimizer.

Either way the state has `best`, the best weights so far, and `status`.
"""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from neurojax.core import metric
from neurojax.core.metric import OwnMetric, SharedMetric
from neurojax.core.objective import Objective
from neurojax.core.quasi_newton import Status, quasi_newton


class Point(NamedTuple):
    """Weights, what the last pass found there, and the neuron's latest sound metric."""

    weights: Float[Array, " weight"]
    value: Float[Array, ""]
    gradient: Float[Array, " weight"]
    lowest: Float[Array, ""]  # the least value of any pass
    metric: OwnMetric
    fresh: Bool[Array, ""]  # the metric is that of these very weights


class QuasiNewtonStepper(eqx.Module):
    """The default solver, preconditioned with the neuron's metric."""

    shared: SharedMetric | None
    tolerance: float
    noise: float
    patience: float
    memory: int = eqx.field(static=True)

    def init(self, point: Point) -> Any:
        return quasi_newton(memory=self.memory).init(point.weights)

    def step(
        self, objective: Objective, neuron: Int[Array, ""], point: Point, state: Any
    ) -> tuple[Float[Array, " weight"], Any]:
        solver = quasi_newton(self.tolerance, self.memory, self.noise, self.patience)
        precondition = partial(metric.solve, point.metric, self.shared, objective.free[neuron])
        updates, state = solver.update(
            point.gradient, state, point.weights, value=point.value, precondition=precondition
        )
        return point.weights + updates, state


class OptaxState(NamedTuple):
    """The user's optimizer moves `position`, in coordinates set by `origin` and `frame`."""

    best: Float[Array, " weight"]
    status: Int[Array, ""]
    inner: Any
    position: Float[Array, " weight"]
    origin: Float[Array, " weight"]
    frame: OwnMetric


class OptaxStepper(eqx.Module):
    """Any Optax transformation.

    It sees whitened weights, starting at zero, and an objective whose Hessian there is the
    identity. A step of length one changes the predictor by about one. So a learning rate means the
    same whatever the units, the rate or the number of bins.
    """

    optimizer: Any = eqx.field(static=True)
    tolerance: float

    def init(self, point: Point) -> OptaxState:
        position, running = jnp.zeros_like(point.weights), jnp.int32(Status.RUNNING)
        inner = self.optimizer.init(position)
        return OptaxState(point.weights, running, inner, position, point.weights, point.metric)

    def step(
        self, objective: Objective, neuron: Int[Array, ""], point: Point, state: OptaxState
    ) -> tuple[Float[Array, " weight"], OptaxState]:
        curvature = state.frame.diagonal[0]

        def weights_at(position: Array) -> Array:
            shift = state.frame.unwhiten(position) * jnp.sqrt(curvature)
            return state.origin + objective.free[neuron] * shift

        gradient = state.frame.whiten(point.gradient) / jnp.sqrt(curvature)
        updates, inner = optax.with_extra_args_support(self.optimizer).update(
            gradient,
            state.inner,
            state.position,
            value=point.value / curvature,
            grad=gradient,
            value_fn=lambda position: objective.value(weights_at(position), neuron) / curvature,
        )
        gain = jnp.sum(point.metric.whiten(point.gradient) ** 2) / 2
        converged, running = point.fresh & (gain < self.tolerance), state.status == Status.RUNNING
        verdict = jnp.where(jnp.isfinite(point.value), Status.RUNNING, Status.STALLED)
        verdict = jnp.where(converged & jnp.isfinite(point.value), Status.CONVERGED, verdict)
        status = jnp.where(running, verdict, state.status).astype(jnp.int32)
        improved = running & (converged | (point.value <= point.lowest))
        best = jnp.where(improved, point.weights, state.best)
        position = jnp.where(status == Status.RUNNING, state.position + updates, state.position)
        inner = jax.tree.map(partial(jnp.where, status == Status.RUNNING), inner, state.inner)
        state = state._replace(best=best, status=status, inner=inner, position=position)
        return weights_at(position), state


Stepper = QuasiNewtonStepper | OptaxStepper
