"""Fits from the posterior's mode and from its draws, for the methods that share it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from eivppl.arguments import Progress
from eivppl.inference.choice.resolve import resolve
from eivppl.inference.diagnostics import diagnose, watched
from eivppl.inference.few_rows import EqualRows
from eivppl.inference.mode import Mode
from eivppl.inference.sampling.draws import WORST_ERROR, sample_posterior
from eivppl.inference.sampling.work import TooMuchWork, Work
from eivppl.methods.base import not_identified
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array
from eivppl.results.fit import Fit
from eivppl.results.uncertainty import Draws, Profile, Wald

# In standard errors.
MOST_TILT = 0.5
FAILING_R_HAT = 1.05


def mode_fit(problem: Problem, mode: Mode) -> Fit:
    """Return the fit at the mode, which fails if that mode is not sound."""
    model, failure = mode.model, not_identified(mode.model, mode.unidentified)
    if not failure and not mode.point.converged:
        failure = "the search for the mode did not converge; try start=, bounds= or priors="
        values = model.layout.natural(mode.coordinates)
        for channel in model.outputs.channels:
            if channel.level and values[channel.level] < 1e-8 * channel.spread:
                failure = f"the curve fits {channel.name} exactly, so its noise is unknown; give sy"
    return Fit(
        problem,
        model,
        mode.coordinates,
        mode.root,
        resolve(problem),
        interval_kind=Profile.kind if model.policy.profiles and not failure else Wald.kind,
        log_likelihood=mode.point.log_likelihood,
        failure=failure,
    )


def allowing_for_scatter(fit: Fit, near: Array, root: Array) -> Fit:
    """Put back into a fit the scatter that the data do not show, without moving its estimates.

    That scatter, and the standard errors, become what the mean squared residual suggests. `near`
    is the mode of the posterior that has it, and `root` a root of the covariance there.
    """
    resolved = resolve(fit.problem)
    model, carried = resolved.model, partial(resolved.model.layout.carried, fit.model.layout)
    coordinates, share = carried(fit.coordinates, near), 0.0
    for output in resolved.unshown:
        rows = EqualRows.like(model, root, output)
        excess = (rows.unbiased_variance - 1) / (rows.variance - 1)
        coordinates[model.layout.index[model.scattered[output]]] += np.log(max(excess, 1e-8)) / 2
        share = max(share, min(excess, 1.0))
    # The covariance grows in proportion to the scatter's variance.
    both = np.hstack([np.sqrt(1 - share) * carried(fit.root), np.sqrt(share) * root])
    draws = fit.draws
    if draws is not None:
        draws = carried(draws.T, np.tile(coordinates, (*draws.shape[:2], 1)).T).T
    root = np.linalg.qr(both.T, mode="r").T
    return replace(fit, model=model, coordinates=coordinates, root=root, draws=draws)


def tilted(problem: Problem, mode: Mode) -> str | None:
    """Return the failure for a posterior that hangs on the origin of an input, if it does."""
    valley = mode.posterior.valley
    if problem.constraints.priors or not mode.model.meaningful or valley.tilts().max() < MOST_TILT:
        return None
    return (
        "an amplitude depends exponentially on another parameter, so a wide prior on it biases "
        "the posterior. Subtract an origin from the input, as in exp(-b*(x - 2000))"
    )


def posterior_fit(
    problem: Problem,
    mode: Mode,
    draws: Array,
    diagnostics: dict[str, dict[str, float]] | None = None,
    **details: Any,
) -> Fit:
    """Return the fit for draws (chain, draw, size). Pass their `diagnostics` if they are known."""
    flat = draws.reshape(-1, draws.shape[-1])
    centred = (flat - flat.mean(axis=0)) / np.sqrt(len(flat) - 1)
    return Fit(
        problem,
        mode.model,
        mode.model.centre_of(flat, np.median(flat, axis=0)),
        np.linalg.qr(centred, mode="r").T,
        resolve(problem),
        draws,
        interval_kind=Draws.kind,
        log_likelihood=mode.point.log_likelihood,
        diagnostics=diagnostics or diagnose(watched(mode.model, draws)),
        **details,
    )


def sampled_fit(
    problem: Problem, mode: Mode, draws: int, rng: np.random.Generator, progress: Progress
) -> Fit:
    """Return the fit for quadrature's draws, which fails if they do not pass their tests."""
    work = Work(mode.model, draws, progress)
    try:
        sample = sample_posterior(mode, draws, rng, work)
    except TooMuchWork:
        failure = (
            f"the draws were stopped at their limit of {work.limit:,} evaluations. Use nuts, or a "
            'simpler population such as "normal", or give priors= or bounds= for any parameter '
            "that the data hardly limit"
        )
        return replace(mode_fit(problem, mode), failure=failure)
    statistics = sample.statistics
    fit = posterior_fit(
        problem, mode, sample.coordinates, sample.diagnostics, statistics=statistics
    )
    if not statistics["log_likelihood_error"] < WORST_ERROR:
        return replace(fit, failure="the integrals did not meet their error check; use nuts")
    if (r_hat := statistics.get("r_hat")) is None:
        return fit
    note = "Importance sampling was not reliable here, so the draws were made by MCMC."
    failure = (
        f"MCMC did not converge: R-hat is {r_hat:.2f}; use nuts, which copes better with a "
        'network\'s weights, or a simpler population such as "normal"'
    )
    return replace(fit, notes=(note,), failure=None if r_hat < FAILING_R_HAT else failure)
