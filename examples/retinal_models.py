"""A retinal neuron (Kramer and Eden): Poisson, renewal and history models, side by side."""

import warnings

import numpy as np
from public_data import case_study

import neurojax as nj

spikes = [case_study("retina")["SpikesLow"]]
rec = nj.Recording.from_spikes(spikes, dt=0.001, epochs=[(0, 30)])
# The published Fano factor counts the first 599 of the 600 windows.
shorter = nj.Recording.from_spikes(spikes, dt=0.001, epochs=[(0, 29.95)])
print(f"Fano factor in 50 ms windows: {nj.describe.fano_factor(shorter, 0.05).fano[0]:.6f}")
print(nj.fit_intervals(np.diff(spikes), "inverse_gaussian"), end="\n\n")

models = {"Poisson": nj.GLM()}
models |= {law: nj.GLM(family=nj.Renewal(law)) for law in ("gamma", "inverse_gaussian")}
models |= {f"history {n}": nj.GLM(nj.History(nj.bases.Lags(n))) for n in (1, 14, 50)}
# No spike follows another at 1, 2, 3 or 5 ms, so those lags have no finite estimate.
with warnings.catch_warnings(action="ignore", category=nj.NeurojaxWarning):
    fits = {name: nj.fit(model, rec) for name, model in models.items()}

print(f"{'model':18}{'AIC':>9}{'KS':>8}{'p':>10}   autocorrelation at lag 1, and lags outside")
for (name, fit), aic in zip(fits.items(), nj.compare(fits)["aic"], strict=True):
    test = nj.time_rescaling(fit)
    _, (correlation,), (bound,) = test.autocorrelation(lags=20)
    print(
        f"{name:18}{aic:9.1f}{test.ks[0]:8.4f}{test.p_value[0]:10.2g}   "
        f"{correlation[0]:.3f} (bound {bound:.3f}), {np.sum(abs(correlation) > bound)} of 20"
    )
