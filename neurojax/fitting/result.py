"""The `Fit`: fitted weights, and what follows from them. Results are NumPy, neuron first."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from neurojax.data.recording import Recording
from neurojax.fitting import curves, evaluation, reports
from neurojax.fitting.curves import Curve
from neurojax.fitting.solver.solve import Solution
from neurojax.messages import listing
from neurojax.model.glm import GLM
from neurojax.model.layout import Layout
from neurojax.model.problem import Problem


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A model fitted to each neuron of a recording. `print(fit)` gives a summary.

    Likelihoods and predictions are computed in float64, when first asked for.

    Attributes:
        model: What was fitted.
        recording: The training data.
    """

    model: GLM
    recording: Recording
    problem: Problem
    solution: Solution

    @property
    def layout(self) -> Layout:
        """The terms, as frozen on the training data."""
        return self.problem.design.layout

    @property
    def unit_ids(self) -> list[Hashable]:
        return self.recording.unit_ids

    @cached_property
    def params(self) -> dict[str, np.ndarray]:
        """Each term's weights, by name, in the user's units; and the Gaussian `"variance"`."""
        params = self.layout.unpack(self.solution.weights.copy())
        if self.solution.extra or not self.model.family.extra_parameters:
            return params | self.solution.extra
        return params | evaluation.best_extra(self.problem, params, self.solution.totals)

    @property
    def status(self) -> np.ndarray:
        """For each neuron: "converged", "silent", "unobserved", "stalled" or "pass limit"."""
        return self.solution.status

    @property
    def passes(self) -> Int[np.ndarray, " neuron"]:
        """How many passes over the data each neuron took."""
        return self.solution.passes

    @property
    def unbounded(self) -> dict[str, Bool[np.ndarray, "neuron ..."]]:
        """Like `params`: True for a weight with no finite estimate, as no spike falls under it."""
        return self.layout.unpack(self.solution.identification.unbounded)

    @property
    def n_parameters(self) -> Int[np.ndarray, " neuron"]:
        """The number of independent parameters. A penalized weight counts in full."""
        return self.solution.identification.n_parameters + len(self.model.family.extra_parameters)

    @property
    def aic(self) -> Float[np.ndarray, " neuron"]:
        """`2 * n_parameters - 2 * log_likelihood`."""
        return 2 * self.n_parameters - 2 * self.log_likelihood()

    @property
    def bic(self) -> Float[np.ndarray, " neuron"]:
        """`log(scored bins) * n_parameters - 2 * log_likelihood`."""
        n_bins = np.maximum(self.solution.totals.n_bins, 1)
        return np.log(n_bins) * self.n_parameters - 2 * self.log_likelihood()

    def bind(self, rec: Recording | None = None) -> Problem:
        """The differentiable problem on a recording, with the terms as frozen in training."""
        if rec is None or rec is self.recording:
            return self.problem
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
        return self.model.bind(rec, self.layout, self.problem.design.scored.shape[1])

    def log_likelihood(self, rec: Recording | None = None) -> Float[np.ndarray, " neuron"]:
        """In nats, with every constant and no penalty. The default is the training data."""
        return self._if_fitted(self._scores(rec).log_likelihood)

    def score(self, rec: Recording | None = None) -> Float[np.ndarray, " neuron"]:
        """The gain in bits a spike over a constant at the neuron's training mean.

        It is NaN for a neuron with no spike in `rec`. For the Gaussian family it is bits a bin.
        """
        scores = self._scores(rec)
        amount = scores.response if self.model.family.counts else scores.n_bins
        gain = self._if_fitted(scores.log_likelihood - scores.constant_log_likelihood) / np.log(2)
        return np.divide(gain, amount, out=np.full_like(gain, np.nan), where=amount > 0)

    def predict(self, rec: Recording | None = None) -> Float[np.ndarray, "time neuron"]:
        """The expected response in each bin, given the true past. Rows match `rec.responses`.

        A bin that is left out, for want of a signal, is NaN.
        """
        return evaluation.predict(self.bind(rec), self.params, self.status != "unobserved")

    def rate(self, rec: Recording | None = None) -> Float[np.ndarray, "time neuron"]:
        """`predict`, in spikes a second."""
        return self.predict(rec) / self.recording.dt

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
        x, values = curves.tuning(self.problem, self.recording, self.params, name, at)
        return Curve(x, self._if_fitted(values.T).T)

    def summary(self, most: int = 20) -> str:
        """The terms, the findings, and a table of the first `most` neurons."""
        return reports.summary(self, most)

    def __repr__(self) -> str:
        return self.summary()

    def _if_fitted(self, values: Float[np.ndarray, " neuron"]) -> Float[np.ndarray, " neuron"]:
        return np.where(self.status == "unobserved", np.nan, values)

    def _scores(self, rec: Recording | None) -> evaluation.Scores:
        if rec is None or rec is self.recording:
            return self._training_scores
        return evaluation.scores(self.bind(rec), self.params, self.solution.totals)

    @cached_property
    def _training_scores(self) -> evaluation.Scores:
        return evaluation.scores(self.problem, self.params, self.solution.totals)
