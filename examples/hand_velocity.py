"""Motor cortex (Stevenson et al. 2011): how far ahead of the hand do the neurons fire?"""

import numpy as np
from public_data import motor_cortex

import neurojax as nj

counts, velocity = motor_cortex()
counts = counts[:, counts.sum(axis=0) >= 1000]
train, test = nj.Recording.from_bins(counts, dt=0.05, signals={"velocity": velocity}).split(0.8)

fits = {
    lead: nj.fit(nj.GLM(nj.Filter("velocity", nj.bases.Lags(1), lead=lead)), train)
    for lead in (-0.1, 0, 0.05, 0.1, 0.15, 0.2, 0.3)
}
for lead, fit in fits.items():
    print(f"lead {1000 * lead:4.0f} ms: {fit.score(test).mean():.4f} held-out bits a spike")

lead = max(fits, key=lambda lead: fits[lead].log_likelihood().sum())
x, y = fits[lead].params["velocity"][..., 0].T
print(f"The best lead is {1000 * lead:.0f} ms. Preferred directions of the first ten, in degrees:")
print(np.degrees(np.arctan2(y, x))[:10].round())
