"""Array types, and the few array idioms used throughout."""

from collections.abc import Iterable, Sequence
from functools import reduce
from math import isfinite, isnan, nan, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The dtype is left open because NumPy's stubs lose it in most arithmetic.
type Array = NDArray[Any]
type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]
# A value per row, or one number that stands for all of them.
type Values = Any

LOG_ROOT_2PI = 0.5 * float(np.log(2 * np.pi))


def total(terms: Iterable[Values]) -> Values:
    """Add terms up without the extra pass over an array that `sum` spends on its zero."""
    result = None
    for term in terms:
        result = term if result is None else result + term
    return 0.0 if result is None else result


def log_sum_exp(terms: Sequence[Values]) -> Values:
    """Return log Σ exp(term) for a few arrays that broadcast together."""
    if len(terms) == 1:
        return terms[0]
    peak = reduce(np.maximum, terms)
    return peak + np.log(total(np.exp(term - peak) for term in terms))


def softplus(values: Values) -> Values:
    """Return log(1 + exp(values)), several times sooner than `np.logaddexp`."""
    return np.maximum(values, 0.0) + np.log1p(np.exp(-np.abs(values)))


def finite_or(values: Array, fallback: Values) -> Array:
    """Replace what is not finite. The usual case, that there is nothing to replace, is quick."""
    return (
        values
        if isfinite(np.add.reduce(values, None))
        else np.where(np.isfinite(values), values, fallback)
    )


# On a hundred rows, NumPy's own versions of these spend ten times as long on their arguments.


def median(values: Values) -> float:
    """Return the median of a number or of a whole array, or NaN if that holds any."""
    if isinstance(values, float):
        return values
    flat = np.array(values, dtype=float).ravel()
    if not len(flat):
        return nan
    middle = len(flat) // 2
    flat.partition(middle)
    if isnan(np.maximum.reduce(flat[middle:])):
        return nan
    below = flat[middle] if len(flat) % 2 else np.maximum.reduce(flat[:middle])
    return float(below / 2 + flat[middle] / 2)


def standard_deviation(values: Array) -> float:
    """Return the root mean square of a vector about its mean."""
    centred = values - np.add.reduce(values) / len(values)
    return sqrt(np.add.reduce(centred * centred) / len(values))
