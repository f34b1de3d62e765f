"""What comes of reading a column, whether it held text or Python values."""

from dataclasses import dataclass

import numpy as np

from eivppl.data.units import DAYS, Unit
from eivppl.numerics.arrays import Array
from eivppl.wording import shortened

_DAY = np.timedelta64(1, "D")
_EPOCH = np.datetime64("1970-01-01")


@dataclass(frozen=True)
class Reading:
    """A column as floats, and the end of a sentence that says how it was read, if that matters."""

    values: Array
    remark: str = ""
    unit: Unit = None


class BadCell(Exception):
    """A value that is not a number. The caller knows how to name its row."""

    def __init__(self, index: int, value: object, reason: str = "which is not a number") -> None:
        super().__init__(f"{shortened(repr(value))}, {reason}")
        self.index = index


def read_dates(array: Array) -> Reading:
    """Return datetime64 values as days since 1970."""
    if np.datetime_data(array.dtype)[0] in ("Y", "M"):
        array = array.astype("datetime64[D]")
    days = (array - _EPOCH) / _DAY
    if np.isnan(days).all():
        return Reading(days)
    first = int(np.nanargmin(days))
    shown = np.datetime_as_string(array[first], unit="auto")
    return Reading(
        days,
        f"holds dates, read as days since 1970-01-01 (the earliest, {shown}, is "
        f"{days[first]:.12g}), so its standard deviation is in days too",
        DAYS,
    )


def read_durations(array: Array) -> Reading:
    """Return timedelta64 values as days."""
    return Reading(array / _DAY, "holds durations, read as days", DAYS)
