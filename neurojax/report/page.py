"""`write_report`: the data, the style and the script, put into one file."""

import base64
import hashlib
import json
import warnings
from importlib import resources
from string import Template
from typing import Any

import numpy as np

from neurojax.data.recording import Recording
from neurojax.files import PathLike, replacing
from neurojax.fitting.result import Fit
from neurojax.messages import NeurojaxWarning
from neurojax.report import overview
from neurojax.report.checks import check_panels
from neurojax.report.evidence import Evidence, unseen
from neurojax.report.findings import findings, verdicts
from neurojax.report.panels import as_json
from neurojax.report.terms import term_panels
from neurojax.table import Table

_SCRIPTS = ("elements.js", "charts.js", "panels.js", "neurons.js", "population.js", "start.js")


def write_report(fit: Fit, rec: Recording | None, path: PathLike, *, title: str = "") -> Table:
    """Write one HTML page: the population, which neurons fit badly and why, and each one's plots.

    Args:
        rec: Held-out data to judge the fit on; any part that it was trained on is left out. With
            None, or with nothing left, it is judged on its training data.
        path: A file that is there is replaced.
        title: Such as the session's name.

    Returns:
        The page's table of neurons, with each one's `verdict` and `findings`.
    """
    if not isinstance(fit, Fit):
        raise TypeError(f"Pass a result of nj.fit first; got {type(fit).__name__}.")
    with replacing(path) as file:  # first, so that a wrong path is known at once
        fit.bind(rec)
        evidence = Evidence(fit, rec and unseen(fit.recording, rec))
        with warnings.catch_warnings(action="ignore", category=NeurojaxWarning):  # said just now
            table, data = _contents(evidence)
        file.write(_html(data | {"title": title or "Fitted population"}).encode())
    return table


def _contents(evidence: Evidence) -> tuple[Table, dict[str, Any]]:
    found, n, tests = findings(evidence), len(evidence.fit.unit_ids), {}
    if evidence.counts:
        tests = {"ks": evidence.rescaling.ks, "ks_p_value": evidence.rescaling.p_value}
    titles = np.array(["; ".join(f.title for f in found if f.which[i]) for i in range(n)])
    table = evidence.table(**tests, verdict=verdicts(found, n), findings=titles)
    return table, {
        **overview.description(evidence),
        "headlines": overview.headlines(evidence),
        "remarks": overview.remarks(evidence),
        "matrices": overview.coupling_matrices(evidence),
        "metadata": list(table)[1 : list(table).index("status")],
        "columns": {str(name): _cells(values) for name, values in table.items()}
        | {"unit": list(map(str, evidence.fit.unit_ids))},
        "findings": [
            {"verdict": f.verdict, "title": f.title, "meaning": f.meaning}
            | {"details": {n: f.detail(n) for n in f.neurons}, "neurons": f.neurons}
            for f in found
        ],
        "panels": term_panels(evidence) + check_panels(evidence),
    }


def _cells(values: np.ndarray) -> list[Any]:
    """Numbers, or else text."""
    if values.dtype.kind in "iuf" and values.ndim == 1:
        return np.where(np.isfinite(values), values, None).tolist()  # type: ignore[call-overload]
    return list(map(str, values))


def _html(data: dict[str, Any]) -> str:
    """All text reaches the page as JSON, and the script sets it as text, so none is ever markup."""

    def asset(name: str) -> str:
        return (resources.files(__package__) / "assets" / name).read_text("utf-8")

    def digest(text: str) -> str:
        return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()

    style, script = asset("report.css"), "\n".join(map(asset, _SCRIPTS))
    return Template(asset("report.html")).substitute(
        data=json.dumps(data, default=as_json, allow_nan=False).replace("<", "\\u003c"),
        style=style,
        script=script,
        style_hash=digest(style),
        script_hash=digest(script),
    )
