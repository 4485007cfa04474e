import equinox as eqx
import numpy as np
import pytest
from oracles import lagged
from scipy import stats

import neurojax as nj
from neurojax.bases import Lags

X = np.random.default_rng(0).standard_normal(2400)


def blank(n_neurons, trial=2400, **signals):
    shape = (-1, trial, n_neurons)
    return nj.Recording.from_bins(
        np.zeros(2400 * n_neurons).reshape(shape), dt=0.01, signals=signals
    )


@pytest.mark.parametrize(
    ("family", "extra"),
    [
        (nj.Poisson(), {}),
        (nj.Bernoulli(), {}),
        (nj.Binomial("n", "probit"), {}),
        (nj.NegativeBinomial(), {"dispersion": 0.8}),
        (nj.Gaussian(), {"variance": 2.0}),
        (nj.Renewal("gamma"), {"shape": 3.0}),
    ],
)
@pytest.mark.slow
def test_refitting_recovers_the_weights_within_their_intervals(family, extra):
    truth = {"intercept": -0.7, "x": 0.4, "history": np.array([-0.5, -0.2]), **extra}
    model = nj.GLM(nj.Linear("x") + nj.History(Lags(2)), family)
    rec = nj.simulate(model, blank(300, 60, x=X, n=np.arange(2400) % 4), params=truth)
    fit = nj.fit(model, rec)
    for name, (lower, upper) in nj.confidence_intervals(fit).items():
        assert 0.91 < np.mean((lower < truth[name]) & (truth[name] < upper)) < 0.985
        assert fit.params[name].mean(axis=0) == pytest.approx(truth[name], abs=0.02, rel=0.01)


@pytest.mark.parametrize(
    ("family", "params", "truth"),
    [
        (nj.Binomial(7), {"intercept": np.log(3)}, stats.binom(7, 0.75)),
        (nj.NegativeBinomial(), {"intercept": np.log(3), "dispersion": 0.5}, stats.nbinom(2, 0.4)),
        (nj.Gaussian(), {"intercept": 3, "variance": 4}, stats.norm(3, 2)),
    ],
)
def test_responses_with_no_feedback_have_the_familys_law(family, params, truth):
    made = nj.simulate(nj.GLM(family=family), blank(5), params=params, repeats=4)
    responses = np.array([each.responses for each in made])
    assert (responses[0] != responses[1]).mean() > 0.5
    for y in range(7):
        assert np.mean(responses <= y) == pytest.approx(truth.cdf(y), abs=0.007)


def test_feedback_is_the_models_own_prediction():
    """With next to no noise, each response is its mean given the past."""
    rng, side = np.random.default_rng(1), np.arange(8) % 2
    terms = nj.Linear("x") + nj.History(Lags(2), by="side") + nj.Coupling(Lags(9), by="x")
    history, coupling = rng.uniform(-0.4, 0.4, (3, 2, 2)), rng.uniform(-0.02, 0.02, (3, 3, 9))
    params = {"intercept": 1, "x": [1, 2, 3], "history": history, "coupling": coupling}
    model, rec = nj.GLM(terms, nj.Gaussian()), blank(3, 300, x=X, side=side)
    for each in nj.simulate(model, rec, params=params | {"variance": 1e-4}, repeats=2):
        for y, x, level in zip(
            each.responses.reshape(8, -1, 3), X.reshape(8, -1), side, strict=True
        ):
            past = np.stack([lagged(column, range(1, 10)) for column in y.T], axis=1)
            others = np.einsum("tsl,nsl->tn", past, coupling * (1 - np.eye(3))[..., None])
            own = np.einsum("tnl,nl->tn", past[..., :2], history[:, level])
            assert np.std(y - (1 + x[:, None] * (np.r_[1:4] + others) + own)) < 0.011


class Gain(eqx.Module):
    factor: np.ndarray

    def __call__(self, predictor):
        return self.factor * predictor


