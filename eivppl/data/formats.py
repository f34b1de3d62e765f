"""Opening a data file. Its first bytes, not its name, say what kind it is."""

import csv
import io
import os

import polars as pl

from eivppl.data.delimited import table_from_text
from eivppl.data.objects import table_from_object
from eivppl.data.table import Table, check_rows
from eivppl.errors import InputError
from eivppl.files import user_path
from eivppl.wording import shortened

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
            from eivppl.data.workbook import table_from_workbook

            table = table_from_workbook(content, sheet)
            table.workbook, table.sheet = file.absolute(), sheet
            return table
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


def is_workbook(path: str | os.PathLike[str]) -> bool:
    """Return whether a path is that of an Excel file."""
    if not (file := user_path(path)).is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(4) in _WORKBOOK


def _table_from_parquet(content: bytes) -> Table:
    from pyarrow.parquet import ParquetFile  # type: ignore[import-untyped]

    try:
        file = ParquetFile(io.BytesIO(content))
    except NotImplementedError:
        # Polars writes types that Arrow lacks, such as Int128, and Arrow then opens no column.
        return table_from_object(pl.scan_parquet(io.BytesIO(content)))
    check_rows(file.metadata.num_rows)
    return table_from_object(file.read())
