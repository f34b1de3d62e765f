"""Noise whose sd, or whose scale, changes with the true value."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eivppl.model.laws.base import Law
from eivppl.numerics.arrays import Array, Values

# In sds at the reading: the step of differences, and where the density is surveyed.
STEP = 1e-3
NEAR = np.linspace(-2, 2, 9)
FAR = np.array([0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64])
# What a peak between two of those points can exceed them by, in log density.
PEAK_MARGIN = 0.05
NEGLIGIBLE_DEPTH = 30.0


@dataclass(frozen=True)
class Local:
    """What a location comes to: the law there, its argument, and what else the density holds."""

    law: Law
    location: Array
    stretch: Values = 1.0
    remainder: Values = 0.0


@dataclass(frozen=True, eq=False)
class VaryingLaw(Law):
    """A law that is made afresh at each location. Differences give its derivatives.

    Attributes
    ----------
    sd : array
        The sd at the reading, for every row.
    """

    observed: Values
    sd: Array
    at: Callable[[Array], Local]

    def log_density(self, location: Array) -> Array:
        local = self.at(location)
        return np.asarray(np.fmax(local.law.log_density(local.location) + local.remainder, -np.inf))

    def _differences(self, location: Array) -> tuple[Array, Array, Array]:
        """Return the log density below and above, and the step. The last answer is kept."""
        last = self.__dict__.get("_last")
        if last is None or last[0] is not location:
            step = (location + STEP * self.sd) - location
            found = self.log_density(location - step), self.log_density(location + step), step
            last = self.__dict__["_last"] = location, found
        return last[1]

    def score(self, location: Array) -> Array:
        below, above, step = self._differences(location)
        return _finite((above - below) / (2 * step))

    def curvature(self, location: Array) -> Values:
        below, above, step = self._differences(location)
        return _finite((2 * self.log_density(location) - below - above) / step**2)

    def weight(self, location: Array) -> Values:
        local = self.at(location)
        return _finite(local.law.weight(local.location) * local.stretch**2)

    def deviation(self, location: Array) -> Array:
        local = self.at(location)
        return local.law.deviation(local.location)

    def simulate(self, location: Array, rng: np.random.Generator) -> Array:
        local = self.at(location)
        return local.law.simulate(local.location, rng)

    def _survey(self, distances: Array) -> tuple[Array, Array]:
        offsets = distances.reshape(distances.shape + (1,) * self.sd.ndim) * self.sd
        return offsets, self.log_density(self.observed + offsets)

    @cached_property
    def bound(self) -> Values:
        return self._survey(NEAR)[1].max(axis=0) + PEAK_MARGIN


class VaryingInputLaw(VaryingLaw):
    """The same for an input, whose density must also lie under a Gaussian wherever it matters."""

    @cached_property
    def _sides(self) -> tuple[Array, Array]:
        return self._survey(np.array([-FAR, FAR]))

    @cached_property
    def bound(self) -> Values:
        peak = np.maximum(self._sides[1].max(axis=(0, 1)), self.log_density(0 * self.sd))
        return peak + PEAK_MARGIN

    @cached_property
    def least_precision(self) -> Values:
        offsets, density = self._sides
        depth = self.bound - density
        beyond = np.cumsum(depth > NEGLIGIBLE_DEPTH, axis=1) > 1
        return np.where(beyond, np.inf, 2 * depth / offsets**2).min(axis=(0, 1))


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)
