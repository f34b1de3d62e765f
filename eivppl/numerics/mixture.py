"""Kernels for a mixture of Gaussians, each written as a chain of regressions.

The parameters are, for each component and each variable, the intercept, the slopes on the
covariates and on the variables before it, and the log sd; then the log ratio of each weight to the
last.
"""

import numpy as np

from eivppl.numerics.arrays import Array, Indices
from eivppl.numerics.compiled import inlined, kernel
from eivppl.numerics.elementary import exp, log

# Points are summed in runs of about this many, whose products stay in the nearest cache.
RUN = 512


@inlined
def _log_weights(parameters: Array, out: Array) -> None:
    first, whole = len(parameters) + 1 - len(out), 1.0
    for k in range(len(out) - 1):
        whole += exp(parameters[first + k])
    out[-1] = -log(whole)
    for k in range(len(out) - 1):
        out[k] = parameters[first + k] + out[-1]


@kernel
def component_terms(
    v: Array, covariates: Array, parameters: Array, components: int, constant: float
) -> tuple[Array, Array]:
    """Return each component's weighted log density, plus a constant, and its residuals.

    The points have the shape (a, b, c), and each b has parameters of its own.

    Parameters
    ----------
    v : array of shape (variables, a, b, c)
    covariates : array of shape (covariates, a or 1, b, c)
    parameters : array of shape (size, b)

    Returns
    -------
    terms, residuals : array of shape (components, a, b, c) and (components, variables, a, b, c)
    """
    variables, outer, groups, inner = v.shape
    exact, log_weights = len(covariates), np.empty(components)
    terms = np.empty((components, outer, groups, inner))
    residuals, mean = np.empty((components, variables, outer, groups, inner)), np.empty(inner)
    for b in range(groups):
        at = 0
        _log_weights(parameters[:, b], log_weights)
        for k in range(components):
            for i in range(variables):
                first, at = at, at + 1 + exact
                log_sd = parameters[at + i, b]
                scale, height = exp(-log_sd), constant + log_weights[k] - log_sd
                for a in range(outer):
                    if a < covariates.shape[1]:
                        mean[:] = parameters[first, b]
                        for j in range(exact):
                            slope = parameters[first + 1 + j, b]
                            for c in range(inner):
                                mean[c] += slope * covariates[j, a, b, c]
                    residual, term = residuals[k, i, a, b], terms[k, a, b]
                    for c in range(inner):
                        residual[c] = (v[i, a, b, c] - mean[c]) * scale
                    for j in range(i):
                        slope = parameters[at + j, b] * scale
                        for c in range(inner):
                            residual[c] -= slope * v[j, a, b, c]
                    if i:
                        for c in range(inner):
                            term[c] -= log_sd + 0.5 * residual[c] * residual[c]
                    else:
                        for c in range(inner):
                            term[c] = height - 0.5 * residual[c] * residual[c]
                at += i + 1
    return terms, residuals


@kernel
def into_shares(terms: Array) -> Array:
    """Turn log terms (components, points) into shares in place. Return the log of their sum."""
    components, points = terms.shape
    logs, sums = np.empty(points), np.empty(RUN)
    for start in range(0, points, RUN):
        peak = logs[start : start + RUN]
        peak[:], sums[:] = -1e300, 0.0
        for k in range(components):
            own = terms[k, start : start + RUN]
            for c in range(len(peak)):
                peak[c] = own[c] if own[c] > peak[c] else peak[c]
        for k in range(components):
            own = terms[k, start : start + RUN]
            for c in range(len(peak)):
                own[c] = exp(own[c] - peak[c])
                sums[c] += own[c]
        for c in range(len(peak)):
            peak[c] += log(sums[c])
            sums[c] = 1 / sums[c]
        for k in range(components):
            own = terms[k, start : start + RUN]
            for c in range(len(peak)):
                own[c] *= sums[c]
    return logs


