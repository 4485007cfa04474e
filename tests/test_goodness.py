"""The data come from NumPy's samplers, and so owe nothing to `nj.simulate`."""

import numpy as np
import pytest
import statsmodels.api as sm
from oracles import binned, fit, glm, tuned
from scipy import special, stats
from statsmodels.tsa.stattools import acf

import neurojax as nj
from neurojax.bases import Lags

N = 1500  # neurons, for which 3 to 7% is 3.5 standard errors to each side
X = np.convolve(np.random.default_rng(0).standard_normal(1209), np.ones(10) / 10**0.5, "valid")
LINEAR = nj.Linear("x")


def poisson(rng, mean, trial=1200):
    counts = rng.poisson(mean * np.exp(0.4 * X[:, None] - 0.08), (1200, N))
    return nj.GLM(LINEAR), binned(counts.reshape(-1, trial, N), x=X)


def refractory(rng):
    counts = np.zeros((1202, N), int)
    for t, x in enumerate(X):
        counts[t + 2] = rng.poisson(np.exp(-0.7 + 0.4 * x - 2.5 * counts[t + 1] - counts[t]))
    return nj.GLM(LINEAR + nj.History(Lags(2))), binned(counts[2:], x=X)


def bernoulli(rng):
    spikes = rng.random((1200, N)) < special.expit(X)[:, None]
    return nj.GLM(LINEAR, nj.Bernoulli()), binned(spikes, x=X)


def overdispersed(rng):
    counts = rng.poisson(np.exp(0.4 * X[:, None] - 0.7) * rng.gamma(1.5, 1 / 1.5, (1200, N)))
    return nj.GLM(LINEAR, nj.NegativeBinomial()), binned(counts, x=X)


