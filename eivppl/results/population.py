"""A fitted population of true inputs."""

from dataclasses import dataclass

import numpy as np

from eivppl.model.population.scale import Scale
from eivppl.model.rows import Model
from eivppl.numerics.arrays import LOG_ROOT_2PI, Array


@dataclass(frozen=True, eq=False)
class FittedPopulation:
    """Each noisy input's own mixture of Gaussians, over all values of any covariates.

    Attributes
    ----------
    weights : array
        Of shape (parts,).
    means, sds : array
        Of shape (parts, inputs). For an input that is `logarithmic`, those of its logarithm.
    scales : tuple
        For an input that spans decades, the `Scale` that its means and sds are on; otherwise None.
    """

    inputs: tuple[str, ...]
    logarithmic: tuple[bool, ...]
    weights: Array
    means: Array
    sds: Array
    scales: tuple[Scale | None, ...]

    @classmethod
    def of(cls, model: Model, coordinates: Array) -> "FittedPopulation":
        channels = [model.inputs[i] for i in model.population.inputs]
        return cls(
            tuple(channel.name for channel in channels),
            tuple(channel.logarithmic for channel in channels),
            *model.population.marginals(coordinates[model.layout.population]),
            model.population.scales,
        )

    def density(self, x: Array, input: int | str = 0) -> Array:
        """Return one input's density at `x`, in the data's units."""
        i = self.inputs.index(input) if isinstance(input, str) else input
        x = np.asarray(x, dtype=float)
        gain = np.ones(x.shape)
        if self.logarithmic[i]:
            positive = np.where(x > 0, x, 1.0)
            x, gain = np.log(positive), (x > 0) / positive
        if scale := self.scales[i]:
            inside = (x > scale.centre) | (scale.knee > 0)
            x = np.where(inside, x, scale.centre + 1)
            x, gain = scale.forward(x), gain * inside / np.hypot(scale.knee, x - scale.centre)
        standard = (x[..., None] - self.means[:, i]) / self.sds[:, i]
        heights = self.weights / self.sds[:, i]
        return np.asarray(gain * (np.exp(-0.5 * standard**2 - LOG_ROOT_2PI) @ heights))
