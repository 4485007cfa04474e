"""Sets of curves: a few in colour with their bands, or many as an image or as faint lines."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from neurojax.plot.canvas import (
    GREY,
    IN_LEGEND,
    Axes,
    edges_around,
    image,
    legend,
    name_ticks,
    note,
    shading,
    short,
)
from neurojax.tabular import Axis, positions

FEW = 8  # the most curves that get their own colour and band


def ids_of(result: Any, n: int) -> list[Any]:
    """A result's unit ids; the positions, if it was made from bare arrays."""
    return result.unit_ids or list(range(n))


def one_unit(ids: Sequence[Any], unit: Any) -> int:
    """The position of the unit for a plot that shows only one."""
    if len(found := positions(ids, unit)) != 1:
        raise ValueError(f"This plot shows one unit. Choose it by id, as in unit={ids[0]!r}.")
    return int(found[0])


def title_of(ids: Sequence[Any], neurons: Any) -> str:
    """The unit's name, if there is just one."""
    return f"Unit {short(ids[neurons[0]])}" if len(neurons) == 1 else ""


class Curves(NamedTuple):
    """Each has a row of `keys`, such as its unit and its condition, under the `kinds`."""

    x: Float[np.ndarray, "*curve point"]
    values: Float[np.ndarray, "curve point"]
    edges: Float[np.ndarray, "edge curve point"]  # of the band; none, or two
    kinds: list[str]
    keys: list[tuple[Any, ...]]

    @classmethod
    def of(cls, x: np.ndarray, axes: Sequence[Axis], *arrays: np.ndarray) -> "Curves":
        """From values, and any band, whose leading `axes` are the units' and then any others."""
        flat = np.reshape(arrays, (len(arrays), -1, arrays[0].shape[-1]))
        named = [next(iter(axis.items())) for axis in axes]
        named = [(kind, keys) for kind, keys in named if len(keys) > 1]
        keys = list(product(*(keys for _, keys in named)))
        return cls(x, flat[0], flat[1:], [kind for kind, _ in named], keys)

    @classmethod
    def picked(
        cls, result: Any, neurons: Int[np.ndarray, " neuron"], x: np.ndarray, *arrays: np.ndarray
    ) -> "Curves":
        """Those of some of a result's neurons."""
        ids = ids_of(result, len(arrays[0]))
        axes = [{"unit": [ids[n] for n in neurons]}, *result.axes[1 : arrays[0].ndim - 1]]
        return cls.of(x, axes, *(values[neurons] for values in arrays))

    @property
    def few(self) -> bool:
        return len(self.values) <= FEW

    @property
    def names(self) -> list[str]:
        """For a legend. A number is told by its kind; text speaks for itself."""
        return [
            ", ".join(
                f"{kind} " * (not isinstance(key, str)) + short(key, IN_LEGEND)
                for kind, key in zip(self.kinds, keys, strict=True)
            )
            for keys in self.keys
        ]

    def lines(self, ax: Axes, *, null: bool = False, **style: Any) -> list[Any]:
        """Each in its own colour, with its band: of its error, or if `null` of what chance allows.

        Many are drawn faintly, under their median.
        """
        if not np.isfinite(self.values).any():
            note(ax, "Too few spikes")
            ends = np.nan_to_num([self.x.min(), self.x.max()])
            ax.update_datalim(np.c_[ends, ends], updatey=False)
        if not self.few:
            return self._faint(ax)
        lines, xs = [], np.broadcast_to(self.x, self.values.shape)
        for row, (x, values, name) in enumerate(zip(xs, self.values, self.names, strict=True)):
            (line,) = ax.plot(x, values, label=name, **style)
            lines.append(line)
            if len(self.edges) and null and len(xs) > 1:
                ax.plot(x, self.edges[:, row].T, color=line.get_color(), lw=0.6, ls="--")
            elif len(self.edges):
                colour = GREY if null else line.get_color()
                ax.fill_between(x, *self.edges[:, row], color=colour, alpha=0.25, lw=0)
            known = np.pad(np.isfinite(values), 1)
            if (alone := known[1:-1] & ~known[2:] & ~known[:-2]).any():  # no line would show these
                ax.plot(x[alone], values[alone], ".", color=line.get_color())
                if len(self.edges) and not null:
                    ax.vlines(
                        x[alone], *self.edges[:, row, alone], color=line.get_color(), alpha=0.4
                    )
        if len(lines) > 1:
            empty = np.isnan(self.values).all(axis=1).tolist()
            names = (name + " (no data)" * e for name, e in zip(self.names, empty, strict=True))
            legend(ax, dict(zip(names, lines, strict=True)), above=len(lines) > 4)
        return lines

    def estimates(self, ax: Axes, *, zero: bool = True) -> list[Any]:
        """`lines`, in a view that a band of enormous width does not flatten."""
        lines = self.lines(ax, lw=1.5)
        ax.margins(x=0)
        if len(self.edges) and (known := np.isfinite(self.edges).all(axis=0)).any():
            values = np.append(self.values[np.isfinite(self.values)], [0] * zero)
            reach = max(np.ptp(values), 3 * np.median(np.ptp(self.edges[:, known], axis=0)))
            ends = np.append(self.edges[:, known], values)
            if not np.array_equal(
                ends, shown := ends.clip(values.min() - reach, values.max() + reach)
            ):
                ax.set_ylim(shown.min() - reach / 20, shown.max() + reach / 20)
        return lines

    def rows(self, ax: Axes, label: str, *, signed: bool = False, share: float = 0.995) -> None:
        """As an image, with a row for each curve."""
        y = np.arange(len(self.values) + 1) - 0.5
        image(
            ax, edges_around(self.x), y, self.values, label, **shading(self.values, signed, share)
        )
        name_ticks(ax.yaxis, [", ".join(map(short, keys)) for keys in self.keys])
        ax.set_ylabel(", ".join([self.kinds[0].capitalize(), *self.kinds[1:]]), parse_math=False)
        ax.set_ylim(y[-1], y[0])

    def by_peak(self, sort: bool) -> "Curves":
        """Each as a share of its own peak; with `sort`, in the order of where that is."""
        values = np.nan_to_num(self.values, nan=-np.inf)
        peaks = np.fmax.reduce(np.abs(self.values), axis=1)
        places = np.where(peaks > 0, values.argmax(axis=1), values.shape[1])
        order = np.argsort(places * sort, kind="stable")
        shares = self.values / np.where(peaks > 0, peaks, np.nan)[:, None]
        return self._replace(values=shares[order], keys=[self.keys[row] for row in order])

    def _faint(self, ax: Axes) -> list[Any]:
        from matplotlib.collections import LineCollection

        known = np.isfinite(self.values).any(axis=1)
        points = np.stack(np.broadcast_arrays(self.x, self.values), axis=-1)[known]
        alpha = np.clip(4 / len(self.values) ** 0.6, 0.05, 0.6)
        ax.add_collection(LineCollection(list(points), colors="0.25", lw=0.6, alpha=alpha))
        ax.autoscale_view()
        if self.x.ndim > 1 or not known.any():
            return []
        median = np.ma.median(np.ma.masked_invalid(self.values), axis=0)
        lines = ax.plot(self.x, median, lw=2)
        legend(ax, {f"median of {known.sum()}": lines[0]})
        return lines
