"""Where is the rat? Place cells on a linear track, trained on the first half of the running."""

import numpy as np
from public_data import RUNNING, linear_track

import neurojax as nj

spikes, position = linear_track()
rec = nj.Recording.from_spikes(spikes, dt=0.01, epochs=[RUNNING], signals={"x": position})
train, test = rec.split(0.5)
fit = nj.fit(nj.GLM(nj.Smooth("x", nj.bases.BSpline(20))), train)

names = ["population_vector", "optimal_linear", "bayes", "filter", "smoother"]
results = {name: getattr(nj.decode, name)(fit, test, "x", window=0.25) for name in names}
errors = {name: result.error() for name, result in results.items()}

histogram = nj.describe.tuning_curve(train, "x", 40)
rates, (centres,) = np.nan_to_num(histogram.rate), histogram.centres
counts = test.responses.reshape(-1, 25, rec.n_neurons).sum(axis=1)
scores = counts @ np.log(rates + 1e-12) - 0.25 * rates.sum(axis=0)
errors["a plain histogram"] = results["bayes"].error(centres[scores.argmax(axis=1)])

x = test.signal("x").reshape(-1, 25)
moving = abs(x[:, -1] - x[:, 0]) / 0.25 > 40  # pixels a second
print(f"{'median error, px':20}  moving     all")
for name, error in errors.items():
    print(f"{name:20}{np.median(error[moving]):8.1f}{np.median(error):8.1f}")
