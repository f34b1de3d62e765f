"""Binary and count responses. `observed` is the total of `trials` replicates."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from eivppl.model.laws.base import Law
from eivppl.numerics.arrays import Array, Mask, Values, softplus


class DiscreteLaw(Law):
    discrete = True

    @abstractmethod
    def log_split(self, values: Array, add: Callable[[Array], Array]) -> Array:
        """Return the log probability of replicates given their total. `add` sums a unit's."""


class BinomialLaw(DiscreteLaw):
    """The location is the logit of the probability."""

    name, has_spread, bound = "binary", False, 0.0

    def with_scatter(self) -> None:
        return None

    def impossible(self, values: Array) -> tuple[Mask, str]:
        return (values != 0) & (values != 1), "is neither 0 nor 1"

    def log_split(self, values: Array, add: Callable[[Array], Array]) -> Array:
        return np.asarray(-self._log_ways)

    @cached_property
    def _log_ways(self) -> Values:
        failures = self.trials - self.observed
        return -np.log1p(self.trials) - special.betaln(self.observed + 1, failures + 1)

    def log_density(self, location: Array) -> Array:
        return np.asarray(
            self.observed * location - self.trials * softplus(location) + self._log_ways
        )

    def score(self, location: Array) -> Array:
        return np.asarray(self.observed - self.trials / (1 + np.exp(-location)))

    def weight(self, location: Array) -> Values:
        return self.trials / (2 + 2 * np.cosh(location))

    def simulate(self, location: Array, rng: np.random.Generator) -> Array:
        trials = np.asarray(self.trials, dtype=int)
        return np.asarray(rng.binomial(trials, self.mean(location)), dtype=float)

    def matched_sd(self, mean: Array, score: float) -> Values:
        return 0.0  # What is inverted is a probability, which has no noise.

    def mean(self, location: Array) -> Array:
        return np.asarray(special.expit(location))

    def mean_slope(self, location: Array) -> Array:
        return np.asarray(self.mean(location) * self.mean(-location))

    def link(self, mean: Array) -> Array:
        return np.asarray(special.logit(mean))

    def pymc(self, pm: Any, location: Any, scale: Any) -> Any:
        if self.trials is None:
            return pm.Bernoulli.dist(logit_p=location)
        return pm.Binomial.dist(self.trials, logit_p=location)

    def rough_location(self) -> tuple[Array, Values]:
        # A quarter of a trial on each side keeps the logit finite.
        location = self.link((self.observed + 0.25) / (self.trials + 0.5))
        return location, 1 / self.weight(location)


class PoissonLaw(DiscreteLaw):
    """The location is the logarithm of the mean of one count."""

    name = "count"

    def with_scatter(self) -> Law:
        return NegativeBinomialLaw()

    def impossible(self, values: Array) -> tuple[Mask, str]:
        return (values < 0) | (values % 1 != 0), "is not a count"

    def log_split(self, values: Array, add: Callable[[Array], Array]) -> Array:
        ways = special.gammaln(self.observed + 1) - add(special.gammaln(values + 1))
        return np.asarray(ways - self.observed * np.log(self.trials))

    @cached_property
    def bound(self) -> Values:
        return self.log_density(np.log(np.maximum(self.observed, 1e-300) / self.trials))

    def log_density(self, location: Array) -> Array:
        constant = self.observed * np.log(self.trials) - special.gammaln(self.observed + 1)
        return np.asarray(self.observed * location - self.weight(location) + constant)

    def score(self, location: Array) -> Array:
        return np.asarray(self.observed - self.weight(location))

    def weight(self, location: Array) -> Values:
        return self.trials * np.exp(location)

    def simulate(self, location: Array, rng: np.random.Generator) -> Array:
        mean = np.minimum(self.trials * np.exp(location), 1e15)
        return np.asarray(rng.poisson(mean), dtype=float)

    def matched_sd(self, mean: Array, score: float) -> Values:
        return np.sqrt(mean + (self.scatter * mean) ** 2)

    def mean(self, location: Array) -> Array:
        return np.asarray(np.exp(location))

    mean_slope = mean

    def link(self, mean: Array) -> Array:
        return np.asarray(np.log(mean))

    def pymc(self, pm: Any, location: Any, scale: Any) -> Any:
        mean = pm.math.exp(location) * (1 if self.trials is None else self.trials)
        return pm.Poisson.dist(mean)

    def rough_location(self) -> tuple[Array, Values]:
        return self.link((self.observed + 0.5) / self.trials), 1 / (self.observed + 0.5)


class NegativeBinomialLaw(PoissonLaw):
    """Counts whose mean itself varies from row to row, with relative sd `scatter`."""

    @cached_property
    def size(self) -> Values:
        return self.scatter**-2.0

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
        return super().simulate(location + np.log(factor), rng)

    def pymc(self, pm: Any, location: Any, scale: Any) -> Any:
        mean = pm.math.exp(location) * (1 if self.trials is None else self.trials)
        return pm.NegativeBinomial.dist(mu=mean, alpha=self.scatter**-2)
