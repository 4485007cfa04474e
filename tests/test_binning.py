"""Spike times to bins."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import neurojax as nj

from_spikes = nj.Recording.from_spikes


def spike_bins(rec):
    counts = rec.responses[:, 0]
    return np.repeat(np.arange(len(counts)), counts).tolist()


@pytest.mark.parametrize("start", [0, 4397, -2, 86_400])
def test_a_spike_on_an_edge_is_in_the_bin_that_starts_there(start):
    times = [float(f"{start + k / 1000:.3f}") for k in range(1000)]
    rec = from_spikes([times], dt=0.001, epochs=[(start, start + 1)])
    assert spike_bins(rec) == list(range(1000))


def test_a_spike_just_before_an_edge_is_in_the_earlier_bin():
    assert spike_bins(from_spikes([[0.003 - 1e-12]], dt=0.001, epochs=[(0, 1)])) == [2]


@pytest.mark.parametrize(("unit", "scale"), [("ms", 1), ("us", 1000)])
@pytest.mark.parametrize("dtype", [np.uint64, np.int32, np.float64, np.float32])
def test_other_units(unit, scale, dtype):
    times = (np.array([[0], [3], [7], [999]]) * scale).astype(dtype)
    rec = from_spikes([times], dt=0.001, epochs=[(0, 1)], unit=unit)
    assert spike_bins(rec) == [0, 3, 7, 999]


def test_float32_edges():
    times = (np.arange(1000) / 1000).astype(np.float32)
    rec = from_spikes([times], dt=np.float32(0.001), epochs=[(0, 1)])
    assert spike_bins(rec) == list(range(1000))


@given(
    start=st.sampled_from([0, 7, 30_000 * 86_400, 1_700_000_000 * 30_000]),
    dt=st.sampled_from([Fraction(1, 1000), Fraction(1, 1200), Fraction(1, 4000), Fraction(1, 70)]),
    offsets=st.lists(st.integers(0, 29_999), min_size=1, max_size=40, unique=True),
)
def test_samples_agree_with_rational_arithmetic(start, dt, offsets):
    epoch = (start / 30_000, start / 30_000 + 2)
    rec = from_spikes([start + np.array(offsets)], dt=float(dt), epochs=[epoch], sample_rate=30_000)
    assert spike_bins(rec) == sorted(Fraction(k, 30_000) // dt for k in offsets)


def test_no_drift():
    assert from_spikes([[0.5]], dt=0.02, epochs=[(0, 1)]).n_bins == 50
    assert from_spikes([[0.2]], dt=0.1, epochs=[(0.1, 0.7)]).n_bins == 6
    edges = np.arange(0, 3600 * 1200, 997)
    rec = from_spikes([edges / 1200], dt=1 / 1200, epochs=[(0, 3600)])
    assert rec.n_bins == 3600 * 1200
    assert spike_bins(rec) == edges.tolist()


def test_every_spike_is_accounted_for():
    spikes = {"a": [-1, 0.1, 0.5, 1.02, 1.05, 3], "b": [0.2, 2.1, 2.3]}
    rec = from_spikes(spikes, dt=0.1, epochs=[(2, 2.5), (0, 1.05)], observed={"b": [(2, 3)]})
    assert rec.unit_ids == ["a", "b"]
    assert rec.n_bins == 15
    np.testing.assert_allclose(rec.epochs, [(0, 1), (2, 2.5)])
    tally = "4 in bins, 3 outside the epochs, 1 in partial bins, 1 while their unit was unobserved"
    assert tally in str(rec)
    assert np.isnan(rec.responses[:10, 1]).all()


def test_abutting_epochs_share_no_spike():
    epochs = [(k * 0.1, (k + 1) * 0.1) for k in range(30)]
    rec = from_spikes([np.arange(30) / 10], dt=0.01, epochs=epochs)
    assert spike_bins(rec) == list(range(0, 300, 10))


@pytest.mark.parametrize("shift", [0, 4397, -50])
def test_default_epoch_follows_the_clock_and_ignores_order(shift):
    rec = from_spikes([np.array([2.5, 0.003, 1.0]) + shift], dt=0.001)
    assert spike_bins(rec) == [0, 997, 2497]
    assert rec.n_bins == 2498


@pytest.mark.parametrize("scale", [1e3, 3e4, 1e6])
@pytest.mark.parametrize("epochs", [None, [(0, 60)]])
def test_other_units_taken_for_seconds(scale, epochs):
    times = np.random.default_rng(0).uniform(0, 60, 1200) * scale
    with pytest.raises(ValueError, match="unit="):
        from_spikes([times], dt=0.001, epochs=epochs)


def test_seconds_taken_for_milliseconds():
    times = np.random.default_rng(0).uniform(0, 60, 1200)
    with pytest.warns(nj.NeurojaxWarning, match="unit="):
        from_spikes([times], dt=0.001, epochs=[(0, 60)], unit="ms")


def test_a_short_epoch_of_a_long_recording_is_fine():
    times = np.random.default_rng(0).uniform(0, 3600, 36_000)
    assert from_spikes([times], dt=0.001, epochs=[(0, 5)]).spike_counts == [(times < 5).sum()]


def test_duplicates_and_coarse_times_make_one_warning():
    trains = [np.float32([9000.5, 9000.5, 9001]), np.float32([9002, 9002])]
    with pytest.warns(nj.NeurojaxWarning, match="2 duplicate.*5 spike times") as caught:
        rec = from_spikes(trains, dt=0.001, epochs=[(9000, 9003)])
    assert len(caught) == 1
    assert rec.spike_counts.tolist() == [3, 2]


@pytest.mark.parametrize(
    ("spikes", "options", "message"),
    [
        ({"u7": [0.1, np.nan]}, {}, "'u7'.*NaN"),
        (np.array([0.1, 0.2]), {}, r"pass \[times\]"),
        ([np.ones((3, 2))], {}, "flat array"),
        ([], {}, "empty"),
        ([[]], {}, "epochs="),
        ([[0.1]], {"unit": "min"}, "unit must"),
        ([[0.1]], {"unit": "ms", "sample_rate": 1e3}, "without unit="),
        ([[0.1]], {"dt": 0}, "dt must"),
        ([[0.1]], {"epochs": [(1, 0)]}, "start before"),
        ([[0.1]], {"epochs": [(0, 1), (0.5, 2)]}, "overlap"),
        ([[0.1]], {"epochs": [(0, 1e9)]}, "limit"),
        ([[0.1]], {"epochs": [(0, 1)], "dt": 10}, "as long as one bin"),
        ([[0.1]], {"observed": {5: [(0, 1)]}}, "lacks: 5"),
    ],
)
def test_bad_spikes(spikes, options, message):
    with pytest.raises(ValueError, match=message):
        from_spikes(spikes, **{"dt": 0.001} | options)


def test_a_long_recording_stays_sparse():
    rng = np.random.default_rng(0)
    rec = from_spikes(list(rng.uniform(0, 86_400, (500, 200))), dt=0.001, epochs=[(0, 86_400)])
    assert "100000 in bins" in str(rec)  # dense counts would be 43 GB in bytes


def test_float32_epochs_keep_their_last_bin():
    assert (
        from_spikes([[0.2]], dt=0.001, epochs=np.float32([(0.1, 0.7), (3.3, 4.1)])).n_bins == 1400
    )


def test_spikes_from_a_table():
    table = pd.DataFrame({"unit": [7, 3, 7], "time": [0.1, 0.2, 0.3]})
    rec = from_spikes(table.groupby("unit").time.apply(np.array), dt=0.1)
    assert (rec.unit_ids, rec.spike_counts.tolist()) == ([3, 7], [1, 2])
    for whole in table, table.to_numpy():
        with pytest.raises(ValueError, match="for each unit"):
            from_spikes(whole, dt=0.1)


def test_masked_spikes_are_not_spikes():
    assert from_spikes([np.ma.masked_greater([0.1, 0.2, 0.9], 0.5)], dt=0.1).spike_counts == [2]
