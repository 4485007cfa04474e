"""The heavy libraries that only some features need."""

import importlib
from typing import Any


def optional(module: str, extra: str) -> Any:
    """A module from one of the package's extras, imported now."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, which is not installed. In neurojax's folder, run: "
            f'pip install ".[{extra}]"',
            name=error.name,
        ) from None
