"""Awkward inputs, under default settings: where each kind is tested, and the kinds that must also
come right through files, the command line, saved fits, the report and the plots."""

import pickle
import re
import shlex
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from pynwb.behavior import BehavioralEvents
from scipy.io import savemat

import neurojax as nj
from neurojax.bases import BSpline, Lags, LogCosine
from neurojax.cli.main import main
from neurojax.data.readers import assemble
from neurojax.report.evidence import Evidence
from neurojax.report.findings import findings
from tests.test_readers_files import saved, session
from tests.test_report import contents

# As "file: name, name". Each name is a test's, without "test_"; the file is tests/test_<file>.py.
INDEX = {
    "A covariate on any scale, or far from zero": [
        "hard_inputs: a_covariate_in_any_units, powers_of_a_shifted_covariate",
        "published: place_cell_in_centimetres",
        "sklearn: scaled_columns",
    ],
    "Neurons with one spike or none": [
        "hard_inputs: silent_and_single_spike_neurons_leave_the_others_alone",
        "decode: an_unvisited_point_never_wins_and_a_zero_rate_gives_no_nan",
        "sklearn: a_silent_neuron_and_a_single_spike",
        "inputs: idle_neurons_spoil_no_simulation, the_report_tells_each_awkward_unit_apart",
    ],
    "A neuron alone, or among others": [
        "hard_inputs: silent_and_single_spike_neurons_leave_the_others_alone",
        "sklearn: one_neuron_is_as_in_a_batch_without_the_axis",
    ],
    "Weights with no finite estimate": [
        "hard_inputs: functions_under_which_no_spike_falls",
        "errors: lags_with_no_spike_have_no_wald_statistics_and_leave_the_others_right",
        "errors: the_one_sided_bound_is_where_no_spike_has_a_chance_of_five_percent",
        "sklearn: a_weight_with_no_finite_estimate",
        "plots: weights_with_no_estimate_are_marked_and_silence_is_said",
        "inputs: nothing_is_drawn_that_was_not_estimated",
    ],
    "Terms that overlap by construction": [
        "hard_inputs: a_partition_beside_the_intercept, full_sets_of_dummies",
        "hard_inputs: history_beside_coupling",
        "sklearn: a_full_set_of_dummies",
        "inputs: default_splines_and_coupling_overlap_nothing",
    ],
    "Columns that repeat others, or are zero": [
        "hard_inputs: dependent_columns_are_named",
        "errors: collinear_columns_get_no_errors_but_their_sum_does",
        "sklearn: collinear_columns_are_named",
        "inputs: the_report_tells_what_the_fit_warned_of",
    ],
    "A spike where the rate is all but zero": [
        "hard_inputs: a_spike_far_outside_a_place_field",
        "sklearn: large_counts_and_a_rate_that_nothing_clips",
    ],
    "Very high and very low rates": [
        "hard_inputs: extreme_rates",
        "cli: bursts_in_coarse_bins_give_no_absurd_score",
    ],
    "Responses that the family cannot have": [
        "families: impossible_responses, two_spike_times_in_a_bernoulli_bin",
        "sklearn: errors",
        "inputs: the_command_line_refuses_in_its_own_words, a_table_of_bins_is_not_one_of_spikes",
    ],
    "Missing or infinite values of a signal": [
        "hard_inputs: missing_signal_values",
        "recording: bad_signals",
        "sklearn: nan_in_the_design",
        "inputs: signals_in_a_table, the_report_tells_what_the_fit_warned_of",
    ],
    "A unit that was recorded for part of the time": [
        "hard_inputs: units_recorded_in_only_some_epochs",
        "readers_files: nwb_units_and_behaviour",
        "sklearn: nan_in_the_responses_is_unobserved",
        "plots: population_raster_has_each_spike_and_tints_gaps",
        "inputs: the_report_tells_each_awkward_unit_apart",
    ],
    "Swapped axes, and unequal lengths": [
        "recording: bad_bins, bad_signals",
        "readers_files: counts",
        "sklearn: errors",
    ],
    "A fit that does not reach its optimum": [
        "solver: a_fit_that_stops_short_says_so",
        "sklearn: a_fit_that_stops_short",
        "inputs: the_command_line_says_that_a_fit_stopped_short",
    ],
    "Many refits, of unequal lengths": [
        "solver: refits_of_unequal_length_compile_little_and_keep_nothing",
        "sklearn: folds_and_strengths_compile_nothing_new",
    ],
    "New data, within a basis's range or beyond it": [
        "fit: the_basis_stays_frozen_and_holds_its_edges",
        "inputs: an_awkward_fit_comes_back_the_same",
    ],
    "Spikes on the edges of bins": [
        "binning: a_spike_on_an_edge_is_in_the_bin_that_starts_there",
        "binning: samples_agree_with_rational_arithmetic",
        "inputs: shuffled_spikes_on_edges_in_every_format, samples_a_day_in",
    ],
    "Bin widths that floats cannot hold": ["binning: no_drift"],
    "Spikes in no whole bin": [
        "binning: every_spike_is_accounted_for",
        "readers_files: nwb_epochs_and_no_units",
        "inputs: epochs_that_mark_a_phase_lose_no_spikes",
    ],
    "Times in the wrong unit": [
        "binning: other_units_taken_for_seconds, seconds_taken_for_milliseconds",
        "readers_text: grasshopper",
        "inputs: the_cure_for_milliseconds_works_in_every_format, wrong_units_with_no_epochs",
    ],
    "Times out of order, in odd types, or on a late clock": [
        "binning: other_units, default_epoch_follows_the_clock_and_ignores_order",
        "recording: a_slow_signal_is_interpolated_in_any_order",
        "inputs: shuffled_spikes_on_edges_in_every_format, signals_in_a_table",
    ],
    "Times that repeat, are coarse, or are NaN": [
        "binning: duplicates_and_coarse_times_make_one_warning, bad_spikes",
        "inputs: faulty_times_in_every_format",
    ],
    "Signals at another rate than the bins": [
        "recording: a_fast_signal_is_averaged, labels_and_frames_are_held, angles_are_wrapped",
        "recording: nothing_is_read_across_a_long_gap",
        "cli: an_angle_gets_a_periodic_tuning_curve",
        "inputs: signals_in_a_table, nwb_events_are_counted_and_never_interpolated",
    ],
    "Short, ragged or touching epochs": [
        "terms: nothing_crosses_an_epoch_edge, drop_edges",
        "binning: abutting_epochs_share_no_spike",
        "readers_text: untidy_intervals",
    ],
    "Held-out data": [
        "fit: the_test_part_keeps_its_history_and_is_not_trained_on",
        "selection: folds_match_separate_fits_and_keep_the_true_history",
        "cli: a_few_long_epochs_do_not_change_the_share_held_out",
        "inputs: the_report_never_takes_training_data_for_held_out",
    ],
    "A true model under test": [
        "goodness: true_models_are_rejected_at_the_level",
        "inputs: a_true_models_neurons_are_seldom_flagged",
    ],
    "A simulation that runs away": [
        "simulation: a_runaway_is_reported_by_neuron_and_time",
        "inputs: a_fit_to_a_drifting_rate_runs_away_and_says_so",
    ],
    "Decoding where training never was": [
        "decode: an_unvisited_point_never_wins_and_a_zero_rate_gives_no_nan",
    ],
    "A fit that is kept for later": [
        "saving: every_family_term_and_basis_predicts_the_same_in_a_new_process",
        "sklearn: tables_and_pickles",
        "inputs: an_awkward_fit_comes_back_the_same",
    ],
}


