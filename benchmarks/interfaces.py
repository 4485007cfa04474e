"""Each family, term and method at two lengths: `python -m benchmarks.interfaces`.

It prints the cold and warm times on random counts, and how the warm time grows for ten times the
bins.
"""

import argparse
import time
import warnings
from functools import partial

import jax
import numpy as np

import neurojax as nj
from neurojax.bases import BSpline, Indicators, Lags, LogCosine


def jobs(n_bins, n_neurons, seed):
    rng, dt = np.random.default_rng(seed), 0.002
    x = np.sin(np.cumsum(rng.normal(0, 0.05, (n_bins, 2)), axis=0))
    drive = 1 + 0.8 * x[:, :1] * rng.uniform(-1, 1, n_neurons)
    spiking = rng.random((n_bins, n_neurons)) < drive * rng.uniform(0.005, 0.05, n_neurons)
    times = (np.arange(n_bins) + 0.5) * dt
    spikes, signals = [times[column] for column in spiking.T], {"x": (times[::8], x[::8])}
    record = partial(nj.Recording.from_spikes, spikes, dt=dt, signals=signals)
    rec = record(epochs=[(0, n_bins * dt)])
    trials = record(epochs=np.arange(n_bins // 47)[:, None] * 47 * dt + [0, 47 * dt])
    past = LogCosine(3, span=0.04)
    coupled = nj.Linear("x") + nj.History(past) + nj.Coupling(past)

    def fit(terms, family=None, data=rec, **options):
        return lambda: nj.fit(nj.GLM(terms, family), data, **options).params

    result, (_, test) = nj.fit(nj.GLM(coupled), rec), rec.split(0.01)
    gradient = jax.jit(jax.grad(lambda params, problem: problem.log_likelihood(params).sum()))
    return {
        "from_spikes": partial(record, epochs=[(0, n_bins * dt)]),
        "from_bins": partial(nj.Recording.from_bins, spiking.astype(float), dt=dt),
        "coupled": fit(coupled),
        "coupled, streamed": fit(coupled, memory=n_bins * n_neurons * 20 + 1e6),
        "coupled, softplus": fit(coupled, nj.Poisson("softplus")),
        "coupled, Bernoulli": fit(coupled, nj.Bernoulli()),
        "coupled, probit": fit(coupled, nj.Bernoulli("probit")),
        "coupled, Gaussian": fit(coupled, nj.Gaussian()),
        "coupled, short trials": fit(coupled, data=trials),
        "identity link": fit(nj.Linear("x"), nj.Poisson("identity")),
        "history, 30 lags": fit(nj.History(Lags(30))),
        "smooth, 8 x 8": fit(nj.Smooth("x", BSpline(8))),
        "filter, 2 x 12": fit(nj.Filter("x", BSpline(12, span=0.5))),
        "peristimulus": fit(nj.Peristimulus(Indicators(10)), data=trials),
        "renewal": fit(None, nj.Renewal()),
        "renewal, short trials": fit(None, nj.Renewal(), data=trials),
        "renewal, linear": fit(nj.Linear("x"), nj.Renewal()),
        "renewal, coupled": fit(coupled, nj.Renewal()),
        "simulate": partial(nj.simulate, result),
        "time_rescaling": partial(nj.time_rescaling, result, test),
        "residuals": partial(nj.residuals, result, test),
        "score": partial(result.score, test),
        "predict": partial(result.predict, test),
        "gradient": lambda: jax.block_until_ready(gradient(result.params, result.bind())),
    }


def seconds(job):
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the jobs that start with one of these")
    parser.add_argument("--scale", type=float, default=1, help="share of 500,000 bins")
    parser.add_argument("--neurons", type=int, default=47)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", nj.NeurojaxWarning)
    n_bins = round(50_000 * options.scale)
    short, long = (jobs(n, options.neurons, options.seed) for n in (n_bins, 10 * n_bins))
    print(f"{options.neurons} neurons; seconds at {n_bins} bins, cold and warm, then at ten times")
    for name in (name for name in short if name.startswith(tuple(options.names) or "")):
        times = [seconds(job) for job in (short[name], short[name], long[name], long[name])]
        cells = "".join(f"{value:9.3f}" for value in times)
        print(f"{name:22}{cells}{times[3] / times[1]:7.1f}x", flush=True)


if __name__ == "__main__":
    main()
