"""Tables of spikes, signals and trials, as people and spreadsheets save them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import neurojax as nj
from neurojax.data import limits

SPIKES = {1: [0.003, 1.5], 2: [0.25], 10: [1234.5]}
PLAIN = "unit,time\n1,0.003\n2,0.25\n1,1.5\n10,1234.5\n"
EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")
ROWS = PLAIN.partition("\n")[2]


@pytest.fixture
def file(tmp_path):
    def written(text, name="spikes.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return written


def trains(rec):
    return {unit: times.tolist() for unit, times in zip(rec.unit_ids, rec.spike_times, strict=True)}


FORMS = {
    "plain": PLAIN,
    "byte-order mark": "\ufeff" + PLAIN,
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "tabs": PLAIN.replace(",", "\t"),
    "spaces": "  " + PLAIN.replace(",", "   ").replace("time", "time (s)").replace("\n", " \n "),
    "decimal commas": EUROPEAN,
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "thousands": EUROPEAN.replace("1234", "1.234"),
    "quoted thousands": PLAIN.replace("1234.5", '"1,234.5"'),
    "title": "Spike times by unit\n\n" + PLAIN,
    "title and details": "Spikes;\nTime;12:30\nsession;3\n;\n" + EUROPEAN,
    "Excel's hint": "sep=;\n" + EUROPEAN,
    "case": "UNIT , Time\n" + ROWS,
    "synonyms": "Cluster ID,spikeTime\n" + ROWS,
    "empty rows": PLAIN.replace("\n", "\n\n,\n  \n"),
    "empty columns": "".join(f",{line},\n" for line in PLAIN.split()),
    "trailing tabs": PLAIN.replace(",", "\t").replace("\n", "\t\t\n"),
    "comments": "# day 1, rat 2\n" + PLAIN.replace("2,", "# lost, briefly\n2,") + "# end",
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in PLAIN.split()),
    "total": PLAIN + "Total,1236.253\n",
    "milliseconds": "Time (ms),neuron\n3,1\n250,2\n1500,1\n1234500,10",
    "row of units": "unit,time\n-,ms\n1,3\n2,250\n1,1500\n10,1234500",
    "column for each unit": "1a,2a,10a\n0.003,0.25,1234.5\n1.5,,\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_files_read_alike(file, form):
    found = trains(nj.read(file(FORMS[form]), dt=0.001))
    assert found == ({f"{u}a": t for u, t in SPIKES.items()} if "1a" in found else SPIKES)


def test_encodings(file):
    text = "unit\ttime (µs)\ncafé\t3000\n"
    assert trains(nj.read(file(text, encoding="utf-16"), dt=0.001)) == {"café": [0.003]}
    with pytest.raises(ValueError, match="encoding="):
        nj.read(path := file(text, encoding="cp1252"), dt=0.001)
    for name in "cp1252", "latin-1":
        assert trains(nj.read(path, dt=0.001, encoding=name)) == {"café": [0.003]}


def test_files_from_pandas_and_numpy(tmp_path):
    table = pd.DataFrame({"unit": [1, 2, 1, 10, 1], "time": [0.003, 0.25, 1.5, 1234.5, 2]})
    table.to_csv(tmp_path / "indexed.csv")
    table.to_csv(tmp_path / "european.csv", sep=";", decimal=",", index=False)
    np.savetxt(tmp_path / "header.txt", table, header="unit time")
    np.savetxt(tmp_path / "bare.txt", table.to_numpy()[:, ::-1])
    for path in tmp_path.iterdir():
        assert trains(nj.read(path, dt=0.001)) == SPIKES | {1: [0.003, 1.5, 2]}, path


def test_names_stay_text(file):
    names = ["007", "7", "NA", "nan", "1e3", "1000", "=x", "#3", "%a", "a b", "True", "7.0"]
    rows = "".join(f"{name},{i + 1}\n" for i, name in enumerate(names))
    rec = nj.read(file("unit,time\n" + rows), dt=0.5)
    assert trains(rec) == {name: [i + 1] for i, name in enumerate(names)}
    assert nj.read(file("unit,time\n007,1\n1e3,2\n"), dt=0.5).unit_ids == ["1e3", "007"]
    assert nj.read(file("unit,time\n1.1,1\n1.10,2\n"), dt=0.5).unit_ids == ["1.1", "1.10"]


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.text('ab017e=-,;" é', min_size=1, max_size=4), st.integers(0, 10**6)),
        min_size=1,
        max_size=9,
        unique_by=lambda row: row[1],
    ),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), (";", ".")]),
)
def test_any_table_comes_back(tmp_path_factory, rows, dialect):
    table = pd.DataFrame(
        [(f"u{name}!", tick / 1e4) for name, tick in rows], columns=["unit", "time"]
    )
    path = tmp_path_factory.mktemp("table") / "spikes.csv"
    table.to_csv(path, sep=dialect[0], decimal=dialect[1], index=False)
    expected = {unit: sorted(times) for unit, times in table.groupby("unit").time}
    assert trains(nj.read(path, dt=0.01)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("unit,time\n\n1,0.5\n1,oops\n", "line 4, column 'time': 'oops' is not a number"),
        ("unit,time\n1,0.5\n1,\n", "line 3, column 'time': an empty cell"),
        ("unit,time\n1,0.5\n,0.7\n", "line 3, column 'unit'"),
        ("unit,time\n1,0,5\n", "line 2, has more cells.*decimal commas"),
        ("unit\ttime\n1\t1,234\n", "line 2.*'1,234'.*decimal="),
        ("unit,time,times\n1,2,3\n", "several columns.*columns="),
        ("who,when\n1,2\n2,1\n", "who, when.*columns="),
        ("0,5\n1,25\n2,125\n", "decimal="),
        ("unit,sample\n1,300\n", "sample_rate="),
        ("neuron,time,unit\n1,300,ms\n", "do not look like units"),
        ("unit,trial,time\n1,1,0.1\n1,1,0.9\n1,2,0.2\n1,2,0.8\n", "afresh in each 'trial'"),
        ("tetrode,unit,time\n1,1,0.1\n2,1,0.9\n", r"\['tetrode', 'unit'\]"),
        ("unit,time\na,1\nunit,time\nb,2\n", "line 3, column 'time'"),
        ("unit,time\n", "no rows"),
        ("# nothing\n", "empty"),
        ("\0\1\2", "binary"),
    ],
)
def test_doubtful_files_get_a_message(file, text, message):
    with pytest.raises(ValueError, match=message):
        nj.read(file(text), dt=0.001)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("unit\ttime\n1\t1,234\n", {"decimal": ","}, {1: [1.234]}),
        ("unit\ttime\n1\t1,234\n", {"decimal": ".", "unit": "ms"}, {1: [1.234]}),
        (
            "who,when\n01,2\n02,1\n",
            {"columns": {"unit": "who", "time": "when"}},
            {"01": [2], "02": [1]},
        ),
        ("1 2\n2 1\n", {"columns": {"unit": 1, "time": 0}}, {1: [2], 2: [1]}),
        ("0,5\n1,25\n", {"decimal": ","}, {0: [0.5, 1.25]}),
        ("time\n0,5\n1,25\n", {}, {0: [0.5, 1.25]}),
        ("# time (ms)\n500 # burst\n\n1250\n", {}, {0: [0.5, 1.25]}),
        ("0.5, 0.75, 1.25\n", {}, {0: [0.5, 0.75, 1.25]}),
        ("0.5 0.75 1.25\n0.6 0.8\n", {}, {0: [0.5, 0.75, 1.25], 1: [0.6, 0.8]}),
        ("0.5\n# spike times\n0.7\n", {}, {0: [0.5, 0.7]}),
        ("07 1\n7 2\n", {"columns": {"unit": 0, "time": 1}}, {"07": [1], "7": [2]}),
        ("unit,time\n1,0.5,,,\n1,1\n", {}, {1: [0.5, 1]}),
        ("a,0.5\nb,0.25\n", {}, {"a": [0.5], "b": [0.25]}),
        ("unit,sample\n1,300\n", {"sample_rate": 30_000}, {1: [0.01]}),
        (
            "tetrode,unit,time\n1,1,0.1\n2,1,0.9\n",
            {"columns": {"unit": ["tetrode", "unit"]}},
            {"1_1": [0.1], "2_1": [0.9]},
        ),
    ],
)
def test_other_layouts_and_cures(file, text, options, expected):
    assert trains(nj.read(file(text), dt=0.001, **options)) == expected


def test_a_header_and_unit_must_agree(file):
    path = file("unit,time_ms\n1,250\n")
    assert trains(nj.read(path, dt=0.001, unit="ms")) == {1: [0.25]}
    with pytest.raises(ValueError, match="in ms"):
        nj.read(path, dt=0.001, unit="us")


def test_columns_of_a_unit_become_metadata(file):
    path = file("unit;time;Quality;depth;amp\nb;1;mua;2,5;1\na;2;Good;7;2\nb;3;mua;2,5;3\n")
    rec = nj.read(path, dt=0.5)
    assert rec.units.to_pandas().values.tolist() == [["a", "Good", 7], ["b", "mua", 2.5]]
    assert trains(nj.read(path, dt=0.5, quality="good")) == {"a": [2]}
    with pytest.raises(ValueError, match="1 good, 1 mua"):
        nj.read(path, dt=0.5, quality="great")


def test_signals_and_trials(file):
    signals = file(
        "Tracking\nTime (ms);x;phase\n"
        "0;0,5;sample\n1000;1,5;delay\n2000;2,5;delay\n3000;3,5;sample",
        "x.csv",
    )
    trials = file("Onset,Duration,side\n2,1,right\n0,2,left\n", "trials.csv")
    rec = nj.read(file(PLAIN), dt=0.5, signals=signals, trials=trials)
    assert rec.epochs.tolist() == [[0, 2], [2, 3]]
    assert rec.signal("side").tolist() == ["left"] * 4 + ["right"] * 2
    assert rec.signal("phase").tolist() == ["sample"] * 2 + ["delay"] * 4
    np.testing.assert_allclose(rec.signal("x"), rec.times + 0.5)


def test_values_for_each_trial_follow_the_order_given(file):
    trials = pd.DataFrame({"start": [2000, 0, 1000], "end": [3000, 1000, 2000]})
    rec = nj.read(file(PLAIN), dt=1, trials=trials, trials_unit="ms", signals={"k": [7, 8, 9]})
    assert rec.signal("k").tolist() == [8, 9, 7]
    rec = nj.read(file(PLAIN), dt=1, epochs=trials.to_numpy() / 1e3, signals={"k": [7, 8, 9]})
    assert rec.signal("k").tolist() == [8, 9, 7]


def test_untidy_intervals(file):
    table = pd.DataFrame({"start": [0, 1, 3, 4], "stop": [2, 3, 4, np.nan], "k": [1, 2, 3, 4]})
    with pytest.warns(nj.NeurojaxWarning, match="left out 1 trial.*cut 1 trial short"):
        rec = nj.read(file(PLAIN), dt=1, trials=table)
    assert rec.signal("k").tolist() == [1, 2, 2, 3]
    with pytest.warns(nj.NeurojaxWarning, match="joined 1 epoch"):
        assert nj.read(file(PLAIN), dt=1, epochs=table).epochs.tolist() == [[0, 3], [3, 4]]
    assert nj.read(file(PLAIN), dt=1, trials=table[1:3], epochs=(0, 3.5)).epochs.tolist() == [
        [1, 3]
    ]


@pytest.mark.parametrize(
    ("cells", "message"), [("left LEFT right", "apart"), ("1 2 #REF!", "labels")]
)
def test_slips_in_labels_get_a_warning(file, cells, message):
    rows = "".join(f"{i},{i + 1},{cell}\n" for i, cell in enumerate(cells.split()))
    with pytest.warns(nj.NeurojaxWarning, match=f"line [34].*{message}"):
        nj.read(file(PLAIN), dt=1, trials=file("start,stop,k\n" + rows, "trials.csv"))


def test_data_frames():
    table = pd.DataFrame({"unit": ["b", "a", "b"], "time": pd.to_timedelta([3, 250, 1500], "ms")})
    expected = {"a": [0.25], "b": [0.003, 1.5]}
    assert trains(nj.Recording.from_table(table, dt=0.001)) == expected
    assert trains(nj.Recording.from_table(table.set_index("unit"), dt=0.001)) == expected
    assert trains(nj.Recording.from_table({"cell": ["1"], "t": [5]}, dt=0.001, unit="ms")) == {
        "1": [0.005]
    }


def test_missing_foreign_and_huge_files(file, tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match="no file or folder"):
        nj.read(tmp_path / "absent.csv", dt=1)
    with pytest.raises(ValueError, match="as CSV"):
        nj.read(file("", "book.xlsx"), dt=1)
    for what in ("bytes of text", "units", "spikes"):
        with monkeypatch.context() as patch:
            patch.setitem(limits.LIMITS, what, 2)
            with pytest.raises(ValueError, match=f"{what}; the limit is 2"):
                nj.read(file(PLAIN), dt=1)


def test_grasshopper(data):
    spikes = data.path("grasshopper/grasshopper_spike_times1.txt")
    stimulus = {"sound": data.path("grasshopper/grasshopper_stimulus1.txt")}
    with pytest.raises(ValueError, match="unit="):
        nj.read(spikes, dt=0.001)
    with pytest.raises(ValueError, match="signals_unit="):
        nj.read(spikes, dt=0.001, unit="us", signals=stimulus)
    rec = nj.read(spikes, dt=5e-5, unit="us", epochs=(0, 10), signals=stimulus, signals_unit="us")
    assert rec.spike_counts.tolist() == [929]
    average = [rec.signal("sound")[rec.points.bins[1:] - lag].mean() for lag in range(100, 140)]
    assert (100 + np.argmax(average)) * 0.05 == pytest.approx(6.05)
