"""Tuning curves fitted to a population."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import neurojax as nj
from neurojax.coding import Cosine, Gaussian, RectifiedCosine, VonMises, fit_tuning

DIRECTIONS = np.repeat(np.arange(0, 360, 30.0), 20)


def test_von_mises_fits_match_scipy_beside_silent_and_untuned_neurons():
    rng = np.random.default_rng(0)
    truth = VonMises(rng.uniform(20, 340, 200), 2, 40, 5, period=360)
    counts = rng.poisson(truth(DIRECTIONS) / 2)
    counts[:, -3:] = np.c_[rng.poisson(3, 240), np.zeros(240), np.arange(240) == 7]
    fit = fit_tuning(VonMises, counts, DIRECTIONS, window=0.5, period=360)
    assert fit.status.tolist() == ["converged"] * 197 + ["untuned", "silent", "untuned"]
    assert_allclose(fit.curves(77.0)[-3:], 2 * counts[:, -3:].mean(axis=0))
    assert np.isnan(fit.standard_errors.preferred[-3:]).all()
    names = "preferred", "concentration", "peak", "baseline"
    true, found, errors = (
        np.array([getattr(curves, name)[:197] for name in names])
        for curves in (truth, fit.curves, fit.standard_errors)
    )
    assert_allclose(((found - true) / errors).std(axis=1), 1, atol=0.15)

    def loss(p):
        rate = p[3] + (p[2] - p[3]) * np.exp(p[1] * (np.cos(np.radians(DIRECTIONS - p[0])) - 1))
        return -stats.poisson.logpmf(counts[:, 0], rate / 2).sum()

    best = optimize.minimize(loss, true[:, 0])
    assert_allclose(fit.log_likelihood[0], -best.fun, atol=1e-3)
    assert_allclose(found[:, 0], best.x, rtol=2e-3)
    halves = rng.binomial(counts, 0.5)
    binned, signals = np.stack([halves, counts - halves], axis=1), {"x": DIRECTIONS}
    rec = nj.Recording.from_bins(binned, dt=0.25, signals=signals)
    assert_allclose(fit_tuning(VonMises, rec, "x", period=360).curves.peak, fit.curves.peak)
    code = nj.coding.code_of(fit.curves)
    assert code.period == 360
    assert_allclose(
        nj.coding.fisher_information(code, 9), nj.coding.fisher_information(truth, 9), rtol=0.1
    )


@pytest.mark.slow
def test_counts_of_three_times_poissons_variance_keep_the_errors_and_the_level():
    rng = np.random.default_rng(0)
    truth = VonMises(rng.uniform(20, 340, 200), 2, 40, 5, period=360)
    means = np.c_[truth(DIRECTIONS) / 2, np.full((240, 200), 5)]
    counts = rng.poisson(rng.gamma(means / 2, 2))
    fit = fit_tuning(VonMises, counts, DIRECTIONS, window=0.5, period=360)
    errors = (fit.curves.preferred[:200] - truth.preferred) / fit.standard_errors.preferred[:200]
    assert errors.std() == pytest.approx(1, abs=0.15)
    assert np.mean(fit.status[200:] != "untuned") <= 0.03


@pytest.mark.slow
def test_the_place_cell_has_its_published_field(data):
    cell = data.case_study("place_cell")
    counts = np.isin(cell["t"], cell["spiketimes"])[:, None]
    rec = nj.Recording.from_bins(counts, dt=0.001, signals={"x": cell["X"]})
    fit = fit_tuning(Gaussian, rec, "x", baseline=False)
    found = np.r_[fit.curves.preferred, fit.curves.width, fit.curves.peak]
    assert_allclose(found, [63.16296, 9.56689, 11.2855], rtol=3e-4)
    assert_allclose(6 - 2 * fit.log_likelihood, 2708.77636, atol=1e-3)
    assert_allclose(fit.standard_errors.width, 9.56689**3 * 0.000423, rtol=3e-3)


@pytest.mark.slow
def test_a_cosine_is_a_glm_with_the_identity_link():
    counts = np.random.default_rng(0).poisson(Cosine([-20.0], 30, 18, period=360)(DIRECTIONS))
    angle = np.radians(DIRECTIONS - 360)
    fit = fit_tuning(Cosine, counts, angle)
    with pytest.warns(Warning, match="link"):
        family = sm.GLM(
            counts,
            np.c_[angle**0, np.cos(angle), np.sin(angle)],
            sm.families.Poisson(sm.families.links.Identity()),
        )
    glm = family.fit()
    mean, c, s = glm.params
    found = np.r_[fit.curves.baseline, fit.curves.peak, fit.curves.preferred]
    assert_allclose(found, [mean, mean + np.hypot(c, s), np.arctan2(s, c)], rtol=1e-3)
    assert_allclose(fit.standard_errors.baseline, glm.bse[0], rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("baseline", [0, 3])
def test_rectified_cosines_are_likelier_than_the_truth(baseline):
    rng = np.random.default_rng(0)
    truth = RectifiedCosine(rng.uniform(0, 360, 60), 30, baseline, threshold=0.2, period=360)
    counts = rng.poisson(truth(DIRECTIONS))
    fit = fit_tuning(RectifiedCosine, counts, DIRECTIONS, period=360, baseline=baseline > 0)
    true, found = (stats.poisson.logpmf(counts, c(DIRECTIONS)).sum(0) for c in (truth, fit.curves))
    assert_allclose(fit.log_likelihood, found)
    assert (found > true).all()
    assert_allclose(fit.curves.threshold.mean(), 0.2, atol=0.01)


@pytest.mark.slow
def test_fields_over_a_far_line_and_a_sampled_angle_with_lost_tracking():
    rng, times = np.random.default_rng(0), np.arange(0, 400, 0.005)
    x, heading = 1e6 + 100 * np.sin(times / 3.1), (times * 100) % 360
    truth = Gaussian([[1e6 - 40, 5], [1e6 + 30, 200]], [[15, 40]], 60, 1, period=(None, 360))
    fired = rng.random((len(times), 2)) < truth(np.c_[x, heading]) * 0.005
    x[1000:2000] = np.nan
    signals = {"x": (times, x), "heading": nj.Signal(times, heading, period=360)}
    spikes = [times[column] for column in fired.T]
    rec = nj.Recording.from_spikes(
        spikes, dt=0.02, epochs=[(0, 400)], signals=signals, observed={1: [(0, 300)]}
    )
    with pytest.warns(nj.NeurojaxWarning, match="left out"):
        fit = fit_tuning(Gaussian, rec, ("x", "heading"))
    assert fit.curves.period == (None, 360)
    for name in ("preferred", "width", "peak", "baseline"):
        true, found, error = (getattr(c, name) for c in (truth, fit.curves, fit.standard_errors))
        assert (abs(found - true) < 3.5 * error).all()
    assert (fit.standard_errors.preferred < [1.5, 4]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((VonMises, np.ones((240, 2)), DIRECTIONS), "period=360"),
        ((VonMises, np.ones((240, 2)) / 3, DIRECTIONS / 60), "not rates"),
        ((Gaussian, np.ones((240, 2)), DIRECTIONS > 100), "2 distinct values"),
        ((Cosine, np.ones((240, 2)), np.ones((240, 2))), "one angle"),
        ((Gaussian, np.ones((2, 240)), DIRECTIONS), "transpose"),
    ],
)
def test_bad_input_names_its_cure(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit_tuning(*arguments)
