"""Priors on single quantities."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from math import exp, inf, lgamma, log
from typing import Any, ClassVar

import numpy as np

from eivppl.data.values import real
from eivppl.errors import InputError
from eivppl.numerics.arrays import LOG_ROOT_2PI, Values


@dataclass(frozen=True)
class Prior(ABC):
    """A density for one parameter or noise level, in that quantity's own units."""

    positive: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            least = 0 if field.name in self.positive else -inf
            if not least < real(value) < inf:
                wanted = "a positive" if least == 0 else "a finite"
                raise InputError(
                    f"{type(self).__name__}: {field.name} must be {wanted} number, not {value!r}"
                )
            object.__setattr__(self, field.name, float(value))

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, inf

    @property
    @abstractmethod
    def typical(self) -> float:
        """A value in the bulk of the prior."""

    @abstractmethod
    def log_density(self, value: Values) -> Values:
        """Return the normalised log density, within the support."""

    @abstractmethod
    def derivatives(self, value: Values) -> tuple[Values, Values]:
        """Return the first two derivatives of the log density."""

    @abstractmethod
    def distribution(self, stats: Any) -> Any:
        """Return the same law from the module `scipy.stats`, for its quantiles."""

    def deviation(self, value: float) -> float:
        """Return how many of the prior's sds a value is from its mean."""
        from scipy import stats

        mean, variance = self.distribution(stats).stats()
        return float((value - mean) / np.sqrt(variance)) if np.isfinite(variance) else 0.0


@dataclass(frozen=True)
class Normal(Prior):
    """A normal prior with this mean and standard deviation."""

    mean: float
    sd: float
    positive = ("sd",)

    @property
    def support(self) -> tuple[float, float]:
        return -inf, inf

    @property
    def typical(self) -> float:
        return self.mean

    def log_density(self, value: Values) -> Values:
        return -0.5 * ((value - self.mean) / self.sd) ** 2 - log(self.sd) - LOG_ROOT_2PI

    def derivatives(self, value: Values) -> tuple[Values, Values]:
        return (self.mean - value) / self.sd**2, -1 / self.sd**2

    def distribution(self, stats: Any) -> Any:
        return stats.norm(self.mean, self.sd)


@dataclass(frozen=True)
class HalfNormal(Prior):
    """The positive half of a zero-mean normal prior with this standard deviation."""

    sd: float
    positive = ("sd",)

    @property
    def typical(self) -> float:
        return self.sd / 2

    def log_density(self, value: Values) -> Values:
        return -0.5 * (value / self.sd) ** 2 - log(self.sd / 2) - LOG_ROOT_2PI

    def derivatives(self, value: Values) -> tuple[Values, Values]:
        return -value / self.sd**2, -1 / self.sd**2

    def distribution(self, stats: Any) -> Any:
        return stats.halfnorm(scale=self.sd)


@dataclass(frozen=True)
class LogNormal(Prior):
    """A prior whose logarithm is normal, with mean `mu` and standard deviation `sigma`."""

    mu: float
    sigma: float
    positive = ("sigma",)

    @property
    def typical(self) -> float:
        return exp(self.mu)

    def log_density(self, value: Values) -> Values:
        standard = (np.log(value) - self.mu) / self.sigma
        return -0.5 * standard**2 - np.log(value * self.sigma) - LOG_ROOT_2PI

    def derivatives(self, value: Values) -> tuple[Values, Values]:
        pull = 1 + (np.log(value) - self.mu) / self.sigma**2
        return -pull / value, (pull - self.sigma**-2) / value**2

    def distribution(self, stats: Any) -> Any:
        return stats.lognorm(self.sigma, scale=self.typical)


@dataclass(frozen=True)
class Gamma(Prior):
    """A gamma prior with mean `shape / rate`."""

    shape: float
    rate: float
    positive = ("shape", "rate")

    @property
    def typical(self) -> float:
        return self.shape / self.rate

    def log_density(self, value: Values) -> Values:
        constant = self.shape * log(self.rate) - lgamma(self.shape)
        return constant + (self.shape - 1) * np.log(value) - self.rate * value

    def derivatives(self, value: Values) -> tuple[Values, Values]:
        return (self.shape - 1) / value - self.rate, (1 - self.shape) / value**2

    def distribution(self, stats: Any) -> Any:
        return stats.gamma(self.shape, scale=1 / self.rate)


@dataclass(frozen=True)
class Uniform(Prior):
    """A uniform prior between two values."""

    lower: float
    upper: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lower >= self.upper:
            raise InputError(f"{self}: the lower value must be below the upper one")

    @property
    def support(self) -> tuple[float, float]:
        return self.lower, self.upper

    @property
    def typical(self) -> float:
        return (self.lower + self.upper) / 2

    def log_density(self, value: Values) -> Values:
        return 0 * value - log(self.upper - self.lower)

    def derivatives(self, value: Values) -> tuple[Values, Values]:
        return 0 * value, 0.0

    def distribution(self, stats: Any) -> Any:
        return stats.uniform(self.lower, self.upper - self.lower)


@dataclass(frozen=True)
class GammaPrecision(Prior):
    """Snoussi's prior for an unknown standard deviation: a gamma law on its inverse square.

    Given as `sx=`, it asks for the input noise to be estimated.

    Parameters
    ----------
    sd : float
        The noise level expected. The precision has mean 1 / sd².
    shape : float
        How firmly: as if that level had been seen in 2 × shape measurements.
    """

    sd: float
    shape: float = 2.0
    positive = ("sd", "shape")

    @property
    def precision(self) -> Gamma:
        return Gamma(self.shape, self.shape * self.sd**2)

    @property
    def typical(self) -> float:
        return self.sd

    def log_density(self, value: Values) -> Values:
        return self.precision.log_density(value**-2.0) + log(2) - 3 * np.log(value)

    def derivatives(self, value: Values) -> tuple[Values, Values]:
        power, barrier = 2 * self.shape + 1, 2 * self.shape * (self.sd / value) ** 2
        return (barrier - power) / value, (power - 3 * barrier) / value**2

    def distribution(self, stats: Any) -> Any:
        return stats.gengamma(self.shape, -2, scale=self.shape**0.5 * self.sd)
