"""A random number generator whose numbers are evenly spread, for quiet Monte Carlo integrals."""

from functools import cache
from typing import Any

import numpy as np
from scipy import special

from eivppl.numerics.arrays import Array

DIMENSIONS = 64


@cache
def _design(count: int) -> tuple[Array, Array]:
    """Return Sobol points (dimensions, count), each centred in its slice, and their scores."""
    from scipy.stats import qmc

    points = qmc.Sobol(DIMENSIONS, rng=0).random_base2((count - 1).bit_length())[:count].T
    shares = (points.argsort(axis=1).argsort(axis=1) + 0.5) / count
    return shares, special.ndtri(shares)


class EvenGenerator(np.random.Generator):
    """Draws of shape (..., count, rows) that cover their law evenly, the same in every row.

    Each call takes fresh dimensions of one Sobol sequence, so code written for an ordinary
    generator gives results that are smooth from row to row. Discrete laws stay pseudo-random.
    """

    def __init__(self, count: int) -> None:
        super().__init__(np.random.PCG64(0))
        self._shares, self._scores = _design(count)
        self.count, self._used = count, 0

    def _next(self, table: Array, shape: tuple[int, ...]) -> Array:
        wanted = int(np.prod(shape[:-2]))
        if self._used + wanted > DIMENSIONS:
            return np.asarray(self.permuted(table[:wanted], axis=1)).reshape(*shape[:-1], 1)
        self._used += wanted
        return table[self._used - wanted : self._used].reshape(*shape[:-1], 1)

    def random(self, size: Any) -> Any:  # type: ignore[override]
        return self._next(self._shares, size) + np.zeros(size)

    def standard_normal(self, size: Any) -> Any:  # type: ignore[override]
        return np.broadcast_to(self._next(self._scores, size), size)

    def normal(self, loc: Any, scale: Any) -> Any:  # type: ignore[override]
        return loc + scale * self._next(self._scores, loc.shape)

    def standard_t(self, df: Any, size: Any) -> Any:  # type: ignore[override]
        return special.stdtrit(df, self._next(self._shares, size))
