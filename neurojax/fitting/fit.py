"""`fit`: a model and a recording in, every neuron's optimum out."""

import math
from dataclasses import replace

import optax

from neurojax.data.recording import Recording
from neurojax.fitting import reports
from neurojax.fitting.device import Device, exact_arithmetic, quiet_blas
from neurojax.fitting.result import Fit
from neurojax.fitting.solver.solve import Solver
from neurojax.messages import warn
from neurojax.model.glm import GLM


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
    if not isinstance(model, GLM):
        raise TypeError(f"Call fit(GLM(terms), recording); got {type(model).__name__} first.")
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise TypeError(f"optimizer must be like optax.adam(0.05); got {optimizer!r}.")
    if max_passes is not None and not 1 <= max_passes < math.inf:
        raise ValueError(f"max_passes must be 1 or more; got {max_passes}.")
    device = Device.default(memory)
    layout = model.freeze(rec)
    chunk = device.chunk(layout.size + layout.n_neurons * (1 + layout.n_own))
    problem = model.bind(rec, replace(layout, alignment=device.alignment), chunk)
    with exact_arithmetic(), quiet_blas():
        (solution,) = Solver(problem, device, optimizer, max_passes and int(max_passes)).solve()
    problem = replace(
        problem,
        design=replace(
            problem.design, layout=problem.design.layout.with_strengths(solution.strengths)
        ),
    )
    result = Fit(model, rec, problem, solution)
    for finding in reports.findings(result):
        warn(finding)
    return result
