"""The `Code` that a fit, or a tuning function, stands for."""

from typing import Any

from neurojax.coding.code import Code


def code_of(model: Any, signal: Any = None, window: float | None = None) -> Code:
    """From a `Fit` and the name of a signal, a tuning function, or a `Code`."""
    code = model if isinstance(model, Code) else Code(model)
    return code if window is None else code.over(window)
