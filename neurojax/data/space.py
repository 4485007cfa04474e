"""The values that a signal can take: each dimension is a line, a circle or a set of labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from neurojax.data.checks import floats, is_traced
from neurojax.messages import listing

TURN = 2 * np.pi
# Methods compute with their argument's own library, NumPy or JAX.
Points = Float[Any, "*point dimension"]


@dataclass(frozen=True)
class Space:
    """A point is a vector of floats, in which a label is its index among the `levels`.

    Attributes:
        periods: For each dimension, one turn if it is an angle.
        levels: For each dimension, its labels if it has any.
        lows: For each angle, where the turn that results are given in starts.
    """

    periods: tuple[float | None, ...]
    levels: tuple[tuple[Any, ...] | None, ...]
    lows: tuple[float, ...]

    @classmethod
    def of(cls, periods: Sequence[Any], levels: Sequence[Any] | None = None) -> "Space":
        levels = tuple(levels or [None] * len(periods))
        turns = (p and float(p) if not x else None for p, x in zip(periods, levels, strict=True))
        return cls(tuple(turns), levels, (0.0,) * len(periods))

    @classmethod
    def sharing(cls, period: Any, n_dimensions: int) -> "Space":
        """From one period for all the dimensions, or one for each."""
        return cls.of(period if np.ndim(period) else [period] * n_dimensions)

    def __len__(self) -> int:
        return len(self.periods)

    @property
    def linear(self) -> np.ndarray:
        """Which dimensions are lines."""
        return np.array([not (p or x) for p, x in zip(self.periods, self.levels, strict=True)])

    @property
    def labelled(self) -> np.ndarray:
        """Which dimensions are labels."""
        return np.array(list(map(bool, self.levels)))

    def turning_as(self, points: Float[np.ndarray, "point dimension"]) -> "Space":
        """With angles given about zero where some of these are negative, and else from zero."""
        negative = list(points.min(axis=0) < 0)
        lows = (
            -p / 2 if p and below else 0.0 for p, below in zip(self.periods, negative, strict=True)
        )
        return replace(self, lows=tuple(lows))

    def check_radians(self, points: Float[Any, "point dimension"], name: str) -> None:
        """Refuse angles that seem to be in the wrong unit."""
        for i, period in enumerate(self.periods):
            if period and not is_traced(points):
                check_radians(np.unique(points[:, i]), period, name)

    def wrapped(self, points: Points, lows: Any = None) -> Points:
        """With each angle in its turn."""
        if not any(self.periods):
            return points
        turns, lows = np.array([p or 1 for p in self.periods]), np.array(lows or self.lows)
        inside = (points - lows) % turns + lows
        return points.__array_namespace__().where(np.array(self.periods, bool), inside, points)

    def difference(self, a: Points, b: Points) -> Points:
        """`a - b`, the short way round for an angle; for labels, one if they differ."""
        apart = self.wrapped(a - b, [-(p or 0) / 2 for p in self.periods])
        xp = apart.__array_namespace__()
        return xp.where(self.labelled, xp.sign(abs(apart)), apart) if any(self.levels) else apart

    def embed(self, points: Points) -> Float[Any, "*point coordinate"]:
        """Where points can be averaged: an angle as its cosine and sine, a label as indicators."""
        xp, parts = points.__array_namespace__(), []
        for i, (period, levels) in enumerate(zip(self.periods, self.levels, strict=True)):
            x = points[..., i : i + 1]
            if period:
                parts += [xp.cos(TURN / period * x), xp.sin(TURN / period * x)]
            else:
                parts.append((x == np.arange(len(levels))) + 0 * x if levels else x)
        return xp.concat(parts, axis=-1)

    def split(self, embedded: Float[Any, "*point coordinate"]) -> list[Any]:
        """Each dimension's coordinates."""
        widths = [2 if p else len(x or [0]) for p, x in zip(self.periods, self.levels, strict=True)]
        ends = np.cumsum(widths)
        return [embedded[..., end - n : end] for end, n in zip(ends, widths, strict=True)]

    def nearest(self, embedded: Float[Any, "*point coordinate"]) -> Points:
        """The inverse of `embed`, for any coordinates."""
        xp, parts = embedded.__array_namespace__(), []
        for x, period, levels in zip(self.split(embedded), self.periods, self.levels, strict=True):
            if period:
                parts.append(xp.atan2(x[..., 1], x[..., 0]) * period / TURN)
            else:
                parts.append(xp.argmax(x, axis=-1) + 0 * x[..., 0] if levels else x[..., 0])
        return self.wrapped(xp.stack(parts, axis=-1))

    def shown(self, points: Points) -> Any:
        """As users have them: with labels, and with no axis for a single dimension."""
        if any(self.levels):
            columns = [
                _labels(levels, x) if levels else x
                for x, levels in zip(np.moveaxis(points, -1, 0), self.levels, strict=True)
            ]
            text = len(self) > 1 and any(x.dtype.kind == "U" for x in columns)
            points = np.stack(columns, axis=-1, dtype=object if text else None)
        return self.squeezed(points)

    def squeezed(self, values: Points) -> Any:
        """With no axis for a single dimension."""
        return values[..., 0] if len(self) == 1 else values

    def coded(self, shown: Any) -> Points:
        """The inverse of `shown`."""
        if not any(self.levels):
            values = floats(shown, "The signal's values")
            return values[..., None] if len(self) == 1 else values
        values = np.asarray(shown, dtype=object)
        columns = [values] if len(self) == 1 else np.moveaxis(values, -1, 0)
        return np.stack([self.along(i, x) for i, x in enumerate(columns)], axis=-1)

    def along(self, dimension: int, shown: Any) -> Float[np.ndarray, " *point"]:
        """`coded`, for values of one dimension. A missing label is NaN."""
        if not (levels := self.levels[dimension]):
            return np.asarray(shown, dtype=np.float64)
        values, lookup = np.asarray(shown, dtype=object), {x: i for i, x in enumerate(levels)}
        lookup |= {x: np.nan for x in values.flat if x not in lookup and _is_missing(x)}
        if unknown := [x for x in dict.fromkeys(values.flat) if x not in lookup]:
            raise ValueError(
                f"The signal is a condition with the levels {listing(map(repr, levels))}; got "
                f"{listing(map(repr, unknown))}."
            )
        return np.array([lookup[x] for x in values.flat], np.float64).reshape(values.shape)


