"""Equinox modules that are quick on the host, where their checks were half of a small fit."""

from typing import Any, TypeVar

import equinox as eqx

Some = TypeVar("Some", bound=eqx.Module)


class Module(eqx.Module):
    """With Python's own attribute look-up, so its bound methods are no pytrees."""

    __getattribute__ = object.__getattribute__  # type: ignore[assignment]


def changed(module: Some, **fields: Any) -> Some:
    """A copy with other values in some fields. No constructor is run, so nothing is checked."""
    other = object.__new__(type(module))  # Equinox would hold on to a `copy.copy` for ever
    vars(other).update(vars(module), **fields)
    return other
