"""Each penalty's optimum against SciPy or scikit-learn, and the choice of strengths."""

import jax
import numpy as np
import optax
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from oracles import binned, fit, glm, lagged, tuned
from scipy import optimize, special, stats
from sklearn.linear_model import ElasticNet, LogisticRegression

import neurojax as nj
from neurojax.bases import BSpline, CyclicSpline, Fourier, Indicators, Lags, LogCosine, Polynomial
from neurojax.core.penalty import FlatPenalty


def newton(design, y, penalty):
    """The penalized Poisson optimum, its objective less constants, and its Hessian."""
    weights = np.zeros(design.shape[1])
    for _ in range(40):
        rate = np.exp(design @ weights)
        hessian = design.T * rate @ design + penalty
        weights -= np.linalg.lstsq(hessian, (rate - y) @ design + penalty @ weights)[0]
    return weights, np.sum(rate - y * np.log(rate)) + weights @ penalty @ weights / 2, hessian


def differences(n, order, cyclic=False):
    return np.diff(np.vstack([np.eye(n)] + [np.eye(n)[:order]] * cyclic), order, axis=0)


def objectives(result):
    with jax.enable_x64(True):
        return np.asarray(result.bind().objective(result.params))


ROUGH = {
    "spline": (BSpline(9, span=(-4, 4)), 2, differences(9, 2)),
    "steps": (Indicators(12, span=(-5, 5)), 1, differences(12, 1)),
    "circle": (CyclicSpline(8), 2, differences(8, 2, cyclic=True)),
    "fourier": (Fourier(2), 1, np.diag([1.0, 1, 2, 2])),
}


@pytest.mark.parametrize(("basis", "order", "root"), ROUGH.values(), ids=ROUGH)
def test_roughness_reaches_the_optimum_with_the_right_freedom(basis, order, root):
    counts, x = tuned()
    result = fit(nj.Smooth("x", basis, penalty=nj.Roughness(7.0, order)), binned(counts, x=x))
    design, penalty = np.c_[np.ones(len(x)), basis(x)], np.pad(7 * root.T @ root, (1, 0))
    weights, _, hessian = newton(design, counts[:, 0], penalty)
    np.testing.assert_allclose(result.predict()[:, 0], np.exp(design @ weights), rtol=1e-5)
    freedom = np.trace(np.linalg.pinv(hessian, 1e-10) @ (hessian - penalty))
    assert result.degrees_of_freedom[0] == pytest.approx(freedom, rel=1e-4)


@pytest.mark.slow
def test_roughness_on_a_wide_coupled_model_with_a_strength_for_each_neuron():
    counts, _ = tuned(15_000, 30, rate=0.1)
    strengths = np.geomspace(1, 1e4, 30)
    result = fit(nj.Coupling(Lags(5), penalty=nj.Roughness(strengths)), binned(counts))
    for n in (0, 29):
        columns = [lagged(y, range(1, 6)) for y in np.delete(counts, n, axis=1).T]
        penalty = strengths[n] * np.kron(np.eye(29), differences(5, 2).T @ differences(5, 2))
        least = newton(
            np.column_stack([np.ones(15_000), *columns]), counts[:, n], np.pad(penalty, (1, 0))
        )[1]
        assert objectives(result)[n] - special.gammaln(counts[:, n] + 1).sum() == pytest.approx(
            least, abs=0.01
        )


@pytest.mark.parametrize(("n_bins", "n_neurons"), [(600, 2), (20_000, 24)])
def test_the_lasso_matches_scikit_learn(n_bins, n_neurons):
    rng = np.random.default_rng(0)
    x = (rng.standard_normal((n_bins, 150)) + rng.standard_normal((n_bins, 1))) * rng.uniform(
        0.3, 3, 150
    )
    drive = x[:, :5] @ rng.normal(0, 0.2, (5, n_neurons))
    y, strength = rng.random(drive.shape) < special.expit(drive - 1), n_bins**0.5
    result = fit(nj.Linear("x", penalty=nj.Lasso(strength)), binned(y, x=x), nj.Bernoulli())
    theirs = LogisticRegression(
        C=1 / strength, l1_ratio=1, solver="liblinear", tol=1e-7, intercept_scaling=1e4
    ).fit(x, y[:, 0])
    z = theirs.decision_function(x)
    least = np.sum(np.logaddexp(0, z) - y[:, 0] * z) + strength * np.abs(theirs.coef_).sum()
    assert objectives(result)[0] == pytest.approx(least, abs=0.005)
    assert np.sum((result.params["x"][0] == 0) != (theirs.coef_[0] == 0)) <= 1
    assert result.degrees_of_freedom[0] == pytest.approx(
        1 + np.count_nonzero(result.params["x"][0])
    )


