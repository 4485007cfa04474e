"""Tuning curves, Fisher information and the performance of estimates."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import neurojax as nj
from neurojax.coding import (
    Code,
    Cosine,
    Gaussian,
    RectifiedCosine,
    VonMises,
    cramer_rao,
    discriminability,
    estimator_performance,
    fisher_information,
    performance,
)

LINE = np.arange(-20, 20.01, 0.25)
PLANE = np.stack(np.meshgrid(*[np.arange(-12, 12.01, 0.5)] * 2), axis=-1).reshape(-1, 2)
CERCAL = RectifiedCosine(np.arange(4) * 90.0, peak=40, period=360)


def test_curves_are_their_formulas():
    x, preferred = np.linspace(-200, 400, 7)[:, None], np.array([10.0, 170.0])
    cosine = np.cos(np.radians(2 * (x - preferred)))
    apart = np.angle(np.exp(2j * np.radians(x - preferred)), deg=True) / 2
    for curves, rates in [
        (
            Gaussian(preferred, [50, 90], 9, 1),
            1 + 8 * np.exp(-(((x - preferred) / [50, 90]) ** 2) / 2),
        ),
        (Gaussian(preferred, 30, 9, period=180), 9 * np.exp(-((apart / 30) ** 2) / 2)),
        (Cosine(preferred, 8, period=180), 4 + 4 * cosine),
        (RectifiedCosine(preferred, 6, threshold=-0.2, period=180), 5 * (cosine + 0.2).clip(0)),
        (VonMises(preferred, 2, 9, period=180), 9 * np.exp(2 * (cosine - 1))),
    ]:
        assert_allclose(curves(x[:, 0]), rates, atol=1e-12)
    assert_allclose(curves[1](x[0, 0]), rates[0, 1:])
    assert Code(curves).period == 180


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Gaussian([0, 1], 0, 5), "width must be finite and positive"),
        (lambda: Gaussian([0, 1], 1, [5, 5, 5]), "one a neuron"),
        (lambda: VonMises([0, 90, 180], 1, 5), "degrees"),
        (lambda: Cosine([0, 1], 5, period=-1), "period must be"),
        (lambda: RectifiedCosine([0, 1], 5, threshold=1), "under 1"),
        (lambda: fisher_information(Cosine([0.0], 10, 2), [0, 3]), "stimulus 3.0 .* 0 or more"),
        (lambda: fisher_information(CERCAL, [0, np.nan]), "no NaN"),
        (lambda: fisher_information(CERCAL, np.ones((5, 2))), "takes numbers"),
        (lambda: fisher_information(Gaussian(PLANE, 1, 1), np.ones(5)), "vectors of 2"),
        (lambda: fisher_information(lambda x: np.exp(x), 0.0), "use jax.numpy"),
        (lambda: fisher_information(lambda x: jnp.sum(x**2), [1, 2]), "numbers or one vector"),
        (lambda: fisher_information(Code(jnp.exp, levels=("a", "b")), None), "categorical"),
        (lambda: fisher_information(Code(CERCAL, covariance=2 - np.eye(4)), 9), "definite"),
        (lambda: performance(CERCAL, np.mean, 9.0, repeats=10**12), "repeats must be"),
        (lambda: estimator_performance(lambda *a: np.ones((a[2], 3)), np.mean, 1), "first axis"),
    ],
)
def test_bad_input_names_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@settings(max_examples=10)
@given(st.floats(0.7, 2), st.floats(-1, 1))
def test_information_goes_as_one_over_width_on_a_line_and_is_free_of_it_on_a_plane(width, x):
    line = fisher_information(Gaussian(LINE, width, 30), x, window=0.2)
    assert_allclose(line, np.sqrt(2 * np.pi) * 4 * 30 * 0.2 / width, rtol=1e-9)
    plane = fisher_information(Gaussian(PLANE, width, 30), [x, 0.3], window=0.2)
    assert_allclose(plane / (2 * np.pi * 4 * 30 * 0.2), np.eye(2), atol=1e-6)


def test_information_and_its_limits_have_gradients_in_the_width():
    def limits(width):
        curves = Gaussian(LINE, width, 30)
        found = fisher_information(curves, 0.1), cramer_rao(curves, 0.1)
        return jnp.stack([*found, discriminability(curves, 0.1, 2)])

    k = np.sqrt(2 * np.pi) * 4 * 30
    slopes = jax.jit(jax.jacrev(limits))(0.8)
    assert_allclose(slopes, [-k / 0.8**2, 1 / k, -(k**0.5) / 0.8**1.5], rtol=1e-3)


def test_silent_neurons_add_nothing_even_to_gradients():
    at, radian = np.array([0.0, 30.0]), np.pi / 180
    c, s = np.cos(30 * radian), np.sin(30 * radian)
    each = fisher_information(CERCAL, at, by_neuron=True) / (40 * radian**2)
    assert_allclose(each, [[0, s**2 / c], [0, c**2 / s], [0, 0], [0, 0]], atol=1e-12)

    def total(peak):
        return fisher_information(RectifiedCosine(CERCAL.preferred, peak, period=360), at).sum()

    assert_allclose(jax.jit(jax.grad(total))(40.0), each.sum() * radian**2, rtol=1e-5)


@pytest.mark.parametrize(
    ("dispersion", "law"),
    [(0.5, lambda m: stats.nbinom(2, 2 / (2 + m))), (-1 / 9, lambda m: stats.binom(9, m / 9))],
)
def test_information_of_counts_is_the_variance_of_the_score(dispersion, law):
    counts, h = np.arange(300 if dispersion > 0 else 10), 1e-5
    low, here, high = (law(3 * np.exp(x)).logpmf(counts) for x in (0.2 - h, 0.2, 0.2 + h))
    found = fisher_information(Code(lambda x: 3 * jnp.exp(x), dispersion=dispersion), 0.2)
    assert_allclose(found, np.exp(here) @ ((high - low) / 2 / h) ** 2, rtol=1e-7)


@pytest.mark.parametrize("correlation", [0.0, 0.3])
def test_gaussian_information_is_the_curvature_of_the_divergence(correlation):
    curves = Gaussian(np.random.default_rng(0).normal(size=(5, 2)), [[1, 2]], 20, 2)

    def covariance(x, xp=np):
        root = xp.sqrt(curves(x))
        return root * root[:, None] * (correlation + (1 - correlation) * np.eye(5))

    def divergence(a, b):
        change, ratio = curves(a) - curves(b), np.linalg.solve(covariance(b), covariance(a))
        return (
            change @ np.linalg.solve(covariance(b), change)
            + np.trace(ratio)
            - 5
            - np.linalg.slogdet(ratio)[1]
        )

    code = Code(curves, covariance=(lambda x: covariance(x, jnp)) if correlation else curves)
    x, steps = np.array([0.3, -0.2]), 1e-3 * np.array([[1, 0], [0, 1], [1, 1]])
    expected = [divergence(x - step / 2, x + step / 2) ** 0.5 for step in steps]
    assert_allclose(discriminability(code, x, steps), expected, rtol=1e-3)


def test_uniform_correlation_caps_what_pooling_like_neurons_gains():
    for n in (2, 400):
        code = Code(Gaussian(np.zeros(n), 1, 10), covariance=4 * (0.2 + 0.8 * np.eye(n)))
        alone = (10 * np.exp(-0.5)) ** 2 / 4
        gain = fisher_information(code, 1.0) / alone
        assert_allclose(gain, n / (1 + 0.2 * (n - 1)))
    assert 0.99 / 0.2 < gain < 1 / 0.2


def test_one_vector_is_not_read_as_many_numbers_by_a_function_that_broadcasts():
    centres = np.random.default_rng(1).normal(size=(6, 2))

    def tuning(x):
        return jnp.exp(-jnp.sum((x - centres) ** 2, axis=-1) / 2)

    apart = np.array([0.1, 0.5]) - centres
    expected = apart.T * np.exp(-(apart**2).sum(axis=1) / 2) @ apart
    assert_allclose(fisher_information(tuning, [0.1, 0.5]), expected)
    with pytest.raises(ValueError, match="vectors of 2"):
        fisher_information(tuning, 0.1)
    assert fisher_information(lambda x: jnp.exp(x - centres[:2, 0]), [0.1, 0.5]).shape == (2,)


def test_the_bound_with_a_bias_and_where_the_information_is_singular():
    code = Code(lambda x: x, covariance=0.25)
    assert_allclose(cramer_rao(code, [1.0, 2.0], bias=lambda x: -0.1 * x**2), [0.16, 0.09])
    assert_allclose(cramer_rao(code, [1.0, 2.0], bias_slope=-0.5), 0.0625)
    assert cramer_rao(CERCAL, [0.0, 30.0])[0] == np.inf
    blind = Code(lambda x: jnp.stack([x[0] + x[1], 1e-6 * x[2]]), covariance=1.0)
    bound = cramer_rao(blind, np.ones(3))
    assert_allclose(bound, [[np.inf, -np.inf, 0], [-np.inf, np.inf, 0], [0, 0, 1e12]])


def test_a_linear_decoder_has_the_moments_of_theory_in_every_batch():
    noise, gain = np.array([[1.0, 0.6], [0.6, 2.0]]), np.array([[0.8, 0.1], [0.0, 1.0]])
    code, at = Code(lambda x: x, covariance=noise), np.random.default_rng(0).normal(size=(301, 2))
    found = performance(code, lambda r: r @ gain.T, at, repeats=500)
    bias, variance = at @ gain.T - at, gain @ noise @ gain.T
    for z in (
        (found.bias - bias) / found.bias_error,
        (found.variance - variance) / found.variance_error,
        (found.mse - (bias**2).sum(axis=1) - np.trace(variance)) / found.mse_error,
    ):
        assert abs(z.mean()) < 0.25
        assert 0.88 < z.std() < 1.12


def test_errors_wrap_round_and_failures_are_counted():
    def vector(r):
        angle = np.degrees(np.arctan2(r[:, 1] - r[:, 3], r[:, 0] - r[:, 2])) % 360
        return np.where(r.any(axis=1), angle, np.nan)

    found, again = (performance(CERCAL, vector, [355, 85], repeats=9000) for _ in range(2))
    assert_array_equal(found.mse, again.mse)
    assert_allclose(found.mse[0], found.mse[1], rtol=0.1)
    assert found.mse[0] < 10
    with pytest.warns(nj.NeurojaxWarning, match="failures"):
        brief = performance(CERCAL, vector, [0, 90], window=0.025, repeats=9000)
    assert_allclose(brief.failures / 9000, np.exp(-1), atol=0.02)


def test_simulated_counts_have_their_dispersion():
    code = Code(lambda x: x + np.zeros(3), dispersion=[0.5, 0, -0.1])
    for neuron, variance in enumerate([12, 4, 2.4]):
        found = performance(code, lambda r, n=neuron: r[:, n], 4.0, repeats=20_000)
        assert abs(found.bias) < 3.5 * found.bias_error
        assert abs(found.variance - variance) < 3.5 * found.variance_error


def test_the_mse_of_categories_is_the_error_rate():
    code = Code(lambda x: 2 + 4 * x, levels=("left", "right"))
    found = performance(code, lambda r: np.where(r[:, 0] > 3, "right", "left"))
    expected = stats.poisson.sf(3, 2), stats.poisson.cdf(3, 6)
    assert (abs(found.mse - expected) < 3 * found.mse_error).all()


@pytest.mark.parametrize("ddof", [0, 1])
def test_the_sample_variance_with_n_or_n_less_one(ddof):
    truth, shrink = np.array([1.0, 4.0]), 5 / (6 - ddof)
    found = estimator_performance(
        lambda rng, v, n: rng.normal(0, v**0.5, (n, 6)),
        lambda x: x.var(axis=1, ddof=ddof),
        truth,
        repeats=200_000,
    )
    assert (abs(found.bias - (shrink - 1) * truth) < 3 * found.bias_error).all()
    assert_allclose(found.variance, 2 * (shrink * truth) ** 2 / 5, rtol=0.02)


@pytest.mark.slow
def test_a_fit_has_the_limits_of_its_weights():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2))
    counts = rng.poisson(np.exp(x @ rng.normal(0, 0.4, (2, 4))) * [1, 1, 1, 0])
    with pytest.warns(nj.NeurojaxWarning, match="silent"):
        fit = nj.fit(
            nj.GLM(nj.Linear("x")), nj.Recording.from_bins(counts, dt=0.1, signals={"x": x})
        )
    weights, at = fit.params["x"][:3], np.array([0.5, -1])
    means = 2 * np.exp(fit.params["intercept"][:3] + weights @ at)
    bound = np.linalg.inv(weights.T * means @ weights)
    assert_allclose(cramer_rao(fit, at, signal="x", window=0.2), bound, rtol=1e-6)
    found = performance(fit, lambda r: r[:, :2], at, signal="x", window=0.2)
    assert (abs(found.bias - means[:2] + at) < 3 * found.bias_error).all()
    similar = nj.coding.tuning_correlation(fit, x[:50], signal="x")
    assert_allclose(similar[:3, :3], np.corrcoef(np.exp(weights @ x[:50].T)), atol=1e-9)
    assert np.isnan(similar[3]).all()
    assert nj.coding.mutual_information(fit, x[:50], signal="x").bits[3] < 1e-12
