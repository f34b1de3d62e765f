"""Posterior draws of everything but the true inputs, which stay integrated out."""

from dataclasses import replace

import numpy as np

from eivppl.marginal.quick import QuickPosterior
from eivppl.methods.base import Progress, posterior_fit
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array
from eivppl.numerics.ensemble import Ensemble
from eivppl.numerics.importance import (
    ImportanceSampler,
    StudentMixture,
    normalised,
    resample,
    tempered,
)
from eivppl.resolve import Resolved
from eivppl.results.diagnostics import diagnose, watched, worst
from eivppl.results.fit import Fit

# The sd allowed to the error in the log-likelihood. It bounds the error of a mean, in sds.
RULE_ERROR, PILOT_ERROR = 0.02, 0.3
TYPICAL_POINTS = 200
MOST_PARETO_K = 0.7
# Importance sampling aims at this share of the draws as its ESS, within so many points per draw.
WANTED_SHARE, POINTS_PER_DRAW = 0.5, 6
MOST_R_HAT, FAILING_R_HAT = 1.01, 1.05
CHAINS, MOST_THINNING = 40, 64


def sample_posterior(
    problem: Problem, resolved: Resolved, draws: int, rng: np.random.Generator, progress: Progress
) -> Fit:
    """Draw from the posterior, then check the quick rules against the adaptive one at the draws."""
    density = QuickPosterior(
        resolved.posterior, resolved.likelihood(), resolved.mode, resolved.root
    )
    proposal, typical = _first_proposal(density, rng)
    # Few rows, or a mixture, make long tails that a handful of trial points can miss.
    tolerance = RULE_ERROR * min(problem.rows / 300, 1) / resolved.model.population.parts
    trials = density.trials(typical)
    for attempt in range(3):
        density.tune(trials, tolerance)
        if not attempt:
            density.interpolate(draws, RULE_ERROR, rng)
        points, statistics = _draw(density, proposal, draws, rng, progress)
        flat = rng.permutation(points.reshape(-1, points.shape[-1]))
        checks = density.trials(flat)
        statistics["log_likelihood_error"] = error = density.error(checks)
        if error < 2.5 * RULE_ERROR:
            break
        trials, tolerance = np.vstack([trials, checks]), tolerance / 2
    fit = posterior_fit(problem, resolved, density.coordinates(points), statistics=statistics)
    if not error < 2.5 * RULE_ERROR:
        return replace(fit, failure="the integrals did not meet their error check; use nuts")
    if "thinning" not in statistics:
        return fit
    note = "Importance sampling was not reliable here, so the draws were made by MCMC."
    r_hat = statistics["r_hat"]
    failure = None if r_hat < FAILING_R_HAT else f"MCMC did not converge: R-hat is {r_hat:.2f}"
    if failure and resolved.model.curve.flexible_features:
        failure += "; nuts copes better with a network's weights"
    return replace(fit, notes=(note,), failure=failure)


def _first_proposal(
    density: QuickPosterior, rng: np.random.Generator
) -> tuple[StudentMixture, Array]:
    """Return a proposal, and points that are typical of the posterior."""
    model = density.model
    trials = 1.1 * rng.standard_normal((TYPICAL_POINTS, model.size))
    if model.population.parts == 1 or not model.population.size:
        # The fewer rows there are for each coordinate, the heavier the tails.
        nu = float(np.clip(model.rows / model.size, 5, 30))
        return StudentMixture.standard(model.size, nu), trials
    # A mixture's posterior is far from normal, so its shape is learned first, on rough rules.
    density.tune(density.trials(0.8 * trials), PILOT_ERROR)
    pilot = ImportanceSampler(density, StudentMixture.standard(model.size, 7.0))
    for count in (30, 30, 60, 120, 240):
        pilot.add(count * model.size, rng)
        pilot.adapt()
        if pilot.effective_size > max(0.3 * len(pilot.points), 20 * model.size):
            break
    weights = tempered(pilot.log_weights, TYPICAL_POINTS)
    return pilot.proposal, rng.permutation(pilot.points[resample(weights, TYPICAL_POINTS, rng)])


def _draw(
    density: QuickPosterior,
    proposal: StudentMixture,
    draws: int,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[Array, dict[str, float]]:
    from arviz_stats.base import array_stats

    model, sampler = density.model, ImportanceSampler(density, proposal)
    wanted = max((1 if density.stand_in else WANTED_SHARE) * draws, 400)
    count = max(draws // 8, 40 * model.size)
    budget = POINTS_PER_DRAW * max(draws, 2000)
    while True:
        sampler.add(count, rng)
        log_weights, effective, done = (
            sampler.log_weights,
            sampler.effective_size,
            len(sampler.points),
        )
        progress(int(min(effective, wanted)), int(wanted))
        hopeless = done >= budget or (done >= budget / 3 and effective < wanted / 8)
        if (effective >= wanted and done >= draws) or hopeless:
            pareto_k = float(array_stats.psislw(-log_weights[np.isfinite(log_weights)])[1])
            if pareto_k < MOST_PARETO_K or hopeless:
                break
        sampler.adapt()
        missing = max((wanted - effective) * done / effective, draws - done, done // 4)
        count = int(min(missing, done if effective < 0.5 * done else np.inf, budget - done))
    statistics = {"pareto_k": pareto_k, "importance_ess": effective, "proposals": float(done)}
    if pareto_k < MOST_PARETO_K and effective >= draws / 4:
        chosen = sampler.points[resample(normalised(log_weights), draws - draws % 4, rng)]
        return chosen.reshape(4, -1, model.size), statistics
    chosen = sampler.points[resample(tempered(log_weights, 10 * CHAINS), 25 * CHAINS, rng)]
    points, thinning, r_hat = _by_mcmc(
        density, Ensemble(density, sampler.proposal, chosen, CHAINS), draws, rng, progress
    )
    return points, statistics | {"thinning": float(thinning), "r_hat": r_hat}


def _by_mcmc(
    density: QuickPosterior,
    ensemble: Ensemble,
    draws: int,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[Array, int, float]:
    """Warm up, then double the run until R-hat is small. Return draws, thinning and R-hat."""
    length = max(draws // CHAINS, min(draws // 4, 100))
    for _ in range(2):
        ensemble.adapt(ensemble.run(100, rng)[:, 30:])
    visited, thinning = ensemble.run(2 * length, rng), 2
    while True:
        points = visited[:, thinning - 1 :: thinning]
        r_hat = worst(diagnose(watched(density.model, density.coordinates(points))), "r_hat")[1]
        progress(thinning, MOST_THINNING)
        # Short chains leave R-hat above 1 by chance alone.
        if r_hat < MOST_R_HAT + 1 / length or thinning >= MOST_THINNING:
            return points[: draws // length], thinning, r_hat
        visited = np.concatenate([visited, ensemble.run(visited.shape[1], rng)], axis=1)
        thinning *= 2
