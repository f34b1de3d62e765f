"""The kernel that takes a mixture's parameters through a table of bins, and its gradient back."""

import numpy as np

from eivppl.numerics.arrays import Array, Indices
from eivppl.numerics.compiled import inlined, kernel
from eivppl.numerics.elementary import exp, log

# A matrix by rows: where each row's entries start, their columns, and their values.
type Sparse = tuple[Indices, Indices, Array]


@kernel
def binned_sums(
    parameters: Array,
    log_sds: Indices,
    points: Array,
    table: Sparse,
    transposed: Sparse,
    slices: int,
    counts: Array,
    most_gain: float,
    least_variance: float,
    blur: float,
    sloped: bool,
) -> tuple[Array, Array, Array]:
    """Return the log-likelihood with its gain, the shifts and, if `sloped`, the gradient.

    The innermost loops all run over the mixtures. A regression's intercept and slopes lie just
    before its log sd, and the log ratios of the weights come last.
    """
    (size, count), (components, inputs) = parameters.shape, log_sds.shape
    exact, ratios = len(points) - inputs, size - components + 1
    value, gradient = np.zeros(count), np.zeros((size, count))
    shift, total = np.zeros((slices - 1, count)), np.zeros(count)

    # The weights, and the components that the bins' blur widens to those given.
    shares, heights = np.empty((components, count)), np.empty((components, count))
    gains, chain = np.empty((components, inputs, count)), np.empty((components, inputs, count))
    for k in range(components):
        for c in range(count):
            heights[k, c] = parameters[ratios + k, c] if k + 1 < components else 0.0
            shares[k, c] = exp(heights[k, c])
            total[c] += shares[k, c]
    for k in range(components):
        for c in range(count):
            shares[k, c] /= total[c]
            heights[k, c] -= log(total[c])
        for i in range(inputs):
            log_sd = parameters[log_sds[k, i]]
            for c in range(count):
                stated = exp(2 * log_sd[c])
                variance = max(stated, least_variance) - blur
                chain[k, i, c] = stated / variance if stated > least_variance else 0.0
                gains[k, i, c] = 1 / np.sqrt(variance)
                heights[k, c] -= 0.5 * log(variance)

    terms = np.empty((points.shape[1], components, count))
    densities, residual = np.zeros((points.shape[1], count)), np.empty(count)
    for p in range(points.shape[1]):
        for k in range(components):
            for c in range(count):
                total[c] = heights[k, c]
            for i in range(inputs):
                _residual(parameters, log_sds[k, i], points, p, exact + i, residual)
                for c in range(count):
                    total[c] -= 0.5 * (residual[c] * gains[k, i, c]) ** 2
            for c in range(count):
                # Numbers too small to be normal floats are very slow to work with.
                term = exp(max(total[c], -300.0))
                terms[p, k, c] = term
                densities[p, c] += term

    sums = _product(table, densities).reshape(len(counts), slices, count)
    for b in range(len(counts)):
        rows = counts[b]
        for c in range(count):
            likelihood = max(sums[b, 0, c], 1e-100)
            value[c] += rows * log(likelihood)
            sums[b, 0, c] = 1 / likelihood
        for s in range(1, slices):
            for c in range(count):
                sums[b, s, c] *= sums[b, 0, c]
                shift[s - 1, c] += sums[b, s, c]
    damping = np.zeros(count)
    for s in range(slices - 1):
        for c in range(count):
            damping[c] += shift[s, c] ** 2
    for c in range(count):
        level = 1 - 2 / (1 + exp(damping[c] / most_gain))
        value[c] += most_gain * level
        damping[c] = 1 - level**2

    if sloped:
        # The chain rule, back through the bins and the points to the components.
        pulls = np.empty(sums.shape)
        for b in range(len(counts)):
            rows = counts[b]
            for c in range(count):
                pulls[b, 0, c] = rows * sums[b, 0, c]
            for s in range(1, slices):
                for c in range(count):
                    pulls[b, s, c] = shift[s - 1, c] * damping[c] * sums[b, 0, c]
                for c in range(count):
                    pulls[b, 0, c] -= pulls[b, s, c] * sums[b, s, c]
        masses = _product(transposed, pulls.reshape(len(counts) * slices, count))
        members = np.zeros((components, count))
        for p in range(points.shape[1]):
            for k in range(components):
                for c in range(count):
                    total[c] = masses[p, c] * terms[p, k, c]
                    members[k, c] += total[c]
                for i in range(inputs):
                    last, first = log_sds[k, i], log_sds[k, i] - exact - i - 1
                    _residual(parameters, last, points, p, exact + i, residual)
                    for c in range(count):
                        pull = total[c] * residual[c] * gains[k, i, c] ** 2
                        gradient[last, c] += pull * residual[c]
                        residual[c] = pull
                    for j in range(exact + i + 1):
                        regressor = points[j - 1, p] if j else 1.0
                        for c in range(count):
                            gradient[first + j, c] += regressor * residual[c]
        for c in range(count):
            total[c] = 0.0
        for k in range(components):
            for c in range(count):
                total[c] += members[k, c]
            for i in range(inputs):
                last = log_sds[k, i]
                for c in range(count):
                    gradient[last, c] = (gradient[last, c] - members[k, c]) * chain[k, i, c]
        for k in range(components - 1):
            for c in range(count):
                gradient[ratios + k, c] = members[k, c] - shares[k, c] * total[c]
    return value, shift, gradient


@kernel
def _product(matrix: Sparse, right: Array) -> Array:
    """Multiply, taking four entries at a time so that the result is written less often."""
    starts, columns, values = matrix
    out = np.zeros((len(starts) - 1, right.shape[1]))
    for row in range(len(out)):
        whole = starts[row + 1] - (starts[row + 1] - starts[row]) % 4
        for e in range(starts[row], whole, 4):
            p, q, r, s = columns[e], columns[e + 1], columns[e + 2], columns[e + 3]
            t, u, v, w = values[e], values[e + 1], values[e + 2], values[e + 3]
            for c in range(out.shape[1]):
                out[row, c] += t * right[p, c] + u * right[q, c] + v * right[r, c] + w * right[s, c]
        for e in range(whole, starts[row + 1]):
            p, t = columns[e], values[e]
            for c in range(out.shape[1]):
                out[row, c] += t * right[p, c]
    return out


@inlined
def _residual(parameters: Array, log_sd: int, points: Array, p: int, own: int, out: Array) -> None:
    """Fill `out` with the regressor `own` at point p, less its regression on those before it."""
    first, value = log_sd - own - 1, points[own, p]
    for c in range(len(out)):
        out[c] = value - parameters[first, c]
    for j in range(own):
        regressor = points[j, p]
        for c in range(len(out)):
            out[c] -= regressor * parameters[first + 1 + j, c]
