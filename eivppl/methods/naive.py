"""Least squares that ignores input noise."""

from dataclasses import dataclass

import numpy as np

from eivppl.arguments import Progress
from eivppl.methods.base import Method
from eivppl.methods.least_squares.weighted import Textbook
from eivppl.model.problem import Problem
from eivppl.results.fit import Fit

TOLERANCE = 1e-14


@dataclass(frozen=True)
class Naive(Method):
    """Weighted least squares on the measured inputs, or its likelihood form for other responses.

    An unknown sy is the residual sd, on n − p degrees of freedom.
    """

    refuses = (
        "errors correlated between rows",
        "limits on an input",
        "limits or Student-t noise with an estimated sy or nu",
    )

    def run(self, problem: Problem, rng: np.random.Generator, progress: Progress) -> Fit:
        book = Textbook(problem, ignore_input_noise=True)
        solution = book.naive(TOLERANCE)
        return book.known_inputs_result(solution)
