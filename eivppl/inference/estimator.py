"""From a problem to the default estimate: choose the model, then find its mode."""

from dataclasses import replace

from eivppl.inference.choice.resolve import resolve
from eivppl.inference.mode import Mode, approach, refine
from eivppl.inference.start.domain import check_possible
from eivppl.inference.start.search import stated_priors
from eivppl.model.problem import Problem
from eivppl.numerics.conditions import engine_conditions


def posterior_mode(problem: Problem) -> Mode:
    """Return the mode of the problem's posterior, which is found once however many ask for it."""
    resolve(problem)
    return problem.once("mode", _find_mode)


def mode_without_scatter(problem: Problem) -> Mode:
    """Return the mode without the intrinsic scatter that the data do not show."""
    if resolve(problem).drops_scatter:
        return problem.once("estimate", _without_scatter)
    return posterior_mode(problem)


@engine_conditions()
def _without_scatter(problem: Problem) -> Mode:
    mode, resolved = posterior_mode(problem), resolve(problem)
    model, near = resolved.without_scatter.model, mode.coordinates
    if resolved.near is not None:
        near = resolved.near + resolved.shift
    near = model.layout.carried(mode.model.layout, near)
    posterior = replace(mode.posterior, model=model)
    return refine(posterior, near.clip(*posterior.box), mode.effort, list(stated_priors(problem)))


@engine_conditions()
def _find_mode(problem: Problem) -> Mode:
    resolved = resolve(problem)
    near, effort = resolved.near, resolved.effort
    if near is None:
        rough = approach(resolved.posterior, resolved.start)
        check_possible(problem, rough.marginal.likelihood, rough.point)
        near = rough.on_all_rows(resolved.model).point.coordinates
        effort = rough.marginal.likelihood.effort
    return refine(resolved.posterior, near, effort, list(stated_priors(problem)))
