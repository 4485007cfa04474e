"""The README's figure, from simulated place cells. It is saved if a path is given."""

import sys

import numpy as np
from matplotlib.figure import Figure

import neurojax as nj

N, SECONDS, DT = 12, 400, 0.002
t = np.arange(0, SECONDS, 0.02)
position = 50 - 50 * np.cos(0.7 * t + np.sin(0.13 * t))  # laps of a metre's track
empty = nj.Recording.from_spikes(
    [[]] * N, dt=DT, epochs=[(0, SECONDS)], signals={"position": (t, position)}
)
model = nj.GLM(
    nj.Smooth("position", nj.bases.BSpline(12))
    + nj.History(nj.bases.LogCosine(5, span=0.1), penalty=nj.Ridge(0.1))
    + nj.Coupling(nj.bases.LogCosine(2, span=0.03))
)
distances = np.subtract.outer(np.arange(N), np.arange(12))
signs = np.eye(N, k=-1) - 1.5 * np.eye(N, k=2)  # each excites the next, and inhibits an earlier one
truth = {
    "intercept": np.full(N, np.log(2 * DT)),
    "position": 3.2 * np.exp(-(distances**2) / 3),
    "history": np.tile([-3.0, -1.0, 0.5, 0.1, -0.3], (N, 1)),
    "coupling": signs[..., None] * [0.6, 0.2],
}
train, test = nj.simulate(model, empty, seed=0, params=truth).split(0.8)
fit = nj.fit(model, train)
decoded = nj.decode.smoother(fit, test, "position", window=0.1)

figure = Figure(figsize=(11, 6), layout="constrained")
axes = figure.subplots(2, 3).ravel()
nj.plot.raster(test, window=(320, 340), ax=axes[0])
nj.plot.tuning_curve(fit, "position", [2, 6, 9], ax=axes[1]).set(
    xlabel="Position (cm)", ylim=(0, 50)
)
nj.plot.coupling(fit, significant=True, ax=axes[2])
nj.plot.filter(fit, "history", 6, ax=axes[3])
nj.plot.ks(nj.time_rescaling(fit, test), 6, difference=True, ax=axes[4])
nj.plot.posterior(decoded, window=(320, 340), ax=axes[5]).set_ylabel("Position (cm)")
titles = ["Spikes", "Place fields", "Coupling", "Spike history", "Held-out check", "Decoding"]
for ax, title in zip(axes, titles, strict=True):
    ax.set_title("")
    ax.set_title(title, loc="left", fontweight="bold")

print(decoded)
if len(sys.argv) > 1:
    figure.savefig(sys.argv[1], dpi=100)
