"""A small table of results."""

import numpy as np

from neurojax.messages import aligned

_SHOWN = 40


class Table(dict[str, np.ndarray]):
    """Columns by name. It prints as a table, and `pandas.DataFrame(table)` takes it as it is."""

    def __repr__(self) -> str:
        n_rows = len(next(iter(self.values())))
        columns = [[name, *map(_cell, values[:_SHOWN])] for name, values in self.items()]
        more = [f"... and {n_rows - _SHOWN} more rows"] * (n_rows > _SHOWN)
        return "\n".join(aligned(list(zip(*columns, strict=True))) + more)


def labels(items: object) -> np.ndarray:
    """Names or unit ids as a column, each kept as it is."""
    return np.fromiter(items, dtype=object)  # type: ignore[call-overload]


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.2f}" if abs(value) >= 100 else f"{value:.4g}"
