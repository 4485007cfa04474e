"""What the decoders return. A signal of one dimension has no axis for it, and labels are labels."""

from typing import Any, ClassVar

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float

from neurojax.data.checks import floats, is_traced
from neurojax.data.space import Space
from neurojax.describe.grids import check_size
from neurojax.table import Table
from neurojax.tabular import Summary, tabulate

Values = Float[Any, "window dimension"]


class Estimate(eqx.Module, Summary):
    """A signal, decoded in each window.

    Attributes:
        times: In seconds, of the signal in the middle of each window.
        window: The seconds in each; for whole trials, in the shortest.
        names: The signals' own, if they were named.
    """

    space: Space = eqx.field(static=True)
    times: Float[Any, " window"]
    _actual: Values
    _estimate: Values
    window: float | None = eqx.field(static=True, kw_only=True, default=None)
    names: tuple[str, ...] = eqx.field(static=True, kw_only=True, default=())

    _columns: ClassVar[tuple[str, ...]] = ("estimate", "actual")

    @property
    def estimate(self) -> Any:
        """In the signal's units: `(window,)`, or `(window, dimension)`."""
        return self.space.shown(self._estimate)

    @property
    def actual(self) -> Any:
        """The true signal's mean in each window, shaped like `estimate`; NaN if unknown."""
        return self.space.shown(self._actual)

    def error(self, estimate: Any = None) -> Float[Any, " window"]:
        """The distance from `actual`: the short way round a circle, and 1 for a wrong label."""
        coded = self._estimate if estimate is None else self.space.coded(estimate)
        if coded.shape not in (self._actual.shape, self._actual.shape[1:], (1, len(self.space))):
            raise ValueError(
                f"estimate must be one value, or one for each window, {self.actual.shape}; got "
                f"shape {self.space.squeezed(coded).shape}."
            )
        return (self.space.difference(coded, self._actual) ** 2).sum(axis=-1) ** 0.5

    def table(self) -> Table:
        """A row for each window. Several dimensions give `estimate_0`, `estimate_1` and so on."""
        columns: dict[str, Any] = {}
        for name in self._columns:
            each = np.reshape(getattr(self, name), (len(self.times), -1)).T
            columns |= {name + f"_{i}" * (len(each) > 1): x for i, x in enumerate(each)}
        return tabulate([{"time": self.times}], columns | {"error": self.error()})

    def __repr__(self) -> str:
        return self._title()

    def _title(self) -> str:
        text = f"{type(self).__name__}: {len(self.times)} windows, {len(self.space)}-dimensional"
        if not isinstance(self._estimate, np.ndarray) or np.isnan(errors := self.error()).all():
            return text
        if self.space.labelled.all():
            return f"{text}; {1 - np.nanmean(np.sign(errors)):.1%} right"
        return f"{text}; median error {np.nanmedian(errors):.4g}"


class GaussianPosterior(Estimate):
    """Its `estimate` is the `mean`.

    `mean` and `deviation` are shaped like it, in the signal's units; `covariance` is in their
    squares.
    """

    covariance: Float[Any, "window dimension dimension"]

    _columns = ("estimate", "deviation", "actual")

    @property
    def mean(self) -> Any:
        """The same as `estimate`."""
        return self.estimate

    @property
    def deviation(self) -> Any:
        """The standard deviation along each dimension."""
        return self.space.squeezed(self.covariance.diagonal(axis1=1, axis2=2) ** 0.5)


class GridPosterior(Estimate):
    """Its `estimate` is the `map`.

    `map`, `ml`, `mean` and `deviation` are shaped like it, in the signal's units. `grid` is
    `(point,)` or `(point, dimension)`.

    Attributes:
        posterior: Each row sums to one. None under `keep=False`.
    """

    _ml: Values
    _mean: Values
    _deviation: Values
    _points: Float[Any, "point dimension"]
    posterior: Float[Any, "window point"] | None

    _columns = ("estimate", "ml", "mean", "deviation", "actual")

    @property
    def grid(self) -> Any:
        """The points. Those made from axes are in C order: the last dimension is the quickest."""
        return self.space.shown(self._points)

    @property
    def map(self) -> Any:
        """The most probable value."""
        return self.estimate

    @property
    def ml(self) -> Any:
        """The value that makes the window's own responses likeliest, of those the prior allows."""
        return self.space.shown(self._ml)

    @property
    def mean(self) -> Any:
        """The posterior's: circular for an angle; for a label, the most probable."""
        return self.space.shown(self._mean)

    @property
    def deviation(self) -> Any:
        """Its standard deviation; for a label, the chance that the most probable is wrong."""
        return self.space.squeezed(self._deviation)

    def best(self, loss: Any) -> Any:
        """The grid point of least expected loss in each window, shaped like `estimate`.

        Args:
            loss: `"absolute"` or `"squared"` distance; a function `(estimate, truth)` of arrays
                that broadcast; or a matrix, with a row for each estimate.
        """
        posterior, points, n = self._kept(), self._points, len(self._points)
        check_size("Take a coarser grid.", estimates=n, truths=n)
        if isinstance(loss, str) and loss in ("absolute", "squared"):
            squares = (self.space.difference(points[:, None], points) ** 2).sum(axis=-1)
            loss = squares if loss == "squared" else squares**0.5
        elif callable(loss):
            loss = loss(self.grid[:, None], self.grid[None])
        if np.shape(loss) != (n, n) or not (is_traced(loss) or np.isfinite(loss).all()):
            raise ValueError(
                f'loss must be "absolute" or "squared", or give {n} x {n} finite values: one for '
                "each estimate and truth."
            )
        transposed = floats(loss, "loss").T
        best = self._in_parts(lambda rows: (rows @ transposed).argmin(axis=1), posterior)
        return self.space.shown(best.__array_namespace__().asarray(points)[best])

    def region(self, level: float = 0.95) -> Bool[Any, "window point"]:
        """The fewest points that hold `level` of the posterior, and any that tie with them."""
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1; got {level}.")

        def region(rows: Any) -> Any:
            xp = rows.__array_namespace__()
            rising = xp.sort(rows, axis=1)
            outside = (xp.cumsum(rising, axis=1) <= 1 - level).sum(axis=1, keepdims=True)
            return rows >= xp.take_along_axis(rising, outside.clip(max=rows.shape[1] - 1), axis=1)

        return self._in_parts(region, self._kept())

    def _kept(self) -> Float[Any, "window point"]:
        if self.posterior is None:
            raise ValueError("This needs the posterior. Decode without keep=False.")
        return self.posterior

    @staticmethod
    def _in_parts(function: Any, rows: Any) -> Any:
        step = 2**20 // rows.shape[1]
        parts = [function(rows[first : first + step]) for first in range(0, len(rows), step)]
        return rows.__array_namespace__().concat(parts)
