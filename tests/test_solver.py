"""Every route to the optimum, against Newton's method in float64."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracles import binned, fit, glm, tuned

import neurojax as nj
from benchmarks.reference import DenseProblem, flat_weights
from benchmarks.workloads import WORKLOADS
from neurojax.core.curvature import SampledGram, SummedGram
from neurojax.core.objective import Loss, Target
from neurojax.core.quasi_newton import Status
from neurojax.fitting.device import Device
from neurojax.fitting.solver import descent


def assert_at_optimum(result, most=25):
    """Checks the slowest neurons, whose stopping test is likeliest to flatter, and some others."""
    dense, weights = DenseProblem.of(result.model, result.recording), flat_weights(result.params)
    spiking = np.flatnonzero(dense.counts.any(axis=1))
    assert set(result.status[spiking]) == {"converged"}
    slowest = spiking[np.argsort(result.passes[spiking])[-most // 2 :]]
    for n in {*slowest, *spiking[:: 2 * len(spiking) // most + 1]}:
        assert dense.objective(n, weights[n]) - dense.optimum(n, weights[n]) < 0.01


@pytest.mark.filterwarnings("ignore::neurojax.NeurojaxWarning")
@pytest.mark.parametrize(
    ("name", "scale"),
    [
        ("wide_probe", 0.3),
        ("wide_and_hard", 0.3),
        ("motor_all_coupled", 1),
        ("motor_tuning", 1),
        ("track_tuning", 1),
        ("track_coupled", 1),
    ],
)
@pytest.mark.slow
def test_real_recordings(data, name, scale):
    workload = WORKLOADS[name](scale, 0)
    assert_at_optimum(nj.fit(workload.model, workload.recording()))


@pytest.fixture(scope="module")
def bursty():
    """Fewer spikes than columns, gathered in bursts, under a weak penalty."""
    rng = np.random.default_rng(0)
    bursts = np.convolve(rng.random(12_000) < 0.004, np.ones(15))[:12_000, None]
    counts = rng.poisson(np.geomspace(3e-4, 0.03, 50) * (1 + bursts * rng.uniform(0, 40, 50)))
    basis, ridge = nj.bases.LogCosine(3, span=0.3), nj.Ridge(0.1)
    return nj.GLM(nj.History(basis, penalty=ridge) + nj.Coupling(basis, penalty=ridge)), binned(
        counts
    )


@pytest.mark.parametrize("memory", [None, "10MB"], ids=["stored", "streamed"])
def test_wide_and_hard(bursty, memory):
    assert_at_optimum(nj.fit(*bursty, memory=memory), most=100)


@pytest.mark.slow
def test_the_padding_and_chunks_of_a_gpu(bursty, monkeypatch):
    monkeypatch.setattr(Device, "default", lambda *_: Device(4e9, 4e9, 32, "highest", 2**13))
    result = nj.fit(*bursty)
    assert result.layout.n_shared == 160
    assert_at_optimum(result)


@pytest.mark.parametrize(
    ("gram", "tolerance"),
    [
        (SummedGram(3), 1e-12),
        (SummedGram(3, paired=True), 1e-12),
        (SummedGram(3, 4, True), 0.1),
        (SampledGram(3, 256), 0.1),
    ],
)
def test_hessians(x64, gram, tolerance):
    counts, x = tuned(20_000)
    problem = nj.GLM(nj.History(nj.bases.Lags(2)) + nj.Filter("x", nj.bases.Lags(3))).bind(
        binned(counts, x=x)
    )
    layout, weights = problem.design.layout, np.linspace(-0.2, 0.3, 6)
    expected = jax.hessian(lambda w: problem.objective(layout.unpack(jnp.tile(w, (3, 1))))[1])(
        weights
    )
    found = jax.jit(lambda loss: loss.hessian(weights, Target(1), gram))(
        Loss(problem.design, problem.family)
    )
    np.testing.assert_allclose(
        np.linalg.eigvals(np.linalg.solve(expected, found)), 1, atol=tolerance
    )


def test_quasi_newton_alone_under_vmap(x64):
    solver = nj.quasi_newton(tolerance=1e-14)

    def rosenbrock(p, a):
        return (a - p["x"]) ** 2 + 100 * (p["y"] - p["x"] ** 2) ** 2

    def minimize(a):
        def step(_, carry):
            value, grad = jax.value_and_grad(rosenbrock)(carry[0], a)
            updates, state = solver.update(grad, carry[1], carry[0], value=value)
            return optax.apply_updates(carry[0], updates), state

        start = {"x": -jnp.ones(()), "y": jnp.ones(())}
        return jax.lax.fori_loop(0, 200, step, (start, solver.init(start)))

    found, state = jax.vmap(minimize)(jnp.array([1.0, 2.0, jnp.nan]))
    np.testing.assert_allclose([found["x"][:2], found["y"][:2]], [[1, 2], [1, 4]], atol=1e-5)
    assert state.status.tolist() == [Status.CONVERGED, Status.CONVERGED, Status.STALLED]


@pytest.mark.parametrize("size", [(4000, 3), (40_000, 130)], ids=["small", "large"])
@pytest.mark.parametrize(
    "optimizer",
    [optax.adam(0.05), optax.sgd(0.3, momentum=0.5), optax.lbfgs(), nj.quasi_newton(1e-12)],
    ids=["adam", "sgd", "lbfgs", "ours"],
)
def test_other_optimizers(optimizer, size):
    counts, x = tuned(*size)
    result = fit(nj.Linear("x"), binned(counts, x=1e3 * x + 500), optimizer=optimizer)
    assert set(result.status) == {"converged"}
    assert result.log_likelihood()[0] == pytest.approx(glm(counts[:, 0], x).llf, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"max_passes": 2}, "pass limit"),
        ({"optimizer": optax.sgd(1e-9), "max_passes": 50}, "pass limit"),
        ({"optimizer": optax.sgd(1e4)}, "stalled"),
    ],
)
def test_a_fit_that_stops_short_says_so(options, word):
    counts, x = tuned(n_neurons=2)
    with pytest.warns(nj.NeurojaxWarning, match="2 of 2 units.*stopped short") as caught:
        result = fit(nj.Linear("x"), binned(counts, x=x), **options)
    assert len(caught) == 1
    assert set(result.status) == {word}
    assert np.isfinite(result.log_likelihood()).all()


@pytest.mark.slow
def test_refits_of_unequal_length_compile_little_and_keep_nothing():
    rng, compiled = np.random.default_rng(0), []

    def refit(seconds):
        times, spikes = np.arange(0, seconds, 0.1), rng.uniform(0, seconds, (3, int(seconds * 9)))
        signals = {"x": (times, rng.normal(size=len(times)))}
        rec = nj.Recording.from_spikes(
            list(spikes), dt=0.01, epochs=[(0, seconds - 0.1)], signals=signals
        )
        fit(nj.Smooth("x", nj.bases.BSpline(5)) + nj.History(nj.bases.Lags(3)), rec).score()
        gc.collect()
        return len(jax.live_arrays())

    def listener(event, seconds, **_):
        compiled.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        arrays, at_first = refit(100), len(compiled)
        assert max(refit(seconds) for seconds in rng.uniform(90, 160, 25)) <= arrays + 2
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)
    assert 0 < len(compiled) <= at_first + 2


@pytest.mark.parametrize("memory", ["lots", "2XB", 2, -1])
def test_bad_memory(memory):
    with pytest.raises(ValueError, match="2GB"):
        fit(None, binned(np.ones(9)), memory=memory)


@pytest.mark.slow
def test_a_line_search_keeps_one_copy_of_the_design(monkeypatch):
    sizes, step = [], descent._step

    def measured(*arguments):
        sizes.append(step.lower(*arguments).compile().memory_analysis().temp_size_in_bytes)
        return step(*arguments)

    monkeypatch.setattr(descent, "_step", measured)
    counts, x = tuned(16_000, 200)
    result = fit(nj.Linear("x"), binned(counts, x=x), optimizer=optax.lbfgs())
    assert result.log_likelihood()[0] == pytest.approx(glm(counts[:, 0], x).llf, abs=0.01)
    assert max(sizes) < 20 * counts.size  # a copy for each neuron would be 200 times
