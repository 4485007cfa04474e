"""Decoding each window on its own, against brute force and closed forms."""

import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import binned, fit, lagged
from scipy import optimize, special, stats
from sklearn.linear_model import LinearRegression

import neurojax as nj
from neurojax import decode
from neurojax.bases import BSpline, CyclicSpline, Indicators, Lags, Polynomial
from neurojax.coding import Code, VonMises, code_of
from neurojax.data.space import Space
from neurojax.decode.grid import Grid

CENTRES, WIDTH = np.linspace(-10, 10, 81), 0.8
GRID = np.linspace(-4, 4, 81)


def dense(x):
    return 40 * jnp.exp(-((x - CENTRES) ** 2) / (2 * WIDTH**2))


def dense_counts(n, seed=0, window=0.1):
    rng = np.random.default_rng(seed)
    rates = 40 * np.exp(-((rng.uniform(-2, 2, (n, 1)) - CENTRES) ** 2) / (2 * WIDTH**2))
    return rng.poisson(rates * window)


def population(n_bins=1200, seed=0):
    """Bernoulli spikes that depend on `x`, and other signals."""
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(0, 1, n_bins), rng.normal(size=n_bins)
    chances = 0.1 + 0.5 * np.exp(-(((x[:, None] - [0.1, 0.5, 0.9]) / 0.3) ** 2))
    signals = {"x": x, "z": z, "side": rng.choice(["left", "right"], n_bins)}
    return 1 * (rng.random(chances.shape) < chances), signals


class Bump(eqx.Module):
    height: jax.Array

    def __call__(self, x):
        return self.height * jnp.sin(3 * x)


class Bent(eqx.Module):
    gain: jax.Array

    def __call__(self, predictor):
        return jax.nn.softplus(self.gain * predictor)


def relative(values):
    return values - values.max(axis=1, keepdims=True)


def log_pmf(model, y, mean):
    family, params = model.model.family, model.params
    if isinstance(family, nj.Gaussian):
        return stats.norm.logpdf(y, mean, np.sqrt(params["variance"]))
    if isinstance(family, nj.Binomial):
        return stats.binom.logpmf(y, family.n, mean / family.n)
    if isinstance(family, nj.NegativeBinomial):
        size = 1 / params["dispersion"]
        return stats.nbinom.logpmf(y, size, size / (size + mean))
    return stats.poisson.logpmf(y, mean)


SMOOTH = nj.Smooth("x", BSpline(5), penalty=None)
PAST = nj.History(Lags(2)) + nj.Coupling(Lags(2), penalty=nj.Ridge(1.0))
slow = pytest.mark.slow
MODELS = [
    pytest.param(SMOOTH, nj.Poisson(), id="tuning"),
    pytest.param(SMOOTH + PAST + nj.Linear("z"), nj.Poisson(), id="coupled"),
    pytest.param(SMOOTH + PAST, nj.Bernoulli(), id="Bernoulli"),
    pytest.param(nj.Filter("x", Lags(3), lead=0.01), nj.Poisson(), id="filter"),
    pytest.param(SMOOTH, nj.Binomial(3), id="binomial", marks=slow),
    pytest.param(SMOOTH + PAST, nj.Gaussian(), id="Gaussian", marks=slow),
    pytest.param(SMOOTH + PAST, nj.Poisson("softplus"), id="softplus", marks=slow),
    pytest.param(SMOOTH, nj.NegativeBinomial(), id="dispersed", marks=slow),
    pytest.param(nj.Smooth("x", BSpline(4), by="side"), nj.Poisson(), id="by", marks=slow),
    pytest.param(nj.History(Lags(2), by="x"), nj.Poisson(), id="gated", marks=slow),
    pytest.param(nj.Smooth(("z", "x"), BSpline(4)), nj.Poisson(), id="joint", marks=slow),
    pytest.param(nj.Custom("x", Bump(jnp.array(0.1))), nj.Poisson(), id="module", marks=slow),
    pytest.param(nj.Linear("x") + nj.Offset("x", name="o"), None, id="offset", marks=slow),
    pytest.param(SMOOTH + PAST, nj.Poisson(Bent(jnp.array(1.0))), id="link", marks=slow),
]


