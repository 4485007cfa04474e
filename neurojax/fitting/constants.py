"""Lets one NumPy array be used by JAX in both float32 and float64.

JAX 0.10 to 0.12 remember the form in which a compiled function holds an array by the array alone,
whatever `enable_x64` says. So an array that a user's `jit` closes over, such as a fit's weights,
makes our float64 code fail; and one that their tuning function closes over would, after our call,
make their own code fail. JAX has no public way round this.
"""

import functools
from typing import Any
from weakref import WeakValueDictionary

import jax
import numpy as np
from jax._src import dtypes, literals

_Key = tuple[int, np.dtype]
_arrays: WeakValueDictionary[_Key, np.ndarray] = WeakValueDictionary()
_forms: WeakValueDictionary[_Key, np.ndarray] = WeakValueDictionary()


def _form(array: np.ndarray) -> Any:
    """The same object each time, so that a program holds a constant only once."""
    dtypes.check_valid_dtype(array.dtype)
    key = id(array), jax.dtypes.canonicalize_dtype(array.dtype)
    form = _forms.get(key) if _arrays.get(key) is array else None
    if form is None:
        form = literals.TypedNdArray(np.asarray(array, key[1]))
        _arrays[key], _forms[key] = array, form
    return form


@functools.cache
def remember_by_type() -> None:
    """Have JAX remember each form by its type too."""
    dtypes.register_canonicalize_value_handler(np.ndarray, _form)
