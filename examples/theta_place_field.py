"""Simulated: a two-dimensional Gaussian place field, modulated by the phase of theta."""

import numpy as np

import neurojax as nj

truth = {"centre x": 60, "centre y": 40, "width x": 12, "width y": 8, "depth": 0.8, "phase": 2.0}
rng, dt = np.random.default_rng(0), 0.005
times = np.arange(0, 5400, dt) + dt / 2
x, y = 50 + 50 * np.sin(0.31 * times), 50 + 50 * np.sin(0.227 * times + 1)  # in cm
theta = 2 * np.pi * 8.1 * times % (2 * np.pi)
log_rate = (
    np.log(20)
    - ((x - truth["centre x"]) / truth["width x"]) ** 2 / 2
    - ((y - truth["centre y"]) / truth["width y"]) ** 2 / 2
    + truth["depth"] * np.cos(theta - truth["phase"])
)
counts = rng.poisson(np.exp(log_rate) * dt)
rec = nj.Recording.from_bins(counts, dt=dt, signals={"x": x, "y": y, "theta": theta})

parabola, rhythm = nj.bases.Polynomial(2), nj.Smooth("theta", nj.bases.Fourier(1), penalty=None)
params = nj.fit(nj.GLM(nj.Smooth("x", parabola) + nj.Smooth("y", parabola) + rhythm), rec).params
cosine, sine = params["theta"][0]
found = {"depth": np.hypot(cosine, sine), "phase": np.arctan2(sine, cosine)}
for axis in "xy":
    linear, square = params[axis][0]
    found |= {f"centre {axis}": -linear / (2 * square), f"width {axis}": (-2 * square) ** -0.5}
for name, value in truth.items():
    print(f"{name:9} true {value:5.2f}, fitted {found[name]:5.2f}")
    assert abs(found[name] / value - 1) < 0.1

# The same field with no shape assumed: a product of splines.
surface = nj.fit(nj.GLM(nj.Smooth(("x", "y"), nj.bases.BSpline(8)) + rhythm), rec)
grid, rate = surface.tuning_curve("x_y")
peak = grid.reshape(-1, 2)[rate[0].argmax()]
print(f"The spline surface peaks at {rate.max():.1f} Hz (true 20), at {peak.round(1)} cm.")
assert np.hypot(*(peak - [truth["centre x"], truth["centre y"]])) < 5
