"""Standard errors, intervals and tests, against statsmodels and closed forms."""

import pickle
import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from oracles import Softplus, binned, fit, glm, lagged, tuned
from scipy import optimize, stats

import neurojax as nj
from neurojax.bases import BSpline, Lags, Polynomial

LINKS = sm.families.links


def draw(kind, rng, z):
    if kind == "binary":
        return (rng.random(z.shape) < 1 / (1 + np.exp(-z))).astype(int)
    if kind == "real":
        return 3 + z + rng.normal(0, 0.7, z.shape)
    return rng.poisson(3 + z)


def flat(named, *names):
    return np.column_stack([named[name] for name in ("intercept", *names)])


def quietly(function, *arguments, **options):
    with pytest.warns(nj.NeurojaxWarning):
        return function(*arguments, **options)


FAMILIES = {
    "poisson": (nj.Poisson(), sm.families.Poisson(), "counts"),
    "softplus": (
        nj.Poisson("softplus"),
        sm.families.Poisson(Softplus(), check_link=False),
        "counts",
    ),
    "identity": (nj.Poisson("identity"), sm.families.Poisson(LINKS.Identity()), "counts"),
    "logit": (nj.Bernoulli(), sm.families.Binomial(), "binary"),
    "probit": (nj.Bernoulli("probit"), sm.families.Binomial(LINKS.Probit()), "binary"),
    "cloglog": (nj.Bernoulli("cloglog"), sm.families.Binomial(LINKS.CLogLog()), "binary"),
    "gaussian": (nj.Gaussian(), sm.families.Gaussian(), "real"),
    "gaussian exp": (nj.Gaussian("exp"), sm.families.Gaussian(LINKS.Log()), "real"),
}


@pytest.mark.parametrize(("family", "theirs", "kind"), FAMILIES.values(), ids=FAMILIES)
def test_errors_tests_and_deviance_match_statsmodels(family, theirs, kind):
    rng = np.random.default_rng(1)
    x, z = rng.uniform(-1, 1, (700, 2)), rng.uniform(-1, 1, (700, 3))
    y = draw(kind, rng, x @ [[0.5, -0.2], [0.3, 0.6]] + 0.15 * z[:, :1])
    result = fit(nj.Linear("x") + nj.Linear("z"), binned(y, x=x, z=z), family)
    errors, wald = flat(result.standard_errors(), "x", "z"), nj.wald_test(result, "z")
    ratio = nj.likelihood_ratio_test(result, "z")
    for n in range(2):
        full, reduced = glm(y[:, n], x, z, family=theirs), glm(y[:, n], x, family=theirs)
        np.testing.assert_allclose(errors[n], full.bse, rtol=1e-4)
        np.testing.assert_allclose(result.covariance()[n], full.cov_params(), atol=1e-6)
        expected = full.wald_test(np.eye(6)[3:], scalar=True)
        np.testing.assert_allclose(
            [part[n] for part in wald], [expected.statistic, 3, expected.pvalue], rtol=1e-3
        )
        twice = 2 * (full.llf - reduced.llf)
        if kind == "real":
            twice = 700 * np.log(reduced.deviance / full.deviance)
        np.testing.assert_allclose(
            [part[n] for part in ratio], [twice, 3, stats.chi2.sf(twice, 3)], rtol=1e-3
        )
        assert result.deviance()[n] == pytest.approx(full.deviance)
        null = theirs.deviance(y[:, n], np.full(700, y[:, n].mean()))
        assert result.pseudo_r2()[n] == pytest.approx(1 - full.deviance / null)


def test_observed_information_matches_the_probit_hessian():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((200, 2))
    y = draw("binary", rng, x[:, :1] ** 3)
    result = fit(nj.Linear("x"), binned(y, x=x), nj.Bernoulli("probit"))
    expected = sm.Probit(y, sm.add_constant(x)).fit(disp=False).bse
    np.testing.assert_allclose(
        flat(result.standard_errors(information="observed"), "x")[0], expected, rtol=1e-5
    )
    assert np.abs(flat(result.standard_errors(), "x")[0] / expected - 1).max() > 0.01


def test_binomial_with_a_varying_n():
    rng = np.random.default_rng(0)
    x, n = rng.standard_normal(400), rng.integers(1, 9, 400)
    y = rng.binomial(n, 1 / (1 + np.exp(-x)))
    result = fit(nj.Linear("x"), binned(y[:, None], x=x, n=n), nj.Binomial("n"))
    expected = glm(np.c_[y, n - y], x, family=sm.families.Binomial())
    np.testing.assert_allclose(flat(result.standard_errors(), "x")[0], expected.bse, rtol=1e-5)
    assert result.deviance()[0] == pytest.approx(expected.deviance)


