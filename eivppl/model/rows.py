"""The joint density of a row and its true inputs, put together from the model's parts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

import numpy as np

from eivppl.model.latent import LatentCurve
from eivppl.model.laws import Law
from eivppl.model.noise.channel import Channel, Levels
from eivppl.model.noise.outputs import OutputNoise, Outputs
from eivppl.model.parameters.layout import Layout
from eivppl.model.policy import FLEXIBLE, PARAMETRIC, Policy
from eivppl.model.population.derivatives import input_gradient
from eivppl.model.population.mixture import Population
from eivppl.model.terms import Terms
from eivppl.numerics.arrays import Array, Indices, Mask, Values, total
from eivppl.numerics.gaussian import Gaussian, GaussianSum, Vector, dot
from eivppl.numerics.rows import PerRow, irregular_ranks, take_rows

# For differences. Noise levels are logarithms and z is in sds, so one step suits them all.
STEP = 1e-3


@dataclass(frozen=True, eq=False)
class Model(PerRow):
    """The likelihood of independent rows, each with its offsets z = (x* − x) / sx.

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
    rowless = ("layout",)

    @property
    def rows(self) -> int:
        return len(self.labels)

    @cached_property
    def channels(self) -> tuple[Channel, ...]:
        return (*self.inputs, *self.outputs.channels)

    @cached_property
    def layout(self) -> Layout:
        channels = (*self.outputs.channels, *self.inputs)
        levels = dict.fromkeys(name for channel in channels for name in channel.levels)
        units = {n: unit for c in channels for f in c.formulas for n, unit in f.units.items()}
        return Layout(self.curve.parameters, tuple(levels), self.population.size, units)

    @property
    def levels(self) -> tuple[str, ...]:
        return self.layout.levels

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def policy(self) -> Policy:
        return PARAMETRIC if self.curve.curve.identified else FLEXIBLE

    @property
    def meaningful(self) -> tuple[str, ...]:
        """The parameters that mean something by themselves, which a curve's weights do not."""
        return self.policy.meaningful(self.curve)

    def summaries(self, coordinates: Array) -> dict[str, Array]:
        """Return by name what stands for θ, and the noise levels, at coordinates (size, ...)."""
        values = self.layout.natural(coordinates)
        named = {name: values[name] for name in (*self.meaningful, *self.levels)}
        return self.policy.summaries(lambda rows: self.sample(rows).curve, coordinates) | named

    def centre_of(self, draws: Array, usual: Array) -> Array:
        """Return the estimate from draws (count, size), given their `usual` mean or median."""
        return self.policy.centre(lambda rows: self.sample(rows).curve, draws, usual)

    @cached_property
    def observations(self) -> int:
        channels = self.outputs.channels
        return sum(self.rows if c.present is None else int(c.present.sum()) for c in channels)

    @cached_property
    def freedom(self) -> float:
        """Degrees of freedom for the output noise if it is estimated, otherwise infinity."""
        channels = self.outputs.channels
        if not any(channel.estimated or channel.scatter for channel in channels):
            return inf
        pooled = [c for c in channels if c.estimated and not c.scatter]
        spare = sum(float(np.sum(channel.replicates - 1)) for channel in pooled)
        return max(self.observations - max(len(self.meaningful), 1) + spare, 1.0)

    @cached_property
    def normal_inputs(self) -> bool:
        return all(channel.gaussian for channel in self.inputs)

    @cached_property
    def thread_safe(self) -> bool:
        """Whether threads may share the work, as they may not with a user's function or law."""
        own_laws = all(type(c.family).__module__.startswith("eivppl.") for c in self.channels)
        return own_laws and self.curve.curve.thread_safe

    def take(self, rows: Indices | slice) -> "Model":
        taken = super().take(rows)
        # One row's labels would otherwise be taken for a value that broadcasts.
        taken.__dict__["labels"] = self.labels[rows]
        return taken

    def sample(self, count: int) -> "Model":
        """Return the model of up to `count` representative rows."""
        return self.take(self.representative_rows(count))

    def representative_rows(self, count: int) -> Indices:
        """Choose up to `count` rows in order of the first input, whatever order they came in.

        They are irregularly spaced, so that they do not alias a periodic curve. Rows of a rare
        kind, such as the few where a covariate is not 0, are added: they alone may fix a parameter.
        """
        order = self.curve.order([channel.observed for channel in self.outputs.channels])
        if self.rows <= count:
            return order
        ranks = irregular_ranks(self.rows, count)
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
    def scattered(self) -> dict[str, str]:
        """The outputs that have intrinsic scatter, each with the name of that."""
        return {c.name: c.scatter for c in self.outputs.channels if c.scatter}

    def with_scatter(self, outputs: Iterable[str]) -> "Model":
        """Return the model with intrinsic scatter on these outputs, and on no others."""
        names = {name: scatter_name(name, len(self.outputs.channels)) for name in outputs}
        if names == self.scattered:
            return self
        channels = tuple(replace(c, scatter=names.get(c.name)) for c in self.outputs.channels)
        return replace(self, outputs=replace(self.outputs, channels=channels))

    def with_components(self, count: int) -> "Model":
        """Resize a learned population, with its priors: without them a mixture degenerates."""
        if not self.population.size:
            return self
        population = replace(self.population, components=count, has_prior=True)
        return replace(self, population=population)

    def laws(self, levels: Levels) -> tuple[Sequence[Law], Outputs]:
        outputs = self.outputs.at(levels, self.inputs)
        if self.outputs.varies_with_inputs:
            spots = np.linspace(-6, 6, 7)[:, None, None] * np.ones((len(self.inputs), 1))
            bounds = [self.outputs.at(levels, self.inputs, z).bound for z in spots]
            outputs = replace(outputs, ceiling=np.max(bounds, axis=0))
        return [channel.law(levels) for channel in self.inputs], outputs

    @cached_property
    def known_laws(self) -> tuple[Sequence[Law], Outputs]:
        return self.laws({})

    @cached_property
    def known_envelope(self) -> GaussianSum:
        return GaussianSum.of(_envelope(self.population, self.known_laws[0], np.empty(0)))

    def at(self, coordinates: Array) -> "Conditional":
        """Fix the coordinates: (size,), or (size, ...) to broadcast against the rows."""
        return Conditional(self, coordinates)


