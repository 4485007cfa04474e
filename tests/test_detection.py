import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sklearn import metrics

import neurojax as nj
from neurojax import detection
from neurojax.coding.code import Code

STAKES = {"prior": 0.3, "miss": 2.0, "false_alarm": 3.0}
RATIO = 0.7 * 3 / (0.3 * 2)
tied = st.lists(st.integers(-3, 6), min_size=1, max_size=25).map(np.array)


def loss_of(threshold, above, present, absent):
    hit, false = (np.mean((each >= threshold) == above) for each in (present, absent))
    return 0.6 * (1 - hit) + 2.1 * false


def test_subthalamic(data):
    study = data.case_study("subthalamic")
    counts = study["train"][:, study["t"] < 0].sum(axis=1)
    left, right = (counts[study["direction"] == side] for side in (0, 1))
    assert detection.d_prime(left, right).value == pytest.approx(4.0308, abs=5e-5)
    area = detection.roc_area(left, right)
    assert area.value == area.upper == 1
    assert 0.85 < area.lower < 0.99


@given(tied, tied)
def test_roc_is_scikit_learns(present, absent):
    truth = np.r_[np.ones_like(present), np.zeros_like(absent)], np.r_[present, absent]
    curve = metrics.roc_curve(*truth, drop_intermediate=False)
    assert_allclose(detection.roc_curve(present, absent), curve)
    area = detection.roc_area(present, absent).value
    assert area == pytest.approx(metrics.roc_auc_score(*truth), abs=1e-14)


@given(tied, tied)
def test_no_threshold_does_better_on_the_samples(present, absent):
    rule = detection.best_threshold(present, absent, **STAKES)
    others = [loss_of(t, above, present, absent) for t in range(-3, 8) for above in (False, True)]
    assert rule.loss == pytest.approx(min(others))
    assert rule.loss == pytest.approx(loss_of(rule.threshold, rule.above, present, absent))
    assert rule.loss == pytest.approx(0.6 * (1 - rule.hit) + 2.1 * rule.false_alarm)


def test_a_population_with_missing_trials_is_its_neurons_alone(monkeypatch):
    monkeypatch.setattr(detection.roc, "_BLOCK", 200)
    rng = np.random.default_rng(0)
    both = [
        rng.poisson(np.geomspace(0.2, 50, 8) * k, (n, 8)) * 1.0 for k, n in ((1.3, 40), (1, 25))
    ]
    for each in both:
        each[rng.random(each.shape) < 0.2] = np.nan
    both[0][:, 0] = both[1][:, 1] = both[0][:, 7] = both[1][:, 7] = np.nan
    priors, curves = np.linspace(0.2, 0.8, 8), detection.roc_curve(*both)
    rules = detection.best_threshold(*both, prior=priors)
    for i in range(2, 7):
        alone = [each[~np.isnan(each[:, i]), i] for each in both]
        for function in (detection.d_prime, detection.roc_area, detection.rates):
            assert_allclose(np.array(function(*both))[:, i], function(*alone))
        for batch, own in zip(curves, detection.roc_curve(*alone), strict=True):
            assert_allclose(batch[i], np.pad(own, (0, len(batch[i]) - len(own)), "edge"))
        assert rules.threshold[i] == detection.best_threshold(*alone, prior=priors[i]).threshold
    for values in (detection.d_prime(*both), detection.roc_area(*both), [rules.threshold]):
        assert np.isnan(np.array(values)[:, [0, 1, 7]]).all()


def test_the_area_has_delongs_error():
    rng = np.random.default_rng(1)
    present, absent = rng.poisson(4, 30), rng.poisson(3, 17)
    wins = (np.sign(present[:, None] - absent) + 1) / 2
    variance = wins.mean(axis=1).var(ddof=1) / 30 + wins.mean(axis=0).var(ddof=1) / 17
    assert detection.roc_area(present, absent).standard_error == pytest.approx(variance**0.5)


@pytest.mark.parametrize(
    ("present", "absent", "m", "n"),
    [
        (stats.norm(1, 1), stats.norm(0, 1), 25, 25),
        (stats.norm(3, 1), stats.norm(0, 1), 25, 25),
        (stats.norm(2, 2.5), stats.norm(0, 1), 30, 100),
        (stats.poisson(0.5), stats.poisson(0.2), 50, 50),
    ],
)
def test_intervals_cover(present, absent, m, n):
    rng = np.random.default_rng(2)
    both = present.rvs((m, 4000), rng), absent.rvs((n, 4000), rng)
    d = (present.mean() - absent.mean()) / np.sqrt((present.var() + absent.var()) / 2)
    area = stats.norm.cdf(d / np.sqrt(2))
    if hasattr(present, "pmf"):
        difference = stats.skellam(present.mean(), absent.mean())
        area = difference.sf(0) + difference.pmf(0) / 2
    for function, truth in ((detection.d_prime, d), (detection.roc_area, area)):
        found = function(*both)
        assert 0.93 < np.mean((found.lower <= truth) & (truth <= found.upper)) < 0.995


