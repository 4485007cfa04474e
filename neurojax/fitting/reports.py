"""A fit in words: its warnings and its summary."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from neurojax.messages import counted, listing
from neurojax.model.penalties import FrozenPenalty

if TYPE_CHECKING:
    from neurojax.fitting.result import Fit

_SHORT = "stopped short of the optimum"
_STATUSES = {
    "pass limit": f"{_SHORT}, at the limit on passes. Raise max_passes=, or add a penalty",
    "stalled": (
        f"{_SHORT}: no step improved the likelihood. Check that the link allows every response, "
        "lower the learning rate of your own optimizer, or add a penalty"
    ),
    "silent": "had a response of zero in every scored bin, so the fitted rate is zero",
    "unobserved": "had no observed bin, and so no fit",
}


def findings(fit: "Fit") -> list[str]:
    """One sentence for each kind of thing that the user should know."""
    found, label, identification = [], fit.layout.label, fit.solution.identification

    def units(which: np.ndarray) -> str:
        names = listing(fit.unit_ids[i] for i in np.flatnonzero(which))
        return f"{which.sum()} of {counted(len(which), 'unit')} ({names})"

    for word, meaning in _STATUSES.items():
        if (which := fit.status == word).any():
            found.append(f"{units(which)} {meaning} (status {word!r}).")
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
    unbounded = identification.unbounded & (fit.status != "silent")[:, None]
    if unbounded.any():
        weights = listing(map(label, np.flatnonzero(unbounded.any(axis=0)).tolist()))
        found.append(
            f"In {units(unbounded.any(axis=1))} some weights have no finite estimate, since no "
            f"spike falls under them: {weights}. The likelihood is at its supremum, but their "
            "values mean only a rate of zero. See fit.unbounded; a penalty makes them finite."
        )
    return found


def summary(fit: "Fit", most: int) -> str:
    """The model, the findings and the first neurons."""
    rec, family = fit.recording, fit.model.family
    link = family.link if isinstance(family.link, str) else "custom"
    statuses = ", ".join(f"{n} {word}" for word, n in Counter(fit.status.tolist()).most_common())
    lines = [
        f"{type(family).__name__} GLM, {link} link: {counted(rec.n_neurons, 'unit')}, "
        f"{rec.n_bins} bins of {rec.dt:.6g} s; {statuses}"
    ]
    terms = [["term", "kind", "weights", "penalty"]]
    terms += [["intercept", "", "1", ""]] * fit.model.intercept
    for spec, term in zip(fit.model.terms, fit.layout.terms, strict=True):
        kind = type(spec).__name__ + (f" by {spec.by}" if spec.by else "")
        shape = "" if term.role == "offset" else " x ".join(map(str, term.shape or (1,)))
        terms.append([term.name, kind, shape, _penalty(term.penalty)])
    per = "spike" if family.counts else "bin"
    columns: dict[str, Any] = {
        "unit": fit.unit_ids,
        "status": fit.status,
        "spikes" if family.counts else "sum": [f"{n:.8g}" for n in fit.solution.totals.response],
        "log-likelihood": [f"{value:.2f}" for value in fit.log_likelihood()],
        "AIC": [f"{value:.2f}" for value in fit.aic],
        f"training bits/{per}": [f"{value:.3f}" for value in fit.score()],
    }
    neurons = [list(columns), *zip(*(cells[:most] for cells in columns.values()), strict=True)]
    lines += ["", *_table(terms), "", *_table(neurons)]
    lines += [f"... and {rec.n_neurons - most} more units"] * (rec.n_neurons > most)
    return "\n".join(lines + [f"\n{finding}" for finding in findings(fit)])


def _penalty(penalty: FrozenPenalty | None) -> str:
    if penalty is None:
        return ""
    low, high = np.min(penalty.strength), np.max(penalty.strength)
    strength = f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"
    return f"{penalty.kind}({strength})" + ", chosen" * penalty.chosen


def _table(rows: list) -> list[str]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, map(str, row), widths)).rstrip() for row in rows]
