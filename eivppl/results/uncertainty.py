"""The three kinds of uncertainty: all that intervals and predictions need to know about a fit."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from math import inf
from typing import ClassVar

import numpy as np

from eivppl.data.values import real
from eivppl.errors import InputError
from eivppl.inference.extremes import Smooth, ellipsoid_extreme, highest_between
from eivppl.inference.few_rows import multiplier as multiplier
from eivppl.inference.few_rows import profile_depth
from eivppl.inference.marginal.posterior import Marginal
from eivppl.inference.mode import Mode
from eivppl.inference.profile import TRUSTED, coordinate_limit, profile_limit
from eivppl.model.parameters.layout import Layout
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array


def check_level(level: float) -> float:
    if not 0 < real(level) < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    return float(level)


@dataclass(frozen=True, eq=False)
class Wald:
    """A normal law about the estimate, widened to Student's t if output noise was estimated.

    `model`, `coordinates` and `root` are the fit's. `sample`, of shape (size, count), is what a
    curve is averaged over: the estimate alone, or SEM's iterates if its weights mean nothing.
    """

    model: Model
    coordinates: Array
    root: Array
    sample: Array
    kind: ClassVar[str] = "wald"
    # More of the sample than this would not improve a prediction.
    enough: ClassVar[int] = 200

    def spaced(self, count: int) -> Array:
        """Return `count` evenly spaced columns of `sample`, which repeat if it has fewer."""
        chosen = np.arange(count) * self.sample.shape[1] // count
        return np.ascontiguousarray(self.sample[:, chosen])

    def reach(self, level: float) -> float:
        """Return how many standard errors an interval reaches to either side."""
        return multiplier(level, self.model.freedom)

    def covariance(self) -> Array:
        """Return the covariance of θ and the noise levels, in their own units."""
        layout = self.model.layout
        root = self.root[layout.named] * layout.gains(self.coordinates)[:, None]
        return np.asarray(root @ root.T)

    def limits(self, level: float, wanted: Collection[str]) -> Array:
        """Return the ends of the named coordinates' intervals, (named, 2), or of those wanted."""
        named = self.model.layout.named
        reach = self.reach(level) * np.linalg.norm(self.root[named], axis=1)
        return np.asarray(self.coordinates[named, None] + reach[:, None] * [-1, 1])

    def highest(self, function: Smooth, level: float) -> float:
        """Return the upper end of the interval of a function of the coordinates."""
        axes = self.reach(level) * self.root
        far = ellipsoid_extreme(function, self.coordinates, axes)
        return highest_between(function.value, self.coordinates, far)


@dataclass(frozen=True, eq=False)
class Profile(Wald):
    """Intervals that follow the profile of the log posterior outward from its mode.

    Where the data show no scatter in the outputs that are `unshown`, there may be none, which the
    log of a scatter never reaches. An interval then also holds that of the mode `without` it.
    """

    mode: Mode
    unshown: tuple[str, ...]
    without: Mode
    kind = "profile"

    def _profiles(self, level: float) -> Iterator[tuple[Mode, Marginal, float]]:
        """Yield each mode, with its integrals and the depth at which its interval ends."""
        others = [(self.without, ())] if self.unshown else []
        for mode, unshown in [(self.mode, self.unshown), *others]:
            yield mode, mode.marginal(), profile_depth(mode.model, mode.root, level, unshown)

    def limits(self, level: float, wanted: Collection[str]) -> Array:
        ends = np.full((len(self.model.names), 2), np.nan)
        for mode, marginal, depth in self._profiles(level):
            for name in wanted:
                own, index = ends[self.model.layout.index[name]], mode.model.layout.index[name]
                shift = (
                    mode.coordinates[index] - self.mode.coordinates[self.model.layout.index[name]]
                )
                least = TRUSTED * np.linalg.norm(mode.root[index])
                for end, side in enumerate((-1, 1)):
                    # The narrower interval can reach further only on the side where its mode lies.
                    if mode is self.mode or side * shift > least:
                        limit = coordinate_limit(mode, marginal, index, side * depth)
                        own[end] = side * np.fmax(side * own[end], side * limit)
        return ends

    def highest(self, function: Smooth, level: float) -> float:
        # A function that can rise by a million standard errors has a pole.
        wall = 1e6 * float(np.linalg.norm(function.gradient(self.coordinates) @ self.root))
        centre, limits = function.value(self.coordinates[:, None])[0], []
        for mode, marginal, depth in self._profiles(level):
            own = _Carried(function, self.model.layout, mode.model.layout)
            limit, found = profile_limit(mode, marginal, own, depth, [wall])
            if not found:
                ellipsoid = super().highest(function, level)
                limit = inf if limit - centre > wall / 2 else max(limit, ellipsoid)
            limits.append(limit)
        return max(limits)


@dataclass(frozen=True)
class _Carried:
    """A function of the coordinates of one layout, as one of those with fewer noise levels."""

    function: Smooth
    layout: Layout
    fewer: Layout

    def value(self, coordinates: Array) -> Array:
        return self.function.value(self.layout.carried(self.fewer, coordinates))

    def gradient(self, coordinates: Array) -> Array:
        gradient = self.function.gradient(self.layout.carried(self.fewer, coordinates))
        return self.fewer.carried(self.layout, gradient)


@dataclass(frozen=True, eq=False)
class Draws(Wald):
    """Posterior draws, which are the `sample`."""

    kind, enough = "posterior", 8000

    def covariance(self) -> Array:
        return np.atleast_2d(np.cov(list(self.model.layout.natural(self.sample).values())))

    def limits(self, level: float, wanted: Collection[str]) -> Array:
        tails = [(1 - level) / 2, (1 + level) / 2]
        return np.asarray(np.quantile(self.sample[self.model.layout.named], tails, axis=1).T)