def test_responses_that_never_vary():
    present, absent = np.tile([0.0, 0.1, 0.3], (7, 1)), np.tile([0.0, 0.1, 0.1], (9, 1))
    assert detection.d_prime(present, absent).value.tolist() == [0, 0, np.inf]
    area = detection.roc_area(present, absent)
    assert area.value.tolist() == [0.5, 0.5, 1]
    assert (area.lower < area.value - 0.1).all()


def test_yes_no():
    found = detection.yes_no(stats.norm.sf(0.9, 1.5), stats.norm.sf(0.9))
    assert_allclose([found.d_prime.value, found.criterion.value], [1.5, 0.9 - 0.75])
    assert found.likelihood_ratio == pytest.approx(stats.norm.pdf(0.9, 1.5) / stats.norm.pdf(0.9))
    perfect = detection.yes_no(*detection.rates([True] * 20, [False] * 50))
    assert perfect.d_prime.value == pytest.approx(stats.norm.isf([1 / 40, 1 / 100]).sum())
    assert detection.yes_no(1, 0.2).d_prime.value == np.inf
    rng = np.random.default_rng(3)
    many = detection.yes_no(*(rng.binomial(400, p, 5000) / 400 for p in (0.8, 0.1)), 400)
    for each in many[:2]:
        assert each.standard_error.mean() == pytest.approx(each.value.std(), rel=0.04)


@given(st.floats(-4, 4), st.floats(0.3, 3), st.sampled_from([1e-6, 1, 1e6]))
def test_gaussian_threshold_is_where_the_ratio_is_that_of_prior_times_loss(mean, spread, unit):
    rule = detection.gaussian_threshold((mean * unit, spread * unit), (0, unit), **STAKES)
    present, absent, at = stats.norm(mean, spread), stats.norm(), rule.crossings / unit
    at = at[np.abs(at) < 100]
    assert_allclose(present.logpdf(at) - absent.logpdf(at), np.log(RATIO), rtol=1e-9)
    assert np.isinf(rule.threshold) or rule.threshold in rule.crossings
    x = np.linspace(-25, 25, 20001)
    upward = 0.6 * present.cdf(x) + 2.1 * absent.sf(x)
    assert rule.loss == pytest.approx(np.minimum(upward, 2.7 - upward).min(), abs=1e-5)
    ideal = integrate.trapezoid(np.minimum(0.6 * present.pdf(x), 2.1 * absent.pdf(x)), x)
    assert rule.ideal_loss == pytest.approx(ideal, abs=1e-5)


def test_poisson_threshold():
    high, low = np.array([[8, 2, 3, 3, 0, 0.2, 400], [3, 7, 0, 3, 2, 0.1, 380]])
    rule, k = detection.poisson_threshold(high, low, **STAKES), np.arange(700)[:, None]
    upward = 0.6 * stats.poisson.cdf(k - 1, high) + 2.1 * stats.poisson.sf(k - 1, low)
    assert_allclose(rule.loss, np.minimum(upward, 2.7 - upward).min(axis=0), atol=1e-12)
    yes = (k >= rule.threshold) == rule.above
    assert_allclose(rule.hit, (yes * stats.poisson.pmf(k, high)).sum(axis=0), atol=1e-11)
    assert (8 / 3) ** rule.threshold[0] * np.exp(3 - 8) == pytest.approx(RATIO, rel=1e-12)
    assert detection.best_ratio(**STAKES) == pytest.approx(RATIO)
    tables = (stats.poisson(mean[:, None]).logpmf for mean in (high, low))
    general = detection.density_threshold(*tables, k.ravel(), discrete=True, **STAKES)
    assert_allclose(general.loss, rule.loss, atol=1e-11)
    assert ((k >= general.threshold) == general.above).tolist() == yes.tolist()


def test_an_unknown_mean_gives_no_rule():
    for rule in (
        detection.poisson_threshold(np.nan, 1),
        detection.gaussian_threshold((np.nan, 1), (0, 1)),
    ):
        assert np.isnan([rule.threshold, rule.hit, rule.loss, rule.ideal_loss]).all()


@pytest.mark.slow
def test_any_density_and_large_samples_give_the_same_threshold():
    present, absent = stats.gamma(np.array([[6], [2]])), nj.laws.Gamma(3.0, 1.2)
    rule = detection.density_threshold(
        present.logpdf, absent.log_density, np.linspace(0, 50, 5001), **STAKES
    )
    at, absent = rule.threshold[:, None], stats.gamma(3, scale=1.2)
    assert_allclose(present.pdf(at) / absent.pdf(at), RATIO, rtol=1e-10)
    assert rule.above.tolist() == [True, False]
    assert_allclose(rule.hit, [present.sf(at)[0, 0], present.cdf(at)[1, 0]], atol=2e-5)
    rng = np.random.default_rng(4)
    drawn = present.rvs((2, 200_000), rng).T, absent.rvs((200_000, 2), rng)
    assert_allclose(detection.best_threshold(*drawn, **STAKES).threshold, at[:, 0], rtol=0.05)