def checked_period(period: Any, shape: tuple[int, ...], angle: bool = False) -> Any:
    """For stimuli of this shape. It can be hashed."""
    each = tuple(None if p is None else float(p) for p in np.ravel(period))
    valid = all(not angle if p is None else 0 < p < np.inf for p in each)
    if not valid or np.shape(period) not in ((), shape):
        others = "" if angle else ", None, or one of these for each dimension"
        raise ValueError(f"period must be a positive number{others}; got {period}.")
    return each if np.ndim(period) else each[0]


def check_radians(angles: Any, period: Any, name: str) -> None:
    """Refuse what seems to be degrees under a period in radians, or the reverse."""
    if not isinstance(angles, np.ndarray) or np.ndim(period) or not angles.size:
        return
    if period in (TURN, np.pi) and 30 <= (most := np.nanmax(np.abs(angles), initial=0)) <= 360:
        raise ValueError(
            f"{name} reaches {most:g}, which seems to be in degrees, but the period is "
            f"{period:.3g}. Convert it with numpy.radians; or give period=360, or 180 for "
            "orientation; or wrap the radians."
        )
    if period in (180, 360):
        spans = np.ptp(angles) * np.array([1, 1 + 1 / max(angles.size - 1, 1)])
        if np.isclose(spans, np.radians(period), rtol=1e-6).any():
            raise ValueError(
                f"{name} spans one turn in radians, but the period is {period:g}. Convert it with "
                "numpy.degrees."
            )


def _is_missing(label: Any) -> bool:
    return label is None or bool(label in ("", "nan") or label != label)


def _labels(levels: tuple[Any, ...], indices: np.ndarray) -> np.ndarray:
    """A missing one is NaN, or "" among text."""
    labels, missing = np.array(levels), np.isnan(indices)
    chosen = labels[np.where(missing, 0, indices).astype(int)]
    blank = "" if labels.dtype.kind == "U" else np.nan
    return np.where(missing, blank, chosen) if missing.any() else chosen
