"""What depends on the device: precision, padding, chunk size, memory and compiler options."""

import contextlib
import functools
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import jax
import jax.extend
import numpy as np
import psutil
from jax.sharding import Mesh
from threadpoolctl import ThreadpoolController

from neurojax.core.loops import JAX_0_10
from neurojax.fitting.constants import remember_by_type
from neurojax.model.binding import CHUNK, power_of_two

Function = TypeVar("Function", bound=Callable[..., Any])

_BYTES = {"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12}
_BYTES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}
_CPU_MEMORY = 4e9  # more gains little, and a cluster's job may own a small part of its machine
_NEGLIGIBLE = 16e6  # bytes, beside what JAX itself takes
_MOST_THREADS = 8

# Tuning Triton's products is most of a cold fit on a GPU, and gains a tenth. The CPU accepts the
# option, but options raise inside another jit or grad: so these are for the host boundary alone.
_OPTIONS = {"xla_gpu_enable_triton_gemm": False}
# The plainer of two code generators for the CPU, where JAX has both. It takes half the time.
_QUICK = {"xla_cpu_use_fusion_emitters": False} if JAX_0_10 else {}
# A scan of small steps gains a third from the widest vectors. One kernel cannot call YNNPACK.
_STEPS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
_STEPS |= {"xla_cpu_experimental_ynn_fusion_type": ""} if JAX_0_10 else {}

compiled: Callable[..., Any] = functools.partial(jax.jit, compiler_options=_OPTIONS | _QUICK)
optimized: Callable[..., Any] = functools.partial(jax.jit, compiler_options=_OPTIONS)  # for passes
stepwise: Callable[..., Any] = functools.partial(jax.jit, compiler_options=_OPTIONS | _STEPS)


@contextlib.contextmanager
def exact_arithmetic() -> Iterator[None]:
    """Allow float64 and forbid TF32, in this thread. Convert results to NumPy before leaving."""
    remember_by_type()
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def traced() -> bool:
    """Whether this call is within `jit`, `grad`, `vmap` or the like."""
    here = jax.extend.core.get_opaque_trace_state()
    with jax.core.eval_context():
        return here != jax.extend.core.get_opaque_trace_state()


def exact_unless_traced(function: Function) -> Function:
    """Have a JAX function compute in float64 and return NumPy, unless it is being transformed."""

    @functools.wraps(function)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        if traced():
            return function(*arguments, **options)
        with exact_arithmetic():
            result = function(*arguments, **options)
            return jax.tree.map(lambda x: np.array(x) if isinstance(x, jax.Array) else x, result)

    return cast(Function, wrapped)


def quiet_blas() -> contextlib.AbstractContextManager:
    """Keep BLAS to one thread on a CPU: its others spin after each call, and starve the passes."""
    return _blas().limit(limits=1 if jax.default_backend() == "cpu" else None, user_api="blas")


@functools.cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # its BLAS must be loaded to be found; JAX uses it too

    return ThreadpoolController()


def for_each(parts: Sequence[Any], function: Callable[..., Any], *arguments: Any) -> list[Any]:
    """`function(part, *arguments)` for each part of a design, each in a thread of its own.

    XLA's own threads share out each operation, which gains little on the many small ones of a
    chunk. Whole passes, side by side, keep every core busy.
    """
    device = jax.default_device.value  # like precision, it is a setting of the thread

    def run(part: Any) -> Any:
        with exact_arithmetic(), jax.default_device(device):
            return jax.block_until_ready(function(part, *arguments))

    others = [_workers(os.getpid()).submit(run, part) for part in parts[1:]]
    return [
        jax.block_until_ready(function(parts[0], *arguments)),
        *(other.result() for other in others),
    ]


def total_over(parts: Sequence[Any], function: Callable[..., Any], *arguments: Any) -> Any:
    """The sum of the results of `for_each`, in NumPy."""
    results = for_each(parts, function, *arguments)
    with np.errstate(all="ignore"):  # a step that overshoots may give infinities
        return jax.tree.map(
            lambda *terms: functools.reduce(np.add, map(np.asarray, terms)), *results
        )


