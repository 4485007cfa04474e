"""Delimited text as people and spreadsheets save it: the one place where it is parsed."""

import codecs
import csv
import io
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurojax.data.limits import within_limit
from neurojax.data.readers.headers import ticks_per_second
from neurojax.data.readers.sheet import Sheet, is_number

_SEPARATORS = ("\t", ";", ",", "|", " ")
_HEAD = 500  # lines in which to find the header
_COMMENT = ("#", "%", "//", "```")

_REMARK = r"(?<=\d)[ \t]+# .*"  # a comment after a number
Layout = tuple[str, int, list[str]]  # the separator, the first line of data, and the names


@dataclass(frozen=True)
class Dialect:
    """What a text file cannot say for itself. See `nj.read`."""

    encoding: str = "utf-8"
    decimal: str | None = None


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """A file's text, with `\\n` for each end of line, and one spelling of each accent."""
    import webencodings

    within_limit(path.stat().st_size, "bytes of text", path)
    cure = 'Save it as UTF-8 text, or name its encoding, as in encoding="cp1252".'
    try:
        codec = webencodings.Encoding(encoding, codecs.lookup(encoding))  # by Python's names
        text = webencodings.decode(path.read_bytes(), codec, errors="strict")[0]
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{path} is not {encoding} text ({error}). {cure}") from None
    if "\0" in text:
        raise ValueError(f"{path} holds binary data, not {encoding} text. {cure}")
    text = unicodedata.normalize("NFC", text)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_sheet(
    path: Path,
    is_known: Callable[[str], bool],
    is_label: Callable[[str], bool],
    dialect: Dialect,
    places: Sequence[int] = (),
) -> Sheet:
    """A table, less its titles, comments and empty rows.

    Args:
        is_known: Whether a cell is a name that the header is expected to have.
        is_label: Whether the column of that name must stay text.
        places: Of other columns that must, from 0.
    """
    import pandas

    if dialect.decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ","; got {dialect.decimal!r}.')
    text = read_text(path, dialect.encoding)
    head = _head(text)
    within_limit(
        max(len(re.findall(r"[^\s,;|]+", line[: 10**7])) for line in head[:5]), "columns", path
    )
    separator, first, names = _named_layout(head, is_known) or _bare_layout(head, dialect, path)
    labels = [str(i) for i, name in enumerate(names) if is_label(name)] + list(map(str, places))
    body = _uncommented(text[sum(map(len, head[:first])) + first :], separator, "0" in labels)
    widths = (len(line.split(None if separator == " " else separator)) for line in _head(body))
    width = max(len(names), *widths, 1)
    within_limit(width, "columns", path)
    version = tuple(map(int, pandas.__version__.split(".")[:2]))
    exact = {"float_precision": "round_trip"} if version < (3, 1) else {}  # now the default
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pandas.errors.DtypeWarning)
            # A first line of the full width keeps pandas from taking any column for an index.
            frame = pandas.read_csv(
                io.BytesIO((separator.join(map(str, range(width))) + "\n" + body).encode()),
                sep=r"\s+" if separator == " " else separator,
                dtype=dict.fromkeys(labels, object),
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
                **exact,
            )
    except pandas.errors.ParserError as error:
        line = re.search(r"line (\d+)", str(error))
        where = f", line {int(line[1]) + first - 1}," if line else ""
        raise ValueError(
            f"{path}{where} has more cells than the lines above it, or an unclosed quote. Give "
            "every line the same columns."
        ) from None
    frame.index += first + 1
    for label in frame.columns.intersection(labels):  # pandas would parse categories as numbers
        frame[label] = frame[label].astype("category")
    decimal = dialect.decimal or ("," if separator == ";" else None)
    return Sheet.from_cells(frame, names, str(path), decimal)


def _head(text: str) -> list[str]:
    """The first lines, however many comments they begin with."""
    return re.findall(rf"\A(?:#.*\n)*+(?:.*\n?){{0,{_HEAD}}}", text)[0].split("\n")


def _cells(line: str, separator: str) -> list[str]:
    """Without the empty ones at the end."""
    line = re.sub(_REMARK, "", line)
    line = line.replace("\t", " ").strip() if separator == " " else line
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # a huge cell
        cells = line.split(separator)
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_row(line: str) -> bool:
    return bool(line.strip(' \t,;|"\xa0')) and not line.lstrip(' \t"').startswith(_COMMENT)


def _is_numeric(line: str) -> bool:
    return all(map(is_number, re.findall(r'[^\s,;|"]+', re.sub(_REMARK, "", line))))


