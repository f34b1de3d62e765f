"""Heavy tails for a few wild rows: a share of the measurements has nothing to do with the curve."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eivppl.model.laws.base import Law
from eivppl.numerics.arrays import Array, Values, softplus


@dataclass(frozen=True)
class Wild:
    """Wild values follow a Cauchy law. `odds` names the estimated odds that a row is wild."""

    odds: str
    centre: float
    spread: float

    def log_density(self, observed: Values, side: Array | None) -> Array:
        standard = (observed - self.centre) / self.spread
        density = -np.log(np.pi * self.spread * (1 + standard**2))
        if side is None:
            return np.asarray(density)
        tail = np.log(0.5 - side * np.arctan(standard) / np.pi)
        return np.asarray(np.where(side, tail, density))


@dataclass(frozen=True, eq=False)
class ContaminatedLaw(Law):
    """A mixture of `law` and the wild one. A row far from the curve has no pull on it at all."""

    observed: Values
    law: Law
    wild: Wild
    odds: Values
    side: Array | None
    # The log density of a wild row's replicates about their mean, if `law` holds that of others.
    remainder: Values = 0.0

    @cached_property
    def _floor(self) -> Array:
        density = self.wild.log_density(self.observed, self.side) + self.remainder
        return np.asarray(np.log(self.odds) + density)

    def _mixed(self, density: Values) -> Array:
        return np.asarray(softplus(density - self._floor) + (self._floor - np.log1p(self.odds)))

    def tame(self, location: Array) -> Array:
        """Return the probability that a row is not wild."""
        return np.asarray(1 / (1 + np.exp(self._floor - self.law.log_density(location))))

    def wildness(self, location: Array) -> Values:
        return 1 - self.tame(location)

    def _weighted(self, location: Array) -> tuple[Array, Array]:
        tame = self.tame(location)
        return tame, np.where(tame > 0, self.law.score(location), 0.0)

    @cached_property
    def bound(self) -> Values:
        return self._mixed(self.law.bound)

    def log_density(self, location: Array) -> Array:
        return self._mixed(self.law.log_density(location))

    def score(self, location: Array) -> Array:
        return np.asarray(np.multiply(*self._weighted(location)))

    def weight(self, location: Array) -> Values:
        return self.tame(location) * self.law.weight(location)

    def curvature(self, location: Array) -> Values:
        tame, score = self._weighted(location)
        return tame * (self.law.curvature(location) - (1 - tame) * score**2)

    def deviation(self, location: Array) -> Array:
        return self.law.deviation(location)

    def simulate(self, location: Array, rng: np.random.Generator) -> Array:
        wild = self.wild.centre + self.wild.spread * rng.standard_cauchy(location.shape)
        is_wild = rng.random(location.shape) * (1 + self.odds) < self.odds
        return np.where(is_wild, wild, self.law.simulate(location, rng))
