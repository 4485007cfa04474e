"""Decoding through time, against enumeration, Kalman's filter and dense algebra."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import binned, fit, lagged
from scipy import linalg, optimize, signal, stats
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import neurojax as nj
from neurojax import decode
from neurojax.bases import BSpline, CyclicSpline, Lags
from neurojax.coding import Code
from neurojax.decode import Dynamics, evidence
from neurojax.decode.task import Task


def drifting(n, a, rng, width=()):
    """An autoregression of variance one."""
    return signal.lfilter([np.sqrt(1 - a**2)], [1, -a], rng.normal(size=(n, *width)), axis=0)


def kalman(y, design, noise, transition, steps, start):
    model = KalmanSmoother(y.shape[1], len(transition))
    model.bind(np.ascontiguousarray(y))
    model["design"], model["obs_cov"], model["transition"] = design, noise, transition
    model["selection"], model["state_cov"] = np.eye(len(transition)), steps
    model.initialize_known(*start)
    return model.smooth()


def test_the_filter_and_the_smoother_sum_over_every_path(monkeypatch):
    rng, rates = np.random.default_rng(0), np.array([[1.0, 4], [2, 2], [5, 0.5]])
    counts, prior = rng.poisson(2, (2, 7, 2)), np.array([0.2, 0.5, 0.3])
    moves = np.array([[0.8, 0.2, 0], [0.1, 0.6, 0.3], [0.5, 0, 0.5]])

    def marginals(y):
        paths = np.array(list(itertools.product(range(3), repeat=len(y))))
        chances = prior[paths[:, 0]] * moves[paths[:, :-1], paths[:, 1:]].prod(axis=1)
        chances *= stats.poisson.pmf(y, rates[paths]).prod(axis=(1, 2))
        return np.array([np.bincount(at, chances) for at in paths.T]) / chances.sum()

    monkeypatch.setattr(evidence, "_RESULTS", 12)  # blocks of four windows, the last one padded
    monkeypatch.setattr(Task, "room", 10)
    code = Code(lambda x: jnp.asarray(rates)[x.astype(int)], levels=("a", "b", "c"))
    inputs = code, nj.Recording.from_bins(counts, dt=1)
    filtered = decode.filter(*inputs, prior=prior, dynamics=moves)
    expected = [marginals(trial[: n + 1])[-1] for trial in counts for n in range(7)]
    np.testing.assert_allclose(filtered.posterior, expected)
    smoothed = decode.smoother(*inputs, prior=prior, dynamics=moves)
    np.testing.assert_allclose(smoothed.posterior, np.vstack(list(map(marginals, counts))))
    lean = decode.smoother(*inputs, prior=prior, dynamics=moves, keep=False)
    assert lean.posterior is None
    np.testing.assert_array_equal(lean.map, smoothed.map)


@pytest.mark.parametrize("coupled", [False, True])
def test_all_the_filters_are_kalmans_for_a_linear_gaussian_model(coupled):
    rng = np.random.default_rng(0)
    design, noise = rng.normal(size=(3, 2)), 0.5 + np.eye(3)
    transition = np.diag([0.9, 0.7]) + coupled * np.array([[0, 0.2], [-0.1, 0]])
    steps = np.diag([0.2, 0.3]) + coupled * 0.1
    start, y = (np.array([0.3, 0]), np.diag([0.5, 0.4])), rng.normal(size=(50, 3))
    truth = kalman(y, design, noise, transition, steps, start)
    code = Code(lambda x: design @ x, covariance=noise)
    dynamics = Dynamics(*((x if coupled else np.diag(x)) for x in (steps, transition)))
    on_grid = {"grid": np.meshgrid(np.linspace(-5, 5, 35), np.linspace(-4, 4, 30))}
    on_grid |= {"prior": stats.multivariate_normal(*start).pdf, "dynamics": dynamics}
    for smooth, mean, covariance in [
        (False, truth.filtered_state.T, truth.filtered_state_cov.T),
        (True, truth.smoothed_state.T, truth.smoothed_state_cov.T),
    ]:
        result = decode.gaussian_filter(code, y, prior=start, dynamics=dynamics, smooth=smooth)
        np.testing.assert_allclose(result.mean, mean, atol=1e-7)
        np.testing.assert_allclose(result.covariance, covariance, atol=1e-7)
        gridded = (decode.smoother if smooth else decode.filter)(code, y, **on_grid)
        np.testing.assert_allclose(gridded.mean, mean, atol=1e-4)
        np.testing.assert_allclose(gridded.deviation, result.deviation, atol=1e-4)


@pytest.mark.parametrize("step", [0.003, 0.05, 0.2])
def test_a_walk_spreads_at_its_variance_however_short_its_steps_are_for_the_grid(step):
    grid = np.linspace(-8, 8, 161)
    options = {"grid": grid, "prior": abs(grid) < 0.01, "dynamics": Dynamics(step**2)}
    result = decode.filter(CONSTANT, np.ones((50, 1)), **options)
    np.testing.assert_array_equal(result.deviation, 0)  # it never goes where the prior is zero
    options["prior"] = options["prior"] + 1e-30
    result = decode.filter(CONSTANT, np.ones((50, 1)), **options)
    np.testing.assert_allclose(result.deviation**2, step**2 * np.arange(50), atol=1e-9)


CONSTANT = Code(lambda x: 1 + 0 * x)


@pytest.mark.slow
def test_the_point_process_filter_is_calibrated_with_history_in_fine_bins():
    rng = np.random.default_rng(0)
    x, slopes = drifting(20_000, 0.995, rng), np.linspace(-1, 1, 20)
    model = nj.GLM(nj.Linear("x") + nj.History(Lags(1)), nj.Bernoulli())
    params = {"intercept": -2.0, "x": slopes, "history": [-2.0]}
    made = nj.simulate(model, binned(np.zeros((len(x), 20), int), x=x), params=params)
    train, test = made.split(0.5)
    fitted = nj.fit(model, train)
    errors = []
    for smooth, on_grid in ((False, decode.filter), (True, decode.smoother)):
        result = decode.gaussian_filter(fitted, test, smooth=smooth)
        assert np.std((result.mean - result.actual) / result.deviation) == pytest.approx(1, abs=0.1)
        assert np.std(result.mean - on_grid(fitted, test, grid=60).mean) < 0.04
        errors.append(result.error().mean())
    assert errors[1] < 0.8 * errors[0]


@pytest.mark.slow
def test_a_smooth_angle_is_tracked_across_its_seam_even_in_short_windows():
    rng = np.random.default_rng(0)
    angle = np.cumsum(drifting(40_000, 0.995, rng)) * 0.01 % (2 * np.pi)
    counts = rng.poisson(0.02 * np.exp(2 * np.cos(angle[:, None] - np.arange(20) * np.pi / 10)))
    train, test = binned(counts, angle=angle).split(0.7)
    model = fit(nj.Smooth("angle", CyclicSpline(8), penalty=nj.Ridge(0.1)), train)
    alone = np.median(decode.bayes(model, test, window=0.2).error())
    for window in (0.01, 0.2):
        for result in (
            decode.smoother(model, test, window=window),
            decode.gaussian_filter(model, test, window=window, smooth=True),
        ):
            assert np.median(result.error()) < 0.65 * alone
            assert result.error().max() < 0.6
            assert 0 <= result.estimate.min() < result.estimate.max() < 2 * np.pi


@pytest.mark.slow
def test_labels_and_values_that_jump_are_followed():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 200).repeat(100)
    state = np.where(x > 0, "on", "off")
    counts = rng.poisson(0.3 * np.exp(np.outer(x, np.linspace(-1, 1, 8))))
    train, test = binned(counts, x=x, state=state).split(0.7)
    for terms in (nj.Linear("x"), nj.Linear("state")):
        model = fit(terms, train)
        alone, smoothed = (f(model, test).error().mean() for f in (decode.bayes, decode.smoother))
        assert smoothed < 0.4 * alone


@pytest.mark.slow
def test_tracking_is_differentiable_in_the_dynamics(x64):
    counts, slopes = np.random.default_rng(0).poisson(3, (20, 3)), np.array([1.0, -0.5, 0.2])

    @jax.jit
    def last(variance):
        inputs, dynamics = (lambda x: 3 * jnp.exp(slopes * x), counts), Dynamics(variance, 0.9)
        gridded = decode.smoother(*inputs, grid=np.linspace(-3, 3, 61), dynamics=dynamics)
        gaussian = decode.gaussian_filter(*inputs, dynamics=dynamics, smooth=True)
        return jnp.array([gridded.mean[9], gaussian.mean[9], gaussian.deviation[9]])

    expected = (last(0.1001) - last(0.0999)) / 2e-4
    np.testing.assert_allclose(jax.jacrev(last)(0.1), expected, rtol=1e-4)


@pytest.mark.parametrize(
    "family", [nj.Poisson(), pytest.param(nj.Gaussian(), marks=pytest.mark.slow)]
)
def test_the_reconstruction_is_the_peak_that_scipy_finds(family, monkeypatch):
    rng, lags = np.random.default_rng(0), [-1, 0, 1, 2]
    x = 2 + drifting(1500, 0.7, rng)
    counts = rng.poisson(np.exp(lagged(x - 2, lags) @ rng.normal(0, 0.3, (4, 5))))
    trials = {
        "responses": np.split(counts, [1300, 1400]),
        "signals": {"x": np.split(x, [1300, 1400])},
    }
    train, test = nj.Recording.from_bins(**trials, dt=0.01).split(0.9, by="time")
    model = fit(nj.Filter("x", Lags(4), lead=0.01) + nj.History(Lags(1)), train, family)
    params, autocovariance = model.params, 0.7 ** np.arange(100)

    def peak(y, first):
        """Of one trial, of which the bins from `first` on are scored."""
        precision = linalg.inv(linalg.toeplitz(autocovariance))
        shifts = np.array([np.eye(100, k=-lag)[first:] for lag in lags])
        rest = params["intercept"] + np.vstack([0 * y[0], y[:-1]]) * params["history"].T

        def loss(x):
            predictor = rest[first:] + (params["x"] @ (shifts @ x)).T
            if family.counts:
                values, slopes = (
                    np.exp(predictor) - y[first:] * predictor,
                    np.exp(predictor) - y[first:],
                )
            else:
                slopes = (predictor - y[first:]) / params["variance"]
                values = slopes * (predictor - y[first:]) / 2
            pull = precision @ (x - 2)
            gradient = np.einsum("tn,nl,lts->s", slopes, params["x"], shifts) + pull
            return values.sum() + pull @ (x - 2) / 2, gradient

        return optimize.minimize(loss, np.full(100, 2.0), jac=True, tol=1e-9).x[first:]

    expected = np.r_[peak(counts[1300:1400], 50), peak(counts[1400:], 0)]
    given = decode.reconstruct(model, test, prior=(2, autocovariance))
    np.testing.assert_allclose(given.estimate, expected, atol=2e-3)
    np.testing.assert_array_equal(given.actual, x[1350:])
    monkeypatch.setattr(Task, "room", 0)
    assert np.std(decode.reconstruct(model, test).estimate - expected) < 0.1


@pytest.mark.slow
def test_correlated_channels_are_reconstructed_across_chunks():
    rng = np.random.default_rng(0)
    x = drifting(9000, 0.9, rng, (2,)) @ [[1, 0.9], [0, 0.3]]
    counts = rng.poisson(np.exp(lagged(x[:, 0], range(3)) @ rng.normal(0, 0.3, (3, 20))))
    train, test = binned(counts, x=x).split(0.5)
    result = decode.reconstruct(fit(nj.Filter("x", Lags(3), penalty=nj.Ridge(1.0)), train), test)
    left = (result.estimate - result.actual).var(axis=0)
    assert left[0] < 0.1
    assert left[1] < 0.09 + 0.1  # no neuron reads it: only the prior ties it to the first


@pytest.mark.parametrize(
    ("decoder", "options", "message"),
    [
        (decode.filter, {}, "Give dynamics="),
        (decode.filter, {"dynamics": 0.1}, r"Dynamics\(covariance"),
        (decode.filter, {"dynamics": np.triu(np.ones((3, 3)))}, "sum to one"),
        (decode.filter, {"dynamics": Dynamics(-1.0)}, "symmetric and positive"),
        (decode.filter, {"dynamics": Dynamics([1.0, 2.0])}, "1 dimensions"),
        (decode.gaussian_filter, {"dynamics": Dynamics(1.0)}, "never settle"),
    ],
)
def test_bad_dynamics_are_named(decoder, options, message):
    grid = {"grid": [0, 1, 2]} if decoder is decode.filter else {}
    with pytest.raises(ValueError, match=message):
        decoder(CONSTANT, np.ones((5, 1)), **grid | options)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::neurojax.NeurojaxWarning")
def test_the_linear_track_is_decoded_as_well_as_by_a_histogram_and_better_through_time(data):
    spikes, position = data.linear_track()
    rec = nj.Recording.from_spikes(spikes, dt=0.01, epochs=[data.RUNNING], signals={"x": position})
    train, test = rec.split(0.5)

    def windows(part):
        x = part.signal("x").reshape(-1, 25)
        return (
            part.responses.reshape(len(x), 25, -1).sum(axis=1),
            x.mean(axis=1),
            abs(x[:, -1] - x[:, 0]) > 10,
        )

    (trained, places, _), (counts, x, running) = windows(train), windows(test)
    histogram = {}
    for n_bins in (20, 40):
        means, edges, _ = stats.binned_statistic(places, trained.T, bins=n_bins)
        scores = counts @ np.log(means + 1e-12) - means.sum(axis=0)
        histogram[n_bins] = abs((edges[1:] + edges[:-1])[np.nanargmax(scores, axis=1)] / 2 - x)
    model = fit(nj.Smooth("x", BSpline(20)), train)
    alone, smoothed = (
        f(model, test, "x", window=0.25).error() for f in (decode.bayes, decode.smoother)
    )
    assert np.median(alone[running]) <= min(np.median(h[running]) for h in histogram.values())
    assert np.median(alone) <= np.median(histogram[40])
    for which in (running, slice(None)):
        assert np.median(smoothed[which]) <= 0.75 * np.median(alone[which])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::neurojax.NeurojaxWarning")
def test_hand_velocity_is_decoded_through_time_better_than_by_ridge(data):
    counts, velocity = data.motor_cortex()
    train, test = nj.Recording.from_bins(counts[:-2], dt=0.05, signals={"v": velocity[2:]}).split(
        0.5
    )
    model = fit(nj.Smooth("v", BSpline(6)) + nj.Coupling(Lags(1)), train)

    def r2(estimate):
        return 1 - ((estimate - test.signal("v")) ** 2).mean(axis=0) / test.signal("v").var(axis=0)

    np.testing.assert_allclose(
        r2(decode.optimal_linear(model, test).estimate), [0.59, 0.48], atol=0.01
    )
    for decoder in (decode.filter, decode.smoother, decode.gaussian_filter):
        assert (r2(decoder(model, test).mean) > [0.59, 0.48]).all()


def test_a_gaussian_filter_refuses_an_impossible_start():
    with pytest.raises(ValueError, match="impossible"):
        decode.gaussian_filter(jnp.sqrt, np.ones((5, 1)), dynamics=Dynamics(1.0), prior=(-1, 1))


def test_evidence_of_a_trials_label_accumulates_bin_by_bin():
    side = np.tile(["left", "right"], 100)
    rates = np.where(side == "left", 1, 2)[:, None, None]
    rec = binned(np.random.default_rng(0).poisson(rates, (200, 6, 1)), side=side)
    model = fit(nj.Linear("side"), rec)
    whole = decode.bayes(model, rec).posterior
    np.testing.assert_allclose(decode.filter(model, rec).posterior[5::6], whole, atol=0.02)


@pytest.mark.slow
def test_a_smoothers_gradient_survives_tiny_chances_in_float32():
    curves = nj.coding.VonMises(np.arange(0, 360, 45), 2, 30, 1, period=360)
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.3 * curves(rng.uniform(0, 360, 20)))

    def spread(variance):
        result = decode.smoother(curves, counts, grid=8, window=0.3, dynamics=Dynamics([variance]))
        return (result.posterior**2).sum()

    with jax.enable_x64(False):
        slope = jax.grad(spread)(400.0)
    np.testing.assert_allclose(slope, (spread(400.5) - spread(399.5)), rtol=0.01)
