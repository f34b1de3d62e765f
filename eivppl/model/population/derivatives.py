"""Derivatives of a population's log density and log prior."""

from collections.abc import Callable, Sequence
from dataclasses import replace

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


def _component_scores(
    population: Population, regressors: Vector, residuals: Vector, parameters: Array, out: Array
) -> None:
    """Fill `out` with the gradient of one component's log density in its own parameters."""
    for where, residual in zip(population.regressions[0], residuals, strict=True):
        np.multiply(residual, np.exp(-parameters[where.stop]), out=out[where.start])
        for j in range(1, where.stop - where.start):
            np.multiply(out[where.start], regressors[j], out=out[where.start + j])
        np.multiply(residual, residual, out=out[where.stop])
        out[where.stop] -= 1


def score_moments(
    population: Population,
    v: Sequence[Array],
    parameters: Array,
    parts: Sequence[Array],
    mass: Array,
    others: Array,
) -> tuple[Array, Array]:
    """Return `mixture.score_moments` at standardised inputs, given the shares and residuals."""
    return mixture.score_moments(
        stacked(v, mass.shape),
        stacked(population.covariates, mass.shape[1:]),
        np.array(parameters),
        parts[0],
        parts[1],
        mass,
        others,
    )


class Components:
    """A mixture's components at fixed `points`: covariates, then standardised inputs, by point."""

    def __init__(self, population: Population, points: Array) -> None:
        self.population, self._regressors = population, [np.ones(1), *points[..., None, None]]
        self._inputs = self._regressors[1 + len(population.covariates) :]
        # The components go through as one batch of single normal populations.
        covariates = tuple(self._regressors[1 : 1 + len(population.covariates)])
        self._single = replace(population, components=1, covariates=covariates)

    def at(self, parameters: Array) -> tuple[Array, Callable[[Array], Array]]:
        """Return weighted log densities (points, components, count) for parameters (size, count).

        The second result takes masses of that shape to the gradient of Σ mass × log density.
        """
        components, count = self.population.components, parameters.shape[1]
        own = parameters[: 1 - components].reshape(components, -1, count).swapaxes(0, 1)
        log_weights = np.array(self.population.log_weights(parameters))
        (densities,), (residuals,) = self._single.component_terms(self._inputs, own)

        def gradient(masses: Array) -> Array:
            scores, counts = np.empty((len(own), *masses.shape)), masses.sum(axis=0)
            _component_scores(self._single, self._regressors, residuals, own, scores)
            within = np.einsum("spkc,pkc->ksc", scores, masses).reshape(-1, count)
            between = counts - np.exp(log_weights) * counts.sum(axis=0)
            return np.concatenate([within, between[:-1]])

        return densities + log_weights, gradient


def prior_gradient(population: Population, parameters: Array) -> Array:
    """Return the gradient of a proper log prior, shaped like `parameters` (size, ...)."""
    return np.moveaxis(population.prior_terms(parameters, curved=False)[1], -1, 0)


def prior_derivatives(population: Population, parameters: Array) -> tuple[Array, Array]:
    """Return the log prior's gradient (..., size) and minus its Hessian (..., size, size)."""
    return population.prior_terms(parameters)[1:]
