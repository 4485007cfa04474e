"""Time to the same optimum, beside the peers: `python -m benchmarks.fit [WORKLOAD ...]`.

Every contestant runs in a new process, one at a time. docs/benchmarks.md has the method.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.peers import PEERS
from benchmarks.reference import DenseProblem, flat_weights
from benchmarks.workloads import WORKLOADS

NATS = 0.01
CORES = os.cpu_count()
SLOWING = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "JAX_COMPILATION_CACHE_DIR")


def run_alone(folder, limit, **job):
    """What `benchmarks.contestant` finds in a new process, or None if it passes `limit` seconds."""
    environment = {name: value for name, value in os.environ.items() if name not in SLOWING}
    if job.get("one_thread"):
        environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "benchmarks.contestant", folder]
    Path(folder, "job").write_bytes(pickle.dumps(job))
    try:
        subprocess.run(command, env=environment, check=True, timeout=limit)
    except subprocess.TimeoutExpired:
        return None
    return pickle.loads(Path(folder, "result").read_bytes())


def spread(neurons, count):
    """`count` of the neurons, from evenly spaced quantiles of their order."""
    count = min(count, len(neurons))
    return neurons[((np.arange(count) + 0.5) / count * len(neurons)).astype(int)]


def best_of_peer(name, folder, neurons, gap_of, limit, hopeless):
    """The peer's cheapest settings that reach the optimum, or else its closest attempt.

    The search ends after `limit` seconds a type, or when a try takes `hopeless` and falls short.
    """
    peer, attempts = PEERS[name], []
    for dtype in peer.dtypes:
        deadline = time.monotonic() + limit
        for tolerance in peer.tolerances:
            job = {"peer": name, "dtype": dtype, "tolerance": tolerance, "neurons": neurons}
            if (result := run_alone(folder, deadline - time.monotonic(), **job)) is None:
                break
            result |= {
                "gap": gap_of(neurons, result["weights"]),
                "setting": f"{dtype}, {tolerance:g}",
            }
            if result["gap"] <= NATS:
                parallel = not peer.population and len(neurons) > 1
                alone = parallel and run_alone(folder, limit, **job, one_thread=True)
                if alone and alone["warm"] / CORES < result["warm"]:
                    result["warm"] = alone["warm"] / CORES
                    result["setting"] += ", a process a core"
                return result
            attempts.append(result)
            if result["warm"] > hopeless:
                return min(attempts, key=lambda r: r["gap"])
            if (
                len(attempts) > 1
                and np.isclose(attempts[-2]["gap"], result["gap"])
                and tolerance < 1e-6
            ):
                break  # this type can do no better
    return min(attempts, key=lambda r: r["gap"], default=None)


def compare(name, options, folder):
    workload = WORKLOADS[name](options.scale, options.seed)
    Path(folder, "workload").write_bytes(pickle.dumps(workload))
    ours = run_alone(folder, None)
    problem = DenseProblem.of(workload.model, workload.recording())
    weights, optima = flat_weights(ours["params"]), {}
    n_spikes = problem.counts.sum(axis=1)
    by_rate = np.argsort(n_spikes)[np.sort(n_spikes) > 0]

    def gap_of(neurons, found):
        for neuron in set(neurons) - set(optima):
            optima[neuron] = problem.optimum(neuron, weights[neuron])
        gaps = [problem.objective(n, w) - optima[n] for n, w in zip(neurons, found, strict=True)]
        return np.nan_to_num(np.max(gaps), nan=np.inf)

    def row(who, result, seconds, note):
        figures = f"{seconds:10.3f} s{result['gap']:10.1e} nats{result['peak']:6.2f} GB"
        print(f"  {who:19}{figures}  {note}", flush=True)

    n_bins, n_columns = problem.design.shape
    converged = ours["status"][by_rate] == "converged"
    print(f"\n{name}: {n_bins} bins x {n_columns} columns x {len(by_rate)} neurons with spikes")
    slowest = by_rate[converged][np.argsort(ours["passes"][by_rate[converged]])[-3:]]
    checked = np.union1d(spread(by_rate[converged], options.check), slowest)
    ours["gap"] = gap_of(checked, weights[checked])
    passes = f"{ours['passes'].mean():.0f} passes ({ours['passes'].max()} at most)"
    row("neurojax, cold", ours, ours["cold"], f"and {ours['import']:.2f} s to import")
    row(
        "neurojax, warm",
        ours,
        ours["warm"],
        f"{converged.sum()} converged, {len(checked)} checked, {passes}",
    )
    if ours["gap"] > NATS:
        raise SystemExit(f"A neuron marked converged is {ours['gap']:.3g} nats from its optimum.")

    np.save(Path(folder, "counts"), problem.counts)
    np.save(Path(folder, "ridge"), problem.ridge)
    for dtype in ("float32", "float64") if options.peers else ():
        np.save(Path(folder, dtype), np.ascontiguousarray(problem.design[:, :-1], dtype))
    reached = {}
    for peer in options.peers:
        affordable = max(options.sample, int(1e10 / (n_bins * n_columns**2)))
        neurons = spread(by_rate, max(affordable, 16) if PEERS[peer].population else affordable)
        factor = len(by_rate) / len(neurons)
        scaled = f"; scaled from {len(neurons)} neurons" * (factor > 1)
        # Until one peer has reached the optimum there is nothing to beat, so it gets longer.
        limit = options.limit * (6 if not reached else 3 if PEERS[peer].population else 1)
        hopeless = 3 * min(reached.values(), default=np.inf) / factor
        result = best_of_peer(peer, folder, neurons, gap_of, limit, hopeless)
        if result is None:
            print(f"  {peer:19} over {limit * factor:.0f} s: stopped at {limit:g} s{scaled}")
            continue
        note = (
            result["setting"]
            + scaled
            + "; still short, so a lower bound" * int(result["gap"] > NATS)
        )
        if len(by_rate) == 1:
            note += f"; {result['import'] + result['cold']:.2f} s to import and fit"
        row(peer, result, result["warm"] * factor, note)
        if result["gap"] <= NATS:
            reached[peer] = result["warm"] * factor
    if reached:
        peer = min(reached, key=reached.get)
        cold, warm = reached[peer] / ours["cold"], reached[peer] / ours["warm"]
        print(f"  against the fastest, {peer}: {cold:.3g}x cold, {warm:.3g}x warm", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; default all")
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--scale", type=float, default=1, help="share of the neurons and the time")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sample", type=int, default=3, help="the fewest neurons that a peer fits")
    parser.add_argument("--check", type=int, default=16, help="neurons to check by Newton's method")
    parser.add_argument(
        "--limit", type=float, default=30, help="seconds for a peer's tries in one type"
    )
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(unknown)}")
    for name in options.workloads or WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, options, folder)


if __name__ == "__main__":
    main()
