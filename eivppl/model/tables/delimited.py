"""CSV, TSV and text in columns."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice

import numpy as np
import polars as pl
import pyarrow as pa  # type: ignore[import-untyped]
from pyarrow import csv as arrow_csv

from eivppl.errors import InputError
from eivppl.model.tables.layout import SAMPLE_ROWS, find_header, is_number, table_from_cells
from eivppl.model.tables.table import MAX_ROWS, Table, check_rows
from eivppl.numerics.arrays import Array
from eivppl.wording import listed

_SEPARATORS = "\t;,| "
_RUNS_ON = r"\n.*([,;\t|]|\d )[-+.]?\d"


def table_from_text(content: bytes) -> Table:
    """Return the table in the bytes of a text file."""
    content = _as_utf8(content)
    line_count = content.count(b"\n") + (not content.endswith(b"\n"))
    if line_count > MAX_ROWS + SAMPLE_ROWS:
        check_rows(line_count - 1)
    separator = _separator(content)
    if separator == " ":
        content = _single_spaced(content)
    elif b' "' in content:
        content = re.sub(f'(?<=[{separator}]) +(?=")'.encode(), b"", content)

    head = map(bytes.decode, islice(io.BytesIO(content), SAMPLE_ROWS))
    header = find_header(list(csv.reader(head, delimiter=separator)))
    if header is None:
        raise InputError("The file has no header. Put the columns' names on its first line: x,y")
    width = len(header.names)
    cells, ragged = _read_cells(content, separator, width)
    lines = _first_lines(cells, line_count, header.body)
    suspects = (
        (lines[record], row)
        for records, rows in ragged
        for record, row in zip(records, rows.fill_null("").iter_rows(), strict=True)
        if record >= header.body
    )
    notes = _check_widths(suspects, width, separator)
    body, lines = cells.slice(header.body), lines[header.body :]
    # Semicolons separate cells where the comma is taken.
    return table_from_cells(header, body, lines, notes, "," if separator == ";" else None)


def _as_utf8(content: bytes) -> bytes:
    """Return text with one encoding and one kind of line end."""
    if not content.isascii():
        from charset_normalizer import from_bytes

        matches = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10)
        # Valid UTF-8 is never an accident, however unusual its characters look.
        text = str(min(matches, key=lambda match: match.encoding != "utf_8", default="\0"))
        content = text.lstrip("\ufeff").encode()
    if b"\0" in content:
        raise InputError("The file is not text, Excel or Parquet. Save it as CSV in UTF-8.")
    for line_end in (b"\r\r\n", b"\r\n", b"\r") if b"\r" in content else ():
        content = content.replace(line_end, b"\n")
    content = content.removesuffix(b"\x1a")
    if not content or content.isspace():
        raise InputError("The file is empty.")
    return content[5:] if re.match(rb"sep=.\n", content) else content


def _single_spaced(content: bytes) -> bytes:
    content = content.replace(b"\t", b" ")
    while b"  " in content:
        content = content.replace(b"  ", b" ")
    content = (b"\n" + content).replace(b"\n ", b"\n").replace(b" \n", b"\n")
    return content.replace(b"\n# ", b"\n#")[1:].rstrip(b" ")


def _separator(content: bytes) -> str:
    """Return the separator that cuts the lines into numbers under a header of the same width."""
    sample = b"".join(islice(io.BytesIO(content), SAMPLE_ROWS))
    lines = sample.decode().split("\n")

    def merit(separator: str) -> tuple[bool, bool, float]:
        used = _single_spaced(sample).decode().split("\n") if separator == " " else lines
        rows = [row for row in csv.reader(used, delimiter=separator, skipinitialspace=True) if row]
        widths = Counter(len(row) for row in rows if any(map(is_number, row)))
        width, count = widths.most_common(1)[0] if widths else (len(rows[0]) if rows else 0, 0)
        named = any(
            len(row) > 1 and abs(len(row) - width) <= 1 and not any(map(is_number, row[:2]))
            for row in rows
        )
        return width > 1 and named, width > 1, round(2 * count / max(len(rows), 1))

    present = [separator for separator in _SEPARATORS if separator.encode() in sample]
    best = max(present, key=merit, default=",")
    # In a file of one column, a comma is a decimal mark and a space is part of the name.
    first = next((line for line in lines if line.strip()), "")
    return best if merit(best)[0] or (best in first and best != " ") else "\t"


def _read_cells(
    content: bytes, separator: str, width: int
) -> tuple[pl.DataFrame, list[tuple[list[int], pl.DataFrame]]]:
    """Return every record, cut or padded to `width`, and those of each other width in full."""
    names = [str(column) for column in range(width)]
    others: dict[int, dict[int, str]] = defaultdict(dict)

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        others[row.actual_columns][row.number - 1] = row.text
        return "skip"

    table = arrow_csv.read_csv(
        pa.BufferReader(content),
        # Records are numbered only on one thread.
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
        arrow_csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.large_string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    cells = pl.DataFrame(table)
    ragged = [
        (list(texts), _read_cells("\n".join([*texts.values(), ""]).encode(), separator, count)[0])
        for count, texts in others.items()
    ]
    if ragged:
        aside = np.concatenate([records for records, _ in ragged])
        order = np.r_[np.delete(np.arange(cells.height + len(aside)), aside), aside]
        parts = [cells, *(rows[:, :width] for _, rows in ragged)]
        cells = pl.concat(parts, how="diagonal")[np.argsort(order)]
    return cells, ragged


def _first_lines(cells: pl.DataFrame, line_count: int, body: int) -> Array:
    """Return the line on which each record starts, since a quoted cell may hold line breaks."""
    lines = np.arange(1, cells.height + 1)
    if cells.height < line_count:
        breaks = cells.select(pl.sum_horizontal(pl.all().str.count_matches("\n"))).to_series()
        lines[1:] += breaks.cum_sum().to_numpy()[:-1]
        # Two stray quotes would swallow the rows between them as one cell, and one all the rest.
        runs_on = cells.select(pl.any_horizontal(pl.all().str.contains(_RUNS_ON))).to_series()
        for record in runs_on.slice(body).arg_true().head(1) + body:
            raise InputError(
                f"A cell on line {lines[record]} runs on into the next rows. Check its quotes."
            )
    return lines


def _check_widths(
    records: Iterable[tuple[int, tuple[str, ...]]], width: int, separator: str
) -> list[str]:
    """Refuse a row of data with too many cells, and return a note on those with too few."""
    short = []
    for line, cells in records:
        has_extra = any(cell.strip() for cell in cells[width:])
        if not (has_extra or len(cells) < width):
            continue
        if not any(map(is_number, cells)) or cells[0].lstrip().startswith("#"):
            continue
        if separator == " ":
            raise InputError(
                f"Line {line} has {len(cells)} cells, but the header has {width}. Between spaces, "
                "write NA for a missing value, and put quotes round a name that has spaces."
            )
        if has_extra:
            raise InputError(
                f"Line {line} has {len(cells)} cells, but the header has {width}. Name every "
                f"column, and put quotes round any cell that contains {separator!r}."
            )
        short.append(line)
    short.sort()
    note = f"Lines with fewer cells than the header, read as ending in gaps: {listed(short, 8)}."
    return [note] if short else []
