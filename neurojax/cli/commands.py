"""What `info`, `fit` and `report` do. Their docstrings are shown by `--help`."""

import argparse
import shlex
import time
from collections import Counter
from typing import Any

import numpy as np

from neurojax.cli import console, default_model, outputs, reading
from neurojax.cli.model_file import read_model
from neurojax.cli.wording import for_the_shell
from neurojax.data.recording import Recording
from neurojax.fitting import fit as fitting
from neurojax.fitting.result import Fit
from neurojax.fitting.storage.loading import load
from neurojax.messages import counted, warn
from neurojax.model.glm import GLM
from neurojax.report import overview
from neurojax.report.evidence import Evidence, unseen
from neurojax.report.page import write_report
from neurojax.table import Table

_NOTES = "command_line"  # the key in `fit.notes`


def info(options: argparse.Namespace) -> None:
    """Describe a recording, as "neurojax fit" would read it; or a saved fit."""
    if not reading.is_fit(options.file):
        rec = reading.recording(options)
        total = "spikes" if rec.store.most < np.inf else "sum"
        console.result(
            f"{for_the_shell(repr(rec))}\n\n{Table(rec.units | {total: rec.spike_counts})}"
        )
        return
    saved = load(options.file)
    if source := saved.notes.get(_NOTES, {}).get("file"):
        console.result(f"Fitted to {source}")
    console.result(for_the_shell(saved.summary()))
    console.result(f"\n{_headlines(Evidence(saved, unseen(saved.recording)))}")


def fit(options: argparse.Namespace) -> None:
    """Fit a model to every neuron of a recording, and score it on held-out data. The fit and a
    table of the neurons are written."""
    if reading.is_fit(options.file):
        raise ValueError(f"{options.file} is a saved fit. Give a recording.")
    if options.model and (others := default_model.given(options)):
        raise ValueError(f"--model gives the whole model, so leave out {others[0]}.")
    path = outputs.named_after(options.file, reading.FIT_SUFFIX, options.output)
    table = outputs.named_after(path, outputs.TABLE_SUFFIX, options.table, path.parent)
    inputs = [options.file, options.model, *reading.tables(options)]
    outputs.check([path, table], inputs, options.force)
    model = options.model and read_model(options.model)

    console.progress(f"Reading {options.file}")
    rec = reading.recording(options)
    if rec.exact is None and options.dt is None:
        raise ValueError(f"{options.file} holds counts in bins. Give their width with --dt.")
    console.progress(for_the_shell(repr(rec)))
    result = _fitted(model or default_model.default_model(options, rec), rec, options)
    outputs.save(result, path, options.force)
    console.progress(f"Wrote {path}")

    evidence = Evidence(result, unseen(result.recording))
    outputs.check([table], inputs, options.force)
    evidence.table().write(table)
    console.progress(f"Wrote {table}")
    console.result(_headlines(evidence))
    console.progress(f"Next: {shlex.join(['neurojax', 'report', str(path), str(options.file)])}")


def _fitted(model: GLM, rec: Recording, options: argparse.Namespace) -> Fit:
    if options.signals and not any(hasattr(term, "signal") or term.by for term in model.terms):
        warn("No term uses the signals. Add one with --filter or --tuning, or in --model.")
    train = rec
    if options.held_out:
        train, test = _split(rec, options.held_out, options.split_by)
        model.bind(test, model.freeze(train))  # what cannot be scored is refused before the fit
    names = " + ".join(term.name for term in model.terms) or "a constant"
    console.progress(f"Fitting {names} to {counted(rec.n_neurons, 'neuron')}")
    started = time.perf_counter()
    result = fitting.fit(
        model,
        train,
        memory=options.memory,
        max_passes=options.max_passes,
        checkpoint=options.checkpoint,
        progress=False if options.quiet else None,
    )
    console.progress(f"Fitted in {time.perf_counter() - started:.1f} s")
    result.notes[_NOTES] = {
        "file": options.file.resolve().name,
        "read": reading.given(options),
        "least_spikes": options.least_spikes,
        "held_out": options.held_out,
    }
    return result


def _split(rec: Recording, share: float, by: Any) -> tuple[Recording, Recording]:
    """By default between epochs, but not if a few long ones would change the share much."""
    shares = 1 - rec.bins.edges[1:-1] / rec.n_bins
    near = np.abs(shares - share) <= min(share, 1 - share) / 2
    return rec.split(1 - share, by or ("trial" if near.any() else "time"))


def _headlines(evidence: Evidence) -> str:
    return "; ".join(map(" ".join, overview.headlines(evidence)))


def report(options: argparse.Namespace) -> None:
    """Write one self-contained HTML page: the population at a glance, which neurons fit badly and
    why, and each neuron's plots. A fit holds its own data, so FILE may be left out."""
    if options.fit.exists() and not reading.is_fit(options.fit):
        raise ValueError(f"{options.fit} is not a saved fit. The order is: report FIT FILE.")
    path = outputs.named_after(options.fit, outputs.PAGE_SUFFIX, options.output)
    outputs.check([path], [options.fit, options.file], options.force)
    console.progress(f"Reading {options.fit}")
    saved = load(options.fit)
    notes = saved.notes.get(_NOTES, {})
    typed = notes.get("read", {}) | reading.given(options)
    if options.file and (how := reading.difference(saved.recording, options.file, typed)):
        source = f" ({notes['file']})" if notes else ""
        raise ValueError(
            f"{options.file} is not the recording that {options.fit} was fitted to{source}. {how} "
            "Name that one, or leave it out."
        )
    console.progress(f"Checking {counted(len(saved.unit_ids), 'neuron')}")
    title = options.title or notes.get("file") or options.fit.stem
    table = write_report(saved, unseen(saved.recording), path, title=title)
    console.progress(f"Wrote {path}")
    tally = Counter(table["verdict"].tolist()).most_common()
    console.result("; ".join(f"{n} {verdict}" for verdict, n in tally))
