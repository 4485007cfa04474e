"""Wald and likelihood-ratio tests of terms, and of nested fits."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import special

from neurojax.analysis.comparison import check_same_bins
from neurojax.analysis.significance import Test, Tester, p_value, reference_strengths
from neurojax.fitting.device import exact_arithmetic, solving
from neurojax.fitting.result import Fit
from neurojax.fitting.solver.journal import Scope
from neurojax.fitting.solver.solve import Solver, Variant
from neurojax.messages import listing, warn
from neurojax.model.families import NegativeBinomial, Poisson, Renewal
from neurojax.model.layout import Layout
from neurojax.model.penalties import FrozenPenalty
from neurojax.tabular import labelled

_SLACK = 0.05  # twice the nats by which two fits may miss their optima


def wald_test(fit: Fit, *names: str, information: str = "expected", cluster: Any = None) -> Test:
    """Whether the named terms' weights are all zero. It keeps its level under a penalty too.

    It is NaN for a neuron in which one of them has no finite estimate: use
    `likelihood_ratio_test`. The options are those of `Fit.standard_errors`. With `cluster`, a
    neuron that has under 100 spikes, and 50 more for each further weight, must pass the plain test
    too.
    """
    where, terms = _tested(fit, names), fit.layout.with_role("coupling")
    # A parabola does not reach from a loose fit of so many weights to the reference strength.
    if far := [t.name for t in terms if t.name in names and t.penalty and not t.by_evidence]:
        (fit,) = refit(fit, _weakened(fit, far), [None])
    tester, rows = Tester(fit, whole=True), []
    for neuron, posterior in enumerate(fit.posteriors(information, cluster)):
        statistic, shares, _, tail = tester.judge(tester.jointly, neuron, posterior, where)
        rows.append((statistic[0], shares.sum(), tail[0]))
    unknown = fit.solution.identification.unbounded[:, where].any(axis=1) | fit.solution.idle
    return labelled(Test(*np.where(unknown, np.nan, np.transpose(rows))), fit.recording.units)


def likelihood_ratio_test(fit: Fit, *dropped: str | Fit) -> Test:
    """Whether a fit is better than the same without the named terms, or than a fit nested in it.

    Other terms keep their strengths, and their penalties count. A penalized term that is tested is
    refitted under a weak penalty, and judged by the law that this gives. A `Poisson` fit is nested
    in a `NegativeBinomial` one, and an exponential renewal fit in a gamma one.
    """
    if len(dropped) == 1 and isinstance(dropped[0], Fit):
        return _nested(*sorted([fit, dropped[0]], key=lambda f: -f.n_parameters.sum()))
    names: Any = dropped
    where, layout = _tested(fit, names), fit.layout
    penalized = [name for name in names if name != "intercept" and layout[name].penalty]
    used = ~np.isin(np.arange(layout.size), where)
    if not penalized:
        (without,) = refit(fit, layout, [used])
        return _ratio(fit, without, fit.n_parameters - without.n_parameters)
    full, without = refit(fit, _weakened(fit, penalized), [None, used])
    # The law is that under the null, so it takes the information at the smaller fit's weights.
    at_null = replace(without.solution, identification=full.solution.identification)
    null = Fit.of(fit.model, fit.recording, full.problem, at_null, fit.memory)
    tester, statistic = Tester(null, whole=True), _statistic(full, without)
    shares = [tester.jointly(n, each, where).shares[0] for n, each in enumerate(null.posteriors())]
    tails = np.where(np.isnan(statistic), np.nan, list(map(p_value, statistic, shares)))
    freedom = np.array([each.sum() for each in shares])
    return labelled(Test(statistic, freedom, tails), fit.recording.units)


def refit(fit: Fit, layout: Layout, masks: list[Any]) -> list[Fit]:
    """The same data under `layout`'s strengths, with each mask of weights; None is all of them."""
    problem, strengths = fit.problem.with_layout(layout), layout.strengths()
    with solving(fit.memory) as device:
        solver = Solver(
            problem, device, n_variants=len(masks), scope=Scope(fit.status != "skipped")
        )
        mixed: Any = solver.parts.units.mixed, fit.solution.units.mixed
        near = fit.solution if np.array_equal(*mixed) else None
        solutions = solver.solve([Variant(-1, used, strengths, near) for used in masks])
    return [Fit.of(fit.model, fit.recording, problem, each, fit.memory) for each in solutions]


def _weakened(fit: Fit, names: list[str]) -> Layout:
    """With these terms at their reference strengths, and a ridge in place of corners."""
    layout, references = fit.layout, reference_strengths(fit, whole=True)
    for name in names:
        ridge = FrozenPenalty("Ridge", 1.0, False, 1.0)
        penalty: Any = ridge if layout[name].sparse else layout[name].penalty
        strength = references[:, layout.place(name)]
        layout = layout.with_penalty(name, replace(penalty, strength=strength))
    return layout


