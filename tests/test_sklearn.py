"""The estimator, against statsmodels, scikit-learn's own models and closed forms."""

import pickle
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import d2_tweedie_score, mean_poisson_deviance, r2_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import estimator_checks

import neurojax as nj
from neurojax.sklearn import GLMRegressor

slow = pytest.mark.slow
FEATURES = ["speed", "angle", "pupil"]


@pytest.fixture
def xy():
    """Most tests share these shapes, and so their compiled programs."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3))
    return X, rng.poisson(np.exp(X @ rng.normal(0, 0.4, (3, 3)) + [0, -1, 1]))


def reference(X, y, family=None):
    return sm.GLM(y, sm.add_constant(X), family or sm.families.Poisson()).fit(tol=1e-12)


def weights(model):
    return np.append(np.expand_dims(model.intercept_, -1), model.coef_, axis=-1)


def warned(text):
    return pytest.warns(nj.NeurojaxWarning, match=text)


@slow
@pytest.mark.filterwarnings("ignore::neurojax.NeurojaxWarning")
@estimator_checks.parametrize_with_checks([GLMRegressor()])
def test_estimator_checks(estimator, check):
    check(estimator)


@slow
def test_scikit_learn_is_imported_only_on_request():
    code = (
        "import sys, neurojax as nj; assert 'sklearn' not in sys.modules;"
        "sys.modules['sklearn'] = None; nj.sklearn"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[sklearn]"' in result.stderr


def test_many_neurons_match_statsmodels(xy):
    X, y = xy
    model = nj.sklearn.GLMRegressor(standard_errors=True).fit(X, y)
    truths = [reference(X, counts) for counts in y.T]
    assert_allclose(weights(model), [truth.params for truth in truths], atol=1e-5)
    errors = np.c_[model.intercept_errors_, model.coef_errors_]
    assert_allclose(errors, [truth.bse for truth in truths], rtol=1e-4)
    assert_allclose(model.predict(X).T, [truth.mu for truth in truths], rtol=1e-4)
    deviance, null = np.sum([(truth.deviance, truth.null_deviance) for truth in truths], axis=0)
    assert model.score(X, y) == pytest.approx(1 - deviance / null)
    assert list(model.status_) == ["converged"] * 3
    assert (model.n_iter_ >= 1).all()
    assert not hasattr(model.set_params(standard_errors=False).fit(X, y), "coef_errors_")


def test_one_neuron_is_as_in_a_batch_without_the_axis(xy):
    X, y = xy
    one, many = GLMRegressor().fit(X, y[:, 1]), GLMRegressor().fit(X, y)
    assert_allclose(weights(one), weights(many)[1], atol=1e-5)
    assert (type(one.intercept_), type(one.n_iter_), one.status_) == (float, int, "converged")
    means = one.predict(X)
    assert one.score(X, y[:, 1]) == pytest.approx(d2_tweedie_score(y[:, 1], means, power=1))
    assert GLMRegressor().fit(X, y[:, 1:2]).predict(X).shape == (500, 1)


def test_strength_is_alpha_times_the_rows(xy):
    X, y = xy
    peer = PoissonRegressor(alpha=0.2, solver="newton-cholesky", tol=1e-10).fit(X, y[:, 0])
    for options in (
        {"penalty": "ridge", "strength": 100},
        {"penalty": nj.Ridge(100)},
        {"penalty": nj.Ridge(1), "strength": [100, 2, 3]},
    ):
        model = clone(GLMRegressor(**options)).fit(X, y)
        assert_allclose(weights(model)[0], weights(peer), atol=1e-4)
        assert model.strength_[0] == 100
    with warned("strength= has no effect"):
        GLMRegressor(strength=100).fit(X, y)


@slow
@pytest.mark.parametrize("penalty", ["ridge", "lasso", "roughness"])
def test_a_chosen_strength_repeats_the_fit(xy, penalty):
    chosen = GLMRegressor(penalty=penalty).fit(*xy)
    given = GLMRegressor(penalty=penalty, strength=chosen.strength_).fit(*xy)
    assert (chosen.strength_ > 0).all()
    assert_allclose(weights(given), weights(chosen), atol=2e-3)


@slow
def test_lasso_matches_statsmodels(xy):
    X, y = xy[0], xy[1][:, 0]
    model = GLMRegressor(penalty="lasso", strength=60).fit(X, y)
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Poisson())
    truth = peer.fit_regularized(alpha=np.r_[0, 60, 60, 60] / len(y), cnvrg_tol=1e-12).params
    assert_allclose(weights(model), truth, atol=2e-3)
    assert_array_equal(weights(model) == 0, truth == 0)


@slow
def test_other_families(xy):
    X, y = xy[0], xy[1][:, 0]
    model = GLMRegressor("bernoulli", penalty="ridge", strength=20).fit(X, y > 0)
    peer = LogisticRegression(C=1 / 20, tol=1e-10).fit(X, y > 0)
    assert_allclose(model.predict(X), peer.predict_proba(X)[:, 1], atol=1e-4)

    model = GLMRegressor(nj.Binomial(20, "probit")).fit(X, y)
    truth = reference(X, np.c_[y, 20 - y], sm.families.Binomial(sm.families.links.Probit()))
    assert_allclose(model.predict(X), 20 * truth.mu, rtol=1e-4)
    assert model.score(X, y) == pytest.approx(1 - truth.deviance / truth.null_deviance)

    y = np.random.default_rng(1).negative_binomial(2, 2 / (2 + np.exp(X[:, 0])))
    model = GLMRegressor("negative_binomial").fit(X, y)
    truth = sm.NegativeBinomial(y, sm.add_constant(X)).fit(disp=0)
    assert_allclose(np.append(weights(model), model.dispersion_), truth.params, atol=2e-3)
    assert model.score(X, y) == pytest.approx(d2_tweedie_score(y, model.predict(X), power=1))


@slow
def test_a_link_and_no_intercept(xy):
    X, y = xy
    model = GLMRegressor(link="softplus", fit_intercept=False).fit(X, y)
    predictor = X @ model.coef_.T
    assert_allclose(means := model.predict(X), np.logaddexp(0, predictor))
    assert_allclose(X.T @ ((y / means - 1) * stats.logistic.cdf(predictor)), 0, atol=1e-2)


@pytest.mark.parametrize(
    "convert",
    [np.float32, np.int8, np.bool, np.asfortranarray, sparse.csc_matrix, sparse.coo_array],
)
def test_kinds_of_design(xy, convert):
    X, y = 1.0 * (xy[0] > 0.5), xy[1]
    plain, model = GLMRegressor().fit(X, y), GLMRegressor().fit(convert(X), sparse.csr_array(y))
    assert_allclose(model.predict(convert(X)), plain.predict(X), rtol=1e-9)


def test_tables_and_pickles(xy):
    X, y = pd.DataFrame(xy[0], columns=FEATURES), pd.DataFrame(xy[1])
    model = GLMRegressor().fit(X, y)
    saved = pickle.dumps(model)
    assert len(saved) < 2000
    assert_array_equal(pickle.loads(saved).predict(X), model.predict(X))
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[FEATURES[::-1]])


@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e-6, 0), (1, 500)])
def test_scaled_columns(xy, scale, shift):
    X, y = xy
    moved = X * [scale, 1, 1] + [shift, 0, 0]
    plain, model = GLMRegressor().fit(X, y), GLMRegressor().fit(moved, y)
    assert_allclose(model.coef_ * [scale, 1, 1], plain.coef_, atol=1e-5)
    assert_allclose(model.predict(moved), plain.predict(X), rtol=1e-4)


def test_large_counts_and_a_rate_that_nothing_clips(xy):
    X, y = xy
    model = GLMRegressor().fit(X, 5 * y)
    assert_allclose(weights(model)[2], reference(X, 5 * y[:, 2]).params, atol=1e-5)
    far = -40 * model.coef_[:1] / np.sum(model.coef_[0] ** 2)
    assert np.log(model.predict(far)[0, 0]) == pytest.approx(model.intercept_[0] - 40)


@pytest.mark.parametrize(
    ("factor", "text"), [(2, r"pupil is a combination of \(speed\)"), (0, "pupil is all zero")]
)
def test_collinear_columns_are_named(xy, factor, text):
    X, y = xy
    table = pd.DataFrame(np.c_[X[:, :2], factor * X[:, 0]], columns=FEATURES)
    with warned(text):
        model = GLMRegressor(standard_errors=True).fit(table, y)
    truth = reference(X[:, :2], y[:, 0])
    assert_allclose(model.predict(table)[:, 0], truth.mu, rtol=1e-4)
    assert_allclose(model.coef_errors_[0, 1:], [truth.bse[2], np.nan], rtol=1e-4)


def test_a_full_set_of_dummies(xy):
    level, y = np.arange(500)[:, None] % 3, xy[1]
    means = make_pipeline(OneHotEncoder(), GLMRegressor()).fit(level, y).predict(level[:3])
    assert_allclose(means, [y[i::3].mean(axis=0) for i in range(3)], rtol=1e-5)


def test_a_weight_with_no_finite_estimate(xy):
    X, y = xy
    X[:, 2] = under = X[:, 2] > 1
    y[under, 1] = 0
    with warned(r"1 of 3 columns of y \(y\[:, 1\]\).*: X\[:, 2\]\..*See unbounded_"):
        model = GLMRegressor(standard_errors=True).fit(X, y)
    truth = reference(X[~under, :2], y[~under, 1])
    assert_array_equal(np.argwhere(model.unbounded_), [[1, 2]])
    assert_allclose(model.coef_errors_[1], [*truth.bse[1:], np.nan], rtol=1e-4)
    assert model.predict(X)[under, 1].sum() < 1e-6


def test_a_silent_neuron_and_a_single_spike(xy):
    X, y = xy
    y[:, 1:] = 0
    y[np.abs(X).sum(axis=1).argmin(), 2] = 1
    with warned(r"1 of 3 columns of y \('b'\) had a response of zero"):
        model = GLMRegressor().fit(X, pd.DataFrame(y, columns=list("abc")))
    assert list(model.status_) == ["converged", "silent", "converged"]
    assert_allclose(weights(model)[0], reference(X, y[:, 0]).params, atol=1e-5)
    score = model.score(X, y)
    y[:, 1] = 1
    assert 0 < model.score(X, y) == score


def test_the_score_of_a_neuron_that_is_silent_in_a_fold(xy):
    X, y = xy[0], xy[1][:, 0]
    model, none = GLMRegressor().fit(X, y), 0 * y
    constant = mean_poisson_deviance(none, np.full(500, y.mean()))
    assert model.score(X, none) == pytest.approx(1 - 2 * model.predict(X).mean() / constant)
    with warned("^y had a response of zero"):
        assert model.fit(X, none).score(X, y) == 0


@pytest.mark.parametrize("masked", [False, True])
def test_nan_in_the_design(xy, masked):
    X, y = xy
    lost = np.zeros(X.shape, bool)
    lost[:20, 1] = True
    holed = np.ma.array(X, mask=lost) if masked else np.where(lost, np.nan, X)
    with warned("20 of 500 rows are left out, since X has NaN"):
        model = GLMRegressor().fit(holed, y)
    assert_allclose(weights(model)[0], reference(X[20:], y[20:, 0]).params, atol=1e-5)
    assert_array_equal(np.isnan(model.predict(holed)[:, 0]), lost[:, 1])
    assert model.score(holed, y) == pytest.approx(model.score(X[20:], y[20:]))


@slow
def test_nan_in_the_responses_is_unobserved(xy):
    X, y = xy[0], 1.0 * xy[1]
    y[:100, 0] = y[:, 2] = np.nan
    with warned("NaN|no observed bin"):
        model = GLMRegressor().fit(X, y)
    truths = reference(X[100:], y[100:, 0]), reference(X, y[:, 1])
    assert_allclose(weights(model), [*(t.params for t in truths), [np.nan] * 4], atol=1e-5)
    deviance, null = np.sum([(truth.deviance, truth.null_deviance) for truth in truths], axis=0)
    assert model.score(X, y) == pytest.approx(1 - deviance / null)


def test_a_fit_that_stops_short(xy):
    with warned("stopped short.*max_passes="):
        assert set(GLMRegressor(max_passes=1).fit(*xy).status_) == {"pass limit"}


def test_signed_real_values_are_gaussian_with_a_warning(xy):
    X, y = xy[0], stats.zscore(xy[1][:, 0])
    with warned('family="gaussian"'):
        model = GLMRegressor().fit(X, y)
    truth = sm.OLS(y, sm.add_constant(X)).fit()
    assert_allclose(weights(model), truth.params, atol=1e-8)
    assert model.variance_ == pytest.approx(truth.ssr / len(y))
    assert model.score(X, y) == pytest.approx(r2_score(y, truth.fittedvalues))


@pytest.mark.parametrize(
    ("options", "change", "text"),
    [
        ({}, lambda X, y: (X, y[:, 0] / 0.3), 'y has fractional.*not rates.*family="gaussian"'),
        ({}, lambda X, y: (X, y - [0, 1, 0]), r"but y\[:, 1\] have negative"),
        ({"family": "poisson"}, lambda X, y: (X, y - 0.5), "Poisson needs counts"),
        ({"family": "bernoulli"}, None, 'up to 1 a bin.*shorter bins, family="poisson"'),
        ({}, lambda X, y: (X, y.T), r"\(500, 3\) and y has shape \(3, 500\).*transpose"),
        ({}, lambda X, y: (X + np.inf, y), "X contains infinity"),
        ({}, lambda X, y: (X * [1, np.nan, 1], y), "Every row of X has NaN"),
        ({"family": "gamma"}, None, "family must be one of"),
        ({"family": nj.Renewal()}, None, "Use nj.fit"),
        ({"family": nj.Poisson(), "link": "exp"}, None, "Give it to the family"),
        ({"link": "logit"}, None, "Poisson takes link="),
        ({"penalty": "l2"}, None, "penalty must be one of 'ridge'"),
        ({"penalty": "ridge", "strength": -1}, None, "0 or more"),
        ({"penalty": "ridge", "strength": [1, 2]}, None, "^The penalty has 2 strengths for 3"),
        ({"fit_intercept": "no"}, None, "fit_intercept must be True or False"),
        ({"memory": "lots"}, None, "memory must be"),
    ],
)
def test_errors(xy, options, change, text):
    with pytest.raises(ValueError, match=text):
        GLMRegressor(**options).fit(*(change(*xy) if change else xy))


def test_score_refuses_other_responses(xy):
    X, y = xy
    model = GLMRegressor().fit(X, y)
    with pytest.raises(ValueError, match="needs 3 columns"):
        model.score(X, y[:, 0])
    with pytest.raises(ValueError, match="not rates"):
        model.score(X, y / 0.3)


def test_folds_and_strengths_compile_nothing_new(xy, caplog):
    model = GLMRegressor(penalty="ridge", strength=1.0)
    model.fit(*xy).score(*xy)
    with jax.log_compiles():
        search = GridSearchCV(model, {"strength": [1e-2, 3, 1e4]}, cv=3).fit(*xy)
    assert "Compiling" not in caplog.text
    assert search.best_params_["strength"] < 1e4


@slow
def test_search_in_a_pipeline_in_other_processes(xy):
    pipeline = make_pipeline(StandardScaler(), GLMRegressor(penalty="ridge"))
    search = GridSearchCV(pipeline, {"glmregressor__strength": [1, 1e4]}, n_jobs=2).fit(*xy)
    assert search.best_score_ == pytest.approx(cross_val_score(search.best_estimator_, *xy).mean())
    assert search.best_index_ == 0


@slow
def test_motor_cortex_matches_poisson_regressor(data):
    counts, velocity = data.motor_cortex()
    X, y = np.c_[velocity, velocity**2], counts[:, counts.sum(axis=0) > 100]
    means = GLMRegressor().fit(X, y).predict(X)
    for n in range(0, y.shape[1], 20):
        peer = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-10).fit(X, y[:, n])
        ours, best = (
            stats.poisson.logpmf(y[:, n], m).sum() for m in (means[:, n], peer.predict(X))
        )
        assert ours > best - 0.01
