"""Opening a data file. Its first bytes, not its name, say what kind it is."""

import csv
import io
import os

import numpy as np
import polars as pl

from eivppl.errors import InputError
from eivppl.files import user_path
from eivppl.model.tables.delimited import table_from_text
from eivppl.model.tables.layout import SAMPLE_ROWS, find_header, is_number, table_from_cells
from eivppl.model.tables.names import matching
from eivppl.model.tables.objects import table_from_object
from eivppl.model.tables.table import Table, check_rows
from eivppl.wording import listed, shortened

MAX_BYTES = 4 * 2**30

_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def table_from_file(path: str | os.PathLike[str], sheet: str | None = None) -> Table:
    """Return the table in a CSV, TSV, Excel or Parquet file."""
    shown = shortened(os.fsdecode(path), 200)
    try:
        file = user_path(path)
        if file.stat().st_size > MAX_BYTES:
            raise InputError(f"It is over the limit of {MAX_BYTES >> 30} GB. Drop unused columns.")
        content = file.read_bytes()
        if content.startswith(_WORKBOOK):
            return _table_from_workbook(content, sheet)
        if sheet is not None:
            raise InputError("It is not an Excel file, so it has no sheets to choose from.")
        if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
            return _table_from_parquet(content)
        return table_from_text(content)
    except OSError as error:
        raise InputError(f"Cannot read {shown}: {error.strerror or error}.") from error
    except (ValueError, csv.Error, pl.exceptions.PolarsError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"Cannot read {shown}. {reason}") from error


def _table_from_parquet(content: bytes) -> Table:
    frame = pl.scan_parquet(io.BytesIO(content))
    check_rows(frame.select(pl.len()).collect().item())
    return table_from_object(frame)


def _table_from_workbook(content: bytes, wanted: str | None) -> Table:
    """Return the sheet wanted, or the first that holds a table and a note if there was a choice."""
    sheets = _read_sheets(content)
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


def _read_sheets(content: bytes) -> dict[str, pl.DataFrame]:
    import fastexcel

    sheets = {}
    try:
        book = fastexcel.read_excel(content)
        for name in book.sheet_names:
            sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if sheet.visible == "visible" and sheet.width and sheet.height:
                exact = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float")
                pairs = zip(sheet.to_polars(), exact.to_polars(), strict=True)
                sheets[name] = pl.DataFrame([_unrounded(*pair) for pair in pairs])
    except fastexcel.FastExcelError as error:
        raise InputError("It is damaged, locked or not a workbook. Save it as CSV.") from error
    return sheets


def _unrounded(cells: pl.Series, numbers: pl.Series) -> pl.Series:
    """Restore the digits that the reader drops when it gives a number as text."""
    rounded = (cells.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, cells)
