"""Whole fits of every family and link, against statsmodels and closed forms."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from oracles import Softplus, binned, fit, glm, lagged
from scipy import optimize, special

import neurojax as nj
from neurojax.bases import Lags

families, links = sm.families, sm.families.links


def theirs(family, link):
    return family(link, check_link=False)


CASES = {
    "poisson exp": (nj.Poisson(), theirs(families.Poisson, links.Log()), 0),
    "poisson softplus": (nj.Poisson("softplus"), theirs(families.Poisson, Softplus()), 0),
    "poisson identity": (nj.Poisson("identity"), theirs(families.Poisson, links.Identity()), 2),
    "poisson square": (nj.Poisson(jnp.square), theirs(families.Poisson, links.Sqrt()), 2),
    "bernoulli logit": (nj.Bernoulli(), theirs(families.Binomial, links.Logit()), -1),
    "bernoulli probit": (nj.Bernoulli("probit"), theirs(families.Binomial, links.Probit()), -1),
    "bernoulli cloglog": (nj.Bernoulli("cloglog"), theirs(families.Binomial, links.CLogLog()), -1),
    "binomial": (nj.Binomial(6), theirs(families.Binomial, links.Logit()), 0),
    "gaussian identity": (nj.Gaussian(), theirs(families.Gaussian, links.Identity()), 500),
    "gaussian exp": (nj.Gaussian("exp"), theirs(families.Gaussian, links.Log()), 2),
    "gaussian softplus": (nj.Gaussian("softplus"), theirs(families.Gaussian, Softplus()), 3),
}


@pytest.mark.parametrize(("n_bins", "n_neurons"), [(3000, 2), (60_000, 80)], ids=["small", "large"])
@pytest.mark.parametrize("case", CASES)
def test_agrees_with_statsmodels(case, n_bins, n_neurons):
    (ours, reference, level), rng = CASES[case], np.random.default_rng(0)
    x = rng.uniform(-1, 1, (n_bins, 3))
    mean = reference.link.inverse(level + x @ rng.uniform(-0.5, 0.5, (3, n_neurons)))
    if isinstance(ours, nj.Binomial):
        y = rng.binomial(ours.n, mean)
    else:
        y = rng.poisson(mean) if ours.counts else rng.normal(mean, 0.3)
    result = fit(nj.Linear("x") + nj.History(Lags(1)), binned(y, x=x), ours)
    assert set(result.status) == {"converged"}
    for n in (0, n_neurons - 1):
        response = np.c_[y[:, n], ours.n - y[:, n]] if isinstance(ours, nj.Binomial) else y[:, n]
        expected = glm(response, x, lagged(y[:, n], [1]), family=reference)
        best = expected.llf
        if not ours.counts:
            variance = np.mean(expected.resid_response**2)
            best = reference.loglike(response, expected.mu, scale=variance)
            assert result.params["variance"][n] == pytest.approx(variance)
        assert result.log_likelihood()[n] == pytest.approx(best, abs=0.002)
        assert (
            np.abs(result.params["x"][n] - expected.params[1:4]) < 0.05 * expected.bse[1:4]
        ).all()


def test_binomial_with_its_own_n_in_each_bin():
    rng = np.random.default_rng(0)
    x, n = rng.normal(size=200), rng.integers(1, 40, 200)
    y = rng.binomial(n, special.expit(x))
    result = fit(nj.Linear("x"), binned(y, x=x, n=n), nj.Binomial("n"))
    expected = glm(np.c_[y, n - y], x, family=families.Binomial())
    assert result.aic[0] == pytest.approx(expected.aic)
    np.testing.assert_allclose(result.predict()[:, 0], n * expected.mu, rtol=1e-4)


def test_the_linear_poisson_neuron():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 20, 500) * (rng.random(500) < 0.8)
    y = rng.poisson(np.outer(x, [0.01, 3]))
    result = nj.fit(nj.GLM(nj.Linear("x"), nj.Poisson("identity"), intercept=False), binned(y, x=x))
    np.testing.assert_allclose(result.params["x"], y.sum(axis=0) / x.sum(), rtol=1e-6)


@pytest.mark.parametrize("noise", [1, 1e-6, 0])
@pytest.mark.parametrize("scale", [1, 1e6, 1e-6])
def test_the_linear_gaussian_neuron(noise, scale):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 3))
    y = scale * (x @ rng.normal(size=(3, 2)) + noise * rng.normal(size=(500, 2)))
    result = nj.fit(nj.GLM(nj.Linear("x"), nj.Gaussian(), intercept=False), binned(y, x=x))
    assert set(result.status) == {"converged"}
    np.testing.assert_allclose(result.params["x"], np.linalg.lstsq(x, y)[0].T, rtol=1e-8)


def test_identity_link_where_the_rate_reaches_zero():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    y = rng.poisson(np.maximum(0.5 + x, 0))
    result = fit(nj.Linear("x"), binned(y, x=x), nj.Poisson("identity"))

    def loss(w):
        rate = np.maximum(w[0] + w[1] * x, 0)
        return np.sum(rate - special.xlogy(y, rate) + special.gammaln(y + 1))

    best = optimize.minimize(loss, [1, 0.1], method="Nelder-Mead", tol=1e-9).fun
    assert result.status[0] == "converged"
    assert result.log_likelihood()[0] == pytest.approx(-best, abs=0.01)
    assert result.predict().min() == 0


def test_gaussian_ridge_is_on_the_scale_of_the_likelihood():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100)
    y = 2 * x + rng.normal(0, 3, 100)
    model = nj.GLM(nj.Linear("x", penalty=nj.Ridge(5)), nj.Gaussian(), intercept=False)
    best = optimize.minimize_scalar(lambda w: 50 * np.log(np.mean((y - w * x) ** 2)) + 2.5 * w**2)
    assert nj.fit(model, binned(y, x=x)).params["x"][0] == pytest.approx(best.x, abs=1e-4)


@pytest.mark.parametrize(
    ("family", "value", "message"),
    [
        (nj.Poisson(), -1, r"units 1 have negative.*Gaussian\(\)"),
        (nj.Poisson(), 0.5, "units 1 have fractional.*not rates"),
        (nj.Bernoulli(), 2, "units 1 have up to 2.*smaller dt"),
        (nj.Binomial(3), 4, "up to 3.*larger n"),
    ],
)
def test_impossible_responses(family, value, message):
    responses = np.zeros((10, 2))
    responses[4, 1] = value
    with pytest.raises(ValueError, match=message):
        fit(None, binned(responses), family)


def test_two_spike_times_in_a_bernoulli_bin():
    rec = nj.Recording.from_spikes({"a": [0.5], "b": [0.11, 0.12]}, dt=0.1)
    with pytest.raises(ValueError, match="units b have up to 2"):
        fit(None, rec, nj.Bernoulli())


def test_unknown_link():
    with pytest.raises(ValueError, match="'softplus'"):
        nj.Poisson("logit")


def test_a_positive_link_for_responses_whose_mean_is_not():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    y = np.exp(x - 1) + rng.normal(size=2000)
    y -= y.mean() + 0.01
    best = optimize.least_squares(lambda w: y - np.exp(w[0] + w[1] * x), [-1, 1], ftol=1e-14)
    params = fit(nj.Linear("x"), binned(y, x=x), nj.Gaussian("exp")).params
    np.testing.assert_allclose([params["intercept"][0], params["x"][0]], best.x, atol=1e-3)


def test_identity_link_with_an_offset():
    rng = np.random.default_rng(0)
    offset = 5 * rng.normal(size=2000)
    y = rng.poisson(np.maximum(11 + offset, 0) + 1)
    best = optimize.brentq(
        lambda b: np.sum(y / (b + offset) - (b + offset > 0)), 1e-9 - offset[y > 0].min(), 99
    )
    result = fit(nj.Offset("offset"), binned(y, offset=offset), nj.Poisson("identity"))
    assert result.params["intercept"][0] == pytest.approx(best, abs=1e-3)


@pytest.mark.filterwarnings("ignore:.*no finite estimate")
@pytest.mark.parametrize("link", ["softplus", "identity", jnp.square])
def test_a_refractory_neuron_under_other_links(link):
    y = np.tile([1, 0, 0, 1, 0], 100)
    rate = fit(nj.History(Lags(1)), binned(y), nj.Poisson(link)).predict()[:, 0]
    np.testing.assert_allclose(rate[:5], [2 / 3, 0, 2 / 3, 2 / 3, 0], atol=1e-4)


def test_identity_link_with_a_field_that_ends():
    x = np.linspace(0, 1, 150)
    y = np.random.default_rng(0).poisson(5 * np.exp(-(((x - 0.4) / 0.15) ** 2)))
    design, basis = nj.bases.BSpline(6, (0, 1))(x), nj.bases.BSpline(6)
    result = fit(
        nj.Smooth("x", basis, penalty=nj.Ridge(0.01)), binned(y, x=x), nj.Poisson("identity")
    )

    def loss(z):  # the intercept, the weights, and rates that are at least the predictor
        predictor = np.maximum(z[0] + design @ z[1:7], 1e-9)
        return (
            np.sum(z[7:] - y * np.log(predictor) + special.gammaln(y + 1)) + z[1:7] @ z[1:7] / 200
        )

    above = optimize.LinearConstraint(np.c_[-np.ones(150), -design, np.eye(150)], lb=0)
    bounds, options = [(None, None)] * 7 + [(0, None)] * 150, {"maxiter": 500, "ftol": 1e-9}
    start = np.r_[1, np.zeros(6), np.ones(150)]
    best = optimize.minimize(
        loss, start, method="SLSQP", bounds=bounds, constraints=above, options=options
    )
    assert result.bind().objective(result.params)[0] == pytest.approx(best.fun, abs=0.002)


class Exponential(nj.Family):
    link: str = eqx.field(static=True, default="exp")
    named_links = nj.Poisson.named_links
    counts = False

    def log_likelihood(self, predictor, response, attempts=None):
        mean = self.nonlinearity.mean(predictor)
        return -jnp.log(mean) - response / mean

    kernel = log_likelihood


def test_a_real_valued_family_of_your_own_is_never_taken_for_gaussian():
    y = np.random.default_rng(0).exponential(3, (500, 1))
    result = fit(None, binned(y), Exponential())
    assert result.log_likelihood() == pytest.approx(-500 * (np.log(y.mean()) + 1), abs=1e-3)
    for job in (nj.simulate, lambda result: nj.residuals(result, kind="quantile")):
        with pytest.raises(NotImplementedError, match="Exponential's are neither"):
            job(result)


def test_a_likelihood_that_bypasses_its_link_is_refused():
    class Direct(Exponential):
        def log_likelihood(self, predictor, response, attempts=None):
            return -predictor - response * jnp.exp(-predictor)

    with pytest.raises(TypeError, match=r"Direct.log_likelihood must read .* self.nonlinearity"):
        Direct()


def test_a_constant_gaussian_unit_has_no_aic():
    y = np.c_[np.random.default_rng(0).normal(size=500), np.full(500, 2.5)]
    result = fit(None, binned(y), nj.Gaussian())
    expected = 4 + 500 * (np.log(2 * np.pi * y[:, 0].var()) + 1)
    np.testing.assert_allclose(result.aic, [expected, np.nan], atol=1e-3)
    assert np.isnan(result.bic[1])
