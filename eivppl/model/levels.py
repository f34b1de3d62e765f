"""Derivatives of a row's density in the noise levels, by differences, so that any law will do.

The density is a product of factors, of which each involves only a few levels. A factor is evaluated
once, with all the shifts of its own levels along a new first axis.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np

from eivppl.model.noise.channel import Levels
from eivppl.model.rows import STEP, Conditional
from eivppl.model.terms import Terms
from eivppl.numerics.arrays import Array, total


@cache
def _stencil(count: int) -> tuple[Array, Array]:
    """Return shifts (levels, shifts), and the map from values there to minus their Hessian.

    First each level moves up, then each down, then nothing moves, then pairs move together.
    """
    unit, pairs = np.eye(count), list(combinations(range(count), 2))
    corners = [sign * (unit[i] + unit[j]) for i, j in pairs for sign in (1, -1)]
    shifts = np.vstack([unit, -unit, np.zeros(count), *corners]).T
    weights = np.zeros((count, count, shifts.shape[1]))
    for i in range(count):
        weights[i, i, [i, count + i, 2 * count]] = -1, -1, 2
    for at, (i, j) in enumerate(pairs):
        weights[i, j, [2 * count + 2 * at + k for k in (1, 2)]] = -1
        weights[i, j, 2 * count] = 2
        weights[i, j] = weights[j, i] = (weights[i, j] - weights[i, i] - weights[j, j]) / 2
    return shifts * STEP, weights / STEP**2


@dataclass(frozen=True)
class Factor:
    """One factor of the density, at every shift of its levels.

    Attributes
    ----------
    levels : list of int
        Where its levels lie among the coordinates.
    density : array
        Its log, of shape (shifts, *points).
    pulls : dict
        For each output that it involves, the derivative of that log in the curve's value.
    """

    levels: list[int]
    density: Array
    pulls: dict[int, Array]

    def slopes(self, values: Array) -> Array:
        """Differentiate values (shifts, *points) in each level."""
        count = len(self.levels)
        slopes = values[:count] - values[count : 2 * count]
        slopes *= 0.5 / STEP
        return np.asarray(slopes)

    def curvature(self, values: Array) -> Array:
        """Return minus the Hessian (levels, levels, ...) of values (shifts, ...)."""
        weights = _stencil(len(self.levels))[1]
        flat = weights @ values.reshape(len(values), -1)
        return np.asarray(flat.reshape(*weights.shape[:2], *values.shape[1:]))


def factors(conditional: Conditional, terms: Terms, pulls: bool = False) -> Iterator[Factor]:
    """Yield the factors that have levels, at the points of `terms`."""
    model, z = conditional.model, terms.z
    noise, index, rank = model.outputs, model.layout.index, terms.f.ndim - 1

    def shifted(names: Sequence[str]) -> tuple[list[int], Levels]:
        levels, names = dict(conditional.levels), list(dict.fromkeys(names))
        for name, shifts in zip(names, _stencil(len(names))[0], strict=True):
            moved = conditional.coordinates[index[name]] + shifts.reshape(-1, *(1,) * rank)
            levels[name] = model.layout.from_coordinate(name, moved)
        return [index[name] for name in names], levels

    for i, channel in enumerate(model.inputs):
        if channel.levels:
            at, levels = shifted(channel.levels)
            density = channel.law(levels).log_density(z[i]) + channel.log_remainder(levels)
            yield Factor(at, density, {})
    if noise.with_inputs:
        # Correlations tie the outputs to one another, and to the inputs' levels.
        at, levels = shifted(model.levels)
        joint = terms.under(noise.at(levels, model.inputs))
        density = joint.log_density + total(c.log_remainder(levels) for c in noise.channels)
        yield Factor(at, _filled(density, at, rank), dict(enumerate(joint.pulls if pulls else ())))
        return
    true = noise.true_inputs(model.inputs, z) if noise.varies_with_inputs else None
    for j, channel in enumerate(noise.channels):
        if channel.levels:
            at, levels = shifted(channel.levels)
            law = channel.law(levels, true=true)
            density = law.log_density(terms.f[j])
            if channel.replicated:
                density += channel.log_remainder(levels)
            yield Factor(at, density, {j: law.score(terms.f[j])} if pulls else {})


def _filled(density: Array, levels: list[int], rank: int) -> Array:
    shifts = _stencil(len(levels))[0].shape[1]
    return np.broadcast_to(density, (shifts, *density.shape[-rank:]))


def level_derivatives(conditional: Conditional, terms: Terms) -> tuple[Array, Array]:
    """Return each level's score and curvature at every point, both (levels, *points)."""
    first = conditional.model.layout.noise.start
    scores, bends = np.zeros((2, len(conditional.levels), *terms.log_density.shape))
    for factor in factors(conditional, terms):
        slopes, curvature = factor.slopes(factor.density), factor.curvature(factor.density)
        for i, at in enumerate(factor.levels):
            scores[at - first] += slopes[i]
            bends[at - first] += curvature[i, i]
    return scores, bends