def test_the_gaussian_elastic_net_matches_scikit_learn_at_its_variance():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((400, 20)) + 3
    y = x[:, :4] @ [1, -1, 0.3, 0.1] + 2 * rng.standard_normal(400)
    result = fit(
        nj.Linear("x", penalty=nj.ElasticNet(15.0, 0.7)), binned(y[:, None], x=x), nj.Gaussian()
    )
    theirs = ElasticNet(15 * result.params["variance"][0] / 400, l1_ratio=0.7, tol=1e-12).fit(x, y)
    np.testing.assert_allclose(result.params["x"][0], theirs.coef_, atol=1e-5)
    assert np.array_equal(result.params["x"][0] == 0, theirs.coef_ == 0)


@pytest.mark.parametrize("n_neurons", [4, 36])
def test_the_group_lasso_drops_whole_sources_and_meets_its_conditions(n_neurons):
    counts, x = tuned(20_000, n_neurons, rate=0.1)
    counts[1:, 1] += counts[:-1, 0] * (x[1:] > 1)
    terms = nj.Coupling(LogCosine(4, span=0.1), penalty=nj.GroupLasso(60.0)) + nj.History(Lags(2))
    terms += nj.Linear("z", penalty=nj.GroupLasso(40.0))
    result = fit(terms, binned(counts, z=np.c_[x, 3 * np.roll(x, 7)]))
    with jax.enable_x64(True):
        slopes = jax.device_get(
            jax.grad(lambda p: result.bind().log_likelihood(p).sum())(result.params)
        )
    for name, strength in ("coupling", 60), ("z", 40):
        weights, slope = result.params[name], slopes[name]
        norms = np.linalg.norm(weights, axis=-1)
        assert (np.linalg.norm(slope[norms == 0], axis=-1) < strength * 1.02).all()
        np.testing.assert_allclose(
            slope[norms > 0], strength * weights[norms > 0] / norms[norms > 0, None], atol=1.5
        )
    kept = result.params["coupling"] != 0
    assert np.array_equal(kept.any(axis=2), kept.all(axis=2))
    assert kept[1, 0].all()
    assert kept.mean() < 0.5
    errors = result.standard_errors()
    assert np.isnan(errors["coupling"][1, 0]).all()
    assert np.isfinite(errors["history"]).all()


@given(st.integers(0, 2**31), st.booleans())
def test_shrinking_minimizes_its_objective(seed, grouped):
    rng = np.random.default_rng(seed)
    sparse, group = rng.uniform(0.2, 3, 6) * [0, 1, 1, 1, 1, 1], np.array([0, 1, 1, 3, 3, 3])
    penalty = FlatPenalty(np.zeros(6, int), np.zeros(6), sparse, sparse, group if grouped else None)
    start, strengths, stiffness = (
        rng.normal(0, 2, 6),
        rng.uniform(0.1, 3, 1),
        penalty.even_out(rng.uniform(0.5, 2, 6)),
    )

    def value(v):
        sizes = np.sqrt(np.bincount(group, (sparse * v) ** 2)) if grouped else np.abs(sparse * v)
        return strengths[0] * sizes.sum() + np.sum(np.asarray(stiffness) * (v - start) ** 2) / 2

    best = np.asarray(penalty.shrink(strengths, start, stiffness), float)
    assert value(best) <= min(map(value, best + rng.normal(0, 0.02, (50, 6)))) + 1e-5


