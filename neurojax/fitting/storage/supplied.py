"""The user's own code in a model. A file never holds it, so it is supplied again at loading."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp

from neurojax.core.links import Link
from neurojax.messages import listing
from neurojax.model.glm import GLM
from neurojax.model.modules import LearnedLink, Skeleton
from neurojax.model.terms import Custom


class WrongCode(Exception):
    """What was supplied is not what the fit was made with."""


def code_in(model: GLM) -> dict[str, Any]:
    """Each `Custom` module by its term's name, the `"link"`, and each class by its own name."""
    link = model.family.link
    if isinstance(link, LearnedLink):
        link = link.skeleton.module(jnp.asarray(link.initial))
    modules = {term.name: term.module for term in model.terms if isinstance(term, Custom)}
    return dict(_parts(model, "")) | modules | {"link": link}


def _parts(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The classes in a model, and the functions in their fields, as `"Class.field"`."""
    if isinstance(value, eqx.Module):
        yield (kind := type(value).__name__), type(value)
        for field in dataclasses.fields(value):
            yield from _parts(getattr(value, field.name), f"{kind}.{field.name}")
    elif isinstance(value, tuple):
        for part in value:
            yield from _parts(part, name)
    elif callable(value) and not name.endswith(".link"):
        yield name, value


class Supplied:
    """The `code=` of `load`, checked against what the file says of it."""

    def __init__(self, code: GLM | Mapping[str, Any] | None, needed: list[str]) -> None:
        self._code = code_in(code) if isinstance(code, GLM) else code or {}
        if not isinstance(self._code, Mapping):
            raise WrongCode(f"code must be the model, or a dict by name; got {type(code).__name__}")
        if missing := [name for name in needed if name not in self._code]:
            example = ", ".join(f"{name!r}: ..." for name in needed)
            raise WrongCode(
                f"it was fitted with your own code for {listing(map(repr, missing))}, which a file "
                f"never holds. Load it with nj.load(path, code=model), or code={{{example}}}"
            )

    def function(self, name: str) -> Any:
        """A link, or a field of a subclass."""
        if not (callable(code := self._code[name]) or isinstance(code, Link)):
            raise WrongCode(f"code[{name!r}] must be the function that was fitted; got {code!r}")
        return code

    def subclass(self, name: str, kinds: tuple[type, ...], fields: list[str]) -> type:
        """A basis, term, family, penalty or feature."""
        cls: Any = self._code[name]
        sound = isinstance(cls, type) and issubclass(cls, kinds)
        if not sound or {field.name for field in dataclasses.fields(cls)} != set(fields):
            raise WrongCode(f"code[{name!r}] must be a class with the fields {listing(fields)}")
        return cls

    def skeleton(self, name: str, shapes: list[list[int]]) -> Skeleton:
        """That of a module, whose arrays may have a leading axis of neurons, or lack it."""
        wanted = list(map(tuple, shapes))
        cure = f"code[{name!r}] must be a module whose arrays have the shapes {listing(wanted)}"
        try:
            skeleton = Skeleton.of(self._code[name])[0]
        except ValueError:
            raise WrongCode(cure) from None
        given = [shape for shape in skeleton.shapes if shape is not None]
        if wanted not in (given, [s[1:] for s in given]) and [s[1:] for s in wanted] != given:
            raise WrongCode(f"{cure}; this one's have {listing(given)}")
        each = iter(wanted)
        return dataclasses.replace(
            skeleton, shapes=tuple(None if s is None else next(each) for s in skeleton.shapes)
        )
