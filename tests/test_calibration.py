"""Coverage and rejection rates in seeded simulations. Independent neurons are the repeats."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from oracles import binned, fit

import neurojax as nj
from neurojax.bases import BSpline, Lags, LogCosine, Polynomial
from neurojax.cli.demo import simulate_population

pytestmark = pytest.mark.slow

REPEATS = 1500


def covers(lower, truth, upper):
    return (lower <= truth) & (truth <= upper)


def assert_level(hits, rate):
    assert abs(np.mean(hits) - rate) <= 0.02


@pytest.fixture(scope="module")
def signals():
    rng = np.random.default_rng(0)
    return {"x": rng.uniform(-1, 1, 3000), "noise": rng.standard_normal(3000)}


def field(x):
    return -0.5 - 0.5 * ((x - 0.2) / 0.6) ** 2


@pytest.fixture(scope="module")
def fields(signals):
    rates = np.exp(field(signals["x"]))[:, None]
    return binned(np.random.default_rng(1).poisson(rates, (3000, REPEATS)), **signals)


def test_intervals_bands_and_the_delta_method_cover(fields):
    result = fit(nj.Smooth("x", Polynomial(2)) + nj.Filter("noise", Lags(4)), fields)
    lower, upper = nj.confidence_intervals(result)["x"]
    assert_level(covers(lower, [0.2 / 0.36, -0.5 / 0.36], upper), 0.95)
    shape = nj.delta_method(
        result, lambda p: jnp.array([-p["x"][0] / p["x"][1] / 2, (-2 * p["x"][1]) ** -0.5])
    )
    assert_level(covers(shape.lower, [0.2, 0.6], shape.upper), 0.95)
    for name, truth in ("x", lambda x: np.exp(field(x)) / 0.01), ("noise", np.zeros_like):
        band, whole = nj.band(result, name), nj.band(result, name, simultaneous=True)
        assert_level(covers(band.lower, truth(band.x), band.upper), 0.95)
        assert_level(covers(whole.lower, truth(band.x), whole.upper).all(axis=1), 0.95)


def test_default_smooth_bands_cover_and_its_tests_keep_their_level(fields):
    result = fit(nj.Smooth("x", BSpline(8)) + nj.Smooth("noise", BSpline(8)), fields)
    band = nj.band(result, "x")
    assert_level(covers(band.lower, np.exp(field(band.x)) / 0.01, band.upper), 0.95)
    for test in nj.wald_test, nj.likelihood_ratio_test:
        assert_level(test(result, "noise").p_value < 0.05, 0.05)
    assert (nj.wald_test(result, "x").p_value < 1e-10).all()


@pytest.mark.parametrize("family", [nj.Bernoulli("probit"), nj.Gaussian(), nj.NegativeBinomial()])
def test_each_family_covers_and_keeps_its_level(family, signals):
    rng, drive = np.random.default_rng(2), 0.5 * signals["x"][:800, None] + np.zeros(REPEATS)
    latent = drive + rng.standard_normal(drive.shape)
    overdispersed = rng.negative_binomial(2, 2 / (2 + 3 * np.exp(drive)))
    y = {"Bernoulli": latent > 0, "Gaussian": latent}.get(type(family).__name__, overdispersed)
    rec = binned(1.0 * y, **{name: values[:800] for name, values in signals.items()})
    result = fit(nj.Linear("x") + nj.Filter("noise", Lags(3)), rec, family)
    intervals = nj.confidence_intervals(result)
    for name, truth in {"x": 0.5, "variance": 1, "dispersion": 0.5}.items():
        if name in intervals:
            assert_level(covers(intervals[name].lower, truth, intervals[name].upper), 0.95)
    for test in nj.wald_test, nj.likelihood_ratio_test:
        assert_level(test(result, "noise").p_value < 0.05, 0.05)


def test_sandwich_intervals_cover_where_the_plain_ones_do_not():
    rng = np.random.default_rng(3)
    x = rng.uniform(-1, 1, (100, 2))
    gains = rng.gamma(10, 1 / 10, (100, 1, REPEATS))
    counts = rng.poisson(gains * np.exp(0.4 * x[:, :1, None]), (100, 20, REPEATS))
    result = fit(nj.Linear("x") + nj.Linear("z"), binned(counts, x=x[:, 0], z=x[:, 1]))
    plain, sandwich = (nj.confidence_intervals(result, cluster=c)["x"] for c in (None, "trial"))
    assert covers(plain.lower, 0.4, plain.upper).mean() < 0.85
    assert_level(covers(sandwich.lower, 0.4, sandwich.upper), 0.95)
    assert_level(nj.wald_test(result, "z", cluster="trial").p_value < 0.05, 0.05)


@pytest.mark.parametrize("n_weights", [1, 4])
def test_the_sandwich_test_keeps_its_level_with_a_dozen_spikes(n_weights):
    rng = np.random.default_rng(0)
    x, counts = rng.normal(size=(40, 25, n_weights)), rng.poisson(0.012, (40, 25, REPEATS))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nj.NeurojaxWarning)  # a few have hardly a spike
        result = fit(nj.Linear("x"), binned(counts, x=x))
    table = nj.coefficient_table(result, "x", cluster="trial")
    for p_value in table["p_value"], nj.wald_test(result, "x", cluster="trial").p_value:
        assert 0.02 < np.mean(p_value < 0.05) < 0.06


@pytest.fixture(scope="module")
def independent():
    rates = np.geomspace(0.003, 0.04, 40)
    return nj.Recording.from_bins(np.random.default_rng(4).poisson(rates, (100_000, 40)), dt=0.001)


@pytest.mark.parametrize(
    "penalty", ["auto", nj.Ridge(1.0), nj.Ridge(300.0), nj.GroupLasso(30.0), None]
)
def test_connectivity_keeps_its_level_among_independent_neurons(independent, penalty):
    result = fit(nj.Coupling(LogCosine(3, span=0.05), penalty=penalty), independent)
    found = nj.connectivity(result, independent)
    assert np.array_equal(np.isnan(found.p_value), np.eye(40, dtype=bool))
    assert_level(found.p_value[~np.eye(40, dtype=bool)] < 0.05, 0.05)
    assert found.significant.sum() <= 1
    assert not found.duplicate.any()


def test_default_coupling_costs_independent_neurons_little(independent):
    train, test = independent.split(0.5)
    coupled = fit(nj.Coupling(LogCosine(4, span=0.05)), train)
    assert coupled.score(test).mean() > -0.01


def test_whole_coupling_terms_keep_their_level():
    rng, tails = np.random.default_rng(5), []
    for _ in range(50):
        result = fit(nj.Coupling(Lags(2)), binned(rng.poisson(0.15, (2000, 12))))
        tails.append(
            [test(result, "coupling").p_value for test in (nj.wald_test, nj.likelihood_ratio_test)]
        )
    for each in np.swapaxes(tails, 0, 1):
        assert_level(each < 0.05, 0.05)


def test_connectivity_finds_true_pairs_with_their_signs():
    population = simulate_population(n_neurons=16, seconds=200, n_functions=3, seed=0)
    *others, coupling = population.model.terms
    train, test = population.recording().split(0.5)
    result = fit(sum(others) + nj.Coupling(coupling.basis), train)
    truth = np.sign(population.truth["coupling"].sum(axis=2))
    for found in nj.connectivity(result), nj.connectivity(result, test):
        assert found.significant[truth != 0].mean() > 0.6
        assert (truth[found.significant] == 0).mean() < 0.12
        assert (found.sign == truth)[found.significant & (truth != 0)].all()
        assert len(found.table()["source"]) == found.significant.sum()
    assert not np.allclose(found.p_value, nj.connectivity(result).p_value, equal_nan=True)


@pytest.mark.parametrize("exact", [True, False])
def test_spikes_counted_twice_are_flagged_and_a_synapse_is_not(exact):
    rng = np.random.default_rng(6)
    a, b, c = rng.uniform(0, 100, (3, 1500))
    spikes = [
        a,
        np.append(b, a[:400] + 0.0002),
        np.append(c, a[400:800] + rng.uniform(0.0015, 0.003, 400)),
    ]
    rec = nj.Recording.from_spikes(spikes, dt=0.001, epochs=[(0, 100)])
    found = nj.connectivity(
        fit(nj.Coupling(Lags(4)), rec if exact else nj.Recording.from_bins(rec.responses, dt=0.001))
    )
    assert np.argwhere(found.duplicate).tolist() == [[0, 1], [1, 0]]
    assert not found.significant[1, 0]
    assert found.significant[2, 0]
    assert 0.002 <= found.lag[2, 0] <= 0.003


def test_a_pair_with_no_finite_estimate_is_still_tested():
    counts = np.random.default_rng(7).poisson(0.05, (20_000, 3))
    counts[1:, 1] *= counts[:-1, 0] == 0
    with pytest.warns(nj.NeurojaxWarning, match="no finite estimate"):
        found = nj.connectivity(fit(nj.Coupling(Lags(2), penalty=None), binned(counts)))
    assert np.argwhere(found.significant).tolist() == [[1, 0]]
    assert found.sign[1, 0] == -1


def test_slow_independent_neurons_give_no_false_discoveries():
    counts = np.random.default_rng(8).poisson(np.geomspace(0.0005, 0.005, 60), (60_000, 60))
    rec = nj.Recording.from_bins(counts, dt=0.001)
    found = nj.connectivity(fit(nj.Coupling(LogCosine(3, span=0.05)), rec))
    assert np.sum(found.p_value < 0.001) <= 8  # 3.5 are expected
    assert not found.significant.any()
    assert "0 are excitatory and 0 inhibitory" in repr(found)


def test_very_sparse_data_give_no_tiny_p_values():
    rng = np.random.default_rng(0)
    rec = nj.Recording.from_spikes(list(rng.uniform(0, 60, (20, 12))), dt=0.001, epochs=[(0, 60)])
    result = fit(nj.Coupling(LogCosine(4, span=0.02)), rec)
    for cluster in None, 2.0:
        assert not nj.connectivity(result, cluster=cluster).significant.any()
    result = fit(nj.History(Lags(3), penalty=nj.Ridge()), binned(rng.poisson(0.004, (4000, 1000))))
    assert np.sum(nj.likelihood_ratio_test(result, "history").p_value < 0.001) <= 5
    assert nj.wald_test(result, "history").p_value.min() > 1e-6
