"""How the sampler moves each row's z. Nothing here changes the posterior.

Given the true inputs, the residuals fix the intrinsic scatter far more closely than the data do,
so a sampler that moved z itself would creep along the scatter. It moves z's departure from its
conditional mean instead, in conditional sds, and both of those follow the scatter.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from eivppl.inference.mode import Mode
from eivppl.model.noise.channel import Channel
from eivppl.numerics.arrays import Array
from eivppl.reference.sds import Variables
from eivppl.reference.tracing import Tensor
from eivppl.reference.workspace import Workspace

# With a scatter of this many times its spread, an output says nothing about the true inputs.
SWAMPING = 1e3


def add_offsets(space: Workspace, mode: Mode, levels: Variables) -> list[Tensor]:
    """Add each noisy input's z. For a line with normal errors its steps ignore the scatter."""
    if not mode.model.inputs:
        return []
    means, sds = _moments(mode, mode.coordinates)
    scattered = [channel for channel in mode.model.outputs.channels if channel.scatter]
    if not scattered:
        return [*map(space.unknown, space.stored.offsets, means, sds)]
    # Each of these is indexed [output, input, row].
    means_without, sds_without = np.swapaxes([_without(mode, c) for c in scattered], 0, 1)
    shares = np.clip(1 - (sds / sds_without) ** 2, 0, 1)
    pulls = (means - means_without) * (1 - shares)
    shares /= np.maximum(shares.sum(axis=0), 1)
    changes = [_change_in_weight(space, mode, channel, levels) for channel in scattered]
    offsets, hold = [], space.hold
    for i, name in enumerate(space.stored.offsets):
        precision = 1 + sum(hold(s) * c for s, c in zip(shares[:, i], changes, strict=True))
        shift = sum(hold(p) * c for p, c in zip(pulls[:, i], changes, strict=True)) / precision
        steps = hold(sds[i]) * space.steps(name, means[i].shape) / pt.sqrt(precision)
        pm.Potential(space.name(f"{name}_jacobian"), -pt.log(precision).sum() / 2)
        offsets.append(pm.Deterministic(name, hold(means[i]) + shift + steps))
    return offsets


def _change_in_weight(space: Workspace, mode: Mode, channel: Channel, levels: Variables) -> Tensor:
    """Return each row's relative change in 1 / variance, as the scatter leaves its mode."""
    assert channel.scatter is not None
    values = mode.model.layout.natural(mode.coordinates)
    sd = (
        np.sqrt(channel.rough_location()[1])
        if channel.family.discrete
        else channel.noise_sd(values)
    )
    rest = channel.widened(sd, values | {channel.scatter: 0.0}) ** 2
    at_mode = space.hold(rest + values[channel.scatter] ** 2)
    return at_mode / (space.hold(rest) + levels[channel.scatter] ** 2) - 1


def _without(mode: Mode, channel: Channel) -> Array:
    """Return the moments of z as they would be without one output."""
    coordinates = mode.coordinates.copy()
    coordinates[mode.model.layout.index[channel.scatter or ""]] = np.log(SWAMPING * channel.spread)
    return _moments(mode, coordinates)


@np.errstate(all="ignore")
def _moments(mode: Mode, coordinates: Array) -> Array:
    """Return the conditional mean and sd of each z, (2, noisy inputs, rows)."""
    mean, sd = mode.likelihood().moments(coordinates)
    return np.array([np.nan_to_num(mean), np.where(sd > 0, sd, 1.0)])
