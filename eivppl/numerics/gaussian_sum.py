"""Kernels for sums of Gaussians, of which each element of a batch has its own.

Points end in the axes (a, b, c), and those that differ only in b share their Gaussians. So
`log_masses` is (components, a, c), `means` is (components, dimensions, a, c), and `roots`, the
lower Cholesky factors of the precisions, is (components, dimensions, dimensions, a, c).
"""

import numpy as np

from eivppl.numerics.arrays import LOG_ROOT_2PI, Array
from eivppl.numerics.compiled import kernel
from eivppl.numerics.elementary import log


@kernel
def coloured(shares: Array, means: Array, roots: Array, standard: Array, uniform: Array) -> Array:
    """Map standard normal points to those of the components that `uniform` picks by `shares`."""
    size, outer, repeats, inner = standard.shape
    z, chosen, remaining = np.empty(standard.shape), np.empty(inner, np.uint64), np.empty(inner)
    for a in range(outer):
        for b in range(repeats):
            for c in range(inner):
                chosen[c], remaining[c] = 0, uniform[a, b, c]
            for k in range(len(shares) - 1):
                for c in range(inner):
                    remaining[c] -= shares[k, a, c]
                    chosen[c] += remaining[c] > 0
            for i in range(size - 1, -1, -1):
                for c in range(inner):
                    z[i, a, b, c] = standard[i, a, b, c]
                for j in range(i + 1, size):
                    for c in range(inner):
                        z[i, a, b, c] -= roots[chosen[c], j, i, a, c] * z[j, a, b, c]
                for c in range(inner):
                    z[i, a, b, c] /= roots[chosen[c], i, i, a, c]
            for i in range(size):
                for c in range(inner):
                    z[i, a, b, c] += means[chosen[c], i, a, c]
    return z


@kernel
def log_terms(log_masses: Array, means: Array, roots: Array, z: Array) -> Array:
    """Return each component's log density at z, (components, a, b, c)."""
    size, outer, repeats, inner = z.shape
    terms = np.empty((len(means), outer, repeats, inner))
    peak, standard = np.empty(inner), np.empty(inner)
    for k in range(len(means)):
        for a in range(outer):
            for c in range(inner):
                peak[c] = log_masses[k, a, c] - size * LOG_ROOT_2PI
            for i in range(size):
                for c in range(inner):
                    peak[c] += log(roots[k, i, i, a, c])
            for b in range(repeats):
                term = terms[k, a, b]
                for c in range(inner):
                    term[c] = peak[c]
                for i in range(size):
                    standard[:] = 0.0
                    for j in range(i, size):
                        root, mean, point = roots[k, j, i, a], means[k, j, a], z[j, a, b]
                        for c in range(inner):
                            standard[c] += root[c] * (point[c] - mean[c])
                    for c in range(inner):
                        term[c] -= 0.5 * standard[c] * standard[c]
    return terms
