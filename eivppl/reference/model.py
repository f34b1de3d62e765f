"""A problem's posterior as a PyMC model."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from eivppl.errors import InputError
from eivppl.inference.estimator import posterior_mode
from eivppl.inference.mode import Mode
from eivppl.model.problem import Problem
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array
from eivppl.reference import noise
from eivppl.reference.curves import curve_tensors
from eivppl.reference.inputs import add_inputs
from eivppl.reference.offsets import add_offsets
from eivppl.reference.parameters import add_parameters, coordinate
from eivppl.reference.population import (
    add_population_density,
    add_population_parameters,
    population_coordinates,
)
from eivppl.reference.sds import Sds
from eivppl.reference.workspace import Stored, Workspace, pytensor_turn


def pymc_model(problem: Problem) -> pm.Model:
    """Return the problem's posterior as a plain PyMC model, to sample or to extend.

    It has the priors and the choices about noise and population that every other method uses,
    and starts at their mode. The curve's parameters and the noise levels go by their own names.
    For a noisy input x and an output y there are also:

    - `x_true`, the true inputs in the data's units, and `x_offset`, which is (x* − x) / sx,
      or the same on the population's scale if that is log-like;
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
    columns = [coordinate(model.layout, name, draws[stored[name]]) for name in model.names]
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
        z = add_offsets(space, mode, variables)
        true, errors = add_inputs(space, z, variables)
        if model.population.inputs:
            add_population_density(space, learned, z)
        x = [true[n] if n in true else space.hold(space.column(n)) for n in curve.curve.inputs]
        theta = variables | {name: space.hold(value) for name, value in curve.fixed.items()}
        values = curve_tensors(curve.curve, x, [theta[name] for name in curve.curve.parameters])
        f = []
        for channel, value in zip(space.outputs, values, strict=True):
            named = true[channel.name] = pm.Deterministic(
                space.name(f"{channel.name}_curve"), value
            )
            f.append(pt.log(named) if channel.logarithmic else named)
        sds = Sds(space, variables, true)
        noise.add_outputs(sds, f, errors)
        for channel in model.channels:
            noise.add_remainder(sds, space.channels[channel.name])
    return built
