"""What is drawn, against values worked out here from the spikes."""

import subprocess
import sys
from io import BytesIO
from itertools import product

import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib import rcParams
from matplotlib.figure import Figure
from scipy import stats

import neurojax as nj
from neurojax import describe, plot
from neurojax.analysis.connectivity import Connectivity
from neurojax.fitting.information import Informer

DT, IDS = 0.01, ["$x^$", "_a", 7, "silent"]


@pytest.fixture
def ax():
    """Every figure must also render, and leave matplotlib's settings alone."""
    figure, before = Figure(figsize=(3, 2), dpi=40), rcParams.copy()
    yield figure.subplots()
    figure.savefig(BytesIO(), format="raw")
    assert dict.items(rcParams) == dict.items(before)


def fresh():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def curve(ax, label=None):
    """The first line that is data, or that with this label."""
    lines = [line for line in ax.lines if len(line.get_xdata()) > 2]
    return next(line for line in lines if label in (None, line.get_label())).get_xydata().T


def band_at(ax, x):
    points = np.vstack([path.vertices for path in ax.collections[0].get_paths()])
    there = points[np.isclose(points[:, 0], x), 1]
    return there.min(), there.max()


def cells(ax):
    mesh = ax.collections[0]
    return mesh.get_coordinates()[0, :, 0], mesh.get_array().filled(np.nan)


def ticks(line):
    x, y = line.get_xydata().T
    return x[::3], np.round((y[::3] + y[1::3]) / 2)


@pytest.fixture(scope="module")
def counts():
    """The first unit never fires twice running, and drives the second a bin later."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.2, (4000, 4)) * [1, 1, 1, 0]
    counts[1:, 0] *= counts[:-1, 0] == 0
    counts[1:, 1] += rng.poisson(0.6 * counts[:-1, 0])
    return counts


@pytest.fixture(scope="module")
def rec(counts):
    return nj.Recording.from_bins(counts, dt=DT, unit_ids=IDS)


@pytest.fixture(scope="module")
def fit(rec):
    lags = nj.bases.Lags(3)
    with pytest.warns(nj.NeurojaxWarning):
        return nj.fit(nj.GLM(nj.History(lags) + nj.Coupling(lags, penalty=None)), rec)


def regression(counts, target):
    """Statsmodels' fit of the same model, with a column for each source and lag."""
    import statsmodels.api as sm

    columns = [np.pad(counts[:-lag, n], (lag, 0)) for n, lag in product(range(3), (1, 2, 3))]
    design = sm.add_constant(np.transpose(columns), prepend=False)
    return sm.GLM(counts[:, target], design, sm.families.Poisson()).fit()


@pytest.fixture(scope="module")
def renewal():
    rng = np.random.default_rng(1)
    gaps = {"_a": rng.gamma(3, 0.02, 400), "b": rng.exponential(0.1, 300)}
    return gaps, nj.fit_intervals(gaps, "exponential")


