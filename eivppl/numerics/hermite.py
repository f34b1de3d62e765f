"""Gauss-Hermite rules with an error check, for densities that are nearly normal."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial.hermite_e import hermegauss, hermevander

from eivppl.numerics.arrays import Array, Indices, Mask
from eivppl.numerics.compiled import kernel
from eivppl.numerics.elementary import exp, log
from eivppl.numerics.lobatto import NODES, WEIGHTS, amplification

# In sds: a rule sees nothing beyond this.
REACH = 6.5


@dataclass(frozen=True)
class Hermite:
    """A rule for ∫ density(centre + sd × u) du, and the tables that check it.

    Attributes
    ----------
    nodes, log_weights : array of shape (order, 1)
    points : array of shape (2 × order − 1, 2)
        The nodes and normal weights of this rule, then of the rule with one node fewer.
    maps : array of shape (order + 5, order)
        From values at the nodes to those at the smaller rule's, and to six Hermite coefficients:
        of degrees 1 and 2, two in the middle, and the last two.
    """

    nodes: Array
    log_weights: Array
    points: Array
    maps: Array


@cache
def hermite(order: int) -> Hermite:
    (nodes, weights), fewer = hermegauss(order), hermegauss(order - 1)
    norms = np.sqrt(np.cumprod([1.0, *range(1, order)]))
    coefficients = (hermevander(nodes, order - 1) / norms).T * (weights / weights.sum())
    between = hermevander(fewer[0], order - 1) / norms @ coefficients
    degrees = [1, 2, order // 2 - 2, order // 2 - 1, order - 2, order - 1]
    return Hermite(
        nodes[:, None],
        (np.log(weights) + nodes**2 / 2)[:, None],
        np.hstack([(nodes, weights), fewer]).T.copy(),
        np.vstack([between, coefficients[degrees]]),
    )


@kernel
def judge(
    density: Array,
    line: Indices,
    normals: Array,
    points: Array,
    maps: Array,
    tolerance: float,
    confirming: bool,
) -> tuple[Array, Mask, Mask]:
    """Check a log density (order, lines) at the nodes that `normals` placed.

    Its log ratio to that normal is interpolated, and integrated again with one node fewer. The
    error is the difference, plus what the ratio's last coefficients say the interpolant misses.
    When `confirming` a rule of half the order, it is at most the difference from that.

    `normals`, of shape (3, all lines), move to the density's own mean, sd and log mass. Returned
    are the relative error, whether it is small enough, and whether another try could succeed.
    """
    order, count = density.shape
    ratio, peak = np.empty((order, count)), np.empty(count)
    peak[:] = -np.inf
    for k in range(order):
        for p in range(count):
            peak[p] = density[k, p] if density[k, p] > peak[p] else peak[p]
    for k in range(order):
        for p in range(count):
            ratio[k, p] = density[k, p] - peak[p] + 0.5 * points[k, 0] ** 2
    mapped, moments = np.dot(maps, ratio), np.zeros((2, 3, count))
    for k in range(2 * order - 1):
        values = ratio[k] if k < order else mapped[k - order]
        node, weight, sums = points[k, 0], points[k, 1], moments[int(k >= order)]
        for p in range(count):
            mass = weight * exp(values[p])
            sums[0, p] += mass
            sums[1, p] += mass * node
            sums[2, p] += mass * node * node
    error, passed, moved = np.empty(count), np.empty(count, np.bool_), np.empty(count, np.bool_)
    own, other, b = moments[0], moments[1], mapped[order - 1 :]
    for p in range(count):
        gap = max(abs(own[0, p] - other[0, p]), 0.1 * abs(own[2, p] - other[2, p])) / own[0, p]
        middle, tail = abs(b[2, p]) + abs(b[3, p]), abs(b[4, p]) + abs(b[5, p])
        error[p] = gap + tail * min(tail / (middle + 1e-300), 1.0) ** 2
        sd, shift = normals[1, line[p]], own[1, p] / own[0, p]
        variance, log_mass = own[2, p] / own[0, p] - shift * shift, peak[p] + log(own[0, p] * sd)
        if confirming:
            gap = max(abs(log_mass - normals[2, line[p]]), 0.1 * (abs(variance - 1) + abs(shift)))
            error[p] = gap if gap < error[p] else error[p]
        passed[p] = error[p] * amplification(10 * sd) < tolerance
        normals[2, line[p]] = log_mass
        if abs(shift) > 2 or variance < 0.1:
            # The moments need the peak to lie among the nodes. A parabola does not.
            variance = 1 / (1 - 2**0.5 * b[1, p])
            shift = b[0, p] * variance
        sound = error[p] < np.inf and 0 < variance < 1e3
        moved[p] = sound and (abs(shift) > 0.3 or abs(variance - 1) > 0.2)
        if sound:
            normals[0, line[p]] += sd * shift
            normals[1, line[p]] *= np.sqrt(variance)
    return error, passed, moved


@kernel
def normals_of(
    density: Array, line: Indices, left: Array, right: Array, tolerance: float
) -> tuple[Array, Mask]:
    """Return each line's mean and sd from its Lobatto panels, and whether Hermite's rule may do.

    For that the density must be smooth enough for two panels, and have one bump.
    """
    (order, count), lines = density.shape, line[-1] + 1
    top, centre, panels = np.empty(count), np.empty(count), np.zeros(lines)
    best, normals = np.empty(lines), np.zeros((3, lines))
    top[:], best[:] = -1e300, -1e300
    for k in range(order):
        for p in range(count):
            top[p] = density[k, p] if density[k, p] > top[p] else top[p]
    for p in range(count):
        panels[line[p]] += 1
        best[line[p]] = max(best[line[p]], top[p])
    for p in range(count):
        top[p] = best[line[p]]
    mass, scale = np.empty((order, count)), np.empty(count)
    for k in range(order):
        for p in range(count):
            mass[k, p] = exp(density[k, p] - top[p]) * WEIGHTS[k] * (right[p] - left[p])
    normals[1] = 1.0
    # The mean, then the sd, then the shape.
    sums = np.empty((5, lines))
    for step in range(3):
        for p in range(count):
            centre[p], scale[p] = normals[0, line[p]], 1 / normals[1, line[p]]
        own = np.zeros((5, count))
        for k in range(order):
            for p in range(count):
                u = (left[p] + NODES[k] * (right[p] - left[p]) - centre[p]) * scale[p]
                own[0, p] += mass[k, p]
                own[1, p] += mass[k, p] * u
                own[2, p] += mass[k, p] * u * u
                own[3, p] += mass[k, p] * u**4
                own[4, p] += mass[k, p] if abs(u) > REACH else 0.0
        sums[:] = 0.0
        for p in range(count):
            for j in range(5):
                sums[j, line[p]] += own[j, p]
        for r in range(lines):
            if step == 0:
                normals[0, r] = sums[1, r] / sums[0, r]
            elif step == 1:
                normals[1, r] = np.sqrt(sums[2, r] / sums[0, r])
    normal = np.empty(lines, np.bool_)
    for r in range(lines):
        beyond = sums[4, r] / sums[0, r] * amplification(10 * normals[1, r])
        normal[r] = (
            panels[r] <= 2 and beyond < 0.1 * tolerance and 2 < sums[3, r] / sums[0, r] < 4.5
        )
    return normals, normal
