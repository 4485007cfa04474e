import jax
import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.stats.proportion import proportion_confint
from statsmodels.stats.rates import confint_poisson
from statsmodels.tools.numdiff import approx_hess

from neurojax import NeurojaxWarning, counts

BOYD_AND_MARTIN = [18, 44, 55, 36, 25, 12, 5, 2, 1]
LIGHT = np.r_[0, np.geomspace(30, 250, 6)]
TABLE = [0.1, 0, 0.6, 0.3]


def test_published_figures():
    assert f"{counts.Binomial(40, 0.55).probability(36):.11e}" == "1.68579807747e-06"
    test = counts.goodness_of_fit(frequencies=BOYD_AND_MARTIN, model=counts.Poisson(2.33))
    expected = [19.26, 44.89, 52.29, 40.61, 23.66, 11.02, 4.28, 1.43, 0.42]
    assert test.expected.round(2).tolist() == expected
    assert round(counts.estimate(frequencies=BOYD_AND_MARTIN).value, 4) == 2.3939


def test_the_binomial_tends_to_the_poisson():
    k, n = np.arange(30), 10.0 ** np.arange(2, 7)[:, None]
    apart = np.abs(counts.Binomial(n, 3 / n).probability(k) - counts.Poisson(3).probability(k))
    scaled = n[:, 0] * apart.sum(axis=1) / 2
    assert (scaled < 3).all()
    assert_allclose(scaled, scaled[-1], rtol=0.03)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (counts.Poisson([0.01, 3, 200]), stats.poisson([0.01, 3, 200])),
        (counts.Binomial([1, 7, 300], [0.2, 0.9, 0.4]), stats.binom([1, 7, 300], [0.2, 0.9, 0.4])),
        (counts.Bernoulli([0.1, 0.4, 0.99]), stats.bernoulli([0.1, 0.4, 0.99])),
        (counts.Tabulated([TABLE] * 3), stats.rv_discrete(values=(range(4), TABLE))),
    ],
)
def test_distributions_are_scipys(ours, theirs):
    k = np.array([-1, 0, 1, 1.5, 2, 3, 7, 8, 60, 130, np.nan])[:, None] * np.ones(3)
    assert_allclose(ours.log_probability(k), theirs.logpmf(k), rtol=1e-11)
    assert_allclose(ours.at_most(k), theirs.cdf(k), rtol=1e-10)
    assert_allclose(ours.at_least(k), theirs.sf(np.ceil(k) - 1), rtol=1e-10)
    moments = ours.mean, ours.variance, ours.skewness, ours.kurtosis, ours.fano
    truths = *theirs.stats(moments="mvsk"), theirs.var() / theirs.mean()
    for found, truth in zip(moments, truths, strict=True):
        assert_allclose(found, truth)


@pytest.mark.slow
@pytest.mark.parametrize(
    "law", [counts.Poisson([0.2, 40]), counts.Binomial(9, [0.1, 0.7]), counts.Tabulated(TABLE)]
)
def test_samples_follow_their_distribution(law):
    drawn = law.sample(jax.random.key(0), (5000, 2))
    assert (counts.goodness_of_fit(drawn, law).p_value > 0.01).all()


def test_certain_counts():
    k = np.arange(3)
    assert counts.Poisson(0).probability(k).tolist() == [1, 0, 0]
    assert counts.Binomial(2, [[0], [1]]).probability(k).tolist() == [[1, 0, 0], [0, 0, 1]]


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_derivatives():
    def total(a):
        binomial, poisson = counts.Binomial(9, a), counts.Poisson(7 * a)
        chances = binomial.probability(4) + binomial.at_least(3) + poisson.at_most(2)
        chances += counts.frequency_of_seeing([0, 10], 6, a).sum()
        release = counts.Quantal(a, 2, 0.1, a / 3).log_density([0, 0.5]).sum()
        return chances + release + counts.Tabulated([a, 1 - a]).skewness

    slope = (total(0.3 + 1e-6) - total(0.3 - 1e-6)) / 2e-6
    assert jax.jit(jax.grad(total))(0.3) == pytest.approx(slope, rel=1e-7)


@given(st.lists(st.integers(0, 6), min_size=1, max_size=30))
def test_estimates_have_the_exact_intervals(seen):
    n, total, table = len(seen), sum(seen), np.bincount(seen)
    truths = {
        "poisson": (total / n, *confint_poisson(total, n, method="exact-c")),
        "binomial": (total / n / 6, *proportion_confint(total, 6 * n, method="beta")),
        "table": (table / n, *proportion_confint(table, n, method="beta")),
    }
    for model, truth in truths.items():
        for data in ({"counts": [*seen, np.nan]}, {"frequencies": table}):
            found = counts.estimate(**data, model=model, n=6 if model == "binomial" else None)
            assert_allclose([found.value, found.lower, found.upper], truth, atol=1e-12)


