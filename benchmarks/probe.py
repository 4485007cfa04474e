"""A whole probe, coupled: `python -m benchmarks.probe`. The default is 831 neurons for 41 minutes.

The time is given in bare passes: `4 * bins * columns * neurons` operations at the float32 product
rate of this run. Some neurons are checked against Newton's method in float64, in SciPy alone.
"""

import argparse
import time

import jax
import numpy as np
from scipy import signal, sparse
from scipy.sparse.linalg import LinearOperator, cg

import neurojax as nj
from benchmarks.measures import gigabytes, product_rate, timed
from benchmarks.reference import flat_weights

DT = 0.001
BASIS = nj.bases.LogCosine(3, span=0.05)


def population(n_neurons, seconds, seed):
    """Rates of about 0.2 to 60 Hz, with slow and fast shared input, bursts and synapses."""
    rng, step = np.random.default_rng(seed), 0.01
    decays, n = np.array([0.995, 0.98, 0.9, 0.9, 0.7, 0.7]), round(seconds / step)
    latent = np.array(
        [signal.lfilter([np.sqrt(1 - a**2)], [1, -a], rng.normal(size=n)) for a in decays]
    )
    trains = []
    for rate in np.exp(rng.normal(np.log(3), 1, n_neurons)).clip(0.15, 50):
        gain = np.exp(rng.normal([0.25, 0, 0, 0, 0, 0], 0.25) @ latent)
        first = np.repeat(np.arange(n), rng.poisson(gain * (rate * step / gain.mean())))
        trains.append([(first + rng.random(len(first))) * step])
        for _ in range(3 * (rng.random() < 0.4)):
            again = trains[-1][-1][rng.random(len(trains[-1][-1])) < 0.3]
            trains[-1].append(again + 0.003 + rng.gamma(2, 0.002, len(again)))
    spikes = []
    for own in trains:
        for source in rng.integers(n_neurons, size=4):
            fired = trains[source][0][rng.random(len(trains[source][0])) < 0.015]
            own = [*own, fired + 0.001 + rng.gamma(2, 0.001, len(fired))]
        times = np.sort(np.concatenate(own))
        spikes.append(times[(np.diff(times, prepend=-1) > 0.002) & (times < seconds)])
    return spikes


def model(defaults=False):
    """With `defaults`, history has no penalty and the coupling's strengths are chosen."""
    options = {} if defaults else {"penalty": nj.Ridge(1.0)}
    return nj.GLM(nj.History(BASIS, **options) + nj.Coupling(BASIS, **options))


