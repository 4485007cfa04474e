"""Descriptions of spike trains, against brute force in integers and against published values."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats
from statsmodels.tsa.stattools import pacf

import neurojax as nj
from neurojax import describe
from neurojax.describe.variability import count_intervals, gaps_of, interval_densities

EPOCHS = np.array([(0, 120), (120, 200), (230, 400)])  # in ticks of 1 ms; two abut
OBSERVED = {0: [(0, 400)], 1: [(20, 150), (160, 300)], 2: [(0, 400)], 3: [], 4: [(0, 400)]}
worlds = given(seed=st.integers(0, 999), origin=st.sampled_from([0, -3, 86_400]))
few = settings(max_examples=8)


def world(seed, origin, rates=(0.3, 0.2)):
    """Spikes on edges, and their counts and stretches (-1 for none) at each tick.

    Unit 1 is partly observed, 2 is silent, 3 is never observed and 4 has one spike.
    """
    counts = (np.random.default_rng(seed).random((400, 5)) < [*rates, 0, 0.1, 0]).astype(int)
    counts[50, 4] = 1
    stretch = np.full((400, 5), -1)
    for unit, seen in OBSERVED.items():
        for label, ((a, b), (c, d)) in enumerate((e, s) for e in EPOCHS for s in seen):
            stretch[max(a, c) : min(b, d), unit] = label
    rec = nj.Recording.from_spikes(
        [30 * (np.flatnonzero(c) + 1000 * origin) for c in counts.T],
        dt=0.01,
        sample_rate=30_000,
        epochs=origin + EPOCHS / 1000,
        observed={unit: origin + np.array(seen) / 1000 for unit, seen in OBSERVED.items()},
        signals={"ramp": (origin + np.arange(400) / 1000, np.arange(400.0) ** 2)},
    )
    return rec, counts * (stretch >= 0), stretch


def cut_out(counts, stretch, events, start, stop):
    """`(neuron, trial, tick)` counts, and whether they were observed in the event's epoch."""
    ticks = np.add.outer(events, np.arange(start, stop))
    low, high = EPOCHS[np.searchsorted(EPOCHS[:, 0], events, "right") - 1].T[..., None]
    seen = (stretch.T[:, ticks % 400] >= 0) & (ticks >= low) & (ticks < high)
    return counts.T[:, ticks % 400] * seen, seen


def divided(top, bottom):
    return top / np.where(bottom > 0, bottom, np.nan)


def poisson(rate, shape, dt, seed=0, **options):
    counts = np.random.default_rng(seed).poisson(np.multiply(rate, dt), shape)
    return nj.Recording.from_bins(counts, dt=dt, **options), counts


@few
@worlds
def test_aligned_trials_match_brute_force(seed, origin):
    rec, counts, stretch = world(seed, origin)
    events = np.array([301, 5, 120, 63, 70, 147, 390, 171, 263])
    trials = describe.align(rec, origin + events / 1000, (-0.012, 0.03))
    spikes, seen = cut_out(counts, stretch, events, -12, 30)
    raster = describe.raster(trials)
    for neuron in range(5):
        rows, ticks = np.nonzero(spikes[neuron])
        assert_array_equal(raster.trials[neuron], rows)
        assert_allclose(raster.times[neuron], (ticks - 12) / 1000, atol=1e-9)
    k, e = (x.reshape(5, 9, 14, 3).sum(axis=-1) for x in (spikes, seen / 1000))
    rate, n = divided(k.sum(axis=1), e.sum(axis=1)), (e > 0).sum(axis=1)
    spread = divided(((k - rate[:, None] * e) ** 2).sum(axis=1) * n, n - 1)
    found = describe.psth(trials, 0.003)
    assert_array_equal(found.counts, k.sum(axis=1))
    assert_array_equal(found.n_trials, n)
    assert_allclose(found.rate, rate, rtol=1e-6)
    assert_allclose(found.standard_error, divided(spread**0.5, e.sum(axis=1)), atol=1e-3)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Wholly observed")
        fano = describe.fano_factor(trials).fano
    for neuron in (0, 1):
        whole = spikes[neuron].sum(axis=1)[seen[neuron].all(axis=1)]
        assert_allclose(fano[neuron], whole.var() / whole.mean())
    assert np.isnan(fano[2:]).all()
    assert np.isnan(describe.psth_width(trials).best[2:]).all()


