"""What a population's own past adds to its predictor, bin by bin, and when that has run away."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from neurojax.model.features import Feature, Filtered, FrozenTerm, Reader
from neurojax.model.layout import Layout
from neurojax.model.sources import Source

Lanes = Float[Any, "repeat neuron"]
Pending = Float[Any, "repeat level lag neuron"]

_UNROLLED = 8  # so few functions are quicker one by one than in a matrix product
_SUSTAINED = 0.5  # seconds over which a rate is averaged; but at least 20 bins
_FAST = 200.0  # Hz
_FASTEST = 1e5  # Hz, in any one bin
_AMPLIFIED = 10.0  # times what the other terms alone would give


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


class Activity(NamedTuple):
    """Running means of the responses' size, and of their means without feedback."""

    drawn: Lanes
    driven: Float[Any, " neuron"]


class Limits(NamedTuple):
    """A neuron has run away when its running mean passes `level`, and ten times what it would be
    without feedback; or when one bin's mean is far beyond that, or beyond `most`."""

    level: Float[Any, " neuron"]
    most: Float[Any, " neuron"]
    bins: float  # of the running means

    @classmethod
    def of(cls, dt: float, usual: np.ndarray, counts: bool, max_rate: float | None) -> "Limits":
        """`usual` is the size of each neuron's response a bin."""
        bins = max(_SUSTAINED / dt, 20.0)
        if not counts:
            return cls(1e3 * usual, np.full_like(usual, 1e100), bins)
        level = np.maximum((max_rate or _FAST) * dt, 3 * usual)
        return cls(level, np.maximum(_FASTEST * dt, 100 * level), bins)

    def bursts(self, mean: Array, driven: Array) -> Bool[Array, "*repeat neuron"]:
        """Whether a bin's mean is too great to draw from."""
        reach = 20 * jnp.maximum(jnp.maximum(self.level, 1), _AMPLIFIED * jnp.abs(driven))
        return ~(jnp.abs(mean) <= jnp.minimum(reach, self.most))

    def follow(
        self, activity: Activity, drawn: Lanes, driven: Array, attempts: Any
    ) -> tuple[Activity, Bool[Array, "repeat neuron"]]:
        """Take in a bin, and say who has run away. `attempts` bounds a binomial count."""
        means = (
            old + (jnp.abs(new) - old) / self.bins
            for old, new in zip(activity, (drawn, driven), strict=True)
        )
        activity = Activity(*means)
        limit = jnp.maximum(self.level, _AMPLIFIED * activity.driven)
        if attempts is not None:  # it saturates instead
            limit = jnp.minimum(limit, jnp.maximum(0.95 * attempts, 3 * activity.driven))
        return activity, activity.drawn > limit


class Runaways(NamedTuple):
    """How often each neuron has run away, and in which row of the design it first did."""

    times: Int[Any, "repeat neuron"]
    first: Int[Any, "repeat neuron"]

    def plus(self, away: Bool[Array, "repeat neuron"], row: Any) -> "Runaways":
        """With one more bin."""
        return Runaways(
            self.times + away, jax.lax.select(self.times == 0, row + 0 * self.first, self.first)
        )
