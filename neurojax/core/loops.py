"""Loops over spikes, which on a CPU are several times faster than a scatter or a dense product.

Their bounds are data, so they have no reverse mode. Use them only in programs that take the data
as arguments: constants would be folded into the loop, which `as_one_kernel` does not allow.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, Float, Int

JAX_0_10 = jax.__version_info__ < (0, 11)
_pick = partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)


def as_one_kernel(scan: Callable[..., Any], *arguments: Any) -> tuple[Any, Any]:
    """Have a CPU compile a scan whole, as later versions of JAX do themselves.

    Otherwise it dispatches each operation of each step, which takes half of the time. The steps
    must have no scatter, sort or custom call, and must use every argument, or JAX 0.10 aborts.
    """
    carry, results = jax.jit(scan)(*arguments)
    if JAX_0_10 and jax.default_backend() == "cpu":
        results = set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")
    return carry, results


def _add_each(place: Any, into: Array, values: Array, indices: tuple, stop: Array) -> Array:
    """For each `i` below `stop`, add a block at a corner. `place(values, *indices[:, i])` gives
    both."""

    def loop(into: Array, values: Array, indices: Array, stop: Array) -> tuple[None, Array]:
        def add(i: Array, into: Array) -> Array:
            corner, block = place(values, *_pick(indices, i))
            block += jax.lax.dynamic_slice(into, corner, block.shape, allow_negative_indices=False)
            return jax.lax.dynamic_update_slice(into, block, corner, allow_negative_indices=False)

        return None, jax.lax.fori_loop(jnp.int32(0), stop, add, into)

    # In one array, since an index into an axis of length one is optimized away.
    return as_one_kernel(loop, into, values, jnp.stack(indices, axis=1), stop)[1]


def add_rows(into: Array, at: Array, rows: Array, which: Array, stop: Array) -> Array:
    """`into[at[i]] += rows[which[i]]` for `i` below `stop`."""

    def place(rows: Array, at: Array, which: Array) -> tuple[Any, Array]:
        return (at, np.int32(0)), _pick(rows, which)[None]

    return _add_each(place, into, rows, (at, which), stop)


def add_kernels(
    into: Float[Array, "channel function time"],
    kernel: Float[Array, "lag function"],
    spikes: tuple[Int[Array, " spike"], ...],
    stop: Array,
) -> Float[Array, "channel function time"]:
    """Add the kernel for each spike below `stop`, given its channel, time and most lags."""

    def place(functions: Array, channel: Array, time: Array, length: Array) -> tuple[Any, Array]:
        kept = jax.lax.iota(np.int32, len(kernel)) < length
        return (channel, np.int32(0), time), jnp.where(kept, functions, 0)[None]

    return _add_each(place, into, kernel.T, spikes, stop)
