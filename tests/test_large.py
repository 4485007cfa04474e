"""The ways of fitting a large recording all reach one optimum, and a long fit can be resumed."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from oracles import binned, fit, tuned

import neurojax as nj
from benchmarks import probe
from benchmarks.reference import DenseProblem, flat_weights
from neurojax.bases import BSpline, Lags, LogCosine, Polynomial
from neurojax.core.curvature import SummedGram
from neurojax.core.objective import Target
from neurojax.fitting import checkpoint, device
from neurojax.fitting.device import solving
from neurojax.fitting.fit import bind
from neurojax.fitting.solver import descent, parts, passes, weighed
from neurojax.fitting.solver.journal import Scope

slow = pytest.mark.slow
RIDGE = nj.Ridge(1.0)


def small_probe(n_neurons=40, seconds=40):
    spikes = probe.population(n_neurons, seconds, seed=1)
    return nj.Recording.from_spikes(spikes, dt=0.001, epochs=[(0, seconds)])


def objective(fitted):
    weights = flat_weights(fitted.params)[:, :-1]
    return (weights**2).sum(axis=1) / 2 - fitted.log_likelihood()


@pytest.fixture(scope="module")
def stored():
    return nj.fit(probe.model(), small_probe())


@pytest.mark.parametrize(
    "past",
    [nj.History(LogCosine(3, 0.05)), pytest.param(nj.History(Lags(70)), marks=slow)],
    ids=["merged", "apart"],
)
def test_weighing_the_spikes_first_gives_the_dense_sums(past, monkeypatch):
    rng, t = np.random.default_rng(0), np.arange(0, 9, 0.01)
    spikes = [np.sort(rng.uniform(0, 9, n)) for n in rng.integers(0, 900, 7)]
    options = {"signals": {"x": (t, np.sin(t))}, "observed": {2: [(1, 5)]}}
    epochs = [(0, 2.5), (2.5, 2.53), (3, 8.9)]
    rec = nj.Recording.from_spikes(spikes, dt=0.001, epochs=epochs, **options).split(0.1, "time")[1]
    terms = nj.Coupling(LogCosine(3, 0.05)) + nj.Linear("x") + nj.Offset("x", name="o") + past
    problem = bind(nj.GLM(terms, nj.NegativeBinomial()), rec, None)
    neurons = np.array([2, 0, 6, 2, 3], np.int32)
    weights = rng.normal(-0.2, 0.3, (5, problem.layout.size)) * problem.layout.free()[neurons]
    inputs = weights, Target(neurons, None, {"dispersion": rng.random(5)})
    monkeypatch.setattr(parts, "coupling_cost", lambda *_: 1.0)
    with solving(None) as settings:
        each = parts.Parts(problem, settings, 2)
        for function, *rest in [
            (passes.evaluate,),
            (passes.by_cluster, each.blocks(3)),
            (passes.hessian, SummedGram(1, 4), "convex"),
        ]:
            quick, dense = (
                passes.total_over(each.for_tasks(float, columns=n), function, *inputs, *rest)
                for n in (1, None)
            )
            for found, expected in zip(quick, dense, strict=True):
                if np.shape(found)[-1:] == weights.shape[1:] and function is not passes.hessian:
                    free = problem.layout.free()[neurons]
                    found, expected = (np.moveaxis(x, 0, -2) * free for x in (found, expected))
                np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


@slow
@pytest.mark.parametrize("cost", [None, 1.0], ids=["dense", "weighed"])
def test_a_streamed_fit_is_the_stored_one_and_the_optimum(stored, cost, monkeypatch):
    monkeypatch.setattr(parts, "coupling_cost", lambda *_: cost)
    monkeypatch.setattr(descent, "_WORTH_COMPILING", 0)  # as at a large size
    monkeypatch.setattr(weighed, "_LEAST_CHUNKS", 16)
    streamed = nj.fit(stored.model, stored.recording, memory="10MB")
    assert set(streamed.status) == {"converged"}
    np.testing.assert_allclose(objective(streamed), objective(stored), atol=0.01, rtol=0)
    dense, weights = DenseProblem.of(stored.model, stored.recording), flat_weights(streamed.params)
    for n in range(0, 40, 4):
        assert dense.objective(n, weights[n]) - dense.optimum(n, weights[n]) < 0.01
    far = weights[0] + 0.02  # the benchmark's own reference measures the same gap
    gap = dense.objective(0, far) - dense.optimum(0, far)
    assert probe.Reference(stored.recording).gap(0, far, 1.0, 1.0) == pytest.approx(gap, abs=1e-3)


def test_a_request_that_cannot_fit_is_refused_with_the_size_it_needs():
    inputs = probe.model(), small_probe(200, 5)
    with pytest.raises(ValueError, match=r"at least (\d+MB) .* Raise memory=") as error:
        nj.fit(*inputs, memory="10MB")
    assert bind(*inputs, error.value.args[0].split()[4]).layout.size == 604


def test_a_small_budget_changes_no_result_and_bounds_the_memory():
    counts, x = tuned(40_000, 12, rate=0.5)
    inputs = nj.Linear("x") + nj.History(Lags(2), penalty=RIDGE), binned(counts, x=x)
    roomy = fit(*inputs)
    tight, peaks, found = replace(roomy, memory="5MB"), [], []
    for each in (roomy, roomy, tight):  # the first also compiles, and lists the spikes
        tracemalloc.start()
        found.append(nj.time_rescaling(each))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    np.testing.assert_allclose(found[2].p_value, found[1].p_value, rtol=1e-9)
    np.testing.assert_allclose(*(np.concatenate(test.intervals) for test in found[1:]), atol=1e-9)
    assert peaks[2] < 0.6 * peaks[1]


def test_a_result_that_no_memory_holds_is_refused(stored, monkeypatch):
    monkeypatch.setattr(device, "_host_memory", lambda: 4e6)
    for job, size in ((stored.predict, "13MB"), (stored.covariance, "5MB")):
        with pytest.raises(ValueError, match=f"would take {size}, and this computer has 4MB"):
            job()


def mixed():
    """A model with chosen strengths, a dispersion, a partition and columns that are centred."""
    counts, x = tuned(3000, 4, rate=1.0)
    counts = counts * np.random.default_rng(0).integers(0, 3, counts.shape)
    signals = {"x": x, "far": 500 + np.sin(np.arange(3000) / 50), "c": np.where(x > 0, "a", "b")}
    terms = nj.Smooth("x", BSpline(5)) + nj.Smooth("far", Polynomial(2)) + nj.Linear("c")
    rec = nj.Recording.from_bins(counts, dt=0.01, signals=signals, unit_ids=list("abcd"))
    return nj.GLM(terms + nj.Coupling(Lags(1), penalty=RIDGE), nj.NegativeBinomial()), rec


@slow
def test_fits_of_some_targets_join_into_the_whole_fit():
    model, rec = mixed()
    whole = nj.fit(model, rec)
    jobs = [nj.fit(model, rec, targets=ids) for ids in (["d", "a"], "b", ["c"])]
    first = jobs[0]
    assert first.status.tolist() == ["converged", "skipped", "skipped", "converged"]
    for values in (first.params["intercept"], first.score(), first.aic, first.predict()[0]):
        np.testing.assert_array_equal(np.isnan(values), [False, True, True, False])
    errors = first.standard_errors()["coupling"]
    np.testing.assert_allclose(errors[0], whole.standard_errors()["coupling"][0], rtol=0.01)
    assert np.isnan(errors[1, 0])
    joined = nj.join(pickle.loads(pickle.dumps(job)) for job in jobs)
    assert set(joined.status) == {"converged"}
    np.testing.assert_allclose(joined.log_likelihood(), whole.log_likelihood(), atol=0.01)
    np.testing.assert_allclose(joined.aic, whole.aic, atol=0.02)
    np.testing.assert_allclose(joined.strengths["x"], whole.strengths["x"], rtol=0.01)
    with pytest.raises(ValueError, match=r"\(a, d\) are in several"):
        nj.join([first, first])
    with pytest.raises(ValueError, match="Join it"):
        nj.simulate(first)


def test_bad_targets_devices_and_joins_are_named():
    counts, x = tuned(200)
    rec = binned(counts, x=x)
    for options, message in [
        ({"targets": [3]}, "some of the unit ids"),
        ({"targets": [True, False, True]}, "no mask"),
        ({"targets": []}, "got none"),
        ({"devices": 99}, "that JAX sees"),
        ({"devices": "gpu"}, '"all"'),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(nj.Linear("x"), rec, **options)
    first = fit(nj.Linear("x"), rec, targets=[0], devices=1)
    with pytest.raises(ValueError, match="in its data"):
        nj.join([first, fit(nj.Linear("x"), binned(counts, x=-x), targets=[1])])


@slow
def test_a_fit_starts_from_an_earlier_one():
    model, rec = mixed()
    model = nj.GLM(nj.Smooth("x", BSpline(5), penalty=None) + sum(model.terms[1:]))
    first = nj.fit(model, rec)
    again = nj.fit(model, rec, start=first)
    assert again.passes.max() <= 2 < first.passes.min()
    signals = {name: rec.signal(name) for name in rec.tracks} | {"far": 1e4 * rec.signal("far")}
    other = nj.Recording.from_bins(
        rec.responses[:, ::-1], dt=0.01, signals=signals, unit_ids="dcbe"
    )
    np.testing.assert_allclose(  # a start that overflows is no worse than none
        nj.fit(model, other, start=first).log_likelihood()[::-1], first.log_likelihood(), atol=0.01
    )


@slow
def test_a_fit_that_stopped_short_goes_on_to_the_optimum(stored, tmp_path):
    inputs, path = (stored.model, stored.recording), tmp_path / "fit"
    with pytest.warns(nj.NeurojaxWarning, match="limit on passes"):
        short = nj.fit(*inputs, max_passes=6, checkpoint=path)
    for options in ({"start": short}, {"checkpoint": path}):
        found = objective(nj.fit(*inputs, **options))
        np.testing.assert_allclose(found, objective(stored), atol=0.01, rtol=0)


def interrupted(monkeypatch, n_passes, *inputs, **options):
    """Press Ctrl-C after so many passes, with a checkpoint at every chance."""
    left = iter(range(n_passes, -1, -1))

    def show(*_):
        if not next(left):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint.Checkpoint, "due", True)
        patch.setattr(Scope, "show", show)
        with pytest.raises(KeyboardInterrupt):
            nj.fit(*inputs, **options)


@pytest.mark.parametrize("n_passes", [0, 3, 7])
def test_an_interrupted_fit_resumes_and_repeats_one_pass(stored, n_passes, tmp_path, monkeypatch):
    inputs, path = (stored.model, stored.recording), tmp_path / "fit"
    interrupted(monkeypatch, n_passes, *inputs, checkpoint=path)
    made = []
    monkeypatch.setattr(Scope, "show", lambda *_: made.append(1))
    resumed = nj.fit(*inputs, checkpoint=path)
    np.testing.assert_allclose(objective(resumed), objective(stored), atol=0.01, rtol=0)
    assert len(made) <= stored.passes.max() - n_passes + 2
    assert resumed.passes.mean() <= stored.passes.mean() + 1.5
    made.clear()
    finished = nj.fit(*inputs, checkpoint=path)
    np.testing.assert_array_equal(finished.params["coupling"], resumed.params["coupling"])
    assert not made
    assert [file.name for file in tmp_path.iterdir()] == ["fit"]


@slow
def test_a_fit_resumes_while_it_chooses_strengths_and_with_other_memory(tmp_path, monkeypatch):
    inputs, made = mixed(), []
    with monkeypatch.context() as patch:
        patch.setattr(Scope, "show", lambda *_: made.append(1))
        whole = nj.fit(*inputs)
    for n_passes in (4, len(made) - 1):
        interrupted(monkeypatch, n_passes, *inputs, checkpoint=tmp_path / str(n_passes))
        resumed = nj.fit(*inputs, checkpoint=tmp_path / str(n_passes), memory="1MB")
        np.testing.assert_allclose(resumed.log_likelihood(), whole.log_likelihood(), atol=0.01)
        np.testing.assert_allclose(
            resumed.params["dispersion"], whole.params["dispersion"], rtol=1e-3
        )


def test_a_checkpoint_refuses_anything_else_and_is_never_left_broken(tmp_path, monkeypatch):
    (counts, x), path, terms = tuned(200), tmp_path / "fit", nj.Linear("x", penalty=RIDGE)
    rec = binned(counts, x=x)
    fit(terms, rec, checkpoint=path)
    before, moved = path.read_bytes(), counts.copy()
    moved[7, 0] += 1
    for inputs, options, message in [
        ((terms, binned(moved, x=x)), {}, "other data"),
        ((terms, binned(counts, x=x + 1e-9)), {}, "other data"),
        ((terms, rec.split(0.9)[0]), {}, "other data"),
        ((nj.Linear("x", penalty=nj.Ridge(1.001)), rec), {}, "another model"),
        ((terms, rec, nj.Poisson("softplus")), {}, "another model"),
        ((terms, rec), {"targets": [0]}, "other targets"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(*inputs, checkpoint=path, **options)

    def full(_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match="No space"):
            fit(terms, rec, checkpoint=path)
    assert path.read_bytes() == before
    for contents in (before[:-40], b"unit,time\n1,0.5\n"):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="no checkpoint, or is damaged"):
            fit(terms, rec, checkpoint=path)
        assert path.read_bytes() == contents


def test_progress_is_shown_only_where_it_is_wanted(capsys):
    counts, x = tuned(200)
    fit(nj.Linear("x"), binned(counts, x=x))
    assert capsys.readouterr().err == ""
    fit(nj.Linear("x"), binned(counts, x=x), progress=True)
    assert "3/3 neurons" in capsys.readouterr().err


SCRIPT = """
import os, sys, time, jax, numpy as np, neurojax as nj, test_large as t
from neurojax.fitting import checkpoint
checkpoint._SECONDS = checkpoint._SLOWDOWN = 0
if "DAWDLE" in os.environ:  # so that it is still running when it is killed
    checkpoint.Checkpoint.due = property(lambda _: time.sleep(0.3) or True)