@pytest.mark.filterwarnings("ignore:.*no finite|.*independent|.*depend")
@pytest.mark.parametrize(("terms", "family"), MODELS)
def test_the_likelihood_is_the_models_own_with_the_signal_held(terms, family):
    spikes, signals = population()
    if isinstance(family, nj.NegativeBinomial):
        spikes = spikes * np.random.default_rng(0).integers(0, 8, spikes.shape)

    def parts(**held):
        return binned(spikes, **signals | held).split(0.6025)

    (train, test), grid = parts(), np.linspace(0.05, 0.95, 7)
    model = fit(terms, train, family)
    each = [
        log_pmf(model, test.responses, model.predict(parts(x=np.full(1200, x))[1])) for x in grid
    ]
    expected = np.array(each)[:, :475].reshape(7, 95, -1).sum(axis=2).T  # two bins are left over
    np.testing.assert_allclose(
        decode.log_likelihood(model, test, "x", grid, 0.05), relative(expected), atol=1e-8
    )
    prior = np.arange(1.0, 8)
    result = decode.bayes(model, test, "x", grid, 0.05, prior=prior)
    posterior = special.softmax(expected + np.log(prior), axis=1)
    np.testing.assert_allclose(result.posterior, posterior, atol=1e-9)
    np.testing.assert_allclose(result.mean, posterior @ grid)
    np.testing.assert_array_equal(result.map, grid[posterior.argmax(axis=1)])
    np.testing.assert_allclose(result.deviation**2, posterior @ grid**2 - result.mean**2)


def test_spike_times_in_ragged_epochs_decode_as_their_counts_do():
    rng = np.random.default_rng(1)
    spikes = [np.sort(rng.uniform(0, 30, 900)) for _ in range(3)]
    t, epochs = np.arange(0, 30, 0.01), [(0, 9.03), (9.03, 9.1), (12, 29.5)]
    options = {"dt": 0.01, "epochs": epochs, "observed": {1: [(0, 5.55), (20, 30)]}}
    rec = nj.Recording.from_spikes(spikes, signals={"x": (t, np.sin(t))}, **options)
    grid = np.linspace(-1, 1, 5)
    for terms in (nj.Linear("x"), nj.Linear("x") + nj.History(Lags(70), penalty=nj.Ridge(9.0))):
        model = fit(terms, rec)
        signal, y = rec.signal("x")[:, None, None], rec.responses[..., None]
        means = model.predict(rec)[..., None] * np.exp(model.params["x"][:, None] * (grid - signal))
        each = np.nansum(y * np.log(means) - means, axis=1)
        starts = np.r_[np.arange(0, 804, 100), 910 + np.arange(0, 1651, 100)]
        expected = np.array([each[start : start + 100].sum(axis=0) for start in starts])
        blind = nj.Recording.from_spikes(spikes, **options)
        found = decode.log_likelihood(model, blind, grid=grid, window=1.0)
        np.testing.assert_allclose(found, relative(expected), atol=1e-9)
    result = decode.bayes(model, rec, window=1.0)
    np.testing.assert_allclose(result.times, np.r_[0:9, 12:29] + 0.5)
    np.testing.assert_allclose(
        result.actual, np.sin(result.times) * np.sinc(0.5 / np.pi), atol=0.01
    )
    assert np.isnan(decode.bayes(model, blind, window=1.0).error()).all()


def test_ml_under_dense_gaussian_tuning_is_the_weighted_mean_and_a_prior_shifts_it():
    counts, mean, deviation = dense_counts(200), 1.5, 0.3
    result = decode.bayes(
        dense,
        counts,
        grid=GRID,
        window=0.1,
        prior=lambda x: jax.scipy.stats.norm.pdf(x, mean, deviation),
        refine=True,
    )
    total, weighted = counts.sum(axis=1), counts @ CENTRES
    np.testing.assert_allclose(result.ml, weighted / total, atol=1e-7)
    precision = total / WIDTH**2 + 1 / deviation**2
    shifted = (weighted / WIDTH**2 + mean / deviation**2) / precision
    np.testing.assert_allclose(result.map, shifted, atol=1e-7)
    np.testing.assert_allclose(result.mean, shifted, atol=1e-6)
    np.testing.assert_allclose(result.deviation, precision**-0.5, rtol=1e-6)
    vector = decode.population_vector(dense, counts, grid=CENTRES, window=0.1)
    np.testing.assert_allclose(vector.estimate, weighted / total)


