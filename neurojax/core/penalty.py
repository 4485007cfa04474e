"""A neuron's penalties as one function of its flat weights and of each term's strength."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

Strengths = Float[Any, " term"]
Weights = Float[Any, " weight"]


class FlatPenalty(NamedTuple):
    """`s * (w' Q w / 2 + sum over groups of |sparse * w|)`, where `s` is the term's strength.

    Attributes:
        term: Each weight's place among the strengths. Place 0, for no term, has a strength of 1.
        quadratic: `Q`, with a block for each term; or only its diagonal, if that is all of it.
        floor: How firmly a strength of 1 holds each weight, in the weakest direction.
        sparse: None if no term has exact zeros.
        group: A number below the weights' count for each weight's group; None if each is alone.
    """

    term: Int[Any, " weight"]
    quadratic: Float[Any, "weight *weight"]
    floor: Weights
    sparse: Weights | None = None
    group: Int[Any, " weight"] | None = None

    def in_units(self, scale: Float[np.ndarray, " weight"]) -> "FlatPenalty":
        """The same penalty, for weights that are `scale` times as large."""
        quadratic = self.quadratic / scale
        return self._replace(
            quadratic=(quadratic.T / scale).T,
            floor=self.floor / scale**2,
            sparse=None if self.sparse is None else self.sparse / scale,
        )

    def value(self, strengths: Strengths, weights: Weights) -> Float[Array, ""]:
        """In nats."""
        return self.pull(strengths, weights) @ weights / 2 + self.corners(strengths, weights)

    def pull(self, strengths: Strengths, weights: Weights) -> Weights:
        """The gradient of the quadratic part."""
        diagonal = self.quadratic.ndim == 1
        product = self.quadratic * weights if diagonal else self.quadratic @ weights
        return strengths[self.term] * product

    def matrix(self, strengths: Strengths, where: slice = np.s_[:]) -> Float[Any, "some some"]:
        """The Hessian of the quadratic part, for some of the weights. In JAX or NumPy."""
        xp, quadratic = strengths.__array_namespace__(), self.quadratic
        block = xp.diag(quadratic[where]) if quadratic.ndim == 1 else quadratic[where, where]
        return strengths[self.term[where]][:, None] * block

    def corners(self, strengths: Strengths, weights: Weights) -> Any:
        """The value of the part that gives exact zeros."""
        if self.sparse is None:
            return 0.0
        scaled = strengths[self.term] * self.sparse * weights
        return self._group_norms(scaled).sum()

    def shrink(self, strengths: Strengths, weights: Weights, stiffness: Weights) -> Weights:
        """The `v` that minimizes `corners(v) + sum(stiffness * (v - weights)²) / 2`.

        `stiffness` must be as `even_out` leaves it.
        """
        assert self.sparse is not None
        size = self._by_weight(self._group_norms(self.sparse * weights))
        threshold = strengths[self.term] * self.sparse**2 / stiffness
        kept = jnp.where(size > threshold, 1 - threshold / size, 0)
        return weights * jnp.where(self.sparse > 0, kept, 1)

    def critical(self, gradient: Weights) -> Float[Array, ""]:
        """The least strength at which the corners withstand a gradient."""
        assert self.sparse is not None
        return self._group_norms(jnp.where(self.sparse > 0, gradient / self.sparse, 0)).max()

    def even_out(self, stiffness: Weights) -> Weights:
        """Averaged within each group, so that a group shrinks as one."""
        if self.sparse is None or self.group is None:
            return stiffness
        squares = jnp.where(self.sparse > 0, self.sparse**2, 1)
        mean = self._group_sums(stiffness / squares) / self._group_sums(jnp.ones_like(squares))
        return self._by_weight(mean) * squares

    def _group_norms(self, values: Weights) -> Weights:
        if self.group is None:
            return jnp.abs(values)
        squares = self._group_sums(values**2)
        return jnp.where(squares > 0, jnp.sqrt(jnp.where(squares > 0, squares, 1)), 0)

    def _group_sums(self, values: Weights) -> Weights:
        assert self.group is not None
        return jax.ops.segment_sum(values, self.group, len(values))

    def _by_weight(self, by_group: Weights) -> Weights:
        return by_group if self.group is None else by_group[self.group]
