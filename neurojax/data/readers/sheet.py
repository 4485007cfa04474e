"""A table's cells as numbers or labels, with messages that name the line at fault."""

import re
import unicodedata
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int, Real

from neurojax.data.arrays import as_seconds, plain
from neurojax.data.readers import headers
from neurojax.data.readers.contents import natural_order
from neurojax.messages import listing, warn

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_MISSING = ["", "nan", "na", "n/a", "#n/a", "null", "none", "-"]
_MOST_LABELS = 32  # distinct numbers in a column that may also have words, such as "catch"
_SLIP = "^#| [0-9]|[0-9] |[\uff10-\uff19]"  # a spreadsheet's error, a remark, or full-width digits
_GROUPED = r"[-+]?[1-9]\d{0,2}(?:%s\d{3})+"


def is_number(cell: str) -> bool:
    """Whether a cell is a number, with a decimal point or comma; or NaN."""
    bare = re.sub(r"[,'\xa0\u202f]|\.(?=.*,)", "", cell.replace("\u2212", "-").strip())
    return bool(re.fullmatch(_NUMBER, bare)) or cell.lower() == "nan"


@dataclass(frozen=True, eq=False)
class Sheet:
    """A `pandas.DataFrame` with distinct names, and where it came from.

    Attributes:
        frame: For a file, its index is the line number.
        named: Whether it had a header. If not, the columns are "0", "1" and so on.
        decimal: The decimal mark of numbers that are still text, if it is known.
    """

    frame: Any
    source: str
    named: bool = True
    decimal: str | None = None
    row: str = "line"

    @classmethod
    def from_cells(cls, frame: Any, names: list[str], source: str, decimal: str | None) -> "Sheet":
        """From a file's cells and its header, less the empty rows and columns."""
        for column in frame.columns[[dtype.kind == "O" for dtype in frame.dtypes]]:
            cells = frame[column]
            if cells.dtype != "category":
                cells = cells.astype("string").str.strip()
                frame[column] = cells.mask(cells == "")
        filled = frame.notna().to_numpy()
        used = filled.any(axis=0)
        if names and used[len(names) :].any():
            line = frame.index[filled[:, len(names) :].any(axis=1)][0]
            raise ValueError(
                f"{source}, line {line}, has more cells than the header's {len(names)} names "
                f"({listing(names)}). Name every column; if the numbers have decimal commas, "
                "separate the columns with semicolons or tabs."
            )
        kept = [i for i in range(len(used)) if used[i] or (i < len(names) and names[i])]
        frame, rows = frame.iloc[:, kept], filled.any(axis=1)
        frame.columns = [names[i] if names else str(n) for n, i in enumerate(kept)]
        if "" in frame.columns:  # the index that pandas and R write
            frame = frame.drop(columns="")
        frame = frame if rows.all() else frame[rows]
        return cls(
            frame.iloc[: len(frame) - _has_total(frame)], source, bool(names), decimal
        )._distinct()

    @classmethod
    def from_frame(cls, frame: Any, source: str = "The table") -> "Sheet":
        """From a DataFrame, or anything that makes one. A named index becomes a column."""
        import pandas

        frame = pandas.DataFrame(frame)
        if index := [n for n in frame.index.names if n is not None and n not in frame.columns]:
            frame = frame.reset_index(level=index)
        named = not isinstance(frame.columns, pandas.RangeIndex)
        frame = frame.rename(columns=str).dropna(how="all")
        return cls(frame, source, named, row="row")._distinct()

    def _distinct(self) -> "Sheet":
        if (twice := self.frame.columns.duplicated()).any():
            name = self.frame.columns[twice][0]
            raise ValueError(f"{self.source} has two columns named {name!r}. Rename one.")
        return self

    @property
    def names(self) -> list[str]:
        """Of the columns."""
        return list(self.frame.columns)

    def find(self, role: str, columns: Mapping[str, str | int] | None = None) -> str | None:
        """The column that plays a role: the one that `columns` gives, or else by its name."""
        chosen = (columns or {}).get(role)
        if isinstance(chosen, int) and 0 <= chosen < len(self.names):
            return self.names[chosen]
        if chosen is not None and chosen not in self.names:
            raise ValueError(
                f"{self.source} has no column {chosen!r}; it has {listing(self.names, 20)}."
            )
        taken = (columns or {}).values()
        found = headers.best([name for name in self.names if name not in taken], role)
        if chosen is None and len(found) > 1:
            raise ValueError(
                f"{self.source} has several columns that may be the {role}: {listing(found)}. "
                f"Choose one, as in columns={{{role!r}: {found[0]!r}}}."
            )
        return next(iter(found), None) if chosen is None else str(chosen)

    def fault(self, name: str, bad: Any, problem: str) -> ValueError:
        """An error about the first of the `bad` cells of a column."""
        cells = self.frame[name][np.asarray(bad)].iloc[:1]
        value = "an empty cell" if cells.isna().all() else repr(str(cells.iloc[0])[:60])
        return ValueError(
            f"{self.source}, {self.row} {cells.index[0]}, column {name!r}: {value} {problem}"
        )

    def numbers(self, name: str, complete: bool = True) -> Real[np.ndarray, " row"]:
        """A column of numbers. Unless it must be `complete`, a missing one is NaN."""
        cells = self.frame[name]
        if cells.dtype.kind == "m":
            values = as_seconds(cells.to_numpy())
        elif cells.dtype.kind in "iuf":
            values = plain(cells)
        else:
            text, missing = self._decimal_text(name)
            if (bad := ~(missing | text.str.fullmatch(_NUMBER))).any():
                raise self.fault(name, bad, "is not a number. Correct it, or remove the row.")
            values = _parsed(text, missing)
        if complete and not (finite := np.isfinite(values)).all():
            raise self.fault(name, ~finite, "is not a time. Fill it in, or remove the row.")
        return values

    def values(self, name: str, strict: bool = True) -> np.ndarray:
        """A column of numbers if it is one; or else of labels, with "nan" for a missing one.

        If `strict`, a word among many numbers is refused.
        """
        cells = self.frame[name]
        if cells.dtype.kind != "O" or (self.row == "row" and cells.dtype == "category"):
            return plain(cells)
        text, missing = self._decimal_text(name)
        numeric = text.str.fullmatch(f"{_NUMBER}|[-+]?[Ii]nf") & ~text.str.fullmatch(r"0\d+")
        if (numeric | missing).all():
            return _parsed(text, missing)
        odd = ~(numeric | missing)
        if strict and numeric.sum() > odd.sum() and text[numeric].nunique() > _MOST_LABELS:
            raise self.fault(name, odd, "is among numbers. Correct it, or empty the cell.")
        if numeric.sum() > odd.sum() and (odd := odd & text.str.contains(_SLIP)).any():
            warn(str(self.fault(name, odd, "is not a number, so the column is read as labels.")))
        labels = cells.astype("string").str.strip().fillna("nan").to_numpy(str)
        self._warn_of_twins(name, labels)
        return labels

    def _warn_of_twins(self, name: str, labels: np.ndarray) -> None:
        """Of labels that are probably one, typed in two ways."""
        seen: dict[str, str] = {}
        for label in dict.fromkeys(labels.tolist()):
            bare = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
            if (twin := seen.setdefault(bare, label)) != label and len(bare) > 1 and bare != "nan":
                problem = f"is kept apart from {twin!r}. If they are one, spell them alike."
                return warn(str(self.fault(name, labels == label, problem)))

    def _decimal_text(self, name: str) -> tuple[Any, Any]:
        """The cells with decimal points and no grouping of digits; and which are missing."""
        text = self.frame[name].astype("string").fillna("").str.strip()
        text = text.str.replace("\u2212", "-")
        spaced = text.str.fullmatch(_GROUPED % "[ '\xa0\u202f]" + r"(?:[.,]\d*)?")
        text = text.mask(spaced, text[spaced].str.replace("[ '\xa0\u202f]", "", regex=True))
        if (commas := text.str.fullmatch(r"[-+\d.]*,[-+\d.,eE]*")).any():
            point = text.str.fullmatch(_GROUPED % "," + r"(?:\.\d*)?")
            decimal = "," if (commas & ~point).any() else self.decimal
            if text[commas].str.contains(r",.*[.,]").any():
                decimal = "."
            if decimal is None:
                raise self.fault(
                    name,
                    commas,
                    'may have a decimal comma or a thousands comma. Pass decimal="," or ".".',
                )
            if decimal == ".":
                text = text.mask(point, text.str.replace(",", ""))
            else:
                grouped = text.str.fullmatch(_GROUPED % r"\." + r"(?:,\d*)?")
                text = text.mask(grouped, text.str.replace(".", "")).str.replace(",", ".")
        return text, text.str.lower().isin(_MISSING)

    def ids(self, name: str) -> tuple[Int[np.ndarray, " row"], list[Hashable]]:
        """Each row's index among the distinct ids of a column; and those, in natural order.

        Text becomes integers only if all of it is plainly so: "007" and "1e3" stay as they are.
        """
        import pandas

        codes, found = pandas.factorize(self.frame[name])
        ids = [each.strip() if isinstance(each, str) else each for each in found.tolist()]
        if (blank := np.array([each == "" for each in ids] + [True])[codes]).any():
            raise self.fault(name, blank, "names nothing. Fill it in, or remove the row.")
        whole = r"(0|-?[1-9]\d{0,17})([.,]0+)?|\d\.\d{6,}e\+\d\d"  # the last is np.savetxt's
        text = self.row == "line" or not any(isinstance(each, str) for each in ids)
        if text and all(re.fullmatch(whole, str(each)) for each in ids):
            exact = [re.sub(r"[.,]0+$", "", str(each)) for each in ids]
            numbers = [float(each) if "e" in each else int(each) for each in exact]
            if not any(n % 1 for n in numbers) and len(set(numbers)) == len(set(ids)):
                ids = list(map(int, numbers))
        numeric = all(isinstance(each, int | float) for each in ids)
        ordered = sorted(set(ids), key=None if numeric else natural_order)
        index = {each: i for i, each in enumerate(ordered)}
        return np.array([index[each] for each in ids], np.int32)[codes], ordered


def _has_total(frame: Any) -> bool:
    """Whether the last row is a spreadsheet's sum of the others."""
    label = frame.iat[-1, 0] if frame.size else None
    total = re.fullmatch(r"(?i)(grand )?(totals?|sum):?", str(label).strip())
    return bool(total) and int((frame.iloc[:, 0] == label).sum()) == 1


def _parsed(text: Any, missing: Any) -> np.ndarray:
    if text.str.fullmatch(r"[-+]?\d{1,18}").all():
        return text.to_numpy(object).astype(np.int64)
    return text.mask(missing, "nan").to_numpy(object).astype(np.float64)
