"""An `Sd` as least squares needs it: a fixed sd for each row, times at most one unknown level."""

from dataclasses import replace

import numpy as np

from eivppl.errors import FitError
from eivppl.model.noise.channel import Channel, Levels
from eivppl.model.problem import Problem
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array, Mask


def true_values(model: Model, theta: Array, z: Array | None) -> dict[str, Array]:
    """Return each variable at θ (1, parameters) and z (inputs, rows), or at the measured inputs."""
    z = np.zeros((len(model.inputs), model.rows)) if z is None else z
    inputs = zip(model.inputs, z, strict=True)
    outputs = zip(model.outputs.channels, model.curve.value(z, theta[0]), strict=True)
    return {channel.name: channel.true_value(location) for channel, location in (*inputs, *outputs)}


def with_held_sds(model: Model, true: Levels | None = None) -> Model:
    """Return the model with each `Sd` held at these true values, or else at the readings."""
    outputs = tuple(_held(channel, true) for channel in model.outputs.channels)
    inputs = tuple(_held(channel, true) for channel in model.inputs)
    return replace(model, inputs=inputs, outputs=replace(model.outputs, channels=outputs))


def _held(channel: Channel, true: Levels | None) -> Channel:
    if channel.formula is None:
        return channel
    unit = dict.fromkeys(channel.formula.coefficients, 1.0)
    shape = channel.formula(unit, true)
    # A fit that is not yet settled may pass through values at which there is no sd.
    shape = np.where(np.isfinite(shape), shape, channel.formula(unit))
    return replace(
        channel,
        formula=None,
        level=next(iter(unit), None),
        sd=channel.sd * shape,
        within=channel.within / shape**2,
    )


def check_positive(problem: Problem, model: Model, true: Levels) -> None:
    """Fail if an `Sd` gives no weight at the true values that a fit ends with."""
    for channel in model.channels:
        if channel.formula is not None:
            bad: Mask = np.isnan(channel.formula(channel.formula.starts, true))
            bad = bad if channel.present is None else bad & channel.present
            if bad.any():
                where = problem.sources.table.row_labels(model.labels[bad])
                raise FitError(
                    f"the Sd of {channel.name} is not positive at the fitted value of {where}; "
                    "write abs(...), or add a floor to it"
                )
