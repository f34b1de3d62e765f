"""Drawing with quick approximations, and checking them against the adaptive rule at the draws."""

from dataclasses import replace

import numpy as np

from eivppl.arguments import Progress
from eivppl.inference.diagnostics import is_of_population
from eivppl.inference.mode import Mode
from eivppl.inference.sampling.direct import Direct
from eivppl.inference.sampling.mixture import MixtureFirst, mixture_routes
from eivppl.methods.posterior import posterior_fit
from eivppl.model.problem import Problem
from eivppl.model.rows import Model
from eivppl.results.fit import Fit

# The sd allowed to the error in the log-likelihood. It bounds the error of a mean, in sds.
RULE_ERROR, WORST_ERROR = 0.02, 0.05
LEAST_ESS, LEAST_POPULATION_ESS, FAILING_R_HAT = 400, 120, 1.05


def sample_posterior(
    problem: Problem, mode: Mode, draws: int, rng: np.random.Generator, progress: Progress
) -> Fit:
    """Return a fit with this many draws, by the quickest route that proves reliable."""
    for route in mixture_routes(mode, draws, rng):
        fit = _checked(problem, mode, route, rng, progress)
        if fit and fit.converged and _ample(fit, draws):
            return fit
    fit = _checked(problem, mode, Direct(mode, draws, rng), rng, progress)
    assert fit is not None
    if fit.failure or "thinning" not in fit.statistics:
        return fit
    note = "Importance sampling was not reliable here, so the draws were made by MCMC."
    r_hat = fit.statistics["r_hat"]
    failure = None if r_hat < FAILING_R_HAT else f"MCMC did not converge: R-hat is {r_hat:.2f}"
    if failure and mode.model.curve.flexible_features:
        failure += "; nuts copes better with a network's weights"
    elif failure:
        failure += '; use nuts, or a simpler population such as "normal"'
    return replace(fit, notes=(note,), failure=failure)


def _ample(fit: Fit, draws: int) -> bool:
    """Say whether the chains behind the draws have mixed. Those that are stuck count once each."""
    needed = min(LEAST_ESS, draws / 4)
    return all(
        row["ess"] >= (min(needed, LEAST_POPULATION_ESS) if is_of_population(name) else needed)
        for name, row in fit.diagnostics.items()
    )


def _tolerances(model: Model) -> tuple[float, ...]:
    """Return the error allowed to the rules at each attempt. At 0 every row's is adaptive."""
    if len(model.inputs) > 1:
        # Here a wide margin costs more than drawing again would.
        return RULE_ERROR / 2, RULE_ERROR / 8, 0.0
    # Few rows, or a mixture, make long tails that a handful of trial points can miss.
    margin = min(model.rows / 300, 1) / model.population.parts
    return margin * RULE_ERROR, margin * RULE_ERROR / 2, 0.0


def _checked(
    problem: Problem,
    mode: Mode,
    route: Direct | MixtureFirst,
    rng: np.random.Generator,
    progress: Progress,
) -> Fit | None:
    density = route.density
    trials = density.trials(route.typical)
    for attempt, tolerance in enumerate(_tolerances(mode.model)):
        density.tune(trials, tolerance)
        if not attempt:
            density.interpolate(route.draws, RULE_ERROR, rng)
        drawn = route.draw(rng, progress)
        if drawn is None and density.stand_in:
            density.stand_in = None
            drawn = route.draw(rng, progress)
        if drawn is None:
            return None
        points, statistics = drawn
        checks = density.trials(rng.permutation(points.reshape(-1, points.shape[-1])))
        statistics["log_likelihood_error"] = error = density.error(checks)
        if error < WORST_ERROR:
            break
        trials = np.vstack([trials, checks])
    failure = (
        None if error < WORST_ERROR else "the integrals did not meet their error check; use nuts"
    )
    coordinates = density.coordinates(points)
    return posterior_fit(problem, mode, coordinates, statistics=statistics, failure=failure)
