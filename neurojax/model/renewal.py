"""The loss of a renewal model, whose bins are tied together by the intervals that they lie in.

The terms give a rate, whose integral over a segment is its length in rescaled time. The
log-likelihood is the log rate at each spike, plus the law's of those lengths. A first pass finds
the lengths. With the law's slopes there held, the loss is Poisson's under an exposure for each bin,
so a second pass, by the usual code, gives the gradient.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from neurojax.core.curvature import Gram
from neurojax.core.design import Chunk, Design, Wrapped
from neurojax.core.laws import Law
from neurojax.core.module import Module, changed
from neurojax.core.objective import Clusters, Curvature, Evaluation, Loss, Target, where_scored
from neurojax.model.layout import Layout
from neurojax.model.segments import Segments, Train

Weights = Float[Array, " weight"]
Lengths = Float[Array, " segment"]


class _Exposed(Wrapped):
    """One neuron's design, whose response is its spikes and whose attempts are the exposure."""

    segments: Segments
    neuron: Int[Array, ""]
    slopes: Float[Array, " segment+1"]  # of the loss, in the length of the segment before each knot

    def chunk(self, index: Int[Array, ""]) -> Chunk:
        chunk, knots = self.inner.chunk(index), self.segments.knots(self.neuron, index)
        slopes = jax.lax.dynamic_slice_in_dim(self.slopes, knots.first, len(knots.bins) + 1)
        like = jnp.zeros(self.segments.chunk, slopes.dtype)
        (exposure,) = jax.vjp(knots.integrate, like)[1](slopes)
        exposure = exposure.astype(chunk.shared.dtype)
        return chunk._replace(response=knots.spikes(len(like))[None], attempts=exposure[None])


