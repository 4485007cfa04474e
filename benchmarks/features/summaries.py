"""The features that need no fit, beside pynapple, SciPy, NumPy and scikit-learn."""

from functools import cache

import jax
import numpy as np
import pynapple as nap
import xarray
from scipy import stats
from sklearn import metrics

import neurojax as nj
from benchmarks.features.job import Job
from benchmarks.features.population import DT
from neurojax import coding, counts, describe, detection

WINDOW = (-0.1, 0.3)
EDGES = np.linspace(0, 0.5, 51)
ANGLES = np.arange(360)
FLASHES = np.geomspace(25, 400, 7)


@cache
def group(p):
    return nap.TsGroup(dict(enumerate(map(nap.Ts, p.spikes))), nap.IntervalSet(0, p.seconds))


@cache
def series(p, name):
    times, values = p.signals[name]
    kind = nap.Tsd if values.ndim == 1 else nap.TsdFrame
    return kind(times, values, time_support=group(p).time_support)


@cache
def rates(p):
    x, values = p.tuned.tuning_curve("x", np.stack(np.mgrid[-1:1:20j, -1:1:20j], axis=-1))
    axes = {"unit": range(p.n_neurons), "x": x[:, 0, 0], "y": x[0, :, 1]}
    return xarray.DataArray(values, axes)


@cache
def halves(p):
    responses, directions = p.responses
    return responses[directions < 180], responses[directions >= 180]


