"""Motor cortex (Stevenson et al. 2011): the hand's velocity 100 ms later, from 171 units."""

from public_data import motor_cortex

import neurojax as nj

counts, velocity = motor_cortex()
rec = nj.Recording.from_bins(counts[:-2], dt=0.05, signals={"velocity": velocity[2:]})
train, test = rec.split(0.5)

# Coupling takes up what the units share, which would otherwise be read as movement.
model = nj.GLM(nj.Smooth("velocity", nj.bases.BSpline(6)) + nj.Coupling(nj.bases.Lags(1)))
fit = nj.fit(model, train)

estimates = {
    "optimal_linear": nj.decode.optimal_linear(fit, test).estimate,
    "bayes": nj.decode.bayes(fit, test, prior="occupancy").mean,
    "gaussian_filter": nj.decode.gaussian_filter(fit, test).mean,
    "filter": nj.decode.filter(fit, test).mean,
    "smoother": nj.decode.smoother(fit, test).mean,
    "reconstruct": nj.decode.reconstruct(fit, test).estimate,
}
actual = test.signal("velocity")
print(f"{'R²':18}   x     y")
for name, estimate in estimates.items():
    x, y = 1 - ((estimate - actual) ** 2).mean(axis=0) / actual.var(axis=0)
    print(f"{name:18}{x:.2f}  {y:.2f}")
