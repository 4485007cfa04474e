"""Pointwise and simultaneous bands on filters and tuning curves."""

from itertools import count
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from neurojax.analysis.intervals import checked_level, quantile
from neurojax.fitting.curves import Tuning
from neurojax.fitting.posterior import Posterior
from neurojax.fitting.result import Fit
from neurojax.model.features import Filtered
from neurojax.model.sources import Source
from neurojax.table import labels
from neurojax.tabular import Axis, labelled, positions, tabular

_DRAWS = 4000  # the simultaneous band's width is then right to about 1%


@tabular("values", "lower", "upper")
class Band(NamedTuple):
    """A curve for each neuron, between two edges.

    Attributes:
        x: Lags in seconds, `(lag,)`; or a signal's values, `(point,)` or `(*point, dimension)`.
        values: `(neuron, ..., *point)`, with any axes for levels, channels or sources between. A
            filter is on the link's scale, and a tuning curve in spikes a second.
        lower: With `upper`, the band's edges, shaped like `values`.
    """

    x: np.ndarray
    values: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def band(
    fit: Fit,
    name: str,
    level: float = 0.95,
    *,
    units: Any = None,
    simultaneous: bool = False,
    at: ArrayLike | None = None,
    information: str = "expected",
    cluster: Any = None,
) -> Band:
    """`fit.filter(name)` for a filter, or else `fit.tuning_curve(name, at)`, with its band.

    A pointwise band covers each point at `level`, and a simultaneous one each whole curve. The
    edges are NaN where the curve depends on a weight with no finite estimate. `units` is an id or
    a list of them: only those get a row, and cost a Hessian. The last two options are those of
    `Fit.standard_errors`.
    """
    checked_level(level)
    term, indices = fit.layout[name], fit.layout.indices(name)
    neurons = positions(fit.unit_ids, units)
    if isinstance(term.feature, Filtered):
        if at is not None:
            raise ValueError(f"Term {name!r} is a filter, whose lags are fixed. Leave out at=.")
        (x, values), kernel = fit.filter(name), term.feature.kernel
        where = indices.reshape(-1, kernel.shape[1])
        each = fit.posteriors(information, cluster, neurons)
        reach = [_reach(p, kernel, where, None, level, simultaneous) for p in each]
        values = values[neurons]
        edges = [values + side * np.reshape(reach, values.shape) for side in (-1, 1)]
        return labelled(Band(x, values, *edges), *axes_of(fit, name, x, neurons))

    if any(feature.source is None for feature, _ in fit.layout.learned):
        raise ValueError("The link is learned, so the curve has no simple band. Use delta_method.")
    tuning = Tuning(fit.problem, fit.recording, fit.params, name, at)
    columns, rests = tuning.columns(), tuning.rest_gradients()
    where = indices.reshape(-1, columns.shape[-1])
    reach = [
        _reach(posterior, columns[n], where, rests[n], level, simultaneous)
        for n, posterior in zip(neurons, fit.posteriors(information, cluster, neurons), strict=True)
    ]
    centre, half = tuning.predictor, np.zeros_like(tuning.predictor)
    half[neurons] = np.reshape(reach, (-1, *centre.shape[1:]))
    edges = [tuning.mean(centre + side * half)[neurons] for side in (-1, 1)]
    values = np.where(fit.solution.fitted, tuning.mean(centre).T, np.nan).T
    result = Band(tuning.x, values[neurons], np.minimum(*edges), np.maximum(*edges))
    return labelled(result, *axes_of(fit, name, tuning.x, neurons))


