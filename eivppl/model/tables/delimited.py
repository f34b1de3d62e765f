"""CSV, TSV and text in columns."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import polars as pl
from charset_normalizer import from_bytes

from eivppl.errors import InputError
from eivppl.model.tables.layout import SAMPLE_ROWS, find_header, is_number, table_from_cells
from eivppl.model.tables.table import MAX_ROWS, Table, check_rows
from eivppl.numerics.arrays import Array
from eivppl.wording import listed

_SEPARATORS = "\t;,| "
_BATCH_ROWS = 50_000

# The number of a record's first line, and its cells.
type Record = tuple[int, list[str]]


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

    sample = list(islice(_records(content, separator), SAMPLE_ROWS))
    header = find_header([cells for _, cells in sample])
    if header is None:
        raise InputError("The file has no header. Put the columns' names on its first line: x,y")
    width = len(header.names)
    first = sample[header.body][0] if header.body < len(sample) else line_count + 1
    lines = np.arange(first, line_count + 1)
    body = _read_quickly(content, separator, sample[header.row][0], header.body - header.row)
    if body is not None and body.shape == (len(lines), width):
        suspects: Iterable[Record] = _uneven(content, separator, width, first)
    else:
        body, lines = _read_slowly(islice(_records(content, separator), header.body, None), width)
        suspects = islice(_records(content, separator), header.body, None)
    notes = _check_widths(suspects, width, separator)
    # Semicolons separate cells where the comma is taken.
    return table_from_cells(header, body, lines, notes, "," if separator == ";" else None)


def _as_utf8(content: bytes) -> bytes:
    """Return text with one encoding and one kind of line end."""
    if not content.isascii():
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


def _records(content: bytes, separator: str) -> Iterator[Record]:
    reader = csv.reader(map(bytes.decode, io.BytesIO(content)), delimiter=separator)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Line {line} cannot be read ({error}). Check its quotes.") from error


def _read_quickly(content: bytes, separator: str, line: int, skipped: int) -> pl.DataFrame | None:
    """Return the cells from a line on, less `skipped` rows, or None if their quotes are unusual."""
    try:
        return pl.read_csv(
            content,
            separator=separator,
            skip_lines=line - 1,
            has_header=False,
            infer_schema=False,
            truncate_ragged_lines=True,
        ).slice(skipped)
    except pl.exceptions.ComputeError:
        return None


def _read_slowly(records: Iterator[Record], width: int) -> tuple[pl.DataFrame, Array]:
    """Return the cells and their lines, where cells hold line breaks or stray quotes."""
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    frames, lines = [pl.DataFrame(schema=schema)], []
    while batch := list(islice(records, _BATCH_ROWS)):
        for line, cells in batch:
            # Two stray quotes would swallow the rows between them as one cell.
            if any(re.search(r"\n.*([,;\t|]|\d )[-+.]?\d", cell) for cell in cells if "\n" in cell):
                raise InputError(
                    f"A cell on line {line} runs on into the next rows. Check its quotes."
                )
            lines.append(line)
        rows = [(cells + [""] * width)[:width] for _, cells in batch]
        frames.append(pl.DataFrame(rows, schema, orient="row"))
    return pl.concat(frames), np.array(lines, dtype=int)


def _uneven(content: bytes, separator: str, width: int, first: int) -> Iterator[Record]:
    """Yield the lines from `first` on whose count of separators is not the header's."""
    codes = np.frombuffer(content, np.uint8)
    ends = np.r_[-1, np.flatnonzero(codes == ord("\n")), len(codes)]
    counts = np.diff(np.searchsorted(np.flatnonzero(codes == ord(separator)), ends))
    odd = (first + np.flatnonzero(counts[first - 1 :] != width - 1)).tolist()
    texts = (content[ends[line - 1] + 1 : ends[line]].decode() for line in odd)
    return zip(odd, csv.reader(texts, delimiter=separator), strict=True)


def _check_widths(records: Iterable[Record], width: int, separator: str) -> list[str]:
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
    note = f"Lines with fewer cells than the header, read as ending in gaps: {listed(short, 8)}."
    return [note] if short else []
