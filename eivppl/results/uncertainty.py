"""The three kinds of uncertainty: all that intervals and predictions need to know about a fit."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import inf
from typing import ClassVar

import numpy as np

from eivppl.arguments import Progress
from eivppl.data.values import real
from eivppl.errors import InputError
from eivppl.inference.extremes import Smooth, ellipsoid_extreme, highest_between
from eivppl.inference.few_rows import multiplier as multiplier
from eivppl.inference.few_rows import profile_depth
from eivppl.inference.marginal.likelihood import Likelihood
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

    def limits(self, level: float, wanted: Collection[str], progress: Progress) -> Array:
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

    @cached_property
    def _integrals(self) -> Likelihood:
        """The integrals at the mode. Each end starts from them, whichever were sought before."""
        likelihood = self.mode.likelihood()
        likelihood.survey(self.mode.coordinates)
        return likelihood

    def _marginal(self, mode: Mode) -> Marginal:
        return Marginal(mode.posterior, self._integrals.like(mode.model))

    def _profiles(self, level: float) -> list[tuple[Mode, float]]:
        """Return each mode, with the depth at which its interval ends."""
        modes = [(self.mode, self.unshown), *([(self.without, ())] if self.unshown else [])]
        return [(m, profile_depth(m.model, m.root, level, unshown)) for m, unshown in modes]

    def limits(self, level: float, wanted: Collection[str], progress: Progress) -> Array:
        ends, profiles = np.full((len(self.model.names), 2), np.nan), self._profiles(level)
        for done, (name, side) in enumerate(product(wanted, (-1, 1))):
            progress(done, 2 * len(wanted))
            # In units of Wald's reach, how far the first profile went.
            end, stretch = -inf, inf
            for mode, depth in profiles:
                index = mode.model.layout.index[name]
                centre = side * mode.coordinates[index]
                reach = depth * float(np.linalg.norm(mode.root[index]))
                # Scatter only adds to the stretch, so without it an end goes no further than this.
                if centre + stretch * reach <= end + TRUSTED * reach / depth:
                    continue
                own = side * coordinate_limit(mode, self._marginal(mode), index, side * depth)
                end, stretch = max(end, own), (own - centre) / reach
            ends[self.model.layout.index[name], int(side > 0)] = side * end
        return ends

    def highest(self, function: Smooth, level: float) -> float:
        # A function that can rise by a million standard errors has a pole.
        wall = 1e6 * float(np.linalg.norm(function.gradient(self.coordinates) @ self.root))
        centre, limits = function.value(self.coordinates[:, None])[0], []
        for mode, depth in self._profiles(level):
            own = _Carried(function, self.model.layout, mode.model.layout)
            limit, found = profile_limit(mode, self._marginal(mode), own, depth, [wall])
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

    def limits(self, level: float, wanted: Collection[str], progress: Progress) -> Array:
        tails = [(1 - level) / 2, (1 + level) / 2]
        return np.asarray(np.quantile(self.sample[self.model.layout.named], tails, axis=1).T)