def test_goodness_of_fit_pools_thin_cells():
    test = counts.goodness_of_fit(frequencies=BOYD_AND_MARTIN, model=counts.Poisson(2.33))
    chances = np.append(stats.poisson.pmf(range(6), 2.33), stats.poisson.sf(5, 2.33))
    assert test.cells.tolist() == [0, 1, 2, 3, 4, 5, 6, 6, 6]
    truth = stats.chisquare([*BOYD_AND_MARTIN[:6], 8], 198 * chances)
    assert_allclose([test.statistic, test.p_value], tuple(truth))
    assert counts.goodness_of_fit([0, 2, 3] * 20 + [1], counts.Tabulated(TABLE)).p_value == 0


def test_a_population_is_its_neurons_alone():
    seen = np.random.default_rng(0).poisson([0, 0.5, 4, 60, 1], (200, 5)).astype(float)
    seen[150:, 2] = seen[:, 4] = np.nan
    fit, dispersion = counts.goodness_of_fit(seen), counts.dispersion_test(seen)
    for i in (1, 2, 3):
        alone = seen[~np.isnan(seen[:, i]), i].astype(int)
        table = {"frequencies": np.bincount(alone)}
        assert_allclose(np.array(fit[3:])[:, i], counts.goodness_of_fit(**table)[3:])
        assert_allclose(np.array(dispersion)[:, i], counts.dispersion_test(**table))
        assert dispersion.fano[i] == pytest.approx(alone.var(ddof=1) / alone.mean())
    assert np.isnan([fit.p_value[[0, 4]], dispersion.p_value[[0, 4]]]).all()


@pytest.mark.parametrize(("mean", "n"), [(0.02, 200), (0.1, 50), (0.3, 100), (2, 10), (20, 30)])
def test_the_dispersion_test_keeps_its_level(mean, n):
    seen = np.random.default_rng(1).poisson(mean, (n, 20_000))
    for alternative in ("two-sided", "greater", "less"):
        rejected = np.mean(counts.dispersion_test(seen, alternative=alternative).p_value < 0.05)
        assert 0.04 * (mean > 10) <= rejected < 0.055


@given(st.lists(st.integers(0, 3), min_size=2, max_size=4).filter(lambda seen: sum(seen) > 1))
def test_the_dispersion_test_is_exact_for_few_spikes(seen):
    n, total = len(seen), sum(seen)
    every = np.indices([total + 1] * n).reshape(n, -1).T
    every = every[every.sum(axis=1) == total]
    chances, beyond = stats.multinomial.pmf(every, total, [1 / n] * n), (every**2).sum(axis=1)
    for alternative, compare in (("greater", np.greater_equal), ("less", np.less_equal)):
        exact = chances[compare(beyond, np.square(seen).sum())].sum()
        assert counts.dispersion_test(seen, alternative=alternative).p_value == pytest.approx(exact)


@pytest.mark.parametrize("frequencies", [[40, 12, 5, 2], [15, 15, 10, 9, 5, 4, 1]])
def test_the_dispersion_test_is_near_the_exact_one(frequencies):
    seen = np.repeat(range(len(frequencies)), frequencies)
    drawn = np.random.default_rng(2).multinomial(seen.sum(), np.ones(59) / 59, 50_000)
    exact = np.mean((drawn**2).sum(axis=1) >= (seen**2).sum())
    assert counts.dispersion_test(seen, alternative="greater").p_value == pytest.approx(exact, 0.05)


@pytest.mark.parametrize(("mean", "n"), [(1, 60), (3, 40), (10, 300)])
@pytest.mark.slow
def test_goodness_of_fit_keeps_its_level(mean, n):
    seen = np.random.default_rng(3).poisson(mean, (n, 8000))
    assert 0.035 < np.mean(counts.goodness_of_fit(seen).p_value < 0.05) < 0.06


def test_both_tests_find_other_distributions():
    rng = np.random.default_rng(4)
    seen = np.column_stack([rng.negative_binomial(3, 0.5, 500), rng.binomial(5, 0.6, 500)])
    assert (counts.goodness_of_fit(seen).p_value < 1e-4).all()
    assert counts.goodness_of_fit(seen[:, 1], "binomial", n=5).p_value > 0.05
    assert counts.dispersion_test(seen, alternative="greater").p_value.round(4).tolist() == [0, 1]
    assert counts.dispersion_test(seen, alternative="less").p_value.round(4).tolist() == [1, 0]