def test_ml_reaches_the_cramer_rao_bound_at_high_counts():
    centres = np.array([-1.5, -0.2, 0.4, 1.9])  # too few for ML to be a weighted mean

    def tuning(x):
        return 5 + 400 * jnp.exp(-((x - centres) ** 2) / 2)

    bumps = 400 * np.exp(-((0.7 - centres) ** 2) / 2)
    information = ((bumps * (0.7 - centres)) ** 2 / (5 + bumps)).sum()
    counts = np.random.default_rng(0).poisson(5 + bumps, (20_000, 4))
    ml = decode.bayes(tuning, counts, grid=GRID, refine=True, keep=False).ml
    assert ml.var() * information == pytest.approx(1, abs=0.05)
    assert ml.mean() == pytest.approx(0.7, abs=0.002)


def test_refinement_finds_scipys_peak_in_two_dimensions_and_stays_in_range():
    rng = np.random.default_rng(0)
    slopes = rng.normal(size=(12, 1)) + 0.4 * rng.normal(size=(12, 2))  # a long, slanted ridge
    counts = rng.poisson(20 * np.exp(rng.uniform(-1.2, 1.2, (25, 2)) @ slopes.T))
    axis = np.linspace(-1, 1, 11)
    result = decode.bayes(
        lambda x: 20 * jnp.exp(slopes @ x), counts, grid=(axis, axis), refine=True
    )

    def peak(y):
        def loss(x):
            mean = 20 * np.exp(slopes @ x)
            return mean.sum() - y @ slopes @ x, (mean - y) @ slopes

        return optimize.minimize(loss, [0, 0], jac=True, bounds=[(-1, 1)] * 2, tol=1e-14).x

    np.testing.assert_allclose(result.ml, list(map(peak, counts)), atol=1e-5)
    assert (abs(result.ml) == 1).any()


@pytest.mark.parametrize("kind", ["matrix", "function"])
def test_correlated_gaussian_noise_counts(kind):
    rng, grid = np.random.default_rng(0), np.linspace(0.5, 2, 9)
    base, slopes = 0.4 + np.diag([0.6, 1.0, 0.3]), np.array([1.0, -2.0, 0.5])
    covariance = base if kind == "matrix" else lambda x: base * x
    code, y = Code(lambda x: slopes * x, covariance=covariance), rng.normal(size=(6, 3))
    scale = (lambda x: 1) if kind == "matrix" else (lambda x: x)
    each = [stats.multivariate_normal.logpdf(y, 2 * slopes * x, 2 * base * scale(x)) for x in grid]
    for responses in (y, nj.Recording.from_bins(y.repeat(4, axis=0) / 4, dt=0.5)):
        found = decode.log_likelihood(code, responses, grid=grid, window=2.0)
        np.testing.assert_allclose(found, relative(np.transpose(each)), atol=1e-10)


def test_an_angle_is_decoded_round_its_circle():
    rng = np.random.default_rng(0)
    angle, preferred = rng.uniform(-180, 180, 300).repeat(10), np.arange(12) * 30
    counts = rng.poisson(0.5 * np.exp(2 * np.cos(np.radians(angle[:, None] - preferred))))
    rec = binned(counts, angle=angle)
    model = fit(nj.Smooth("angle", CyclicSpline(8, 360), penalty=None), rec)
    result = decode.bayes(model, rec, window=0.1, refine=True)
    np.testing.assert_allclose(result.actual, angle[::10])
    assert -180 <= result.grid.min() < result.grid.max() < 180
    turned = np.angle(result.posterior @ np.exp(1j * np.radians(result.grid)), deg=True)
    np.testing.assert_allclose(result.mean, turned)
    linear = decode.optimal_linear(model, rec, window=0.1)
    for each in (result, linear, decode.population_vector(model, rec, window=0.1)):
        assert each.error().max() < 20
        assert -180 <= each.estimate.min() < -170
    assert np.std(
        ((result.mean - result.actual + 180) % 360 - 180) / result.deviation
    ) == pytest.approx(1, abs=0.12)


