"""Simulate a coupled population, fit it, and compare the fit with the truth."""

import time
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from neurojax.core.sampling import coupled_poisson
from neurojax.data.recording import Recording
from neurojax.fitting.fit import fit
from neurojax.model.bases import BSpline, LogCosine
from neurojax.model.glm import GLM
from neurojax.model.penalties import Ridge
from neurojax.model.terms import Coupling, Filter, History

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
    noise = rng.standard_normal(n_bins)
    filtered = np.stack([np.convolve(noise, f)[:n_bins] for f in receptive.over_time(DT).T], axis=1)
    counts = jax.jit(coupled_poisson)(
        jax.random.key(seed),
        truth["intercept"] + filtered @ truth["stimulus"].T,
        past.over_time(DT),
        truth["coupling"] + np.eye(n_neurons)[..., None] * truth["history"],
    )
    centres = (np.arange(n_bins) + 0.5) * DT
    spikes = [np.repeat(centres, train) for train in np.asarray(counts, dtype=np.int32).T]
    spikes = [np.sort(times + DT * rng.uniform(-0.49, 0.49, len(times))) for times in spikes]
    terms = (
        Filter("stimulus", receptive, penalty=Ridge(1.0))
        + History(past, penalty=Ridge(1.0))
        + Coupling(past, penalty=Ridge(1.0))
    )
    return Population(spikes, (centres, noise), seconds, GLM(terms), truth)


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
