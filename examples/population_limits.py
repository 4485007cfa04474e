"""How well can a population tell a stimulus? Tuning width, correlations, and limits from data."""

import jax
import numpy as np

from neurojax import coding

line = np.arange(-12, 12.01, 0.5)
plane = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)
print("Fisher information in 0.1 s, from dense Gaussian curves:")
for width in (0.5, 1.0, 2.0):
    one = coding.fisher_information(coding.Gaussian(line, width, peak=30), 0.1, window=0.1)
    two = coding.fisher_information(coding.Gaussian(plane, width, peak=30), [0.1, 0], window=0.1)
    print(f"  width {width}: {one:5.2f} on a line, and {two[0, 0]:5.2f} on a plane")
slope = jax.grad(lambda w: coding.fisher_information(coding.Gaussian(line, w, 30), 0.1, window=0.1))
print(f"  On the line, its derivative in the width is {slope(1.0):.2f} at a width of 1.")

code = coding.Code(coding.Gaussian(line, 1.0, peak=30), window=1.0)
found = coding.performance(code, lambda r: r @ line / r.sum(axis=1), 0.1, repeats=20_000)
print(
    f"The spike-weighted mean has a variance of {found.variance:.5f} ± {found.variance_error:.5f}; "
    f"the bound is {coding.cramer_rao(code, 0.1):.5f}."
)

print("What pooling like neurons gains, at a correlation of 0.1:")
pools = {
    n: coding.Code(coding.Gaussian(np.zeros(n), 1, 30), covariance=18 * (0.1 + 0.9 * np.eye(n)))
    for n in (1, 10, 100, 1000)
}
information = {n: coding.fisher_information(pool, 1.0) for n, pool in pools.items()}
for n, value in information.items():
    print(f"  {n:4} neurons: {value / information[1]:.2f} times one neuron's information")

rng = np.random.default_rng(0)
truth = coding.VonMises(np.arange(0, 360, 15), concentration=2, peak=30, baseline=3, period=360)
directions = np.repeat(np.arange(0, 360, 20), 30)
counts = rng.poisson(truth(directions) * 0.2)
fitted = coding.fit_tuning(coding.VonMises, counts, directions, window=0.2, period=360)
print("From 30 trials of 0.2 s at each of 18 directions:")
for name, curves in {"true": truth, "fitted": fitted.curves}.items():
    fisher = coding.fisher_information(curves, np.arange(360), window=0.2).mean()
    bits = coding.mutual_information(curves, np.unique(directions), window=0.2).bits.mean()
    print(f"  {name} curves: Fisher information {fisher:.4f} per deg²; {bits:.2f} bits a neuron")
linear = coding.linear_information(counts, directions)
empirical = coding.empirical_information(counts, directions)
print(
    f"  no model: Fisher information {linear.information.mean():.4f} (uncorrected "
    f"{linear.naive.mean():.4f}); {empirical.bits.mean():.2f} bits ({empirical.naive.mean():.2f})"
)
