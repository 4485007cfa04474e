"""Awkward data, under default settings. Most cases run small, in float64, and large, in float32."""

import numpy as np
import pytest
from oracles import binned, fit, glm, lagged, tuned

import neurojax as nj
from neurojax.bases import BSpline, CyclicSpline, Indicators, Lags, Matrix, Polynomial

NATS = 0.005


@pytest.fixture(params=[(4000, 3), (40_000, 130)], ids=["small", "large"])
def population(request):
    return tuned(*request.param)


def assert_optimal(result, counts, *columns, rows=slice(None)):
    assert set(result.status) == {"converged"}
    for n in (0, -1):
        expected = glm(counts[rows, n], *(column[rows] for column in columns))
        assert result.log_likelihood()[n] == pytest.approx(expected.llf, abs=NATS)
    return expected


@pytest.mark.parametrize(
    ("scale", "shift"), [(1e6, 0), (1e-6, 0), (1, 500), (1e-3, 500), (60, 1.7e9)]
)
def test_a_covariate_in_any_units(population, scale, shift):
    counts, x = population
    result = fit(nj.Linear("x"), binned(counts, x=x * scale + shift))
    expected = assert_optimal(result, counts, x)
    assert result.params["x"][-1] * scale == pytest.approx(expected.params[1], abs=1e-3)


@pytest.mark.parametrize("spread", [10, 0.3])
def test_powers_of_a_shifted_covariate(population, spread):
    counts, x = population
    result = fit(nj.Smooth("x", Polynomial(3)), binned(counts, x=spread * x + 500))
    assert_optimal(result, counts, x, x**2, x**3)


def test_silent_and_single_spike_neurons_leave_the_others_alone(population):
    counts, x = population
    extra = np.zeros((len(x), 2), int)
    extra[100, 1] = 1
    terms = nj.Linear("x") + nj.History(Lags(2))
    with pytest.warns(nj.NeurojaxWarning) as caught:
        result = fit(terms, binned(np.c_[extra, counts[:, 2:]], x=x))
    assert ["'silent'" in str(w.message) for w in caught] == [True, False]
    assert result.status[:3].tolist() == ["silent", "converged", "converged"]
    assert result.unbounded["history"][1].all()
    assert all(np.isfinite(weights).all() for weights in result.params.values())
    assert result.predict()[:, 0].sum() < 1e-4
    assert np.isnan(result.score()).tolist()[:3] == [True, False, False]
    alone = fit(terms, binned(counts[:, 2], x=x))
    assert result.log_likelihood()[2] == pytest.approx(alone.log_likelihood()[0], abs=1e-3)
    np.testing.assert_allclose(result.params["history"][2], alone.params["history"][0], atol=1e-3)


def test_a_silent_source_changes_no_coupling():
    counts, _ = tuned()
    terms = nj.History(Lags(2)) + nj.Coupling(Lags(2))
    with pytest.warns(nj.NeurojaxWarning, match="silent"):
        result = fit(terms, binned(np.c_[counts, np.zeros(len(counts))]))
    expected = fit(terms, binned(counts)).params["coupling"]
    np.testing.assert_allclose(
        result.params["coupling"][:3], np.pad(expected, ((0, 0), (0, 1), (0, 0))), atol=1e-5
    )


def test_functions_under_which_no_spike_falls(population):
    counts, x = population
    x = x.clip(-2, 2)
    counts[x < -1.3] = 0
    with pytest.warns(nj.NeurojaxWarning, match=r"no finite estimate.*x\[0\]") as caught:
        result = fit(nj.Smooth("x", BSpline(9), penalty=None), binned(counts, x=x))
    assert len(caught) == 1
    columns = BSpline(9, (-2, 2))(x)
    beyond = columns[:, 0] == 0  # at the supremum the first function's bins are certain
    expected = glm(counts[beyond, 0], columns[beyond, 2:])
    assert result.status[0] == "converged"
    assert result.log_likelihood()[0] == pytest.approx(expected.llf, abs=NATS)
    assert result.unbounded["x"][0].tolist() == [True] + [False] * 8


@pytest.mark.parametrize("basis", [BSpline(6, (-5, 5)), Indicators(3, (-1, 1)), CyclicSpline(6, 3)])
def test_a_partition_beside_the_intercept(population, basis):
    counts, x = population
    result = fit(nj.Smooth("x", basis, penalty=None), binned(counts, x=x))
    expected = assert_optimal(result, counts, basis(x)[:, 1:])
    assert result.aic[-1] == pytest.approx(expected.aic, abs=2 * NATS)
    np.testing.assert_allclose(result.params["x"].sum(axis=1), 0, atol=1e-8)


def test_full_sets_of_dummies(population):
    counts, x = population
    level = np.digitize(x, [-0.5, 0.5])
    dummies = np.eye(3)[level]
    signals = {"text": np.array(list("abc"))[level], "hot": dummies} | dict(
        zip("abc", dummies.T, strict=True)
    )
    for terms in nj.Linear("text"), nj.Linear("hot"), sum(map(nj.Linear, "abc")):
        result = fit(terms, binned(counts, **signals))
        expected = assert_optimal(result, counts, dummies[:, 1:])
        assert result.aic[-1] == pytest.approx(expected.aic, abs=2 * NATS)


