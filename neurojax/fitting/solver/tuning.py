"""One round of choosing strengths: measure the objective at the present weights, then choose."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from neurojax.core.curvature import SummedGram
from neurojax.core.objective import BY_TASK, Clusters, Evaluation, Loss, Objective
from neurojax.fitting.device import compiled
from neurojax.fitting.solver import evidence, passes
from neurojax.fitting.solver.plan import Stage
from neurojax.fitting.solver.shared import Population
from neurojax.fitting.solver.start import Yardsticks
from neurojax.model.layout import Layout

# A strength has settled when its next change would move the log-likelihood by so many nats; or,
# where the Hessian is approximate, when it changes by so little a share.
_EXACT_NATS, _ROUGH_NATS, _ROUGH_SHARE = 2e-3, 0.05, 0.1
_MANY = 256  # tasks


@dataclass(frozen=True)
class Tuner:
    """Chooses the strengths of a batch of tasks.

    Attributes:
        stage: Its Hessians serve the terms in its focus, and the shared metric any other.
        blocks: Long stretches of time, between which the gradient's variation is measured.
    """

    layout: Layout
    stage: Stage
    population: Population
    blocks: Clusters
    yardsticks: Yardsticks

    def update(
        self,
        losses: list[Loss],
        objectives: Objective,
        weights: Float[np.ndarray, "task weight"],
        tasks: Int[np.ndarray, " wanted"],
    ) -> Bool[np.ndarray, " task"]:
        """Change the tasks' strengths in place, and return which have yet to settle."""
        stage, inputs = self.stage, (losses, weights, objectives.task.target, tasks)
        values, counts = np.zeros(len(weights)), np.zeros((len(weights), len(self.blocks.starts)))
        sizes = 1 + (len(weights) > _MANY)  # a second repays its compilation only among many
        by_block = np.zeros((*counts.shape, weights.shape[1]))
        for batch, found in passes.in_batches(
            passes.by_cluster, *inputs, stage.batches[:sizes], self.blocks
        ):
            values[batch], by_block[batch], counts[batch] = found
        moving = np.zeros(len(weights), dtype=bool)
        for batch, hessians in passes.in_batches(
            passes.hessian, *inputs, stage.refresh_batches[:sizes], stage.gram, "convex"
        ):
            some = objectives._replace(task=passes.rows_of(objectives.task, batch))
            local = _local(
                some, weights[batch], values[batch], by_block[batch], counts[batch], hessians
            )
            batch = np.unique(batch)  # without the padding
            some = objectives._replace(task=passes.rows_of(objectives.task, batch))
            parts = (np.array(part)[: len(batch)] for part in local)
            yardsticks = passes.rows_of(self.yardsticks, batch)
            moving[batch] = self._choose(some, weights[batch], yardsticks, *parts)
            objectives.task.strengths[batch] = some.task.strengths
        return moving

    def _choose(
        self,
        objectives: Objective,
        weights: Float[np.ndarray, "batch weight"],
        yardsticks: Yardsticks,
        gradients: Float[np.ndarray, "batch weight"],
        noise: Float[np.ndarray, "batch block weight"],
        pulls: Float[np.ndarray, "batch weight"],
        hessians: Float[np.ndarray, "batch focus focus"],
    ) -> Bool[np.ndarray, " batch"]:
        """Term by term, each seeing the strengths already chosen."""
        focus, penalty, task = self.stage.focus, objectives.penalty, objectives.task
        sparse = False if penalty.sparse is None else penalty.sparse > 0
        gradients, free = np.where(sparse, 0, gradients), task.free & ~(sparse & (weights == 0))
        exact = isinstance(self.stage.gram, SummedGram)
        moving = np.zeros(len(weights), dtype=bool)
        for term in (t for t in self.layout.weighted if t.by_evidence):
            place, where = self.layout.place(term.name), self.layout.slices[term.name]
            present = task.strengths[:, place].copy()
            if own := where.stop <= focus:
                matrix = penalty.matrix(np.ones_like(task.strengths[0]), where)
                near = gradients[:, :focus], noise[..., :focus], weights[:, :focus], free[:, :focus]
                spectrum = evidence.own_spectrum(hessians, *near, where, matrix, present)
            else:
                pencil, where, slopes = self.population.pencil(focus, place)
                apart = noise[..., where] - noise[..., :focus] @ slopes
                spectrum = evidence.shared_spectrum(
                    pencil, hessians[:, 0, 0], gradients[:, where], apart, pulls[:, where], present
                )
            usual = yardsticks.usual[:, place] if term.role == "coupling" else None
            chosen, nats = evidence.best_strengths(
                spectrum, present, yardsticks.unit[:, place], usual
            )
            task.strengths[:, place] = chosen
            if own:
                hessians[:, where, where] += (chosen - present)[:, None, None] * matrix
                gradients[:, where] += (chosen / present - 1)[:, None] * pulls[:, where]
            rough = (nats > _ROUGH_NATS) & (np.abs(np.log(chosen / present)) > _ROUGH_SHARE)
            moving |= nats > _EXACT_NATS if own and exact and term.role != "coupling" else rough
        return moving


@compiled
@partial(jax.vmap, in_axes=(BY_TASK, 0, 0, 0, 0, 0))
def _local(
    objective: Objective,
    weights: Array,
    value: Array,
    by_block: Array,
    counts: Array,
    hessian: Array,
) -> tuple[Array, ...]:
    """The objective's gradient, each block's deviation from its share, the penalty's part of the
    gradient, and the Hessian."""
    loss, shares = Evaluation(value, by_block.sum(axis=0)), counts / counts.sum()
    noise = (by_block - shares[:, None] * loss.gradient) * objective.task.free
    noise *= objective.profile(loss)[1] / jnp.sqrt(jnp.maximum(1 - shares @ shares, 0.5))
    pull = objective.penalty.pull(objective.task.strengths, weights)
    return objective.evaluate(weights, loss).gradient, noise, pull, objective.hessian(loss, hessian)
