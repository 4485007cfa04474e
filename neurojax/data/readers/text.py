"""Delimited text as people and spreadsheets save it: the one place where it is parsed."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from neurojax.data.limits import within_limit
from neurojax.data.readers.sheet import Sheet, is_number

_SEPARATORS = ("\t", ";", ",", "|", " ")
_HEAD = 500  # lines in which to find the header
_COMMENT = ("#", "%", "//")


@dataclass(frozen=True)
class Dialect:
    """What a text file cannot say for itself. See `nj.read`."""

    encoding: str = "utf-8"
    decimal: str | None = None


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """A file's text, with `\\n` for each end of line."""
    import webencodings

    within_limit(path.stat().st_size, "bytes of text", path)
    cure = 'Save it as UTF-8 text, or name its encoding, as in encoding="cp1252".'
    try:
        text = webencodings.decode(path.read_bytes(), encoding, errors="strict")[0]
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{path} is not {encoding} text ({error}). {cure}") from None
    if "\0" in text:
        raise ValueError(f"{path} holds binary data, not {encoding} text. {cure}")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_sheet(
    path: Path,
    is_known: Callable[[str], bool],
    is_label: Callable[[str], bool],
    dialect: Dialect,
) -> Sheet:
    """A table, less its titles, comments and empty rows.

    Args:
        is_known: Whether a cell is a name that the header is expected to have.
        is_label: Whether the column of that name must stay text.
    """
    import pandas

    if dialect.decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ","; got {dialect.decimal!r}.')
    text = read_text(path, dialect.encoding)
    head = re.match(rf"(?:.*\n?){{0,{_HEAD}}}", text)[0].split("\n")  # type: ignore[index]
    separator, first, names = _named_layout(head, is_known) or _bare_layout(head, dialect, path)
    width = max([len(names)] + [len(_cells(line, separator)) for line in _rows(head[first:])])
    within_limit(width, "columns", path)
    labels = [i for i, name in enumerate(names) if is_label(name)]
    body = _uncommented(text[sum(map(len, head[:first])) + first :], separator, 0 in labels)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pandas.errors.DtypeWarning)
            # A first line of the full width keeps pandas from taking any column for an index.
            frame = pandas.read_csv(
                io.BytesIO((separator.join(map(str, range(width + 1))) + "\n" + body).encode()),
                sep=r"\s+" if separator == " " else separator,
                dtype=dict.fromkeys(labels, "category"),
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
                float_precision="round_trip",
            )
    except pandas.errors.ParserError as error:
        line = re.search(r"line (\d+)", str(error))
        where = f", line {int(line[1]) + first - 1}," if line else ""
        raise ValueError(
            f"{path}{where} has more cells than the lines above it, or an unclosed quote. Give "
            "every line the same columns."
        ) from None
    frame.index += first + 1
    decimal = dialect.decimal or ("," if separator == ";" else None)
    return Sheet.from_cells(frame, names, str(path), decimal)


def _cells(line: str, separator: str) -> list[str]:
    """Without the empty ones at the end."""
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


def _rows(lines: list[str]) -> list[str]:
    return list(filter(_is_row, lines))


def _named_layout(
    head: list[str], is_known: Callable[[str], bool]
) -> tuple[str, int, list[str]] | None:
    """The separator, the first line of data and the names, from the line with most known names."""
    found, most, numeric = None, 1, 0
    for i, line in enumerate(head):
        for separator in reversed(_SEPARATORS):
            names = _cells(line.lstrip("#%/") if line.startswith(_COMMENT) else line, separator)
            if (known := sum(map(is_known, names))) < most:
                continue
            below = [_cells(row, separator) for row in _rows(head[i + 1 :])[:20]]
            if len(names) == 1:  # a title, if the lines below it have columns
                fits = all(is_number(cell) for row in below[:1] for cell in row)
                fits &= all(len(row) == 1 for row in below[:1])
                fits &= not any(re.search(r"\d[ \t;|]+-?\d|,.*\.|\..*,", r[0]) for r in below)
            else:
                widths = set(map(len, below))
                exact = separator == " " or line.startswith(_COMMENT)
                fits = not below or (len(names) in widths if exact else max(widths) > 1)
            if fits and not (numeric and found and known == most and found[1] <= i - numeric > 3):
                found, most = (separator, i + 1, names), known
        numeric = numeric + 1 if re.search(r"\d", line) and _is_row(line) else 0
        if numeric > 30:
            break
    return found


def _bare_layout(head: list[str], dialect: Dialect, path: Path) -> tuple[str, int, list[str]]:
    """The same for a table with no header, or with no name that is known."""
    rows = [re.sub(r"\s+#.*", "", line) for line in _rows(head)]
    if not rows:
        raise ValueError(f"{path} is empty, or has only comments. Check that it is the right file.")
    allowed = [s for s in _SEPARATORS if s != dialect.decimal]
    shares = {s: sum(len(_cells(row, s)) > 1 for row in rows) / len(rows) for s in allowed}
    numeric = [row for row in rows if all(map(is_number, re.findall(r'[^\s,;|"]+', row)))]
    separator = next(
        (s for s in allowed if any(len(_cells(row, s)) > 1 for row in numeric)),
        "\t" if numeric else max(allowed, key=shares.__getitem__),
    )
    table = {i: _cells(line, separator) for i, line in enumerate(head) if _is_row(line)}
    # The data begin with the first line whose cells are numbers wherever most lines' are.
    kinds = {i: [is_number(c.split(" #")[0]) for c in cells if c] for i, cells in table.items()}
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
    label = (
        rf"(?!#[^\s{separator}][^\n{separator}]*[{separator}])" if labelled else "(?!#[A-Z/]{3})"
    )
    body = re.sub(rf"(?m)^[ \t]*{label}(#|%|//).*", "", body)
    return re.sub(r"(?m)(?<=\d)[ \t]+# .*", "", body) if " #" in body or "\t#" in body else body
