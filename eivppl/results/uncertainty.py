"""The three kinds of uncertainty: all that intervals and predictions need to know about a fit."""

from dataclasses import dataclass
from math import inf, log1p, sqrt
from typing import ClassVar

import numpy as np
from scipy import special

from eivppl.data.values import real
from eivppl.errors import InputError
from eivppl.inference.extremes import Smooth, ellipsoid_extreme, highest_between
from eivppl.inference.mode import Mode
from eivppl.inference.profile import coordinate_limit, profile_limit
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array


def check_level(level: float) -> float:
    if not 0 < real(level) < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    return float(level)


def multiplier(level: float, degrees: float) -> float:
    """Return the quantile of Student's t, or of the normal, that ends a central interval."""
    tail = (1 + level) / 2
    return float(special.ndtri(tail) if degrees == inf else special.stdtrit(degrees, tail))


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

    def limits(self, level: float) -> Array:
        """Return the ends of each named coordinate's interval, (named, 2)."""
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
    """Intervals that follow the profile of the log posterior outward from its mode."""

    mode: Mode
    kind = "profile"

    def _depth(self, level: float) -> float:
        """With estimated noise, this is the depth at which a linear model gives Student's."""
        degrees, reach = self.model.freedom, self.reach(level)
        if degrees == inf:
            return reach
        return sqrt((degrees + len(self.model.layout.parameters) - 1) * log1p(reach**2 / degrees))

    def limits(self, level: float) -> Array:
        marginal, depth = self.mode.marginal(), self._depth(level)
        return np.array(
            [
                [coordinate_limit(self.mode, marginal, index, side * depth) for side in (-1, 1)]
                for index in self.model.layout.index.values()
            ]
        )

    def highest(self, function: Smooth, level: float) -> float:
        # A function that can rise by a million standard errors has a pole.
        wall = 1e6 * float(np.linalg.norm(function.gradient(self.coordinates) @ self.root))
        marginal, depth = self.mode.marginal(), self._depth(level)
        limit, found = profile_limit(self.mode, marginal, function, depth, [wall])
        if found:
            return limit
        centre = function.value(self.coordinates[:, None])[0]
        return inf if limit - centre > wall / 2 else max(limit, super().highest(function, level))


@dataclass(frozen=True, eq=False)
class Draws(Wald):
    """Posterior draws, which are the `sample`."""

    kind, enough = "posterior", 8000

    def covariance(self) -> Array:
        return np.atleast_2d(np.cov(list(self.model.layout.natural(self.sample).values())))

    def limits(self, level: float) -> Array:
        tails = [(1 - level) / 2, (1 + level) / 2]
        return np.asarray(np.quantile(self.sample[self.model.layout.named], tails, axis=1).T)
