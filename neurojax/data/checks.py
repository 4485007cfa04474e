"""Checked numbers, in float64. NaN passes for a missing value, and traced ones pass unchecked."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from neurojax.data.arrays import plain


def is_traced(values: Any) -> bool:
    """Whether any array in a pytree is within `jit`, `grad` or `vmap`, and so cannot be read."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def floats(values: Any, name: str) -> Any:
    """In NumPy, unless some are traced."""
    try:
        return np.asarray(plain(values), np.float64)
    except jax.errors.TracerArrayConversionError:
        return 1.0 * jnp.asarray(values)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be an array of numbers; got a {type(values).__name__} that is not. If "
            "its rows are of unequal length, fill them out with NaN."
        ) from error


def _rule(rule: str, breaks: Callable[[np.ndarray], Any]) -> Callable[[Any, str], Any]:
    def checked(values: Any, name: str) -> Any:
        array = floats(values, name)
        if not is_traced(array) and (broken := breaks(array)).any():
            raise ValueError(f"{name} must be {rule}; got {array[broken][0]:g}.")
        return array

    return checked


numbers = _rule("finite", np.isinf)
not_negative = _rule("0 or more, and finite", lambda x: (x < 0) | (x == np.inf))
positive = _rule("positive and finite", lambda x: (x <= 0) | (x == np.inf))
chances = _rule("a fraction from 0 to 1", lambda x: (x < 0) | (x > 1))
counted = _rule(
    "whole numbers from 0, not rates", lambda x: (x < 0) | (x > np.floor(x)) | (x == np.inf)
)


def complete(values: Any, name: str) -> Any:
    """Finite numbers: at least one, and none missing."""
    array = floats(values, name)
    if not is_traced(array) and not (array.size and np.isfinite(array).all()):
        got = array[~np.isfinite(array)][0] if array.size else "none"
        raise ValueError(f"{name} must be finite numbers, with no NaN; got {got}.")
    return array


def samples(present: Any, absent: Any) -> tuple[Any, Any]:
    """The responses with a stimulus and without, each `(trial, *neuron)`."""
    present, absent = numbers(present, "present"), numbers(absent, "absent")
    if not (present.ndim and absent.ndim) or present.shape[1:] != absent.shape[1:]:
        raise ValueError(
            "The responses must be (trial,) or (trial, neuron), with the same neurons in both; "
            f"got {present.shape} and {absent.shape}."
        )
    if not (present.size and absent.size):
        raise ValueError(f"Both conditions need trials; got {present.shape} and {absent.shape}.")
    return present, absent
