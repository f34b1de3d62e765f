"""The fitted model, for rows whose inputs have been read and whose outputs have not."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eivppl.errors import InputError
from eivppl.model import assemble
from eivppl.model.latent import LatentCurve, Tally
from eivppl.model.noise.channel import Channel
from eivppl.model.noise.outputs import OutputNoise
from eivppl.model.noise.readings import Units
from eivppl.model.options import Berkson
from eivppl.model.parameters.layout import Layout
from eivppl.model.population.mixture import Population
from eivppl.model.population.moments import normal_population, true_covariance
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Values
from eivppl.results.estimate import Estimate
from eivppl.results.predictions.curve import FittedCurve
from eivppl.results.predictions.points import Points, constant

# Stands for an sd of zero, which a chain of correlated errors would divide by.
NO_NOISE = 1e-150


@dataclass(frozen=True, eq=False)
class NewRows(Model):
    """A model in the fit's coordinates, even where a stated sd has replaced an estimated one."""

    fitted: Layout

    @property
    def layout(self) -> Layout:
        return self.fitted


def new_rows(fitted: FittedCurve, points: Points, sx: Any, sy: Any, rho: Any) -> Model:
    fit, curve = fitted.fit, fitted.curve
    read = dict(zip(curve.inputs, points.channels(curve.inputs, sx, "sx"), strict=True))
    before = fit.problem.noisy_inputs
    noisy = [*before, *(n for n, c in read.items() if n not in before and np.any(c.sd))]
    pairs = [_standardised(fit, read[name]) for name in noisy]
    inputs, scales = tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs)
    outputs = [
        replace(channel, sd=np.maximum(channel.sd, NO_NOISE))
        for channel in points.channels(curve.outputs, sy, "sy")
    ]
    latent = LatentCurve(
        curve,
        tuple(c.observed if name in noisy else points.columns[name] for name, c in read.items()),
        tuple(map(curve.inputs.index, noisy)),
        scales,
        tuple(channel.logarithmic for channel in inputs),
        fit.model.curve.log_outputs,
        fit.problem.fixed,
        Tally(),
    )
    population = _population(fit)
    if population.inputs:
        names = [*(noisy[i] for i in population.inputs), *fit.problem.covariates]
        # A set point says nothing about the population, which therefore does not pull it.
        pulled = [
            scales[i] * (not isinstance(_given(sx, noisy[i]), Berkson)) for i in population.inputs
        ]
        population = population.of_rows([read[name].observed for name in names], pulled)
    noise = _correlated(points, rho, inputs, outputs)
    return NewRows(latent, inputs, noise, population, np.arange(points.rows), fit.model.layout)


def _given(option: Any, name: str) -> Any:
    return option.get(name) if isinstance(option, Mapping) else option


def _standardised(fit: Estimate, channel: Channel) -> tuple[Channel, Values]:
    if channel.level is None:
        return assemble.standardised_input(channel, None)
    level = fit.estimates[channel.level]
    return replace(channel, observed=0.0, sd=1 / level), level


def _population(fit: Estimate) -> Population:
    """Return the fit's population or, for a correction that has none, one matched by moments."""
    stated = fit.problem.model.population
    if fit.model.population.inputs or fit.resolved or fit.ignores_input_noise:
        return fit.model.population
    if not stated.size:
        return stated
    coefficients, covariance = true_covariance(stated, unbiased=False)
    # Where noise explains all of the readings' spread, the true inputs have next to none.
    variances, axes = np.linalg.eigh(covariance)
    return normal_population(stated, coefficients, axes * variances.clip(1e-12) @ axes.T)


def _correlated(
    points: Points, rho: Any, inputs: tuple[Channel, ...], outputs: list[Channel]
) -> OutputNoise:
    fit = points.fit
    noise = fit.model.outputs
    if rho is None and not noise.with_inputs:
        return OutputNoise(tuple(outputs))
    if rho is None:
        rho = fit.problem.options["rho"]
        each = rho.values() if isinstance(rho, Mapping) else [rho]
        if not all(isinstance(value, str) and value in points.sources for value in each):
            rho = _constant_correlations(fit.model)
    units = Units.of_rows(np.arange(points.rows))
    return assemble.output_noise(points.sources, units, rho, inputs, outputs)


def _constant_correlations(model: Model) -> dict[tuple[str, str], float] | None:
    noise, found = model.outputs, {}
    for j, channel in enumerate(noise.channels):
        values = (*noise.with_inputs[j], *noise.with_outputs[j])
        for other, given in zip(model.channels, values, strict=False):
            value = constant(given)
            if value is None:
                raise InputError(
                    "rho varied from row to row in the fit, so give it for the new points: "
                    "rho=..., as a number, an array or the name of a column"
                )
            if value:
                found[other.name, channel.name] = value
    return found or None
