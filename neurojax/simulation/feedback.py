"""What a population's own past adds to its predictor, bin by bin."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from neurojax.model.features import Feature, Filtered, FrozenTerm
from neurojax.model.layout import Layout
from neurojax.model.reading import Reader
from neurojax.model.sources import Source

Lanes = Float[Any, "repeat neuron"]
Pending = Float[Any, "repeat level lag neuron"]

_UNROLLED = 8  # so few functions are quicker one by one than in a matrix product


def feeds_back(term: FrozenTerm) -> bool:
    """Whether a term reads the responses."""
    return isinstance(term.feature, Filtered) and term.feature.source is None


class Loop(eqx.Module):
    """A history or coupling term. It keeps what the responses so far will add to the coming bins,
    which takes no sum over lags.

    For history, `weights` is each neuron's filter, and there is no kernel.
    """

    kernel: Float[Any, "lag function"] | None
    weights: Float[Any, "level lag neuron"] | Float[Any, "source level function target"]
    by: Source | None = eqx.field(static=True)

    @classmethod
    def of(cls, layout: Layout, term: FrozenTerm, weights: np.ndarray, dtype: Any) -> "Loop":
        """From every neuron's flat weights."""
        kernel, n = np.asarray(term.feature.kernel), layout.n_neurons  # type: ignore[attr-defined]
        own = weights[:, layout.slices[term.name]]
        if term.role == "own":
            filters = own.reshape(n, -1, kernel.shape[1]) @ kernel.T
            return cls(None, filters.transpose(1, 2, 0).astype(dtype, "C"), term.by)
        between = own.reshape(n, -1, n, kernel.shape[1]).transpose(2, 1, 3, 0)
        return cls(kernel.astype(dtype), between.astype(dtype, "C"), term.by)

    @classmethod
    def all_of(cls, layout: Layout, weights: np.ndarray, dtype: Any) -> list["Loop"]:
        """History rides in the unused place of coupling to oneself, if they have one basis."""
        terms, weights = list(filter(feeds_back, layout.terms)), weights.copy()
        if shared := layout.own_among_shared():
            own, neurons = np.r_[1 : 1 + layout.n_own], np.c_[: layout.n_neurons]
            weights[neurons, own + layout.n_own * (neurons + 1) + shared.start] = weights[:, own]
            terms = [term for term in terms if term.role != "own"]
        return [cls.of(layout, term, weights, dtype) for term in terms]

    def empty(self, repeats: int) -> Pending:
        """With no past."""
        if self.kernel is None:
            return np.zeros((repeats, *self.weights.shape), self.weights.dtype)
        _, n_levels, _, n = self.weights.shape
        return np.zeros((repeats, n_levels, len(self.kernel), n), self.weights.dtype)

    def gates(self, read: Reader) -> Float[Array, "time level"] | None:
        """What each level's effect is multiplied by, in one chunk."""
        return Feature(self.by)(read)[:, 0].T if self.by else None

    def now(self, pending: Pending, gates: Array | None) -> Lanes:
        """What it adds to this bin's predictor."""
        return (
            pending[:, 0, 0] if gates is None else (pending[:, :, 0] * gates[:, None]).sum(axis=1)
        )

    def after(self, pending: Pending, kept: Lanes, drawn: Lanes) -> Pending:
        """One bin later. What was pending is dropped unless it is `kept`."""
        later = jnp.pad(pending[:, :, 1:], ((0, 0), (0, 0), (0, 1), (0, 0)))
        drawn, later = drawn.astype(pending.dtype), jnp.where(kept[:, None, None] > 0, later, 0)
        if self.kernel is None:
            return later + drawn[:, None, None] * self.weights
        sparse = len(drawn) == 1 and jax.default_backend() == "cpu"
        sizes = (
            _rows_at(drawn[0], self.weights)[None]
            if sparse
            else jnp.tensordot(drawn, self.weights, 1)
        )
        if self.kernel.shape[1] > _UNROLLED:
            return later + self.kernel @ sizes
        return later + sum(k[:, None] * sizes[:, :, i, None] for i, k in enumerate(self.kernel.T))


def _rows_at(drawn: Float[Array, " source"], weights: Array) -> Array:
    """`drawn @ weights`, reading only the rows of the few neurons that have just fired."""
    n = len(drawn)
    sources = jnp.arange(n, dtype=jnp.int32)

    def after(source: Any) -> Array:
        return jnp.where((drawn != 0) & (sources > source), sources, n).min()

    def add(state: tuple[Array, Array]) -> tuple[Array, Array]:
        source, total = state
        return after(source), total + drawn[source] * weights[source]

    start = after(-1), jnp.zeros_like(weights[0])
    return jax.lax.while_loop(lambda state: state[0] < n, add, start)[1]