class RenewalLoss(Module):
    """It has the methods of `Loss`, but its design must be whole: parts do not add up.

    Attributes:
        binned: The loss of the same terms, were the law exponential.
    """

    binned: Loss
    layout: Layout
    segments: Segments

    @property
    def design(self) -> Design:
        return self.binned.design

    @property
    def likelihood(self) -> Any:
        return self.binned.likelihood

    def rescaled(self, weights: Weights, target: Target) -> tuple[Lengths, Float[Array, ""]]:
        """Each segment's length in expected spikes; and the sum of the log rate a bin at spikes."""
        neuron = self._neuron(target)
        if self.layout.constant:
            train = self.segments.train(neuron)
            at_spikes = train.spike.sum(dtype=weights.dtype) * weights[0]
            return jnp.exp(weights[0]) * train.lengths.astype(weights.dtype), at_spikes

        @jax.checkpoint
        def measure(index: Array) -> tuple[Array, Array, Array]:
            rows, knots = self._rows(index, target), self.segments.knots(neuron, index)
            predictor = self.binned.predictor(rows, weights)
            at_spikes = predictor[knots.bins].sum(where=knots.spike, dtype=weights.dtype)
            rates = _rates(rows, predictor).astype(weights.dtype)
            return knots.first, knots.integrate(rates), at_spikes

        def add(index: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
            first, sums, at_spikes = measure(index)
            sums += jax.lax.dynamic_slice_in_dim(totals[0], first, len(sums))
            lengths = jax.lax.dynamic_update_slice_in_dim(totals[0], sums, first, 0)
            return lengths, totals[1] + at_spikes

        zero = 0 * weights[0]
        start = jnp.full(self.segments.most + 1, zero), zero
        lengths, at_spikes = jax.lax.fori_loop(0, self.design.n_chunks, add, start)
        return lengths[1:], at_spikes

    def log_likelihood(self, weights: Weights, target: Target) -> Float[Array, ""]:
        """Of the spike times, as a density per second."""
        (lengths, at_spikes), train = self.rescaled(weights, target), self._train(target)
        in_seconds = (train.spike.sum() * jnp.log(self.segments.dt)).astype(weights.dtype)
        return at_spikes - self._losses(train, lengths, weights).sum() - in_seconds

    def evaluate(self, weights: Weights, target: Target) -> Evaluation:
        if self.layout.constant:
            return Evaluation(*jax.value_and_grad(self._value)(weights, target))
        (lengths, at_spikes), train = self.rescaled(weights, target), self._train(target)
        losses, pull_back = jax.vjp(partial(self._losses, train), lengths, weights)
        slopes, in_shape = pull_back(jnp.ones_like(losses))
        gradient = self._exposed(slopes, target).evaluate(weights, target).gradient
        return Evaluation(losses.sum() - at_spikes, gradient + in_shape)

    def by_cluster(
        self, weights: Weights, target: Target, clusters: Clusters
    ) -> tuple[Float[Array, ""], Float[Array, "cluster weight"], Float[Array, " cluster"]]:
        train, n = self._train(target), len(clusters.starts)
        if self.layout.constant and n == 1:
            value, gradient = self.evaluate(weights, target)
            return value, gradient[None], train.lengths.sum()[None]
        lengths, at_spikes = self.rescaled(weights, target)
        losses, slopes, in_shape = self._derivatives(train, lengths, weights)
        _, gradients, counts = self._exposed(slopes, target).by_cluster(weights, target, clusters)
        rows = self.segments.part(self.segments.rows, self._neuron(target))
        in_shape = jax.ops.segment_sum(
            in_shape, jnp.searchsorted(clusters.starts, rows, "right") - 1, n
        )
        return (
            losses.sum() - at_spikes,
            gradients + jnp.outer(in_shape, self._axis(weights)),
            counts,
        )

    def hessian(
        self, weights: Weights, target: Target, gram: Gram, kind: Curvature = "convex"
    ) -> Float[Array, "focus focus"]:
        """The expected one has no closed form, so the observed one stands for it."""
        if kind in ("observed", "expected"):
            return self._observed(weights, target, gram)
        hessian = self.binned.hessian(weights, target, gram, kind)
        if kind != "convex":
            return hessian
        # What the information would be if the rate changed little within an interval.
        law, axis = self._law(weights), self._axis(weights)
        (rate, both), (_, shape) = law.information(jnp.asarray(law.standard[1], weights.dtype))
        axis, n = axis[: len(hessian)], self._train(target).spike.sum()
        cross = both * jnp.outer(axis, hessian[0]) * jnp.sqrt(n / (hessian[0, 0] + 1e-30))
        return (rate * hessian + cross + cross.T + shape * n * jnp.diag(axis)).astype(hessian.dtype)

    def _observed(self, weights: Weights, target: Target, gram: Gram) -> Array:
        if self.layout.constant:
            return jax.jacfwd(jax.jacfwd(self._value))(weights, target)
        train, axis, neuron = self._train(target), self._axis(weights), self._neuron(target)
        lengths = self.rescaled(weights, target)[0]
        (_, slopes, _), along = jax.linearize(partial(self._derivatives, train), lengths, weights)
        bends, (_, mixed, in_shape) = along(1 + 0 * lengths, 0 * axis)[1], along(0 * lengths, axis)
        bends, mixed = (jnp.pad(values, (1, 0)) for values in (bends, mixed))

        def add(index: Array, totals: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            """The lengths' gradients. That of the segment which leaves the chunk is carried on."""
            knots, (outer, cross, carried) = self.segments.knots(neuron, index), totals
            rows, predictor = self.binned.linearized(self._rows(index, target), weights)
            constant = jnp.ones_like(predictor) if rows.constant is None else rows.constant
            columns = jnp.vstack([constant, rows.own, rows.shared]) * _rates(rows, predictor)
            gradients = jax.vmap(knots.integrate, out_axes=1)(columns.astype(weights.dtype))
            near = partial(
                jax.lax.dynamic_slice_in_dim, start_index=knots.first, slice_size=len(gradients)
            )
            cross += near(mixed) @ gradients
            gradients = gradients.at[0].add(carried)
            finished = near(bends) * (jnp.arange(len(gradients)) < knots.number)
            return outer + gradients.T * finished @ gradients, cross, gradients[knots.number]

        start = (0 * jnp.outer(weights, weights), 0 * weights, 0 * weights)
        outer, cross, last = jax.lax.fori_loop(0, self.design.n_chunks, add, start)
        outer += bends[jnp.sum(train.ends >= 0)] * jnp.outer(last, last)
        cross = jnp.outer(axis, cross + in_shape.sum() * axis / 2)
        held = self._exposed(slopes, target).hessian(weights, target, gram, "observed")
        return held + outer + cross + cross.T

    def _value(self, weights: Weights, target: Target) -> Float[Array, ""]:
        lengths, at_spikes = self.rescaled(weights, target)
        return self._losses(self._train(target), lengths, weights).sum() - at_spikes

    def _losses(self, train: Train, lengths: Lengths, weights: Weights) -> Lengths:
        return -train.log_likelihoods(self._law(weights), lengths)

    def _derivatives(self, train: Train, lengths: Lengths, weights: Weights) -> tuple[Lengths, ...]:
        """Each segment's loss, and its slopes in its own length and in the shape."""
        losses, along = jax.linearize(partial(self._losses, train), lengths, weights)
        axis = self._axis(weights)
        return losses, along(jnp.ones_like(lengths), 0 * axis), along(0 * lengths, axis)

    def _axis(self, weights: Weights) -> Weights:
        """One at the shape's place, if the law has a shape."""
        return jnp.asarray(self.layout.shape, weights.dtype)

    def _exposed(self, slopes: Lengths, target: Target) -> Loss:
        slopes = jnp.pad(slopes, (1, 0))
        design: Design = _Exposed(self.design, self.segments, self._neuron(target), slopes)
        return changed(self.binned, design=design)

    def _law(self, weights: Weights) -> Law:
        """With a mean of one."""
        return self.likelihood.interval_law.of(1, jnp.sum(weights * self._axis(weights)))

    def _rows(self, index: Array, target: Target) -> Chunk:
        return self.design.chunk(index).of(*target[:2])

    def _train(self, target: Target) -> Train:
        return self.segments.train(self._neuron(target))

    def _neuron(self, target: Target) -> Int[Array, ""]:
        """Among those of the segments."""
        fold = -1 if target.held_out is None else target.held_out
        return target.neuron + (fold + 1) * self.layout.n_neurons


def _rates(rows: Chunk, predictor: Array) -> Array:
    return where_scored(rows, lambda at, *_: jnp.exp(at), predictor)
