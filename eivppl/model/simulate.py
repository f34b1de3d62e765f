"""Drawing measurements from a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array


@np.errstate(all="ignore")
def measure(
    model: Model, values: Mapping[str, float], berkson: Sequence[bool], rng: np.random.Generator
) -> dict[str, Array]:
    """Measure every variable, taking the curve's centres as the true inputs.

    For the noisy inputs marked in `berkson` the centres are set points instead. A replicated
    variable comes back as the mean of its replicates, and limits are not applied.
    """
    curve = replace(model.curve, warps=())
    columns = dict(zip(curve.curve.inputs, curve.centres, strict=True))
    offsets, errors, inputs = [], [], []
    for i, channel in enumerate(model.inputs):
        centre = columns[channel.name]
        inputs.append(replace(channel, origin=centre, warp=None))
        error = inputs[i].law(values).simulate(np.zeros(model.rows), rng)
        measured = centre if berkson[i] else centre + curve.scales[i] * error
        columns[channel.name] = channel.from_working(measured)
        # Either way the true input lies −error from the recorded one.
        offsets.append(-error if berkson[i] else np.zeros(model.rows))
        errors.append(-error)
    f = curve.value(offsets, [np.asarray(float(values[name])) for name in curve.parameters])
    undefined = ~np.isfinite(f)
    outputs = model.outputs.at(values, inputs, offsets)
    drawn = outputs.simulate(np.where(undefined, 0, f), errors, rng)
    for j, channel in enumerate(model.outputs.channels):
        missing = undefined[j] if channel.present is None else undefined[j] | ~channel.present
        columns[channel.name] = np.where(missing, np.nan, channel.per_measurement(drawn[j]))
    return columns


def simulate(model: Model, coordinates: Array, rng: np.random.Generator) -> dict[str, Array]:
    """Draw true inputs from the population, then measure them.

    An input without a population lies around its recorded value, which is what a flat
    population and a set point both mean.
    """
    curve, population = model.curve, model.population
    centres = list(curve.centres)
    if population.inputs:
        drawn = population.simulate(coordinates[model.layout.population], model.rows, rng)
        for i, true in zip(population.inputs, drawn, strict=True):
            centres[curve.noisy[i]] = true
    berkson = [i not in population.inputs for i in range(len(model.inputs))]
    redrawn = replace(model, curve=replace(curve, centres=tuple(centres)))
    return measure(redrawn, model.layout.natural(coordinates), berkson, rng)
