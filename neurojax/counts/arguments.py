"""Checked numbers, in float64. NaN passes for a missing value, and traced ones pass unchecked."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from neurojax.data.arrays import plain

_RULES: dict[str, Callable[[np.ndarray], Any]] = {
    "finite": np.isinf,
    "0 or more, and finite": lambda x: (x < 0) | (x == np.inf),
    "positive and finite": lambda x: (x <= 0) | (x == np.inf),
    "a fraction from 0 to 1": lambda x: (x < 0) | (x > 1),
    "whole numbers from 0, not rates": lambda x: (x < 0) | (x > np.floor(x)) | (x == np.inf),
}


def _checked(rule: str, values: Any, name: str) -> Any:
    try:
        array = np.asarray(plain(values), np.float64)
    except jax.errors.TracerArrayConversionError:
        return 1.0 * jnp.asarray(values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers. Fill out short rows with NaN.") from error
    if (broken := _RULES[rule](array)).any():
        raise ValueError(f"{name} must be {rule}; got {array[broken][0]:g}.")
    return array


numbers, not_negative, positive, chances, counted = (partial(_checked, rule) for rule in _RULES)
