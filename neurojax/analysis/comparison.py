"""Choosing among models by AIC and BIC: a table of fits, and sweeps over an order or a lead."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from neurojax.data.recording import Recording
from neurojax.data.signals import Track
from neurojax.fitting import evaluation, reports
from neurojax.fitting.device import optimized, solving
from neurojax.fitting.fit import bind, fit_problem
from neurojax.fitting.folds import choose_sparse
from neurojax.fitting.result import Fit, criteria
from neurojax.fitting.solver.solve import Solver, Variant
from neurojax.model.bases import Lags
from neurojax.model.families import Poisson
from neurojax.model.glm import GLM
from neurojax.model.problem import Params, Problem
from neurojax.model.terms import Filter
from neurojax.table import Table, labels
from neurojax.tabular import labelled, tabular

MAX_SWEEP = 1000
_BATCH = 2**22  # weights solved for at a time
_SCORED = 16  # orders scored at a time


@tabular("aic", "bic", "best", "parsimonious")
class Sweep(NamedTuple):
    """Each neuron's criteria at each value. One that has none gets the value nearest to zero.

    Attributes:
        values: Orders in bins, or leads in seconds.
        best: The value of least AIC.
        parsimonious: The value nearest to zero among those whose AIC is near that.
    """

    values: Float[np.ndarray, " value"]
    aic: Float[np.ndarray, "neuron value"]
    bic: Float[np.ndarray, "neuron value"]
    best: Float[np.ndarray, " neuron"]
    parsimonious: Float[np.ndarray, " neuron"]


def compare(fits: Mapping[Any, Fit] | Sequence[Fit]) -> Table:
    """A row for each neuron and fit, from a dict by name or a list. All must score the same bins.

    The columns are `unit`, `model`, `log_likelihood`, `degrees_of_freedom`, `aic`, `bic`, and
    `delta_aic` and `delta_bic`: the excess over the neuron's best. Beside a binned model, a renewal
    model's density of spike times is put on the scale of a probability of counts. Log-likelihoods
    are in nats; they are NaN for a Gaussian neuron whose response never varies.
    """
    if not isinstance(fits, Mapping | Sequence) or not len(fits):
        raise TypeError('compare takes a dict or a list of fits, as in {"a": fit, "b": other}.')
    named = dict(fits if isinstance(fits, Mapping) else enumerate(fits))
    check_same_bins(list(named.values()))
    timed = [fit.problem.segments is not None for fit in named.values()]
    rows = [
        criteria(fit, fit.log_likelihood() + (_to_counts(fit) if own and not all(timed) else 0))
        for fit, own in zip(named.values(), timed, strict=True)
    ]
    columns = {name: np.transpose([row[name] for row in rows]) for name in rows[0]}
    for name in ("aic", "bic"):
        columns[f"delta_{name}"] = columns[name] - columns[name].min(axis=1, keepdims=True)
    units = labels(next(iter(named.values())).unit_ids)
    return Table(
        unit=np.repeat(units, len(named)),
        model=np.tile(labels(named), len(units)),
        **{name: values.ravel() for name, values in columns.items()},
    )


def _to_counts(fit: Fit) -> Float[np.ndarray, " neuron"]:
    """What turns the log density of spike times into a log probability of counts.

    A binned model is one of exact times too, with its spikes uniform in their bins. The two scales
    then differ by the same amount for every model, so a constant Poisson rate measures it.
    """
    timed, totals = fit.problem, fit.solution.totals
    binned = replace(timed, family=Poisson(), segments=None)
    counts, times = (evaluation.scores(each, fit.params, totals) for each in (binned, timed))
    return counts.constant_log_likelihood - times.constant_log_likelihood


def check_same_bins(fits: list[Fit]) -> None:
    """Refuse fits whose likelihoods are of different data."""
    if not all(isinstance(fit, Fit) for fit in fits):
        raise TypeError("Only the results of nj.fit can be compared.")
    first, cure = fits[0], "Fit every model to one recording."
    for fit in fits[1:]:
        if fit.model.family.counts != first.model.family.counts:
            raise ValueError("A Gaussian density and a probability of counts cannot be compared.")
        a, b = first.recording, fit.recording
        if a.unit_ids != b.unit_ids or a.dt != b.dt or not np.array_equal(a.epochs, b.epochs):
            raise ValueError(f"The fits differ in their units, bin width or epochs. {cure}")
        scored = first.problem.scored, fit.problem.scored
        if not np.array_equal(*scored):
            raise ValueError(
                f"The fits score different bins ({scored[0].sum()} and {scored[1].sum()}), because "
                "of missing signals or drop_edges=True. Choose epochs that every model can score."
            )
        if not _same_responses(first, fit):
            raise ValueError(f"The fits are of different responses. {cure}")


def _same_responses(first: Fit, second: Fit) -> bool:
    a, b = first.recording, second.recording
    if first.problem.segments and second.problem.segments:
        return np.array_equal(a.points.times, b.points.times)
    if first.problem.segments or second.problem.segments:
        return np.array_equal(a.points.bins, b.points.bins)
    return np.allclose(first.solution.totals[:3], second.solution.totals[:3], rtol=1e-6, atol=0)


def sweep(
    model: GLM,
    rec: Recording,
    name: str = "history",
    *,
    orders: Iterable[int] | None = None,
    leads: Iterable[float] | None = None,
    within: float = 2.0,
    memory: str | float | None = None,
) -> Sweep:
    """AIC and BIC against one term's order or lead, for every neuron, all on the same bins.

    Args:
        name: The term.
        orders: For a term on `Lags(n)`, how many of its lags to keep. The default is 0 to `n`.
        leads: Instead, the seconds by which the term's signal is read in the future; negative for
            the past. Bins near an epoch's edge, which some lead cannot serve, are left out.
        within: How far above the least AIC a parsimonious value may be.
    """
    if orders is not None and leads is not None:
        raise ValueError("Sweep either orders= or leads=.")
    problem = bind(model, rec, memory)
    frozen, term = problem.layout[name], next(t for t in model.terms if t.name == name)
    if leads is not None:
        values = _checked(np.round(np.fromiter(leads, float) / rec.dt))
        each = _by_lead(model, rec, term, frozen, values.astype(int), memory)
        fits: Iterable = ((fit, fit.log_likelihood()) for fit in each)
        values = values * rec.dt
    elif not isinstance(basis := getattr(term, "basis", None), Lags):
        raise ValueError(
            f"Term {name!r} has no order to sweep. Give it the basis Lags(greatest order), or pass "
            "leads=; to choose among other bases, use compare."
        )
    else:
        values = _checked(np.arange(basis.n + 1) if orders is None else np.array(list(orders)))
        if not np.isin(values, np.arange(basis.n + 1)).all():
            raise ValueError(
                f"orders must be whole numbers from 0 to {basis.n}, as in Lags({basis.n})."
            )
        fits = _by_order(model, rec, problem, name, values, memory)
    rows = [criteria(fit, value) | {"status": fit.status} for fit, value in fits]
    aic, bic, status = (np.transpose([row[x] for row in rows]) for x in ("aic", "bic", "status"))
    reports.warn_if_short(rec.unit_ids, status.T)
    worse = (aic > aic.min(axis=1, keepdims=True) + slack for slack in (0, within))
    picks = (np.where(each, np.inf, np.abs(values)).argmin(axis=1) for each in worse)
    result = Sweep(values, aic, bic, *(values[pick] for pick in picks))
    return labelled(result, rec.units, {"order" if leads is None else "lead": values})


def _checked(values: np.ndarray) -> np.ndarray:
    if not (1 <= len(values) <= MAX_SWEEP + 1 and np.isfinite(values).all()):
        raise ValueError(f"A sweep takes 1 to {MAX_SWEEP} finite values; got {len(values)}.")
    return values


def _by_order(
    model: GLM, rec: Recording, problem: Any, name: str, orders: np.ndarray, memory: Any
) -> Iterable[tuple[Fit, np.ndarray]]:
    """With their log-likelihoods. One design serves all: an order only frees more weights."""
    layout, lags = problem.layout, np.full(problem.layout.size, -1)
    lags[layout.slices[name]] = np.indices(layout[name].shape)[-1].ravel()
    n_batches = min(-(-len(orders) * layout.n_neurons * layout.size // _BATCH), len(orders))
    batches = np.array_split(orders, n_batches)
    with solving(memory) as device:
        problem = choose_sparse(problem, rec, device)
        solver = Solver(problem, device, n_variants=len(batches[0]))
        solutions = [
            s for some in batches for s in solver.solve([Variant(used=lags < k) for k in some])
        ]
        params = jax.tree.map(lambda *x: np.stack(x), *(s.params(layout) for s in solutions))
        values = np.asarray(_log_likelihoods(problem, params))
    return zip((Fit.of(model, rec, problem, s, memory) for s in solutions), values, strict=True)


@optimized
def _log_likelihoods(problem: Problem, params: Params) -> Float[Array, "order neuron"]:
    """Several at a time, which share the making of the design and the constants."""
    n = len(jax.tree.leaves(params)[0])
    return jax.lax.map(problem.log_likelihood, params, batch_size=min(n, _SCORED))


def _by_lead(
    model: GLM, rec: Recording, term: Any, frozen: Any, shifts: np.ndarray, memory: Any
) -> Iterable[Fit]:
    """The signal is shifted rather than the term, so that one compiled program serves all."""
    source = frozen.feature.source
    if source is None or not source.names or source.levels:
        raise ValueError(f"Term {term.name!r} reads no signal of numbers, so it has no lead.")
    back = len(frozen.feature.kernel) - 1 if isinstance(term, Filter) else 0
    position, length = rec.bins.positions(), np.repeat(rec.bins.lengths, rec.bins.lengths)
    inside = (position >= back - shifts.min(initial=0)) & (
        position < length - shifts.max(initial=0)
    )
    if not (inside := inside[rec.span.start : rec.span.stop]).any():
        raise ValueError("The leads reach beyond every epoch. They are in seconds.")
    values, start = source.read(rec), np.arange(len(position)) - position

    def read(shift: int) -> np.ndarray:
        return start + (position + shift).clip(0, length - 1)

    lost = np.isnan(values).any(axis=1)
    missing = np.any([lost[read(shift)] for shift in shifts], axis=0)
    shifted = f"{term.name}, shifted"
    moved = replace(term, signal=shifted, **({"lead": 0.0} if isinstance(term, Filter) else {}))
    terms: Any = sum(moved if each is term else each for each in model.terms)
    model = GLM(terms, model.family, intercept=model.intercept, drop_edges=model.drop_edges)
    for shift in shifts:
        signal = np.where(missing[:, None], np.nan, values[read(shift)]).reshape(-1, *source.shape)
        data = replace(
            rec, tracks=rec.tracks | {shifted: Track.from_values(signal, False)}, _resampled={}
        )
        yield fit_problem(model, data, bind(model, data, memory).only(inside), memory)
