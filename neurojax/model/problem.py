"""A model bound to a recording, as differentiable functions of the parameters."""

from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from neurojax.core.curvature import SummedGram
from neurojax.core.design import Chunk, Design
from neurojax.core.module import changed
from neurojax.core.objective import Target, where_scored
from neurojax.model import optimum
from neurojax.model.families import Family
from neurojax.model.layout import Layout
from neurojax.model.learning import loss_on
from neurojax.model.renewal import RenewalLoss
from neurojax.model.segments import Segments
from neurojax.model.streaming import StreamedDesign

Params = dict[str, Any]


class Problem(eqx.Module):
    """A pytree whose methods work under `jit`, `grad`, `vmap` and `hessian`.

    They take a dict shaped like `fit.params`, and compute in its floating type.
    """

    design: StreamedDesign
    family: Family
    rows: Int[Any, " time"]
    segments: Segments | None = None  # for a renewal family

    @property
    def layout(self) -> Layout:
        """The frozen terms. `model.bind(other, problem.layout)` applies them to other data."""
        return self.design.layout

    @property
    def scored(self) -> Bool[np.ndarray, " time"]:
        """Which of the recording's bins count."""
        return np.asarray(self.design.scored).ravel()[self.rows]

    def zeros(self) -> Params:
        """Parameters of the right shapes: zero weights, modules as given, and others of one."""
        n, extra = self.layout.n_neurons, self.family.extra_parameters
        flat = jnp.zeros((n, self.layout.size)) + self.layout.shape
        for feature, where in self.layout.learned:
            flat = flat.at[:, where].set(feature.initial)
        return self.layout.unpack(flat) | {name: jnp.ones(n) for name in extra}

    @jax.jit
    def log_likelihood(self, params: Params) -> Float[Array, " neuron"]:
        """Each neuron's log-likelihood in nats, with every constant.

        For a renewal family it is the density of the spike times, in seconds.
        """
        if self.segments is not None:
            return self.each_train(RenewalLoss.log_likelihood, params)

        def total(rows: Chunk, predictor: Array, extra: Params) -> Array:
            return where_scored(rows, partial(self.family.log_likelihood, **extra), predictor).sum()

        extra = {name: params[name] for name in self.family.extra_parameters}
        design, of_chunk = each_neuron(self.design, self.family, params, total, extra)
        return design.map(of_chunk).sum(axis=0)

    @jax.jit
    def penalty(self, params: Params) -> Float[Array, " neuron"]:
        """Each neuron's penalty in nats. A strength that no fit has chosen yet counts as 1."""
        layout, weights = self.layout, self.layout.pack(params)
        values = jax.vmap(layout.penalty(jnp).value)(layout.strengths(jnp), weights)
        return values.astype(jnp.result_type(weights, float))

    def objective(self, params: Params) -> Float[Array, " neuron"]:
        """What `fit` minimizes for each neuron: the penalty less the log-likelihood."""
        return self.penalty(params) - self.log_likelihood(params)

    @jax.jit
    def predict(self, params: Params) -> Float[Array, "time neuron"]:
        """The expected response in each bin; NaN in a bin that is left out."""
        return predict(self.design, self.family, params)[self.rows]

    @jax.jit
    def optimum(self, start: Params | None = None) -> Params:
        """The parameters that minimize `objective`, differentiable in strengths, bases and signals.

        A neuron whose optimum is not reached gets NaN. Under a penalty with exact zeros, `start`
        must be `fit.params` at these strengths: its zeros are kept. So is a dispersion of zero.
        """
        layout, names = self.layout, self.family.extra_parameters
        sparse = layout.where(lambda term: term.sparse)
        if start is None and sparse.any():
            raise ValueError(
                "Under a lasso, pass start=fit.params: it says which weights are zero."
            )
        start = jax.lax.stop_gradient(self.zeros() if start is None else start)
        weights, extra = layout.pack(start), [start[name] for name in names]
        moves = layout.free() & ~(sparse & (weights == 0))
        free = jnp.column_stack([moves, *(x > 0 for x in extra)])
        points = jnp.column_stack([weights, *(jnp.log(x + (x == 0)) for x in extra)]).astype(float)

        def unpack(points: Array) -> Params:
            extra = (jnp.exp(points[:, layout.size :]) * free[:, layout.size :]).T
            return layout.unpack(points[:, : layout.size] * moves) | dict(
                zip(names, extra, strict=True)
            )

        fixed = jax.lax.stop_gradient(self)
        found = optimum.minimize(
            lambda at: fixed.objective(unpack(at)),
            lambda at: fixed._curvature(unpack(at)),
            points,
            free,
        )
        return unpack(optimum.implicitly(lambda at: self.objective(unpack(at)), *found, free))

    def with_signal(self, name: str, values: Float[Array, "time *channel"]) -> "Problem":
        """With other values, which may be traced, in the bins of `rec.signal(name)`."""
        design, n_bins = self.design, len(self.rows)
        readers = [s for s in design.sources if name in s.names]
        if not readers or any(s.levels or len(s.names) not in (1, s.width) for s in readers):
            raise ValueError(
                f"No term reads {name!r} as numbers, alone or among signals of one channel each."
            )
        signals = list(design.signals)
        for source in readers:
            width, place = source.width // len(source.names), design.sources.index(source)
            if jnp.shape(values)[:1] != (n_bins,) or jnp.size(values) != n_bins * width:
                raise ValueError(
                    f"Expected {n_bins} bins of {width} channels; got {jnp.shape(values)}."
                )
            new = jnp.nan_to_num(jnp.asarray(values, float).reshape(n_bins, width))
            corner = (design.back, source.names.index(name))
            signals[place] = jax.lax.dynamic_update_slice(
                jnp.asarray(signals[place], float), new, corner
            )
        return changed(self, design=changed(design, signals=tuple(signals)))

    def with_layout(self, layout: Layout) -> "Problem":
        """The same columns under other penalties."""
        return changed(self, design=changed(self.design, layout=layout))

    def only(self, bins: Bool[np.ndarray, " time"]) -> "Problem":
        """With only some of the bins scored."""
        design = changed(self.design, scored=self.design.scored & self.by_row(bins))
        segments = self.segments and self.segments.only(bins[None], np.asarray(self.rows))
        return changed(self, design=design, segments=segments)

    def loss(self, design: Design) -> Any:
        """What the solver minimizes, on this problem's design in some form."""
        binned = loss_on(design, self.layout, self.family)
        return binned if self.segments is None else RenewalLoss(binned, self.layout, self.segments)

    def each_train(self, function: Any, params: Params) -> Any:
        """A method of `RenewalLoss` for each neuron, as many at a time as are small in memory."""
        assert self.segments is not None
        weights = self.layout.pack(params)
        weights = weights.astype(jnp.result_type(weights, float))
        design = changed(self.design, dtype=weights.dtype, n_chunks=self.design.capacity)
        tasks = weights, Target(jnp.arange(len(weights)))
        batch = -(-len(weights) // -(-len(weights) * self.segments.numbers // 2**26))
        of_task = partial(function, self.loss(design))
        return jax.lax.map(lambda task: of_task(*task), tasks, batch_size=batch)

    def by_row(self, values: Any) -> Any:
        """One value a bin, laid out in the design's chunks, with zeros between."""
        laid = np.zeros(self.design.scored.shape, values.dtype)
        laid.flat[self.rows] = values
        return laid

    def _curvature(self, params: Params) -> Float[Array, "neuron parameter parameter"]:
        """Fisher information plus the penalty; for the log of an extra parameter, only its size."""
        layout, names, weights = self.layout, self.family.extra_parameters, self.layout.pack(params)
        loss, extra = self.loss(self.design), {n: params[n] for n in names}
        kind = "expected" if self.segments is None else "convex"
        hessian = partial(loss.hessian, gram=SummedGram(layout.n_shared), kind=kind)
        hessians = jax.vmap(hessian)(weights, Target(jnp.arange(len(weights)), None, extra))
        hessians /= jnp.reshape(self.family.noise(extra), (-1, 1, 1))
        hessians += jax.vmap(layout.penalty(jnp).matrix)(layout.strengths(jnp))
        for name in names:
            slope = jax.grad(lambda x, n=name: self.log_likelihood(params | {n: jnp.exp(x)}).sum())
            at = jnp.log(params[name] + (params[name] == 0))
            bend = jnp.abs(jax.jvp(slope, [at], [jnp.ones_like(at)])[1])
            hessians = jnp.pad(hessians, ((0, 0), (0, 1), (0, 1))).at[:, -1, -1].set(bend)
        return hessians


def each_neuron(
    design: StreamedDesign,
    family: Family,
    params: Params,
    function: Any,
    *per_neuron: Any,
    linked: bool = True,
) -> tuple[StreamedDesign, Any]:
    """The design in the parameters' type; and a function of one of its chunks, which stacks
    `function(rows, predictor, *per_neuron)` for each neuron."""
    weights = design.layout.pack(params)
    design = changed(design, dtype=jnp.result_type(weights, float))
    loss = loss_on(design, design.layout, family)

    def one(chunk: Chunk, weights: Array, neuron: Array, *rest: Any) -> Any:
        rows = chunk.of(neuron)
        return function(rows, loss.predictor(rows, weights, linked), *rest)

    neurons = jnp.arange(len(weights))
    return design, lambda chunk: jax.vmap(partial(one, chunk))(weights, neurons, *per_neuron)


def predict(
    design: StreamedDesign, family: Family, params: Params, chunks: Any = None, linked: bool = True
) -> Float[Array, "row neuron"]:
    """The expected response in each row of the design; or, unless `linked`, the predictor."""

    def mean(rows: Chunk, predictor: Array) -> Array:
        return family.mean(predictor, rows.attempts) if linked else predictor

    design, of_chunk = each_neuron(design, family, params, mean, linked=linked)
    scored = design.scored if chunks is None else design.scored[chunks]
    means = jnp.where(scored[:, None], design.map(of_chunk, chunks), jnp.nan)
    return means.swapaxes(1, 2).reshape(-1, design.layout.n_neurons)
