"""Kilosort folders, and NWB, NumPy and MATLAB files."""

import datetime
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pynwb
import pytest
from pynwb.behavior import CompassDirection, Position
from pynwb.misc import IntervalSeries
from scipy.io import savemat
from scipy.sparse import csc_array

import neurojax as nj
from tests.test_readers_text import trains

SORTED = {0: [0.001, 0.3], 2: [0.1], 7: [0.2]}
A, B = [0.1, 0.25, 0.7], [0.3, 0.5]


@pytest.fixture
def folder(tmp_path):
    np.save(tmp_path / "spike_times.npy", np.array([[30], [3000], [6000], [9000]], np.uint64))
    np.save(tmp_path / "spike_clusters.npy", np.array([0, 2, 7, 0], np.int32))
    np.save(tmp_path / "spike_templates.npy", np.array([[0], [1], [1], [0]], np.uint32))
    (tmp_path / "params.py").write_text(
        "dat_path = 'C:\\Users\\x\\new.bin'\nraise SystemExit\nsample_rate = 30000.  # Hz\n"
    )
    return tmp_path


def label(folder, name, **columns):
    pd.DataFrame(columns).to_csv(folder / name, sep="\t", index=False)


@pytest.mark.parametrize("name", ["", "params.py", "spike_times.npy"])
def test_kilosort(folder, name):
    rec = nj.read(folder / name, dt=0.001)
    assert trains(rec) == SORTED
    assert rec.points.bins.tolist() == [0, 299, 99, 199]


def test_kilosort_with_files_missing(folder):
    (folder / "spike_clusters.npy").unlink()
    (folder / "params.py").unlink()
    with pytest.raises(ValueError, match="sample_rate="):
        nj.read(folder, dt=0.001)
    assert trains(nj.read(folder, dt=0.001, sample_rate=3e4)) == {0: [0.001, 0.3], 1: [0.1, 0.2]}
    with pytest.raises(ValueError, match="quality= needs labels"):
        nj.read(folder, dt=0.001, sample_rate=3e4, quality="good")
    (folder / "spike_times.npy").unlink()
    with pytest.raises(FileNotFoundError, match="not a Kilosort or Phy folder"):
        nj.read(folder, dt=0.001)


def test_curation_overrides_kilosort(folder):
    def good(quality="good"):
        return nj.read(folder, dt=0.001, quality=quality).unit_ids

    for name in ("cluster_KSLabel.tsv", "cluster_group.tsv"):
        label(folder, name, cluster_id=[0, 1, 2, 7], KSLabel=["good", "good", "mua", "good"])
    label(folder, "cluster_info.tsv", id=[7, 2, 0], depth=[70, 20, 0.5], group=[None] * 3)
    assert good() == [0, 7]
    label(folder, "cluster_group.tsv", cluster_id=[2, 0], group=["good", "noise"])
    assert (good(), good(["good", "unsorted"]), good({"KSLabel": "good"})) == ([2], [2, 7], [0, 7])
    rec = nj.read(folder, dt=0.001)
    assert rec.metadata["depth"].tolist() == [0.5, 20, 70]
    assert "quality: 1 noise, 1 good, 1 unsorted" in repr(rec)
    assert "3 in 2 units of other quality" in repr(nj.read(folder, dt=0.001, quality="good"))
    (folder / "cluster_group.tsv").rename(folder / "cluster_groups.csv")
    assert good() == [2]


def test_a_curators_own_labels_are_kept_and_stop_nothing(folder):
    ids = range(50)
    label(folder, "cluster_KSLabel.tsv", cluster_id=ids, KSLabel="good")
    label(folder, "cluster_group.tsv", cluster_id=[2], group="noise")
    label(folder, "cluster_quality.tsv", cluster_id=ids, quality=["?", *ids[1:]])
    label(folder, "cluster_ContamPct.tsv", cluster_id=ids, ContamPct=["Inf", "NaN", *ids[2:]])
    rec = nj.read(folder, dt=0.001)
    assert rec.metadata["phy_quality"].tolist() == ["?", "2", "7"]
    assert rec.metadata["ContamPct"].tolist() == [np.inf, 2, 7]
    with pytest.raises(ValueError, match=r"quality=\{'KSLabel': 'good'\}"):
        nj.read(folder, dt=0.001, quality="good")


