"""Gradients through the optimum against finite differences of `fit`, and users' own modules."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracles import binned, fit, glm, tuned
from scipy import stats

import neurojax as nj
from neurojax.bases import BSpline, GaussianBumps, Lags, LogCosine, Matrix, Polynomial

MODELS = {
    "ridge": lambda t: nj.GLM(nj.Coupling(Lags(2), penalty=nj.Ridge(200 * t)) + nj.Linear("x")),
    "roughness": lambda t: nj.GLM(
        nj.Smooth("x", BSpline(6), penalty=nj.Roughness(5 * t)), nj.Gaussian()
    ),
    "lasso": lambda t: nj.GLM(nj.Filter("x", Lags(5), penalty=nj.Lasso(20 * t))),
    "width": lambda t: nj.GLM(
        nj.Smooth("x", GaussianBumps(4, width=t), penalty=nj.Ridge(1.0)), nj.NegativeBinomial()
    ),
    "offset": lambda t: nj.GLM(
        nj.Filter("x", LogCosine(3, span=0.1, offset=t / 4)), nj.Poisson("softplus")
    ),
    "matrix": lambda t: nj.GLM(nj.Filter("x", Matrix((t / 2) ** np.arange(4)))),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_held_out_gradients_match_finite_differences_of_the_fit(name, x64):
    counts, x = tuned(2000)
    train, test = binned(counts * (1 + np.arange(2000)[:, None] % 3), x=x).split(0.5)
    make = MODELS[name]
    result = nj.fit(make(1.0), train)

    def held_out(t):
        problem = make(t).bind(train)
        params = problem.optimum(result.params if name == "lasso" else None)
        return make(t).bind(test, problem.layout).log_likelihood(params).sum()

    value, slope = jax.value_and_grad(held_out)(1.0)
    ends = [nj.fit(make(t), train).log_likelihood(test).sum() for t in (0.99, 1.01)]
    assert value == pytest.approx(result.log_likelihood(test).sum(), abs=1e-3)
    assert slope == pytest.approx((ends[1] - ends[0]) / 0.02, rel=5e-3)


@pytest.mark.parametrize("double", [True, False])
def test_gradients_reach_the_signals(double):
    counts, x = tuned(500)
    change = np.cos(np.arange(500))
    with jax.enable_x64(double):
        problem = nj.GLM(nj.Filter("x", Lags(2))).bind(binned(counts, x=x))
        slope = jax.jit(jax.grad(lambda v: problem.with_signal("x", v).optimum()["x"][0, 0]))(x)
    ends = [
        glm(counts[:, 0], v, np.append(0, v[:-1])).params[1]
        for v in (x - 1e-4 * change, x + 1e-4 * change)
    ]
    assert np.asarray(slope) @ change == pytest.approx(
        (ends[1] - ends[0]) / 2e-4, rel=1e-5 if double else 1e-2
    )


class Bump(eqx.Module):
    centre: jax.Array
    width: jax.Array

    def __call__(self, x):
        return -0.5 * ((x - self.centre) / self.width) ** 2


@pytest.fixture(scope="module")
def fields():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 5000)
    return binned(rng.poisson(np.exp(-0.5 * ((x[:, None] - [30, 55, 70]) / 12) ** 2)), x=x)


@pytest.mark.parametrize("optimizer", [None, optax.adam(0.05)])
def test_a_parametric_term_matches_the_same_model_as_a_polynomial(fields, optimizer):
    start = Bump(jnp.array(50.0), jnp.array(25.0))
    custom = fit(nj.Custom("x", start), fields, optimizer=optimizer)
    quadratic = fit(nj.Smooth("x", Polynomial(2)), fields)
    np.testing.assert_allclose(custom.aic, quadratic.aic, atol=0.01)
    centre = nj.delta_method(quadratic, lambda p: -p["x"][0] / p["x"][1] / 2)
    np.testing.assert_allclose(custom.params["x"].centre, centre.value, atol=0.02)
    for information in ("expected", "observed"):
        errors = custom.standard_errors(information=information)["x"]
        np.testing.assert_allclose(errors.centre, centre.standard_error, rtol=5e-3)
    np.testing.assert_allclose(nj.band(custom, "x").upper, nj.band(quadratic, "x").upper, rtol=0.03)
    assert custom.module("x", 1)(55.0) == pytest.approx(0, abs=0.01)
    assert "x.centre" in nj.coefficient_table(custom)["weight"]


def test_a_network_learns_a_tuning_curve_beside_linear_terms():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (6000, 2))
    drive = np.sin(3 * x[:, :1] * x[:, 1:]) * [1, -1]
    train, test = binned(rng.poisson(np.exp(drive)), a=x[:, 0], b=x[:, 1]).split(0.7)
    network = eqx.nn.MLP(2, "scalar", 8, 1, jax.nn.tanh, key=jax.random.key(0))
    result = fit(nj.Custom(("a", "b"), network, penalty=nj.Ridge(1.0)) + nj.History(Lags(1)), train)
    assert np.corrcoef(np.log(result.predict(test)).ravel(), drive[4200:].ravel())[0, 1] > 0.98
    assert np.isfinite(result.standard_errors()["a_b"].layers[0].weight).all()
    assert (result.degrees_of_freedom < result.n_parameters).all()


class Floored(eqx.Module):
    log_floor: jax.Array

    def __call__(self, predictor):
        return jnp.exp(self.log_floor) + jnp.exp(predictor)


@pytest.mark.slow
def test_a_learned_link_has_the_errors_of_its_autodiff_hessian(x64):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(4000)
    y = rng.poisson([0.5, 2.0] + np.exp(1.5 * x)[:, None])
    result = fit(nj.Linear("x"), binned(y, x=x), nj.Poisson(Floored(jnp.array(0.0))))
    np.testing.assert_allclose(np.exp(result.params["link"].log_floor), [0.5, 2], rtol=0.1)

    def loss(w):
        mean = jnp.exp(w[2]) + jnp.exp(w[0] + w[1] * x)
        return jnp.sum(mean - y[:, 1] * jnp.log(mean))

    weights, errors = (
        np.array(jax.tree.leaves(list(named.values())))[:, 1]
        for named in (result.params, result.standard_errors(information="observed"))
    )
    covariance, slope = np.linalg.inv(jax.hessian(loss)(weights)), jax.grad(loss)(weights)
    assert slope @ covariance @ slope < 1e-3
    np.testing.assert_allclose(errors, np.sqrt(np.diag(covariance)), rtol=1e-6)
    expected = np.exp(weights[2]) + np.exp(weights[0] + weights[1])
    assert result.tuning_curve("x", at=[1.0]).values[1, 0] * 0.01 == pytest.approx(expected)
    np.testing.assert_allclose(
        result.bind().optimum(result.params)["x"], result.params["x"], atol=1e-3
    )


def test_each_neuron_can_start_from_its_own_module(fields):
    start = Bump(jnp.array([30.0, 55, 70]), jnp.array([-10.0, 10, -10]))
    widths = fit(nj.Custom("x", start, per_neuron=True), fields).params["x"].width
    np.testing.assert_allclose(widths, [-12, 12, -12], rtol=0.05)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (Bump(50.0, 25.0), "floating arrays"),
        (Bump(jnp.ones(2), jnp.ones(2)), r"gives shape \(2,\)"),
        (eqx.nn.Linear(3, 1, key=jax.random.key(0)), r"of shape \(\)"),
    ],
)
def test_bad_modules_say_what_to_do(fields, module, message):
    with pytest.raises(ValueError, match=message):
        fit(nj.Custom("x", module), fields)


def test_arrays_that_a_users_jit_closes_over_still_serve_in_float64():
    counts, x = tuned(500)
    fitted = fit(nj.Linear("x") + nj.History(nj.bases.Lags(2)), binned(counts, x=x))
    total = jax.jit(lambda w: fitted.bind().log_likelihood(fitted.params | {"x": w}).sum())
    single = float(total(fitted.params["x"]))
    assert stats.poisson.logpmf(counts, fitted.predict()).sum() == pytest.approx(single, rel=1e-5)
    slopes = np.linspace(0, 1, 3)
    tuning = jax.jit(lambda x: jnp.exp(slopes * x))
    information = nj.coding.fisher_information(tuning, 1.0)
    assert information == pytest.approx(float(slopes**2 @ tuning(1.0)), rel=1e-6)
