"""Checked arguments: in NumPy and float64, or in JAX within a transformation."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from neurojax.data.arrays import plain
from neurojax.fitting.device import traced


def arrays() -> Any:
    """The array library to compute with."""
    return jnp if traced() else np


def numbers(
    values: Any, name: str, rule: str = "finite", holds: Callable[[Any], Any] = np.isfinite
) -> Any:
    """As floats. NaN passes for a missing value, and traced values cannot be checked."""
    if traced() and any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values)):
        return 1.0 * jnp.asarray(values)
    try:
        array = np.asarray(plain(values), np.float64)
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must be an array of numbers. Fill out rows of unequal length with NaN."
        ) from None
    if len(bad := array[~(holds(array) | np.isnan(array))]):
        raise ValueError(f"{name} must be {rule}; got {bad[0]:g}.")
    return array


def positive(values: Any, name: str) -> Any:
    return numbers(values, name, "positive and finite", lambda x: (x > 0) & (x < np.inf))


def not_negative(values: Any, name: str) -> Any:
    return numbers(values, name, "0 or more, and finite", lambda x: (x >= 0) & (x < np.inf))


def chances(values: Any, name: str) -> Any:
    return numbers(values, name, "a fraction from 0 to 1", lambda x: (x >= 0) & (x <= 1))


def samples(present: Any, absent: Any) -> tuple[Any, Any]:
    """The responses with the stimulus and without, each `(trial, *neuron)`."""
    present, absent = numbers(present, "present"), numbers(absent, "absent")
    if not (present.ndim and absent.ndim) or present.shape[1:] != absent.shape[1:]:
        raise ValueError(
            "The responses must be (trial,) or (trial, neuron), with the same neurons in both; "
            f"got {present.shape} and {absent.shape}."
        )
    if not (present.size and absent.size):
        raise ValueError(f"Both conditions need trials; got {present.shape} and {absent.shape}.")
    return present, absent
