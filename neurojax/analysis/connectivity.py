"""A test of each directed pair of neurons, with control of false discoveries."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from neurojax.analysis.duplicates import duplicates
from neurojax.analysis.hypotheses import refit
from neurojax.analysis.significance import Evidence, Tester, p_value, without_sandwich
from neurojax.data.recording import Recording
from neurojax.fitting import reports
from neurojax.fitting.fit import fit_problem
from neurojax.fitting.result import Fit
from neurojax.messages import counted
from neurojax.model.penalties import FrozenPenalty
from neurojax.table import Table, labels
from neurojax.tabular import Summary

Pairs = Float[np.ndarray, "target source"]


@dataclass(frozen=True, repr=False)
class Connectivity(Summary):
    """Each array is `(target, source)`, with NaN or False on the diagonal.

    Attributes:
        p_value: Uncorrected, for a filter of zero. It is 1 where either neuron is silent.
        q_value: The least false-discovery rate at which the pair would be found.
        significant: Found at the rate that was asked for, and not a duplicate.
        size: The filter, on the link's scale, where the evidence for it is strongest. The fit's own
            shrinkage is taken off. Under the usual link a spike multiplies the rate by `exp(size)`.
        lag: That lag, in seconds.
        duplicate: The two units count some of the same spikes, so their coupling is an artefact.
    """

    unit_ids: list[Hashable]
    p_value: Pairs
    q_value: Pairs
    significant: Bool[np.ndarray, "target source"]
    size: Pairs
    lag: Pairs
    duplicate: Bool[np.ndarray, "target source"]

    @property
    def sign(self) -> Pairs:
        """1 for excitation and -1 for inhibition."""
        return np.sign(self.size)

    def table(self, *, every: bool = False) -> Table:
        """The significant pairs, or with `every` all of them; the surest first."""
        kept = ~np.eye(len(self.unit_ids), dtype=bool) if every else self.significant
        pairs = np.argwhere(kept)[np.argsort(self.p_value[kept])]
        (targets, sources), ids = pairs.T, labels(self.unit_ids)
        names = ["size", "lag", "p_value", "q_value"] + ["significant", "duplicate"] * every
        numbers = {name: getattr(self, name)[targets, sources] for name in names}
        return Table(target=ids[targets], source=ids[sources], **numbers)

    def __repr__(self) -> str:
        return self._title()

    def _title(self) -> str:
        n, signs = len(self.unit_ids), self.sign[self.significant]
        return (
            f"Connectivity: of {counted(n * (n - 1), 'directed pair')}, {np.sum(signs > 0)} are "
            f"excitatory and {np.sum(signs < 0)} inhibitory. Left out for counting the same spikes "
            f"twice: {counted(self.duplicate.sum() // 2, 'pair')} of units."
        )


def connectivity(
    fit: Fit,
    rec: Recording | None = None,
    *,
    false_discovery_rate: float = 0.05,
    name: str | None = None,
    information: str = "expected",
    cluster: Any = None,
) -> Connectivity:
    """Whether each neuron's past predicts each other's spikes, given all else in the model.

    The tests are those of `wald_test`, allowing for the skew of few coincidences. The correction
    is Benjamini and Hochberg's.

    Args:
        rec: The data to test on; by default, the training data. The model is refitted to any other.
        name: The `Coupling` term, if there are several.
        information, cluster: As for `Fit.standard_errors`. With `cluster`, a pair must pass both
            the sandwich test and the plain one.
    """
    name = coupling_term(fit, name)
    if not 0 < false_discovery_rate <= 0.5:
        raise ValueError(f"false_discovery_rate must be like 0.05; got {false_discovery_rate}.")
    if rec is not None and rec is not fit.recording:
        fit = fit_problem(fit.model, rec, fit.bind(rec), fit.memory)
        reports.warn_if_short(fit.unit_ids, fit.status[None])
    tails, sizes, lags, tested = _pairs(_finite(fit, name), name, information, cluster)
    twice = duplicates(fit.recording)
    q_values = np.where(np.isnan(tails), np.nan, 1.0)
    q_values[tested > 0] = _step_up(tails[tested > 0])
    significant = (q_values <= false_discovery_rate) & ~twice
    return Connectivity(list(fit.unit_ids), tails, q_values, significant, sizes, lags, twice)


def coupling_term(fit: Fit, name: str | None) -> str:
    """The checked name of a `Coupling` term; by default, of the only one."""
    names = [term.name for term in fit.layout.with_role("coupling")]
    if name not in names and (name is not None or len(names) != 1):
        raise ValueError(
            f"connectivity needs one Coupling term; the model has {names or 'none'}. Add one, or "
            "pick one with name=."
        )
    return name or names[0]


def _finite(fit: Fit, name: str) -> Fit:
    """Where unpenalized coupling has no finite or unique estimate, the fit under a weak ridge."""
    found, layout, where = fit.solution.identification, fit.layout, fit.layout.slices[name]
    ill = found.unbounded[:, where].any(axis=1)
    ill |= any(
        len(columns) > 1 and where.start <= columns[-1] < where.stop for columns in found.collinear
    )
    if not ill.any():
        return fit
    strengths = fit.solution.yardsticks.unit[:, layout.place(name)] * np.where(ill, 1, 1e-6)
    return refit(
        fit, layout.with_penalty(name, FrozenPenalty("Ridge", strengths, False, 1.0)), [None]
    )[0]


def _pairs(
    fit: Fit, name: str, information: str, cluster: Any
) -> Float[np.ndarray, "4 target source"]:
    """The p-values, sizes and lags; and whether there was anything to test."""
    n, tester, term = len(fit.unit_ids), Tester(fit), fit.layout[name]
    where = np.moveaxis(fit.layout.indices(name).reshape(term.shape), -2, 0).reshape(n, -1)
    kernel: Any = term.feature.kernel  # type: ignore[attr-defined]
    columns = np.kron(np.eye(where.shape[1] // kernel.shape[1]), kernel)  # each level's lags
    results = np.empty((4, n, n))
    for target, posterior in enumerate(fit.posteriors(information, cluster)):
        evidence = tester.each(target, without_sandwich(posterior), where)
        statistic, shares, estimate, covariance, *_ = evidence
        if fit.model.family.counts:
            statistic = _ratio(evidence, fit.solution.weights[target, where], columns)
        filters, variances = estimate @ columns.T, np.sum(columns @ covariance * columns, axis=2)
        peak = np.argmax(filters**2 / variances.clip(1e-300), axis=1)
        tails, tested = p_value(statistic, shares), shares.any(axis=1)
        if cluster is not None:  # a sandwich collapses where a pair has no coincidence
            robust = tester.each(target, posterior, where)
            tails = np.maximum(tails, p_value(*robust[:2], posterior.n_clusters))
        lags = np.where(tested, (1 + peak % len(kernel)) * fit.recording.dt, np.nan)
        results[:, target] = tails, filters[np.arange(n), peak], lags, tested & np.isfinite(tails)
    results[:, np.arange(n), np.arange(n)] = np.nan
    return results


def _ratio(
    evidence: Evidence,
    fitted: Float[np.ndarray, "source weight"],
    columns: Float[np.ndarray, "lag weight"],
) -> Float[np.ndarray, " source"]:
    """Wald's statistic, turned into nearly the likelihood ratio.

    Slow neurons have few coincidences, whose skew gives Wald's far too many tiny p-values. So from
    the `fitted` weights to the estimate, and to zero, the parabola is bent to Poisson's shape.
    """
    filters = fitted @ columns.T
    rates = np.exp(filters - filters.max(axis=1, keepdims=True))

    def along(step: np.ndarray) -> tuple[np.ndarray, ...]:
        """The information, the precision, and the third derivative over the second."""
        change = step @ columns.T
        skew = np.sum(rates * change**3, axis=1) / (np.sum(rates * change**2, axis=1) + 1e-300)
        return *(np.einsum("si,sij,sj->s", step, m, step) for m in evidence[-2:]), skew

    information, rise, skew = along(evidence.estimate - fitted)
    a = np.maximum(skew * rise / np.maximum(information, 1e-3 * rise + 1e-300), -1)
    a = np.where(np.abs(a) < 1e-4, 1e-4, a)
    onward = rise * (2 * (special.xlog1py(1 + a, a) - a) / a**2 - 1)
    information, _, skew = along(-fitted)
    b = np.where(np.abs(skew) < 1e-4, 1e-4, skew.clip(max=30))
    back = information * (2 * (np.expm1(b) - b) / b**2 - 1)
    return np.maximum(evidence.statistic + onward + back, 0)


def _step_up(tails: Float[np.ndarray, " test"]) -> Float[np.ndarray, " test"]:
    from scipy.stats import false_discovery_control  # scipy.stats takes a while to import

    return false_discovery_control(tails) if len(tails) else tails
