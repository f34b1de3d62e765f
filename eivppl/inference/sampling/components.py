"""Sums of a population's density over fixed points, for many values of its parameters at once."""

import numpy as np

from eivppl.model.population.mixture import Population
from eivppl.numerics.arrays import Array, Indices
from eivppl.numerics.compiled import kernel
from eivppl.numerics.elementary import exp, log


def regressors(population: Population, z: Array) -> Array:
    """Return the covariates, then the standardised inputs, at z (noisy inputs, nodes, rows)."""
    own = [*population.covariates, *population.standardise(z)]
    points = np.empty((len(own), *z.shape[1:]))
    for row, values in zip(points, own, strict=True):
        row[:] = values
    return points


def affine_form(population: Population, parameters: Array) -> tuple[Array, Array]:
    """Write each component as height − ½ Σ residual², for parameters (size, count).

    Returns
    -------
    heights : array
        Of shape (count, components).
    slopes : array
        Of shape (count, components, inputs, 1 + regressors): each residual's constant, and then
        its slope in each of the `regressors`.
    """
    count, inputs = parameters.shape[1], len(population.inputs)
    heights = np.zeros((count, population.components))
    slopes = np.zeros((*heights.shape, inputs, 1 + len(population.covariates) + inputs))
    parameters = population.complete(parameters)
    for k, log_weight in enumerate(population.log_weights(parameters)):
        heights[:, k] = log_weight + population.log_unit
        for i, where in enumerate(population.regressions[k]):
            gain, width = np.exp(-parameters[where.stop]), where.stop - where.start
            slopes[:, k, i, :width], slopes[:, k, i, width] = (parameters[where] * -gain).T, gain
            heights[:, k] -= parameters[where.stop]
    return heights, slopes


@kernel
def log_sums(
    heights: Array,
    slopes: Array,
    points: Array,
    outputs: Array,
    weights: Array,
    row: Indices,
    out: Array,
) -> None:
    """Fill `out` (count, rows) with log Σ population × exp(outputs + weights) over rows' nodes.

    `heights` and `slopes` are an `affine_form`, and `points` are (regressors, nodes × columns).
    The two logarithms are (count or 1, nodes × columns), and `row` is each column's row.
    """
    size, columns = points.shape[1], len(row)
    terms, residuals, sums = np.empty(size), np.empty(size), np.empty(size)
    for draw in range(len(out)):
        output, weight = outputs[min(draw, len(outputs) - 1)], weights[min(draw, len(weights) - 1)]
        for m in range(size):
            sums[m] = 0.0
        for k in range(heights.shape[1]):
            height = heights[draw, k]
            for m in range(size):
                terms[m] = output[m] + weight[m] + height
            for i in range(slopes.shape[2]):
                constant, own = slopes[draw, k, i, 0], len(points) - slopes.shape[2] + i
                for j in range(own):
                    slope, point = slopes[draw, k, i, 1 + j], points[j]
                    for m in range(size):
                        residuals[m] = (residuals[m] if j else 0.0) + slope * point[m]
                slope, point = slopes[draw, k, i, 1 + own], points[own]
                for m in range(size):
                    residual = (residuals[m] if own else 0.0) + constant + slope * point[m]
                    terms[m] -= 0.5 * residual * residual
            for m in range(size):
                sums[m] += exp(terms[m])
        totals = out[draw]
        for c in range(columns):
            terms[c] = 0.0
        for start in range(0, size, columns):
            node = sums[start : start + columns]
            for c in range(columns):
                terms[c] += node[c]
        for r in range(len(totals)):
            totals[r] = 0.0
        for c in range(columns):
            totals[row[c]] += terms[c]
        for r in range(len(totals)):
            totals[r] = log(totals[r])