def test_a_lasso_path_starts_at_zero_and_matches_separate_fits():
    counts, x = tuned()
    rec, terms = binned(counts, x=x), lambda s: nj.Filter("x", Lags(8), penalty=nj.Lasso(s))
    path = nj.penalty_path(nj.GLM(terms("auto")), rec, "x", 6)
    sizes = np.array(
        [np.count_nonzero(np.abs(each.params["x"]) > 1e-9, axis=1) for each in path.fits]
    )
    assert not sizes[0].any()
    assert sizes[1].all()
    alone = fit(terms(path.strengths[4]), rec)
    np.testing.assert_allclose(objectives(path.fits[4]), objectives(alone), atol=1e-3)
    given_order = nj.penalty_path(nj.GLM(terms(1.0)), rec, "x", [2.0, 50.0])
    assert [each.strengths["x"][0] for each in given_order.fits] == [2, 50]


@pytest.mark.slow
def test_cross_validation_chooses_a_lasso_strength_that_predicts_well():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((6000, 60))
    train, test = binned(
        rng.poisson(np.exp(x[:, :3] @ rng.normal(0, 0.3, (3, 6)) - 1.5)), x=x
    ).split(0.25)
    model = nj.GLM(nj.Linear("x", penalty=nj.Lasso()))
    chosen, path = (
        nj.fit(model, train),
        nj.penalty_path(model, train, "x", np.geomspace(200, 1, 12)),
    )
    assert chosen.score(test).mean() > max(each.score(test).mean() for each in path.fits) - 0.01
    assert (chosen.params["x"] == 0).mean() > 0.6


def test_the_chosen_strength_maximizes_the_laplace_evidence():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((5000, 25))
    y = rng.poisson(np.exp(x @ (rng.standard_normal((25, 3)) * [0.03, 0.1, 0.2]) - 1))
    result = fit(nj.Linear("x", penalty=nj.Ridge()), binned(y, x=x))
    for n in range(3):

        def cost(level, n=n):
            ridge = np.diag(np.append(0, np.full(25, np.exp(level))))
            _, value, hessian = newton(sm.add_constant(x), y[:, n], ridge)
            return value + (np.linalg.slogdet(hessian)[1] - 25 * level) / 2

        best = np.exp(optimize.minimize_scalar(cost, bounds=(0, 12)).x)
        assert result.strengths["x"][n] == pytest.approx(best, rel=0.03)
    again = fit(nj.Linear("x", penalty=nj.Ridge(result.strengths["x"])), binned(y, x=x))
    np.testing.assert_allclose(objectives(again), objectives(result), atol=1e-6)


@pytest.mark.slow
def test_each_term_gets_its_own_strength_alone_or_in_a_batch():
    counts, x = tuned(30_000, 40)
    terms = nj.Smooth("x", BSpline(8)) + nj.Smooth("z", BSpline(8))
    signals = {"x": x, "z": np.roll(x, 100)}
    batch, alone = (fit(terms, binned(y, **signals)) for y in (counts, counts[:, :1]))
    assert batch.strengths["z"][0] > 30 * batch.strengths["x"][0]
    assert batch.log_likelihood()[0] == pytest.approx(alone.log_likelihood()[0], abs=0.01)


def test_chosen_strengths_are_free_of_units():
    rng = np.random.default_rng(0)
    x, gain = rng.standard_normal((2, 2000))
    y = np.sin(x)[:, None] * gain[:, None] + rng.standard_normal((2000, 3))
    terms = nj.Smooth("x", BSpline(8), by="gain") + nj.Coupling(Lags(2))
    plain, scaled = (
        fit(terms, binned(y * a, x=x, gain=gain * b), nj.Gaussian())
        for a, b in [(1, 1), (1e4, 1e-5)]
    )
    np.testing.assert_allclose(scaled.predict() / 1e4, plain.predict(), atol=1e-3)


def test_another_optimizer_gets_the_same_strengths():
    counts, x = tuned()
    ours, adam = (
        fit(nj.Smooth("x", BSpline(6)), binned(counts, x=x), optimizer=o)
        for o in (None, optax.adam(0.05))
    )
    np.testing.assert_allclose(objectives(adam), objectives(ours), atol=0.01)
    with pytest.raises(ValueError, match="Leave out optimizer"):
        fit(nj.Linear("x", penalty=nj.Lasso(1.0)), binned(counts, x=x), optimizer=optax.adam(0.05))


