"""A grasshopper's auditory receptor (Rokem et al. 2006): a stimulus filter, then history too."""

from public_data import path

import neurojax as nj

rec = nj.read(
    path("grasshopper/grasshopper_spike_times1.txt"),
    dt=0.001,
    unit="us",
    epochs=[(0, 10)],
    signals={"sound": path("grasshopper/grasshopper_stimulus1.txt")},  # 20 kHz, averaged in bins
    signals_unit="us",
)
train, test = rec.split(0.8)

sound = nj.Filter("sound", nj.bases.BSpline(12, span=0.02))
history = nj.History(nj.bases.LogCosine(6, span=0.03), penalty=nj.Ridge(0.1))
for label, terms in {"sound": sound, "sound and history": sound + history}.items():
    fit = nj.fit(nj.GLM(terms, nj.Bernoulli()), train)
    print(f"{label}: {fit.score(test)[0]:.3f} held-out bits a spike")

lags, gain = fit.filter("sound")
print(f"The stimulus filter peaks at {1000 * lags[gain[0].argmax()]:.0f} ms.")
lags, recovery = fit.filter("history")
print(
    f"A spike cuts the odds of another tenfold for {1000 * lags[recovery[0] < -2.3].max():.0f} ms."
)
