"""A hippocampal place field (Kramer and Eden), as a Gaussian and as a spline."""

import numpy as np
from public_data import case_study

import neurojax as nj

cell = case_study("place_cell")
rec = nj.Recording.from_spikes(
    [cell["spiketimes"]],
    dt=0.001,
    epochs=[(0.001, 177.762)],  # one bin for each sample of the position
    signals={"position": (cell["t"], cell["X"])},
)
print(rec)

gaussian = nj.fit(nj.GLM(nj.Smooth("position", nj.bases.Polynomial(2))), rec)


def shape(params):
    linear, square = params["position"]
    return -linear / (2 * square), (-2 * square) ** -0.5


field = nj.delta_method(gaussian, shape)
(centre, width), errors = np.ravel(field.value), np.ravel(field.standard_error)
peak = gaussian.tuning_curve("position", at=[centre]).values[0, 0]
print(f"Gaussian: centre {centre:.2f} ± {errors[0]:.2f} cm, ", end="")
print(f"width {width:.2f} ± {errors[1]:.2f} cm, peak {peak:.2f} Hz")

spline = nj.fit(nj.GLM(nj.Smooth("position", nj.bases.BSpline(12))), rec)
position, (rate,), (lower,), (upper,) = nj.band(spline, "position")
top = rate.argmax()
print(f"Spline: peak {rate[top]:.2f} Hz ({lower[top]:.2f} to {upper[top]:.2f}) ", end="")
print(f"at {position[top]:.2f} cm")
print(nj.compare({"Gaussian": gaussian, "spline": spline}))