def test_a_label_is_decoded_trial_by_trial_through_its_time_course():
    rng, sides = np.random.default_rng(0), np.array(["up", "down", "left"] * 30)
    early, late = np.repeat([[1.0, 0.1], [0.1, 1.0]], 10, axis=1)
    rates = {"up": early, "down": late, "left": (early + late) / 2}  # all with the same total
    counts = rng.poisson(np.array([rates[side] for side in sides])[..., None], (90, 20, 4))
    train, test = binned(counts, side=sides).split(2 / 3)
    model = fit(nj.Peristimulus(Indicators(2), by="side"), train)
    result = decode.bayes(model, test)
    assert result.grid.tolist() == ["down", "left", "up"]
    assert result.map.tolist() == result.actual.tolist() == sides[60:].tolist()
    means = np.array(
        [counts[:60][sides[:60] == s].reshape(-1, 2, 10, 4).mean((0, 2)) for s in result.grid]
    )
    each = stats.poisson.logpmf(counts[60:, None], means.repeat(10, axis=1)).sum(axis=(2, 3))
    np.testing.assert_allclose(decode.log_likelihood(model, test), relative(each), atol=0.05)
    assert set(decode.bayes(model, test, grid=["up", "down"]).map) == {"up", "down"}
    assert "100.0% right" in repr(result)
    with pytest.raises(ValueError, match="levels 'down', 'left', 'up'; got 'right'"):
        decode.bayes(model, test, grid=["up", "right"])


def test_a_position_and_a_direction_decode_together():
    rng = np.random.default_rng(0)
    x, heading = rng.uniform(0, 1, 400).repeat(10), rng.choice([-1, 1], 400).repeat(10)
    fields = np.exp(-(((x[:, None] - np.linspace(0, 1, 12)) / 0.2) ** 2))
    rec = binned(rng.poisson(0.05 + 2 * fields * (heading[:, None] == [-1, 1] * 6)), x=x, h=heading)
    model = fit(nj.Smooth("x", BSpline(8), by="h", penalty=nj.Ridge(0.1)), rec)
    result = decode.bayes(model, rec, ("x", "h"), (40, None), 0.1)
    assert result.posterior.shape == (400, 80)
    np.testing.assert_array_equal(result.map[:, 1], heading[::10])
    assert np.median(abs(result.mean[:, 0] - x[::10])) < 0.025


@pytest.fixture(scope="module")
def gappy():
    """Training leaves out the middle. One cell has a field, one is silent, one has one spike."""
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(0, 0.4, 1500), rng.uniform(0.6, 1, 1500)]
    counts = rng.poisson(np.c_[x < 0.2, 0.2 + x, 0 * x, 0 * x])
    counts[7, 3] = 1
    with pytest.warns(nj.NeurojaxWarning):
        return fit(nj.Smooth("x", Indicators(10, (0, 1)), penalty=None), binned(counts, x=x))


def test_an_unvisited_point_never_wins_and_a_zero_rate_gives_no_nan(gappy):
    grid = np.linspace(-0.5, 1.5, 2001)
    counts = np.random.default_rng(1).poisson(0.4, (500, 4)) * (np.arange(500) > 50)[:, None]
    visited = (abs(abs(grid - 0.5) - 0.3) < 0.198) * 1 - (abs(abs(grid - 0.5) - 0.3) > 0.203)
    for decoder in (decode.bayes, decode.smoother):
        result = decoder(gappy, binned(counts), "x", grid, 0.05)
        np.testing.assert_allclose(result.posterior.sum(axis=1), 1)
        assert not result.posterior[:, visited < 0].any()
        assert result.posterior[0, visited > 0].all()  # no holes, though samples are sparse
        assert (abs(abs(np.r_[result.map, result.ml] - 0.5) - 0.3) < 0.204).all()
    anywhere = decode.bayes(gappy, binned(counts), "x", grid, 0.05, prior="flat", refine=True)
    assert anywhere.posterior[0].all()
    assert np.isfinite([anywhere.map, anywhere.mean]).all()
    with pytest.raises(ValueError, match="where training never was"):
        decode.bayes(gappy, binned(counts), "x", grid + 100)