@cache
def amplitudes(p):
    synapse = counts.Quantal(size=0.4, content=2.33, spread=0.08, noise=0.03)
    return np.asarray(synapse.sample(jax.random.key(p.seed), p.n_bins // 50))


def aligned(p):
    return describe.align(p.rec, p.events, WINDOW)


def their_psth(p):
    trials = nap.build_tensor(group(p), nap.IntervalSet(p.events[:, None] + WINDOW), bin_size=0.01)
    return trials.mean(axis=1), trials.std(axis=1)


def their_fano(p):
    binned = group(p).count(0.05).values
    return binned.var(axis=0) / binned.mean(axis=0)


def their_decoding(p):
    """Five seconds at a time, or else it runs out of memory."""
    for start in np.arange(0, p.seconds - 1, 5):
        nap.decode_bayes(rates(p), group(p), nap.IntervalSet(start, start + 5), 0.1)


def for_each_neuron(function):
    return lambda p: [function(p.responses[1] < 180, column) for column in p.responses[0].T]


def their_information(p):
    """Of one neuron, with the 100 shuffles that the correction and the p-value take."""
    labels, column = p.responses[1] < 180, p.responses[0][:, 0]
    shuffled = (p.rng.permutation(labels) for _ in range(100))
    return [metrics.mutual_info_score(each, column) for each in (labels, *shuffled)]


def pynapple(ours, theirs):
    return Job(ours, "pynapple", theirs)


def angle(responses):
    return np.angle(responses @ np.exp(2j * np.pi * np.linspace(0, 1, responses.shape[1])), True)


JOBS = {
    "Recording.from_spikes": pynapple(
        lambda p: nj.Recording.from_spikes(p.spikes, dt=DT, epochs=[(0, p.seconds)]),
        lambda p: group(p).count(DT),
    ),
    "read": Job(lambda p: nj.read(p.table, dt=DT)),
    "decode.bayes": pynapple(
        lambda p: nj.decode.bayes(p.tuned, p.test, grid=20, window=0.1), their_decoding
    ),
    "describe.align": Job(aligned),
    "describe.raster": pynapple(
        lambda p: describe.raster(aligned(p)),
        lambda p: nap.compute_perievent(group(p), nap.Ts(p.events), WINDOW),
    ),
    "describe.psth": pynapple(lambda p: describe.psth(aligned(p), 0.01), their_psth),
    "describe.psth_width": Job(lambda p: describe.psth_width(aligned(p))),
    "describe.intervals": Job(lambda p: describe.intervals(p.rec)),
    "describe.interval_histogram": pynapple(
        lambda p: describe.interval_histogram(p.rec, EDGES),
        lambda p: nap.compute_isi_distribution(group(p), EDGES),
    ),
    "describe.fano_factor": pynapple(lambda p: describe.fano_factor(p.rec, 0.05), their_fano),
    "describe.autocorrelogram": pynapple(
        lambda p: describe.autocorrelogram(p.rec, 0.05, DT),
        lambda p: nap.compute_autocorrelogram(group(p), DT, 0.05),
    ),
    "describe.cross_correlogram": pynapple(
        lambda p: describe.cross_correlogram(p.rec, 0.05, DT),
        lambda p: nap.compute_crosscorrelogram(
            group(p) if p.n_neurons > 1 else (group(p),) * 2, DT, 0.05
        ),
    ),
    "describe.reflection_coefficients": Job(lambda p: describe.reflection_coefficients(p.rec, 100)),
    "describe.spike_triggered_average": pynapple(
        lambda p: describe.spike_triggered_average(p.rec, "s", 0.1),
        lambda p: nap.compute_event_triggered_average(series(p, "s"), group(p), DT, (0.1, 0)),
    ),
    "describe.tuning_curve": pynapple(
        lambda p: describe.tuning_curve(p.rec, "x", 20),
        lambda p: nap.compute_tuning_curves(group(p), series(p, "x"), 20),
    ),
    "coding.code_of": Job(lambda p: coding.code_of(p.tuned)),
    "coding.fisher_information": Job(lambda p: coding.fisher_information(p.curves, ANGLES)),
    "coding.cramer_rao": Job(lambda p: coding.cramer_rao(p.curves, ANGLES)),
    "coding.discriminability": Job(lambda p: coding.discriminability(p.curves, ANGLES, 5)),
    "coding.mutual_information": Job(lambda p: coding.mutual_information(p.curves, ANGLES)),
    "coding.tuning_correlation": Job(lambda p: coding.tuning_correlation(p.curves, ANGLES)),
    "coding.performance": Job(lambda p: coding.performance(p.curves, angle, [0, 45])),
    "coding.estimator_performance": Job(
        lambda p: coding.estimator_performance(
            lambda rng, at, n: rng.normal(at, 1, (n, 5)), lambda data: data.mean(axis=1), [1, 4]
        )
    ),
    "coding.fit_tuning": Job(
        lambda p: coding.fit_tuning(coding.VonMises, *p.responses, window=0.1, period=360)
    ),
    "coding.empirical_entropy": Job(
        lambda p: coding.empirical_entropy(p.responses[0]),
        "SciPy",
        for_each_neuron(lambda _, column: stats.entropy(np.bincount(column))),
    ),
    "coding.empirical_information": Job(
        lambda p: coding.empirical_information(p.responses[0], p.responses[1] < 180),
        "scikit-learn",
        their_information,
        neurons=1,
    ),
    "coding.linear_information": Job(
        lambda p: coding.linear_information(p.responses[0][:, :40], p.responses[1] < 180)
    ),
    "coding.noise_correlation": Job(lambda p: coding.noise_correlation(*p.responses)),
    "coding.signal_correlation": Job(lambda p: coding.signal_correlation(*p.responses)),
    "counts.estimate": Job(lambda p: counts.estimate(p.responses[0])),
    "counts.goodness_of_fit": Job(lambda p: counts.goodness_of_fit(p.responses[0])),
    "counts.dispersion_test": Job(lambda p: counts.dispersion_test(p.responses[0])),
    "counts.frequency_of_seeing": Job(lambda p: counts.frequency_of_seeing(FLASHES, 6, 0.06)),
    "counts.fit_seeing": Job(
        lambda p: counts.fit_seeing(FLASHES, [0, 3, 17, 60, 90, 100, 100], flashes=100)
    ),
    "counts.fit_quantal": Job(lambda p: counts.fit_quantal(amplitudes(p))),
    "detection.roc_area": Job(
        lambda p: detection.roc_area(*halves(p)),
        "scikit-learn",
        for_each_neuron(metrics.roc_auc_score),
    ),
    "detection.roc_curve": Job(
        lambda p: detection.roc_curve(*halves(p)),
        "scikit-learn",
        for_each_neuron(metrics.roc_curve),
    ),
    "detection.d_prime": Job(lambda p: detection.d_prime(*halves(p))),
    "detection.rates": Job(lambda p: detection.rates(*halves(p), threshold=1)),
    "detection.yes_no": Job(lambda p: detection.yes_no(np.full(p.n_neurons, 0.8), 0.3)),
    "detection.best_threshold": Job(lambda p: detection.best_threshold(*halves(p))),
    "detection.best_ratio": Job(lambda p: detection.best_ratio(prior=0.2)),
    "detection.gaussian_threshold": Job(
        lambda p: detection.gaussian_threshold((1 + p.responses[0][0], 1.5), (0, 1))
    ),
    "detection.poisson_threshold": Job(
        lambda p: detection.poisson_threshold(5 + p.responses[0][0], 4)
    ),
    "detection.density_threshold": Job(
        lambda p: detection.density_threshold(
            stats.gamma(6).logpdf, stats.gamma(3).logpdf, np.linspace(0, 40, 2001)
        )
    ),
    "detection.likelihood_ratio_test": Job(
        lambda p: detection.likelihood_ratio_test(p.curves, p.responses[0], 0, 30, window=0.1)
    ),
    "detection.simulated_ratios": Job(
        lambda p: detection.simulated_ratios(p.curves, 0, 30, window=0.1)
    ),
}
