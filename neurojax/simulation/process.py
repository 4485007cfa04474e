"""A model with its parameters, laid out on a recording's signals and epochs, ready to draw from.

The terms that read only signals give a drive, by the code that fits them.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from neurojax.core.module import changed
from neurojax.data.recording import Recording
from neurojax.model.binding import even_batch, power_of_two, stream
from neurojax.model.families import Family
from neurojax.model.layout import Layout
from neurojax.model.problem import Params, Problem, each_neuron
from neurojax.simulation.feedback import Loop, feeds_back
from neurojax.simulation.runaways import Limits

_LANES, _CPU_LANES = 2**14, 2**7  # repeats times neurons; a CPU's scan must stay in its cache


class Bin(NamedTuple):
    """What is known of a bin before anything is drawn; or with time first, of a chunk."""

    place: Int[Array, ""]  # in its chunk
    closes: Bool[Array, ""]  # an epoch
    drive: Float[Array, " neuron"]
    scored: Bool[Array, " neuron"]
    attempts: Any
    gates: list[Any]  # for each loop


class Drawn(NamedTuple):
    """One chunk's responses. For a renewal family, also its spikes' times in bins, NaN-padded."""

    responses: Float[Any, "time repeat neuron"]
    times: Float[Any, "spike repeat neuron"] | None = None


class Process(eqx.Module):
    """A pytree of all that drawing reads.

    Attributes:
        problem: Without the terms that feed back, which are the `loops`.
        closes: The last row of each epoch.
        fitted: The neurons that have parameters to draw from.
        repeats: How many are drawn side by side.
    """

    problem: Problem
    params: Params
    loops: list[Loop]
    limits: Limits
    closes: Bool[Any, "chunk time"]
    fitted: Bool[Any, " neuron"]
    repeats: int = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        layout: Layout,
        family: Family,
        params: Params,
        rec: Recording,
        limits: Limits,
        fitted: np.ndarray,
        repeats: int,
    ) -> "Process":
        """For equal batches of the `repeats`. Bins near an epoch's edge are drawn too."""
        loops = Loop.all_of(layout, layout.pack(params, np), np.float32 if family.counts else float)
        lanes = _CPU_LANES if loops and jax.default_backend() == "cpu" else _LANES
        repeats = even_batch(repeats, max(lanes // layout.n_neurons, 1))
        chunk = np.clip(2**18 // (layout.n_neurons * repeats + layout.size), 2**8, 2**13)
        design, rows = stream(layout, rec, family.attempts_signal, False, power_of_two(chunk))
        driving = changed(layout, terms=tuple(t for t in layout.terms if not feeds_back(t)))
        problem = Problem(design, family, rows).with_layout(driving)
        closes = np.isin(np.arange(rec.span.start, rec.span.stop) + 1, rec.bins.edges)
        return cls(problem, params, loops, limits, problem.by_row(closes), fitted, repeats)

    @property
    def family(self) -> Any:
        return self.problem.family

    @property
    def lanes(self) -> tuple[int, int]:
        """The repeats and the neurons."""
        return self.repeats, len(self.fitted)

    @property
    def law(self) -> Any:
        """A renewal family's, for each neuron, with a mean of one."""
        return self.family.unit_law(self.params, len(self.fitted))

    def bins(self, index: Int[Array, ""]) -> Bin:
        """Those of one chunk."""
        design, params = self.problem.design, self.params
        _, drives = each_neuron(design, self.family, params, lambda _, drive: drive, linked=False)
        chunk, read = design.chunk(index), design.reader(index)
        return Bin(
            place=jnp.arange(chunk.scored.shape[1], dtype=jnp.int32),
            closes=self.closes[index],
            drive=drives(chunk).T,
            scored=chunk.scored.T & self.fitted,
            attempts=None if chunk.attempts is None else chunk.attempts[0][:, None],
            gates=[loop.gates(read) for loop in self.loops],
        )

    def mean(self, predictor: Float[Array, "... neuron"], now: Bin) -> Float[Array, "... neuron"]:
        """The expected response; zero where there is none to draw."""
        by_neuron = predictor.reshape(-1, predictor.shape[-1]).T
        predictor = self.problem.layout.linked(self.params, by_neuron).T.reshape(predictor.shape)
        return jnp.where(now.scored, self.family.mean(predictor, now.attempts), 0)

    def spread(self, now: Bin) -> Any:
        """The family's dispersion; or if it is not of counts, its standard deviation."""
        if self.family.counts:
            return self.family.dispersion(now.attempts, self.params)
        return jnp.sqrt(self.family.normal_variance(self.params)) * now.scored
