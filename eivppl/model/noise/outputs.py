"""The output side of the model: p(y | f, x − x*)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eivppl.model.laws import Law
from eivppl.model.noise.channel import Channel, Levels
from eivppl.numerics.arrays import Array, Values, total
from eivppl.numerics.gaussian import Lower, Vector, cholesky, dot
from eivppl.numerics.rows import PerRow


@dataclass(frozen=True, eq=False)
class Outputs:
    """The outputs' laws at given noise levels.

    Correlations become a chain of conditionals. Each output then has a law of its own, whose
    location is f, plus `tilts` times the inputs' offsets z, plus `links` times the residuals of
    the outputs before it. The engines see independent laws and linear maps, nothing else.
    Where the laws change with the true inputs, `ceiling` is a bound that holds for them all.
    """

    laws: Sequence[Law]
    tilts: Lower = ()
    links: Lower = ()
    ceiling: Values = None

    def locate(self, f: Vector, z: Vector) -> Vector:
        """Return each law's location, given the curve's values."""
        if not self.tilts:
            return f
        return self._chain(f, z, lambda law, location: law.observed)[0]

    def simulate(self, f: Vector, z: Vector, rng: np.random.Generator) -> list[Array]:
        return self._chain(f, z, lambda law, location: law.simulate(location, rng))[1]

    def _chain(
        self, f: Vector, z: Vector, observe: Callable[[Law, Array], Array]
    ) -> tuple[list[Array], list[Array]]:
        locations, values, residuals = [], [], list[Array]()
        for j, law in enumerate(self.laws):
            location = f[j]
            if self.tilts:
                location = location + dot(self.tilts[j], z) + dot(self.links[j], residuals)
            locations.append(location)
            values.append(observe(law, location))
            if j + 1 < len(self.laws):
                residuals.append(values[-1] - location)
        return locations, values

    def propagate(self, derivatives: Vector) -> Vector:
        """Turn derivatives of f into derivatives of the locations."""
        if len(self.links) < 2:
            return derivatives
        moved: list[Array] = []
        for links, derivative in zip(self.links, derivatives, strict=True):
            moved.append(derivative - dot(links, moved))
        return moved

    def pull_back(self, scores: Vector) -> list[Array]:
        """Turn the log density's derivatives in the locations into those in f."""
        pulls = list(scores)
        for j in reversed(range(1, len(self.links))):
            for k, link in enumerate(self.links[j]):
                pulls[k] = pulls[k] - link * pulls[j]
        return pulls

    def slopes(self, slopes: Array) -> list[Vector]:
        """Turn ∂f/∂z, indexed [output][input], into the locations' slopes, [input][output]."""
        columns: list[Vector] = list(slopes.swapaxes(0, 1))
        if self.tilts:
            columns = [
                [slope + tilts[i] for slope, tilts in zip(column, self.tilts, strict=True)]
                for i, column in enumerate(columns)
            ]
        return [self.propagate(column) for column in columns]

    def log_density(self, locations: Vector) -> Array:
        """Return the log density, which is −inf where the curve is undefined."""
        density = total([law.log_density(locations[j]) for j, law in enumerate(self.laws)])
        return np.asarray(np.fmax(density, -np.inf, out=density))

    @cached_property
    def bound(self) -> Values:
        return total([law.bound for law in self.laws]) if self.ceiling is None else self.ceiling


@dataclass(frozen=True, eq=False)
class OutputNoise(PerRow):
    """The outputs' channels and the correlations of their errors.

    Attributes
    ----------
    with_inputs : nested tuple
        Correlations indexed [output][noisy input]. Empty if no errors are correlated.
    with_outputs : nested tuple
        Correlations indexed [output][earlier output].
    """

    channels: tuple[Channel, ...]
    with_inputs: tuple[tuple[Values, ...], ...] = ()
    with_outputs: tuple[tuple[Values, ...], ...] = ()
    rowless = ("varies_with_inputs",)

    @property
    def follows_inputs(self) -> bool:
        """Whether any output's error is correlated with an input's."""
        return any(np.any(rho) for row in self.with_inputs for rho in row)

    @property
    def residual_noise(self) -> bool:
        """Whether every output's noise is known only from its residuals."""
        return all(channel.level and not channel.pooled_level for channel in self.channels)

    def apart_from_inputs(self) -> "OutputNoise":
        """Return the same noise without those correlations."""
        return replace(self, with_inputs=tuple((0.0,) * len(row) for row in self.with_inputs))

    @cached_property
    def varies_with_inputs(self) -> bool:
        """Whether an output's sd depends on a true input."""
        return any(c.varies and c.depends_on - {c.name} for c in self.channels)

    @staticmethod
    def true_inputs(inputs: Sequence[Channel], z: Vector) -> Levels:
        return {c.name: c.true_value(c.offset(z[i])) for i, c in enumerate(inputs)}

    def at(self, levels: Levels, inputs: Sequence[Channel], z: Vector | None = None) -> Outputs:
        """Fix the noise levels, and z if the sds depend on it. `inputs` are in units of z."""
        if not self.with_inputs:
            true = None if z is None else self.true_inputs(inputs, z)
            return Outputs([channel.law(levels, true=true) for channel in self.channels])
        root = cholesky(self.covariance(levels))
        laws, tilts, links = [], [], []
        for j, channel in enumerate(self.channels):
            laws.append(channel.law(levels, root[j][j]))
            # An input's standardised error, (x − x*) / sx, is −z over its sd.
            gains = [-channel.noise_sd(levels) / source.noise_sd(levels) for source in inputs]
            tilts.append([rho * gain for rho, gain in zip(self.with_inputs[j], gains, strict=True)])
            links.append([root[j][k] / root[k][k] for k in range(j)])
        return Outputs(laws, tilts, links)

    def covariance(self, levels: Levels) -> Lower:
        """Return the covariance of the outputs' errors, given the inputs' errors."""
        sds = [channel.noise_sd(levels) for channel in self.channels]
        seen = [1.0 if channel.present is None else channel.present for channel in self.channels]
        covariance = []
        for j, (channel, own) in enumerate(zip(self.channels, self.with_inputs, strict=True)):
            row = [
                (rho - dot(own, self.with_inputs[k])) * sds[j] * sds[k] * seen[j] * seen[k]
                for k, rho in enumerate(self.with_outputs[j])
            ]
            unexplained = sds[j] * np.sqrt(1 - dot(own, own))
            covariance.append([*row, channel.widened(unexplained, levels) ** 2])
        return covariance
