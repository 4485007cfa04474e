"""A model bound to a recording, as differentiable functions of the parameters."""

from dataclasses import replace
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from neurojax.core.design import Chunk
from neurojax.core.objective import where_scored
from neurojax.model.families import Family
from neurojax.model.streaming import StreamedDesign

Params = dict[str, Any]


class Problem(eqx.Module):
    """A pytree whose methods work under `jit`, `grad`, `vmap` and `hessian`.

    They take a dict shaped like `fit.params`, and compute in its floating type.
    """

    design: StreamedDesign
    family: Family
    rows: Int[Array, " time"]

    def zeros(self) -> Params:
        """Parameters of the right shapes: every weight zero, and a variance of one."""
        layout = self.design.layout
        extra = {name: jnp.ones(layout.n_neurons) for name in self.family.extra_parameters}
        return layout.unpack(jnp.zeros((layout.n_neurons, layout.size))) | extra

    @jax.jit
    def log_likelihood(self, params: Params) -> Float[Array, " neuron"]:
        """Each neuron's log-likelihood in nats, with every constant."""
        return log_likelihood(self.design, self.family, params)

    @jax.jit
    def penalty(self, params: Params) -> Float[Array, " neuron"]:
        """Each neuron's penalty in nats."""
        layout = self.design.layout
        weights = layout.pack(params)
        values = jax.vmap(layout.penalty(jnp).value)(layout.strengths(jnp), weights)
        return values.astype(jnp.result_type(weights, float))

    def objective(self, params: Params) -> Float[Array, " neuron"]:
        """What `fit` minimizes for each neuron: the penalty less the log-likelihood."""
        return self.penalty(params) - self.log_likelihood(params)

    @jax.jit
    def predict(self, params: Params) -> Float[Array, "time neuron"]:
        """The expected response in each bin; NaN in a bin that is left out."""
        return predict(self.design, self.family, params)[self.rows]


def map_bins(
    design: StreamedDesign, params: Params, function: Any, *per_neuron: Any, chunks: Any = None
) -> Any:
    """`function(rows, predictor, *per_neuron)` for each chunk and neuron, stacked in that order."""
    weights = design.layout.pack(params)
    design = replace(design, dtype=jnp.result_type(weights, float))

    def one(chunk: Chunk, weights: Array, neuron: Array, *rest: Any) -> Any:
        rows = chunk.of(neuron)
        return function(rows, design.predictor(rows, weights), *rest)

    neurons = jnp.arange(len(weights))
    return design.map(
        lambda chunk: jax.vmap(partial(one, chunk))(weights, neurons, *per_neuron), chunks
    )


@jax.jit
def log_likelihood(
    design: StreamedDesign, family: Family, params: Params
) -> Float[Array, " neuron"]:
    """The total over the scored bins."""

    def total(rows: Chunk, predictor: Array, extra: Params) -> Array:
        return where_scored(rows, partial(family.log_likelihood, **extra), predictor).sum()

    extra = {name: params[name] for name in family.extra_parameters}
    return map_bins(design, params, total, extra).sum(axis=0)


def predict(
    design: StreamedDesign, family: Family | None, params: Params, chunks: Any = None
) -> Float[Array, "row neuron"]:
    """The expected response in each row of the design; with no family, the linear predictor."""

    def mean(rows: Chunk, predictor: Array) -> Array:
        return predictor if family is None else family.mean(predictor, rows.attempts)

    scored = design.scored if chunks is None else design.scored[chunks]
    means = jnp.where(scored[:, None], map_bins(design, params, mean, chunks=chunks), jnp.nan)
    return means.swapaxes(1, 2).reshape(-1, design.layout.n_neurons)
