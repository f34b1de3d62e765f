"""Noise laws: the density of an observed value as a function of the true one, its `location`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import special

from eivppl.numerics.arrays import LOG_ROOT_2PI, Array, Indices, Values
from eivppl.numerics.rows import PerRow


@dataclass(frozen=True, eq=False)
class Law(PerRow, ABC):
    """All that the engines know of a kind of noise. Every operation is elementwise."""

    observed: Values

    @abstractmethod
    def log_density(self, location: Array) -> Array: ...

    @abstractmethod
    def score(self, location: Array) -> Array:
        """Return the derivative of the log density."""

    @abstractmethod
    def weight(self, location: Array) -> Values:
        """Return a curvature that is never negative, for Fisher scoring."""

    def curvature(self, location: Array) -> Values:
        """Return minus the second derivative of the log density."""
        return self.weight(location)

    @property
    @abstractmethod
    def bound(self) -> Values:
        """The most that the log density can be."""

    @property
    def least_precision(self) -> Values:
        """A p such that the log density is at most `bound` − ½ p (location − observed)²."""
        return 0.0

    @abstractmethod
    def simulate(self, location: Array, rng: np.random.Generator) -> Array: ...

    def deviation(self, location: Array) -> Array:
        """Return how far the observation is from the location, in standard deviations."""
        weight = self.weight(location)
        return np.where(weight > 0, self.score(location) / np.sqrt(weight), 0.0)


@dataclass(frozen=True, eq=False)
class ContinuousLaw(Law):
    """A law that can be censored."""

    @abstractmethod
    def log_tail(self, location: Array, side: Array) -> Array:
        """Return the log probability of a value above (side 1) or below (−1) `observed`."""


@dataclass(frozen=True, eq=False)
class NormalLaw(ContinuousLaw):
    sd: Values

    @cached_property
    def least_precision(self) -> Values:
        return 1 / (self.sd * self.sd)

    @cached_property
    def bound(self) -> Values:
        return -LOG_ROOT_2PI - np.log(self.sd)

    def log_density(self, location: Array) -> Array:
        residual = self.observed - location
        residual *= residual
        return np.asarray(residual * (-0.5 * self.least_precision) + self.bound)

    def score(self, location: Array) -> Array:
        return np.asarray((self.observed - location) * self.least_precision)

    def weight(self, location: Array) -> Values:
        return self.least_precision

    def log_tail(self, location: Array, side: Array) -> Array:
        return np.asarray(special.log_ndtr(side * (location - self.observed) / self.sd))

    def simulate(self, location: Array, rng: np.random.Generator) -> Array:
        return np.asarray(rng.normal(location, self.sd))


@dataclass(frozen=True, eq=False)
class SplitNormalLaw(ContinuousLaw):
    """The sd is `upper` where the true value is above the observed one, and `lower` below."""

    lower: Values
    upper: Values

    @cached_property
    def least_precision(self) -> Values:
        return np.maximum(self.lower, self.upper) ** -2.0

    @cached_property
    def bound(self) -> Values:
        return -LOG_ROOT_2PI - np.log((self.lower + self.upper) / 2)

    def log_density(self, location: Array) -> Array:
        return np.asarray(self.bound - 0.5 * (self.observed - location) * self.score(location))

    def score(self, location: Array) -> Array:
        return np.asarray((self.observed - location) * self.weight(location))

    def weight(self, location: Array) -> Values:
        return np.where(location > self.observed, self.upper**-2.0, self.lower**-2.0)

    def log_tail(self, location: Array, side: Array) -> Array:
        gap = location - self.observed
        sd = np.where(gap > 0, self.upper, self.lower)
        outer = np.log(2 * sd / (self.lower + self.upper)) + special.log_ndtr(-np.abs(gap) / sd)
        return np.asarray(np.where((gap > 0) == (side < 0), outer, np.log1p(-np.exp(outer))))

    def simulate(self, location: Array, rng: np.random.Generator) -> Array:
        below = rng.random(location.shape) * (self.lower + self.upper) < self.upper
        size = np.abs(rng.standard_normal(location.shape))
        return np.asarray(location + size * np.where(below, -self.upper, self.lower))


@dataclass(frozen=True, eq=False)
class StudentLaw(ContinuousLaw):
    sd: Values
    nu: Values

    @cached_property
    def bound(self) -> Values:
        return -special.betaln(0.5, self.nu / 2) - np.log(self.sd * np.sqrt(self.nu))

    def log_density(self, location: Array) -> Array:
        excess = (self.observed - location) ** 2 / (self.nu * self.sd**2)
        return np.asarray(self.bound - (self.nu + 1) / 2 * np.log1p(excess))

    def score(self, location: Array) -> Array:
        return np.asarray((self.observed - location) * self.weight(location))

    def weight(self, location: Array) -> Values:
        return (self.nu + 1) / (self.nu * self.sd**2 + (self.observed - location) ** 2)

    def curvature(self, location: Array) -> Values:
        return self.weight(location) - 2 * self.score(location) ** 2 / (self.nu + 1)

    def deviation(self, location: Array) -> Array:
        return np.asarray((self.observed - location) / self.sd)

    def log_tail(self, location: Array, side: Array) -> Array:
        return np.asarray(np.log(special.stdtr(self.nu, -side * self.deviation(location))))

    def simulate(self, location: Array, rng: np.random.Generator) -> Array:
        return np.asarray(location + self.sd * rng.standard_t(self.nu, location.shape))


@dataclass(frozen=True, eq=False)
class BinomialLaw(Law):
    """`observed` successes in `trials`; the location is the logit of their probability."""

    trials: Values
    bound: ClassVar[float] = 0.0

    def log_density(self, location: Array) -> Array:
        softplus = np.maximum(location, 0) + np.log1p(np.exp(-np.abs(location)))
        ways = np.log(special.binom(self.trials, self.observed))
        return np.asarray(self.observed * location - self.trials * softplus + ways)

    def score(self, location: Array) -> Array:
        return np.asarray(self.observed - self.trials / (1 + np.exp(-location)))

    def weight(self, location: Array) -> Values:
        return self.trials / (2 + 2 * np.cosh(location))

    def simulate(self, location: Array, rng: np.random.Generator) -> Array:
        trials = np.asarray(self.trials, dtype=int)
        return np.asarray(rng.binomial(trials, special.expit(location)), dtype=float)


@dataclass(frozen=True, eq=False)
class PoissonLaw(Law):
    """A total of `trials` counts; the location is the logarithm of the mean of one."""

    trials: Values

    @cached_property
    def bound(self) -> Values:
        count = self.observed
        return special.xlogy(count, count) - count - special.gammaln(count + 1)

    def log_density(self, location: Array) -> Array:
        constant = self.observed * np.log(self.trials) - special.gammaln(self.observed + 1)
        return np.asarray(self.observed * location - self.weight(location) + constant)

    def score(self, location: Array) -> Array:
        return np.asarray(self.observed - self.weight(location))

    def weight(self, location: Array) -> Values:
        return self.trials * np.exp(location)

    def simulate(self, location: Array, rng: np.random.Generator) -> Array:
        return np.asarray(rng.poisson(np.minimum(self.weight(location), 1e15)), dtype=float)


@dataclass(frozen=True, eq=False)
class NegativeBinomialLaw(Law):
    """Counts whose mean itself varies from row to row, with relative sd `scatter`."""

    trials: Values
    scatter: Values

    @cached_property
    def size(self) -> Values:
        return self.scatter**-2.0

    @cached_property
    def bound(self) -> Values:
        return self.log_density(np.log(np.maximum(self.observed, 1e-300) / self.trials))

    def _odds(self, location: Array) -> Array:
        return np.asarray(np.exp(location) * (self.trials / self.size))

    def log_density(self, location: Array) -> Array:
        both = self.observed + self.size
        constant = self.observed * np.log(self.trials / self.size) - np.log(both)
        constant = constant - special.betaln(self.size, self.observed + 1)
        return np.asarray(
            constant + self.observed * location - both * np.log1p(self._odds(location))
        )

    def score(self, location: Array) -> Array:
        odds = self._odds(location)
        return np.asarray((self.observed - self.size * odds) / (1 + odds))

    def weight(self, location: Array) -> Values:
        odds = self._odds(location)
        return (self.observed + self.size) * odds / (1 + odds) ** 2

    def simulate(self, location: Array, rng: np.random.Generator) -> Array:
        factor = rng.gamma(self.size, 1 / self.size, location.shape)
        return PoissonLaw(self.observed, self.trials * factor).simulate(location, rng)


@dataclass(frozen=True, eq=False)
class CensoredLaw(Law):
    """Where `side` is 1 the measurement lay above `observed`, and where it is −1 below."""

    law: ContinuousLaw
    side: Array

    @cached_property
    def _limited(self) -> tuple[Indices | slice, ContinuousLaw, Array]:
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

    def deviation(self, location: Array) -> Array:
        return np.where(self.present, self.law.deviation(location), np.nan)

    def simulate(self, location: Array, rng: np.random.Generator) -> Array:
        return self.law.simulate(location, rng)
