import io
import json
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import binned, fit, tuned

import neurojax as nj
from neurojax import bases
from neurojax.fitting.storage import archive, codec
from neurojax.fitting.storage.supplied import Supplied

SAMPLES = Path(__file__).parent / "saved"


class Bump(eqx.Module):
    centre: jax.Array
    height: jax.Array
    power: int = eqx.field(static=True, default=2)

    def __call__(self, x):
        return self.height * jnp.exp(-(jnp.abs(x - self.centre) ** self.power))


class Scaled(eqx.Module):
    gain: jax.Array

    def __call__(self, x):
        return jnp.exp(self.gain) * jax.nn.softplus(x)


class Ramps(bases.Bounded):
    bend: object = eqx.field(static=True, default=abs)

    def on_unit_interval(self, u):
        return self.bend(u[:, None] - np.arange(self.n) / self.n)


def squared_softplus(x):
    return jax.nn.softplus(x) ** 2


def bump(**options):
    return Bump(jnp.array(0.5), jnp.array(0.5), **options)


def trials(seed=0, n=12):
    """Spike times with every kind of signal, and a unit that was lost before the end."""
    rng = np.random.default_rng(seed)
    epochs, t = 10 + 1.5 * np.arange(n)[:, None] + [0, 1], np.arange(9.9, 10 + 1.5 * n, 0.05)
    ids = ["=a", 7, np.int64(8), (2, "b")]
    signals = {
        "x": (t, np.sin(t * 3).round(2)),
        "y": (t, np.cos(t * 7).round(2)),
        "angle": nj.Signal(t, (t * 5 % 6).round(2), period=6),
        "cue": nj.Events(epochs[:, 0] + rng.uniform(0, 1, n)),
        "side": np.array(["left", "right"] * (n // 2)),
        "exposure": rng.normal(0, 0.1, n),
    }
    spikes = {unit: np.unique(rng.integers(10_000, 10_000 + 1500 * n, 25 * n)) for unit in ids}
    rec = nj.Recording.from_spikes(
        spikes, dt=0.02, epochs=epochs, signals=signals, unit="ms", observed={7: [(10, 20)]}
    )
    rec.metadata.update(depth=np.array([1.5, np.nan, 3, 4]), area=np.array(["V1", None, 2, "é"]))
    return rec


def everything():
    """Every term and every basis."""
    ridge = nj.Ridge(1.0)
    return nj.GLM(
        nj.Linear("side", penalty=ridge)
        + nj.Offset("exposure")
        + nj.Smooth("x", bases.BSpline(4), by="side")
        + nj.Smooth("y", bases.Polynomial(2))
        + nj.Smooth(("x", "y"), bases.GaussianBumps(2) * bases.Indicators(2), penalty=ridge)
        + nj.Smooth("angle", bases.CyclicSpline(4, period=6), penalty=nj.Roughness(2.0, ridge=1))
        + nj.Smooth("angle", bases.Fourier(1, period=6), name="first", penalty=ridge)
        + nj.Filter("cue", bases.Matrix([[1.0], [0.5]]), lead=0.02, penalty=nj.ElasticNet(1.0))
        + nj.Peristimulus(bases.Indicators(2), penalty=nj.Lasso(np.arange(1.0, 5)))
        + nj.History(bases.Lags(2), penalty=nj.GroupLasso(0.5))
        + nj.Coupling(bases.LogCosine(2, span=0.1))
    )


def write_sample(path):
    """A new format's sample: with what it gave, for later releases to give again."""
    train, test = trials().split(0.8)
    result = nj.fit(everything(), train)
    result.notes.update(
        rate=result.rate(),
        score=result.score(test),
        errors=result.standard_errors(),
        params=result.params,
        units=str(result.recording.units),
    )
    result.save(path)


@pytest.mark.parametrize("version", range(1, archive.FORMAT + 1))
def test_each_format_still_opens_whole(version):
    loaded = nj.load(SAMPLES / f"format-{version}.fit")
    then = loaded.notes
    assert loaded.unit_ids == ["=a", 7, 8, (2, "b")]
    assert eqx.tree_equal(loaded.model, everything())
    assert str(loaded.recording.units) == then["units"]
    np.testing.assert_equal(loaded.params, then["params"])
    np.testing.assert_allclose(loaded.rate(), then["rate"], rtol=1e-10)
    np.testing.assert_allclose(loaded.score(trials().split(0.8)[1]), then["score"], rtol=1e-8)
    for name, errors in loaded.standard_errors().items():
        np.testing.assert_allclose(errors, then["errors"][name], rtol=1e-6)


def test_a_change_to_what_is_stored_needs_a_new_format():
    """A new class may join the list. Any other change needs a migration and a sample."""
    then = json.loads((SAMPLES / f"fields-{archive.FORMAT}.json").read_text())
    now = {name: codec.stored_fields(cls) for name, cls in codec.stored_classes().items()}
    assert now == then
    assert set(archive.MIGRATIONS) == set(range(1, archive.FORMAT))


@pytest.fixture(scope="module")
def small():
    counts, x = tuned(600)
    return fit(nj.Linear("x"), binned(counts, x=x))


@pytest.fixture
def saved(small, tmp_path):
    small.save(tmp_path / "small.fit")
    return tmp_path / "small.fit"


def test_a_loaded_fit_is_the_same_and_saves_again(small, saved):
    nj.load(saved).save(saved)
    loaded = nj.load(saved)
    np.testing.assert_array_equal(loaded.predict(), small.predict())
    np.testing.assert_array_equal(loaded.recording.responses, small.recording.responses)
    assert repr(loaded) == repr(small)
    assert [path.name for path in saved.parent.iterdir()] == ["small.fit"]


PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
NESTED = st.recursive(
    PLAIN | st.integers(-9, 9).map(np.int16) | st.floats(width=32).map(np.float32),
    lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(st.text() | st.integers(), x),
    max_leaves=8,
)


@given(NESTED)
def test_values_keep_their_types(small, value):
    encode = codec.Encoder(small.model, small.layout)
    text = json.dumps(encode(value), allow_nan=False)
    assert repr(codec.Decoder(encode.arrays, Supplied(None, []))(json.loads(text))) == repr(value)


def rewritten(path, change):
    with zipfile.ZipFile(path) as source:
        entries = {name: source.read(name) for name in source.namelist()}
    with zipfile.ZipFile(path, "w") as target:
        for name, content in entries.items():
            target.writestr(name, change(name, content))
    return path


def test_a_newer_format_says_to_upgrade(saved):
    rewritten(
        saved, lambda _, data: data.replace(b'"format": %d' % archive.FORMAT, b'"format": 99')
    )
    with pytest.raises(ValueError, match=r"format 99, from a newer neurojax.*Upgrade"):
        nj.load(saved)


def test_an_older_format_goes_through_each_migration(saved, monkeypatch):
    def note(document, arrays):
        document["notes"]["dict"].append(["migrated", True])

    monkeypatch.setitem(archive.MIGRATIONS, archive.FORMAT, note)
    monkeypatch.setattr(archive, "FORMAT", archive.FORMAT + 1)
    assert nj.load(saved).notes == {"migrated": True}


def test_damage_anywhere_is_named_or_harmless(small, saved):
    whole, refused = saved.read_bytes(), 0
    flipped = (
        whole[:i] + bytes([whole[i] ^ 0x55]) + whole[i + 1 :] for i in range(0, len(whole), 41)
    )
    for content in [b"", b"unit,time\n", whole[: len(whole) // 2], whole[:-9], *flipped]:
        saved.write_bytes(content)
        try:
            loaded = nj.load(saved)
        except ValueError as error:
            refused += "not a saved fit, or is damaged" in str(error)
            assert "small.fit" in str(error)  # noqa: PT017
        else:
            np.testing.assert_equal(loaded.params, small.params)
            np.testing.assert_equal(loaded.recording.signal("x"), small.recording.signal("x"))
    assert refused > len(whole) / 41 / 2


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_runs_nothing_from_the_file(small, saved):
    pickled, mark = io.BytesIO(), saved.with_name("ran")
    np.save(pickled, np.array([Trap(mark)], object))
    for change in (
        lambda name, data: pickled.getvalue() if name == "0.npy" else data,
        lambda _, data: data.replace(b'"Poisson"', b'"Trap"'),
    ):
        small.save(saved)
        with pytest.raises(ValueError, match="damaged"):
            nj.load(rewritten(saved, change))
    assert not mark.exists()


def test_a_failed_write_leaves_the_old_file(small, saved, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    before = saved.read_bytes()
    monkeypatch.setitem(small.notes, "when", object())
    with pytest.raises(TypeError, match="cannot hold <object"):
        small.save(saved)
    monkeypatch.setitem(small.notes, "when", 1)
    monkeypatch.setattr(np.lib.format, "write_array", interrupt)
    with pytest.raises(KeyboardInterrupt):
        small.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
    with pytest.raises(FileNotFoundError, match="no folder"):
        small.save(saved.parent / "absent" / "small.fit")


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parent, check=False).returncode


@pytest.mark.slow
def test_a_killed_write_leaves_the_old_file(saved):
    before = saved.read_bytes()
    code = """if True:
        import os, signal, sys, numpy as np, neurojax as nj
        fit = nj.load(sys.argv[1])
        np.lib.format.write_array = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
        fit.save(sys.argv[1])"""
    assert python(code, saved) == -signal.SIGKILL
    assert saved.read_bytes() == before


def test_your_code_is_asked_for_and_checked(small, tmp_path):
    model, path = nj.GLM(nj.Custom("x", bump())), tmp_path / "custom.fit"
    result = nj.fit(model, small.recording)
    result.save(path)
    for code in (model, {"x": Bump(jnp.array(9.0), jnp.array(9.0))}):
        loaded = nj.load(path, code=code)
        np.testing.assert_array_equal(loaded.predict(), result.predict())
        assert loaded.model.terms[0].module.centre == 0.5
    for code, message in [
        (None, r"your own code for 'x'.*code=\{'x': \.\.\.\}"),
        (bump(), "the model, or a dict"),
        ({"x": Scaled(jnp.array(0.0))}, "shapes"),
        ({"x": np.exp}, "must be a module"),
        ({"x": bump(power=4)}, "other likelihoods"),
    ]:
        with pytest.raises(ValueError, match=message):
            nj.load(path, code=code)


def test_loaded_parts_join(small, tmp_path):
    parts = [nj.fit(small.model, small.recording, targets=some) for some in ([0], [1, 2])]
    parts[0].save(tmp_path / "part.fit")
    joined = nj.join([nj.load(tmp_path / "part.fit"), parts[1]])
    np.testing.assert_allclose(joined.log_likelihood(), small.log_likelihood(), atol=1e-3)


def cases():
    """Each is a model and its recording."""
    counts, x = tuned(1500, rate=0.2)
    dense = binned(counts, x=x, n=np.full(1500, 9))
    real = binned(np.where(x[:, None] > 2.5, np.nan, counts - 0.1 * x[:, None]), x=x)
    linear, starts = nj.Linear("x"), Bump(jnp.linspace(0, 1, 3), jnp.ones(3))
    named = {
        "everything": (everything(), trials()),
        "softplus": (nj.GLM(linear, nj.Poisson(jax.nn.softplus), drop_edges=True), dense),
        "bernoulli": (nj.GLM(linear, nj.Bernoulli("probit")), binned(counts > 0, x=x)),
        "binomial": (nj.GLM(linear, nj.Binomial("n"), intercept=False), dense),
        "negative binomial": (nj.GLM(linear, nj.NegativeBinomial()), dense),
        "gaussian": (nj.GLM(linear, nj.Gaussian()), real),
        "constant": (nj.GLM(), nj.simulate(nj.GLM(), trials(), params={"intercept": -1.0})),
        "your link": (nj.GLM(linear, nj.Poisson(squared_softplus)), dense),
        "your learned link": (nj.GLM(linear, nj.Poisson(Scaled(jnp.array(0.0)))), dense),
        "your module": (nj.GLM(nj.Custom("x", starts, per_neuron=True)), dense),
        "your basis": (nj.GLM(nj.Smooth("x", Ramps(3), penalty=nj.Ridge(1))), dense),
    }
    laws = ("exponential", "gamma", "inverse_gaussian", "lognormal")
    return named | {law: (nj.GLM(linear, nj.Renewal(law)), trials()) for law in laws}


def results(result, test):
    params = jax.tree.leaves(result.params)
    return [result.predict(), result.predict(test), result.score(test), result.status, *params]


def check_in_this_process(folder):
    for name, (model, rec) in cases().items():
        loaded = nj.load(f"{folder}/{name}.fit", code=model if "your" in name else None)
        np.testing.assert_equal(results(loaded, rec.split(0.8)[1]), loaded.notes["results"], name)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::neurojax.NeurojaxWarning")
def test_every_family_term_and_basis_predicts_the_same_in_a_new_process(tmp_path):
    for name, (model, rec) in cases().items():
        train, test = rec.split(0.8)
        result = nj.fit(model, train)
        result.notes["results"] = results(result, test)
        assert np.isfinite(result.score(test)).any()
        result.save(tmp_path / f"{name}.fit")
    code = "import sys, test_saving; test_saving.check_in_this_process(sys.argv[1])"
    assert python(code, tmp_path) == 0
