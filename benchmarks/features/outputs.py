"""Plots, the report and the command line. A plot's time includes drawing it."""

import contextlib
import io
from functools import cache

from matplotlib.figure import Figure

import neurojax as nj
from benchmarks.features.job import Job
from benchmarks.features.population import DT
from benchmarks.features.summaries import aligned, halves
from neurojax import describe, plot
from neurojax.cli.main import main


def drawing(function, inputs, **options):
    """`inputs` gives the arguments, once for each population."""
    inputs = cache(inputs)

    def job(p):
        figure = Figure()
        function(*inputs(p), ax=figure.add_subplot(), **options)
        figure.savefig(io.BytesIO(), format="raw")

    return Job(job)


def command(*words):
    with contextlib.redirect_stdout(io.StringIO()):
        if main([*map(str, words), "--quiet", *["--no-cache"] * (words[0] != "info")]):
            raise RuntimeError(f"neurojax {words[0]} failed.")


def fit(p):
    narrow = ["--no-coupling"] * ("coupling" not in p.fit.params)
    command("fit", p.table, "--dt", DT, "-o", p.folder / "command.fit", "--force", *narrow)
    return p.folder / "command.fit"


fitted = cache(fit)
rescaled = cache(lambda p: (nj.time_rescaling(p.fit),))
coupling = drawing(plot.coupling, lambda p: (p.fit,)).ours

JOBS = {
    "neurojax info": Job(lambda p: command("info", p.table)),
    "neurojax fit": Job(fit),
    "neurojax report": Job(
        lambda p: command("report", fitted(p), p.table, "-o", p.folder / "page.html", "--force")
    ),
    "write_report": Job(lambda p: nj.write_report(p.fresh(), None, p.folder / "page.html")),
    "plot.raster": drawing(plot.raster, lambda p: (p.rec,)),
    "plot.psth": drawing(plot.psth, lambda p: (describe.psth(aligned(p), 0.01),)),
    "plot.correlogram": drawing(plot.correlogram, lambda p: (describe.autocorrelogram(p.rec), 0)),
    "plot.filter": drawing(plot.filter, lambda p: (p.fit, "history", 0)),
    "plot.tuning_curve": drawing(plot.tuning_curve, lambda p: (describe.tuning_curve(p.rec, "s"),)),
    "plot.place_field": drawing(plot.place_field, lambda p: (p.tuned, "x", 0)),
    "plot.coupling": Job(lambda p: "coupling" in p.fit.params and coupling(p)),
    "plot.aic": drawing(
        plot.aic, lambda p: (nj.sweep(nj.GLM(nj.History(nj.bases.Lags(2))), p.rec),)
    ),
    "plot.intervals": drawing(plot.intervals, lambda p: (p.rec, 0)),
    "plot.ks": drawing(plot.ks, rescaled),
    "plot.autocorrelation": drawing(plot.autocorrelation, rescaled, unit=0),
    "plot.posterior": drawing(
        plot.posterior, lambda p: (nj.decode.bayes(p.tuned, p.test, grid=20, window=0.1),)
    ),
    "plot.roc": drawing(plot.roc, lambda p: (nj.detection.roc_curve(*halves(p)),)),
}
