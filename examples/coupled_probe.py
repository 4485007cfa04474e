"""A Neuropixels probe (International Brain Laboratory): which units predict one another?"""

import numpy as np
from public_data import path

import neurojax as nj

rec = nj.read(path("neuropixels"), dt=0.001, epochs=[(0, 90)])
rec = rec.select(rec.spike_counts >= 1000)
train, test = rec.split(0.8)

basis = nj.bases.LogCosine(3, span=0.05)
history = nj.History(basis, penalty=nj.Ridge(1.0))
alone = nj.fit(nj.GLM(history), train)
coupled = nj.fit(nj.GLM(history + nj.Coupling(basis)), train)
print(coupled.summary(most=5))
for label, fit in {"history": alone, "history and coupling": coupled}.items():
    print(f"{label}: median {np.nanmedian(fit.score(test)):.3f} held-out bits a spike")

found = nj.connectivity(coupled)
print(found)
print(found.table())

matrix = np.where(found.significant, found.sign, 0).astype(int)  # (target, source)
print("The first 40 units; + excites, - inhibits, and x counts the same spikes twice:")
for row in np.where(found.duplicate, "x", np.array([".", "+", "-"])[matrix])[:40, :40]:
    print(" ".join(row))
