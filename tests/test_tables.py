"""Results keep their unit ids, and turn into tables."""

import pickle
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import neurojax as nj
from neurojax import describe

IDS, DT = [12, "<b>", ("shank", 3)], 0.01
COUNTS = np.random.default_rng(0).poisson([0.1, 0.2, 0.4], (20, 50, 3))
SIDES = np.tile(["left", "right"], 10)
MODEL = nj.GLM(nj.History(nj.bases.Lags(2)) + nj.Coupling(nj.bases.Lags(1), penalty=nj.Ridge(1.0)))


@pytest.fixture(scope="module")
def rec():
    rec = nj.Recording.from_bins(COUNTS, dt=DT, unit_ids=IDS, signals={"side": SIDES})
    return replace(rec, metadata={"depth": np.array([5, 6, 7]), "rate": np.array([1, 2, 3])})


@pytest.fixture(scope="module")
def fit(rec):
    return nj.fit(MODEL, rec)


def check(result, n_rows):
    """Its table has the ids and their metadata, and shows in a notebook with the ids as text."""
    frame = result.table().to_pandas()
    assert len(frame) == n_rows
    assert dict(zip(frame["unit"], frame["depth"], strict=True)) == {12: 5, "<b>": 6, IDS[2]: 7}
    assert "<table>" in result._repr_html_()
    assert "<b>" not in result._repr_html_()
    return frame


def test_a_test_is_still_a_tuple(fit):
    statistic, freedom, p_value = test = nj.wald_test(fit, "history")
    frame = check(test, 3)
    assert list(frame) == ["unit", "depth", "rate", "statistic", "degrees_of_freedom", "p_value"]
    np.testing.assert_allclose(frame["p_value"], stats.chi2.sf(statistic, freedom), 1e-3)
    assert repr(test).startswith("Test(statistic=")
    assert "&lt;b&gt;" in test._repr_html_()
    for copy in (pickle.loads(pickle.dumps(test)), test._replace(p_value=p_value)):
        assert copy.unit_ids == IDS


def test_long_tables_label_every_axis(rec):
    frame = check(describe.psth(rec, 0.1, by="side"), 3 * 2 * 5)
    row = frame[(frame.unit == "<b>") & (frame.condition == "right")].iloc[2]
    assert (row["time"], row["unit_rate"]) == (pytest.approx(0.25), 2)
    assert row["rate"] == pytest.approx(COUNTS[1::2, 20:30, 1].mean() / DT)
    frame = check(describe.tuning_curve(rec, "side"), 6)
    expected = [COUNTS[side::2, :, n].sum() for n in range(3) for side in range(2)]
    assert (frame["side"].tolist(), frame["counts"].tolist()) == (["left", "right"] * 3, expected)
    frame = check(describe.fano_factor(rec), 3)
    np.testing.assert_allclose(frame["fano"], COUNTS.sum(1).var(0) / COUNTS.sum(1).mean(0))
    check(describe.fano_factor(rec, [0.1, 0.5], by="side"), 12)
    check(describe.autocorrelogram(rec), 60)
    check(describe.reflection_coefficients(rec, 3), 9)
    assert (describe.raster(rec).table()["unit"] == 12).sum() == COUNTS[..., 0].sum()


def test_pairs_are_named(rec, fit):
    for pairs in (None, [("<b>", 12)]):
        frame = describe.cross_correlogram(rec, pairs=pairs).table().to_pandas()
        row = frame[(frame.reference == "<b>") & (frame.target == 12) & np.isclose(frame.lag, DT)]
        assert row["counts"].item() == np.sum(COUNTS[:, :-1, 1] * COUNTS[:, 1:, 0])
    found = nj.connectivity(fit)
    table = found.table(every=True)
    rows = [[IDS.index(unit) for unit in table[side]] for side in ("target", "source")]
    np.testing.assert_array_equal(table["p_value"], found.p_value[tuple(rows)])
    assert len(table["target"]) == 6
    assert "6 directed pairs" in found._repr_html_()