def level_name(kind: str, output: str, outputs: int) -> str:
    return f"{kind}_{output}" if outputs > 1 else kind


def scatter_name(output: str, outputs: int) -> str:
    return level_name("scatter", output, outputs)


class Conditional:
    """The model at fixed coordinates, as a function of z, of shape (noisy inputs, ..., rows).

    Up to a constant for each row it is the conditional density of the true inputs. Its integral
    over z, times exp(`log_remainder`), is the row's likelihood.
    """

    def __init__(self, model: Model, coordinates: Array) -> None:
        self.model = model
        self.coordinates = coordinates
        layout = model.layout
        self.theta, self.population = coordinates[layout.theta], coordinates[layout.population]
        self.levels = {name: layout.value(name, coordinates) for name in layout.levels}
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
        outputs = self.outputs_at(z)
        return outputs.log_density(outputs.locate(f, z))

    def outputs_at(self, z: Vector) -> Outputs:
        model = self.model
        if model.outputs.varies_with_inputs:
            return model.outputs.at(self.levels, model.inputs, z)
        return self.outputs

    def terms(self, z: Vector, in_theta: bool = False, in_z: bool = False) -> Terms:
        """Evaluate the curve at z, with the derivatives that will be needed."""
        curve, f, jacobian, slopes = self.model.curve, None, None, None
        if in_theta:
            f, jacobian = curve.jacobian(z, self.theta)
        if in_z:
            f, slopes = curve.slopes(z, self.theta)
        f = curve.value(z, self.theta) if f is None else f
        return Terms(self.outputs_at(z), z, f, jacobian, slopes)

    def gradient(self, terms: Terms, inputs: list[Array] | None = None) -> Array:
        """Return the gradient of `log_density` in z. Pass `input_gradient` if it is at hand."""
        sides = zip(inputs or self.input_gradient(terms.z), terms.in_z, strict=True)
        gradient = np.array([own + terms.pull(column) for own, column in sides])
        if self.model.outputs.varies_with_inputs:
            for i, step in enumerate(np.eye(len(gradient)) * STEP):
                above, below = (
                    self.output_density([z + s for z, s in zip(terms.z, way, strict=True)], terms.f)
                    for way in (step, -step)
                )
                gradient[i] += (above - below) / (2 * STEP)
        return gradient

    def output_sample(self, z: Vector) -> tuple[Array, Mask | None]:
        """Return `output_density`, and for one continuous output whether the curve is above y."""
        outputs = self.outputs_at(z)
        locations = outputs.locate(self.model.curve.value(z, self.theta), z)
        channels = self.model.outputs.channels
        single = len(channels) == 1 and not channels[0].family.discrete
        above = locations[0] > channels[0].observed if single else None
        return outputs.log_density(locations), above

    def log_density(self, z: Vector) -> Array:
        return np.asarray(self.output_density(z) + self.input_density(z))

    @cached_property
    def envelope(self) -> GaussianSum:
        """Gaussians that lie on or above `input_density`; on it, if the inputs' noise is normal."""
        if not (self.levels or self.model.population.size):
            return self.model.known_envelope
        return GaussianSum.of(self.stacked_envelope())

    def stacked_envelope(self) -> Gaussian:
        """Return the same Gaussians along a first axis."""
        return _envelope(self.model.population, self.input_laws, self.population)

    def envelope_excess(self, z: Vector) -> Values:
        """Return `input_density` minus the envelope's log density, which is never positive."""
        return total(
            law.log_density(z[i]) - law.bound + 0.5 * law.least_precision * z[i] ** 2
            for i, law in enumerate(self.input_laws)
            if not self.model.inputs[i].gaussian
        )

    def _beyond_envelope(self, z: Vector) -> Iterator[tuple[int, Array, Values]]:
        """Yield each input that has an `envelope_excess`, with the score and weight of that."""
        for i, law in enumerate(self.input_laws):
            if not self.model.inputs[i].gaussian:
                least = law.least_precision
                yield i, law.score(z[i]) + least * z[i], law.weight(z[i]) - least

    def along(self, z: Vector, axis: Vector) -> tuple[Array, Values]:
        """Return the score and weight, along an axis, of all of the density but its envelope."""
        terms = self.terms(z, in_z=True)
        slopes = [dot(axis, own) for own in zip(*terms.in_z, strict=True)]
        pull, precision = terms.pull(slopes), dot(terms.weights, [slope**2 for slope in slopes])
        for i, score, weight in self._beyond_envelope(z):
            pull, precision = pull + score * axis[i], precision + weight * axis[i] ** 2
        return pull, precision

    def linearise(self, z: Vector, base: Gaussian) -> tuple[Gaussian, Array, list[Values]]:
        """Take one Gauss-Newton step from z on `base` times the rest of the density.

        `base` stands for the envelope, or for one of its parts. Returned are the Gaussian that
        the step leads to, the log density at z, and the direction in which y says most about z.
        """
        terms = self.terms(z, in_z=True)
        precision = [
            [dot(base.root[i], base.root[j]) + entry for j, entry in enumerate(row)]
            for i, row in enumerate(terms.z_information())
        ]
        standard = base.whiten([m - value for m, value in zip(base.mean, z, strict=True)])
        pull = [dot(row, standard) + terms.pull(terms.in_z[i]) for i, row in enumerate(base.root)]
        for i, score, weight in self._beyond_envelope(z):
            pull[i], precision[i][i] = pull[i] + score, precision[i][i] + weight
        step = Gaussian.centred(precision, pull)
        mean = tuple(value + move for value, move in zip(z, step.mean, strict=True))
        density = terms.log_density + self.envelope_excess(z)
        density = density - 0.5 * dot(standard, standard)
        return Gaussian(mean, step.root), density, _steepest(terms.in_z, terms.weights)


def _envelope(population: Population, laws: Sequence[Law], parameters: Array) -> Gaussian:
    precisions, height = [law.least_precision for law in laws], total([law.bound for law in laws])
    return population.stacked_times_gaussian(parameters, precisions, height)


def _steepest(columns: Sequence[Vector], weights: Sequence[Values]) -> list[Values]:
    """Return the slopes, indexed [input][output], of each row's most informative output."""
    if len(weights) == 1:
        return [column[0] for column in columns]
    slopes = np.array([np.broadcast_arrays(*column) for column in columns])
    strengths = [weight * (slopes[:, j] ** 2).sum(axis=0) for j, weight in enumerate(weights)]
    best = np.argmax(strengths, axis=0)
    return list(np.take_along_axis(slopes, best[None, None], axis=1)[:, 0])
