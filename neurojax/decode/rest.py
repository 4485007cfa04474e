"""The part of a fit's predictor that does not read the decoded signal, such as history."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from neurojax.coding.encoding import Encoding
from neurojax.core import links
from neurojax.core.design import Chunk
from neurojax.data.checks import is_traced
from neurojax.data.recording import Recording
from neurojax.data.windows import Windows
from neurojax.decode.likelihood import Rows, Totals
from neurojax.fitting.reports import some_units
from neurojax.messages import warn
from neurojax.model.binding import stream
from neurojax.model.families import Family, Gaussian, Poisson
from neurojax.model.problem import Params, each_neuron
from neurojax.model.streaming import StreamedDesign

_BEYOND = np.log(20)
PerNeuron = Float[Any, "neuron 1"]


class Rest(eqx.Module):
    """Under the exponential link, a burst unlike any in training can make it predict millions of
    spikes, which would outweigh every other neuron. Such bins are left out.

    Attributes:
        whole: The design, with all the terms.
        median, ceiling: Its usual value, and that past which it may have run away.
        usual: The mean response in training.
    """

    whole: StreamedDesign
    layout: Any
    family: Family
    params: Params
    used: Bool[Any, "neuron 1"]
    median: PerNeuron
    ceiling: PerNeuron
    usual: PerNeuron

    @classmethod
    def of(cls, encoding: Encoding, rec: Recording, chunk: int | Windows) -> "Rest":
        model, family = encoding.fit.model, encoding.family
        hidden, attempts = encoding.unknowns.hidden_in(rec), family.attempts_signal
        design, _ = stream(encoding.fit.layout, hidden, attempts, model.drop_edges, chunk)
        median, most = encoding.rest_range
        ceiling = most + (_BEYOND if family.counts and encoding.link is links.exp else np.inf)
        each = (x[:, None] for x in (encoding.used, median, ceiling, encoding.usual))
        return jax.device_put(cls(design, encoding.rest, family, encoding.params, *each))

    def rows(self, index: Int[Array, ""]) -> tuple[Rows, Bool[Array, " neuron"]]:
        """Those of one chunk; and the neurons that ran away in it."""

        def one(rows: Chunk, rest: Array) -> Rows:
            return Rows(None, rows.response, rows.scored, rows.attempts, rest)

        design = replace(self.whole, layout=self.layout)
        design, of_chunk = each_neuron(design, self.family, self.params, one)
        rows = of_chunk(design.chunk(index))
        wild = rows.scored & self.used & (rows.rest > self.ceiling)
        wild &= self.usual * jnp.exp(rows.rest - self.median) > 2.0 * rows.response + 2
        return rows._replace(index=index, scored=rows.scored & self.used & ~wild), wild.any(axis=1)

    def as_gain(self, rows: Rows) -> Totals:
        """Under Poisson's exponential link, it multiplies the time observed."""
        each = rows.response.astype(rows.rest.dtype), jnp.exp(rows.rest - self.median)
        return Totals(*(jnp.where(rows.scored, x, 0).sum(axis=1) for x in each))

    def as_shift(self, rows: Rows) -> Totals:
        """Under the Gaussian's identity link, it comes off the response."""
        shifted = jnp.where(rows.scored, rows.response - (rows.rest - self.median), 0)
        return Totals(shifted.sum(axis=1), rows.scored.sum(axis=1, dtype=shifted.dtype))


# The families and links under which a window's totals still say all.
DIGESTS: dict[Any, Any] = {
    (Poisson, links.exp): Rest.as_gain,
    (Gaussian, links.identity): Rest.as_shift,
}


class Runaways:
    """Reads chunks of a `Rest`, and notes the neurons that had bins left out."""

    def __init__(self) -> None:
        self._seen: list[np.ndarray] = []

    def read(self, rest: Rest, digest: Callable[..., Any] | None, chunks: np.ndarray) -> Any:
        """The rows of some chunks, or a digest of each."""
        data, wild = _each_chunk(rest, digest, chunks.astype(np.int32))
        if not is_traced(wild):
            self._seen.append(np.asarray(wild))
        return data

    def report(self, rec: Recording) -> None:
        if (wild := np.any(self._seen, axis=0)).any():
            warn(
                f"{some_units(rec.unit_ids, wild)} are left out of some bins, where the model's "
                "other terms predict far more spikes than there are, or than anywhere in training. "
                "Look for artefacts there, or use the softplus link."
            )


@eqx.filter_jit
def _each_chunk(rest: Rest, digest: Any, chunks: Int[Any, " chunk"]) -> tuple[Any, Array]:
    def one(index: Array) -> tuple[Any, Array]:
        rows, wild = rest.rows(index)
        return digest(rest, rows) if digest else rows, wild

    data, wild = jax.lax.map(one, chunks)
    return data, wild.any(axis=0)
