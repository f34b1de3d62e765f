"""Fits from the posterior's mode and from its draws, for the methods that share it."""

from typing import Any

import numpy as np

from eivppl.inference.choice.resolve import resolve
from eivppl.inference.diagnostics import diagnose, watched
from eivppl.inference.mode import Mode
from eivppl.methods.base import not_identified
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array
from eivppl.results.fit import Fit
from eivppl.results.uncertainty import Draws, Profile, Wald

# In standard errors.
MOST_TILT = 0.5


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


def tilted(problem: Problem, mode: Mode) -> str | None:
    """Return the failure for a posterior that hangs on the origin of an input, if it does."""
    valley = mode.posterior.valley
    if problem.constraints.priors or not mode.model.meaningful or valley.tilts().max() < MOST_TILT:
        return None
    return (
        "an amplitude depends exponentially on another parameter, so a wide prior on it biases "
        "the posterior. Subtract an origin from the input, as in exp(-b*(x - 2000))"
    )


def posterior_fit(problem: Problem, mode: Mode, draws: Array, **details: Any) -> Fit:
    """Return the fit for posterior draws of shape (chain, draw, size)."""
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
        diagnostics=diagnose(watched(mode.model, draws)),
        **details,
    )