def test_splines_by_condition_beside_the_condition():
    counts, x = tuned()
    side = np.where(np.arange(len(x)) % 2, "left", "right")
    terms = nj.Linear("side") + nj.Smooth("x", BSpline(4), by="side", penalty=None)
    assert fit(terms, binned(counts, x=x, side=side)).n_parameters.tolist() == [8] * 3


def test_history_beside_coupling():
    counts, _ = tuned()
    result = fit(nj.History(Lags(2)) + nj.Coupling(Lags(2), penalty=None), binned(counts))
    expected = assert_optimal(result, counts, *(lagged(y, [1, 2]) for y in counts.T))
    assert result.bic[-1] == pytest.approx(expected.bic_llf)
    assert not result.params["coupling"][range(3), range(3)].any()
    np.testing.assert_allclose(
        result.params["coupling"][2, :2].ravel(), expected.params[1:5], atol=1e-4
    )


def test_dependent_columns_are_named(population):
    counts, x = population
    z = np.roll(x, 1)
    signals = {"x": x, "z": z, "copy": x, "sum": x + z, "zero": 0 * x, "flat": 0 * x + 0.1}
    with pytest.warns(nj.NeurojaxWarning) as caught:
        result = fit(sum(map(nj.Linear, signals)), binned(counts, **signals))
    (message,) = (str(w.message) for w in caught)
    for name, cause in [("copy", "x"), ("sum", "x, z"), ("flat", "intercept")]:
        assert f"{name} is a combination of ({cause})" in message
    assert "zero is all zero" in message
    expected = assert_optimal(result, counts, x, z)
    assert result.n_parameters[0] == 3
    np.testing.assert_allclose(result.predict()[:, -1], expected.mu, rtol=2e-3)


def test_dependent_history_columns_are_named():
    with pytest.warns(nj.NeurojaxWarning, match=r"history\[1\] is a combination"):
        result = fit(nj.History(Matrix([[1, 2], [1, 2]])), binned(tuned()[0]))
    assert result.n_parameters.tolist() == [2] * 3


def test_a_spike_far_outside_a_place_field():
    rng = np.random.default_rng(0)
    x = np.linspace(-10, 10, 20_000)
    y = rng.poisson(np.exp(-(x**2) / 2))
    y[0] = 1
    result = fit(nj.Smooth("x", Polynomial(2)), binned(y, x=x))
    w = np.r_[result.params["intercept"], result.params["x"][0]]
    design = x[:, None] ** np.arange(3)
    assert np.log(result.predict()[0, 0]) < -40
    np.testing.assert_allclose((y - np.exp(design @ w)) @ design, 0, atol=0.05)


@pytest.mark.parametrize("rate", [5e-4, 30, 1e5])
def test_extreme_rates(rate):
    counts, x = tuned(40_000, 130, rate)
    assert_optimal(fit(nj.Linear("x"), binned(counts, x=x)), counts, x)


def test_missing_signal_values(population):
    counts, x = population
    holed = x.copy()
    holed[[100, 101, 2000]] = np.nan
    kept = ~np.isnan(lagged(holed, range(-1, 3))).any(axis=1)
    with pytest.warns(nj.NeurojaxWarning, match="9 of .* bins are left out: signal 'x'") as caught:
        result = fit(nj.Filter("x", Lags(4), lead=0.01), binned(counts, x=holed))
    assert len(caught) == 1
    assert_optimal(result, counts, lagged(x, range(-1, 3)), rows=kept)
    np.testing.assert_array_equal(np.isnan(result.predict()[:, 0]), ~kept)


def test_a_signal_that_is_missing_throughout():
    with pytest.raises(ValueError, match=r"No bin is left.*'x'"):
        fit(nj.Linear("x"), binned(np.ones(9), x=np.full(9, np.nan)))


def test_units_recorded_in_only_some_epochs():
    spikes = {"always": np.arange(0.5, 20), "late": np.arange(10.25, 20, 0.5), "never": [5.0]}
    observed = {"late": [(10, 20)], "never": [(30, 40)]}
    rec = nj.Recording.from_spikes(spikes, dt=0.01, epochs=[(0, 10), (10, 20)], observed=observed)
    with pytest.warns(nj.NeurojaxWarning, match=r"\(never\).*'unobserved'"):
        result = fit(None, rec)
    np.testing.assert_allclose(result.rate()[0, :2], [1, 2], rtol=1e-4)
    assert result.status.tolist() == ["converged", "converged", "unobserved"]
    assert np.isnan([result.aic[2], result.rate()[0, 2]]).all()
    assert "rates: 0 to 2 Hz" in str(rec)


def test_nan_responses_are_unobserved(population):
    counts, x = population
    holed = counts.astype(float)
    holed[:1000, [0, -1]] = np.nan
    with pytest.warns(nj.NeurojaxWarning, match="2000 responses are NaN"):
        rec = binned(holed, x=x)
    assert_optimal(fit(nj.Linear("x"), rec), counts, x, rows=slice(1000, None))


def test_lags_longer_than_any_trial_are_named():
    with pytest.warns(nj.NeurojaxWarning, match=r"history\[3\] is all zero"):
        result = fit(nj.History(Lags(4)), binned(tuned()[0].reshape(-1, 4, 3)))
    assert result.n_parameters.tolist() == [4] * 3


def test_degrees_taken_for_radians():
    degrees = np.random.default_rng(0).uniform(0, 360, 100)
    with pytest.raises(ValueError, match="period=360"):
        fit(nj.Smooth("angle", CyclicSpline(6)), binned(np.ones(100), angle=degrees))
