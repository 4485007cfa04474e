"""Each term's columns, against designs made by hand."""

from itertools import pairwise

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import binned, fit, glm, lagged, tuned

import neurojax as nj
from neurojax.bases import BSpline, CyclicSpline, Indicators, Lags, Matrix, Polynomial


def predictor(terms, rec, **options):
    """Random weights, and the linear predictor that they give."""
    problem, rng = (
        nj.GLM(terms, nj.Gaussian(), intercept=False, **options).bind(rec),
        np.random.default_rng(0),
    )
    with jax.enable_x64(True):
        params = {name: rng.normal(size=w.shape) for name, w in problem.zeros().items()}
        return params, np.asarray(problem.predict(params))


@settings(max_examples=12)
@given(
    lengths=st.lists(st.integers(1, 700), min_size=1, max_size=12),
    n_lags=st.integers(1, 90),
    lead=st.integers(-3, 5),
    sparse=st.booleans(),
)
def test_nothing_crosses_an_epoch_edge(lengths, n_lags, lead, sparse):
    rng, lengths = np.random.default_rng(0), [*lengths, 10]
    counts, x = [rng.poisson(0.5, (n, 3)) for n in lengths], [rng.normal(size=n) for n in lengths]
    rec = binned(counts, x=x)
    if sparse:
        times = [np.repeat(rec.times, c) + rng.uniform(0, 1e-3, c.sum()) for c in rec.responses.T]
        signals = {"x": (rec.times, rec.signal("x"))}
        rec = nj.Recording.from_spikes(times, dt=0.01, epochs=rec.epochs, signals=signals)
    kernel = rng.normal(size=(n_lags, 2))
    terms = (
        nj.Filter("x", Matrix(kernel), lead=lead / 100)
        + nj.History(Lags(2))
        + nj.Coupling(Matrix(kernel))
    )
    params, found = predictor(terms, rec)
    coupling = params["coupling"] * (1 - np.eye(3))[..., None]
    expected = [
        lagged(x, range(-lead, n_lags - lead)) @ kernel @ params["x"].T
        + np.stack([lagged(y[:, n], [1, 2]) @ params["history"][n] for n in range(3)], axis=1)
        + sum(lagged(y[:, s], range(1, n_lags + 1)) @ kernel @ coupling[:, s].T for s in range(3))
        for y, x in zip(counts, x, strict=True)
    ]
    np.testing.assert_allclose(found, np.vstack(expected), atol=1e-9)


def test_an_image_stimulus():
    movie = np.random.default_rng(0).normal(size=(300, 4, 5))
    params, found = predictor(nj.Filter("movie", Lags(3)), binned(np.ones((300, 2)), movie=movie))
    assert params["movie"].shape == (2, 4, 5, 3)
    pixels = np.stack([lagged(pixel, range(3)) for pixel in movie.reshape(300, 20).T], axis=1)
    np.testing.assert_allclose(found, pixels.reshape(300, -1) @ params["movie"].reshape(2, -1).T)


def test_smooth_in_two_dimensions():
    xy = np.random.default_rng(0).uniform(size=(200, 2))
    rec = binned(np.ones((200, 1)), xy=xy, x=xy[:, 0], y=xy[:, 1])
    params, found = predictor(nj.Smooth("xy", Polynomial(2)), rec)
    powers = xy[..., None] ** np.array([1, 2])
    np.testing.assert_allclose(
        found, np.einsum("ti,tj,nij->tn", powers[:, 0], powers[:, 1], params["xy"])
    )
    np.testing.assert_allclose(
        predictor(nj.Smooth(("x", "y"), Polynomial(2) * Polynomial(2)), rec)[1], found
    )


def test_a_periodic_basis_reads_its_signal_as_an_angle():
    times = np.arange(21) / 10
    signals = {"wrapped": (times, (times * 9 + np.pi) % (2 * np.pi) - np.pi)}
    rec = nj.Recording.from_spikes([[1]], dt=0.01, epochs=[(0, 2)], signals=signals)
    params, found = predictor(nj.Smooth("wrapped", CyclicSpline(6)), rec)
    np.testing.assert_allclose(found, CyclicSpline(6)(rec.times * 9) @ params["wrapped"].T)


def test_by_a_condition_and_by_a_signal():
    rng = np.random.default_rng(0)
    counts, gain = rng.poisson(1, (4, 6, 2)), rng.normal(size=(4, 6))
    rec = binned(
        counts, side=["right", "left", "left", "right"], gain=gain, code=np.array([7, 7, 3, 3])
    )
    params, found = predictor(nj.Peristimulus(Indicators(2), by="side"), rec)
    expected = params["peristimulus"][:, [1, 0, 0, 1]].repeat(3, axis=2)
    np.testing.assert_allclose(found, expected.reshape(2, -1).T)

    past = np.pad(counts, ((0, 0), (1, 0), (0, 0)))[:, :-1]
    params, found = predictor(nj.History(Lags(1), by="gain"), rec)
    np.testing.assert_allclose(found, (past * gain[..., None]).reshape(-1, 2) * params["history"].T)
    params, found = predictor(nj.Coupling(Lags(1), by="code"), rec)
    weights = params["coupling"][..., 0][:, [1, 1, 0, 0]] * (1 - np.eye(2))[:, None]
    np.testing.assert_allclose(found, np.einsum("nrs,rts->rtn", weights, past).reshape(-1, 2))


