"""What the solver minimizes for one neuron, with its derivatives, in one pass over the design."""

from typing import Any, NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from neurojax.core.curvature import ExactGram, SampledGram
from neurojax.core.design import Chunk, Design


class Likelihood(Protocol):
    """What the solver needs of a family."""

    def kernel(self, predictor: Array, response: Array, attempts: Array | None) -> Array:
        """The part of each bin's log-likelihood that depends on the predictor."""

    def profile(self, loss: Array, n_bins: Array, sum_of_squares: Array) -> Array:
        """The negative log-likelihood, up to a constant, given the kernels' negated sum."""


def where_scored(rows: Chunk, function: Any, predictor: Float[Array, " time"]) -> Array:
    """`function(predictor, response, attempts)` in scored bins; zero, gradient too, elsewhere."""
    harmless = jnp.where(rows.scored, predictor, 0.5)
    values = function(harmless, rows.response.astype(predictor.dtype), rows.attempts)
    return jnp.where(rows.scored, values, 0)


class Evaluation(NamedTuple):
    """The objective at a point. The Hessian is of the leading columns, and only on request."""

    value: Float[Array, ""]
    gradient: Float[Array, " weight"]
    hessian: Float[Array, "focus focus"] | None


class Objective(eqx.Module):
    """The negative log-likelihood, less constants, plus `sum(ridge * w²) / 2`.

    A chunk is computed in the design's type, and chunks are summed in that of the weights.
    """

    design: Design
    likelihood: Likelihood
    ridge: Float[Array, " weight"]
    free: Bool[Array, "neuron weight"]
    n_bins: Float[Array, " neuron"]
    sum_of_squares: Float[Array, " neuron"]

    def evaluate(
        self,
        weights: Float[Array, " weight"],
        neuron: Int[Array, ""],
        gram: ExactGram | SampledGram | None = None,
        diagonal: Any = None,
    ) -> Evaluation:
        """One pass. With `gram`, also the Hessian, at whose diagonal `diagonal` is a guess."""

        def add(totals: Any, index: Array, chunk: Chunk) -> Any:
            rows = chunk.of(neuron)
            predictor = self.design.predictor(rows, weights)
            ones = jnp.ones_like(predictor)

            def losses_and_slopes(at: Array) -> tuple[Array, Array]:
                losses, pull = jax.vjp(lambda p: -where_scored(rows, self.likelihood.kernel, p), at)
                return losses, pull(ones)[0]

            loss, gradient, hessian = totals
            if gram is None:
                losses, slopes = losses_and_slopes(predictor)
            else:
                (losses, slopes), (_, bends) = jax.jvp(losses_and_slopes, [predictor], [ones])
                hessian = gram.add(hessian, index, rows, jnp.maximum(bends, 0), diagonal)
            return loss + losses.sum(), gradient + self.design.transposed(rows, slopes), hessian

        like = self.design.abstract_chunk().shared
        empty = gram and gram.start(len(diagonal), self.design.capacity, like)
        start = (jnp.zeros((), weights.dtype), jnp.zeros_like(weights), empty)
        loss, gradient, hessian = self.design.fold(add, start)
        value, factor = jax.value_and_grad(self.likelihood.profile)(
            loss, self.n_bins[neuron], self.sum_of_squares[neuron]
        )
        pull = self.ridge * weights
        return Evaluation(
            value + pull @ weights / 2,
            jnp.where(self.free[neuron], factor * gradient + pull, 0),
            factor * gram.finish(hessian) + jnp.diag(self.ridge[: len(diagonal)]) if gram else None,
        )

    def value(self, weights: Float[Array, " weight"], neuron: Int[Array, ""]) -> Float[Array, ""]:
        """The objective alone, differentiable once."""
        fixed = jax.lax.stop_gradient(weights)
        value, gradient, _ = self.evaluate(fixed, neuron)
        return value + jnp.nan_to_num(gradient) @ (weights - fixed)
