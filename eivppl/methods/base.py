"""What all methods share: the check of what they can handle, seeding, timing and failing."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, ClassVar

import numpy as np

from eivppl.arguments import Progress, no_progress, settled_seed
from eivppl.errors import FitError, InputError
from eivppl.inference.choice.resolved import Resolved
from eivppl.inference.diagnostics import curve_points, diagnose, watched
from eivppl.inference.start.least_squares import output_spread
from eivppl.model.parameters.valley import exponential_tilt
from eivppl.model.problem import Problem
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array
from eivppl.numerics.conditions import engine_conditions
from eivppl.results.fit import Fit
from eivppl.results.notes import cautions, misfit
from eivppl.wording import join_words

# In standard errors.
MOST_TILT = 0.5


def _levels(problem: Problem) -> bool:
    return any(c.level or isinstance(c.nu, str) for c in problem.model.outputs.channels)


def _unreplicated_sx(problem: Problem) -> bool:
    return any(c.level and not np.any(c.within) for c in problem.model.inputs)


# The parts of a problem that some method cannot honour, each with the test for it.
FEATURES: dict[str, Callable[[Problem], bool]] = {
    "errors correlated between rows": lambda p: bool(p.covariances),
    "correlated x and y errors": lambda p: p.model.outputs.follows_inputs,
    "limits on an input": lambda p: any(c.side is not None for c in p.model.inputs),
    "limits on an output": lambda p: any(c.side is not None for c in p.model.outputs.channels),
    "Student-t noise": lambda p: p.response == "student-t",
    "a binary or count response": lambda p: p.response in ("binary", "count"),
    "Berkson errors": lambda p: any(reading.berkson for reading in p.readings.values()),
    "asymmetric errors on an input": lambda p: any(c.upper_sd is not None for c in p.model.inputs),
    "an sx known only through a prior": _unreplicated_sx,
    "limits or Student-t noise with an estimated sy or nu": lambda p: (
        _levels(p) and not all(c.gaussian for c in p.model.outputs.channels)
    ),
    "a curve whose parameters are not identified": lambda p: not p.curve.identified,
}


@dataclass(frozen=True)
class Method(ABC):
    """Immutable settings that turn a problem into a fit.

    A subclass gives `name`, lists in `refuses` the keys of `FEATURES` that it cannot honour, and
    implements `run`.
    """

    refuses: ClassVar[tuple[str, ...]] = ("errors correlated between rows",)
    random: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def check(self, problem: Problem) -> None:
        """Raise `InputError` if the problem has a part that this method cannot honour."""
        if not isinstance(problem, Problem):
            raise InputError(f"{self.name} fits a Problem, not a {type(problem).__name__}")
        for feature in self.refuses:
            if FEATURES[feature](problem):
                other = "odr" if problem.covariances else "auto"
                raise InputError(f"{self.name} cannot handle {feature}; use the method {other}")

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
        if seed is not None or self.random:
            seed = settled_seed(seed)
        tally = problem.model.curve.tally
        earlier: Resolved | None = problem.resolved
        began, counted = perf_counter(), tally.count
        # Only a covariance between rows makes matrices large enough for several threads.
        with np.errstate(all="ignore") if problem.covariances else engine_conditions():
            fit = self.run(problem, np.random.default_rng(seed or 0), progress or no_progress)
        seconds, evaluations = perf_counter() - began, tally.count - counted
        if earlier is not None and fit.resolved is earlier:
            # Every method that uses the automatic choices pays for them, not just the first.
            seconds, evaluations = seconds + earlier.seconds, evaluations + earlier.evaluations
        fit = replace(
            fit,
            method=fit.method or self.name,
            seed=seed,
            seconds=seconds,
            evaluations=fit.evaluations or evaluations,
            notes=(*problem.notes, *(fit.resolved.notes if fit.resolved else ()), *fit.notes),
        )
        fit = replace(fit, notes=(*misfit(fit), *fit.notes, *cautions(fit)))
        if fit.failure:
            raise FitError(f"{fit.method}: {fit.failure}", fit)
        return fit

    @abstractmethod
    def run(self, problem: Problem, rng: np.random.Generator, progress: Progress) -> Fit:
        """Do the work. Report a failure in the fit's `failure`; `fit` fills in the bookkeeping."""


def not_identified(names: tuple[str, ...] | list[str]) -> str | None:
    """Return the failure for parameters that the data cannot tell apart, if there are any."""
    if not names:
        return None
    if len(names) == 1:
        return f"{names[0]} is not identified: it does not change the curve at these data"
    return (
        f"{join_words(names)} are not identified: they can change together without changing the "
        "curve. Fix one of them, or write the curve with fewer parameters"
    )


def mode_fit(problem: Problem, resolved: Resolved) -> Fit:
    """Return the fit at the resolved mode, which fails if that mode is not sound."""
    failure = not_identified(resolved.tangled)
    if not failure and not resolved.point.converged:
        failure = "the search for the mode did not converge; try start=, bounds= or priors="
        values = resolved.values(resolved.mode)
        for channel in resolved.model.outputs.channels:
            if channel.level and values[channel.level] < 1e-8 * output_spread(channel):
                failure = f"the curve fits {channel.name} exactly, so its noise is unknown; give sy"
    return Fit(
        problem,
        resolved.model,
        resolved.mode,
        resolved.root,
        resolved,
        interval_kind="profile" if problem.curve.identified and not failure else "wald",
        log_likelihood=resolved.point.log_likelihood,
        failure=failure,
    )


def tilted(problem: Problem, resolved: Resolved) -> str | None:
    """Return the failure for a posterior that hangs on the origin of an input, if it does."""
    if problem.constraints.priors or not problem.curve.identified:
        return None
    if exponential_tilt(resolved.model, resolved.mode, resolved.root) < MOST_TILT:
        return None
    return (
        "an amplitude depends exponentially on another parameter, so a wide prior on it biases "
        "the posterior. Subtract an origin from the input, as in exp(-b*(x - 2000))"
    )


def posterior_fit(problem: Problem, resolved: Resolved, draws: Array, **details: Any) -> Fit:
    """Return the fit for posterior draws of shape (chain, draw, size)."""
    model, flat = resolved.model, draws.reshape(-1, draws.shape[-1])
    centred = (flat - flat.mean(axis=0)) / np.sqrt(len(flat) - 1)
    return Fit(
        problem,
        model,
        np.median(flat, axis=0) if problem.curve.identified else typical_draw(model, flat),
        np.linalg.qr(centred, mode="r").T,
        resolved,
        draws,
        interval_kind="posterior",
        log_likelihood=resolved.point.log_likelihood,
        diagnostics=diagnose(watched(model, draws)),
        **details,
    )


def typical_draw(model: Model, draws: Array) -> Array:
    """Return the draw whose curve is nearest the mean curve. Weights cannot be averaged."""
    points = curve_points(model, draws.T)
    return np.asarray(draws[((points.T - points.mean(axis=1)) ** 2).sum(axis=1).argmin()])
