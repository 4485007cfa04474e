"""A decoded signal through time, and its posterior."""

from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import sparse

from neurojax.analysis.intervals import quantile
from neurojax.decode import Estimate, GaussianPosterior, GridPosterior
from neurojax.plot.canvas import (
    UNOBSERVED,
    Axes,
    canvas,
    edges_around,
    expect,
    image,
    legend,
    name_ticks,
)

_COLUMNS = 1000  # more windows than this are averaged
_SCATTERED = 40  # levels along a dimension, for grid points that make no lattice
_TRUE = "#e8590c"


def posterior(
    result: Estimate,
    *,
    dimension: int = 0,
    window: tuple[float, float] | None = None,
    at: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The posterior against seconds, under the true path. Time between epochs is tinted.

    A decoder that keeps no grid gives its estimate; `gaussian_filter`, with a 95% band.

    Args:
        dimension: The one to show, summed over any others.
        window: The `(start, stop)` to show, in seconds.
        at: Instead, map the first two dimensions in the window nearest to this time.
    """
    expect(result, Estimate, "a decoder, such as nj.decode.bayes")
    if dimension not in range(len(result.space)):
        raise ValueError(f"dimension must be from 0 to {len(result.space) - 1}; got {dimension}.")
    if at is not None:
        return _snapshot(result, at, ax)
    times = np.asarray(result.times)
    width = result.window or np.diff(times, prepend=-times[0]).min()  # none, if it was traced
    start, stop = window or (times[0] - width / 2, times[-1] + width / 2)
    kept = slice(*np.searchsorted(times, [start - width / 2, stop + width / 2]))
    if not len(times[kept]):
        raise ValueError(f"window={window} misses the result: {times[0]:g} to {times[-1]:g} s.")
    ax, lines = canvas(ax, "Time (s)", _name(result, dimension)), {}

    def along(values: Any) -> Float[np.ndarray, " window"]:
        return result.space.coded(values)[kept, dimension]

    def path(values: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
        """Broken between epochs, and where an angle wraps."""
        turn = result.space.periods[dimension] or np.inf
        breaks = (np.diff(times[kept]) > 1.5 * width) | (np.abs(np.diff(values)) > turn / 2)
        each = times[kept], values, *others
        return [np.insert(1.0 * x, np.flatnonzero(breaks) + 1, np.nan) for x in each]

    if isinstance(result, GridPosterior) and result.posterior is not None:
        (levels,), chances = _marginal(result, kept, [dimension])
        edges, chances = _columns(times[kept], width, chances)
        top = np.nanquantile(np.fmax.reduce(chances, axis=1), 0.75)  # most peaks show well
        scale = {"cmap": _greys(), "vmin": 0, "vmax": top}
        image(ax, edges, edges_around(levels), chances.T, "Posterior probability", **scale)
    elif isinstance(result, GaussianPosterior):
        spread = quantile(0.95, np.inf) * np.sqrt(result.covariance[kept, dimension, dimension])
        x, mean, reach = path(along(result.estimate), spread)
        (lines["decoded"],) = ax.plot(x, mean, color="0.2", lw=1)
        ax.fill_between(x, mean - reach, mean + reach, color="0.2", alpha=0.2, lw=0)
    else:
        (lines["decoded"],) = ax.plot(*path(along(result.estimate)), color="0.2", lw=1)
    if not np.isnan(actual := along(result.actual)).all():
        joined = np.count_nonzero(np.diff(times[kept]) <= 1.5 * width)
        dots = result.space.levels[dimension] or 2 * joined < len(actual)
        style: Any = {"marker": ".", "ls": "", "ms": 4} if dots else {"lw": 1}
        (lines["true"],) = ax.plot(*path(actual), color=_TRUE, **style)
    if names := result.space.levels[dimension]:
        name_ticks(ax.yaxis, names)
    ax.set_xlim(start, stop)
    legend(ax, lines, above=True)
    return ax


def _greys() -> Any:
    from matplotlib import colormaps

    return colormaps["Greys"].with_extremes(bad=UNOBSERVED)


def _name(result: Estimate, dimension: int) -> str:
    names = result.names or ("signal",)
    return names[dimension] if len(names) == len(result.space) else f"{names[0]}[{dimension}]"


def _marginal(
    result: GridPosterior, kept: slice, dimensions: list[int]
) -> tuple[list[np.ndarray], Float[np.ndarray, "window cell"]]:
    """The values along some dimensions, and the chance of each cell of their lattice."""
    points, levels, places = result.space.coded(result.grid), [], []
    for values in points.T[dimensions]:
        if len(result.space) > 1 and len(np.unique(values)) > max(len(values) / 2, _SCATTERED):
            step = np.ptp(values) / _SCATTERED
            values = np.round(values / step) * step
        levels.append(np.unique(values))
        places.append(np.searchsorted(levels[-1], values))
    shape = tuple(map(len, levels))
    cells = np.arange(len(points)), np.ravel_multi_index(tuple(places), shape)
    pool = sparse.csr_array((np.ones(len(points)), cells), (len(points), np.prod(shape)))
    return levels, np.asarray(result.posterior)[kept] @ pool


def _columns(
    times: Float[np.ndarray, " window"], width: float, chances: Float[np.ndarray, "window cell"]
) -> tuple[Float[np.ndarray, " column+1"], Float[np.ndarray, "column cell"]]:
    """The windows, averaged if they are many, with a column of NaN in each gap."""
    step = max(np.ptp(times) / _COLUMNS, width / 2)
    first = np.flatnonzero(np.diff((times - times[0]) // step, prepend=-1))
    sizes = np.diff(first, append=len(times))
    starts, stops = times[first] - width / 2, times[first + sizes - 1] + width / 2
    gaps = np.flatnonzero(starts[1:] - stops[:-1] > 1e-3 * width) + 1
    means = np.add.reduceat(chances, first) / sizes[:, None]
    edges = np.append(np.insert(starts, gaps, stops[gaps - 1]), stops[-1])
    return edges, np.insert(means, gaps, np.nan, axis=0)


def _snapshot(result: Estimate, at: float, ax: Axes | None) -> Axes:
    if not isinstance(result, GridPosterior) or result.posterior is None or len(result.space) < 2:
        raise ValueError("at= needs a posterior on a grid of two dimensions. Leave it out.")
    row = int(np.abs(result.times - at).argmin())
    (x, y), chances = _marginal(result, np.s_[row : row + 1], [0, 1])
    ax = canvas(ax, _name(result, 0), _name(result, 1), f"At {result.times[row]:.6g} s")
    chances, scale = chances.reshape(len(x), len(y)).T, {"cmap": "Greys", "vmin": 0}
    image(ax, edges_around(x), edges_around(y), chances, "Posterior probability", **scale)
    for axis, names in zip((ax.xaxis, ax.yaxis), result.space.levels, strict=False):
        if names:
            name_ticks(axis, names)
    if not np.isnan(actual := result.space.coded(result.actual)[row, :2]).any():
        legend(ax, {"true": ax.plot(*actual, "+", color=_TRUE, ms=9, mew=1.5)[0]}, above=True)
    return ax
