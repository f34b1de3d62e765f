"""Finding the table in a sheet of text cells: titles, the header, units, comments and totals."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from eivppl.data.cells import DURATION, MISSING, UNCALCULATED, TextColumn, decimal_mark
from eivppl.data.table import Table, check_rows
from eivppl.errors import InputError
from eivppl.numerics.arrays import Array
from eivppl.wording import listed, shortened

SAMPLE_ROWS = 500

type Rows = Sequence[Sequence[str]]

_NUMBER = re.compile(r"([<>≤≥~] ?)?[-+−–]?[.,]?\d[\d.,:/ '\u00a0\u202f+TZ-]*([eE][-+−]?\d+)?")
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[/%°].*|units?|a\.?u\.?|days?|years?|min|sec|hr?|counts?|deg|rad|dex|mag|pp[mb]"
    r"|[pnuµμmcdkMG]?(m|s|g|l|L|M|V|A|K|N|J|W|Pa|Hz|mol|eV|pc|Bq)|-?"
)
_SUMMARY = re.compile(r"(grand |sub)?totals?|sum|summe|mean|average|median|std?\.? ?dev|sd", re.I)
# Three dashes or more are a rule drawn across the table. Fewer mark a missing value.
_BLANK = r"^\s*([-=_]{3,}\s*|```\w*)?$"
_COMMENT = r"^\s*#"
_SHEET_ERROR = r"^#(N/A|[A-Z/0]+[!?])"


@dataclass(frozen=True)
class Header:
    """The names of the columns, and the indices of their row and of the first row of data."""

    names: list[str]
    row: int
    body: int


def is_number(cell: str) -> bool:
    """Return whether a cell looks like a number, a date or a duration, in any convention."""
    cell = cell.strip()
    return bool(_NUMBER.fullmatch(cell) or re.match(DURATION, cell)) or cell == UNCALCULATED


def find_header(rows: Rows) -> Header | None:
    """Return the header among the first rows of a sheet, or None if it has none."""
    filled = [index for index, row in enumerate(rows) if any(map(_is_filled, row))]
    if not filled:
        return None
    width = max(map(len, rows))
    numbers, words = np.zeros((2, len(rows), width), dtype=bool)
    for index, row in enumerate(rows):
        numbers[index, : len(row)] = [is_number(cell) for cell in row]
        words[index, : len(row)] = [_is_filled(cell) for cell in row]
    words &= ~numbers

    # The later rows show which columns hold numbers, whatever stands above the table.
    later = filled[len(filled) // 2 :]
    numeric = numbers[later].any(axis=0) & (numbers[later].sum(0) >= words[later].sum(0))
    if not numeric.any():
        widest = max(filled, key=lambda index: words[index].sum())
        return Header(list(rows[widest]), widest, widest + 1)
    half = numeric.sum() / 2
    first = next((i for i in filled if numbers[i, numeric].sum() > half), len(rows))
    above = [i for i in filled if i < first and words[i, numeric].sum() > half]
    above = above or [i for i in filled if i <= first and words[i, numeric].any()][:1]
    above = [i for i in above if not re.match(_COMMENT, rows[i][0])] or above
    if not above:
        return None
    found = above[-1]
    is_units = all(_UNIT.fullmatch(cell.strip()) for cell in rows[found] if _is_filled(cell))
    start = found - 1 if is_units and found - 1 in above else found
    names = list(rows[start])
    names[0] = re.sub(_COMMENT, "", names[0]) or names[0]
    return Header(names, start, found + 1)


def table_from_cells(
    header: Header, body: pl.DataFrame, lines: Array, notes: list[str], mark: str | None = None
) -> Table:
    """Return the table whose rows under the header are `body`, on the given lines of its file.

    `mark` is the decimal mark to assume if no cell settles it.
    """
    keep = ~body.select(pl.all_horizontal(_is_blank(pl.all()))).to_series().to_numpy()
    notes = list(notes)
    if header.body > header.row + 1:
        notes.append("The row under the header was taken for units, and left out.")
    for kind, find in (("comments", _comments), ("totals or footnotes", _footers)):
        found = find(body, np.flatnonzero(keep))
        if len(found):
            keep[found] = False
            notes.append(f"Lines left out as {kind}: {listed(lines[found].tolist(), 8)}.")
    if not keep.all():
        body, lines = body.filter(pl.Series(keep)), lines[keep]
    check_rows(body.height)
    if body.is_empty():
        names = shortened(", ".join(header.names))
        raise InputError(f"The data have no rows under the header ({names}).")
    mark = decimal_mark(pl.concat(body.head(SAMPLE_ROWS).get_columns())) or mark
    columns = [
        (name, TextColumn(cells, mark))
        for name, cells in zip(header.names, body, strict=False)
        if name.strip()
    ]
    return Table(columns, body.height, lines=lines, notes=notes)


def _is_filled(cell: str) -> bool:
    return cell.strip().lower() not in MISSING and not re.match(_BLANK, cell)


def _is_blank(cells: pl.Expr) -> pl.Expr:
    return cells.is_null() | cells.str.contains(_BLANK)


def _comments(body: pl.DataFrame, rows: Array) -> Array:
    first = body.to_series(0)
    marked = first.str.contains(_COMMENT).fill_null(False)
    if marked.any():
        marked &= ~first.str.contains(_SHEET_ERROR).fill_null(False)
    found: Array = rows[marked.to_numpy()[rows]]
    # Where most rows begin so, they are labels such as #12.
    return found if 2 * len(found) < len(rows) else found[:0]


def _footers(body: pl.DataFrame, rows: Array) -> Array:
    """Return the last rows, if they are labelled as a summary or are a remark standing alone."""
    found = []
    for index in rows[:0:-1][:20]:
        cells = [(cell or "").strip() for cell in body.row(int(index))]
        is_remark = len(cells[0].split()) > 1 and not is_number(cells[0]) and not any(cells[1:])
        is_summary = any(
            _SUMMARY.fullmatch(cell.rstrip(":")) and (body.to_series(column) == cell).sum() <= 1
            for column, cell in enumerate(cells[:2])
        )
        if not (is_remark or is_summary):
            break
        found.append(index)
    return np.array(found[::-1], dtype=int)