fitted = nj.fit(t.probe.model(), t.small_probe(), {})
np.save(sys.argv[1], [*t.objective(fitted), jax.device_count(), fitted.passes.mean()])
"""


def launch(result, arguments, **variables):
    tests = Path(__file__).parent
    variables = {
        "PYTHONPATH": f"{tests}{os.pathsep}{tests.parent}",
        "JAX_PLATFORMS": "cpu",
    } | variables
    command = [sys.executable, "-c", SCRIPT.format(arguments), result]
    return subprocess.Popen(command, env=os.environ | variables, stderr=subprocess.PIPE, text=True)


def finish(process, result, stored):
    """The number of devices that it saw, and its mean number of passes."""
    try:
        errors = process.communicate(timeout=300)[1]
    finally:
        process.kill()
    assert process.returncode == 0, errors
    *found, n_devices, n_passes = np.load(result)
    np.testing.assert_allclose(found, objective(stored), atol=0.01, rtol=0)
    return n_devices, n_passes


@slow
def test_three_devices_reach_the_same_optimum(stored, tmp_path):
    process = launch(result := tmp_path / "r.npy", "devices='all'", JAX_NUM_CPU_DEVICES="3")
    assert finish(process, result, stored)[0] == 3


@slow
def test_two_processes_of_a_slurm_step_reach_the_same_optimum(stored, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    step = {"JOB_ID": "1", "STEP_NODELIST": "127.0.0.1", "NTASKS": "2", "STEP_NUM_TASKS": "2"}
    shared = {f"SLURM_{name}": value for name, value in step.items()} | {
        "JAX_COORDINATOR_PORT": str(port),
        "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
        "JAX_NUM_CPU_DEVICES": "2",
    }
    arguments = f"devices='all', checkpoint={str(tmp_path / 'fit')!r}"
    results = [tmp_path / f"{rank}.npy" for rank in range(2)]
    processes = [
        launch(result, arguments, SLURM_PROCID=str(rank), SLURM_LOCALID=str(rank), **shared)
        for rank, result in enumerate(results)
    ]
    try:
        assert [finish(*pair, stored)[0] for pair in zip(processes, results, strict=True)] == [4, 4]
    finally:
        list(map(subprocess.Popen.kill, processes))
    done = [np.load(tmp_path / f"fit.{rank}")["passes"] > 0 for rank in range(2)]
    assert (done[0] ^ done[1]).all()  # each neuron was fitted by one of them


@slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_fit_resumes_in_a_new_process(stored, tmp_path, how):
    path, result = tmp_path / "fit", tmp_path / "r.npy"
    process = launch(result, arguments := f"checkpoint={str(path)!r}, memory='10MB'", DAWDLE="1")
    while process.poll() is None and not (path.exists() and "group" in np.load(path)):
        time.sleep(0.005)
    time.sleep(np.random.default_rng(how).uniform(0, 0.3))
    process.send_signal(how)
    process.communicate()
    assert not result.exists()
    assert finish(launch(result, arguments), result, stored)[1] <= stored.passes.mean() + 1.5
