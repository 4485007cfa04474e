"""The solver's copy of the design: standardized, in a part a thread, and stored if it fits."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from neurojax.core.design import Part, Widened, store
from neurojax.core.objective import Clusters, Loss
from neurojax.fitting.device import Device, compiled, for_each
from neurojax.fitting.solver.units import standardize
from neurojax.model.problem import Problem

_STORED_SHARE = 0.6  # of the memory; the rest is room to work
_store = compiled(store, static_argnums=1)


class Parts:
    """Holds the design in one floating type at a time."""

    def __init__(self, problem: Problem, device: Device, n_parts: int) -> None:
        streamed = jax.device_put(problem.design)  # the spikes go to the device once
        self.units = standardize(streamed)
        self._streamed = replace(streamed, standardization=self.units)
        self._problem = replace(problem, segments=jax.device_put(problem.segments))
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

    def blocks(self, count: int) -> Clusters:
        """So many equal stretches of time."""
        return Clusters.of(self._rows[np.arange(count) * len(self._rows) // count], self._chunk)

    def _make(self, dtype: type) -> list[Any]:
        precision = self._device.precision if dtype is np.float32 else "highest"
        design = replace(self._streamed, dtype=dtype, precision=precision)
        parts = [Part(design, np.int32(first), self._n_parts) for first in range(self._n_parts)]
        layout, own_at = (
            design.layout,
            None if design.layout.learned else design.layout.own_among_shared(),
        )
        per_neuron = (layout.n_own if own_at is None else 0) + (0.25 if design.small_counts else 1)
        numbers = design.scored.size * (layout.n_shared + layout.n_neurons * per_neuron)
        fits = numbers * np.dtype(dtype).itemsize <= _STORED_SHARE * self._device.memory
        unread = self._problem.segments and layout.constant
        return for_each(parts, _store, own_at) if fits and not unread else parts