@pytest.mark.slow
def test_the_default_scores_like_the_best_single_strength_on_motor_cortex(data):
    counts, velocity = data.motor_cortex()
    train, test = nj.Recording.from_bins(
        counts[:, counts.sum(axis=0) > 500], dt=0.05, signals={"v": velocity}
    ).split(0.8)
    scores = [
        np.median(
            fit(
                nj.Linear("v") + nj.History(Lags(1)) + nj.Coupling(Lags(1), penalty=p), train
            ).score(test)
        )
        for p in ["auto", *map(nj.Ridge, [100.0, 300.0, 1000.0, 3000.0, 1e4])]
    ]
    assert scores[0] > max(scores[1:]) - 0.01


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nj.Lasso(-1), "0 or more"),
        (lambda: nj.Ridge("best"), '"auto"'),
        (lambda: nj.Ridge([0, 1, 2]), "positive one for each"),
        (lambda: nj.ElasticNet(1, 2), "l1_ratio"),
        (lambda: nj.Roughness(1, order=0), "order"),
        (lambda: nj.Linear("x", penalty=nj.Ridge([1.0, 2.0])), "2 strengths for 3"),
        (lambda: nj.Linear("x", penalty=nj.Roughness(1)), "use Ridge"),
        (lambda: nj.Smooth("x", Polynomial(4), penalty=nj.Roughness(1)), "no neighbours"),
    ],
)
def test_bad_penalties_say_what_to_do(make, message):
    counts, x = tuned()
    with pytest.raises(ValueError, match=message):
        fit(make(), binned(counts, x=x))


@given(st.integers(0, 3000), st.floats(-6, 7), st.floats(-7, 3))
def test_the_negative_binomial_law_matches_scipy(count, predictor, log_dispersion):
    size = np.exp(-log_dispersion)
    with jax.enable_x64(True):
        found = float(nj.likelihoods.negative_binomial(predictor, count, 1 / size))
    expected = stats.nbinom.logpmf(count, size, size / (size + np.exp(predictor)))
    assert found == pytest.approx(expected, rel=1e-8, abs=1e-8)


def test_the_negative_binomial_is_smooth_at_no_dispersion(x64):
    value, slope = jax.value_and_grad(nj.likelihoods.negative_binomial, 2)(np.log(9.0), 14, 0.0)
    assert value == pytest.approx(stats.poisson.logpmf(14, 9))
    assert slope == pytest.approx(((14 - 9) ** 2 - 14) / 2)


@pytest.mark.parametrize(("n_bins", "repeats"), [(3000, 1), (40_000, 8)])
def test_the_negative_binomial_matches_statsmodels(n_bins, repeats):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n_bins, 2))
    size, mean = np.tile([0.2, 2, 20], repeats), np.exp(1.5 + x @ [[0.5], [-0.2]])
    y = np.column_stack(
        [rng.negative_binomial(size, size / (size + mean)), rng.binomial(4, 0.5, n_bins)]
    )
    result, poisson = (
        fit(nj.Linear("x"), binned(y, x=x), f) for f in (nj.NegativeBinomial(), None)
    )
    errors = np.column_stack(list(result.standard_errors(information="observed").values()))
    for n in range(3):
        theirs = sm.NegativeBinomial(y[:, n], sm.add_constant(x)).fit(
            method="newton", start_params=[1.5, 0.5, -0.2, 1 / size[n]], disp=False
        )
        assert result.aic[n] == pytest.approx(theirs.aic, abs=0.002)
        assert result.params["dispersion"][n] == pytest.approx(theirs.params[-1], rel=1e-3)
        np.testing.assert_allclose(errors[n], theirs.bse, rtol=0.002)
    assert result.params["dispersion"][-1] == 0
    assert result.log_likelihood()[-1] == pytest.approx(glm(y[:, -1], x).llf, abs=0.001)
    tails = nj.likelihood_ratio_test(result, poisson).p_value
    assert tails[-1] == 1
    assert tails[:-1].max() < 1e-6
