"""pynapple, Neo and SpikeInterface; and what a recording does with its units' metadata."""

import neo
import numpy as np
import pynapple as nap
import pytest
import quantities as pq
import spikeinterface.core as si
from hypothesis import given
from hypothesis import strategies as st

import neurojax as nj
from neurojax.data.binning import Bins
from neurojax.data.readers.intervals import merged, without
from tests.test_readers_text import trains

A, B = [0.003, 0.25, 2.5], [0.5, 3.25]


def test_pynapple_in():
    support = nap.IntervalSet([0, 2], [1, 4], metadata={"task": ["rest", "run"]})
    group = nap.TsGroup(
        {7: nap.Ts(np.array(A) * 1e3, time_units="ms"), 3: nap.Ts(np.array(B))},
        time_support=support,
    )
    group.set_info(quality=["mua", "good"])
    t = np.arange(0, 4.1, 0.5)
    signals = {
        "x": nap.Tsd(t, 2 * t),
        "lick": nap.Ts(np.array([0.1, 1.5])),
        "on": nap.IntervalSet(0.5, 3),
    }
    for make in (nj.Recording.from_pynapple, nj.Recording.from_spikes):
        rec = make(group, dt=0.25, signals=signals)
        assert trains(rec) == {3: B, 7: A}
        assert rec.epochs.tolist() == [[0, 1], [2, 4]]
        assert rec.metadata["quality"].tolist() == ["mua", "good"]
        assert rec.signal("task").tolist() == ["rest"] * 4 + ["run"] * 8
        np.testing.assert_allclose(rec.signal("x"), 2 * rec.times)
        assert rec.signal("lick").tolist() == [1] + [0] * 11
        assert rec.signal("on").tolist() == [0, 0] + [1] * 6 + [0] * 4
    frame = nap.TsdFrame(t, np.c_[t, -t], columns=["x", "y"])
    rec = nj.Recording.from_pynapple(
        group, dt=0.25, quality="good", signals=frame, epochs=support[1]
    )
    assert trains(rec) == {7: [2.5]}
    np.testing.assert_allclose(rec.signal("y"), -rec.times)


def test_a_default_time_support_keeps_the_last_spike():
    group = nap.TsGroup({0: nap.Ts(np.array(A)), 1: nap.Ts(np.array(B))})
    assert trains(nj.Recording.from_pynapple(group, dt=0.1)) == {0: A, 1: B}
    assert trains(nj.Recording.from_spikes([nap.Tsd(np.array(A), np.ones(3))], dt=0.1)) == {0: A}


@pytest.mark.parametrize("ids", [(9, 2), ("b", "a")])
def test_pynapple_out_and_back(ids):
    rec = nj.Recording.from_spikes(
        dict(zip(ids, (A, B), strict=True)),
        dt=0.1,
        epochs=[(0, 2), (2, 4)],
        signals={"k": [1.5, 2.5]},
        metadata={"depth": [10, 20], "rate": [1, 2]},
    )
    group = rec.to_pynapple()
    assert isinstance(group, nap.TsGroup)
    back = nj.Recording.from_pynapple(group, dt=0.1).select(ids)
    np.testing.assert_array_equal(back.responses, rec.responses)
    assert back.metadata["depth"].tolist() == [10, 20]
    np.testing.assert_array_equal(rec.to_pynapple("k").values, rec.signal("k"))


def train(seconds, name=None, stop=4, **more):
    return neo.SpikeTrain(np.multiply(seconds, 1e3), stop * 1e3, "ms", name=name, **more)


@pytest.mark.parametrize("make", [nj.Recording.from_neo, nj.Recording.from_spikes])
def test_neo_trains(make):
    rec = make([train(A, "a", depth=5), train(B, "b", 3.5).rescale("s")], dt=0.001)
    assert trains(rec) == {"a": A, "b": B}
    assert rec.points.bins[0] == 3
    assert np.isnan(rec.responses).sum(axis=0).tolist() == [0, 500]
    np.testing.assert_array_equal(rec.metadata["depth"], [5, np.nan])
    assert trains(make(train(A), dt=0.001)) == {0: A}
    assert trains(make({"x": train(A)}, dt=0.001)) == {"x": A}


def test_quantities_are_never_taken_for_seconds():
    signal = neo.AnalogSignal(np.arange(4.0), "V", sampling_period=1000 * pq.ms)
    spikes = [np.multiply(A, 1e3) * pq.ms, [500 * pq.ms, 3.25 * pq.s], [1000]]
    for epochs in ([(0 * pq.ms, 4000 * pq.ms)], neo.Epoch([0] * pq.s, [4000] * pq.ms)):
        rec = nj.Recording.from_spikes(
            spikes, dt=1000 * pq.ms, epochs=epochs, unit="ms", signals={"v": signal}
        )
        assert trains(rec) == {0: A, 1: B, 2: [1]}
        assert rec.signal("v").tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="unit of time"):
        nj.Recording.from_spikes([[1, 2] * pq.mV], dt=1)