def test_spikes_that_no_point_can_explain_still_decode():
    def tuning(x):
        return 10 * jax.nn.relu(jnp.array([x, -x, 0]))

    result = decode.bayes(tuning, [[3, 0, 2], [9, 1, 0], [0, 0, 0]], grid=GRID, refine=True)
    np.testing.assert_allclose(result.map, [0.3, 0.9, 0], atol=1e-6)
    assert np.isfinite(result.posterior).all()


def test_a_burst_that_makes_history_run_away_spoils_nothing():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 600).repeat(5)
    counts = rng.poisson(np.exp(np.outer(x, np.linspace(-1.5, 1.5, 20))))
    counts[:, 0] = rng.poisson(0.3 * np.exp(rng.normal(size=600).repeat(5) / 2 + x))
    model = fit(nj.Linear("x") + nj.History(Lags(2)), binned(counts, x=x))
    counts[100:150, 0] = np.r_[0, 0, [100] * 48]
    assert model.predict(binned(counts, x=x)).max() > 1e6
    with pytest.warns(nj.NeurojaxWarning, match=r"1 of 20 units \(0\) are left out"):
        assert decode.bayes(model, binned(counts, x=x), window=0.05).error()[21:30].max() < 0.3


def test_a_filter_that_leads_dates_its_estimates_by_the_signal():
    rng = np.random.default_rng(0)
    x = rng.normal(size=800)
    rec = binned(rng.poisson(9 * np.exp(lagged(x, [-3]) * np.linspace(-1, 1, 30))), x=x)
    result = decode.bayes(fit(nj.Filter("x", Lags(1), lead=0.03), rec), rec)
    np.testing.assert_allclose(result.times, rec.times + 0.03)
    np.testing.assert_allclose(result.actual, np.r_[x[3:], [np.nan] * 3])
    assert np.nanmedian(result.error()) < 0.1


def test_losses_and_regions():
    rng = np.random.default_rng(0)
    x = rng.choice(GRID, 4000)
    counts = rng.poisson(np.array(jax.vmap(dense)(x)) * 0.02)
    result = decode.bayes(dense, counts, grid=GRID, window=0.02)
    below = result.posterior.cumsum(axis=1)
    clear = abs(below - 0.5).min(axis=1) > 1e-6  # or two points tie as the median
    medians = GRID[(below >= 0.5).argmax(axis=1)]
    np.testing.assert_array_equal(result.best("absolute")[clear], medians[clear])
    np.testing.assert_allclose(result.best("squared"), result.mean, atol=0.0501)
    tilted = result.best(lambda guess, truth: np.maximum(guess - truth, 9 * (truth - guess)))
    np.testing.assert_array_equal(tilted, GRID[(below >= 0.9).argmax(axis=1)])
    region = result.region(0.9)
    held = (result.posterior * region).sum(axis=1)
    least = np.where(region, result.posterior, 1).min(axis=1)
    assert (held >= 0.9).all()
    assert (held - least * np.isclose(result.posterior, least[:, None]).sum(axis=1) < 0.9).all()
    assert region[np.arange(4000), np.searchsorted(GRID, x)].mean() == pytest.approx(
        held.mean(), abs=0.015
    )
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).posterior, result.posterior)


def test_the_population_vector_is_exact_for_four_rectified_cosines():
    preferred, angles = np.pi / 4 + np.arange(4) * np.pi / 2, np.linspace(0.01, 6.2, 50)
    code = Code(lambda x: 40 * jax.nn.relu(jnp.cos(x - preferred)), period=2 * np.pi)
    responses = 40 * np.cos(angles[:, None] - preferred).clip(0)
    for options in ({}, {"preferred": preferred}):
        found = decode.population_vector(code, responses, **options).estimate
        np.testing.assert_allclose(found, angles, atol=1e-9)


def test_the_population_vector_of_planar_tuning_is_the_velocity():
    units = np.c_[np.cos(turn := np.arange(16) * np.pi / 8), np.sin(turn)]
    velocity, axis = np.random.default_rng(0).uniform(-1, 1, (20, 2)), np.linspace(-1, 1, 9)
    responses = 30 + 10 * velocity @ units.T
    found = decode.population_vector(lambda v: 30 + 10 * units @ v, responses, grid=(axis, axis))
    np.testing.assert_allclose(found.estimate, velocity, atol=1e-9)


