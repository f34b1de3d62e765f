"""Kernels for the sums over nodes in Fisher's and Louis' identities.

`mass` is (nodes, columns), and other arrays end in those axes or in one for all points.
`scores` and `curvature` are
added to in place, with the curve's parameters first.
"""

import numpy as np

from eivppl.numerics.arrays import Array, Indices
from eivppl.numerics.compiled import kernel


@kernel
def weighted_dot(weights: Array, left: Array, right: Array) -> float:
    """Return Σ weights × left × right, over flat arrays."""
    total = 0.0
    for n in range(len(weights)):
        total += weights[n] * left[n] * right[n]
    return total


@kernel
def add_output(
    jacobian: Array,
    directions: Array,
    rotation: Array,
    derivatives: tuple[Array, Array, Array],
    mass: Array,
    scores: Array,
    curvature: Array,
    fisher: Array,
) -> Array:
    """Add one output, given its law's score, weight and curvature, all flat.

    The Jacobian is taken along the `directions`, and sums are then rotated on to the basis.
    Returned are mass × weight × the slopes along those directions, (directions, points).
    """
    (score, weight, bend), (own, count), flat = derivatives, rotation.shape, mass.ravel()
    slopes, weighted = np.dot(directions.T, jacobian), np.empty((2 * own, len(flat)))
    for a in range(own):
        slope, first, second = slopes[a], weighted[a], weighted[own + a]
        for n in range(len(flat)):
            first[n] = slope[n] * flat[n] * weight[n]
            second[n] = slope[n] * flat[n] * bend[n]
        for b in range(count):
            share, summed = rotation[a, b], scores[b].ravel()
            for n in range(len(flat) if share else 0):
                summed[n] += share * slope[n] * score[n]
    sums = np.dot(np.dot(weighted, slopes.T), rotation)
    expected, observed = np.dot(rotation.T, sums[:own]), np.dot(rotation.T, sums[own:])
    for a in range(count):
        for b in range(count):
            fisher[a, b] += expected[a, b]
            curvature[a, b] += observed[a, b]
    return weighted[:own]


@kernel
def add_levels(
    levels: Indices, density: Array, stencil: Array, mass: Array, scores: Array, curvature: Array
) -> None:
    """Add a factor of the log density (shifts, points), given the weights of its differences."""
    flat, count = mass.ravel(), len(levels)
    sums = np.zeros(len(density))
    for s in range(len(density)):
        total = 0.0
        for n in range(len(flat)):
            total += flat[n] * (density[s, n] - density[2 * count, n])
        sums[s] = total
    for i in range(count):
        own, weight = scores[levels[i]].ravel(), stencil[i, count, i]
        for n in range(len(flat)):
            own[n] += (density[i, n] - density[count + i, n]) * weight
        for j in range(count):
            for s in range(len(density)):
                curvature[levels[i], levels[j]] += stencil[i, j, s] * sums[s]


@kernel
def add_tilts(
    levels: Indices,
    pulls: Array,
    stencil: Array,
    jacobian: Array,
    basis: Array,
    mass: Array,
    curvature: Array,
) -> None:
    """Add the cross terms of levels and parameters, from one output's pulls (shifts, points).

    `basis` has the rows of the parameters in the Jacobian.
    """
    flat, count = mass.ravel(), len(levels)
    for i in range(count):
        for a in range(len(basis)):
            total, slope = 0.0, jacobian[a]
            for n in range(len(flat)):
                total += flat[n] * (pulls[count + i, n] - pulls[i, n]) * slope[n]
            for b in range(basis.shape[1]):
                tilt = total * stencil[i, count, i] * basis[a, b]
                curvature[levels[i], b] += tilt
                curvature[b, levels[i]] += tilt


@kernel
def joined(
    scores: Array, curvature: Array, mass: Array, more_means: Array, more: Array
) -> tuple[Array, Array]:
    """Return each column's Σ mass × score, and −Σ mass × (Hessian + score scoreᵀ) over them all.

    `more_means` and `more` are their last rows, for other parameters.
    """
    named, (nodes, columns) = len(scores), mass.shape
    size = named + len(more)
    means, information = np.zeros((size, columns)), np.empty((size, size))
    weighted = np.empty((named, nodes, columns))
    for a in range(named):
        for k in range(nodes):
            for c in range(columns):
                weighted[a, k, c] = scores[a, k, c] * mass[k, c]
                means[a, c] += weighted[a, k, c]
    second = np.dot(weighted.reshape(named, mass.size), scores.reshape(named, mass.size).T)
    for a in range(size):
        for b in range(a + 1):
            value = curvature[a, b] - second[a, b] if a < named else more[a - named, b]
            information[a, b] = information[b, a] = value
        for c in range(columns if a >= named else 0):
            means[a, c] = more_means[a - named, c]
    return means, information


@kernel
def completed(
    means: Array, information: Array, fisher: Array, row: Indices
) -> tuple[Array, Array, Array]:
    """Return the gradient, the observed information and a metric, given each column's row."""
    size, rows = len(means), row[-1] + 1
    by_row = means
    if rows < len(row):
        by_row = np.zeros((size, rows))
        for a in range(size):
            for c in range(len(row)):
                by_row[a, row[c]] += means[a, c]
    outer, gradient, metric = np.dot(by_row, by_row.T), np.empty(size), np.zeros((size, size))
    for a in range(size):
        total = 0.0
        for r in range(rows):
            total += by_row[a, r]
        gradient[a] = total
        # Each row adds about 1 to the information on a log sd, a log ratio or a standardised mean.
        metric[a, a] = max(outer[a, a], 0.1 * rows)
        for b in range(size):
            outer[a, b] += information[a, b]
            if max(a, b) < len(fisher):
                metric[a, b] = fisher[a, b]
    return gradient, outer, metric
