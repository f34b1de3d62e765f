"""Data from files and Python objects, as named columns. Nothing is misread in silence."""

import os

from eivppl.errors import InputError
from eivppl.model.tables.objects import table_from_object
from eivppl.model.tables.table import MAX_ROWS, Table
from eivppl.model.tables.values import as_numbers

__all__ = ["MAX_ROWS", "Table", "as_numbers", "read_table"]


def read_table(data: object, sheet: str | None = None) -> Table:
    """Return `data` as a table.

    Parameters
    ----------
    data
        The path of a CSV, TSV, Excel or Parquet file; a pandas, Polars or Arrow table; an xarray
        Dataset; a structured array; a dict of columns; or a list of dicts, one per row.
    sheet : str, optional
        The sheet of an Excel file. By default, the first that holds a table.
    """
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        from eivppl.model.tables.formats import table_from_file

        return table_from_file(data, sheet)
    if sheet is not None:
        raise InputError(f"sheet is for an Excel file, and the data are a {type(data).__name__}.")
    return table_from_object(data)
