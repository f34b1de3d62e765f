"""Turning a column of Python or NumPy values into floats."""

import datetime as dt
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from eivppl.data.reading import BadCell, Reading, read_dates, read_durations
from eivppl.data.units import convert, library, split
from eivppl.errors import InputError
from eivppl.numerics.arrays import Array

PERIOD = "is a span of time, not a date (convert the column with .dt.to_timestamp())"


def as_numbers(value: object, what: str) -> Array:
    """Return a new float array of the same shape as `value`, with NaN for missing values.

    Parameters
    ----------
    value
        A number of any type, or a list, array, masked array or Series of them. Dates become days
        since 1970-01-01, and durations become days.
    what : str
        How an error names the value.
    """
    reading = as_reading(value, what)
    return convert(reading.values, reading.unit, None, what)


def as_reading(value: Any, what: str) -> Reading:
    """Return what `as_numbers` does, for a value that may have a unit."""
    bare, unit = split(value, what)
    array = as_array(bare, what)
    try:
        reading = read_values(array.reshape(-1))
    except BadCell as bad:
        labels = row_index(value)
        label = bad.index if labels is None or array.ndim > 1 else labels.tolist()[bad.index]
        place = f" at index {label!r}" if array.ndim else ""
        raise InputError(f"{what}{place} is {bad}.") from None
    values = reading.values.reshape(array.shape)
    return Reading(values, reading.remark, reading.unit if unit is None else unit)


def row_index(value: Any) -> Any:
    """Return the labels of a pandas object's rows, and None for anything else."""
    return getattr(value, "index", None) if hasattr(type(value), "iloc") else None


def real(value: object) -> float:
    """Return one real number of any type as a float, and anything else as NaN."""
    return float(value) if isinstance(value, Real | Decimal) else np.nan


def as_array(value: Any, what: str) -> Array:
    """Return `value` as a plain or masked array, whatever its elements are."""
    if isinstance(value, np.ma.MaskedArray):
        return np.ma.asarray(value).view(np.ma.MaskedArray)
    if hasattr(getattr(value, "dtype", None), "pyarrow_dtype"):
        value = getattr(value, "array", value).__arrow_array__()
    if "pyarrow" in library(value):
        value = _from_arrow(value)
    elif "polars" in library(value) and hasattr(value, "dtype"):
        value = _from_polars(value)
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise InputError(f"{what} is not an array: are its rows of unequal lengths?") from error
    if array.dtype.kind == "U" and not isinstance(value, np.ndarray):
        return np.asarray(value, dtype=object)  # One string would turn the numbers into text.
    return array


def _from_arrow(column: Any) -> Any:
    import pyarrow as pa  # type: ignore[import-untyped]

    if isinstance(column, pa.Scalar):
        return column.as_py()
    kind = getattr(column, "type", None)
    # NumPy is given a dictionary's codes without its nulls.
    return column.cast(kind.value_type) if isinstance(kind, pa.DictionaryType) else column


def _from_polars(series: Any) -> Any:
    # NumPy has no 128-bit integers, and would make a nested column two-dimensional.
    unusual = series.dtype.is_nested() or str(series.dtype).endswith("Int128")
    return np.fromiter(series, dtype=object) if unusual else series.to_numpy()


def read_values(array: Array) -> Reading:
    """Return a one-dimensional array as floats, or raise `BadCell`."""
    if isinstance(array, np.ma.MaskedArray):
        present = np.flatnonzero(~np.ma.getmaskarray(array))
        try:
            reading = read_values(np.asarray(array.data)[present])
        except BadCell as bad:
            bad.index = int(present[bad.index])
            raise
        values = np.full(len(array), np.nan)
        values[present] = reading.values
        return replace(reading, values=values)
    match array.dtype.kind:
        case "f" | "i" | "u" | "b":
            return Reading(array.astype(float))
        case "M":
            return read_dates(array)
        case "m":
            return read_durations(array)
    return _objects(array.tolist())


def as_text(array: Array) -> Array:
    """Return a one-dimensional array as str, empty where a value is missing or masked."""
    return np.array([cell_text(item) for item in array.tolist()], dtype=str)


def cell_text(value: object) -> str:
    """Return one value as text, empty if it is missing."""
    if is_missing(value):
        return ""
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def is_missing(value: Any) -> bool:
    """Return whether a value is None, NaN or one of the libraries' marks for a gap."""
    if value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return True
    return isinstance(value, float | np.floating | np.datetime64) and bool(value != value)


def _objects(items: list[Any]) -> Reading:
    items = [None if is_missing(item) else item for item in items]
    present = [item for item in items if item is not None]
    if any(isinstance(item, str | bytes) for item in present):
        from eivppl.data.cells import read_strings

        return read_strings([cell_text(item) for item in items])
    if present and all(isinstance(item, dt.date | np.datetime64) for item in present):
        return read_dates(np.array([_in_utc(item) for item in items], dtype="datetime64[us]"))
    if present and all(isinstance(item, dt.timedelta | np.timedelta64) for item in present):
        return read_durations(np.array(items, dtype="timedelta64[us]"))
    return Reading(np.array([_number(i, item) for i, item in enumerate(items)], dtype=float))


def _in_utc(moment: Any) -> Any:
    if getattr(moment, "tzinfo", None) is None:
        return moment
    return moment.astimezone(dt.UTC).replace(tzinfo=None)


def _number(index: int, item: Any) -> float:
    if item is None:
        return np.nan
    if isinstance(item, complex | np.complexfloating):
        if item.imag != 0:
            raise BadCell(index, item, "which is not a real number")
        return float(item.real)
    if type(item).__name__ == "Period":
        raise BadCell(index, item, f"which {PERIOD}")
    try:
        return float(item)
    except OverflowError:
        raise BadCell(index, float("inf"), "or too large for a float") from None
    except (TypeError, ValueError):
        raise BadCell(index, item) from None