def test_peristimulus_is_zero_after_its_span():
    params, found = predictor(nj.Peristimulus(Lags(2)), binned(np.ones((2, 4, 1))))
    np.testing.assert_allclose(found[:, 0], np.tile(np.r_[params["peristimulus"][0], 0, 0], 2))


@pytest.mark.parametrize("channels", [1, 3])
def test_offsets(channels):
    counts, x = tuned()
    offset = np.random.default_rng(1).normal(30, 0.3, (len(x), channels))
    result = fit(
        nj.Linear("x") + nj.Offset("log_exposure"), binned(counts, x=x, log_exposure=offset)
    )
    assert list(result.params) == ["intercept", "x"]
    expected = [glm(counts[:, n], x, offset=offset[:, n % channels]).llf for n in range(3)]
    np.testing.assert_allclose(result.log_likelihood(), expected, atol=1e-4)


def test_drop_edges():
    rec = binned(np.ones((2, 6, 1)), x=np.ones((2, 6)))
    _, found = predictor(
        nj.History(Lags(2)) + nj.Filter("x", Lags(1), lead=0.01), rec, drop_edges=True
    )
    assert np.isnan(found[:, 0]).tolist() == [True, True, False, False, False, True] * 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nj.Linear("y"), r"no signal 'y'.*'x'"),
        (lambda: nj.Linear("x") + nj.Smooth("x", BSpline(5)), "'x' is used twice"),
        (lambda: nj.Linear(np.ones(9)), "by name"),
        (lambda: nj.History(np.eye(3)), "needs a basis"),
        (lambda: nj.Linear("x", penalty=1.0), r"Ridge\(strength\)"),
        (lambda: nj.Linear("x", penalty=nj.Ridge(-1)), "0 or more"),
        (lambda: nj.Smooth("x", Lags(3)), "basis over time"),
        (lambda: nj.Smooth("x", BSpline(5, span=0.3)), "leave out span"),
        (lambda: nj.Smooth("x", BSpline(5) * BSpline(5)), "1 channels.*takes 2"),
        (lambda: nj.Smooth("flat", BSpline(5)), "'flat'.*throughout"),
        (lambda: nj.Smooth("text", BSpline(5)), "holds text"),
        (lambda: nj.Filter("x", Lags(3), lead=100), "in seconds"),
        (lambda: nj.Offset("x", penalty=nj.Ridge(1)), "no weights"),
        (lambda: nj.Filter("movie", Lags(50)), "limit"),
        (lambda: [nj.Linear("x")], "summed with"),
    ],
)
def test_bad_terms(make, message):
    rec = binned(
        np.ones(9),
        x=np.arange(9.0),
        flat=np.ones(9),
        text=list("abcabcabc"),
        movie=np.ones((9, 30, 30)),
    )
    with pytest.raises((ValueError, TypeError), match=message):
        nj.GLM(make()).bind(rec)


@pytest.mark.parametrize(("n_neurons", "longest"), [(1, 3000), (5, 3000), (5, 30)])
def test_sparse_spikes_are_filtered_one_by_one_within_their_epochs(n_neurons, longest):
    rng = np.random.default_rng(longest)
    edges = np.cumsum(np.r_[0, rng.integers(1, longest, 12_000 // longest)])
    counts = rng.poisson(0.04, (edges[-1], n_neurons))
    counts[edges[1:] - 1, 0] += 2  # in each epoch's last bin
    spikes = [(np.repeat(np.arange(edges[-1]), column) + 0.5) / 1000 for column in counts.T]
    epochs = np.c_[edges[:-1], edges[1:]] / 1000
    rec = nj.Recording.from_bins([counts[a:b] for a, b in pairwise(edges)], dt=0.001)
    with pytest.warns(nj.NeurojaxWarning, match="duplicate"):
        timed = nj.Recording.from_spikes(spikes, dt=0.001, epochs=epochs)
    kernel, ridge = rng.normal(size=(70, 2)), nj.Ridge(1.0)
    terms = nj.History(nj.bases.Matrix(kernel), penalty=ridge)
    result = nj.fit(nj.GLM(terms + nj.Coupling(nj.bases.Lags(1), penalty=ridge)), timed)
    test = timed.split(0.37, by="time")[1]
    assert result.bind(test).design.on_device().by_spike
    assert not result.bind(rec).design.on_device().by_spike

    params, trials = result.params, np.split(counts, edges[1:-1])
    past = np.vstack([np.stack([lagged(y, range(1, 71)) for y in each.T], 1) for each in trials])
    own = np.einsum("tnl,lf,nf->tn", past, kernel, params["history"])
    expected = np.exp(params["intercept"] + own + past[..., 0] @ params["coupling"][..., 0].T)
    np.testing.assert_allclose(result.predict(test), expected[-test.n_bins :], rtol=1e-10)
    np.testing.assert_allclose(result.predict(rec), expected, rtol=1e-10)


def test_a_constant_channel_of_a_smooth_term_is_named():
    counts, x = tuned()
    with pytest.raises(ValueError, match=r"channel 1 of 2: The signal is 2 .* Leave it out"):
        fit(nj.Smooth("x", BSpline(4)), binned(counts, x=np.c_[x, 0 * x + 2]))