def test_the_index_names_tests_that_exist():
    for entry in {entry for entries in INDEX.values() for entry in entries}:
        file, names = entry.split(": ")
        text = Path(__file__).with_name(f"test_{file}.py").read_text("utf-8")
        assert not set(names.split(", ")) - set(re.findall(r"(?m)^def test_(\w+)", text)), entry


def warned(text):
    return pytest.warns(nj.NeurojaxWarning, match=text)


def quietly():
    return warnings.catch_warnings(action="ignore", category=nj.NeurojaxWarning)


# Files


@pytest.fixture(params=["csv", "npz", "mat", "nwb"])
def write(request, tmp_path):
    """Saves one unit's times in a format."""
    path = tmp_path / f"spikes.{request.param}"

    def write(times):
        table = {"unit": np.full(len(times), 7), "time": times}
        if path.suffix == ".nwb":
            (file := session()).add_unit(id=7, spike_times=times)
            return saved(file, path)
        {
            ".csv": lambda: pd.DataFrame(table).to_csv(path, index=False),
            ".npz": lambda: np.savez(path, **table),
            ".mat": lambda: savemat(path, table),
        }[path.suffix]()
        return path

    return write


@pytest.mark.parametrize("start", [4397, -0.5])
def test_shuffled_spikes_on_edges_in_every_format(write, start):
    times = np.round(start + np.random.default_rng(0).permutation(1000) / 1000, 3)
    rec = nj.read(write(times), dt=0.001)
    assert (rec.unit_ids, rec.responses.tolist()) == ([7], [[1]] * 1000)
    assert rec.epochs[0, 0] == pytest.approx(start, abs=1e-9)


