"""Numbers that stand for a missing value, such as −999."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from eivppl.data.values import real
from eivppl.errors import InputError
from eivppl.numerics.arrays import Array, Mask

_NINES = (99, 99.9, 99.99, 99.999, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999)
COMMON = (
    *_NINES,
    *(-code for code in _NINES),
    *(-9, -9.99, -9.999, -888, -8888, -999.25, -9999999),
    # The ends of 16-bit integers and of 32-bit floats, and netCDF's fill value.
    *(-32768, -32767, 32767, 65535, -3.4028234663852886e38, 9.969209968386869e36),
)

type Codes = tuple[float, ...]


def read_codes(missing: Any) -> Codes:
    """Return the codes in the option `missing`, or in one of its entries."""
    codes = tuple(map(real, missing if np.iterable(missing) else [missing]))
    if isinstance(missing, str | Mapping) or not np.isfinite(codes).all():
        raise InputError(
            f"missing must be a number such as -999, a list of them, or a dictionary of these by "
            f"column, not {missing!r}"
        )
    return codes


def is_code(values: Array, codes: Codes) -> Mask:
    """Return where the values are one of the codes, as double or single precision holds it."""
    forms = _forms(codes)
    if not len(forms):
        return np.zeros(values.shape, dtype=bool)
    return np.asarray(forms.take(forms.searchsorted(values), mode="clip") == values)


@lru_cache(maxsize=16)
@np.errstate(over="ignore")
def _forms(codes: Codes) -> Array:
    return np.sort(np.concatenate([codes, np.array(codes, dtype=np.float32)]))


def stray_codes(values: Array) -> Mask:
    """Return where a common code lies far outside the other values.

    Far is more than twice their range away or, from −99 down, the only value below zero.
    """
    # If any code is stray, then so is the least or the greatest value.
    ends = [extreme.reduce(values, None, initial=np.nan) for extreme in (np.fmin, np.fmax)]
    coded = is_code(values, COMMON) if is_code(np.array(ends), COMMON).any() else None
    if coded is None or not (rest := values[~coded & ~np.isnan(values)]).size:
        return np.zeros(values.shape, dtype=bool)
    low, high = rest.min(), rest.max()
    far = (np.maximum(low - values, values - high) > 2 * (high - low)) & (high > low)
    return np.asarray(coded & (far | ((values <= -99) & (low >= 0))))
