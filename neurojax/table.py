"""A small table of results."""

from html import escape
from typing import Any

import numpy as np

from neurojax.files import PathLike, replacing
from neurojax.messages import aligned

_SHOWN = 40
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")


class Table(dict[str, np.ndarray]):
    """Columns by name, as NumPy arrays. It prints as a table, in a notebook too."""

    def to_pandas(self) -> Any:
        """As a `pandas.DataFrame`."""
        import pandas

        return pandas.DataFrame(dict(self)).infer_objects()

    def write(self, path: PathLike) -> None:
        """As CSV in UTF-8; with tabs, if the name ends in `.tsv`.

        Text that a spreadsheet would take for a formula gets an apostrophe in front.
        """
        frame = self.to_pandas().map(_inert).rename(columns=_inert)
        with replacing(path) as file:
            frame.to_csv(file, sep="\t" if str(path).lower().endswith(".tsv") else ",", index=False)

    def cells(self, most: int | None = None) -> list[tuple[str, ...]]:
        """The header and the first rows, as text."""
        columns = [[str(name), *map(_cell, values[:most])] for name, values in self.items()]
        return list(zip(*columns, strict=True))

    def _more(self, most: int) -> list[str]:
        rest = max(map(len, self.values()), default=0) - most
        return [f"... and {rest} more rows"] * (rest > 0)

    def __repr__(self) -> str:
        return "\n".join(aligned(self.cells(_SHOWN)) + self._more(_SHOWN))

    def _repr_html_(self, most: int = _SHOWN) -> str:
        rows, more = self.cells(most), self._more(most)
        tags = ["th"] + ["td"] * len(rows)
        cells = (
            "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
            for tag, row in zip(tags, rows, strict=False)
        )
        body = "".join(f"<tr>{row}</tr>" for row in cells)
        return f"<table>{body}</table>" + "".join(f"<p>{line}</p>" for line in more)


def labels(items: object) -> np.ndarray:
    """Names or unit ids as a column, each kept as it is."""
    return np.fromiter(items, dtype=object)  # type: ignore[call-overload]


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.2f}" if abs(value) >= 100 else f"{value:.4g}"


def _inert(value: Any) -> Any:
    risky = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA)
    return f"'{value}" if risky else value
