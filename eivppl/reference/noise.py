"""Measurements as PyMC's observed variables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from eivppl.model.laws.base import Law
from eivppl.model.noise.channel import Channel
from eivppl.numerics.arrays import Array
from eivppl.reference.measurements import Measurements
from eivppl.reference.tracing import Tensor
from eivppl.reference.workspace import Workspace, pytensor_turn

type Variables = Mapping[str, Tensor]


def _counterpart(law: Law, location: Tensor, scale: Tensor) -> Tensor:
    # PyTensor would otherwise round a law's plain numbers to single precision.
    with pytensor.config.change_flags(cast_policy="numpy+floatX"):
        return law.pymc(pm, location, scale)


@pytensor_turn(cxx="")
def standard_log_density(law: Law, errors: Array) -> Array:
    """Return a law's `logpdf` by way of its counterpart, at a location and scale of no note."""
    location, scale = pt.constant(np.full(errors.shape, 0.7)), pt.constant(np.float64(1.9))
    density = pm.logp(_counterpart(law, location, scale), location + scale * errors) + pt.log(scale)
    return np.asarray(density.eval(mode=pytensor.compile.Mode("py", None)))


def noise_sd(space: Workspace, channel: Channel, levels: Variables) -> Tensor:
    sd = space.hold(channel.sd)
    return sd * levels[channel.level] if channel.level else sd


def _widened(sd: Tensor, channel: Channel, levels: Variables) -> Tensor:
    return pt.sqrt(sd**2 + levels[channel.scatter] ** 2) if channel.scatter else sd


def add_outputs(
    space: Workspace, f: Sequence[Tensor], errors: Sequence[Tensor], levels: Variables
) -> None:
    """Observe the outputs about f, given the inputs' errors (x − x*) in standard deviations."""
    noise, channels = space.model.outputs, space.outputs
    sds = [noise_sd(space, channel, levels) for channel in channels]
    if not noise.with_inputs:
        for channel, location, sd in zip(channels, f, sds, strict=True):
            observe(space, channel, location, sd, levels)
        return
    rho = [[space.hold(value) for value in row] for row in noise.with_inputs]
    means = [f[j] + sds[j] * _dot(rho[j], errors) for j in range(len(f))]
    covariance: dict[tuple[int, int], Tensor] = {}
    for j, channel in enumerate(channels):
        own = sds[j] * pt.sqrt(1 - _dot(rho[j], rho[j]))
        covariance[j, j] = _widened(own, channel, levels) ** 2
        for k, stated in enumerate(noise.with_outputs[j]):
            left = space.hold(stated) - _dot(rho[j], rho[k])
            covariance[j, k] = left * sds[j] * sds[k]
    _observe_jointly(space, means, covariance, levels)


