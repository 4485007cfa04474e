"""How stimuli are read, and a code's behaviour over many of them in bounded memory."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from neurojax.coding.code import Code
from neurojax.data.checks import complete, is_traced
from neurojax.data.space import check_radians
from neurojax.model.binding import even_batch

BLOCK = 2**20  # numbers worked on at once


def read(code: Code, at: Any) -> tuple[Float[Any, "point *dimension"], tuple[int, ...]]:
    """The stimuli in a row, and the shape that they were given in.

    A flat array is one vector if the code takes vectors, and otherwise many numbers. With more
    axes, the last is the dimension.
    """
    if code.levels:
        at = code.index(code.levels if at is None else at)
        return at.ravel(), at.shape
    if at is None:
        raise ValueError("Give the stimuli as at=: (point,), or (point, dimension) for vectors.")
    at = complete(at, "at")
    check_radians(at, code.period, "at")
    shape = _shape_of_one(code, at.shape)
    return at.reshape(-1, *shape), at.shape[: at.ndim - len(shape)]


def _shape_of_one(code: Code, given: tuple[int, ...]) -> tuple[int, ...]:
    """Found by trying shapes, since a function of a vector may broadcast a number."""
    errors: dict[tuple[int, ...], Exception] = {}

    def neurons(*shape: int) -> int:
        try:
            return eqx.filter_eval_shape(Code.mean, code, np.zeros(shape)).size
        except (TypeError, ValueError, IndexError) as error:
            errors[shape] = error
            return 0

    alone, last = neurons(), given[-1] if given else 0
    if alone and (neurons(alone + 1, 1) == alone * (alone + 1) or neurons(2) == 2 * alone):
        if len(given) < 2:
            return ()
        if 0 < neurons(last) < 2 * alone or (alone == 1 and neurons(last)):
            return (last,)
        raise ValueError(f"The model takes numbers, so at must be flat; got shape {given}.")
    lengths = [n for n in dict.fromkeys([last, 2, 3, 4]) if n and neurons(n)]
    if last in lengths and (len(given) > 1 or not alone or (lengths == [last] and last > 1)):
        return (last,)
    if alone and len(given) < 2 and (len(lengths) != 1 or lengths == [1]):
        if last in lengths and last in (2, 3):
            raise ValueError(
                f"The model takes both numbers and vectors, so at could be {last} numbers or one "
                "vector. Write at[None] for one vector, or at[:, None] for numbers."
            )
        return ()
    if lengths:
        raise ValueError(
            f"The model takes vectors of {lengths[0]}, so at must be ({lengths[0]},) or (point, "
            f"{lengths[0]}); got shape {given}."
        )
    error = errors[given[-1:] if len(given) > 1 or 1 < last < 5 else ()]
    raise ValueError(
        "The tuning function must take one stimulus, a number or a vector, and use jax.numpy. With "
        f"at of shape {given} it raised: {error}"
    )


def noise_shape(code: Code, points: Any) -> tuple[int, ...]:
    """`(neuron,)`, or `(neuron, neuron)` if they are correlated."""
    return eqx.filter_eval_shape(Code.noise, code, np.zeros(points.shape[1:])).shape


def over(function: Callable[[Any], Any], items: Any, numbers: int) -> Any:
    """`vmap(function)(items)`, in equal batches, given how many numbers an item needs."""
    n = len(jax.tree.leaves(items)[0])
    size = even_batch(n, max(BLOCK // numbers, 1))
    if size == n:
        return jax.vmap(function)(items)
    rows = np.resize(np.arange(n), (math.ceil(n / size), size))
    batches = jax.tree.map(lambda x: x[rows], items)
    results = jax.lax.map(jax.checkpoint(jax.vmap(function)), batches)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:n], results)


def cost(code: Code, points: Any) -> int:
    """The numbers that the noise at one stimulus adds to a batch."""
    shape = noise_shape(code, points)
    return math.prod(shape) if callable(code.covariance) else shape[0]


@eqx.filter_jit
def moments(code: Code, points: Any) -> tuple[Float[Array, "point neuron"], Array]:
    """The mean and the variance of each response."""

    def one(x: Array) -> tuple[Array, Array]:
        noise = code.noise(x)
        return code.mean(x), jnp.diag(noise) if noise.ndim == 2 else noise

    return over(one, points, cost(code, points))


def is_valid(code: Code, mean: Any, variance: Any) -> Any:
    """Whether a response can have these moments."""
    return (abs(mean) + variance < np.inf) & (variance > -1e-9) & (code.gaussian | (mean > -1e-9))


def check(valid: Any, points: Any) -> None:
    """Refuse a code that is not `valid` at each point, unless that cannot be known yet."""
    if not is_traced((valid, points)) and not (each := np.asarray(valid)).all():
        first = np.asarray(points)[each.reshape(len(points), -1).all(axis=1).argmin()]
        raise ValueError(
            f"At the stimulus {first} the model is impossible. Rates and their slopes must be "
            "finite; for counts, rates must be 0 or more; and a covariance must be positive "
            "definite."
        )


def check_likelihood(code: Code, points: Any, mean: Any, variance: Any) -> None:
    """Refuse a code whose responses have no likelihood at some point, given its `moments`."""
    if is_traced((mean, variance)):
        return
    mean, variance = np.asarray(mean), np.asarray(variance)
    check(is_valid(code, mean, variance) & ((not code.gaussian) | (variance > 0)), points)


def as_prior(prior: Any, points: Any, shape: tuple[int, ...]) -> Float[Any, " point"]:
    """The probability of each stimulus, from weights or from a function of one stimulus."""
    if len(points) < 2:
        raise ValueError("at must hold the stimuli that can occur: two or more.")
    if prior is None:
        return np.full(len(points), 1 / len(points))
    weights = complete(jax.vmap(prior)(points) if callable(prior) else prior, "prior")
    if weights.shape not in (shape, (len(points),)):
        raise ValueError(f"prior must have one weight a stimulus, {shape}; got {weights.shape}.")
    if not is_traced(weights) and not weights.min() >= 0 < weights.max():
        raise ValueError("prior must be weights of 0 or more, not all 0; not their logarithms.")
    return weights.ravel() / weights.sum()
