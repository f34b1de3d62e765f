"""From a problem to one posterior."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import chdtri

from eivppl.arguments import Progress, no_progress
from eivppl.errors import FitError, InputError
from eivppl.inference.choice import noise, population, smoothness
from eivppl.inference.choice.resolved import Resolved
from eivppl.inference.choice.selection import Proposal, Selection
from eivppl.inference.mode import Candidate
from eivppl.inference.start.domain import check_defined, check_possible
from eivppl.inference.start.expansion import Expansion
from eivppl.inference.start.search import Search
from eivppl.model.options import Mixture
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array
from eivppl.numerics.conditions import engine_conditions

# The gain in log-likelihood at p = 0.05. On the edge of its range the statistic is ½χ², not χ².
SCATTER_MARGIN = chdtri(1, 2 * 0.05) / 2
# A log scatter known this well is over three standard errors from none.
CERTAIN_SCATTER = 0.15
# For progress: start values, the population, the noise, scatter, and then the mode itself.
STAGES = 5


def resolve(problem: Problem, progress: Progress = no_progress) -> Resolved:
    """Make a problem's automatic choices: start values, priors, the noise and the population.

    The work is done once for each problem, and involves no randomness. With a stated population,
    `scatter=False` and one good least-squares optimum, nothing is integrated for a formula.
    """
    if problem.covariances:
        raise InputError("errors that are correlated between rows need method='odr'")
    return problem.once("resolved", partial(_resolve, progress=progress))


@engine_conditions()
def _resolve(problem: Problem, progress: Progress) -> Resolved:
    progress(0, STAGES)
    search = Search(problem)
    bars = {**problem.choices.error_bars, **noise.error_bars(problem)}
    best, *others = search.starts()
    rivals = [_stated(search, bars, best)]
    for theta in others:
        # A lesser optimum may be degenerate, which says nothing against the best one.
        with suppress(FitError):
            rivals.append(_stated(search, bars, theta))
    current = (
        rivals[0] if len(rivals) == 1 else max(rivals, key=lambda r: r.fit.point.log_likelihood)
    )
    current = smoothness.refined(current)
    progress(1, STAGES)
    unsized = isinstance(problem.population, Mixture) and not problem.population.parts
    if unsized and problem.model.population.size:
        check_possible(problem, current.fit.marginal.likelihood, current.fit.point)
        # Wild rows would mislead every later choice, but cannot be seen on the wrong scale.
        steps = population.scale, noise.wild_rows, population.covariates, population.components
        current = _extended(current, steps)
    else:
        current = _extended(current, [noise.wild_rows])
    progress(2, STAGES)
    before, current = current, current.on_all_rows()
    grown = _extended(current, [noise.growth])
    if grown is not current or (before.fitted and before.fit is not current.fit):
        grown = _extended(grown, [noise.wild_rows])
    if current.choices.wild_rows != problem.choices.wild_rows:
        grown = _extended(grown, [noise.no_wild_rows])
    grown = smoothness.refined(grown)
    progress(3, STAGES)
    # A scatter that has a prior or bounds from the user is reported, as one that was asked for is.
    untested = [
        output
        for output, name in grown.model.scattered.items()
        if problem.scatter[output] is None and name not in problem.constraints.bounds
    ]
    trials = {name: _unless_shown(grown, name) for name in untested}
    unshown = {name: fit for name, fit in trials.items() if fit is not None}
    if grown.fitted:
        check_possible(problem, grown.fit.marginal.likelihood, grown.fit.point)
    progress(4, STAGES)
    return grown.on_all_rows().resolved(unshown)


def _stated(search: Search, bars: dict[str, str], theta: Array) -> Selection:
    """Return the model that the user stated, around one least-squares optimum."""
    problem = search.problem
    choices, expansion = replace(problem.choices, error_bars=bars), Expansion(problem.model, theta)
    check_defined(problem, expansion)
    learned, expansion = smoothness.linearised(problem, expansion)
    choices, theta = replace(choices, smoothness=learned), expansion.theta
    if any(channel.formula and channel.estimated for channel in problem.model.channels):
        choices = replace(choices, noise_scale=expansion.noise_scale())
    if choices != replace(problem.choices, wild_rows={}):
        expansion = Expansion(problem.statement.model(choices), theta)
    return Selection.around(search, choices, expansion)


def _extended(
    current: Selection, steps: Iterable[Callable[[Selection], Iterable[Proposal]]]
) -> Selection:
    """Take each kind of step for as long as it improves the model."""
    for propose in steps:
        while (better := current.improved(propose(current))) is not current:
            current = better
    return current


def _unless_shown(current: Selection, output: str) -> Candidate | None:
    """Return the fit without an output's scatter, unless the data show that it has some."""
    fit, choices = current.fit, current.choices
    index = fit.model.layout.index[fit.model.scattered[output]]
    if output in choices.growth or not np.isfinite(fit.point.value):
        return None
    if fit.stderr[index] < CERTAIN_SCATTER:
        return None
    rest = tuple(name for name in choices.scatter if name != output)
    needed = fit.point.log_likelihood - SCATTER_MARGIN
    without = current.varied(Proposal(replace(choices, scatter=rest), -1), needed)
    return None if without.fit.point.log_likelihood < needed else without.fit
