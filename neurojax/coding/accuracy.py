"""The bias, variance and mean squared error of any decoder or estimator, by simulation."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from neurojax.coding import stimuli
from neurojax.coding.draws import Draw, Samplers
from neurojax.coding.encoding import code_of
from neurojax.data.arrays import whole_number
from neurojax.data.checks import complete
from neurojax.data.space import Space, checked_period
from neurojax.describe.grids import check_size, ratio
from neurojax.fitting.device import exact_arithmetic
from neurojax.messages import warn
from neurojax.model.binding import even_batch

_MOST_ROWS = 4096  # for a decoder at once, which may spread each over a large grid
_MOST_REPEATS = 2**24


class Performance(NamedTuple):
    """At each true value. Each `_error` is a Monte Carlo standard error.

    A bias is in the stimulus's units, and the variance and `mse` in their squares.

    Attributes:
        variance: For vectors, the covariance.
        mse: The mean squared distance from the truth. For categories, the share that are wrong.
        failures: The estimates that were NaN or infinite, which the other fields leave out.
    """

    bias: Float[np.ndarray, "*point_dimension"]
    variance: Float[np.ndarray, "*point_dimension_dimension"]
    mse: Float[np.ndarray, " *point"]
    bias_error: Float[np.ndarray, "*point_dimension"]
    variance_error: Float[np.ndarray, "*point_dimension_dimension"]
    mse_error: Float[np.ndarray, " *point"]
    failures: Int[np.ndarray, " *point"]


def performance(
    model: Any,
    decoder: Callable[[np.ndarray], Any],
    at: Any = None,
    *,
    signal: Any = None,
    window: float | None = None,
    repeats: int = 2000,
    seed: int = 0,
) -> Performance:
    """Decode simulated responses to each stimulus. An angle's error is the shorter way round.

    Args:
        model: A `Fit` with its `signal`, a tuning function, or a `Code`. See `code_of`.
        decoder: From `(repeat, neuron)` responses in one window to `(repeat,)` or
            `(repeat, dimension)` estimates. It is called on batches, all of one shape.
        at: As for `fisher_information`. For categories, labels; by default all.
    """
    _check(decoder, "decoder", repeats, seed)
    with exact_arithmetic():
        code = code_of(model, signal, window)
        points, shape = stimuli.read(code, at)
        n_neurons, space = stimuli.noise_shape(code, points)[0], code.space(points[0].size)
        most = max(stimuli.BLOCK // stimuli.cost(code, points), 1)
    check_size("Take fewer stimuli or repeats.", stimuli=len(points), repeats=repeats)
    rows = min(max(stimuli.BLOCK // n_neurons, 1), _MOST_ROWS)
    size = even_batch(repeats, rows)
    together = even_batch(len(points), min(rows // size, most))
    n_groups = math.ceil(len(points) / together)
    rng, samplers = np.random.default_rng(seed), Samplers(code)

    def estimates(draws: list[Draw]) -> np.ndarray:
        found = decoder(np.vstack([draw(rng, size) for draw in draws], dtype=np.float64))
        found = code.space(1).along(0, found) if code.levels else found
        return _as_estimates(found, together * size, points.shape[1:]).reshape(together, size, -1)

    def errors() -> Iterator[np.ndarray]:
        for truth in np.resize(points, (n_groups, together, *points.shape[1:])):
            draws = samplers.at(truth)
            found = np.hstack([estimates(draws) for _ in range(0, repeats, size)])
            yield space.difference(found[:, :repeats], truth.reshape(together, 1, -1))

    result = _summary(errors(), shape, points.shape[1:], repeats)
    if code.levels:
        undefined = ("bias", "variance", "bias_error", "variance_error")
        return result._replace(**{name: np.full(shape, np.nan) for name in undefined})
    return result


def estimator_performance(
    sampler: Callable[[np.random.Generator, Any, int], Any],
    estimator: Callable[[Any], Any],
    at: Any,
    *,
    period: Any = None,
    repeats: int = 2000,
    seed: int = 0,
) -> Performance:
    """The same, for an estimator of any parameter.

    Args:
        sampler: `sampler(rng, value, n)` draws `n` data sets, along the first axis, given the true
            value and a NumPy generator.
        estimator: From such a batch to `(n,)` or `(n, dimension)` estimates.
        at: True values: a number or `(point,)`; for vectors, always `(point, dimension)`.
        period: One turn, for an angle; or for each dimension, that or None.

    >>> def sampler(rng, variance, n):
    ...     return rng.normal(0, variance**0.5, (n, 5))
    >>> found = estimator_performance(sampler, lambda x: x.var(axis=1), 1.0, repeats=50_000)
    >>> print(f"{found.bias:.1f}")
    -0.2
    """
    _check(estimator, "estimator", repeats, seed)
    at = complete(at, "at")
    one = at.shape[-1:] if at.ndim > 1 else ()
    points, space = at.reshape(-1, *one), Space.sharing(checked_period(period, one), math.prod(one))
    check_size("Take fewer values or repeats.", values=len(points), repeats=repeats)

    def errors() -> Iterator[np.ndarray]:
        for truth, rng in zip(points, np.random.default_rng(seed).spawn(len(points)), strict=True):
            numbers = sum(map(np.size, jax.tree.leaves(sampler(rng, truth, 2)))) // 2
            size = even_batch(repeats, max(stimuli.BLOCK // max(numbers, 1), 1))
            batches = (estimator(sampler(rng, truth, size)) for _ in range(0, repeats, size))
            found = np.vstack([_as_estimates(batch, size, one) for batch in batches])
            yield space.difference(found[None, :repeats], truth)

    return _summary(errors(), at.shape[: at.ndim - len(one)], one, repeats)


def _check(function: Any, name: str, repeats: int, seed: int) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function that gives estimates, and come second.")
    whole_number(repeats, "repeats", 2, _MOST_REPEATS)
    whole_number(seed, "seed")


def _as_estimates(found: Any, n: int, one: tuple[int, ...]) -> Float[np.ndarray, "n dimension"]:
    """With NaN in place of infinities."""
    array = None if isinstance(found, tuple) else np.asarray(found)
    if array is None or array.dtype.kind not in "biuf":
        raise TypeError(
            f"Expected an array of estimates; got {type(found).__name__}. Pick a field."
        )
    if array.shape[:1] != (n,) or array.size != n * math.prod(one):
        raise ValueError(
            f"For a batch of {n} there must be estimates of shape {(n, *one)}; got {array.shape}. "
            "Work along the first axis, or wrap the function in jax.vmap."
        )
    return np.where(np.isfinite(array), array, np.nan).reshape(n, -1).astype(np.float64)


def _summary(
    groups: Iterator[np.ndarray], shape: tuple[int, ...], one: tuple[int, ...], repeats: int
) -> Performance:
    """From the errors of each group of points."""
    fields = zip(*map(_moments, groups), strict=True)
    axes = (one, one * 2, ()) * 2 + ((),)
    result = Performance(
        *(
            np.concatenate(parts)[: math.prod(shape)].reshape(shape + more)
            for parts, more in zip(fields, axes, strict=True)
        )
    )
    if failed := result.failures.sum():
        warn(
            f"{failed} of {repeats * math.prod(shape)} estimates were NaN or infinite. They are "
            "counted in .failures, and the other fields describe the rest."
        )
    return result


def _moments(errors: Float[np.ndarray, "point repeat dimension"]) -> Performance:
    kept = ~np.isnan(errors).any(axis=2, keepdims=True)
    errors, n = np.where(kept, errors, 0), kept.sum(axis=1, keepdims=True)
    bias = ratio(errors.sum(axis=1, keepdims=True), n)
    centred, squares = (errors - bias) * kept, (errors**2).sum(axis=2, keepdims=True)
    products = centred.mT @ centred
    variance, mse = ratio(products, n - 1), ratio(squares.sum(axis=1, keepdims=True), n)

    def error(scatter: np.ndarray) -> np.ndarray:
        return np.sqrt(ratio(scatter.clip(0), n * (n - 1)))

    return Performance(
        bias,
        variance,
        mse,
        error(np.diagonal(products, 0, 1, 2)[:, None]),
        error((centred**2).mT @ centred**2 - ratio(products**2, n)),
        error((((squares - mse) * kept) ** 2).sum(axis=1, keepdims=True)),
        errors.shape[1] - n,
    )
