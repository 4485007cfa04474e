"""Every family, link, penalty and term, through `nj.fit` and the estimator."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import statsmodels.api as sm
from scipy import stats
from sklearn import linear_model

import neurojax as nj
from benchmarks.features.job import Job
from benchmarks.features.population import DT
from neurojax import bases
from neurojax.sklearn import GLMRegressor

RIDGE = nj.Ridge(1.0)
NEWTON = {"solver": "newton-cholesky", "tol": 1e-6}


def fitting(terms, family=None, data="rec", **options):
    """`terms` is a sum of them; or else the penalty on the usual model's coupling."""

    def job(p):
        usual = isinstance(terms, str | nj.Ridge | nj.Lasso | nj.GroupLasso | nj.ElasticNet)
        model = nj.GLM(p.terms(penalty=terms) if usual else terms, family)
        return nj.fit(model, getattr(p, data), **options).params

    return job


def estimating(family, **options):
    return lambda p: GLMRegressor(family, penalty=RIDGE, **options).fit(p.design, p.counts)


def poisson(p):
    return linear_model.PoissonRegressor(alpha=1 / p.n_bins, **NEWTON).fit(p.design, p.counts[:, 0])


def logistic(p):
    return linear_model.LogisticRegression(**NEWTON).fit(p.design, p.counts[:, 0])


def least_squares(p):
    return linear_model.Ridge(solver="cholesky").fit(p.design, 1.0 * p.counts)


def by_statsmodels(family):
    return lambda p: sm.GLM(1.0 * p.counts[:, 0], sm.add_constant(p.design), family).fit()


def by_glum(p):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family="poisson", alpha=3 / p.n_bins, l1_ratio=1)
    return model.fit(p.design, 1.0 * p.counts[:, 0])


def censored(law):
    def job(p):
        times = p.spikes[0]
        data = stats.CensoredData(np.diff(times), right=[p.seconds - times[-1]])
        return law.fit(data, floc=0)

    return job


def bump(weights, x):
    return weights[0] * jnp.exp(-jnp.sum((x - weights[1:]) ** 2))


links, families = sm.families.links, sm.families
MODULE = jax.tree_util.Partial(bump, jnp.array([0.1, 0.0, 0.0]))
SPLINE = bases.BSpline(8)

JOBS = {
    "fit": Job(fitting(RIDGE), "scikit-learn", poisson, 1),
    "fit, streamed": Job(fitting(RIDGE, memory="60MB"), "scikit-learn", poisson, 1),
    "fit, short trials": Job(fitting(RIDGE, data="trials"), "scikit-learn", poisson, 1),
    "fit, Optax's L-BFGS": Job(fitting(nj.Linear("x"), optimizer=optax.lbfgs())),
    "fit, softplus": Job(fitting(RIDGE, nj.Poisson("softplus"))),
    "fit, identity link": Job(fitting(nj.Linear("x"), nj.Poisson("identity"))),
    "fit, Bernoulli": Job(fitting(RIDGE, nj.Bernoulli()), "scikit-learn", logistic, 1),
    "fit, probit": Job(
        fitting(RIDGE, nj.Bernoulli("probit")),
        "statsmodels",
        by_statsmodels(families.Binomial(links.Probit())),
        1,
    ),
    "fit, cloglog": Job(
        fitting(RIDGE, nj.Bernoulli("cloglog")),
        "statsmodels",
        by_statsmodels(families.Binomial(links.CLogLog())),
        1,
    ),
    "fit, binomial": Job(fitting(RIDGE, nj.Binomial(3))),
    "fit, negative binomial": Job(fitting(RIDGE, nj.NegativeBinomial())),
    "fit, Gaussian": Job(fitting(RIDGE, nj.Gaussian()), "scikit-learn", least_squares),
    "fit, chosen ridge": Job(fitting("auto")),
    "fit, lasso": Job(fitting(nj.Lasso(3.0)), "glum", by_glum, 1),
    "fit, chosen lasso": Job(fitting(nj.Lasso())),
    "fit, group lasso": Job(fitting(nj.GroupLasso(3.0))),
    "fit, elastic net": Job(fitting(nj.ElasticNet(3.0))),
    "fit, constant": Job(fitting(None)),
    "fit, history of 30 lags": Job(fitting(nj.History(bases.Lags(30)))),
    "fit, smooth 8 x 8": Job(fitting(nj.Smooth("x", SPLINE, penalty=nj.Roughness(1.0, ridge=1)))),
    "fit, chosen smooth 8 x 8": Job(fitting(nj.Smooth("x", SPLINE))),
    "fit, cyclic spline": Job(fitting(nj.Smooth("s", bases.CyclicSpline(9), penalty=RIDGE))),
    "fit, filter 2 x 12": Job(fitting(nj.Filter("x", bases.BSpline(12, span=0.5)))),
    "fit, offset": Job(fitting(nj.Linear("x") + nj.Offset("s"))),
    "fit, peristimulus by condition": Job(
        fitting(nj.Peristimulus(bases.Indicators(10), by="side"), data="trials")
    ),
    "fit, custom term": Job(fitting(nj.Custom("x", MODULE, penalty=RIDGE))),
    "fit, gamma": Job(fitting(None, nj.Renewal()), "SciPy", censored(stats.gamma), 1),
    "fit, lognormal": Job(
        fitting(None, nj.Renewal("lognormal")), "SciPy", censored(stats.lognorm), 1
    ),
    "fit, inverse Gaussian": Job(
        fitting(None, nj.Renewal("inverse_gaussian")), "SciPy", censored(stats.invgauss), 1
    ),
    "fit, gamma in short trials": Job(fitting(None, nj.Renewal(), "trials")),
    "fit, gamma with the usual terms": Job(fitting(RIDGE, nj.Renewal())),
    "fit_intervals, of a recording": Job(lambda p: nj.fit_intervals(p.rec)),
    "fit_intervals": Job(
        lambda p: nj.fit_intervals(list(map(np.diff, p.spikes))),
        "SciPy",
        lambda p: [stats.gamma.fit(np.diff(times), floc=0) for times in p.spikes],
    ),
    "GLMRegressor": Job(estimating("poisson"), "scikit-learn", poisson, 1),
    "GLMRegressor, Bernoulli": Job(estimating("bernoulli"), "scikit-learn", logistic, 1),
    "GLMRegressor, Gaussian": Job(estimating("gaussian"), "scikit-learn", least_squares),
    "GLMRegressor, with errors": Job(
        estimating("poisson", standard_errors=True),
        "statsmodels",
        by_statsmodels(families.Poisson()),
        1,
    ),
    "GLMRegressor.predict": Job(
        lambda p: p.estimator.predict(p.design),
        "NumPy",
        lambda p: np.exp(p.design @ p.estimator.coef_.T + p.estimator.intercept_),
    ),
    "Recording.from_bins": Job(lambda p: nj.Recording.from_bins(p.counts, dt=DT)),
}
