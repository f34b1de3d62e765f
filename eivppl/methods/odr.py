"""Joint maximum likelihood over θ and the true inputs: ODR, Deming, York and ISO 6143."""

from dataclasses import dataclass, replace

import numpy as np

from eivppl.arguments import Progress
from eivppl.errors import InputError
from eivppl.inference.start.search import Search
from eivppl.methods.base import Method
from eivppl.methods.least_squares.orthogonal import CorrelatedRowsCost, JointCost
from eivppl.methods.least_squares.weighted import CONVINCING_ROWS, LeastSquares
from eivppl.model.features import Feature
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array
from eivppl.numerics.least_squares import Solution, minimise
from eivppl.results.fit import Fit

# Squares of the distance left, in standard errors. With many rows, an error is far fewer digits.
TOLERANCE, MANY_ROWS_TOLERANCE = 1e-11, 1e-5


@dataclass(frozen=True)
class ODR(Method):
    """Minimise the weighted squares in x and y together (Snoussi et al., eq. 5 to 11).

    Every step is checked against the true cost, and damped until it lowers it.
    Standard errors are the Gauss-Newton ones, with the stated sds taken as absolute. An unknown
    sy is the naive fit's residual sd, and an unknown sx is pooled from its replicates. The same
    holds for the factor of an `Sd`, but one that all the sds share makes the reduced chi-square 1
    (Deming). An `Sd` of true values is taken at the adjusted ones, by iterative reweighting.
    """

    exactness = 2
    supports = frozenset(
        {
            Feature.CORRELATED_ROWS,
            Feature.CORRELATED_ERRORS,
            Feature.BERKSON,
            Feature.ASYMMETRIC_INPUT,
            Feature.FLEXIBLE_CURVE,
            Feature.VARYING_SD,
            Feature.SX_FACTOR,
        }
    )

    def check(self, problem: Problem) -> None:
        super().check(problem)
        model = problem.model
        simple = all(c.gaussian and not c.logarithmic and not c.estimated for c in model.channels)
        if problem.covariances and not (
            simple
            and len(model.outputs.channels) == 1
            and not (
                model.outputs.with_inputs or problem.units.grouped or problem.sources.replicates
            )
        ):
            raise InputError(
                "a covariance between rows needs one output and stated, symmetric, absolute "
                "errors, with no rho, no replicates and no Sd of a true value"
            )

    def run(self, problem: Problem, rng: np.random.Generator, progress: Progress) -> Fit:
        squares = LeastSquares(problem, ignore_input_noise=False)
        notes: tuple[str, ...] = ()
        shared = {c.level for c in squares.model.inputs}.intersection(squares.from_residuals)
        if squares.from_residuals and not shared:
            plain = LeastSquares(problem, ignore_input_noise=True)
            plain.naive(1e-8)
            squares.levels, squares.from_residuals = plain.levels, []
            notes = ("ODR cannot estimate sy, so it used the residual sd of the naive fit.",)
        kind = CorrelatedRowsCost if problem.covariances else JointCost
        rows = kind(squares, squares.model)
        tolerance = TOLERANCE if problem.rows < CONVINCING_ROWS else MANY_ROWS_TOLERANCE
        solution = squares.best(rows.restart, lambda search: _starts(squares, search), tolerance)

        def refit(theta: Array) -> Solution:
            rows.reweight(theta)
            for name in filter(None, shared):
                squares.rescale(name, rows.at_solution(theta)[0])
            return squares.solve(rows, theta, tolerance)

        if shared or any(channel.varies for channel in problem.model.channels):
            solution = squares.reweighted(solution, refit, lambda t: rows.at_solution(t)[1][0])
        point, offsets = rows.at_solution(solution.theta)
        fit = squares.result(solution, point)
        return replace(
            fit,
            offsets=offsets,
            absorbs_input_noise=fit.absorbs_input_noise and not shared,
            notes=(*fit.notes, *notes),
        )


def _starts(squares: LeastSquares, search: Search) -> Array:
    """Return the least-squares optima, and any better minimum that a sample of rows shows.

    Where the sds differ from row to row, even a straight line can have two minima.
    """
    optima, problem = search.optima(), squares.problem
    uneven = any(
        np.ndim(sd) for sd in (*squares.model.curve.scales, *(c.sd for c in squares.model.channels))
    )
    if not (uneven and squares.model.inputs and squares.model.meaningful) or problem.curve.periodic:
        return optima
    starts = np.vstack([optima, search.subset_fits(optima[0], 16)])
    sample = squares.model.sample(squares.model.policy.search_rows)
    trial = minimise(JointCost(squares, sample), starts, squares.box, 1e-3, 25)
    best = trial.cost.argmin()
    if trial.cost[best] > trial.cost[: len(optima)].min() - 0.01:
        return optima
    return np.vstack([optima, trial.theta[best]])
