"""What resolving a problem gives."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from eivppl.errors import InputError
from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.inference.optimiser import Point, Quadratic
from eivppl.model.options import Mixture
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.parameters.priors import Prior
from eivppl.model.rows import Model
from eivppl.model.simulate import simulate
from eivppl.numerics.arrays import Array, Values


@dataclass(frozen=True, eq=False)
class Resolved:
    """One posterior, with every automatic choice made, and its mode.

    Attributes
    ----------
    point : Point
        The mode, with the observed information there.
    start : array
        Coordinates from plain least squares, before input noise was allowed for.
    effort : int
        The rule that integrates several noisy inputs.
    exact : bool
        Whether the integrals met their error checks.
    tangled : tuple of str
        Parameters that the data cannot tell apart.
    seconds, evaluations
        What resolving cost.
    """

    posterior: Posterior
    point: Point
    start: Array
    effort: int
    exact: bool
    tangled: tuple[str, ...]
    notes: tuple[str, ...]
    seconds: float
    evaluations: int

    @property
    def model(self) -> Model:
        return self.posterior.model

    @property
    def mode(self) -> Array:
        return self.point.coordinates

    @cached_property
    def root(self) -> Array:
        """A square root of the coordinates' covariance, from the observed information."""
        return Quadratic(self.posterior, self.point).root

    @property
    def priors(self) -> dict[str, Prior]:
        """The priors on θ and the noise levels. A name that is absent has a flat one."""
        priors = self.posterior.priors
        return {name: priors[name] for name in self.model.names if name in priors}

    @property
    def options(self) -> dict[str, Any]:
        """Options of `Problem` that give other data these priors, mixture size and scatter."""
        options: dict[str, Any] = {"scatter": self.model.has_scatter}
        population = self.model.population
        if self.posterior.proper:
            options["priors"] = self.priors
        if population.size:
            options["population"] = Mixture(population.parts, population.centre, population.spread)
        return options

    def likelihood(self) -> Likelihood:
        return Likelihood(self.model, self.effort)

    def values(self, coordinates: Array) -> dict[str, Values]:
        """Return θ and the noise levels by name, for coordinates of shape (size, ...)."""
        return self.model.natural(coordinates)

    def draw_prior(self, rng: np.random.Generator) -> Array:
        if not self.posterior.proper:
            raise InputError('nothing can be drawn from flat priors; leave out priors="flat"')
        return self.posterior.draw_prior(rng)

    def simulate(self, coordinates: Array, rng: np.random.Generator) -> dict[str, Array]:
        """Draw a data set like the problem's: true inputs, then measurements of every variable."""
        return simulate(self.model, coordinates, rng)
