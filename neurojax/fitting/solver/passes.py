"""Sums over the design for many tasks, in batches of a few compiled sizes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from neurojax.core.curvature import Gram, SummedGram
from neurojax.core.objective import Clusters, Curvature, Evaluation, Loss, Target
from neurojax.fitting.device import compiled, optimized, total_over

READING_COST = 16  # going through the design costs as much as this many more neurons
_WIDE = 200  # columns, from which one neuron's Hessian fills the cache, and a batch is slower


def rows_of(tree: Any, rows: Any) -> Any:
    """Some rows of each array in a pytree."""
    return jax.tree.map(lambda array: array[rows], tree)


def padded(indices: np.ndarray, size: int) -> Int[np.ndarray, " size"]:
    """The first `size` indices, the last repeated if there are too few."""
    return indices.take(np.arange(size), mode="clip").astype(np.int32)


def in_batches(
    function: Callable[..., Any],
    losses: list[Loss],
    weights: Float[np.ndarray, "task weight"],
    targets: Target,
    tasks: Int[np.ndarray, " wanted"],
    sizes: tuple[int, ...],
    *rest: Any,
) -> Iterator[tuple[Int[np.ndarray, " batch"], Any]]:
    """Each batch of the tasks, with its sum of `function(loss, weights, targets, *rest)`."""
    while len(tasks):
        reading = READING_COST if sizes[-1] > 1 else 0.5
        size = min(sizes, key=lambda size: -(-len(tasks) // size) * (size + reading))
        batch, tasks = padded(tasks, size), tasks[size:]
        yield batch, total_over(losses, function, weights[batch], rows_of(targets, batch), *rest)


@optimized
def evaluate(loss: Loss, weights: Float[Array, "batch weight"], targets: Target) -> Evaluation:
    """Each task's loss and its gradient."""
    return jax.vmap(loss.evaluate)(weights, targets)


@optimized
def by_cluster(
    loss: Loss, weights: Float[Array, "batch weight"], targets: Target, clusters: Clusters
) -> tuple[Array, Array, Array]:
    """Each task's `Loss.by_cluster`."""
    return jax.vmap(partial(loss.by_cluster, clusters=clusters))(weights, targets)


@partial(compiled, static_argnums=(3, 4))
def hessian(
    loss: Loss,
    weights: Float[Array, "batch weight"],
    targets: Target,
    gram: Gram,
    kind: Curvature,
) -> Float[Array, "batch focus focus"]:
    """The Hessian of each task's loss."""
    of_task = partial(loss.hessian, gram=gram, kind=kind)
    if isinstance(gram, SummedGram) and gram.n_shared > _WIDE and gram.stride == 1:
        return jax.lax.map(lambda task: of_task(*task), (weights, targets))
    return jax.vmap(of_task)(weights, targets)