def test_damaged_kilosort(folder):
    np.save(folder / "spike_clusters.npy", [0, 1])
    with pytest.raises(ValueError, match="4 spike times, and 2 entries"):
        nj.read(folder, dt=0.001)
    (folder / "spike_times.npy").write_bytes((folder / "spike_times.npy").read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"spike_times\.npy is damaged"):
        nj.read(folder, dt=0.001)


def session():
    return pynwb.NWBFile(
        session_description="test",
        identifier="0",
        session_start_time=datetime.datetime.now(datetime.UTC),
    )


def saved(file, path):
    with pynwb.NWBHDF5IO(path, "w") as io:
        io.write(file)
    return path


@pytest.fixture(scope="module")
def nwb(tmp_path_factory):
    file = session()
    file.add_unit_column("quality", "")
    file.add_unit_column("depth", "")
    for unit, times, seen, quality in [
        (9, [0.5, 2.5, 7.5], 8, "good"),
        (4, [1.5, 6.5], 4, "mua"),
        (5, [], 8, "good"),
    ]:
        file.add_unit(
            id=unit,
            spike_times=times,
            obs_intervals=[[0.0, float(seen)]],
            quality=quality,
            depth=unit * 1.5,
            waveform_mean=np.zeros(5),
        )
    file.add_trial_column("side", "")
    for start, stop, side in [(0.0, 2.0, "left"), (2.0, 3.0, "right"), (6.0, np.nan, "left")]:
        file.add_trial(start_time=start, stop_time=stop, side=side)
    file.add_invalid_time_interval(start_time=5.0, stop_time=6.0)
    t, where = np.arange(0.5, 8), {"reference_frame": "box"}
    position, heading = Position(), CompassDirection()
    position.create_spatial_series(
        name="xy", data=np.c_[t, -t], timestamps=t, conversion=2.0, offset=1.0, **where
    )
    heading.create_spatial_series(
        name="head", data=[350.0, 10.0] * 8, rate=2.0, starting_time=0.25, unit="degrees", **where
    )
    file.create_processing_module("behavior", "").add([position, heading])
    file.add_acquisition(pynwb.TimeSeries(name="wheel", data=3 * t, timestamps=t, unit="radians"))
    file.add_acquisition(pynwb.TimeSeries(name="late", data=t, timestamps=t + 99, unit="m"))
    file.add_acquisition(
        pynwb.image.ImageSeries(name="movie", data=np.ones((8, 2, 2)), rate=1.0, unit="lux")
    )
    return saved(file, tmp_path_factory.mktemp("nwb") / "session.nwb")


def test_nwb_units_and_behaviour(nwb):
    rec = nj.read(nwb, dt=1)
    assert trains(rec) == {9: [0.5, 2.5, 7.5], 4: [1.5], 5: []}
    assert rec.units.to_pandas().values.tolist() == [
        [9, "good", 13.5],
        [4, "mua", 6],
        [5, "good", 7.5],
    ]
    assert np.isnan(rec.responses).sum(axis=0).tolist() == [1, 4, 1]
    assert set(rec.tracks) == {"xy", "head", "wheel"}
    np.testing.assert_allclose(rec.signal("xy"), np.c_[rec.times, -rec.times] * 2 + 1)
    np.testing.assert_allclose(np.cos(np.radians(rec.signal("head"))), 1)
    assert rec.track("wheel").turn is None
    for line in (
        "1 while their unit was unobserved",
        "skipped: Signal 'late'",
        "signals=: movie",
        "epochs=: trials",
    ):
        assert line in repr(rec)


def test_nwb_units_are_located_by_their_electrodes(tmp_path):
    file = session()
    group = file.create_electrode_group("shank", "", "brain", file.create_device("probe"))
    for place in "CA1", "CA1", "V1":
        file.add_electrode(group=group, location=place)
    for electrodes in [2], [0, 1]:
        file.add_unit(spike_times=[0.5], electrodes=electrodes)
    rec = nj.read(saved(file, tmp_path / "places.nwb"), dt=1)
    assert rec.metadata["location"].tolist() == ["V1", "CA1"]


def test_nwb_choices(nwb):
    with pytest.warns(nj.NeurojaxWarning, match="left out 1 trial"):
        rec = nj.read(nwb, dt=1, trials="trials", quality="good", signals="movie")
    assert trains(rec) == {9: [0.5, 2.5], 5: []}
    assert rec.signal("side").tolist() == ["left", "left", "right"]
    assert rec.signal("movie").shape == (3, 2, 2)
    with pytest.raises(FileNotFoundError, match="which are: trials"):
        nj.read(nwb, dt=1, trials="trails")


