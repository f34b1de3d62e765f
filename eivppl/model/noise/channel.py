"""One measured variable, input or output, and the noise on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from eivppl.model.laws.base import Law
from eivppl.model.laws.continuous import NORMAL
from eivppl.model.laws.incomplete import CensoredLaw, PartlyMissingLaw
from eivppl.model.parameters.priors import Prior
from eivppl.numerics.arrays import Array, Values
from eivppl.numerics.rows import PerRow

type Levels = Mapping[str, Values]


@dataclass(frozen=True, eq=False)
class Channel(PerRow):
    """The measurements of one variable, with replicates reduced to their sufficient statistics.

    Attributes
    ----------
    observed : array
        The weighted mean of the replicates (of their logarithms, if `logarithmic`), or the
        total of discrete responses.
    sd, upper_sd : array or float
        The sd of `observed`, to be multiplied by the noise level named `level` if there is one.
        For asymmetric errors `sd` is the lower one.
    level, scatter : str or None
        Names of the estimated noise level and of the estimated intrinsic scatter.
    shapes : dict
        The name under which each of the family's unknowns, such as Student's ν, is estimated.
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
    family: Law = NORMAL
    logarithmic: bool = False
    upper_sd: Values = None
    level: str | None = None
    scatter: str | None = None
    shapes: Mapping[str, str] = field(default_factory=dict)
    side: Array | None = None
    present: Array | None = None
    replicates: Values = 1.0
    within: Values = 0.0
    log_constant: Values = 0.0

    @property
    def gaussian(self) -> bool:
        return type(self.family) is type(NORMAL) and self.side is None

    @property
    def quadratic(self) -> bool:
        """Whether the log density is a sum of squares, so that there is a chi-square."""
        return self.family.quadratic and self.side is None

    @property
    def levels(self) -> tuple[str, ...]:
        """The names of all that is estimated about this noise."""
        return (*filter(None, (self.level, self.scatter)), *self.shapes.values())

    @property
    def shape_priors(self) -> dict[str, Prior]:
        return {name: self.family.unknowns[shape] for shape, name in self.shapes.items()}

    @property
    def admits_scatter(self) -> bool:
        """Whether the data could tell intrinsic scatter from this noise."""
        told_apart = self.level is None or bool(np.any(self.replicates > 1))
        return told_apart and self.family.with_scatter() is not None

    @property
    def scattered_family(self) -> Law:
        """The family as any intrinsic scatter leaves it."""
        return (self.family.with_scatter() if self.scatter else None) or self.family

    @property
    def pooled_level(self) -> float | None:
        """The noise level that the replicates alone give, if there are any."""
        freedom = np.sum(self.replicates - 1)
        return float(np.sqrt(np.sum(self.within) / freedom)) if freedom else None

    @property
    def spread(self) -> float:
        """The scale of the variable, on the scale of the curve. It is never zero."""
        values = self.rough_location()[0]
        values = values if self.present is None else values[self.present]
        noise = 0.0 if self.level else float(np.mean(self.sd))
        return max(float(values.std()), noise) or abs(float(values[0])) or 1.0

    def as_stated(self) -> "Channel":
        """Return an input's channel with any unknown sx held at the unit of z."""
        return self if self.level is None else replace(self, level=None, sd=1.0)

    def noise_sd(self, levels: Levels) -> Values:
        """Return the sd of the measurement alone, without intrinsic scatter."""
        return self.sd if self.level is None else self.sd * levels[self.level]

    def widened(self, sd: Values, levels: Levels) -> Values:
        """Add the intrinsic scatter, if there is any, to an sd."""
        if self.scatter is None or sd is None:
            return sd
        return np.sqrt(sd**2 + levels[self.scatter] ** 2)

    def complete_law(self, levels: Levels, sd: Values = None) -> Law:
        """Return the law at these levels, as if every row were measured. `sd` overrides them."""
        return self.scattered_family.bind(
            observed=self.observed,
            sd=self.widened(self.noise_sd(levels), levels) if sd is None else sd,
            upper_sd=self.widened(self.upper_sd, levels),
            trials=self.replicates,
            scatter=levels[self.scatter] if self.scatter else 0.0,
            **{shape: levels[name] for shape, name in self.shapes.items()},
        )

    def law(self, levels: Levels, sd: Values = None) -> Law:
        """Return the law with its limits and missing values."""
        law = self.complete_law(levels, sd)
        if self.side is not None:
            law = CensoredLaw(self.observed, law, self.side)
        return law if self.present is None else PartlyMissingLaw(self.observed, law, self.present)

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
        return self.from_working(self.family.mean(location))

    def per_measurement(self, observed: Array) -> Array:
        """Return values such as `observed` in the data's units, as the mean of the replicates."""
        return self.from_working(observed / self.replicates if self.family.discrete else observed)

    def rough_location(self) -> tuple[Array, Values]:
        """Return a location that suits each row, and its variance at a noise level of 1."""
        law = self.family.bind(observed=self.observed, sd=self.sd, trials=self.replicates)
        return law.rough_location()
