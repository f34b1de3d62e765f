"""A sum of Gaussian kernels, bound to its columns."""

from collections.abc import Sequence

import numpy as np

from eivppl.curves.expansion import Expansion, Scaled, along_first_axis
from eivppl.curves.shapes import Kernel
from eivppl.numerics.arrays import Array

# In spacings of the centres. Narrower kernels could not add up to a smooth curve near its ends.
MIXED_WIDTH = 2.0
LENGTHS = 12


class KernelCurve(Expansion):
    """Gaussian features. `layout` holds, for each input, the standardised centres.

    Where the width is left to the data, the features are sums of kernels that run from smooth to
    rough. A prior on these then stands for any width, while the features stay as they are.
    """

    def __init__(
        self,
        shape: Kernel,
        x: Sequence[Scaled],
        y: Sequence[Scaled],
        layout: Sequence[Sequence[float]],
        mixing: Sequence[Sequence[float]] | None = None,
    ) -> None:
        self.layout, self.centres = layout, np.array(layout)
        self._gaps = np.linalg.norm(self.centres[:, :, None] - self.centres[:, None], axis=0)
        self._spacing = np.sort(self._gaps)[:, 1].mean()
        if shape.width is not None:
            self.widths = np.array([shape.width / column.spread for column in x])
        elif shape.weight_sd is not None:
            self.widths = np.full(len(x), self._spacing)
        else:
            self.widths = np.full(len(x), MIXED_WIDTH * self._spacing)
            self.mixing = self._interpolated_waves() if mixing is None else np.array(mixing)
        super().__init__(shape, x, y, len(self._gaps if self.mixing is None else self.mixing))

    def features(self, z: list[Array], inner: Array) -> Array:
        squares = self._distance(z, 0)
        squares *= squares
        for index in range(1, len(z)):
            squares = squares + self._distance(z, index) ** 2
        squares *= -0.5
        return np.exp(squares, out=squares)

    def feature_slopes(self, z: list[Array], inner: Array, features: Array, index: int) -> Array:
        slopes: Array = features * self._distance(z, index) / -self.widths[index]
        return slopes

    def spectra(self) -> dict[int, Array]:
        """Give each feature the sd that it has in a Gaussian process, for a range of lengths.

        The process is Matérn's of order 5/2. A Gaussian covariance would be too sure of itself.
        """
        if self.mixing is None:
            return {0: np.ones((1, self.size))}
        waves = self.mixing @ self._gram / len(self._gaps)
        lengths = np.geomspace(self._spacing, 2 * self._gaps.max(), LENGTHS)
        gaps = np.sqrt(5) * self._gaps / lengths[:, None, None]
        variances = (waves @ ((1 + gaps + gaps**2 / 3) * np.exp(-gaps)) * waves).sum(axis=2)
        return {0: np.sqrt(np.maximum(variances, 1e-14))}

    def prior_sds(self) -> Array:
        relative = self.spectra()[0]
        return np.tile(self.weight_sd * np.r_[1.0, relative[len(relative) // 4]], len(self.y))

    @property
    def _gram(self) -> Array:
        return np.asarray(np.exp(-0.5 * (self._gaps / self.widths[0]) ** 2))

    def _interpolated_waves(self) -> Array:
        """Return the weights of sums that are orthogonal at the centres: planes, then bends."""
        count, flat = len(self._gaps), len(self.centres) + 1
        axes = np.linalg.qr(np.c_[np.ones(count), self.centres.T], mode="complete").Q
        free = axes[:, flat:]
        bends = free @ np.linalg.eigh(free.T @ self._gaps**3 @ free)[1][:, ::-1]
        waves = np.hstack([axes[:, 1:flat], bends]) * np.sqrt(count)
        waves *= np.where(np.exp(np.linspace(0, 3, count)) @ waves < 0, -1, 1)
        return np.linalg.solve(self._gram + 1e-9 * np.eye(count), waves).T

    def _distance(self, z: list[Array], index: int) -> Array:
        width = self.widths[index]
        distance: Array = z[index] / width - along_first_axis(self.centres[index] / width, z[index])
        return distance


def place_centres(z: Array, count: int) -> Array:
    """Return (inputs, at most count) centres that cover the points z, of shape (inputs, rows)."""
    if len(z) == 1:
        return np.linspace(z.min(), z.max(), count)[None]
    # Each centre is the point furthest from those before it. Sorting breaks ties the same way
    # whatever the order of the rows.
    z = z[:, np.lexsort(z)]
    chosen = [int(np.argmin((z**2).sum(axis=0)))]
    nearest = np.full(z.shape[1], np.inf)
    while len(chosen) < count:
        nearest = np.minimum(nearest, ((z - z[:, chosen[-1:]]) ** 2).sum(axis=0))
        if not nearest.any():
            break
        chosen.append(int(np.argmax(nearest.round(9))))
    return z[:, chosen]
