import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import neurojax as nj
from neurojax.cli import commands, default_model, main, reading, wording
from neurojax.cli.arguments import parser
from neurojax.cli.model_file import read_model

FIT = "fit data/spikes.csv --unit ms --dt 0.01 --epochs 0:60"


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A folder with a table of spikes in milliseconds, and what `FIT` writes."""
    folder, rng = tmp_path_factory.mktemp("cli"), np.random.default_rng(0)
    counts = {"a": 900, "=b": 600, "early": 1, "late": 1}
    times = np.r_[rng.uniform(0, 60_000, 1500), 1000, 59_000]
    (folder / "data").mkdir()
    frame = pd.DataFrame({"unit": np.repeat(list(counts), list(counts.values())), "time": times})
    frame.to_csv(folder / "data/spikes.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main.main([*FIT.split(), "--no-cache"]) == 0
    return folder


@pytest.fixture
def run(fitted, tmp_path, monkeypatch, capsys):
    """Runs a command in a copy of that folder, checks its exit code, and gives what it printed."""
    shutil.copytree(fitted, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(main, "keep_compiled", lambda: None)

    def run(line, code=0):
        capsys.readouterr()
        assert main.main(shlex.split(line)) == code, capsys.readouterr().err
        return capsys.readouterr()

    return run


@pytest.fixture
def no_fitting(monkeypatch):
    monkeypatch.setattr(commands.fitting, "fit", lambda *_, **__: pytest.fail("It began to fit."))


def test_fit_writes_the_fit_and_sound_scores_to_the_working_folder(fitted):
    assert sorted(os.listdir(fitted)) == ["data", "spikes.fit", "spikes.neurons.csv"]
    assert os.listdir(fitted / "data") == ["spikes.csv"]
    fit = nj.load(fitted / "spikes.fit")
    table = pd.read_csv(fitted / "spikes.neurons.csv", index_col="unit")
    rec = nj.read(fitted / "data/spikes.csv", dt=0.01, unit="ms", epochs=[(0, 60)])
    np.testing.assert_allclose(table.held_out_bits_per_spike, fit.score(rec.split(0.8)[1]))
    spikes = table.training_spikes + table.held_out_spikes
    assert spikes.to_dict() == {"a": 900, "'=b": 600, "early": 1, "late": 1}
    assert table.status["late"] == "silent"
    assert table.held_out_bits_per_spike.abs().max() < 0.5
    assert max(np.abs(fit.params[name]).max() for name in ("history", "coupling")) < 2


def test_info_describes_a_recording_and_a_fit(run):
    out = run("info data/spikes.csv --unit ms --least-spikes 2").out
    assert "2 units" in out
    assert "1500 in bins" in out
    out = run("info spikes.fit").out
    assert "Fitted to spikes.csv" in out
    assert "1,502 spikes" in out


def test_report_needs_no_options_and_refuses_another_recording(run):
    frame = pd.read_csv("data/spikes.csv")
    frame.assign(time=frame.time.where(frame.unit != "a", frame.time / 2)).to_csv("moved.csv")
    frame[frame.unit != "a"].to_csv("fewer.csv")
    for name, how in {"moved": "differ, in units a.", "fewer": "lacks 1 unit"}.items():
        error = run(f"report spikes.fit {name}.csv", 1).err
        assert f"{name}.csv is not the recording that spikes.fit was fitted to" in error
        assert how in error
    assert not Path("spikes.html").exists()
    assert "2 good" in run("report spikes.fit data/spikes.csv").out
    assert "held_out_bits_per_spike" in Path("spikes.html").read_text("utf-8")
    assert "--force" in run("report spikes.fit", 1).err


def test_warnings_are_plain_lines_and_quiet_drops_only_the_progress(run):
    out, error = run(f"{FIT} --force --quiet --table cells.tsv")
    assert out.startswith("4 neurons; 3 converged")
    assert error.startswith("warning: 1 of 4 units (late)")
    assert error.count("\n") == 1
    assert Path("cells.tsv").read_text().startswith("unit\tstatus")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (FIT, "spikes.fit already exists. Pass --force"),
        (f"{FIT} -o new.fit --table spikes.neurons.csv", "neurons.csv already exists"),
        (f"{FIT} -f --table data/../data/spikes.csv", "part of the input"),
        ("fit data -f --table data/spikes.csv", "part of the input"),
        ("report spikes.fit -f -o spikes.fit", "part of the input"),
        (f"{FIT} -o x --table x", "both be written"),
        (f"{FIT} -o nowhere/x.fit", "Cannot write in"),
        ("fit missing.csv", "missing.csv"),
        ("fit spikes.fit", "is a saved fit"),
        ("report data/spikes.csv spikes.fit", "The order is: report FIT FILE"),
        ("fit data/spikes.csv -f", "pass --unit ms, --unit us or --sample-rate"),
        (f"{FIT} -f --epochs 5", "START:STOP"),
        (f"{FIT} -f --dt 50", "Change --dt or --held-out"),
        (f"{FIT} -f --least-spikes 901", "the busiest has 900"),
        (f"{FIT} -f --family gama", "Did you mean 'gamma'?"),
        (f"{FIT} -f --filter speed", "Add it with --signals."),
        (f"{FIT} -f --model m.toml --no-coupling", "leave out --no-coupling"),
        (f"{FIT} -f --model m.toml", "m.toml: No such file"),
    ],
)
def test_a_mistake_is_one_message_before_any_work(run, no_fitting, line, message):
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    out, error = run(f"{line} --quiet", 1)
    assert (out, error.count("\n")) == ("", 1)
    assert error.startswith("neurojax: error: ")
    assert message in error
    assert before == {path: path.read_bytes() for path in Path().rglob("*.*")}


def test_counts_need_their_width_and_a_damaged_fit_is_named(run, no_fitting):
    np.save("counts.npy", np.random.default_rng(0).poisson(1, (500, 3)))
    assert "--dt" in run("fit counts.npy --axes time,unit", 1).err
    Path("cut.fit").write_bytes(Path("spikes.fit").read_bytes()[:500])
    assert run("info cut.fit", 1).err.endswith("or save it anew.\n")


@pytest.mark.parametrize("line", ["", "fit", "fit x --dt 0", "fit x --held-out 20", "fit x --hel"])
def test_wrong_usage_exits_with_2(run, line):
    with pytest.raises(SystemExit, match="2"):
        run(line)


@pytest.mark.parametrize("command", ["", "info", "fit", "report", "demo"])
def test_help(run, command):
    with pytest.raises(SystemExit, match="0"):
        run(f"{command} --help")


def raising(error):
    def function(*_, **__):
        raise error

    return function


def test_a_finished_fit_outlives_a_later_error(run, monkeypatch, tmp_path):
    finished = nj.load("spikes.fit")

    def overtaken(*_, **__):
        Path("other.fit").write_text("another job's")
        return finished

    monkeypatch.setattr(commands.fitting, "fit", overtaken)
    monkeypatch.setattr(nj.Fit, "table", raising(KeyError("x")))
    assert "--traceback" in run(f"{FIT} -o new.fit", 1).err
    assert nj.load("new.fit").unit_ids == finished.unit_ids

    Path("other.fit").unlink()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    spare = run(f"{FIT} -o other.fit", 1).err.split("The fit is safe in ")[1].removesuffix(".\n")
    assert nj.load(spare).unit_ids == finished.unit_ids
    assert Path("other.fit").read_text() == "another job's"


def test_ctrl_c_is_quiet_and_an_unwritable_cache_is_no_error(run, monkeypatch):
    monkeypatch.setattr(main, "keep_compiled", raising(PermissionError(13, "Permission denied")))
    monkeypatch.setattr(commands.fitting, "fit", raising(KeyboardInterrupt()))
    assert run(f"{FIT} -q -o new.fit", 130) == ("", "")
    assert not list(Path().glob("new*"))


def test_a_closed_pipe_is_quiet(fitted):
    line = [sys.executable, "-m", "neurojax", "info", fitted / "data/spikes.csv", "--unit", "ms"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize("dt", [1e-4, 0.001, 0.02, 0.024, 0.05, 0.3, 2])
def test_the_default_model_suits_any_bins(dt):
    rec = nj.Recording.from_spikes([[1], [2]], dt=dt, epochs=[(0, 10)])
    options = parser().parse_args(["fit", "x"])
    layout = default_model.default_model(options, rec).freeze(rec)
    for term in layout.terms:
        assert term.penalty.proper
        assert np.linalg.matrix_rank(term.feature.kernel) == term.shape[-1]
    alone = default_model.default_model(options, rec.select([0]))
    assert [term.name for term in alone.terms] == ["history"]


def test_options_give_signals_trials_and_terms(run):
    times = np.arange(0, 60, 0.1)
    pd.DataFrame({"time": times, "x": np.sin(times), "y": np.cos(times)}).to_csv(
        "xy.csv", index=False
    )
    Path("trials.csv").write_text("start,stop,side\n0,20,left\n30,50,right\n")
    line = (
        "fit data/spikes.csv --unit ms --signals xy.csv --signals both=xy.csv --trials trials.csv"
    )
    line += " --tuning x,y --tuning side --filter both --filter-span 0.003 --no-coupling"
    options = parser().parse_args(f"{line} --family inverse-gaussian".split())
    rec = reading.recording(options)
    model = default_model.default_model(options, rec)
    shapes = {term.name: term.shape for term in model.freeze(rec).terms}
    assert shapes == {"x_y": (8, 8), "side": (2,), "both": (2, 3), "history": (8,), "shape": ()}
    assert model.family.law == "inverse_gaussian"


def test_a_model_file_gives_the_same_model_as_python(tmp_path):
    (path := tmp_path / "model.toml").write_text("""
        family = { kind = "negative-binomial", link = "softplus" }
        drop_edges = true

        [[terms]]
        kind = "Smooth"
        signal = ["x", "angle"]
        basis = [{ kind = "BSpline", n = 6, span = [0, 100] }, { kind = "Fourier", n = 2 }]
        penalty = "none"

        [[terms]]
        kind = "coupling"
        by = "side"
        basis = { kind = "Lags", n = 3 }
        penalty = { kind = "ElasticNet", strength = 2, l1_ratio = 0.3 }
    """)
    product = nj.bases.BSpline(6, span=(0, 100)) * nj.bases.Fourier(2)
    terms = nj.Smooth(("x", "angle"), product, penalty=None)
    terms += nj.Coupling(nj.bases.Lags(3), by="side", penalty=nj.ElasticNet(2, 0.3))
    assert read_model(path) == nj.GLM(terms, nj.NegativeBinomial("softplus"), drop_edges=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "It is empty"),
        ("family = Poisson", "line 1"),
        ("famly = 'Poisson'", "no key 'famly'. Did you mean 'family'?"),
        ("intercept = 'false'", "true or false"),
        ("[terms]\nkind = 'History'", "double brackets"),
        ("[[terms]]\nsignal = 'x'", "term 1: A term needs a kind"),
        ("[[terms]]\nkind = 'Histroy'", "Did you mean 'History'?"),
        ("[[terms]]\nkind = '__import__(\"os\")'", "There is no term"),
        ("[[terms]]\nkind = 'History'", "needs the key 'basis'"),
        ("[[terms]]\nkind = 'History'\nfamily = 'Poisson'", "above the first [[terms]]"),
        ("terms = [{kind = 'History', basis = {kind = 'Lags', n = 2, span = 1}}]", "no key 'span'"),
        ("terms = [{kind = 'History', basis = {kind = 'BSpline', n = 2, span = 'a'}}]", "BSpline"),
        ("terms = [{kind = 'Linear', signal = 'x', penalty = 1}]", "A penalty needs a kind"),
    ],
)
def test_a_faulty_model_file_is_told_the_cure(run, no_fitting, text, message):
    Path("model.toml").write_text(text)
    error = run(f"{FIT} -f --model model.toml", 1).err
    assert error.startswith("neurojax: error: model.toml: ")
    assert message in error


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "n_units", "n_spikes"),
    [
        ("neuropixels", "", 403, 290_360),
        ("nwb/A8604-211122.nwb", "", 3, 21_354),
        ("grasshopper/grasshopper_spike_times1.txt", "--unit us", 1, 929),
    ],
)
def test_public_recordings_are_fitted_and_reported(data, run, name, options, n_units, n_spikes):
    stem, path = Path(name).stem, shlex.quote(str(data.path(name)))
    run(f"fit {path} {options}")
    table = pd.read_csv(f"{stem}.neurons.csv")
    assert len(table) == n_units
    assert table.training_spikes.sum() + table.held_out_spikes.sum() == n_spikes
    assert (table.status == "converged").all()
    assert table.held_out_bits_per_spike.min() > -1
    assert table.held_out_bits_per_spike.median() > 0.1
    run(f"report {stem}.fit {path}")
    assert Path(f"{stem}.html").stat().st_size < 4e6


@pytest.mark.slow
def test_bursts_in_coarse_bins_give_no_absurd_score(data, run):
    path = shlex.quote(str(data.path("motor_cortex/m1_stevenson_2011.mat")))
    run(f"fit {path} --dt 0.05 -o m1.fit")
    assert pd.read_csv("m1.neurons.csv").held_out_bits_per_spike.min() > -1


def test_an_angle_gets_a_periodic_tuning_curve():
    times = np.arange(0, 10, 0.1)
    signals = {"head": nj.Signal(times, times * 100 % 360, period=360), "x": (times, times)}
    rec = nj.Recording.from_spikes([[1]], dt=0.01, epochs=[(0, 10)], signals=signals)
    options = parser().parse_args(["fit", "x", "--tuning", "head", "--tuning", "x,head"])
    alone, both, _ = default_model.default_model(options, rec).freeze(rec).terms
    assert (alone.feature.source.periods, both.feature.source.periods) == ((360,), (None, 360))


def test_a_channel_that_never_changes_adds_nothing_to_a_field():
    xyz = np.random.default_rng(0).random((50, 3)) * [1, 1, 0]
    rec = nj.Recording.from_bins(np.ones(50), dt=0.1, signals={"xyz": xyz})
    model = default_model.default_model(parser().parse_args(["fit", "x", "--tuning", "xyz"]), rec)
    assert model.freeze(rec).terms[0].shape == (8, 8, 1)


@pytest.mark.parametrize(("edge", "trained"), [(40, 80), (75, 75), (98, 80)])
def test_a_few_long_epochs_do_not_change_the_share_held_out(edge, trained):
    rec = nj.Recording.from_spikes([[1]], dt=1, epochs=[(0, edge), (edge, 100)])
    assert commands._split(rec, 0.2, None)[0].n_bins == trained


def test_the_cure_for_cells_numbered_on_each_tetrode_can_be_typed(run):
    Path("cells.csv").write_text("channel,unit,time\n1,1,0.1\n1,2,0.2\n2,1,0.3\n2,2,0.4\n")
    assert "--columns unit=channel,unit;" in run("info cells.csv", 1).err
    assert "2_1" in run("info cells.csv --columns unit=channel,unit,time=2").out


def test_each_phrase_that_is_reworded_is_still_said():
    paths = set(Path(nj.__file__).parent.rglob("*.py")) - {Path(wording.__file__)}
    source = re.sub(r'"\n\s*f?"', "", "".join(path.read_text("utf-8") for path in paths))
    assert not [phrase for phrase in wording._PHRASES if phrase not in source]
