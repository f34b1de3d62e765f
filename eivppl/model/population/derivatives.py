"""Derivatives of a population's log density and log prior."""

from collections.abc import Sequence

import numpy as np

from eivppl.model.population.mixture import WEIGHT_CONCENTRATION, Population
from eivppl.numerics import mixture
from eivppl.numerics.arrays import Array, total
from eivppl.numerics.compiled import stacked
from eivppl.numerics.gaussian import Vector


def _responsibilities(
    population: Population, z: Vector, parameters: Array
) -> tuple[list[Array], Array, Array]:
    """Return the regressors, and each component's share of each point and its residuals."""
    v = population.standardise(z)
    return [np.ones(1), *population.covariates, *v], *population.decomposed(v, parameters)[1:]


def input_gradient(population: Population, z: Vector, parameters: Array) -> list[Array]:
    """Return the log density's gradient in z, for each input that the population covers."""
    _, shares, residuals = _responsibilities(population, z, parameters)
    first_slope = 1 + len(population.covariates)
    terms: list[list[Array]] = [[] for _ in population.inputs]
    for k, component in enumerate(population.regressions):
        for i, where in enumerate(component):
            pull = residuals[k][i] * -np.exp(-parameters[where.stop])
            terms[i].append(pull * shares[k] if population.components > 1 else pull)
            for j, slope in enumerate(parameters[where][first_slope:]):
                terms[j].append(-slope * terms[i][-1])
    return [total(own) * gain for own, gain in zip(terms, population.gains, strict=True)]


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


def prior_gradient(population: Population, parameters: Array) -> Array:
    """Return the gradient of a proper log prior, shaped like `parameters` (size, ...)."""
    return np.moveaxis(population.prior_terms(parameters, curved=False)[1], -1, 0)


def prior_derivatives(population: Population, parameters: Array) -> tuple[Array, Array]:
    """Return the log prior's gradient (..., size) and minus its Hessian (..., size, size)."""
    return population.prior_terms(parameters)[1:]


def scoring_step(population: Population, z: Array, parameters: Array) -> Array:
    """Return the parameters (size, chains) after one M-step on draws z (inputs, chains, m, n)."""
    regressors, shares, residuals = _responsibilities(population, z, parameters[..., None, None])
    gradient, curvature = prior_derivatives(population, parameters)
    shares /= z.shape[2]
    counts = shares.sum(axis=(2, 3))
    for k, component in enumerate(population.regressions):
        for where, residual in zip(component, residuals[k], strict=True):
            inverse_sd, weighted = np.exp(-parameters[where.stop]), shares[k] * residual
            gradient[:, where.start] += weighted.sum(axis=(1, 2)) * inverse_sd
            curvature[:, where.start, where.start] += counts[k] * inverse_sd**2
            for i in range(1, where.stop - where.start):
                row = where.start + i
                gradient[:, row] += (weighted * regressors[i]).sum(axis=(1, 2)) * inverse_sd
                for j in range(i + 1):
                    product = (shares[k] * regressors[i] * regressors[j]).sum(axis=(1, 2))
                    curvature[:, row, where.start + j] += product * inverse_sd**2
                    curvature[:, where.start + j, row] = curvature[:, row, where.start + j]
            squares = np.einsum("cmn,cmn->c", weighted, residual)
            gradient[:, where.stop] += squares - counts[k]
            # Between the expected and the observed curvature, so that a step never overshoots.
            curvature[:, where.stop, where.stop] += squares + counts[k]
    updated = parameters + np.linalg.solve(curvature, gradient[..., None])[..., 0].T
    if population.components > 1:
        # The weights have a closed form, and no cross terms with the rest.
        logs = np.log(counts + WEIGHT_CONCENTRATION)
        updated[1 - population.components :] = logs[:-1] - logs[-1]
    return np.asarray(updated)
