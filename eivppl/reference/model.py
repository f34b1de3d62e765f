"""A problem's posterior as a PyMC model."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from eivppl.errors import InputError
from eivppl.inference.estimator import posterior_mode
from eivppl.inference.mode import Mode
from eivppl.model.noise.channel import Channel
from eivppl.model.problem import Problem
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array
from eivppl.reference import noise
from eivppl.reference.curves import curve_tensors
from eivppl.reference.measurements import compact
from eivppl.reference.parameters import add_parameters
from eivppl.reference.population import (
    add_population_density,
    add_population_parameters,
    population_coordinates,
)
from eivppl.reference.tracing import Tensor
from eivppl.reference.workspace import Stored, Workspace, pytensor_turn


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
    mode = posterior_mode(problem)
    return build_model(Workspace(problem, mode.model), mode)


def coordinates_of(model: Model, draws: Mapping[str, Array]) -> Array:
    """Turn draws of the variables, each (chain, draw, flattened), into (chain, draw, size)."""
    stored = Stored.of(model).quantities
    columns = [draws[stored[name]] for name in model.layout.parameters]
    columns += [np.log(draws[stored[name]]) for name in model.layout.levels]
    if model.population.size:
        columns.append(population_coordinates(model, draws))
    return np.concatenate(columns, axis=-1)


# Folding a few constants is not worth the seconds that PyTensor would spend in a C++ compiler.
@pytensor_turn(cxx="")
def build_model(space: Workspace, mode: Mode) -> pm.Model:
    """State the resolved posterior, with its numbers held as `space` says."""
    model, curve = mode.model, mode.model.curve
    # The transforms keep every value in its support, so checks would only cost time.
    with pm.Model(model=None, check_bounds=False) as built:
        variables = add_parameters(space, mode)
        learned = add_population_parameters(space, mode) if model.population.size else None
        z, errors = _add_offsets(space, mode, variables)
        if model.population.inputs:
            add_population_density(space, learned, z)
        x = [_true_input(space, name, z) for name in curve.curve.inputs]
        theta = variables | {name: space.hold(value) for name, value in curve.fixed.items()}
        values = curve_tensors(curve.curve, x, [theta[name] for name in curve.curve.parameters])
        f = []
        for channel, value in zip(space.outputs, values, strict=True):
            named = pm.Deterministic(space.name(f"{channel.name}_curve"), value)
            f.append(pt.log(named) if channel.logarithmic else named)
        noise.add_outputs(space, f, errors, variables)
        for channel in model.channels:
            noise.add_remainder(space, space.channels[channel.name], variables)
    return built


def _true_input(space: Workspace, name: str, z: list[Tensor]) -> Tensor:
    curve, channel, noisy = space.model.curve, space.channels[name], space.problem.noisy_inputs
    if name not in noisy:
        return space.hold(np.exp(channel.observed) if channel.logarithmic else channel.observed)
    i = noisy.index(name)
    working = space.hold(curve.centres[curve.noisy[i]]) + space.hold(curve.scales[i]) * z[i]
    true = pt.exp(working) if channel.logarithmic else working
    return pm.Deterministic(space.name(f"{name}_true"), true)


def _add_offsets(
    space: Workspace, mode: Mode, levels: noise.Variables
) -> tuple[list[Tensor], list[Tensor]]:
    """Add each noisy input's z. Return them, and the inputs' errors in standard deviations."""
    offsets, errors = [], []
    for i, (mean, spread) in enumerate(zip(*_conditional_moments(mode), strict=True)):
        z, channel = space.unknown(space.stored.offsets[i], mean, spread), _in_units_of_z(space, i)
        sd = noise.noise_sd(space, channel, levels)
        noise.observe(space, channel, z, sd, levels)
        if channel.side is not None and channel.side.any():
            # A density of z holds dx*/dz, and the probability of a limit does not.
            unit = np.broadcast_to(mode.model.curve.scales[i], len(channel.side))
            jacobian = pt.log(space.hold(unit[channel.side != 0])).sum()
            pm.Potential(space.name(f"{channel.name}_limit_units"), jacobian)
        offsets.append(z)
        errors.append((space.hold(channel.observed) - z) / sd)
    return offsets, errors


def _in_units_of_z(space: Workspace, i: int) -> Channel:
    """Return a noisy input's measurements, whatever origin and unit the engines chose for z."""
    curve, channel = space.model.curve, space.channels[space.problem.noisy_inputs[i]]
    unit = np.where(curve.scales[i] > 0, curve.scales[i], 1.0)
    return replace(
        channel,
        name=f"{channel.name}_standardised",
        logarithmic=False,
        observed=(channel.observed - curve.centres[curve.noisy[i]]) / unit,
        # The z of an exact value moves nothing, and integrates to 1.
        sd=compact(np.where(channel.sd > 0, channel.sd / unit, 1.0)),
        upper_sd=None if channel.upper_sd is None else compact(channel.upper_sd / unit),
    )


@np.errstate(all="ignore")
def _conditional_moments(mode: Mode) -> Array:
    """Return where each z starts and how widely, (2, noisy inputs, rows). No density uses it."""
    mean, sd = mode.likelihood().moments(mode.coordinates)
    return np.array([np.nan_to_num(mean), np.where(sd > 0, sd, 1.0)])
