"""Finite differences that find their own step, whatever the units and the origin.

A quartic through five points gives the derivative, and its higher terms show whether the step
was too long. The size of f shows whether it was too short. Each point is judged by itself, and
nothing is remembered between calls, so that results can be repeated exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from eivppl.numerics.arrays import Array, Indices

_EPSILON = np.finfo(float).eps
_FIRST_STEP = 2e-3
_TOLERANCE = 3e-9
_ROUNDS = 16
_LONG_STEPS = np.array([-(2.0**40), 2.0**80])
# A cubic term this small beside the linear one leaves a relative error near the tolerance.
_SMOOTH = 1e-4
# Above this the step spans the curve's features, and the estimate means nothing.
_UNRESOLVED = 2e-2
# Wiggles this small beside f are rounding inside the function, as when a phase joins a large angle.
_FAINT = 1e-11
# Two points are enough over a step this short, if the quadratic term is `_SMOOTH` too.
_SHORT_STEP = 2e-5


class _Stencil:
    """Four whole-number offsets. Their ratios are near the golden one, so no period fits them."""

    def __init__(self, *offsets: int) -> None:
        self.offsets = np.array(offsets, dtype=float)
        self.reach = np.abs(self.offsets).max()
        self.weights = np.linalg.inv((self.offsets[:, None] / self.reach) ** np.arange(1, 5))
        self.gains = np.abs(self.weights).sum(axis=1)

    def unit(self, at: Array, step: Array) -> Array:
        """Return the offsets' unit, rounded so that adding its multiples to `at` is exact."""
        grain = np.spacing(np.abs(at) + step)
        unit: Array = np.maximum(np.rint(step / (self.reach * grain)), 1) * grain
        return unit


_CENTRAL = _Stencil(-55, -34, 34, 55)
_ONE_SIDED = (_Stencil(13, 34, 68, 89), _Stencil(-13, -34, -68, -89))


@dataclass
class _Estimate:
    """Flat arrays, with one element per point."""

    slope: Array
    noise: Array  # How far rounding may have moved the slope.
    roughness: Array  # The higher terms beside the lower. Zero within rounding, NaN if undefined.
    change: Array  # The size of the largest term.
    step: Array

    def take(self, places: Indices, other: "_Estimate", chosen: Array) -> None:
        for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True):
            mine[places[chosen]] = theirs[chosen]

    def error(self) -> Array:
        error = self.noise + np.abs(self.slope) * self.roughness**2
        return np.where(np.isnan(error), np.inf, error)


def derivative(
    function: Callable[[list[Any]], Array],
    values: list[Any],
    index: int,
    centre: Array,
    scale: Array | float | None = None,
    noise: float = 0.0,
) -> Array:
    """Return the derivative of `function` in `values[index]`.

    Parameters
    ----------
    function
        Maps a list of broadcastable arrays to an array of their common shape, NaN where undefined.
    values : list of arrays
    index : int
    centre : array
        `function(values)`.
    scale : float, optional
        A guess at the distance over which the function bends. By default, the variable's size.
    noise : float
        The function's relative rounding error, if it is known to be coarse.
    """
    at = np.asarray(values[index], dtype=float)
    if scale is None:
        scale = np.where(at == 0, 1.0, np.maximum(np.abs(at), 1e-30))
    search = _Search(function, values, index, centre, noise)
    step = max(_FIRST_STEP, 0.5 * noise**0.2) * np.asarray(scale)
    best = search.everywhere(step)
    defined = np.isfinite(search.centre)
    near_edge = search.refine(best, _CENTRAL, np.flatnonzero(defined))
    for stencil in _ONE_SIDED if len(near_edge) else ():
        first = search.at(near_edge, search.flat(step)[near_edge], stencil)
        other = _Estimate(*np.full((5, centre.size), np.nan))
        other.take(near_edge, first, np.ones(len(near_edge), dtype=bool))
        search.refine(other, stencil, near_edge[np.isfinite(first.slope)])
        best.take(np.arange(centre.size), other, other.error() < best.error())
    return best.slope.reshape(centre.shape)


