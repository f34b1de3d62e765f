"""Kernels for a quadratic model of a log density: its axes, and damped steps along them."""

import numpy as np

from eivppl.numerics.arrays import Array
from eivppl.numerics.compiled import kernel

# Damping relative to the metric: 0 is Newton's step, and 1 about an EM step.
DAMPINGS = np.concatenate([[0.0], np.geomspace(1e-6, 1e5, 34)])


@kernel
def diagonalised(
    gradient: Array, information: Array, metric: Array, free: Array
) -> tuple[Array, Array, Array]:
    """Return axes among the `free` directions, and the slope and size of curvature along each.

    The axes have unit length in the metric, and the information is diagonal along them.
    """
    scales, turn = np.linalg.eigh(np.dot(free.T, np.dot(metric, free)))
    unit = np.dot(free, turn)
    for j in range(len(scales)):
        scale = 1 / np.sqrt(max(scales[j], 1e-12))
        for i in range(len(unit)):
            unit[i, j] *= scale
    curvatures, turn = np.linalg.eigh(np.dot(unit.T, np.dot(information, unit)))
    axes, slopes = np.dot(unit, turn), np.zeros(len(scales))
    for j in range(len(scales)):
        curvatures[j] = max(abs(curvatures[j]), 1e-11)
        for i in range(len(axes)):
            slopes[j] += gradient[i] * axes[i, j]
    return axes, slopes, curvatures


@kernel
def at_right_angles(normals: Array) -> Array:
    """Return orthonormal columns at right angles to the rows, by Householder's reflections."""
    count, size = normals.shape
    frame = np.eye(size)
    for k in range(count):
        mirror = np.zeros(size)
        for j in range(k, size):
            for i in range(size):
                mirror[j] += normals[k, i] * frame[i, j]
        largest = 1e-300
        for j in range(k, size):
            largest = max(largest, abs(mirror[j]))
        squares = 0.0
        for j in range(k, size):
            mirror[j] /= largest
            squares += mirror[j] ** 2
        half = squares + abs(mirror[k]) * np.sqrt(squares) + 1e-300
        mirror[k] += np.copysign(np.sqrt(squares), mirror[k])
        for i in range(size):
            along = 0.0
            for j in range(k, size):
                along += frame[i, j] * mirror[j] / half
            for j in range(k, size):
                frame[i, j] -= along * mirror[j]
    return frame[:, count:].copy()


@kernel
def damped_step(
    axes: Array, slopes: Array, curvatures: Array, radius: float, first: int, longest: float
) -> tuple[Array, float, float]:
    """Return the least damped step within `radius`, its length, and the gain it promises.

    No coordinate from the `first` on moves by more than `longest`.
    """
    step, length, gain = np.zeros(len(axes)), 0.0, 0.0
    for damping in DAMPINGS:
        squares = 0.0
        for j in range(len(slopes)):
            squares += (slopes[j] / (curvatures[j] + damping)) ** 2
        length, share = np.sqrt(squares), 1.0
        if length > radius:
            if damping < DAMPINGS[-1]:
                continue
            length, share = radius, radius / length
        step[:], gain, reach = 0.0, 0.0, 0.0
        for j in range(len(slopes)):
            move = share * slopes[j] / (curvatures[j] + damping)
            gain += move * (slopes[j] - 0.5 * curvatures[j] * move)
            for i in range(len(axes)):
                step[i] += axes[i, j] * move
        for i in range(first, len(axes)):
            reach = max(reach, abs(step[i]))
        if reach <= longest:
            break
    return step, length, gain
