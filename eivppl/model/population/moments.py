"""A normal population by the method of moments: the measurements' own, less their noise."""

from dataclasses import replace

import numpy as np

from eivppl.model.population.mixture import Population
from eivppl.numerics.arrays import Array


def true_covariance(population: Population, unbiased: bool) -> tuple[Array, Array]:
    """Return the inputs' regression on (1, covariates), and the true inputs' covariance about it.

    Both are standardised, as the population is. The covariance need not be positive definite.
    """
    measured = np.array(population.offsets)
    design = np.array([np.ones(measured.shape[1]), *population.covariates])
    coefficients, _, rank, _ = np.linalg.lstsq(design.T, measured.T)
    residuals = measured - coefficients.T @ design
    noise = np.diag([np.mean(np.square(gain)) for gain in population.gains])
    return coefficients.T, residuals @ residuals.T / max(
        measured.shape[1] - rank * unbiased, 1
    ) - noise


def normal_population(population: Population, coefficients: Array, covariance: Array) -> Population:
    """Return the known normal population that has this regression and covariance."""
    root = np.linalg.cholesky(covariance)
    # Each row of this takes the inputs to what the earlier ones leave unexplained in one of them.
    chain = root.diagonal()[:, None] * np.linalg.inv(root)
    known: list[float] = []
    for i, row in enumerate(chain):
        known += [*(row @ coefficients), *(-row[:i]), np.log(root[i, i])]
    return replace(population, components=1, known=[float(value) for value in known])
