"""A mixture's density at fixed points, for many parameters at once.

Each part's log density is a quadratic in u = (1, covariates, standardised inputs). So one matrix
product, of its coefficients with the products of u's entries, does nearly all of the work.
"""

from functools import cache

import numpy as np

from eivppl.model.population.mixture import Population
from eivppl.numerics.arrays import Array, Indices
from eivppl.numerics.gaussian import Vector


def regressors(population: Population, z: Vector) -> Array:
    """Return u, of shape (entries, *points)."""
    return np.array(np.broadcast_arrays(1.0, *population.covariates, *population.standardise(z)))


def products(u: Array) -> Array:
    """Return the products of each pair of u's entries, of shape (entries², *points)."""
    return np.asarray(u[:, None] * u).reshape(-1, *u.shape[1:])


@cache
def _places(covariates: int, inputs: int) -> tuple[Indices, ...]:
    """For each of a part's parameters, its input and its entry of u. A log sd has the input's."""
    return np.tril_indices(inputs, 1 + covariates, 1 + covariates + inputs)


class Quadratics:
    """The parts' log densities, weights included, for parameters of shape (size, count).

    Attributes
    ----------
    coefficients : array
        Of `products`, with the shape (entries², parts × count).
    """

    def __init__(self, population: Population, parameters: Array) -> None:
        self.population, self.parameters = population, parameters
        parts, inputs = population.log_sds.shape
        covariates, count = len(population.covariates), parameters.shape[1]
        self.places, own = _places(covariates, inputs), np.arange(inputs)
        self.diagonal = own, 1 + covariates + own
        # Each row of this matrix takes u to one of a part's standardised residuals.
        self.matrix = np.zeros((inputs, 1 + covariates + inputs, parts, count))
        self.matrix[self.places] = -self._by_part(parameters)
        log_sds = parameters[population.log_sds.T]
        self.matrix[self.diagonal], self.scales = 1.0, np.exp(-log_sds)[:, None]
        self.matrix *= self.scales
        self.log_weights = np.array(population.log_weights(parameters))
        coefficients = -0.5 * np.einsum("iakc,ibkc->abkc", self.matrix, self.matrix)
        coefficients[0, 0] += self.log_weights - log_sds.sum(axis=0) + population.log_unit
        self.coefficients = coefficients.reshape(-1, parts * count)

    def _by_part(self, parameters: Array) -> Array:
        """Return a view of all but the weights, (part's size, parts, count)."""
        parts, size = self.population.parts, self.population.part_size
        return parameters[: parts * size].reshape(parts, size, -1).swapaxes(0, 1)

    def gradient(self, moments: Array) -> Array:
        """Return the gradient of Σ moments × coefficients, (size, count)."""
        entries = self.matrix.shape[1]
        moments = moments.reshape(entries, entries, *self.matrix.shape[2:])
        pulls = np.einsum("iakc,abkc->ibkc", self.matrix, moments)
        table = pulls * self.scales
        table[self.diagonal] = np.einsum("ibkc,ibkc->ikc", pulls, self.matrix) - moments[0, 0]
        gradient, mass = np.empty(self.parameters.shape), moments[0, 0]
        self._by_part(gradient)[:] = table[self.places]
        gradient[1 - len(mass) :] = (mass - np.exp(self.log_weights) * mass.sum(axis=0))[:-1]
        return gradient


def weighted_density(population: Population, parameters: Array, features: Array) -> Array:
    """Return density × weight, (draws, *points), given `products` and then the log weights."""
    coefficients = Quadratics(population, parameters).coefficients
    coefficients = np.vstack([coefficients, np.ones(coefficients.shape[1])])
    terms = coefficients.T @ features.reshape(len(features), -1)
    terms = np.exp(terms, out=terms).reshape(population.parts, -1, *features.shape[1:])
    return np.asarray(terms.sum(axis=0))
