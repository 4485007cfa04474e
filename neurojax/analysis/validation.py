"""Cross-validation, and fits along a path of strengths. Each stores its design once."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from neurojax.data.recording import Recording
from neurojax.fitting import folds as folding
from neurojax.fitting import reports
from neurojax.fitting.device import solving
from neurojax.fitting.evaluation import Scores
from neurojax.fitting.fit import bind, fit_problem
from neurojax.fitting.result import Fit
from neurojax.fitting.solver.solve import Solver, Variant
from neurojax.model.glm import GLM
from neurojax.table import Table
from neurojax.tabular import labelled, tabular, tabulate

MAX_PATH = 1000


@tabular()
class CrossValidation(NamedTuple):
    """Held-out results.

    Attributes:
        score: Bits a spike over all the folds, as in `Fit.score`. A fold is left out, and is NaN
            in `fold_scores`, where the others hold no spike.
        log_likelihood: Of each fold's own bins, in nats.
        params, status: Of the fit to all but each fold: like `Fit.params`, and `(fold, neuron)`.
        fold: Each bin's.
    """

    score: Float[np.ndarray, " neuron"]
    fold_scores: Float[np.ndarray, "fold neuron"]
    log_likelihood: Float[np.ndarray, "fold neuron"]
    params: list[dict[str, Any]]
    status: np.ndarray
    fold: Int[np.ndarray, " time"]

    def table(self: Any) -> Table:
        """A row for each neuron: its `score`, and that in each fold."""
        folds = {f"fold_{fold}": scores for fold, scores in enumerate(self.fold_scores)}
        return tabulate(self.axes, {"score": self.score} | folds)

    def __repr__(self) -> str:
        return f"CrossValidation({len(self.params)} folds, score={self.score.round(4)})"


@tabular()
class Path(NamedTuple):
    """A fit for each row of strengths.

    `strengths` are those of the term's penalty, in nats as for `Ridge` or `Lasso`.
    """

    strengths: Float[np.ndarray, "step neuron"]
    fits: list[Fit]

    def table(self) -> Table:
        """A row for each neuron and step: the strength, and the status and log-likelihood there."""
        columns = {
            "strength": self.strengths.T,
            "status": np.transpose([fit.status for fit in self.fits]),
            "log_likelihood": np.transpose([fit.log_likelihood() for fit in self.fits]),
        }
        return tabulate([self.fits[0].recording.units, {"step": range(len(self.fits))}], columns)

    def __repr__(self) -> str:
        ends = f"{self.strengths.max():.3g} to {self.strengths.min():.3g}"
        return f"Path({len(self.fits)} fits, strengths {ends})"


def cross_validate(
    model: GLM,
    rec: Recording,
    folds: int | ArrayLike = 5,
    *,
    by: str | None = None,
    memory: str | float | None = None,
) -> CrossValidation:
    """Score each fold with a fit to the others. A held-out bin keeps its true history.

    Knots and ranges are fixed on the whole recording. Strengths are chosen afresh for each fold.

    Args:
        folds: The number of contiguous folds, or a label for each trial.
        by: `"trial"` cuts between trials, and `"time"` anywhere. The default is the first, where
            that leaves the folds about equal.
    """
    problem, labels = bind(model, rec, memory), folding.assign(rec, folds, by)
    if len(np.unique(labels[problem.scored])) < 2:
        raise ValueError(
            "All the scored bins are in one fold. Choose epochs that have the signals."
        )
    if folding.by_cross_validation(problem):  # each fold needs folds of its own
        each = [labels == fold for fold in range(labels.max() + 1)]
        solutions = [fit_problem(model, rec, problem.only(~test), memory).solution for test in each]
    else:
        with solving(memory) as device:
            batch = folding.Folds(problem, labels, device)
            solutions = batch.solve(batch.solver.solve(rough=True) * int(labels.max() + 1))
    params = [solution.params(problem.layout) for solution in solutions]
    scores = folding.held_out_scores(problem, labels, solutions)
    status = np.array([solution.status for solution in solutions])
    reports.warn_if_short(rec.unit_ids, status)
    reports.warn_if_unbounded_in_folds(rec.unit_ids, solutions)
    fitted = ~np.array([solution.idle for solution in solutions])
    total = Scores(*(np.sum(part, axis=0, where=fitted) for part in scores))
    score, by_fold = total.bits(model.family), np.where(fitted, scores.bits(model.family), np.nan)
    result = CrossValidation(score, by_fold, scores.log_likelihood, params, status, labels)
    return labelled(result, rec.units)


def penalty_path(
    model: GLM,
    rec: Recording,
    name: str,
    strengths: int | ArrayLike = 20,
    *,
    memory: str | float | None = None,
) -> Path:
    """Fits at each of one term's strengths, each started from the next stronger one.

    Args:
        name: The term. Its penalty gives the kind, and its own strength is ignored.
        strengths: `(step,)` or `(step, neuron)`; or how many to take. For a lasso they then fall
            from each neuron's least strength that gives all zeros, to a hundredth of it.
    """
    problem = bind(model, rec, memory)
    layout, n = problem.layout, rec.n_neurons
    if (penalty := layout[name].penalty) is None:
        raise ValueError(f"Term {name!r} has no penalty. Give it one, such as penalty=Lasso().")
    counted = isinstance(strengths, int | np.integer)
    steps = np.array(strengths, dtype=float)
    sound = (
        1 <= steps <= MAX_PATH if counted else 1 <= steps.ndim <= 2 and 1 <= len(steps) <= MAX_PATH
    )
    if not (sound and steps.shape[1:] in ((), (n,)) and ((steps > 0) & (steps < np.inf)).all()):
        raise ValueError(
            f"strengths must be a count from 1 to {MAX_PATH}, or that many positive numbers, each "
            f"for all {n} neurons or in a row with one for each."
        )
    problem = problem.with_layout(layout.with_penalty(name, replace(penalty, chosen=False)))
    with solving(memory) as device:
        problem = folding.choose_sparse(problem, rec, device)
        solver, place = Solver(problem, device), layout.place(name)
        present = solver.yardsticks.starting(problem.layout)
        if any(t.by_evidence for t in problem.layout.terms) or (counted and layout[name].sparse):
            (without,) = solver.solve([Variant(used=~layout.where(lambda t: t.name == name))])
            present = without.strengths
        if counted and layout[name].sparse:
            steps = np.outer(np.geomspace(1, 0.01, int(steps)), solver.critical(without, name))
        elif counted:
            steps = np.outer(np.geomspace(1e4, 0.01, int(steps)), solver.yardsticks.unit[:, place])
        steps = np.broadcast_to(steps.reshape(len(steps), -1), (len(steps), n)).copy()
        solutions, near = {}, None
        for step in np.argsort(-np.log(steps).sum(axis=1), kind="stable"):
            present[:, place] = steps[step]
            (near,) = solver.solve([Variant(strengths=present, start=near)])
            solutions[step] = near
    fits = [Fit.of(model, rec, problem, solutions[step], memory) for step in range(len(steps))]
    reports.warn_if_short(rec.unit_ids, np.array([fit.status for fit in fits]))
    return Path(steps, fits)