class Reference:
    """The design as a sparse matrix and a convolution, in float64."""

    def __init__(self, rec):
        store, self.kernel = rec.store, np.vstack([np.zeros(3), BASIS.over_time(DT)])
        entries = np.ones(len(store.bins)), (store.bins, store.neurons)
        self.counts = sparse.csr_array(entries, (rec.n_bins, rec.n_neurons))

    def times(self, w):
        sums = self.counts @ w[:-1].reshape(-1, 3)
        return w[-1] + signal.oaconvolve(sums, self.kernel, axes=0)[: len(sums)].sum(axis=1)

    def transposed(self, v):
        ahead = signal.oaconvolve(v[::-1, None], self.kernel, axes=0)[: len(v)][::-1]
        return np.append(self.counts.T @ ahead, v.sum())

    def gap(self, neuron, w, strength, own_strength):
        """How far the objective at `w` is above the least, which Newton's method finds."""
        y, ridge = (
            self.counts[:, [neuron]].toarray().ravel(),
            np.append(np.full(len(w) - 1, strength), 0),
        )
        ridge[3 * neuron : 3 * neuron + 3] = own_strength

        def objective(w):
            predictor = self.times(w)
            return np.sum(np.exp(predictor) - y * predictor) + ridge @ w**2 / 2

        start = objective(w)
        for _ in range(20):
            rate = np.exp(self.times(w))
            gradient = self.transposed(rate - y) + ridge * w
            step = self._solve(rate, ridge, gradient)
            while objective(w - step) > objective(w) + 1e-7:
                step /= 2
            w = w - step
            if gradient @ step < 0.02:  # what is left after a Newton step this short is nothing
                return start - objective(w)
        raise RuntimeError(f"Newton's method did not converge for neuron {neuron}.")

    def _solve(self, rate, ridge, gradient):
        """By conjugate gradients, on centred columns with each source's own block."""
        means, shape = self.transposed(rate) / rate.sum(), (len(ridge),) * 2
        mass = means[:-1].reshape(-1, 3).sum(axis=1) * rate.sum() / self.kernel.sum()
        blocks = mass[:, None, None] * (self.kernel.T @ self.kernel)
        blocks = np.linalg.inv(blocks + ridge[:-1].reshape(-1, 3, 1) * np.eye(3))

        def guess(v):
            step = (blocks @ (v[:-1] - means[:-1] * v[-1]).reshape(-1, 3, 1)).ravel()
            return np.append(step, v[-1] / rate.sum() - means[:-1] @ step)

        hessian = LinearOperator(
            shape, lambda v: self.transposed(rate * self.times(v)) + ridge * v, dtype=float
        )
        return cg(
            hessian, gradient, rtol=3e-3, maxiter=300, M=LinearOperator(shape, guess, dtype=float)
        )[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--neurons", type=int, default=831)
    parser.add_argument("--minutes", type=float, default=41)
    parser.add_argument("--memory", help='as for nj.fit, such as "1GB"')
    parser.add_argument("--defaults", action="store_true", help="the default penalties")
    parser.add_argument("--warm", action="store_true", help="time a second fit too")
    parser.add_argument("--after", action="store_true", help="time scoring, rescaling and more")
    parser.add_argument("--check", type=int, default=3, help="neurons, the slowest among them")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    seconds = 60 * options.minutes
    spikes = population(options.neurons, seconds, options.seed)

    started = time.perf_counter()
    rec = nj.Recording.from_spikes(spikes, dt=DT, epochs=[(0, seconds)])
    fit = nj.fit(model(options.defaults), rec, memory=options.memory)
    cold, peak, rate = time.perf_counter() - started, gigabytes("VmHWM"), product_rate()
    bare = 4 * rec.n_bins * (3 * rec.n_neurons + 1) * rec.n_neurons / rate
    print(rec)
    print(f"{np.sum(fit.status == 'converged')} of {rec.n_neurons} neurons converged")
    print(f"{fit.passes.mean():.1f} passes on average, and {fit.passes.max()} at most")
    print(f"{cold:.1f} s cold: {cold / bare:.1f} bare passes at {rate / 1e9:.0f} GFLOP/s")
    print(f"{peak:.2f} GB at the whole process's peak", flush=True)
    if stats := jax.local_devices()[0].memory_stats():
        print(f"{stats['peak_bytes_in_use'] / 1e9:.2f} GB on the {jax.devices()[0].device_kind}")
    jobs = (
        {"a second fit": lambda: nj.fit(fit.model, rec, memory=fit.memory)} if options.warm else {}
    )
    if options.after:
        jobs["score"] = fit.score
        jobs["time_rescaling"] = lambda: nj.time_rescaling(fit)
        jobs["simulate"] = lambda: nj.simulate(fit)
        jobs["the first batch of Hessians"] = lambda: next(fit.posteriors())
    for name, job in jobs.items():
        (taken,) = timed(job, 1)[1]
        print(f"{name}: {taken:.1f} s; the peak is now {gigabytes('VmHWM'):.2f} GB", flush=True)
    by_rate, reference = np.argsort(rec.spike_counts), Reference(rec)
    others = by_rate[np.linspace(-1, -len(by_rate), options.check).astype(int)]
    for neuron in list(dict.fromkeys([fit.passes.argmax(), *others]))[: options.check]:
        strengths = fit.strengths["coupling"][neuron], 0 if options.defaults else 1
        gap = reference.gap(neuron, flat_weights(fit.params)[neuron], *strengths)
        print(
            f"neuron {neuron}, with {rec.spike_counts[neuron]} spikes and {fit.passes[neuron]} "
            f"passes, is {gap:.5f} nats from its optimum",
            flush=True,
        )


if __name__ == "__main__":
    main()