def test_neo_block_of_trials():
    block = neo.Block()
    for side, order in (("left", 1), ("right", -1)):
        segment = neo.Segment(side=side)
        segment.spiketrains.extend([train(A, "a"), train(B, "b")][::order])
        segment.analogsignals.append(
            neo.AnalogSignal(np.arange(4.0), "V", sampling_rate=1 * pq.Hz, name="v")
        )
        segment.epochs.append(neo.Epoch([0] * pq.ms, [1000] * pq.ms, [side], name="cue"))
        block.segments.append(segment)
    rec = nj.Recording.from_neo(block, dt=1, signals="v")
    assert rec.epochs.tolist() == [[0, 4], [5, 9]]
    assert rec.responses.T.tolist() == [[2, 0, 1, 0] * 2, [1, 0, 0, 1] * 2]
    assert rec.signal("side").tolist() == ["left"] * 4 + ["right"] * 4
    assert rec.signal("v").tolist() == [0, 1, 2, 3] * 2
    assert nj.Recording.from_neo(block, dt=1, trials="cue").signal("label").tolist() == [
        "left",
        "right",
    ]
    assert trains(nj.Recording.from_neo(block.segments[0], dt=1)) == {"a": A, "b": B}


def test_spikeinterface():
    first, second = (
        {"a": np.array([90, 30_000]), "b": np.array([600])},
        {"a": np.array([0]), "b": np.array([3000])},
    )
    sorting = si.NumpySorting.from_unit_dict([first, second], 30_000.0)
    sorting.set_property("quality", ["good", "mua"])
    rec = nj.Recording.from_spikeinterface(sorting, dt=0.001)
    assert trains(rec) == {"a": [0.003, 1, 2], "b": [0.02, 2.1]}
    assert rec.points.bins.tolist() == [3, 1000, 1001, 20, 1101]
    assert nj.Recording.from_spikeinterface(sorting, dt=0.001, quality="good").unit_ids == ["a"]
    recording = si.NumpyRecording([np.zeros((60_000, 1))] * 2, 30_000.0, t_starts=[10.0, 20.0])
    sorting.register_recording(recording)
    rec = nj.Recording.from_spikes(sorting, dt=0.001)
    np.testing.assert_allclose(rec.epochs, [[10, 12], [20, 22]])
    assert rec.points.bins.tolist() == [3, 1000, 2000, 20, 2100]


def test_the_wrong_object():
    with pytest.raises(ValueError, match="from_spikes"):
        nj.Recording.from_neo([A], dt=1)


@pytest.fixture
def rec():
    metadata = {"depth": {"<b>": 1, "c": 3, "a": 2}, "area": ["<i>", "V1", None]}
    spikes = {"<b>": A, "a": B, "c": [1.5]}
    return nj.Recording.from_spikes(spikes, dt=0.5, observed={"a": [(0, 2)]}, metadata=metadata)


def test_select(rec):
    binned = nj.Recording.from_bins(
        np.nan_to_num(rec.responses), dt=0.5, unit_ids=rec.unit_ids, metadata=rec.metadata
    )
    for whole in (rec, binned):
        some = whole.select(["c", "a"])
        np.testing.assert_array_equal(some.responses, whole.responses[:, [2, 1]])
        np.testing.assert_array_equal(some.spike_times[0], whole.spike_times[2])
        assert some.split(0.5)[1].units.to_pandas().values.tolist() == [
            ["c", 3, ""],
            ["a", 2, "V1"],
        ]
        assert "3 in units not selected" in repr(some)
    assert rec.select(rec.metadata["depth"] > 1).unit_ids == ["a", "c"]
    for units, message in [
        ([0], "no unit 0"),
        ([True], "mask"),
        ([], "at least one"),
        (["a", "a"], "once"),
    ]:
        with pytest.raises(ValueError, match=message):
            rec.select(units)
    with pytest.raises(ValueError, match="one value for each of the 2 units"):
        nj.Recording.from_spikes([A, B], dt=1, metadata={"depth": [1]})


def test_html_escapes_names(rec):
    html = rec._repr_html_()
    assert "&lt;b&gt;" in html
    assert "<i>" not in html


@pytest.mark.slow
def test_simulation_keeps_metadata():
    rec = nj.Recording.from_spikes([A, B], dt=0.01, metadata={"depth": [1, 2]})
    assert nj.simulate(nj.fit(nj.GLM(), rec), rec).metadata["depth"].tolist() == [1, 2]


PAIRS = st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), max_size=5)


@given(PAIRS, PAIRS)
def test_interval_arithmetic(pairs, holes):
    def cells(intervals):
        return [t for start, stop in intervals for t in range(int(start), int(stop))]

    found = without(merged(np.reshape(pairs, (-1, 2))), np.reshape(holes, (-1, 2)))
    assert cells(found) == sorted(set(cells(pairs)) - set(cells(holes)))


@given(
    st.lists(st.integers(-50, 400)), st.integers(-20, 20), st.sampled_from([int, float, np.float32])
)
def test_sorted_times_take_a_shorter_way_to_the_same_bins(ticks, start, kind):
    bins = Bins.from_epochs(np.array([[start / 1e3, 0.3005]]), 0.007)
    ticks, rate = np.sort(ticks), 1e3 if kind is int else 1.0
    ticks = (ticks if kind is int else ticks / 1e3).astype(kind)
    (index, partial), found = bins.locate(ticks, rate), bins.locate_sorted(ticks, rate)
    assert (found[1].tolist(), found[2]) == (index[index >= 0].tolist(), partial.sum())
