"""The fitted model, for rows whose inputs have been read and whose outputs have not."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eivppl.model import assemble
from eivppl.model.latent import Tally
from eivppl.model.noise.channel import Channel
from eivppl.model.noise.readings import Units
from eivppl.model.parameters.layout import Layout
from eivppl.model.population.mixture import Population
from eivppl.model.population.moments import normal_population, true_covariance
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Values
from eivppl.results.estimate import Estimate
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


def new_rows(points: Points, sx: Any, sy: Any, rho: Any) -> Model:
    fit, curve = points.fit, points.fit.problem.curve
    readings = {reading.name: reading for reading in points.readings(curve.inputs, sx, "sx")}
    read = {name: points.channel(reading) for name, reading in readings.items()}
    before = fit.problem.noisy_inputs
    noisy = [*before, *(n for n, c in read.items() if n not in before and np.any(c.sd))]
    pairs = [_standardised(fit, read[name]) for name in noisy]
    inputs, scales = tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs)
    channels = map(points.channel, points.readings(curve.outputs, sy, "sy"))
    outputs = [replace(channel, sd=np.maximum(channel.sd, NO_NOISE)) for channel in channels]
    latent = replace(
        fit.model.curve,
        curve=curve.lenient(),
        centres=tuple(c.observed if n in noisy else points.columns[n] for n, c in read.items()),
        noisy=tuple(map(curve.inputs.index, noisy)),
        scales=scales,
        log_inputs=tuple(channel.logarithmic for channel in inputs),
        tally=Tally(),
    )
    population = _population(fit)
    if population.inputs:
        names = [*(noisy[i] for i in population.inputs), *fit.problem.covariates]
        # A set point says nothing about the population, which therefore does not pull it.
        pulled = [scales[i] * (not readings[noisy[i]].berkson) for i in population.inputs]
        population = population.of_rows([read[name].observed for name in names], pulled)
    rows, rho = np.arange(points.rows), _fitted_rho(points) if rho is None else rho
    noise = assemble.output_noise(points.sources, Units.of_rows(rows), rho, inputs, outputs)
    return NewRows(latent, inputs, noise, population, rows, fit.model.layout)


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


def _fitted_rho(points: Points) -> Any:
    """Return the fit's `rho` if its columns are here too, and otherwise its constants."""
    model, rho = points.fit.model, points.fit.problem.options["rho"]
    noise, each = model.outputs, rho.values() if isinstance(rho, Mapping) else [rho]
    if not noise.with_inputs:
        return None
    if all(isinstance(value, str) and value in points.sources for value in each):
        return rho
    found = {}
    for j, channel in enumerate(noise.channels):
        values = (*noise.with_inputs[j], *noise.with_outputs[j])
        for other, given in zip(model.channels, values, strict=False):
            if value := constant(given, "rho", "rho=..."):
                found[other.name, channel.name] = value
    return found or None
