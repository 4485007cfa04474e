import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

import neurojax as nj

GAMMA = nj.GLM(family=nj.Renewal("gamma"))
TABLE = {
    "exponential": ({"rate": 25.00725}, 1662.1553, 0.146846),
    "gamma": ({"shape": 1.755405, "scale": 0.02278015}, 1722.3768, 0.072397),
    "lognormal": ({"sigma": 0.774684, "median": 0.02929697}, 1772.6083, 0.031163),
    "inverse_gaussian": ({"mean": 0.03998840, "shape": 0.04931817}, 1776.4310, 0.018783),
}


@pytest.fixture(scope="module")
def retina(data):
    times = data.case_study("retina")["SpikesLow"]
    return nj.Recording.from_spikes([times], dt=0.001, epochs=[(0, 30)])


@pytest.mark.parametrize("law", TABLE)
def test_the_retinal_table(retina, law):
    params, log_likelihood, ks = TABLE[law]
    exact = nj.fit_intervals(np.diff(retina.spike_times[0]), law)
    assert exact.params == pytest.approx(params, rel=1e-6)
    assert exact.log_likelihood() == pytest.approx(log_likelihood, abs=1e-4)
    assert nj.time_rescaling(exact).ks == pytest.approx(ks, abs=1e-6)

    fit, edged = nj.fit(nj.GLM(family=nj.Renewal(law)), retina), nj.fit_intervals(retina, law)
    assert edged.params == pytest.approx(params, rel=2e-3)
    assert fit.log_likelihood() == pytest.approx(edged.log_likelihood(), abs=1e-6)
    assert fit.log_likelihood() == pytest.approx(log_likelihood, abs=2.5)
    assert np.exp(-fit.params["intercept"]) / 1000 == pytest.approx(edged.law.standard[0])
    assert nj.time_rescaling(fit).ks == pytest.approx(ks, abs=1e-3)


def test_comparison_with_a_binned_model_is_on_one_scale(retina):
    exponential, gamma = (
        nj.fit(nj.GLM(family=nj.Renewal(law)), retina) for law in ("exponential", "gamma")
    )
    poisson = nj.fit(nj.GLM(), retina)
    table = nj.compare([poisson, exponential, gamma])
    assert table["aic"][:2] == pytest.approx(7035.319, abs=1e-3)
    assert table["aic"][2] - table["aic"][1] == pytest.approx(gamma.aic - exponential.aic)
    gain = (gamma.log_likelihood() - exponential.log_likelihood())[0]
    assert gamma.score() == pytest.approx(gain / 750 / np.log(2))
    assert nj.likelihood_ratio_test(gamma, exponential).statistic == pytest.approx(2 * gain)
    for other in poisson, nj.fit(nj.GLM(family=nj.Renewal("lognormal")), retina):
        with pytest.raises(ValueError, match="neither is nested"):
            nj.likelihood_ratio_test(gamma, other)
    with pytest.raises(ValueError, match="no deviance"):
        gamma.deviance()
    with pytest.raises(ValueError, match="cannot be zero"):
        nj.wald_test(gamma, "shape")


def test_interval_fits_and_errors_have_their_closed_forms():
    rng = np.random.default_rng(0)
    ragged = {unit: rng.gamma(k, 0.01, n) for unit, k, n in [("a", 0.3, 400), ("b", 40, 900)]}
    fit, moments = (nj.fit_intervals(ragged, "gamma", m) for m in ("likelihood", "moments"))
    assert fit.unit_ids == ["a", "b"]
    for i, x in enumerate(ragged.values()):
        k, _, scale = stats.gamma.fit(x, floc=0)
        information = [[special.polygamma(1, k), 1 / scale], [1 / scale, k / scale**2]]
        errors = np.sqrt(np.diag(np.linalg.inv(information)) / len(x))
        assert [v[i] for v in fit.params.values()] == pytest.approx([k, scale], rel=1e-7)
        assert [v[i] for v in fit.standard_errors().values()] == pytest.approx(errors, rel=1e-4)
        assert fit.density([0.3])[i] == pytest.approx(stats.gamma.pdf(0.3, k, scale=scale))
        assert moments.params["shape"][i] == pytest.approx(x.mean() ** 2 / x.var())
        assert moments.params["scale"][i] == pytest.approx(x.var() / x.mean())


