"""The `Fit`: fitted weights, and what follows from them. Results are NumPy, neuron first."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from neurojax.data.recording import Recording
from neurojax.files import PathLike
from neurojax.fitting import curves, evaluation, reports
from neurojax.fitting.curves import Curve
from neurojax.fitting.device import Device, check_result
from neurojax.fitting.information import Informer, Method
from neurojax.fitting.posterior import Posterior, posteriors
from neurojax.fitting.solver.solve import Solution
from neurojax.fitting.storage import saving
from neurojax.messages import listing
from neurojax.model.features import Learned
from neurojax.model.glm import GLM
from neurojax.model.layout import Layout
from neurojax.model.problem import Problem
from neurojax.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A model fitted to each neuron of a recording. `print(fit)` gives a summary.

    Likelihoods and predictions are computed in float64, when first asked for.

    Attributes:
        model: What was fitted.
        recording: The training data.
        memory: The working memory, as it was given to `fit`. It holds for Hessians too.
        notes: Your own text and numbers, by name. They are saved with the fit.
    """

    model: GLM
    recording: Recording
    problem: Problem
    solution: Solution
    memory: str | float | None
    notes: dict[str, Any] = field(default_factory=dict)
    _kept: dict[Method, dict[int, Posterior]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, model: GLM, rec: Recording, problem: Problem, solution: Solution, memory: Any
    ) -> "Fit":
        """With the strengths that the solver used put into the problem."""
        layout = problem.layout.with_strengths(solution.strengths)
        return cls(model, rec, problem.with_layout(layout), solution, memory)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_kept": {}}

    @property
    def layout(self) -> Layout:
        """The terms, as frozen on the training data."""
        return self.problem.layout

    @property
    def unit_ids(self) -> list[Hashable]:
        """In the order of every neuron axis."""
        return self.recording.unit_ids

    @cached_property
    def params(self) -> dict[str, Any]:
        """Each term's weights, by name, in the user's units; and the family's own parameters.

        Each has the neuron first. `"intercept"` is `(neuron,)`, on the link's scale, for one bin.
        """
        params, skipped = self.solution.params(self.layout), self.status == "skipped"
        if not skipped.any():
            return params
        return jax.tree.map(lambda x: np.where(skipped, np.nan, x.T).T, params)

    @property
    def strengths(self) -> dict[str, Float[np.ndarray, " neuron"]]:
        """Each penalized term's strength, whether given or chosen."""
        layout, strengths = self.layout, self.solution.strengths
        return {
            t.name: strengths[:, layout.place(t.name)].copy() for t in layout.terms if t.penalty
        }

    def module(self, name: str, neuron: int) -> Any:
        """The trained module of a `Custom` term, or of `"link"`, for the neuron at an index."""
        if not isinstance(feature := self.layout[name].feature, Learned):
            raise ValueError(f"Term {name!r} has no module. Its weights are params[{name!r}].")
        return feature.skeleton.module(self.solution.weights[neuron, self.layout.slices[name]])

    @property
    def status(self) -> np.ndarray:
        """A word for each neuron.

        It is "converged", "silent", "unobserved", "skipped", "stalled" or "pass limit".
        """
        return self.solution.status

    @property
    def passes(self) -> Int[np.ndarray, " neuron"]:
        """How many passes over the data each neuron took."""
        return self.solution.passes

    @property
    def unbounded(self) -> dict[str, Bool[np.ndarray, "neuron ..."]]:
        """Like `params`: True for a weight with no finite estimate."""
        return self.layout.unpack(self.solution.identification.unbounded)

    @property
    def n_parameters(self) -> Int[np.ndarray, " neuron"]:
        """The number of independent parameters. A penalized weight counts in full."""
        return self.solution.identification.n_parameters + len(self.model.family.extra_parameters)

    @cached_property
    def degrees_of_freedom(self) -> Float[np.ndarray, " neuron"]:
        """The effective number of parameters. Under a penalty it needs every neuron's Hessian."""
        if self.unpenalized:
            return self.n_parameters.astype(float)
        freedom = [posterior.degrees_of_freedom for posterior in self.posteriors()]
        return np.add(freedom, len(self.model.family.extra_parameters))

    @property
    def unpenalized(self) -> bool:
        """Whether this is plain maximum likelihood."""
        return not any(term.penalty for term in self.layout.terms)

    @property
    def aic(self) -> Float[np.ndarray, " neuron"]:
        """`2 * degrees_of_freedom - 2 * log_likelihood`."""
        return criteria(self, self.log_likelihood())["aic"]

    @property
    def bic(self) -> Float[np.ndarray, " neuron"]:
        """`log(scored bins) * degrees_of_freedom - 2 * log_likelihood`."""
        return criteria(self, self.log_likelihood())["bic"]

    def standard_errors(
        self, *, information: str = "expected", cluster: Any = None
    ) -> dict[str, Any]:
        """Like `params`. NaN for a weight that the data do not determine, or that is under a lasso.

        Under a penalty it is the posterior deviation, with the penalty as the prior.

        Args:
            information: `"expected"` or `"observed"` Fisher information.
            cluster: For sandwich errors, which hold where the model is not quite right: `"trial"`,
                or the length in seconds of blocks that are about independent.
        """
        pairs = ((p.variances, p.extra) for p in self.posteriors(information, cluster))
        weights, extra = (np.sqrt(part) for part in zip(*pairs, strict=True))
        names = self.model.family.extra_parameters
        return self.layout.unpack(weights) | dict(zip(names, extra.T, strict=True))

    def covariance(
        self, *names: str, information: str = "expected", cluster: Any = None
    ) -> Float[np.ndarray, "neuron weight weight"]:
        """Of the named terms' weights, flattened and side by side; by default, of every term's."""
        where = self.layout.indices(*names)
        cure = "Name a narrow term, or take each neuron's in turn from fit.posteriors()."
        check_result(len(self.unit_ids) * len(where) ** 2, "These covariances", cure)
        covariances = np.empty((len(self.unit_ids), len(where), len(where)))
        for into, posterior in zip(covariances, self.posteriors(information, cluster), strict=True):
            unknown = 0 * posterior.variances[where]
            into[:] = posterior.covariance[np.ix_(where, where)] + unknown + unknown[:, None]
        return covariances

    def posteriors(
        self, information: str = "expected", cluster: Any = None, neurons: Any = None
    ) -> Iterator[Posterior]:
        """The uncertainty of each neuron in turn, or of those at the indices `neurons`.

        The last method's results are kept, if memory allows.
        """
        method, device = Method(information, cluster), Device.default(self.memory)
        wanted = np.ravel(np.arange(len(self.unit_ids))[np.s_[:] if neurons is None else neurons])
        if method not in self._kept:
            self._kept.clear()
        kept = self._kept.setdefault(method, {})
        room = device.memory / 4 / (8 * (1 + bool(cluster)) * self.layout.size**2)
        keeping = len(kept.keys() | set(wanted)) <= room
        if (missing := np.setdiff1d(wanted, list(kept)) if keeping else wanted).size:
            inputs = self.problem, self.recording, self.solution, self.params, method, device
            each = posteriors(Informer(*inputs, missing), self.problem, self.solution, self.params)
            if not keeping:
                return each
            kept.update(zip(missing.tolist(), each, strict=True))
        return iter([kept[neuron] for neuron in wanted.tolist()])

    def deviance(self, rec: Recording | None = None) -> Float[np.ndarray, " neuron"]:
        """Twice the log-likelihood's shortfall from a perfect fit's, at the fitted dispersion.

        For the Gaussian family it is the sum of squared residuals.
        """
        return self._if_fitted(self._deviances(rec).fitted)

    def pseudo_r2(self, rec: Recording | None = None) -> Float[np.ndarray, " neuron"]:
        """The share that is explained of the deviance of a constant at the training mean."""
        fitted, constant = self._deviances(rec)
        return self._if_fitted(1 - fitted / np.where(constant > 1e-4, constant, np.nan))

    def bind(self, rec: Recording | None = None) -> Problem:
        """The differentiable problem on a recording, with the terms as frozen in training."""
        if rec is None or rec is self.recording:
            return self.problem
        self.check(rec)
        return self.model.bind(rec, self.layout, self.problem.design.scored.shape[1])

    def check(self, rec: Recording) -> None:
        """Refuse a recording of other units, or with other bins."""
        trained = self.recording
        if not isinstance(rec, Recording):
            raise TypeError(f"Expected a Recording; got {type(rec).__name__}.")
        if rec.unit_ids != trained.unit_ids:
            raise ValueError(
                f"The fit has {trained.n_neurons} units ({listing(trained.unit_ids)}), and this "
                f"recording {rec.n_neurons} ({listing(rec.unit_ids)}). Give the same units in the "
                "same order."
            )
        if abs(rec.dt / trained.dt - 1) > 1e-9:
            raise ValueError(f"The fit needs bins of dt={trained.dt:g}; these have dt={rec.dt:g}.")

    def log_likelihood(self, rec: Recording | None = None) -> Float[np.ndarray, " neuron"]:
        """In nats, with every constant and no penalty. The default is the training data."""
        return self._if_fitted(self._scores(rec).log_likelihood)

    def score(self, rec: Recording | None = None) -> Float[np.ndarray, " neuron"]:
        """The gain in bits a spike over a constant at the neuron's training mean.

        It is NaN for a neuron with no spike in `rec`. For the Gaussian family it is bits a bin.
        """
        return self._if_fitted(self._scores(rec).bits(self.model.family))

    def predict(self, rec: Recording | None = None) -> Float[np.ndarray, "time neuron"]:
        """The expected response in each bin, given the true past. Rows match `rec.responses`.

        A bin that is left out, for want of a signal, is NaN.
        """
        return evaluation.predict(self.bind(rec), self.params, self.solution.fitted)

    def rate(self, rec: Recording | None = None) -> Float[np.ndarray, "time neuron"]:
        """`predict`, in spikes a second."""
        means = self.predict(rec)
        return np.divide(means, self.recording.dt, out=means)

    def filter(self, name: str) -> Curve:
        """A filter, history, coupling or peristimulus term against time in seconds.

        The values are on the link scale, for each spike or each unit of the signal in one bin.
        A lag is negative where the signal leads.
        """
        return curves.over_time(self.layout[name], self.params[name], self.recording.dt)

    def tuning_curve(self, name: str, at: ArrayLike | None = None) -> Curve:
        """The rate in spikes a second against a `Smooth`, `Linear` or `Peristimulus` term's input.

        The rest of the predictor is held at its median over the training data; for a condition in
        `by=`, over that level's bins. For the Gaussian family the values are responses. `at` is
        `(point,)` or `(point, dimension)`; the default is a grid over the training range.
        """
        tuning = curves.Tuning(self.problem, self.recording, self.params, name, at)
        return Curve(tuning.x, self._if_fitted(tuning.mean(tuning.predictor).T).T)

    def table(self, rec: Recording | None = None) -> Table:
        """A row for each neuron: its id, metadata, status, spikes, log-likelihood and `score`.

        They are on `rec`; by default, on the training data.
        """
        scores, counts = self._scores(rec), self.model.family.counts
        columns = {"status": self.status}
        columns |= {"spikes": scores.response.astype(np.int64)} if counts else {}
        columns["log_likelihood"] = self._if_fitted(scores.log_likelihood)
        bits = self._if_fitted(scores.bits(self.model.family))
        columns["bits_per_spike" if counts else "bits_per_bin"] = bits
        units = self.recording.units
        return Table({f"unit_{k}" if k in columns else k: v for k, v in units.items()} | columns)

    def save(self, path: PathLike) -> None:
        """Write one file, with the training data, for `load`. An old one is replaced only whole."""
        saving.save(self, path)

    def summary(self, most: int = 20) -> str:
        """The terms, the findings, and a table of the first `most` neurons."""
        return reports.summary(self, most)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return reports.as_html(self)

    def _if_fitted(self, values: Float[np.ndarray, " neuron"]) -> Float[np.ndarray, " neuron"]:
        return np.where(self.solution.fitted, values, np.nan)

    def _deviances(self, rec: Recording | None) -> evaluation.Deviances:
        return evaluation.deviances(self.bind(rec), self.params, self.solution.totals)

    def _scores(self, rec: Recording | None) -> evaluation.Scores:
        if rec is None or rec is self.recording:
            return self._training_scores
        return evaluation.scores(self.bind(rec), self.params, self.solution.totals)

    @cached_property
    def _training_scores(self) -> evaluation.Scores:
        return evaluation.scores(self.problem, self.params, self.solution.totals)


def criteria(fit: Fit, log_likelihood: np.ndarray) -> dict[str, Float[np.ndarray, " neuron"]]:
    """A Gaussian of no variance has an infinite density, which only rounding keeps finite."""
    known = fit.solution.fitted & (fit.model.family.counts | fit.solution.totals.vary(False))
    log_likelihood, freedom = np.where(known, log_likelihood, np.nan), fit.degrees_of_freedom
    return {
        "log_likelihood": log_likelihood,
        "degrees_of_freedom": freedom,
        "aic": 2 * freedom - 2 * log_likelihood,
        "bic": np.log(fit.solution.totals.n_bins.clip(1)) * freedom - 2 * log_likelihood,
    }
