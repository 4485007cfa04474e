"""A file that a long fit keeps its state in, and that knows which data and model it is for."""

import hashlib
import re
import time
import zipfile
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from neurojax.data.recording import Recording
from neurojax.data.responses import SparseResponses
from neurojax.files import replacing
from neurojax.model.glm import GLM
from neurojax.model.problem import Problem

_FORMAT = 2
_SECONDS = 5.0  # the least time between writes
_SLOWDOWN = 20  # the same, in lengths of a write


def digest(*parts: Any) -> str:
    """Of arrays, and of the text of anything else, less its addresses in memory."""
    total = hashlib.sha256()
    for part in parts:
        array = isinstance(part, np.ndarray | jax.Array)
        total.update(re.sub(r"0x\w+", "", repr(part.shape if array else part)).encode())
        total.update(np.ascontiguousarray(part).data if array else b"")
    return total.hexdigest()


def identity(model: GLM, rec: Recording, problem: Problem, wanted: Any) -> dict[str, str]:
    """Digests of what decides a fit's answer, by the words for it."""
    store, coverage = rec.store, rec.coverage
    data: list[Any] = (
        [store.bins, store.neurons] if isinstance(store, SparseResponses) else [store.values]
    )
    data += [coverage.starts, coverage.observed] if coverage else []
    data += [rec.points.times] if problem.segments else []
    for name in sorted({name for source in problem.design.sources for name in source.names}):
        track = rec.track(name)
        data += [track.values, track.times, track.levels, track.kind, track.period, track.max_gap]
    leaves, structure = jax.tree.flatten((model.terms, model.intercept, model.drop_edges))
    family = model.family.with_link(model.family.link_name or "yours")
    text = [structure, jax.tree.structure(family), problem.layout.initial()]
    text += [np.asarray(leaf, float) if eqx.is_array(leaf) else leaf for leaf in leaves]
    if not model.family.link_name:  # one function's text is like another's
        link = jax.make_jaxpr(model.family.nonlinearity.mean)(np.float32(1))
        text += [str(link), *link.consts]
    return {
        "data": digest(rec.unit_ids, rec.dt, rec.span, rec.bins.edges, *data),
        "model": digest(*text, *jax.tree.leaves(family)),
        "targets": digest(wanted),
    }


class Checkpoint:
    """`saved` is what the file held at the start: arrays by name, or nothing."""

    def __init__(self, path: Any, identity: dict[str, str]) -> None:
        self._path, self._identity = Path(path), identity | {"format": str(_FORMAT)}
        self.saved = self._read() if self._path.exists() and self._path.stat().st_size else {}
        if not self.saved:
            self.write({})  # a path that cannot be written shows now, and not hours later
        self._next = time.monotonic() + _SECONDS

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    def write(self, arrays: dict[str, Any]) -> None:
        """Replace the file, whole or not at all."""
        started = time.monotonic()
        with replacing(self._path) as file:
            np.savez(file, allow_pickle=False, **arrays | self._identity)
        self._next = time.monotonic() + max(_SECONDS, _SLOWDOWN * (time.monotonic() - started))

    def _read(self) -> dict[str, np.ndarray]:
        cure = "Give checkpoint= another path, or delete that file to start afresh."
        try:
            with self._path.open("rb") as file:
                arrays = dict(np.lib.npyio.NpzFile(file))
            found = {name: str(arrays.pop(name)) for name in self._identity}
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError):
            raise ValueError(f"{self._path} is no checkpoint, or is damaged. {cure}") from None
        if found["format"] != str(_FORMAT):
            raise ValueError(f"{self._path} is from another version of neurojax. {cure}")
        for name, words in (
            ("data", "other data"),
            ("model", "another model"),
            ("targets", "other targets"),
        ):
            if found[name] != self._identity[name]:
                raise ValueError(f"{self._path} is the checkpoint of a fit to {words}. {cure}")
        return arrays
