"""The cost of each description: `python -m benchmarks.description`.

It times them on a recording and on one ten times as long, and pynapple, where that is installed
and does the same job, on the longer. Each time is the best of three runs.
"""

import argparse
import importlib.util
import timeit

import numpy as np

import neurojax as nj
from neurojax import describe

WINDOW = (-0.5, 1.0)
EDGES = np.linspace(0, 0.5, 51)


def population(n_neurons, seconds, seed):
    """Poisson spikes at 30 kHz, events, a stimulus at 1 kHz and a position at 50 Hz."""
    rng = np.random.default_rng(seed)
    spikes = [
        np.unique(rng.integers(0, 30_000 * seconds, rng.poisson(rate * seconds))) / 30_000
        for rate in rng.gamma(2, 4, n_neurons)
    ]
    fast, slow = np.arange(1000 * seconds) / 1000, np.arange(50 * seconds) / 50
    signals = {"stim": (fast, rng.standard_normal(len(fast))), "x": (slow, np.sin(slow))}
    return spikes, np.arange(1.0, seconds - 1, 2), signals, seconds


def ours(spikes, events, signals, seconds):
    rec = nj.Recording.from_spikes(spikes, dt=0.001, epochs=[(0, seconds)], signals=signals)
    return {
        "raster": lambda: describe.raster(describe.align(rec, events, WINDOW)),
        "psth": lambda: describe.psth(describe.align(rec, events, WINDOW), 0.01),
        "psth_width": lambda: describe.psth_width(describe.align(rec, events, WINDOW)),
        "interval_histogram": lambda: describe.interval_histogram(rec, EDGES),
        "fano_factor": lambda: describe.fano_factor(rec, 0.05),
        "autocorrelogram": lambda: describe.autocorrelogram(rec),
        "cross_correlogram": lambda: describe.cross_correlogram(rec),
        "reflection_coefficients": lambda: describe.reflection_coefficients(rec, 100),
        "spike_triggered_average": lambda: describe.spike_triggered_average(rec, "stim", 0.1),
        "tuning_curve": lambda: describe.tuning_curve(rec, "x", 40),
    }


def pynapples(spikes, events, signals, seconds):
    import pynapple as nap

    epoch = nap.IntervalSet(0, seconds)
    group = nap.TsGroup(dict(enumerate(map(nap.Ts, spikes))), time_support=epoch)
    stim, x = (nap.Tsd(*signals[name], time_support=epoch) for name in ("stim", "x"))
    trials = nap.IntervalSet(events + WINDOW[0], events + WINDOW[1])

    def psth():
        counts = nap.build_tensor(group, trials, bin_size=0.01)
        return counts.mean(axis=1), counts.std(axis=1)

    def fano():
        counts = group.count(0.05).values
        return counts.var(axis=0) / counts.mean(axis=0)

    return {
        "raster": lambda: nap.compute_perievent(group, nap.Ts(events), WINDOW),
        "psth": psth,
        "interval_histogram": lambda: nap.compute_isi_distribution(group, EDGES),
        "fano_factor": fano,
        "autocorrelogram": lambda: nap.compute_autocorrelogram(group, 0.001, 0.05),
        "cross_correlogram": lambda: nap.compute_crosscorrelogram(group, 0.001, 0.05),
        "spike_triggered_average": lambda: nap.compute_event_triggered_average(
            stim, group, 0.001, (0.1, 0)
        ),
        "tuning_curve": lambda: nap.compute_tuning_curves(group, x, 40),
    }


def best(job):
    return min(timeit.repeat(job, number=1, repeat=3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of 100 neurons and 10 minutes")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    n_neurons, seconds = max(round(100 * options.scale), 2), max(round(60 * options.scale), 4)
    short, long = (population(n_neurons, s, options.seed) for s in (seconds, 10 * seconds))
    peers = pynapples(*long) if importlib.util.find_spec("pynapple") else {}
    print(f"{n_neurons} neurons; {sum(map(len, long[0]))} spikes in the longer recording")
    print(f"{'':24}{seconds:8} s{10 * seconds:8} s  growth  pynapple  over ours")
    for (name, small), large in zip(ours(*short).items(), ours(*long).values(), strict=True):
        first, second = best(small), best(large)
        line = f"{name:24}{first:10.4f}{second:10.4f}{second / first:7.1f}x"
        if name in peers:
            theirs = best(peers[name])
            line += f"{theirs:10.4f}{theirs / second:10.1f}x"
        print(line, flush=True)


if __name__ == "__main__":
    main()