@few
@worlds
def test_correlograms_match_brute_force(seed, origin):
    rec, counts, stretch = world(seed, origin)
    pairs, time = np.zeros((2, 5, 5, 30))
    for lag in range(-15, 15):
        t = np.arange(max(0, -lag), min(400, 400 - lag))
        unbroken = (stretch[t] == stretch[t + lag]) & (stretch[t] >= 0)
        pairs[..., lag + 15] = (counts[t] * unbroken).T @ (counts[t + lag] * unbroken)
        time[..., lag + 15] = (counts[t] * unbroken).T @ unbroken / 1000
    pairs[range(5), range(5), 15] -= counts.sum(axis=0)
    pairs, time = (x.reshape(5, 5, 10, 3).sum(axis=-1) for x in (pairs, time))
    found = describe.cross_correlogram(rec, 0.015, 0.003)
    assert_array_equal(found.counts, pairs)
    assert_allclose(found.rate, divided(pairs, time), rtol=1e-6)
    assert_allclose(found.chance[0, 1], counts[:, 1].sum() / 0.24)
    auto = describe.autocorrelogram(rec, 0.015, 0.003)
    assert_allclose(auto.rate, found.rate[range(5), range(5)])
    chosen = describe.cross_correlogram(rec, 0.015, 0.003, pairs=[(1, 0), (0, 4)])
    assert_allclose(chosen.rate, found.rate[[1, 0], [0, 4]])


@pytest.mark.parametrize("origin", [0, -3, 86_400])
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_intervals_and_triggered_averages_match_brute_force(seed, origin):
    rec, counts, stretch = world(seed, origin, (0.08, 0.08))
    found = describe.interval_histogram(rec, np.arange(9) / 1000)
    average = describe.spike_triggered_average(rec, "ramp", (-0.004, 0.02))
    assert_allclose(average.lags, np.arange(-4, 21) / 1000)
    for neuron in (0, 1):
        t, own = np.flatnonzero(counts[:, neuron]), stretch[:, neuron]
        parts = [np.diff(t[own[t] == label]) for label in np.unique(own[t])]
        gaps = np.concatenate(parts)
        assert_allclose(describe.intervals(rec)[neuron], gaps / 1000, atol=1e-9)
        assert_array_equal(found.counts[neuron], np.bincount(gaps, minlength=8)[:8])
        assert_allclose(found.density[neuron].sum() / 1000, np.mean(gaps < 8))
        assert_allclose(found.cv[neuron], stats.variation(gaps, ddof=1), rtol=1e-6)
        local = np.concatenate([2 * abs(np.diff(g)) / (g[1:] + g[:-1]) for g in parts])
        assert_allclose(found.cv2[neuron], local.mean(), rtol=1e-6)
        values = [
            [(s - lag) ** 2 for s in t if 0 <= s - lag < 400 and own[s - lag] == own[s]]
            for lag in range(-4, 21)
        ]
        assert_allclose(average.mean[neuron], list(map(np.mean, values)))
        errors = [np.std(v, ddof=1) / len(v) ** 0.5 for v in values]
        assert_allclose(average.standard_error[neuron], errors)
    assert np.isnan([found.cv[2:], found.cv2[2:], found.density[2:, 0]]).all()
    assert np.isnan(average.mean[2:4]).all()


