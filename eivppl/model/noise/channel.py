"""One measured variable, input or output, and the noise on it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import expit

from eivppl.model import laws
from eivppl.numerics.arrays import Array, Values
from eivppl.numerics.rows import PerRow

type Levels = Mapping[str, Values]
type Family = Literal["normal", "asymmetric", "student-t", "binary", "count"]


@dataclass(frozen=True, eq=False)
class Channel(PerRow):
    """The measurements of one variable, with replicates reduced to their sufficient statistics.

    Attributes
    ----------
    observed : array
        The weighted mean of the replicates (of their logarithms, if `logarithmic`), or the
        total of binary or count responses.
    sd, upper_sd : array or float
        The sd of `observed`, to be multiplied by the noise level named `level` if there is one.
        For asymmetric errors `sd` is the lower one.
    level, scatter : str or None
        Names of the estimated noise level and of the estimated intrinsic scatter.
    nu : float, str or None
        Student's degrees of freedom, or the name under which they are estimated.
    side : array or None
        1 where the measurement lay above `observed`, −1 where it lay below, otherwise 0.
    present : array or None
        False where the variable was not measured.
    replicates, within : array or float
        How many measurements there were, and their weighted sum of squares about `observed`.
    log_constant : array or float
        The part of the log density that depends on nothing unknown.
    """

    name: str
    observed: Values
    sd: Values
    family: Family = "normal"
    logarithmic: bool = False
    upper_sd: Values = None
    level: str | None = None
    scatter: str | None = None
    nu: float | str | None = None
    side: Array | None = None
    present: Array | None = None
    replicates: Values = 1.0
    within: Values = 0.0
    log_constant: Values = 0.0

    @property
    def discrete(self) -> bool:
        return self.family in ("binary", "count")

    @property
    def gaussian(self) -> bool:
        return self.family == "normal" and self.side is None

    def as_stated(self) -> "Channel":
        """Return an input's channel with any unknown sx held at the unit of z."""
        return self if self.level is None else replace(self, level=None, sd=1.0)

    def noise_sd(self, levels: Levels) -> Values:
        """Return the sd of the measurement alone, without intrinsic scatter."""
        return self.sd if self.level is None else self.sd * levels[self.level]

    def degrees(self, levels: Levels) -> Values:
        """Return Student's degrees of freedom, stated or estimated."""
        return levels[self.nu] if isinstance(self.nu, str) else self.nu

    def widened(self, sd: Values, levels: Levels) -> Values:
        """Add the intrinsic scatter, if there is any, to an sd."""
        return sd if self.scatter is None else np.sqrt(sd**2 + levels[self.scatter] ** 2)

    def law(self, levels: Levels, sd: Values = None) -> laws.Law:
        """Return the noise law at these levels. `sd` overrides what they imply."""
        law: laws.Law
        if self.family == "binary":
            law = laws.BinomialLaw(self.observed, self.replicates)
        elif self.family == "count" and self.scatter is None:
            law = laws.PoissonLaw(self.observed, self.replicates)
        elif self.family == "count" and self.scatter is not None:
            law = laws.NegativeBinomialLaw(self.observed, self.replicates, levels[self.scatter])
        else:
            law = self._continuous(levels, sd)
            if self.side is not None:
                law = laws.CensoredLaw(self.observed, law, self.side)
        if self.present is None:
            return law
        return laws.PartlyMissingLaw(self.observed, law, self.present)

    def _continuous(self, levels: Levels, sd: Values) -> laws.ContinuousLaw:
        if sd is None:
            sd = self.widened(self.noise_sd(levels), levels)
        if self.family == "asymmetric":
            return laws.SplitNormalLaw(self.observed, sd, self.widened(self.upper_sd, levels))
        if self.family == "student-t":
            return laws.StudentLaw(self.observed, sd, self.degrees(levels))
        return laws.NormalLaw(self.observed, sd)

    def log_remainder(self, levels: Levels) -> Values:
        """Return the part of the log density that does not depend on the true value."""
        if self.level is None:
            return self.log_constant - 0.5 * self.within
        level = levels[self.level]
        spread = 0.5 * self.within / level**2 + (self.replicates - 1) * np.log(level)
        return self.log_constant - spread

    def from_working(self, value: Array) -> Array:
        """Undo the logarithm of a variable with relative errors."""
        return np.exp(value) if self.logarithmic else value

    def response(self, location: Array) -> Array:
        """Return what a location means for one measurement: a value, probability or mean count."""
        if self.family == "binary":
            return np.asarray(expit(location))
        return np.exp(location) if self.family == "count" else self.from_working(location)

    def rough_location(self) -> Array:
        """Return a location that suits each row's observation, for start values and scales."""
        if self.family == "binary":
            # A quarter of a trial on each side keeps the logit finite.
            failures = self.replicates - self.observed
            return np.asarray(np.log((self.observed + 0.25) / (failures + 0.25)))
        if self.family == "count":
            return np.asarray(np.log((self.observed + 0.5) / self.replicates))
        return np.asarray(self.observed)
