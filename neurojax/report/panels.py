"""Plots as data: each `Panel` holds every neuron's numbers, and the page draws one on demand."""

import base64
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import numpy as np
from jaxtyping import Float, Int

Curves = Float[np.ndarray, "neuron series point"]


@dataclass(frozen=True)
class Axis:
    """`names` label the whole numbers from zero. `span` is a range that it must include."""

    label: str
    log: bool = False
    names: list[str] | None = None
    span: tuple[float, float] | None = None


@dataclass(frozen=True)
class Panel:
    """One plot for each neuron.

    Attributes:
        marks: How each series is drawn; the last serves for the rest. As an `"image"`, the series
            are its rows, from the bottom of `y.span` to the top.
        names: Of the series; or, with `which`, of all that a neuron's may be.
        which: Each series' index in `names`; -1 where the neuron has no such series.
        links: The neuron that each of the `names` stands for, if they do.
        guide: A dashed line, at a level or on the `"diagonal"`.
        shade: A range of `x` to mark as held out.
        notes: A line for each neuron, under the `caption`.
        wide: Whether it takes a whole row of the page.
    """

    title: str
    caption: str
    x: Axis
    y: Axis
    at: Float[np.ndarray, " point"]
    values: Curves
    lower: Curves | None = None
    upper: Curves | None = None
    _: KW_ONLY
    marks: tuple[Literal["line", "bars", "dots", "image"], ...] = ("line",)
    names: list[str] = field(default_factory=list)
    which: Int[np.ndarray, "neuron series"] | None = None
    links: list[int] | None = None
    guide: float | Literal["diagonal"] | None = None
    shade: tuple[float, float] | None = None
    notes: list[str] | None = None
    wide: bool = False


def as_json(value: Any) -> Any:
    """For `json.dumps`. An array goes as its shape, and its float32 values in base 64."""
    if isinstance(value, Axis | Panel):
        return vars(value)
    if isinstance(value, np.generic):
        return value.item()
    finite = np.where(np.abs(value) < np.finfo(np.float32).max, value, np.nan)
    return {
        "shape": value.shape,
        "base64": base64.b64encode(finite.astype("<f4").tobytes()).decode(),
    }


def spread(n: int, most: int, log: bool = False) -> Int[np.ndarray, " index"]:
    """Up to `most` of `n` indices, from the first to the last."""
    if n <= most:
        return np.arange(n)
    return np.unique((np.geomspace if log else np.linspace)(1, n, most).round().astype(int)) - 1