@few
@worlds
def test_reflection_coefficients_solve_the_equations_of_the_stretches(seed, origin):
    rec, _, stretch = world(seed, origin)
    found = describe.reflection_coefficients(rec, 5)
    for neuron in (0, 1):
        x, own = rec.responses[:, neuron], stretch[np.r_[0:200:10, 230:400:10], neuron]
        x = np.nan_to_num(x - np.nanmean(x))
        sums = np.array([(x * np.roll(x, k)) @ (own == np.roll(own, k)) for k in range(6)])
        system = sums[abs(np.subtract.outer(range(5), range(5)))]
        last = [np.linalg.solve(system[:k, :k], sums[1 : k + 1])[-1] for k in range(1, 6)]
        assert_allclose(found.coefficients[neuron], last, atol=1e-12)
    assert np.isnan(found.coefficients[2:]).all()


def test_the_retina(data):
    spikes = data.case_study("retina")["SpikesLow"]
    rec = nj.Recording.from_spikes([spikes], dt=0.001, epochs=[(0, 30)])
    counts = np.histogram(spikes, 600, (0, 30))[0]
    assert_allclose(describe.fano_factor(rec, width=0.05).fano, counts.var() / counts.mean())
    # The published value is that of the first 599 windows: edges from np.arange(0, 30, 0.05).
    published = nj.Recording.from_spikes([spikes], dt=0.001, epochs=[(0, 29.95)])
    assert_allclose(describe.fano_factor(published, width=0.05).fano, [0.716493], atol=5e-7)
    assert describe.interval_histogram(rec).n_intervals == [749]
    found = describe.reflection_coefficients(rec, 14)
    assert_allclose(found.coefficients[0], pacf(rec.responses[:, 0], 14, "ldb")[1:], atol=1e-12)
    assert_allclose(found.bound, 1.96 / 30_000**0.5, rtol=1e-3)


@pytest.mark.parametrize("dt", [0.00005, 0.001, 0.02])
def test_the_grasshopper_average_peaks_where_published(data, dt):
    spikes, stimulus = data.grasshopper()
    rec = nj.Recording.from_spikes([spikes], dt=dt, unit="us", signals={"s": stimulus})
    found = describe.spike_triggered_average(rec, "s", 0.015)
    assert_allclose(found.lags[found.mean[0].argmax()], 0.00605)


def test_conditions_by_signal_or_label():
    side = np.array(["left", "right", "nan"])[np.arange(30) % 3]
    rec, counts = poisson(200, (30, 40, 2), 0.01, signals={"side": side})
    groups = counts.reshape(10, 3, 8, 5, 2).sum(axis=3).transpose(0, 3, 1, 2)[:, :, :2]
    for by in ("side", side):
        found = describe.psth(rec, 0.05, by=by)
        assert found.conditions.tolist() == ["left", "right"]
        assert_allclose(found.rate, groups.mean(axis=0) / 0.05)
        assert_allclose(found.standard_error, stats.sem(groups) / 0.05)
    fano = describe.fano_factor(rec, [0.05, 0.4], by="side", ddof=1)
    for width, (k, axes) in enumerate([(groups, (0, 3)), (groups.sum(axis=3), 0)]):
        assert_allclose(fano.fano[..., width], k.var(axis=axes, ddof=1) / k.mean(axis=axes))
    assert_allclose(describe.fano_factor(rec, by="side", ddof=1).fano, fano.fano[..., 1])
    assert_allclose(fano.upper[..., 1], stats.chi2.ppf(0.975, 9) / 9)
    assert describe.psth(rec, by=np.arange(30) % 3 - 1).conditions.tolist() == [-1, 0, 1]


