"""What a new process pays for."""

import os
import subprocess
import sys

import pytest

import neurojax as nj


def python(code, **environment):
    command, environment = [sys.executable, "-c", code], os.environ | environment
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


def test_import_loads_nothing_heavy_and_changes_no_setting():
    code = """if True:
        import sys, jax
        before = dict(jax.config.values)
        import neurojax
        assert all(jax.config.values[name] == value for name, value in before.items())
        print(*sys.modules)"""
    heavy = {"pandas", "matplotlib", "sklearn", "pynwb", "h5py", "scipy.stats", "scipy.linalg"}
    assert not heavy & set(python(code).stdout.split())


def test_every_public_name_resolves():
    assert {"fit", "read", "load", "plot", "laws"} < set(dir(nj)) == set(nj.__all__)
    assert all(getattr(nj, name) for name in nj.__all__)


@pytest.mark.slow
def test_a_second_process_compiles_nothing(tmp_path):
    code = """if True:
        import jax, numpy as np, neurojax as nj
        events = []
        jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
        nj.keep_compiled()
        spikes = np.random.default_rng(0).uniform(0, 60, (20, 600))
        past = nj.bases.LogCosine(3, span=0.05)
        rec = nj.Recording.from_spikes(spikes, dt=0.002, epochs=[(0, 60)])
        fit = nj.fit(nj.GLM(nj.History(past) + nj.Coupling(past)), rec)
        fit.standard_errors(), nj.time_rescaling(fit), nj.simulate(fit)
        print(sum("cache_misses" in event for event in events), fit.log_likelihood().sum())"""
    first, second = (python(code, JAX_COMPILATION_CACHE_DIR=str(tmp_path)) for _ in range(2))
    (compiled, value), (again, same) = first.stdout.split(), second.stdout.split()
    assert int(compiled) > 5
    assert (again, same, second.stderr) == ("0", value, "")
