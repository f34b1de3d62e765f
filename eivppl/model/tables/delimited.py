"""CSV, TSV and text in columns."""

import csv
import io
import re
from collections import Counter
from itertools import islice

import numpy as np
import polars as pl
from charset_normalizer import from_bytes

from eivppl.errors import InputError
from eivppl.model.tables.layout import SAMPLE_ROWS, Header, find_header, is_number, table_from_cells
from eivppl.model.tables.names import listed
from eivppl.model.tables.table import MAX_ROWS, Table, check_rows
from eivppl.numerics.arrays import Array

_SEPARATORS = "\t;,| "
_SAMPLE_CHARACTERS = 2_000_000


def table_from_text(content: bytes) -> Table:
    """Return the table in the bytes of a text file."""
    if (line_ends := content.count(b"\n")) > MAX_ROWS + SAMPLE_ROWS:
        check_rows(line_ends - 1)
    text = _decoded(content)
    separator = _separator(text[:_SAMPLE_CHARACTERS])
    if separator == " ":
        text = _single_spaced(text)
    elif '"' in text:
        text = re.sub(f'(?<=[{separator}]) +(?=")', "", text)

    sample = io.StringIO(text[:_SAMPLE_CHARACTERS])
    reader = csv.reader(sample, delimiter=separator)
    records = [(row, reader.line_num, sample.tell()) for row in islice(reader, SAMPLE_ROWS)]
    header = find_header([row for row, _, _ in records])
    if header is None:
        raise InputError("The file has no header. Put the columns' names on its first line: x,y")
    _, line, offset = records[header.body - 1]
    body, lines, notes = _read_body(text[offset:], separator, header, line + 1)
    # Semicolons separate cells where the comma is taken.
    return table_from_cells(header, body, lines, notes, "," if separator == ";" else None)


def _decoded(content: bytes) -> str:
    matches = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10)
    # Valid UTF-8 is never an accident, however unusual its characters look.
    text = str(min(matches, key=lambda match: match.encoding != "utf_8", default="\0"))
    if "\0" in text:
        raise InputError("The file is not text, Excel or Parquet. Save it as CSV in UTF-8.")
    if "\r" in text:
        text = re.sub(r"\r*\n|\r", "\n", text) if "\r\r" in text else text.replace("\r\n", "\n")
        text = text.replace("\r", "\n")
    text = text.lstrip("\ufeff").removesuffix("\x1a")
    if not text or text.isspace():
        raise InputError("The file is empty.")
    return re.sub(r"\Asep=.\n", "\n", text)


def _single_spaced(text: str) -> str:
    return re.sub(r"(?m)^ | $|(?<=^#) ", "", re.sub(r"[ \t]+", " ", text))


def _separator(sample: str) -> str:
    """Return the separator that cuts the lines into numbers under a header of the same width."""
    lines = sample.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS]

    def merit(separator: str) -> tuple[bool, bool, float]:
        used = map(_single_spaced, lines) if separator == " " else lines
        rows = [row for row in csv.reader(used, delimiter=separator, skipinitialspace=True) if row]
        widths = Counter(len(row) for row in rows if any(map(is_number, row)))
        width, count = widths.most_common(1)[0] if widths else (len(rows[0]) if rows else 0, 0)
        named = any(
            len(row) > 1 and abs(len(row) - width) <= 1 and not any(map(is_number, row[:2]))
            for row in rows
        )
        return width > 1 and named, width > 1, round(2 * count / max(len(rows), 1))

    present = [separator for separator in _SEPARATORS if separator in sample]
    best = max(present, key=merit, default=",")
    # In a file of one column, a comma is a decimal mark and a space is part of the name.
    first = next((line for line in lines if line.strip()), "")
    return best if merit(best)[0] or (best in first and best != " ") else "\t"


def _read_body(
    text: str, separator: str, header: Header, first_line: int
) -> tuple[pl.DataFrame, Array, list[str]]:
    """Return the cells under the header, their line numbers, and notes on uneven lines."""
    width = len(header.names)
    # One spare column shows cells beyond the header's last.
    names = separator.join(map(str, range(width + 1)))
    try:
        body = pl.read_csv(f"{names}\n{text}".encode(), separator=separator, infer_schema=False)
    except pl.exceptions.ComputeError:
        return _read_uneven(text, separator, width, first_line)
    last = body.to_series(width - 1)
    line_count = text.count("\n") + (not text.endswith("\n"))
    is_even = body.to_series(width).null_count() == body.height == line_count and (
        not last.has_nulls()
        or text.count(separator) == (width - 1) * (line_count - text.count("\n\n"))
    )
    if not is_even:
        return _read_uneven(text, separator, width, first_line)
    return body.drop(str(width)), first_line + np.arange(body.height), []


def _read_uneven(
    text: str, separator: str, width: int, first_line: int
) -> tuple[pl.DataFrame, Array, list[str]]:
    """Read line by line, which is slower but can say which line has too few or too many cells."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True)
    columns: list[list[str | None]] = [[] for _ in range(width)]
    lines, short, line = [], [], first_line
    try:
        for row in reader:
            is_data = any(map(is_number, row)) and not row[0].lstrip().startswith("#")
            if is_data and any(cell.strip() for cell in row[width:]):
                raise InputError(
                    f"Line {line} has {len(row)} cells, but the header has {width}. Name every "
                    f"column, and put quotes round any cell that contains {separator!r}."
                )
            if is_data and len(row) < width:
                short.append(line)
            for column, cell in zip(columns, row + [""] * width, strict=False):
                column.append(cell or None)
            lines.append(line)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(f"Line {line} cannot be read ({error}). Check its quotes.") from error
    body = pl.DataFrame([pl.Series(str(i), cells, pl.String) for i, cells in enumerate(columns)])
    note = f"Lines with fewer cells than the header, read as ending in gaps: {listed(short, 8)}."
    return body, np.array(lines, dtype=int), [note] if 0 < len(short) < len(lines) else []
