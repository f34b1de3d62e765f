"""Derivatives of a population's log density."""

from collections.abc import Sequence

import numpy as np

from eivppl.model.population.mixture import Population
from eivppl.numerics import mixture
from eivppl.numerics.arrays import Array
from eivppl.numerics.compiled import stacked
from eivppl.numerics.gaussian import Vector


def input_gradient(population: Population, z: Vector, parameters: Array) -> list[Array]:
    """Return the log density's gradient in z, for each input that the population covers."""
    _, shares, residuals = population.decomposed(population.standardise(z), parameters)
    # The coefficients' first axis is to be the components', and the others the points'.
    padding = (1,) * (shares.ndim - parameters.ndim)
    parameters = parameters.reshape(len(parameters), *padding, *parameters.shape[1:])
    terms: list[Array] = []
    for i, log_sds in enumerate(population.log_sds.T):
        terms.append(residuals[:, i] * -np.exp(-parameters[log_sds]))
        for j in range(i):
            terms[j] -= parameters[log_sds - i + j] * terms[i]
    return [
        np.einsum("k...,k...->...", own, shares) * gain
        for own, gain in zip(terms, population.gains, strict=True)
    ]


def score_moments(
    population: Population,
    v: Sequence[Array],
    parameters: Array,
    parts: Sequence[Array],
    mass: Array,
    others: Array | None,
) -> tuple[Array, Array]:
    """Return `mixture.score_moments` at standardised inputs, given the shares and residuals.

    Without `others`, only the scores are summed.
    """
    return mixture.score_moments(
        stacked(v, mass.shape),
        stacked(population.covariates, mass.shape[1:]),
        np.array(parameters),
        parts[0],
        parts[1],
        mass,
        np.empty((0, *mass.shape)) if others is None else others,
        others is not None,
    )
