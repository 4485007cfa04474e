"""Confidence intervals on weights, and on any function of them.

Under a penalty they are credible intervals, with the penalty as the prior and its strength held.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float
from scipy import special

from neurojax.analysis.bounds import one_sided_bounds
from neurojax.fitting.device import exact_arithmetic
from neurojax.fitting.posterior import Posterior
from neurojax.fitting.result import Fit
from neurojax.table import Table
from neurojax.tabular import labelled, tabular, tabulate


class Interval(NamedTuple):
    """Both ends, in the parameter's units and of its shape, `(neuron, ...)`."""

    lower: Any
    upper: Any


@tabular()
class Estimate(NamedTuple):
    """A value, its error and an interval. Each is `(neuron, ...)`, in the value's own units."""

    value: Any
    standard_error: Any
    lower: Any
    upper: Any

    def table(self: Any) -> Table:
        """A row for each neuron and `quantity`: each element of each of the function's results."""
        names = [
            jax.tree_util.keystr(path, simple=True, separator=".") + str(list(at) or "")
            for path, leaf in jax.tree.leaves_with_path(self.value)
            for at in np.ndindex(np.shape(leaf)[1:])
        ]
        if names == [""]:
            return tabulate(self.axes, self._asdict())
        columns = {
            name: np.hstack([np.reshape(x, (len(x), -1)) for x in jax.tree.leaves(part)])
            for name, part in self._asdict().items()
        }
        units = self.axes or [{"unit": range(len(columns["value"]))}]
        return tabulate([*units, {"quantity": names}], columns)


def checked_level(level: float) -> float:
    """Refuse a percentage, or a significance level."""
    if not 0.5 <= level < 1:
        raise ValueError(f"level must be at least 0.5 and under 1, such as 0.95; got {level}.")
    return level


def quantile(level: float, n_clusters: Any) -> Any:
    """The standard errors to each side: by the normal law, or for a sandwich by Student's."""
    return special.stdtrit(np.minimum(n_clusters, 1e15) - 1, (1 + checked_level(level)) / 2)


def spread_of(posterior: Posterior) -> tuple[Float[np.ndarray, " parameter"], float]:
    """What intervals need of it: the variances, and the number of clusters."""
    return np.append(posterior.variances, posterior.extra), posterior.n_clusters


def flat_intervals(
    fit: Fit, level: float, spreads: Iterable[tuple[np.ndarray, float]]
) -> Float[np.ndarray, "3 neuron parameter"]:
    """The standard errors and both ends, for the flat weights and then the family's parameters."""
    variances, n_clusters = map(np.array, zip(*spreads, strict=True))
    values, errors, size = flat_parameters(fit), np.sqrt(variances), fit.layout.size
    reach = np.multiply.outer([-1, 1], errors * quantile(level, n_clusters)[:, None])
    ends = values + reach
    if fit.model.family.searched:  # it may be zero
        ends[..., size:] = ends[..., size:].clip(0)
    else:
        ends[..., size:] = values[:, size:] * np.exp(reach[..., size:] / values[:, size:])
    signs, bounds = np.sign(fit.solution.identification.limits), one_sided_bounds(fit, level)
    ends[0, :, :size] = np.select([signs < 0, signs > 0], [-np.inf, bounds], ends[0, :, :size])
    ends[1, :, :size] = np.select([signs < 0, signs > 0], [bounds, np.inf], ends[1, :, :size])
    return np.stack([errors, *ends])


def flat_parameters(fit: Fit) -> Float[np.ndarray, "neuron parameter"]:
    """The flat weights, then the family's parameters."""
    extra = (fit.params[name] for name in fit.model.family.extra_parameters)
    return np.column_stack([fit.solution.weights, *extra])


def _named(fit: Fit, flat: Any) -> dict[str, Any]:
    names, size = fit.model.family.extra_parameters, fit.layout.size
    return fit.layout.unpack(flat[..., :size]) | {
        n: flat[..., size + i] for i, n in enumerate(names)
    }


def confidence_intervals(
    fit: Fit, level: float = 0.95, *, information: str = "expected", cluster: Any = None
) -> dict[str, Interval]:
    """`(lower, upper)` for each of `fit.params`. The options are those of `Fit.standard_errors`.

    A weight under which no spike falls has no Wald interval. It gets an infinite end, and a
    one-sided bound: the value at which seeing no spike has a chance of `1 - level`.
    """
    checked_level(level)
    _, *ends = flat_intervals(fit, level, map(spread_of, fit.posteriors(information, cluster)))
    lower, upper = (_named(fit, end) for end in ends)
    return {name: Interval(lower[name], upper[name]) for name in lower}


def delta_method(
    fit: Fit,
    function: Callable[[dict[str, Any]], Any],
    level: float = 0.95,
    *,
    information: str = "expected",
    cluster: Any = None,
) -> Estimate:
    """A JAX function of one neuron's parameters, with its error, for every neuron.

    `function` takes a dict like `fit.params` without the neuron axis, and returns a number, an
    array, or a dict or tuple of them. The error is NaN where it depends on a weight that has none.
    """

    def results(flat: Array) -> Any:
        return jax.tree.map(lambda x: jnp.asarray(x, float), function(_named(fit, flat)))

    def with_slopes(flat: Array) -> tuple[Any, Array]:
        return results(flat), jax.jacrev(lambda at: ravel_pytree(results(at))[0])(flat)

    checked_level(level)
    with exact_arithmetic():
        values, jacobians = jax.device_get(jax.jit(jax.vmap(with_slopes))(flat_parameters(fit)))
    errors, quantiles = np.empty(jacobians.shape[:2]), np.empty((len(jacobians), 1))
    for n, posterior in enumerate(fit.posteriors(information, cluster)):
        slopes, extra = np.split(
            np.where(np.isinf(jacobians[n]), np.nan, jacobians[n]), [fit.layout.size], axis=1
        )
        variances = np.sum(slopes @ posterior.covariance * slopes, axis=1)
        variances += np.where(extra == 0, 0, extra**2 * posterior.extra).sum(axis=1)
        errors[n] = np.where(posterior.determines(slopes), np.sqrt(variances.clip(0)), np.nan)
        quantiles[n] = quantile(level, posterior.n_clusters)
    leaves, structure = jax.tree.flatten(values)
    flat = np.hstack([leaf.reshape(len(leaf), -1) for leaf in leaves])
    edges = np.cumsum([leaf[0].size for leaf in leaves[:-1]], dtype=int)

    def shaped(array: np.ndarray) -> Any:
        parts = zip(np.split(array, edges, axis=1), leaves, strict=True)
        return jax.tree.unflatten(structure, [part.reshape(leaf.shape) for part, leaf in parts])

    parts = flat, errors, flat - quantiles * errors, flat + quantiles * errors
    return labelled(Estimate(*map(shaped, parts)), fit.recording.units)
