"""The pure log-likelihoods, against SciPy and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from neurojax import likelihoods, links

RATES = [
    (links.exp, np.exp),
    (links.softplus, lambda x: np.logaddexp(0, x)),
    (links.Link(jnp.cosh), np.cosh),
]
PROBABILITIES = [
    (links.logit, special.expit),
    (links.probit, special.ndtr),
    (links.cloglog, lambda x: -np.expm1(-np.exp(x))),
]


@pytest.mark.parametrize(("link", "mean"), RATES)
@given(st.floats(-60, 6), st.integers(0, 255))
def test_poisson(link, mean, predictor, count):
    with jax.enable_x64(True):
        found = float(likelihoods.poisson(predictor, np.uint8(count), link))
    assert found == pytest.approx(stats.poisson.logpmf(count, mean(predictor)), rel=1e-9)


@pytest.mark.parametrize(("link", "mean"), PROBABILITIES)
@given(st.floats(-25, 2), st.integers(0, 7))
def test_binomial_and_bernoulli(link, mean, predictor, count):
    with jax.enable_x64(True):
        binomial = float(likelihoods.binomial(predictor, count, 7, link))
        bernoulli = float(likelihoods.bernoulli(predictor, count % 2, link))
    assert binomial == pytest.approx(stats.binom.logpmf(count, 7, mean(predictor)), rel=1e-7)
    assert bernoulli == pytest.approx(stats.bernoulli.logpmf(count % 2, mean(predictor)), rel=1e-7)


@given(st.floats(-9, 9), st.floats(-9, 9), st.floats(0.01, 100))
def test_gaussian(mean, response, variance):
    with jax.enable_x64(True):
        found = float(likelihoods.gaussian(mean, response, variance))
    assert found == pytest.approx(stats.norm.logpdf(response, mean, variance**0.5))


@pytest.mark.parametrize("link", [links.exp, links.softplus, links.logit, links.cloglog])
@pytest.mark.parametrize("predictor", [-40.0, -200.0])
def test_nothing_clips_the_rate_in_float32(link, predictor):
    function = likelihoods.bernoulli if link.log_complement else likelihoods.poisson
    value, slope = jax.value_and_grad(function)(predictor, 1, link)
    assert value.dtype == jnp.float32
    np.testing.assert_allclose([value, slope], [predictor, 1], rtol=1e-5)
    assert jax.hessian(function)(predictor, 1, link) == pytest.approx(0, abs=1e-6)


def test_a_rate_of_zero_with_no_spike_is_certain():
    for predictor in (0.0, -1.0):
        assert jax.value_and_grad(likelihoods.poisson)(predictor, 0, links.rectified) == (0, 0)
    assert likelihoods.poisson(-1.0, 1, links.rectified) == -np.inf


@pytest.mark.parametrize(
    ("function", "variance"),
    [
        (likelihoods.poisson, np.exp),
        (likelihoods.bernoulli, lambda x: special.expit(x) * special.expit(-x)),
        (
            lambda x, y: likelihoods.binomial(x, y, 4),
            lambda x: 4 * special.expit(x) * special.expit(-x),
        ),
        (lambda x, y: likelihoods.gaussian(x, y, 2.0), lambda x: 0 * x + 0.5),
    ],
)
def test_hessians_under_jit_and_vmap_over_neurons_and_trials(x64, function, variance):
    rng = np.random.default_rng(0)
    design, weights, y = (
        rng.normal(size=(5, 30, 2)),
        rng.normal(size=(3, 2)),
        rng.integers(0, 2, (3, 5, 30)),
    )

    def total(w, y):
        return jax.vmap(lambda x, y: function(x @ w, y).sum())(design, y).sum()

    expected = -np.einsum("rtn,rti,rtj->nij", variance(design @ weights.T), design, design)
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.hessian(total)))(weights, y), expected)
