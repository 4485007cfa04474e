"""What the solver minimizes for one neuron: sums over the bins, then the objective from those."""

from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from neurojax.core.curvature import Gram
from neurojax.core.design import Chunk, Design, StoredDesign
from neurojax.core.module import Module, changed
from neurojax.core.penalty import FlatPenalty

# How a bin counts in a Hessian: by the second derivative at its response, by the mean of that, or
# by the first if it is positive; or as one, if it is scored, or if its response is uncertain.
Curvature = Literal["observed", "expected", "convex", "scored", "uncertain"]


class Likelihood(Protocol):
    """What the solver needs of a family."""

    def kernel(self, predictor: Array, response: Array, attempts: Any, **extra: Any) -> Array:
        """The part of each bin's log-likelihood that depends on the predictor."""

    def mean(self, predictor: Array, attempts: Any) -> Array:
        """The expected response. The kernel's derivatives must be linear in the response."""

    def attempts(self, given: Array | None) -> Any:
        """What the link's output is multiplied by, to give the expected response."""

    def profile(self, loss: Array, n_bins: Array, sum_of_squares: Array) -> Array:
        """The negative log-likelihood, up to a constant, given the kernels' negated sum."""


def where_scored(rows: Chunk, function: Any, predictor: Float[Array, " time"]) -> Array:
    """`function(predictor, response, attempts)` in scored bins; zero, gradient too, elsewhere."""
    harmless = jnp.where(rows.scored, predictor, 0.5)
    small = rows.response.dtype == jnp.uint8  # kept so, for a table of factorials
    response = rows.response if small else rows.response.astype(predictor.dtype)
    values = function(harmless, response, rows.attempts).astype(predictor.dtype)
    return jnp.where(rows.scored, values, 0)


class Evaluation(NamedTuple):
    """A function's value and gradient."""

    value: Float[Any, ""]
    gradient: Float[Any, " weight"]


class Target(NamedTuple):
    """Whose responses are scored, which fold of them is not, and the family's own parameters."""

    neuron: Int[Any, ""]
    held_out: Int[Any, ""] | None = None
    extra: dict[str, Float[Any, ""]] | None = None


