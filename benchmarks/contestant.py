"""One timed contestant, in a process of its own. `benchmarks.fit` starts it with a folder."""

import gc
import importlib
import pickle
import re
import sys
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks.peers import PEERS


def timed(function):
    gc.collect()  # or a run may pay for the garbage of an import or a compilation
    started = time.perf_counter()
    return function(), time.perf_counter() - started


def neurojax(folder):
    nj, importing = timed(lambda: importlib.import_module("neurojax"))
    workload = pickle.loads((folder / "workload").read_bytes())

    def fit():
        result = nj.fit(workload.model, workload.recording())
        return {"params": result.params, "status": result.status, "passes": result.passes}

    result, cold = timed(fit)
    return result | {"import": importing, "cold": cold, "warm": timed(fit)[1]}


def peer(folder, peer, dtype, tolerance, neurons, one_thread=False):
    _, importing = timed(lambda: importlib.import_module(PEERS[peer].module))
    design, ridge = np.load(folder / f"{dtype}.npy"), float(np.load(folder / "ridge.npy"))
    counts = np.load(folder / "counts.npy", mmap_mode="r")[neurons].astype(dtype)

    def fit():
        return np.array(PEERS[peer].fit(design, counts, ridge, tolerance), dtype=float)

    weights, cold = timed(fit)
    warm = min(cold, timed(fit)[1]) if cold < 3 else cold
    return {"weights": weights, "import": importing, "cold": cold, "warm": warm}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = Path(sys.argv[1])
    job = pickle.loads((folder / "job").read_bytes())
    result = peer(folder, **job) if job else neurojax(folder)
    # Linux's high-water mark of this program; getrusage would report the parent's, if larger.
    kibibytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    (folder / "result").write_bytes(pickle.dumps(result | {"peak": int(kibibytes) * 1024 / 1e9}))
