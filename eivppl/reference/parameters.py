"""θ and the noise levels as PyMC variables, with their priors and bounds."""

from dataclasses import astuple
from math import inf, isfinite, log
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import IntervalTransform

from eivppl.inference.mode import Mode
from eivppl.model.parameters import priors
from eivppl.numerics.arrays import Array
from eivppl.reference.tracing import Tensor
from eivppl.reference.workspace import Workspace

# Chains start within this many standard errors of the mode.
START_SPREAD = 2.0
# Each prior's counterpart, and PyMC's names for its fields.
COUNTERPARTS: dict[type, tuple[Any, tuple[str, ...]]] = {
    priors.Normal: (pm.Normal, ("mu", "sigma")),
    priors.HalfNormal: (pm.HalfNormal, ("sigma",)),
    priors.LogNormal: (pm.LogNormal, ("mu", "sigma")),
    priors.Gamma: (pm.Gamma, ("alpha", "beta")),
}


def add_parameters(space: Workspace, mode: Mode) -> dict[str, Tensor]:
    """Add θ and the noise levels to the model in context, and return them by name."""
    layout, posterior = mode.model.layout, mode.posterior
    values = layout.natural(mode.coordinates)
    errors = np.linalg.norm(mode.root[layout.named], axis=1) * layout.gains(mode.coordinates)
    variables: dict[str, Tensor] = {}
    for (name, value), error in zip(values.items(), errors, strict=True):
        prior, is_level = posterior.priors.get(name), name in layout.levels
        lower, upper = posterior.bounds.get(name, (-inf, inf))
        lower = max(lower, prior.support[0] if prior else -inf, 0.0 if is_level else -inf)
        if isfinite(lower) or isfinite(upper):
            stored = space.stored.quantities[name]
            variables[name] = _bounded(space, stored, prior, (lower, upper), value, error)
            if prior is None and is_level:
                pm.Potential(space.name(f"{name}_prior"), -pt.log(variables[name]))
    if len(variables) < len(values):
        variables |= _unbounded(space, mode, variables)
    return variables


def _unbounded(space: Workspace, mode: Mode, others: dict[str, Tensor]) -> dict[str, Tensor]:
    """Add the parameters with normal or flat priors, which are sampled decorrelated.

    No adapted mass matrix could undo the correlation of a line's intercept and slope when x is
    a Unix time. So what is sampled is their whitened departure from a linear prediction by the
    bounded parameters.
    """
    layout, stated = mode.model.layout, mode.posterior.priors
    bounded = [name for name in layout.parameters if name in others]
    free = [name for name in layout.parameters if name not in others]
    order = [layout.index[name] for name in (*bounded, *free)]
    centre, root = mode.coordinates[order], _triangular_root(mode, order)
    before, own = slice(len(bounded)), slice(len(bounded), None)
    hold = space.hold
    steps = space.steps("theta", (len(free),))
    theta = hold(centre[own]) + (hold(START_SPREAD * root[own, own]) * steps).sum(axis=-1)
    if bounded:
        gains = np.linalg.solve(root[before, before].T, root[own, before].T).T
        moved = pt.stack([others[name] for name in bounded]) - hold(centre[before])
        theta = theta + (hold(gains) * moved).sum(axis=-1)
    if normal := [i for i, name in enumerate(free) if name in stated]:
        means, sds = np.array([astuple(stated[free[i]]) for i in normal]).T
        chosen = theta if len(normal) == len(free) else theta[normal]
        space.prior("theta", pm.Normal.dist(hold(means), hold(sds)), chosen)
    return {
        name: pm.Deterministic(space.stored.quantities[name], theta[i])
        for i, name in enumerate(free)
    }


def _triangular_root(mode: Mode, order: list[int]) -> Array:
    """Return a Cholesky factor of θ's covariance, without forming that matrix."""
    root = mode.root[order]
    if mode.model.curve.flexible_features:
        # A network's weights wander far from where their correlations were measured.
        return np.diag(1 / np.linalg.norm(np.linalg.pinv(root), axis=0))
    upper = np.linalg.qr(root.T, mode="r")
    return np.asarray(upper.T * np.sign(upper.diagonal()))


def _bounded(
    space: Workspace,
    name: str,
    prior: priors.Prior | None,
    bounds: tuple[float, float],
    value: float,
    error: float,
) -> Tensor:
    """Add one quantity that has a bound, given its mode and standard error."""
    ends = [space.hold(end) if isfinite(end) else None for end in bounds]
    variable = space.unknown(
        name, *_interior(bounds, value, error), IntervalTransform(lambda: ends)
    )
    if isinstance(prior, priors.GammaPrecision):
        lower, upper = bounds
        precision = priors.Gamma(prior.shape, rate=prior.shape * prior.sd**2)
        on_precision = _counterpart(space, precision, (upper**-2, lower**-2 if lower else inf))
        density = pm.logp(on_precision, variable**-2) + pt.log(2 / variable**3)
        pm.Potential(space.name(f"{name}_prior"), density)
    elif prior is not None:
        space.prior(name, _counterpart(space, prior, bounds), variable)
    return variable


def _counterpart(space: Workspace, prior: priors.Prior, bounds: tuple[float, float]) -> Tensor:
    if isinstance(prior, priors.Uniform):
        return pm.Uniform.dist(*map(space.hold, bounds))
    kind, keys = COUNTERPARTS[type(prior)]
    whole = kind.dist(**dict(zip(keys, map(space.hold, astuple(prior)), strict=True)))
    cuts = [
        None if end == natural else space.hold(end)
        for end, natural in zip(bounds, prior.support, strict=True)
    ]
    return whole if bounds == prior.support else pm.Truncated.dist(whole, *cuts)


def _interior(bounds: tuple[float, float], value: float, error: float) -> tuple[float, float]:
    """Return a centre clear of the bounds, and a scale, as the interval transform maps them."""
    lower, upper = bounds
    margin = min(error, upper - lower) / 4
    start = value
    if min(value - lower, upper - value) < 1e-3 * margin:
        start = min(max(value, lower + margin), upper - margin)
    gaps = [gap for gap in (start - lower, upper - start) if isfinite(gap)]
    centre = log(gaps[0]) - sum(map(log, gaps[1:]))
    return centre, min(START_SPREAD * error * sum(1 / gap for gap in gaps), 1.0)