def test_ragged_trials_and_splits():
    counts = [np.random.default_rng(n).poisson(2, (n, 1)) for n in (30, 12, 20, 25)]
    rec = nj.Recording.from_bins(counts, dt=0.01)
    means = [np.mean([c[t] for c in counts if len(c) > t]) for t in range(30)]
    assert_allclose(describe.psth(rec, 0.01).rate[0], np.multiply(means, 100))
    shared = np.array([c[:20].sum() for c in counts if len(c) >= 20])
    with pytest.warns(nj.NeurojaxWarning, match="0.2 s hold 69%"):
        assert_allclose(describe.fano_factor(rec).fano, shared.var() / shared.mean())
    parts = rec.split(0.4, by="time")
    totals = [describe.psth(part, 0.01).counts[0] for part in parts]
    assert_array_equal(totals[0] + np.pad(totals[1], (0, 5)), describe.psth(rec, 0.01).counts[0])
    alone = nj.Recording.from_bins([counts[1][5:], *counts[2:]], dt=0.01)
    for describe_it in (
        lambda r: describe.autocorrelogram(r).rate,
        lambda r: interval_densities(*count_intervals(r, gaps_of(r), 50)),
        lambda r: describe.reflection_coefficients(r, 4).coefficients,
        lambda r: describe.fano_factor(r, 0.03).fano,
    ):
        assert_allclose(describe_it(parts[1]), describe_it(alone))


def test_the_chosen_width_is_near_the_best_for_the_true_rate():
    t = np.arange(2000) / 1000
    rates = 30 + 25 * np.sin(2 * np.pi * np.outer(t, [1, 8]))
    rec, counts = poisson(rates, (60, 2000, 2), 0.001)
    found = describe.psth_width(rec)
    k = counts.sum(axis=0)
    assert_allclose(found.costs[:, 0], (2 * k.mean(axis=0) - k.var(axis=0)) / 0.06**2)
    # The error is r / (n w) + mean(r'²) w² / 12.
    best = (6 * 30 / 60 / ((25 * 2 * np.pi * np.array([1, 8])) ** 2 / 2)) ** (1 / 3)
    assert_allclose(found.best, best, rtol=0.35)
    assert found.best[1] <= describe.psth(rec).width == found.width <= found.best[0]


def test_counts_in_bins_give_flat_results_without_aliasing():
    rec, _ = poisson(60, (400, 60, 2), 1 / 120)
    events = np.arange(400) / 2 + 0.1234
    assert_allclose(describe.psth(describe.align(rec, events, (-0.2, 0.5))).rate, 60, rtol=0.1)
    found = describe.cross_correlogram(rec, 0.3)
    assert_allclose(found.lags, np.arange(-36, 36) / 120, atol=1e-12)
    assert_allclose(found.rate / found.chance[..., None], 1, rtol=0.1)
    steps = np.diff(count_intervals(rec, gaps_of(rec), 50)[0]) * 120
    assert_allclose(steps, steps.round())


@pytest.mark.parametrize("shift", [0, 1])
def test_crowded_bins_give_the_products_of_their_counts(shift):
    rec, counts = poisson([100, 0, 300], (4, 30, 3), 0.05)
    later = np.pad(np.roll(counts, -shift, axis=0), ((0, 0), (4, 4), (0, 0)))
    products = np.stack([np.einsum("eti,etj->ij", counts, later[:, k : k + 30]) for k in range(8)])
    products[4] -= np.diag(rec.spike_counts) * (shift == 0)
    found = describe.cross_correlogram(rec, 0.2, 0.1, shift=shift)
    assert_array_equal(found.counts, (products[::2] + products[1::2]).transpose(1, 2, 0))


def test_a_follower_is_at_a_positive_lag_and_not_in_the_shift_predictor():
    counts = np.random.default_rng(0).poisson(0.1, (6, 50, 2))
    counts[:, 3:, 1] += counts[:, :-3, 0]
    rec = nj.Recording.from_bins(counts, dt=0.001, unit_ids=["a", "b"])
    found = describe.cross_correlogram(rec, 0.01, pairs=[("a", "b")])
    assert_allclose(found.lags[found.rate.argmax()], 0.003)
    rolled = np.stack([counts[..., 0], np.roll(counts[..., 1], -1, axis=0)], axis=-1)
    expected = describe.cross_correlogram(nj.Recording.from_bins(rolled, dt=0.001), 0.01)
    assert_allclose(describe.cross_correlogram(rec, 0.01, shift=1).rate[0, 1], expected.rate[0, 1])


