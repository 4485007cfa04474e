"""What the solver minimizes for one neuron: sums over the bins, then the objective from those."""

from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from neurojax.core.curvature import Gram
from neurojax.core.design import Chunk, Design, StoredDesign


class Likelihood(Protocol):
    """What the solver needs of a family."""

    def kernel(self, predictor: Array, response: Array, attempts: Array | None) -> Array:
        """The part of each bin's log-likelihood that depends on the predictor."""

    def attempts(self, given: Array | None) -> Any:
        """What the link's output is multiplied by, to give the expected response."""

    def profile(self, loss: Array, n_bins: Array, sum_of_squares: Array) -> Array:
        """The negative log-likelihood, up to a constant, given the kernels' negated sum."""


def where_scored(rows: Chunk, function: Any, predictor: Float[Array, " time"]) -> Array:
    """`function(predictor, response, attempts)` in scored bins; zero, gradient too, elsewhere."""
    harmless = jnp.where(rows.scored, predictor, 0.5)
    values = function(harmless, rows.response.astype(predictor.dtype), rows.attempts)
    return jnp.where(rows.scored, values, 0)


class Evaluation(NamedTuple):
    """A function's value and gradient."""

    value: Float[Any, ""]
    gradient: Float[Any, " weight"]


class Loss(eqx.Module):
    """The negated sum of the likelihood's kernels. The losses of a design's parts add up.

    A chunk is computed in the design's type, and chunks are summed in that of the weights.
    """

    design: Design
    likelihood: Likelihood

    def evaluate(self, weights: Float[Array, " weight"], neuron: Int[Array, ""]) -> Evaluation:
        """The value and the gradient, in one pass."""
        if isinstance(self.design, StoredDesign) and self.design.own_at is not None:
            return self._evaluate_merged(self.design, weights, neuron)

        def add(total: Evaluation, _: Array, chunk: Chunk) -> Evaluation:
            rows = chunk.of(neuron)
            value, slopes = jax.value_and_grad(self._of)(self.design.predictor(rows, weights), rows)
            gradient = self.design.transposed(rows, slopes)
            return Evaluation(total.value + value, total.gradient + gradient)

        zeros = 0 * weights  # batched from the start, which spares vmap a second trace of the loop
        return self.design.fold(add, Evaluation(zeros[0], zeros))

    def _evaluate_merged(self, design: StoredDesign, weights: Array, neuron: Array) -> Evaluation:
        """Own weights ride in the shared product, in the unused place of coupling to oneself."""
        assert design.own_at is not None
        n_own = len(design.own_at) // design.chunks.response.shape[1]
        at = 1 + design.own_at.start + neuron * n_own
        intercept, own, shared = jnp.split(weights, [1, 1 + n_own])
        merged = jax.lax.dynamic_update_slice(jnp.concatenate([intercept, shared]), own, [at])
        without_own = Loss(replace(design, own_at=None), self.likelihood)
        value, gradient = without_own.evaluate(merged, neuron)
        own = jax.lax.dynamic_slice(gradient, [at], [n_own])
        return Evaluation(value, jnp.concatenate([gradient[:1], own, gradient[1:]]))

    def hessian(
        self, weights: Float[Array, " weight"], neuron: Int[Array, ""], gram: Gram
    ) -> Float[Array, "focus focus"]:
        """Of the leading weights, leaving out any bin whose curvature is negative."""

        def add(total: Array, index: Array, chunk: Chunk) -> Array:
            rows = gram.thin(chunk, index).of(neuron)
            predictor = self.design.predictor(rows, weights)
            _, curvature = jax.jvp(
                lambda at: jax.grad(self._of)(at, rows), [predictor], [jnp.ones_like(predictor)]
            )
            return gram.add(total, index, rows, jnp.maximum(curvature, 0))

        like = self.design.abstract_chunk()
        size = 1 + like.own.shape[1] + gram.n_shared
        start = gram.start(size, self.design.capacity, like.shared)
        return gram.finish(self.design.fold(add, start), size).astype(like.shared.dtype)

    def _of(self, predictor: Float[Array, " time"], rows: Chunk) -> Float[Array, ""]:
        return -where_scored(rows, self.likelihood.kernel, predictor).sum()


class Objective(eqx.Module):
    """One neuron's negative log-likelihood, less constants, plus `sum(ridge * w²) / 2`."""

    likelihood: Likelihood
    ridge: Float[Any, " weight"]
    free: Bool[Any, " weight"]
    n_bins: Float[Any, ""]
    sum_of_squares: Float[Any, ""]

    def evaluate(self, weights: Float[Array, " weight"], loss: Evaluation) -> Evaluation:
        """The value and the gradient, from those of the loss."""
        value, slope = self._profile(loss)
        pull = self.ridge * weights
        gradient = jnp.where(self.free, slope * loss.gradient + pull, 0)
        return Evaluation(value + jnp.sum(pull * weights) / 2, gradient)

    def hessian(
        self, loss: Evaluation, hessian: Float[Array, "focus focus"]
    ) -> Float[Array, "focus focus"]:
        """From that of the loss, with any extra parameters held."""
        return self._profile(loss)[1] * hessian + jnp.diag(self.ridge[: len(hessian)])

    def _profile(self, loss: Evaluation) -> tuple[Array, Array]:
        profile = jax.value_and_grad(self.likelihood.profile)
        return profile(loss.value, self.n_bins, self.sum_of_squares)
