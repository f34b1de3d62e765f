"""Reading the arrays that kernel ridge is given."""

import numpy as np

from eivppl.data import as_numbers
from eivppl.errors import InputError
from eivppl.numerics.arrays import Array

MAX_ROWS = 200_000
MAX_RIDGES = 1_000
MAX_WIDTHS = 100


def finite(value: object, what: str) -> Array:
    values = as_numbers(value, what)
    if not np.isfinite(values).all():
        index = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0, 0]
        raise InputError(f"{what} is missing or infinite at index {index}; leave that row out")
    return values


def read_inputs(x: object, what: str = "x") -> Array:
    """Return points of shape (rows, inputs)."""
    points = finite(x, what)
    if points.ndim > 2 or not points.size:
        raise InputError(
            f"{what} must have the shape (rows,) or (rows, inputs), not {points.shape}"
        )
    return points if points.ndim == 2 else points.reshape(-1, 1)


def read_rows(x: object, y: object) -> tuple[Array, Array]:
    points = read_inputs(x)
    if not 2 <= len(points) <= MAX_ROWS:
        raise InputError(f"kernel ridge takes 2 to {MAX_ROWS:,} rows, not {len(points):,}")
    return points, read_vector(y, "y", len(points))


def read_vector(value: object, what: str, rows: int) -> Array:
    values = finite(value, what)
    if values.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"{what} must have one value for each of the {rows:,} rows, "
            f"but its shape is {values.shape}"
        )
    return values.ravel()


def read_positive(value: object, what: str, most: int) -> Array:
    """Return from one to `most` positive numbers, as a vector."""
    values = as_numbers(value, what)
    if values.ndim > 1 or not 1 <= values.size <= most:
        wanted = "one number" if most == 1 else f"a number or a list of 1 to {most:,} numbers"
        raise InputError(f"{what} must be {wanted}, but its shape is {values.shape}")
    for bad in values[~((values > 0) & (values < np.inf))]:
        raise InputError(f"{what} must be positive and finite, not {bad:g}")
    return values.ravel()


def read_sds(value: object, what: str, shape: tuple[int, ...]) -> Array:
    """Return standard deviations of this shape: (rows,), or (rows, inputs)."""
    if value is None:
        raise InputError(f"SIC needs {what}, the sd of the noise; leave-one-out does without")
    sds = finite(value, what)
    if (sds < 0).any():
        raise InputError(f"{what} is a standard deviation and cannot be negative: {sds.min():g}")
    if shape[1:] == (1,) and sds.ndim == 1:
        sds = sds[:, None]
    if sds.size != 1 and sds.shape not in (shape, shape[1:]):
        each = "one for each input, or " if shape[1:] > (1,) else ""
        raise InputError(
            f"{what} must be one number, {each}an array of shape {shape[: 1 + bool(each)]}, "
            f"but it has {sds.size:,} values"
        )
    return np.broadcast_to(sds.reshape(()) if sds.size == 1 else sds, shape)
