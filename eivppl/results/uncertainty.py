"""Intervals for a fit's estimates."""

from functools import partial
from math import inf, log1p, sqrt
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from eivppl.data.values import real
from eivppl.errors import InputError
from eivppl.inference.profile import profile_limit
from eivppl.model.problem import Problem
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array
from eivppl.numerics.conditions import engine_conditions

if TYPE_CHECKING:
    from eivppl.results.fit import Fit

type Intervals = dict[str, tuple[float, float]]


def check_level(level: float) -> float:
    if not 0 < real(level) < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    return float(level)


def freedom(problem: Problem, model: Model) -> float:
    channels = model.outputs.channels
    if not any(channel.level or channel.scatter for channel in channels):
        return inf
    spare = sum(float(np.sum(c.replicates - 1)) for c in channels if c.level and not c.scatter)
    fitted = len(model.curve.parameters) if problem.curve.identified else 1
    return max(problem.observations - fitted + spare, 1.0)


def multiplier(level: float, degrees: float) -> float:
    """Return how many standard errors an interval reaches to either side."""
    tail = (1 + level) / 2
    return float(special.ndtri(tail) if degrees == inf else special.stdtrit(degrees, tail))


def profile_depth(level: float, degrees: float, parameters: int) -> float:
    """Return the signed root of the deviance at an interval's end.

    With estimated noise, this is the depth at which a linear model gives Student's interval.
    """
    reach = multiplier(level, degrees)
    if degrees == inf:
        return reach
    return sqrt((degrees + parameters - 1) * log1p(reach**2 / degrees))


def compute(fit: "Fit", level: float) -> Intervals:
    names = fit.model.names
    with engine_conditions():
        if fit.is_posterior and fit.draws is not None:
            tails = [(1 - level) / 2, (1 + level) / 2]
            ends = np.quantile(fit.draws[..., : len(names)], tails, axis=(0, 1)).T
        else:
            reach = multiplier(level, fit.freedom) * np.linalg.norm(fit.root[: len(names)], axis=1)
            ends = fit.coordinates[: len(names), None] + reach[:, None] * [-1, 1]
            if fit.interval_kind == "profile":
                _profile(fit, level, ends)
        natural = fit.model.natural(ends)
    bounds = fit.problem.constraints.bounds
    clipped = {name: natural[name].clip(*bounds.get(name, (-inf, inf))) for name in names}
    return {name: (float(lower), float(upper)) for name, (lower, upper) in clipped.items()}


def _profile(fit: "Fit", level: float, ends: Array) -> None:
    resolved = fit.resolved
    assert resolved is not None
    posterior, likelihood = resolved.posterior, resolved.likelihood()
    depth = profile_depth(level, fit.freedom, len(fit.parameters))
    for index in range(len(ends)):
        limit = partial(profile_limit, posterior, likelihood, resolved.point, fit.root, index)
        ends[index] = limit(-depth), limit(depth)