@pytest.mark.parametrize("exact", [True, False])
def test_trials_become_a_recording(exact):
    rec, counts, stretch = world(0, 86_400)
    events, origin = np.array([300, 10, 140]), 86_400
    if not exact:
        parts, origin = np.where(stretch < 0, np.nan, counts), 0
        with pytest.warns(nj.NeurojaxWarning, match="unobserved"):
            rec = nj.Recording.from_bins(
                np.split(parts, [120, 200]), dt=0.001, signals={"ramp": np.arange(400.0) ** 2}
            )
    trials = describe.align(rec, origin + events / 1000, (-0.02, 0.04))
    new = trials.to_recording({"side": ["c", "a", "b"]})
    spikes, seen = cut_out(counts, stretch, np.sort(events), -20, 40)
    expected = np.where(seen, spikes, np.nan).reshape(5, -1, 10 if exact else 1).sum(axis=-1)
    assert_array_equal(new.responses, expected.T)
    assert new.signal("side")[[0, -1]].tolist() == ["a", "c"]
    assert_allclose(new.signal("ramp")[-1], np.mean(np.arange(330 if exact else 339, 340) ** 2))
    assert_allclose(describe.psth(new, 0.02).rate, describe.psth(trials, 0.02).rate, rtol=1e-6)


def test_float32_times_stay_in_the_recordings_bins():
    rec = nj.Recording.from_spikes([np.float32(np.arange(900) / 1000)], dt=0.001)
    assert (describe.psth(rec, 0.001).counts == 1).all()


def test_images_with_holes_are_averaged_by_frame():
    rng = np.random.default_rng(0)
    frames = np.where(rng.random((200, 2, 3)) < 0.1, np.nan, 1e6 + rng.random((200, 2, 3)))
    spikes = np.sort(rng.uniform(0.1, 4, 80))
    signals = {"movie": (np.arange(200) / 50, frames)}
    rec = nj.Recording.from_spikes([spikes], dt=0.001, epochs=[(0, 4)], signals=signals)
    found = describe.spike_triggered_average(rec, "movie", 0.06)
    seen = frames[(spikes * 50).astype(int)[:, None] - np.arange(4)]
    assert_allclose(found.mean[0], np.nanmean(seen, axis=0), rtol=1e-12)
    assert_allclose(found.standard_error[0], stats.sem(seen, nan_policy="omit"), rtol=1e-6)
    assert_allclose(found.baseline, np.nanmean(frames, axis=0), rtol=1e-12)


def test_tuning_in_two_dimensions_matches_scipy():
    xy = np.random.default_rng(1).normal(size=(600, 2))
    counts = np.random.default_rng(0).poisson(1, (600, 2)).astype(float)
    counts[100:300, 1], xy[::7, 0] = np.nan, np.nan
    with pytest.warns(nj.NeurojaxWarning, match="unobserved"):
        rec = nj.Recording.from_bins(counts, dt=0.1, signals={"xy": xy}).split(0.1)[1]
    found = describe.tuning_curve(rec, "xy", [6, np.linspace(-4, 4, 9)])
    for neuron, y in enumerate(counts.T):
        kept = ~np.isnan(y + xy[:, 0]) & (np.arange(600) >= 60)
        mean = stats.binned_statistic_dd(xy[kept], y[kept], bins=list(found.edges)).statistic
        assert_allclose(found.rate[neuron], mean * 10)
        assert_allclose(found.occupancy[neuron].sum(), kept.sum() / 10)
    assert_allclose(found.standard_error, divided(found.counts**0.5, found.occupancy))


