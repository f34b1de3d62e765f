"""Linear least squares by Householder's QR factorisation, a block of points at a time.

Only the triangle R is kept, with Qᵀ times any targets in further columns: (parameters, width).
It stays accurate where the parameters as written are almost perfectly correlated.
"""

from math import copysign, isfinite, sqrt

import numpy as np

from eivppl.numerics.arrays import Array, Mask
from eivppl.numerics.compiled import dense, kernel

# Directions that move the fit by less than this, relative to their parameters, are rounding noise.
SINGULAR = 1e-13
# So many points of every column stay in the cache together.
BLOCK = 128
UNDERFLOW = 1e-305
ROUNDING, MOST_SWEEPS = 1e-15, 40

# The slopes and curvatures, each (batch, parameters), of a log prior on single parameters.
type Penalty = tuple[Array, Array]


def compressed(jacobian: Array, weights: Array) -> Array:
    """Return a square Jacobian with the information of one of shape (outputs, parameters, rows).

    The `weights`, (outputs, rows), multiply its rows.
    """
    outputs, size, rows = jacobian.shape
    triangle = np.zeros((size, size))
    _compress(triangle, dense(jacobian, jacobian.shape), dense(weights, (outputs, rows)))
    return triangle.T.copy()


def solve(columns: Array, targets: Array, penalty: Penalty | None = None) -> tuple[Array, Mask]:
    """Return the best coefficients (batch, targets, parameters), and whether they are unique.

    `columns` is (batch, parameters, points) and `targets` is (batch, targets, points). Where the
    columns leave a choice, the coefficients are the least. A penalty pulls on the first target's.
    """
    batch, size, _ = columns.shape
    solved, unique = np.empty((batch, targets.shape[1], size)), np.empty(batch, dtype=bool)
    arrays = dense(columns, columns.shape), dense(targets, targets.shape)
    _solve_each(solved, unique, *arrays, *dense_penalty(penalty, batch, size))
    return solved, unique


def standard_axes(jacobian: Array, curvature: Array | None = None) -> tuple[Array, Array]:
    """Return a square root of the covariance of one problem, and how well each axis is known.

    The second is the singular values of the Jacobian, (parameters, points), once each parameter's
    part is scaled to unit length. A singular axis is left at unit length, so that the root is
    always invertible. A prior's `curvature` adds to the information.
    """
    size = len(jacobian)
    root, singular = np.empty((size, size)), np.empty(size)
    ridge = dense(0.0 if curvature is None else curvature, (size,))
    if not _standard_axes(root, singular, dense(jacobian, jacobian.shape), ridge):
        raise np.linalg.LinAlgError("the Jacobian is not finite")
    return root, singular


def dense_penalty(penalty: Penalty | None, batch: int, size: int) -> Penalty:
    if penalty is None:
        nothing = np.zeros((batch, size))
        return nothing, nothing
    return dense(penalty[0], (batch, size)), dense(penalty[1], (batch, size))


@kernel
def _reflect(triangle: Array, block: Array, count: int) -> None:
    """Add to a triangle the first `count` points of a block (width, any), which is used up."""
    size, width = triangle.shape
    for k in range(size):
        squares = 0.0
        for i in range(count):
            squares += block[k, i] * block[k, i]
        if squares < UNDERFLOW:
            continue
        head = triangle[k, k]
        norm = copysign(sqrt(head * head + squares), head)
        lead = head + norm
        triangle[k, k], factor = -norm, 1 / (norm * lead)
        for j in range(k + 1, width):
            share = lead * triangle[k, j]
            for i in range(count):
                share += block[k, i] * block[j, i]
            if share != 0.0:
                share *= factor
                triangle[k, j] -= share * lead
                for i in range(count):
                    block[j, i] -= share * block[k, i]


@kernel
def _compress(triangle: Array, jacobian: Array, weights: Array) -> None:
    outputs, size, rows = jacobian.shape
    block = np.empty((size, BLOCK))
    for output in range(outputs):
        for start in range(0, rows, BLOCK):
            count, weight = min(BLOCK, rows - start), weights[output, start:]
            for k in range(size):
                column = jacobian[output, k, start:]
                for i in range(count):
                    block[k, i] = column[i] * weight[i]
            _reflect(triangle, block, count)


@kernel
def factorise(triangle: Array, columns: Array, targets: Array, block: Array) -> None:
    """Fill the triangle of one problem. `block` is room to work in, (width, BLOCK + parameters)."""
    (size, width), points = triangle.shape, columns.shape[1]
    triangle.fill(0.0)
    for start in range(0, points, BLOCK):
        count = min(BLOCK, points - start)
        for k in range(width):
            column = columns[k, start:] if k < size else targets[k - size, start:]
            for i in range(count):
                block[k, i] = column[i]
        _reflect(triangle, block, count)


@kernel
def add_ridge(triangle: Array, curvature: Array, block: Array) -> None:
    """Add Σ curvature × coefficient² to the sum of squares."""
    size, width = triangle.shape
    for k in range(width):
        for i in range(size):
            block[k, i] = sqrt(curvature[k]) if i == k else 0.0
    _reflect(triangle, block, size)


