"""SIC, its target and its bias for any linear learner α = Xy, and the slides' theorem.

Throughout, z holds f at the true inputs and z_x holds f at the measured ones.
"""

from typing import NamedTuple

import numpy as np

from eivppl.errors import InputError
from eivppl.numerics.arrays import Array
from eivppl.ridge.arguments import finite, read_inputs, read_positive, read_sds, read_vector
from eivppl.ridge.spectrum import MAX_DENSE_ROWS, Spectrum, gaussian_kernel


def kernel_matrix(x: object, width: float = 1.0) -> Array:
    """Return K, with Kᵢⱼ = exp(−|xᵢ − xⱼ|² / (2 width²)), for x of shape (rows[, inputs])."""
    points = _few(read_inputs(x))
    return gaussian_kernel(points, points, read_positive(width, "width", 1).item())


def ridge_matrix(x: object, ridge: float, width: float = 1.0) -> Array:
    """Return the learning matrix X = (K² + λI)⁻¹K. Its norm is at most 1 / (2√λ)."""
    spectrum = Spectrum.of(_few(read_inputs(x)), read_positive(width, "width", 1).item())
    gains = spectrum.gains(read_positive(ridge, "ridge", 1))
    return np.asarray((spectrum.vectors * gains) @ spectrum.vectors.T)


def matrix_sic(kernel: object, learning: object, y: object, sy: object) -> float:
    """Return SIC = ⟨KXy, Xy⟩ − 2⟨KXy, K†y⟩ + 2 sy² tr(K†KX).

    Parameters
    ----------
    kernel, learning : array
        K and X, each of shape (rows, rows).
    y : array
    sy : float or array
        The sd of the output noise, for all rows or for each.
    """
    gram, matrix = _pair(kernel, learning)
    values, sds = read_vector(y, "y", len(gram)), read_sds(sy, "sy", gram.shape[:1])
    alpha, projected = matrix @ values, _projected(gram, matrix)
    penalty = projected.diagonal() @ sds**2
    return float(alpha @ gram @ alpha - 2 * values @ projected @ values + 2 * penalty)


def generalisation_error(
    kernel: object, learning: object, z: object, z_x: object, sy: object
) -> float:
    """Return J = E‖f̂ − f‖² − ‖f‖² in the kernel's norm, with the mean over the output noise.

    Parameters
    ----------
    kernel, learning, sy
        As for `matrix_sic`.
    z, z_x : array
        The true curve at the true inputs, and at the measured ones.
    """
    gram, matrix = _pair(kernel, learning)
    alpha = matrix @ read_vector(z, "z", len(gram))
    noisy = matrix * read_sds(sy, "sy", gram.shape[:1])
    cross = alpha @ read_vector(z_x, "z_x", len(gram))
    return float(alpha @ gram @ alpha + np.sum(noisy * (gram @ noisy)) - 2 * cross)


def sic_bias(kernel: object, learning: object, z: object, z_x: object) -> float:
    """Return ΔJ = E[SIC] − J = 2⟨K†KXz, z_x − z⟩. The slides print it without the 2."""
    gram, matrix = _pair(kernel, learning)
    true = read_vector(z, "z", len(gram))
    return float(2 * (read_vector(z_x, "z_x", len(gram)) - true) @ _projected(gram, matrix) @ true)


class NormCondition(NamedTuple):
    """The theorem's quantities: ‖X‖, δ = ‖z_x − z‖, and 2‖X‖‖z‖δ, which |ΔJ| cannot exceed."""

    norm: float
    delta: float
    bound: float

    def holds(self, tolerance: float) -> bool:
        """Say whether input noise is sure to bias SIC by no more than `tolerance`."""
        return self.bound <= tolerance


def norm_condition(learning: object, z: object, delta: float) -> NormCondition:
    """Bound SIC's bias. It vanishes with the input noise if ‖X‖δ does: if ‖X‖ = o(1/δ).

    Parameters
    ----------
    learning : array
        X, of shape (rows, rows).
    z : array
        The curve at the true inputs. With real data, y stands in for it.
    delta : float
        ‖z_x − z‖. With real data, about sx × √Σf′².
    """
    matrix, distance = _square(learning, "learning"), read_sds(delta, "delta", (1,)).item()
    norm, size = np.linalg.norm(matrix, 2), np.linalg.norm(read_vector(z, "z", len(matrix)))
    return NormCondition(float(norm), distance, float(2 * norm * size * distance))


def _projected(gram: Array, matrix: Array) -> Array:
    """Return K†KX. Forming K† itself would lose every digit to K's condition number."""
    values, vectors = np.linalg.eigh(gram)
    if values[0] < -1e-8 * abs(values[-1]):
        raise InputError(f"kernel must be positive semi-definite; an eigenvalue is {values[0]:g}")
    null = vectors[:, values <= len(gram) * np.finfo(float).eps * values[-1]]
    return np.asarray(matrix - null @ (null.T @ matrix))


def _pair(kernel: object, learning: object) -> tuple[Array, Array]:
    gram, matrix = _square(kernel, "kernel"), _square(learning, "learning")
    if gram.shape != matrix.shape:
        raise InputError(f"kernel has the shape {gram.shape}, but learning has {matrix.shape}")
    if np.abs(gram - gram.T).max() > 1e-8 * np.abs(gram).max():
        raise InputError("kernel must be symmetric; it comes first, and learning second")
    return gram, matrix


def _square(value: object, what: str) -> Array:
    matrix = finite(value, what)
    if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1]:
        raise InputError(f"{what} must be a square matrix, but its shape is {matrix.shape}")
    return _few(matrix)


def _few(rows: Array) -> Array:
    if len(rows) > MAX_DENSE_ROWS:
        raise InputError(
            f"whole matrices are limited to {MAX_DENSE_ROWS:,} rows, and there are {len(rows):,}; "
            "sic and kernel_ridge take more"
        )
    return rows
