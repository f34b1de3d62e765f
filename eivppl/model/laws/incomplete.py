"""Any law, for a variable with detection limits or with missing values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eivppl.model.laws.base import Law
from eivppl.numerics.arrays import Array, Indices, Values


@dataclass(frozen=True, eq=False)
class CensoredLaw(Law):
    """Where `side` is 1 the measurement lay above `observed`, and where it is −1 below."""

    observed: Values
    law: Law
    side: Array

    @cached_property
    def _limited(self) -> tuple[Indices | slice, Law, Array]:
        """The censored rows alone, since tail probabilities are costly."""
        if self.side.all():
            return slice(None), self.law, self.side
        rows = np.flatnonzero(self.side)
        return rows, self.law.take(rows), self.side[rows]

    @cached_property
    def bound(self) -> Values:
        return np.where(self.side, 0.0, self.law.bound)

    @cached_property
    def least_precision(self) -> Values:
        return np.where(self.side, 0.0, self.law.least_precision)

    def log_density(self, location: Array) -> Array:
        rows, law, side = self._limited
        density = self.law.log_density(location)
        density[..., rows] = law.log_tail(location[..., rows], side)
        return density

    def _tail_score(self, limited: Array) -> Array:
        _, law, side = self._limited
        return np.asarray(side * np.exp(law.log_density(limited) - law.log_tail(limited, side)))

    def score(self, location: Array) -> Array:
        rows = self._limited[0]
        score = self.law.score(location)
        score[..., rows] = self._tail_score(location[..., rows])
        return score

    def _patched(self, plain: Values, location: Array) -> Array:
        rows, law, _ = self._limited
        limited = location[..., rows]
        score = self._tail_score(limited)
        curvature = plain + np.zeros_like(location)
        curvature[..., rows] = score * (score - law.score(limited))
        return np.asarray(curvature)

    def curvature(self, location: Array) -> Values:
        return self._patched(self.law.curvature(location), location)

    def weight(self, location: Array) -> Values:
        return np.maximum(self._patched(self.law.weight(location), location), 0.0)

    def simulate(self, location: Array, rng: np.random.Generator) -> Array:
        return self.law.simulate(location, rng)


@dataclass(frozen=True, eq=False)
class PartlyMissingLaw(Law):
    """Rows that are not `present` say nothing."""

    observed: Values
    law: Law
    present: Array

    @cached_property
    def bound(self) -> Values:
        return np.where(self.present, self.law.bound, 0.0)

    def log_density(self, location: Array) -> Array:
        return np.where(self.present, self.law.log_density(location), 0.0)

    def score(self, location: Array) -> Array:
        return np.where(self.present, self.law.score(location), 0.0)

    def weight(self, location: Array) -> Values:
        return np.where(self.present, self.law.weight(location), 0.0)

    def curvature(self, location: Array) -> Values:
        return np.where(self.present, self.law.curvature(location), 0.0)

    def wildness(self, location: Array) -> Values:
        return self.present * self.law.wildness(location)

    def deviation(self, location: Array) -> Array:
        return np.where(self.present, self.law.deviation(location), np.nan)

    def simulate(self, location: Array, rng: np.random.Generator) -> Array:
        return self.law.simulate(location, rng)