def test_samples_a_day_in(tmp_path):
    samples = 30_000 * 86_400 + 25 * np.arange(1200, dtype=np.uint64)[:, None]
    np.save(tmp_path / "spike_times.npy", samples)
    np.save(tmp_path / "spike_clusters.npy", np.zeros(1200, np.uint32))
    assert nj.read(tmp_path, dt=1 / 1200, sample_rate=30_000).responses.tolist() == [[1]] * 1200


def test_faulty_times_in_every_format(write):
    with warned("1 duplicate") as caught:
        assert nj.read(write(np.array([0.1, 0.5, 0.5, 0.7])), dt=0.001).spike_counts == [4]
    assert len(caught) == 1
    with pytest.raises(ValueError, match=r"NaN|is not a time"):
        nj.read(path := write(np.array([0.1, np.nan, 0.7])), dt=0.001)
    if path.suffix in (".npz", ".mat"):  # the others have no float32
        with warned("too coarsely"):
            nj.read(write(np.float32([9000.5, 9000.7, 9001])), dt=0.001)


def test_the_cure_for_milliseconds_works_in_every_format(write):
    times = np.sort(np.random.default_rng(0).uniform(0, 60, 600))
    with pytest.raises(ValueError, match="unit="):
        nj.read(path := write(times * 1000), dt=0.001)
    with quietly():  # NWB's are meant to be seconds
        np.testing.assert_allclose(nj.read(path, dt=0.001, unit="ms").spike_times[0], times)


@pytest.mark.parametrize(
    ("times", "unit"), [(np.linspace(0, 60, 600), "ms"), (np.arange(10, 3000, 40), "s")]
)
def test_wrong_units_with_no_epochs(times, unit):
    with warned("unit="):
        nj.Recording.from_spikes([times], dt=0.01, unit=unit)


def test_a_table_of_bins_is_not_one_of_spikes(tmp_path):
    counts = np.random.default_rng(0).poisson(0.5, (200, 3))
    wide = pd.DataFrame(counts, pd.Index(np.arange(200) / 100, name="time"), ["a", "b", "c"])
    long = wide.reset_index().melt("time", var_name="unit", value_name="y")
    sparse, bare = long[long.y > 0].rename(columns={"y": "count"}), wide.a.reset_index()
    for table in long, sparse, bare, wide.reset_index(), wide.reset_index(drop=True):
        table.to_csv(tmp_path / "bins.csv", index=False, header=table is not bare)
        with pytest.raises(ValueError, match="from_bins"):
            nj.read(tmp_path / "bins.csv", dt=0.01)


def test_signals_in_a_table(tmp_path):
    times = np.r_[0:21, 70:101] / 100
    table = pd.DataFrame({"time": times, "x": 3 * times, "side": np.where(times < 0.1, "l", "r")})
    table.loc[5, "x"] = np.nan
    table.sample(frac=1, random_state=0).to_csv(path := tmp_path / "signals.csv", index=False)
    np.save(spikes := tmp_path / "spikes.npy", [0.0, 0.999])
    rec = nj.read(spikes, dt=0.002, signals=path)
    lost = np.isnan(x := rec.signal("x"))
    assert lost[np.r_[20:30, 105:345]].all()
    assert not lost[np.r_[:20, 30:100, 350:500]].any()
    np.testing.assert_allclose(x[350:], 3 * rec.times[350:])
    assert rec.signal("side")[[49, 50, 200]].tolist() == ["l", "r", ""]
    table.fillna(np.inf).to_csv(path, index=False)
    with pytest.raises(ValueError, match=r"'x'.*infinite"):
        nj.read(spikes, dt=0.002, signals=path)


def test_epochs_that_mark_a_phase_lose_no_spikes(tmp_path):
    (file := session()).add_unit(spike_times=np.arange(0.5, 10))
    file.add_epoch(2.0, 4.0, ["light"])
    rec = nj.read(path := saved(file, tmp_path / "phase.nwb"), dt=1)
    assert rec.spike_counts == [10]
    assert "epochs=: epochs" in repr(rec)
    assert nj.read(path, dt=1, epochs="epochs").spike_counts == [2]


