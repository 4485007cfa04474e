"""Run a command, and turn whatever goes wrong into one message and an exit code."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence

from neurojax.cli import console
from neurojax.cli.arguments import parser
from neurojax.fitting.compilation import keep_compiled

FAILED, INTERRUPTED, PIPE_CLOSED = 1, 130, 141  # the last two are the shell's, for the signals


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit code. Wrong usage exits at once with 2, as `argparse` has it."""
    options = parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            console.start(options.quiet)
            _cache(options)
            options.run(options)
            sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush fails
        return PIPE_CLOSED
    except Exception as error:
        if options.traceback:
            raise
        console.fail(error)
        return FAILED
    return 0


def _cache(options: argparse.Namespace) -> None:
    if options.cache:
        try:
            keep_compiled()
        except OSError as error:  # such as a read-only home, on a cluster
            console.progress(f"Compiled programs will not be kept: {console.explained(error)}")
