"""The `Fit`, the bound problem and the package as a whole."""

import gc
import pickle
import subprocess
import sys
import weakref

import jax
import numpy as np
import pytest
from oracles import binned, fit, glm, lagged, tuned
from scipy import stats

import neurojax as nj
from neurojax.bases import BSpline, Indicators, Lags
from neurojax.cli.demo import simulate_population


@pytest.fixture(scope="module")
def held_out():
    counts, x = tuned()
    train, test = binned(counts, x=x).split(0.75)
    return fit(nj.Filter("x", Lags(2)) + nj.History(Lags(2)), train), test, counts[:, 0], x


def test_the_test_part_keeps_its_history_and_is_not_trained_on(held_out):
    result, test, y, x = held_out
    design = np.c_[lagged(x, [0, 1]), lagged(y, [1, 2])]
    expected = glm(y[:3000], design[:3000])
    assert (result.log_likelihood()[0], result.aic[0]) == pytest.approx(
        (expected.llf, expected.aic)
    )
    mean = expected.predict(np.c_[np.ones(1000), design[3000:]])
    np.testing.assert_allclose(result.predict(test)[:, 0], mean, rtol=1e-5)
    np.testing.assert_allclose(result.rate(test)[:, 0], mean / 0.01, rtol=1e-5)
    fitted, constant = (stats.poisson.logpmf(y[3000:], m).sum() for m in (mean, y[:3000].mean()))
    assert result.log_likelihood(test)[0] == pytest.approx(fitted)
    assert result.score(test)[0] == pytest.approx((fitted - constant) / np.log(2) / y[3000:].sum())


def test_scores_of_other_families():
    counts, x = tuned()
    spikes, real = counts[:, 0] > 0, counts[:, 0] + 0.5
    result = fit(nj.Linear("x"), binned(spikes, x=x), nj.Bernoulli())
    gain = result.log_likelihood() - stats.bernoulli.logpmf(spikes, spikes.mean()).sum()
    assert result.score() == pytest.approx(gain / np.log(2) / spikes.sum())
    result = fit(nj.Linear("x"), binned(real, x=x), nj.Gaussian())
    assert result.score()[0] == pytest.approx(-np.log2(1 - np.corrcoef(x, real)[0, 1] ** 2) / 2)


def test_the_basis_stays_frozen_and_holds_its_edges():
    counts, x = tuned()
    result = fit(nj.Smooth("x", BSpline(6)), binned(counts, x=x))
    some = np.r_[x[:5], x.min() - 100, x.max() + 1e9]
    expected = result.predict()[np.r_[:5, x.argmin(), x.argmax()]]
    np.testing.assert_allclose(result.predict(binned(counts[:7], x=some)), expected)
    np.testing.assert_allclose(result.tuning_curve("x", at=some).values.T, expected / 0.01)


def test_curves_are_the_empirical_rates():
    rng = np.random.default_rng(0)
    counts, side = rng.poisson(2, (40, 6, 2)), np.array(["b", "a"] * 20)
    rec = binned(counts, side=side)
    times, rates = fit(nj.Peristimulus(Indicators(6), by="side"), rec).tuning_curve("peristimulus")
    np.testing.assert_allclose(times, np.arange(6) / 100 + 0.005)
    np.testing.assert_allclose(rates[:, 0], counts[1::2].mean(axis=0).T / 0.01, rtol=1e-5)
    levels, rates = fit(nj.Linear("side"), rec).tuning_curve("side")
    assert levels.tolist() == ["a", "b"]
    np.testing.assert_allclose(rates[:, 1], counts[::2].mean(axis=(0, 1)) / 0.01, rtol=1e-5)


def test_a_filter_with_a_lead():
    counts, x = tuned()
    lags, values = fit(nj.Filter("x", Lags(5), lead=0.03), binned(counts, x=np.roll(x, 2))).filter(
        "x"
    )
    np.testing.assert_allclose(lags, [-0.03, -0.02, -0.01, 0, 0.01])
    np.testing.assert_allclose(values[0], [0, 0.6, 0, 0, 0], atol=0.08)


@pytest.mark.parametrize(
    ("rec", "message"),
    [
        (binned(np.ones((9, 2)), x=np.ones(9)), "3 units.*recording 2"),
        (binned(np.ones((9, 3)), x=np.ones((9, 2))), "2 channels"),
        (binned(np.ones((9, 3))), "no signal 'x'"),
        (nj.Recording.from_bins(np.ones((9, 3)), dt=0.02, signals={"x": np.ones(9)}), "dt=0.01"),
    ],
)
def test_a_recording_that_does_not_match(held_out, rec, message):
    with pytest.raises(ValueError, match=message):
        held_out[0].predict(rec)


def test_a_level_that_training_lacked():
    train, test = binned(np.ones((4, 5, 1)), side=list("abac")).split(0.75)
    with pytest.raises(ValueError, match="levels 'c'"):
        fit(nj.Linear("side"), train).score(test)


def test_pickle(held_out):
    result, test, *_ = held_out
    copy = pickle.loads(pickle.dumps(result))
    np.testing.assert_array_equal(copy.predict(test), result.predict(test))
    assert str(copy) == str(result)
    assert f"converged  {result.recording.spike_counts[0]}" in str(result)


