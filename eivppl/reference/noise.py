"""Measurements as PyMC's observed variables."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace

from eivppl.model.laws.base import Law
from eivppl.model.noise.channel import Channel
from eivppl.numerics.arrays import Array
from eivppl.reference.measurements import Measurements
from eivppl.reference.sds import Sds, Variables
from eivppl.reference.tracing import Tensor
from eivppl.reference.workspace import Workspace, pytensor_turn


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


def add_outputs(sds: Sds, f: Sequence[Tensor], errors: Sequence[Tensor]) -> None:
    """Observe the outputs about f, given the inputs' errors (x − x*) in standard deviations."""
    space = sds.space
    noise, channels = space.model.outputs, space.outputs
    sd = [sds.noise(channel) for channel in channels]
    if not noise.with_inputs:
        for channel, location, own in zip(channels, f, sd, strict=True):
            observe(sds, channel, location, own)
        return
    rho = [[space.hold(value) for value in row] for row in noise.with_inputs]
    means = [f[j] + sd[j] * _dot(rho[j], errors) for j in range(len(f))]
    covariance: dict[tuple[int, int], Tensor] = {}
    for j, channel in enumerate(channels):
        own = sd[j] * pt.sqrt(1 - _dot(rho[j], rho[j]))
        covariance[j, j] = sds.widened(own, channel) ** 2
        for k, stated in enumerate(noise.with_outputs[j]):
            left = space.hold(stated) - _dot(rho[j], rho[k])
            covariance[j, k] = left * sd[j] * sd[k]
    _observe_jointly(sds, means, covariance)


