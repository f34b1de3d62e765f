"""What the automatic choices come to."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from eivppl.errors import InputError
from eivppl.model.choices import Choices
from eivppl.model.options import Mixture
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.parameters.priors import Prior
from eivppl.model.rows import Model
from eivppl.model.simulate import simulate
from eivppl.numerics.arrays import Array, Values


@dataclass(frozen=True, eq=False)
class Resolved:
    """One posterior, with every automatic choice made.

    Attributes
    ----------
    start : array
        Coordinates from least squares and the measurements' moments, which no integral has shaped.
    near : array or None
        Coordinates near the mode, if a choice had to be made by fitting.
    effort : int
        The cubature rule that those fits used.
    unshown : tuple of str
        The outputs whose intrinsic scatter is allowed for, though the data show none.
    shift : array or float
        About how far the mode moves when that scatter is left out.
    """

    posterior: Posterior
    start: Array
    near: Array | None = None
    effort: int = 0
    choices: Choices = field(default_factory=Choices)
    unshown: tuple[str, ...] = ()
    shift: Values = 0.0

    @property
    def model(self) -> Model:
        return self.posterior.model

    @property
    def drops_scatter(self) -> bool:
        """Whether estimates leave out a scatter. A network would move to quite other weights."""
        return bool(self.unshown) and not self.model.curve.flexible_features

    @cached_property
    def without_scatter(self) -> "Resolved":
        """The same without the scatter that the data do not show: what point estimates are of."""
        if not self.drops_scatter:
            return self
        model = self.model.with_scatter(set(self.model.scattered) - set(self.unshown))
        start = model.layout.carried(self.model.layout, self.start)
        return Resolved(replace(self.posterior, model=model), start, choices=self.choices)

    @property
    def priors(self) -> dict[str, Prior]:
        """The priors on θ and the noise levels. A name that is absent has a flat one."""
        priors = self.posterior.priors
        return {name: priors[name] for name in self.model.names if name in priors}

    @property
    def options(self) -> dict[str, Any]:
        """Options of `Problem` that give other data these priors and choices."""
        scatter = {c.name: bool(c.scatter) for c in self.model.outputs.channels}
        alike = len(set(scatter.values())) == 1
        options: dict[str, Any] = {"scatter": any(scatter.values()) if alike else scatter}
        options["adapt"], population = self.choices, self.model.population
        if self.posterior.proper:
            options["priors"] = self.priors
        if population.size:
            inputs = slice(len(population.inputs) + population.exact)
            scales = population.centre[inputs], population.spread[inputs]
            options["population"] = Mixture(population.components, *scales)
        return options

    def draw_prior(self, rng: np.random.Generator) -> Array:
        if not self.posterior.proper:
            raise InputError('nothing can be drawn from flat priors; leave out priors="flat"')
        return self.posterior.draw_prior(rng)

    def simulate(self, coordinates: Array, rng: np.random.Generator) -> dict[str, Array]:
        """Draw a data set like the problem's: true inputs, then measurements of every variable."""
        return simulate(self.model, coordinates, rng)
