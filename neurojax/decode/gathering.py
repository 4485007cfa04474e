"""The results of blocks of windows, gathered into whole arrays."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from neurojax.decode.evidence import Block
from neurojax.fitting.device import in_threads, traced


class Gathered:
    """A pytree of arrays with a row for each window: in NumPy, unless they are traced."""

    def __init__(self, n_windows: int) -> None:
        self._n_windows, self._traced, self._lock = n_windows, traced(), threading.Lock()
        self.whole: Any = None

    def put(self, block: Block, part: Any) -> None:
        """Keep a block's rows, less its padding."""
        with self._lock:
            if self.whole is None:
                new: Any = jnp.zeros if self._traced else np.empty
                self.whole = jax.tree.map(
                    lambda x: new((self._n_windows, *x.shape[1:]), x.dtype), part
                )
        rows, n = block.windows, block.length
        if self._traced:
            self.whole = jax.tree.map(lambda all, x: all.at[rows].set(x[:n]), self.whole, part)
        else:
            jax.tree.map(lambda all, x: np.copyto(all[rows], np.asarray(x)[:n]), self.whole, part)


def gather(function: Callable[[Block], Any], blocks: Sequence[Block]) -> Any:
    """Of blocks that do not depend on each other."""
    gathered = Gathered(blocks[-1].windows.stop)

    def one(block: Block) -> None:
        gathered.put(block, function(block))

    if traced() or len(blocks) == 1:
        list(map(one, blocks))
    else:
        in_threads(one, blocks)
    return gathered.whole
