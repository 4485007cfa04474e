"""Sums over the design for many tasks, in batches of a few compiled sizes."""

from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int

from neurojax.core.curvature import Gram, SummedGram
from neurojax.core.module import Module
from neurojax.core.objective import Clusters, Curvature, Evaluation, Target
from neurojax.fitting.device import compiled, optimized, total_over
from neurojax.fitting.solver.weighed import WeighedLoss
from neurojax.model.binding import even_batch

READING_COST = 16  # going through the design costs as much as this many more neurons
_WIDE = 64  # columns, past which a batch's weighted copies leave the cache
_CACHED = 256  # tasks, past which the sums of a weighed pass leave the cache


def rows_of(tree: Any, rows: Any) -> Any:
    """Some rows of each array in a pytree."""
    return jax.tree.map(lambda array: array[rows], tree)


def padded(indices: np.ndarray, size: int) -> Int[np.ndarray, " size"]:
    """The first `size` indices, the last repeated if there are too few."""
    return indices.take(np.arange(size), mode="clip").astype(np.int32)


def in_batches(
    function: Callable[..., Any],
    losses: list[Any],
    weights: Float[np.ndarray, "task weight"],
    targets: Target,
    tasks: Int[np.ndarray, " wanted"],
    sizes: tuple[int, ...],
    *rest: Any,
) -> Iterator[tuple[Int[np.ndarray, " batch"], Any]]:
    """Each batch of the tasks, with its sum of `function(loss, weights, targets, *rest)`."""
    if isinstance(getattr(losses[0], "loss", losses[0]), WeighedLoss):
        largest = 16 * -(-even_batch(sizes[0], _CACHED) // 16)  # whole vectors
        sizes = (largest, *(size for size in (64, 16) if 2 * size <= largest))
    while len(tasks):
        reading = READING_COST if sizes[-1] > 1 else 0.5
        size = min(sizes, key=lambda size: -(-len(tasks) // size) * (size + reading))
        batch, tasks = padded(tasks, size), tasks[size:]
        yield batch, total_over(losses, function, weights[batch], rows_of(targets, batch), *rest)


class Sharded(Module):
    """A loss whose design is on every device of a mesh."""

    loss: Any
    mesh: Mesh = eqx.field(static=True)


def across_devices(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function of a batch of tasks take a `Sharded` loss, and give each device its share."""

    @wraps(function)
    def shared_out(loss: Any, weights: Array, targets: Target, *rest: Any) -> Any:
        if not isinstance(loss, Sharded):
            return function(loss, weights, targets, *rest)
        n, mesh, by_task = len(weights), loss.mesh, PartitionSpec(*loss.mesh.axis_names)
        each = jax.shard_map(
            lambda loss, tasks: function(loss, *tasks, *rest),
            mesh=mesh,
            in_specs=(PartitionSpec(), by_task),
            out_specs=by_task,
            check_vma=False,
        )
        tasks = rows_of((weights, targets), padded(np.arange(n), n + -n % mesh.size))
        return rows_of(each(loss.loss, tasks), np.s_[:n])

    return shared_out


@optimized
@across_devices
def evaluate(loss: Any, weights: Float[Array, "batch weight"], targets: Target) -> Evaluation:
    """Each task's loss and its gradient."""
    if isinstance(loss, WeighedLoss):
        return loss.evaluate(weights, targets)
    return jax.vmap(loss.evaluate)(weights, targets)


@optimized
@across_devices
def by_cluster(
    loss: Any, weights: Float[Array, "batch weight"], targets: Target, clusters: Clusters
) -> tuple[Array, Array, Array]:
    """Each task's `Loss.by_cluster`."""
    if isinstance(loss, WeighedLoss):
        return loss.by_cluster(weights, targets, clusters)
    return jax.vmap(partial(loss.by_cluster, clusters=clusters))(weights, targets)


@partial(compiled, static_argnums=(3, 4))
@across_devices
def hessian(
    loss: Any, weights: Float[Array, "batch weight"], targets: Target, gram: Gram, kind: Curvature
) -> Float[Array, "batch focus focus"]:
    """The Hessian of each task's loss."""
    if isinstance(loss, WeighedLoss):
        return loss.hessian(weights, targets, gram, kind)
    of_task = partial(loss.hessian, gram=gram, kind=kind)
    if isinstance(gram, SummedGram) and gram.n_shared > _WIDE and gram.stride == 1:
        return jax.lax.map(lambda task: of_task(*task), (weights, targets))
    return jax.vmap(of_task)(weights, targets)
