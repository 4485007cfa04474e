"""Which metric to use when, chosen by cost. A neuron that a stage leaves unfinished goes on.

- *Thinned*: a neuron's own Hessian of the narrow terms, from every few bins, and the shared metric
  for the rest.
- *Sampled*: its own Hessian of every column, from bins drawn where its rate is high.
- *Exact*: its Hessian over all the bins, in float64.

Costs are in floating-point operations at the matrix-product rate, for one neuron.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from jaxtyping import Bool

from neurojax.core.curvature import Gram, SampledGram, SummedGram
from neurojax.fitting.device import Device
from neurojax.fitting.solver.parts import coupling_cost
from neurojax.model.binding import power_of_two
from neurojax.model.features import FrozenTerm
from neurojax.model.problem import Problem

FIRM = 0.05  # with this much curvature, or ridge, a weight has a finite optimum near by

_ELEMENTWISE = 200  # the cost of a bin's likelihood, or of gathering one number
_SMALL = 1e9  # an exact Newton step for the whole population in some ten milliseconds
_EVIDENCE_PASSES = 6  # the most that a Hessian of coupling may cost, to choose its strength
_DAMPING = 1e-4  # a network has many directions that change nothing
_MOST_STRIDE = 16  # a thinned Hessian may flatter by this factor, and the tolerance allows for it


@dataclass(frozen=True)
class Stage:
    """One run of the solver.

    Attributes:
        gram: How a neuron's own Hessian is made, and of which columns.
        focus: The size of that Hessian.
        batches: The numbers of neurons for which a pass is compiled. The first is the most that
            are worked on at a time.
        refresh_batches: The same, for Hessians.
        passes: The most that a neuron gets.
        budget: The most that is spent on a neuron, in passes at a full batch's efficiency.
        interval: The passes between the first two Hessians.
        growth: The factor by which that interval grows.
        doubts: Whether to pass on a neuron whose Hessian ends flat somewhere. An approximate one
            cannot tell how much is left to gain along a weight that is heading for infinity.
        takes_doubtful: Whether such neurons enter this stage, or wait for a later one.
        widens: Whether columns stored in float32 will do, if the arithmetic is in float64.
        rounding: The width over which the corner of the identity link is rounded.
        provisional: Whether every neuron goes on to the next stage.
        polish: The passes over which the tolerance eases to its final value.
        damping: The share by which the Hessian's diagonal is raised.
        tolerance, memory, caution: As for `quasi_newton`.
    """

    gram: Gram
    focus: int
    batches: tuple[int, ...]
    refresh_batches: tuple[int, ...]
    dtype: type
    tolerance: float
    passes: int
    budget: float = math.inf
    memory: int = 0
    caution: float = 0.0
    interval: float = 1.0
    growth: float = 1.0
    doubts: bool = False
    takes_doubtful: bool = True
    widens: bool = False
    rounding: float = 0.0
    provisional: bool = False
    polish: int = 0
    damping: float = 0.0

    @property
    def decides(self) -> bool:
        """Whether a step's verdict is final, with no check at the stage's end."""
        return not (self.doubts or self.widens or self.provisional)

    def tolerance_at(self, n_passes: int) -> float:
        """Tighter at first, since Newton's method gains digits cheaply where it is quick."""
        return self.tolerance * 3.0 ** min(n_passes - self.polish, 0)