def answers(n, guess=0.0, observers=200):
    chances = guess + (1 - guess) * stats.poisson.sf(n - 1, LIGHT * n / 100)
    return np.random.default_rng(n).binomial(100, chances[:, None], (len(LIGHT), observers))


@pytest.mark.parametrize(
    ("n", "guess", "unit"), [(1, 0, 1), (6, 0, 1e-17), (6, 0.1, 1), (12, 0, 1e9)]
)
def test_seeing_recovers_the_truth(n, guess, unit):
    fit = counts.fit_seeing(LIGHT * unit, answers(n, guess), 100)
    assert np.median(fit.params["n"]) == n
    assert np.mean((fit.n_lower <= n) & (n <= fit.n_upper)) > 0.92
    truths = {"scale": n / 100 / unit, "threshold": stats.gamma.median(n) * 100 * unit / n}
    for name, truth in (truths | {"guess": guess}).items():
        values, errors = (fit.params | {"threshold": fit.threshold})[name], fit.standard_errors()
        assert np.mean(np.abs(values - truth) <= 2 * errors[name]) > 0.9
        assert np.median(errors[name]) <= 0.3 * truth


def test_seeing_has_the_profile_of_a_direct_search():
    seen = answers(6)[:, 0]

    def loss(scale, n):
        return -stats.binom.logpmf(seen, 100, 0.98 * stats.poisson.sf(n - 1, scale * LIGHT)).sum()

    best = [optimize.minimize_scalar(loss, bounds=(n / 300, n / 30), args=n) for n in range(1, 13)]
    flashes = np.repeat(LIGHT, 100), (np.arange(100) < seen[:, None]).ravel()
    for fit in (counts.fit_seeing(*d, lapse=0.02) for d in (flashes, (LIGHT, seen, 100))):
        assert_allclose(fit.profile[:12], [-each.fun for each in best], atol=1e-4)
        chances = 0.98 * stats.poisson.sf(fit.params["n"] - 1, fit.params["scale"] * LIGHT)
        assert_allclose(fit.predict(LIGHT), chances)


def test_seeing_one_quantum_is_a_complementary_log_log_model():
    seen = answers(1)[1:, 0]
    family = sm.families.Binomial(sm.families.links.CLogLog())
    table = np.column_stack([seen, 100 - seen])
    truth = sm.GLM(table, np.ones(6), family, np.log(LIGHT[1:])).fit(method="newton")
    fit = counts.fit_seeing(LIGHT[1:], seen, 100, n=1)
    assert np.log(fit.params["scale"]) == pytest.approx(truth.params[0])
    assert fit.standard_errors()["scale"] / fit.params["scale"] == pytest.approx(truth.bse[0])


def test_observers_who_tell_nothing_spoil_no_other():
    good = answers(6)[:, 0]
    seen = np.column_stack([good, 0 * good, 100 * (LIGHT > 0), 100 * (LIGHT > 80), good * np.nan])
    with pytest.warns(NeurojaxWarning, match="observers 1, 2, 3, 4"):
        fit = counts.fit_seeing(LIGHT, seen, 100)
    assert fit.params["scale"][0] == counts.fit_seeing(LIGHT, good, 100).params["scale"]
    assert np.isnan(fit.params["n"][1:]).all()
    assert fit.n_upper[3] == np.inf
    assert LIGHT[3] < fit.threshold[3] < LIGHT[4]
    assert "threshold_error" in repr(fit)


def amplitudes(content, spread, noise, shape):
    rng = np.random.default_rng(5)
    k = rng.poisson(content, shape)
    return k + np.sqrt(noise**2 + k * spread**2) * rng.normal(size=shape)


def mixture(params, x):
    (size, content, spread, noise), k = params, np.arange(150)[:, None]
    given = stats.norm.pdf(x, k * size, np.sqrt(noise**2 + k * spread**2 + 1e-100))
    if not noise:
        given = np.where(x == 0, k == 0, given)
    return np.log(stats.poisson.pmf(k.ravel(), content) @ given).sum()


