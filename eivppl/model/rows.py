"""The joint density of a row and its true inputs, put together from the model's parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eivppl.model.latent import LatentCurve
from eivppl.model.laws import Law
from eivppl.model.noise.channel import Channel, Levels
from eivppl.model.noise.outputs import OutputNoise, Outputs
from eivppl.model.population.derivatives import input_gradient
from eivppl.model.population.mixture import Population
from eivppl.numerics.arrays import Array, Indices, Mask, Values, finite_or, total
from eivppl.numerics.gaussian import Gaussian, GaussianSum, Vector, dot
from eivppl.numerics.rows import PerRow, take_rows


@dataclass(frozen=True, eq=False)
class Model(PerRow):
    """The likelihood of independent rows, each with its offsets z = (x* − x) / sx.

    Its coordinates are θ as written, then the logarithms of the estimated noise levels, then the
    population's parameters.

    Attributes
    ----------
    inputs : tuple of Channel
        The noisy inputs' measurements in units of z, so that each observed value is 0.
    labels : array
        Each row's position in the table; for a group, that of its first row.
    """

    curve: LatentCurve
    inputs: tuple[Channel, ...]
    outputs: OutputNoise
    population: Population
    labels: Indices

    @property
    def rows(self) -> int:
        return len(self.labels)

    @cached_property
    def channels(self) -> tuple[Channel, ...]:
        return (*self.inputs, *self.outputs.channels)

    @cached_property
    def levels(self) -> tuple[str, ...]:
        """The names of the estimated noise levels."""
        channels = (*self.outputs.channels, *self.inputs)
        names = [name for c in channels for name in (c.level, c.scatter, c.nu)]
        return tuple(name for name in names if isinstance(name, str))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of all but the population's coordinates."""
        return (*self.curve.parameters, *self.levels)

    @cached_property
    def normal_inputs(self) -> bool:
        return all(channel.gaussian for channel in self.inputs)

    @property
    def size(self) -> int:
        return len(self.names) + self.population.size

    def take(self, rows: Indices | slice) -> "Model":
        taken = super().take(rows)
        # One row's labels would otherwise be taken for a value that broadcasts.
        taken.__dict__.update(labels=self.labels[rows], levels=self.levels, names=self.names)
        return taken

    def sample(self, count: int) -> "Model":
        """Return the model of up to `count` representative rows."""
        return self.take(self.representative_rows(count))

    def representative_rows(self, count: int) -> Indices:
        """Choose up to `count` rows in order of the first input, whatever order they came in.

        They are irregularly spaced, so that they do not alias a periodic curve. Rows of a rare
        kind, such as the few where a covariate is not 0, are added: they alone may fix a parameter.
        """
        keys = [channel.observed for channel in self.outputs.channels]
        keys += reversed(self.curve.centres)
        order = np.lexsort(keys) if self.rows < 50_000 else np.argsort(keys[-1] + 1j * keys[0])
        if self.rows <= count:
            return order
        edges = np.linspace(0, self.rows, count + 1).astype(np.intp)
        ranks = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        measured = [1.0 * c.present for c in self.outputs.channels if c.present is not None]
        for column in (*self.curve.centres[1:], *measured):
            if column[order[ranks]].std() < column.std() / 2:
                rare = np.argsort(-np.abs(column[order] - column.mean()), kind="stable")
                ranks = np.union1d(ranks, rare[: count // 4])
        return np.asarray(order[ranks])

    @property
    def input_levels(self) -> dict[str, float]:
        """Each estimated sx as the replicates or its prior put it, which is the unit of z."""
        return {c.level: 1 / float(c.sd) for c in self.inputs if c.level}

    @property
    def has_scatter(self) -> bool:
        return any(channel.scatter for channel in self.outputs.channels)

    def with_scatter(self) -> "Model":
        """Return the model with intrinsic scatter on each output whose noise is stated."""
        channels = tuple(
            replace(channel, scatter=scatter_name(channel, len(self.outputs.channels)))
            if admits_scatter(channel)
            else channel
            for channel in self.outputs.channels
        )
        return replace(self, outputs=replace(self.outputs, channels=channels))

    def natural(self, coordinates: Array) -> dict[str, Values]:
        """Return θ and the noise levels by name, in their own units."""
        count = len(self.curve.parameters)
        values = [*coordinates[:count], *np.exp(coordinates[count : len(self.names)])]
        return dict(zip(self.names, values, strict=True))

    def laws(self, levels: Levels) -> tuple[Sequence[Law], Outputs]:
        return [channel.law(levels) for channel in self.inputs], self.outputs.at(
            levels, self.inputs
        )

    @cached_property
    def known_laws(self) -> tuple[Sequence[Law], Outputs]:
        return self.laws({})

    @cached_property
    def known_envelope(self) -> GaussianSum:
        return _envelope(self.population, self.known_laws[0], np.empty(0))

    def at(self, coordinates: Array) -> "Conditional":
        """Fix the coordinates: (size,), or (size, ...) to broadcast against the rows."""
        return Conditional(self, coordinates)


def scatter_name(channel: Channel, outputs: int) -> str:
    return f"scatter_{channel.name}" if outputs > 1 else "scatter"


def admits_scatter(channel: Channel) -> bool:
    """Say whether the data could tell intrinsic scatter from this channel's noise."""
    if channel.family == "binary":
        return False
    return channel.level is None or bool(np.any(channel.replicates > 1))


class Conditional:
    """The model at fixed coordinates, as a function of z, of shape (noisy inputs, ..., rows).

    Up to a constant for each row it is the conditional density of the true inputs. Its integral
    over z, times exp(`log_remainder`), is the row's likelihood.
    """

    def __init__(self, model: Model, coordinates: Array) -> None:
        self.model = model
        self.coordinates = coordinates
        count, named = len(model.curve.parameters), len(model.names)
        self.theta = coordinates[:count]
        self.population = coordinates[named:]
        self.levels = {name: np.exp(coordinates[count + i]) for i, name in enumerate(model.levels)}
        self.input_laws, self.outputs = model.laws(self.levels) if self.levels else model.known_laws

    def take(self, rows: Indices | slice) -> "Conditional":
        """Select rows, and with them their coordinates if each row has its own."""
        shared = self.coordinates.ndim == 1
        coordinates = self.coordinates if shared else take_rows(self.coordinates, rows)
        return Conditional(self.model.take(rows), coordinates)

    @cached_property
    def log_remainder(self) -> Values:
        return total([channel.log_remainder(self.levels) for channel in self.model.channels])

    def measurement_density(self, z: Vector) -> Values:
        return total([law.log_density(z[i]) for i, law in enumerate(self.input_laws)])

    def input_density(self, z: Vector) -> Values:
        """Return the log of p(x | x*) p(x*)."""
        measurement = self.measurement_density(z)
        if not self.model.population.inputs:
            return measurement
        return measurement + self.model.population.log_density(z, self.population)

    def input_gradient(self, z: Vector) -> list[Array]:
        """Return the gradient of `input_density` in z."""
        gradient = [law.score(z[i]) for i, law in enumerate(self.input_laws)]
        population = self.model.population
        if population.inputs:
            slopes = input_gradient(population, z, population.complete(self.population))
            for i, slope in zip(population.inputs, slopes, strict=True):
                gradient[i] = gradient[i] + slope
        return gradient

    def output_density(self, z: Vector, f: Array | None = None) -> Array:
        """Return the log of p(y | x*, x). Pass the curve's values as `f` if they are at hand."""
        if f is None:
            f = self.model.curve.value(z, self.theta)
        return self.outputs.log_density(self.outputs.locate(f, z))

    def output_sample(self, z: Vector) -> tuple[Array, Mask | None]:
        """Return `output_density`, and for one continuous output whether the curve is above y."""
        locations = self.outputs.locate(self.model.curve.value(z, self.theta), z)
        channels = self.model.outputs.channels
        single = len(channels) == 1 and not channels[0].discrete
        above = locations[0] > channels[0].observed if single else None
        return self.outputs.log_density(locations), above

    def log_density(self, z: Vector) -> Array:
        return np.asarray(self.output_density(z) + self.input_density(z))

    @cached_property
    def envelope(self) -> GaussianSum:
        """Gaussians that lie on or above `input_density`; on it, if the inputs' noise is normal."""
        if not (self.levels or self.model.population.size):
            return self.model.known_envelope
        return _envelope(self.model.population, self.input_laws, self.population)

    def envelope_excess(self, z: Vector) -> Values:
        """Return `input_density` minus the envelope's log density, which is never positive."""
        return total(
            law.log_density(z[i]) - law.bound + 0.5 * law.least_precision * z[i] ** 2
            for i, law in enumerate(self.input_laws)
            if not self.model.inputs[i].gaussian
        )

    def linearise(self, z: Vector, base: Gaussian) -> tuple[Gaussian, Array, list[Values]]:
        """Take one Gauss-Newton step from z on `base` times the rest of the density.

        `base` stands for the envelope, or for one of its parts. Returned are the Gaussian that
        the step leads to, the log density at z, and the direction in which y says most about z.
        """
        f, slopes = self.model.curve.slopes(z, self.theta)
        locations = self.outputs.locate(f, z)
        columns = self.outputs.slopes(finite_or(slopes, 0.0))
        laws = list(zip(self.outputs.laws, locations, strict=True))
        scores = [law.score(location) for law, location in laws]
        weights = [law.weight(location) for law, location in laws]
        weighted = [[w * s for w, s in zip(weights, column, strict=True)] for column in columns]
        precision = [
            [dot(base.root[i], base.root[j]) + dot(weighted[i], columns[j]) for j in range(i + 1)]
            for i in range(len(columns))
        ]
        standard = base.whiten([m - value for m, value in zip(base.mean, z, strict=True)])
        pull = [dot(row, standard) + dot(scores, columns[i]) for i, row in enumerate(base.root)]
        for i, law in enumerate(self.input_laws):
            if not self.model.inputs[i].gaussian:
                pull[i] = pull[i] + law.score(z[i]) + law.least_precision * z[i]
                precision[i][i] = precision[i][i] + law.weight(z[i]) - law.least_precision
        step = Gaussian.centred(precision, pull)
        mean = tuple(value + move for value, move in zip(z, step.mean, strict=True))
        density = self.outputs.log_density(locations) + self.envelope_excess(z)
        density = density - 0.5 * dot(standard, standard)
        return Gaussian(mean, step.root), density, _steepest(columns, weights)


def _envelope(population: Population, laws: Sequence[Law], parameters: Array) -> GaussianSum:
    precisions, height = [law.least_precision for law in laws], total([law.bound for law in laws])
    return population.times_gaussian(parameters, precisions, height)


def _steepest(columns: Sequence[Vector], weights: Sequence[Values]) -> list[Values]:
    """Return the slopes, indexed [input][output], of each row's most informative output."""
    if len(weights) == 1:
        return [column[0] for column in columns]
    slopes = np.array([np.broadcast_arrays(*column) for column in columns])
    strengths = [weight * (slopes[:, j] ** 2).sum(axis=0) for j, weight in enumerate(weights)]
    best = np.argmax(strengths, axis=0)
    return list(np.take_along_axis(slopes, best[None, None], axis=1)[:, 0])
