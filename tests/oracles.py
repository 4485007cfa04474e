"""Independent truth: designs made by hand, and fits by statsmodels and SciPy."""

import warnings

import numpy as np
import statsmodels.api as sm

import neurojax as nj


class Softplus(sm.families.links.Link):
    def __call__(self, mean):
        return np.log(np.expm1(mean))

    def inverse(self, predictor):
        return np.logaddexp(0, predictor)

    def deriv(self, mean):
        return -1 / np.expm1(-mean)


def lagged(x, lags):
    """Column `i` is `x` delayed by `lags[i]` bins, with zeros from beyond its ends."""
    bins = np.arange(len(x))[:, None] - np.asarray(list(lags))
    return np.where((bins >= 0) & (bins < len(x)), x[bins.clip(0, len(x) - 1)], 0.0)


def glm(y, *columns, family=None, constant=True, **options):
    """The maximum-likelihood fit, with the constant first."""
    design = np.column_stack([np.ones(len(y))] * constant + list(columns))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sm.GLM(y, design, family or sm.families.Poisson(), **options).fit(tol=1e-11)


def tuned(n_bins=4000, n_neurons=3, rate=0.3, seed=0):
    """Poisson counts that depend on one Gaussian covariate, and that covariate."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(n_bins)
    return rng.poisson(rate * np.exp(np.outer(x, np.linspace(0.6, -0.4, n_neurons)))), x


def binned(counts, **signals):
    return nj.Recording.from_bins(counts, dt=0.01, signals=signals)


def fit(terms, rec, family=None, **options):
    return nj.fit(nj.GLM(terms, family), rec, **options)
