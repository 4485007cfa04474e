"""The loss of a model with a user's module in it, whose predictor is not linear in the weights."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from neurojax.core.curvature import Gram
from neurojax.core.design import Chunk, Design
from neurojax.core.objective import Curvature, Loss, Target
from neurojax.model.families import Family
from neurojax.model.layout import Layout


def loss_on(design: Design, layout: Layout, family: Family) -> Loss:
    """The loss that a model needs."""
    return LearnedLoss(design, family, layout) if layout.learned else Loss(design, family)


class LearnedLoss(Loss):
    """Its columns are the predictor's derivatives, so its usual Hessian is Gauss-Newton's."""

    layout: Layout

    def predictor(
        self, rows: Chunk, weights: Float[Array, " weight"], linked: bool = True
    ) -> Float[Array, " time"]:
        predictor, inputs = self.design.predictor(rows, weights), iter(rows.inputs)
        for feature, where in self.layout.learned:
            if feature.source is not None:
                predictor += feature.apply(weights[where], next(inputs).T)
            elif linked:
                predictor = feature.apply(weights[where], predictor)
        return predictor

    def linearized(self, rows: Chunk, weights: Float[Array, " weight"]) -> tuple[Chunk, Array]:
        def of_bin(row: Chunk) -> tuple[Array, Array]:
            alone = jax.tree.map(lambda array: array[..., None], row)
            return jax.value_and_grad(lambda at: self.predictor(alone, at)[0])(weights)

        predictor, columns = jax.vmap(of_bin, in_axes=-1, out_axes=-1)(rows)
        constant, own, shared = jnp.split(columns, [1, 1 + len(rows.own)])
        return rows._replace(constant=constant[0], own=own, shared=shared), predictor

    def hessian(
        self,
        weights: Float[Array, " weight"],
        target: Target,
        gram: Gram,
        kind: Curvature = "convex",
    ) -> Float[Array, "focus focus"]:
        if kind != "observed":
            return super().hessian(weights, target, gram, kind)

        def add(total: Array, _: Array, chunk: Chunk) -> Array:
            return total + jax.hessian(self._of_rows)(weights, chunk.of(*target[:2]), target)

        return self.design.fold(add, 0 * jnp.outer(weights, weights))

    def _evaluate_rows(self, rows: Chunk, weights: Array, target: Target) -> Any:
        return jax.value_and_grad(self._of_rows)(weights, rows, target)

    def _of_rows(self, weights: Array, rows: Chunk, target: Target) -> Array:
        return self.of(self.predictor(rows, weights), rows, target)
