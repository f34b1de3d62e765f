"""Performance measures with their Monte Carlo standard errors.

The formulas are those of Morris, White & Crowther (2019), Statistics in Medicine 38, 2074.
"""

import math
from typing import NamedTuple

import numpy as np

from eivppl.numerics.arrays import Array


class Measure(NamedTuple):
    """A figure, its Monte Carlo standard error and the number of repeats behind it."""

    value: float
    mcse: float
    repeats: int


_NOTHING = Measure(math.nan, math.nan, 0)


def mean(values: Array) -> Measure:
    """Return the mean, which for errors is the bias and for differences is the paired one."""
    n = len(values)
    return Measure(float(values.mean()), _sd(values) / math.sqrt(n), n) if n else _NOTHING


def rate(hits: Array) -> Measure:
    """Return a proportion, such as coverage."""
    n = len(hits)
    if not n:
        return _NOTHING
    share = float(hits.mean())
    return Measure(share, math.sqrt(share * (1 - share) / n), n)


def median(values: Array) -> Measure:
    """Return the median. Its error is from the order statistics one binomial sd either side."""
    n = len(values)
    if n < 2:
        return mean(values)
    step = 0.5 / math.sqrt(n)
    lower, middle, upper = np.quantile(values, [0.5 - step, 0.5, 0.5 + step])
    return Measure(float(middle), float(upper - lower) / 2, n)


def empirical_se(errors: Array) -> Measure:
    """Return the standard deviation of the estimates."""
    n = len(errors)
    if n < 2:
        return Measure(math.nan, math.nan, n)
    return Measure(_sd(errors), _sd(errors) / math.sqrt(2 * (n - 1)), n)


def root_mean_square(values: Array) -> Measure:
    """Return the RMSE of errors, or the model standard error of standard errors."""
    square, mcse, n = mean(values**2)
    root = math.sqrt(square)
    return Measure(root, mcse / (2 * root) if root else 0.0, n)


def standardised_bias(errors: Array) -> Measure:
    """Return the bias in standard deviations of the estimates."""
    n = len(errors)
    if not _sd(errors) > 0:
        return Measure(math.nan, math.nan, n)
    ratio = float(errors.mean()) / _sd(errors)
    return Measure(ratio, math.sqrt(1 / n + ratio**2 / (2 * (n - 1))), n)


def rms_ratio(errors: Array, reference: Array) -> Measure:
    """Return the ratio of two RMSEs on the same data, with its error by the delta method."""
    n = len(errors)
    top, bottom = mean(errors**2).value, mean(reference**2).value
    if not (top > 0 and bottom > 0):
        return Measure(math.nan, math.nan, n)
    ratio = math.sqrt(top / bottom)
    return Measure(ratio, ratio / 2 * mean(errors**2 / top - reference**2 / bottom).mcse, n)


def _sd(values: Array) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else math.nan