@kernel
def score_moments(
    v: Array,
    covariates: Array,
    parameters: Array,
    shares: Array,
    residuals: Array,
    mass: Array,
    others: Array,
) -> tuple[Array, Array]:
    """Return the sums over nodes that Fisher's and Louis' identities need of the mixture.

    `v`, `shares`, `residuals` and `others`, the scores in other parameters, end in the shape of
    `mass`, (nodes, columns). `covariates` is (covariates, columns).

    Returns
    -------
    scores : array of shape (size, columns)
        Σ mass × score.
    information : array of shape (size, others + size)
        −Σ mass × (Hessian + score scoreᵀ). In it the components have no cross terms.
    """
    (nodes, columns), components = mass.shape, len(shares)
    variables, exact, named, size = len(v), len(covariates), len(others), len(parameters)
    own_size, width = (size + 1) // components - 1, exact + variables
    ratios = components * own_size
    weights = np.empty(components)
    _log_weights(parameters, weights)
    for k in range(components):
        weights[k] = exp(weights[k])

    # A component's scores, then 1, against the other scores, its own, and 1.
    moments = np.zeros((components, own_size + 1, named + own_size + 1))
    design = np.zeros((components, width, width))
    scores, counts = np.zeros((size, columns)), np.zeros((components, columns))
    run = min(max(RUN // columns, 1), nodes)
    for start in range(0, nodes, run):
        count = min(run, nodes - start)
        right = np.empty((named + own_size + 1, count * columns))
        left = np.empty((own_size + 1, count * columns))
        regressors = np.empty((width, count * columns))
        right[-1], regressors[0] = 1.0, 1.0
        for q in range(count):
            here = slice(q * columns, (q + 1) * columns)
            for a in range(named):
                _copy(others[a, start + q], right[a, here])
            for j in range(1, width):
                source = covariates[j - 1] if j <= exact else v[j - 1 - exact, start + q]
                _copy(source, regressors[j, here])
        weighted = np.empty((width, count * columns))
        for k in range(components):
            share, part = shares[k, start : start + count].ravel(), left[-1]
            _multiply(share, mass[start : start + count].ravel(), part)
            at = 0
            for i in range(variables):
                residual = residuals[k, i, start : start + count].ravel()
                scale = exp(-parameters[k * own_size + at + 1 + exact + i])
                for j in range(1 + exact + i):
                    score, regressor, product = right[named + at], regressors[j], left[at]
                    for c in range(len(part)):
                        score[c] = residual[c] * regressor[c] * scale
                        product[c] = score[c] * part[c]
                    at += 1
                score, product = right[named + at], left[at]
                for c in range(len(part)):
                    score[c] = residual[c] * residual[c] - 1
                    product[c] = score[c] * part[c]
                at += 1
            _add(np.dot(left, right.T).ravel(), moments[k].ravel())
            if width > 1:
                for j in range(width):
                    _multiply(regressors[j], part, weighted[j])
                _add(np.dot(weighted, regressors.T).ravel(), design[k].ravel())
            for q in range(count):
                here = slice(q * columns, (q + 1) * columns)
                _add(part[here], counts[k])
                for a in range(own_size):
                    _add(left[a, here], scores[k * own_size + a])

    information = np.zeros((size, named + size))
    for k in range(components):
        first, own, held = k * own_size, moments[k], moments[k, -1, -1]
        design[k, 0, 0] = held
        for a in range(own_size):
            for b in range(named + own_size):
                information[first + a, b if b < named else b + first] = -own[a, b]
        at = 0
        for i in range(variables):
            last = at + 1 + exact + i
            precision = exp(-2 * parameters[first + last])
            for a in range(at, last):
                for b in range(at, last):
                    information[first + a, named + first + b] += (
                        design[k, a - at, b - at] * precision
                    )
                information[first + a, named + first + last] += 2 * own[a, -1]
                information[first + last, named + first + a] += 2 * own[a, -1]
            information[first + last, named + first + last] += 2 * (own[last, -1] + held)
            at = last + 1
        for r in range(components - 1):
            toward = (r == k) - weights[r]
            for c in range(columns):
                scores[ratios + r, c] += toward * counts[k, c]
            for b in range(named):
                information[ratios + r, b] -= toward * own[-1, b]
            for a in range(own_size):
                information[first + a, named + ratios + r] = -toward * own[a, -1]
                information[ratios + r, named + first + a] = -toward * own[a, -1]
            for s in range(components - 1):
                hessian = weights[r] * ((r == s) - weights[s])
                both = toward * ((s == k) - weights[s])
                information[ratios + r, named + ratios + s] += held * (hessian - both)
    return scores, information


@kernel
def log_prior(
    parameters: Array, means: Array, sds: Array, concentration: float, curved: bool
) -> tuple[Array, Array, Array]:
    """Return a prior's log density, less its constant, at parameters of shape (count, size).

    It is normal on the first of them, and Dirichlet on the weights. The gradient follows, and
    minus the Hessian, which is left empty unless `curved`.
    """
    (count, size), normal = parameters.shape, len(means)
    values, gradient = np.zeros(count), np.empty((count, size))
    curvature, weights = np.zeros((count * curved, size, size)), np.empty(size - normal + 1)
    for b in range(count):
        for a in range(normal):
            standard = (parameters[b, a] - means[a]) / sds[a]
            values[b] -= 0.5 * standard * standard
            gradient[b, a] = -standard / sds[a]
            if curved:
                curvature[b, a, a] = 1 / (sds[a] * sds[a])
        _log_weights(parameters[b], weights)
        for k in range(len(weights)):
            values[b] += concentration * weights[k]
            weights[k] = exp(weights[k])
        whole = concentration * len(weights)
        for r in range(size - normal):
            gradient[b, normal + r] = concentration - whole * weights[r]
            for s in range((size - normal) * curved):
                curvature[b, normal + r, normal + s] = whole * weights[r] * ((r == s) - weights[s])
    return values, gradient, curvature


@kernel
def k_means(points: Array, groups: Indices, count: int, steps: int) -> None:
    """Improve the `groups` of points (variables, rows) in place, by Lloyd's steps."""
    variables, rows = points.shape
    for _ in range(steps):
        centres, sizes = np.zeros((count, variables)), np.zeros(count)
        for r in range(rows):
            sizes[groups[r]] += 1
            for i in range(variables):
                centres[groups[r], i] += points[i, r]
        least, distance = np.full(rows, np.inf), np.empty(rows)
        for k in range(count):
            distance[:] = 0.0
            for i in range(variables):
                centre = centres[k, i] / max(sizes[k], 1.0)
                for r in range(rows):
                    distance[r] += (points[i, r] - centre) ** 2
            for r in range(rows):
                groups[r] = k if distance[r] < least[r] else groups[r]
                least[r] = min(least[r], distance[r])


@kernel
def _copy(source: Array, out: Array) -> None:
    # A plain loop, where a slice assignment would first check for overlap.
    for c in range(len(out)):
        out[c] = source[c]


@kernel
def _add(source: Array, out: Array) -> None:
    for c in range(len(out)):
        out[c] += source[c]


@kernel
def _multiply(left: Array, right: Array, out: Array) -> None:
    for c in range(len(out)):
        out[c] = left[c] * right[c]
