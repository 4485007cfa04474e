"""Renewal fits beside a loop over SciPy's: `python -m benchmarks.renewal`.

Each time is the best of several warm runs. SciPy is timed at its quickest, with the location fixed,
which has a closed form or nearly; and with the last interval censored, which is the nearest that it
comes to the likelihood of a recording.
"""

import argparse
import timeit

import numpy as np
from scipy import stats

import neurojax as nj

PEERS = {
    "exponential": stats.expon,
    "gamma": stats.gamma,
    "inverse_gaussian": stats.invgauss,
    "lognormal": stats.lognorm,
}
CENSORED = 20  # neurons that SciPy's slow fit is timed on


def best(job, runs=20):
    job()
    return min(timeit.repeat(job, number=1, repeat=runs))


def compare(law, intervals, rec, seconds):
    peer, model = PEERS[law], nj.GLM(family=nj.Renewal(law))
    censored = [
        stats.CensoredData(np.diff(times), right=[seconds - times[-1]])
        for times in rec.spike_times[:CENSORED]
    ]
    times = [
        best(lambda: nj.fit_intervals(intervals, law).params),
        best(lambda: [peer.fit(x, floc=0) for x in intervals]),
        best(lambda: nj.fit(model, rec).params),
        best(lambda: [peer.fit(x, floc=0) for x in censored], 1) * len(intervals) / len(censored),
    ]
    theirs = [peer.logpdf(x, *peer.fit(x, floc=0)).sum() for x in intervals]
    gap = np.max(theirs - nj.fit_intervals(intervals, law).log_likelihood())
    pairs = (f"{1e3 * a:9.2f}{1e3 * b:9.1f}{b / a:7.1f}x" for a, b in (times[:2], times[2:]))
    print(f"{law:17}{''.join(pairs)}{gap:10.0e}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--neurons", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, epoch = np.random.default_rng(options.seed), (0, options.seconds)
    rates, shapes = rng.uniform([5, 0.7], [45, 5], (options.neurons, 2)).T
    spikes = nj.spike_times(rates, epoch, nj.laws.Gamma(shapes, 1.0), seed=options.seed)
    rec = nj.Recording.from_spikes(spikes, dt=0.001, epochs=epoch)
    intervals = list(map(np.diff, spikes))
    print(f"{options.neurons} neurons, {rec.spike_counts.sum()} spikes; milliseconds")
    print(f"{'':13}fit_intervals    SciPy{'':8}   nj.fit censored{'':8}  nats short")
    for law in PEERS:
        compare(law, intervals, rec, options.seconds)


if __name__ == "__main__":
    main()
