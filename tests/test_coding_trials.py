"""Correlations, linear Fisher information and Shannon information."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sklearn.metrics import mutual_info_score

import neurojax as nj
from neurojax.coding import (
    Code,
    Gaussian,
    correlations,
    empirical_entropy,
    empirical_information,
    linear_information,
    mutual_information,
    noise_correlation,
    residual_correlation,
    signal_correlation,
    tuning_correlation,
)

AT, PRIOR = np.array([-1.0, 0.0, 0.5]), np.array([0.5, 0.2, 0.3])
PAIR = Gaussian([-1.0, 0.7], 0.8, [3, 8])


def bits_of(table):
    """From the chances of each response, `(stimulus, response)`, under `PRIOR`."""
    entropy = stats.entropy(PRIOR @ table, base=2)
    return entropy - PRIOR @ stats.entropy(table, base=2, axis=1), entropy


@given(st.integers(0, 1000), st.booleans())
def test_noise_correlation_is_that_of_the_residuals(seed, gaps):
    rng = np.random.default_rng(seed)
    labels = rng.choice(["a", "b", "c"], 40)
    responses = rng.normal(size=(40, 4)) @ rng.normal(size=(4, 4)) + 9 * (labels == "a")[:, None]
    responses[:, 3] = 0.1
    responses[(labels == "b") & gaps, 0] = np.nan
    table = pd.DataFrame(responses[:, :3])
    expected = (table - table.groupby(labels).transform("mean")).corr()
    found = noise_correlation(responses, labels)
    assert_allclose(found[:3, :3], expected, atol=1e-12)
    assert np.isnan(found[3]).all()
    assert_allclose(noise_correlation([responses[labels == k] for k in "abc"]), found, atol=1e-12)


def test_z_scores_undo_unequal_variances():
    noise = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], (2, 5000))
    found = noise_correlation(noise * [[[1, 9]], [[9, 1]]], zscore=True)
    assert_allclose(found[0, 1], 0.5, atol=0.02)


def test_signal_correlation_is_not_contaminated_by_noise_under_few_repeats():
    rng = np.random.default_rng(0)
    means = rng.multivariate_normal([0, 0], [[1, -0.3], [-0.3, 1]], 20_000)
    labels = np.repeat(np.arange(20_000), rng.integers(1, 5, 20_000))
    responses = means[labels] + rng.multivariate_normal([0, 0], [[2, 1.6], [1.6, 2]], len(labels))
    assert_allclose(signal_correlation(responses, labels)[0, 1], -0.3, atol=0.04)
    plain = signal_correlation(responses, labels, corrected=False)
    assert_allclose(plain, pd.DataFrame(responses).groupby(labels).mean().corr())
    assert plain[0, 1] > 0.2


def test_recordings_and_aligned_trials_give_their_counts():
    rng = np.random.default_rng(0)
    spikes, side = [np.sort(rng.uniform(0, 60, 900)) for _ in range(3)], rng.choice(["l", "r"], 30)
    epochs = 2 * np.arange(30)[:, None] + [0, 1.0]
    counts = np.array([np.diff(np.searchsorted(t, epochs))[:, 0] for t in spikes]).T
    rec = nj.Recording.from_spikes(spikes, dt=0.1, epochs=epochs, signals={"side": side})
    binned = nj.Recording.from_bins(
        rec.responses.reshape(30, 10, 3), dt=0.1, signals={"side": side}
    )
    lone = nj.Recording.from_bins(counts, dt=1, signals={"side": side})
    for source in (rec, binned, lone, nj.describe.align(rec, epochs[:, 0], (0, 1))):
        assert_allclose(noise_correlation(source, "side"), noise_correlation(counts, side))
    assert_allclose(
        noise_correlation(rec.split(0.5)[1], "side"), noise_correlation(counts[15:], side[15:])
    )


def test_the_length_of_a_trial_is_no_shared_noise():
    rng = np.random.default_rng(0)
    rec = nj.Recording.from_bins([rng.poisson(5, (n, 2)) for n in rng.integers(5, 30, 900)], dt=1)
    assert abs(noise_correlation(rec)[0, 1]) < 0.1
    with pytest.raises(ValueError, match="align"):
        empirical_entropy(rec)


@pytest.mark.slow
def test_a_fit_leaves_the_noise_correlation(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    noise = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], 4000)
    rec = nj.Recording.from_bins(noise + np.outer(x, [3, -3]), dt=0.1, signals={"x": x})
    fit = nj.fit(nj.GLM(nj.Linear("x"), family=nj.Gaussian()), rec)
    monkeypatch.setattr(correlations, "_BLOCK", 3000)
    expected = np.corrcoef(noise.reshape(-1, 2, 2).sum(axis=1).T)
    assert_allclose(residual_correlation(fit, window=0.2), expected, atol=0.002)
    trials = nj.Recording.from_bins(
        rec.responses.reshape(-1, 2, 2), dt=0.1, signals={"x": x.reshape(-1, 2)}
    )
    assert_allclose(residual_correlation(fit, trials, window="trial"), expected, atol=0.002)


def test_tuning_correlation_weighs_by_the_prior():
    covariance = np.cov(PAIR(AT).T, aweights=PRIOR)
    expected = covariance[0, 1] / np.sqrt(np.prod(np.diag(covariance)))
    assert_allclose(tuning_correlation(PAIR, AT, prior=PRIOR)[0, 1], expected)


@pytest.mark.parametrize("shuffled", [False, True])
def test_linear_information_is_unbiased_and_knows_its_error(shuffled):
    rng, covariance = np.random.default_rng(0), 0.3 + 0.7 * np.eye(12)
    slope, labels = np.linspace(-0.1, 0.5, 12), np.repeat([1.0, 3.0], [25, 45])
    truth = slope @ (slope if shuffled else np.linalg.solve(covariance, slope))
    draws = rng.multivariate_normal(np.zeros(12), covariance, (1000, 70)) + np.outer(labels, slope)
    draws = np.concatenate([draws, 0 * draws[..., :1]], axis=-1)
    found, error, naive, n = np.array(
        [linear_information(d, labels, shuffled=shuffled) for d in draws]
    ).T
    assert abs(found.mean() - truth) < 3 * found.std() / 1000**0.5
    assert_allclose(np.sqrt(np.mean(error**2)), found.std(), rtol=0.12)
    assert naive.mean() > 1.15 * truth
    assert (n == 12).all()


def test_linear_information_takes_neighbours_in_turn_and_ignores_copies():
    rng, labels = np.random.default_rng(0), np.tile([0.0, 4.0, 1.0], 30)
    responses = rng.normal(size=(90, 3)) + labels[:, None]
    found = linear_information(responses[:, [0, 1, 2, 2]], labels)
    last = linear_information(responses[labels > 0], labels[labels > 0] > 2, step=3)
    assert_allclose(found.information[1], last.information)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: linear_information(r, np.arange(20) % 2), "30 neurons need 36 trials"),
        (lambda r: linear_information(r[:, :2], ["a", "b"] * 10), "step="),
        (lambda r: noise_correlation(r.T, np.arange(20) % 2), "transpose"),
        (lambda r: noise_correlation(r, np.arange(20)), "digitize"),
        (lambda r: noise_correlation(r.reshape(20, 5, 6), np.arange(20) % 2), "sum over time"),
        (lambda r: signal_correlation(r), "two or more"),
        (lambda r: empirical_information(r, np.arange(20) % 2), "bins="),
        (lambda r: empirical_information(r > 0, np.arange(20) % 2, joint=True), "fewer neurons"),
        (lambda r: mutual_information(PAIR, AT, prior=np.log(PRIOR)), "logarithms"),
        (lambda r: mutual_information(PAIR, AT, window=1e7), "window in seconds"),
    ],
)
def test_bad_input_names_its_cure(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.random.default_rng(0).normal(size=(20, 30)))


@pytest.mark.parametrize(
    ("dispersion", "law"),
    [
        (None, stats.poisson),
        pytest.param(1.0, lambda m: stats.nbinom(1, 1 / (1 + m)), marks=pytest.mark.slow),
        pytest.param(-0.1, lambda m: stats.binom(10, m / 10), marks=pytest.mark.slow),
    ],
)
def test_information_of_counts_is_the_sum_over_all_responses(dispersion, law):
    code, tables = Code(PAIR, dispersion=dispersion), law(PAIR(AT).T[..., None]).pmf(np.arange(300))
    each = mutual_information(code, AT, prior=10 * PRIOR)
    assert_allclose(np.c_[each.bits, each.entropy], list(map(bits_of, tables)), rtol=1e-8)
    assert_allclose(each.bits_per_spike, each.bits / (PRIOR @ PAIR(AT)))
    both = mutual_information(code, AT, prior=PRIOR, joint=True)
    expected = bits_of((tables[0][:, None] * tables[1][..., None]).reshape(3, -1))
    assert_allclose([both.bits, both.entropy], expected, atol=3 * both.standard_error)
    assert both.standard_error < 0.01


def test_information_of_many_neurons_matches_numpy_and_tends_to_skaggs():
    curves, at = Gaussian(np.linspace(0, 1, 200), 0.1, 20), np.linspace(0, 1, 300)
    table = stats.poisson.pmf(np.arange(80)[:, None], curves(at)[:, 77])
    expected = stats.entropy(table.mean(axis=1), base=2) - stats.entropy(table, base=2).mean()
    assert_allclose(mutual_information(curves, at).bits[77], expected)
    gain = curves(at) / curves(at).mean(axis=0)
    brief = mutual_information(curves, at, window=1e-6)
    assert_allclose(brief.bits_per_spike, (gain * np.log2(gain)).mean(axis=0), rtol=1e-4)


@pytest.mark.slow
def test_a_gaussian_channel_has_shannons_capacity():
    at, slopes, noise = (
        np.linspace(-6, 6, 121),
        np.array([1.0, 2.0]),
        np.array([[1, 0.5], [0.5, 2]]),
    )
    for covariance, matrix in [
        (np.diag(noise), np.diag([1, 2])),
        (noise, noise),
        (lambda x: noise, noise),
    ]:
        code = Code(lambda x: slopes * x, covariance=covariance)
        both = mutual_information(code, at, prior=stats.norm.pdf(at), joint=True, samples=4000)
        capacity = np.log2(1 + slopes @ np.linalg.solve(matrix, slopes)) / 2
        assert abs(both.bits - capacity) < 3 * both.standard_error
        assert_allclose(
            both.noise_entropy, stats.multivariate_normal(cov=matrix).entropy() / np.log(2)
        )
    each = mutual_information(code, at, prior=lambda x: jnp.exp(-(x**2) / 2))
    assert_allclose(each.bits, np.log2([2, 3]) / 2, rtol=1e-6)


@pytest.mark.slow
def test_a_variance_alone_can_inform():
    laws = stats.norm(0, np.exp(AT))
    entropy = integrate.quad(lambda r: -(p := PRIOR @ laws.pdf(r)) * np.log(p), -20, 20)[0]
    code = Code(lambda x: 0 * x, covariance=lambda x: jnp.exp(2 * x))
    expected = (entropy - PRIOR @ laws.entropy()) / np.log(2)
    assert_allclose(mutual_information(code, AT, prior=PRIOR).bits, expected, rtol=1e-6)
    both = mutual_information(code, AT, prior=PRIOR, joint=True)
    assert abs(both.bits - expected) < 3 * both.standard_error


@pytest.mark.slow
@pytest.mark.parametrize(("joint", "tolerance"), [(False, 1e-3), (True, 0.05)])
def test_information_has_a_gradient_in_the_width(joint, tolerance):
    def bits(width, joint=False):
        curves = Gaussian([-1.0], width, 5)
        return mutual_information(curves, AT, joint=joint, samples=100_000).bits.sum()

    slope = jax.jit(jax.grad(lambda width: bits(width, joint)))(1.0)
    assert_allclose(slope, (bits(1.0001) - bits(0.9999)) / 0.0002, rtol=tolerance)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5), st.booleans()), max_size=40))
def test_uncorrected_information_is_scikit_learns(rows):
    table = np.array([*rows, (0, 0, 0), (0, 0, 0), (1, 1, 1)])
    responses, labels = table[:, :2], table[:, 2]
    each = empirical_information(responses, labels, corrected=False, shuffles=2)
    expected = [mutual_info_score(labels, r) for r in (*responses.T, responses @ [10, 1])]
    both = empirical_information(responses, labels, corrected=False, shuffles=2, joint=True)
    assert_allclose(np.r_[each.bits, both.bits] * np.log(2), expected, atol=1e-12)
    assert_allclose(
        each.entropy, [stats.entropy(np.bincount(r), base=2) for r in responses.T], atol=1e-12
    )


def test_corrected_information_is_near_the_truth_with_few_trials():
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(8), 20)
    idle = empirical_information(rng.poisson(5, (160, 500)), labels)
    assert abs(idle.bits.mean()) < 0.01 < 0.3 < idle.naive.mean()
    assert 0.02 < np.mean(idle.p_value <= 0.05) < 0.08
    means = np.linspace(1, 15, 8)
    table = stats.poisson.pmf(np.arange(80)[:, None], means)
    entropy = stats.entropy(table.mean(axis=1), base=2)
    tuned = empirical_information(rng.poisson(means[labels, None], (160, 500)), labels)
    truth = entropy - stats.entropy(table, base=2).mean()
    assert abs(tuned.bits.mean() - truth) < 0.05 < 0.3 < tuned.naive.mean() - truth
    assert abs(tuned.entropy.mean() - entropy) < 0.02
    assert_allclose(tuned.standard_error.mean(), tuned.bits.std(), rtol=0.3)


def test_words_levels_and_idle_neurons():
    rng = np.random.default_rng(0)
    pairs = rng.integers(0, 2, (2000, 2))
    assert_allclose(
        empirical_information(pairs, pairs.sum(axis=1) % 2, joint=True).bits, 1, atol=0.01
    )
    values = np.c_[rng.normal(size=2000), np.zeros(2000), np.full(2000, np.nan)]
    assert_allclose(empirical_entropy(values, bins=8, corrected=False), [3, 0, np.nan])
    found = empirical_information(values, values[:, 0] > np.median(values[:, 0]), bins=4)
    assert_allclose(found.bits, [1, 0, np.nan], atol=0.01)
