"""One-sided bounds on the weights under which no spike falls."""

import numpy as np
from jaxtyping import Float

from neurojax.core.objective import Target
from neurojax.fitting.device import solving
from neurojax.fitting.result import Fit
from neurojax.fitting.solver import passes
from neurojax.fitting.solver.parts import Parts

_MOST_STEPS, _BATCH = 60, 64


def one_sided_bounds(fit: Fit, level: float) -> Float[np.ndarray, "neuron weight"]:
    """The value at which seeing no spike has a chance of `1 - level`, with the other weights held.

    It is NaN for a weight that has a finite estimate.
    """
    solution = fit.solution
    bounds = np.full(solution.weights.shape, np.nan)
    neurons, columns = np.nonzero(solution.identification.limits)
    if not neurons.size:
        return bounds
    extra = {name: values[neurons] for name, values in solution.extra.items()}
    targets, weights = (
        Target(neurons.astype(np.int32), None, extra or None),
        solution.position[neurons],
    )
    everyone, sizes = np.arange(len(neurons)), (min(len(neurons), _BATCH),)
    limits = weights[everyone, columns]
    with solving(fit.memory) as device:
        losses = Parts(fit.problem, device, 1).losses(float)

        def loss_at(values: np.ndarray, tasks: np.ndarray) -> Float[np.ndarray, "2 task"]:
            """The loss, and its slope in the one weight."""
            weights[everyone, columns], found = values, np.full((2, len(values)), np.nan)
            for batch, loss in passes.in_batches(
                passes.evaluate, losses, weights, targets, tasks, sizes
            ):
                found[:, batch] = loss.value, loss.gradient[np.arange(len(batch)), columns[batch]]
            return found

        # The log of the spikes expected is about linear in the weight: Newton, within a bracket.
        least, tasks = loss_at(limits, everyone)[0], everyone
        values, near, far = np.zeros(len(limits)), limits.copy(), -limits
        for _ in range(_MOST_STEPS):
            loss, slope = loss_at(values, tasks)
            with np.errstate(all="ignore"):
                rise = np.maximum(loss - least, 0)
                excess = np.log(rise / -np.log1p(-level))
                step = values - excess * rise / slope
            if not (tasks := tasks[~(np.abs(excess[tasks]) < 1e-4)]).size:
                break
            near, far = np.where(excess < 0, values, near), np.where(excess < 0, far, values)
            values[tasks] = np.where((step - near) * (step - far) < 0, step, (near + far) / 2)[
                tasks
            ]
    values[tasks] = -np.inf * limits[tasks]  # other weights silence the same bins
    shifts = (values - limits) / solution.units.scale[columns]
    bounds[neurons, columns] = solution.weights[neurons, columns] + shifts
    return bounds
