"""Piecewise Chebyshev interpolation, to spare evaluations of a function of one variable.

The last coefficients of a series bound its error (Trefethen's chopping rule). A piece whose series
does not converge gets twice the degree, or is halved, or is left to the function itself.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import chebyshev

from eivppl.numerics.arrays import Array

DEGREES = (16, 32, 64)
TAIL = 4
# Points wanted for each node, so that pieces which fail add less than the points themselves cost.
POINTS_PER_NODE = 2.5
# A part of the points whose ends are in a greater ratio is interpolated in log x, where a power
# or a logarithm has no singularity at zero.
WIDE_RATIO = 8.0


@cache
def _rule(degree: int) -> tuple[Array, Array, Array]:
    """Return the nodes on [0, 1], and the matrices from values there to coefficients and slopes."""
    nodes = -np.cos(np.pi * np.arange(degree + 1) / degree)
    series = np.linalg.inv(chebyshev.chebvander(nodes, degree))
    slopes = 2 * chebyshev.chebvander(nodes, degree - 1) @ chebyshev.chebder(series)
    return (nodes + 1) / 2, series.T, slopes.T


@dataclass(frozen=True)
class Panel:
    """Chebyshev's extreme points from `low` to `high`. Those of twice the degree include them."""

    low: float
    high: float
    degree: int
    logarithmic: bool = False

    @cached_property
    def nodes(self) -> Array:
        spaced = self._width * _rule(self.degree)[0]
        nodes = self.low * np.exp(spaced) if self.logarithmic else self.low + spaced
        nodes[-1] = self.high
        return np.asarray(nodes)

    def series(self, values: Array) -> Array:
        """Return the coefficients (..., degree + 1) of the polynomial with values at the nodes."""
        shares, to_series, to_slopes = _rule(self.degree)
        # Far from the origin, rounding moves the nodes by a visible share of the panel.
        moved = self._shares(self.nodes) - shares
        return np.asarray((values - moved * (values @ to_slopes)) @ to_series)

    def at(self, series: Array, x: Array) -> Array:
        """Return the polynomials (..., terms) at x, as (..., points)."""
        terms = chebyshev.chebvander(2 * self._shares(x) - 1, series.shape[-1] - 1)
        return np.asarray(series @ terms.T)

    def slopes(self, series: Array, x: Array) -> Array:
        """Return their derivatives in x."""
        slopes = self.at(chebyshev.chebder(series, axis=-1), x) * (2 / self._width)
        return slopes / x if self.logarithmic else slopes

    @property
    def _width(self) -> float:
        return float(np.log(self.high / self.low)) if self.logarithmic else self.high - self.low

    def _shares(self, x: Array) -> Array:
        return (np.log(x / self.low) if self.logarithmic else x - self.low) / self._width


@dataclass(frozen=True)
class Piece:
    """A run of the points, with a panel on which the function's `values` give a sound `series`."""

    run: slice
    panel: Panel
    values: Array
    series: Array


def tail(series: Array) -> Array:
    """Return the size of the last coefficients of each series, which is about its error."""
    return np.asarray(np.abs(series[..., -TAIL:]).max(axis=-1))


def relative_error(series: Array, values: Array) -> float:
    """Return the worst error of some series (functions, terms), or NaN if any is not finite.

    A function that keeps its sign may have its logarithm taken, so its least value is the measure.
    """
    sizes = np.abs(values)
    keeps_sign = (values > 0).all(axis=-1) | (values < 0).all(axis=-1)
    size = np.where(keeps_sign, sizes.min(axis=-1), sizes.max(axis=-1))
    return float(np.max(tail(series) / (size + 1e-300)))


def repays(points: int, degree: int = DEGREES[0]) -> bool:
    """Return whether there are enough points to be worth a panel."""
    return points >= POINTS_PER_NODE * degree


def cover(function: Callable[[Array], Array], x: Array, tolerance: float) -> list[Piece]:
    """Return pieces that interpolate a function at as many of the points x as repay it.

    Parameters
    ----------
    function
        Maps rising points to (functions, points). It is never asked outside the range of x.
    x : array
        Finite, distinct and rising.
    tolerance : float
        The relative error allowed.
    """
    pieces, runs = [], [slice(0, len(x))]
    while runs:
        run = runs.pop()
        if piece := _piece(function, x, run, tolerance):
            pieces.append(piece)
        elif repays((run.stop - run.start) // 2):
            middle = (run.start + run.stop) // 2
            # If a function has a kink or its domain has an end, it is most often at zero.
            if run.start < (zero := int(np.searchsorted(x, 0.0, side="right"))) < run.stop:
                middle = zero
            runs += [slice(middle, run.stop), slice(run.start, middle)]
    return pieces


def _piece(
    function: Callable[[Array], Array], x: Array, run: slice, tolerance: float
) -> Piece | None:
    degrees = [degree for degree in DEGREES if repays(run.stop - run.start, degree)]
    low, high, values = x[run.start], x[run.stop - 1], None
    logarithmic = run.stop - run.start < len(x) and 0 < WIDE_RATIO * low < high
    for degree in degrees:
        panel = Panel(low, high, degree, logarithmic)
        if not np.diff(nodes := panel.nodes).all():
            break
        if values is None:
            values = function(nodes)
        else:
            values = values.repeat(2, axis=1)[:, :-1]
            values[:, 1::2] = function(nodes[1::2])
        error = relative_error(series := panel.series(values), values)
        if error <= tolerance:
            return Piece(run, panel, values, series)
        # Twice the degree squares the error of an analytic function, and does little for others.
        if not error <= (1e3 * tolerance) ** (degree / degrees[-1]):
            break
    return None
