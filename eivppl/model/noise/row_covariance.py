"""Errors that are correlated between rows, given as full covariance matrices."""

from os import PathLike
from typing import Any

import numpy as np

from eivppl.data.units import Unit, convert
from eivppl.data.values import as_reading
from eivppl.errors import InputError
from eivppl.files import user_path
from eivppl.numerics.arrays import Array

# The solver factors a dense matrix at every step.
MOST_ROWS = 3000


def read_covariance(given: Any, name: str, rows: int, unit: Unit) -> Array:
    """Read a matrix, or a file of comma-separated numbers with no header, and check it."""
    what = f"the covariance of {name}"
    if rows > MOST_ROWS:
        raise InputError(f"{what} is limited to {MOST_ROWS:,} rows, and the data have {rows:,}")
    if isinstance(given, str | PathLike):
        try:
            given = np.loadtxt(user_path(given), delimiter=",", encoding="utf-8-sig", ndmin=2)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {what} as comma-separated numbers: {error}") from None
    reading = as_reading(given, what)
    matrix = reading.values
    if reading.unit is not None:
        root = reading.unit if isinstance(reading.unit, str) else reading.unit**0.5
        matrix *= convert(np.ones(()), root, unit, f"the root of {what}", difference=True) ** 2
    if matrix.shape != (rows, rows) or not np.isfinite(matrix).all():
        raise InputError(f"{what} must be {rows} × {rows} finite numbers, not {matrix.shape}")
    sds = np.sqrt(np.abs(matrix.diagonal()))
    correlation = matrix / np.outer(*[np.where(sds > 0, sds, 1.0)] * 2)
    if not np.allclose(correlation, correlation.T, rtol=0, atol=1e-6):
        raise InputError(f"{what} is not symmetric")
    if np.linalg.eigvalsh(correlation)[0] < -1e-8:
        raise InputError(f"{what} has a negative eigenvalue, so it is not a covariance matrix")
    return matrix
