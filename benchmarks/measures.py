"""What several benchmarks measure: times, this machine's speed, and memory (on Linux)."""

import re
import time
from pathlib import Path

import jax
import numpy as np


def timed(job, runs=2):
    """The result, and the seconds of each run."""
    seconds = []
    for _ in range(runs):
        started = time.perf_counter()
        result = job()
        seconds.append(time.perf_counter() - started)
    return result, seconds


def product_rate():
    """Operations a second in a large float32 product: the better of JAX's and NumPy's."""
    matrix = np.random.default_rng(0).standard_normal((3000, 3000), dtype=np.float32)
    jobs = lambda: matrix @ matrix, lambda: jax.numpy.matmul(matrix, matrix).block_until_ready()
    return 2 * 3000**3 / min(min(timed(job, 4)[1]) for job in jobs)


def gigabytes(field):
    """The process's `"VmRSS"` now, or its peak `"VmHWM"`."""
    kibibytes = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return int(kibibytes) * 1024 / 1e9
