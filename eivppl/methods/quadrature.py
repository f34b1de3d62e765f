"""x* integrated out numerically: the exact limit of EM."""

from dataclasses import dataclass, replace

import numpy as np

from eivppl.arguments import Progress, check_count, no_progress
from eivppl.inference.choice.resolve import resolve
from eivppl.inference.estimator import mode_without_scatter, posterior_mode
from eivppl.methods.base import Method
from eivppl.methods.posterior import allowing_for_scatter, mode_fit, sampled_fit, tilted
from eivppl.model.features import ROW_MODEL, Feature
from eivppl.model.problem import Problem
from eivppl.results.fit import Fit


@dataclass(frozen=True)
class Quadrature(Method):
    """Integrate each row's true inputs out, without linearising the curve.

    Parameters
    ----------
    draws : int
        With none, the fit is the mode, with the observed information and profile intervals.
        Otherwise this many posterior draws are made, by importance sampling or, where its
        weights cannot be trusted, by MCMC.
    """

    draws: int = 0
    supports = ROW_MODEL | {Feature.MOVING_JUMP}
    exactness = 5

    def __post_init__(self) -> None:
        if self.draws != 0:
            check_count(self.draws, "draws (if not 0)", 100, 1_000_000)

    @property
    def random(self) -> bool:  # type: ignore[override]
        return bool(self.draws)

    def run(self, problem: Problem, rng: np.random.Generator, progress: Progress) -> Fit:
        # Draws count their own progress, in other units.
        resolve(problem, no_progress if self.draws else progress)
        mode = posterior_mode(problem)
        fit = mode_fit(problem, mode)
        if not (fit.failure or mode.exact):
            return replace(fit, failure="the integrals did not meet their error check; use sem")
        if not (fit.failure or self.draws) and resolve(problem).drops_scatter:
            without = mode_fit(problem, mode_without_scatter(problem))
            return allowing_for_scatter(without, mode.coordinates, mode.root)
        if fit.failure or not self.draws:
            return fit
        if failure := tilted(problem, mode):
            return replace(fit, failure=failure)
        return sampled_fit(problem, mode, self.draws, rng, progress)
