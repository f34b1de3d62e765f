"""The M-step for a population: a weighted regression for each component and input."""

import numpy as np

from eivppl.model.population.mixture import WEIGHT_CONCENTRATION, Population
from eivppl.numerics.arrays import Array
from eivppl.numerics.compiled import kernel, stacked
from eivppl.numerics.moments import weighted_dot


def scoring_sums(population: Population, z: Array, parameters: Array) -> tuple[Array, Array, Array]:
    """Return the sums over draws z (inputs, chains, m, rows) that `scoring_step` needs.

    `parameters` is (size, chains). The sums are each component's share of the rows (chains,
    components), the gradient (chains, size) and the curvature (chains, size, size).
    """
    v = population.standardise(z)
    shares, residuals = population.decomposed(v, parameters[..., None, None])[1:]
    regressors = stacked([1.0, *population.covariates, *v[:-1]], z.shape[1:])
    regressors, shares, residuals = (
        own.reshape(*own.shape[:-2], -1) for own in (regressors, shares, residuals)
    )
    inverse_sds = np.exp(-parameters[population.log_sds], order="C")
    return _sums(regressors, shares, residuals, inverse_sds, 1 / z.shape[2])


def scoring_step(
    population: Population, parameters: Array, counts: Array, gradient: Array, curvature: Array
) -> Array:
    """Return the parameters (size, chains) after one M-step, given the sums over all rows."""
    _, slope, bend = population.prior_terms(parameters)
    updated = (
        parameters + np.linalg.solve(curvature + bend, (gradient + slope)[..., None])[..., 0].T
    )
    if population.components > 1:
        # The weights have a closed form, and no cross terms with the rest.
        logs = np.log(counts.T + WEIGHT_CONCENTRATION)
        updated[1 - population.components :] = logs[:-1] - logs[-1]
    return np.asarray(updated)


@kernel
def _sums(
    regressors: Array, shares: Array, residuals: Array, inverse_sds: Array, weight: float
) -> tuple[Array, Array, Array]:
    """All but `inverse_sds` (components, inputs, chains) end in the axes (chains, points)."""
    components, inputs, chains, _ = residuals.shape
    narrowest = len(regressors) - inputs + 1
    size = components * (inputs * narrowest + inputs * (inputs + 1) // 2 + 1) - 1
    counts, gradient = np.zeros((chains, components)), np.zeros((chains, size))
    curvature = np.zeros((chains, size, size))
    for c in range(chains):
        ones, at = regressors[0, c], 0
        for k in range(components):
            share = shares[k, c]
            count = counts[c, k] = weight * weighted_dot(share, ones, ones)
            for i in range(inputs):
                residual, scale, width = residuals[k, i, c], inverse_sds[k, i, c], narrowest + i
                for a in range(width):
                    pull = weighted_dot(share, residual, regressors[a, c])
                    gradient[c, at + a] = weight * scale * pull
                    for b in range(a + 1):
                        entry = (
                            weighted_dot(share, regressors[a, c], regressors[b, c]) * scale * scale
                        )
                        curvature[c, at + a, at + b] = weight * entry
                        curvature[c, at + b, at + a] = weight * entry
                at += width
                squares = weight * weighted_dot(share, residual, residual)
                gradient[c, at] = squares - count
                # Between the expected and the observed curvature, so that a step never overshoots.
                curvature[c, at, at] = squares + count
                at += 1
    return counts, gradient, curvature