@pytest.mark.parametrize("memory", [None, pytest.param("8MB", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_wide_coupled_population_in_single_precision(memory):
    counts, _ = tuned(12_000, 48, rate=0.1)
    result = fit(
        nj.History(Lags(6)) + nj.Coupling(Lags(6), penalty=nj.Ridge(3.0)),
        binned(counts),
        memory=memory,
    )
    errors, n = result.standard_errors(), 17
    design = np.column_stack([np.ones(len(counts)), *(lagged(y, range(1, 7)) for y in counts.T)])
    hessian = design.T * result.predict()[:, n] @ design
    ridge = np.append(0, np.repeat(3.0 * (np.arange(48) != n), 6))
    covariance = np.linalg.inv(hessian + np.diag(ridge))
    expected = np.sqrt(np.diag(covariance))[1:].reshape(48, 6)
    assert not errors["coupling"][n, n].any()
    errors["coupling"][n, n] = errors["history"][n]
    np.testing.assert_allclose(errors["coupling"][n], expected, rtol=1e-4)
    freedom = np.trace(covariance @ hessian)
    assert result.aic[n] == pytest.approx(2 * freedom - 2 * result.log_likelihood()[n], abs=0.01)
    assert result.bic[n] - result.aic[n] == pytest.approx((np.log(12_000) - 2) * freedom, abs=0.05)


@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e-6, 0), (1, 500)])
def test_units_change_errors_only_as_they_must(scale, shift):
    counts, x = tuned()
    plain, moved = (
        fit(nj.Smooth("x", Polynomial(2)), binned(counts, x=v)) for v in (x, scale * x + shift)
    )
    np.testing.assert_allclose(
        moved.standard_errors()["x"][:, 1] * scale**2, plain.standard_errors()["x"][:, 1], rtol=1e-5
    )
    np.testing.assert_allclose(
        nj.wald_test(moved, "x")[:2], nj.wald_test(plain, "x")[:2], rtol=1e-4
    )
    np.testing.assert_allclose(nj.band(moved, "x").upper, nj.band(plain, "x").upper, rtol=1e-3)


@pytest.mark.parametrize("cluster", ["trial", 0.1, 1.4])
def test_sandwich_errors_match_statsmodels(cluster):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((60, 1)) + rng.standard_normal((60, 70))
    y = rng.poisson(np.exp(0.3 * x + 0.5 * rng.standard_normal((60, 1))))
    result = fit(nj.Linear("x"), binned(y[..., None], x=x))
    groups = np.arange(y.size) // (70 if cluster == "trial" else round(cluster * 100))
    expected = sm.GLM(y.ravel(), sm.add_constant(x.ravel()), sm.families.Poisson()).fit(
        cov_type="cluster", cov_kwds={"groups": groups}, use_t=True
    )
    np.testing.assert_allclose(
        flat(result.standard_errors(cluster=cluster), "x")[0], expected.bse, rtol=1e-3
    )
    np.testing.assert_allclose(
        np.ravel(nj.confidence_intervals(result, cluster=cluster)["x"]),
        expected.conf_int()[1],
        rtol=1e-3,
    )
    assert np.log(nj.wald_test(result, "x", cluster=cluster).p_value[0]) == pytest.approx(
        np.log(expected.pvalues[1]), rel=1e-3
    )


def test_the_coefficient_table_matches_statsmodels_and_converts_to_pandas():
    counts, x = tuned(500)
    rec = nj.Recording.from_bins(counts, dt=0.01, signals={"x": x}, unit_ids=["a", 7, (1, 2)])
    table = nj.coefficient_table(fit(nj.Linear("x") + nj.History(Lags(2)), rec), level=0.9)
    rows = pd.DataFrame(table).query("unit == 7")
    expected = glm(counts[:, 1], x, lagged(counts[:, 1], [1, 2]))
    assert list(rows.weight) == ["intercept", "x", "history[0]", "history[1]"]
    columns = [
        expected.params,
        expected.bse,
        expected.conf_int(0.1),
        expected.tvalues,
        expected.pvalues,
    ]
    np.testing.assert_allclose(rows.iloc[:, 2:], np.column_stack(columns), rtol=1e-4)
    assert "standard_error" in repr(table).splitlines()[0]


