"""Data from files and Python objects, as named columns. Nothing is misread in silence."""

import os
from collections.abc import Mapping
from typing import Any

from eivppl.data.objects import table_from_object
from eivppl.data.table import MAX_ROWS, Table
from eivppl.data.values import as_numbers
from eivppl.errors import InputError

__all__ = ["MAX_ROWS", "Table", "as_numbers", "changed_source", "read_table"]


def read_table(data: object, sheet: str | None = None) -> Table:
    """Return `data` as a table.

    Parameters
    ----------
    data
        The path of a CSV, TSV, Excel or Parquet file; a pandas, Polars, Arrow or astropy table;
        an xarray Dataset; a structured array; a dict of columns; or a list of dicts, one per row.
    sheet : str, optional
        The sheet of an Excel file. By default, the first that holds a table.
    """
    if isinstance(data, Table):
        if sheet in (None, data.sheet):
            return data
        if data.workbook is None:
            raise InputError("sheet is for an Excel file, and the data did not come from one.")
        data = data.workbook
    if isinstance(data, str | os.PathLike):
        from eivppl.data.formats import table_from_file

        return table_from_file(data, sheet)
    if sheet is not None:
        raise InputError(f"sheet is for an Excel file, and the data are a {type(data).__name__}.")
    return table_from_object(data)


def changed_source(table: Table, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `data` and `sheet` that `table` was read with, after any change to either."""
    if "data" not in changes:
        if "sheet" not in changes:
            return {"data": table}
        return {"data": table.workbook or table, "sheet": changes["sheet"]}
    data, sheet = changes["data"], None
    if table.sheet is not None and isinstance(data, str | os.PathLike):
        from eivppl.data.formats import is_workbook

        sheet = table.sheet if is_workbook(data) else None
    return {"data": data, "sheet": changes.get("sheet", sheet)}
