"""The population at a glance: what was fitted, the headline numbers, and the coupling matrix."""

from typing import Any

import numpy as np

from neurojax.data.recording import Recording
from neurojax.fitting import reports
from neurojax.fitting.result import Fit
from neurojax.messages import counted
from neurojax.model.families import Renewal
from neurojax.plot.effects import coupling_matrix, furthest, scale_of
from neurojax.report.evidence import Evidence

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
    family = evidence.fit.model.family
    phrases = [
        f"{family.law} intervals"
        if isinstance(family, Renewal)
        else f"{type(family).__name__} GLM, {family.link_name or 'custom'} link",
        f"bins of {rec.dt * 1000:g} ms",
        f"fitted on {_duration(rec)}",
        f"{'nothing' if held_out is None else _duration(held_out)} held out",
    ]
    return {"subtitle": " · ".join(phrases), "terms": str(reports.terms(evidence.fit))}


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
    for part, rec in {"training": fit.recording, "held-out": evidence.held_out}.items():
        if rec is not None and (lost := rec.n_bins - fit.bind(rec).scored.sum()):
            lines.append(
                f"{lost:,} of the {rec.n_bins:,} {part} bins are left out, with their spikes: a "
                "signal is missing there or within a filter's reach, or the model drops edges."
            )
    lines += [line for line in reports.findings(fit) if "collinear" in line]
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
    return [_matrix(evidence.fit, term.name) for term in terms]


def _matrix(fit: Fit, name: str) -> dict[str, Any]:
    """In a large population, a cell shows the largest of a block of pairs."""
    n = len(fit.unit_ids)
    block = -(-n // _CELLS)
    sizes = np.pad(np.nan_to_num(coupling_matrix(fit, name)), (0, -n % block))
    values = furthest(sizes.reshape(-1, block, len(sizes) // block, block), (1, 3))
    limit = np.quantile(np.abs(values), 0.999 if n > 50 else 1) or 1
    return {"name": name, "values": values, "block": block, "limit": limit, "label": scale_of(fit)}
