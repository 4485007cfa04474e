"""Binned input, signals and splits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import neurojax as nj

CENTRES = np.arange(100) / 100 + 0.005


def resampled(signal):
    rec = nj.Recording.from_spikes([[0.5]], dt=0.01, epochs=[(0, 1)], signals={"s": signal})
    return rec.signal("s")


def test_a_fast_signal_is_averaged():
    values = np.random.default_rng(0).standard_normal((2000, 3))
    expected = values.reshape(100, 20, 3).mean(axis=1)
    np.testing.assert_allclose(resampled((np.arange(2000) / 2000, values)), expected)


def test_a_signal_at_the_bin_rate_is_kept():
    values = np.random.default_rng(0).standard_normal(100)
    np.testing.assert_array_equal(resampled((np.arange(100) * 0.01, values)), values)


@given(st.permutations(range(11)))
def test_a_slow_signal_is_interpolated_in_any_order(order):
    times = np.array(order) / 10
    expected = np.interp(CENTRES, np.arange(11) / 10, (np.arange(11) / 10) ** 2)
    np.testing.assert_allclose(resampled((times, times**2)), expected)


@pytest.mark.parametrize(
    "values", [np.arange(10) % 3, np.array(list("abcabcabca")), np.arange(40.0).reshape(10, 2, 2)]
)
def test_labels_and_frames_are_held(values):
    np.testing.assert_array_equal(resampled((np.arange(10) / 10, values)), values.repeat(10, 0))


def test_angles_are_wrapped():
    times = np.arange(21) / 20
    angle = nj.Signal(times, times * 1000 % 360, kind="angle", period=360)
    np.testing.assert_allclose(
        np.exp(1j * np.radians(resampled(angle))), np.exp(1j * np.radians(CENTRES * 1000))
    )


@pytest.mark.parametrize("kind", ["continuous", "frames"])
def test_nothing_is_read_across_a_long_gap(kind):
    times = np.r_[0:0.21:0.02, 0.7:0.91:0.02]
    values = resampled(nj.Signal(times, times, kind=kind))
    assert np.isnan(values[22:68]).all()
    assert np.isnan(values[92:]).all()
    np.testing.assert_allclose(values[np.r_[:20, 70:90]], CENTRES[np.r_[:20, 70:90]], atol=0.02)
    assert not np.isnan(resampled(nj.Signal(times, times, kind=kind, max_gap=1))[:90]).any()


def test_events_are_counted():
    assert np.flatnonzero(resampled(nj.Events([0.07, 0.301, 5]))).tolist() == [7, 30]


def test_one_value_an_epoch_follows_its_epoch():
    signals = {"side": ["late", "early"]}
    rec = nj.Recording.from_spikes([[0.5]], dt=0.5, epochs=[(2, 3), (0, 1.5)], signals=signals)
    assert rec.signal("side").tolist() == ["early"] * 3 + ["late"] * 2


@pytest.mark.parametrize(
    ("signal", "message"),
    [
        ((CENTRES, np.ones(99)), r"\(100,\).*\(99,\)"),
        ((CENTRES, np.ones((2, 100))), "time first"),
        ((CENTRES, np.full(100, np.inf)), "infinite"),
        ((CENTRES * np.nan, CENTRES), "NaN"),
        ((CENTRES * 1e6, CENTRES), "in seconds"),
        (np.ones(100), r"\(times, values\)"),
        (nj.Signal(CENTRES, CENTRES, kind="held"), "kind must"),
    ],
)
def test_bad_signals(signal, message):
    with pytest.raises(ValueError, match=f"'s'.*{message}"):
        resampled(signal)


def test_every_form_of_trials_is_laid_end_to_end():
    counts, x = np.arange(24).reshape(3, 4, 2), np.arange(12.0).reshape(3, 4)
    for responses, signal in (
        (counts, x),
        (list(counts), list(x)),
        (counts.astype(float), x.ravel()),
    ):
        rec = nj.Recording.from_bins(responses, dt=0.1, signals={"x": signal, "c": [5, 6, 7]})
        np.testing.assert_array_equal(rec.responses, counts.reshape(12, 2))
        np.testing.assert_array_equal(rec.signal("x"), x.ravel())
        np.testing.assert_array_equal(rec.signal("c"), np.repeat([5, 6, 7], 4))
        assert len(rec.epochs) == 3


def test_ragged_trials():
    signals = {"x": [[1.0, 2], [3, 4, 5]], "c": ["a", "b"]}
    rec = nj.Recording.from_bins([np.ones((2, 4)), np.zeros((3, 4))], dt=0.1, signals=signals)
    assert rec.signal("x").tolist() == [1, 2, 3, 4, 5]
    assert rec.signal("c").tolist() == list("aabbb")
    assert rec.spike_counts.tolist() == [2] * 4


def test_the_recording_does_not_change_with_the_arrays_it_was_given():
    counts, x = np.ones((5, 2), np.uint8), np.ones(5)
    rec = nj.Recording.from_bins(counts, dt=0.1, signals={"x": x})
    counts[:], x[:], rec.responses[:], rec.signal("x")[:] = 0, 0, 0, 0
    assert rec.responses.all()
    assert rec.signal("x").all()


@pytest.mark.parametrize(
    ("responses", "signals", "message"),
    [
        (np.ones((5, 1000)), {}, r"\(5, 1000\).*transpose"),
        (np.ones((5, 30)), {"x": np.ones(30)}, r"\(30,\).*\(5, 30\)"),
        (np.ones((30, 5)), {"x": np.ones(29)}, r"\(29,\).*\(30, 5\)"),
        (np.ones((3, 10, 2)), {"x": np.ones((3, 9))}, r"\(3, 9\).*3 trials"),
        ([np.ones((2, 1)), np.ones((3, 1))], {"x": [np.ones(3), np.ones(2)]}, "2 trials"),
        ([np.ones((4, 2)), np.ones((4, 3))], {}, "same neurons"),
        (np.full((4, 2), np.inf), {}, "infinite"),
        (np.ones((0, 2)), {}, "must hold numbers"),
    ],
)
def test_bad_bins(responses, signals, message):
    with pytest.raises(ValueError, match=message):
        nj.Recording.from_bins(responses, dt=0.1, signals=signals)


@given(st.lists(st.integers(5, 30), min_size=1, max_size=6), st.floats(0.2, 0.8))
def test_a_split_keeps_every_bin_and_whole_trials(lengths, fraction):
    counts = np.arange(sum(lengths))[:, None]
    rec = nj.Recording.from_bins(np.split(counts, np.cumsum(lengths)[:-1]), dt=0.1)
    train, test = rec.split(fraction)
    np.testing.assert_array_equal(np.vstack([train.responses, test.responses]), counts)
    assert train.n_bins in (
        np.cumsum(lengths)[:-1] if lengths[1:] else [round(fraction * len(counts))]
    )
    assert rec.split(fraction, by="time")[0].n_bins == round(fraction * len(counts))


@pytest.mark.parametrize("fraction", [0, 1, 80, 0.001, np.nan])
def test_bad_splits(fraction):
    with pytest.raises(ValueError, match="between 0 and 1"):
        nj.Recording.from_bins(np.ones(10), dt=0.1).split(fraction)


@pytest.mark.parametrize(
    "times",
    [
        np.float32(np.arange(100) * 0.01),
        np.cumsum(np.full(100, 0.01)) - 0.01,
        np.arange(100) * 0.01 + np.random.default_rng(0).uniform(-2e-4, 2e-4, 100),
    ],
    ids=["float32", "summed", "jittered"],
)
def test_rough_times_do_not_scramble_a_signal_at_the_bin_rate(times):
    np.testing.assert_array_equal(resampled((times, np.arange(100.0))), np.arange(100))


def test_directions_in_degrees_are_held():
    degrees = np.tile([0, 90, 315], 4)
    rec = nj.Recording.from_spikes(
        [[1.0]], dt=0.25, epochs=[(0, 12)], signals={"d": (np.arange(12), degrees)}
    )
    np.testing.assert_array_equal(rec.signal("d"), degrees.repeat(4))


def test_state_changes_are_held_to_the_end_on_request():
    states = resampled(nj.Signal([0, 0.2], ["a", "b"], max_gap=np.inf))
    assert states.tolist() == ["a"] * 20 + ["b"] * 80


def test_tables():
    counts = pd.DataFrame({"u3": [1, 0, 2, 1], "u7": [0, 0, 1, 0]}, dtype="Int64")
    trials = pd.DataFrame(
        {
            "object": pd.array(["a", "b", None, "a"], dtype=object),
            "string": pd.array(["a", "b", None, "a"], dtype="string"),
            "category": pd.Categorical([1, 5, None, 1]),
            "integer": pd.array([1, 5, None, 1], dtype="Int64"),
            "boolean": pd.array([False, True, None, False], dtype="boolean"),
        },
        index=[1, 3, 4, 9],
    )
    rec = nj.Recording.from_bins(counts, dt=0.1, signals=trials)
    assert rec.unit_ids == ["u3", "u7"]
    assert rec.spike_counts.tolist() == [4, 1]
    for name in trials:
        with pytest.warns(nj.NeurojaxWarning, match="1 of 4 bins"):
            problem = nj.GLM(nj.History(nj.bases.Lags(1), by=name)).bind(rec)
        assert problem.zeros()["history"].shape == (2, 2, 1)


def test_a_lopsided_split_says_so():
    rec = nj.Recording.from_bins([np.ones((99, 1)), np.ones((1, 1))], dt=0.1)
    with pytest.warns(nj.NeurojaxWarning, match='99.0%.*by="time"'):
        rec.split(0.5)