def test_tuning_to_angles_and_labels():
    angle, side = np.arange(720) * 7.0 + 0.5, np.array(["a", "b", "c"]).repeat(240)
    signals = {"angle": angle, "side": side, "n": np.arange(720) % 2 * 5}
    rec, counts = poisson(20, (720, 1), 0.1, signals=signals)
    found = describe.tuning_curve(rec, "angle", 36, period=360, smooth=15)
    spikes = np.bincount((angle % 360 // 10).astype(int), counts[:, 0])
    smoothed = ndimage.gaussian_filter1d(spikes, 1.5, mode="wrap", truncate=8)
    assert_allclose(found.rate[0], smoothed / 2)
    found = describe.tuning_curve(rec, ["side", "n"])
    assert [c.tolist() for c in found.centres] == [["a", "b", "c"], [0, 5]]
    assert_allclose(found.rate[0], counts.reshape(3, 120, 2).mean(axis=1) * 10)


def test_a_slow_angle_is_not_interpolated_the_long_way_round():
    heading = nj.Signal(np.arange(11), np.resize([3.0, -3.0], 11), kind="angle")
    rec = nj.Recording.from_spikes([[0.5]], dt=0.01, epochs=[(0, 10)], signals={"h": heading})
    assert_allclose(describe.tuning_curve(rec, "h", 4).occupancy[0], [5, 0, 0, 5])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("dt", [0.001, 0.05])
def test_a_label_is_read_at_the_event_itself(dt, dtype):
    events, k = (np.arange(1, 101) + 0.7 * dt).astype(dtype), np.arange(100) % 2
    signals = {"k": (events, k), "next": (events + dt / 10, k)}
    rec = nj.Recording.from_spikes(
        [events[k == 1] + 0.1], dt=dt, epochs=[(0, 102)], signals=signals
    )
    trials = describe.align(rec, nj.Events(events[::-1]), (0, 0.5))
    assert_allclose(describe.psth(trials, 0.5, by="k").rate.ravel(), [0, 2])
    assert_allclose(describe.psth(trials, 0.5, by="next").rate.ravel(), [2, 0])
    assert_allclose(describe.fano_factor(trials, by="k").mean, [[0, 1]])


@pytest.mark.parametrize("window", [(-0.4, 0.2), (-0.2, 0.4)])
@pytest.mark.parametrize("side", [0, 1])
def test_events_at_all_starts_or_all_stops_keep_to_their_epochs(side, window):
    rec, _ = poisson(20, (50, 1000, 1), 0.001)
    found = describe.psth(describe.align(rec, rec.epochs[:, side], window), 0.2)
    assert_array_equal(found.n_trials[0], 50 * ((found.times < 0) == side))


def test_other_events_at_edges_and_in_gaps():
    rec, _ = poisson(20, (50, 1000, 1), 0.001)
    with pytest.warns(nj.NeurojaxWarning, match="one epoch stops and the next starts"):
        trials = describe.align(rec, rec.epochs[1:, 0], (-0.4, 0.2))
    assert describe.psth(trials, 0.2).n_trials.tolist() == [[49, 49, 0]]
    starts = np.arange(50.0) * 2
    rec = nj.Recording.from_spikes([starts + 0.5], dt=0.001, epochs=np.c_[starts, starts + 1])
    for offset, window in [(-0.1, (-1, 1)), (1.1, (-1, 1)), (0, (-2, 0.2)), (1, (-0.2, 2))]:
        assert_array_equal(describe.align(rec, starts + offset, window).anchors // 1000, range(50))


def test_unresolved_intervals_have_no_cv():
    rec, _ = poisson([20, 0.4], (50_000, 2), 0.05)
    with pytest.warns(nj.NeurojaxWarning, match="NaN for units 0:") as caught:
        found = describe.interval_histogram(rec)
    assert len(caught) == 1
    assert_allclose([found.cv, found.cv2], [[np.nan, 1]] * 2, atol=0.06)


def test_an_aborted_trial_is_left_out_of_the_fano_factor():
    counts = np.random.default_rng(0).poisson(0.2, (99, 100, 1))
    rec = nj.Recording.from_bins([counts[0, :5], *counts], dt=0.01)
    found, totals = describe.fano_factor(rec), counts.sum(axis=1)
    assert (found.width, found.n_windows) == (1, [99])
    assert_allclose(found.fano, totals.var() / totals.mean())
    late = describe.fano_factor(rec.split(0.5025, by="time")[1])
    assert_allclose(late.fano, totals[50:].var() / totals[50:].mean())
    with pytest.warns(nj.NeurojaxWarning, match="hold 0%"):
        found = describe.fano_factor(describe.align(rec, rec.epochs[:, 0] + 0.02, (-0.2, 0.5)))
    assert np.isnan(found.fano).all()


@pytest.mark.parametrize("origin", [0, 86_400])
@pytest.mark.parametrize("step", [0.001, 0.0004, 0.005, 1 / 120, 1 / 1234.567])
def test_spike_times_on_a_grid_are_described_as_counts_are(step, origin):
    counts = np.zeros((100_000, 2), int)
    ticks = np.flatnonzero(np.random.default_rng(0).random(99_990) < 0.05)
    counts[ticks, 0] = counts[ticks + 3, 1] = 1
    times, epochs = origin + np.array([ticks, ticks + 3]) * step, [(origin, origin + 1e5 * step)]
    rec = nj.Recording.from_spikes(list(times), dt=0.0001, epochs=epochs)
    binned = nj.Recording.from_bins(counts, dt=step)
    found, expected = describe.cross_correlogram(rec), describe.cross_correlogram(binned)
    assert_array_equal(found.counts, expected.counts)
    assert_allclose(found.lags, expected.lags, rtol=1e-5, atol=1e-12)
    assert describe.interval_histogram(rec, 200).counts[0, 1:40].all()
    assert describe.psth_width(rec).widths[0] > 0.999 * step
    with pytest.warns(nj.NeurojaxWarning, match="whole multiple"):
        describe.autocorrelogram(rec, 0.05, 1.5 * step)


@pytest.mark.parametrize(
    "call",
    [
        lambda r: describe.align(r, np.arange(1, 99), (-20, 50)),
        lambda r: describe.interval_histogram(r, np.arange(0, 200, 5)),
        lambda r: describe.interval_histogram(r, np.geomspace(1, 1000)),
        lambda r: describe.autocorrelogram(r, 50, 1),
        lambda r: describe.spike_triggered_average(r, "x", 20),
    ],
)
def test_milliseconds_are_noticed(call):
    rec, _ = poisson(3, (20_000, 1), 0.005, signals={"x": np.zeros(20_000)})
    with pytest.warns(nj.NeurojaxWarning, match="not milliseconds"):
        call(rec)


def test_integer_directions_are_held():
    onsets, degrees = np.arange(80.0), np.random.default_rng(0).permutation(80) % 8 * 45
    spikes = (onsets[degrees == 90, None] + np.arange(40) / 40).ravel()
    signals = {"d": (onsets, degrees), "named": nj.Signal(onsets, degrees, "continuous")}
    rec = nj.Recording.from_spikes([spikes], dt=0.001, epochs=[(0, 80)], signals=signals)
    for options in ({}, {"period": 360}, {"bins": 8, "period": 360}):
        assert_allclose(describe.tuning_curve(rec, "d", **options).rate[0], 40 * np.eye(8)[2])
    assert_array_equal(describe.tuning_curve(rec, "d").centres[0], np.arange(8) * 45)
    assert_allclose(describe.tuning_curve(rec, "d", period=180).rate[0], [0, 0, 20, 0])
    assert 0 < describe.tuning_curve(rec, "d", smooth=30).rate[0, 1] < 40
    assert describe.tuning_curve(rec, "named").rate.shape == (1, 20)


def test_trials_serve_as_a_recording_and_arrays_do_not():
    rec, _ = poisson(20, (10_000, 1), 0.001, signals={"x": np.arange(10_000.0)})
    trials, x = describe.align(rec, np.arange(1, 9), (-0.2, 0.5)), rec.signal("x")
    for call in (
        describe.intervals,
        describe.interval_histogram,
        describe.autocorrelogram,
        lambda r: describe.cross_correlogram(r, shift=1),
        lambda r: describe.reflection_coefficients(r, 3),
        lambda r: describe.spike_triggered_average(r, "x", 0.01),
        lambda r: describe.tuning_curve(r, "x"),
    ):
        assert_array_equal(call(trials)[0], call(trials.to_recording())[0])
        with pytest.raises(TypeError, match="from_spikes"):
            call(rec.spike_times)
    for call in (describe.psth, describe.fano_factor, lambda ev: describe.align(ev, rec, (0, 1))):
        with pytest.raises(TypeError, match="first argument"):
            call(trials.events)
    for call in (describe.tuning_curve, lambda *a: describe.spike_triggered_average(*a, 0.1)):
        for values in (x, (rec.times, x)):
            with pytest.raises(TypeError, match="a name, not values"):
                call(rec, values)


def test_events_outside_the_epochs_get_one_warning():
    rec, _ = poisson(20, (1000, 1), 0.01)
    with pytest.warns(nj.NeurojaxWarning, match="2 of 3 events"):
        trials = describe.align(rec, [0, 2000, 4000], (0, 1))
    assert describe.psth(trials).n_trials.max() == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: describe.align(r, [2000, 4000], (-1, 1)), "events in seconds"),
        (lambda r: describe.align(r, [2], (-500, 1000)), "not milliseconds"),
        (lambda r: describe.align(r, [2], (-20, 50)), "not milliseconds"),
        (lambda r: describe.align(r, [2], (1, 1)), r"such as \(-0.5, 1\)"),
        (lambda r: describe.align(r, [2, 2.5], (0, 1)).to_recording(), "overlap"),
        (lambda r: describe.psth(r, 50), "not milliseconds"),
        (lambda r: describe.psth(r, 0.015), "whole multiple"),
        (lambda r: describe.psth(r, by=[1, 2]), "one a trial"),
        (lambda r: describe.psth(r, by="side"), "no signal 'side'"),
        (lambda r: describe.fano_factor(r), "Pass width="),
        (lambda r: describe.interval_histogram(r, 0.01), "number of bins"),
        (lambda r: describe.interval_histogram(r, 10**10), "fewer bins"),
        (lambda r: describe.autocorrelogram(r, 0.05, 1), "Both are in seconds"),
        (lambda r: describe.autocorrelogram(r, shift=1), "trials epochs"),
        (lambda r: describe.cross_correlogram(r, pairs=[(0, 9)]), "unit 9"),
        (lambda r: describe.cross_correlogram(r, pairs=(0, 0)), "list of"),
        (lambda r: describe.reflection_coefficients(r, 0.05), "whole number of bins"),
        (lambda r: describe.spike_triggered_average(r, "x", 300), "not milliseconds"),
        (lambda r: describe.tuning_curve(r, "x", [400, 500]), "never in the bins"),
        (lambda r: describe.tuning_curve(r, "x", period=2 * np.pi), "degrees"),
        (lambda r: describe.intervals(nj.Recording.from_bins(r.responses / 3, dt=1)), "real"),
    ],
)
def test_bad_input_is_named(call, message):
    rec, _ = poisson(20, (1000, 1), 0.01, signals={"x": np.linspace(0, 359, 1000)})
    with pytest.raises(ValueError, match=message):
        call(rec)
