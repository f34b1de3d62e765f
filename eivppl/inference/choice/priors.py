"""Default priors, and the first posterior and coordinates that a start for θ leads to."""

from dataclasses import replace
from math import log

import numpy as np

from eivppl.errors import FitError
from eivppl.inference.start.expansion import Expansion
from eivppl.inference.start.least_squares import output_spread
from eivppl.inference.start.search import stated_priors
from eivppl.model.noise.readings import pooled_level
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.parameters.priors import GammaPrecision, HalfNormal, LogNormal, Normal, Prior
from eivppl.model.parameters.valley import bends_sharply, error_steps, level_linear
from eivppl.model.population.start import population_of_measurements
from eivppl.model.problem import Problem
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array

# One prior sd of a parameter moves the curve by this many sds of y.
THETA_PRIOR_WIDTH = 10.0
# In standard errors.
VALLEY_LENGTH = 6.0
EXTREME = 1e140
# 95% of it lies between tails heavier than Cauchy's and nearly normal ones.
NU_PRIOR = LogNormal(log(6.0), 1.0)
# A flexible curve's unknown sy is expected at this share of the least-squares residuals.
LIKELY_NOISE = 0.2
SPARE_ROWS = 3


def choose_priors(problem: Problem, expansion: Expansion, theta: Array) -> dict[str, Prior]:
    """Return a prior for θ and for every noise level that the problem could come to have."""
    names = problem.model.curve.parameters
    stated = {names[i]: prior for i, prior in stated_priors(problem).items()}
    stated |= problem.constraints.priors
    # Even among flat priors ν keeps its own, since the likelihood levels off as it grows.
    stated = {c.nu: NU_PRIOR for c in problem.model.channels if isinstance(c.nu, str)} | stated
    if problem.constraints.flat:
        return stated
    widths = THETA_PRIOR_WIDTH * _reach(problem, expansion, theta)
    priors: dict[str, Prior] = {
        name: Normal(float(centre), float(width))
        for name, centre, width in zip(names, theta, widths, strict=True)
    }
    for channel in problem.model.with_scatter().outputs.channels:
        wide = HalfNormal(2 * max(output_spread(channel), pooled_level(channel) or 0.0))
        priors |= {name: wide for name in (channel.level, channel.scatter) if name}
    if not problem.curve.identified:
        priors |= _flexible_noise_priors(problem, expansion)
    for name in problem.noisy_inputs:
        channel = problem.channels[name]
        if channel.level:
            spread = max(float(channel.observed.std()), pooled_level(channel) or 0.0)
            priors[channel.level] = HalfNormal(2 * spread or 1.0)
    return priors | stated


def _reach(problem: Problem, expansion: Expansion, theta: Array) -> Array:
    """Return how far each parameter could plausibly go, along curved valleys too."""
    model, reach = expansion.model, expansion.reach()
    root = (
        expansion.basis({}, theta, problem.rows) if problem.curve.identified else 0 * np.diag(theta)
    )
    if bends_sharply(model, theta, root):
        steps = VALLEY_LENGTH * error_steps(model, root)
        for step in np.vstack([steps, -steps]):
            reach = np.fmax(reach, np.abs(level_linear(model, theta, step, ())))
    for name, value, extent in zip(model.curve.parameters, theta, reach, strict=True):
        if not 1 / EXTREME < max(abs(value), extent) < EXTREME:
            raise FitError(
                f"{name} is too large or too small for floating point. If the curve is exponential "
                "in an input far from zero, such as a date, subtract an origin: exp(-b*(x - 2000))"
            )
    return reach


def _flexible_noise_priors(problem: Problem, expansion: Expansion) -> dict[str, Prior]:
    """Keep an unknown sy from zero, where the density of a flexible curve has no bound.

    The curve gets there by passing through every row, or by turning at the height of a few.
    """
    interpolates = problem.observations <= len(problem.model.curve.parameters) + SPARE_ROWS
    priors: dict[str, Prior] = {}
    for j, channel in enumerate(problem.model.outputs.channels):
        if channel.level and not pooled_level(channel) and (interpolates or problem.noisy_inputs):
            least = 0.5 * output_spread(channel) if interpolates else 0.0
            residual = max(float(np.sqrt(expansion.excess(j)[0])), least)
            priors[channel.level] = GammaPrecision(LIKELY_NOISE * residual, 1.0)
    return priors


def level_starts(problem: Problem, model: Model, expansion: Expansion) -> dict[str, float]:
    """Return a start for each of the model's noise levels."""
    starts = model.input_levels
    for j, channel in enumerate(model.outputs.channels):
        squares, left = expansion.excess(j)
        pooled = pooled_level(channel) if channel.level else 1.0
        if channel.level:
            starts[channel.level] = pooled or np.sqrt(max(left, 0.15 * squares))
        if channel.scatter:
            stated = float(np.mean(expansion.stated[j])) * (pooled or 0.0) ** 2
            starts[channel.scatter] = np.sqrt(max(left - stated, 0.1 * squares))
        if isinstance(channel.nu, str):
            starts[channel.nu] = 5.0
    return starts | problem.constraints.start


def first_coordinates(
    problem: Problem, posterior: Posterior, expansion: Expansion, theta: Array
) -> Array:
    model = posterior.model
    levels = level_starts(problem, model, expansion)
    population = population_of_measurements(model)
    logs = np.log([levels[name] for name in model.levels])
    return np.asarray(np.concatenate([theta, logs, population]).clip(*posterior.box))


def with_parts(model: Model, parts: int, flat: bool) -> Model:
    """Resize a learned population. A mixture keeps its priors: without them it degenerates."""
    if not model.population.size:
        return model
    population = replace(model.population, parts=parts, has_prior=parts > 1 or not flat)
    return replace(model, population=population)
