"""What the user stated, from which the model is made for any choices."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from eivppl.curves.base import Curve
from eivppl.curves.formula import Formula
from eivppl.model import assemble
from eivppl.model.choices import Choices, bar_name
from eivppl.model.latent import LatentCurve, Tally
from eivppl.model.noise.channel import Channel
from eivppl.model.noise.formula import SdFormula, started
from eivppl.model.noise.outputs import OutputNoise
from eivppl.model.noise.wild import Wild
from eivppl.model.options import FixedPopulation, Mixture
from eivppl.model.parameters.constraints import Constraints
from eivppl.model.population.mixture import Population
from eivppl.model.population.scale import Scale
from eivppl.model.rows import Model, level_name
from eivppl.numerics.arrays import Array, Indices, Values

# An unknown sd is first taken to be this share of its variable's spread.
FIRST_NOISE = 0.1


@dataclass(frozen=True, eq=False)
class Statement:
    """A problem's rows and options, as far as they bear on the likelihood.

    Attributes
    ----------
    measured : dict
        Each variable's channel, in its working units and without any `Sd`.
    noisy, set_points : tuple of str
        The inputs that are not exact, and those of them that have no population.
    correlations : OutputNoise
        Holds the correlations between errors.
    """

    curve: Curve
    measured: Mapping[str, Channel]
    formulas: Mapping[str, SdFormula]
    noisy: tuple[str, ...]
    set_points: tuple[str, ...]
    correlations: OutputNoise
    population: Mixture | FixedPopulation | None
    fixed: dict[str, float]
    constraints: Constraints
    labels: Indices

    @cached_property
    def covariates(self) -> tuple[str, ...]:
        """The inputs whose recorded values the population may depend on."""
        return tuple(n for n in self.curve.inputs if n not in self.noisy or n in self.set_points)

    @cached_property
    def stated(self) -> dict[str, Channel]:
        """The channels with their `Sd`s, whose unknowns stand at a first guess."""
        return self._with_formulas(1.0)

    def _with_formulas(self, noise_scale: float) -> dict[str, Channel]:
        owners = [self.measured[name] for name in self.formulas]
        targets = [c.pooled_level or noise_scale * FIRST_NOISE * c.spread for c in owners]
        given = {name: prior.typical for name, prior in self.constraints.priors.items()}
        formulas = started(list(self.formulas.values()), targets, given | self.constraints.start)
        return {**self.measured} | {
            c.name: _with_formula(c, formula) for c, formula in zip(owners, formulas, strict=True)
        }

    def _once[T](self, work: Callable[[], T], *key: object) -> T:
        """Make a part of a model once for all the choices that agree in `key`."""
        if (text := repr(key)) not in self._parts:
            self._parts[text] = work()
        return cast(T, self._parts[text])

    @cached_property
    def _parts(self) -> dict[str, object]:
        return {}

    def channels(self, choices: Choices) -> dict[str, Channel]:
        """Return each variable's channel in its working units, with the choices about its noise."""
        key = choices.noise_scale, choices.error_bars
        channels = dict(self._once(lambda: self._with_sds(choices), "sds", *key))
        for name in self.curve.outputs:
            own = name in choices.scatter, choices.growth.get(name), choices.wild_rows.get(name)
            extend = partial(self._extended, channels[name], *own)
            channels[name] = self._once(extend, "output", name, *key, *own)
        return channels

    def _with_sds(self, choices: Choices) -> dict[str, Channel]:
        scale = choices.noise_scale
        channels = dict(self.stated) if scale == 1 else self._with_formulas(scale)
        for name, text in choices.error_bars.items():
            formula = _of_own_value(text, channels[name])
            formula = replace(formula, reference=formula({}))
            channels[name] = _with_formula(replace(channels[name], sd=1.0), formula)
        return channels

    def _extended(
        self,
        channel: Channel,
        scatter: bool,
        growth: tuple[float, float] | None,
        wild: tuple[float, float] | None,
    ) -> Channel:
        named = partial(level_name, output=channel.name, outputs=len(self.curve.outputs))
        if scatter:
            channel = replace(channel, scatter=named("scatter"))
        if growth:
            # Without a floor, rows that tie at the least value could be fitted with no noise.
            text = f"size*((abs(v - {growth[0]!r})/{growth[1]!r} + 1e-9)^power + 0.001)"
            names = {"size": named("growth"), "power": named("growth_power")}
            channel = replace(channel, growth=_of_own_value(text, channel, **names))
        return replace(channel, wild=Wild(named("wild_odds"), *wild)) if wild else channel

    def model(self, choices: Choices) -> Model:
        channels, key = (
            self.channels(choices),
            (choices.noise_scale, choices.error_bars, choices.scale),
        )
        inputs, curve = self._once(lambda: self._latent(choices, channels), "inputs", *key)
        population = self._once(
            lambda: self._population(choices, inputs), "population", *key, choices.covariates
        )
        if population.inputs and isinstance(self.population, Mixture):
            has_prior = choices.components > 1 or not self.constraints.flat
            population = replace(population, components=choices.components, has_prior=has_prior)
        noise = replace(self.correlations, channels=tuple(channels[n] for n in self.curve.outputs))
        return Model(curve, inputs, noise, population, self.labels)

    def _latent(
        self, choices: Choices, channels: Mapping[str, Channel]
    ) -> tuple[tuple[Channel, ...], LatentCurve]:
        """Return the noisy inputs' channels in units of z, and the curve as a function of z."""
        inputs, scales, warps = [], [], []
        for name in self.noisy:
            prior = self.constraints.priors.get(channels[name].level or "")
            channel, scale = assemble.standardised_input(channels[name], prior)
            if name in choices.scale:
                warp = Scale(*choices.scale[name]).warp(channels[name].observed, scale)
                constant = channel.log_constant + warp.log_slope
                channel = replace(channel, warp=warp, log_constant=constant)
            inputs.append(channel)
            scales.append(scale)
            warps.append(channel.warp)
        return tuple(inputs), LatentCurve(
            self.curve,
            tuple(
                c.observed if c.name in self.noisy else c.from_working(c.observed)
                for c in map(channels.__getitem__, self.curve.inputs)
            ),
            tuple(map(self.curve.inputs.index, self.noisy)),
            tuple(scales),
            tuple(channel.logarithmic for channel in inputs),
            tuple(channels[name].logarithmic for name in self.curve.outputs),
            self.fixed,
            self._tally,
            tuple(warps) if any(warps) else (),
        )

    @cached_property
    def _tally(self) -> Tally:
        return Tally()

    @cached_property
    def factors(self) -> dict[str, Array]:
        """What a population may depend on: the covariates, and the logs of stated error bars."""
        factors = {name: self.measured[name].observed for name in self.covariates}
        for name in (*self.noisy, *self.curve.outputs):
            channel = self.measured[name]
            if channel.level is None and np.ndim(channel.sd) and np.any(channel.sd > 0):
                factors[bar_name(name)] = log_bars(channel)
        return factors

    def _population(self, choices: Choices, inputs: Sequence[Channel]) -> Population:
        """Return the population, with one component if it is learned."""
        covered: dict[int, tuple[Array, Values]] = {
            i: (c.warp.origin, c.warp.step) if c.warp else (c.origin, c.unit)
            for i, c in enumerate(inputs)
            if c.name not in self.set_points
        }
        if self.population is None or not covered:
            return Population()
        names = list(dict.fromkeys([*self.covariates, *sum(choices.covariates, ())]))
        shape = Population(
            tuple(covered),
            exact=len(self.covariates),
            terms=tuple(tuple(map(names.index, term)) for term in choices.covariates),
            scales=tuple(
                Scale(*choices.scale[inputs[i].name]) if inputs[i].warp else None for i in covered
            ),
        )
        factors = [self.factors[name] for name in names]
        return assemble.build_population(self.population, shape, list(covered.values()), factors)


