"""A Neuropixels probe (International Brain Laboratory): which units predict one another?"""

import numpy as np
from public_data import neuropixels

import neurojax as nj

rec = nj.Recording.from_spikes(
    neuropixels(least_spikes=1000), sample_rate=30_000, dt=0.001, epochs=[(0, 90)]
)
train, test = rec.split(0.8)

basis = nj.bases.LogCosine(3, span=0.05)
history = nj.History(basis, penalty=nj.Ridge(1.0))
alone = nj.fit(nj.GLM(history), train)
coupled = nj.fit(nj.GLM(history + nj.Coupling(basis, penalty=nj.Ridge(10.0))), train)
print(coupled.summary(most=5))
for label, fit in {"history": alone, "history and coupling": coupled}.items():
    print(f"{label}: median {np.nanmedian(fit.score(test)):.3f} held-out bits a spike")

lags, filters = coupled.filter("coupling")  # (target, source, lag)
target, source, lag = np.unravel_index(filters.argmax(), filters.shape)
print(
    f"Strongest: a spike of unit {rec.unit_ids[source]} multiplies the rate of unit "
    f"{rec.unit_ids[target]} by {np.exp(filters.max()):.1f}, {1000 * lags[lag]:.0f} ms later."
)
