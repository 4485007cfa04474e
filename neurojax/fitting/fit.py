"""`fit`: a model and a recording in, every neuron's optimum out."""

import contextlib
import math
import sys
from collections.abc import Hashable, Iterable
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Bool

from neurojax.core.module import changed
from neurojax.data.recording import Recording
from neurojax.fitting import reports
from neurojax.fitting.checkpoint import Checkpoint, identity
from neurojax.fitting.device import Device, solving
from neurojax.fitting.folds import choose_sparse
from neurojax.fitting.guess import guess_from
from neurojax.fitting.joining import Share, merged
from neurojax.fitting.placement import Placement
from neurojax.fitting.result import Fit
from neurojax.fitting.solver.journal import EVERYONE, Scope
from neurojax.fitting.solver.solve import Solver, Variant
from neurojax.messages import listing, warn
from neurojax.model.binding import numbers_a_bin
from neurojax.model.glm import GLM
from neurojax.model.layout import Layout
from neurojax.model.problem import Problem


def fit(
    model: GLM,
    rec: Recording,
    *,
    optimizer: optax.GradientTransformation | None = None,
    memory: str | float | None = None,
    max_passes: int | None = None,
    targets: Iterable[Hashable] | None = None,
    devices: Any = None,
    start: Fit | None = None,
    checkpoint: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Fit every neuron of a recording by maximum penalized likelihood.

    Args:
        model: The terms and the family.
        rec: The training data.
        optimizer: Any Optax transformation, in place of the default quasi-Newton solver.
        memory: The working memory, as in `"2GB"`. A design that does not fit is made afresh in
            each pass. The default is a quarter of a computer's, up to 4 GB; or most of a GPU's.
        max_passes: The most passes over the data for a neuron. The default is some hundreds, or
            3,000 with `optimizer`.
        targets: The ids of the units to fit. The others are still sources of coupling. See `join`.
        devices: `"all"`, a number or a list, to share the neurons out among. `"all"` includes those
            of the other processes of `jax.distributed`, or of a SLURM step.
        start: An earlier fit. Its weights are the first guess, wherever units and terms match.
        checkpoint: A file to keep the solver's state in. If it exists, the fit resumes from it.
        progress: Whether to show a bar. By default a long fit does, on a terminal.
    """
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise TypeError(f"optimizer must be like optax.adam(0.05); got {optimizer!r}.")
    if max_passes is not None and not 1 <= max_passes < math.inf:
        raise ValueError(f"max_passes must be 1 or more; got {max_passes}.")
    placement = Placement.of(devices)
    with jax.default_device(placement.local[0]) if placement.local else contextlib.nullcontext():
        problem = bind(model, rec, memory)
        if optimizer and (sparse := [term.name for term in problem.layout.terms if term.sparse]):
            raise ValueError(
                f"Term {sparse[0]!r} has a penalty with exact zeros, which no Optax optimizer "
                "reaches. Leave out optimizer=."
            )
        guess = None if start is None else guess_from(start, rec, problem.layout)
        wanted = _wanted(rec, targets)
        if placement.n_processes > 1:
            found = placement.gather(identity(model, rec, problem, wanted))
            if any(other != found[0] for other in found):
                raise ValueError("Every process must be given the same model, data and targets.")
            checkpoint = checkpoint and f"{checkpoint}.{placement.rank}"
        mine = placement.share(wanted)
        if checkpoint is not None:
            checkpoint = Checkpoint(checkpoint, identity(model, rec, problem, mine))
        with _bar(progress if placement.rank == 0 else False, mine.sum()) as bar:
            options = optimizer, max_passes and int(max_passes), Scope(mine, bar), guess, checkpoint
            result = fit_problem(model, rec, problem, memory, *options, placement.mesh)
    if placement.n_processes > 1:
        solution = merged(result.solution, placement.gather(Share.of(result.solution)))
        result = Fit.of(model, rec, problem, solution, memory)
    for finding in reports.findings(result):
        warn(finding)
    return result


def bind(model: GLM, rec: Recording, memory: str | float | None) -> Problem:
    """The problem, in chunks that suit the device."""
    if not isinstance(model, GLM):
        raise TypeError(f"Pass GLM(terms), then the recording; got {type(model).__name__} first.")
    device, layout = Device.default(memory), model.freeze(rec)
    what = f"{layout.size:,} weights for each of {rec.n_neurons:,} neurons"
    device.check_room(least_memory(layout), what, "fewer neurons or functions")
    chunk = device.chunk(numbers_a_bin(layout))
    return model.bind(rec, changed(layout, alignment=device.alignment), chunk)


def least_memory(layout: Layout) -> float:
    """The bytes that a fit needs: for square matrices, for all the weights, and for a chunk."""
    return 8.0 * (layout.size * 8 * (layout.size + layout.n_neurons) + 256 * numbers_a_bin(layout))


def fit_problem(
    model: GLM,
    rec: Recording,
    problem: Problem,
    memory: str | float | None,
    optimizer: optax.GradientTransformation | None = None,
    max_passes: int | None = None,
    scope: Scope = EVERYONE,
    guess: np.ndarray | None = None,
    checkpoint: Checkpoint | None = None,
    mesh: Any = None,
) -> Fit:
    """`fit`, for a problem that is already bound, and with no warnings."""
    with solving(memory, mesh) as device:
        if not (checkpoint and checkpoint.saved):  # or else it has the strengths
            problem = choose_sparse(problem, rec, device, scope)
        solver = Solver(problem, device, optimizer, max_passes, scope=scope)
        (solution,) = solver.solve([Variant(guess=guess)], checkpoint=checkpoint)
    return Fit.of(model, rec, problem, solution, memory)


def _wanted(rec: Recording, targets: Any) -> Bool[np.ndarray, " neuron"]:
    if targets is None:
        return np.ones(rec.n_neurons, dtype=bool)
    ids = list(targets) if np.iterable(targets) and not isinstance(targets, str) else [targets]
    known = set(rec.unit_ids)
    unknown = [unit for unit in ids if unit not in known or isinstance(unit, bool | np.bool)]
    if unknown or not ids:
        raise ValueError(
            f"targets must be some of the unit ids ({listing(rec.unit_ids)}), and no mask; got "
            f"{listing(unknown) or 'none'}."
        )
    return np.array(list(map(set(ids).__contains__, rec.unit_ids)))


def _bar(progress: bool | None, total: int) -> Any:
    if not (sys.stderr and sys.stderr.isatty() if progress is None else progress):
        return contextlib.nullcontext()
    from tqdm import tqdm

    layout = "{desc}: {n_fmt}/{total_fmt} neurons |{bar}| {elapsed}{postfix}"
    return tqdm(None, "Fitting", total, delay=0 if progress else 2, miniters=0, bar_format=layout)