def log_bars(channel: Channel) -> Array:
    """Return the log of each row's stated sd. A row with none gets the least, or the usual one."""
    sd = channel.sd if channel.upper_sd is None else (channel.sd + channel.upper_sd) / 2
    measured = (sd > 0) & (True if channel.present is None else channel.present)
    measured &= True if channel.side is None else channel.side == 0
    usual = sd[measured] if measured.any() else np.ones(1)
    return np.asarray(
        np.log(np.where(measured, sd, np.where(sd > 0, np.median(usual), usual.min())))
    )


def _of_own_value(text: str, channel: Channel, **coefficients: str) -> SdFormula:
    """Return a formula of `v`, the channel's true value, and of coefficients under these names."""
    formula, values = (
        Formula(text, ["v"], list(coefficients)),
        channel.from_working(channel.observed),
    )
    return SdFormula(formula, tuple(coefficients.values()), (values,), (channel.name,))


def _with_formula(channel: Channel, formula: SdFormula) -> Channel:
    """Give a channel of unknown noise the sd that a formula has at the readings."""
    sd = formula.reference
    return replace(
        channel,
        level=None,
        formula=formula,
        sd=channel.sd * sd,
        within=channel.within / sd**2,
        log_constant=channel.log_constant - (channel.replicates - 1) * np.log(sd),
    )