def frugal_derivative(
    function: Callable[[list[Any]], Array], values: list[Any], index: int, centre: Array
) -> Array:
    """Return what `derivative` does, from two calls in place of four wherever they are enough.

    A central difference errs by about the square of the quadratic term's share. Points along the
    last axis get one step, which is corrected once, so that one θ still means one call.
    """
    if centre.shape[-1:] < (2,):
        return derivative(function, values, index, centre)
    at, defined = np.asarray(values[index], dtype=float), np.isfinite(centre)

    def typical(sizes: Array) -> Array:
        total = np.sum(sizes, axis=-1, keepdims=True, where=(finite := np.isfinite(sizes)))
        return np.asarray(total / finite.sum(axis=-1, keepdims=True))

    step = _SHORT_STEP * np.where(at == 0, 1.0, np.abs(at))
    for is_last in (False, True):
        step = (at + step) - at
        above, below = (
            function([*values[:index], at + side * step, *values[index + 1 :]]) for side in (1, -1)
        )
        first, second = (above - below) / 2, np.abs((above + below) / 2 - centre)
        slope, size = first / step, np.fmax(np.abs(first), typical(np.abs(first)))
        too_long, too_short = (
            second / (_SMOOTH * size),
            _EPSILON * np.abs(centre) / _TOLERANCE / size,
        )
        failed = defined & ~((too_long <= 1) & (too_short <= 1) & (at != 0))
        # A step that spans a feature looks smooth from its middle, but not from the other points.
        failed |= defined & ~(typical(second) <= _SMOOTH * typical(np.abs(first)))
        if is_last or not failed.any():
            break
        long, short = (
            np.max(excess, axis=-1, keepdims=True, where=defined, initial=0)
            for excess in (too_long, too_short)
        )
        factor = np.where(long > 1, 0.5 / long, np.where(short > 1, 2 * short, 1.0))
        factor = np.where((long * short < 0.25) & (factor > 0), factor, 1.0)
        if (factor == 1).all():
            break
        step = step * factor
    if failed.any():
        rest = [np.broadcast_to(value, centre.shape)[failed] for value in values]
        slope[failed] = derivative(function, rest, index, centre[failed])
    return np.asarray(slope)


def affine_derivative(
    function: Callable[[list[Any]], Array], values: list[Any], index: int, centre: Array
) -> Array | None:
    """Return the derivative to full precision if `function` is affine in `values[index]`, or None.

    The steps are so long that the rest of f, and its rounding, count for nothing.
    """
    values, at = list(values), values[index]
    steps = np.maximum(np.abs(at), 1.0) * _LONG_STEPS.reshape(2, *[1] * centre.ndim)
    values[index] = at + steps
    near, far = (function(values) - centre) / steps
    defined = np.isfinite(centre)
    agrees = np.abs(near - far) <= 1e-6 * np.max(np.abs(far), where=defined, initial=0)
    return far if np.all(agrees & np.isfinite(far), where=defined) and np.any(far) else None