class Clusters(Module):
    """Runs of consecutive rows. At most `span` of them meet any one chunk."""

    starts: Int[Any, " cluster"]
    span: int = eqx.field(static=True)

    @classmethod
    def of(cls, starts: Int[np.ndarray, " cluster"], chunk: int) -> "Clusters":
        """From each one's first row, in order. The first also takes any rows before it."""
        return cls(
            np.append(0, starts[1:]).astype(np.int32), int(np.bincount(starts // chunk).max()) + 1
        )


class Loss(Module):
    """The negated sum of the likelihood's kernels. The losses of a design's parts add up.

    A chunk is computed in the design's type, and chunks are summed in that of the weights.
    """

    design: Design
    likelihood: Likelihood

    def predictor(
        self, rows: Chunk, weights: Float[Array, " weight"], linked: bool = True
    ) -> Float[Array, " time"]:
        """What the likelihood is a function of. Unless `linked`, before a learned link."""
        return self.design.predictor(rows, weights)

    def linearized(self, rows: Chunk, weights: Float[Array, " weight"]) -> tuple[Chunk, Array]:
        """Rows whose columns are the predictor's derivatives here; and the predictor."""
        return rows, self.predictor(rows, weights)

    def evaluate(self, weights: Float[Array, " weight"], target: Target) -> Evaluation:
        """The value and the gradient, in one pass."""
        if isinstance(self.design, StoredDesign) and self.design.own_at is not None:
            return self._evaluate_merged(self.design, weights, target)

        def add(total: Evaluation, _: Array, chunk: Chunk) -> Evaluation:
            value, gradient = self._evaluate_rows(chunk.of(*target[:2]), weights, target)
            return Evaluation(total.value + value, total.gradient + gradient)

        zeros = 0 * weights  # batched from the start, which spares vmap a second trace of the loop
        return self.design.fold(add, Evaluation(zeros[0], zeros))

    def _evaluate_rows(self, rows: Chunk, weights: Array, target: Target) -> tuple[Array, Array]:
        value, slopes = jax.value_and_grad(self.of)(self.predictor(rows, weights), rows, target)
        return value, self.design.transposed(rows, slopes)

    def _evaluate_merged(self, design: StoredDesign, weights: Array, target: Target) -> Evaluation:
        """Own weights ride in the shared product, in the unused place of coupling to oneself."""
        assert design.own_at is not None
        n_own = len(design.own_at) // design.chunks.response.shape[1]
        at = 1 + design.own_at.start + target.neuron * n_own
        intercept, own, shared = jnp.split(weights, [1, 1 + n_own])
        merged = jax.lax.dynamic_update_slice(jnp.concatenate([intercept, shared]), own, [at])
        without_own = Loss(changed(design, own_at=None), self.likelihood)
        value, gradient = without_own.evaluate(merged, target)
        own = jax.lax.dynamic_slice(gradient, [at], [n_own])
        return Evaluation(value, jnp.concatenate([gradient[:1], own, gradient[1:]]))

    def by_cluster(
        self, weights: Float[Array, " weight"], target: Target, clusters: Clusters
    ) -> tuple[Float[Array, ""], Float[Array, "cluster weight"], Float[Array, " cluster"]]:
        """The value; and for each cluster of rows, its gradient and its number of scored bins."""

        def add(totals: tuple[Array, Array], _: Array, chunk: Chunk) -> tuple[Array, Array]:
            rows, predictor = self.linearized(chunk.of(*target[:2]), weights)
            value, slopes = jax.value_and_grad(self.of)(predictor, rows, target)
            which = jnp.searchsorted(clusters.starts, rows.row, "right") - 1  # type: ignore[arg-type]
            members = which == which[0] + jnp.arange(clusters.span)[:, None]
            gradients = jax.vmap(partial(self.design.transposed, rows))(members * slopes)
            sums = jnp.column_stack(
                [gradients, (members & rows.scored).sum(axis=1, dtype=slopes.dtype)]
            )
            sums += jax.lax.dynamic_slice_in_dim(totals[1], which[0], clusters.span)
            return totals[0] + value, jax.lax.dynamic_update_slice_in_dim(
                totals[1], sums, which[0], 0
            )

        n, zero = len(clusters.starts), 0 * weights[0]
        value, sums = self.design.fold(
            add, (zero, jnp.full((n + clusters.span, len(weights) + 1), zero))
        )
        return value, sums[:n, :-1], sums[:n, -1]

    def hessian(
        self,
        weights: Float[Array, " weight"],
        target: Target,
        gram: Gram,
        kind: Curvature = "convex",
    ) -> Float[Array, "focus focus"]:
        """Of the leading weights."""

        def add(total: Array, index: Array, chunk: Chunk) -> Array:
            rows, predictor = self.linearized(gram.thin(chunk, index).of(*target[:2]), weights)
            return gram.add(total, index, rows, self._curvature(predictor, rows, target, kind))

        like = self.design.abstract_chunk()
        size = 1 + like.own.shape[1] + gram.n_shared
        start = gram.start(size, self.design.capacity, like.shared)
        return gram.finish(self.design.fold(add, start), size)

    def of(self, predictor: Float[Array, " time"], rows: Chunk, target: Target) -> Float[Array, ""]:
        """The loss of some rows."""
        extra = {name: x.astype(predictor.dtype) for name, x in (target.extra or {}).items()}
        return -where_scored(rows, partial(self.likelihood.kernel, **extra), predictor).sum()

    def _curvature(
        self, predictor: Array, rows: Chunk, target: Target, kind: Curvature
    ) -> Float[Array, " time"]:
        if kind == "scored":
            return rows.scored.astype(predictor.dtype)
        if kind == "expected":
            rows = rows._replace(response=self.likelihood.mean(predictor, rows.attempts))
        slopes = partial(jax.grad(self.of), rows=rows, target=target)
        slope, curvature = jax.jvp(slopes, [predictor], [jnp.ones_like(predictor)])
        if kind == "uncertain":
            return (jnp.abs(slope) > 0.01).astype(predictor.dtype)
        return jnp.maximum(curvature, 0) if kind == "convex" else curvature


class Task(NamedTuple):
    """All that sets one minimization apart from the others on the same design.

    A neuron has several tasks where it is fitted to several folds, or with several sets of weights.
    """

    target: Target
    free: Bool[Any, " weight"]
    strengths: Float[Any, " term"]
    n_bins: Float[Any, ""]
    sum_of_squares: Float[Any, ""]


class Objective(NamedTuple):
    """A task's negative log-likelihood, less constants, plus its penalties."""

    likelihood: Likelihood
    penalty: FlatPenalty
    task: Task

    def evaluate(self, weights: Float[Array, " weight"], loss: Evaluation) -> Evaluation:
        """From the loss: the value, and the gradient of all but the penalty's corners."""
        (value, slope), strengths = self.profile(loss), self.task.strengths
        gradient = slope * loss.gradient + self.penalty.pull(strengths, weights)
        value += self.penalty.value(strengths, weights)
        return Evaluation(value, jnp.where(self.task.free, gradient, 0))

    def hessian(
        self, loss: Evaluation, hessian: Float[Array, "focus focus"]
    ) -> Float[Array, "focus focus"]:
        """From that of the loss, with any extra parameters held."""
        prior = self.penalty.matrix(self.task.strengths, np.s_[: len(hessian)])
        return self.profile(loss)[1] * hessian + prior

    def profile(self, loss: Evaluation) -> tuple[Array, Array]:
        """The negative log-likelihood, and its slope in the loss."""
        profile = jax.value_and_grad(self.likelihood.profile)
        return profile(loss.value, self.task.n_bins, self.task.sum_of_squares)


BY_TASK = Objective(None, None, 0)  # type: ignore[arg-type]  # the axes for vmap over tasks
