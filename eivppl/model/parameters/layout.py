"""Where each quantity lies among a model's coordinates, and on what scale."""

from collections.abc import Mapping, Sequence
from math import inf, log

import numpy as np

from eivppl.numerics.arrays import Array, Values


class Layout:
    """θ as written, then the logarithms of the noise levels, then the population's parameters.

    A level that may have either sign, such as an exponent, is instead a multiple of its `units`.

    Attributes
    ----------
    parameters, levels, names : tuple of str
        The curve's free parameters, the estimated noise levels, and both together.
    theta, noise, named, population : slice
        Where those three lie, and where the population's parameters do.
    """

    def __init__(
        self,
        parameters: Sequence[str],
        levels: Sequence[str],
        population: int,
        units: Mapping[str, float] | None = None,
    ) -> None:
        self.units = dict.fromkeys(parameters, 1.0) | dict(units or {})
        self.parameters, self.levels = tuple(parameters), tuple(levels)
        self.names = (*parameters, *levels)
        self.size = len(self.names) + population
        self.theta, self.named = slice(0, len(parameters)), slice(0, len(self.names))
        self.noise = slice(len(parameters), len(self.names))
        self.population = slice(len(self.names), self.size)
        self.index = {name: i for i, name in enumerate(self.names)}

    def natural(self, coordinates: Array) -> dict[str, Values]:
        """Return θ and the noise levels by name, in their own units."""
        return {name: self.value(name, coordinates) for name in self.names}

    def logarithmic(self, name: str) -> bool:
        return name not in self.units

    def value(self, name: str, coordinates: Array) -> Values:
        return self.from_coordinate(name, coordinates[self.index[name]])

    def from_coordinate(self, name: str, own: Values) -> Values:
        return np.exp(own) if self.logarithmic(name) else own * self.units[name]

    def gains(self, coordinates: Array) -> Array:
        """Return the derivatives of `natural`, each in its own coordinate."""
        return np.array([self.units.get(n) or self.value(n, coordinates) for n in self.names])

    def coordinate(self, name: str, value: float) -> float:
        """Undo `natural` for one quantity."""
        if not self.logarithmic(name):
            return value / self.units[name]
        return log(value) if value > 0 else -inf

    def coordinates(self, values: Mapping[str, float], population: Values = ()) -> Array:
        return np.array([*(self.coordinate(n, values[n]) for n in self.names), *population])

    def carried(self, other: "Layout", coordinates: Array, base: Array | None = None) -> Array:
        """Rearrange coordinates (size, ...) of a model with other noise levels, on `base` or 0."""
        carried = np.zeros((self.size, *coordinates.shape[1:])) if base is None else base.copy()
        for name in self.index.keys() & other.index.keys():
            carried[self.index[name]] = coordinates[other.index[name]]
        carried[self.population] = coordinates[other.population]
        return carried

    def box(self, bounds: Mapping[str, tuple[float, float]]) -> tuple[Array, Array]:
        """Return the lower and upper bounds of the coordinates, from those of the quantities."""
        box = np.tile([[-inf], [inf]], self.size)
        for name in bounds.keys() & self.index.keys():
            box[:, self.index[name]] = [self.coordinate(name, end) for end in bounds[name]]
        return box[0], box[1]
