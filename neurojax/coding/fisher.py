"""Fisher information about the stimulus, and the limits that it sets."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from neurojax.coding import stimuli
from neurojax.coding.code import Code
from neurojax.coding.encoding import code_of
from neurojax.data.checks import complete, is_traced
from neurojax.describe.grids import check_size
from neurojax.fitting.device import exact_unless_traced

Matrices = Float[Array, "point dimension dimension"]


@exact_unless_traced
def fisher_information(
    model: Any,
    at: Any,
    *,
    signal: Any = None,
    window: float | None = None,
    by_neuron: bool = False,
    linear: bool = False,
) -> Float[Array, "*neuron_point_dimension"]:
    """In one window: a number at each stimulus, or for vectors a matrix.

    For counts it is `sum(f'² / variance)`, and for Gaussian noise
    `f' Q⁻¹ f' + trace(Q' Q⁻¹ Q' Q⁻¹) / 2`. A neuron whose rate is zero adds nothing.

    The result is `(*point,)`, or `(*point, dimension, dimension)`, over the square of the
    stimulus's unit.

    Args:
        model: A `Fit` with its `signal`, a tuning function, or a `Code`. See `code_of`.
        at: A number or `(point,)`; for vectors, `(dimension,)` or `(*point, dimension)`.
        by_neuron: Each neuron's alone, along a first axis. They add up if they are independent.
        linear: Leave out the trace, which no linear decoder can use.

    >>> fisher_information(lambda x: 20 * jnp.exp(x), [0.0, 1.0], window=0.5).round(2).tolist()
    [10.0, 27.18]
    """
    matrices, points, shape = _information(model, at, signal, window, by_neuron, linear)
    if by_neuron:
        matrices, shape = matrices.swapaxes(0, 1), (matrices.shape[1], *shape)
    return matrices.reshape(shape + points.shape[1:] * 2)


@exact_unless_traced
def cramer_rao(
    model: Any,
    at: Any,
    *,
    signal: Any = None,
    window: float | None = None,
    bias: Callable[[Any], Any] | None = None,
    bias_slope: Any = None,
) -> Float[Array, "*point_dimension"]:
    """The least variance of an estimate, `(1 + b')² / information`; for vectors, a covariance.

    It is infinite for whatever the responses say nothing about.

    It is shaped like `fisher_information`, in the square of the stimulus's unit.

    Args:
        bias: A JAX function from the stimulus to the estimate's bias. The default is no bias.
        bias_slope: Instead, its derivative at each stimulus; for vectors, its Jacobian.
    """
    matrices, points, shape = _information(model, at, signal, window)
    full, size = shape + points.shape[1:] * 2, matrices.shape[-1]
    if bias is not None:
        if bias_slope is not None or not callable(bias):
            raise ValueError("Give either bias=, a JAX function of the stimulus, or bias_slope=.")
        bias_slope = jax.vmap(jax.jacfwd(lambda x: bias(x) + 0 * x))(points).reshape(full)
    slope = complete(0 if bias_slope is None else bias_slope, "The slope of the bias")
    if slope.shape not in ((), full, points.shape[1:] * 2):
        raise ValueError(f"bias_slope must be a number or have shape {full}; got {slope.shape}.")
    slope = slope.reshape(-1, size, size) if slope.ndim else slope * np.eye(size)
    return _bound(matrices, np.eye(size) + slope).reshape(full)


@exact_unless_traced
def discriminability(
    model: Any, at: Any, step: Any, *, signal: Any = None, window: float | None = None
) -> Float[Array, " *point"]:
    """d' between two stimuli a small `step` apart around `at`: `step * sqrt(information)`.

    `step` is like one stimulus, or broadcasts against them all.
    """
    matrices, points, shape = _information(model, at, signal, window)
    step, one = complete(step, "step"), points.shape[1:]
    if one == (1,) and not step.ndim:
        step = step[None]
    lead = step.shape[: step.ndim - len(one)]
    pairs = zip(lead[::-1], shape[::-1], strict=False)
    if step.shape[len(lead) :] != one or any(a != b and 1 not in (a, b) for a, b in pairs):
        raise ValueError(
            f"step must be like one stimulus, of shape {one}, or like all of them, {shape + one}; "
            f"got {step.shape}."
        )
    return _length(step.reshape(*lead, -1), matrices.reshape(shape + matrices.shape[1:]))


def _information(
    model: Any, at: Any, signal: Any, window: Any, by_neuron: bool = False, linear: bool = False
) -> tuple[Any, Any, tuple[int, ...]]:
    """A matrix at each point, with the results of `stimuli.read`."""
    code = code_of(model, signal, window)
    if code.levels:
        raise ValueError(
            "Fisher information needs a slope, which a categorical stimulus has not. Use "
            "mutual_information, or performance."
        )
    points, shape = stimuli.read(code, at)
    neurons = stimuli.noise_shape(code, points)[0] if by_neuron else 1
    check_size("Take fewer stimuli.", stimuli=len(points), values=neurons * points[0].size ** 2)
    matrices, valid = _at_each(code, points, by_neuron, linear)
    stimuli.check(valid, points)
    return matrices if is_traced(matrices) else np.asarray(matrices), points, shape


@eqx.filter_jit
def _at_each(code: Code, points: Array, by_neuron: bool, linear: bool) -> tuple[Array, Array]:
    varies = callable(code.covariance) and not linear

    def one(x: Array) -> tuple[Array, Array]:
        def slopes(function: Callable[[Array], Array]) -> Array:
            jacobian = jax.jacfwd(lambda flat: function(flat.reshape(x.shape)))(x.ravel())
            return jnp.moveaxis(jacobian, -1, 0)

        def noise_at(x: Array) -> Array:
            noise = code.noise(x)
            return jnp.diag(noise) if by_neuron and noise.ndim == 2 else noise

        mean, noise, slope = code.mean(x), noise_at(x), slopes(code.mean)
        change = slopes(noise_at) if varies else None
        variance = jnp.diag(noise) if noise.ndim == 2 else noise
        limits = jnp.finfo(variance.dtype)
        # Below this a rate is rounding error, or the derivatives of its inverse overflow.
        least = limits.tiny ** (1 / 3) + (0 if code.gaussian else 8 * limits.eps * variance.max())
        live = variance > least
        valid = stimuli.is_valid(code, mean, variance).all()
        if code.gaussian:
            valid &= (live | (jnp.abs(slope) < 1e-9)).all()
        matrices = (_correlated if noise.ndim == 2 else _independent)(slope, noise, change, live)
        valid &= jnp.isfinite(matrices).all()
        return jnp.where(valid, matrices if by_neuron else matrices.sum(axis=0), jnp.nan), valid

    return stimuli.over(one, points, stimuli.cost(code, points) * points[0].size ** 2)


def _independent(
    slope: Float[Array, "dimension neuron"], variance: Array, change: Array | None, live: Array
) -> Float[Array, "neuron dimension dimension"]:
    def outer(rows: Array) -> Array:
        return rows.T[:, :, None] * rows.T[:, None]

    variance = jnp.where(live, variance, 1)
    each = outer(jnp.where(live, slope, 0) * jax.lax.rsqrt(variance))
    return each if change is None else each + outer(jnp.where(live, change, 0) / variance) / 2


def _correlated(
    slope: Float[Array, "dimension neuron"], covariance: Array, change: Array | None, live: Array
) -> Float[Array, "1 dimension dimension"]:
    factor = jnp.linalg.cholesky(covariance + jnp.diag(~live))

    def whiten(columns: Array) -> Array:
        return solve_triangular(factor, columns, lower=True)

    white = whiten(slope.T)
    matrix = white.T @ white
    if change is not None:
        white = jax.vmap(lambda each: whiten(whiten(each).T).ravel())(change * live * live[:, None])
        matrix += white @ white.T / 2
    return matrix[None]


@jax.jit
def _bound(information: Matrices, gain: Matrices) -> Matrices:
    """`gain @ inv(information) @ gain.T`, with infinities along the null directions."""
    eps, diagonal = jnp.finfo(information.dtype).eps, jnp.diagonal(information, 0, 1, 2)
    scale = jax.lax.stop_gradient(jnp.where(diagonal > 0, diagonal, 1) ** -0.5)[:, None]
    unit, gain = information * scale * scale.mT, gain * scale
    values, vectors = jnp.linalg.eigh(jax.lax.stop_gradient(unit))
    null = (vectors * (values < 100 * eps)[:, None]) @ vectors.mT
    sizes = jnp.linalg.norm(jax.lax.stop_gradient(gain), axis=-1, keepdims=True)
    unknown = gain @ null @ gain.mT
    finite = gain @ (jnp.linalg.inv(unit + null) - null) @ gain.mT
    endless = jnp.where(unknown > 0, jnp.inf, -jnp.inf)
    return jnp.where(jnp.abs(unknown) > 100 * eps * sizes * sizes.mT, endless, finite)


@jax.jit
def _length(step: Array, information: Array) -> Array:
    square = (step[..., None] * information * step[..., None, :]).sum(axis=(-2, -1))
    return jnp.where(square <= 0, 0, jnp.sqrt(jnp.where(square <= 0, 1, square)))