@pytest.mark.parametrize(
    ("content", "spread", "noise", "unit"),
    [
        (2.33, 0.2, 0.1, 0.4),
        pytest.param(2.33, 0.2, 0, 4e-4, marks=pytest.mark.slow),
        pytest.param(0.4, 0.2, 0.15, -2e-11, marks=pytest.mark.slow),
        pytest.param(5, 0.08, 0.1, 1e3, marks=pytest.mark.slow),
        pytest.param(12, 0.04, 0.1, -1, marks=pytest.mark.slow),
    ],
)
def test_quantal_release_recovers_the_truth(content, spread, noise, unit):
    x = unit * amplitudes(content, spread, noise, (250, 40))
    fit, truths = counts.fit_quantal(x), (unit, content, spread * abs(unit), noise * abs(unit))
    assert_allclose(fit.params["size"], unit, rtol=0.15)
    assert (fit.log_likelihood() > [mixture(truths, each) for each in x.T]).all()
    for (name, values), truth in zip(fit.params.items(), truths, strict=True):
        assert np.mean(np.abs(values - truth) <= 2 * fit.standard_errors()[name]) >= 0.85
    first = [values[0] for values in fit.params.values()]
    assert fit.log_likelihood()[0] == pytest.approx(mixture(first, x[:, 0]), abs=1e-3)
    assert np.log(fit.density(x[:, 0])[0]).sum() == pytest.approx(mixture(first, x[:, 0]))


@pytest.mark.slow
def test_the_error_of_the_noise_holds_with_few_failures():
    fit = counts.fit_quantal(amplitudes(5, 0.08, 0.1, (250, 100)))
    for name, truth in {"noise": 0.1, "spread": 0.08}.items():
        errors = fit.standard_errors()[name]
        assert np.mean(np.abs(fit.params[name] - truth) <= 2 * errors) > 0.92
        assert np.median(errors) < 1.5 * fit.params[name].std()


@pytest.mark.slow
def test_quantal_errors_are_those_of_the_observed_information():
    x = counts.Quantal(0.4, 2, 0.08, 0.05).sample(jax.random.key(0), 3000)
    fit = counts.fit_quantal(x)
    found = np.array(list(fit.params.values()))
    errors = np.sqrt(np.diag(np.linalg.inv(-approx_hess(found, mixture, args=(x,)))))
    assert_allclose(list(fit.standard_errors().values()), errors, rtol=1e-3)
    assert (np.abs(found - [0.4, 2, 0.08, 0.05]) < 3 * errors).all()
    assert np.abs(optimize.approx_fprime(found, mixture, 1e-8, x) * errors).max() < 1e-3


def test_quantal_release_as_it_is_recorded():
    x = amplitudes(2, 0.15, 0.1, (250, 6))
    x[:, 0], x[:, 1], x[200:, 2] = (x[:, 0] * 10).round() / 10, x[:, 1] * (x[:, 1] > 0.4), np.nan
    x[:, 3], x[:, 4], x[:, 5] = 0, np.nan, amplitudes(0, 0, 1, 250)
    with pytest.warns(NeurojaxWarning, match="Synapses 3, 4, 5 "):
        fit = counts.fit_quantal(x)
    assert_allclose(fit.params["size"], [1, 1, 1, np.nan, np.nan, np.nan], rtol=0.04)
    assert fit.params["size"][2] == pytest.approx(counts.fit_quantal(x[:200, 2]).params["size"])
    assert "content_error" in repr(fit)


@pytest.mark.slow
def test_measured_noise_settles_a_histogram_without_peaks():
    fit = counts.fit_quantal(amplitudes(2, 0.4, 0.5, (250, 30)), noise=0.5)
    assert_allclose(fit.params["noise"], 0.5)
    assert np.median(fit.params["size"]) == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: counts.Binomial(0.5, 10), "n must be whole"),
        (lambda: counts.Bernoulli(55), "fraction"),
        (lambda: counts.Tabulated([0.5, 0.4]), "Divide by their sum"),
        (lambda: counts.estimate([1.5, 2]), "not rates"),
        (lambda: counts.estimate([1], frequencies=[1]), "Give counts"),
        (lambda: counts.estimate([0, 2], "bernoulli"), "exceeds"),
        (lambda: counts.estimate([0, 2], "binomial"), "needs n="),
        (lambda: counts.goodness_of_fit([1, 10**12]), "limit"),
        (lambda: counts.goodness_of_fit([1, 2], counts.Poisson([1, 2])), "neurons"),
        (lambda: counts.fit_seeing([-1, 1], [0, 1]), "logarithm"),
        (lambda: counts.fit_seeing([1, 2], [3, 9]), "flashes="),
        (lambda: counts.fit_seeing([0, 2], [1, 1], guess=0), "blank"),
        (lambda: counts.fit_seeing([1, 2, 3], np.ones((2, 3))), r"\(2, 3\)"),
        (lambda: counts.fit_quantal(np.ones((3, 200))), "10 or more trials"),
        (lambda: counts.fit_quantal(np.arange(50), noise=1000), "their unit"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