class Planner:
    """Plans a fit from its sizes."""

    def __init__(self, problem: Problem, n_tasks: int, device: Device) -> None:
        layout, design, counts = problem.layout, problem.design, problem.family.counts
        n_chunks, chunk, self.segments = (
            int(design.n_chunks),
            design.scored.shape[1],
            problem.segments,
        )
        self.n_neurons, self.n_own, self.size = n_tasks, layout.n_own, layout.size
        self.slices, self.learns = layout.slices, bool(layout.learned)
        self.n_chunks, self.chunk, self.n_rows = n_chunks, chunk, n_chunks * chunk
        self.quadratic = (
            not counts and problem.family.link_name == "identity"
        )  # one Hessian for all
        self.device, self.n_shared = device, layout.n_shared
        self.prefixes = list(accumulate((term.size for term in layout.shared[:-1]), initial=0))
        self.dense_cost = self.pass_cost = self.n_rows * (4.0 * self.size + _ELEMENTWISE)
        if weighed := coupling_cost(problem, device):
            self.pass_cost -= self.n_rows * (4 * layout.shared[-1].size - weighed)
        # A population's counts gain from float32 and thinning at almost any size.
        small = _SMALL / 30 if counts and self.n_neurons >= 16 else _SMALL
        self.is_small = self.n_neurons * self.n_rows * (self.size**2 + _ELEMENTWISE) <= small

    def stages(self, dtype: type, weak: Bool[np.ndarray, " weight"]) -> list[Stage]:
        """The default solver's stages. `weak` marks the weights that no firm penalty holds."""
        if self.learns:  # its Hessian leaves out the modules' own curvature, which memory learns
            settings: dict[str, Any] = {
                "memory": 20,
                "growth": 1.2,
                "damping": _DAMPING,
                "polish": 8,
            }
            return [replace(self._exact(few=False, polish=0), passes=2000, **settings)]
        if self.is_small:
            return [self._exact(few=False, polish=24)]
        exact, sampled = self._exact(few=True, polish=0), self._sampled()
        thinned = self._first_gram()
        weak_focus, weak_rest = map(np.any, np.split(weak, [1 + self.n_own + thinned.n_shared]))
        first = partial(self._stage, dtype=dtype, few=False, doubts=weak_focus)
        if thinned.n_shared == self.n_shared:
            return [
                first(thinned, tolerance=5e-4, passes=25, memory=4, interval=2, growth=1.3),
                exact,
            ]

        price = self._passes_for(sampled)
        own = partial(first, sampled, tolerance=1e-4, passes=60, memory=8, doubts=weak.any())
        stragglers = own(few=True, interval=max(price / 4, 3), takes_doubtful=weak_rest)
        shared = partial(first, thinned, caution=1 / 6, memory=16, growth=1.4)
        if weak_rest:  # only quick convergence shows that the shared metric hides no flat valley
            return [shared(tolerance=1e-4, passes=20), stragglers, exact]
        # Stay on the shared metric until it has cost about what finishing on the sampled one would.
        stages = [shared(tolerance=2e-3, passes=300, budget=40 + 2 * price), stragglers]
        focus = self._summed(thinned.n_shared, 1)
        settling = self._stage(
            focus, float, few=True, tolerance=1e-5, passes=150, memory=8, widens=True
        )
        return [*stages, *([settling] if weak_focus else []), exact]

    def for_intervals(self, stages: list[Stage]) -> list[Stage]:
        """For a renewal family, whose metric is off by up to the law's shape: learn the rest."""
        return [
            replace(
                stage,
                tolerance=stage.tolerance / 10,
                memory=max(stage.memory, 12),
                growth=max(stage.growth, 1.3),
                passes=2 * stage.passes,
                polish=min(stage.polish, 8),
            )
            for stage in stages
        ]

    def round_corners(self, stages: list[Stage]) -> list[Stage]:
        """For the identity link, whose corner no Hessian sees: round it, less and less."""
        *early, exact = stages
        widths = [10.0**-power for power in range(1, 4 + len(str(self.n_rows)))]
        each = partial(replace, exact, polish=0, passes=60)
        rounded = [each(rounding=width, provisional=width > widths[-1]) for width in widths]
        return [*early, replace(exact, passes=30), *rounded]

    def stage_for_optimizer(self) -> Stage:
        """The one stage of the user's optimizer, where the Hessian serves to test convergence."""
        gram = self._summed(self.n_shared, 1) if self.is_small or self.learns else self._sampled()
        interval = min(max(self._passes_for(gram), 1), 20)
        settings: dict[str, Any] = {"tolerance": 2e-4, "passes": 3000, "interval": interval}
        settings["damping"] = 100 * _DAMPING * self.learns
        return self._stage(gram, float, few=False, **settings)

    def batches(self) -> tuple[int, ...]:
        """The sizes for a pass that is in no stage."""
        return self._stage(self._summed(0, 1), float, few=False, tolerance=0, passes=0).batches

    def covering(self, last: int) -> Stage:
        """A stage whose exact Hessian reaches the flat index `last`."""
        n_shared = min(n for n in (*self.prefixes, self.n_shared) if self.n_own + n >= last)
        return self._stage(self._summed(n_shared, 1), float, few=True, tolerance=0, passes=0)

    def for_evidence(self, terms: Iterable[FrozenTerm], dtype: type) -> Stage:
        """The Hessians that choose these terms' strengths. Wide coupling gets the shared metric."""
        affordable = self.is_small or self._passes_for(self._sampled()) <= _EVIDENCE_PASSES
        ends = [self.slices[t.name].stop for t in terms if affordable or t.role != "coupling"]
        n_shared = max(max(ends, default=0) - 1 - self.n_own, 0)
        # The shared metric is the first stage's too, if the two leave it the same columns.
        gram: Gram = self._summed(n_shared, 1) if ends else self._first_gram()
        if not ends and gram.n_shared == self.n_shared:
            gram = self._thinned(self.prefixes[-1])
        if not self.learns and n_shared > 64 and self.n_rows * n_shared**2 > _SMALL / 10:
            gram = replace(self._sampled(), n_shared=n_shared)
        return self._stage(gram, dtype, few=False, tolerance=0, passes=0)

    def iterations(self, stage: Stage) -> int:
        """The most that a proximal step may take: a few passes' worth, but for an exact stage."""
        exact = stage.focus == self.size and stage.dtype is float
        return 20_000 if exact else max(4 * self.n_rows // self.size, 100)

    def _first_gram(self) -> SummedGram:
        """The thinned Hessian of as many terms as are cheap."""
        grams = [self._thinned(n_shared) for n_shared in (*self.prefixes, self.n_shared)]
        return [grams[0], *(gram for gram in grams if self._passes_for(gram) <= 2)][-1]

    def surveyed_rows(self) -> int:
        """The bins of each chunk that go into the shared metric: up to half a pass's worth."""
        if self.quadratic and self.size < 6 * self.n_neurons:  # all, to save more passes than that
            return self.chunk
        affordable = min(self.n_neurons * self.n_rows / self.size, 100 * self.size)
        return self._per_chunk(max(20 * self.size, affordable, 4096))

    def _exact(self, few: bool, polish: int) -> Stage:
        gram = self._summed(self.n_shared, 1)
        return self._stage(gram, float, few, tolerance=1e-4, passes=300, polish=polish)

    def _per_chunk(self, rows: float) -> int:
        return min(max(power_of_two(rows / self.n_chunks / 1.4), 4), self.chunk)

    def _summed(self, n_shared: int, stride: int) -> SummedGram:
        return SummedGram(
            n_shared, stride, paired=not self.learns and n_shared <= min(2 * self.n_neurons, 64)
        )

    def _thinned(self, n_shared: int) -> SummedGram:
        rows = max(100 * (1 + self.n_own + n_shared), 2048)
        return self._summed(n_shared, min(power_of_two(self.n_rows / rows / 1.99), _MOST_STRIDE))

    def _sampled(self) -> SampledGram:
        affordable = self.dense_cost / (self.size * (2 * self.size + _ELEMENTWISE))
        rows = max(8 * self.size, min(affordable, 32 * self.size), 1024)
        return SampledGram(self.n_shared, self._per_chunk(rows))

    def _passes_for(self, gram: Gram) -> float:
        """The cost of one Hessian, in passes."""
        focus = 1 + self.n_own + gram.n_shared
        if isinstance(gram, SampledGram):
            reading, rows = 1.5, float(gram.per_chunk * self.n_chunks)
            per_row = focus * (2 * focus + _ELEMENTWISE)
        else:
            reading, rows = 1 / gram.stride, self.n_rows / gram.stride
            per_row = (2 if gram.paired else 4) * focus**2
        if self.pass_cost < self.dense_cost:  # half a weighed pass; or for coupling, a dense one
            reading = (
                reading * self.dense_cost / self.pass_cost
                if gram.n_shared == self.n_shared
                else 0.6
            )
        return reading + (rows * per_row + 2 * focus**3) / self.pass_cost

    def _stage(self, gram: Gram, dtype: type, few: bool, **settings: Any) -> Stage:
        """A stage with as many slots as memory allows; or, for stragglers, with `few`."""
        focus, room = 1 + self.n_own + gram.n_shared, self.device.memory / 6
        history = 3 * settings.get("memory", 4) * self.size
        history += self.segments.numbers if self.segments else 0
        slots = min(self.n_neurons, room / (8 * (4 * focus**2 + history + 4 * self.chunk)))
        if few:  # every slot's Hessian is factorized at a refresh, so large ones get the fewest
            slots = min(slots, (8 if focus > 300 else 32) * self.device.alignment)
        sampled = isinstance(gram, SampledGram)
        rows = gram.per_chunk * self.n_chunks if sampled else 4 * self.chunk / gram.stride  # type: ignore[union-attr]
        refreshed = min(slots, room / (4 * focus * (3 * self.device.threads * focus + rows)))
        batches = self._ladder(slots, self.pass_cost, 4)
        refresh_batches = self._ladder(refreshed, self.pass_cost * self._passes_for(gram), 8)
        return Stage(gram, focus, batches, refresh_batches, dtype, **settings)

    def _ladder(self, largest: float, cost: float, ratio: int) -> tuple[int, ...]:
        """Sizes of batch, so close together that one between would not repay its compilation."""
        sizes, align = [max(int(largest), 1)], self.device.alignment
        ratio = 2 if largest * cost > 1e11 * align**2 else ratio
        # A fit of a second or so is mostly run cold, and over before a small batch would pay.
        brief = 2e10 < largest * self.pass_cost / align**2 < 1e11 and cost <= self.pass_cost
        least = 0.3 * largest * self.pass_cost if brief else 5e7 * align**2
        while sizes[-1] > 12 * align and sizes[-1] * cost > least:
            sizes.append(math.ceil(sizes[-1] / ratio / 4) * 4)
        # Where reading the design is the least of the cost, a lone neuron is worth its own size.
        if sizes[-1] > 1 and cost > 5 * self.pass_cost:
            sizes.append(1)
        return tuple(math.ceil(n / align) * align if n >= align else n for n in sizes)
