"""Setting up stochastic EM around a regressor."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from eivppl.arguments import Progress, check_count, no_progress, settled_seed
from eivppl.errors import InputError
from eivppl.methods.learner.curve import Regressor, Regressors
from eivppl.methods.learner.result import LearnerFit, Record
from eivppl.methods.learner.training import Trainer
from eivppl.methods.sem import SEM
from eivppl.model.options import Mixture
from eivppl.model.population.start import most_components
from eivppl.model.problem import Problem
from eivppl.sem.blocks import Block
from eivppl.sem.loop import iterate
from eivppl.sem.samplers.base import Sampler
from eivppl.sem.samplers.one_step import OneStep

# With no likelihood to choose by, a mixture gets this many components where the rows allow.
DEFAULT_COMPONENTS = 3


def fit_learner(
    regressor: Regressor,
    data: Any,
    *,
    sx: Any = None,
    sy: Any = None,
    y: str = "y",
    replicates: Any = None,
    group: Any = None,
    population: Any = "auto",
    missing: Any = None,
    sampler: Sampler | None = None,
    iterations: int = 100,
    draws: int = 1,
    chains: int = 1,
    folds: int = 2,
    seed: int | None = None,
    progress: Progress | None = None,
) -> LearnerFit:
    """Fit any regressor to noisy inputs, by making it the M-step of stochastic EM.

    Each iteration draws the true inputs under the current fit, and refits to those draws.

    Parameters
    ----------
    regressor
        An object with `fit(X, y)` and `predict(X)` that fits by least squares. It is copied.
    data, sx, sy, y, replicates, group, population, missing
        As for `Problem`. The inputs are the keys of `sx`, or else the column "x". An `Sd` may hold
        only numbers and other columns. There is no intrinsic scatter, and nothing is adapted.
    sampler : Sampler, optional
        By default `OneStep()`. `OneStep("paper")` calls `predict` less often, but mixes slowly.
    iterations : int
        The second half of them is averaged.
    draws : int
        Draws of each row per iteration. The regressor is given them all, as that many rows.
    chains : int
    folds : int
        Each row is drawn under a copy that was trained on the other folds, so that a flexible
        regressor cannot hold a draw in place by fitting it. The paper's algorithm has 1.
    seed : int, optional
        It also seeds any `random_state` of the regressor that is None.
    progress : function, optional
        Called with the iterations done and their number.
    """
    if isinstance(regressor, type) or not isinstance(regressor, Regressor):
        raise InputError(f"regressor must be an object with fit and predict, not {regressor!r}")
    # SEM checks the settings that the two have in common.
    sampler = SEM(sampler=sampler or OneStep(), draws=draws, chains=chains).sampler
    check_count(iterations, "iterations", 4, 100_000)
    seed = settled_seed(seed)
    inputs = tuple(sx) if isinstance(sx, Mapping) else ("x",)
    curve = Regressors(f"{y} ~ {type(regressor).__name__} of {', '.join(inputs)}", inputs, y)
    problem = Problem(
        curve,
        data,
        sx=sx,
        sy=sy,
        replicates=replicates,
        group=group,
        population=population,
        missing=missing,
    )
    _check(problem)
    check_count(folds, "folds", 1, min(problem.rows, 100))
    stated = problem.population.parts if isinstance(problem.population, Mixture) else 1
    components = stated or min(
        DEFAULT_COMPONENTS, most_components(problem.model.population, problem.rows)
    )
    model, rng = problem.model.with_components(components), np.random.default_rng(seed)

    with np.errstate(all="ignore"):
        trainer = Trainer(regressor, problem, model, (chains, folds), rng)
        target = trainer.first_target(draws)
        record = Record(model, target, iterations, progress or no_progress)
        block = Block(slice(None), target, sampler.init(target, rng), rng)
        iterate(sampler, [block], trainer.maximise, record)
    return record.result(problem, seed)


def _check(problem: Problem) -> None:
    (output,) = problem.model.outputs.channels
    for channel in problem.model.channels:
        if channel.formula and (channel.varies or channel.estimated):
            raise InputError(
                f"the Sd of {channel.name} has a true value or an unknown in it, which a regressor "
                "cannot be fitted with. Give the sds as a column, or use fit with a Network, "
                "Kernel or Spline."
            )
    if output.logarithmic or not output.gaussian:
        raise InputError(
            "a regressor fits by least squares, so sy must be a plain sd. For other noise, "
            "use fit with a Network, Kernel or Spline."
        )
    if not problem.noisy_inputs:
        raise InputError("every input is exact, so the regressor's own fit is the answer")
