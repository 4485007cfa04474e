"""All that a GPU should be checked and timed on, in order: `python -m benchmarks.gpu`.

Each step is a process of its own, so each cold time is cold. With no GPU it runs on the CPU.
"""

import argparse
import subprocess
import sys
import time
import warnings

import jax
import numpy as np

import neurojax as nj
from benchmarks import probe
from benchmarks.workloads import WORKLOADS

WIDE = ["wide_simulated", "wide_probe", "wide_and_hard"]


def same_optimum(options):
    """The default device against the CPU, neuron by neuron."""
    for name in ("wide_and_hard", "motor_tuning", "track_coupled"):
        workload = WORKLOADS[name](options.scale / 2, options.seed)
        rec, objectives = workload.recording(), []
        for devices in (None, jax.devices("cpu")[:1]):
            fit = nj.fit(workload.model, rec, devices=devices)
            objectives.append(np.asarray(fit.bind().penalty(fit.params)) - fit.log_likelihood())
        print(
            f"{name}: the objectives differ by {(gap := np.ptp(objectives, axis=0).max()):.2g} nats"
        )
        if not gap < 0.01:
            raise SystemExit("That is over 0.01. Check the precision in fitting/device.py.")


def profile(options):
    """A trace of a warm fit, to see the transfers and any wait for the host."""
    seconds = 600 * options.scale
    spikes = probe.population(max(round(832 * options.scale), 3), seconds, options.seed)
    rec, times = nj.Recording.from_spikes(spikes, dt=probe.DT, epochs=[(0, seconds)]), []
    for _ in range(2):
        started = time.perf_counter()
        nj.fit(probe.model(), rec)
        times.append(time.perf_counter() - started)
    with jax.profiler.trace(options.trace, create_perfetto_trace=True):
        nj.fit(probe.model(), rec)
    print(f"Compilation is {1 - times[1] / times[0]:.0%} of a cold fit of {times[0]:.1f} s.")
    print(f"Open the trace under {options.trace} in Perfetto.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="share of the neurons and the time")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-tests", action="store_true", help="leave out the test suite")
    parser.add_argument("--trace", default="trace", help="the folder for the profile")
    parser.add_argument("--only", choices=["same_optimum", "profile"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        warnings.simplefilter("ignore")
        return globals()[options.only](options)
    scale, scaled = options.scale, f"--scale {options.scale} --seed {options.seed}"
    steps = [] if options.no_tests else ["pytest -n0", "pytest -n0 -m slow"]
    steps += [
        f"benchmarks.gpu --only same_optimum {scaled}",
        f"benchmarks.fit {' '.join(WIDE)} {scaled} --check 3 --peers",
        f"benchmarks.probe --neurons {max(round(831 * scale), 3)} --minutes {41 * scale} --warm",
        f"benchmarks.gpu --only profile {scaled} --trace",
        f"benchmarks.simulation wide_simulated {scaled}",
        f"benchmarks.statistics {scaled} --steps 3 --peers 1",
        f"benchmarks.decoding --neurons {max(round(200 * scale), 3)} --seconds {3600 * scale}",
    ]
    failed = []
    for step in steps:
        print(f"\n== {step}", flush=True)
        command = [sys.executable, "-m", *step.split(), *[options.trace] * step.endswith("--trace")]
        failed += [step] * bool(subprocess.run(command).returncode)
    if failed:
        raise SystemExit(f"These failed: {failed}")


if __name__ == "__main__":
    main()
