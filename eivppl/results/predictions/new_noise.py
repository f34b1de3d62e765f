"""The noise on new measurements, stated as a problem's is and under the fit's own choices."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from eivppl.arguments import check_names
from eivppl.curves.formula import Formula
from eivppl.data.sources import Sources
from eivppl.errors import InputError
from eivppl.model.assemble import output_family
from eivppl.model.choices import Choices
from eivppl.model.laws.continuous import NORMAL
from eivppl.model.noise.channel import Channel
from eivppl.model.noise.formula import SdFormula
from eivppl.model.noise.outputs import OutputNoise
from eivppl.model.noise.read_formula import read_formula
from eivppl.model.noise.readings import Reading, Units, first_measurements, read_noise
from eivppl.model.options import Asymmetric, Berkson, Relative
from eivppl.model.parameters.priors import Normal, Prior
from eivppl.model.quantities import plain_noise
from eivppl.model.statement import Statement
from eivppl.numerics.arrays import Array, Values
from eivppl.results.predictions.points import Points

# Stands for an sd of zero, which a chain of correlated errors would divide by.
NO_NOISE = 1e-150
# New bars follow a formula if their logs stray from it by at most this much, plus this many times
# what the fit's own bars did.
ROUNDING, LEEWAY = 0.01, 3.0


def read_readings(points: Points, names: Sequence[str], given: Any, option: str) -> list[Reading]:
    """Return one new measurement of each variable, with its noise as `sx` or `sy` states it."""
    if isinstance(given, Mapping):
        given = check_names(given, names, option, "input" if option == "sx" else "output")
    elif given is not None and option == "sx" and len(names) > 1:
        example = ", ".join(f'"{name}": ...' for name in names)
        raise InputError(f"with several inputs, sx must name them: sx={{{example}}}")
    else:
        given = dict.fromkeys(names, given)
    return [_reading(points, name, given.get(name), option) for name in names]


def new_channels(points: Points, readings: Sequence[Reading]) -> list[Channel]:
    """Return these readings' channels, in their working units."""
    statement, choices = new_statement(points, readings)
    channels = statement.channels(choices)
    return [channels[reading.name] for reading in readings]


def new_statement(points: Points, readings: Sequence[Reading]) -> tuple[Statement, Choices]:
    """Return the statement of the new rows, and those of the fit's choices that hold for them.

    It has no population and no correlations, which are the fit's and not to be learned afresh.
    """
    fit, problem, read = points.fit, points.fit.problem, {r.name: r for r in readings}
    measured = {name: _channel(points, name, read.get(name)) for name in problem.channels}
    formulas = {r.name: _formula(points, r, read, measured) for r in readings if r.formula}
    noisy = [*problem.noisy_inputs]
    noisy += [n for n in problem.curve.inputs if n not in noisy and np.any(measured[n].sd)]
    # A level starts, and sets the unit of z, at its prior's typical value: here the estimate.
    levels = fit.model.layout.natural(fit.coordinates)
    priors: dict[str, Prior] = {n: Normal(float(levels[n]), 1.0) for n in fit.model.levels}
    for name in read.keys() & set(problem.curve.outputs):
        measured[name] = replace(measured[name], sd=np.maximum(measured[name].sd, NO_NOISE))
    statement = replace(
        problem.statement,
        measured=measured,
        formulas=formulas,
        noisy=tuple(noisy),
        correlations=OutputNoise(()),
        population=None,
        constraints=replace(problem.constraints, priors=priors, start={}),
        labels=np.arange(points.rows),
    )
    choices = fit.choices
    bars = {n: t for n, t in choices.error_bars.items() if n in read and _follows(points, read[n])}
    # The population does not move a set point or an exact value, so its scale is of no account.
    pulled = [r.name for r in readings if not (r.berkson or r.exact)]
    scale = {name: choices.scale[name] for name in choices.scale.keys() & pulled}
    scatter = tuple(fit.model.scattered)
    return statement, replace(choices, scatter=scatter, error_bars=bars, scale=scale, wild_rows={})


def constant(values: Values, what: str, remedy: str) -> float:
    """Return the one value that all the fit's rows had, or ask for that of the new points."""
    if np.nanmin(values) != np.nanmax(values):
        raise InputError(
            f"{what} varied from row to row in the fit, so give it for the new points: {remedy}, "
            "as a number, an array or the name of a column"
        )
    return float(np.nanmin(values))


def _usual(points: Points, name: str) -> Array:
    """Return a stand-in for a variable that has not been measured, which no result depends on."""
    return np.full(points.rows, np.nanmedian(points.fit.problem.columns[name]))


def _channel(points: Points, name: str, reading: Reading | None) -> Channel:
    problem, units = points.fit.problem, Units.of_rows(np.arange(points.rows))
    fitted = problem.channels[name]
    if reading is None:
        values = points.columns.get(name, _usual(points, name))
        reading = Reading(name, values[None], np.zeros(()))
    family = problem.response if name in problem.curve.outputs else NORMAL
    return replace(first_measurements(reading, units, family, fitted.level), shapes=fitted.shapes)


