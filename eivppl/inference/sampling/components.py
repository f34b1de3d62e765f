"""Sums of a population's density over fixed points, for many values of its parameters at once."""

import numpy as np

from eivppl.model.population.mixture import Population
from eivppl.numerics.arrays import Array, Indices
from eivppl.numerics.compiled import kernel
from eivppl.numerics.elementary import exp, log
from eivppl.numerics.mixture import RUN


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
    controls: Array,
    row: Indices,
) -> Array:
    """Return log Σ population × exp(outputs + weights) over each row's nodes.

    `heights` and `slopes` are an `affine_form`, and `points` are (regressors, nodes × columns).
    The two logarithms are (count or 1, nodes × columns), and `row` is each column's row. The result
    is (1 + controls, count, rows): each of the `controls` takes the exponential's place in turn.
    """
    size, columns = points.shape[1], len(row)
    logs = np.zeros((1 + len(controls), len(heights), row[-1] + 1))
    densities, factors, sums = np.empty(size), np.empty(size), np.empty(columns)
    squares, residuals = np.zeros(RUN), np.empty(RUN)
    for draw in range(len(heights)):
        for start in range(0, size, RUN):
            density = densities[start : start + RUN]
            for k in range(heights.shape[1]):
                for i in range(slopes.shape[2]):
                    constant, last = slopes[draw, k, i, 0], len(points) - slopes.shape[2] + i
                    for j in range(last):
                        slope, point = slopes[draw, k, i, 1 + j], points[j, start : start + RUN]
                        for m in range(len(point)):
                            residuals[m] = (residuals[m] if j else 0.0) + slope * point[m]
                    slope, point = slopes[draw, k, i, 1 + last], points[last, start : start + RUN]
                    for m in range(len(point)):
                        residual = (residuals[m] if last else 0.0) + constant + slope * point[m]
                        squares[m] = (squares[m] if i else 0.0) + residual * residual
                height = heights[draw, k]
                for m in range(len(density)):
                    density[m] = (density[m] if k else 0.0) + exp(height - 0.5 * squares[m])
        output, weight = outputs[min(draw, len(outputs) - 1)], weights[min(draw, len(weights) - 1)]
        for m in range(size):
            factors[m] = exp(output[m] + weight[m])
        for s in range(len(logs)):
            factor, totals = controls[s - 1] if s else factors, logs[s, draw]
            for start in range(0, size, columns):
                density, own = densities[start : start + columns], factor[start : start + columns]
                for c in range(columns):
                    sums[c] = (sums[c] if start else 0.0) + density[c] * own[c]
            for c in range(columns):
                totals[row[c]] += sums[c]
            for r in range(len(totals)):
                totals[r] = log(totals[r])
    return logs
