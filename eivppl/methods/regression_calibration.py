"""Regression calibration: least squares on E[x* | x]."""

from dataclasses import dataclass, replace

import numpy as np

from eivppl.arguments import Progress
from eivppl.errors import FitError
from eivppl.methods.base import Method
from eivppl.methods.least_squares.weighted import LeastSquares, corrected
from eivppl.model.features import Feature
from eivppl.model.population.moments import normal_population, true_covariance
from eivppl.model.problem import Problem
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array, Indices
from eivppl.numerics.gaussian import dot, solve_lower
from eivppl.results.fit import Fit

JACKKNIFE_GROUPS = 50


@dataclass(frozen=True)
class RegressionCalibration(Method):
    """Replace each input by its expectation under a normal population, then fit by least squares.

    The population is matched to the moments of the measurements. Standard errors come from a
    jackknife of both steps over up to 50 groups of rows.
    """

    supports = frozenset(
        {Feature.OUTPUT_LIMITS, Feature.DISCRETE, Feature.OTHER_NOISE, Feature.BERKSON}
    )

    @property
    def name(self) -> str:
        return "regression-calibration"

    def run(self, problem: Problem, rng: np.random.Generator, progress: Progress) -> Fit:
        squares = LeastSquares(problem, ignore_input_noise=True)
        rows, normal = problem.rows, problem.with_options(population="normal").model
        z = _expected_offsets(normal, np.arange(rows))
        solution = squares.naive(1e-10, z)
        fit = squares.result(solution, squares.point(solution.theta, z))
        count = min(JACKKNIFE_GROUPS, rows)
        # Groups are drawn from the sorted rows, so that the order of the table does not matter.
        group = np.empty(rows, dtype=np.intp)
        group[squares.model.representative_rows(rows)] = rng.permutation(rows) % count
        refits = []
        for left_out in range(count):
            kept = group != left_out
            offsets = _expected_offsets(normal, np.flatnonzero(kept))
            evaluate = squares.known_inputs(offsets, 1.0 * kept[None])
            refits.append(squares.solve(evaluate, solution.theta, 1e-3).theta[0])
            progress(left_out + 1, count)
        spread = (refits - np.mean(refits, axis=0)).T * np.sqrt((count - 1) / count)
        fit = corrected(fit, solution.theta[0], spread)
        absorbs = fit.absorbs_input_noise or problem.response.discrete
        return replace(fit, offsets=np.array([z[:, 0], 0 * z[:, 0]]), absorbs_input_noise=absorbs)


def _expected_offsets(model: Model, kept: Indices) -> Array:
    """Return the z of E[x* | x], (inputs, 1, rows), with the moments of the rows that are kept."""
    population, count = model.population, len(model.inputs)
    z = np.zeros((count, 1, model.rows))
    if not count:
        return z
    if population.inputs:
        coefficients, covariance = true_covariance(population.take(kept), unbiased=True)
        if not np.linalg.eigvalsh(covariance)[0] > 0:
            names = ", ".join(model.inputs[i].name for i in population.inputs)
            raise FitError(
                f"regression-calibration: the variance of {names}, less that of the noise, is not "
                "positive" + " once the jackknife leaves rows out" * (len(kept) < model.rows)
            )
        population = normal_population(population, coefficients, covariance)
    given = population.times_gaussian(np.empty(0), [1.0] * count, 0.0).components[0]
    for i, mean in enumerate(given.mean):
        z[i] = mean
        if model.curve.log_inputs[i]:
            # The mean of a log-normal law lies above its median.
            column = solve_lower(given.root, np.eye(count)[i])
            z[i] += model.curve.scales[i] * dot(column, column) / 2
    return z
