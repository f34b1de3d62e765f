"""Kernels for rows whose density in z is a mixture of products of normal factors.

A *form* is an affine function of z for each row: its slopes and then its constant, (inputs + 1,
rows). A factor is exp(−½ r²), where its residual r is a form. Some factors are shared by all the
components. Each component adds a *chain* of regressions: the last few of some forms, the
regressors, each on all those before it. The chain holds each one's coefficients and then its log
sd. The work is least if the slopes are in the reverse of the order of those regressions.
"""

import numpy as np

from eivppl.numerics.arrays import Array, Indices
from eivppl.numerics.compiled import inlined, kernel
from eivppl.numerics.elementary import exp, log

# Rows that `score_moments` works on at a time, so that its tables stay in the cache.
TILE = 128
# How many coefficients of each score it writes out before it sums their products.
SLABS = 3


@inlined
def _regress(out: Array, to: int, forms: Array, first: int, count: int, chain: Array) -> float:
    """Write the residual of form `first + count` on those before it. Return its inverse sd."""
    inverse_sd = exp(-chain[count])
    for e in range(forms.shape[1]):
        intercept = chain[0]
        for i in range(forms.shape[2]):
            out[to, e, i] = (
                forms[first + count, e, i] - intercept * forms[first, e, i]
            ) * inverse_sd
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


@kernel
def _add_products(sums: Array, values: Array, chosen: Indices, length: int) -> None:
    """Add the inner products of the `chosen` rows of `values` to the lower triangle of `sums`.

    They are taken three by three, so that the sums stay in registers.
    """
    last = len(chosen) - 1
    for j in range(0, last + 1, 3):
        a, b, c = chosen[j], chosen[min(j + 1, last)], chosen[min(j + 2, last)]
        for k in range(0, j + 1, 3):
            p, q, r = chosen[k], chosen[min(k + 1, last)], chosen[min(k + 2, last)]
            ap = aq = ar = bp = bq = br = cp = cq = cr = 0.0
            for i in range(length):
                x, y, z = values[p, i], values[q, i], values[r, i]
                ap, aq, ar = ap + values[a, i] * x, aq + values[a, i] * y, ar + values[a, i] * z
                bp, bq, br = bp + values[b, i] * x, bq + values[b, i] * y, br + values[b, i] * z
                cp, cq, cr = cp + values[c, i] * x, cq + values[c, i] * y, cr + values[c, i] * z
            block = (ap, aq, ar, bp, bq, br, cp, cq, cr)
            for down in range(min(3, last + 1 - j)):
                for across in range(min(3, last + 1 - k)):
                    sums[chosen[j + down], chosen[k + across]] += block[3 * down + across]


@inlined
def _add_spread(
    sums: Array, slabs: Array, white: Array, root: Array, scores: Indices, chosen: Indices
) -> None:
    """Add the products of the scores' coefficients, of which those of 1 are in the first slab.

    With many inputs most coefficients are zero, since a regression involves only the earlier ones.
    """
    count, inputs = len(scores), white.shape[1] - 1
    has = np.empty(white.shape[:2], np.bool_)
    for b in range(len(white)):
        for e in range(inputs + 1):
            some = False
            for i in range(TILE):
                some |= white[b, e, i] != 0
            has[b, e] = some
    for t in range(count + 1):
        chosen[t] = 1
    used = 1
    for e in range(inputs - 1, -1, -1):
        for c in range(e, inputs + 1):
            half, to = 0.5**0.5 if c == e else 1.0, np.uint64(used * TILE)
            for t in range(count):
                f, b = scores[t, 0], scores[t, 1]
                if (has[f, e] and has[b, c]) or (has[f, c] and has[b, e]):
                    for i in range(0 if chosen[t] else used * TILE):
                        slabs[t, i] = 0.0
                    chosen[t] = 1
                for i in range(np.uint64(TILE * chosen[t])):
                    slabs[t, to + i] = (half * root[i]) * (
                        white[f, e, i] * white[b, c, i] + white[f, c, i] * white[b, e, i]
                    )
            used += 1
            if used == SLABS or (e == 0 and c == inputs):
                active = 0
                for t in range(count + 1):
                    if chosen[t]:
                        chosen[active] = t
                        active += 1
                _add_products(sums, slabs, chosen[:active], used * TILE)
                used = 0
                for t in range(count + 1):
                    chosen[t] = 0


