"""A fit in words: its warnings and its summary."""

from collections import Counter
from functools import partial
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from neurojax.messages import aligned, counted, listing, warn
from neurojax.model.families import Renewal
from neurojax.model.penalties import FrozenPenalty
from neurojax.table import Table, labels

if TYPE_CHECKING:
    from neurojax.fitting.result import Fit

_SHORT = "stopped short of the optimum"
_STATUSES = {
    "pass limit": f"{_SHORT}, at the limit on passes. Raise max_passes=, or add a penalty",
    "stalled": (
        f"{_SHORT}: no step improved the likelihood. Check that the link allows every response, "
        "lower the learning rate of your own optimizer, or add a penalty"
    ),
    "silent": "had a response of zero in every scored bin; with an intercept, its rate is zero",
    "unobserved": "had no observed bin, and so no fit",
}


def findings(fit: "Fit") -> list[str]:
    """One sentence for each kind of thing that the user should know."""
    found, label, identification = [], fit.layout.label, fit.solution.identification

    units = partial(some_units, fit.unit_ids)
    for word, meaning in _STATUSES.items():
        if (which := fit.status == word).any():
            found.append(f"{units(which)} {meaning} (status {word!r}).")
    held = (fit.layout.shape & ~identification.free).any(axis=1) & ~fit.solution.idle
    if held.any():
        found.append(
            f"{units(held)} have too few whole intervals for these terms, or ones that are all "
            "alike, so the law's shape is not estimated. It is held at its value for a constant "
            "rate; with under three intervals, at a CV of 1."
        )
    if identification.collinear:
        sets = (
            f"{label(columns[0])} is all zero"
            if len(columns) == 1
            else f"{label(columns[-1])} is a combination of ({listing(map(label, columns[:-1]))})"
            for columns in identification.collinear
        )
        found.append(
            f"Some columns are collinear: {listing(sets)}. Their weights are held at 0, and the "
            "predictions are unaffected. Remove them, or add a penalty."
        )
    unbounded = identification.unbounded & ~fit.solution.idle[:, None]
    if unbounded.any():
        weights = listing(map(label, np.flatnonzero(unbounded.any(axis=0)).tolist()))
        found.append(
            f"In {units(unbounded.any(axis=1))} some weights have no finite estimate, since no "
            f"spike falls under them (or every bin has one): {weights}. The likelihood is at its "
            "supremum, but their values mean only certainty. See fit.unbounded; a penalty makes "
            "them finite."
        )
    return found


def warn_if_short(unit_ids: list, status: np.ndarray) -> None:
    """For many fits of one population. `status` is `(fit, neuron)`."""
    if (short := np.isin(status, ["pass limit", "stalled"]).any(axis=0)).any():
        warn(f"{some_units(unit_ids, short)} {_SHORT} in some of the fits. Add a penalty.")


def warn_if_unbounded_in_folds(unit_ids: list, solutions: list) -> None:
    """A weight that silences bins in some folds only is met by a held-out spike."""
    masks = np.array([solution.identification.unbounded for solution in solutions])
    fitted = np.array([solution.status == "converged" for solution in solutions])[..., None]
    uneven = ((masks & fitted).any(axis=0) & (~masks & fitted).any(axis=0)).any(axis=1)
    if uneven.any():
        warn(
            f"In {some_units(unit_ids, uneven)} a held-out spike falls where training gave a "
            "rate of zero, and scores very badly. Give every term a penalty."
        )


def some_units(unit_ids: list, which: Any) -> str:
    """As in "2 of 9 units (a, b)"."""
    names = listing(unit_ids[i] for i in np.flatnonzero(which))
    return f"{which.sum()} of {counted(len(which), 'unit')} ({names})"


def summary(fit: "Fit", most: int) -> str:
    """The model, the findings and the first neurons."""
    rest = len(fit.unit_ids) - most
    lines = [
        _title(fit),
        "",
        *aligned(terms(fit).cells()),
        "",
        *aligned(_neurons(fit).cells(most)),
    ]
    lines += [f"... and {rest} more units"] * (rest > 0)
    return "\n".join(lines + [f"\n{remark}" for remark in _remarks(fit)])


def as_html(fit: "Fit") -> str:
    """The same, for a notebook."""
    tables = terms(fit)._repr_html_() + _neurons(fit)._repr_html_(20)
    remarks = "".join(f"<p>{escape(remark)}</p>" for remark in _remarks(fit))
    return f"<p><b>{escape(_title(fit))}</b></p>{tables}{remarks}"


def _title(fit: "Fit") -> str:
    rec, family = fit.recording, fit.model.family
    statuses = ", ".join(f"{n} {word}" for word, n in Counter(fit.status.tolist()).most_common())
    title = f"{type(family).__name__} GLM, {family.link_name or 'custom'} link"
    title = f"Renewal model, {family.law} intervals" if isinstance(family, Renewal) else title
    size = f"{counted(rec.n_neurons, 'unit')}, {rec.n_bins} bins of {rec.dt:.6g} s"
    return f"{title}: {size}; {statuses}"


def terms(fit: "Fit") -> Table:
    """Each one's name, kind, shape and penalty, as text."""
    rows = [["intercept", "", "1", ""]] * fit.model.intercept
    for spec, term in zip(fit.model.terms, fit.layout.terms, strict=False):  # a link has no spec
        kind = type(spec).__name__ + (f" by {spec.by}" if spec.by else "")
        shape = "" if term.role == "offset" else " x ".join(map(str, term.shape or (1,)))
        rows.append([term.name, kind, shape, _penalty(term.penalty)])
    return Table(
        zip(["term", "kind", "weights", "penalty"], np.reshape(rows, (-1, 4)).T, strict=True)
    )


def _neurons(fit: "Fit") -> Table:
    total, per = ("spikes", "spike") if fit.model.family.counts else ("sum", "bin")
    table = Table(unit=labels(fit.unit_ids), status=fit.status)
    table[total] = np.char.mod("%.8g", fit.solution.totals.response)
    table["log-likelihood"] = np.char.mod("%.2f", fit.log_likelihood())
    table[f"training bits/{per}"] = np.char.mod("%.3f", fit.score())
    for term in filter(lambda term: term.is_shape, fit.layout.terms):
        table[term.name] = fit.params[term.name]
    if fit.unpenalized:  # otherwise it takes Hessians, which may cost ten fits
        table["AIC"] = np.char.mod("%.2f", fit.aic)
    return table


def _remarks(fit: "Fit") -> list[str]:
    timed = "These are densities of exact times. Use nj.compare beside a binned model."
    return [timed] * isinstance(fit.model.family, Renewal) + findings(fit)


def _penalty(penalty: FrozenPenalty | None) -> str:
    if penalty is None:
        return ""
    low, high = np.min(penalty.strength), np.max(penalty.strength)
    strength = f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"
    return f"{penalty.kind}({strength})" + ", chosen" * penalty.chosen