def test_nwb_epochs_and_no_units(tmp_path):
    with pytest.raises(ValueError, match="no main Units table"):
        nj.read(saved(session(), tmp_path / "raw.nwb"), dt=1)
    file = session()
    file.add_unit(spike_times=[0.5, 2.5, 3.5])
    file.add_acquisition(IntervalSeries(name="on", data=[1, -1], timestamps=[1.0, 2.0]))
    flashes = {"data": [1, 1], "timestamps": [0.1, 0.2], "continuity": "instantaneous"}
    file.add_stimulus(pynwb.TimeSeries(name="on", unit="flash", **flashes))
    file.add_epoch(2.0, 3.0, ["run", "dark"])
    file.add_epoch(0.0, 2.0, ["sleep"])
    rec = nj.read(saved(file, tmp_path / "epochs.nwb"), dt=1)
    assert rec.signal("tags").tolist() == ["sleep", "sleep", "run, dark"]
    assert rec.signal("acquisition/on").tolist() == [0, 1, 0]
    assert rec.signal("presentation/on").tolist() == [2, 0, 0]
    assert rec.left_out["outside the epochs"] == 1


@pytest.mark.parametrize("suffix", ["nwb", "npy", "npz", "mat"])
@pytest.mark.parametrize("content", [b"", b"not what it says" * 20], ids=["empty", "other"])
def test_damaged_files(tmp_path, suffix, content):
    (path := tmp_path / f"spikes.{suffix}").write_bytes(content)
    with pytest.raises(ValueError, match="is damaged, or is not"):
        nj.read(path, dt=1)


def cells(*items):
    array = np.empty(len(items), object)
    array[:] = [np.array(item) if isinstance(item, list) else item for item in items]
    return array


LONG = {"times": np.r_[A, B], "units": [3, 3, 3, 8, 8]}
ARRAYS = [
    ({"anything": A}, {0: A}),
    (LONG, {3: A, 8: B}),
    (
        {"spike_times_ms": np.r_[A, B] * 1e3, "spike_clusters": LONG["units"], "amp": np.ones(5)},
        {3: A, 8: B},
    ),
    ({"spike_samples": [100, 250, 700], "fs": 1000}, {0: A}),
    ({"spike_times": A, "fs": 1000}, {0: A}),
    ({"n1": A, "n2": B}, {"n1": A, "n2": B}),
    ({"spikes": np.c_[LONG["units"], LONG["times"]]}, {3: A, 8: B}),
    ({"spikes": [A, [*B, np.nan]]}, {0: A, 1: B}),
]
CELLS = [
    ({"spikes": cells(A, [], [0.4])}, {0: A, 1: [], 2: [0.4]}),
    ({"spikes": cells(A, B), "unit_names": cells("a", "b")}, {"a": A, "b": B}),
    ({"data": {"left": A, "right": B}}, {"left": A, "right": B}),
    ({"sp": {"st": LONG["times"], "clu": LONG["units"]}}, {3: A, 8: B}),
    (
        {"spikes": {"times": cells(A, B), "ts": cells([1], [2]), "UID": [5, 6], "sr": 2e4}},
        {5: A, 6: B},
    ),
    ({"units": np.array([(A, 4), (B, 2)], [("spike_times", "O"), ("id", "O")])}, {4: A, 2: B}),
    (
        {"spikes": cells(cells({"time": A}, []), [], cells({"time": []}, {"time": B}))},
        {0: A, 1: [], 2: B},
    ),
]


@pytest.mark.parametrize(("variables", "expected"), ARRAYS + CELLS)
def test_matlab(tmp_path, variables, expected):
    savemat(tmp_path / "a.mat", variables)
    assert trains(nj.read(tmp_path / "a.mat", dt=0.01)) == expected


@pytest.mark.parametrize(("variables", "expected"), [*ARRAYS, ({"4": A, "11": B}, {4: A, 11: B})])
def test_numpy(tmp_path, variables, expected):
    np.savez(tmp_path / "a.npz", **variables)
    assert trains(nj.read(tmp_path / "a.npz", dt=0.01)) == expected
    if len(variables) == 1:
        np.save(tmp_path / "a.npy", *variables.values())
        assert trains(nj.read(tmp_path / "a.npy", dt=0.01)) == expected


def test_record_array(tmp_path):
    np.save(
        tmp_path / "a.npy", np.array([("07", 0.1), ("7", 0.3)], [("unit", "U2"), ("time", float)])
    )
    assert trains(nj.read(tmp_path / "a.npy", dt=0.01)) == {"07": [0.1], "7": [0.3]}


