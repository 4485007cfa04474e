"""How each peer fits a ridge Poisson regression. Each returns (neuron, column), intercept last.

The design comes without its constant, and the counts as (neuron, time).
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np


def scikit_learn(solver, design, counts, ridge, tolerance):
    from sklearn.linear_model import PoissonRegressor

    model = PoissonRegressor(alpha=ridge / len(design), solver=solver, tol=tolerance, max_iter=5000)
    return [np.append(model.fit(design, y).coef_, model.intercept_) for y in counts]


def glum(design, counts, ridge, tolerance):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family="poisson", alpha=ridge / len(design), l1_ratio=0, gradient_tol=tolerance
    )
    return [np.append(model.fit(design, y).coef_, model.intercept_) for y in counts]


def statsmodels(design, counts, ridge, tolerance):
    """Newton's method on its discrete Poisson model, which is faster than its GLM's IRLS."""
    import statsmodels.api as sm
    from statsmodels.base._penalized import PenalizedMixin
    from statsmodels.base._penalties import L2

    class Penalized(PenalizedMixin, sm.Poisson):
        pass

    design = np.c_[design, np.ones(len(design))]
    penalty = {
        "penal": L2(weights=np.append(np.ones(design.shape[1] - 1), 0)),
        "pen_weight": ridge / 2,
    }
    model = partial(Penalized, **penalty) if ridge else sm.Poisson
    options = {"method": "newton", "tol": tolerance, "maxiter": 35, "disp": 0, "skip_hessian": True}
    return [model(y, design, check_rank=False).fit(**options).params for y in counts]


def nemos(design, counts, ridge, tolerance):
    import jax

    jax.config.update("jax_enable_x64", design.dtype == np.float64)
    import nemos as nmo

    penalty = {"regularizer": "Ridge", "regularizer_strength": ridge / len(design)} if ridge else {}
    model = nmo.glm.PopulationGLM(
        solver_name="LBFGS", solver_kwargs={"tol": tolerance, "maxiter": 5000}, **penalty
    ).fit(design, counts.T)
    return np.c_[np.asarray(model.coef_).T, np.asarray(model.intercept_)]


@dataclass
class Peer:
    """`tolerances` and `dtypes` are in the order to try: the cheapest first."""

    module: str
    fit: Any
    tolerances: tuple = (1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-10)
    dtypes: tuple = ("float32", "float64")
    population: bool = False  # it fits neurons together, so it is timed on more of them


PEERS = {
    "scikit-learn": Peer("sklearn.linear_model", partial(scikit_learn, "newton-cholesky")),
    "scikit-learn-lbfgs": Peer("sklearn.linear_model", partial(scikit_learn, "lbfgs")),
    "glum": Peer("glum", glum),
    # Its tolerance is on the step, and a weight with no finite estimate always takes steps of 1.
    "statsmodels": Peer("statsmodels.api", statsmodels, (1.1, 0.3, 0.03, 1e-4), ("float64",)),
    "NeMoS": Peer("nemos", nemos, population=True),
}
