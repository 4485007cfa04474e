"""A retinal neuron (Kramer and Eden): how far back does its history matter?"""

import warnings

from public_data import case_study

import neurojax as nj

rec = nj.Recording.from_spikes([case_study("retina")["SpikesLow"]], dt=0.001, epochs=[(0, 30)])
sweep = nj.sweep(nj.GLM(nj.History(nj.bases.Lags(30))), rec)
order = sweep.best[0]
print(f"AIC is {sweep.aic[0, 0]:.3f} with no history, and least at order {order}: ", end="")
print(f"{sweep.aic[0, order]:.3f}. The lowest order within 2 of that is {sweep.parsimonious[0]}.")

# No spike follows another at 1, 2, 3 or 5 ms. Those lags get a one-sided bound, and no Wald test.
with warnings.catch_warnings(action="ignore", category=nj.NeurojaxWarning):
    fit = nj.fit(nj.GLM(nj.History(nj.bases.Lags(order))), rec)
print(nj.coefficient_table(fit))
statistic, freedom, p_value = (part[0] for part in nj.likelihood_ratio_test(fit, "history"))
print(f"History against none: χ²({freedom:.0f}) = {statistic:.1f}, p = {p_value:.1e}")