def test_the_delta_method_matches_its_formula():
    counts, x = tuned()
    result = fit(nj.Linear("x"), binned(counts, x=x))
    found = nj.delta_method(
        result, lambda p: {"ratio": p["x"] / p["intercept"], "both": jnp.exp(jnp.ones(2) * p["x"])}
    )
    expected = glm(counts[:, 0], x)
    a, b = expected.params
    slopes = np.array([-b / a**2, 1 / a])
    error = np.sqrt(slopes @ expected.cov_params() @ slopes)
    assert found.standard_error["ratio"][0] == pytest.approx(error, rel=1e-5)
    assert found.upper["ratio"][0] == pytest.approx(b / a + 1.959964 * error, rel=1e-5)
    np.testing.assert_allclose(
        found.standard_error["both"][0], [np.exp(b) * expected.bse[1]] * 2, rtol=1e-5
    )


def test_splines_beside_the_intercept_have_the_bands_and_test_of_the_model_without_it():
    counts, x = tuned()
    result = fit(nj.Smooth("x", BSpline(6), penalty=None), binned(counts, x=x))
    basis = BSpline(6, span=(x.min(), x.max()))
    expected, band = glm(counts[:, 0], basis(x)[:, 1:]), nj.band(result, "x")
    frame = expected.get_prediction(sm.add_constant(basis(band.x)[:, 1:])).conf_int()
    np.testing.assert_allclose(np.c_[band.lower[0], band.upper[0]] * 0.01, frame, rtol=1e-4)
    test = nj.wald_test(result, "x")
    assert test.statistic[0] == pytest.approx(
        expected.wald_test(np.eye(6)[1:], scalar=True).statistic, rel=1e-4
    )
    np.testing.assert_allclose([test[1], nj.likelihood_ratio_test(result, "x")[1]], 5)
    np.testing.assert_allclose(result.covariance("x").sum(axis=1), 0, atol=1e-9)


def test_each_level_of_a_condition_gets_its_own_band():
    counts, x = tuned()
    side = np.arange(len(x)) % 3 == 0
    result = fit(nj.Linear("x", by="side") + nj.Linear("side"), binned(counts, x=x, side=side))
    band = nj.band(result, "x", at=[-1.0, 2.0])
    for level in (0, 1):
        expected = glm(counts[side == level, 0], x[side == level]).get_prediction([[1, -1], [1, 2]])
        np.testing.assert_allclose(
            band.upper[0, level] * 0.01, expected.conf_int()[:, 1], rtol=1e-4
        )


@pytest.fixture(scope="module")
def refractory():
    rng = np.random.default_rng(0)
    y = np.zeros(20_000, int)
    y[np.cumsum(2 + rng.geometric(0.05, 800))] = 1
    return y, quietly(fit, nj.History(Lags(4)), binned(y[:, None]))


def test_lags_with_no_spike_have_no_wald_statistics_and_leave_the_others_right(refractory):
    y, result = refractory
    lags = lagged(y, range(1, 5))
    kept = ~lags[:, :2].any(axis=1)
    errors = flat(result.standard_errors(), "history")[0]
    assert np.isnan(errors[1:3]).all()
    np.testing.assert_allclose(errors[[0, 3, 4]], glm(y[kept], lags[kept, 2:]).bse, rtol=1e-5)
    assert np.isnan(nj.wald_test(result, "history").p_value).all()
    assert np.isnan(nj.coefficient_table(result)["p_value"]).tolist() == [0, 1, 1, 0, 0]
    assert np.isnan(nj.band(result, "history", simultaneous=True).upper[0]).tolist() == [1, 1, 0, 0]
    assert np.isnan(nj.delta_method(result, lambda p: p["history"][1:3]).upper[0]).tolist() == [
        1,
        0,
    ]
    ratio = nj.likelihood_ratio_test(result, "history")
    assert ratio.statistic[0] == pytest.approx(2 * (glm(y[kept], lags[kept, 2:]).llf - glm(y).llf))
    assert ratio.degrees_of_freedom[0] == 4


def test_the_one_sided_bound_is_where_no_spike_has_a_chance_of_five_percent(refractory):
    y, result = refractory
    lower, upper = nj.confidence_intervals(result)["history"]
    lags, weights = lagged(y, range(1, 5)), result.params["history"][0]
    rates = np.exp(result.params["intercept"][0] + lags[:, 2:] @ weights[2:])
    bound = optimize.brentq(lambda w: np.exp(-np.exp(w) * rates @ lags[:, 0]) - 0.05, -20, 0)
    assert lower[0, 0] == -np.inf
    assert upper[0, 0] == pytest.approx(bound, abs=1e-3)


