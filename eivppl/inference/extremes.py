"""The most that a function of the coordinates can be within a confidence region.

Unlike estimate ± error, such a limit is the same however the function is transformed, and for a
ratio it is Fieller's.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from eivppl.numerics.arrays import Array

TURNS, ZOOMS = 60, 8
SHARES = np.linspace(0, 1, 65)


class Smooth(Protocol):
    def value(self, coordinates: Array) -> Array: ...

    def gradient(self, coordinates: Array) -> Array: ...


def highest_between(value: Callable[[Array], Array], start: Array, end: Array) -> float:
    """Return a function's maximum on a segment: infinity, if it grows without bound there."""
    low, high, peaks = 0.0, 1.0, []
    for _ in range(ZOOMS):
        shares = low + (high - low) * SHARES
        values = value(start[:, None] + (end - start)[:, None] * shares)
        best = int(np.where(np.isnan(values), -np.inf, values).argmax())
        peaks.append(float(values[best]))
        low, high = shares[max(best - 1, 0)], shares[min(best + 1, len(shares) - 1)]
    # A smooth peak has long since settled. Beside a pole, or the zero of a logarithm, it has not.
    rise = peaks[-1] - value(start[:, None])[0]
    growing = peaks[-1] - peaks[ZOOMS // 2] > 0.01 * rise + 1e-12 * abs(peaks[-1])
    return np.inf if growing else peaks[-1]


def ellipsoid_extreme(function: Smooth, centre: Array, axes: Array) -> Array:
    """Return the point centre + axes × u, with |u| = 1, toward which the function is highest."""

    def heading(point: Array) -> Array:
        slope = function.gradient(point) @ axes
        return np.asarray(slope / np.linalg.norm(slope))

    def height(u: Array) -> float:
        values = function.value(centre[:, None] + (axes @ u)[:, None] * SHARES[::4])
        return float(np.fmax.reduce(values))

    u = heading(centre)
    if not np.isfinite(u).all():
        u = np.ones(len(u)) / np.sqrt(len(u))
    best, share = height(u), 1.0
    for _ in range(TURNS):
        turn = share * (heading(centre + axes @ u) - u)
        if not np.linalg.norm(turn) > 1e-5:
            break
        trial = (u + turn) / np.linalg.norm(u + turn)
        if (reached := height(trial)) > best:
            u, best = trial, reached
        else:
            share /= 2
    return np.asarray(centre + axes @ u)
