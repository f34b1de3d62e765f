"""A natural cubic spline in each input, bound to its columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eivppl.curves.expansion import Expansion, Scaled, along_first_axis
from eivppl.curves.shapes import Spline
from eivppl.numerics.arrays import Array


@dataclass(frozen=True)
class Bends:
    """The natural splines on some knots other than straight lines, from smooth to rough.

    Each is `line` · (1, z) + `cubes` · |z − knots|³. Their values at the knots are orthogonal,
    with unit mean square, which keeps fits and samplers well conditioned.
    """

    knots: Array
    line: Array
    cubes: Array
    relative_sds: Array

    @classmethod
    def on(cls, knots: Array) -> "Bends":
        straight = np.column_stack([np.ones_like(knots), knots])
        # Coefficients orthogonal to straight lines cancel the cubes beyond the last knots.
        free = np.linalg.qr(straight, mode="complete").Q[:, 2:]
        at_knots = np.abs(knots[:, None] - knots) ** 3
        # An eigenvalue here is inversely proportional to ∫f″².
        smoothness, vectors = np.linalg.eigh(free.T @ at_knots @ free)
        kept = np.flatnonzero(smoothness > 1e-11 * smoothness.max(initial=0))[::-1]
        smoothness, values = smoothness[kept], (free @ vectors)[:, kept] * np.sqrt(len(knots))
        # An eigenvector's sign is arbitrary, and saved coefficients must keep their meaning.
        values *= np.sign(np.exp(np.linspace(0, 3, len(knots))) @ values)
        cubes = values / smoothness
        line = np.linalg.lstsq(straight, values - at_knots @ cubes)[0]
        return cls(knots, line.T, cubes.T, np.sqrt(smoothness / smoothness[:1]))

    def values(self, z: Array) -> Array:
        """Return z, followed by the bends."""
        offset = z - along_first_axis(self.knots, z)
        bends = np.tensordot(self.cubes, offset * offset * np.abs(offset), 1)
        bends += along_first_axis(self.line[:, 0], z) + along_first_axis(self.line[:, 1], z) * z
        return np.concatenate([z[None], bends])

    def slopes(self, z: Array) -> Array:
        offset = z - along_first_axis(self.knots, z)
        bends = np.tensordot(3 * self.cubes, offset * np.abs(offset), 1)
        return np.concatenate(
            [np.ones((1, *z.shape)), bends + along_first_axis(self.line[:, 1], z)]
        )


class SplineCurve(Expansion):
    """For each input, z and its bends. `layout` holds each input's standardised knots."""

    def __init__(
        self,
        shape: Spline,
        x: Sequence[Scaled],
        y: Sequence[Scaled],
        layout: Sequence[Sequence[float]],
    ) -> None:
        self.layout = layout
        self.bases = [Bends.on(np.array(knots)) for knots in layout]
        self._edges = np.cumsum([0, *(1 + len(bends.cubes) for bends in self.bases)])
        super().__init__(shape, x, y, int(self._edges[-1]))

    def features(self, z: list[Array], inner: Array) -> Array:
        if len(z) == 1:
            return self.bases[0].values(z[0])
        pairs = zip(self.bases, np.broadcast_arrays(*z), strict=True)
        return np.concatenate([bends.values(values) for bends, values in pairs])

    def feature_slopes(self, z: list[Array], inner: Array, features: Array, index: int) -> Array:
        slopes = np.zeros((self.size, *z[index].shape))
        slopes[self._edges[index] : self._edges[index + 1]] = self.bases[index].slopes(z[index])
        return slopes

    def prior_sds(self) -> Array:
        relative = np.concatenate(
            [[1.0], *(np.r_[1.0, bends.relative_sds] for bends in self.bases)]
        )
        return np.tile(self.weight_sd * relative, len(self.y))

    def spectra(self) -> dict[int, Array]:
        pairs = zip(self._edges, self.bases, strict=False)
        return {edge + 1: bends.relative_sds[None] for edge, bends in pairs}


def place_knots(z: Array, count: int) -> Array:
    """Return at most `count` knots at the quantiles of the distinct values of z."""
    distinct = np.unique(z)
    knots: Array = np.quantile(distinct, np.linspace(0, 1, min(count, len(distinct))))
    return knots