def test_the_optimal_linear_estimator_is_least_squares():
    rng, slopes = np.random.default_rng(0), np.array([0.3, -0.2, 0.1, 0.0])
    x = rng.choice(GRID, 100_000).repeat(2)
    counts = rng.poisson(np.exp(np.outer(x, slopes)))
    totals, rec = counts[::2] + counts[1::2], binned(counts, x=x)
    expected = LinearRegression().fit(totals, x[::2]).predict(totals)
    trained = decode.optimal_linear(fit(nj.Linear("x"), rec), rec, window=0.02)
    np.testing.assert_allclose(trained.estimate, expected, atol=0.005)
    derived = decode.optimal_linear(lambda x: 100 * jnp.exp(slopes * x), rec, "x", GRID, 0.02)
    assert np.std(derived.estimate - expected) < 0.02
    np.testing.assert_allclose(derived.error(), abs(derived.estimate - x[::2]))


def test_decoders_are_differentiable_and_batched(x64):
    counts = dense_counts(3)

    def estimates(shift, counts):
        def tuning(x):
            return dense(x - shift)

        options = {"grid": GRID, "window": 0.1}
        result = decode.bayes(tuning, counts, refine=True, **options)
        linear = decode.optimal_linear(tuning, counts, **options).estimate
        return jnp.stack([result.mean, result.ml, linear])

    slopes = jax.jit(jax.jacrev(estimates))(0.2, counts)
    np.testing.assert_allclose(slopes[:2], 1, atol=1e-6)
    steps = jax.jit(jax.vmap(estimates))(jnp.array([0.2001, 0.1999]), np.stack([counts] * 2))
    np.testing.assert_allclose(slopes, (steps[0] - steps[1]) / 2e-4, atol=1e-5)


def test_a_function_is_read_afresh_on_each_call():
    def tuning(x):
        return dense(x - shift)

    found = []
    for shift in (0.0, 1.0):  # noqa: B007
        found.append(decode.bayes(tuning, dense_counts(4), grid=GRID, window=0.1).mean)
    np.testing.assert_allclose(found[1] - found[0], 1, atol=1e-6)


def test_a_fits_code_is_its_tuning_curve():
    spikes, signals = population()
    model = fit(nj.Smooth("x", Polynomial(2)) + nj.Linear("side"), binned(spikes, **signals))
    rates = model.tuning_curve("x", [0.3]).values[:, 0]
    np.testing.assert_allclose(code_of(model, "x", 0.2).mean(0.3), 0.2 * rates, rtol=1e-5)
    within_jit = jax.jit(lambda x: code_of(model, "x").mean(x))(0.3)
    np.testing.assert_allclose(within_jit, rates, rtol=1e-5)
    code, curve = code_of(model, "side"), model.tuning_curve("side")
    np.testing.assert_allclose(code.mean(code.index("right")), curve.values[:, 1], rtol=1e-5)


CODE = Code(dense, 0.1)


@settings(max_examples=15)
@given(st.integers(0, 2**16), st.floats(0.01, 100))
def test_the_posterior_ignores_the_grids_order_and_the_priors_scale(seed, scale):
    rng, counts = np.random.default_rng(seed), dense_counts(8, seed) * 1.0
    order, prior = rng.permutation(81), rng.random(81)
    counts[rng.random(counts.shape) < 0.2] = np.nan
    each = stats.poisson.logpmf(
        counts[:, None], 4 * np.exp(-((GRID[:, None] - CENTRES) ** 2) / 1.28)
    )
    expected = special.softmax(np.nansum(each, axis=2) + np.log(prior), axis=1)
    found = decode.bayes(CODE, counts, grid=GRID[order], prior=scale * prior[order]).posterior
    np.testing.assert_allclose(found, expected[:, order], atol=1e-10)


@pytest.mark.parametrize("shuffled", [False, True])
def test_each_sample_visits_its_nearest_point_round_a_circle_too(shuffled):
    rng = np.random.default_rng(0)
    mesh = np.meshgrid(np.arange(5.0), np.arange(-180, 180, 45.0), indexing="ij")
    points = np.stack(mesh, axis=-1).reshape(-1, 2)[rng.permutation(40) if shuffled else ...]
    samples = rng.uniform([-0.5, -400], [2.5, 400], (500, 2))
    apart = (samples[:, None] - points + 180) % 360 - 180
    expected = np.bincount(((apart / [1, 45]) ** 2).sum(axis=2).argmin(axis=1), minlength=40)
    visits, covered = Grid(Space.of([None, 360]), points, None).visits(np.r_[samples, [[9, 0]]])
    np.testing.assert_array_equal(visits, expected)
    assert covered[expected > 0].all()
    assert not covered[points[:, 0] == 4].any()


