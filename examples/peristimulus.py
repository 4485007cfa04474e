"""Simulated: the response through a trial, on indicators (a PSTH) and on splines."""

import numpy as np

import neurojax as nj

rng, dt, n_trials = np.random.default_rng(0), 0.001, 200
times = np.arange(1000) * dt + dt / 2
true_rate = 10 + 40 * np.exp(-(((times - 0.4) / 0.08) ** 2) / 2)
counts = rng.poisson(true_rate * dt, (n_trials, len(times)))
rec = nj.Recording.from_bins(counts[..., None], dt=dt)  # (trial, time, neuron)

for basis in nj.bases.Indicators(25), nj.bases.BSpline(12):
    fit = nj.fit(nj.GLM(nj.Peristimulus(basis)), rec)
    _, rate = fit.tuning_curve("peristimulus")
    error = np.sqrt(np.mean((rate[0] - true_rate) ** 2))
    print(f"{type(basis).__name__:10} AIC {fit.aic[0]:.1f}, root mean square error {error:.2f} Hz")
    assert error < 3
