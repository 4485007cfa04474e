"""Cross-validation and sweeps, against separate fits by statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from oracles import binned, fit, glm, lagged, tuned
from scipy import stats

import neurojax as nj
from neurojax.bases import BSpline, Lags


@pytest.mark.parametrize(("n_bins", "n_neurons"), [(3001, 3), (30_001, 20)])
def test_folds_match_separate_fits_and_keep_the_true_history(n_bins, n_neurons):
    counts, x = tuned(n_bins, n_neurons)
    model = nj.GLM(nj.Linear("x") + nj.History(Lags(2)) + nj.Coupling(Lags(2), penalty=None))
    found, y = nj.cross_validate(model, binned(counts, x=x), 4), counts[:, 1]
    assert np.array_equal(found.fold, np.arange(n_bins) * 4 // n_bins)
    design, gain = np.column_stack([x, *(lagged(each, [1, 2]) for each in counts.T)]), 0
    for fold in range(4):
        test = found.fold == fold
        theirs = glm(y[~test], design[~test])
        expected = stats.poisson.logpmf(
            y[test], np.exp(theirs.params[0] + design[test] @ theirs.params[1:])
        ).sum()
        assert found.log_likelihood[fold, 1] == pytest.approx(expected, abs=0.05)
        assert found.params[fold]["x"][1] == pytest.approx(theirs.params[1], abs=3e-4)
        gain += expected - stats.poisson.logpmf(y[test], y[~test].mean()).sum()
    assert found.score[1] == pytest.approx(gain / np.log(2) / y.sum(), abs=1e-4)


@pytest.mark.parametrize(
    ("penalty", "family"),
    [("auto", nj.Gaussian()), ("auto", nj.NegativeBinomial()), (nj.Lasso(), nj.Poisson())],
)
@pytest.mark.slow
def test_a_fold_chooses_its_strengths_and_extras_without_its_test_bins(penalty, family):
    counts, x = tuned(2000)
    changed = np.where(np.arange(2000)[:, None] < 1000, counts, 3 * counts[::-1])
    model = nj.GLM(nj.Smooth("x", BSpline(5), penalty=penalty), family)
    first, second = (
        nj.cross_validate(model, binned(y, x=x), 2).params[1] for y in (counts, changed)
    )
    for name, values in first.items():
        np.testing.assert_allclose(second[name], values, atol=5e-3)


def test_folds_keep_trials_whole():
    counts, x = tuned(2000)
    edges = np.cumsum([150, 250] * 5)[:-1]
    rec, model = binned(np.split(counts, edges), x=np.split(x, edges)), nj.GLM(nj.Linear("x"))
    assert np.isin(1 + np.flatnonzero(np.diff(nj.cross_validate(model, rec, 3).fold)), edges).all()
    dealt = nj.cross_validate(model, rec, list("ab" * 5))
    assert np.bincount(dealt.fold).tolist() == [750, 1250]
    assert dealt.params[0]["x"][0] == pytest.approx(
        glm(counts[dealt.fold == 1, 0], x[dealt.fold == 1]).params[1]
    )
    for folds, by in (1, None), (11, "trial"), ([0, 1], None):
        with pytest.raises(ValueError, match="folds"):
            nj.cross_validate(model, rec, folds, by=by)


def test_a_column_seen_only_in_a_fold_is_not_learned_from_it():
    counts, _ = tuned(2000)
    early = 1.0 * (np.arange(2000) < 300)
    found = nj.cross_validate(
        nj.GLM(nj.Linear("early")), binned(counts * (1 + early[:, None]), early=early)
    )
    assert not found.params[0]["early"].any()
    assert (found.params[1]["early"] > 0.4).all()


def test_a_spike_that_only_a_fold_has_is_reported():
    counts = np.zeros((1000, 1))
    counts[[*range(0, 1000, 5), 1]] = 1
    with pytest.warns(nj.NeurojaxWarning, match="held-out spike"):
        nj.cross_validate(nj.GLM(nj.History(Lags(1))), binned(counts))


def test_a_unit_with_one_spike_has_no_score():
    counts = np.column_stack([tuned()[0], np.arange(4000) == 7])
    assert np.isnan(nj.cross_validate(nj.GLM(), binned(counts)).score).tolist() == [0, 0, 0, 1]


def test_the_order_sweep_matches_separate_fits():
    counts, x = tuned(3000)
    counts[2:, 0] += counts[:-2, 0] * (np.arange(2998) % 3 == 0)
    found = nj.sweep(nj.GLM(nj.Linear("x") + nj.History(Lags(5))), binned(counts, x=x), within=6)
    for n, y in enumerate(counts.T):
        theirs = [glm(y, x, lagged(y, range(1, 6))[:, :order]) for order in range(6)]
        np.testing.assert_allclose(found.aic[n], [each.aic for each in theirs])
        np.testing.assert_allclose(found.bic[n], [each.bic_llf for each in theirs])
        near = [each.aic < min(other.aic for other in theirs) + 6 for each in theirs]
        assert found.parsimonious[n] == near.index(True)
    assert found.parsimonious[0] >= 2
    assert np.array_equal(found.best, found.aic.argmin(axis=1))


@pytest.mark.parametrize(
    "term", [nj.Linear("x"), nj.Filter("x", Lags(1)), nj.Smooth("x", BSpline(4))]
)
def test_the_lead_sweep_finds_each_neurons_lead(term):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(3000)
    counts = rng.poisson(np.exp(0.5 * lagged(x, [-3, 2]) - 1))
    found = nj.sweep(nj.GLM(term), binned(counts, x=x), "x", leads=np.arange(-3, 5) * 0.01)
    np.testing.assert_allclose(found.best, [0.03, -0.02])
    if not isinstance(term, nj.Smooth):
        assert found.aic[0, 6] == pytest.approx(glm(counts[3:-4, 0], x[6:-1]).aic)


@pytest.mark.filterwarnings("ignore::neurojax.NeurojaxWarning")
def test_a_gaussian_unit_that_never_varies_prefers_no_model():
    counts, x = tuned(500)
    rec = binned(np.column_stack([counts[:, 0] + 0.5, 0 * x, 0 * x + 0.3]), x=x)
    model = nj.GLM(nj.Filter("x", Lags(2)), nj.Gaussian())
    table, swept = nj.compare([nj.fit(model, rec)]), nj.sweep(model, rec, "x", orders=[2, 1, 0])
    theirs = sm.OLS(counts[:, 0], np.c_[np.ones(500), lagged(x, [0, 1])]).fit()
    for aic in table["aic"], swept.aic[:, 0]:
        np.testing.assert_allclose(aic, [theirs.aic + 2, np.nan, np.nan])  # 2 for the variance
    assert swept.best[1:].tolist() == swept.parsimonious[1:].tolist() == [0, 0]


def test_bad_sweeps_say_what_to_do():
    counts, x = tuned()
    rec, model = binned(counts, x=x), nj.GLM(nj.Linear("x") + nj.History(Lags(3)))
    for arguments, message in [
        ({"orders": [4]}, "0 to 3"),
        ({"name": "x"}, "Lags"),
        ({"leads": [0.0]}, "no lead"),
        ({"name": "x", "leads": [100]}, "in seconds"),
    ]:
        with pytest.raises(ValueError, match=message):
            nj.sweep(model, rec, **arguments)
    assert nj.sweep(model, rec, orders=[3]).aic[:, 0] == pytest.approx(
        fit(sum(model.terms), rec).aic
    )
