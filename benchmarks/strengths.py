"""Held-out bits a spike under the default coupling, and under the best single ridge on a grid:
`python -m benchmarks.strengths`."""

import argparse

import numpy as np

import neurojax as nj
from examples import public_data
from neurojax.bases import Lags, LogCosine


def workloads(scale, seed):
    """By name: a recording, the terms beside coupling, and the basis of coupling."""

    def some(units):
        return units[: max(round(scale * len(units)), 3)]

    def history(basis):
        return nj.History(basis, penalty=nj.Ridge(1.0))

    basis, rates = LogCosine(4, span=0.05), some(np.geomspace(0.002, 0.03, 100))
    counts = np.random.default_rng(seed).poisson(rates, (120_000, len(rates)))
    yield "independent", nj.Recording.from_bins(counts, dt=0.001), history(basis), basis

    counts, velocity = public_data.motor_cortex()
    counts = some(counts.T[counts.sum(axis=0) >= 100]).T
    rec = nj.Recording.from_bins(counts, dt=0.05, signals={"velocity": velocity})
    yield "motor_cortex", rec, nj.Linear("velocity") + history(Lags(1)), Lags(1)

    units, basis = some(list(public_data.neuropixels(500).values())), LogCosine(3, span=0.05)
    rec = nj.Recording.from_spikes(units, dt=0.001, epochs=[(0, 90)], sample_rate=30_000)
    yield "neuropixels", rec, history(basis), basis


def summaries(terms, train, test):
    scores = nj.fit(nj.GLM(terms), train).score(test)
    scores, spikes = scores[test.spike_counts > 0], test.spike_counts[test.spike_counts > 0]
    return np.array([scores.mean(), np.median(scores), np.average(scores, weights=spikes)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="share of the neurons")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("mean, median and mean by spikes, on the last fifth")
    for name, rec, others, basis in workloads(options.scale, options.seed):
        parts, ridges = rec.split(0.8), map(nj.Ridge, np.geomspace(30, 30_000, 10))
        grid = [summaries(others + nj.Coupling(basis, penalty=ridge), *parts) for ridge in ridges]
        rows = {
            "no coupling": summaries(others, *parts),
            "best ridge": np.max(grid, axis=0),
            "default": summaries(others + nj.Coupling(basis), *parts),
        }
        print(f"{name}, {rec.n_neurons} units")
        for label, values in rows.items():
            print(f"  {label:12}", *(f"{value:8.4f}" for value in values), flush=True)


if __name__ == "__main__":
    main()