def test_a_grid_is_the_same_in_any_form():
    code, counts = Code(lambda x: jnp.exp(jnp.array([x[0], x[1], -x[0]]))), [[1, 2, 0]]
    axes = np.linspace(0, 1, 3), np.linspace(-1, 1, 4)
    mesh = np.meshgrid(*axes, indexing="ij")
    points = np.stack(mesh, axis=-1).reshape(-1, 2)
    expected = special.softmax(points @ [1, 2] - np.exp(points @ [[1, 0, -1], [0, 1, 0]]).sum(1))
    for grid in (axes, list(axes), mesh, np.stack(mesh, axis=-1), points, points.tolist()):
        result = decode.bayes(code, counts, grid=grid)
        np.testing.assert_array_equal(result.grid, points)
        np.testing.assert_allclose(result.posterior[0], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"signal": "y"}, "It reads 'x'"),
        ({"window": 0.015}, "a multiple of dt=0.01"),
        ({"window": 250}, "Give it in seconds"),
        ({"grid": (9, 9, [1, 2])}, "has 1 dimensions"),
        ({"grid": np.zeros((5, 2))}, "has 1 dimensions"),
        ({"grid": [0.1, np.nan]}, "NaN or infinite"),
        ({"grid": 10**9}, "the limit is"),
        ({"grid": 10**6}, "keep=False"),
        ({"grid": 8.0}, "their whole number"),
        ({"prior": {0.5: 1}}, "needs one for each"),
        ({"rec": np.ones((5, 4)), "window": "trial"}, "Give window="),
        ({"rec": np.full((5, 4), 2.5), "window": 1}, "not rates"),
        ({"prior": np.ones(3)}, "each of the 200 grid points"),
        ({"prior": -np.ones(200)}, "it is no log"),
        ({"prior": "uniform"}, '"flat"'),
        ({"prior": np.arange(200), "refine": True}, "density function"),
        ({"rec": np.ones((5, 4))}, "Give window="),
        ({"rec": np.ones((4, 5)), "window": 1}, "5 neurons"),
        ({"rec": binned(np.ones((50, 3)))}, "same units"),
        ({"rec": binned(np.full((50, 4), 0.5))}, "needs counts"),
    ],
)
def test_bad_arguments_are_named(gappy, options, message, monkeypatch):
    monkeypatch.setattr("neurojax.fitting.device._host_memory", lambda: 4 * 2**30)
    with pytest.raises(ValueError, match=message):
        decode.bayes(gappy, **{"rec": gappy.recording} | options)


def test_bad_models_are_named():
    with pytest.raises(TypeError, match=r"jax\.numpy"):
        decode.bayes(lambda x: np.exp(x * CENTRES), dense_counts(2), grid=GRID)
    with pytest.raises(ValueError, match="no range"):
        decode.bayes(dense, dense_counts(2))
    with pytest.raises(TypeError, match="Expected a Fit"):
        decode.bayes(nj.GLM(), dense_counts(2))


COMPASS, SPIKES = VonMises(np.arange(0, 360, 90), 0.5, 3, period=360), np.eye(4)


@pytest.mark.parametrize("prior", [None, jnp.ones_like], ids=["flat", "density"])
def test_a_grid_that_closes_the_circle_counts_its_seam_once(prior):
    closed = np.linspace(0, 360, 9)
    rates = COMPASS(closed[:-1])
    expected = special.softmax(SPIKES @ np.log(rates).T - rates.sum(axis=1), axis=1)
    result = decode.bayes(COMPASS, SPIKES, grid=closed, prior=prior)
    np.testing.assert_allclose(result.posterior, np.c_[expected, np.zeros(4)])
    np.testing.assert_allclose(result.mean[1:], [90, 180, 270])


