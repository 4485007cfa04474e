"""A workload as a dense design, and its optimum by Newton's method. NumPy and SciPy only."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.special import gammaln

import neurojax as nj


@dataclass
class DenseProblem:
    """Poisson regressions on one design, whose last column is the unpenalized constant."""

    design: np.ndarray  # (time, column)
    counts: np.ndarray  # (neuron, time)
    ridge: float

    @classmethod
    def of(cls, model, rec):
        """For a recording of one epoch. History is the diagonal of the coupling columns."""
        counts, columns = rec.responses.T.astype(float), []
        for term in model.terms:
            if isinstance(term, nj.Smooth):
                x = rec.signal(term.signal).reshape(rec.n_bins, -1)
                values = np.ones((rec.n_bins, 1))
                for dimension in x.T:
                    factor = term.basis.frozen_on(dimension)(dimension)
                    values = np.einsum("ti,tj->tij", values, factor).reshape(rec.n_bins, -1)
                columns += list(values.T)
            elif isinstance(term, nj.Filter):
                x, kernel = rec.signal(term.signal), term.basis.over_time(rec.dt)
                columns += [np.convolve(x, function)[: len(x)] for function in kernel.T]
            elif isinstance(term, nj.History):
                kernel, shape = term.basis.over_time(rec.dt), (rec.n_bins, rec.n_bins)
                lags = np.arange(1, len(kernel) + 1)
                bands = [scipy.sparse.diags(f, lags, shape, "csr") for f in kernel.T]
                filtered = [(scipy.sparse.csr_array(counts) @ band).toarray() for band in bands]
                columns += [part[source] for source in range(len(counts)) for part in filtered]
        (ridge,) = {term.penalty.strength if term.penalty else 0.0 for term in model.terms}
        return cls(np.array([*columns, np.ones(rec.n_bins)]).T, counts, ridge)

    def objective(self, neuron, weights):
        """The negative log-likelihood plus the penalty, in nats."""
        predictor, counts = self.design @ weights, self.counts[neuron]
        with np.errstate(over="ignore"):
            loss = np.sum(np.exp(predictor) - counts * predictor + gammaln(counts + 1))
        return loss + self.ridge / 2 * weights[:-1] @ weights[:-1]

    def optimum(self, neuron, weights):
        """The least objective, by Newton steps from `weights`, until they promise under 1e-5."""
        ridge = np.append(np.full(len(weights) - 1, self.ridge), 0)
        value = self.objective(neuron, weights)
        for _ in range(100):
            rate = np.exp(self.design @ weights)
            gradient = (rate - self.counts[neuron]) @ self.design + ridge * weights
            hessian = np.diag(ridge + 1e-12)
            for start in range(0, len(rate), 4096):
                rows = self.design[start : start + 4096] * np.sqrt(rate[start : start + 4096, None])
                hessian += rows.T @ rows
            step = scipy.linalg.cho_solve(scipy.linalg.cho_factor(hessian), gradient)
            promised = gradient @ step / 2
            for _ in range(50):
                if (trial := self.objective(neuron, weights - step)) <= value:
                    weights, value = weights - step, trial
                    break
                step /= 2
            if promised < 1e-5 or (promised < 1e-3 and self.ridge):  # quadratic, with a penalty
                return value
        raise RuntimeError(f"Newton's method did not converge for neuron {neuron}.")


def flat_weights(params):
    """A fit's `params` in the columns of `DenseProblem`."""
    params, n = dict(params), len(params["intercept"])
    if "history" in params:
        params["history"] = params.pop("coupling", 0) + np.eye(n)[..., None] * params["history"]
    intercept = params.pop("intercept")
    return np.hstack([weights.reshape(n, -1) for weights in [*params.values(), intercept]])
