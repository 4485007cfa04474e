"""Values as JSON and arrays, and back. Only the classes that are listed here are ever made."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from neurojax.data.binning import Bins
from neurojax.data.points import Points
from neurojax.data.recording import Recording
from neurojax.data.responses import Coverage, DenseResponses
from neurojax.data.signals import Track
from neurojax.fitting.solver.identification import Identification
from neurojax.fitting.solver.solve import Solution
from neurojax.fitting.solver.start import Yardsticks
from neurojax.fitting.solver.survey import Totals
from neurojax.fitting.storage.archive import Arrays
from neurojax.fitting.storage.supplied import Supplied, code_in
from neurojax.model.bases import Basis
from neurojax.model.families import Family
from neurojax.model.features import Feature, FrozenTerm
from neurojax.model.glm import GLM
from neurojax.model.layout import Layout
from neurojax.model.modules import LearnedLink, Skeleton
from neurojax.model.penalties import FrozenPenalty, Penalty
from neurojax.model.sources import Source
from neurojax.model.streaming import Standardization
from neurojax.model.terms import Term
from neurojax.table import labels

_OPEN = (Basis, Term, Family, Penalty, Feature)  # these have subclasses, and users may add theirs
_DATA = (Recording, Bins, Points, DenseResponses, Coverage, Track)
_MODEL = (GLM, Layout, FrozenTerm, FrozenPenalty, Source)
_SOLUTION = (Solution, Totals, Identification, Standardization, Yardsticks)


def stored_classes() -> dict[str, type]:
    """By name. Their names and fields are the format: to change one, add a migration."""
    ours = (cls for cls in _family_tree(*_OPEN) if cls.__module__.startswith("neurojax."))
    return {cls.__name__: cls for cls in (*ours, *_DATA, *_MODEL, *_SOLUTION)}


def stored_fields(cls: Any) -> list[str]:
    """All but the private ones of our own classes, which are caches."""
    if issubclass(cls, tuple):
        return list(cls._fields)  # type: ignore[attr-defined]
    return [f.name for f in dataclasses.fields(cls) if cls not in _DATA or f.name[0] != "_"]


def _family_tree(*roots: type) -> Iterator[type]:
    for root in roots:
        yield root
        yield from _family_tree(*root.__subclasses__())


class Encoder:
    """Gives JSON for a value, and gathers its `arrays`, and the names of the `code` it needs.

    A list or a plain value stands for itself. Anything else is `{kind: content}`.
    """

    def __init__(self, model: GLM, layout: Layout) -> None:
        self.arrays: Arrays = {}
        self.code: dict[str, None] = {}
        self._classes, self._code = stored_classes(), code_in(model)
        self._skeletons = {
            id(term.feature.skeleton): term.name  # type: ignore[attr-defined]
            for term in layout.terms
            if term.is_module
        }

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and np.isfinite(value)):
            return value
        if kind is list:
            return list(map(self, value))
        if kind is tuple:
            return {"tuple": list(map(self, value))}
        if kind is range:
            return {"range": [value.start, value.stop]}
        if kind is float:
            return {"float": str(value)}
        if kind is bytes:
            return {"bytes": value.hex()}
        if isinstance(value, dict):
            return {"dict": [list(map(self, pair)) for pair in value.items()]}
        if isinstance(value, np.bool | np.integer | np.float32 | np.float64 | np.str_):
            return {"scalar": [value.dtype.str, self(value.item())]}
        if isinstance(value, Skeleton):
            return {"skeleton": [self._needs(self._skeletons[id(value)]), _shapes(value)]}
        if isinstance(value, LearnedLink):
            return {"learned link": [self(value.skeleton), self(value.initial)]}
        if isinstance(value, Family) and (name := value.link_name):
            value = value.with_link(name)
        if self._classes.get(kind.__name__) is kind:
            return {"object": [kind.__name__, self._fields(value)]}
        if isinstance(value, _OPEN):
            return {"your object": [self._needs(kind.__name__), self._fields(value)]}
        if hasattr(value, "__array__") and not callable(value):
            return self._array(np.asarray(value))
        return self._yours(value)

    def _fields(self, value: Any) -> dict[str, Any]:
        return {name: self(getattr(value, name)) for name in stored_fields(type(value))}

    def _array(self, array: np.ndarray) -> Any:
        if array.dtype.kind in "OT":
            return {"entries": [list(array.shape), list(map(self._entry, array.flat))]}
        self.arrays[name := str(len(self.arrays))] = array
        return {"array": name}

    def _entry(self, entry: Any) -> Any:
        """One of a column of metadata. A date, or any other object, is kept as its text."""
        try:
            return self(entry)
        except TypeError:
            return str(entry)

    def _yours(self, value: Any) -> Any:
        """A module or a function, which is supplied again."""
        name = next((name for name, code in reversed(self._code.items()) if code is value), None)
        if name is None:
            raise TypeError(
                f"A saved fit cannot hold {value!r:.60}, which is a {type(value).__name__}. Use "
                "text, numbers or tuples of them, for unit ids and notes."
            )
        if name not in self._skeletons.values():
            return {"function": self._needs(name)}
        skeleton, weights = Skeleton.of(value)
        return {"module": [self._needs(name), _shapes(skeleton), self(weights)]}

    def _needs(self, name: str) -> str:
        self.code[name] = None
        return name


def _shapes(skeleton: Skeleton) -> list[list[int]]:
    return [list(shape) for shape in skeleton.shapes if shape is not None]


class Decoder:
    """The inverse of `Encoder`."""

    def __init__(self, arrays: Arrays, supplied: Supplied) -> None:
        self._arrays, self._supplied, self._classes = arrays, supplied, stored_classes()

    def __call__(self, node: Any) -> Any:
        if isinstance(node, list):
            return list(map(self, node))
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        match kind, content:
            case "tuple", items:
                return tuple(map(self, items))
            case "range", ends:
                return range(*ends)
            case "float", text:
                return float(text)
            case "bytes", digits:
                return bytes.fromhex(digits)
            case "dict", pairs:
                return dict(map(self, pairs))
            case "scalar", [dtype, value]:
                return np.dtype(dtype).type(self(value))
            case "array", name:
                return self._arrays[name]
            case "entries", [shape, entries]:
                return labels(map(self, entries)).reshape(shape)
            case "object", [name, fields]:
                return self._object(self._classes[name], fields)
            case "your object", [name, fields]:
                return self._object(self._supplied.subclass(name, _OPEN, list(fields)), fields)
            case "function", name:
                return self._supplied.function(name)
            case "skeleton", [name, shapes]:
                return self._supplied.skeleton(name, shapes)
            case "module", [name, shapes, weights]:
                return self._supplied.skeleton(name, shapes).module(self(weights))
            case "learned link", [skeleton, weights]:
                return LearnedLink(self(skeleton).module(self(weights)))
        raise ValueError(f"{kind!r} is no kind of value.")

    def _object(self, cls: Any, fields: dict[str, Any]) -> Any:
        values = {name: self(fields[name]) for name in stored_fields(cls)}
        if cls in _DATA + _SOLUTION:
            return cls(**values)
        module = object.__new__(cls)  # as a pytree is unflattened, since constructors differ
        for name, value in values.items():
            object.__setattr__(module, name, value)
        return module
