"""Gauss rules for discrete distributions (Stieltjes' procedure, then Golub and Welsch's)."""

from collections.abc import Callable

import numpy as np

from eivppl.numerics.arrays import Array


def recurrence(
    nodes: Array, expect: Callable[[Array], Array], spread: Callable[[Array], Array], order: int
) -> Array:
    """Return the Jacobi matrices (rows, order, order) of each row's orthonormal polynomials.

    `expect` takes values at the `nodes` to their mean in each row, and `spread` takes a value
    for each row back to the nodes.
    """
    before, current, norm = np.zeros(nodes.shape), np.ones(nodes.shape), None
    matrix = np.zeros((len(expect(current)), order, order))
    for k in range(order):
        product = nodes * current
        matrix[:, k, k] = centre = expect(product * current)
        if k + 1 < order:
            following = product - spread(centre) * current
            if norm is not None:
                following -= spread(norm) * before
            matrix[:, k + 1, k] = norm = np.sqrt(expect(following * following))
            before, current = current, following / spread(norm)
    return np.nan_to_num(matrix, posinf=0.0, neginf=0.0)


def gauss_rule(jacobi: Array, order: int) -> tuple[Array, Array]:
    """Return nodes and weights (order, rows) that match 2 × order − 1 moments of each row."""
    nodes, vectors = np.linalg.eigh(jacobi[:, :order, :order])
    return np.ascontiguousarray(nodes.T), np.ascontiguousarray(vectors[:, 0].T) ** 2