@pytest.mark.parametrize("link", ["identity", Gain(np.array(1.0))])
def test_history_and_coupling_on_one_basis(link):
    weights = np.random.default_rng(1).uniform(-0.2, 0.2, (3, 3, 2))
    model = nj.GLM(nj.Linear("x") + nj.History(Lags(2)) + nj.Coupling(Lags(2)), nj.Gaussian(link))
    params = {"intercept": 0, "x": 1, "history": weights.diagonal().T, "coupling": weights}
    gains = np.ones(3) if link == "identity" else np.array([0.5, 1, 1.2])
    params |= {"variance": 1e-6} | ({} if link == "identity" else {"link": Gain(gains)})
    y = nj.simulate(model, blank(3, x=X), params=params).responses
    past = np.stack([lagged(column, [1, 2]) for column in y.T], axis=1)
    assert np.std(y - gains * (X[:, None] + np.einsum("tsl,nsl->tn", past, weights))) < 0.0011


def test_a_simulation_keeps_the_signals_epochs_and_gaps():
    rng, t = np.random.default_rng(2), np.arange(2400) / 100 + 0.005
    spikes = {"busy": rng.uniform(0, 24, 3000), "part": rng.uniform(0, 24, 500), "silent": []}
    options = {"epochs": [(1, 9), (12, 24)], "signals": {"x": (t, np.where(t < 23, X, np.nan))}}
    rec = nj.Recording.from_spikes(spikes, dt=0.01, observed={"part": [(0, 5)]}, **options)
    with pytest.warns(nj.NeurojaxWarning):
        fit = nj.fit(nj.GLM(nj.Linear("x")), rec)
    with pytest.warns(nj.NeurojaxWarning, match="100 of"):
        first, again, other, late = (
            nj.simulate(fit, data, seed)
            for data, seed in [(rec, 0), (rec, 0), (rec, 1), (rec.split(0.4)[1], 0)]
        )
    assert first.unit_ids == rec.unit_ids
    np.testing.assert_array_equal(first.epochs, rec.epochs)
    np.testing.assert_array_equal(late.epochs, [[12, 24]])
    np.testing.assert_array_equal(first.signal("x"), rec.signal("x"))
    np.testing.assert_array_equal(first.spike_times[0], again.spike_times[0])
    assert len(np.intersect1d(first.spike_times[0], other.spike_times[0])) == 0
    unobserved = np.isnan(rec.responses) | np.isnan(rec.signal("x"))[:, None]
    np.testing.assert_array_equal(np.isnan(first.responses), unobserved)
    assert first.spike_counts == pytest.approx([19 * 125, 4 * 500 / 24, 0], rel=0.3)
    rebinned = nj.Recording.from_spikes(first.spike_times, dt=0.01, epochs=rec.epochs)
    np.testing.assert_array_equal(rebinned.responses, np.nan_to_num(first.responses))
    assert stats.kstest(first.spike_times[0] % 0.01, stats.uniform(0, 0.01).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("family", "history"),
    [
        (nj.Poisson(), 3.0),
        (nj.Bernoulli(), 4.0),
        (nj.Gaussian(), 0.3),
        pytest.param(nj.Renewal(), 3.0, marks=pytest.mark.slow),
    ],
)
def test_a_runaway_is_reported_by_neuron_and_time(family, history):
    """Nothing fires until `x` rises, at 12 s."""
    rec = nj.Recording.from_bins(
        np.zeros((2400, 3)), dt=0.01, unit_ids="abc", signals={"x": 1.0 * (np.arange(2400) >= 1200)}
    )
    model = nj.GLM(nj.Linear("x") + nj.History(Lags(5), by="x"), family)
    params = {"intercept": -30.0, "x": 27.5, "history": np.c_[[-0.1, history, 0]]}
    params |= {"Gaussian": {"variance": 1.0}, "Renewal": {"shape": 2}}.get(
        type(family).__name__, {}
    )
    with pytest.warns(
        nj.NeurojaxWarning, match=r"1 of 3 units ran away: unit 'b' at 1[23]\.?\d* s"
    ):
        made = nj.simulate(model, rec, params=params)
    assert made.runaways["unit"].tolist() == ["b"]
    assert 12 < made.runaways["time"][0] < 14
    assert np.abs(made.responses).max() < (100 if family.counts else 1e6)
    assert made.responses.min() >= 0 or not family.counts
    if isinstance(family, nj.Poisson):
        assert nj.stability(model, rec, params=params).likely.tolist() == [False, True, False]
        calm = nj.simulate(model, rec, params=params | {"history": np.c_[[-0.1, 0, 0]]})
        np.testing.assert_array_equal(made.responses[:, ::2], calm.responses[:, ::2])


