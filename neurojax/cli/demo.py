"""Simulate a coupled population, fit it, and compare the fit with the truth."""

import time
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from neurojax.data.recording import Recording
from neurojax.fitting.fit import fit
from neurojax.model.bases import BSpline, LogCosine
from neurojax.model.glm import GLM
from neurojax.model.penalties import Ridge
from neurojax.model.terms import Coupling, Filter, History
from neurojax.simulation.simulate import simulate

DT = 0.001


class Population(NamedTuple):
    """Simulated data, with the model and the weights that made it."""

    spikes: list[Float[np.ndarray, " spike"]]
    stimulus: tuple[Float[np.ndarray, " time"], Float[np.ndarray, " time"]]
    seconds: float
    model: GLM
    truth: dict[str, np.ndarray]

    def recording(self) -> Recording:
        """The spikes, binned."""
        signals = {"stimulus": self.stimulus}
        return Recording.from_spikes(
            self.spikes, dt=DT, epochs=[(0, self.seconds)], signals=signals
        )


def simulate_population(n_neurons: int, seconds: float, n_functions: int, seed: int) -> Population:
    """Refractory neurons of 5 to 30 Hz, driven by white noise, with about four inputs each."""
    rng, n_bins = np.random.default_rng(seed), round(seconds / DT)
    receptive, past = BSpline(10, span=0.1), LogCosine(n_functions, span=0.05)
    decay = 0.6 ** np.arange(n_functions)
    connected = (rng.random((n_neurons, n_neurons)) < 4 / n_neurons) & ~np.eye(
        n_neurons, dtype=bool
    )
    truth = {
        "intercept": np.log(DT) + rng.uniform(np.log(5), np.log(30), n_neurons),
        "stimulus": rng.normal(0, 0.08, (n_neurons, 10)),
        "history": -rng.uniform(1, 2, (n_neurons, 1)) * decay**2,
        "coupling": (connected * rng.choice([-0.6, 0.35], connected.shape))[..., None] * decay,
    }
    stimulus = (np.arange(n_bins) + 0.5) * DT, rng.standard_normal(n_bins)
    model = GLM(
        Filter("stimulus", receptive, penalty=Ridge(1.0))
        + History(past, penalty=Ridge(1.0))
        + Coupling(past, penalty=Ridge(1.0))
    )
    empty = Population([np.empty(0)] * n_neurons, stimulus, seconds, model, truth)
    return empty._replace(spikes=simulate(model, empty.recording(), seed, params=truth).spike_times)


def demo(seed: int = 0) -> None:
    """Print how well the fit recovers the truth, and how long it takes."""
    population = simulate_population(n_neurons=12, seconds=300, n_functions=3, seed=seed)
    train, test = population.recording().split(0.8)
    print(f"Simulated, with a stimulus, history and coupling:\n{train}\n")
    for when in ("with compilation", "once compiled"):
        started = time.perf_counter()
        result = fit(population.model, train)
        print(f"Fitted every neuron in {time.perf_counter() - started:.2f} s, {when}.")
    print(f"\n{result}\n\nCorrelation of the fitted weights with the true ones:")
    for name, weights in population.truth.items():
        print(f"  {name:10} {np.corrcoef(result.params[name].ravel(), weights.ravel())[0, 1]:.3f}")
    shortfall = result.bind(test).log_likelihood(population.truth) - result.log_likelihood(test)
    fitted = result.score(test)
    true = fitted + np.asarray(shortfall) / np.log(2) / test.spike_counts
    print(f"Held-out bits a spike: {fitted.mean():.3f} fitted, {true.mean():.3f} for the truth.")
