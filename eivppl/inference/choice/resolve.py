"""From a problem to one posterior."""

import numpy as np

from eivppl.errors import InputError
from eivppl.inference.choice.comparisons import grow_mixture, settle_scatter
from eivppl.inference.choice.priors import choose_priors
from eivppl.inference.choice.resolved import Resolved
from eivppl.inference.mode import approach
from eivppl.inference.start.domain import check_defined, check_possible
from eivppl.inference.start.expansion import Expansion
from eivppl.inference.start.search import Search
from eivppl.model.options import Mixture
from eivppl.model.population.start import population_of_measurements
from eivppl.model.problem import Problem
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array
from eivppl.numerics.conditions import engine_conditions

# Residuals this many standard errors too large make scatter the likelier starting point.
LIKELY_SCATTER = 4.0


def resolve(problem: Problem) -> Resolved:
    """Make a problem's automatic choices: start values, priors, mixture size and scatter.

    The work is done once for each problem, and involves no randomness. If the population and the
    scatter are stated, and least squares has one good optimum, nothing is integrated.
    """
    if problem.covariances:
        raise InputError("errors that are correlated between rows need method='odr'")
    return problem.once("resolved", _resolve)


@engine_conditions()
def _resolve(problem: Problem) -> Resolved:
    expansions = [Expansion(problem.model, theta) for theta in Search(problem).starts()]
    rivals = [_stated(problem, expansion) for expansion in expansions]
    untested = [name for name, stated in problem.scatter.items() if stated is None]
    unsized = isinstance(problem.population, Mixture) and not problem.population.parts
    unsized = unsized and bool(problem.model.population.size)
    if len(rivals) == 1 and not (untested or unsized):
        return rivals[0]

    fits = [approach(rival.posterior, rival.start) for rival in rivals]
    best = int(np.argmax([fit.point.log_likelihood for fit in fits]))
    current, expansion = fits[best], expansions[best]
    check_possible(problem, current.marginal.likelihood, current.point)
    current = (grow_mixture(current) if unsized else current).on_all_rows(problem.model)
    scattered = problem.model.with_scatter(untested)
    typical = expansion.levels(scattered) | problem.constraints.start
    for output, name in scattered.scattered.items():
        current = settle_scatter(current, output, typical[name])
    posterior = current.marginal.posterior
    start = _start(problem, posterior.model, expansion).clip(*posterior.box)
    return Resolved(posterior, start, current.point.coordinates, current.marginal.likelihood.effort)


def _stated(problem: Problem, expansion: Expansion) -> Resolved:
    """Return the posterior around one least-squares optimum, with a first guess at each choice."""
    check_defined(problem, expansion)
    parts = problem.population.parts if isinstance(problem.population, Mixture) else None
    model = problem.model.with_parts(parts or 1, problem.constraints.flat)
    misfits = dict(zip(problem.curve.outputs, expansion.misfits(), strict=True))
    model = model.with_scatter(
        name
        for name, stated in problem.scatter.items()
        if (misfits[name] > LIKELY_SCATTER if stated is None else stated)
    )
    priors = choose_priors(problem, expansion)
    posterior = expansion.posterior(model, priors, problem.constraints.bounds)
    return Resolved(posterior, _start(problem, model, expansion).clip(*posterior.box))


def _start(problem: Problem, model: Model, expansion: Expansion) -> Array:
    values = expansion.levels(model) | problem.constraints.start
    values |= dict(zip(model.layout.parameters, expansion.theta, strict=True))
    return model.layout.coordinates(values, population_of_measurements(model))
