"""Quantities with units. Their own library, astropy or pint, does the arithmetic."""

from typing import Any

import numpy as np

from eivppl.errors import InputError
from eivppl.numerics.arrays import Array

# A library's unit, the name of one (as a saved fit has it), or None for plain numbers.
type Unit = Any

DAYS = "day"
DIMENSIONLESS = ""


def library(value: object) -> set[str]:
    """Return the packages that define a value's class and its bases."""
    return {kind.__module__.partition(".")[0] for kind in type(value).__mro__}


def split(value: Any, what: str) -> tuple[Any, Unit]:
    """Return a value without its unit, and the unit if it has one."""
    if "xarray" in library(value):
        value = value.data
    if hasattr(getattr(value, "dtype", None), "units"):  # A column of pint-pandas.
        value = getattr(value, "array", value).quantity
    if "pint" in library(value):
        return getattr(value, "magnitude", value), getattr(value, "units", None)
    if "astropy" in library(value):
        unit = getattr(value, "unit", None)
        value = value if unit is None else value.value
        if hasattr(value, "unmasked") and isinstance(value, np.ndarray):
            value = np.ma.array(value.unmasked, mask=value.mask)  # type: ignore[attr-defined]
        return value, unit
    if isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object):
        return _split_each(value, what)
    return value, None


def _split_each(values: Any, what: str) -> tuple[Any, Unit]:
    """Split a sequence whose elements may each be a quantity."""
    items = values if isinstance(values, list | tuple) else np.ravel(values)
    one_of_each_type = dict(zip(map(type, items), items, strict=True)).values()
    if not any(library(item) & {"astropy", "pint"} for item in one_of_each_type):
        return values, None
    pairs = [split(item, what) for item in items]
    unit = next((unit for _, unit in pairs if unit is not None), None)
    return [
        item if own is None else convert(np.asarray(item), own, unit, what).tolist()
        for item, own in pairs
    ], unit


def has_unit(value: Any) -> bool:
    """Return whether a value is a quantity, or a sequence that holds one."""
    return split(value, "an option")[1] is not None


def convert(values: Array, unit: Unit, target: Unit, what: str, difference: bool = False) -> Array:
    """Return `values` in the unit `target`. Plain numbers are taken to be in it already.

    A `difference`, such as an sd, ignores the origin of a scale, as of °C or AB magnitudes.
    """
    if unit is None or str(unit) == str(target) or (target is None and is_time(unit)):
        return values
    if target is None and str(unit) in (DIMENSIONLESS, "dimensionless"):
        return values
    if target is None:
        raise InputError(
            f"{what} is in {unit}, but the numbers that it goes with have no unit. Give it as "
            "plain numbers on their scale."
        )
    try:
        native = target if isinstance(unit, str) else unit
        source, goal = (
            _quantity(v, u, native, difference) for v, u in [(values, unit), (1, target)]
        )
        return np.asarray(split(source.to(split(goal, what)[1]), what)[0], dtype=float)
    except (ValueError, TypeError, AttributeError) as error:
        wanted = f"to {target}" if str(target) else "to a pure number"
        raise InputError(f"{what} is in {unit}, which cannot be converted {wanted}.") from error


def is_time(unit: Unit) -> bool:
    """Return whether this is the unit that dates and durations are read in."""
    return isinstance(unit, str) and unit == DAYS


def _quantity(values: Any, unit: Unit, native: Unit, difference: bool) -> Any:
    """Return a quantity of the library, and for pint of the registry, that `native` is from."""
    if "astropy" in library(native):
        from astropy.units import Unit as parse  # type: ignore[import-untyped]

        unit = parse(unit if "astropy" in library(unit) else str(unit))
        return values * (getattr(unit, "function_unit", unit) if difference else unit)
    if isinstance(native, str):
        raise ValueError("neither unit is a library's")
    kind, name = type(1 * native), str(unit)
    return kind(values, name) - kind(0, name) if difference else kind(values, name)