def _dot(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    return sum((a * b for a, b in zip(first, second, strict=True)), np.float64(0))


def _observe_jointly(
    sds: Sds, means: list[Tensor], covariance: dict[tuple[int, int], Tensor]
) -> None:
    """Observe each output given those before it that the row has.

    For several that is pm.MvNormal's density, whose gradient takes some thirty times as long.
    """
    space, channels = sds.space, sds.space.outputs
    for k, channel in enumerate(channels):
        observe(sds, replace(channel, scatter=None), means[k], pt.sqrt(covariance[k, k]))
        residual, weight = space.hold(channel.observed) - means[k], 1 / covariance[k, k]
        if channel.present is not None:
            present = space.hold(channel.present)
            residual, weight = pt.switch(present, residual, 0.0), weight * present
        for j in range(k + 1, len(channels)):
            gain = covariance[j, k] * weight
            means[j] = means[j] + gain * residual
            for i in range(k + 1, j + 1):
                covariance[j, i] = covariance[j, i] - gain * covariance[i, k]


def observe(sds: Sds, channel: Channel, location: Tensor, sd: Tensor) -> None:
    """Add one variable's measurements about their true values, leaving out the missing ones."""
    space, defined = sds.space, sd > 0
    if channel.formula:
        # A formula that is not positive gives no density, but its row could still be wild.
        sd = pt.switch(defined, sd, 1.0 if channel.wild else np.nan)
    per_row = [location, sds.widened(sd, channel)]
    if channel.upper_sd is not None:
        per_row.append(sds.widened(space.hold(channel.upper_sd), channel))
    weights = _mixture_weights(sds, channel, defined) if channel.wild else []
    present = np.ones(space.model.rows, dtype=bool) if channel.present is None else channel.present
    label = f"log_{channel.name}" if channel.logarithmic else channel.name
    for suffix, side in (("", 0), ("_upper_limit", -1), ("_lower_limit", 1)):
        if (chosen := present & (channel.side == side)).any():
            rows = np.flatnonzero(chosen)
            index = None if chosen.all() else space.hold(rows, "int64")
            own, given = channel.take(rows), _taken(per_row, index)
            observed = space.hold(own.observed, "int64" if own.family.discrete else "float64")
            if channel.wild:
                law = _or_wild(sds, own, observed, side, given, _taken(weights, index))
            else:
                law = _measured(space, own, observed, side, given, sds.levels)
            pm.modelcontext(None).register_rv(law, space.name(label + suffix), observed=observed)


def _taken(tensors: Sequence[Tensor], index: Tensor | None) -> list[Tensor]:
    return [t if index is None or not t.ndim else t[index] for t in tensors]


def _measured(
    space: Workspace,
    channel: Channel,
    observed: Tensor,
    side: int,
    given: Sequence[Tensor],
    levels: Variables,
) -> Tensor:
    """Return the law of rows that are all limits on one `side`, or none, `given` means and sds."""
    if channel.upper_sd is not None:
        return pm.CustomDist.dist(*given, logp=partial(_split_normal, side=side))
    family = channel.scattered_family.bind(
        trials=space.hold(channel.replicates, "int64") if np.ndim(channel.replicates) else None,
        scatter=levels.get(channel.scatter or ""),
        **{shape: levels[level] for shape, level in channel.shapes.items()},
    )
    return _censored(_counterpart(family, *given), observed, side)


def _censored(law: Tensor, limit: Tensor, side: int) -> Tensor:
    return pm.Censored.dist(law, *((limit, None) if side < 0 else (None, limit))) if side else law


def _mixture_weights(sds: Sds, channel: Channel, defined: Tensor) -> list[Tensor]:
    """Return the log probability that a row is not wild, and that it is.

    Each comes with its own remainder: replicates of a wild value spread as that value implies.
    """
    assert channel.wild is not None
    odds, factor = sds.levels[channel.wild.odds], pt.switch(defined, sds.factor(channel), 1.0)
    tame = _remainder(sds.space, channel, factor) - pt.log1p(odds)
    wild = _remainder(sds.space, channel, sds.factor_at_readings(channel)) - pt.log1p(1 / odds)
    return [pt.switch(defined, tame, -np.inf), wild]


def _or_wild(
    sds: Sds,
    channel: Channel,
    observed: Tensor,
    side: int,
    given: Sequence[Tensor],
    log_weights: Sequence[Tensor],
) -> Tensor:
    """Return the mixture with a Cauchy law. Its weights need not sum to 1, as pm.Mixture's must."""
    assert channel.wild is not None
    # pm.logp cannot derive a censored law's density while its arguments are random, so they wait.
    blanks, levels = [t.type() for t in given], {n: t.type() for n, t in sds.levels.items()}
    tame = pm.logp(_measured(sds.space, channel, observed, side, blanks, levels), observed)
    filled = zip([*blanks, *levels.values()], [*given, *sds.levels.values()], strict=True)
    cauchy = pm.Cauchy.dist(*map(sds.space.hold, (channel.wild.centre, channel.wild.spread)))
    return pm.CustomDist.dist(
        log_weights[0] + graph_replace(tame, dict(filled), strict=False),
        log_weights[1] + pm.logp(_censored(cauchy, observed, side), observed),
        logp=lambda value, first, second: pt.logaddexp(first, second),
    )


def _split_normal(value: Tensor, true: Tensor, lower: Tensor, upper: Tensor, side: int) -> Tensor:
    """Two halves of normal laws, which PyMC lacks. A `side` asks for that tail's probability."""
    below = value < true
    sd = pt.switch(below, upper, lower)
    half, weight = pm.Normal.dist(0.0, sd), pt.log(2 * sd / (lower + upper))
    if not side:
        return weight + pm.logp(half, value - true)
    outer = weight + pm.logcdf(half, -pt.abs(value - true))
    return pt.switch(below if side < 0 else ~below, outer, pt.log1mexp(outer))


def add_remainder(sds: Sds, channel: Channel) -> None:
    """Add what turns the density of each unit's mean into that of its own measurements."""
    space, replicated = sds.space, np.ndim(channel.replicates) > 0
    if (replicated or channel.logarithmic) and not channel.wild:
        if channel.family.discrete:
            remainder = _given_totals(space, channel, space.measurements[channel.name])
        else:
            remainder = _remainder(space, channel, sds.factor(channel))
        pm.Potential(space.name(f"{channel.name}_remainder"), remainder)


def _remainder(space: Workspace, channel: Channel, factor: Tensor) -> Tensor:
    """Return, for each unit, the spread of its replicates and the Jacobian of a logarithm.

    At given sds, which are the stated ones times `factor`, the ratio of the two densities does
    not depend on the true value. So it is taken where that equals the mean. A limit has a
    probability and a set point is no measurement, so neither has a density to turn.
    """
    replicated, raw = np.ndim(channel.replicates) > 0, space.measurements[channel.name]
    measured = (raw.side == 0) & (not space.problem.readings[channel.name].berkson)
    if not (replicated or channel.logarithmic) or not measured.any():
        return pt.constant(np.float64(0))
    hold, unit = space.hold, raw.unit[measured]
    each, units = hold(unit, "int64"), hold(np.unique(unit), "int64")
    sd = mean_sd = np.float64(1)  # With single measurements, any sd cancels.
    if replicated:
        sd = _taken([factor], each)[0] * hold(raw.sd[measured])
        (mean_sd,) = _taken([factor * hold(channel.sd)], units)
    kind = pm.LogNormal if channel.logarithmic else pm.Normal
    singly = pm.logp(kind.dist(hold(channel.observed[unit]), sd), hold(raw.values[measured]))
    means = pm.logp(pm.Normal.dist(0.0, mean_sd), np.zeros(len(np.unique(unit))))
    return pt.zeros(space.model.rows)[each].inc(singly)[units].inc(-means)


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
