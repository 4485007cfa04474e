"""Filters and smoothers: on a grid of states, and in the Gaussian approximation.

Each takes a run of steps and the belief next to it, so a long sequence can be done in parts.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from neurojax.core.newton import at_least, climb, solve

Belief = Float[Array, " state"]
Beliefs = Float[Array, "step state"]


class Chain(NamedTuple):
    """A Markov chain over some cells of a lattice, which moves along each axis independently.

    Attributes:
        kernels: For each axis, the chances of going from a row to a column.
        cells: Each state's flat place in the lattice; None if they fill it in order.
        prior: Where it starts and where it jumps to. It never moves to a state of zero prior.
        stay, leak: What each state's chance is multiplied by, to move and to jump.
    """

    kernels: tuple[Float[Array, "cell cell"], ...]
    cells: Int[Array, " state"] | None
    prior: Belief
    stay: Belief
    leak: Belief

    @classmethod
    def of(cls, kernels: tuple[Any, ...], cells: Any, prior: Belief, jump: Any = 0.0) -> "Chain":
        """Rows are scaled to sum to one. `jump` is the chance a step of starting afresh."""
        ones = jnp.ones_like(prior)
        totals = cls(kernels, cells, prior, ones, 0 * ones).back(ones)
        moves = totals > _least(totals)
        stay = (1 - jump) * moves / jnp.where(moves, totals, 1)
        return cls(kernels, cells, prior, stay, 1 - (1 - jump) * moves)

    def onward(self, belief: Belief) -> Belief:
        """The belief a step later."""
        moved, shape = belief * self.stay, [len(kernel) for kernel in self.kernels]
        if self.cells is not None:
            moved = jnp.zeros(math.prod(shape), moved.dtype).at[self.cells].add(moved)
        for kernel in self.kernels:  # each turn takes the first axis, and puts it last
            moved = moved.reshape(len(kernel), -1).T @ kernel
        moved = moved.ravel() if self.cells is None else moved.ravel()[self.cells]
        return jnp.where(self.prior > 0, moved, 0) + belief @ self.leak * self.prior

    def back(self, values: Belief) -> Belief:
        """From each state, the expectation of some values a step later."""
        return jax.linear_transpose(self.onward, self.prior)(values)[0]


def _least(like: Array) -> Any:
    limits = jnp.finfo(like.dtype)
    return limits.tiny / limits.eps


@jax.custom_jvp
def _ratio(a: Array, b: Array) -> Array:
    return a / b


@_ratio.defjvp
def _ratio_jvp(values: tuple[Array, Array], changes: tuple[Array, Array]) -> tuple[Array, Array]:
    """The usual rule squares `b`, which may be tiny."""
    (a, b), (da, db) = values, changes
    return a / b, da / b - a / b * (db / b)


def normalized(prior: Belief, log_likelihood: Float[Array, "*step state"]) -> Array:
    """The posterior."""
    some = prior > _least(prior)
    return jax.nn.softmax(jnp.log(jnp.where(some, prior, 1)) + log_likelihood, where=some)


def forward(
    chain: Chain, before: Belief, log_likelihoods: Beliefs, opens: Bool[Array, " step"]
) -> Beliefs:
    """The belief after each step's evidence. At a step that `opens`, the chain starts afresh."""

    def step(belief: Belief, inputs: tuple[Belief, Array]) -> tuple[Belief, Belief]:
        belief = normalized(jnp.where(inputs[1], chain.prior, chain.onward(belief)), inputs[0])
        return belief, belief

    return jax.lax.scan(step, before, (log_likelihoods, opens))[1]


def backward(
    chain: Chain, after: Belief, filtered: Beliefs, closes: Bool[Array, " step"]
) -> Beliefs:
    """The belief given all the evidence, from those of `forward` and that at the step `after`."""

    def step(later: Belief, inputs: tuple[Belief, Array]) -> tuple[Belief, Belief]:
        belief, last = inputs
        expected = chain.onward(belief)
        some = expected > _least(expected)
        gain = chain.back(jnp.where(some, _ratio(later, jnp.where(some, expected, 1)), 0))
        belief *= jnp.where(last, 1, gain)
        return belief / belief.sum(), belief / belief.sum()

    return jax.lax.scan(step, after, (filtered, closes), reverse=True)[1]


class Normal(NamedTuple):
    """A Gaussian belief, or one for each step."""

    mean: Float[Any, "*step dimension"]
    covariance: Float[Any, "*step dimension dimension"]


class Linear(NamedTuple):
    """`x' = centre + transition @ (x - centre)`, plus Gaussian noise of some covariance."""

    noise: Float[Any, "dimension dimension"]
    transition: Float[Any, "dimension dimension"]
    centre: Float[Any, " dimension"]

    def onward(self, belief: Normal) -> Normal:
        """The belief a step later."""
        mean = self.centre + self.transition @ (belief.mean - self.centre)
        return Normal(mean, self.transition @ belief.covariance @ self.transition.T + self.noise)


def _choose(condition: Array, first: Normal, second: Normal) -> Normal:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)


def gaussian_forward(
    log_likelihood: Callable[[Any, Array], Array],
    dynamics: Linear,
    prior: Normal,
    before: Normal,
    data: Any,
    opens: Bool[Array, " step"],
    derivatives: bool = True,
) -> Normal:
    """The point-process filter: each belief is the Gaussian about its posterior's peak.

    It is Kalman's filter where `log_likelihood(datum, x)` is quadratic in `x`. Where it is far from
    concave, a variance at most doubles in a step. It is quicker without `derivatives`.
    """

    def step(belief: Normal, inputs: tuple[Any, Array]) -> tuple[Normal, Normal]:
        mean, covariance = _choose(inputs[1], prior, dynamics.onward(belief))
        root = jnp.sqrt(covariance) if len(mean) == 1 else jnp.linalg.cholesky(covariance)
        far = jnp.full_like(mean, jnp.inf)
        peak, bend = climb(
            lambda z: log_likelihood(inputs[0], mean + root @ z) - z @ z / 2,
            -far,
            far,
            4,
            derivatives,
        )
        spread = root @ solve(at_least(bend, 0.5), root.T)
        belief = Normal(mean + root @ peak, (spread + spread.T) / 2)
        return belief, belief

    return jax.lax.scan(step, before, (data, opens))[1]


def gaussian_backward(
    dynamics: Linear, after: Normal, filtered: Normal, closes: Bool[Array, " step"]
) -> Normal:
    """Rauch, Tung and Striebel's smoother, from the beliefs of `gaussian_forward`."""

    def step(later: Normal, inputs: tuple[Normal, Array]) -> tuple[Normal, Normal]:
        belief, last = inputs
        expected = dynamics.onward(belief)
        gain = solve(expected.covariance, dynamics.transition @ belief.covariance).T
        mean = belief.mean + gain @ (later.mean - expected.mean)
        covariance = belief.covariance + gain @ (later.covariance - expected.covariance) @ gain.T
        belief = _choose(last, belief, Normal(mean, covariance))
        return belief, belief

    return jax.lax.scan(step, after, (filtered, closes), reverse=True)[1]
