"""Normal, asymmetric and Student-t noise."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import log
from typing import Any

import numpy as np
from scipy import special

from eivppl.data.values import real
from eivppl.errors import InputError
from eivppl.model.laws.base import Law, NoiseLaw
from eivppl.model.parameters.priors import LogNormal, Prior
from eivppl.numerics.arrays import LOG_ROOT_2PI, Array, Values


class NormalLaw(NoiseLaw):
    """The usual law. What the engines call most is written out, to save passes over arrays."""

    name, quadratic = "normal", True

    def logpdf(self, error: Array) -> Array:
        return np.asarray(-0.5 * error**2 - LOG_ROOT_2PI)

    def logcdf(self, error: Array) -> Array:
        return np.asarray(special.log_ndtr(error))

    def ppf(self, share: Array) -> Array:
        return np.asarray(special.ndtri(share))

    def pymc(self, pm: Any, location: Any, scale: Any) -> Any:
        return pm.Normal.dist(location, scale)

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

    curvature = weight

    def log_tail(self, location: Array, side: Array) -> Array:
        return self.logcdf(-side * self.deviation(location))

    def error_at(self, score: Values) -> Values:
        return self.sd * score  # Beyond 8, the share would round to 1.

    def simulate(self, location: Array, rng: np.random.Generator) -> Array:
        return np.asarray(rng.normal(location, self.sd))


class SplitNormalLaw(Law):
    """The sd is `upper_sd` where the true value is above the observed one, and `sd` below."""

    name, quadratic = "asymmetric", True
    upper_sd: Values

    @cached_property
    def least_precision(self) -> Values:
        return np.maximum(self.sd, self.upper_sd) ** -2.0

    @cached_property
    def bound(self) -> Values:
        return -LOG_ROOT_2PI - np.log((self.sd + self.upper_sd) / 2)

    def log_density(self, location: Array) -> Array:
        return np.asarray(self.bound - 0.5 * (self.observed - location) * self.score(location))

    def score(self, location: Array) -> Array:
        return np.asarray((self.observed - location) * self.weight(location))

    def weight(self, location: Array) -> Values:
        return np.where(location > self.observed, self.upper_sd**-2.0, self.sd**-2.0)

    def log_tail(self, location: Array, side: Array) -> Array:
        gap = location - self.observed
        sd = np.where(gap > 0, self.upper_sd, self.sd)
        outer = np.log(2 * sd / (self.sd + self.upper_sd)) + special.log_ndtr(-np.abs(gap) / sd)
        return np.asarray(np.where((gap > 0) == (side < 0), outer, np.log1p(-np.exp(outer))))

    def error_quantile(self, share: Values) -> Values:
        low = self.upper_sd / (self.sd + self.upper_sd)
        return np.where(
            share < low,
            self.upper_sd * special.ndtri(share / (2 * low)),
            -self.sd * special.ndtri((1 - share) / (2 - 2 * low)),
        )

    def simulate(self, location: Array, rng: np.random.Generator) -> Array:
        low = rng.random(location.shape) * (self.sd + self.upper_sd) < self.upper_sd
        size = np.abs(rng.standard_normal(location.shape))
        return np.asarray(location + size * np.where(low, -self.upper_sd, self.sd))


@dataclass(frozen=True)
class StudentT(NoiseLaw):
    """Heavy-tailed output noise of scale sy, with `nu` degrees of freedom (None: estimated)."""

    nu: Values = None
    name, heavy_tailed = "Student-t", True

    def __post_init__(self) -> None:
        if self.nu is not None:
            if not 0 < real(self.nu) < 1e6:
                raise InputError(f"StudentT: nu must be between 0 and a million, not {self.nu!r}")
            if not isinstance(self.nu, int):
                object.__setattr__(self, "nu", float(self.nu))

    @property
    def unknowns(self) -> Mapping[str, Prior]:
        # 95% of it lies between tails heavier than Cauchy's and nearly normal ones.
        return {"nu": LogNormal(log(6.0), 1.0)} if self.nu is None else {}

    @property
    def has_variance(self) -> bool:
        return bool(self.nu > 2)

    def logpdf(self, error: Array) -> Array:
        peak = -special.betaln(0.5, self.nu / 2) - 0.5 * np.log(self.nu)
        return np.asarray(peak - (self.nu + 1) / 2 * np.log1p(error**2 / self.nu))

    def logcdf(self, error: Array) -> Array:
        return np.asarray(np.log(special.stdtr(self.nu, error)))

    def ppf(self, share: Array) -> Array:
        return np.asarray(special.stdtrit(self.nu, share))

    def pymc(self, pm: Any, location: Any, scale: Any) -> Any:
        return pm.StudentT.dist(self.nu, mu=location, sigma=scale)

    def log_density(self, location: Array) -> Array:
        excess = (self.observed - location) ** 2 / (self.nu * self.sd**2)
        return np.asarray(self.bound - (self.nu + 1) / 2 * np.log1p(excess))

    def score(self, location: Array) -> Array:
        return np.asarray((self.observed - location) * self.weight(location))

    def weight(self, location: Array) -> Values:
        return (self.nu + 1) / (self.nu * self.sd**2 + (self.observed - location) ** 2)

    def curvature(self, location: Array) -> Values:
        return self.weight(location) - 2 * self.score(location) ** 2 / (self.nu + 1)

    def log_tail(self, location: Array, side: Array) -> Array:
        return self.logcdf(-side * self.deviation(location))

    def simulate(self, location: Array, rng: np.random.Generator) -> Array:
        return np.asarray(location + self.sd * rng.standard_t(self.nu, location.shape))


NORMAL, SPLIT_NORMAL = NormalLaw(), SplitNormalLaw()
