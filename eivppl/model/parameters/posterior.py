"""A model together with a prior on all of its coordinates."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf, log

import numpy as np

from eivppl.model.parameters.layout import Layout
from eivppl.model.parameters.priors import Prior
from eivppl.model.parameters.valley import Valley
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array, Values, total


@dataclass(frozen=True, eq=False)
class Posterior:
    """The density that all Bayesian methods share.

    Attributes
    ----------
    priors, bounds : mapping
        By name, in the quantity's own units. A quantity with no prior is flat in its coordinate.
    valley : Valley
        The posterior's rough shape in θ.
    """

    model: Model
    priors: Mapping[str, Prior]
    bounds: Mapping[str, tuple[float, float]]
    valley: Valley

    @property
    def nuisance(self) -> int:
        """Where the coordinates other than θ begin."""
        return len(self.layout.parameters)

    def bend(self, origin: Array, step: Array, held: Collection[int]) -> Array:
        return self.valley.bend(origin, step, held)

    @cached_property
    def layout(self) -> Layout:
        return self.model.layout

    @property
    def basis(self) -> Array:
        """Directions in θ that move the curve in unrelated ways, by about one standard error.

        Derivatives are taken along these, because θ as written can be correlated beyond what
        floating point can hold: think of a line's intercept when x is a Unix time.
        """
        return self.valley.root

    @cached_property
    def directions(self) -> Array:
        """The basis, extended to all coordinates."""
        directions = np.eye(self.layout.size)
        directions[self.layout.theta, self.layout.theta] = self.basis
        return directions

    @cached_property
    def box(self) -> tuple[Array, Array]:
        """The lower and upper bounds of the coordinates."""
        return self.layout.box(self.bounds)

    @cached_property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.box).any())

    @cached_property
    def _indexed(self) -> list[tuple[int, Prior, bool]]:
        """Each prior with its coordinate, and whether that is a logarithm."""
        return [
            (i, self.priors[name], self.layout.logarithmic(name))
            for name, i in self.layout.index.items()
            if name in self.priors
        ]

    @cached_property
    def _quantile_ranges(self) -> dict[str, tuple[float, float]]:
        """The probabilities at which bounds cut a prior short."""
        ranges = {}
        for i, prior, logarithmic in self._indexed:
            name = self.model.names[i]
            lower, upper = self.bounds.get(name, (-inf, inf))
            lower = max(lower, 0) if logarithmic else lower
            if lower > prior.support[0] or upper < prior.support[1]:
                from scipy import stats

                ranges[name] = tuple(prior.distribution(stats).cdf([lower, upper]))
        return ranges

    def log_priors(self, coordinates: Array) -> dict[str, Values]:
        """Return each prior's log density in coordinates of shape (size, ...), by name.

        A prior that bounds cut short is not scaled up to make good the loss; `log_prior_mass`
        is what that would take away.
        """
        terms = self._named_log_priors(coordinates)
        if self.model.population.size:
            key = "the population" if "population" in terms else "population"
            terms[key] = self.model.population.log_prior(coordinates[self.model.layout.population])
        return terms

    def _named_log_priors(self, coordinates: Array) -> dict[str, Values]:
        terms, layout = {}, self.layout
        for i, prior, logarithmic in self._indexed:
            name, own = layout.names[i], coordinates[i]
            jacobian = own if logarithmic else log(layout.units[name])
            terms[name] = prior.log_density(layout.from_coordinate(name, own)) + jacobian
        return terms

    @property
    def log_prior_mass(self) -> float:
        return sum(log(high - low) for low, high in self._quantile_ranges.values())

    def log_prior(self, coordinates: Array) -> Values:
        return total(self.log_priors(coordinates).values())

    def named_prior_derivatives(self, coordinates: Array) -> tuple[Array, Array]:
        """Return the priors' slopes and curvatures in θ and the noise levels, (named, ...)."""
        slope, curvature = np.zeros((2, len(self.model.names), *coordinates.shape[1:]))
        for i, prior, logarithmic in self._indexed:
            value = self.layout.value(name := self.model.names[i], coordinates)
            first, second = prior.derivatives(value)
            gain = value if logarithmic else self.layout.units[name]
            first, second = first * gain, second * gain**2
            if logarithmic:
                first, second = first + 1, second + first
            slope[i], curvature[i] = first, -second
        return slope, curvature

    def prior_terms(self, coordinates: Array) -> tuple[float, Array, Array]:
        """Return the log prior, and its gradient and minus its Hessian along `directions`."""
        named, own, size = self.layout.named, self.layout.population, self.layout.size
        gradient, curvature = np.zeros(size), np.zeros((size, size))
        slope, diagonal = self.named_prior_derivatives(coordinates)
        directions = self.directions[named, named]
        gradient[named] = slope @ directions
        curvature[named, named] = (directions.T * diagonal) @ directions
        value, gradient[own], curvature[own, own] = self.model.population.prior_terms(
            coordinates[own]
        )
        return float(value + sum(self._named_log_priors(coordinates).values())), gradient, curvature

    def draw_prior(self, rng: np.random.Generator) -> Array:
        """Draw coordinates from the prior, which must be proper."""
        from scipy import stats

        drawn = np.empty(len(self.model.names))
        for i, prior, _ in self._indexed:
            quantile = rng.uniform(*self._quantile_ranges.get(self.model.names[i], (0, 1)))
            value = prior.distribution(stats).ppf(quantile)
            drawn[i] = self.layout.coordinate(self.model.names[i], value)
        return np.concatenate([drawn, self.model.population.draw_prior(rng)])

    @property
    def proper(self) -> bool:
        population = self.model.population
        return len(self._indexed) == len(self.model.names) and (
            population.has_prior or not population.size
        )
