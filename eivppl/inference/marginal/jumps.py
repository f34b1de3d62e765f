"""Fisher's and Louis' identities where the curve jumps at a place that moves with θ.

A row's likelihood L is then a sum of integrals whose limits move. By Leibniz' rule, with q the
conditional density, s the score, g = ∂log q/∂z, ζ the jump's z and [·] the fall across it,

    ∇L / L  gains  [q] ∇ζ,
    ∇²L / L gains  [q s] ∇ζᵀ + ∇ζ [q s]ᵀ + [q g] ∇ζ ∇ζᵀ + [q] ∇²ζ.
"""

from dataclasses import replace

import numpy as np

from eivppl.model.jumps import Jumps
from eivppl.model.louis import THETA_STEP, Derivatives, louis, weighted_sums
from eivppl.model.rows import Conditional
from eivppl.model.rule import Rule
from eivppl.numerics.arrays import Array, finite_or

# In sds of the input: how near to a jump the curve is ever differentiated.
LEAST_MARGIN = 1e-4


def louis_across_jumps(
    conditional: Conditional, rule: Rule, basis: Array, curved: bool
) -> tuple[Derivatives, Array]:
    """Return `louis` for a block of rows, with the terms of any jumps added."""
    model, spread = conditional.model, rule.spread(conditional)
    if not model.curve.has_blurred_jumps:
        return louis(spread, rule, basis, curved)
    jumps = Jumps(model.curve, conditional.theta, model.curve.noisy[0])
    gaps, jump = jumps.gaps
    if not len(jump):
        return louis(spread, rule, basis, curved)
    row, theta, (slopes, bends) = gaps.line, model.layout.theta, jumps.derivatives
    motion = np.zeros((model.size, len(row)))
    motion[theta] = basis.T @ slopes[:, jump] / jumps.scales[row]
    margin = np.maximum(2 * THETA_STEP * np.abs(motion).max(axis=0), LEAST_MARGIN)
    rule = _clear_of(rule, row, gaps.left, margin)
    smooth, twist = louis(spread, rule, basis, curved)

    beside, ends = conditional.take(row), np.array([[gaps.left, gaps.right]])
    signed = np.exp(beside.log_density(ends) - rule.log_integral[row]) * [[1.0], [-1.0]]
    z, signed = ends + margin * [[-1.0], [1.0]], finite_or(signed, 0.0)
    in_z = beside.gradient(beside.terms(z, in_z=True))[0]
    fall, fall_g = (finite_or(signed * v, 0.0).sum(axis=0) for v in (1.0, in_z))
    fall_s = finite_or(weighted_sums(beside, z, signed, basis)[0], 0.0)

    cross = fall_s @ motion.T
    second = cross + cross.T + (fall_g * motion) @ motion.T
    second[theta, theta] += basis.T @ (bends[..., jump] @ (fall / jumps.scales[row])) @ basis
    gains = np.zeros((model.rows, model.size))
    np.add.at(gains, row, (fall * motion).T)
    means = weighted_sums(spread, rule.sound_nodes, rule.probabilities, basis)[0]
    mixed = means @ gains[rule.row]
    outer = gains.T @ gains
    return smooth + Derivatives(gains.sum(axis=0), outer + mixed + mixed.T - second, outer), twist


def _clear_of(rule: Rule, row: Array, places: Array, margin: Array) -> Rule:
    """Move the nodes beside a jump a little away, so that no difference in θ straddles it."""
    first, stop = (np.searchsorted(rule.row, row, side) for side in ("left", "right"))
    pair = np.repeat(np.arange(len(row)), stop - first)
    column = np.arange(len(pair)) + (stop - (stop - first).cumsum())[pair]
    offsets = rule.z[0][:, column] - places[pair]
    node, close = np.nonzero(np.abs(offsets) < margin[pair])
    # A panel lies wholly on one side, and its middle node shows which.
    away = np.copysign(margin[pair], offsets[len(offsets) // 2])
    z = rule.z.copy()
    z[0, node, column[close]] = (places[pair] + away)[close]
    return replace(rule, z=z)
