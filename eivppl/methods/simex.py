"""Simulation-extrapolation (Cook and Stefanski)."""

from dataclasses import dataclass, replace

import numpy as np

from eivppl.arguments import Progress, check_count
from eivppl.methods.base import Method
from eivppl.methods.least_squares.weighted import LeastSquares, corrected
from eivppl.model.features import Feature
from eivppl.model.problem import Problem
from eivppl.numerics.least_squares import normal_equations
from eivppl.results.fit import Fit

ADDED_VARIANCES = np.array([0.0, 0.5, 1.0, 1.5, 2.0])
# What a parabola through values at those variances gives at −1, where there is no noise at all.
EXTRAPOLATION = np.vander([-1.0], 3)[0] @ np.linalg.pinv(np.vander(ADDED_VARIANCES, 3))
POINTS_PER_BATCH = 100_000


@dataclass(frozen=True)
class SIMEX(Method):
    """Add more input noise, watch least squares drift, and extrapolate back to no noise.

    The extrapolant is a parabola. The covariance is the sandwich of the extrapolated influence
    of each row (Carroll, Küchenhoff, Lombard and Stefanski).

    Parameters
    ----------
    repeats : int
        Simulated data sets at each of four noise levels.
    """

    repeats: int = 200
    random = True
    supports = frozenset({Feature.OUTPUT_LIMITS, Feature.DISCRETE, Feature.OTHER_NOISE})

    def __post_init__(self) -> None:
        check_count(self.repeats, "repeats", 2, 100_000)

    def run(self, problem: Problem, rng: np.random.Generator, progress: Progress) -> Fit:
        squares = LeastSquares(problem, ignore_input_noise=True)
        solution = squares.naive(1e-8)
        naive = squares.naive_result(solution)
        if naive.failure:
            return naive
        model, count = squares.model, len(naive.parameters)
        basis = naive.root[model.layout.theta, model.layout.theta]
        size = max(POINTS_PER_BATCH // model.rows // 2, 1)
        shift, influence, start = np.zeros(count), np.zeros((count, model.rows)), solution.theta
        for level, (variance, weight) in enumerate(
            zip(ADDED_VARIANCES, EXTRAPOLATION, strict=True)
        ):
            pairs = self.repeats // 2 if variance else 1
            for done in range(0, pairs, size):
                noise = rng.standard_normal(
                    (len(model.inputs), min(size, pairs - done), model.rows)
                )
                z = np.sqrt(variance) * np.concatenate([noise, -noise], axis=1)
                evaluate = squares.known_inputs(z)
                refits = squares.solve(evaluate, start.repeat(z.shape[1], axis=0), 1e-2)
                if not refits.converged.all():
                    return replace(naive, failure="least squares failed once more noise was added")
                start = refits.theta.mean(axis=0, keepdims=True)
                point = evaluate(refits.theta, np.arange(z.shape[1]))
                gram = normal_equations(point.jacobian, point.residual, basis, point.penalty)[0]
                turned = basis.T @ point.jacobian
                gram += squares.excess_curvature(refits.theta, z, turned)
                scores = turned * point.residual[:, None]
                scores = scores.reshape(*gram.shape[:2], -1, model.rows).sum(axis=2)
                shift += weight * (refits.theta - solution.theta).sum(axis=0) / (2 * pairs)
                influence += (
                    weight
                    * (np.linalg.pinv(gram, hermitian=True) @ scores).sum(axis=0)
                    / (2 * pairs)
                )
            progress(level + 1, len(ADDED_VARIANCES))
        influence *= np.sqrt(model.rows / max(model.rows - count, 1))
        return corrected(naive, (solution.theta[0] + shift).clip(*squares.box), basis @ influence)