def _dot(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    return sum((a * b for a, b in zip(first, second, strict=True)), np.float64(0))


def _observe_jointly(
    space: Workspace,
    means: list[Tensor],
    covariance: dict[tuple[int, int], Tensor],
    levels: Variables,
) -> None:
    """Observe each output given those before it that the row has.

    For several that is pm.MvNormal's density, whose gradient takes some thirty times as long.
    """
    channels = space.outputs
    for k, channel in enumerate(channels):
        observe(space, replace(channel, scatter=None), means[k], pt.sqrt(covariance[k, k]), levels)
        residual, weight = space.hold(channel.observed) - means[k], 1 / covariance[k, k]
        if channel.present is not None:
            present = space.hold(channel.present)
            residual, weight = pt.switch(present, residual, 0.0), weight * present
        for j in range(k + 1, len(channels)):
            gain = covariance[j, k] * weight
            means[j] = means[j] + gain * residual
            for i in range(k + 1, j + 1):
                covariance[j, i] = covariance[j, i] - gain * covariance[i, k]


def observe(
    space: Workspace, channel: Channel, location: Tensor, sd: Tensor, levels: Variables
) -> None:
    """Add one variable's measurements about their true values, leaving out the missing ones."""
    present = np.ones(space.model.rows, dtype=bool) if channel.present is None else channel.present
    label = f"log_{channel.name}" if channel.logarithmic else channel.name
    for suffix, side in (("", 0), ("_upper_limit", -1), ("_lower_limit", 1)):
        if (chosen := present & (channel.side == side)).any():
            rows = np.flatnonzero(chosen)
            index = None if chosen.all() else space.hold(rows, "int64")
            mean, spread = (t if index is None or not t.ndim else t[index] for t in (location, sd))
            law, observed = _measured(space, channel.take(rows), mean, spread, levels, side)
            pm.modelcontext(None).register_rv(law, space.name(label + suffix), observed=observed)


def _measured(
    space: Workspace, channel: Channel, true: Tensor, sd: Tensor, levels: Variables, side: int
) -> tuple[Tensor, Tensor]:
    """Return the distribution of rows that are all limits on one `side`, or none, and its data."""
    observed = space.hold(channel.observed, "int64" if channel.family.discrete else "float64")
    sd = _widened(sd, channel, levels)
    if channel.upper_sd is not None:
        upper = _widened(space.hold(channel.upper_sd), channel, levels)
        return pm.CustomDist.dist(true, sd, upper, logp=partial(_split_normal, side=side)), observed
    family = channel.scattered_family.bind(
        trials=space.hold(channel.replicates, "int64") if np.ndim(channel.replicates) else None,
        scatter=levels.get(channel.scatter or ""),
        **{shape: levels[level] for shape, level in channel.shapes.items()},
    )
    law = _counterpart(family, true, sd)
    if side:
        law = pm.Censored.dist(law, *((observed, None) if side < 0 else (None, observed)))
    return law, observed


def _split_normal(value: Tensor, true: Tensor, lower: Tensor, upper: Tensor, side: int) -> Tensor:
    """Two halves of normal laws, which PyMC lacks. A `side` asks for that tail's probability."""
    below = value < true
    sd = pt.switch(below, upper, lower)
    half, weight = pm.Normal.dist(0.0, sd), pt.log(2 * sd / (lower + upper))
    if not side:
        return weight + pm.logp(half, value - true)
    outer = weight + pm.logcdf(half, -pt.abs(value - true))
    return pt.switch(below if side < 0 else ~below, outer, pt.log1mexp(outer))


def add_remainder(space: Workspace, channel: Channel, levels: Variables) -> None:
    """Add what turns the density of each unit's mean into that of its measurements as they stand.

    That is the spread of replicates and the Jacobian of a logarithm. The ratio of the two
    densities does not depend on the true value, so it is taken where that equals the mean. A
    limit has a probability and a set point is no measurement, so neither has a density to turn.
    """
    replicated, raw = np.ndim(channel.replicates) > 0, space.measurements[channel.name]
    measured = (raw.side == 0) & (not space.problem.readings[channel.name].berkson)
    if not (replicated or channel.logarithmic) or not measured.any():
        return
    hold, unit = space.hold, raw.unit[measured]
    if channel.family.discrete:
        pm.Potential(space.name(f"{channel.name}_remainder"), _given_totals(space, channel, raw))
        return
    sd = mean_sd = np.float64(1)  # With single measurements, any sd cancels.
    if replicated:
        level = levels[channel.level] if channel.level else np.float64(1)
        sd = level * hold(raw.sd[measured])
        mean_sd = level * hold(np.broadcast_to(channel.sd, space.model.rows)[np.unique(unit)])
    kind = pm.LogNormal if channel.logarithmic else pm.Normal
    each = pm.logp(kind.dist(hold(channel.observed[unit]), sd), hold(raw.values[measured]))
    means = pm.logp(pm.Normal.dist(0.0, mean_sd), np.zeros(len(np.unique(unit))))
    pm.Potential(space.name(f"{channel.name}_remainder"), each.sum() - means.sum())


def _given_totals(space: Workspace, channel: Channel, raw: Measurements) -> Tensor:
    """Return the log probability of replicated responses given their totals, at any true value."""
    units = np.unique(raw.unit)
    each, totals, counts = (
        space.hold(values, "int64")
        for values in (raw.values, channel.observed[units], channel.replicates[units])
    )

    def log_probability(values: Tensor, trials: Tensor) -> Tensor:
        law = _counterpart(channel.family.bind(trials=trials), np.float64(0), None)
        return pm.logp(law, values).sum()

    return log_probability(each, None) - log_probability(totals, counts)