@pytest.mark.parametrize("method", ["likelihood", "moments"])
def test_trials_of_three_spikes_do_not_bias_the_fit(method):
    rng = np.random.default_rng(1)
    trains = [np.cumsum(rng.gamma(3, 0.05 / 3, 1500)) - 1 for _ in range(400)]
    epochs = np.arange(250)[:, None] * 0.25 + [0, 0.15]
    rec = nj.Recording.from_spikes(trains, dt=0.005, epochs=epochs)
    assert np.concatenate(nj.describe.intervals(rec)).mean() < 0.045  # the whole ones are short
    fit = nj.fit_intervals(rec, "gamma", method)
    assert fit.law.standard[0].mean() == pytest.approx(0.05, rel=0.005)
    assert fit.params["shape"].mean() == pytest.approx(3, rel=0.015)
    z = (fit.params["shape"] - 3) / fit.standard_errors()["shape"]
    assert 0.92 < np.mean(np.abs(z) < 1.96) < 0.98


@pytest.mark.slow
def test_trials_that_start_with_a_spike():
    rng = np.random.default_rng(2)
    times = np.cumsum(rng.gamma(4, 0.05 / 4, (3000, 12)), axis=1) + np.c_[:3000]
    epochs = np.add.outer(range(3000), [0, 0.15])
    fits = [
        nj.fit(
            nj.GLM(family=nj.Renewal("gamma", start="spike")),
            nj.Recording.from_spikes([spikes], dt=0.005, epochs=epochs),
        )
        for spikes in (times.ravel(), np.append(times, epochs[:, 0]))
    ]
    for name, truth in {"intercept": np.log(0.1), "shape": 4}.items():
        assert abs(fits[0].params[name] - truth) < 2.5 * fits[0].standard_errors()[name]
        assert fits[1].params[name] == pytest.approx(fits[0].params[name])


class Inhomogeneous:
    """Several spikes to some bins, an empty epoch, lost tracking, and a unit seen only in part."""

    dt, epochs, seen = 0.02, [(0, 30), (31, 31.04), (32, 60)], [(0, 10), (40, 50)]

    def __init__(self):
        rng, centres = np.random.default_rng(3), np.arange(3000) * self.dt + self.dt / 2
        self.x = np.sin(centres * 2) + 0.5 * rng.standard_normal(3000)
        expected = np.r_[0, np.cumsum(0.4 * np.exp(0.6 * self.x))]
        rescaled = np.cumsum(rng.gamma(2.5, 1 / 2.5, (2, 1000)), axis=1) * 1.3
        self.trains = [np.interp(u, expected, np.arange(3001) * self.dt) for u in rescaled]
        self.trains = [t[((t < 31) | (t > 32)) & (t < 60)] for t in self.trains]
        self.x[300:310] = np.nan
        self.rec = nj.Recording.from_spikes(
            self.trains,
            dt=self.dt,
            epochs=self.epochs,
            signals={"x": (centres, self.x)},
            observed={1: self.seen},
        )
        self.stretches = [[(0, 6), (6.2, 30), *self.epochs[1:]], [(0, 6), (6.2, 10), (40, 50)]]
        self.model = nj.GLM(nj.Linear("x"), nj.Renewal("gamma"))
        self.fit = nj.fit(self.model, self.rec)

    def log_likelihood(self, point, neuron, stretches=None):
        (intercept, slope, k), total = point, 0
        rates, law = np.exp(intercept + slope * np.nan_to_num(self.x)), stats.gamma(k, scale=1 / k)
        for start, stop in stretches or self.stretches[neuron]:
            t = self.trains[neuron][(self.trains[neuron] >= start) & (self.trains[neuron] < stop)]
            edges = np.r_[start, t, stop] / self.dt
            u = np.diff(np.interp(edges, np.arange(3001), np.r_[0, np.cumsum(rates)]))
            if not len(t):
                total += np.log(stats.gamma.sf(u[0], k + 1, scale=1 / k) - u[0] * law.sf(u[0]))
                continue
            total += law.logpdf(u[1:-1]).sum() + law.logsf(u[[0, -1]]).sum()
            total += np.log(rates[(t / self.dt).astype(int)] / self.dt).sum()
        return total

    def optimum(self, neuron, stretches=None):
        def loss(point):
            return -self.log_likelihood(point, neuron, stretches)

        options = {"fatol": 1e-7, "xatol": 1e-5}
        return optimize.minimize(loss, [-1.2, 0.6, 2.5], method="Nelder-Mead", options=options)


@pytest.fixture(scope="module")
def case():
    with pytest.warns(nj.NeurojaxWarning, match="10 of 2902 bins are left out"):
        return Inhomogeneous()


