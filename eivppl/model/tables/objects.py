"""Tables from Python objects. Their libraries are recognised without being imported."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from eivppl.errors import InputError
from eivppl.model.tables.table import ArrayColumn, Table, check_rows
from eivppl.model.tables.values import as_array
from eivppl.numerics.arrays import Array
from eivppl.wording import listed

type Named = list[tuple[object, Any]]


def table_from_object(data: object) -> Table:
    """Return a data frame, Dataset, structured array, dict or list of dicts as a table."""
    named = _columns(data)
    arrays = [(name, _column(name, values)) for name, values in named]
    lengths = {name: len(array) for name, array in arrays if array.ndim}
    if len(set(lengths.values())) > 1:
        counts = listed([f"{name} has {length}" for name, length in lengths.items()])
        raise InputError(f"The columns have unequal lengths: {counts}. Give each one per row.")
    rows = max(lengths.values(), default=1)
    return Table(
        [
            (name, ArrayColumn(array if array.ndim else array.repeat(rows)))
            for name, array in arrays
        ],
        rows,
        index=next((values.index for _, values in named if hasattr(values, "iloc")), None),
    )


def reordered(values: Any, labels: Any) -> bool:
    """Return whether `values` is a pandas Series that has these labels in another order."""
    if labels is None or not hasattr(values, "iloc") or len(values) != len(labels):
        return False
    return not values.index.equals(labels) and bool(values.index.isin(labels).all())


def _column(name: object, values: Any) -> Array:
    if isinstance(values, Sized) and getattr(values, "ndim", None) != 0:
        check_rows(len(values))
    array = as_array(values, f"Column {name!r}")
    if array.ndim > 1:
        if array.size not in array.shape:
            raise InputError(
                f"Column {name!r} has shape {array.shape}, and must have one value per row. "
                "Give each of its columns a name of its own."
            )
        return array.reshape(-1)
    return array


def _columns(data: Any) -> Named:
    if hasattr(data, "data_vars"):
        return _from_xarray(data)
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return _from_pandas(data)
    if hasattr(data, "collect_schema"):
        frame = data.lazy().collect()
        check_rows(frame.height)
        return [(series.name, _from_polars(series)) for series in frame]
    if hasattr(data, "column_names"):
        return list(zip(data.column_names, data.columns, strict=True))
    if getattr(getattr(data, "dtype", None), "names", None):
        return [(name, data[name]) for name in data.dtype.names]
    if isinstance(data, Mapping):
        _check_aligned(data)
        return list(data.items())
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return [(name, [row.get(name) for row in data]) for name in names]
    raise InputError(
        "data must be the path of a file, a DataFrame, an xarray Dataset or a dict of columns "
        f"such as {{'x': x, 'y': y}}, not {type(data).__name__}."
    )


def _from_polars(series: Any) -> Any:
    # NumPy would make a nested column two-dimensional, and refuse it even if it is never used.
    return np.fromiter(series, dtype=object) if series.dtype.is_nested() else series.to_numpy()


def _from_pandas(frame: Any) -> Named:
    index = [
        (name, frame.index.get_level_values(level))
        for level, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    ]
    return [*index, *frame.items()]


def _from_xarray(dataset: Any) -> Named:
    """Return the variables that lie on the grid of the largest, each spread over that grid."""
    if not dataset.data_vars:
        return []
    grid = max(dataset.data_vars.values(), key=lambda variable: (variable.ndim, variable.size))
    check_rows(grid.size)
    for name, variable in dataset.data_vars.items():
        if not set(variable.dims) <= set(grid.dims):
            raise InputError(
                f"The variables {grid.name!r} and {name!r} lie along different dimensions, "
                f"{grid.dims} and {variable.dims}. Select those that form one table."
            )
    return [
        (name, variable.set_dims(dict(grid.sizes)).values.reshape(-1))
        for name, variable in dataset.variables.items()
        if set(variable.dims) <= set(grid.dims)
    ]


def _check_aligned(columns: Mapping[Any, Any]) -> None:
    """Refuse pandas Series that would pair up differently by label and by position."""
    labelled = [(name, series) for name, series in columns.items() if hasattr(series, "iloc")]
    for name, series in labelled[1:]:
        first, other = labelled[0]
        if reordered(series, other.index):
            raise InputError(
                f"The Series {first!r} and {name!r} have the same labels in different orders. Pass "
                "a DataFrame to pair them by label, or their .to_numpy() to pair them by position."
            )