def tuning(x):
    return 30 * jnp.exp(-((x - jnp.arange(4.0)) ** 2) / 2)


def test_likelihood_ratio_test_of_a_tuning_function():
    means = [0.2 * 30 * np.exp(-((x - np.arange(4)) ** 2) / 2) for x in (1.5, 1.0)]
    counts = np.random.default_rng(5).poisson(means[0], (200, 4))
    test = detection.likelihood_ratio_test(tuning, counts, 1.5, 1.0, window=0.2, **STAKES)
    ratio = np.divide(*(stats.poisson.pmf(counts, mean).prod(axis=1) for mean in means))
    assert_allclose(np.exp(test.log_ratio), ratio, rtol=1e-11)
    assert test.yes.tolist() == (ratio > RATIO).tolist()
    assert_allclose(test.probability, 0.3 * ratio / (0.3 * ratio + 0.7))
    for responses, message in ((counts.T, "4 neurons"), (counts + 0.5, "not rates")):
        with pytest.raises(ValueError, match=message):
            detection.likelihood_ratio_test(tuning, responses, 1.5, 1.0)


@pytest.mark.slow
def test_likelihood_ratio_test_of_a_fit():
    side = np.resize(["left", "right"], 400)
    counts = np.random.default_rng(6).poisson(np.where(side[:, None] == "left", [2, 1], [1, 3]))
    rec = nj.Recording.from_bins(counts, dt=0.1, signals={"side": side})
    fit = nj.fit(nj.GLM(nj.Linear("side")), rec)
    test = detection.likelihood_ratio_test(fit, counts, "left", "right", signal="side", window=0.1)
    logs = [stats.poisson.logpmf(counts, counts[i::2].mean(axis=0)).sum(axis=1) for i in (0, 1)]
    assert_allclose(test.log_ratio, logs[0] - logs[1], atol=5e-3)


@pytest.mark.slow
def test_the_ideal_observer_of_correlated_gaussians_has_their_mahalanobis_distance():
    covariance, slopes = np.array([[1, 0.6], [0.6, 2]]), np.array([1, -0.5])
    code = Code(lambda x: slopes * x, covariance=covariance)
    ratios = detection.simulated_ratios(code, 1, 0, n_trials=50_000)
    truth = np.sqrt(slopes @ np.linalg.solve(covariance, slopes))
    assert detection.d_prime(*ratios).value == pytest.approx(truth, abs=0.025)
    assert ratios[0].mean() == pytest.approx(truth**2 / 2, abs=0.025)


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "function",
    [
        lambda a: detection.d_prime(a * np.array([1, 2, 4.0]), [0, 1, np.nan]).value,
        lambda a: detection.yes_no(a / 2, 0, 30).d_prime.value,
        lambda a: detection.gaussian_threshold((a, 1), (0, 1), prior=a / 3).threshold,
        lambda a: detection.gaussian_threshold((1, a), (0, 1)).ideal_loss,
        lambda a: detection.poisson_threshold(5 * a, 2).loss,
        lambda a: detection.likelihood_ratio_test(tuning, [3, 9, 20, 2], a, 1).log_ratio,
    ],
)
def test_derivatives(function):
    slope = (function(1.3 + 1e-6) - function(1.3 - 1e-6)) / 2e-6
    assert jax.jit(jax.grad(function))(1.3) == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: detection.d_prime(np.ones((3, 9)), np.ones((3, 8))), r"\(3, 9\) and \(3, 8\)"),
        (lambda: detection.roc_area([], [1]), "need trials"),
        (lambda: detection.roc_area([1, np.inf], [1]), "finite"),
        (lambda: detection.roc_area([[1, 2], [1]], [1]), "with NaN"),
        (lambda: detection.yes_no(80, 20), "fraction"),
        (lambda: detection.best_ratio(miss=-1), "miss must be positive"),
        (lambda: detection.gaussian_threshold(1, 0), "pair"),
        (lambda: detection.poisson_threshold(-1, 2), "0 or more"),
        (lambda: detection.density_threshold(*[stats.norm.logpdf] * 2, [0, 1]), "wide and fine"),
        (lambda: detection.likelihood_ratio_test(lambda x: x, [1], -1, 1), "mean count"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_ratio_leaves_out_unobserved_neurons():
    counts = [[3, np.nan], [np.nan, np.nan]]
    test = detection.likelihood_ratio_test(lambda x: x * jnp.ones(2), counts, 2, 1)
    assert_allclose(test.log_ratio, [3 * np.log(2) - 1, np.nan])
    assert test.yes.tolist() == [True, False]
