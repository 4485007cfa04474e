"""A subthalamic neuron (Kramer and Eden): its time course through a trial, then its history too."""

from public_data import case_study

import neurojax as nj

data = case_study("subthalamic")
signals = {"direction": data["direction"].astype(bool)}
rec = nj.Recording.from_bins(data["train"][..., None], dt=0.001, signals=signals)
print(f"The PSTH's best bins are {nj.describe.psth_width(rec, by='direction').width:.3f} s wide.")

indicators = nj.Peristimulus(nj.bases.Indicators(20), by="direction")
splines = nj.Peristimulus(nj.bases.BSpline(10), by="direction")
history = nj.History(nj.bases.LogCosine(10, span=0.1))
models = {"indicators": indicators, "splines": splines, "splines and history": splines + history}
# At 47 Hz a Poisson model would put two spikes in some bins, which this neuron never does.
for name, terms in models.items():
    fit = nj.fit(nj.GLM(terms, nj.Bernoulli()), rec)
    test = nj.time_rescaling(fit)
    print(f"{name:20} AIC {fit.aic[0]:.1f}, KS {test.ks[0]:.4f}, p = {test.p_value[0]:.2g}")
