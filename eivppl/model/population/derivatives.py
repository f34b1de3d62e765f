"""Derivatives of a population's log density and log prior."""

import numpy as np

from eivppl.model.population.mixture import WEIGHT_CONCENTRATION, Population
from eivppl.numerics.arrays import Array, Indices, total
from eivppl.numerics.gaussian import Vector


def _responsibilities(
    population: Population, z: Vector, parameters: Array
) -> tuple[list[Array], Array, list[list[Array]]]:
    """Return the regressors, and each component's share of each point and its residuals."""
    v = population.standardise(z)
    densities, residuals = zip(*population.component_terms(v, parameters), strict=True)
    regressors = [np.ones(1), *population.covariates, *v]
    if population.components == 1:
        return regressors, np.ones((1, *densities[0].shape)), list(residuals)
    shares = np.array(densities)
    shares -= shares.max(axis=0)
    np.exp(shares, out=shares)
    shares /= shares.sum(axis=0)
    return regressors, shares, list(residuals)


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


def _weight_curvature(weights: Array) -> Array:
    """Return diag(w) − w wᵀ over all weights but the last, on the last two axes."""
    free = np.moveaxis(weights[:-1], 0, -1)
    return np.asarray(free[..., None] * (np.eye(len(weights) - 1) - free[..., None, :]))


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


def scores_and_curvature(
    population: Population,
    z: Vector,
    parameters: Array,
    weights: Array,
    scores: Array,
    labels: Indices | None,
) -> Array:
    """Fill `scores` (size, *points), and return −Σ weight × (Hessian + score scoreᵀ).

    Louis' identity needs just that sum, and in it the components of a mixture have no cross terms.
    With `labels`, each column of points belongs to one component, which then counts as known.
    """
    regressors, shares, residuals = _responsibilities(population, z, parameters)
    if labels is not None:
        shares[:] = (labels == np.arange(population.components)[:, None])[:, None]
    size, components = population.component_size, population.components
    component_weights = np.exp(population.log_weights(parameters))
    ratios = slice(components * size, None)
    curvature = np.zeros((population.size, population.size))
    own = np.empty((size + 1, *weights.shape))
    own[-1] = 1.0
    flat = own.reshape(size + 1, -1)
    for k, component in enumerate(population.regressions):
        block = slice(k * size, (k + 1) * size)
        mass = weights * shares[k] if components > 1 else weights
        _component_scores(population, regressors, residuals[k], parameters[block], own)
        np.multiply(own[:-1], shares[k], out=scores[block])
        moments = (flat * mass.ravel()) @ flat.T
        sums, count = moments[-1, :-1], moments[-1, -1]
        curvature[block, block] = -moments[:-1, :-1]
        design = _design_moments(
            regressors[: component[-1].stop - component[-1].start], mass, count
        )
        for where, local in zip(component, population.regressions[0], strict=True):
            width = where.stop - where.start
            curvature[where, where] += design[:width, :width] * np.exp(-2 * parameters[where.stop])
            curvature[where, where.stop] += 2 * sums[local]
            curvature[where.stop, where] += 2 * sums[local]
            curvature[where.stop, where.stop] += 2 * (sums[local.stop] + count)
        if components > 1:
            toward = (np.arange(components) == k)[:-1] - component_weights[:-1]
            curvature[block, ratios] = -sums[:, None] * toward
            curvature[ratios, block] = curvature[block, ratios].T
            curvature[ratios, ratios] -= count * toward[:, None] * toward
    if components > 1:
        np.subtract(shares[:-1], component_weights[:-1, None, None], out=scores[ratios])
        curvature[ratios, ratios] += weights.sum() * _weight_curvature(component_weights)
    return curvature


def _design_moments(regressors: list[Array], mass: Array, count: float) -> Array:
    if len(regressors) == 1:
        return np.array([[count]])
    design = np.array([np.broadcast_to(value, mass.shape).ravel() for value in regressors])
    return np.asarray((design * mass.ravel()) @ design.T)


def prior_gradient(population: Population, parameters: Array) -> Array:
    """Return the gradient of a proper log prior, shaped like `parameters` (size, ...)."""
    means, sds = population.normal_priors
    normal = ((means - parameters[: len(means)].T) / sds**2).T
    if population.components == 1:
        return np.asarray(normal)
    weights = np.exp(population.log_weights(parameters)[:-1])
    return np.concatenate([normal, WEIGHT_CONCENTRATION * (1 - population.components * weights)])


def prior_derivatives(population: Population, parameters: Array) -> tuple[Array, Array]:
    """Return the log prior's gradient (..., size) and minus its Hessian (..., size, size)."""
    curvature = np.zeros((*parameters.T.shape, population.size))
    if not (population.size and population.has_prior):
        return np.zeros(parameters.T.shape), curvature
    sds = population.normal_priors[1]
    normal = np.arange(len(sds))
    curvature[..., normal, normal] = sds**-2
    if population.components > 1:
        weights = np.exp(population.log_weights(parameters))
        count = WEIGHT_CONCENTRATION * population.components
        curvature[..., len(sds) :, len(sds) :] = count * _weight_curvature(weights)
    return prior_gradient(population, parameters).T, curvature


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