def _formula(
    points: Points, reading: Reading, read: Mapping[str, Reading], measured: Mapping[str, Channel]
) -> SdFormula:
    """Bind an `Sd` to the new rows. Its coefficients must be among the fit's estimates."""
    fit, problem, name = points.fit, points.fit.problem, reading.name
    latent = {name, *problem.noisy_inputs}
    if name in problem.curve.outputs:
        latent |= {n for n in problem.curve.inputs if n not in points.columns}
        latent |= {n for n, other in read.items() if not other.exact}
    # A missing value, or an output's, must not be refused for the sd that it would have.
    filled = {}
    for other, channel in measured.items():
        usual = np.log(_usual(points, other)) if channel.logarithmic else _usual(points, other)
        unused = np.isnan(channel.observed) | (other in problem.curve.outputs)
        filled[other] = replace(channel, observed=np.where(unused, usual, channel.observed))
    units, levels = Units.of_rows(np.arange(points.rows)), fit.model.levels
    formula = read_formula(reading, problem.curve, filled, latent, points.sources, units, levels)
    for unknown in set(formula.coefficients) - set(levels):
        raise InputError(
            f"the Sd of {name} uses {unknown}, which is neither a column of the new points nor a "
            f"noise level that {fit.method} estimated. Add that column, or state the sd."
        )
    return formula


def _follows(points: Points, reading: Reading) -> bool:
    """Say whether new bars are missing, or are the function of the reading that the fit's were."""
    name, fit = reading.name, points.fit
    if reading.formula or reading.berkson or reading.upper_sd is not None:
        return False
    if reading.sd is None:
        return True
    if name not in points.sources:
        return False
    formula, fitted = Formula(fit.choices.error_bars[name], ["v"], []), fit.problem.channels[name]

    def misfit(values: Array, bars: Values) -> float:
        # A bar of 0 at a reading of 0 follows any formula.
        told = np.isfinite(values + bars) & ((values != 0) | (bars > 0))
        gaps = np.log(formula.value([values], [])[0] / bars)[told]
        return float(np.sqrt(np.mean(gaps**2))) if told.any() else 0.0

    allowed = ROUNDING + LEEWAY * misfit(fit.problem.columns[name], fitted.sd)
    return misfit(points.sources.numbers(name), reading.sd) <= allowed


def _reading(points: Points, name: str, noise: Any, option: str) -> Reading:
    """Read a variable's noise, and put it on the scale that the variable was fitted on."""
    problem, sources, what = points.fit.problem, points.sources, f"{option} (the sd of {name})"
    fitted, ones = problem.readings[name], Reading(name, np.ones((1, points.rows)))
    if option == "sy":
        output_family(problem.response, noise)
    values = points.columns.get(name, _usual(points, name))
    scale = Relative() if fitted.logarithmic else None
    reading = read_noise(sources, Reading(name, values[None]), scale, option)
    if noise is None:
        noise = problem.options[option]
        noise = noise.get(name) if isinstance(noise, Mapping) else noise
        if not _columns_in(noise, sources):
            return _as_fitted(points, reading, option)
    noise = plain_noise(sources, noise, sources.unit(name), what)
    stated = read_noise(sources, ones, noise, option)
    if stated.sd is None and not stated.formula:
        raise InputError(f"{what} must be stated for new points, not left to be estimated")
    if fitted.logarithmic and not stated.logarithmic and (stated.formula or np.any(stated.sd)):
        raise InputError(f"{name} was fitted with relative errors: give {option}=Relative(...)")
    if stated.logarithmic and not fitted.logarithmic:
        if stated.sd is None or name not in points.columns:
            raise InputError(
                f"{name} was fitted with absolute errors: give {option} as one, or as a share of "
                f'the true value, such as Sd("0.05*abs({name})")'
            )
        upper = None if stated.upper_sd is None else stated.upper_sd * np.abs(values)
        stated = replace(stated, sd=stated.sd * np.abs(values), upper_sd=upper)
    return replace(stated, values=reading.values, logarithmic=fitted.logarithmic)


def _as_fitted(points: Points, reading: Reading, option: str) -> Reading:
    """Give a reading the fit's formula, or its sd if that was constant. An estimate stays one."""
    fit, problem, name = points.fit, points.fit.problem, reading.name
    fitted, level = problem.readings[name], problem.channels[name].level
    if fitted.formula or name in fit.choices.error_bars:
        return replace(reading, formula=fitted.formula, berkson=fitted.berkson)
    if level and level not in fit.estimates:
        # A method that has not estimated an sx leaves it where its prior put it.
        return replace(reading, sd=np.array(problem.model.input_levels[level]))
    example = f'{{"{name}": ...}}' if isinstance(problem.options[option], Mapping) else "..."
    words, sds = (f"the sd of {name}", f"{option}={example}"), (fitted.sd, fitted.upper_sd)
    sd, upper_sd = (None if sd is None else np.array(constant(sd, *words)) for sd in sds)
    return replace(reading, sd=sd, upper_sd=upper_sd)


def _columns_in(noise: Any, sources: Sources) -> bool:
    if isinstance(noise, Relative | Asymmetric | Berkson):
        columns = [part for part in vars(noise).values() if not isinstance(part, int | float)]
        return bool(columns) and all(_columns_in(part, sources) for part in columns)
    return isinstance(noise, str) and noise in sources