@pytest.mark.filterwarnings("ignore:.* fire at up to")
def test_a_high_driven_rate_is_no_runaway():
    model, params = nj.GLM(nj.History(Lags(1))), {"intercept": np.log(400), "history": 1e-4}
    counts = nj.simulate(model, blank(2), params=params).responses
    assert counts.mean() == pytest.approx(417.0, rel=0.01)  # the root of m = 400 exp(m / 10,000)


@pytest.mark.parametrize("intercept", [np.log(50), 50])
def test_an_intercept_in_hertz_is_pointed_out(intercept):
    with pytest.warns(nj.NeurojaxWarning, match=r"np.log\(rate \* dt\)"):
        nj.simulate(nj.GLM(), blank(2), params={"intercept": intercept})


def test_continuous_times_follow_the_rate_and_the_law():
    t, rate = np.array([0, 2, 3, 10.0]), np.array([0, 4000, 0, 1000.0])
    fine = np.linspace(0, 10, 100_001)
    expected = np.cumsum(np.interp(fine, t, rate)) * 1e-4
    poisson, *_ = nj.spike_times((t, rate), (0, 10))
    regular = nj.spike_times((t, rate), (0, 10), nj.laws.Gamma([2.0, 9.0], 1.0), seed=1)
    for times, k in zip([poisson, *regular], [1, 2, 9], strict=True):
        rescaled = np.diff(np.interp(times, fine, expected))
        assert stats.kstest(rescaled, stats.gamma(k, scale=1 / k).cdf).pvalue > 0.01


def test_short_epochs_find_an_ongoing_train():
    epochs, law = np.add.outer(range(20_000), [0, 0.1]), nj.laws.InverseGaussian(0.05, 0.4)
    (ongoing,), (renewed,) = (
        nj.spike_times(None, epochs, law, start=s) for s in ("ongoing", "spike")
    )
    assert np.histogram(ongoing % 1, 5, (0, 0.1))[0] == pytest.approx(8000, rel=0.04)
    early = stats.invgauss.cdf(0.03, 0.05 / 0.4, scale=0.4)
    assert np.sum(renewed % 1 < 0.03) / 20_000 == pytest.approx(early, rel=0.06)
    params = {"intercept": np.log(0.2), "shape": 8.0}
    made = nj.simulate(nj.GLM(family=nj.Renewal("inverse_gaussian")), blank(200, 10), params=params)
    assert made.responses.reshape(240, 10, 200).mean(axis=(0, 2)) == pytest.approx(0.2, rel=0.04)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nj.simulate(nj.GLM(nj.History(Lags(2))), blank(3)), r"'history': \(3, 2\)"),
        (lambda: nj.simulate(nj.GLM(), blank(3), params={"intercept": [1, 2]}), "broadcast"),
        (lambda: nj.simulate(nj.GLM(), blank(3), params={"intercept": np.nan}), "finite"),
        (lambda: nj.simulate(nj.GLM(), blank(3), -1, params={"intercept": 0}), "seed"),
        (lambda: nj.simulate(nj.GLM(), blank(3), repeats=0), "repeats"),
        (lambda: nj.simulate(nj.GLM(), blank(99), params={"intercept": 0}, repeats=9999), "fewer"),
        (lambda: nj.spike_times(1e6, (0, 1e6)), "limit"),
        (lambda: nj.spike_times(-1, (0, 1)), "negative"),
        (lambda: nj.spike_times(([0, 1, 2], [5, 5, 5]), (0, 2000)), "throughout"),
        (lambda: nj.spike_times(5, (0, 1), nj.laws.Gamma(0, 1)), "positive"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
