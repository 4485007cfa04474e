"""A family's own parameter, by Newton's method with the weights held.

It is orthogonal to the weights in expectation, so taking turns with them converges at once.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from neurojax.core.design import Chunk
from neurojax.core.objective import Loss, Target, where_scored
from neurojax.fitting.device import compiled
from neurojax.fitting.solver.passes import across_devices, in_batches

_SETTLED = 1e-7  # nats


@partial(compiled, static_argnums=3)
@across_devices
def derivatives(
    loss: Loss, weights: Float[Array, "batch weight"], targets: Target, name: str
) -> Float[Array, "batch 2"]:
    """The first two derivatives of each task's log-likelihood in the extra parameter `name`."""
    family: Any = loss.likelihood

    def of_task(weights: Array, target: Any) -> Array:
        def add(total: Array, _: Array, chunk: Chunk) -> Array:
            rows = chunk.of(*target[:2])
            predictor = loss.predictor(rows, weights)

            def value(x: Array) -> Array:
                at = partial(family.log_likelihood, **(target.extra | {name: x}))
                return where_scored(rows, at, predictor).sum()

            return total + jnp.stack(jax.jvp(jax.jacfwd(value), [target.extra[name]], [1.0]))

        return loss.design.fold(add, jnp.zeros(2) * weights[0])

    return jax.vmap(of_task)(weights, targets)


def search(
    losses: list[Loss],
    weights: Float[np.ndarray, "task weight"],
    targets: Target,
    tasks: Int[np.ndarray, " wanted"],
    sizes: tuple[int, ...],
    mean: Float[np.ndarray, " task"],
) -> Float[np.ndarray, " task"]:
    """Improve `targets.extra` in place, and return about what that gained.

    Steps are in `log(dispersion + 1 / mean)`, where the log-likelihood is nearly a parabola.
    """
    ((name, values),) = (targets.extra or {}).items()
    gained, last, reach = np.zeros(len(values)), np.zeros(len(values)), np.full(len(values), 2.0)
    for _ in range(40):
        going = np.zeros(len(values), dtype=bool)
        for batch, found in in_batches(derivatives, losses, weights, targets, tasks, sizes, name):
            size = values[batch] + 1 / mean[batch]
            slope = np.nan_to_num(found[:, 0] * size)
            bend = np.nan_to_num(-found[:, 1] * size**2 - slope)
            reach[batch] /= np.where(slope * last[batch] < 0, 2, 1)
            step = slope / np.maximum(bend, np.abs(slope) / reach[batch] + 1e-300)
            step = np.maximum(step, -np.log(size * mean[batch]))
            values[batch] = np.maximum(values[batch] + size * np.expm1(step), 0)
            gain = slope * step / 2
            last[batch], going[batch] = step, gain > 100 * _SETTLED
            gained[batch] += gain
        if not (tasks := np.flatnonzero(going)).size:
            break
    values[values * mean < 1e-12] = 0
    return np.where(gained > _SETTLED, gained, 0)
