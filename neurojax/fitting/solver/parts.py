"""The solver's copy of the design: standardized, in a part a thread, and stored if it fits."""

from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from neurojax.core.design import Part, Widened, store
from neurojax.core.module import changed
from neurojax.core.objective import Clusters, Loss
from neurojax.fitting.device import Device, compiled, for_each
from neurojax.fitting.solver.passes import Sharded
from neurojax.fitting.solver.units import standardize
from neurojax.fitting.solver.weighed import WeighedLoss, weighed_cost
from neurojax.model.problem import Problem

_STORED_SHARE = 0.6  # of the memory; the rest is room to work
_store = compiled(store, static_argnums=1)


def coupling_cost(problem: Problem, device: Device) -> float | None:
    """That of a bin's weighed coupling, in operations, if it is well below a dense one's."""
    if problem.segments or not problem.layout.shared or jax.default_backend() != "cpu":
        return None
    cost, dense = weighed_cost(problem.design), 4 * problem.layout.shared[-1].size
    return cost if cost < (0.7 if _fits(problem, device, np.float32) else 1.2) * dense else None


def _fits(problem: Problem, device: Device, dtype: type) -> bool:
    design, layout = problem.design, problem.layout
    repeated = not layout.learned and layout.own_among_shared() is not None
    per_neuron = (0 if repeated else layout.n_own) + (0.25 if design.small_counts else 1)
    numbers = design.scored.size * (layout.n_shared + layout.n_neurons * per_neuron)
    return numbers * np.dtype(dtype).itemsize <= _STORED_SHARE * device.memory


class Parts:
    """Holds the design in one floating type at a time."""

    def __init__(self, problem: Problem, device: Device, n_parts: int) -> None:
        where = device.mesh and NamedSharding(device.mesh, PartitionSpec())
        streamed = problem.design.on_device(where)  # the spikes go to each device once
        self.units, self.weighed = standardize(streamed), bool(coupling_cost(problem, device))
        self._streamed = changed(streamed, standardization=self.units)
        self._problem = changed(problem, segments=jax.device_put(problem.segments, where))
        # Intervals run from one chunk into the next, so a renewal loss takes the design whole.
        self._device, self._n_parts = device, 1 if problem.segments else n_parts
        self._rows, self._chunk = np.asarray(problem.rows), problem.design.scored.shape[1]
        self._dtype: type | None = None
        self._designs: list[Any] = []

    def losses(self, dtype: type, widen: bool = False) -> list[Loss]:
        """Each part's loss. With `widen`, columns held in float32 serve for float64."""
        if widen and self._dtype is np.float32:
            return [self._problem.loss(Widened(design)) for design in self._designs]
        if dtype is not self._dtype:
            self._designs = []  # free the memory first
            self._dtype, self._designs = dtype, self._make(dtype)
        return list(map(self._problem.loss, self._designs))

    def for_survey(self, dtype: type) -> list[Loss]:
        """The same, but not stored where no later pass may need it."""
        return (
            list(map(self._problem.loss, self._parts(dtype)))
            if self.weighed
            else self.losses(dtype)
        )

    def for_tasks(
        self, dtype: type, widen: bool = False, columns: int | None = None, likelihood: Any = None
    ) -> list[Any]:
        """The quickest for `passes`, if only so many leading shared `columns` must be formed."""
        layout = self._problem.layout
        narrow = sum(term.size for term in layout.shared[:-1])
        if self.weighed and columns is not None and columns <= narrow:
            merges = layout.own_among_shared() == range(narrow, layout.n_shared)
            family = self._problem.family
            losses: list[Any] = [WeighedLoss(part, family, merges) for part in self._parts(dtype)]
        else:
            losses = self.losses(dtype, widen)
        losses = [changed(x, likelihood=likelihood) for x in losses] if likelihood else losses
        return [Sharded(loss, mesh) for loss in losses] if (mesh := self._device.mesh) else losses

    def blocks(self, count: int) -> Clusters:
        """So many equal stretches of time."""
        return Clusters.of(self._rows[np.arange(count) * len(self._rows) // count], self._chunk)

    def _parts(self, dtype: type) -> list[Any]:
        precision = self._device.precision if dtype is np.float32 else "highest"
        design = changed(self._streamed, dtype=dtype, precision=precision)
        return [Part(design, np.int32(first), self._n_parts) for first in range(self._n_parts)]

    def _make(self, dtype: type) -> list[Any]:
        problem, layout = self._problem, self._problem.layout
        if not _fits(problem, self._device, dtype) or (problem.segments and layout.constant):
            return self._parts(dtype)
        own_at = None if layout.learned else layout.own_among_shared()
        return for_each(self._parts(dtype), _store, own_at)