def test_the_problem_under_every_transformation(held_out, x64):
    result, _, y, x = held_out
    problem, params = result.model.bind(result.recording), result.params
    np.testing.assert_allclose(
        jax.jit(nj.Problem.log_likelihood)(problem, params), result.log_likelihood()
    )
    slopes = jax.grad(lambda p: problem.log_likelihood(p).sum())(params)
    assert max(np.abs(slope).max() for slope in slopes.values()) < 0.01
    stacked = jax.tree.map(lambda w: np.stack([w, 0 * w]), params)
    at_zero = stats.poisson.logpmf(y[:3000], 1).sum()
    assert jax.vmap(problem.log_likelihood)(stacked)[1, 0] == pytest.approx(at_zero)
    hessian = jax.hessian(lambda w: problem.objective(params | {"x": w})[0])(params["x"])[0, :, 0]
    design = lagged(x[:3000], [0, 1])
    np.testing.assert_allclose(hessian, design.T * result.predict()[:, 0] @ design)


@pytest.mark.parametrize("family", [nj.Poisson(), nj.Gaussian()])
def test_the_problem_in_float32_with_a_penalty(family):
    counts, x = tuned()
    result = fit(
        nj.Linear("x") + nj.Coupling(Lags(2), penalty=nj.Ridge(30)), binned(counts, x=x), family
    )
    problem, params = result.bind(), result.params
    assert problem.objective(params).dtype == np.float32
    expected = 15 * (params["coupling"] ** 2).sum(axis=(1, 2)) - result.log_likelihood()
    np.testing.assert_allclose(problem.objective(params), expected, rtol=1e-5)
    slopes = jax.grad(lambda p: problem.objective(p).sum())(params)
    assert max(np.abs(slope).max() for slope in slopes.values()) < 0.02
    with pytest.raises(ValueError, match=r"params\['x'\] must have shape \(3,\)"):
        problem.objective(params | {"x": np.ones(2)})


def test_a_simulated_population_is_recovered():
    population = simulate_population(n_neurons=8, seconds=200, n_functions=3, seed=1)
    result = nj.fit(population.model, population.recording())
    with jax.enable_x64(True):
        gain = result.log_likelihood() - np.asarray(result.bind().log_likelihood(population.truth))
    # By Wilks's theorem, twice the gain over the true weights is chi-squared.
    assert 0.001 < stats.chi2.cdf(2 * gain.sum(), result.n_parameters.sum()) < 0.999


def test_no_global_setting_changes():
    script = """
import jax, optax, equinox
before = dict(jax.config.values)
import neurojax as nj
nj.fit(nj.GLM(), nj.Recording.from_bins([0, 1, 2], dt=0.1)).score()
assert before.items() <= jax.config.values.items()
assert jax.numpy.ones(1).dtype == "float32"
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_tuning_curve_by_condition_includes_the_conditions_own_effect():
    counts, x = tuned()
    side = np.where(np.arange(len(x)) < 3000, "left", "right")
    counts[3000:] *= 5
    result = fit(nj.Linear("x", by="side") + nj.Linear("side"), binned(counts, x=x, side=side))
    curves, rates = result.tuning_curve("x", at=x[[0, -1]]).values, result.rate()
    np.testing.assert_allclose([curves[:, 0, 0], curves[:, 1, 1]], rates[[0, -1]])


def test_a_model_with_no_weights_can_be_scored():
    counts, x = tuned()
    result = nj.fit(nj.GLM(nj.Offset("x"), intercept=False), binned(counts, x=x))
    np.testing.assert_allclose(
        result.log_likelihood(), stats.poisson.logpmf(counts.T, np.exp(x)).sum(axis=1)
    )


def test_a_fit_shows_in_a_notebook_and_as_a_table_with_names_as_text(tmp_path):
    counts, x = tuned()
    ids = ["<b>a", "=1+1", 3]
    rec = nj.Recording.from_bins(counts, dt=0.01, signals={"x": x}, unit_ids=ids)
    rec.metadata["status"] = np.array(["good", "mua", "@noise"])
    result = fit(nj.Linear("x"), rec)
    assert "<td>&lt;b&gt;a</td><td>converged</td>" in result._repr_html_()
    frame = result.table().to_pandas()
    assert list(frame.unit) == ids
    np.testing.assert_array_equal(frame.spikes, counts.sum(axis=0))
    np.testing.assert_allclose(frame.log_likelihood, [glm(y, x).llf for y in counts.T], atol=1e-3)
    result.table().write(tmp_path / "units.csv")
    lines = (tmp_path / "units.csv").read_text().splitlines()
    starts = ["unit,unit_status,status", "<b>a,good,converged", "'=1+1,mua,", "3,'@noise,"]
    assert all(map(str.startswith, lines, starts))


def test_a_dropped_fit_leaves_none_of_its_design_behind():
    counts, x = tuned()
    result = fit(nj.Linear("x"), binned(counts, x=x))
    result.score()
    signal = weakref.ref(result.problem.design.signals[0])
    del result
    fit(nj.Linear("x"), binned(counts, x=x)), gc.collect()  # JAX lets go of arrays at its next call
    assert signal() is None
