"""A problem's posterior as a PyMC model."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from eivppl.errors import InputError
from eivppl.methods.reference import noise
from eivppl.methods.reference.curves import curve_tensors
from eivppl.methods.reference.parameters import add_parameters
from eivppl.methods.reference.population import (
    add_population_density,
    add_population_parameters,
    population_coordinates,
)
from eivppl.methods.reference.tracing import Tensor
from eivppl.methods.reference.workspace import Workspace, variable_name
from eivppl.model.density import Model
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array
from eivppl.resolve import Resolved, resolve


def pymc_model(problem: Problem) -> pm.Model:
    """Return the problem's posterior as a plain PyMC model, to sample or to extend.

    It has the priors, mixture size and scatter that every other method uses, and starts at
    their mode. The curve's parameters and the noise levels go by their own names. For a noisy
    input x and an output y there are also:

    - `x_true`, the true inputs in the data's units, and `x_offset`, which is (x* − x) / sx;
    - `y_curve`, the curve at the true inputs, and `y`, the observed variable;
    - `population_location`, `population_shape` and `population_weights`, if it is learned.

    Examples
    --------
    >>> with pymc_model(problem) as model:  # doctest: +SKIP
    ...     pm.Normal("earlier_result", model["b"], 0.2, observed=3.1)
    >>> NUTS(model=model).fit(problem)  # doctest: +SKIP
    """
    if not isinstance(problem, Problem):
        raise InputError(f"pymc_model takes a Problem, not a {type(problem).__name__}")
    resolved = resolve(problem)
    return build_model(Workspace(resolved.model), resolved)


def offset_names(model: Model) -> list[str]:
    return [variable_name(model, f"{channel.name}_offset") for channel in model.inputs]


def coordinates_of(model: Model, draws: Mapping[str, Array]) -> Array:
    """Turn draws of the variables, each (chain, draw, flattened), into (chain, draw, size)."""
    columns = [draws[name] for name in model.curve.parameters]
    columns += [np.log(draws[name]) for name in model.levels]
    if model.population.size:
        columns.append(population_coordinates(model, draws))
    return np.concatenate(columns, axis=-1)


# Folding a few constants is not worth the seconds that PyTensor would spend in a C++ compiler.
@pytensor.config.change_flags(cxx="")  # type: ignore[untyped-decorator]
def build_model(space: Workspace, resolved: Resolved) -> pm.Model:
    """State the resolved posterior, with its numbers held as `space` says."""
    model, curve = resolved.model, resolved.model.curve
    # The transforms keep every value in its support, so checks would only cost time.
    with pm.Model(model=None, check_bounds=False) as built:
        variables = add_parameters(space, resolved)
        population = add_population_parameters(space, resolved) if model.population.inputs else None
        z, errors = _add_offsets(space, resolved, variables)
        if population:
            add_population_density(space, population, z)
        x = [space.hold(centres) for centres in curve.centres]
        for i, index in enumerate(curve.noisy):
            working = x[index] + space.hold(curve.scales[i]) * z[i]
            x[index] = pm.Deterministic(
                space.name(f"{model.inputs[i].name}_true"),
                pt.exp(working) if curve.log_inputs[i] else working,
            )
        theta = variables | {name: space.hold(value) for name, value in curve.fixed.items()}
        values = curve_tensors(curve.curve, x, [theta[name] for name in curve.curve.parameters])
        f = []
        for channel, value in zip(model.outputs.channels, values, strict=True):
            named = pm.Deterministic(space.name(f"{channel.name}_curve"), value)
            f.append(pt.log(named) if channel.logarithmic else named)
        noise.add_outputs(space, f, errors, variables)
        for channel in model.channels:
            noise.add_remainder(space, channel, variables)
    return built


def _add_offsets(
    space: Workspace, resolved: Resolved, levels: noise.Variables
) -> tuple[list[Tensor], list[Tensor]]:
    """Add each noisy input's z. Return them, and the inputs' errors in standard deviations."""
    model = resolved.model
    offsets, errors = [], []
    moments = _conditional_moments(resolved)
    for channel, name, mean, spread in zip(
        model.inputs, offset_names(model), *moments, strict=True
    ):
        z = space.unknown(name, mean, spread)
        is_unit = channel.level is None and channel.upper_sd is None
        sd = (
            pt.constant(1.0, dtype="float64") if is_unit else noise.noise_sd(space, channel, levels)
        )
        in_z = replace(channel, name=f"{channel.name}_standardised", logarithmic=False)
        noise.observe(space, in_z, z, sd, levels)
        offsets.append(z)
        errors.append(-z / sd)
    return offsets, errors


@np.errstate(all="ignore")
def _conditional_moments(resolved: Resolved) -> Array:
    """Return where each z starts and how widely, (2, noisy inputs, rows). No density uses it."""
    mean, sd = resolved.likelihood().moments(resolved.mode)
    return np.array([np.nan_to_num(mean), np.where(sd > 0, sd, 1.0)])