def in_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`function` of each item, under `exact_arithmetic`, with a run of them for each thread."""
    share = max(-(-len(items) // Device.default().threads), 1)
    runs = [items[first : first + share] for first in range(0, len(items) or 1, share)]
    with exact_arithmetic():
        return [x for run in for_each(runs, lambda run: list(map(function, run))) for x in run]


def elementwise(function: Callable[..., Any], *arguments: Any) -> Any:
    """A JAX function of arrays that broadcast, or of pytrees of them, in float64 and in NumPy.

    It works in blocks, so that memory is bounded and any size shares a few compiled programs.
    """
    leaves, structure = jax.tree.flatten(arguments)
    shape = np.broadcast_shapes(*map(np.shape, leaves))
    flat, size = [np.broadcast_to(leaf, shape).ravel() for leaf in leaves], math.prod(shape)
    block, program = 2**10 if size <= 2**12 else 2**13, _program(function)

    def one(first: int) -> Any:
        parts = [np.resize(leaf[first : first + block], block) for leaf in flat]
        return jax.device_get(program(*jax.tree.unflatten(structure, parts)))

    blocks = in_threads(one, range(0, size or 1, block))
    return jax.tree.map(lambda *each: np.concatenate(each)[:size].reshape(shape), *blocks)


_program = functools.cache(optimized)


@functools.cache
def _workers(process: int) -> ThreadPoolExecutor:
    """Threads do not survive a fork, so each process has its own."""
    return ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="neurojax")


def _threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


@dataclass(frozen=True)
class Device:
    """Settings for the default JAX device.

    Attributes:
        memory: The working memory to stay within, in bytes.
        limit: What a job's least need may not pass: the user's `memory=`, or else all there is.
        alignment: Columns and batches of neurons are padded to a multiple of this.
        precision: Of the two large float32 products of a pass.
        largest_chunk: In bins.
        threads: How many parts of the design are worked on at once.
        mesh: Several devices, among which the neurons are shared out.
    """

    memory: float
    limit: float
    alignment: int = 1
    precision: str = "highest"
    largest_chunk: int = CHUNK
    threads: int = 1
    mesh: Mesh | None = None

    @classmethod
    def default(cls, memory: str | float | None = None, mesh: Mesh | None = None) -> "Device":
        """The settings, with the user's `memory=` if there is one."""
        device = jax.default_device.value or jax.local_devices()[0]
        device = jax.local_devices(backend=device)[0] if isinstance(device, str) else device
        on_gpu = device.platform == "gpu"
        total = (device.memory_stats() or {}).get("bytes_limit") if on_gpu else None
        total = total or _host_memory()
        usual = 0.7 * total if on_gpu else min(total / 4, _CPU_MEMORY)
        budget = _parse_bytes(usual if memory is None else memory)
        limit = total if memory is None else budget
        if not on_gpu:
            return cls(budget, limit, threads=1 if mesh else _threads(), mesh=mesh)
        # Three bfloat16 products reach the float32 optimum at the speed of TF32, which does not.
        # They need an Ampere card or later.
        ampere = getattr(device, "compute_capability", "0").partition(".")[0]
        fast = ampere.isdigit() and int(ampere) >= 8
        precision = "BF16_BF16_F32_X3" if fast else "highest"
        return cls(budget, limit, 32, precision, 2**15, mesh=mesh)

    def check_room(self, needed: float, what: str, less: str) -> None:
        """Refuse a job that cannot be done in the memory. `less` is what would make it smaller."""
        if needed > max(self.limit, _NEGLIGIBLE):
            cure = "Raise memory=" if self.limit == self.memory else "Use a larger machine"
            raise ValueError(
                f"It takes at least {_in_words(needed)} to work on {what}, and there is "
                f"{_in_words(self.limit)}. {cure}, or take {less}."
            )

    def chunk(self, numbers_a_bin: int) -> int:
        """The bins in a chunk, so that a few float64 copies of it fit in memory."""
        return min(
            self.largest_chunk,
            max(power_of_two(self.memory / self.threads / numbers_a_bin / 200), 256),
        )


@contextlib.contextmanager
def solving(memory: str | float | None, mesh: Mesh | None = None) -> Iterator[Device]:
    """The device, under the settings that a solver needs."""
    with exact_arithmetic(), quiet_blas():
        yield Device.default(memory, mesh)


def check_result(n_values: float, what: str, cure: str) -> None:
    """Refuse a float64 result that this computer cannot hold."""
    if 8 * n_values > _host_memory():
        raise ValueError(
            f"{what} would take {_in_words(8 * n_values)}, and this computer has "
            f"{_in_words(_host_memory())}. {cure}"
        )


@functools.cache
def _host_memory() -> int:
    return psutil.virtual_memory().total


def _in_words(size: float) -> str:
    """Rounded up, so that it can be given as `memory=`."""
    return f"{math.ceil(size / 1e8) / 10:g}GB" if size >= 1e9 else f"{math.ceil(size / 1e6)}MB"


def _parse_bytes(memory: str | float) -> float:
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d+)?)\s*([a-z]*)\s*", str(memory).lower())
    size = float(match[1]) * _BYTES.get(match[2] or "b", 0) if match else 0
    if size < 1e6:
        raise ValueError(f'memory must be 1 MB or more, in bytes or as in "2GB"; got {memory!r}.')
    return size
