"""What depends on the device: precision, padding, chunk size, memory and compiler options."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax

from neurojax.model.binding import CHUNK, power_of_two

_BYTES = {"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12}
_BYTES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}
_CPU_MEMORY = 4e9

# Tuning Triton's products is most of a cold fit on a GPU, and gains a tenth. The CPU accepts the
# option, but it raises inside another jit or grad: so `compiled` is for the host boundary alone.
compiled: Callable[..., Any] = functools.partial(
    jax.jit, compiler_options={"xla_gpu_enable_triton_gemm": False}
)


@contextlib.contextmanager
def exact_arithmetic() -> Iterator[None]:
    """Allow float64 and forbid TF32, in this thread. Convert results to NumPy before leaving."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


@dataclass(frozen=True)
class Device:
    """Settings for the default JAX device.

    Attributes:
        memory: The working memory to stay within, in bytes.
        alignment: Columns and batches of neurons are padded to a multiple of this.
        precision: Of the two large float32 products of a pass.
        largest_chunk: In bins.
    """

    memory: float
    alignment: int = 1
    precision: str = "highest"
    largest_chunk: int = CHUNK

    @classmethod
    def default(cls, memory: str | float | None = None) -> "Device":
        """The settings, with the user's `memory=` if there is one."""
        device = jax.devices()[0]
        if device.platform != "gpu":
            return cls(_parse_bytes(_CPU_MEMORY if memory is None else memory))
        if memory is None:
            memory = 0.7 * (device.memory_stats() or {}).get("bytes_limit", _CPU_MEMORY)
        # Three bfloat16 products reach the float32 optimum at the speed of TF32, which does not.
        # They need an Ampere card or later.
        ampere = getattr(device, "compute_capability", "0").partition(".")[0]
        fast = ampere.isdigit() and int(ampere) >= 8
        return cls(_parse_bytes(memory), 32, "BF16_BF16_F32_X3" if fast else "highest", 2**15)

    def chunk(self, numbers_a_bin: int) -> int:
        """The bins in a chunk, so that a few float64 copies of it fit in memory."""
        return min(self.largest_chunk, max(power_of_two(self.memory / numbers_a_bin / 200), 256))


def _parse_bytes(memory: str | float) -> float:
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d+)?)\s*([a-z]*)\s*", str(memory).lower())
    size = float(match[1]) * _BYTES.get(match[2] or "b", 0) if match else 0
    if size < 1e6:
        raise ValueError(f'memory must be 1 MB or more, in bytes or as in "2GB"; got {memory!r}.')
    return size
