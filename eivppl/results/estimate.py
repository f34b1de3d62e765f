"""The numbers that a method arrives at."""

from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from eivppl.arguments import Progress, no_progress
from eivppl.errors import InputError
from eivppl.inference.choice.resolve import resolve
from eivppl.inference.choice.resolved import Resolved
from eivppl.inference.diagnostics import watched
from eivppl.inference.estimator import mode_without_scatter, posterior_mode
from eivppl.inference.marginal.likelihood import Likelihood, choose_effort
from eivppl.model.choices import Choices
from eivppl.model.problem import Problem
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array
from eivppl.numerics.conditions import engine_conditions
from eivppl.results.population import FittedPopulation
from eivppl.results.uncertainty import Draws, Profile, Wald, check_level

type Intervals = dict[str, tuple[float, float]]


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """Estimates with their uncertainty, and how they were reached.

    Attributes
    ----------
    model : Model
        What `coordinates`, `root` and `draws` refer to.
    coordinates : array
        The estimate, as `model.layout` arranges it.
    root : array
        A square root of its covariance, of shape (size, any).
    resolved : Resolved or None
        The posterior, for the methods that have one.
    draws : array or None
        Of shape (chain, draw, size): posterior draws if `is_posterior`, else SEM's iterates, of
        which the first `warmup` were not averaged.
    interval_kind : {"profile", "posterior", "wald"}
    offsets : array or None
        The mean and sd of each row's z, (2, noisy inputs, rows), if the method worked them out.
    acceptance : array or None
        The share of proposals that each row accepted.
    ignores_input_noise : bool
        Whether the curve is one of the measured inputs, and not of the true ones.
    absorbs_input_noise : bool
        Whether the outputs' noise, as fitted, holds what the inputs' noise adds to it.
    extended : bool
        Whether the user added to the problem's posterior.
    failure : str or None
        Why the result is not to be trusted. Such a fit is found only in `FitError.partial`.
    seconds, evaluations
        The time taken, automatic choices included, and the points that the curve was evaluated at.
    """

    problem: Problem
    model: Model
    coordinates: Array
    root: Array
    resolved: Resolved | None = None
    draws: Array | None = None
    warmup: int = 0
    interval_kind: str = Wald.kind
    offsets: Array | None = None
    acceptance: Array | None = None
    ignores_input_noise: bool = False
    absorbs_input_noise: bool = False
    extended: bool = False
    log_likelihood: float | None = None
    statistics: dict[str, float] = field(default_factory=dict)
    diagnostics: dict[str, dict[str, float]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    failure: str | None = None
    method: str = ""
    seed: int | None = None
    seconds: float = 0.0
    evaluations: int = 0
    # What takes the curve to work out, and is therefore kept, and saved with the fit.
    known: dict[Any, Any] = field(default_factory=dict, init=False)

    @cached_property
    def uncertainty(self) -> Wald:
        """All that intervals, predictions and derived quantities know of the fit's errors."""
        sample = self.coordinates[:, None]
        if self.draws is not None and (self.is_posterior or not self.model.meaningful):
            sample = self.draws[:, self.warmup :].reshape(-1, self.model.size).T
        estimate = self.model, self.coordinates, self.root, sample
        if self.is_posterior:
            return Draws(*estimate)
        if self.interval_kind == Profile.kind:
            mode, without = posterior_mode(self.problem), mode_without_scatter(self.problem)
            return Profile(*estimate, mode, resolve(self.problem).unshown, without)
        return Wald(*estimate)

    @property
    def is_posterior(self) -> bool:
        return self.interval_kind == Draws.kind

    @property
    def converged(self) -> bool:
        return self.failure is None

    @property
    def parameters(self) -> tuple[str, ...]:
        """The curve's free parameters. `estimates` also holds the estimated noise levels."""
        return self.model.layout.parameters

    @property
    def choices(self) -> Choices:
        """What was chosen from the data. A method without a posterior chooses nothing."""
        return self.resolved.choices if self.resolved else Choices()

    @cached_property
    def scattered(self) -> dict[str, str]:
        """The outputs whose intrinsic scatter is reported, each with the name of that."""
        unshown = self.resolved.unshown if self.resolved else ()
        return {output: n for output, n in self.model.scattered.items() if output not in unshown}

    @cached_property
    def names(self) -> tuple[str, ...]:
        """What is estimated, less any scatter that is allowed for though the data show none."""
        unshown = set(self.model.scattered.values()) - set(self.scattered.values())
        return tuple(name for name in self.model.names if name not in unshown)

    @property
    def reported(self) -> tuple[str, ...]:
        """The estimates that mean something by themselves, which a curve's weights do not."""
        return (*self.model.meaningful, *self.names[len(self.parameters) :])

    @cached_property
    def estimates(self) -> dict[str, float]:
        """The mode, or the median where there are posterior draws."""
        values = self.model.layout.natural(self.coordinates)
        return {name: float(values[name]) for name in self.names}

    @cached_property
    def covariance(self) -> Array:
        """The covariance of `estimates`, in their order."""
        kept = [self.model.layout.index[name] for name in self.names]
        return self.uncertainty.covariance()[np.ix_(kept, kept)]

    @cached_property
    def stderr(self) -> dict[str, float]:
        """Standard errors from the observed information, or posterior sds."""
        errors = np.sqrt(self.covariance.diagonal()).tolist()
        return dict(zip(self.estimates, errors, strict=True))

    @property
    def stderr_scaled_by_chi_square(self) -> dict[str, float]:
        """For `naive` and `odr`: the errors if the stated sds are only relative weights."""
        if "reduced_chi_square" not in self.statistics:
            raise InputError(f"{self.method} has no chi-square here; naive and odr do")
        scale = self.statistics["reduced_chi_square"] ** 0.5
        return {name: self.stderr[name] * scale for name in self.parameters}

    def interval(self, level: float = 0.95, progress: Progress = no_progress) -> Intervals:
        """Return (lower, upper) for each estimate, of the kind that `interval_kind` names.

        A profile calls `progress` with the number of ends that it has found, and that of them all.
        """
        level, known = check_level(level), self.known.setdefault("intervals", {})
        if level not in known:
            with engine_conditions():
                ends = self.model.layout.natural(
                    self.uncertainty.limits(level, self.names, progress)
                )
            bounds = self.problem.constraints.bounds
            known[level] = {
                name: tuple(ends[name].clip(*bounds.get(name, (-inf, inf))).tolist())
                for name in self.names
            }
        return dict(known[level])

    @property
    def chains(self) -> dict[str, Array] | None:
        """What convergence is judged on, each (chain, draw), with SEM's warm-up included."""
        if self.draws is not None and "chains" not in self.known:
            # A sampler draws even a scatter that is not reported, but SEM leaves it out.
            idle = () if self.is_posterior else set(self.model.names) - set(self.names)
            series = watched(self.model, self.draws)
            self.known["chains"] = {name: v for name, v in series.items() if name not in idle}
        return self.known.get("chains")

    @cached_property
    def population(self) -> FittedPopulation | None:
        """The law of the true inputs, or None where it is flat."""
        if not self.model.population.inputs:
            return None
        return FittedPopulation.of(self.model, self.coordinates)

    def likelihood(self) -> Likelihood:
        """Return the integrals over the rows, by the rule that suits this estimate."""
        mode = self.resolved and self.problem.known("mode")
        effort = mode.effort if mode else choose_effort(self.model, self.coordinates)[0]
        return Likelihood(self.model, effort)
