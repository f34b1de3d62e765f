"""Regression calibration: least squares on E[x* | x]."""

from dataclasses import dataclass, replace

import numpy as np

from eivppl.arguments import Progress
from eivppl.methods.base import Method
from eivppl.methods.naive import Naive
from eivppl.methods.textbook import Textbook, corrected
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array
from eivppl.resolve.mixture import population_of_measurements
from eivppl.results.fit import Fit

JACKKNIFE_GROUPS = 50


@dataclass(frozen=True)
class RegressionCalibration(Method):
    """Replace each input by its expectation under a normal population, then fit by least squares.

    The population is matched to the moments of the measurements. Standard errors come from a
    jackknife of both steps over up to 50 groups of rows.
    """

    refuses = (
        *Naive.refuses,
        "correlated x and y errors",
        "asymmetric errors on an input",
        "an sx known only through a prior",
        "a curve whose parameters are not identified",
    )

    @property
    def name(self) -> str:
        return "regression-calibration"

    def run(self, problem: Problem, rng: np.random.Generator, progress: Progress) -> Fit:
        book = Textbook(problem, ignore_input_noise=True)
        rows, normal = problem.rows, problem.with_options(population="normal").model
        population, unit = normal.population, [1.0] * len(book.model.inputs)

        def calibrated(kept: Array) -> Array:
            parameters = population_of_measurements(normal.take(kept))
            means = population.times_gaussian(parameters, unit, 0.0).parts[0].mean if unit else ()
            return np.reshape([mean + np.zeros(rows) for mean in means], (len(unit), 1, rows))

        z = calibrated(np.arange(rows))
        solution = book.naive(1e-10, z)
        fit = book.result(solution, book.known_inputs(z)(solution.theta, np.arange(1)))
        count = min(JACKKNIFE_GROUPS, rows)
        # Groups are drawn from the sorted rows, so that the order of the table does not matter.
        group = np.empty(rows, dtype=np.intp)
        group[book.model.representative_rows(rows)] = rng.permutation(rows) % count
        refits = []
        for left_out in range(count):
            kept = group != left_out
            evaluate = book.known_inputs(calibrated(np.flatnonzero(kept)), 1.0 * kept[None])
            refits.append(book.solve(evaluate, solution.theta, 1e-3).theta[0])
            progress(left_out + 1, count)
        spread = (refits - np.mean(refits, axis=0)).T * np.sqrt((count - 1) / count)
        fit = corrected(fit, solution.theta[0], spread)
        return replace(fit, offsets=np.array([z[:, 0], 0 * z[:, 0]]))
