"""What is done with a fit."""

import jax

import neurojax as nj
from benchmarks.features.job import Job
from benchmarks.features.population import DT
from neurojax import decode

GRID = {"grid": 20, "window": 0.1}
_gradient = jax.jit(jax.grad(lambda params, problem: problem.log_likelihood(params).sum()))


def _ratio(params):
    return params["x"][0] / params["x"][1]


JOBS = {
    "Fit.score": Job(lambda p: p.fit.score(p.test)),
    "Fit.predict": Job(lambda p: p.fit.predict(p.test)),
    "Fit.deviance": Job(lambda p: p.fit.deviance(p.test)),
    "Fit.summary": Job(lambda p: p.fresh().summary()),
    "Fit.aic": Job(lambda p: p.fresh().aic),
    "Fit.standard_errors": Job(lambda p: p.fresh().standard_errors()),
    "Fit.standard_errors, sandwich": Job(
        lambda p: p.fresh().standard_errors(cluster=p.seconds / 40)
    ),
    "Fit.tuning_curve": Job(lambda p: p.tuned.tuning_curve("x")),
    "Fit.save": Job(lambda p: p.fit.save(p.folder / "again.fit")),
    "load": Job(lambda p: nj.load(p.saved)),
    "join": Job(lambda p: nj.join([p.fit])),
    "Problem.log_likelihood, gradient": Job(
        lambda p: jax.block_until_ready(_gradient(p.fit.params, p.fit.bind()))
    ),
    # These follow the standard errors, whose Hessians the fit keeps.
    "band": Job(lambda p: nj.band(p.fit, "history")),
    "band, simultaneous": Job(lambda p: nj.band(p.fit, "history", simultaneous=True)),
    "confidence_intervals": Job(lambda p: nj.confidence_intervals(p.fit)),
    "coefficient_table": Job(lambda p: nj.coefficient_table(p.fit)),
    "delta_method": Job(lambda p: nj.delta_method(p.fit, _ratio)),
    "wald_test": Job(lambda p: nj.wald_test(p.fit, "x")),
    "connectivity": Job(lambda p: "coupling" in p.fit.params and nj.connectivity(p.fit)),
    "compare": Job(lambda p: nj.compare({"usual": p.fit, "tuned": p.tuned})),
    "likelihood_ratio_test": Job(lambda p: nj.likelihood_ratio_test(p.fit, "x")),
    "cross_validate, 5 folds": Job(lambda p: nj.cross_validate(p.model, p.rec)),
    "sweep, 13 orders": Job(lambda p: nj.sweep(nj.GLM(nj.History(nj.bases.Lags(12))), p.rec)),
    "penalty_path, 10 steps": Job(
        lambda p: nj.penalty_path(nj.GLM(nj.Linear("x", penalty=nj.Lasso())), p.rec, "x", 10)
    ),
    "time_rescaling": Job(lambda p: nj.time_rescaling(p.fit, p.test)),
    "residuals": Job(lambda p: nj.residuals(p.fit, p.test)),
    "interval_density": Job(lambda p: nj.interval_density(p.fit)),
    "simulate": Job(lambda p: nj.simulate(p.fit)),
    "stability": Job(lambda p: nj.stability(p.fit)),
    "spike_times": Job(lambda p: nj.spike_times(p.counts.mean(axis=0) / DT, (0, p.seconds))),
    "decode.bayes, coupled": Job(lambda p: decode.bayes(p.fit, p.test, "x", **GRID)),
    "decode.log_likelihood": Job(lambda p: decode.log_likelihood(p.tuned, p.test, **GRID)),
    "decode.filter": Job(lambda p: decode.filter(p.tuned, p.test, **GRID)),
    "decode.smoother": Job(lambda p: decode.smoother(p.tuned, p.test, **GRID)),
    "decode.gaussian_filter": Job(lambda p: decode.gaussian_filter(p.tuned, p.test, window=0.1)),
    "decode.population_vector": Job(lambda p: decode.population_vector(p.tuned, p.test, **GRID)),
    "decode.optimal_linear": Job(lambda p: decode.optimal_linear(p.tuned, p.test, **GRID)),
    "decode.reconstruct": Job(lambda p: decode.reconstruct(p.filtered, p.test)),
    "coding.residual_correlation": Job(lambda p: nj.coding.residual_correlation(p.fit, window=0.1)),
}