class _Search:
    def __init__(
        self,
        function: Callable[[list[Any]], Array],
        values: list[Any],
        index: int,
        centre: Array,
        noise: float,
    ) -> None:
        self.function, self.values, self.index = function, values, index
        self.shape, self.centre = centre.shape, centre.ravel()
        self.tolerance = max(_TOLERANCE, 100 * noise**0.8)
        self.faint = max(_FAINT, 100 * noise) * self._largest(np.abs(self.centre))

    def flat(self, value: Any) -> Array:
        spread = np.empty(self.shape)
        spread[...] = value
        return spread.ravel()

    def everywhere(self, step: Array) -> _Estimate:
        """Return a first estimate at all points, with the arguments in their compact shapes."""
        values, at = list(self.values), self.values[self.index]
        unit = _CENTRAL.unit(at, step)
        values[self.index] = at + unit * _CENTRAL.offsets.reshape(4, *[1] * len(self.shape))
        around = self.function(values).reshape(4, -1)
        return self._fit(_CENTRAL, around, slice(None), self.flat(at), self.flat(unit))

    def at(self, places: Indices, step: Array, stencil: _Stencil) -> _Estimate:
        values = [
            value if np.ndim(value) == 0 else self.flat(value)[places] for value in self.values
        ]
        at = values[self.index]
        unit = stencil.unit(at, step)
        values[self.index] = at + unit * stencil.offsets[:, None]
        return self._fit(stencil, self.function(values), places, at, unit)

    def refine(self, best: _Estimate, stencil: _Stencil, places: Indices) -> Indices:
        """Improve `best` at `places`, and return those where the edge of the domain hindered."""
        is_smooth = best.roughness[places] <= _SMOOTH
        blocked = np.zeros(len(self.centre), dtype=bool)
        if not is_smooth.all():
            blocked[places] = np.isnan(best.roughness[places])
            is_level = is_smooth & (best.change[places] <= self.faint[places])
            self._shorten(best, stencil, places[~is_smooth], places[is_level])
        self._lengthen(best, stencil, places[best.roughness[places] < _UNRESOLVED], blocked)
        if not blocked.any():
            return places[:0]
        return np.flatnonzero(blocked & ~(best.error() <= self.tolerance * np.abs(best.slope)))

    def _shorten(self, best: _Estimate, stencil: _Stencil, places: Indices, level: Indices) -> None:
        for _ in range(_ROUNDS):
            before = best.roughness[places]
            resolved = before < _UNRESOLVED
            step = best.step[places] / np.where(resolved, 8, 64)
            new = self.at(places, step, stencil)
            # If a shorter step is rougher, the function is noisy, and the longer one was better.
            is_better = ~resolved | ((new.roughness < before) & (new.change > 0))
            # But if f changes as much as before, the longer step happened to span whole periods.
            is_better |= new.change > best.change[places] / 2
            is_shorter = new.step < best.step[places]
            best.take(places, new, is_better)
            places = places[is_better & is_shorter & ~(new.roughness <= _SMOOTH)]
            if len(level) and not resolved.all():
                # A long step can jump a narrow feature and land on the same level, so points that
                # look level are tried again for as long as any other is unresolved.
                new = self.at(level, np.full(len(level), step[~resolved].min()), stencil)
                moves = new.change > self.faint[level]
                best.take(level, new, moves)
                places = np.union1d(places, level[moves & (new.roughness > _SMOOTH)])
                level = level[~moves]
            if not len(places):
                return

    def _lengthen(
        self, best: _Estimate, stencil: _Stencil, places: Indices, blocked: Array
    ) -> None:
        longest = np.full(len(self.centre), 4096.0)
        for _ in range(_ROUNDS):
            # Rounding matters only beside the largest derivative along the row of points.
            allowed = self.tolerance * self._largest(
                np.fmax(np.abs(best.slope) - 4 * best.noise, 0)
            )
            places = places[(best.noise[places] > allowed[places]) & (longest[places] > 1)]
            if not len(places):
                return
            # Powers of eight keep few distinct values, each of which may cost a call.
            wanted = 8 ** np.ceil(np.log(best.noise[places] / allowed[places]) / np.log(8))
            factor = np.minimum(wanted, longest[places])
            new = self.at(places, best.step[places] * factor, stencil)
            doubt = np.maximum(4 * best.noise[places], self.faint[places] / best.step[places])
            was_blind = best.change[places] <= 4 * best.noise[places] * best.step[places]
            limit = np.where(was_blind, _UNRESOLVED, np.maximum(best.roughness[places], _SMOOTH))
            is_better = (np.abs(new.slope - best.slope[places]) <= doubt) & (new.roughness <= limit)
            blocked[places] |= np.isnan(new.roughness)
            best.take(places, new, is_better)
            longest[places[~is_better]] = factor[~is_better] / 8

    def _largest(self, sizes: Array) -> Array:
        """Return for each point the largest finite size along the last axis."""
        length = self.shape[-1] if self.shape else 1
        rows = np.where(sizes < np.inf, sizes, 0).reshape(-1, length)
        largest: Array = rows.max(axis=1).repeat(length)
        return largest

    def _fit(
        self, stencil: _Stencil, around: Array, places: Indices | slice, at: Array, unit: Array
    ) -> _Estimate:
        centre, step = self.centre[places], unit * stencil.reach
        terms = stencil.weights @ (around - centre)
        slope = terms[0] / step
        first, second, third, fourth = np.abs(terms)
        higher = np.maximum(third, fourth)
        # Where the cubic term happens to vanish, the quartic one must be far smaller still.
        sloping = np.maximum(higher / first, 1 / (first / (30 * fourth) + 2 / _UNRESOLVED))
        # At a turning point the linear term vanishes, and the quadratic one is the measure.
        roughness = np.fmin(sloping, np.maximum((3 * third / second) ** 2, 2 * fourth / second))
        # Both f and the variable are rounded, and terms too faint to be the curve's show the rest.
        rounding = _EPSILON * (np.abs(centre) + first + np.abs(at * slope) / 2)
        is_faint = higher <= self.faint[places]
        is_lost = (higher <= stencil.gains[2:].max() * rounding) & ~(roughness < _UNRESOLVED)
        roughness[(is_faint | is_lost) & np.isfinite(slope)] = 0
        noise = stencil.gains[0] * rounding + 0.3 * higher * is_faint
        return _Estimate(slope, noise / step, roughness, np.maximum(first, second), step)
