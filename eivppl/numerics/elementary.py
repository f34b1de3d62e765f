"""exp and log for kernels. Numba's own call the C library, which stops a loop being vectorised."""

from math import factorial

import numpy as np

from eivppl.numerics.compiled import inlined

# log 2 in two parts, of which the first has so few digits that its multiples are exact.
LOG_2_HIGH, LOG_2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
EXP_SERIES = tuple(1 / factorial(k) for k in range(12, -1, -1))
ATANH_SERIES = tuple(2 / k for k in range(19, 0, -2))
# Adding this rounds to a whole number, and leaves that number in the lowest bits.
ROUNDER = 1.5 * 2.0**52
ROOT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))


@inlined
def exp(x: float) -> float:
    """Return exp(x) to about 4e-16. It is 0 below −708, where the result would be subnormal."""
    shifted = x * 1.4426950408889634 + ROUNDER
    power = shifted - ROUNDER
    rest = x - power * LOG_2_HIGH - power * LOG_2_LOW
    series = 0.0
    for coefficient in EXP_SERIES:
        series = series * rest + coefficient
    scale = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    value = float(series * scale)
    value = 0.0 if x < -708.0 else value
    return np.inf if x > 709.0 else value


@inlined
def log(x: float) -> float:
    """Return log(x) to about 4e-16, for an x that is not subnormal."""
    bits = np.float64(x).view(np.int64)
    power = (bits - ROOT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (power << 52)).view(np.float64)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = 0.0
    for coefficient in ATANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    whole = np.float64(np.int32(power))
    value = float(whole * LOG_2_HIGH + (series * ratio + whole * LOG_2_LOW))
    value = value if x < np.inf else x
    value = -np.inf if x == 0.0 else value
    return np.nan if x < 0.0 else value
