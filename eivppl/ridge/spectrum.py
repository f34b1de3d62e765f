"""The eigendecomposition of a Gaussian kernel matrix, which serves every ridge."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eivppl.errors import InputError
from eivppl.numerics.arrays import Array

MAX_DENSE_ROWS = 5_000
MAX_RANK = 1_000
MAX_FACTOR_ENTRIES = 40_000_000
# Below this many rows the whole matrix is decomposed sooner than a factor of it is found.
FEW_ROWS = 100
# The factor leaves out no more than this of any entry of K.
NEGLIGIBLE = 1e-13


def gaussian_kernel(points: Array, centres: Array, width: float) -> Array:
    """Return exp(−|p − c|² / (2 width²)), of shape (points, centres)."""
    squares = np.zeros((len(points), len(centres)))
    with np.errstate(over="ignore"):
        for offset in _offsets(points, centres, width):
            squares -= np.square(offset, out=offset)
    squares *= 0.5
    return np.exp(squares, out=squares)


def _offsets(points: Array, centres: Array, width: float) -> Iterator[Array]:
    for own, other in zip(points.T, centres.T, strict=True):
        yield np.subtract.outer(own, other) / width


@dataclass(frozen=True, eq=False)
class Spectrum:
    """K = U diag(k) Uᵀ, without the eigenvalues that are lost in rounding.

    Attributes
    ----------
    values, vectors : array
        k, of shape (rank,), and U, of shape (rows, rank).
    centres, weights : array
        Anywhere, Σᵢ K(·, xᵢ) Uᵢⱼ is `gaussian_kernel(·, centres) @ weights[:, j]`.
    """

    x: Array
    width: float
    values: Array
    vectors: Array
    centres: Array
    weights: Array

    @classmethod
    def of(cls, x: Array, width: float) -> "Spectrum":
        """Decompose the kernel matrix of points (rows, inputs).

        A Gaussian kernel's rank is usually far below the number of rows. Then K is never formed,
        and time and memory grow linearly with the rows.
        """
        rows = len(x)
        dense = rows <= MAX_DENSE_ROWS
        most = rows // 3 if dense else _most_rank(rows)
        found = _pivoted_cholesky(x, width, most) if rows > FEW_ROWS else None
        if found is not None:
            factor, pivots = found
            vectors, singular, turn = np.linalg.svd(factor, full_matrices=False)
            weights = np.linalg.solve(factor[pivots].T, turn.T * singular)
            return cls(x, width, singular**2, vectors, x[pivots], weights)
        if not dense:
            raise InputError(
                f"width {width:g} is too narrow for {rows:,} rows: above {MAX_DENSE_ROWS:,} rows "
                f"the kernel matrix's rank is limited, here to {most:,}. Use a wider kernel, or a "
                "sample of the rows."
            )
        values, vectors = np.linalg.eigh(gaussian_kernel(x, x, width))
        kept = values > np.finfo(float).eps * values[-1]
        vectors = vectors[:, kept]
        return cls(x, width, values[kept], vectors, x, vectors)

    def gains(self, ridges: Array) -> Array:
        """Return the eigenvalues of X = (K² + λI)⁻¹K, of shape (ridges, rank)."""
        return np.asarray(self.values / (self.values**2 + ridges[:, None]))

    def derivatives(self) -> Iterator[tuple[Array, Array]]:
        """Yield, for each input, the centres' kernels differentiated once and twice at the rows."""
        kernel = gaussian_kernel(self.x, self.centres, self.width)
        for offset in _offsets(self.x, self.centres, self.width):
            first = offset * kernel
            yield first / -self.width, (offset * first - kernel) / self.width / self.width


def within_limits(x: Array, width: float) -> bool:
    """Say whether `Spectrum.of` takes these points at this width."""
    return len(x) <= MAX_DENSE_ROWS or _pivoted_cholesky(x, width, _most_rank(len(x))) is not None


def _most_rank(rows: int) -> int:
    return min(MAX_RANK, MAX_FACTOR_ENTRIES // rows)


def _pivoted_cholesky(x: Array, width: float, most: int) -> tuple[Array, list[int]] | None:
    """Return L with LLᵀ = K and the rows pivoted on, or None if L needs over `most` columns.

    LAPACK's dpstrf does the same, but on a K that is already in memory.
    """
    columns, left, pivots = np.empty((most, len(x))), np.ones(len(x)), list[int]()
    for rank in range(most):
        pivot = int(left.argmax())
        if left[pivot] < NEGLIGIBLE:
            return columns[:rank].T, pivots
        column = (
            gaussian_kernel(x, x[[pivot]], width)[:, 0] - columns[:rank, pivot] @ columns[:rank]
        )
        columns[rank] = column / np.sqrt(left[pivot])
        left -= columns[rank] ** 2
        pivots.append(pivot)
    return None
