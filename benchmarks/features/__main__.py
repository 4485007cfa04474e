"""Every public feature, worst first: `python -m benchmarks.features`.

Each job runs on a short recording cold, then warm; then on one of another length, which should not
compile again; on one ten times as long; and on one neuron and on a thousand.
"""

import argparse
import inspect
import time
import warnings
from functools import partial

import jax
import numpy as np

import neurojax as nj
from benchmarks.features import analyses, fits, outputs, summaries
from benchmarks.features.population import Population
from benchmarks.measures import timed
from neurojax.messages import aligned

JOBS = fits.JOBS | analyses.JOBS | summaries.JOBS | outputs.JOBS
SIZES = {"short": (47, 30_011), "long": (47, 300_110), "one": (1, 30_011), "many": (1009, 10_007)}
NO_WORK = {"keep_compiled", "quasi_newton"}


def untimed():
    """The public functions that have no job."""
    modules = (nj, nj.coding, nj.counts, nj.decode, nj.describe, nj.detection, nj.plot)
    public = {
        f"{module.__name__}.{name}".removeprefix("neurojax.")
        for module in modules
        for name in module.__all__
        if inspect.isfunction(getattr(module, name))
    }
    return public - NO_WORK - {name.split(",")[0] for name in JOBS}


def warm(job, population):
    """The best of the runs, after a first, that fit in half a second; or else the second's time."""
    run, started = partial(job, population), time.perf_counter()
    seconds = timed(run)[1][1:]
    while time.perf_counter() - started < 0.5 and len(seconds) < 20:
        seconds += timed(run, 1)[1]
    return min(seconds)


def measure(job, populations, longer, peers):
    """Seconds by size; and the peer's, scaled to all the neurons."""
    ours = {size: warm(job.ours, population) for size, population in populations.items()}
    if longer:
        job.ours(longer), jax.clear_caches()  # so that only the job itself is cold
        ours["cold"], ours["new length"] = (
            timed(partial(job.ours, each), 1)[1][0] for each in (populations["short"], longer)
        )
    theirs = {
        size: warm(job.theirs, population)
        * population.n_neurons
        / (job.neurons or population.n_neurons)
        for size, population in populations.items()
        if peers and job.theirs
    }
    return ours, theirs


def show(results, fit):
    """Against a peer where there is one, and against the usual model's fit where there is none."""
    columns = list(next(iter(results.values()))[0])
    for title, peered in (("the peer's time", True), ("a fit's", False)):
        rows = []
        for name, (ours, theirs) in results.items():
            if bool(theirs) == peered:
                shares = [ours[size] / (theirs or fit)[size] for size in fit]
                growth = ours["long"] / ours["short"] if {"long", "short"} <= set(ours) else np.nan
                cells = [f"{x:.3g}" for x in (*shares, growth, *ours.values())]
                rows.append((max(shares), [name, JOBS[name].peer * peered, *cells]))
        print(f"\nWarm time over {title}, by size; growth for ten times the bins; seconds.")
        header = ["", "", *fit, "growth", *columns]
        print("\n".join(aligned([header, *(row for _, row in sorted(rows, reverse=True))])))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the jobs that start with one of these")
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    parser.add_argument("--scale", type=float, default=1, help="of the bins")
    parser.add_argument("--seed", type=int, default=int(time.time()))
    parser.add_argument("--no-cold", action="store_true")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if missing := untimed():
        raise SystemExit(f"These public functions have no job: {sorted(missing)}")
    shapes = {
        size: (SIZES[size][0], round(SIZES[size][1] * options.scale)) for size in options.sizes
    }
    print(f"Seed {options.seed}; (neurons, bins of 2 ms): {shapes}", flush=True)
    populations = {size: Population(*shape, options.seed) for size, shape in shapes.items()}
    longer = None
    if "short" in shapes and not options.no_cold:
        longer = Population(shapes["short"][0], round(1.03 * shapes["short"][1]), options.seed)
    fit = {size: warm(JOBS["fit"].ours, population) for size, population in populations.items()}
    results = {}
    for name in (name for name in JOBS if name.startswith(tuple(options.names) or "")):
        results[name] = measure(JOBS[name], populations, longer, not options.no_peers)
        print(name, *(f"{x:.3g}" for x in results[name][0].values()), flush=True)
        if len(results) % 20 == 0:
            jax.clear_caches()  # each program holds memory maps, and a process has only so many
    show(results, fit)


if __name__ == "__main__":
    main()