def test_matlab_7_3(tmp_path):
    """Laid out as MATLAB does: HDF5 after a header, with transposed arrays and references."""
    with h5py.File(path := tmp_path / "a.mat", "w", userblock_size=512) as file:
        parts = [file.create_dataset(f"#refs#/{i}", data=[t]) for i, t in enumerate((A, B))]
        for part in parts:
            part.attrs["MATLAB_class"] = np.bytes_("double")
        file.create_dataset("spikes", data=[[part.ref] for part in parts], dtype=h5py.ref_dtype)
        file["spikes"].attrs["MATLAB_class"] = np.bytes_("cell")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert trains(nj.read(path, dt=0.01)) == {0: A, 1: B}


def test_counts(tmp_path):
    counts = np.random.default_rng(0).poisson(1, (40, 3))
    np.save(tmp_path / "a.npy", counts)
    savemat(
        tmp_path / "a.mat",
        {"spikes": csc_array(counts.T * 1.0), "t": np.arange(40) * 50, "v": np.ones((2, 40))},
    )
    for name in ("a.npy", "a.mat"):
        rec = nj.read(tmp_path / name, dt=0.05)
        np.testing.assert_array_equal(rec.responses, counts)
    assert rec.signal("v").shape == (40, 2)
    with pytest.raises(ValueError, match="50 apart"):
        nj.read(tmp_path / "a.mat", dt=0.01)
    np.save(tmp_path / "a.npy", counts.T.reshape(3, 2, 20))
    with pytest.raises(ValueError, match="axes="):
        nj.read(tmp_path / "a.npy", dt=0.05)
    rec = nj.read(tmp_path / "a.npy", dt=0.05, axes=("unit", "trial", "time"))
    np.testing.assert_array_equal(rec.responses, counts)
    assert len(rec.epochs) == 2


def test_doubtful_variables(tmp_path):
    savemat(
        path := tmp_path / "a.mat", {"low": A, "high": B, "grid": cells(A, B, A, B).reshape(2, 2)}
    )
    with pytest.raises(ValueError, match=r"low \(numbers of shape \(3,\)\).*variable="):
        nj.read(path, dt=0.01)
    assert trains(nj.read(path, dt=0.01, variable=["high", "low"])) == {"high": B, "low": A}
    with pytest.raises(ValueError, match="by unit and trial"):
        nj.read(path, dt=0.01, variable="grid")
    savemat(path, {"spike_times": LONG["times"], "who": LONG["units"]})
    with pytest.raises(ValueError, match="columns="):
        nj.read(path, dt=0.01)
    assert trains(nj.read(path, dt=0.01, columns={"unit": "who"})) == {3: A, 8: B}


def test_pickles_and_huge_arrays_are_not_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", spikes=cells(A, B))
    with pytest.raises(ValueError, match="never loaded"):
        nj.read(tmp_path / "a.npz", dt=1)
    with (tmp_path / "a.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(ValueError, match="the limit is"):
        nj.read(tmp_path / "a.npy", dt=1)


@pytest.mark.slow
def test_readers_libraries_are_imported_lazily():
    heavy = "{'pandas', 'h5py', 'scipy.io', 'pynwb', 'pynapple', 'neo'}"
    subprocess.run(
        [sys.executable, "-c", f"import sys, neurojax; assert not {heavy} & {{*sys.modules}}"],
        check=True,
    )


@pytest.mark.parametrize(
    ("name", "options", "n_units", "n_spikes"),
    [
        ("neuropixels", {}, 403, 290_360),
        ("neuropixels", {"quality": "good"}, 253, 175_761),
        ("nwb", {}, 3, 21_354),
        ("linear_track/spikes.mat", {}, 37, 28_829),
        ("case_studies/retina.mat", {"variable": "SpikesHigh"}, 1, 969),
        ("case_studies/place_cell.mat", {}, 1, 220),
        ("case_studies/subthalamic.mat", {"variable": "train", "axes": ("trial", "time")}, 1, 4696),
        ("motor_cortex/m1_stevenson_2011.mat", {"dt": 0.05}, 171, 2_352_815),
    ],
)
def test_public_counts(data, name, options, n_units, n_spikes):
    rec = nj.read(data.path(name), **{"dt": 0.001} | options)
    assert (rec.n_neurons, rec.spike_counts.sum()) == (n_units, n_spikes)
    assert name != "nwb" or rec.unit_ids == [6, 191, 206]
