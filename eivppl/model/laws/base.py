"""What a noise law is: the density of an observed value, given the true one, its `location`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import ndtr, ndtri_exp

from eivppl.errors import InputError
from eivppl.model.parameters.priors import Prior
from eivppl.numerics.arrays import Array, Indices, Mask, Values
from eivppl.numerics.rows import take_rows

# For differences in a standardised error.
ERROR_STEP = 1e-4
NO_PYMC = "noise has no PyMC counterpart. Give its class a method pymc(self, pm, location, scale)"


class Law(ABC):
    """A family of noise. `bind` gives it to some rows, and every operation is then elementwise.

    Attributes
    ----------
    observed, sd, trials, scatter : array or float
        Once bound: the measurement, its sd with any intrinsic scatter, the number of replicates,
        and the scatter alone.
    discrete : bool
        Whether the outcomes are counts, which have no sd and whose replicates add up.
    quadratic : bool
        Whether the log density is −½ `deviation`², so that least squares can fit it.
    heavy_tailed : bool
        Whether far rows are expected, and so can make optima of their own.
    has_spread : bool
        Whether one outcome has an interval. If not, predictions are of its mean.
    """

    observed: Values
    sd: Values
    trials: Values
    scatter: Values
    discrete: ClassVar[bool] = False
    quadratic: ClassVar[bool] = False
    heavy_tailed: ClassVar[bool] = False
    has_spread: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def bind(self, **values: Values) -> Self:
        """Return a copy that holds these values for some rows."""
        bound = object.__new__(type(self))
        bound.__dict__.update(self.__dict__, **values, _unbound=(self, values))
        return bound

    def take(self, rows: Indices | slice) -> Self:
        family, values = self.__dict__["_unbound"]
        taken: Self = family.bind(**{name: take_rows(v, rows) for name, v in values.items()})
        return taken

    @property
    def unknowns(self) -> Mapping[str, Prior]:
        """The positive attributes that are to be estimated, each with its default prior."""
        return {}

    def typical(self) -> Self:
        """Return the law with its `unknowns` at the typical values of their priors."""
        return self.bind(**{name: prior.typical for name, prior in self.unknowns.items()})

    @property
    def has_variance(self) -> bool:
        return True

    @property
    def has_pymc(self) -> bool:
        return type(self).pymc is not Law.pymc

    def with_scatter(self) -> "Law | None":
        """Return the family once it has intrinsic scatter, or None if it can have none."""
        return self

    def impossible(self, values: Array) -> tuple[Mask, str]:
        """Return the measurements that this law cannot give, and what is wrong with them."""
        return np.zeros((), dtype=bool), ""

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

    def normal_score(self, deviation: Array) -> Array:
        """Return a deviation as the standard normal value that is as rare."""
        return deviation

    def log_tail(self, location: Array, side: Array) -> Array:
        """Return the log probability of a value above (side 1) or below (−1) `observed`."""
        raise InputError(f"a {self.name} response cannot have limits")

    def error_quantile(self, share: Values) -> Values:
        """Return a quantile of (measured − true)."""
        raise InputError(f"the errors of a {self.name} response depend on its true value")

    def error_at(self, score: Values) -> Values:
        """Return the quantile of (measured − true) that a standard normal `score` stands for."""
        return self.error_quantile(ndtr(score))

    def matched_sd(self, mean: Array, score: float) -> Values:
        """Return the sd of the normal law that reaches as far from `mean` at this `score`."""
        return np.abs(self.error_at(score) / score)

    def mean(self, location: Array) -> Array:
        """Return what a location means for one measurement: the inverse of the link."""
        return location

    def mean_slope(self, location: Array) -> Array:
        return np.ones(np.shape(location))

    def link(self, mean: Array) -> Array:
        return mean

    def pymc(self, pm: Any, location: Any, scale: Any) -> Any:
        """Return the same law in the module `pm`, such as `pm.Normal.dist(location, scale)`."""
        raise InputError(f"{self.name} {NO_PYMC}")

    def rough_location(self) -> tuple[Array, Values]:
        """Return a location that suits each observation, and its variance, for start values."""
        return np.asarray(self.observed), self.sd**2


class NoiseLaw(Law):
    """A law for the standardised error e = (measured − true) / sy. Subclass it to add your own.

    Write `logpdf`, `logcdf` and `ppf`, as SciPy names them, and pass an instance as `response=`.
    The density must be smooth and have its peak at zero. `check_law` tests all of that. Each
    method works elementwise on arrays of any shape. `nuts` needs the method `pymc` too.
    """

    @abstractmethod
    def logpdf(self, error: Array) -> Array:
        """Return the log density of standardised errors."""

    @abstractmethod
    def logcdf(self, error: Array) -> Array:
        """Return the log probability of an error below each of these."""

    @abstractmethod
    def ppf(self, share: Array) -> Array:
        """Return the errors below which these shares of all errors lie."""

    def logsf(self, error: Array) -> Array:
        """Return the log probability of an error above each of these."""
        return np.asarray(np.log(-np.expm1(self.logcdf(error))))

    def dlogpdf(self, error: Array) -> Array:
        """Return the derivative of `logpdf`. By default it is a central difference."""
        rise = self.logpdf(error + ERROR_STEP) - self.logpdf(error - ERROR_STEP)
        return np.asarray(rise / (2 * ERROR_STEP))

    def deviation(self, location: Array) -> Array:
        return np.asarray((self.observed - location) / self.sd)

    @cached_property
    def bound(self) -> Values:
        return self.logpdf(np.zeros(())) - np.log(self.sd)

    def log_density(self, location: Array) -> Array:
        return np.asarray(self.logpdf(self.deviation(location)) - np.log(self.sd))

    def score(self, location: Array) -> Array:
        return np.asarray(self.dlogpdf(self.deviation(location)) / -self.sd)

    def weight(self, location: Array) -> Values:
        # The weight of iteratively reweighted least squares, which is 0 / 0 at the peak.
        error = self.deviation(location)
        error = np.where(np.abs(error) < ERROR_STEP, ERROR_STEP, error)
        return self.dlogpdf(error) / (error * -(self.sd**2))

    def curvature(self, location: Array) -> Values:
        error = self.deviation(location)
        fall = self.dlogpdf(error - ERROR_STEP) - self.dlogpdf(error + ERROR_STEP)
        return fall / (2 * ERROR_STEP * self.sd**2)

    def normal_score(self, deviation: Array) -> Array:
        # Heavy tails are chosen to expose far rows, which their own quantiles would hide.
        if self.heavy_tailed or self.quadratic:
            return deviation
        below, above = self.logcdf(deviation), self.logsf(deviation)
        return np.asarray(np.where(below < above, ndtri_exp(below), -ndtri_exp(above)))

    def log_tail(self, location: Array, side: Array) -> Array:
        error = self.deviation(location)
        return np.where(side < 0, self.logcdf(error), self.logsf(error))

    def error_quantile(self, share: Values) -> Values:
        return self.sd * self.ppf(np.asarray(share))

    def simulate(self, location: Array, rng: np.random.Generator) -> Array:
        return np.asarray(location + self.error_quantile(rng.random(location.shape)))