@kernel
def column_norm(triangle: Array, k: int) -> float:
    squares = 0.0
    for i in range(len(triangle)):
        squares += triangle[i, k] * triangle[i, k]
    return sqrt(squares)


@kernel
def substitute(
    solved: Array, triangle: Array, slope: Array, damping: float, block: Array
) -> tuple[float, bool]:
    """Fill in the coefficients (targets, parameters), under Marquardt's damping.

    The triangle is used up. Returned is what the first target's squares would fall by undamped,
    and whether the coefficients are then unique.
    """
    size, width = triangle.shape
    scales, pull = np.empty(size), np.empty(size)
    for k in range(size):
        norm = column_norm(triangle, k)
        scales[k] = 1 / norm if norm > 0 and isfinite(norm) else 0.0
        for i in range(k + 1):
            triangle[i, k] *= scales[k]
    fall, unique = 0.0, True
    for k in range(size):
        pull[k] = 0.0
        if abs(triangle[k, k]) > SINGULAR:
            pull[k] = slope[k] * scales[k]
            for i in range(k):
                pull[k] -= triangle[i, k] * pull[i]
            pull[k] /= triangle[k, k]
            triangle[k, size] += pull[k]
            fall += triangle[k, size] ** 2
        else:
            # This row's direction is noise. What it holds of later columns goes to their rows,
            # and the faintest ridge then picks the least of the equal solutions.
            for j in range(width):
                block[j, 0], triangle[k, j] = triangle[k, j] if j > k else 0.0, 0.0
            # A literal 1 would have Numba compile the reflection a second time.
            _reflect(triangle, block, min(size, 1))
            damping, unique = max(damping, SINGULAR**2), False
    if damping > 0:
        pull.fill(damping)
        add_ridge(triangle, pull, block)
    for target in range(width - size):
        for k in range(size - 1, -1, -1):
            left = triangle[k, size + target]
            for j in range(k + 1, size):
                left -= triangle[k, j] * solved[target, j]
            solved[target, k] = left / triangle[k, k]
        for k in range(size):
            solved[target, k] *= scales[k]
    return fall, unique


@kernel
def _solve_each(
    solved: Array, unique: Mask, columns: Array, targets: Array, slopes: Array, curvatures: Array
) -> None:
    batch, count, size = solved.shape
    triangle, block = np.empty((size, size + count)), np.empty((size + count, BLOCK + size))
    for member in range(batch):
        factorise(triangle, columns[member], targets[member], block)
        add_ridge(triangle, curvatures[member], block)
        unique[member] = substitute(solved[member], triangle, slopes[member], 0.0, block)[1]


@kernel
def _standard_axes(root: Array, singular: Array, jacobian: Array, curvature: Array) -> bool:
    size = len(root)
    triangle, block = np.empty((size, size)), np.empty((size, BLOCK + size))
    factorise(triangle, jacobian, jacobian, block)
    add_ridge(triangle, curvature, block)
    # Each row holds a column of the scaled triangle, and then the axis that gives that column.
    turned, norms = np.empty((size, 2 * size)), np.empty(size)
    for k in range(size):
        norms[k] = column_norm(triangle, k) or 1.0
        if not isfinite(norms[k]):
            return False
        for i in range(size):
            turned[k, i], turned[k, size + i] = triangle[i, k] / norms[k], i == k
    _orthogonalise(turned, singular)
    for k in range(size):
        place = 0
        for other in range(size):
            place += singular[other] > singular[k] or (singular[other] == singular[k] and other < k)
        block[0, place] = sqrt(singular[k])
        length = 1 / block[0, place] if block[0, place] > SINGULAR else 1.0
        for i in range(size):
            root[i, place] = turned[k, size + i] * length / norms[i]
    for k in range(size):
        singular[k] = block[0, k]
    return True


@kernel
def _orthogonalise(rows: Array, squares: Array) -> None:
    """Rotate pairs of rows until their first halves, with these `squares`, are orthogonal."""
    size = len(rows)
    for _ in range(MOST_SWEEPS):
        for k in range(size):
            squares[k] = 0.0
            for i in range(size):
                squares[k] += rows[k, i] * rows[k, i]
        done = True
        for j in range(size):
            for k in range(j + 1, size):
                u, v, product = rows[j], rows[k], 0.0
                for i in range(size):
                    product += u[i] * v[i]
                # What is shorter than rounding leaves has no direction worth turning.
                least = max(squares[j], ROUNDING**2) * max(squares[k], ROUNDING**2)
                if product**2 <= size * ROUNDING**2 * least:
                    continue
                done, cotangent = False, (squares[k] - squares[j]) / (2 * product)
                tangent = copysign(1 / (abs(cotangent) + sqrt(1 + cotangent**2)), cotangent)
                cosine = 1 / sqrt(1 + tangent**2)
                sine = cosine * tangent
                squares[j] -= tangent * product
                squares[k] += tangent * product
                for i in range(2 * size):
                    u[i], v[i] = cosine * u[i] - sine * v[i], sine * u[i] + cosine * v[i]
        if done:
            return
