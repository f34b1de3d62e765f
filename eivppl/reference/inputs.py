"""The true inputs, and their measurements."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from eivppl.model.noise.channel import Channel
from eivppl.reference import noise
from eivppl.reference.measurements import compact
from eivppl.reference.sds import Sds, Variables
from eivppl.reference.tracing import Tensor
from eivppl.reference.workspace import Workspace


def add_inputs(
    space: Workspace, z: Sequence[Tensor], levels: Variables
) -> tuple[dict[str, Tensor], list[Tensor]]:
    """Observe the noisy inputs. Return their true values, and their errors in sds."""
    true, errors = dict[str, Tensor](), []
    for i, name in enumerate(space.problem.noisy_inputs):
        channel = _in_units_of_z(space, i)
        offset, working = (_on_scale if name in space.choices.scale else _linear)(space, i, z[i])
        value = pt.exp(working) if space.channels[name].logarithmic else working
        true[name] = pm.Deterministic(space.name(f"{name}_true"), value)
        sds = Sds(space, levels, true)
        sd = sds.noise(channel)
        noise.observe(sds, channel, offset, sd)
        if channel.side is not None and channel.side.any():
            # A density of z holds dx*/dz, and the probability of a limit does not.
            unit = np.broadcast_to(space.model.curve.scales[i], len(channel.side))
            jacobian = pt.log(space.hold(unit[channel.side != 0])).sum()
            pm.Potential(space.name(f"{channel.name}_limit_units"), jacobian)
        errors.append((space.hold(channel.observed) - offset) / sd)
    return true, errors


def _linear(space: Workspace, i: int, z: Tensor) -> tuple[Tensor, Tensor]:
    """Return (x* − x) / sx and x*, which is a logarithm if the errors are relative."""
    origin, step = space.axis(i)
    return z, space.hold(origin) + space.hold(step) * z


def _on_scale(space: Workspace, i: int, z: Tensor) -> tuple[Tensor, Tensor]:
    """Return the same where z is linear in log(x* − centre), or in asinh((x* − centre) / knee)."""
    name, curve, hold = space.problem.noisy_inputs[i], space.model.curve, space.hold
    (centre, knee), readings = space.choices.scale[name], curve.centres[curve.noisy[i]]
    scaled = _linear(space, i, z)[1]
    gap = hold(knee) * pt.sinh(scaled) if knee else pt.exp(scaled)
    exact = np.broadcast_to(curve.scales[i] == 0, readings.shape)
    unit = np.where(exact, 1.0, curve.scales[i])
    offset = (gap - hold(readings - centre)) / hold(unit)
    # The measurement's density is per sx and the population's is per unit of the scale. Where x
    # is exact, the scale's own slope turns that into a density of x.
    slopes = space.axis(i)[1] / unit
    slopes[exact] = 1 / np.hypot(knee, space.channels[name].observed[exact] - centre)
    pm.Potential(space.name(f"{name}_scale_units"), hold(np.log(slopes).sum()))
    return pt.switch(hold(exact), z, offset) if exact.any() else offset, hold(centre) + gap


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
