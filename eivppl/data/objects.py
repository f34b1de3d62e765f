"""Tables from Python objects. Their libraries are recognised without being imported."""

from collections.abc import Mapping, Set, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

from eivppl.data.reading import Reading
from eivppl.data.table import Table, check_rows
from eivppl.data.units import Unit, split
from eivppl.data.values import PERIOD, as_array, as_text, read_values, row_index
from eivppl.errors import InputError
from eivppl.numerics.arrays import Array
from eivppl.wording import listed

type Named = list[tuple[object, Any]]


@dataclass(frozen=True)
class ObjectColumn:
    """A column as its own library holds it, which is not looked into until it is used.

    `unit` is for values that carry none, and `extension` names their Arrow extension type.
    """

    what: str
    values: Any
    rows: int
    unit: Unit = None
    extension: str | None = None

    def numbers(self) -> Reading:
        # Such a type gives its stored numbers another meaning.
        if self.extension == "pandas.period":
            raise InputError(f"{self.what} holds pandas periods. Each {PERIOD}.")
        if self.extension not in (None, "arrow.bool8"):
            raise InputError(f"{self.what} holds values of type {self.extension}, not numbers.")
        return replace(self._reading, values=self._reading.values.copy())

    def text(self) -> Array:
        return self._text.copy()

    # Read once, so that a problem keeps its data if the user goes on to change the array.
    @cached_property
    def _reading(self) -> Reading:
        values, unit = split(self.values, self.what)
        reading = read_values(self._array(values))
        return replace(reading, unit=self.unit or reading.unit if unit is None else unit)

    @cached_property
    def _text(self) -> Array:
        return as_text(self._array(split(self.values, self.what)[0]))

    def _array(self, values: Any) -> Array:
        array = as_array(values, self.what)
        if array.ndim and array.size != self.rows:
            raise InputError(
                f"{self.what} has shape {array.shape}, and must have one value per row. "
                "Give each of its columns a name of its own."
            )
        return array.reshape(-1) if array.ndim else array.repeat(self.rows)


def table_from_object(data: object, units: Mapping[Any, Unit] | None = None) -> Table:
    """Return a data frame, Dataset, structured array, dict or list of dicts as a table."""
    named, units = _columns(data), units or {}
    extensions = {name: _extension(values) for name, values in named} | _unknown_extensions(data)
    lengths = {name: length for name, values in named if (length := _length(values)) is not None}
    if len(set(lengths.values())) > 1:
        counts = listed([f"{name} has {length}" for name, length in lengths.items()])
        raise InputError(f"The columns have unequal lengths: {counts}. Give each one per row.")
    check_rows(rows := max(lengths.values(), default=1))
    columns = [
        (name, ObjectColumn(f"Column {name!r}", v, rows, units.get(name), extensions.get(name)))
        for name, v in named
    ]
    indices = (row_index(values) for _, values in named)
    return Table(columns, rows, index=next((i for i in indices if i is not None), None))


def reordered(values: Any, labels: Any) -> bool:
    """Return whether `values` is a pandas Series that has these labels in another order."""
    own = row_index(values)
    if labels is None or own is None or len(own) != len(labels):
        return False
    return not own.equals(labels) and bool(own.isin(labels).all())


def _length(values: Any) -> int | None:
    """Return the number of rows in a column, or None for a single value."""
    if isinstance(values, str | bytes | Mapping | Set) or not isinstance(values, Sized):
        return None
    if getattr(values, "ndim", None) == 0:
        return None
    shape = getattr(values, "shape", ())
    return prod(shape) if prod(shape) in shape else len(values)


def _extension(values: Any) -> str | None:
    """Return the name of the extension type of an Arrow or Polars column."""
    dtype = getattr(values, "dtype", None)
    if hasattr(dtype, "ext_name"):
        return str(values.dtype.ext_name())
    arrow_type = (
        values.type if hasattr(type(values), "type") else getattr(dtype, "pyarrow_dtype", None)
    )
    return getattr(arrow_type, "extension_name", None)


def _unknown_extensions(data: Any) -> dict[object, str | None]:
    """Return the extension types that Arrow does not know, which only a table's schema has."""
    fields = getattr(data, "schema", ()) if hasattr(type(data), "column_names") else ()
    return {
        field.name: name.decode()
        for field in fields
        if (name := (field.metadata or {}).get(b"ARROW:extension:name"))
    }


def _columns(data: Any) -> Named:
    # The class is asked, because a frame answers to the names of its columns too.
    kind = type(data)
    if hasattr(kind, "data_vars"):
        return _from_xarray(data)
    if hasattr(kind, "colnames"):
        return [(name, data[name]) for name in data.colnames]
    if hasattr(kind, "iloc") and hasattr(kind, "columns"):
        return _from_pandas(data)
    if hasattr(kind, "collect_schema"):
        return [(series.name, series) for series in data.lazy().collect()]
    if hasattr(kind, "column_names"):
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
        (name, variable.set_dims(dict(grid.sizes)).data.reshape(-1))
        for name, variable in dataset.variables.items()
        if set(variable.dims) <= set(grid.dims)
    ]


def _check_aligned(columns: Mapping[Any, Any]) -> None:
    """Refuse pandas Series that would pair up differently by label and by position."""
    labelled = [(name, series) for name, series in columns.items() if row_index(series) is not None]
    for name, series in labelled[1:]:
        first, other = labelled[0]
        if reordered(series, other.index):
            raise InputError(
                f"The Series {first!r} and {name!r} have the same labels in different orders. Pass "
                "a DataFrame to pair them by label, or their .to_numpy() to pair them by position."
            )
