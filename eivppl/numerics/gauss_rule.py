"""Gauss rules for discrete distributions (Stieltjes' procedure, then Golub and Welsch's)."""

import numpy as np

from eivppl.numerics.arrays import Array, Indices
from eivppl.numerics.compiled import dense, kernel


def gauss_rule(
    points: Array, shares: Array, first: Indices, last: Indices, order: int
) -> tuple[Array, Array]:
    """Return the rules that match 2 × order − 1 moments of some distributions.

    Parameters
    ----------
    points, shares : array
        The distributions' points and probabilities, one distribution after another.
    first, last : array
        Where each of those that are wanted begins, and where the next does; (count,).

    Returns
    -------
    nodes, weights : array
        Of shape (order, count). They are NaN for a distribution with too few points.
    """
    nodes, weights = np.empty((2, order, len(first)))
    scratch = np.empty((2, int((last - first).max())))
    points, shares = dense(points, points.shape), dense(shares, points.shape)
    _rules(points, shares, first, last, scratch, np.empty((3, order)), nodes, weights)
    return nodes, weights


@kernel
def _rules(
    points: Array,
    shares: Array,
    first: Indices,
    last: Indices,
    scratch: Array,
    jacobi: Array,
    nodes: Array,
    weights: Array,
) -> None:
    order, before, current = len(nodes), scratch[0], scratch[1]
    diagonal, beside, top = jacobi[0], jacobi[1], jacobi[2]
    for row in range(len(first)):
        x, p = points[first[row] : last[row]], shares[first[row] : last[row]]
        mean = 0.0
        for i in range(len(x)):
            before[i], current[i] = 0.0, 1.0
            mean += p[i] * x[i]
        # The recurrence of the orthonormal polynomials, about the mean, gives the Jacobi matrix.
        centre, norm = 0.0, 1.0
        for k in range(order):
            diagonal[k], top[k], beside[k] = centre, 0.0 if k else 1.0, 0.0
            if k + 1 < order:
                square, moment, inverse = 0.0, 0.0, 1 / norm
                for i in range(len(x)):
                    unit = current[i] * inverse
                    following = (x[i] - mean - centre) * unit - norm * before[i]
                    before[i], current[i] = unit, following
                    square += p[i] * following * following
                    moment += p[i] * following * following * (x[i] - mean)
                centre, norm = moment / square, np.sqrt(square)
                beside[k] = norm
        # Implicit QL steps find its eigenvalues, and the first entry of each eigenvector.
        small = 1e-13 * beside[0]
        for k in range(order):
            for _ in range(30):
                if not abs(beside[k]) > small:
                    break
                end = k + 1
                while abs(beside[end]) > small:
                    end += 1
                g = (diagonal[k + 1] - diagonal[k]) / (2 * beside[k])
                shift = diagonal[k] - beside[k] / (g + np.copysign(np.sqrt(g * g + 1), g))
                g, sine, cosine, moved = diagonal[end] - shift, 1.0, 1.0, 0.0
                for i in range(end - 1, k - 1, -1):
                    f, b = sine * beside[i], cosine * beside[i]
                    beside[i + 1] = length = np.sqrt(f * f + g * g)
                    sine, cosine = f / length, g / length
                    g = diagonal[i + 1] - moved
                    turn = (diagonal[i] - g) * sine + 2 * cosine * b
                    moved = sine * turn
                    diagonal[i + 1], g = g + moved, cosine * turn - b
                    upper, lower = top[i], top[i + 1]
                    top[i], top[i + 1] = (
                        cosine * upper - sine * lower,
                        sine * upper + cosine * lower,
                    )
                diagonal[k] -= moved
                beside[k], beside[end] = g, 0.0
            nodes[k, row], weights[k, row] = mean + diagonal[k], top[k] * top[k]
