"""The commands and their options."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from neurojax.cli import commands, default_model
from neurojax.cli.demo import demo
from neurojax.cli.reading import DT
from neurojax.version import __version__

_FILE = "an NWB file, a Kilosort or Phy folder, a table or list of spikes, .npy, .npz or .mat"
_EXAMPLES = """examples:
  neurojax info kilosort4
  neurojax fit kilosort4 --quality good      writes kilosort4.fit and kilosort4.neurons.csv
  neurojax report kilosort4.fit kilosort4    writes kilosort4.html

"neurojax COMMAND --help" lists a command's options."""


def parser() -> argparse.ArgumentParser:
    """The result of parsing has the command's function as `run`."""
    top = argparse.ArgumentParser(
        prog="neurojax",
        description="Fit generalized linear models to every neuron of a recording, and check them.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action="version", version=f"neurojax {__version__}")
    subparsers = top.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: Any, usage: str, summary: str, *groups: Any) -> None:
        made = subparsers.add_parser(
            name,
            help=summary,
            description=run.__doc__,
            prog=f"neurojax {name}",
            usage=f"%(prog)s {usage}[options]",
            allow_abbrev=False,
        )
        made.set_defaults(run=run, cache=False)
        for add in groups:
            add(made)
        made.add_argument("-q", "--quiet", action="store_true", help="show no progress")
        made.add_argument("--traceback", action="store_true", help="show where an error arose")

    reading = _selection, _format
    command("info", commands.info, "FILE ", "describe a recording or a saved fit", _info, *reading)
    summary = "fit every neuron, and score it on held-out data"
    command("fit", commands.fit, "FILE ", summary, _fit, _model, *reading, _cache)
    summary = "write one HTML page about a fit"
    command("report", commands.report, "FIT [FILE] ", summary, _report, _format, _cache)
    command("demo", _run_demo, "", "simulate a coupled population and fit it", _demo)
    return top


def _run_demo(options: argparse.Namespace) -> None:
    """Simulate a coupled population, fit it, and compare the fit with the truth."""
    demo(options.seed)


def _number(kind: type, sound: Callable[[float], bool], what: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if sound(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"it must be {what}; got {text!r}")

    return parse


_POSITIVE = _number(float, lambda x: 0 < x < math.inf, "a positive number")
_SECONDS: dict[str, Any] = {"type": _POSITIVE, "metavar": "SECONDS"}
_WHOLE: dict[str, Any] = {"type": _number(int, lambda n: n >= 0, "a whole number"), "metavar": "N"}
_UNITS = ["s", "ms", "us"]


def _info(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", metavar="FILE", type=Path, help=f"a saved fit, {_FILE}")


def _demo(command: argparse.ArgumentParser) -> None:
    command.add_argument("--seed", default=0, help="of the simulation", **_WHOLE)


def _outputs(command: argparse.ArgumentParser, what: str) -> None:
    add = command.add_argument
    add("-o", "--output", type=Path, metavar="PATH", help=f"{what}, in the working folder)")
    add("-f", "--force", action="store_true", help="overwrite earlier results")


def _report(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("fit", metavar="FIT", type=Path, help='from "neurojax fit", or from fit.save in Python')
    add("file", metavar="FILE", type=Path, nargs="?", help="its recording; any other is refused")
    _outputs(command, "the page (default: FIT's name with .html")
    add("--title", default="", help="of the page (default: the recording's name)")


def _fit(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("file", metavar="FILE", type=Path, help=_FILE)
    _outputs(command, "the fit (default: FILE's name with .fit")
    add("--table", type=Path, metavar="PATH", help="of neurons, .csv or .tsv (default: beside it)")
    add = command.add_argument_group("fitting").add_argument
    add(
        "--held-out",
        type=_number(float, lambda x: 0 <= x < 1, "from 0 to under 1, such as 0.2"),
        default=0.2,
        metavar="SHARE",
        help="the last part of the recording, kept for scoring (default: 0.2; 0 for none)",
    )
    where = "where to cut (default: between epochs, if that holds out about the share asked for)"
    add("--split-by", choices=["time", "trial"], help=where)
    add("--memory", metavar="SIZE", help="the working memory, such as 2GB")
    add("--max-passes", help="the most passes over the data for a neuron", **_WHOLE)
    add("--checkpoint", metavar="PATH", help="keep the solver's state here, and resume from it")


def _model(command: argparse.ArgumentParser) -> None:
    about = "The default has each neuron's own history, and coupling from every other neuron."
    add = command.add_argument_group("the model", about).add_argument
    add("--model", type=Path, metavar="TOML", help="any model, in place of this group's options")
    add(
        "--family",
        metavar="NAME",
        help="Poisson (the default), Bernoulli, NegativeBinomial, Gaussian, or a law of intervals: "
        "gamma, inverse_gaussian or lognormal",
    )
    add("--link", metavar="NAME", help="such as exp (default: softplus for counts with no bound)")
    add("--no-history", action="store_true", help="leave out each neuron's own past")
    add("--no-coupling", action="store_true", help="leave out the other neurons' past")
    add("--filter", action="append", metavar="SIGNAL", help="add a filter on a signal; repeatable")
    add("--tuning", action="append", metavar="SIGNAL", help="add a tuning curve; X,Y for a field")
    for name, (_, span) in default_model.FILTERS.items():
        add(f"--{name}-span", help=f"how far back it reaches (default: {span})", **_SECONDS)


def _selection(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("what to take from FILE").add_argument
    add("--dt", help=f"the width of a bin (default: {DT})", **_SECONDS)
    add("--quality", metavar="LABELS", help="keep these units: good; good,mua; or COLUMN=LABELS")
    add("--least-spikes", help="leave out the units that have fewer", **_WHOLE)
    spans = "START:STOP,... in seconds; a table of starts and stops; or its name in FILE"
    add("--epochs", metavar="SPANS", help=f"the time to use: {spans}")
    add("--trials", metavar="SPANS", help="the same for trials, whose other columns are signals")
    add(
        "--signals",
        action="append",
        metavar="[NAME=]TABLE",
        help="a table with a column of times, or a signal's name in FILE; repeatable",
    )
    add("--signals-unit", choices=_UNITS, help="of the times in tables of signals")
    add("--trials-unit", choices=_UNITS, help="of the times in tables of trials and epochs")


def _format(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("how to read FILE, where it does not say").add_argument
    add("--unit", choices=_UNITS, help="of the spike times (default: s)")
    add("--sample-rate", type=_POSITIVE, metavar="HZ", help="if they are sample numbers")
    add("--columns", metavar="unit=A,time=B", help="a table's columns, by name or from 0")
    add("--variable", metavar="NAMES", help="which of a .mat or .npz file's hold the spikes")
    add("--axes", metavar="NAMES", help="of an array of counts, such as unit,time")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or ,")
    add("--encoding", metavar="NAME", help="of text files (default: utf-8)")


def _cache(command: argparse.ArgumentParser) -> None:
    about = "keep no compiled programs in your cache folder"
    command.add_argument("--no-cache", dest="cache", action="store_false", default=True, help=about)
