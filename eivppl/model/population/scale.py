"""The scale on which a population is a Gaussian mixture, where that is not the input's own."""

from dataclasses import dataclass

import numpy as np

from eivppl.numerics.arrays import Array, Values
from eivppl.numerics.rows import PerRow

# A move of this much on the scale is beyond any data, and its exponential is still finite.
FARTHEST = 150.0


@dataclass(frozen=True, eq=False)
class Warp(PerRow):
    """For each row, the map from z to (x* − x) / sx. On the scale, x* is `origin` + `step` × z."""

    origin: Array
    step: Array
    lean: Values
    shift: Values
    log_slope: Array

    def offset(self, z: Array) -> Array:
        rise = np.expm1(np.clip(z * self.step, -FARTHEST, FARTHEST))
        both = rise * (1 + self.lean + (1 - self.lean) / np.maximum(rise + 1, 1e-16))
        return np.asarray(both / (2 * self.step) + self.shift)

    def stretch(self, z: Array) -> Array:
        """Return the derivative of `offset`."""
        growth = np.exp(np.clip(z * self.step, -FARTHEST, FARTHEST))
        return np.asarray(((1 + self.lean) * growth + (1 - self.lean) / growth) / 2)


@dataclass(frozen=True)
class Scale:
    """asinh((x − centre) / knee): linear near the centre, and logarithmic on both sides of it.

    With a knee of 0 it is log(x − centre).
    """

    centre: float
    knee: float

    def forward(self, x: Array) -> Array:
        gap = x - self.centre
        return np.asarray(np.arcsinh(gap / self.knee) if self.knee else np.log(gap))

    def inverse(self, u: Array) -> Array:
        return np.asarray(self.centre + (self.knee * np.sinh(u) if self.knee else np.exp(u)))

    def warp(self, readings: Array, sd: Values) -> Warp:
        """Lay z out about each reading, or as near to it as a logarithm allows."""
        x = readings if self.knee else np.maximum(readings, self.centre + sd)
        reach = np.hypot(self.knee, x - self.centre)
        shift = np.divide(x - readings, sd, out=np.zeros(len(x)), where=x != readings)
        # An exact row takes no step, in the limit.
        step = np.maximum(sd / reach, 1e-100)
        return Warp(self.forward(x), step, (x - self.centre) / reach, shift, -np.log(reach))
