"""Kernels for rows whose density in z is a mixture of products of normal factors.

A *form* is an affine function of z for each row: its slopes and then its constant, (inputs + 1,
rows). A factor is exp(−½ r²), where its residual r is a form. Some factors are shared by all the
components. Each component adds a *chain* of regressions: the last few of some forms, the
regressors, each on all those before it. The chain holds each one's coefficients and then its log sd.
"""

import numpy as np

from eivppl.numerics.arrays import Array, Indices
from eivppl.numerics.compiled import inlined, kernel
from eivppl.numerics.elementary import exp, log

# Rows that `score_moments` works on at a time, so that its tables stay in the cache.
TILE = 128


@inlined
def _regress(out: Array, to: int, forms: Array, first: int, count: int, chain: Array) -> float:
    """Write the residual of form `first + count` on those before it. Return its inverse sd."""
    inverse_sd = exp(-chain[count])
    for e in range(forms.shape[1]):
        intercept = chain[0]
        for i in range(forms.shape[2]):
            out[to, e, i] = (forms[first + count, e, i] - intercept * forms[first, e, i]) * inverse_sd
        for r in range(1, count):
            slope = chain[r] * inverse_sd
            for i in range(forms.shape[2]):
                out[to, e, i] -= slope * forms[first + r, e, i]
    return inverse_sd


@inlined
def _absorb(triangle: Array, height: Array, work: Array) -> None:
    """Multiply a Gaussian by the factor whose residual is `work[0]`, which is used up.

    The Gaussian is exp(height − ½ Σ D (z + R (z, 1))²), with D on the diagonal of `triangle` and R
    above it. These are Givens rotations without square roots. Unlike sums of squares, they lose
    nothing when one factor is far narrower than the rest.
    """
    inputs, rows = triangle.shape[0], triangle.shape[2]
    weight, sine = work[1, 0], work[1, 1]
    for i in range(rows):
        weight[i] = 1.0
    for e in range(inputs):
        for i in range(rows):
            pull, before = weight[i] * work[0, e, i], triangle[e, e, i]
            after = before + pull * work[0, e, i]
            inverse = 1 / after
            triangle[e, e, i], sine[i] = after, pull * inverse
            work[2, 0, i] = before * inverse
            weight[i] *= before * inverse
        for c in range(e + 1, inputs + 1):
            for i in range(rows):
                own, other = triangle[e, c, i], work[0, c, i]
                triangle[e, c, i] = work[2, 0, i] * own + sine[i] * other
                work[0, c, i] = other - work[0, e, i] * own
    for i in range(rows):
        height[i] -= 0.5 * weight[i] * work[0, inputs, i] ** 2


@inlined
def _invert(triangle: Array, height: Array) -> None:
    """Turn a Gaussian's triangle into z as forms in standard normals, and its height into mass."""
    inputs, rows = triangle.shape[0], triangle.shape[2]
    for e in range(inputs):
        for i in range(rows):
            sd = 1 / np.sqrt(triangle[e, e, i])
            triangle[e, e, i] = sd
            height[i] += log(sd)
    for e in range(inputs - 1, -1, -1):
        for c in range(inputs, e, -1):
            for i in range(rows):
                triangle[e, c, i] *= -triangle[c, c, i] if c < inputs else -1.0
            for j in range(e + 1, c):
                for i in range(rows):
                    triangle[e, c, i] -= triangle[e, j, i] * triangle[j, c, i]


