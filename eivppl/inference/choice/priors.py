"""Default priors, scaled from the data."""

from collections.abc import Mapping

import numpy as np

from eivppl.errors import FitError
from eivppl.inference.start.expansion import Expansion
from eivppl.inference.start.search import stated_priors
from eivppl.model.noise.formula import SdFormula
from eivppl.model.parameters.priors import GammaPrecision, HalfNormal, LogNormal, Normal, Prior
from eivppl.model.problem import Problem
from eivppl.model.rows import level_name, scatter_name

# One prior sd of a parameter moves the curve by this many sds of y.
THETA_PRIOR_WIDTH = 10.0
# In standard errors.
VALLEY_LENGTH = 6.0
EXTREME = 1e140
# A flexible curve's unknown sy is expected at this share of the least-squares residuals.
LIKELY_NOISE = 0.2
SPARE_ROWS = 3
# Noise that grows does so about in proportion, and wild rows are a few in a hundred at most.
GROWTH_POWER, WILD_ODDS = LogNormal(0.0, 0.4), HalfNormal(0.03)
# In the logarithm of an sd.
COEFFICIENT_WIDTH = 5.0


def choose_priors(problem: Problem, expansion: Expansion) -> dict[str, Prior]:
    """Return a prior for θ and for every noise level that the problem could come to have."""
    model = problem.model
    # Even among flat priors a shape such as ν keeps its own, since the likelihood levels off in it.
    stated = {name: prior for c in model.channels for name, prior in c.shape_priors.items()}
    stated |= {model.names[i]: prior for i, prior in stated_priors(problem).items()}
    stated |= problem.constraints.priors
    count = len(model.outputs.channels)
    for name in problem.curve.outputs:
        stated[level_name("growth_power", name, count)] = GROWTH_POWER
        stated[level_name("wild_odds", name, count)] = WILD_ODDS
    wide: dict[str, Prior] = {}
    scatters = {output: scatter_name(output, count) for output in problem.scatter}
    for channel in model.outputs.channels:
        names = channel.level, scatters.get(channel.name), level_name("growth", channel.name, count)
        prior = HalfNormal(2 * max(channel.spread, channel.pooled_level or 0.0))
        wide |= {name: prior for name in names if name}
    if problem.constraints.flat:
        # A scatter that was not asked for may well be zero, where a flat prior on its log diverges.
        unasked = [name for output, name in scatters.items() if not problem.scatter[output]]
        return {name: wide[name] for name in unasked} | stated
    priors = _theta_priors(expansion) if set(model.layout.parameters) - set(stated) else {}
    priors |= wide
    for channel in expansion.model.channels:
        priors |= _coefficient_priors(channel.formula) if channel.formula else {}
    if model.policy.interpolates:
        priors |= _priors_above_zero(problem, expansion)
    for name in problem.noisy_inputs:
        channel = problem.channels[name]
        if channel.level:
            spread = max(float(channel.observed.std()), channel.pooled_level or 0.0)
            priors[channel.level] = HalfNormal(2 * spread or 1.0)
    return priors | stated


def weight_priors(smoothness: Mapping[str, float]) -> dict[str, Prior]:
    return {name: Normal(0.0, sd) for name, sd in smoothness.items()}


def _coefficient_priors(formula: SdFormula) -> dict[str, Prior]:
    """Let an exponent change the sd by far more than the data could, and a factor follow it."""
    units, starts = formula.units, formula.starts
    slopes = dict(zip(formula.coefficients, formula.elasticities(starts).mean(axis=1), strict=True))
    width = COEFFICIENT_WIDTH * (1 + sum(abs(slopes[n]) * units[n] for n in slopes.keys() & units))
    return {
        name: Normal(starts[name], COEFFICIENT_WIDTH * units[name])
        if name in units
        else LogNormal(np.log(starts[name]), width)
        for name in formula.coefficients
    }


def _theta_priors(expansion: Expansion) -> dict[str, Prior]:
    """Cover how far each parameter could plausibly go, along a curved valley too."""
    theta, reach, valley = expansion.theta, expansion.reach(), expansion.valley({})
    if valley.curved:
        steps = VALLEY_LENGTH * valley.error_steps
        bent = np.abs(valley.bent(theta, np.concatenate([steps, -steps])))
        reach = np.fmax(reach, bent.max(axis=0, where=np.isfinite(bent), initial=0.0))
    priors: dict[str, Prior] = {}
    for name, value, extent in zip(expansion.model.layout.parameters, theta, reach, strict=True):
        if not 1 / EXTREME < max(abs(value), extent) < EXTREME:
            raise FitError(
                f"{name} is too large or too small for floating point. If the curve is exponential "
                "in an input far from zero, such as a date, subtract an origin: "
                "exp(-b*(x - 2000)). Otherwise the search for start values failed; give start=."
            )
        priors[name] = Normal(float(value), THETA_PRIOR_WIDTH * float(extent))
    return priors


def _priors_above_zero(problem: Problem, expansion: Expansion) -> dict[str, Prior]:
    """Keep an unknown sy from zero, where the density of a flexible curve has no bound.

    The curve gets there by passing through every row, or by turning at the height of a few.
    """
    interpolates = problem.observations <= len(expansion.theta) + SPARE_ROWS
    priors: dict[str, Prior] = {}
    for j, channel in enumerate(problem.model.outputs.channels):
        if channel.level and not channel.pooled_level and (interpolates or problem.noisy_inputs):
            least = 0.5 * channel.spread if interpolates else 0.0
            residual = max(float(np.sqrt(expansion.excess(j)[0])), least)
            priors[channel.level] = GammaPrecision(LIKELY_NOISE * residual, 1.0)
    return priors
