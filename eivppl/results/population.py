"""A fitted population of true inputs."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from eivppl.model.population.scale import Scale
from eivppl.model.rows import Model
from eivppl.numerics.arrays import LOG_ROOT_2PI, Array

# A density that is curved in covariates is averaged over this many rows.
MOST_ROWS = 200


@dataclass(frozen=True, eq=False)
class FittedPopulation:
    """Each noisy input's own mixture of Gaussians, over all values of any covariates.

    Attributes
    ----------
    weights : array
        Of shape (components,).
    means, sds : array
        Of shape (components, inputs). For an input that is `logarithmic`, those of its logarithm.
    scales : tuple
        For an input that spans decades, the `Scale` that its means and sds are on; otherwise None.
    """

    inputs: tuple[str, ...]
    logarithmic: tuple[bool, ...]
    weights: Array
    means: Array
    sds: Array
    scales: tuple[Scale | None, ...]
    _fitted: tuple[Model, Array] = field(repr=False)

    @classmethod
    def of(cls, model: Model, coordinates: Array) -> "FittedPopulation":
        channels = [model.inputs[i] for i in model.population.inputs]
        return cls(
            tuple(channel.name for channel in channels),
            tuple(channel.logarithmic for channel in channels),
            *model.population.marginals(coordinates[model.layout.population]),
            model.population.scales,
            (model, coordinates[model.layout.population]),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the population as plain data."""
        plain = {
            component: getattr(self, component).tolist()
            for component in ("weights", "means", "sds")
        }
        named = {"inputs": list(self.inputs), "logarithmic": list(self.logarithmic)}
        return plain | named | {"scales": [scale and asdict(scale) for scale in self.scales]}

    @cached_property
    def _parts(self) -> tuple[Array, ...]:
        """The Gaussians of the density. Powers of covariates skew it, so each row has its own."""
        model, parameters = self._fitted
        if not model.population.terms:
            return self.weights, self.means, self.sds
        rows = model.representative_rows(MOST_ROWS)
        each = [model.population.take(row).marginals(parameters) for row in rows[:, None]]
        weights, means, sds = map(np.concatenate, zip(*each, strict=True))
        return weights / len(rows), means, sds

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
        weights, means, sds = self._parts
        standard, heights = (x[..., None] - means[:, i]) / sds[:, i], weights / sds[:, i]
        return np.asarray(gain * (np.exp(-0.5 * standard**2 - LOG_ROOT_2PI) @ heights))
