"""The workloads: data in memory, and a model. `scale` shrinks both the neurons and the duration.

Each model has one ridge strength for all its terms, and one basis for history and coupling, since
that is a model which every peer can fit.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import neurojax as nj
from examples import public_data
from neurojax.bases import BSpline, Lags, LogCosine
from neurojax.cli.demo import DT, simulate_population


@dataclass
class Workload:
    recording: Any  # makes the Recording; the time that it takes counts
    model: nj.GLM


def _coupled(basis, strength):
    ridge = nj.Ridge(strength)
    return nj.History(basis, penalty=ridge) + nj.Coupling(basis, penalty=ridge)


def _share(n, scale):
    return max(round(n * scale), 3)


def simulated(scale, seed):
    population = simulate_population(_share(100, scale), _share(300, scale), 5, seed)
    options = {"epochs": [(0, population.seconds)], "signals": {"stimulus": population.stimulus}}
    return Workload(
        partial(nj.Recording.from_spikes, population.spikes, dt=DT, **options), population.model
    )


def _probe(least_spikes, n_functions, strength, scale, seed):
    units = list(public_data.neuropixels(least_spikes).values())
    options = {"dt": 0.001, "epochs": [(0, _share(90, scale))], "sample_rate": 30_000}
    recording = partial(nj.Recording.from_spikes, units[: _share(len(units), scale)], **options)
    return Workload(recording, nj.GLM(_coupled(LogCosine(n_functions, span=0.05), strength)))


def _motor(n_neurons, coupled, scale, seed):
    counts, velocity = public_data.motor_cortex()
    n_bins = _share(len(counts), scale)
    counts, signals = counts[:n_bins, : _share(n_neurons, scale)], {"velocity": velocity[:n_bins]}
    terms = nj.Smooth("velocity", BSpline(4), penalty=nj.Ridge(1.0))
    terms = terms + _coupled(Lags(2), 1.0) if coupled else terms
    return Workload(
        partial(nj.Recording.from_bins, counts, dt=0.05, signals=signals), nj.GLM(terms)
    )


def _track(coupled, scale, seed):
    units, position = public_data.linear_track()
    start, stop = public_data.RUNNING
    stop = start + _share(stop - start, scale)
    units = [unit for unit in units if np.any((unit >= start) & (unit < stop))]
    terms = nj.Smooth("x", BSpline(16), penalty=nj.Ridge(0.1))
    terms = terms + _coupled(LogCosine(3, span=0.1), 0.1) if coupled else terms
    options = {"dt": 0.005, "epochs": [(start, stop)], "signals": {"x": position}}
    return Workload(partial(nj.Recording.from_spikes, units, **options), nj.GLM(terms))


def one_neuron(scale, seed):
    spikes = [public_data.case_study("retina")["SpikesLow"]]
    recording = partial(nj.Recording.from_spikes, spikes, dt=0.001, epochs=[(0, _share(30, scale))])
    return Workload(recording, nj.GLM(nj.History(Lags(14))))


WORKLOADS = {
    "wide_simulated": simulated,
    "wide_probe": partial(_probe, 200, 4, 1.0),
    "wide_and_hard": partial(_probe, 30, 3, 0.1),
    "motor_all_coupled": partial(_motor, 171, True),
    "motor_tuning": partial(_motor, 171, False),
    "motor_coupled": partial(_motor, 60, True),
    "track_tuning": partial(_track, False),
    "track_coupled": partial(_track, True),
    "one_neuron": one_neuron,
}
