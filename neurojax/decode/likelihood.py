"""A window's log-likelihood as a function of the signal, up to a constant, in three forms.

Each has `at(datum, x)` for one window; and `on_grid`, for many at once, from a `table` of the grid.
"""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Real

from neurojax.coding.code import Code
from neurojax.coding.encoding import Effect
from neurojax.core import likelihoods, links
from neurojax.model.families import Binomial, Family
from neurojax.model.problem import Params

Point = Float[Array, " dimension"]
Points = Float[Any, "point dimension"]
OnGrid = Float[Array, "window point"]
_AT_ONCE = 2**18  # numbers, which then stay in the cache


def stimulus(x: Any) -> Any:
    """As a tuning function takes it."""
    return x[0] if len(x) == 1 else x


class Totals(NamedTuple):
    """Each neuron's summed response, and how many times the code's own window it stands for."""

    response: Float[Any, "*window neuron"]
    exposure: Float[Any, "*window neuron"]


class Summed(eqx.Module):
    """It is linear in the totals, so a whole grid takes two matrix products."""

    code: Code

    def factors(self, x: Point) -> Totals:
        """What each total is multiplied by."""
        return Totals(*self.code.factors(stimulus(x)))

    def at(self, totals: Totals, x: Point) -> Float[Array, ""]:
        return sum(map(jnp.dot, totals, self.factors(x)), jnp.zeros(()))

    def table(self, points: Points) -> Totals:
        return jax.vmap(self.factors, out_axes=1)(points)

    def on_grid(self, totals: Totals, table: Totals) -> OnGrid:
        def add(exposure: Array) -> OnGrid:
            return totals.response @ table.response + exposure @ table.exposure

        alike = (totals.exposure == totals.exposure[0]).all()
        return jax.lax.cond(alike, lambda exposure: add(exposure[:1]), add, totals.exposure)


class Direct(eqx.Module):
    """For Gaussian noise whose covariance depends on the signal."""

    code: Code

    def at(self, totals: Totals, x: Point) -> Float[Array, " *window"]:
        mean, (response, exposure) = self.code.mean(stimulus(x)), totals
        alike = mean + (response - exposure * mean) / jnp.sqrt(exposure)
        return self.code.log_likelihood(alike, stimulus(x))

    def table(self, points: Points) -> Points:
        return points

    def on_grid(self, totals: Totals, table: Points) -> OnGrid:
        return jax.lax.map(partial(self.at, totals), table).T


class Rows(NamedTuple):
    """A window's bins. `rest` is the part of the predictor that does not read the signal."""

    index: Int[Any, " *window"]
    response: Real[Any, "*window neuron time"]
    scored: Bool[Any, "*window neuron time"]
    attempts: Any
    rest: Float[Any, "*window neuron time"]


def kernel(
    family: Family, params: Params, rows: Rows, predictor: Float[Array, "neuron time"]
) -> Float[Array, ""]:
    """The family's, summed over the rows. It is finite, even for a spike at a rate of zero."""
    extra = {name: params[name][:, None] for name in family.extra_parameters}
    predictor = jnp.where(rows.scored, predictor, 0.5)
    if family.counts and family.nonlinearity.log_mean is None:
        bound = jnp.array(-1.0) if isinstance(family, Binomial) else None
        predictor = likelihoods.possible(family.nonlinearity.mean(predictor), bound)
        family = family.with_link(links.identity)
    values = family.kernel(predictor, rows.response, rows.attempts, **extra) / family.noise(extra)
    worst = -(jnp.finfo(values.dtype).max ** 0.5)
    return jnp.where(rows.scored, jnp.where(values > worst, values, worst), 0).sum()


class Binned(eqx.Module):
    """Bin by bin, for any model.

    Attributes:
        steady: The terms whose effect is the same in every bin.
        varying: The others that read the signal, on a design with a chunk for each window.
    """

    steady: Effect
    varying: Effect | None

    def at(self, rows: Rows, x: Point) -> Float[Array, ""]:
        return self._given(rows, (x, self.steady(x)))

    def table(self, points: Points) -> tuple[Points, Float[Array, "point neuron 1"]]:
        return points, jax.vmap(self.steady)(points)

    def on_grid(self, rows: Rows, table: tuple[Points, Array]) -> OnGrid:
        n_points, numbers = len(table[0]), rows.rest[0].size
        points = min(max(_AT_ONCE // numbers, 1), n_points)

        def of_window(rows: Rows) -> Array:
            return jax.lax.map(partial(self._given, rows), table, batch_size=points)

        windows = 2 ** max(_AT_ONCE // (numbers * n_points), 1).bit_length() // 2
        return jax.lax.map(of_window, rows, batch_size=min(windows, len(rows.index)))

    def _given(self, rows: Rows, candidate: tuple[Point, Array]) -> Float[Array, ""]:
        (x, effect), steady = candidate, self.steady
        if self.varying is not None:
            effect = effect + self.varying(x, rows.index)
        return kernel(steady.family, steady.params, rows, steady.linked(rows.rest + effect))


Likelihood = Summed | Direct | Binned
