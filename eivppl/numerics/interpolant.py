"""Polynomials in place of log densities: a quartic surrogate, and exact quadratics."""

from math import comb

import numpy as np

from eivppl.numerics.arrays import Array
from eivppl.numerics.importance import LogDensity

DEGREE = 4
POINTS_PER_TERM = 3
# The polynomial is fitted a little beyond where it is used, which is the bulk of the mass.
SPREAD = 1.3
# The root mean square allowed to the leave-one-out errors, where the polynomial would be used.
TOLERANCE = 0.02
MOST_POINTS = 2000


def _monomials(points: Array) -> Array:
    """Return every product of up to `DEGREE` coordinates, of shape (terms, points)."""
    columns = np.ascontiguousarray(points.T)
    latest = [(0, np.ones(len(points)))]
    terms = [latest[0][1]]
    for _ in range(DEGREE):
        latest = [(j, term * columns[j]) for i, term in latest for j in range(i, len(columns))]
        terms += [term for _, term in latest]
    return np.array(terms)


def quartic_surrogate(
    log_density: LogDensity, size: int, uses: int, rng: np.random.Generator
) -> LogDensity | None:
    """Return the density with a quartic in its place near the origin. The tails are left to it.

    The result is None if the quartic is inaccurate, or if so many `uses` would not repay it.
    """
    count, reach = POINTS_PER_TERM * comb(size + DEGREE, DEGREE), size + 3 * np.sqrt(2 * size)
    if count >= min(uses / 3, MOST_POINTS):
        return None
    points = SPREAD * rng.standard_normal((count, size))
    values = log_density(points)
    if not np.isfinite(values).all():
        return None
    peak = values.max()
    emphasis = np.exp((values - peak).clip(-60) / 5)
    design = _monomials(points) * emphasis
    solver = np.linalg.solve(design @ design.T, design)
    coefficients = solver @ ((values - peak) * emphasis)
    misses = coefficients @ design / emphasis - (values - peak)
    misses /= 1 - np.einsum("tn,tn->n", design, solver)
    squares = np.einsum("ns,ns->n", points, points)
    mass = np.exp(values - peak + 0.5 * squares / SPREAD**2) * (squares < reach)
    if not mass @ misses**2 < TOLERANCE**2 * mass.sum():
        return None

    def surrogate(points: Array) -> Array:
        values = coefficients @ _monomials(points) + peak
        far = np.einsum("ns,ns->n", points, points) >= reach
        if far.any():
            values[far] = log_density(points[far])
        return np.asarray(values)

    return surrogate


def quadratic_interpolation(points: Array) -> tuple[Array, Array]:
    """Return a few anchors, and the matrix that takes a quadratic's values there to the points.

    Both `points` and the anchors are of shape (dimensions, count).
    """
    i, j = np.triu_indices(len(points) + 1)
    corners = np.eye(len(points) + 1)[1:]
    anchors = corners[:, i] + corners[:, j]
    known, wanted = (np.vstack([np.ones(some.shape[1]), some]) for some in (anchors, points))
    return anchors, np.linalg.solve(known[i] * known[j], wanted[i] * wanted[j]).T