def test_angles_in_the_wrong_unit_are_refused():
    radians = np.arange(4) * np.pi / 2
    with pytest.raises(ValueError, match="seems to be in degrees"):
        decode.bayes(VonMises(radians, 1, 3), SPIKES, grid=np.arange(0, 360, 10))
    for options in (
        {"grid": radians},
        {"grid": np.linspace(-np.pi, np.pi)},
        {"preferred": radians},
    ):
        with pytest.raises(ValueError, match="one turn in radians"):
            decode.population_vector(COMPASS, SPIKES, **options)


def test_a_prior_goes_by_its_labels_and_its_shape():
    code = Code(lambda x: 1 + 0 * x, levels=["down", "up"])
    for prior in ({"up": 3, "down": 1}, pd.Series({"up": 3, "down": 1}), pd.Series([1, 3])):
        np.testing.assert_allclose(decode.bayes(code, [[1]], prior=prior).posterior, [[0.25, 0.75]])
    with pytest.raises(ValueError, match="Transpose"):
        decode.bayes(jnp.exp, [[1, 1]], grid=([0, 1], [0, 1, 2]), prior=np.ones((3, 2)))


def test_a_square_list_is_of_points():
    counts, signals = population()
    model, points = (
        fit(nj.Linear("x") + nj.Linear("z"), binned(counts, **signals)),
        [[0, 2], [1, 3]],
    )
    result = decode.bayes(model, counts[:1], ("x", "z"), points, 0.01, prior="flat")
    np.testing.assert_array_equal(result.grid, points)


def test_errors_are_of_one_estimate_a_window():
    space = Code(jnp.exp, levels=["a", "b"]).space(1)
    result = decode.Estimate(space, np.arange(3), np.zeros((3, 1)), np.zeros((3, 1)))
    np.testing.assert_array_equal(result.error(["a", "", "b"]), [0, np.nan, 1])
    with pytest.raises(ValueError, match=r"one for each window, \(3,\)"):
        result.error([["a"]] * 3)


@pytest.mark.parametrize(
    ("decoder", "model"),
    [
        (decode.bayes, Code(jnp.sqrt)),
        (decode.bayes, Code(lambda x: x)),
        (decode.bayes, Code(jnp.exp, covariance=0.0)),
        (decode.bayes, Code(lambda x: x * jnp.ones(2), covariance=[[1, 2], [2, 1]])),
        (decode.optimal_linear, Code(jnp.sqrt)),
        (decode.population_vector, Code(jnp.sqrt)),
    ],
)
def test_impossible_models_are_refused(decoder, model):
    with pytest.raises(ValueError, match=r"At the stimulus -1\.0 the model is impossible"):
        decoder(model, np.ones(model.mean(1.0).shape), grid=[-1, 1])


@pytest.mark.slow
def test_jax_grids_lists_of_tracers_and_losses_work_under_jit():
    grid = jnp.arange(0, 360, 90)

    def decoded(p):
        result = decode.bayes(COMPASS, SPIKES, grid=grid, prior=[p, 1, 1, 1])
        return result.posterior, result.best("squared")

    for found, expected in zip(jax.jit(decoded)(0.5), decoded(0.5), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5)
    with pytest.raises(TypeError, match="cannot be traced"):
        jax.jit(lambda grid: decode.bayes(COMPASS, SPIKES, grid=grid).mean)(grid)


@pytest.mark.slow
@pytest.mark.parametrize("period", [None, 360])
def test_a_certain_posterior_has_a_deviation_with_no_slope(period):
    def deviation(gain):
        code = Code(lambda x: gain * COMPASS(x), period=period)
        return decode.bayes(code, 1000 * SPIKES, grid=[0, 90, 180, 270]).deviation.sum()

    assert jax.grad(deviation)(1.0) == 0


@pytest.mark.slow
def test_a_curve_that_soars_between_samples_does_not_swamp_linear_readouts():
    counts, signals = population()
    model = fit(SMOOTH, binned(counts, **signals))
    usual = decode.optimal_linear(model, model.recording, grid=20, window=0.1).estimate
    model.params["x"][0, 2] = 5000
    for decoder in (decode.population_vector, decode.optimal_linear):
        estimate = decoder(model, model.recording, grid=20, window=0.1).estimate
        assert abs(estimate - usual).max() < 1
