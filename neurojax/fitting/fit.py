"""`fit`: a model and a recording in, every neuron's optimum out."""

import math
from dataclasses import replace

import optax

from neurojax.data.recording import Recording
from neurojax.fitting import reports
from neurojax.fitting.device import Device, solving
from neurojax.fitting.folds import choose_sparse
from neurojax.fitting.result import Fit
from neurojax.fitting.solver.solve import Solver
from neurojax.messages import warn
from neurojax.model.binding import numbers_a_bin
from neurojax.model.glm import GLM
from neurojax.model.problem import Problem


def fit(
    model: GLM,
    rec: Recording,
    *,
    optimizer: optax.GradientTransformation | None = None,
    memory: str | float | None = None,
    max_passes: int | None = None,
) -> Fit:
    """Fit every neuron of a recording by maximum penalized likelihood.

    Args:
        model: The terms and the family.
        rec: The training data.
        optimizer: Any Optax transformation, in place of the default quasi-Newton solver.
        memory: The working memory, as in `"2GB"`. A design that does not fit is made afresh in
            each pass. The default is 4 GB on a CPU, and most of a GPU's.
        max_passes: The most passes over the data for a neuron. The default is some hundreds, or
            3,000 with `optimizer`.
    """
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise TypeError(f"optimizer must be like optax.adam(0.05); got {optimizer!r}.")
    if max_passes is not None and not 1 <= max_passes < math.inf:
        raise ValueError(f"max_passes must be 1 or more; got {max_passes}.")
    problem = bind(model, rec, memory)
    if optimizer is not None and (sparse := [t.name for t in problem.layout.terms if t.sparse]):
        raise ValueError(
            f"Term {sparse[0]!r} has a penalty with exact zeros, which no Optax optimizer reaches. "
            "Leave out optimizer=."
        )
    result = fit_problem(model, rec, problem, memory, optimizer, max_passes and int(max_passes))
    for finding in reports.findings(result):
        warn(finding)
    return result


def bind(model: GLM, rec: Recording, memory: str | float | None) -> Problem:
    """The problem, in chunks that suit the device."""
    if not isinstance(model, GLM):
        raise TypeError(f"Pass GLM(terms), then the recording; got {type(model).__name__} first.")
    device, layout = Device.default(memory), model.freeze(rec)
    chunk = device.chunk(numbers_a_bin(layout))
    return model.bind(rec, replace(layout, alignment=device.alignment), chunk)


def fit_problem(
    model: GLM,
    rec: Recording,
    problem: Problem,
    memory: str | float | None,
    optimizer: optax.GradientTransformation | None = None,
    max_passes: int | None = None,
) -> Fit:
    """`fit`, for a problem that is already bound, and with no warnings."""
    with solving(memory) as device:
        problem = choose_sparse(problem, rec, device)
        (solution,) = Solver(problem, device, optimizer, max_passes).solve()
    return Fit.of(model, rec, problem, solution, memory)
