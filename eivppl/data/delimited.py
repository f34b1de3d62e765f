"""CSV, TSV and text in columns."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice

import numpy as np
import polars as pl

from eivppl.data.layout import SAMPLE_ROWS, find_header, is_number, table_from_cells
from eivppl.data.table import MAX_ROWS, Table, check_rows
from eivppl.errors import InputError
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

    content = _well_quoted(content.removesuffix(b"\n") + b"\n", separator)

    starts, lines, widths = _records(content, separator)

    def cells_of(records: Iterable[int]) -> Iterable[list[str]]:
        texts = (content[starts[record] : starts[record + 1]].decode() for record in records)
        return csv.reader(texts, delimiter=separator)

    header = find_header(list(cells_of(range(len(lines))[:SAMPLE_ROWS])))
    if header is None:
        raise InputError("The file has no header. Put the columns' names on its first line: x,y")
    body = pl.read_csv(
        content[starts[header.row] :],
        separator=separator,
        has_header=False,
        infer_schema=False,
        truncate_ragged_lines=True,
    ).slice(header.body - header.row)
    uneven = header.body + np.flatnonzero(widths[header.body :] != body.width)
    notes = _check_widths(zip(lines[uneven], cells_of(uneven), strict=True), body.width, separator)
    if len(lines) < line_count:
        _check_line_breaks(body, lines[header.body :])
    # Semicolons separate cells where the comma is taken.
    mark = "," if separator == ";" else None
    return table_from_cells(header, body, lines[header.body :], notes, mark)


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


def _well_quoted(content: bytes, separator: str) -> bytes:
    """Return the text with each stray quote, as in 2" pipe, escaped, which Polars insists on."""
    if b'"' not in content:
        return content
    inside, end = '(?:[^"]++|"")*+', f"{separator}\n"
    sound_cells = f'(?:(?:"{inside}"|[^"{end}]*+)[{end}])*+'
    pattern = f'({sound_cells})(?:(?=.)(?:"({inside})"?)?([^{end}]*)([{end}]?))?'

    def mended(match: re.Match[bytes]) -> bytes:
        sound, quoted, rest, mark = match.groups()
        if rest is None:
            return sound
        return b'%b"%b%b"%b' % (sound, quoted or b"", rest.replace(b'"', b'""'), mark or b"\n")

    return re.sub(pattern.encode(), mended, content)


def _records(content: bytes, separator: str) -> tuple[Array, Array, Array]:
    """Return the offsets that bound the records, and each one's first line and count of cells."""
    codes = np.frombuffer(content, np.uint8)
    quotes, breaks, cuts = (np.flatnonzero(codes == ord(mark)) for mark in f'"\n{separator}')
    # A mark that follows an odd number of quotes is inside a cell.
    ends, cuts = (marks[np.searchsorted(quotes, marks) % 2 == 0] for marks in (breaks, cuts))
    starts = np.r_[0, ends + 1]
    lines = np.searchsorted(breaks, starts[:-1]) + 1
    return starts, lines, np.diff(np.searchsorted(cuts, starts)) + 1


def _check_line_breaks(body: pl.DataFrame, lines: Array) -> None:
    """Refuse a cell in which stray quotes have swallowed the rows that follow."""
    runs_on = body.select(pl.any_horizontal(pl.all().str.contains(_RUNS_ON))).to_series()
    for row in runs_on.arg_true().head(1):
        raise InputError(
            f"A cell on line {lines[row]} runs on into the next rows. Check its quotes."
        )


def _check_widths(
    records: Iterable[tuple[int, list[str]]], width: int, separator: str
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
    note = f"Lines with fewer cells than the header, read as ending in gaps: {listed(short, 8)}."
    return [note] if short else []
