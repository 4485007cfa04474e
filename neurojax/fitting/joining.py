"""One fit from several, each of some of the neurons."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from neurojax.fitting.checkpoint import identity
from neurojax.fitting.reports import some_units
from neurojax.fitting.result import Fit
from neurojax.fitting.solver.solve import Solution

_BY_NEURON = ("weights", "status", "passes", "strengths")


class Share(NamedTuple):
    """A solution's rows for the neurons that it fitted."""

    neurons: Int[np.ndarray, " fitted"]
    rows: dict[str, np.ndarray]
    extra: dict[str, np.ndarray]
    position: np.ndarray  # in the user's units, since the solver's may differ between fits
    receding: dict[int, np.ndarray]

    @classmethod
    def of(cls, solution: Solution) -> "Share":
        which = np.flatnonzero(solution.status != "skipped")
        rows = {name: getattr(solution, name)[which] for name in _BY_NEURON}
        extra = {name: values[which] for name, values in solution.extra.items()}
        position = solution.units.to_user(solution.position[which])
        return cls(which, rows, extra, position, solution.identification.receding)


def merged(base: Solution, shares: Iterable[Share]) -> Solution:
    """With the rows of each share in place of its own."""
    rows: dict[str, Any] = {name: getattr(base, name).copy() for name in _BY_NEURON}
    extra = {name: values.copy() for name, values in base.extra.items()}
    position = base.position.copy()
    receding: dict[int, np.ndarray] = {}
    for share in shares:
        for name, values in (rows | extra).items():
            values[share.neurons] = (share.rows | share.extra)[name]
        position[share.neurons] = base.units.from_user(share.position)
        receding |= share.receding
    found = replace(base.identification, receding=receding)
    return replace(base, **rows, extra=extra, position=position, identification=found)


def join(fits: Iterable[Fit]) -> Fit:
    """Join fits of one model to one recording, made with `targets=` that do not overlap.

    They are read one at a time, so `fits` may be a generator that loads them.
    """
    first: Any = None
    shares: list[Share] = []
    for fit in fits:
        if not isinstance(fit, Fit):
            raise TypeError(f"join takes a list of fits; one is a {type(fit).__name__}.")
        found = identity(fit.model, fit.recording, fit.problem, None)
        first = first or (fit, found)
        for name in found:
            if found[name] != first[1][name]:
                raise ValueError(
                    f"Fit {len(shares)} differs from the first in its {name}. Give every job the "
                    "whole recording and the same model, and choose its neurons with targets=."
                )
        if fit.layout.size != first[0].layout.size:
            raise ValueError("The fits are from a CPU and a GPU. Fit all on one kind of device.")
        shares.append(Share.of(fit.solution))
    if first is None:
        raise ValueError("join needs at least one fit.")
    fit = first[0]
    times = np.bincount(np.concatenate([s.neurons for s in shares]), minlength=len(fit.status))
    if (times > 1).any():
        raise ValueError(
            f"{some_units(fit.unit_ids, times > 1)} are in several fits. Drop repeats."
        )
    return Fit.of(fit.model, fit.recording, fit.problem, merged(fit.solution, shares), fit.memory)
