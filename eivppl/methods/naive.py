"""Least squares that ignores input noise."""

from dataclasses import dataclass, replace

import numpy as np

from eivppl.arguments import Progress
from eivppl.methods.base import Method
from eivppl.methods.least_squares.weighted import LeastSquares
from eivppl.model.features import Feature
from eivppl.model.problem import Problem
from eivppl.results.fit import Fit

TOLERANCE = 1e-14


@dataclass(frozen=True)
class Naive(Method):
    """Weighted least squares on the measured inputs, or its likelihood form for other responses.

    An unknown sy is the residual sd, on n − p degrees of freedom.
    """

    exactness = 0
    supports = frozenset(
        {
            Feature.CORRELATED_ERRORS,
            Feature.OUTPUT_LIMITS,
            Feature.DISCRETE,
            Feature.OTHER_NOISE,
            Feature.BERKSON,
            Feature.ASYMMETRIC_INPUT,
            Feature.PRIOR_SX,
            Feature.FLEXIBLE_CURVE,
        }
    )

    def run(self, problem: Problem, rng: np.random.Generator, progress: Progress) -> Fit:
        squares = LeastSquares(problem, ignore_input_noise=True)
        fit = squares.naive_result(squares.naive(TOLERANCE))
        absorbs = fit.absorbs_input_noise or problem.response.discrete
        return replace(fit, ignores_input_noise=True, absorbs_input_noise=absorbs)
