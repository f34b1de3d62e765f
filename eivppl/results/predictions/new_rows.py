"""The fitted model, for rows whose inputs have been read and whose outputs have not."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eivppl.errors import InputError
from eivppl.model import assemble
from eivppl.model.choices import bar_name
from eivppl.model.noise.readings import Reading, Units
from eivppl.model.parameters.layout import Layout
from eivppl.model.population.mixture import Population
from eivppl.model.population.moments import normal_population, true_covariance
from eivppl.model.rows import Model
from eivppl.model.statement import Statement, log_bars
from eivppl.numerics.arrays import Array
from eivppl.results.estimate import Estimate
from eivppl.results.predictions.new_noise import constant, new_statement, read_readings
from eivppl.results.predictions.points import Points


@dataclass(frozen=True, eq=False)
class NewRows(Model):
    """A model in the fit's coordinates, even where a stated sd has replaced an estimated one."""

    fitted: Layout

    @property
    def layout(self) -> Layout:
        return self.fitted


def new_rows(points: Points, sx: Any, sy: Any, rho: Any) -> Model:
    fit, curve = points.fit, points.fit.problem.curve
    readings = read_readings(points, curve.inputs, sx, "sx")
    readings += read_readings(points, curve.outputs, sy, "sy")
    statement, choices = new_statement(points, readings)
    model = replace(statement, curve=curve.lenient()).model(choices)
    if rho is not None and (choices.growth or choices.scale or choices.error_bars):
        raise InputError("rho for new points needs a fit with rho, or with adapt=False")
    rho, units = _fitted_rho(points) if rho is None else rho, Units.of_rows(model.labels)
    noise = assemble.output_noise(points.sources, units, rho, model.inputs, model.outputs.channels)
    population, read = _population(fit), {reading.name: reading for reading in readings}
    if population.inputs:
        centres, steps = [], []
        for i, scale in zip(population.inputs, population.scales, strict=True):
            channel = model.inputs[i]
            warp = scale and scale.warp(channel.origin, channel.unit)
            centres.append(warp.origin if warp else channel.origin)
            # A set point says nothing about the population, which therefore does not pull it.
            steps.append((warp.step if warp else channel.unit) * (not read[channel.name].berkson))
        population = population.of_rows([*centres, *_factors(fit, statement, read)], steps)
    return NewRows(model.curve, model.inputs, noise, population, model.labels, fit.model.layout)


def _factors(fit: Estimate, statement: Statement, read: Mapping[str, Reading]) -> list[Array]:
    """Return what the population depends on. Bars beyond the fit's count as the nearest of them."""
    fitted = fit.problem.statement
    factors = {name: statement.measured[name].observed for name in fitted.covariates}
    owners = {bar_name(name): name for name in read}
    for factor in dict.fromkeys(sum(fit.choices.covariates, ())):
        if factor in factors:
            continue
        channel, reading = statement.measured[owners[factor]], read[owners[factor]]
        is_input = reading.name in fitted.curve.inputs
        if reading.formula or (reading.exact and not is_input):
            raise InputError(
                f"the population of true inputs depends on {factor}, so give that for the new "
                f"points as positive numbers in {'sx' if is_input else 'sy'}, or fit with "
                'adapt={"covariates": False}'
            )
        bars = log_bars(replace(channel, sd=channel.sd + np.zeros(len(statement.labels))))
        factors[factor] = bars.clip(fitted.factors[factor].min(), fitted.factors[factor].max())
    return list(factors.values())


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