@kernel
def condition(
    precisions: Array, residuals: Array, regressors: Array, chains: Array, log_weights: Array
) -> tuple[Array, Array]:
    """Integrate exp(−½ Σ precision z²) times the factors over z, for several draws at once.

    Parameters
    ----------
    precisions : array, (inputs, draws, rows)
    residuals : array, (shared factors, inputs + 1, draws, rows)
    regressors : array, (regressors, inputs + 1, rows)
    chains, log_weights : array, (draws, components, parameters) and (draws, components)

    Returns
    -------
    log_masses : array, (components, draws, rows)
        Less the log of √2π for each input.
    z : array, (draws, components, inputs, inputs + 1, rows)
        Given the component, as upper triangular forms in independent standard normals.
    """
    inputs, draws, rows = precisions.shape
    components = chains.shape[1]
    log_masses = np.empty((components, draws, rows))
    z = np.empty((draws, components, inputs, inputs + 1, rows))
    work = np.empty((3, inputs + 1, rows))
    for draw in range(draws):
        shared, shared_height = z[draw, 0], log_masses[0, draw]
        for i in range(rows):
            shared_height[i] = 0.0
        for e in range(inputs):
            for c in range(inputs + 1):
                for i in range(rows):
                    shared[e, c, i] = precisions[e, draw, i] if c == e else 0.0
        for f in range(len(residuals)):
            for e in range(inputs + 1):
                for i in range(rows):
                    work[0, e, i] = residuals[f, e, draw, i]
            _absorb(shared, shared_height, work)
        # The first component overwrites what is shared, so it comes last.
        for k in range(components - 1, -1, -1):
            own, height, chain = z[draw, k], log_masses[k, draw], chains[draw, k]
            for e in range(inputs if k else 0):
                for c in range(inputs + 1):
                    for i in range(rows):
                        own[e, c, i] = shared[e, c, i]
            for i in range(rows if k else 0):
                height[i] = shared_height[i]
            stop, count, constant = len(chain), len(regressors) - 1, log_weights[draw, k]
            while stop:
                _regress(work, 0, regressors, 0, count, chain[stop - count - 1 : stop])
                _absorb(own, height, work)
                constant -= chain[stop - 1]
                stop, count = stop - count - 1, count - 1
            for i in range(rows):
                height[i] += constant
            _invert(own, height)
    return log_masses, z


@inlined
def _whiten(white: Array, first: int, forms: Array, z: Array, start: int) -> None:
    """Rewrite a tile of forms in z as forms in the standard normals behind it."""
    inputs, begin = len(z), np.uint64(start)
    count = np.uint64(min(TILE, z.shape[2] - start))
    for b in range(len(forms)):
        for c in range(inputs + 1):
            keep = 1.0 if c == inputs else 0.0
            for i in range(count):
                white[first + b, c, i] = (
                    keep * forms[b, c, begin + i] + forms[b, 0, begin + i] * z[0, c, begin + i]
                )
            for e in range(1, min(c + 1, inputs)):
                for i in range(count):
                    white[first + b, c, i] += forms[b, e, begin + i] * z[e, c, begin + i]


@inlined
def _product(out: Array, row: int, column: int, white: Array, a: int, b: int) -> None:
    """Write the mean of the product of two forms in standard normals."""
    for i in range(TILE):
        out[row, column, i] = white[a, 0, i] * white[b, 0, i] + white[a, 1, i] * white[b, 1, i]
    for e in range(2, white.shape[1]):
        for i in range(TILE):
            out[row, column, i] += white[a, e, i] * white[b, e, i]


