"""A model from a TOML file. Each table has a `kind`, and that class's arguments as its keys."""

import contextlib
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from neurojax.cli import catalogue
from neurojax.model.bases import Basis, Product
from neurojax.model.families import Family
from neurojax.model.glm import GLM
from neurojax.model.penalties import Penalty
from neurojax.model.terms import Term, Terms


def read_model(path: Path) -> GLM:
    """Nothing in the file is run."""
    with _within(str(path)):
        document = tomllib.loads(path.expanduser().read_text("utf-8-sig"))
        if not isinstance(terms := document.get("terms", []), list):
            raise ValueError("Start each term with [[terms]], in double brackets.")
        if not document:
            raise ValueError("It is empty. Start each term with [[terms]].")
        made = []
        for number, term in enumerate(terms, 1):
            with _within(f"term {number}"):
                made.append(_build(Term, term))
        family = _build(Family, document.get("family", "Poisson"))
        return catalogue.make(GLM, document | {"terms": Terms(tuple(made)), "family": family})


def _build(base: type, table: Any) -> Any:
    """A bare name stands for a table with only its `kind`."""
    table = {"kind": table} if isinstance(table, str) else table
    if not isinstance(table, dict) or "kind" not in table:
        example = next(iter(catalogue.classes(base)))
        raise ValueError(f'A {base.__name__.lower()} needs a kind, as in {{ kind = "{example}" }}.')
    kind = catalogue.find(base, table["kind"])
    if "family" in table and base is Term:
        raise ValueError("family belongs to the model. Put it above the first [[terms]].")
    return catalogue.make(kind, {k: _value(k, v) for k, v in table.items() if k != "kind"})


def _value(key: str, value: Any) -> Any:
    if key == "basis" and isinstance(value, list) and value:
        return Product(*(_build(Basis, factor) for factor in value))
    if key == "basis":
        return _build(Basis, value)
    if key == "penalty" and value != "auto":
        return None if value == "none" else _build(Penalty, value)
    return tuple(value) if isinstance(value, list) else value


@contextlib.contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None
