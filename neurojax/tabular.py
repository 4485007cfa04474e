"""How results keep their unit ids, and turn into tables."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from html import escape
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Int

from neurojax.messages import listing
from neurojax.table import Table, labels

Result = TypeVar("Result")
Axis = Mapping[str, Any]  # columns that have a value for each place along one axis of a result

_MOST_SHOWN = 10**6  # rows; a notebook does not wait for a longer table to be made


def positions(ids: Sequence[Hashable], units: Any) -> Int[np.ndarray, " unit"]:
    """Where one id, or each of a list of them, is among `ids`. None stands for all."""
    places = {unit: place for place, unit in enumerate(ids)}
    if units is None:
        return np.arange(len(ids))
    one = isinstance(units, str) or not np.iterable(units)
    wanted = [units] if one or (isinstance(units, tuple) and units in places) else list(units)
    if unknown := [unit for unit in wanted if not isinstance(unit, Hashable) or unit not in places]:
        raise ValueError(
            f"There is no unit {listing(map(repr, unknown))}. Units are chosen by id, not by "
            f"position; the ids are {listing(map(repr, ids))}."
        )
    if not wanted:
        raise ValueError("No unit was chosen. Give an id or a list of ids, or None for all.")
    return np.array([places[unit] for unit in wanted])


def tabulate(axes: Sequence[Axis], columns: Mapping[str, Any]) -> Table:
    """A row for each element of the columns, after its labels along the axes.

    A column that lacks the last axes is repeated along them. With no `axes`, the first is the
    neurons', which are numbered.
    """
    arrays = {name: np.asarray(values) for name, values in columns.items() if values is not None}
    shape = max((values.shape for values in arrays.values()), key=len)
    table = Table()
    for number, places in enumerate(np.indices(shape).reshape(len(shape), math.prod(shape))):
        numbered = {f"axis_{number}" if number else "unit": np.arange(shape[number])}
        axis = axes[number] if number < len(axes) else numbered
        for name, values in axis.items():
            prefix = "unit_" if "unit" in axis else f"axis_{number}_"
            table[prefix * (name in arrays or name in table) + name] = np.asarray(values)[places]
    for name, values in arrays.items():
        table[name] = np.broadcast_to(values.T, shape[::-1]).T.flatten()
    return table


def with_errors(values: Mapping[str, Any], errors: Mapping[str, Any]) -> dict[str, Any]:
    """Each column, and after it its standard error as `name_error`."""
    return {
        key: column
        for name in values
        for key, column in ((name, values[name]), (f"{name}_error", errors.get(name)))
    }


class Summary:
    """A result that shows as a title over its table, in a notebook too."""

    def table(self) -> Table:
        raise NotImplementedError

    def _title(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"{self._title()}\n{self.table()}"

    def _repr_html_(self) -> str | None:
        lines = "".join(f"<p>{escape(line)}</p>" for line in self._title().splitlines())
        return lines + self.table()._repr_html_()


class _Labelled(Summary):
    """What `tabular` adds to a named tuple. The labels are no field, so it unpacks as before."""

    axes: tuple[Axis, ...] = ()
    _columns: tuple[str, ...]

    @property
    def unit_ids(self) -> list[Hashable] | None:
        """Those of its neurons; None if it was made from bare arrays, or is by pair."""
        return next((list(axis["unit"]) for axis in self.axes if "unit" in axis), None)

    def table(self) -> Table:
        """A row for each neuron and each place along the other axes, with the unit's id."""
        return tabulate(self.axes, {name: getattr(self, name) for name in self._columns})

    def _repr_html_(self) -> str | None:
        large = any(np.size(getattr(self, name)) > _MOST_SHOWN for name in self._columns)
        return None if large else super()._repr_html_()


def tabular(*columns: str) -> Callable[[type[Result]], type[Result]]:
    """Give a named tuple `table()`, of these fields, unless it has its own. See `labelled`."""

    def extend(base: Any) -> Any:
        def replace(self: Any, **changes: Any) -> Any:
            return labelled(base._replace(self, **changes), *self.axes)

        shared = {"__doc__": base.__doc__, "__module__": base.__module__}
        return type(
            base.__name__, (base, _Labelled), shared | {"_columns": columns, "_replace": replace}
        )

    return extend


def labelled(result: Result, *axes: Axis | None) -> Result:
    """A `tabular` result, told the labels along each axis that it has, such as `rec.units`."""
    vars(result)["axes"] = tuple(axis for axis in axes if axis is not None)
    return result


def axes_in(result: Any) -> tuple[Axis, ...]:
    """What a result was `labelled` with."""
    return result.axes


def axis(name: str, values: Any) -> Axis | None:
    """One that may be absent, as that of conditions is."""
    return None if values is None else {name: labels(values)}
