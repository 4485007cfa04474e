"""What the command line prints. Results go to stdout, and all else to stderr."""

import contextlib
import re
import sys
import warnings
from typing import Any

from neurojax.cli.wording import for_the_shell
from neurojax.messages import NeurojaxWarning

_quiet = False
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # in a unit's name, they would be obeyed


def start(quiet: bool) -> None:
    """Show each warning once, as a plain line. Call it within `warnings.catch_warnings`."""
    global _quiet
    _quiet, seen = quiet, set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            _aside(f"warning: {for_the_shell(str(message))}")

    warnings.simplefilter("always", NeurojaxWarning)
    warnings.showwarning = show


def result(text: object) -> None:
    print(_printable(str(text), sys.stdout))


def progress(text: str) -> None:
    if not _quiet:
        _aside(text)


def fail(error: Exception) -> None:
    _aside(f"neurojax: error: {explained(error)}")


def explained(error: Exception) -> str:
    """An error in words for someone who has no Python in front of them."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: " * bool(error.filename) + f"{error.strerror}."
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
        return f"Out of memory. Try a smaller --memory, a larger --dt or fewer units. {error}"
    if isinstance(error, ValueError | OSError | ImportError):
        return for_the_shell(str(error))
    return f"{type(error).__name__}: {error}. To see where, run it again with --traceback."


def _aside(text: str) -> None:
    with contextlib.suppress(OSError):  # no work is lost for want of a listener
        print(_printable(text, sys.stderr), file=sys.stderr, flush=True)


def _printable(text: str, stream: Any) -> str:
    encoding = stream.encoding or "utf-8"
    return _CONTROL.sub("?", text).encode(encoding, "backslashreplace").decode(encoding)
