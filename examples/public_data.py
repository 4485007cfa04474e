"""Loads the public recordings from the folder that NEUROJAX_DATA names. See docs/data.md."""

import os
from pathlib import Path

import numpy as np
from scipy.io import loadmat

import neurojax as nj

RUNNING = (4423.0, 5382.0)  # when the rat of `linear_track` is on the track, in seconds


def path(name):
    if not os.environ.get("NEUROJAX_DATA"):
        raise SystemExit("Set NEUROJAX_DATA to the folder of public recordings: see docs/data.md.")
    return Path(os.environ["NEUROJAX_DATA"], name)


def case_study(name):
    """The variables of "retina", "place_cell" or "subthalamic"."""
    return loadmat(path(f"case_studies/{name}.mat"), squeeze_me=True)


def grasshopper():
    """Spike times in microseconds, and the stimulus as (seconds, amplitude)."""
    spikes = np.loadtxt(path("grasshopper/grasshopper_spike_times1.txt"), dtype=int)
    microseconds, amplitude = np.loadtxt(path("grasshopper/grasshopper_stimulus1.txt")).T
    return spikes, (microseconds / 1e6, amplitude)


def motor_cortex():
    """Counts as (time, neuron) in 50 ms bins, and hand velocity as (time, 2)."""
    rec = nj.read(path("motor_cortex/m1_stevenson_2011.mat"), dt=0.05)
    return rec.responses.astype(np.uint8), rec.signal("handVel")[:, :2]  # as in the file


def neuropixels(least_spikes=0):
    """By cluster, the spike times in samples at 30 kHz, over 90 s."""
    samples = np.load(path("neuropixels/spike_times.npy"))
    clusters = np.load(path("neuropixels/spike_clusters.npy"))
    kept = np.flatnonzero(np.bincount(clusters) >= max(least_spikes, 1))
    return {int(cluster): samples[clusters == cluster] for cluster in kept}


def linear_track():
    """Each unit's spike times in seconds, and the position as (seconds, x in pixels)."""
    spikes = nj.read(path("linear_track/spikes.mat"), dt=0.001).spike_times
    tracking = path("linear_track/trajectory.videoPositionTracking").read_bytes()
    records = np.frombuffer(tracking.partition(b"<End settings>\n")[2], "<u4, 4<u2")
    return spikes, (records["f0"] / 30_000, records["f1"][:, 0].astype(float))