def test_a_band_of_some_units(fit):
    whole, some = nj.band(fit, "coupling"), nj.band(fit, "coupling", units=[IDS[2], 12])
    np.testing.assert_allclose(some.upper, whole.upper[[2, 0]])
    assert nj.band(fit, "history", units=IDS[2]).unit_ids == [IDS[2]]
    frame = check(whole, 9)
    row = frame[(frame.unit == 12) & (frame.source == "<b>")]
    assert row["values"].item() == fit.params["coupling"][0, 1, 0]
    with pytest.raises(ValueError, match="no unit 0"):
        nj.band(fit, "history", units=0)


def test_interval_fits_and_their_tests():
    gaps = dict(zip(IDS, np.random.default_rng(0).exponential(0.1, (3, 200)), strict=True))
    law = nj.fit_intervals(gaps, "exponential")
    test = nj.time_rescaling(law)
    assert list(law.table()["unit"]) == list(test.table()["unit"]) == IDS
    np.testing.assert_allclose(law.table()["rate"], [1 / x.mean() for x in gaps.values()], 1e-6)
    expected = [stats.kstest(x / x.mean(), "expon").statistic for x in gaps.values()]
    np.testing.assert_allclose(test.table()["ks"], expected, 1e-5)
    assert "rejects 0 of 3" in test._repr_html_()
    assert list(test.only("<b>").autocorrelation(2).table()["unit"]) == ["<b>"] * 2


def test_bare_arrays_number_their_units_and_still_trace():
    totals = COUNTS.sum(axis=1)
    table = nj.counts.estimate(totals).table()
    np.testing.assert_allclose([table["unit"], table["value"]], [[0, 1, 2], totals.mean(0)])
    assert nj.detection.roc_area([2, 3], [1, 2]).table()["value"].tolist() == [0.875]
    assert list(nj.detection.roc_curve([2, 3], [1, 2]).table())[:2] == ["point", "false_alarm"]
    assert jax.tree.map(np.negative, nj.detection.roc_curve([2], [1])).hit[-1] == -1


def test_a_decoder_has_a_row_for_each_window():
    result = nj.decode.bayes(lambda x: x * jnp.ones(1), [[1], [5]], grid=np.arange(1.0, 9))
    table = result.table()
    assert (table["time"].tolist(), table["estimate"].tolist()) == ([0.5, 1.5], [1, 5])
    assert list(table) == ["time", "estimate", "ml", "mean", "deviation", "actual", "error"]
    assert "2 windows" in result._repr_html_()


@pytest.mark.slow
def test_every_other_result_of_a_recording(rec, fit):
    check(nj.likelihood_ratio_test(fit, "history"), 3)
    check(nj.likelihood_ratio_test(fit, "coupling"), 3)
    check(nj.time_rescaling(fit), 3)
    check(nj.time_rescaling(fit).ks_curve(points=5), 15)
    check(nj.residuals(fit, window=0.5), 60)
    check(nj.interval_density(fit, bins=4, repeats=1), 12)
    check(nj.penalty_path(MODEL, rec, "coupling", 2), 6)
    check(nj.coding.empirical_information(rec, "side", bins=2), 3)
    held_out = nj.cross_validate(MODEL, rec, 2)
    np.testing.assert_array_equal(check(held_out, 3)["fold_1"], held_out.fold_scores[1])
    frame = check(nj.sweep(MODEL, rec), 9)
    np.testing.assert_allclose(frame[frame.order == 2]["aic"], fit.aic, 1e-5)
    frame = check(nj.delta_method(fit, lambda p: {"gain": jnp.exp(p["history"]), "b": 1.0}), 9)
    gains = frame[frame.quantity == "gain[1]"]["value"]
    np.testing.assert_allclose(gains, np.exp(fit.params["history"][:, 1]))
    angles = np.linspace(0, 6, 20)
    tuned = nj.coding.fit_tuning(nj.coding.Cosine, describe.Trials.of(rec), angles, level=1)
    np.testing.assert_array_equal(check(tuned, 3)["peak"], tuned.curves.peak)