@kernel
def score_moments(
    forms: Array,
    regressors: Array,
    gains: Array,
    chains: Array,
    shares: Array,
    z: Array,
    scores: Indices,
    size: int,
) -> tuple[Array, Array, Array]:
    """Return the moments of scores that are each a residual times a form, by Isserlis' theorem.

    Forms are numbered in this order: the chain's residuals; `forms`, which begin with the shared
    residuals; the regressors; and for each of the `gains`, that gain times a residual. A score is r times
    its form, plus a constant if it is in a log sd. For the chain, that makes r² − 1.

    Parameters
    ----------
    gains : array, (gains, 2, rows)
        Each with the constant that its score adds to gain × r².
    chains, shares, z : array
        As in `condition` for one draw, with each row's masses normalised.
    scores : array, (scores, 4)
        In the order of their forms: each one's residual, its form, its place in the results, and
        how far that place moves from one component to the next.
    size : int
        The number of places. The last are for the components' indicators.

    Returns
    -------
    means : array, (size, rows)
    squares : array, (residuals, rows)
        The mean of each r², in the order of the forms.
    sums : array, (2, size, size)
        Over the rows, the means of score scoreᵀ, and of the part of minus the Hessian that has no
        second derivatives of locations or of log sds.
    """
    components, inputs, _, rows = z.shape
    links, factors = 0, 0
    while links * (2 * len(regressors) + 3 - links) < 2 * chains.shape[1]:
        links += 1
    for t in range(len(scores)):
        factors = max(factors, scores[t, 0] + 1)
    first_regressor = links + len(forms)
    first_gain = first_regressor + len(regressors)
    count = first_gain + len(gains)
    starts = np.zeros(count + 1, np.intp)
    for t in range(len(scores)):
        for b in range(scores[t, 1], count):
            starts[b + 1] += 1

    means, squares = np.zeros((size, rows)), np.zeros((factors, rows))
    sums, units = np.zeros((2, size, size)), np.ones(len(scores))
    white, table = np.zeros((count, inputs + 1, TILE)), np.empty((factors + 1, count, TILE))
    own, share, inverse_sds = np.empty((len(scores), 2, TILE)), np.empty(TILE), np.ones(count)
    for start in range(0, rows, TILE):
        begin, filled = np.uint64(start), np.uint64(min(TILE, rows - start))
        for k in range(components):
            indicator, mass = size - components + k, 0.0
            for i in range(TILE):
                share[i] = 0.0
            for i in range(filled):
                share[i] = means[indicator, begin + i] = shares[k, begin + i]
                mass += shares[k, begin + i]
            sums[0, indicator, indicator] += mass
            _whiten(white, links, forms, z[k], start)
            _whiten(white, first_regressor, regressors, z[k], start)
            at = 0
            for f in range(links):
                width = len(regressors) - links + f
                inverse_sds[f] = _regress(white, f, white, first_regressor, width, chains[k, at:])
                at += width + 1
            for b in range(first_gain, count):
                f = scores[starts[b], 0]
                for e in range(inputs + 1):
                    for i in range(filled):
                        white[b, e, i] = white[f, e, i] * gains[b - first_gain, 0, begin + i]
            for f in range(factors):
                for b in range(count):
                    _product(table, f, b, white, f, b)
                for i in range(filled):
                    squares[f, begin + i] += share[i] * table[f, f, i]

            # `own` holds each score's mean, and the product of its two forms' means.
            for t in range(len(scores)):
                f, b, place = scores[t, 0], scores[t, 1], scores[t, 2] + k * scores[t, 3]
                unit, offset, mean = (1.0 if b == f else inverse_sds[f]), 1.0 * (b == f), 0.0
                for i in range(TILE):
                    own[t, 0, i] = table[f, b, i] - offset
                    own[t, 1, i] = white[f, inputs, i] * white[b, inputs, i]
                for i in range(filled if b >= first_gain else np.uint64(0)):
                    own[t, 0, i] += gains[b - first_gain, 1, begin + i]
                for i in range(filled):
                    part = share[i] * own[t, 0, i] * unit
                    means[place, begin + i] += part
                    mean += part
                units[t] = unit
                sums[0, place, indicator] += mean
                sums[0, indicator, place] += mean

            for b in range(count):
                for c in range(b + 1 if starts[b] < starts[b + 1] else 0):
                    if starts[c] == starts[c + 1]:
                        continue
                    _product(table, factors, 0, white, b, c)
                    for t in range(starts[b], starts[b + 1]):
                        for s in range(starts[c], min(starts[c + 1], t + 1)):
                            f, g, second, bend = scores[t, 0], scores[s, 0], 0.0, 0.0
                            for i in range(TILE):
                                second += share[i] * (
                                    table[f, g, i] * table[factors, 0, i]
                                    + table[f, c, i] * table[g, b, i]
                                    + own[t, 0, i] * own[s, 0, i]
                                    - 2 * own[t, 1, i] * own[s, 1, i]
                                )
                            if f == g:
                                for i in range(TILE):
                                    bend += share[i] * table[factors, 0, i]
                                bend *= 2.0 if b >= first_gain or c == f else 1.0
                            row = scores[t, 2] + k * scores[t, 3]
                            column, unit = scores[s, 2] + k * scores[s, 3], units[t] * units[s]
                            sums[0, row, column] += second * unit
                            sums[1, row, column] += bend * unit
                            sums[0, column, row] = sums[0, row, column]
                            sums[1, column, row] = sums[1, row, column]
    return means, squares, sums
