"""Fitted weights applied to a recording, in float64, with NumPy results."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from neurojax.core import links
from neurojax.core.design import Chunk
from neurojax.core.objective import where_scored
from neurojax.fitting.device import exact_arithmetic, optimized
from neurojax.fitting.solver.survey import Survey
from neurojax.model import problem as problems
from neurojax.model.binding import spread_chunks
from neurojax.model.families import Family
from neurojax.model.problem import Params, Problem, map_bins
from neurojax.model.streaming import StreamedDesign


class Scores(NamedTuple):
    """Sums over each neuron's scored bins."""

    log_likelihood: Float[Any, " neuron"]
    constant_log_likelihood: Float[Any, " neuron"]
    response: Float[Any, " neuron"]
    n_bins: Float[Any, " neuron"]


def scores(problem: Problem, params: Params, training: Survey) -> Scores:
    """The log-likelihood of the fit, and that of a constant at the training mean."""
    family = problem.family
    mean, extra = family.constant(
        training.response, training.sum_of_squares, training.n_bins, training.attempts
    )
    with exact_arithmetic():
        return jax.device_get(_scores(problem.design, family, params, mean, extra))


@optimized
def _scores(design: StreamedDesign, family: Family, params: Params, *constant: Any) -> Scores:
    def sums(rows: Chunk, predictor: Array, extra: Params, mean: Array, plain: Params) -> Scores:
        def total(function: Any, at: Array = predictor) -> Array:
            return where_scored(rows, function, at).sum()

        unlinked = family.with_link(links.identity)
        return Scores(
            total(partial(family.log_likelihood, **extra)),
            total(partial(unlinked.log_likelihood, **plain), jnp.full_like(predictor, mean)),
            total(lambda _, response, __: response),
            rows.scored.sum(dtype=float),
        )

    extra = {name: params[name] for name in family.extra_parameters}
    return jax.tree.map(partial(jnp.sum, axis=0), map_bins(design, params, sums, extra, *constant))


def best_extra(problem: Problem, params: Params, totals: Survey) -> Params:
    """The family's own parameters, at their best for these weights."""
    with exact_arithmetic():
        loss = np.asarray(_loss(problem.design, problem.family, params))
    return problem.family.best_extra(loss, totals.n_bins, totals.sum_of_squares)


@optimized
def _loss(design: StreamedDesign, family: Family, params: Params) -> Float[Array, " neuron"]:
    sums = map_bins(design, params, lambda rows, at: where_scored(rows, family.kernel, at).sum())
    return -sums.sum(axis=0)


_predict = optimized(problems.predict)


def predict(
    problem: Problem, params: Params, fitted: Bool[np.ndarray, " neuron"]
) -> Float[np.ndarray, "time neuron"]:
    """The expected response in each bin; NaN for a neuron with no fit."""
    with exact_arithmetic():
        means = np.asarray(_predict(problem.design, problem.family, params))[problem.rows]
    means[:, ~fitted] = np.nan
    return means


def median_predictor(
    problem: Problem, params: Params, bins: Bool[np.ndarray, " time"]
) -> Float[np.ndarray, " neuron"]:
    """The median of the linear predictor over some bins, from chunks spread through them."""
    scored = np.asarray(problem.design.scored)
    wanted = np.zeros_like(scored)
    wanted.flat[problem.rows[bins]] = True
    wanted = wanted & scored if (wanted & scored).any() else scored
    chunks = spread_chunks(wanted, 32)
    with exact_arithmetic():
        sample = np.asarray(_predict(problem.design, None, params, chunks))
    once = np.diff(chunks, prepend=-1) > 0
    return np.median(sample[(wanted[chunks] & once[:, None]).ravel()], axis=0)