def _rows(lines: list[str]) -> list[str]:
    return list(filter(_is_row, lines))


def _names(line: str, separator: str) -> list[str]:
    """The cells of a header, which may be in a comment. A unit in brackets stays with its name."""
    line = line.lstrip("#%/")
    return _cells(
        re.sub(r"(?<!\s)\s++(?=[(\[])", "", line) if separator == " " else line, separator
    )


def _named_layout(head: list[str], is_known: Callable[[str], bool]) -> Layout | None:
    """From the line with most known names; of equal ones, the last that has no numbers."""
    found: Layout | None = None
    most = 0
    for i, line in enumerate(head):
        if _is_row(line) and _is_numeric(line):  # the data have begun
            break
        for separator in reversed(_SEPARATORS):
            names = _names(line, separator)
            known = sum(is_known(name) for name in names if not name[:1].isdigit())
            again = found is not None and found[1] <= i and found[2] == names
            if known > most or (known == most > 0 and not (again or any(map(is_number, names)))):
                below = [_cells(row, separator) for row in _rows(head[i + 1 :])[:20]]
                if _heads(names, below, separator == " " or line.startswith(_COMMENT)):
                    found, most = (separator, i + 1, names), known
    return found and _with_units(head, *found)


def _heads(names: list[str], below: list[list[str]], exactly: bool) -> bool:
    """Whether `names` fit the rows below them, as a title's words seldom do."""
    widths = set(map(len, below))
    if len(names) > 1:
        return not below or (len(names) in widths if exactly else max(widths) > 1)
    columns = (re.search(r"\d[ \t;|]+-?\d|,.*\.|\..*,", row[0]) for row in below)
    return widths <= {1} and not any(columns) and all(is_number(row[0]) for row in below[:1])


def _with_units(head: list[str], separator: str, first: int, names: list[str]) -> Layout:
    """Take in a row of units below the header."""
    units = _cells(head[first], separator) if first < len(head) else []
    timed = [ticks_per_second(unit) is not None for unit in units]
    if any(re.search(r"\d", unit) for unit in units) or not (any(timed) or "-" in units):
        return separator, first, names
    for i in np.flatnonzero(timed[: len(names)]):
        if ticks_per_second(names[i]) is None and ticks_per_second(units[i]):
            names[i] += f" ({units[i].strip('()[]')})"
    return separator, first + 1, names


def _bare_layout(head: list[str], dialect: Dialect, path: Path) -> Layout:
    """For a table with no header, or with no name that is known."""
    rows = _rows(head)
    if not rows:
        raise ValueError(f"{path} is empty, or has only comments. Check that it is the right file.")
    allowed = [s for s in _SEPARATORS if s != dialect.decimal]
    shares = {s: sum(len(_cells(row, s)) > 1 for row in rows) / len(rows) for s in allowed}
    numeric = list(filter(_is_numeric, rows))
    separator = next(
        (s for s in allowed if any(len(_cells(row, s)) > 1 for row in numeric)),
        "\t" if numeric else max(allowed, key=shares.__getitem__),
    )
    table = {i: _cells(line, separator) for i, line in enumerate(head) if _is_row(line)}
    # The data begin with the first line whose cells are numbers wherever most lines' are.
    kinds = {i: [is_number(c) for c in cells if c] for i, cells in table.items()}
    usual = Counter(tuple(kind) for kind in kinds.values() if any(kind)).most_common(1)
    first = next(
        (i for i, kind in kinds.items() if all(kind) or (usual and tuple(kind) == usual[0][0])),
        min(table) + 1,
    )
    above = [cells for i, cells in table.items() if i < first]
    named = above and len(above[-1]) >= max(2, len(table.get(first, [])))
    return separator, first, above[-1] if named else []


def _uncommented(body: str, separator: str, labelled: bool) -> str:
    """With comments blanked. Where the first column holds labels, one such as `#3` is kept."""
    if not any(mark[0] in body for mark in _COMMENT):
        return body
    kept = r"#N/A|#[A-Z/0]+[!?]"  # a spreadsheet's errors
    if labelled:
        kept = rf"(#|%|//)([^\s#%/{separator}][^\n{separator}]*)?[{separator}]"
        kept = r"(#|%|//)\w\S* +[-+.\d]" if separator == " " else kept
    body = re.sub(rf"(?m)^[ \t]*(?!{kept})({'|'.join(_COMMENT)}).*", "", body)
    return re.sub(_REMARK, "", body) if " #" in body or "\t#" in body else body