@pytest.mark.filterwarnings("ignore:BehavioralEvents is deprecated")
def test_nwb_events_are_counted_and_never_interpolated(tmp_path, monkeypatch):
    (file := session()).add_unit(spike_times=[0.5, 4.5])
    file.add_acquisition(events := BehavioralEvents())
    times, expected = [0.2, 3.1, 3.7], {"licks": [1, 0, 0, 2, 0], "reward": [1, 0, 0, 2, 0]}
    events.create_timeseries(name="licks", data=[1, 1, 1], timestamps=times, unit="n/a")
    events.create_timeseries(name="reward", data=[2.0, 4.0, 2.0], timestamps=times, unit="ul")
    if hasattr(file, "create_events_table"):
        table = file.create_events_table(name="tones", description="tones")
        for time in times:
            table.add_row(timestamp=time)
        expected["tones"] = expected["licks"]
    rec = nj.read(path := saved(file, tmp_path / "events.nwb"), dt=1)
    assert {name: rec.signal(name).tolist() for name in rec.tracks} == expected
    assert nj.read(path, dt=1, signals="reward:4").signal("reward:4").tolist() == [0, 0, 0, 1, 0]
    monkeypatch.setattr(assemble, "_MOST_EVENT_BINS", 7)
    assert "signals=: reward, " in repr(nj.read(path, dt=1))


