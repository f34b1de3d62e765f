"""A sum of Gaussian kernels, bound to its columns."""

from collections.abc import Sequence

import numpy as np

from eivppl.curves.expansion import Expansion, Scaled, along_first_axis
from eivppl.curves.shapes import Kernel
from eivppl.numerics.arrays import Array


class KernelCurve(Expansion):
    """Gaussian features. `layout` holds, for each input, the standardised centres."""

    def __init__(
        self,
        shape: Kernel,
        x: Sequence[Scaled],
        y: Sequence[Scaled],
        layout: Sequence[Sequence[float]],
    ) -> None:
        self.layout, self.centres = layout, np.array(layout)
        super().__init__(shape, x, y, self.centres.shape[1])
        if shape.width is None:
            gaps = np.linalg.norm(self.centres[:, :, None] - self.centres[:, None], axis=0)
            self.widths = np.full(len(x), np.sort(gaps)[:, 1].mean())
        else:
            self.widths = np.array([shape.width / column.spread for column in x])

    def features(self, z: list[Array], inner: Array) -> Array:
        squares = self._distance(z, 0) ** 2
        for index in range(1, len(z)):
            squares = squares + self._distance(z, index) ** 2
        squares *= -0.5
        return np.exp(squares, out=squares)

    def feature_slopes(self, z: list[Array], inner: Array, features: Array, index: int) -> Array:
        slopes: Array = features * self._distance(z, index) / -self.widths[index]
        return slopes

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
