"""Counting quanta: at the end-plate (Boyd and Martin 1956), and in simulated synapses and eyes."""

import jax
import numpy as np

from neurojax import counts

observed = [18, 44, 55, 36, 25, 12, 5, 2, 1]
published = counts.goodness_of_fit(frequencies=observed, model=counts.Poisson(2.33))
print("quanta  observed  expected at a mean of 2.33")
for k, expected in enumerate(published.expected):
    print(f"{k:6}  {observed[k]:8}  {expected:8.2f}")
mean = counts.estimate(frequencies=observed)
print(f"Fitted mean {mean.value:.4f} ({mean.lower:.2f} to {mean.upper:.2f})")
for test in (counts.goodness_of_fit, counts.dispersion_test):
    print(f"{test.__name__}: p = {test(frequencies=observed).p_value:.2f}")

synapse = counts.Quantal(size=0.4, content=2.33, spread=0.08, noise=0.03)  # in mV
release = counts.fit_quantal(synapse.sample(jax.random.key(0), (198, 3)))
print(f"\nThree synapses with quanta of 0.4 mV, 2.33 a response:\n{release}")
for name in ("size", "content"):
    error = release.params[name] - getattr(synapse, name)
    assert (np.abs(error) < 3 * release.standard_errors()[name]).all()

photons = np.geomspace(25, 400, 7)
chances = counts.frequency_of_seeing(photons, n=6, scale=0.06)
seen = counts.Binomial(300, chances[:, None]).sample(jax.random.key(1), (7, 3))
seeing = counts.fit_seeing(photons, seen, flashes=300)
print(f"\nThree observers who need 6 quanta, and absorb 6% of the photons:\n{seeing}")
assert (np.abs(seeing.params["n"] - 6) <= 1).all()
assert (np.abs(seeing.params["scale"] - 0.06) < 3 * seeing.standard_errors()["scale"]).all()
