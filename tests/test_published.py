"""Kramer and Eden's published fits, and statsmodels' on the same recordings."""

import numpy as np
import pytest
from oracles import fit

import neurojax as nj


def test_place_cell_in_centimetres(data):
    cell = data.case_study("place_cell")
    signals = {"x": (cell["t"], cell["X"]), "square": (cell["t"], cell["X"] ** 2)}
    epochs = [(0.001, cell["t"][-1] + 0.001)]
    rec = nj.Recording.from_spikes([cell["spiketimes"]], dt=0.001, epochs=epochs, signals=signals)
    for terms, weights, aic in [
        (nj.Linear("x") + nj.Linear("square"), [-26.279057, 0.690114, -0.005463], 2708.77636),
        (nj.Smooth("x", nj.bases.Polynomial(2)), [-26.279057, 0.690114, -0.005463], 2708.77636),
        (nj.Linear("x"), [-7.438887, 0.012943], 3344.79086),
    ]:
        result = fit(terms, rec)
        found = np.concatenate([w.ravel() for w in result.params.values()])
        np.testing.assert_allclose(found, weights, rtol=0, atol=1e-6)
        assert result.aic[0] == pytest.approx(aic, abs=1e-5)
    result = fit(nj.Smooth("x", nj.bases.Polynomial(2)), rec)
    assert result.tuning_curve("x", at=[63.16296]).values[0, 0] == pytest.approx(11.2855, abs=1e-4)
    errors = np.concatenate([error.ravel() for error in result.standard_errors().values()])
    np.testing.assert_allclose(errors, [1.837613, 0.056152, 0.000423], rtol=0, atol=1e-6)


def test_subthalamic_neuron(data):
    cell = data.case_study("subthalamic")
    signals = {"moving": np.tile(cell["t"] >= 0, (50, 1)), "direction": cell["direction"]}
    rec = nj.Recording.from_bins(cell["train"][..., None], dt=0.001, signals=signals)
    params = fit(nj.Linear("moving") + nj.Linear("direction"), rec).params
    np.testing.assert_allclose(
        np.exp(list(params.values()))[:, 0], [0.048667, 1.410678, 0.601091], atol=1e-6
    )


@pytest.fixture
def retina(data):
    return nj.Recording.from_spikes(
        [data.case_study("retina")["SpikesLow"]], dt=0.001, epochs=[(0, 30)]
    )


@pytest.mark.filterwarnings("ignore:.*no finite estimate")
@pytest.mark.parametrize(
    ("order", "aic"), [(0, 7035.319), (1, 6999.342), (7, 6850.075), (14, 6856.457), (50, 6900.526)]
)
def test_retinal_history_orders(retina, order, aic):
    terms = nj.History(nj.bases.Lags(order)) if order else None
    assert fit(terms, retina).aic[0] == pytest.approx(aic, abs=1e-3)


def test_retinal_history_weights(retina):
    with pytest.warns(nj.NeurojaxWarning, match="no finite estimate"):
        result = fit(nj.History(nj.bases.Lags(14)), retina)
    lags, weights = result.filter("history")
    assert result.log_likelihood()[0] == pytest.approx(-3413.2285, abs=1e-4)
    assert result.params["intercept"][0] == pytest.approx(-3.503099, abs=1e-6)
    np.testing.assert_allclose(weights[0, [3, 5]], [-2.011738, -0.806494], atol=1e-6)
    np.testing.assert_allclose(lags[result.unbounded["history"][0]], [0.001, 0.002, 0.003, 0.005])
    errors = result.standard_errors()
    assert errors["intercept"][0] == pytest.approx(0.040667, abs=1e-6)
    expected = [np.nan, np.nan, np.nan, 0.578618, np.nan, 0.318658]
    np.testing.assert_allclose(errors["history"][0, :6], expected, atol=1e-6)


def test_retinal_order_sweep(retina):
    found = nj.sweep(nj.GLM(nj.History(nj.bases.Lags(30))), retina)
    assert found.best[0] == 7
    expected = [7035.319, 6999.342, 6850.075, 6856.457]
    np.testing.assert_allclose(found.aic[0, [0, 1, 7, 14]], expected, atol=1e-3)
