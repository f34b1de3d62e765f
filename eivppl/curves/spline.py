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

    @property
    def mixing(self) -> Array:
        """The weights of the `terms` in z, and then in each bend."""
        return np.vstack([np.eye(len(self.knots) + 2)[1], np.hstack([self.line, self.cubes])])

    def terms(self, z: Array) -> Array:
        """Return 1, z and each |z − knot|³."""
        terms = np.empty((len(self.knots) + 2, *z.shape))
        terms[0], terms[1] = 1.0, z
        # One knot at a time stays in the cache.
        for index, knot in enumerate(self.knots, 2):
            distance = np.abs(z - knot)
            np.multiply(distance * distance, distance, out=terms[index, ...])
        return terms

    def slopes(self, z: Array) -> Array:
        offset = z - along_first_axis(self.knots, z)
        return np.concatenate([[np.zeros(z.shape), np.ones(z.shape)], 3 * offset * np.abs(offset)])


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
        blocks = [bends.mixing for bends in self.bases]
        # Where each input's features, and its terms, begin.
        self._edges, self._term_edges = np.cumsum([(0, 0), *map(np.shape, blocks)], axis=0).T
        self.mixing = np.zeros((self._edges[-1], self._term_edges[-1]))
        for i, block in enumerate(blocks):
            self.mixing[self._edges[i] : self._edges[i + 1], self._terms_of(i)] = block
        super().__init__(shape, x, y, len(self.mixing))

    def _terms_of(self, index: int) -> slice:
        return slice(*self._term_edges[index : index + 2])

    def features(self, z: list[Array], inner: Array) -> Array:
        if len(z) == 1:
            return self.bases[0].terms(z[0])
        pairs = zip(self.bases, np.broadcast_arrays(*z), strict=True)
        return np.concatenate([bends.terms(values) for bends, values in pairs])

    def feature_slopes(self, z: list[Array], inner: Array, features: Array, index: int) -> Array:
        slopes = np.zeros((len(features), *z[index].shape))
        slopes[self._terms_of(index)] = self.bases[index].slopes(z[index])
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
