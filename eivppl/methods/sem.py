"""Stochastic EM as a method: its settings, and the way from a problem to a fit."""

from dataclasses import dataclass, field

import numpy as np

from eivppl.arguments import Progress, check_count
from eivppl.errors import FitError, InputError
from eivppl.inference.choice.resolve import resolve
from eivppl.inference.estimator import mode_without_scatter
from eivppl.inference.start.expansion import Expansion
from eivppl.inference.start.search import stated_priors
from eivppl.methods.base import Method, not_identified
from eivppl.methods.posterior import allowing_for_scatter
from eivppl.methods.quadrature import Quadrature
from eivppl.model.problem import Problem
from eivppl.model.rows import Model
from eivppl.results.fit import Fit
from eivppl.sem.adaptation import Adaptation, information_at
from eivppl.sem.importance import fewest_draws
from eivppl.sem.loop import iterate
from eivppl.sem.record import Limits, Record
from eivppl.sem.samplers.base import Sampler
from eivppl.sem.samplers.one_step import OneStep

# The mean of the iterates is off the mode by about 2 / (m √n) standard errors.
DRAWS_TIMES_ROOT_ROWS = 55
# Most of the information on a scatter near zero is missing, so Louis needs more draws for it.
ALLOWANCE_DRAWS = 4
MOST_POINTS = 100_000_000


@dataclass(frozen=True)
class SEM(Method):
    """Stochastic EM: draw the true inputs, fit as if they were known, and average the fits.

    The estimate is the mean of the iterates, which approaches the posterior's mode. Their spread
    is not the estimate's uncertainty; standard errors come from Louis' identity, on weighted
    draws at that mean.

    Parameters
    ----------
    sampler : Sampler
        `OneStep()`, `Metropolis()`, `AcceptReject()` or your own.
    draws : int, optional
        Draws of each row's true input per iteration: the paper's m, and 1 in its algorithm. By
        default 55 / √rows, which keeps the offset from the mode near 0.04 standard errors.
    chains : int
        Run together as one batch.
    accelerate : bool, optional
        Let the drawn inputs move with θ in the M-step, which reaches the same answer in far fewer
        iterations. On unless `draws` is given, so that `draws=1` is the paper's M-step.
    tolerance : float
        The Monte Carlo error to stop at, as a share of the standard error.
    start : {"naive", "mode"}, optional
        The chains start at the least-squares fit, or at the mode that quadrature finds. The
        default is "naive", but "mode" for a network, kernel or spline: on few rows those have
        many local modes, and chains that seek them on their own may never agree.
    min_iterations, max_iterations : int
    max_evaluations : int, optional
        A budget of curve evaluations for the chains, which is also what the fit reports.
    """

    sampler: Sampler = field(default_factory=OneStep)
    draws: int | None = None
    chains: int = 4
    accelerate: bool | None = None
    tolerance: float = 0.04
    start: str | None = None
    min_iterations: int = 60
    max_iterations: int = 40_000
    max_evaluations: int | None = None
    random = True
    exactness = 4

    def __post_init__(self) -> None:
        if isinstance(self.sampler, type) or not isinstance(self.sampler, Sampler):
            raise InputError(
                f"sampler must be an object with init and step, such as OneStep(), "
                f"not {self.sampler!r}"
            )
        if self.accelerate not in (None, True, False):
            raise InputError(f"accelerate must be True, False or None, not {self.accelerate!r}")
        if self.start not in (None, "mode", "naive"):
            raise InputError(f'start must be "mode" or "naive", not {self.start!r}')
        if not (isinstance(self.tolerance, int | float) and self.tolerance > 0):
            raise InputError(f"tolerance must be a positive number, not {self.tolerance!r}")
        check_count(1 if self.draws is None else self.draws, "draws", 1, 10_000)
        check_count(self.chains, "chains", 1, 1000)
        check_count(self.min_iterations, "min_iterations", 0, 1_000_000)
        check_count(self.max_iterations, "max_iterations", 12, 1_000_000)
        if self.max_evaluations is not None:
            check_count(self.max_evaluations, "max_evaluations", 1, 10**15)

    @property
    def name(self) -> str:
        return f"sem:{getattr(self.sampler, 'name', type(self.sampler).__name__)}"

    def run(self, problem: Problem, rng: np.random.Generator, progress: Progress) -> Fit:
        if not problem.noisy_inputs:
            # With no input to draw there is no integral either, and EM is its own M-step.
            return Quadrature().run(problem, rng, progress)
        resolved = resolve(problem)
        estimated = resolved.without_scatter
        posterior, model = estimated.posterior, estimated.model
        at_mode = self.start == "mode" if self.start else not model.meaningful
        start = mode_without_scatter(problem).coordinates if at_mode else estimated.start
        accelerate = self.draws is None if self.accelerate is None else self.accelerate
        # From its mode a flexible curve has nowhere to go, and longer steps only make it wander.
        accelerate = accelerate and (bool(model.meaningful) or not at_mode)
        adaptation = Adaptation(posterior, start, self._shape(model), accelerate, rng)
        limits = self.tolerance, self.min_iterations, self.max_iterations, self.max_evaluations
        expansion = Expansion(model, start[model.layout.theta])
        failure = not_identified(
            expansion.model, expansion.unidentified(list(stated_priors(problem)))
        )
        record = Record(Limits(*limits), posterior, rng, progress)
        if not failure:
            blocks = adaptation.first_blocks(self.sampler)
            try:
                iterate(self.sampler, blocks, adaptation.maximise, record)
            except FitError as error:
                failure = str(error)
        fields = record.result(adaptation.information, failure)
        fit = Fit(problem, model, resolved=resolved, **fields)
        if resolved.near is None or not resolved.drops_scatter:
            return fit
        count = ALLOWANCE_DRAWS * fewest_draws(model)
        full = information_at(resolved.posterior, resolved.near, count, rng)
        return allowing_for_scatter(fit, full.coordinates, full.root)

    def _shape(self, model: Model) -> tuple[int, int, int]:
        """Return the numbers of chains, draws and rows."""
        draws = self.draws or int(np.ceil(DRAWS_TIMES_ROOT_ROWS / np.sqrt(model.rows)))
        if self.chains * draws * model.rows * len(model.inputs) > MOST_POINTS:
            raise InputError(f"chains × draws × rows is limited to {MOST_POINTS:,}")
        return self.chains, draws, model.rows
