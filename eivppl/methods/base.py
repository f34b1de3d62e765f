"""What all methods share: the check of what they can handle, seeding, timing and failing."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from eivppl.arguments import Progress, no_progress, settled_seed
from eivppl.errors import FitError, InputError
from eivppl.inference.start.jumps import place_jumps
from eivppl.inference.start.terms import always_unidentified
from eivppl.model.features import ROW_MODEL, Feature, features
from eivppl.model.problem import Problem
from eivppl.model.rows import Model
from eivppl.numerics.compiled import wall_clock
from eivppl.numerics.conditions import engine_conditions
from eivppl.results.adequacy import pattern_note, second_solution
from eivppl.results.fit import Fit
from eivppl.results.notes import cautions, choices, misfit
from eivppl.wording import join_words


@dataclass(frozen=True)
class Method(ABC):
    """Immutable settings that turn a problem into a fit.

    A subclass implements `run`. It may give `name`, and list in `supports` the features of a
    problem that it can honour.
    """

    supports: ClassVar[frozenset[Feature]] = ROW_MODEL
    random: ClassVar[bool] = False
    # Of the methods in a comparison, the one with the most is the reference.
    exactness: ClassVar[int] = 1

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def check(self, problem: Problem) -> None:
        """Raise `InputError` if the problem has a part that this method cannot honour."""
        if not isinstance(problem, Problem):
            raise InputError(f"{self.name} fits a Problem, not a {type(problem).__name__}")
        for feature, words in (features(problem) | place_jumps(problem).features).items():
            if feature not in self.supports:
                other = "odr" if problem.covariances else "auto"
                raise InputError(f"{self.name} cannot handle {words}; use the method {other}")

    def fit(
        self, problem: Problem, seed: int | None = None, progress: Progress | None = None
    ) -> Fit:
        """Fit the problem.

        Parameters
        ----------
        seed : int, optional
            The same seed gives the same fit. Without one, a fresh seed is drawn and recorded.
        progress : function, optional
            Called now and then with the work done and an estimate of the whole.

        Raises
        ------
        FitError
            If the fit does not converge or is not identified. It carries the partial result.
        """
        self.check(problem)
        placed = place_jumps(problem)
        problem = placed.problem
        if seed is not None or self.random:
            seed = settled_seed(seed)
        tally = problem.model.curve.tally
        earlier, problem.asked = dict(problem.shared), set()
        began, counted = wall_clock(), tally.count
        # Only a covariance between rows makes matrices large enough for several threads.
        with np.errstate(all="ignore") if problem.covariances else engine_conditions():
            fit = self.run(problem, np.random.default_rng(seed or 0), progress or no_progress)
            chosen, pattern = choices(fit), pattern_note(fit)
            doubts = [*pattern, *second_solution(fit), *placed.notes]
        seconds, evaluations = wall_clock() - began, tally.count - counted
        for key in problem.asked & earlier.keys():
            # Every method that uses shared work pays for it, not just the first.
            seconds, evaluations = (
                seconds + earlier[key].seconds,
                evaluations + earlier[key].evaluations,
            )
        fit = replace(
            fit,
            method=fit.method or self.name,
            seed=fit.seed if seed is None else seed,
            seconds=seconds,
            evaluations=fit.evaluations or evaluations,
            notes=(*doubts, *misfit(fit), *problem.notes, *chosen, *fit.notes, *cautions(fit)),
        )
        if fit.failure:
            raise FitError(". ".join([f"{fit.method}: {fit.failure}", *pattern]), fit)
        return fit

    @abstractmethod
    def run(self, problem: Problem, rng: np.random.Generator, progress: Progress) -> Fit:
        """Do the work. Report a failure in the fit's `failure`; `fit` fills in the bookkeeping."""


def not_identified(model: Model, names: tuple[str, ...] | list[str]) -> str | None:
    """Return the failure for parameters that the data cannot tell apart, if there are any."""
    if not names:
        return None
    if not always_unidentified(model, names):
        return (
            f"the search ended where the curve has no use for {join_words(names)}. Either it "
            "missed the best fit, so give start=, or the data do not show all of the curve's terms"
        )
    if len(names) == 1:
        return f"{names[0]} is not identified: it does not change the curve at these data"
    return (
        f"{join_words(names)} are not identified: they can change together without changing the "
        "curve. Fix one of them, or write the curve with fewer parameters"
    )
