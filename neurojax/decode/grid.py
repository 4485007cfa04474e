"""The candidate values of a signal, and a prior over them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from neurojax.data.checks import floats, is_traced
from neurojax.data.space import Space
from neurojax.decode.task import Task
from neurojax.describe.grids import check_size
from neurojax.fitting.curves import GRID_POINTS
from neurojax.messages import listing

MAX_POINTS = 2**20
_FEW_VALUES = 32  # a signal with no more is decoded on those alone
_MOST_SAMPLES = 2**17


@dataclass(frozen=True, eq=False)
class Grid:
    """Points in a space. `samples` are values from training, if there was any."""

    space: Space
    points: Float[np.ndarray, "point dimension"]
    samples: Float[np.ndarray, "sample dimension"] | None

    @classmethod
    def of(cls, task: Task, grid: Any) -> "Grid":
        """From an array of points; or for each dimension, its values or how many to take."""
        grid = _readable(grid)
        axes = _by_dimension(grid, len(task.space(None)) if task.encoding else None)
        if axes and np.ndim(grid[0]) > 1:  # as from numpy.meshgrid
            axes, grid = False, np.stack(grid, axis=-1)
        given = len(grid) if axes else np.shape(grid)[-1] if np.ndim(grid) > 1 else None
        space, samples = task.space(given), task.samples
        if grid is None or isinstance(grid, Integral):
            axes, grid = True, [grid] * len(space)
        if axes and len(grid) == len(space):
            each = [_axis(space, i, axis, samples) for i, axis in enumerate(grid)]
            _check_count(math.prod(map(len, each)))
            points = np.stack(np.meshgrid(*each, indexing="ij"), axis=-1)
        elif axes or not np.size(grid) or (given or 1) != len(space):
            raise ValueError(
                f"The signal has {len(space)} dimensions. Give grid= as (point, {len(space)}) "
                "values, or as a tuple with each dimension's values or their number."
            )
        else:
            _check_count(np.size(grid) // len(space))
            points = space.coded(np.reshape(grid, -1) if len(space) == 1 else grid)
        points = np.array(points, np.float64).reshape(-1, len(space))
        if not np.isfinite(points).all():
            raise ValueError("grid has values that are NaN or infinite. Remove them.")
        space.check_radians(points, "grid")
        check_size("Take a coarser grid.", neurons=task.n_neurons, points=len(points))
        return cls(space.turning_as(points), points, samples)

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def axes(self) -> list[Float[np.ndarray, " value"]]:
        """Each dimension's distinct values."""
        return [np.unique(values) for values in self.points.T]

    @cached_property
    def cells(self) -> Int[np.ndarray, " point"] | None:
        """Each point's flat place in the lattice of the `axes`; None if they are scattered."""
        shape = [len(axis) for axis in self.axes]
        if math.prod(shape) > 16 * len(self):
            return None
        places: Any = tuple(map(np.searchsorted, self.axes, self.points.T))
        return np.asarray(np.ravel_multi_index(places, shape))

    @property
    def in_order(self) -> bool:
        """Whether the points fill that lattice, with the last dimension the quickest."""
        full = self.cells is not None and math.prod(map(len, self.axes)) == len(self)
        return full and bool(np.all(self.cells == np.arange(len(self))))

    @cached_property
    def spacing(self) -> Float[np.ndarray, " dimension"]:
        """The usual distance between neighbours, along each dimension."""
        if self.cells is None:
            return np.ptp(self.points, axis=0).clip(1e-300) / len(self) ** (1 / len(self.space))
        return np.array([np.median(np.diff(axis)) if len(axis) > 1 else 1 for axis in self.axes])

    @cached_property
    def distinct(self) -> Bool[np.ndarray, " point"]:
        """False for an angle that is a whole turn from an earlier one, as 360 is from 0."""
        distinct = np.ones(len(self), dtype=bool)
        lattice = math.prod(map(len, self.axes)) <= len(self)
        for values, axis, period in zip(self.points.T, self.axes, self.space.periods, strict=True):
            if period and lattice:
                turned = axis[:, None] - period + np.array([-1e-6, 1e-6]) * period
                distinct &= ~np.isin(values, axis[np.diff(axis.searchsorted(turned))[:, 0] > 0])
        return distinct

    def prior(self, prior: Any) -> Float[Any, " point"]:
        """The chance of each point."""
        if prior is None or isinstance(prior, str):
            if prior not in (None, "flat", "occupancy") or (
                prior == "occupancy" and self.samples is None
            ):
                raise ValueError(
                    f'prior must be "flat", weights, a density, or for a fit "occupancy"; got '
                    f"{prior!r}."
                )
            weights = 1.0 * self.distinct
            if prior != "flat" and self.samples is not None:
                visits, covered = self._in_training
                weights[self.distinct] = covered * (visits + 0.5 if prior else 1.0)
            return weights / weights.sum()
        weights = floats(self._weights(prior), "prior")
        if weights.size != len(self):
            raise ValueError(
                f"prior must give a weight for each of the {len(self)} grid points; got "
                f"{weights.size}. A function is given all the points at once."
            )
        shape = tuple(len(axis) for axis in self.axes)
        if weights.shape != shape == weights.shape[::-1] and self.in_order:
            raise ValueError(f"The grid is {shape}, but prior is {weights.shape}. Transpose it.")
        weights = weights.ravel() * (self.distinct if callable(prior) else 1)
        if not is_traced(weights) and not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
            raise ValueError("prior must be finite, not negative, and not all zero; it is no log.")
        return weights / weights.sum()

    @cached_property
    def _in_training(self) -> tuple[np.ndarray, np.ndarray]:
        once = self if self.distinct.all() else replace(self, points=self.points[self.distinct])
        return once.visits(self.samples)  # type: ignore[arg-type]

    def _weights(self, prior: Any) -> Any:
        """From a function; or by label, from a dict or a pandas Series."""
        if callable(prior):
            return prior(self.space.shown(self.points))
        if len(self.space) == 1 and hasattr(prior, "items"):
            by_value, values = dict(prior.items()), self.space.shown(self.points).tolist()
            if set(values) <= set(by_value):
                return [by_value[value] for value in values]
            if isinstance(prior, Mapping) or any(isinstance(key, str) for key in by_value):
                raise ValueError(
                    f"prior has weights for {listing(map(repr, by_value))}, but needs one for each "
                    f"of {listing(map(repr, values))}."
                )
        return prior

    def visits(
        self, samples: Float[np.ndarray, "sample dimension"]
    ) -> tuple[Int[np.ndarray, " point"], Bool[np.ndarray, " point"]]:
        """How many samples each point is the nearest to; and which points training covered.

        Those are the visited ones, and any in a gap that so few samples would leave by chance.
        """
        samples = samples[:: -(-len(samples) // _MOST_SAMPLES)]
        scaled = self._scaled(samples)
        visits = np.bincount(self._nearest(scaled), minlength=len(self))
        covered = visits > 0
        if not covered.all() and (distinct := self._tree(_distinct(scaled))).n > _FEW_VALUES:
            some = distinct.data[:: -(-distinct.n // 2**10)]
            short, usual = np.quantile(distinct.query(some, [2], p=np.inf)[0], [0.25, 0.5])
            widest = (1.5 * np.log2(distinct.n)) ** (1 / max((~self.space.labelled).sum(), 1))
            gap = usual * (0.51 if short > 0.9 * usual else widest)  # the first, if evenly spaced
            others = self._scaled(self.points[~covered])
            inside = (others >= distinct.mins) & (others <= distinct.maxes)
            close = distinct.query(others, p=np.inf, distance_upper_bound=gap)[0] < np.inf
            covered[~covered] = close & (inside | ~self.space.linear).all(axis=1)
        if not covered.any():
            raise ValueError(
                f"The grid runs from {self.points.min(axis=0)} to {self.points.max(axis=0)}, where "
                f"training never was: that ran from {samples.min(axis=0)} to "
                f'{samples.max(axis=0)}. Give the grid in the signal\'s units, or prior="flat".'
            )
        return visits, covered

    def _scaled(self, points: np.ndarray) -> np.ndarray:
        """In steps of the grid, with labels far apart."""
        scale = np.where(self.space.labelled, 1e-9, self.spacing)
        return self.space.wrapped(points, [0.0] * len(self.space)) / scale

    @property
    def _turns(self) -> Float[np.ndarray, " dimension"]:
        return np.array([p or 0 for p in self.space.periods]) / self.spacing * (1 + 1e-12)

    def _tree(self, scaled: np.ndarray) -> Any:
        from scipy.spatial import KDTree  # slow to import

        turns = self._turns if self._turns.any() else None
        return KDTree(scaled, 64, compact_nodes=False, balanced_tree=False, boxsize=turns)

    def _nearest(self, scaled: np.ndarray) -> Int[np.ndarray, " near"]:
        """The nearest point to each sample that is within a step of one."""
        points = self._scaled(self.points)
        if not self.in_order:
            distances, nearest = self._tree(points).query(scaled, p=np.inf)
            return nearest[distances < 1]
        nearest, near, stride = 0, True, len(self)
        for i, (axis, turn) in enumerate(zip(self.axes, self._turns, strict=True)):
            stride //= len(axis)
            line = np.add.outer([-turn, 0, turn] if turn else [0], points[::stride, i][: len(axis)])
            line, places = np.unique(line, return_index=True)
            place = np.interp(scaled[:, i], line, np.arange(0.5, len(line))).astype(np.int64)
            near &= abs(scaled[:, i] - line[place]) < 1
            nearest += (places % len(axis) * stride)[place]
        return nearest[near]


def _distinct(rows: Float[np.ndarray, "row column"]) -> np.ndarray:
    """As by `np.unique`, which takes ten times as long over rows."""
    keys = sum(column * math.e**i for i, column in enumerate(rows.T))
    order = np.argsort(keys)
    return rows.take(order[np.diff(np.take(keys, order), prepend=-np.inf) > 0], axis=0)


def _readable(grid: Any) -> Any:
    """With NumPy in place of JAX arrays, and a lone number as a count."""
    if is_traced(grid):
        raise TypeError("The grid cannot be traced. Make it with NumPy, or outside the function.")
    if isinstance(grid, tuple | list) or np.ndim(grid):
        return jax.tree.map(lambda x: np.asarray(x) if isinstance(x, jax.Array) else x, grid)
    count = np.asarray(grid).item()
    if not isinstance(count, Integral | None):
        raise ValueError(f"grid takes an array of values, or their whole number; got {grid!r}.")
    return count


def _by_dimension(grid: Any, n_dimensions: int | None) -> bool:
    """Whether a grid has an entry for each dimension, rather than for each point."""
    if not isinstance(grid, tuple | list):
        return False
    nested = any(np.ndim(entry) for entry in grid)
    if nested and isinstance(grid, tuple):
        return True
    if nested and all(np.shape(entry) == (len(grid),) for entry in grid):
        return False
    if n_dimensions:
        return len(grid) == n_dimensions and (nested or n_dimensions > 1)
    return nested and len(grid) < max(map(np.size, grid))


def _check_count(n_points: int) -> None:
    if n_points > MAX_POINTS:
        raise ValueError(
            f"The grid has {n_points:,} points; the limit is {MAX_POINTS:,}. Take a coarser one, "
            "or use gaussian_filter or reconstruct."
        )


def _axis(space: Space, dimension: int, given: Any, samples: np.ndarray | None) -> np.ndarray:
    """One dimension's values: as given, or so many over its range."""
    if np.ndim(given):
        return space.along(dimension, given)
    if levels := space.levels[dimension]:
        return np.arange(len(levels), dtype=np.float64)
    count = GRID_POINTS.get((~space.labelled).sum(), 20) if given is None else given
    if not isinstance(count, Integral) or count < 2:
        raise ValueError(f"grid takes values, or their number, 2 or more; got {given!r}.")
    _check_count(int(count))
    values = None if samples is None else samples[:, dimension]
    if given is None and values is not None and len(np.unique(values[::97])) <= _FEW_VALUES:
        distinct = np.unique(values)
        if len(distinct) <= min(_FEW_VALUES, len(values) / 2):
            return distinct
    if period := space.periods[dimension]:
        low = -period / 2 if values is not None and values.min() < 0 else 0
        return low + period * np.arange(int(count)) / int(count)
    if values is None:
        raise ValueError("A tuning function has no range. Give its stimuli as grid=.")
    return np.linspace(values.min(), values.max(), int(count))