@pytest.mark.parametrize("neuron", [0, 1])
def test_inhomogeneous_renewal_agrees_with_scipy(case, neuron):
    fit, best = case.fit, case.optimum(neuron)
    point = np.array([values[neuron] for values in fit.params.values()])
    assert fit.status[neuron] == "converged"
    assert fit.log_likelihood()[neuron] == pytest.approx(case.log_likelihood(point, neuron))
    assert fit.log_likelihood()[neuron] == pytest.approx(-best.fun, abs=1e-3)

    def bend(a, b):
        signs = [(s, t) for s in (-1, 1) for t in (-1, 1)]
        return sum(s * t * case.log_likelihood(point + s * a + t * b, neuron) for s, t in signs)

    hessian = np.array([[bend(a, b) for a in 1e-3 * np.eye(3)] for b in 1e-3 * np.eye(3)]) / 4e-6
    np.testing.assert_allclose(fit.covariance()[neuron], np.linalg.inv(-hessian), rtol=1e-3)


def test_the_renewal_problem_is_differentiable(case):
    total = jax.jit(jax.value_and_grad(lambda p, problem: problem.log_likelihood(p)[0]))
    away, point = {"intercept": -1.0, "x": 0.3, "shape": 2.0}, np.array([-1, 0.3, 2])
    value, gradient = total({k: np.full(2, v, "f4") for k, v in away.items()}, case.fit.bind())
    assert value == pytest.approx(case.log_likelihood(point, 0), abs=0.01)
    expected = optimize.approx_fprime(point, case.log_likelihood, 1e-6, 0)
    assert [gradient[name][0] for name in away] == pytest.approx(expected, rel=1e-3)


@pytest.mark.filterwarnings("ignore:10 of")
@pytest.mark.slow
def test_folds_cut_the_intervals(case):
    folds = nj.cross_validate(case.model, case.rec, 2, by="time")
    cut = case.rec.times[folds.fold == 1][0] - case.dt / 2
    first, second = [(0, 6), (6.2, cut)], [(cut, 30), *case.epochs[1:]]
    point = [values[0] for values in folds.params[1].values()]
    assert case.log_likelihood(point, 0, first) > -case.optimum(0, first).fun - 1e-3
    assert folds.log_likelihood[1, 0] == pytest.approx(case.log_likelihood(point, 0, second))


def test_neurons_with_no_shape_to_estimate_spoil_no_other():
    good = np.cumsum(np.random.default_rng(4).gamma(2, 0.02, 200))
    trains = {
        "good": good,
        "twice": good.repeat(2),
        "none": [],
        "one": [3.0],
        "clock": np.r_[1:70] / 7,
    }
    with pytest.warns(nj.NeurojaxWarning, match="duplicate"):
        rec = nj.Recording.from_spikes(trains, dt=0.001, epochs=[(0, 10)])
    with pytest.warns(nj.NeurojaxWarning) as caught:
        fit = nj.fit(GAMMA, rec)
    assert "2 of 5 units (one, clock) have too few whole intervals" in str(caught[-1].message)
    assert fit.status.tolist() == ["converged"] * 2 + ["silent"] + ["converged"] * 2
    alone = nj.fit(GAMMA, nj.Recording.from_spikes([good], dt=0.001, epochs=[(0, 10)]))
    assert fit.params["shape"][:4] == pytest.approx([alone.params["shape"][0]] * 2 + [1, 1])
    assert np.exp(fit.params["intercept"][3:]) == pytest.approx([1e-4, 7e-3], rel=1e-3)
    assert np.isnan(fit.standard_errors()["shape"]).tolist() == [False] * 2 + [True] * 3
    with pytest.warns(nj.NeurojaxWarning, match=r"\(none, one, clock\) have too few"):
        assert np.isnan(nj.fit_intervals(rec).params["scale"][2:]).all()


def test_counts_serve_in_fine_bins_only():
    times = np.cumsum(np.random.default_rng(5).gamma(4, 0.01, 20_000))
    fine, coarse = (np.bincount((times / dt).astype(int)) for dt in (0.002, 0.05))
    fit = nj.fit(GAMMA, nj.Recording.from_bins(fine[:, None], dt=0.002))
    assert fit.params["shape"] == pytest.approx(4, rel=0.03)
    assert nj.time_rescaling(fit).p_value > 0.05
    with pytest.raises(ValueError, match=r"hide the intervals.*exact spike times"):
        nj.fit(GAMMA, nj.Recording.from_bins(coarse[:, None], dt=0.05))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nj.Renewal("weibull"), "'gamma', 'inverse_gaussian'"),
        (lambda: nj.Renewal(start="late"), '"ongoing" or "spike"'),
        (lambda: nj.GLM(nj.Linear("shape"), nj.Renewal()), "used twice"),
        (lambda: nj.fit_intervals([[0.1, 0.2], [0.1, 0.0]]), r"units \(1\).*duplicates"),
        (lambda: nj.fit_intervals([0.1, np.nan]), "positive and finite"),
        (lambda: nj.fit_intervals([[[0.1], [0.2, 0.3]]]), "one flat array"),
        (lambda: nj.fit_intervals([0.1, 0.2], method="bayes"), '"moments"'),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