def _tested(fit: Fit, names: tuple[str, ...]) -> np.ndarray:
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(
            f'Name the terms to test, as in (fit, "history"); got {[*map(type, names)]}.'
        )
    where = fit.layout.indices(*dict.fromkeys(names))
    if fit.layout.shape[where].any():
        raise ValueError(
            "A law's shape cannot be zero. To test a gamma law against Poisson spikes, pass "
            'likelihood_ratio_test a fit of Renewal("exponential") too.'
        )
    if learned := [n for n in names if n != "intercept" and fit.layout[n].is_module]:
        raise ValueError(
            f"Term {learned[0]!r} is a module, whose weights mean nothing if it has no effect, so "
            "no χ² law holds. Compare it on held-out data, or use delta_method."
        )
    return where


def _nested(full: Fit, reduced: Fit) -> Test:
    check_same_bins([full, reduced])
    families = full.model.family, reduced.model.family
    dispersed = isinstance(families[0], NegativeBinomial) and isinstance(families[1], Poisson)
    alike = dispersed or type(families[0]) is type(families[1])
    if isinstance(families[0], Renewal):  # the exponential law is the gamma law of shape 1
        nested = Renewal("exponential", start=families[0].start)
        alike = families[1] in (families[0], nested if families[0].law == "gamma" else None)
    if not alike or families[0].nonlinearity != families[1].nonlinearity:
        raise ValueError("These fits differ in family or link, so neither is nested. Use compare.")
    _check_signals(full.layout, reduced.layout)
    larger, smaller = ({t.name: t for t in fit.layout.weighted} for fit in (full, reduced))
    same = {n for n, t in smaller.items() if n in larger and _form(larger[n]) == _form(t)}
    changed = [t for t in (*larger.values(), *smaller.values()) if t.penalty and t.name not in same]
    if (
        changed
        and same == set(smaller)
        and families[0] == families[1]
        and full.layout.intercept == reduced.layout.intercept
    ):
        return likelihood_ratio_test(full, *(name for name in larger if name not in same))
    if changed:
        raise ValueError(
            f"Term {changed[0].name!r} is penalized, and differs between the fits, so no χ² law "
            "holds. Fit both with penalty=None on it, or use compare or cross_validate."
        )
    layout = reduced.layout
    if unequal := [
        n for n in reduced.strengths if (full.strengths[n] != reduced.strengths[n]).any()
    ]:
        for name in unequal:
            layout = layout.with_penalty(name, larger[name].penalty)
        (reduced,) = refit(reduced, layout, [None])
    test = _ratio(full, reduced, full.n_parameters - reduced.n_parameters)
    if not dispersed:
        return test
    # Half the time, the dispersion's estimate is on its bound of zero.
    others = _tail(test.statistic, test.degrees_of_freedom - 1) * (test.degrees_of_freedom > 1)
    return test._replace(p_value=np.where(test.statistic < 1e-6, 1, (test.p_value + others) / 2))


def _check_signals(full: Layout, reduced: Layout) -> None:
    def read(terms: Any) -> set[str]:
        sources = [source for term in terms for source in (term.feature.source, term.by) if source]
        return {name for source in sources for name in source.names}

    if offsets := read(full.with_role("offset")) - read(reduced.with_role("offset")):
        raise ValueError(
            f"Only the larger model has the offset {listing(map(repr, offsets))}, so the other is "
            "not nested in it. Give it to both, or use compare."
        )
    if others := read(reduced.terms) - read(full.terms):
        warn(
            f"Only the smaller model reads {listing(map(repr, others))}. The test holds only if "
            "the larger one's columns can make up those; otherwise use compare."
        )


def _form(term: Any) -> tuple[Any, ...]:
    penalty = term.penalty and (term.penalty.kind, term.penalty.ridge, term.penalty.lasso)
    return term.shape, term.role, term.feature.source, term.feature.reach, term.by, penalty


def _ratio(full: Fit, reduced: Fit, freedom: np.ndarray) -> Test:
    statistic = _statistic(full, reduced)
    test = Test(statistic, freedom.astype(float), _tail(statistic, freedom))
    return labelled(test, full.recording.units)


def _tail(statistic: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    return np.where(freedom > 0, special.chdtrc(freedom.clip(1), statistic), 1 + 0 * statistic)


def _statistic(full: Fit, reduced: Fit) -> Float[np.ndarray, " neuron"]:
    statistic = 2 * (_objective(reduced) - _objective(full))
    settled = np.isin([full.status, reduced.status], ["converged", "silent"]).all(axis=0)
    if (worse := settled & (statistic < -_SLACK)).any():
        raise ValueError(
            f"The larger model fits units {listing(np.array(full.unit_ids, object)[worse])} worse, "
            "so the other is not nested in it. Use compare or cross_validate."
        )
    if (short := ~settled & ~full.solution.idle).any():
        warn(f"A fit stopped short of its optimum for {short.sum()} units, so their tests are NaN.")
    return np.where(settled & ~full.solution.idle, statistic.clip(0), np.nan)


def _objective(fit: Fit) -> Float[np.ndarray, " neuron"]:
    if fit.unpenalized:
        return -fit.log_likelihood()
    with exact_arithmetic():
        return np.asarray(fit.problem.penalty(fit.params)) - fit.log_likelihood()