@pytest.mark.parametrize("n_bins", [2000, 400_000])
def test_a_silent_reference_level_is_named_and_has_no_error(n_bins):
    counts, x = tuned(n_bins, 20)
    on = (np.arange(n_bins) % 4 > 0).astype(float)
    counts[on == 0, 0] = 0
    with pytest.warns(nj.NeurojaxWarning, match=r"1 of 20 units .* no finite.* intercept, on\."):
        result = fit(nj.Linear("on") + nj.Linear("x"), binned(counts, x=x, on=on))
    errors, expected = flat(result.standard_errors(), "on", "x"), glm(counts[on > 0, 0], x[on > 0])
    assert np.argwhere(np.isnan(errors)).tolist() == [[0, 0], [0, 1]]
    assert errors[0, 2] == pytest.approx(expected.bse[1], rel=1e-4)
    level = nj.delta_method(result, lambda p: p["intercept"] + p["on"])
    assert level.standard_error[0] == pytest.approx(expected.bse[0], rel=1e-3)


def test_a_bernoulli_column_with_a_spike_in_every_bin_is_named():
    counts, x = tuned(n_neurons=1)
    pulse = (np.arange(len(x)) % 50 == 0).astype(float)
    y = np.maximum(counts.clip(0, 1), pulse[:, None])
    result = quietly(
        fit, nj.Linear("pulse") + nj.Linear("x"), binned(y, x=x, pulse=pulse), nj.Bernoulli()
    )
    assert flat(result.unbounded, "pulse", "x").tolist() == [[False, True, False]]
    expected = glm(y[pulse == 0], x[pulse == 0], family=sm.families.Binomial()).bse
    np.testing.assert_allclose(
        flat(result.standard_errors(), "pulse", "x")[0],
        [expected[0], np.nan, expected[1]],
        rtol=1e-4,
    )


def test_collinear_columns_get_no_errors_but_their_sum_does():
    counts, x = tuned()
    z = np.cos(np.arange(len(x)))
    result = quietly(
        fit, nj.Linear("x") + nj.Linear("z"), binned(counts, x=np.c_[x, x, 0 * x], z=z)
    )
    expected, errors = glm(counts[:, 0], x, z), result.standard_errors()
    assert np.isnan(errors["x"]).all()
    np.testing.assert_allclose(flat(errors, "z")[0], expected.bse[[0, 2]], rtol=1e-5)
    total = nj.delta_method(result, lambda p: p["x"][:2].sum())
    assert total.standard_error[0] == pytest.approx(expected.bse[1], rel=1e-5)
    np.testing.assert_allclose(
        [part[0] for part in nj.wald_test(result, "x")[:2]],
        [expected.tvalues[1] ** 2, 1],
        rtol=1e-4,
    )


def test_columns_that_are_collinear_for_one_unit_only():
    counts, x = tuned()
    late = np.arange(len(x)) >= 2000
    observed = np.where(late[:, None] | [False, True, True], counts, np.nan)
    rec = quietly(binned, observed, x=x, late=1.0 * late)
    errors = flat(fit(nj.Linear("late") + nj.Linear("x"), rec).standard_errors(), "late", "x")
    assert np.argwhere(np.isnan(errors)).tolist() == [[0, 0], [0, 1]]
    assert errors[0, 2] == pytest.approx(glm(counts[late, 0], x[late]).bse[1], rel=1e-5)


@pytest.mark.parametrize("family", [nj.Poisson(), nj.NegativeBinomial(), nj.Gaussian()])
@pytest.mark.slow
def test_silent_and_unobserved_units_spoil_no_statistic_of_the_others(family):
    counts, x = tuned(1500)
    terms = nj.Smooth("x", BSpline(5)) + nj.Coupling(Lags(2))

    def statistics(responses):
        result = fit(terms, binned(responses, x=x), family)
        tests = (test(result, "x").statistic for test in (nj.wald_test, nj.likelihood_ratio_test))
        pairs, table = nj.connectivity(result), nj.coefficient_table(result)
        assert np.isnan(pairs.p_value).sum() == len(pairs.p_value)
        assert np.isfinite(table["lower"][table["unit"] == 0][:6]).all()
        return np.column_stack(
            [result.standard_errors()["x"], *tests, result.aic, nj.band(result, "x").lower]
        )

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nj.NeurojaxWarning)
        crowded = statistics(np.column_stack([counts, 0 * x, np.nan * x]))
    np.testing.assert_allclose(crowded[:3], statistics(counts), rtol=0.02)
    assert np.isnan(crowded[4]).all()
    assert np.isnan(crowded[3, :7]).all()