# The command line


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs `neurojax fit` in an empty folder, checks its exit code, and gives its messages."""
    monkeypatch.chdir(tmp_path)

    def run(line, code=0):
        assert main(shlex.split(f"fit {line} --no-cache --quiet")) == code
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda y: y / 0.3, "", "not rates.*--family Gaussian"),
        (lambda y: y - 1, "", "negative.*--family Gaussian"),
        (lambda y: y, "--family Bernoulli", "up to 1 a bin.*smaller dt"),
        (lambda y: y.T, "", r"shape \(3, 500\).*transpose"),
    ],
)
def test_the_command_line_refuses_in_its_own_words(run, change, options, message):
    np.save("y.npy", change(np.random.default_rng(0).poisson(1, (500, 3))))
    error = run(f"y.npy --axes time,unit --dt 0.01 {options}", 1)
    assert re.search(message, error)
    assert not re.search(r"\w=|\(\)", error)


@pytest.mark.slow
def test_the_command_line_says_that_a_fit_stopped_short(run):
    np.save("y.npy", np.random.default_rng(0).poisson(1, (500, 3)).repeat(4, axis=0))
    assert "Raise --max-passes" in run("y.npy --dt 0.01 --max-passes 1")
    assert set(pd.read_csv("y.neurons.csv").status) == {"pass limit"}


# One awkward population, after its fit


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """The fit, as it was made and as it is loaded; and the held-out data."""
    rng, start = np.random.default_rng(0), 4397
    spikes = {
        "plain": rng.uniform(0, 60, 900),
        "refractory": np.cumsum(0.03 + rng.exponential(0.05, 740)),
        "early": rng.uniform(0, 30, 400),
        "one": np.array([3.0]),
        "silent": np.array([]),
        "late": rng.uniform(50, 60, 100),
    }
    times = start + np.arange(0, 60, 0.01)
    x, z = 1e6 * np.sin(times) * (1 + (times > start + 48)), np.cos(times / 3)
    x[100:150] = np.nan
    train, test = nj.Recording.from_spikes(
        {unit: start + each for unit, each in spikes.items()},
        dt=0.01,
        epochs=[(start, start + 60)],
        signals={"x": (times, x), "z": (times, z), "copy": (times, z)},
        observed={"early": [(start, start + 30)], "late": [(start + 50, start + 60)]},
    ).split(0.8)
    terms = nj.Smooth("x", BSpline(5)) + nj.Linear("z") + nj.Linear("copy")
    with quietly():
        fit = nj.fit(nj.GLM(terms + nj.History(Lags(3)) + nj.Coupling(Lags(1))), train)
    fit.save(path := tmp_path_factory.mktemp("awkward") / "awkward.fit")
    return fit, nj.load(path), test


@pytest.fixture(scope="module")
def report(awkward, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "page.html"
    return nj.write_report(*awkward[1:], path), contents(path)


@pytest.mark.slow
def test_an_awkward_fit_comes_back_the_same(awkward):
    fit, loaded, test = awkward
    for copy in loaded, pickle.loads(pickle.dumps(fit)):
        assert (copy.model, copy.recording.dt, copy.unit_ids) == (fit.model, 0.01, fit.unit_ids)
        assert (str(copy), str(copy.recording)) == (str(fit), str(fit.recording))
        np.testing.assert_equal(copy.unbounded, fit.unbounded)
        np.testing.assert_equal(copy.standard_errors(), fit.standard_errors())
        np.testing.assert_equal(copy.predict(test), fit.predict(test))


@pytest.mark.slow
def test_default_splines_and_coupling_overlap_nothing(awkward):
    fit = awkward[0]
    unpenalized, penalized = 1 + 1 + 3, (5 - 1) + 3  # of the other units, three have spikes
    assert unpenalized < fit.degrees_of_freedom[0] < unpenalized + penalized
    assert np.isfinite(fit.standard_errors()["x"][0]).all()


@pytest.mark.slow
def test_idle_neurons_spoil_no_simulation(awkward):
    with quietly():
        made = nj.simulate(awkward[1])
    np.testing.assert_allclose(made.spike_counts[:3], awkward[1].recording.spike_counts[:3], 0.2)
    assert made.spike_counts[4:].tolist() == [0, 0]


def test_the_report_tells_each_awkward_unit_apart(report):
    assert dict(zip(report[0]["unit"], report[0]["findings"], strict=True)) == {
        "plain": "",
        "refractory": "Infinite weights",
        "early": "Not observed when held out",
        "one": "Infinite weights; Too few spikes",
        "silent": "Silent",
        "late": "Not observed",
    }


def test_the_report_tells_what_the_fit_warned_of(report):
    remarks = " ".join(report[1]["remarks"])
    assert "50 of the 4,800 training bins are left out" in remarks
    assert "copy is a combination of (z)" in remarks


def test_nothing_is_drawn_that_was_not_estimated(awkward, report):
    history = report[1]["panels"]["History"]
    for name in "values", "lower", "upper":
        assert np.isnan(history[name][1, 0]).tolist() == [True, True, False]
    shown = nj.plot.coupling(awkward[1], ax=Figure().subplots()).images[0].get_array()
    assert shown.mask.all(axis=1).tolist() == [False] * 4 + [True] * 2
    np.testing.assert_allclose(report[1]["matrices"][0]["values"], shown.filled(0), atol=1e-6)


@pytest.mark.slow
def test_the_report_never_takes_training_data_for_held_out(awkward, report, tmp_path):
    fit, loaded, test = awkward
    with quietly():
        whole = nj.write_report(loaded, replace(test, span=range(6000)), tmp_path / "page.html")
        trained = nj.write_report(loaded, fit.recording, tmp_path / "page.html")
    np.testing.assert_equal(dict(whole), dict(report[0]))
    assert "held_out_spikes" not in trained


# True models


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["a new range of the signal", "short trials"])
def test_a_true_models_neurons_are_seldom_flagged(kind):
    rng, n, times = np.random.default_rng(0), 60, np.arange(0, 600, 0.05)
    params = {"x": rng.normal(0, 0.7, n), "history": np.tile([-1.0, -0.3], (n, 1))}
    x, dt, epochs = np.sin(times / 2) + (times > 480), 0.05, [(0, 600)]
    if kind == "short trials":
        x, dt, epochs = np.sin(times / 2), 0.005, np.c_[0:600:1, 0.2:600:1]
    params["intercept"] = np.log(np.geomspace(3, 40, n) * dt)
    blank = nj.Recording.from_spikes([[]] * n, dt=dt, epochs=epochs, signals={"x": (times, x)})
    model = nj.GLM(nj.Linear("x") + nj.History(Lags(2), penalty=nj.Ridge(1.0)))
    train, test = nj.simulate(model, blank, params=params).split(0.8)
    assert sum(found.which.sum() for found in findings(Evidence(nj.fit(model, train), test))) <= 3


@pytest.mark.slow
def test_a_fit_to_a_drifting_rate_runs_away_and_says_so():
    rates = 0.1 * 5 ** np.outer(np.sin(np.arange(10_000) / 300), [0, 1])
    counts = np.random.default_rng(0).poisson(rates)
    rec = nj.Recording.from_bins(counts, dt=0.01, unit_ids=["steady", "drifting"])
    fit = nj.fit(nj.GLM(nj.History(LogCosine(3, span=0.5))), rec)
    with warned(r"1 of 2 units ran away: unit 'drifting' at [\d.]+ s"):
        made = nj.simulate(fit)
    assert 0 <= made.responses.min() <= made.responses.max() < 100