def axes_of(fit: Fit, name: str, x: np.ndarray, neurons: Int[np.ndarray, " neuron"]) -> list[Axis]:
    """The labels along each axis of a term's curves: units, levels, channels, then the points."""
    term, units = fit.layout[name], fit.recording.units
    feature = term.feature
    axes: list[Axis] = [{key: values[neurons] for key, values in units.items()}]
    if term.by and (term.by.levels or term.by.width > 1):
        axes += _channels(term.by)
    if isinstance(feature, Filtered):
        sources = [{"source": units["unit"]}] * (term.role == "coupling")
        return [*axes, *(_channels(feature.source) if feature.source else sources), {"lag": x}]
    names = feature.source.names or ["time"]
    if x.ndim == 1 or feature.source.width == 1:
        return [*axes, {names[0]: x}] if x.ndim == 1 else axes
    if len(names) != x.shape[-1]:
        names = [f"{name}[{channel}]" for channel in range(x.shape[-1])]
    if x.ndim - 1 != x.shape[-1]:  # scattered points
        return [*axes, dict(zip(names, x.T, strict=True))]
    lines = (np.moveaxis(x[..., i], i, 0).reshape(x.shape[i], -1)[:, 0] for i in range(len(names)))
    return [*axes, *({title: line} for title, line in zip(names, lines, strict=True))]


def _channels(source: Source) -> list[dict[str, np.ndarray]]:
    if source.levels:
        return [{source.names[0]: labels(source.levels)}]
    titles = ["channel"] if len(source.shape) == 1 else map("channel_{}".format, count())
    return [{title: np.arange(size)} for title, size in zip(titles, source.shape, strict=False)]


def _reach(
    posterior: Posterior,
    columns: Float[np.ndarray, "point function"],
    where: Int[np.ndarray, "curve function"],
    rests: Float[np.ndarray, "curve weight"] | None,
    level: float,
    simultaneous: bool,
) -> Float[np.ndarray, "curve point"]:
    """Half the band's width, for curves that are `columns @ w[where]`, plus `rests @ w`."""
    covariances = posterior.covariance[where[:, :, None], where[:, None]]
    if rests is None and not posterior.loose.size:
        known = posterior.hidden[where] @ np.abs(columns).T <= 1e-9 * np.abs(columns).max()
    else:
        shifts = (
            np.zeros((len(where), len(posterior.mean)))
            if rests is None
            else rests * ~posterior.hidden
        )
        known = np.array(
            [_known(posterior, columns, *each) for each in zip(where, shifts, strict=True)]
        )
        crossed = shifts @ posterior.covariance  # the shift is one more weight, on a constant
        edge = np.column_stack([np.take_along_axis(crossed, where, 1), np.sum(crossed * shifts, 1)])
        covariances = np.pad(covariances, ((0, 0), (0, 1), (0, 1)))
        covariances[:, -1] = covariances[:, :, -1] = edge
        columns = np.column_stack([columns, np.ones(len(columns))])

    scales = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2).clip(1e-300))[..., None]
    values, vectors = np.linalg.eigh(np.nan_to_num(covariances / scales / scales.swapaxes(1, 2)))
    roots = columns @ (scales * vectors * np.sqrt(values.clip(0))[:, None])
    errors = np.linalg.norm(roots, axis=2)
    factors = quantile(level, posterior.n_clusters)
    if simultaneous:
        units = roots * (known / errors.clip(1e-100))[..., None]
        factors = np.maximum(_greatest_deviation(units, level, posterior.n_clusters), factors)[
            :, None
        ]
    return np.where(known, factors * errors.round(140), np.nan)


def _known(posterior: Posterior, columns: np.ndarray, where: np.ndarray, shift: np.ndarray) -> Any:
    rows = np.tile(shift, (len(columns), 1))
    rows[:, where] += columns
    return posterior.determines(rows)


def _greatest_deviation(
    units: Float[np.ndarray, "curve point function"], level: float, n_clusters: float
) -> Float[np.ndarray, " curve"]:
    """Its quantile along each curve, in standard errors, from the same draws on every call."""
    rng = np.random.default_rng(0)
    draws = rng.standard_normal((units.shape[2], _DRAWS), dtype=np.float32)
    if 1 < n_clusters < np.inf:
        draws /= np.sqrt(rng.chisquare(n_clusters - 1, _DRAWS) / (n_clusters - 1))
    greatest = [np.abs(curve @ draws).max(axis=0) for curve in units.astype(np.float32)]
    return np.quantile(greatest, level, axis=1)
