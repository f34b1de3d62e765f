"""Fitting a population to each row's likelihood in x*, which is worked out once.

With θ and the noise levels held, a change of population only reweights the nodes of a rule.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.inference.marginal.posterior import Point
from eivppl.model.louis import Derivatives
from eivppl.model.policy import PARAMETRIC
from eivppl.model.population.derivatives import score_moments
from eivppl.model.population.mixture import Population
from eivppl.model.rule import Rule
from eivppl.numerics.arrays import Array, Indices, Values
from eivppl.numerics.moments import completed
from eivppl.numerics.shares import normalised

NO_FISHER = np.empty((0, 0))


@dataclass(frozen=True)
class RowLikelihoods:
    """A block's rule, with the population taken out of its weights.

    Attributes
    ----------
    columns : array
        The row of the whole model that each column belongs to.
    """

    rule: Rule
    log_weights: Array
    columns: Indices

    @classmethod
    def of(cls, likelihood: Likelihood, coordinates: Array) -> list["RowLikelihoods"]:
        blocks, first = [], 0
        for conditional, rule in likelihood.blocks(coordinates, fine=False):
            own = rule.spread(conditional)
            density = own.model.population.log_density(rule.z, own.population)
            blocks.append(
                cls(rule, rule.log_weights + rule.log_density - density, rule.row + first)
            )
            first += conditional.model.rows
        return blocks


class Rows(NamedTuple):
    """The conditional mean and sd of z, (2, noisy inputs, rows), and each block's likelihoods.

    A closed form has none of those, since its whole fit is quicker than reweighting nodes.
    """

    moments: Array
    likelihoods: list[RowLikelihoods]

    @classmethod
    def of(cls, likelihood: Likelihood, coordinates: Array) -> "Rows":
        if likelihood.closed_form:
            return cls(likelihood.moments(coordinates), [])
        blocks = RowLikelihoods.of(likelihood, coordinates)
        return cls(np.concatenate([block.rule.moments() for block in blocks], axis=-1), blocks)


class PopulationPosterior:
    """The log posterior in a population's parameters alone, up to a constant."""

    nuisance, bounded, policy = 0, False, PARAMETRIC

    def __init__(self, population: Population, blocks: list[RowLikelihoods]) -> None:
        self.population = population
        self.blocks = [
            (own := population.take(block.columns), own.standardise(block.rule.z), block)
            for block in blocks
        ]

    @cached_property
    def directions(self) -> Array:
        return np.eye(self.population.size)

    @cached_property
    def box(self) -> tuple[Array, Array]:
        return np.full(self.population.size, -np.inf), np.full(self.population.size, np.inf)

    def bend(self, origin: Array, step: Array, held: Collection[int]) -> Array:
        return step

    @property
    def space(self) -> "PopulationPosterior":
        return self

    def log_prior(self, coordinates: Array) -> Values:
        return self.population.log_prior(coordinates)

    def at(self, parameters: Array, fine: bool, curved: bool, worth: float, /) -> Point:
        """Evaluate the log posterior, and its derivatives if it is above `worth`."""
        log_prior, gradient, curvature = self.population.prior_terms(parameters)
        derivatives, log_likelihood = Derivatives(gradient, curvature, 0 * curvature), 0.0
        for population, v, block in self.blocks:
            density, *parts = population.decomposed(v, parameters)
            logs, mass = normalised(density, block.log_weights, block.rule.row)
            log_likelihood += logs.sum()
            if block is self.blocks[-1][2] and not log_likelihood + log_prior > worth:
                return Point(parameters, -np.inf, -np.inf, derivatives)
            sums = score_moments(population, v, parameters, parts, mass, np.empty((0, *mass.shape)))
            derivatives += Derivatives(*completed(*sums, NO_FISHER, block.rule.row))
        return Point(parameters, log_likelihood + log_prior, log_likelihood, derivatives)
