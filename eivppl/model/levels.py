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
from eivppl.numerics.arrays import Array, Indices, total


@cache
def _stencil(count: int) -> tuple[Array, Array]:
    """Return shifts (levels, shifts), and the weights (levels, levels + 1, shifts) of differences.

    First each level moves up, then each down, then nothing moves, then pairs move together. For
    each level the weights give its row of minus the Hessian, and then its slope.
    """
    unit, pairs = np.eye(count), list(combinations(range(count), 2))
    corners = [sign * (unit[i] + unit[j]) for i, j in pairs for sign in (1, -1)]
    shifts = np.vstack([unit, -unit, np.zeros(count), *corners]).T
    weights = np.zeros((count, count + 1, shifts.shape[1]))
    for i in range(count):
        weights[i, i, [i, count + i, 2 * count]] = -1, -1, 2
        weights[i, count, [i, count + i]] = STEP / 2, -STEP / 2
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
    levels : array
        Where its levels lie among the coordinates.
    density : array
        Its log, of shape (shifts, *points).
    pulls : dict
        For each output that it involves, the derivative of that log in the curve's value, at
        least at the shifts of single levels.
    """

    levels: Indices
    density: Array
    pulls: dict[int, Array]

    @property
    def weights(self) -> Array:
        return _stencil(len(self.levels))[1]


def shifted(
    conditional: Conditional, names: Sequence[str], rank: int, singly: bool = False
) -> tuple[Indices, Levels]:
    """Return where some levels lie, and all levels, with the shifts ahead of `rank` other axes."""
    layout, levels = conditional.model.layout, dict(conditional.levels)
    names = list(dict.fromkeys(names))
    for name, shifts in zip(names, _stencil(len(names))[0], strict=True):
        shifts = shifts[: 2 * len(names)] if singly else shifts
        moved = conditional.coordinates[layout.index[name]] + shifts.reshape(-1, *(1,) * rank)
        levels[name] = layout.from_coordinate(name, moved)
    return np.array([layout.index[name] for name in names]), levels


def factors(conditional: Conditional, terms: Terms, pulls: bool = False) -> Iterator[Factor]:
    """Yield the factors that have levels, at the points of `terms`."""
    model, z = conditional.model, terms.z
    noise, rank = model.outputs, terms.f.ndim - 1
    for i, channel in enumerate(model.inputs):
        if channel.levels:
            at, levels = shifted(conditional, channel.levels, rank)
            density = channel.law(levels).log_density(z[i]) + channel.log_remainder(levels)
            yield Factor(at, density, {})
    if noise.with_inputs and model.levels:
        # Correlations tie the outputs to one another, and to the inputs' levels.
        at, levels = shifted(conditional, model.levels, rank)
        joint = terms.under(noise.at(levels, model.inputs))
        density = joint.log_density + total(c.log_remainder(levels) for c in noise.channels)
        yield Factor(at, density, dict(enumerate(joint.pulls if pulls else ())))
        return
    true = noise.true_inputs(model.inputs, z) if noise.varies_with_inputs else None
    for j, channel in enumerate(noise.channels):
        if channel.levels:
            at, levels = shifted(conditional, channel.levels, rank)
            law = channel.law(levels, true=true)
            density = law.log_density(terms.f[j])
            if channel.replicated:
                density += channel.log_remainder(levels)
            if pulls and len(at) > 1:
                law = channel.law(
                    shifted(conditional, channel.levels, rank, singly=True)[1], true=true
                )
            yield Factor(at, density, {j: law.score(terms.f[j])} if pulls else {})


def level_derivatives(conditional: Conditional, terms: Terms) -> tuple[Array, Array]:
    """Return each level's score and curvature at every point, both (levels, *points)."""
    first = conditional.model.layout.noise.start
    scores, bends = np.zeros((2, len(conditional.levels), *terms.log_density.shape))
    for factor in factors(conditional, terms):
        for i, (at, weights) in enumerate(zip(factor.levels, factor.weights, strict=True)):
            bend, score = np.tensordot(weights[[i, -1]], factor.density, 1)
            scores[at - first] += score
            bends[at - first] += bend
    return scores, bends
