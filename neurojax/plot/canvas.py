"""Axes, labels, legends and images. Text from the user is never read as mathematics."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = Any

RATE = "Rate (spikes/s)"
GREY = "0.6"
UNOBSERVED = "#f3ead8"
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_LONGEST = 24  # characters of a name
IN_LEGEND = 80  # where names that were cut alike would be merged
_TICKS = {"x": 8, "y": 12}  # at most
_STEPS = np.outer(10 ** np.arange(9), [1, 2, 5]).ravel()


def canvas(ax: Axes | None, x: str, y: str, title: str = "") -> Axes:
    """The axes, or those of a new figure, labelled."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(5, 3.5), layout="constrained")[1]
    elif not hasattr(ax, "spines"):
        raise TypeError(f"ax must be one matplotlib Axes; got {type(ax).__name__}.")
    ax.spines[["top", "right"]].set_visible(False)
    if hasattr(locator := ax.xaxis.get_major_locator(), "default_params"):  # the automatic one
        locator.set_params(steps=[1, 2, 5, 10], nbins=6)  # type: ignore[call-arg]
    ax.set_xlabel(x, **_PLAIN)
    ax.set_ylabel(y, **_PLAIN)
    if title:
        ax.set_title(title, fontsize="medium", **_PLAIN)
    return ax


def expect(value: Any, kind: Any, source: str) -> None:
    """Refuse a first argument of the wrong kind. `source` says what gives the right one."""
    if not isinstance(value, kind):
        raise TypeError(f"This plots the result of {source}; got {type(value).__name__}.")


def short(name: object, longest: int = _LONGEST) -> str:
    """As text. A long one loses its middle."""
    text, half = f"{name:.8g}" if isinstance(name, float) else str(name), longest // 2
    return text if len(text) <= longest else f"{text[: half - 1]}…{text[-half:]}"


def legend(ax: Axes, entries: Mapping[str, Any], *, above: bool = False) -> None:
    """Add artists, by name, to the legend. It goes `above` axes that have no free corner."""
    if (old := ax.get_legend()) is not None:
        names = (text.get_text() for text in old.get_texts())
        entries = dict(zip(names, old.legend_handles, strict=True)) | dict(entries)
    if not entries:
        return
    style: Any = {"fontsize": "small", "edgecolor": "none", "handlelength": 1.2, "loc": "best"}
    if above:
        style |= {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
        style |= {"ncols": 2 if len(entries) < 5 else 4, "columnspacing": 1}
    # The names go in afterwards, since matplotlib drops those that start with an underscore.
    new = ax.legend(list(entries.values()), ["-"] * len(entries), labelspacing=0.3, **style)
    for text, name in zip(new.get_texts(), entries, strict=True):
        text.set(text=name, **_PLAIN)


def note(ax: Axes, text: str) -> None:
    """Say why the axes are empty."""
    ax.text(0.5, 0.6, text, color="0.4", ha="center", transform=ax.transAxes, backgroundcolor="w")


def name_ticks(axis: Any, names: Sequence[Any], at: Any = None) -> None:
    """Name the rows or the columns; if there are many, some of them."""
    step = _STEPS[np.searchsorted(_STEPS, len(names) / _TICKS[axis.axis_name])]
    texts = [short(name) for name in names[::step]]
    crowded = axis.axis_name == "x" and sum(map(len, texts)) > 28
    places = np.arange(len(names)) if at is None else at
    axis.set_ticks(places[::step], texts, rotation=90 * crowded, **_PLAIN)


def edges_around(centres: Float[np.ndarray, " cell"]) -> Float[np.ndarray, " cell+1"]:
    """Halfway between neighbours, and as far beyond the ends."""
    if len(centres) == 1:
        return centres[0] + np.array([-0.5, 0.5]) * (min(abs(centres[0]), 1) or 1)
    padded = np.pad(np.asarray(centres, float), 1, "reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2


def shading(values: np.ndarray, signed: bool = False, share: float = 0.995) -> dict[str, Any]:
    """A colour scale from zero, or about it. Of many values, it spans only the `share` least."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    top = np.quantile(sizes, share if sizes.size * (1 - share) > 10 else 1) if sizes.size else 1.0
    return {"cmap": "RdBu_r" if signed else "viridis", "vmin": -top * signed, "vmax": top}


def colorbar(ax: Axes, shown: Any, label: str) -> None:
    """Beside the axes, with a point at each end that some value passes."""
    values, (low, high) = np.ma.filled(shown.get_array(), 0), shown.get_clim()
    ends = ["neither", "min", "max", "both"][(values < low).any() + 2 * (values > high).any()]
    bar = ax.figure.colorbar(shown, ax=ax, extend=ends, aspect=25, pad=0.03)
    bar.set_label(label, **_PLAIN)
    bar.outline.set_visible(False)  # type: ignore[operator]


def image(
    ax: Axes,
    x: Float[np.ndarray, " column+1"],
    y: Float[np.ndarray, " row+1"],
    values: Float[np.ndarray, "row column"],
    label: str,
    **scale: Any,
) -> None:
    """Cells between edges, with a colour bar. NaN is left blank."""
    colorbar(ax, ax.pcolormesh(x, y, values, rasterized=True, **scale), label)
