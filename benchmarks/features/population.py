"""A simulated population in every form that a feature takes. Each form is made when first used."""

import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import neurojax as nj
from neurojax.bases import BSpline, LogCosine

DT = 0.002
TRIAL = 47  # bins
PAST = LogCosine(3, span=0.04)
MOST_COUPLED = 200  # neurons; above this, the usual model has no coupling


@dataclass(eq=False)
class Population:
    """Neurons of 2 to 25 Hz, tuned to a slow signal `x` of two channels."""

    n_neurons: int
    n_bins: int
    seed: int

    def __post_init__(self):
        rng, n = np.random.default_rng([self.seed, self.n_neurons, self.n_bins]), self.n_neurons
        self.rng, self.seconds = rng, self.n_bins * DT
        self.x = np.sin(np.cumsum(rng.normal(0, 0.05, (self.n_bins, 2)), axis=0))
        drive = 1 + 0.45 * self.x @ rng.uniform(-1, 1, (2, n))
        self.counts = rng.random((self.n_bins, n)) < drive * rng.uniform(0.005, 0.05, n)
        times = (np.arange(self.n_bins) + 0.5) * DT
        self.spikes = [times[c] + rng.uniform(-0.4, 0.4, c.sum()) * DT for c in self.counts.T]
        self.signals = {"x": (times[::8], self.x[::8]), "s": (times, rng.normal(size=self.n_bins))}
        self.events = np.arange(0.1, self.seconds - 0.3, 0.5)
        self._folder = tempfile.TemporaryDirectory()
        self.folder = Path(self._folder.name)

    def record(self, epochs=None, **signals):
        epochs = [(0, self.seconds)] if epochs is None else epochs
        return nj.Recording.from_spikes(
            self.spikes, dt=DT, epochs=epochs, signals=self.signals | signals
        )

    @cached_property
    def rec(self):
        return self.record()

    @cached_property
    def test(self):
        """All but one bin: as much work, with nothing that the fit has kept."""
        return self.rec.split(1 / self.n_bins)[1]

    @cached_property
    def trials(self):
        starts = np.arange(self.n_bins // TRIAL) * TRIAL * DT
        return self.record(starts[:, None] + [0, TRIAL * DT], side=np.arange(len(starts)) % 2)

    def terms(self, **options):
        """The usual model's. The options are those of `Coupling`."""
        terms = nj.Linear("x") + nj.History(PAST)
        coupled = 1 < self.n_neurons <= MOST_COUPLED
        return terms + nj.Coupling(PAST, **options) if coupled else terms

    @cached_property
    def model(self):
        return nj.GLM(self.terms(penalty=nj.Ridge(1.0)))

    @cached_property
    def fit(self):
        return nj.fit(self.model, self.rec)

    def fresh(self):
        """The fit, without the Hessians and scores that it has kept."""
        return replace(self.fit, _kept={})

    @cached_property
    def tuned(self):
        return nj.fit(nj.GLM(nj.Smooth("x", BSpline(5), penalty=nj.Ridge(1.0))), self.rec)

    @cached_property
    def filtered(self):
        return nj.fit(nj.GLM(nj.Filter("s", BSpline(6, span=0.04))), self.rec)

    @cached_property
    def design(self):
        """The usual model's columns for the first neuron, made with SciPy."""
        sources = self.counts if self.n_neurons <= MOST_COUPLED else self.counts[:, :1]
        kernels = np.pad(PAST.over_time(DT), ((1, 0), (0, 0))).T
        return np.hstack([self.x, *(lfilter(k, 1, 1.0 * sources, axis=0) for k in kernels)])

    @cached_property
    def estimator(self):
        return nj.sklearn.GLMRegressor(penalty=nj.Ridge(1.0)).fit(self.design, self.counts)

    @cached_property
    def responses(self):
        """Counts in trials of 0.1 s, and a direction in degrees that they are tuned to."""
        directions = self.rng.permutation(np.arange(self.n_bins // 50) % 12 * 30)
        return self.rng.poisson(self.curves(directions) * 0.1), directions

    @cached_property
    def curves(self):
        preferred = np.linspace(0, 360, self.n_neurons, endpoint=False)
        return nj.coding.VonMises(preferred, concentration=2, peak=30, baseline=3, period=360)

    @cached_property
    def table(self):
        """The path of the spikes as CSV."""
        units = np.repeat(np.arange(self.n_neurons), list(map(len, self.spikes)))
        rows, path = np.c_[units, np.concatenate(self.spikes)], self.folder / "spikes.csv"
        np.savetxt(path, rows, ["%d", "%.6f"], ",", header="unit,time", comments="")
        return path

    @cached_property
    def saved(self):
        self.fit.save(self.folder / "saved.fit")
        return self.folder / "saved.fit"