def renewal(rng, slope, trial):
    """Trials are cut from one train, end to end."""
    edges, expected = np.arange(1201) / 100, np.r_[0, np.cumsum(0.25 * np.exp(slope * X))]
    rescaled = np.cumsum(rng.gamma(3, 1 / 3, (N, 500)), axis=1) - 20
    trains = [np.interp(u[(u > 0) & (u < expected[-1])], expected, edges) for u in rescaled]
    epochs = np.c_[edges[:-1:trial], edges[trial::trial]]
    rec = nj.Recording.from_spikes(trains, dt=0.01, epochs=epochs, signals={"x": (edges[:-1], X)})
    return nj.GLM(LINEAR if slope else None, nj.Renewal("gamma")), rec


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda rng: poisson(rng, 0.5), id="0.5 a bin"),
        pytest.param(lambda rng: poisson(rng, 0.2, trial=15), id="trials of three"),
        refractory,
        bernoulli,
        overdispersed,
        pytest.param(lambda rng: renewal(rng, 0, 12), id="renewal, trials of three"),
        pytest.param(
            lambda rng: renewal(rng, 0.4, 1200), id="inhomogeneous renewal", marks=pytest.mark.slow
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*no finite estimate")
def test_true_models_are_rejected_at_the_level(make):
    model, rec = make(np.random.default_rng(1))
    train, test = rec.split(0.7)
    fitted = nj.fit(model, train)
    results = [nj.time_rescaling(fitted, part) for part in (train, test, nj.simulate(fitted))]
    for result in results:
        assert 0.03 < np.mean(result.p_value < 0.05) < 0.07
        assert 0.45 < np.mean(result.p_value < 0.5) < 0.56
    _, values, bound = results[2].autocorrelation(5)
    assert 0.04 < np.mean(np.abs(values) > bound[:, None]) < 0.06


def test_a_poisson_fit_to_refractory_neurons_is_rejected():
    rec = refractory(np.random.default_rng(1))[1]
    assert nj.time_rescaling(fit(LINEAR, rec.split(0.7)[0])).p_value.max() < 0.01


@pytest.fixture(scope="module")
def small():
    counts, x = tuned(rate=2.0)
    return fit(nj.Linear("x"), binned(counts, x=x)), counts, x


def test_the_statistic_and_curves_agree_with_scipy(small):
    result = nj.time_rescaling(small[0], estimated=False)
    curve, quantiles, correlation = result.ks_curve(), result.qq_curve(), result.autocorrelation()
    assert result.n_intervals.tolist() == small[1].sum(axis=0).tolist()
    for i, z in enumerate(result.intervals):
        truth, u = stats.kstest(z, "expon"), stats.expon.cdf(z)
        assert (result.ks[i], result.p_value[i]) == pytest.approx(truth[:2], rel=1e-3)
        np.testing.assert_allclose(curve.values[i], stats.ecdf(u).cdf.evaluate(curve.x))
        reach = curve.upper[i, 100] - curve.x[100]
        assert reach == pytest.approx(stats.kstwo.isf(0.05, len(z)), rel=1e-3)
        np.testing.assert_allclose(
            correlation.values[i], acf(stats.norm.ppf(u), nlags=20)[1:], atol=1e-8
        )
        assert quantiles.values[i] == pytest.approx(
            np.quantile(z, stats.expon.cdf(quantiles.x)), abs=0.03
        )
    assert (
        np.mean((quantiles.lower < quantiles.values) & (quantiles.values < quantiles.upper)) > 0.85
    )


def test_the_allowance_for_a_fitted_rate_is_lillieforss():
    result = nj.time_rescaling(
        nj.fit_intervals(np.random.default_rng(0).random(10_000), "exponential")
    )
    reach = result.ks_curve().upper[0, 0]
    assert 100 * reach == pytest.approx(1.094, abs=0.02)  # Stephens (1974), for the exponential law


def test_the_answer_is_the_same_on_each_call_and_for_a_neuron_alone(small):
    fitted, counts, x = small
    first, again, other = (nj.time_rescaling(fitted, seed=seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first.p_value, again.p_value)
    assert (first.ks != other.ks).all()
    with pytest.warns(nj.NeurojaxWarning, match="silent"):
        alone = nj.time_rescaling(fit(nj.Linear("x"), binned(counts[:, ::-1] * [1, 0, 0], x=x)))
    assert alone.p_value[0] == pytest.approx(first.p_value[2], abs=0.01)
    assert np.isnan([alone.ks[1:], alone.p_value[1:], alone.ks_curve().values[1:, 0]]).all()
    assert np.isnan([alone.qq_curve().upper[1, :20], alone.autocorrelation().values[1]]).all()


def test_times_on_a_coarse_grid_do_not_reject_a_true_renewal_model():
    times = np.cumsum(np.random.default_rng(0).gamma(4, 0.0125, 4000)) // 0.005 * 0.005
    rec = nj.Recording.from_spikes([np.unique(times)], dt=0.001)
    assert rec.resolution == pytest.approx(0.005)
    column = np.diff(rec.spike_times).T
    for fitted in fit(None, rec, nj.Renewal()), nj.fit_intervals(rec), nj.fit_intervals(column):
        assert nj.time_rescaling(fitted).p_value > 0.05


def test_residuals_agree_with_statsmodels(small):
    fitted, counts, x = small
    truth = glm(counts[:, 0], x)
    for kind, name in {
        "point_process": "response",
        "pearson": "pearson",
        "deviance": "deviance",
    }.items():
        times, values = nj.residuals(fitted, kind=kind)
        np.testing.assert_allclose(values[:, 0], getattr(truth, f"resid_{name}"), atol=1e-3)
    times, values = nj.residuals(fitted, window=0.5)
    seen, due = (each.reshape(-1, 50).sum(axis=1) for each in (counts[:, 0], truth.mu))
    np.testing.assert_allclose(values[:, 0], (seen - due) / np.sqrt(due), atol=1e-3)
    np.testing.assert_allclose(times, np.arange(80) / 2 + 0.25)
    for options, message in ({"window": 0.015}, "multiple of dt"), ({"kind": "raw"}, "pearson"):
        with pytest.raises(ValueError, match=message):
            nj.residuals(fitted, **options)


@pytest.mark.parametrize(
    "family", [nj.Poisson(), nj.Binomial(6), nj.NegativeBinomial(), nj.Gaussian()]
)
def test_quantile_residuals_are_normal(family):
    rng, x = np.random.default_rng(2), np.tile(X, 5)
    y = {
        nj.Poisson: rng.poisson(np.exp(x)),
        nj.Binomial: rng.binomial(6, special.expit(x)),
        nj.NegativeBinomial: rng.poisson(np.exp(x) * rng.gamma(2, 0.5, len(x))),
        nj.Gaussian: rng.normal(x, 3),
    }[type(family)]
    fitted = fit(LINEAR, binned(y[:, None], x=x), family)
    assert stats.kstest(nj.residuals(fitted, kind="quantile").values[:, 0], "norm").pvalue > 0.05
    assert nj.residuals(fitted).values.std() == pytest.approx(1, abs=0.03)
    if isinstance(family, nj.Binomial):
        truth = glm(np.c_[y, 6 - y], x, family=sm.families.Binomial())
        deviance = nj.residuals(fitted, kind="deviance").values[:, 0]
        np.testing.assert_allclose(deviance, truth.resid_deviance, atol=1e-3)
    if not family.counts:
        with pytest.raises(ValueError, match=r"no spikes.*quantile"):
            nj.time_rescaling(fitted)


def test_a_renewal_models_residuals_and_implied_density():
    times = np.cumsum(np.random.default_rng(3).gamma(3, 0.01, 2000))
    rec = nj.Recording.from_spikes([times], dt=0.01, epochs=[(0, 50)])
    fitted, times = fit(None, rec, nj.Renewal("gamma")), rec.spike_times[0]
    k, rate = fitted.params["shape"][0], np.exp(fitted.params["intercept"][0]) / 0.01
    law, ends = stats.gamma(k, scale=1 / k / rate), np.arange(1, 51)
    n = np.searchsorted(times, ends)
    hazards = np.r_[0, np.cumsum(law.logsf(np.diff(times)))][n - 1] + law.logsf(ends - times[n - 1])
    values = nj.residuals(fitted, kind="point_process", window=1).values[1:, 0]
    np.testing.assert_allclose(values, np.diff(n + hazards), atol=1e-6)
    pearson = nj.residuals(fitted).values
    assert (pearson.mean(), pearson.std()) == pytest.approx((0, 1), abs=0.03)

    edges, density, observed = nj.interval_density(fitted, bins=np.arange(9) / 100)
    np.testing.assert_allclose(density[0], np.diff(law.cdf(edges)) * 100, atol=0.6)
    np.testing.assert_allclose(
        observed[0], np.histogram(np.diff(times), edges)[0] * 100 / (len(times) - 1)
    )


def test_the_implied_density_of_a_history_model_has_its_dead_time():
    rng, counts = np.random.default_rng(4), np.zeros((40_000, 1), int)
    counts[np.cumsum(2 + rng.geometric(0.25, 6000))] = 1
    with pytest.warns(nj.NeurojaxWarning, match="no finite estimate"):
        fitted = fit(nj.History(Lags(2)), binned(counts[:35_000]), nj.Bernoulli())
    density = nj.interval_density(fitted, bins=np.arange(11) / 100).density[0] / 100
    assert not density[:3].any()
    np.testing.assert_allclose(density, stats.geom.pmf(np.arange(10) - 2, 0.25), atol=0.01)
