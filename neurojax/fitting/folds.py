"""Folds of a recording, and the strengths that only cross-validation can choose."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from neurojax.data.recording import Recording
from neurojax.fitting import evaluation
from neurojax.fitting.device import Device
from neurojax.fitting.evaluation import Scores
from neurojax.fitting.solver.journal import EVERYONE, Scope
from neurojax.fitting.solver.solve import Solution, Solver, Variant
from neurojax.model.problem import Problem

MAX_FOLDS = 100
_FOLDS = 5
_PATH = 0.7 ** np.arange(20)  # of the strength at which every weight is zero
_PATIENCE = 3  # steps down the path with no better score


def assign(rec: Recording, folds: Any, by: str | None = None) -> Int[np.ndarray, " time"]:
    """Each bin's fold: contiguous, and cut between trials where that leaves the folds about equal.

    `folds` is their number, or a label for each trial.
    """
    if by not in (None, "time", "trial"):
        raise ValueError(f'by must be "time" or "trial"; got {by!r}.')
    edges = np.unique(rec.bins.edges.clip(rec.span.start, rec.span.stop)) - rec.span.start
    lengths = np.diff(edges)
    if np.ndim(folds):
        names, labels = np.unique(folds, return_inverse=True)
        if np.shape(folds) != lengths.shape or not 2 <= len(names) <= MAX_FOLDS:
            raise ValueError(
                f"folds needs a label for each of the {len(lengths)} trials, with 2 to {MAX_FOLDS} "
                f"different ones; got shape {np.shape(folds)}, with {len(names)}."
            )
        return np.repeat(labels, lengths)
    most = min(MAX_FOLDS, len(lengths) if by == "trial" else rec.n_bins)
    if not isinstance(folds, int | np.integer) or not 2 <= folds <= most:
        raise ValueError(
            f"folds must be a whole number from 2 to {MAX_FOLDS}, with a {by or 'bin'} for each; "
            f"got {folds!r}, for {len(lengths)} trials and {rec.n_bins} bins."
        )
    by_trial = np.repeat(np.arange(len(lengths)) * folds // len(lengths), lengths)
    even = np.bincount(by_trial, minlength=folds).min() >= rec.n_bins / folds / 2
    if by == "trial" or (by is None and even):
        return by_trial
    return np.arange(rec.n_bins) * folds // rec.n_bins


class Folds:
    """A design that is stored once, and fitted to all but each fold in one batch."""

    def __init__(
        self,
        problem: Problem,
        labels: Int[np.ndarray, " time"],
        device: Device,
        scope: Scope = EVERYONE,
    ) -> None:
        design = replace(problem.design, labels=problem.by_row(labels.astype(np.int8)))
        segments, n_folds = problem.segments, labels.max() + 1
        if segments is not None:
            segments = segments.only(labels != np.c_[-1:n_folds], np.asarray(problem.rows))
        self.solver = Solver(
            replace(problem, design=design, segments=segments),
            device,
            n_variants=n_folds,
            scope=scope,
        )

    def solve(self, starts: list[Any], strengths: np.ndarray | None = None) -> list[Solution]:
        """Each fold's, from a solution near by, or None."""
        return self.solver.solve(
            [Variant(k, None, strengths, near) for k, near in enumerate(starts)]
        )


def held_out_scores(
    problem: Problem,
    labels: Int[np.ndarray, " time"],
    solutions: list[Solution],
) -> Scores:
    """Of each fit on its own fold, as `(fold, neuron)`; NaN where training saw no bin."""
    by_fold = [
        evaluation.scores(problem.only(labels == fold), each.params(problem.layout), each.totals)
        for fold, each in enumerate(solutions)
    ]
    scores = Scores(*map(np.stack, zip(*by_fold, strict=True)))
    scores.log_likelihood[~np.array([s.fitted for s in solutions])] = np.nan
    return scores


def by_cross_validation(problem: Problem) -> list[str]:
    """The terms whose strength is to be chosen, and has no evidence to be chosen by."""
    return [t.name for t in problem.layout.weighted if t.sparse and t.penalty.chosen]  # type: ignore[union-attr]


def choose_sparse(
    problem: Problem, rec: Recording, device: Device, scope: Scope = EVERYONE
) -> Problem:
    """The problem with those strengths set, each in turn, to the best along its path."""
    if not (names := by_cross_validation(problem)):
        return problem
    layout, labels = problem.layout, assign(rec, _FOLDS)
    scored = problem.scored
    if np.bincount(labels[scored], minlength=_FOLDS).min() < scored.sum() / _FOLDS / 2:
        labels = ((np.cumsum(scored) - 1).clip(0) * _FOLDS // scored.sum()).astype(int)
    folds = Folds(problem, labels, device, scope)
    (without,) = folds.solver.solve([Variant(used=~layout.where(lambda term: term.name in names))])
    strengths, critical = without.strengths.copy(), {}
    for name in names:
        critical[name] = folds.solver.critical(without, name)
        strengths[:, layout.place(name)] = critical[name] / 3
    solutions: list[Any] = [None] * _FOLDS
    for name in names:
        best: Float[np.ndarray, " neuron"] = np.full(layout.n_neurons, -np.inf)
        chosen, waited = critical[name].copy(), np.zeros(layout.n_neurons, int)
        for share in _PATH:
            going = waited < _PATIENCE
            strengths[going, layout.place(name)] = trial = share * critical[name][going]
            solutions = folds.solve(solutions, strengths)
            scores = held_out_scores(problem, labels, solutions)
            score = np.nansum(scores.log_likelihood, axis=0)
            better = going & (score > best + 0.01)
            best[better], chosen[better] = score[better], trial[better[going]]
            if ((waited := np.where(better, 0, waited + 1)) >= _PATIENCE).all():
                break
        strengths[:, layout.place(name)] = chosen
    return problem.with_layout(layout.with_strengths(strengths))
