"""Which metric to use when, chosen by cost. A neuron that a stage leaves unfinished goes on.

1. Wide designs start on the shared metric, with each neuron's own for a few narrow terms.
2. Then comes each neuron's own Hessian of every column, from a sample of the bins.
3. Last is its exact Hessian, in float64. Small problems start here.

Costs are in floating-point operations at the matrix-product rate, for one neuron.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from neurojax.core.curvature import ExactGram, SampledGram
from neurojax.fitting.device import Device
from neurojax.model.binding import power_of_two
from neurojax.model.layout import Layout

_ELEMENTWISE = 400  # the cost of a bin's likelihood, or of gathering one number
_SMALL = 1e9  # an exact Newton step for the whole population in some ten milliseconds


@dataclass(frozen=True)
class Stage:
    """One run of the solver.

    Attributes:
        gram: How a neuron's own Hessian is made, and of which columns.
        interval: The passes between its first two refreshes.
        growth: The factor by which that interval grows.
        passes: The most that a neuron gets.
        slots: How many neurons are worked on at a time.
        batches: The sizes of batch that get compiled, largest first.
        tolerance, memory, patience: As for `quasi_newton`.
    """

    gram: ExactGram | SampledGram
    interval: float
    growth: float
    passes: int
    slots: int
    batches: tuple[int, ...]
    tolerance: float
    memory: int
    patience: float = 0.0


@dataclass(frozen=True)
class Planner:
    """The sizes that the costs follow from."""

    layout: Layout
    n_chunks: int
    chunk: int
    device: Device

    @property
    def n_rows(self) -> int:
        return self.n_chunks * self.chunk

    @property
    def is_small(self) -> bool:
        """Whether exact Newton steps are so cheap that nothing else is worth compiling."""
        return self.layout.n_neurons * self.n_rows * (self.layout.size**2 + 200) <= _SMALL

    def rows_per_chunk(self, rows: float) -> int:
        """The sample of each chunk that gives about so many rows in all."""
        return min(max(power_of_two(rows / self.n_chunks / 1.4), 4), self.chunk)

    def stages(self, own_solver: bool) -> list[Stage]:
        """The stages, in order. Another optimizer gets one, whose metric is only its test."""
        everything = self.layout.n_shared
        exact = self._stage(ExactGram(everything), 1, 1, 200, 1e-8, 0, few=not self.is_small)
        passes = self._refresh_cost(everything) / self._pass_cost
        sampled = self._stage(self._sampled(everything), max(passes / 4, 2), 1, 100, 1e-5, 8)
        if not own_solver:
            stage = exact if self.is_small else replace(sampled, interval=min(4 * passes, 50))
            return [replace(stage, passes=3000, tolerance=2e-4)]
        if self.is_small:
            return [exact]
        exact = replace(exact, tolerance=1e-5)
        if passes <= 4:
            return [sampled, exact]
        widths = np.cumsum([0] + [term.size for term in self.layout.shared])
        narrow = [n for n in widths[:-1] if self._refresh_cost(n) <= 2 * self._pass_cost]
        gram = self._sampled(int(max(narrow, default=0)))
        shared = self._stage(gram, 1, 1.6, int(20 + passes / 2), 2e-4, 16)
        sampled = self._stage(sampled.gram, sampled.interval, 1, 100, 1e-4, 8, few=True)
        return [replace(shared, patience=0.6), sampled, exact]

    @property
    def _pass_cost(self) -> float:
        return self.n_rows * (4 * self.layout.size + _ELEMENTWISE)

    def _focus(self, n_shared: int) -> int:
        return 1 + self.layout.n_own + n_shared

    def _sampled(self, n_shared: int) -> SampledGram:
        return SampledGram(n_shared, self.rows_per_chunk(max(8 * self._focus(n_shared), 1024)))

    def _refresh_cost(self, n_shared: int) -> float:
        focus, rows = self._focus(n_shared), self._sampled(n_shared).per_chunk * self.n_chunks
        sampling = self.n_rows * (4 * focus + _ELEMENTWISE) + rows * focus * _ELEMENTWISE
        return sampling + 2 * rows * focus**2 + 2 * focus**3

    def _stage(
        self,
        gram: ExactGram | SampledGram,
        interval: float,
        growth: float,
        passes: int,
        tolerance: float,
        memory: int,
        few: bool = False,
    ) -> Stage:
        """`few` says that the stage is for stragglers."""
        focus, align = self._focus(gram.n_shared), self.device.alignment
        rows = gram.per_chunk * self.n_chunks if isinstance(gram, SampledGram) else self.chunk
        numbers = focus * (3 * focus + 2 * rows) + 4 * memory * self.layout.size + 8 * self.chunk
        room = max(int(self.device.memory / 6 / (8 * numbers)), 1)
        slots = min(self.layout.n_neurons, room, 16 * align if few else room)
        ratio = 2 if slots * self._pass_cost > 4e10 * align and not few else 4
        batches = [slots]
        while batches[-1] > (4 if few else 12) * align and batches[-1] * self._pass_cost > 1e9:
            batches.append(math.ceil(batches[-1] / ratio / 4) * 4)
        padded = tuple(math.ceil(n / align) * align if n >= align else n for n in batches)
        return Stage(gram, interval, growth, passes, slots, padded, tolerance, memory)