def test_importing_and_drawing_on_given_axes_need_no_pyplot():
    script = (
        "import sys, neurojax as nj; assert 'matplotlib' not in sys.modules\n"
        "from matplotlib.figure import Figure\n"
        "curve = nj.detection.roc_curve([2, 3], [1, 2])\n"
        "nj.plot.roc(curve, ax=Figure().subplots())\n"
        "assert 'matplotlib.pyplot' not in sys.modules\n"
        "assert nj.plot.roc(curve).get_ylabel() == 'Hit rate'"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_population_raster_has_each_spike_and_tints_gaps(ax):
    spikes = {"$x^$": [0.1, 2.5], "_a": [0.4, 0.7, 3.5]}
    rec = nj.Recording.from_spikes(spikes, dt=DT, epochs=[(0, 1), (2, 4)])
    assert plot.raster(rec, ["_a", "$x^$"], ax=ax) is ax
    np.testing.assert_allclose(ticks(ax.lines[0]), [[0.4, 0.7, 3.5, 0.1, 2.5], [0, 0, 0, 1, 1]])
    assert [text.get_text() for text in ax.get_yticklabels()] == ["_a", "$x^$"]
    tinted = ~ax.images[0].get_array().mask
    np.testing.assert_array_equal(tinted, np.tile(np.arange(400) // 100 == 1, (2, 1)))
    assert ticks(plot.raster(rec, window=(0.5, 3), ax=fresh()).lines[0])[0].tolist() == [2.5, 0.7]


def test_many_spikes_are_shown_as_a_rate(ax):
    counts = np.random.default_rng(0).poisson(1.0, (800, 400))
    plot.raster(nj.Recording.from_bins(counts, dt=DT), ax=ax)
    expected = counts.reshape(400, 2, 400).mean(axis=1).T / DT
    np.testing.assert_allclose(ax.images[0].get_array(), expected, atol=1e-6)
    assert not ax.lines


def test_trials_are_grouped_by_condition(ax):
    rec = nj.Recording.from_spikes({5: [1.1, 2.2, 2.9, 3.3]}, dt=DT, epochs=[(0, 4)])
    plot.raster(describe.align(rec, [1, 2, 3], (-0.2, 0.5)), 5, by=["r", "l", "r"], ax=ax)
    np.testing.assert_allclose(ticks(ax.lines[0]), [[0.2], [0]])
    np.testing.assert_allclose(ticks(ax.lines[1]), [[0.1, -0.1, 0.3], [1, 2, 2]])
    assert [text.get_text() for text in ax.get_yticklabels()] == ["l", "r"]


def test_psth_with_its_error_and_literal_names(ax, counts):
    trials = counts.reshape(40, 100, 4)
    result = describe.psth(nj.Recording.from_bins(trials, dt=DT, unit_ids=IDS), 0.1)
    rates = trials.reshape(40, 10, 10, 4).mean(axis=2) / DT
    plot.psth(result, ax=ax)
    np.testing.assert_allclose(curve(ax, "_a"), [np.arange(10) / 10 + 0.05, rates.mean(0)[:, 1]])
    error = stats.sem(rates[:, 0, 0]) * np.array([-1, 1])
    np.testing.assert_allclose(band_at(ax, 0.05), rates[:, 0, 0].mean() + error)
    assert legend(ax) == ["$x^$", "_a", "unit 7", "silent"]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Time from event (s)", "Rate (spikes/s)")


def test_many_curves_make_an_image_that_can_be_sorted(ax):
    peaks = np.random.default_rng(0).permutation(12)
    trials = np.tile(1 + 3 * (np.arange(12)[:, None] == peaks), (5, 1, 1))
    plot.psth(describe.psth(nj.Recording.from_bins(trials, dt=DT), DT), sort=True, ax=ax)
    np.testing.assert_allclose(cells(ax)[1], 0.25 + 0.75 * np.eye(12))
    assert [int(text.get_text()) for text in ax.get_yticklabels()] == peaks.argsort().tolist()


def test_a_coupling_filter_and_its_band_cost_one_hessian(ax, fit, counts, monkeypatch):
    measured, measure = [], Informer.measure
    monkeypatch.setattr(Informer, "measure", lambda s, n: measured.extend(n) or measure(s, n))
    fit._kept.clear()
    plot.filter(fit, "coupling", "_a", source="$x^$", ax=ax)
    truth = regression(counts, 1)
    np.testing.assert_allclose(curve(ax), [[0.01, 0.02, 0.03], truth.params[:3]], atol=1e-3)
    np.testing.assert_allclose(band_at(ax, 0.02), truth.conf_int()[1], atol=1e-3)
    assert ax.get_title() == "Unit $x^$ → unit _a"
    assert set(measured) == {1}


def test_weights_with_no_estimate_are_marked_and_silence_is_said(ax, fit):
    plot.filter(fit, "history", "$x^$", ax=ax)
    assert np.isnan(curve(ax)[1]).tolist() == [True, False, False]
    assert [line.get_xdata().tolist() for line in ax.lines if line.get_marker() == "v"] == [[0.01]]
    assert legend(ax) == ["no finite estimate"]
    assert ax.get_ylim()[0] > -1
    assert plot.filter(fit, "history", "silent", ax=fresh()).texts[0].get_text() == "Too few spikes"


def test_coupling_matrix_is_target_by_source(ax, fit, counts):
    shown = plot.coupling(fit, ax=ax).images[0]
    values = shown.get_array().filled(np.nan)
    assert values[1, 0] == pytest.approx(regression(counts, 1).params[0], abs=1e-3)
    assert np.isnan([*np.diag(values), *values[3]]).all()
    assert shown.get_clim() == (-values[1, 0], values[1, 0])
    found = plot.coupling(fit, ["_a", "$x^$"], significant=True, ax=fresh()).images[0].get_array()
    assert np.argwhere(found.filled(0) > 0).tolist() == [[0, 1]]


def test_lone_pairs_stay_visible_in_a_large_matrix(ax):
    size = np.zeros((400, 400))
    size[300, 20] = -2
    result = Connectivity(list(range(400)), size, size, size != 0, size, size, size > 0)
    (points,) = plot.coupling(result, significant=True, ax=ax).collections
    assert (points.get_offsets().tolist(), points.get_array().tolist()) == ([[20, 300]], [-2])


def test_tuning_of_a_gaussian_fit_to_labels(ax):
    side = np.tile(["$a^$", "_b"], 100)
    values = np.random.default_rng(0).normal(size=(200, 1)) - 3 * (side == "_b")[:, None]
    rec = nj.Recording.from_bins(values, dt=DT, signals={"side": side})
    fit = nj.fit(nj.GLM(nj.Linear("side"), nj.Gaussian(), intercept=False), rec)
    plot.tuning_curve(fit, "side", ax=ax)
    groups = values.reshape(100, 2)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), groups.mean(0), atol=1e-4)
    reach = 1.96 * np.sqrt(groups.var(0, ddof=1).mean() / 100)
    ends = np.array(ax.collections[0].get_segments())[..., 1]
    np.testing.assert_allclose(ends, groups.mean(0)[:, None] + [-reach, reach], atol=2e-3)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("side", "Response")


@pytest.fixture(scope="module")
def arena():
    """The rate is `10 exp(x)`, and the corner where both are large is never visited."""
    rng = np.random.default_rng(0)
    place = rng.uniform(0, [2, 1], (20_000, 2))
    place = place[(place < [1, 0.5]).any(axis=1)]
    counts = rng.poisson(np.exp(place[:, :1]))
    return nj.Recording.from_bins(counts, dt=0.1, signals={"place": place})


def test_place_field_leaves_unvisited_places_blank(ax, arena):
    result = describe.tuning_curve(arena, "place", [np.linspace(0, 2, 5), np.linspace(0, 1, 3)])
    edges, rates = cells(plot.place_field(result, ax=ax))
    expected = np.diff(10 * np.exp(edges)) / 0.5 * np.array([[1, 1, 1, 1], [1, 1, np.nan, np.nan]])
    np.testing.assert_allclose(rates, expected, rtol=0.06)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("place[0]", "place[1]")


@pytest.mark.slow
def test_fitted_place_field(ax, arena):
    fit = nj.fit(nj.GLM(nj.Smooth("place", nj.bases.BSpline(4))), arena)
    _, rates = cells(plot.place_field(fit, "place", ax=ax))
    np.testing.assert_allclose(rates[10], 10 * np.exp(np.linspace(0, 2, 50)), rtol=0.1)
    assert np.isnan(rates[28:, 28:]).all()
    assert np.isfinite(rates[:24]).all()
    with pytest.raises(ValueError, match="place_field"):
        plot.tuning_curve(fit, "place")


@pytest.mark.slow
def test_aic_by_order_has_the_published_least(ax, data):
    rec = nj.Recording.from_spikes(
        [data.case_study("retina")["SpikesLow"]], dt=1e-3, epochs=[(0, 30)]
    )
    plot.aic(nj.sweep(nj.GLM(nj.History(nj.bases.Lags(14))), rec), ax=ax)
    expected = np.array([7035.319, 6850.075, 6856.457]) - 6850.075
    np.testing.assert_allclose(curve(ax)[1, [0, 7, 14]], expected, atol=0.01)
    assert np.flatnonzero(ax.lines[0].get_markevery()).tolist() == [7]


def test_interval_histogram_under_a_model(ax, renewal):
    gaps, law = renewal
    spikes = {unit: np.cumsum(np.r_[0, each]) for unit, each in reversed(gaps.items())}
    rec = nj.Recording.from_spikes(spikes, dt=0.001, epochs=[(0, 60)])
    plot.intervals(rec, "_a", models={"_$law": law}, ax=ax)
    density, edges, _ = ax.patches[0].get_data()
    np.testing.assert_allclose(density, np.histogram(gaps["_a"], edges)[0] / 400 / np.diff(edges))
    x, model = curve(ax)
    np.testing.assert_allclose(model, stats.expon.pdf(x, scale=gaps["_a"].mean()), rtol=1e-4)
    assert legend(ax) == ["_$law"]


def test_ks_and_autocorrelation_with_their_bands(ax, renewal):
    gaps, law = renewal
    test = nj.time_rescaling(law, estimated=False)
    uniform = stats.expon.cdf(gaps["b"], scale=gaps["b"].mean())
    x, shares = curve(plot.ks(test, "b", ax=ax))
    np.testing.assert_allclose(shares, stats.ecdf(uniform).cdf.evaluate(x), atol=1e-9)
    reach = stats.kstwo(300).ppf(0.95)
    np.testing.assert_allclose(band_at(ax, x[99]), [x[99] - reach, x[99] + reach], atol=1e-4)
    both = plot.ks({"one": test, "_two": test}, "b", difference=True, ax=fresh())
    np.testing.assert_allclose(curve(both, "_two")[1], shares - x)

    other, z = plot.autocorrelation(test, "b", lags=5, ax=fresh()), stats.norm.ppf(uniform)
    z -= z.mean()
    np.testing.assert_allclose(curve(other)[1], np.correlate(z, z, "full")[300:305] / (z @ z), 1e-3)
    np.testing.assert_allclose(band_at(other, 3), np.array([-1.96, 1.96]) / 300**0.5, 1e-4)


def test_correlogram_lag_is_the_targets(ax, rec, counts):
    plot.correlogram(describe.cross_correlogram(rec), "$x^$", "_a", ax=ax)
    rates, edges, _ = ax.patches[0].get_data()
    np.testing.assert_allclose(edges[rates.argmax() :][:2], [0.005, 0.015])
    assert rates.max() == pytest.approx(counts[:-1, 0] @ counts[1:, 1] / counts[:-1, 0].sum() / DT)
    assert ax.lines[0].get_ydata()[0] == pytest.approx(counts[:, 1].mean() / DT)


def test_roc_of_few_and_many(ax):
    plot.roc(nj.detection.roc_curve([2, 3], [1, 2]), ax=ax)
    np.testing.assert_allclose(curve(ax), [[0, 0, 0.5, 1], [0, 0.5, 1, 1]])
    many = nj.detection.roc_curve(*np.random.default_rng(0).normal(size=(2, 10, 400)))
    assert len(plot.roc(many, ax=fresh()).collections[0].get_segments()) == 400


def test_posterior_keeps_gaps_and_sums_over_other_dimensions(ax):
    spikes, signal = [[0.1, 0.2, 5.7], [0.6, 5.1, 5.2]], np.array([[1.0, 2.0], [3.0, 1.0]])
    rec = nj.Recording.from_spikes(spikes, dt=0.5, epochs=[(0, 1), (5, 6)], signals={"s": signal})
    grid = np.array([1.0, 2.0, 3.0]), np.array([1.0, 4.0])
    result = nj.decode.bayes(jnp.asarray, rec, "s", grid=grid, window=0.5)
    first, second = (
        stats.poisson.pmf(np.c_[seen], values / 2)
        for seen, values in zip([[2, 0, 0, 1], [0, 1, 2, 0]], grid, strict=True)
    )
    first, second = (each / each.sum(axis=1, keepdims=True) for each in (first, second))
    edges, shown = cells(plot.posterior(result, ax=ax))
    np.testing.assert_allclose(edges, [0, 0.5, 1, 5, 5.5, 6])
    np.testing.assert_allclose(shown.T, np.insert(first, 2, np.nan, axis=0), 1e-5)
    np.testing.assert_allclose(curve(ax)[1], [1, 1, np.nan, 3, 3])
    _, shown = cells(plot.posterior(result, at=5.3, ax=fresh()))
    np.testing.assert_allclose(shown, np.outer(second[2], first[2]), 1e-5)
    assert ax.get_ylabel() == "s[0]"
    whole = nj.decode.bayes(jnp.asarray, rec, "s", grid=grid, window="trial")
    np.testing.assert_allclose(cells(plot.posterior(whole, ax=fresh()))[0], [0, 1, 5, 6])


def test_errors_name_the_cure(rec, fit):
    for call, message in [
        (lambda: plot.raster(rec, 0), r"no unit 0.*by id.*'_a', 7"),
        (lambda: plot.raster(rec, "7"), "no unit '7'"),
        (lambda: plot.raster(rec, window=(100, 200)), "misses the recording"),
        (lambda: plot.intervals(rec), "shows one unit"),
        (lambda: plot.psth(rec), "nj.describe.psth; got Recording"),
        (lambda: plot.ks(fit), "nj.time_rescaling; got Fit"),
        (lambda: plot.filter(fit, "coupling"), "plot.coupling"),
        (lambda: plot.filter(fit, "coupling", 7, source=7), "history"),
        (lambda: plot.filter(fit, "history", source=7), "Leave out source="),
        (lambda: plot.tuning_curve(fit, "history"), "plot.filter"),
        (lambda: plot.raster(rec, ax=[fresh()]), "one matplotlib Axes"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
