"""Excel workbooks."""

import datetime as dt
import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from xml.etree import ElementTree

import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from eivppl.data.cells import UNCALCULATED
from eivppl.data.layout import SAMPLE_ROWS, find_header, is_number, table_from_cells
from eivppl.data.names import matching
from eivppl.data.table import Table
from eivppl.errors import InputError
from eivppl.wording import listed


def table_from_workbook(content: bytes, wanted: str | None) -> Table:
    """Return the sheet wanted, or the first that holds a table and a note if there was a choice."""
    try:
        sheets = dict(_read_sheets(content))
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError, KeyError) as error:
        raise InputError("It is damaged, locked or not a workbook. Save it as CSV.") from error
    if wanted is not None:
        if not (found := matching(str(wanted), sheets)):
            raise InputError(f"It has no sheet {wanted!r} with data, only: {listed(list(sheets))}.")
        sheets = {name: sheets[name] for name in found}
    samples = {name: cells.head(SAMPLE_ROWS).fill_null("").rows() for name, cells in sheets.items()}
    counts = {
        name: sum(is_number(cell) for row in rows for cell in row) for name, rows in samples.items()
    }
    headers = {name: header for name, rows in samples.items() if (header := find_header(rows))}
    if not headers:
        raise InputError("No sheet holds a table with the columns' names above it.")
    # The first sheet is the one that people mean, unless it is a cover page.
    most = max(counts[name] for name in headers)
    name = next(name for name in headers if counts[name] >= min(most, 6))
    others = [other for other in sheets if other != name and counts[other]]
    note = f"The sheet {name!r} was read, and not: {listed(others)}. Choose with sheet=."
    notes = [note] if others else []
    header = headers[name]
    body = sheets[name].slice(header.body)
    return table_from_cells(header, body, header.body + 1 + np.arange(body.height), notes, ".")


def _read_sheets(content: bytes) -> Iterator[tuple[str, pl.DataFrame]]:
    """Yield the name and the cells, as text, of each visible sheet that has any."""
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    for about in book.sheets_metadata:
        if about.visible != SheetVisibleEnum.Visible or about.typ != SheetTypeEnum.WorkSheet:
            continue
        columns: dict[int, list[str | None]] = {}
        rows = book.get_sheet_by_name(about.name, load_merged_cells=False).to_python(
            skip_empty_area=False
        )
        for column, cells in enumerate(zip(*rows, strict=True)):
            columns[column] = [_as_text(cell) for cell in cells]
        for row, column in _uncalculated(content, about.name):
            texts = columns.setdefault(column, [])
            texts += [None] * (row + 1 - len(texts))
            texts[row] = UNCALCULATED
        height = max(map(len, columns.values()), default=0)
        filled = [
            pl.Series(str(column), texts + [None] * (height - len(texts)), pl.String)
            for column, texts in sorted(columns.items())
            if any(texts)
        ]
        if filled:
            yield about.name, pl.DataFrame(filled)


def _as_text(cell: object) -> str | None:
    match cell:
        case float():
            return repr(cell).removesuffix(".0")
        case bool():
            return str(cell).lower()
        case dt.time():
            return _as_text(dt.datetime.combine(dt.date.min, cell) - dt.datetime.min)
        case dt.timedelta():
            return f"PT{cell.total_seconds():f}S"
    return str(cell) or None


def _uncalculated(content: bytes, sheet: str) -> Iterator[tuple[int, int]]:
    """Yield the row and column of each formula whose result the file does not hold.

    A program that writes formulas leaves the result out, or writes 0 for each and asks for the
    workbook to be calculated when it is opened. The reader of cells shows neither.
    """
    if not content.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        entries = {entry.get("name"): entry for entry in book.iterfind("{*}sheets/{*}sheet")}
        link = next(value for key, value in entries[sheet].items() if key.endswith("}id"))
        target = {entry.get("Id"): entry.get("Target", "") for entry in links}[link]
        xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    if not re.search(rb"[<:]f[ >]", xml):
        return
    pending = any(c.get("fullCalcOnLoad") in ("1", "true") for c in book.iterfind("{*}calcPr"))
    results: dict[str, dict[int, str | None]] = defaultdict(dict)
    for cell in ElementTree.fromstring(xml).iterfind("{*}sheetData/{*}row/{*}c[{*}f]"):
        if place := re.fullmatch(r"([A-Z]+)(\d+)", cell.get("r", "")):
            result = cell.findtext("{*}v")
            # Only a formula that gives text can have an empty result.
            results[place[1]][int(place[2]) - 1] = result if cell.get("t") else result or None
    for letters, by_row in results.items():
        column = sum((ord(letter) - 64) * 26**i for i, letter in enumerate(letters[::-1])) - 1
        placeholders = pending and set(by_row.values()) <= {None, "", "0"}
        yield from ((row, column) for row, got in by_row.items() if placeholders or got is None)
