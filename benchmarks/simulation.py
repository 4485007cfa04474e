"""Simulation and time rescaling, beside a fit and NeMoS: `python -m benchmarks.simulation`.

NeMoS simulates the same fitted model in float32, and is given its drive ready made.
"""

import argparse
import importlib.util
import warnings

import jax
import numpy as np

import neurojax as nj
from benchmarks.measures import timed
from benchmarks.workloads import WORKLOADS

USUAL = ["wide_simulated", "wide_probe", "track_coupled", "motor_tuning", "one_neuron"]


def nemos(fit):
    """The seconds that it takes, and the spikes that it draws."""
    from nemos.simulation import simulate_recurrent

    params, n = fit.params, len(fit.unit_ids)
    alone = params | {name: 0 * params[name] for name in ("intercept", "history", "coupling")}
    drive = np.log(np.asarray(fit.bind().predict(alone)))[..., None]
    kernel = fit.model.terms[-1].basis.over_time(fit.recording.dt)
    weights = params["coupling"] + np.eye(n)[..., None] * params["history"]
    past = np.zeros((len(kernel), n), np.float32)
    inputs = weights, np.ones((n, 1)), params["intercept"], jax.random.key(0), drive, kernel, past
    counts, seconds = timed(lambda: np.asarray(simulate_recurrent(*inputs, jax.numpy.exp)[0]))
    return seconds[-1], int(counts.sum(dtype=float))


def measure(name, scale, seed):
    workload = WORKLOADS[name](scale, seed)
    rec = workload.recording()
    fit, fitting = timed(lambda: nj.fit(workload.model, rec))
    made, simulating = timed(lambda: nj.simulate(fit, rec, seed))
    rescaling = timed(lambda: nj.time_rescaling(fit, rec))[1]
    cells = (f"{s[0]:8.2f}{s[1]:8.3f}{s[1] / fitting[1]:6.2f}" for s in (simulating, rescaling))
    print(f"{name:16}{fitting[0]:8.2f}{fitting[1]:8.3f}{''.join(cells)}", flush=True)
    if name == "wide_simulated" and importlib.util.find_spec("nemos"):
        seconds, n_spikes = nemos(fit)
        print(
            f"  NeMoS, warm: {seconds:.2f} s, {seconds / simulating[1]:.1f}x ours; "
            f"{n_spikes} spikes against {made.spike_counts.sum()}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=USUAL, help=f"of {list(WORKLOADS)}")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", nj.NeurojaxWarning)
    print(f"{'seconds':16}{'fit':>8}{'simulate':>16}{'time_rescaling':>28}")
    print(f"{'':16}    cold    warm" + "    cold    warm  fits" * 2)
    for name in options.workloads:
        measure(name, options.scale, options.seed)


if __name__ == "__main__":
    main()
