"""The population at a glance: what was fitted, the headline numbers, and the coupling matrix."""

from typing import Any

import numpy as np

from neurojax.data.recording import Recording
from neurojax.messages import counted
from neurojax.model.features import FrozenTerm
from neurojax.report.evidence import Evidence
from neurojax.report.terms import effect_label, peaks

_CELLS = 512  # the most along a side of the matrix


def headlines(evidence: Evidence) -> list[tuple[str, str]]:
    """Numbers, with their labels."""
    fit, table = evidence.fit, evidence.measures
    tiles = [(f"{len(fit.unit_ids):,}", "neuron" + "s" * (len(fit.unit_ids) > 1))]
    tiles.append((f"{np.sum(fit.status == 'converged'):,}", "converged"))
    if evidence.counts:
        spikes = table["training_spikes"].sum() + np.sum(table.get("held_out_spikes", 0))
        tiles.append((f"{spikes:,}", "spikes"))
    if (bits := evidence.column("bits")[np.isfinite(evidence.column("bits"))]).size:
        part = "training" if evidence.held_out is None else "held-out"
        each = "spike" if evidence.counts else "bin"
        tiles.append((f"{np.median(bits):.3f}", f"median {part} bits a {each}"))
    return tiles


def description(evidence: Evidence) -> dict[str, str]:
    """The family and the data in a line; and the table of terms, as `print(fit)` has it."""
    rec, held_out = evidence.fit.recording, evidence.held_out
    title, terms, *_ = evidence.fit.summary(most=0).split("\n\n")
    phrases = [
        title.partition(":")[0],
        f"bins of {rec.dt * 1000:g} ms",
        f"fitted on {_duration(rec)}",
        f"{'nothing' if held_out is None else _duration(held_out)} held out",
    ]
    return {"subtitle": " · ".join(phrases), "terms": terms}


def _duration(rec: Recording) -> str:
    return f"{float(f'{rec.n_bins * rec.dt:.4g}'):,g} s"


def remarks(evidence: Evidence) -> list[str]:
    """What the reader should know of the method, for this fit."""
    fit = evidence.fit
    lines = [
        "A score is the gain in log-likelihood over a constant at the neuron's training mean. "
        "Zero is no better than that constant.",
        "“Good” means that no check found a fault. With few spikes the checks can find little.",
    ]
    if evidence.held_out is None:
        lines.append("No data were held out, so the scores flatter the model.")
    if not evidence.narrow:
        lines.append(
            f"With {fit.layout.size:,} weights for each of {counted(len(fit.unit_ids), 'neuron')}"
            ", bands and p-values would cost many fits, so none are shown. Inputs are ranked by "
            "size and not tested. In Python, nj.band and nj.connectivity give them."
        )
    return lines


def coupling_matrices(evidence: Evidence) -> list[dict[str, Any]]:
    """For each coupling term: each filter's peak, `(target, source)`."""
    terms = evidence.fit.layout.with_role("coupling") if len(evidence.fit.unit_ids) > 1 else []
    return [_matrix(evidence, term) for term in terms]


def _matrix(evidence: Evidence, term: FrozenTerm) -> dict[str, Any]:
    """In a large population, a cell shows the largest of a block of pairs."""
    n = len(evidence.fit.unit_ids)
    block = -(-n // _CELLS)
    sizes, starts = np.nan_to_num(peaks(evidence, term)).reshape(n, -1, n), np.arange(0, n, block)
    high, low = (
        most.reduceat(most.reduceat(most.reduce(sizes, 1), starts, 0), starts, 1)
        for most in (np.maximum, np.minimum)
    )
    values = np.where(high > -low, high, low)
    limit = np.quantile(np.abs(values), 0.999 if n > 50 else 1) or 1
    label = effect_label(evidence)
    return {"name": term.name, "values": values, "block": block, "limit": limit, "label": label}
