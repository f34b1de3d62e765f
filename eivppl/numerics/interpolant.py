"""A polynomial in place of a log density."""

from collections.abc import Callable
from functools import cache
from itertools import combinations_with_replacement
from math import comb

import numpy as np
from scipy.linalg import blas, lapack

from eivppl.numerics.arrays import Array, Indices, Values
from eivppl.numerics.importance import LogDensity

DEGREES = (3, 4, 5)
POINTS_PER_TERM = 3
# The polynomial is fitted a little beyond where it is used, which is the bulk of the mass.
SPREAD = 1.3
# The root mean square allowed to the leave-one-out errors, where the polynomial would be used.
TOLERANCE = 0.02
MOST_POINTS = 2000
# One more degree is not expected to make the errors smaller by more than this factor.
MOST_GAIN = 8

# Takes points (count, size) to variables of that shape, and a term (count,) that is known. What is
# left of the log density without that term is smooth in those variables.
type Smoothing = Callable[[Array], tuple[Array, Values]]


@cache
def _factors(size: int, degree: int) -> tuple[Indices, Indices]:
    """Write each monomial as a product of two of about half its degree, by their positions."""
    terms = [t for k in range(degree + 1) for t in combinations_with_replacement(range(size), k)]
    position = {term: i for i, term in enumerate(terms)}
    halves = [
        (position[term[len(term) // 2 :]], position[term[: len(term) // 2]]) for term in terms
    ]
    larger, smaller = np.array(halves).T
    return larger, smaller


def _monomials(variables: Array, degree: int) -> Array:
    """Return every product of up to `degree` variables, of shape (terms, count), lowest first."""
    if degree == 1:
        return np.vstack([np.ones(len(variables)), variables.T])
    larger, smaller = _factors(variables.shape[1], degree)
    halves = _monomials(variables, (degree + 1) // 2)
    terms = halves.take(larger, axis=0)
    terms *= halves.take(smaller, axis=0)
    return terms


def _polynomial(coefficients: Array, degree: int, variables: Array) -> Array:
    """Evaluate it as a bilinear form, which needs only the monomials of half its degree."""
    larger, smaller = _factors(variables.shape[1], degree)
    form = np.zeros((smaller.max() + 1, larger.max() + 1))
    form[smaller, larger] = coefficients
    values = np.empty(len(variables))
    for start in range(0, len(values), MOST_POINTS):
        halves = _monomials(variables[start : start + MOST_POINTS], (degree + 1) // 2)
        own = values[start : start + MOST_POINTS]
        np.einsum("tn,tn->n", form @ halves, halves[: len(form)], out=own)
    return values


def _least_squares(design: Array, values: Array) -> tuple[Array, Array]:
    """Return the coefficients for a design (terms, count), and the leave-one-out errors."""
    lower, singular = lapack.dpotrf(design @ design.T, lower=True)
    inverse = lapack.dtrtri(lower, lower=True)[0]
    orthogonal = blas.dtrmm(1.0, inverse, design.T, side=True, lower=True, trans_a=True)
    along = values @ orthogonal
    misses = (orthogonal @ along - values) / (1 - np.einsum("nt,nt->n", orthogonal, orthogonal))
    return along @ inverse, misses + (np.inf if singular else 0.0)


def polynomial_surrogate(
    log_density: LogDensity, smooth: Smoothing, centre: Array, uses: int, rng: np.random.Generator
) -> LogDensity | None:
    """Put a polynomial in place of a density that is about standard normal around `centre`.

    It has the lowest degree that is accurate, and the tails are left to the density. The result is
    None if there is no such degree that so many `uses` would repay.
    """
    size = len(centre)
    counts = {degree: POINTS_PER_TERM * comb(size + degree, degree) for degree in DEGREES}
    counts = {degree: n for degree, n in counts.items() if n < min(uses / 3, MOST_POINTS)}
    reach, steps, values = size + 3 * np.sqrt(2 * size), np.empty((0, size)), np.empty(0)
    for degree, count in counts.items():
        more = SPREAD * rng.standard_normal((count - len(steps), size))
        steps, values = np.vstack([steps, more]), np.append(values, log_density(centre + more))
        if not np.isfinite(values).all():
            return None
        peak, (variables, known) = values.max(), smooth(centre + steps)
        emphasis = np.exp((values - peak).clip(-60) / 5)
        design = _monomials(variables, degree) * emphasis
        coefficients, misses = _least_squares(design, (values - peak - known) * emphasis)
        squares = np.einsum("ns,ns->n", steps, steps)
        mass = np.exp(values - peak + 0.5 * squares / SPREAD**2) * (squares < reach)
        error = np.sqrt(mass @ (misses / emphasis) ** 2 / mass.sum())
        if error < TOLERANCE:
            break
        if not error < TOLERANCE * MOST_GAIN ** (max(counts) - degree):
            return None
    else:
        return None

    def surrogate(points: Array) -> Array:
        (variables, known), steps = smooth(points), points - centre
        values = _polynomial(coefficients, degree, variables) + (peak + known)
        far = np.einsum("ns,ns->n", steps, steps) >= reach
        if far.any():
            values[far] = log_density(points[far])
        return np.asarray(values)

    return surrogate
