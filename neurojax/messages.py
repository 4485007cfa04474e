"""How neurojax words and raises its warnings."""

import inspect
import warnings
from collections.abc import Iterable
from pathlib import Path

_PACKAGE = str(Path(__file__).parent)


class NeurojaxWarning(UserWarning):
    """Something about the data or the fit that the user should know."""


def warn(message: str) -> None:
    """Warn at the line of the user's code that called into the package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, NeurojaxWarning, stacklevel=level)


def counted(n: int, noun: str) -> str:
    """As in "1 unit" and "2 units"."""
    return f"{n} {noun}" + ("" if n == 1 else "s")


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def aligned(rows: list) -> list[str]:
    """A line for each row, with the cells in columns."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, map(str, row), widths)).rstrip() for row in rows]
