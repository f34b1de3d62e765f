"""Measurements as PyMC's observed variables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from eivppl.model.noise.channel import Channel
from eivppl.numerics.arrays import Array, Values
from eivppl.reference.measurements import Measurements
from eivppl.reference.tracing import Tensor
from eivppl.reference.workspace import Workspace

type Variables = Mapping[str, Tensor]


class Rows:
    """A selection of rows, which picks from numbers and from tensors."""

    def __init__(self, space: Workspace, chosen: Array) -> None:
        self.space, self.chosen = space, chosen
        self.index = None if chosen.all() else space.hold(np.flatnonzero(chosen), "int64")

    def numbers(self, values: Values) -> Tensor:
        return self.space.hold(values[self.chosen] if np.ndim(values) else values)

    def observed(self, values: Values, dtype: str = "float64") -> Tensor:
        return self.space.hold(np.broadcast_to(values, self.chosen.shape)[self.chosen], dtype)

    def of(self, tensor: Tensor) -> Tensor:
        return tensor if self.index is None or not tensor.ndim else tensor[self.index]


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
    sds = [None if c.family.discrete else noise_sd(space, c, levels) for c in channels]
    if not noise.with_inputs:
        for channel, location, sd in zip(channels, f, sds, strict=True):
            observe(space, channel, location, sd, levels)
        return
    rho = [[space.hold(value) for value in row] for row in noise.with_inputs]
    means = [f[j] + sds[j] * _dot(rho[j], errors) for j in range(len(f))]
    if len(f) == 1:
        sd = sds[0] * pt.sqrt(1 - _dot(rho[0], rho[0]))
        observe(space, channels[0], means[0], sd, levels)
        return
    covariance: dict[tuple[int, int], Tensor] = {}
    for j, channel in enumerate(channels):
        own = sds[j] * pt.sqrt(1 - _dot(rho[j], rho[j]))
        covariance[j, j] = _widened(own, channel, levels) ** 2
        for k, stated in enumerate(noise.with_outputs[j]):
            left = space.hold(stated) - _dot(rho[j], rho[k])
            covariance[j, k] = left * sds[j] * sds[k]
    _observe_jointly(space, means, covariance)


def _dot(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    return sum((a * b for a, b in zip(first, second, strict=True)), np.float64(0))


def _observe_jointly(
    space: Workspace, means: list[Tensor], covariance: dict[tuple[int, int], Tensor]
) -> None:
    """Observe each output as normal, given those before it that the row has.

    That is pm.MvNormal's density, whose gradient takes some thirty times as long.
    """
    channels = space.outputs
    for k, channel in enumerate(channels):
        observe(space, replace(channel, scatter=None), means[k], pt.sqrt(covariance[k, k]), {})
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
    if channel.family.discrete:
        _observe_counts(Rows(space, present), channel, location, levels)
        return
    label = f"log_{channel.name}" if channel.logarithmic else channel.name
    for suffix, own in (("", 0), ("_upper_limit", -1), ("_lower_limit", 1)):
        if (chosen := present & (channel.side == own)).any():
            rows = Rows(space, chosen)
            name = space.name(label + suffix)
            observed = rows.observed(channel.observed)
            mean, spread = rows.of(location), _widened(rows.of(sd), channel, levels)
            if channel.upper_sd is not None:
                upper = _widened(rows.numbers(channel.upper_sd), channel, levels)
                logp = partial(_split_normal, side=own)
                pm.CustomDist(name, mean, spread, upper, logp=logp, observed=observed)
                continue
            shapes = {shape: levels[level] for shape, level in channel.shapes.items()}
            kind, arguments = channel.family.bind(**shapes).pymc(pm, mean, spread)
            # PyTensor would round a plain number to single precision.
            arguments = {
                k: np.float64(v) if isinstance(v, int | float) else v for k, v in arguments.items()
            }
            if own:
                bounds = (observed, None) if own < 0 else (None, observed)
                pm.Censored(name, kind.dist(**arguments), *bounds, observed=observed)
            else:
                kind(name, **arguments, observed=observed)


def _split_normal(value: Tensor, true: Tensor, lower: Tensor, upper: Tensor, side: int) -> Tensor:
    """Two halves of normal laws, which PyMC lacks. A `side` asks for that tail's probability."""
    below = value < true
    sd = pt.switch(below, upper, lower)
    half, weight = pm.Normal.dist(0.0, sd), pt.log(2 * sd / (lower + upper))
    if not side:
        return weight + pm.logp(half, value - true)
    outer = weight + pm.logcdf(half, -pt.abs(value - true))
    return pt.switch(below if side < 0 else ~below, outer, pt.log1mexp(outer))


def _observe_counts(rows: Rows, channel: Channel, location: Tensor, levels: Variables) -> None:
    trials = rows.observed(channel.replicates, "int64") if np.ndim(channel.replicates) else None
    law = channel.scattered_family.bind(trials=trials, scatter=levels.get(channel.scatter or ""))
    kind, arguments = law.pymc(pm, rows.of(location), None)
    kind(
        rows.space.name(channel.name),
        **arguments,
        observed=rows.observed(channel.observed, "int64"),
    )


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
        kind, arguments = channel.family.bind(trials=trials).pymc(pm, np.float64(0), None)
        return pm.logp(kind.dist(**arguments), values).sum()

    return log_probability(each, None) - log_probability(totals, counts)
