"""`fit_intervals`: an interval law for each neuron, in its usual parameters."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from neurojax.core import laws
from neurojax.core.laws import Law
from neurojax.data.ragged import sums
from neurojax.data.recording import Recording
from neurojax.fitting.device import compiled, elementwise, exact_arithmetic
from neurojax.fitting.reports import some_units
from neurojax.fitting.solver import stationary
from neurojax.fitting.solver.stationary import Estimate
from neurojax.messages import warn
from neurojax.model.families import Renewal
from neurojax.model.segments import Intervals, Segments
from neurojax.table import Table, labels
from neurojax.tabular import Summary, tabulate, with_errors

_METHODS = {"likelihood": stationary.by_likelihood, "moments": stationary.by_moments}


@dataclass(frozen=True, eq=False, repr=False)
class IntervalFit(Summary):
    """One value for each neuron, with times in seconds; NaN where a law could not be fitted.

    Attributes:
        law: With a NumPy array for each parameter.
        units: As for a recording.
        resolution: As for a recording; None if it is to be found from the intervals.
    """

    law: Law
    method: str
    units: Table
    intervals: Intervals
    estimate: Estimate
    resolution: float | None

    @property
    def unit_ids(self) -> list[Hashable]:
        """In the order of every neuron axis."""
        return list(self.units["unit"])

    @property
    def params(self) -> dict[str, Float[np.ndarray, " neuron"]]:
        """The law's, by name."""
        return {field.name: getattr(self.law, field.name).copy() for field in fields(self.law)}

    @property
    def n_intervals(self) -> Int[np.ndarray, " neuron"]:
        """Whole ones."""
        return self.estimate.n_intervals

    def standard_errors(self) -> dict[str, Float[np.ndarray, " neuron"]]:
        """Like `params`: from the observed information, or for moments from the sandwich."""
        kind, estimate = type(self.law), self.estimate
        with exact_arithmetic():
            if estimate.covariance is None:
                estimate = _METHODS[self.method](kind, self.intervals)
            errors = np.asarray(_errors(kind, *estimate[:2]))
        return {name: errors[:, i] + 0 * x for i, (name, x) in enumerate(self.params.items())}

    def log_likelihood(self) -> Float[np.ndarray, " neuron"]:
        """In nats, as a density in seconds."""
        return self._log_likelihood.copy()

    @property
    def aic(self) -> Float[np.ndarray, " neuron"]:
        """It compares with other laws' on the same intervals, and not with a binned model's."""
        return 2 * len(self.params) - 2 * self._log_likelihood

    def density(self, x: ArrayLike) -> Float[np.ndarray, "neuron point"]:
        """Each neuron's, per second, at some intervals."""
        columns = jax.tree.map(lambda values: values[:, None], self.law)
        return elementwise(Law.density, columns, np.ravel(x))

    def table(self) -> Table:
        """A row for each neuron: its parameters with their errors, log-likelihood and AIC."""
        columns = {"intervals": self.n_intervals} | with_errors(self.params, self.standard_errors())
        columns |= {"log_likelihood": self._log_likelihood, "aic": self.aic}
        return tabulate([self.units], columns)

    def _title(self) -> str:
        return f"{self.law.name} intervals, by {self.method}"

    @cached_property
    def _log_likelihood(self) -> Float[np.ndarray, " neuron"]:
        (whole, edges), (lengths, opened, closed) = self.intervals.whole(), self.intervals.open()
        each = jax.tree.map(lambda values: values.repeat(np.diff(edges)), self.law)
        columns = jax.tree.map(lambda values: values[:, None], self.law)
        total = sums(elementwise(type(each).log_density, each, whole), edges)
        total += elementwise(type(each).log_open, columns, lengths, opened | closed).sum(axis=1)
        return total - closed.sum(axis=1) * np.log(self.law.standard[0])


def fit_intervals(
    data: Recording | Any,
    law: str = "gamma",
    method: Literal["likelihood", "moments"] = "likelihood",
) -> IntervalFit:
    """Fit an interval law to every neuron, by maximum likelihood or by the method of moments.

    Args:
        data: A recording, whose open intervals at the edges count as in `Renewal`. Or whole
            intervals in seconds: an array, or a list or a dict by unit id of arrays.
        law: `"exponential"`, `"gamma"`, `"inverse_gaussian"` or `"lognormal"`.
    """
    kind = laws.named(law)
    if method not in _METHODS:
        raise ValueError(f'method must be "likelihood" or "moments"; got {method!r}.')
    ids, intervals, resolution = (
        _recorded(data, law) if isinstance(data, Recording) else _given(data)
    )
    with exact_arithmetic():
        estimate = _METHODS[method](kind, intervals, rough=not intervals.all.open.size)
    known = estimate.converged & (estimate.shaped if kind.shape_name else estimate.active)
    if method == "moments":
        known &= estimate.n_intervals > 0
    if not known.all():
        warn(
            f"{some_units(ids, ~known)} have too few whole intervals, or ones that are all alike, "
            "and so NaN for their parameters."
        )
    fitted = kind.of(*np.where(known, np.exp(estimate.logs.T), np.nan))
    units = data.units if isinstance(data, Recording) else Table(unit=labels(ids))
    return IntervalFit(fitted, method, units, intervals, estimate, resolution)


def _recorded(rec: Recording, law: str) -> tuple[list[Hashable], Intervals, float]:
    Renewal(law).check(rec)
    everywhere = np.ones((1, rec.n_bins), dtype=bool)
    segments = Segments.of(rec, everywhere, np.arange(rec.n_bins), renews=False)
    train, edges = segments.intervals(0, rec.n_neurons)
    in_seconds = Intervals(train._replace(lengths=train.lengths * rec.dt), edges)
    return rec.unit_ids, in_seconds, rec.resolution


def _given(data: Any) -> tuple[list[Hashable], Intervals, None]:
    named = isinstance(data, Mapping)
    arrays = list(data.values()) if named else data
    if not (len(arrays) and np.iterable(next(iter(arrays)))) or getattr(arrays, "shape", ())[
        1:
    ] == (1,):
        arrays = [np.ravel(arrays)]
    ids = list(data if named else range(len(arrays)))
    try:
        lengths = np.concatenate(arrays, dtype=np.float64)
    except (ValueError, TypeError):
        lengths = np.empty((0, 0))
    if lengths.ndim != 1:
        raise ValueError(
            "Give each unit's intervals as one flat array of numbers. For trials, pass a Recording."
        )
    edges = np.fromiter(accumulate(map(len, arrays), initial=0), int)
    if not (lengths.min(initial=1) > 0 and lengths.max(initial=1) < np.inf):
        bad = sums(1.0 * ~((lengths > 0) & (lengths < np.inf)), edges) > 0
        raise ValueError(
            f"Intervals must be positive and finite, but {some_units(ids, bad)} have others. Sort "
            "the spike times and remove duplicates before np.diff, or pass a Recording."
        )
    longest = np.diff(edges).argmax()
    if len(some := lengths[edges[longest] : edges[longest + 1]]) > 20 and (np.diff(some) > 0).all():
        warn("These intervals only grow, as spike times do. If so, pass np.diff(times).")
    return ids, Intervals.of(lengths, edges), None


@partial(compiled, static_argnums=0)
@partial(jax.vmap, in_axes=(None, 0, 0))
def _errors(law: type[Law], logs: Array, covariance: Array) -> Array:
    slopes = jax.jacfwd(lambda at: jnp.stack(jax.tree.leaves(law.of(*jnp.exp(at)))))(logs)
    return jnp.sqrt(jnp.sum(slopes @ covariance * slopes, axis=1))