@inlined
def _add_designs(
    sums: Array, slabs: Array, white: Array, root: Array, scores: Indices, chosen: Indices
) -> None:
    """Add the mean products of the scores' forms, between the scores of each one factor."""
    count, width = len(scores), white.shape[1]
    for start in range(0, width, SLABS):
        used, first = min(SLABS, width - start), 0
        for t in range(count):
            b, chosen[t] = scores[t, 1], t
            for e in range(used):
                to = np.uint64(e * TILE)
                for i in range(np.uint64(TILE)):
                    slabs[t, to + i] = root[i] * white[b, start + e, i]
            if t + 1 == count or scores[t + 1, 0] != scores[t, 0]:
                _add_products(sums, slabs, chosen[first : t + 1], used * TILE)
                first = t + 1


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
    """Return the moments of scores that are each a residual times a form.

    In standard normals u, such a score is a sum over 1, each u, each (u² − 1) / √2 and each product
    of two. These are orthonormal, so the mean of two scores' product sums those of their
    coefficients.

    Forms are numbered in this order: the chain's residuals; `forms`, which begin with the shared
    residuals; the regressors; and for each of the `gains`, that gain times a residual. A score is r
    times its form, plus a constant if it is in a log sd. For the chain, that makes r² − 1.

    Parameters
    ----------
    gains : array, (gains, 2, rows)
        Each with the constant that its score adds to gain × r².
    chains, shares, z : array
        As in `condition` for one draw, with each row's masses normalised.
    scores : array, (scores, 4)
        In the order of their residuals: each one's residual, its form, its place in the results,
        and how far that place moves from one component to the next.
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
    count, factors, links = len(scores), scores[-1, 0] + 1 if len(scores) else 0, 0
    while links * (2 * len(regressors) + 1 - links) < 2 * chains.shape[1]:
        links += 1
    first_regressor = links + len(forms)
    first_gain = first_regressor + len(regressors)

    means, squares = np.zeros((size, rows)), np.zeros((factors, rows))
    own, units = np.zeros((components, 2, count + 1, count + 1)), np.ones((components, count + 1))
    white, root = np.zeros((first_gain + len(gains), inputs + 1, TILE)), np.empty(TILE)
    slabs, inverse_sds = np.zeros((count + 1, SLABS * TILE)), np.ones(len(white))
    chosen = np.empty(count + 1, np.intp)
    for start in range(0, rows, TILE):
        begin, filled = np.uint64(start), np.uint64(min(TILE, rows - start))
        for k in range(components):
            for i in range(TILE):
                root[i] = 0.0
            for i in range(filled):
                means[size - components + k, begin + i] = shares[k, begin + i]
                root[i] = np.sqrt(shares[k, begin + i])
            _whiten(white, links, forms, z[k], start)
            _whiten(white, first_regressor, regressors, z[k], start)
            at = 0
            for f in range(links):
                width = len(regressors) - links + f
                inverse_sds[f] = _regress(white, f, white, first_regressor, width, chains[k, at:])
                at += width + 1
            for t in range(count):
                f, b = scores[t, 0], scores[t, 1]
                for e in range(inputs + 1 if b >= first_gain else 0):
                    for i in range(filled):
                        white[b, e, i] = white[f, e, i] * gains[b - first_gain, 0, begin + i]
            for f in range(links, factors):
                for e in range(inputs + 1):
                    for i in range(filled):
                        squares[f, begin + i] += (root[i] * white[f, e, i]) ** 2

            # The coefficients of 1 are the scores' means. The indicator has no others.
            for t in range(count):
                f, b, place = scores[t, 0], scores[t, 1], scores[t, 2] + k * scores[t, 3]
                unit = units[k, t] = 1.0 if b == f else inverse_sds[f]
                for i in range(TILE):
                    slabs[t, i] = white[f, 0, i] * white[b, 0, i] - (1.0 if b == f else 0.0)
                for e in range(1, inputs + 1):
                    for i in range(TILE):
                        slabs[t, i] += white[f, e, i] * white[b, e, i]
                for i in range(filled if b >= first_gain else np.uint64(0)):
                    slabs[t, i] += gains[b - first_gain, 1, begin + i]
                for i in range(TILE):
                    slabs[t, i] *= root[i]
                for i in range(filled):
                    means[place, begin + i] += slabs[t, i] * root[i] * unit
            for i in range(TILE):
                slabs[count, i] = root[i]
            _add_spread(own[k, 0], slabs, white, root, scores, chosen)
            _add_designs(own[k, 1], slabs, white, root, scores, chosen)

    sums, places = np.zeros((2, size, size)), np.empty(count + 1, np.intp)
    in_log_sd = np.zeros(count + 1, np.bool_)
    for k in range(components):
        places[count] = size - components + k
        for t in range(count):
            places[t] = scores[t, 2] + k * scores[t, 3]
            in_log_sd[t] = scores[t, 1] == scores[t, 0] or scores[t, 1] >= first_gain
        for t in range(count + 1):
            for s in range(count + 1):
                a, b, unit = max(t, s), min(t, s), units[k, t] * units[k, s]
                sums[0, places[t], places[s]] += own[k, 0, a, b] * unit
                unit *= 2.0 if in_log_sd[t] or in_log_sd[s] else 1.0
                sums[1, places[t], places[s]] += own[k, 1, a, b] * unit
    return means, squares, sums
