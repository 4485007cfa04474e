import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import neurojax as nj
from neurojax.core import sampling

pytestmark = pytest.mark.usefixtures("x64")

PAIRS = [
    (nj.laws.Exponential(25.0), stats.expon(scale=0.04)),
    *((nj.laws.Gamma(k, 0.04 / k), stats.gamma(k, scale=0.04 / k)) for k in (0.05, 2.5, 900.0)),
    *(
        (nj.laws.InverseGaussian(0.04, s), stats.invgauss(0.04 / s, scale=s))
        for s in (0.001, 0.05, 4.0)
    ),
    *((nj.laws.LogNormal(s, 0.03), stats.lognorm(s, scale=0.03)) for s in (0.05, 0.8, 3.0)),
]
TYPICAL = [PAIRS[i] for i in (0, 2, 5, 8)]


@jax.jit
def logs(law, x):
    return law.log_density(x), law.log_survival(x), law.log_hazard(x)


@pytest.mark.parametrize(("law", "truth"), PAIRS)
def test_laws_agree_with_scipy_in_both_tails(law, truth):
    x = np.r_[np.geomspace(1e-8, 1e3, 300), truth.rvs(30, random_state=0)]
    density, survival, hazard = map(np.asarray, logs(law, x))
    known = truth.logsf(x) > -600
    np.testing.assert_allclose(density, truth.logpdf(x), rtol=1e-10, atol=1e-10)
    np.testing.assert_allclose(survival[known], truth.logsf(x[known]), rtol=1e-9, atol=1e-10)
    np.testing.assert_allclose(hazard[known], (density - survival)[known], rtol=1e-9, atol=1e-9)
    assert np.isfinite(survival + hazard).all()
    assert law.cv == pytest.approx(truth.std() / truth.mean())


def test_gamma_survival_beyond_scipys_range():
    x = np.array([1e3, 1e5, 1e8])  # at a shape of 3 it is exp(-x) (1 + x + x² / 2)
    _, survival, hazard = logs(nj.laws.Gamma(3.0, 1.0), x)
    np.testing.assert_allclose(survival, np.log(1 + x + x**2 / 2) - x, rtol=1e-13)
    np.testing.assert_allclose(np.exp(hazard), x**2 / 2 / (1 + x + x**2 / 2), rtol=1e-11)


@pytest.mark.parametrize(("law", "truth"), TYPICAL)
def test_the_ends_and_a_silent_window(law, truth):
    assert np.exp(logs(law, np.array([-1, 0, np.inf]))[1]).tolist() == [1, 1, 0]
    x = np.array([0.001, 0.03, 0.3])
    silence = [integrate.quad(truth.sf, at, 50, points=[0.5], epsabs=0)[0] for at in x]
    ours = jax.jit(type(law).log_open)(law, x, False)
    np.testing.assert_allclose(ours, np.log(silence / truth.mean()), atol=1e-7)


@pytest.mark.parametrize("kind", [nj.laws.Gamma, nj.laws.InverseGaussian, nj.laws.LogNormal])
def test_second_derivatives_far_into_the_tails(kind):
    def survival(logs):
        return kind.of(*jax.numpy.exp(logs[:2])).log_survival(jax.numpy.exp(logs[2]))

    points = np.log([[1, 2.5, x] for x in (1e-5, 0.3, 1.0, 3, 110, 1e4)]).astype(np.float32)
    hessian, values = jax.jit(jax.vmap(jax.hessian(survival))), jax.jit(jax.vmap(survival))
    single = hessian(points)
    assert single.dtype == np.float32
    for i, j in (0, 0), (1, 1), (1, 2):
        a, b = 1e-3 * np.eye(3)[[i, j]]
        corners = sum(s * t * values(points + s * a + t * b) for s in (-1, 1) for t in (-1, 1))
        np.testing.assert_allclose(single[:, i, j], corners / 4e-6, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize(("law", "truth"), TYPICAL)
def test_samplers(law, truth):
    draw = jax.jit(lambda key: (law.sample(key, 20_000), law.sample_wait(key, 20_000)))
    intervals, waits = draw(jax.random.key(0))
    grid = np.linspace(0, 3, 100_001)
    waiting = integrate.cumulative_trapezoid(truth.sf(grid), grid, initial=0) / truth.mean()
    assert stats.kstest(intervals, truth.cdf).pvalue > 0.01
    assert stats.kstest(waits, lambda x: np.interp(x, grid, waiting)).pvalue > 0.01


quantiles = jax.jit(sampling.counts)


@given(st.floats(-8, 9), st.floats(0.01, 5), st.integers(1, 3000), st.floats(-8, 8))
def test_counts_are_scipys_quantiles(log_mean, dispersion, n, log_odds):
    u, mean, p = (np.arange(50) + 0.31) / 50, np.exp(log_mean), special.expit(log_odds)
    spread = stats.nbinom(1 / dispersion, 1 / (1 + dispersion * mean))
    with jax.enable_x64(True):
        np.testing.assert_array_equal(quantiles(u, mean), stats.poisson.ppf(u, mean))
        np.testing.assert_array_equal(quantiles(u, mean, dispersion), spread.ppf(u))
        np.testing.assert_array_equal(quantiles(u, n * p, -1 / n), stats.binom.ppf(u, n, p))
        assert (quantiles(u, float(n), -1 / n) == n).all()