def test_nested_fits_and_the_table_of_fits():
    counts, x = tuned()
    rec = binned(counts, x=x)
    fits = {k: fit(nj.Linear("x") + nj.History(Lags(k)), rec) for k in (1, 4)}
    theirs = [glm(counts[:, 2], x, lagged(counts[:, 2], range(1, k + 1))) for k in fits]
    for test in (
        nj.likelihood_ratio_test(fits[4], fits[1]),
        nj.likelihood_ratio_test(*fits.values()),
    ):
        assert test.p_value[2] == pytest.approx(
            stats.chi2.sf(2 * (theirs[1].llf - theirs[0].llf), 3)
        )
    rows = pd.DataFrame(nj.compare(fits)).query("unit == 2")
    np.testing.assert_allclose(rows[["aic", "bic"]], [[each.aic, each.bic_llf] for each in theirs])
    assert rows.delta_aic.max() == pytest.approx(abs(theirs[0].aic - theirs[1].aic))
    with pytest.raises(ValueError, match="not nested"):
        nj.likelihood_ratio_test(
            fit(nj.History(Lags(4)) + nj.Filter("x", Lags(1), lead=0.5), rec), fits[1]
        )


def test_fits_of_other_signals_are_not_taken_as_nested():
    counts, x = tuned()
    rec = binned(counts, x=x, z=np.cos(np.arange(len(x))) / 100)
    with pytest.raises(ValueError, match="offset 'z'"):
        nj.likelihood_ratio_test(fit(nj.Linear("x") + nj.Offset("z"), rec), fit(None, rec))
    with pytest.warns(nj.NeurojaxWarning, match="smaller model reads 'z'"):
        nj.likelihood_ratio_test(
            fit(nj.Linear("x"), binned(counts, x=np.c_[x, x**2])), fit(nj.Linear("z"), rec)
        )


def test_fits_of_other_bins_are_not_compared():
    counts, x = tuned()
    rec = binned(counts, x=x)
    plain = fit(nj.Linear("x"), rec)
    others = {
        "epochs": fit(nj.Linear("x"), rec.split(0.5)[0]),
        "different bins": nj.fit(nj.GLM(nj.History(Lags(3)), drop_edges=True), rec),
        "different responses": fit(nj.Linear("x"), binned(counts + 1, x=x)),
        "Gaussian": fit(nj.Linear("x"), rec, nj.Gaussian()),
    }
    for message, other in others.items():
        with pytest.raises(ValueError, match=message):
            nj.compare([plain, other])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f.standard_errors(information="fisher"), "observed"),
        (lambda f: f.standard_errors(cluster="block"), "in seconds"),
        (lambda f: f.standard_errors(cluster="trial"), "1 clusters"),
        (lambda f: nj.confidence_intervals(f, 95), "0.95"),
        (lambda f: nj.band(f, "x", 0.05), "0.95"),
        (lambda f: nj.wald_test(f, "y"), "these do"),
        (nj.wald_test, "Name the terms"),
        (nj.connectivity, "Coupling"),
    ],
)
def test_bad_requests_say_what_to_do(call, message):
    counts, x = tuned()
    with pytest.raises((ValueError, KeyError, TypeError), match=message):
        call(fit(nj.Linear("x"), binned(counts, x=x)))


def test_errors_survive_pickling():
    counts, x = tuned()
    result = fit(nj.Smooth("x", BSpline(5)), binned(counts, x=x))
    errors = result.standard_errors()["x"]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).standard_errors()["x"], errors)


def test_some_neurons_posteriors_are_those_of_the_whole():
    counts, x = tuned()
    some, whole = (fit(nj.Linear("x"), binned(counts, x=x)) for _ in range(2))
    errors = whole.standard_errors()["x"]
    for neurons in ([2], [2, 0, 2], [0, 1, 2]):
        found = [posterior.variances[1] ** 0.5 for posterior in some.posteriors(neurons=neurons)]
        np.testing.assert_allclose(found, errors[neurons], rtol=1e-10)
