"""One measured variable, input or output, and the noise on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from eivppl.model.laws.base import Law
from eivppl.model.laws.continuous import NORMAL
from eivppl.model.laws.incomplete import CensoredLaw, PartlyMissingLaw
from eivppl.model.noise.formula import Levels as Levels
from eivppl.model.noise.formula import SdFormula
from eivppl.model.noise.varying import Local, VaryingInputLaw, VaryingLaw
from eivppl.model.noise.wild import ContaminatedLaw, Wild
from eivppl.model.parameters.priors import Prior
from eivppl.model.population.scale import Warp
from eivppl.numerics.arrays import Array, Values, standard_deviation
from eivppl.numerics.rows import PerRow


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
    formula, growth : SdFormula or None
        A factor on `sd`, and more intrinsic scatter, which may both depend on true values.
    wild : Wild or None
        The law of the few measurements that have nothing to do with the true value.
    origin, unit, warp
        For an input in units of z, the true value is origin + unit × z, or × `warp.offset(z)`.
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
    formula: SdFormula | None = None
    growth: SdFormula | None = None
    wild: Wild | None = None
    origin: Values = None
    unit: Values = 1.0
    warp: Warp | None = None
    rowless = "levels", "varies"

    @property
    def formulas(self) -> list[SdFormula]:
        return [formula for formula in (self.formula, self.growth) if formula is not None]

    @property
    def depends_on(self) -> frozenset[str]:
        """The variables whose true values the sd depends on."""
        return frozenset().union(*(formula.variables for formula in self.formulas))

    @cached_property
    def varies(self) -> bool:
        return self.warp is not None or bool(self.depends_on)

    @property
    def gaussian(self) -> bool:
        plain = self.side is None and self.wild is None and not self.varies
        return plain and type(self.family) is type(NORMAL)

    @property
    def estimated(self) -> bool:
        """Whether the size of the measurement noise is unknown."""
        return bool(self.level or (self.formula and self.formula.coefficients))

    @property
    def quadratic(self) -> bool:
        """Whether the log density is a sum of squares, so that there is a chi-square."""
        return self.family.quadratic and self.side is None

    @cached_property
    def levels(self) -> tuple[str, ...]:
        """The names of all that is estimated about this noise."""
        coefficients = [name for formula in self.formulas for name in formula.coefficients]
        odds = [self.wild.odds] if self.wild else []
        own = filter(None, (self.level, self.scatter))
        return (*own, *self.shapes.values(), *coefficients, *odds)

    @property
    def shape_priors(self) -> dict[str, Prior]:
        return {name: self.family.unknowns[shape] for shape, name in self.shapes.items()}

    @property
    def admits_scatter(self) -> bool:
        """Whether the data could tell intrinsic scatter from this noise."""
        told_apart = not self.estimated or bool(np.any(self.replicates > 1))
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

    @cached_property
    def spread(self) -> float:
        """The scale of the variable, on the scale of the curve. It is never zero."""
        values = self.rough_location()[0]
        values = values if self.present is None else values[self.present]
        noise = 0.0 if self.level else float(np.add.reduce(self.sd, None)) / np.size(self.sd)
        return max(standard_deviation(values), noise) or abs(float(values[0])) or 1.0

    def as_stated(self) -> "Channel":
        """Return an input's channel with any unknown sx held at the unit of z."""
        return self if self.level is None else replace(self, level=None, sd=1.0)

    def _factor(self, levels: Levels, true: Levels | None) -> Values:
        if self.formula is not None:
            return self.formula(levels, true)
        return 1.0 if self.level is None else levels[self.level]

    def noise_sd(self, levels: Levels, true: Levels | None = None) -> Values:
        """Return the sd without intrinsic scatter, at these true values or else at the readings."""
        return self.sd * self._factor(levels, true)

    def widened(self, sd: Values, levels: Levels, true: Levels | None = None) -> Values:
        """Add the intrinsic scatter, if there is any, to an sd."""
        if sd is None or not (self.scatter or self.growth):
            return sd
        variance = sd**2 + (levels[self.scatter] ** 2 if self.scatter else 0.0)
        return np.sqrt(variance + self.growth(levels, true) ** 2 if self.growth else variance)

    def complete_law(self, levels: Levels, sd: Values = None, true: Levels | None = None) -> Law:
        """Return the law at these levels, as if every row were measured. `sd` overrides them."""
        return self.scattered_family.bind(
            observed=self.observed,
            sd=self.widened(self.noise_sd(levels, true), levels, true) if sd is None else sd,
            upper_sd=self.widened(self.upper_sd, levels, true),
            trials=self.replicates,
            scatter=levels[self.scatter] if self.scatter else 0.0,
            **{shape: levels[name] for shape, name in self.shapes.items()},
        )

    def law(self, levels: Levels, sd: Values = None, true: Levels | None = None) -> Law:
        """Return the whole law. `true` holds the inputs' true values, if the sd needs them."""
        if self.varies:
            sds = self.widened(self.noise_sd(levels), levels)
            kind = VaryingLaw if self.origin is None else VaryingInputLaw
            sds = sds + np.zeros(np.shape(self.observed if self.origin is None else self.origin))
            law: Law = kind(self.observed, sds, partial(self._local, levels, true or {}))
        else:
            law = self._censored(self.complete_law(levels, sd))
        if self.wild is not None:
            odds = levels[self.wild.odds]
            spread = self._spread_density(levels, None) if self._spread_varies else 0.0
            law = ContaminatedLaw(self.observed, law, self.wild, odds, self.side, spread)
        return law if self.present is None else PartlyMissingLaw(self.observed, law, self.present)

    def _censored(self, law: Law) -> Law:
        return law if self.side is None else CensoredLaw(self.observed, law, self.side)

    def _local(self, levels: Levels, others: Levels, location: Array) -> Local:
        stretch = 1.0 if self.warp is None else self.warp.stretch(location)
        location = self.offset(location)
        true = {**others, self.name: self.true_value(location)} if self.formulas else {}
        law = self._censored(self.complete_law(levels, true=true))
        spread = self._spread_density(levels, true) if self._spread_varies else 0.0
        return Local(law, location, stretch, spread)

    def offset(self, z: Array) -> Array:
        """Return an input's (x* − x) / sx."""
        return z if self.warp is None else self.warp.offset(z)

    def true_value(self, location: Array) -> Array:
        """Return what an output's location, or an input's offset, is in the data's units."""
        return self.from_working(
            location if self.origin is None else self.origin + self.unit * location
        )

    @property
    def replicated(self) -> bool:
        return type(self.replicates) is np.ndarray

    @property
    def _spread_varies(self) -> bool:
        return bool(self.replicated and self.formula and self.formula.variables)

    def _spread_density(self, levels: Levels, true: Levels | None) -> Values:
        """Return the log density of the replicates about their mean, less its constant."""
        factor = self._factor(levels, true)
        return -0.5 * self.within / factor**2 - (self.replicates - 1) * np.log(factor)

    def log_remainder(self, levels: Levels) -> Values:
        """Return the part of the log density that does not depend on the true value."""
        if self._spread_varies or not self.replicated:
            return self.log_constant
        return self.log_constant + self._spread_density(levels, None)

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
