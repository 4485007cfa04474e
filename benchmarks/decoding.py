"""Decoding a position, beside pynapple: `python -m benchmarks.decoding`.

Place cells are fitted on ten minutes, and an hour is decoded on a 50 x 50 grid. Each decoder is
timed from the recording's spikes to its result; memory is the rise in the process's peak.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import neurojax as nj
from benchmarks.measures import gigabytes

SIDE = 50


def place_cells(n_neurons, seconds, seed):
    """Spike times, and a path round the unit square at 50 Hz."""
    rng, t = np.random.default_rng(seed), np.arange(0, seconds + 0.01, 0.02)
    turns = np.cumsum(0.01 + 0.005 * rng.standard_normal((len(t), 2)), axis=0) * [1, 1.37]
    path, spikes = np.arccos(np.cos(turns)) / np.pi, []
    for centre in rng.random((n_neurons, 2)):
        rate = 0.5 + 25 * np.exp(-((path - centre) ** 2).sum(axis=1) / 0.03)
        fired = t.repeat(rng.poisson(0.02 * rate))
        spikes.append(np.sort(fired + rng.uniform(0, 0.02, len(fired))))
    return spikes, (t, path)


def measured(job):
    """The result, the seconds, and the memory that it took beyond its posterior."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, started = gigabytes("VmRSS"), time.perf_counter()
    result = job()
    seconds = time.perf_counter() - started
    kept = getattr(getattr(result, "posterior", None), "nbytes", 0) / 1e9
    return result, seconds, gigabytes("VmHWM") - before - kept


def pynapples(fit, spikes, test, window, n_windows):
    """Its posterior of the first windows, from the same tuning curves, and the seconds it took."""
    import pynapple as nap
    import xarray

    points = nj.decode.bayes(fit, test, grid=SIDE, window=window, keep=False).grid
    rates = fit.tuning_curve("position", points).values.reshape(-1, SIDE, SIDE)
    axes = {"unit": range(len(rates)), "x": points[::SIDE, 0], "y": points[:SIDE, 1]}
    start = test.epochs[0, 0]
    part = nap.IntervalSet(start, start + n_windows * window)
    group = nap.TsGroup(dict(enumerate(map(nap.Ts, spikes)))).restrict(part)
    job = partial(nap.decode_bayes, xarray.DataArray(rates, axes), group, part, window)
    (_, posterior), seconds, memory = min((measured(job) for _ in range(3)), key=lambda m: m[1])
    return posterior.values.reshape(n_windows, -1), seconds, memory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--neurons", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=3600)
    parser.add_argument("--dt", type=float, default=0.01)
    parser.add_argument("--window", type=float, default=0.1)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    trained, window = options.seconds / 6, options.window
    spikes, path = place_cells(options.neurons, trained + options.seconds, options.seed)
    train, test = (
        nj.Recording.from_spikes(spikes, dt=options.dt, epochs=[e], signals={"position": path})
        for e in ((0, trained), (trained, trained + options.seconds))
    )
    fields = nj.Smooth("position", nj.bases.BSpline(8), penalty=nj.Ridge(0.1))
    fit = nj.fit(nj.GLM(fields), train)
    past = nj.fit(nj.GLM(fields + nj.History(nj.bases.LogCosine(4, span=0.1))), train)
    jobs = {
        "bayes": partial(nj.decode.bayes, fit, grid=SIDE),
        "bayes, keep=False": partial(nj.decode.bayes, fit, grid=SIDE, keep=False),
        "bayes, refined": partial(nj.decode.bayes, fit, grid=SIDE, refine=True),
        "bayes, with history": partial(nj.decode.bayes, past, grid=SIDE),
        "filter": partial(nj.decode.filter, fit, grid=SIDE),
        "smoother": partial(nj.decode.smoother, fit, grid=SIDE),
        "gaussian_filter": partial(nj.decode.gaussian_filter, fit),
        "population_vector": partial(nj.decode.population_vector, fit),
        "optimal_linear": partial(nj.decode.optimal_linear, fit),
    }
    print(f"{options.neurons} neurons, {test.spike_counts.sum()} spikes, windows of {window} s")
    print(f"{'':20}    cold    warm  GB beyond  median error")
    times = {}
    for name, job in jobs.items():
        cold, memory = measured(partial(job, test, window=window))[1:]
        result, warm, again = measured(partial(job, test, window=window))
        times[name], error = np.array([cold, warm]), np.median(result.error())
        print(f"{name:20}{cold:8.2f}{warm:8.2f}{max(memory, again):11.2f}{error:14.4f}", flush=True)
        del result
    ours = jobs["bayes"](test, window=window, prior="flat").posterior
    for n_windows in sorted({min(n, len(ours)) for n in (5, 50, 500)}):
        theirs, seconds, memory = pynapples(fit, spikes, test, window, n_windows)
        whole = seconds * len(ours) / n_windows
        cold, warm = whole / times["bayes"]
        print(
            f"pynapple on {n_windows} windows takes {memory:.2f} GB, and {whole:.1f} s for all: "
            f"{cold:.0f}x ours cold, {warm:.0f}x warm. The posteriors differ by "
            f"{abs(theirs - ours[:n_windows]).max():.1g} at most."
        )


if __name__ == "__main__":
    main()
