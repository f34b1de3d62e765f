"""Normalising the weights of each row's nodes."""

import numpy as np

from eivppl.numerics.arrays import Array, Indices
from eivppl.numerics.compiled import kernel
from eivppl.numerics.elementary import exp, log


@kernel
def normalised(log_density: Array, log_weights: Array, row: Indices) -> tuple[Array, Array]:
    """Return each row's log Σ weight × density, and each node's share of that sum.

    Both arrays are (nodes, columns), and `row` is each column's, in order.
    """
    (nodes, columns), rows = log_density.shape, row[-1] + 1
    shares, by_column = np.empty((nodes, columns)), np.empty(columns)
    peak, mass = np.empty(rows), np.zeros(rows)
    by_column[:], peak[:] = -1e300, -1e300
    for k in range(nodes):
        for c in range(columns):
            value = shares[k, c] = log_density[k, c] + log_weights[k, c]
            by_column[c] = value if value > by_column[c] else by_column[c]
    for c in range(columns):
        peak[row[c]] = max(peak[row[c]], by_column[c])
    sums = np.zeros(columns)
    for c in range(columns):
        by_column[c] = peak[row[c]]
    for k in range(nodes):
        for c in range(columns):
            shares[k, c] = exp(shares[k, c] - by_column[c])
            sums[c] += shares[k, c]
    for c in range(columns):
        mass[row[c]] += sums[c]
    for c in range(columns):
        by_column[c] = 1 / max(mass[row[c]], 1e-300)
    for k in range(nodes):
        for c in range(columns):
            shares[k, c] *= by_column[c]
    for r in range(rows):
        peak[r] += log(mass[r])
    return peak, shares
