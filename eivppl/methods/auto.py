"""The default method."""

from dataclasses import dataclass, replace

import numpy as np

from eivppl.arguments import Progress
from eivppl.inference.choice.resolve import resolve
from eivppl.inference.estimator import posterior_mode
from eivppl.methods.base import Method
from eivppl.methods.quadrature import Quadrature
from eivppl.model.problem import Problem
from eivppl.results.fit import Fit


@dataclass(frozen=True)
class Auto(Method):
    """Quadrature where its integrals pass their error check, and otherwise stochastic EM."""

    supports = Quadrature.supports
    exactness = Quadrature.exactness

    def choose(self, problem: Problem) -> Method:
        if posterior_mode(problem).exact:
            return Quadrature()
        from eivppl.methods.sem import SEM

        return SEM()

    def run(self, problem: Problem, rng: np.random.Generator, progress: Progress) -> Fit:
        resolve(problem, progress)
        chosen = self.choose(problem)
        chosen.check(problem)
        # The default fit is repeatable: without a seed of the caller's, `rng` has the seed 0.
        seed = 0 if chosen.random else None
        return replace(chosen.run(problem, rng, progress), method=chosen.name, seed=seed)
