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
linear, square = gaussian.params["position"][0]
centre, width = -linear / (2 * square), np.sqrt(-1 / (2 * square))
peak = gaussian.tuning_curve("position", at=[centre]).values[0, 0]
print(f"Gaussian: centre {centre:.2f} cm, width {width:.2f} cm, peak {peak:.2f} Hz")

spline = nj.fit(nj.GLM(nj.Smooth("position", nj.bases.BSpline(12))), rec)
position, rate = spline.tuning_curve("position")
print(f"Spline: peak {rate[0].max():.2f} Hz at {position[rate[0].argmax()]:.2f} cm")
print(f"AIC: Gaussian {gaussian.aic[0]:.2f}, spline {spline.aic[0]:.2f}")
