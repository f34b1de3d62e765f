"""Where each quantity lies among a model's coordinates, and on what scale."""

from collections.abc import Mapping, Sequence
from math import inf, log

import numpy as np

from eivppl.numerics.arrays import Array, Values


class Layout:
    """θ as written, then the logarithms of the noise levels, then the population's parameters.

    Attributes
    ----------
    parameters, levels, names : tuple of str
        The curve's free parameters, the estimated noise levels, and both together.
    theta, noise, named, population : slice
        Where those three lie, and where the population's parameters do.
    """

    def __init__(self, parameters: Sequence[str], levels: Sequence[str], population: int) -> None:
        self.parameters, self.levels = tuple(parameters), tuple(levels)
        self.names = (*parameters, *levels)
        self.size = len(self.names) + population
        self.theta, self.named = slice(0, len(parameters)), slice(0, len(self.names))
        self.noise = slice(len(parameters), len(self.names))
        self.population = slice(len(self.names), self.size)
        self.index = {name: i for i, name in enumerate(self.names)}

    def natural(self, coordinates: Array) -> dict[str, Values]:
        """Return θ and the noise levels by name, in their own units."""
        values = [*coordinates[self.theta], *np.exp(coordinates[self.noise])]
        return dict(zip(self.names, values, strict=True))

    def gains(self, coordinates: Array) -> Array:
        """Return the derivatives of `natural`, each in its own coordinate."""
        return np.concatenate([np.ones(len(self.parameters)), np.exp(coordinates[self.noise])])

    def coordinate(self, name: str, value: float) -> float:
        """Undo `natural` for one quantity."""
        if name not in self.levels:
            return value
        return log(value) if value > 0 else -inf

    def coordinates(self, values: Mapping[str, float], population: Values = ()) -> Array:
        return np.array([*(self.coordinate(n, values[n]) for n in self.names), *population])

    def box(self, bounds: Mapping[str, tuple[float, float]]) -> tuple[Array, Array]:
        """Return the lower and upper bounds of the coordinates, from those of the quantities."""
        box = np.tile([[-inf], [inf]], self.size)
        for name in bounds.keys() & self.index.keys():
            box[:, self.index[name]] = [self.coordinate(name, end) for end in bounds[name]]
        return box[0], box[1]
