"""Reading and binning 10 million spikes, beside pynapple: `python -m benchmarks.reading`.

Both start from the same arrays or file. pynapple loads NWB itself; for the others it gets NumPy's
or pandas's reading, and `Tsd.to_tsgroup`. "count" is its `TsGroup.count` alone, on a group that
is already built. Times are the least of several runs, after one that compiles pynapple's code.
"""

import argparse
import datetime
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pynapple as nap
import pynwb

import neurojax as nj
from neurojax.messages import aligned

RATE, N_UNITS = 30_000, 200


def population(n_spikes, seconds, seed):
    """Each unit's distinct samples, at log-normal rates."""
    rng = np.random.default_rng(seed)
    shares = rng.lognormal(size=N_UNITS)
    counts = rng.multinomial(n_spikes, shares / shares.sum())
    return [np.sort(rng.integers(0, seconds * RATE - n, n)) + np.arange(n) for n in counts]


def write(folder, samples, trains):
    units = np.repeat(np.arange(N_UNITS, dtype=np.int32), list(map(len, samples)))
    samples = np.concatenate(samples)
    order = np.argsort(samples, kind="stable")
    np.save(folder / "spike_times.npy", samples[order].astype(np.uint64))
    np.save(folder / "spike_clusters.npy", units[order])
    (folder / "params.py").write_text(f"sample_rate = {RATE}.\n")
    table = pd.DataFrame({"unit": units[order], "time": (samples[order] / RATE).round(6)})
    table.to_csv(folder / "spikes.csv", index=False)
    file = pynwb.NWBFile("benchmark", "0", datetime.datetime.now(datetime.UTC))
    times = pynwb.core.VectorData(name="spike_times", description="s", data=np.concatenate(trains))
    index = pynwb.core.VectorIndex(
        name="spike_times_index", data=np.cumsum(list(map(len, trains))), target=times
    )
    file.units = pynwb.misc.Units(name="units", id=np.arange(N_UNITS), columns=[times, index])
    with pynwb.NWBHDF5IO(folder / "spikes.nwb", "w") as io:
        io.write(file)


def sources(folder, trains, support):
    """By name: how neurojax makes a recording, and how pynapple makes a group."""

    def from_memory():
        return nap.TsGroup({i: nap.Ts(t) for i, t in enumerate(trains)}, time_support=support)

    def from_kilosort():
        times, units = (np.load(folder / f"spike_{name}.npy") for name in ("times", "clusters"))
        return nap.Tsd(times / RATE, units, time_support=support).to_tsgroup()

    def from_csv():
        table = pd.read_csv(folder / "spikes.csv")
        return nap.Tsd(table.time.values, table.unit.values, time_support=support).to_tsgroup()

    def from_nwb():
        return nap.load_file(str(folder / "spikes.nwb"))["units"]

    return {
        "memory": (partial(nj.Recording.from_spikes, trains), from_memory),
        "Kilosort": (partial(nj.read, folder), from_kilosort),
        "NWB": (partial(nj.read, folder / "spikes.nwb"), from_nwb),
        "CSV": (partial(nj.read, folder / "spikes.csv"), from_csv),
    }


def timed(job, clock, repeats):
    """The result, and the least seconds."""
    seconds = []
    for _ in range(repeats):
        result, started = None, clock()
        result = job()
        seconds.append(clock() - started)
    return result, min(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1.0, help="of the spikes and the duration")
    parser.add_argument("--dt", type=float, nargs="+", default=[0.001, 0.01, 0.1])
    parser.add_argument("--sources", nargs="+", default=["memory", "Kilosort", "NWB", "CSV"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    clock = time.process_time if args.cpu else time.perf_counter
    measure = partial(timed, clock=clock, repeats=args.repeats)
    n_spikes, seconds = round(1e7 * args.scale), max(round(3600 * args.scale), 1)
    samples = population(n_spikes, seconds, args.seed)
    trains, support = [each / RATE for each in samples], nap.IntervalSet(0, seconds)
    rows = [("source", "dt", "neurojax (s)", "pynapple (s)", "of which count (s)")]
    with tempfile.TemporaryDirectory() as name:
        if args.sources != ["memory"]:
            write(Path(name), samples, trains)
        for source in args.sources:
            ours, theirs = sources(Path(name), trains, support)[source]
            # Counts in 16 bits: its default of 64 would take 6 GB at 1 ms, and longer.
            theirs().count(1.0, support, dtype=np.uint16)
            group, loading = measure(theirs)
            for dt in args.dt:
                rec, spent = measure(partial(ours, dt=dt, epochs=[(0, seconds)]))
                counts, counting = measure(partial(group.count, dt, support, dtype=np.uint16))
                assert (rec.spike_counts == counts.values.sum(axis=0)).all()
                del rec, counts
                rows.append(
                    (source, dt, *(f"{s:.3f}" for s in (spent, loading + counting, counting)))
                )
    print(f"{n_spikes:,} spikes of {N_UNITS} units in {seconds} s", *aligned(rows), sep="\n")


if __name__ == "__main__":
    main()
