"""The stochastic EM loop: sample, maximise, record."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np

from eivppl.arguments import Progress, check_count
from eivppl.errors import FitError, InputError
from eivppl.inference.estimator import posterior_mode
from eivppl.inference.mode import Mode
from eivppl.methods.base import Method
from eivppl.methods.posterior import mode_fit
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array
from eivppl.results.fit import Fit
from eivppl.sem.maximise import maximise
from eivppl.sem.record import Record
from eivppl.sem.samplers.base import Report, Sampler, placed
from eivppl.sem.samplers.one_step import OneStep
from eivppl.sem.samplers.target import Landmarks, Target
from eivppl.sem.survey import survey

# The mean of the iterates is off the mode by about 2 / (m √n) standard errors.
DRAWS_TIMES_ROOT_ROWS = 55
RUN_IN_PROPOSALS = 100
MOST_POINTS = 100_000_000
# With fewer rows, a straight step of two standard errors can end far outside a curved posterior.
FEW_ROWS, MOST_HALVINGS = 100, 4


class Recorder(Protocol):
    """Keeps what a run has seen, and says when it is over."""

    def finished(self) -> bool: ...

    def add(self, target: Target, z: Array, report: Report) -> None: ...


def iterate(
    sampler: Sampler,
    target: Target,
    state: Any,
    m_step: Callable[[Target, Array], Target],
    record: Recorder,
    rng: np.random.Generator,
) -> None:
    """Run the paper's algorithm: draw the true inputs, then fit as if they were known."""
    while not record.finished():
        state, report = sampler.step(target, state, rng)
        target = m_step(target, state.position)
        state = placed(state, target.position)
        record.add(target, state.position, report)


@dataclass(frozen=True)
class SEM(Method):
    """Stochastic EM: draw the true inputs, fit as if they were known, and average the fits.

    The estimate is the mean of the iterates, which approaches the posterior's mode. Their spread
    is not the estimate's uncertainty; standard errors come from the observed information.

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
    start : {"mode", "naive"}
        Chains start two standard errors around the mode, or at the least-squares fit.
    min_iterations, max_iterations : int
    max_evaluations : int, optional
        A budget of curve evaluations for the chains, which is also what the fit reports.
    """

    sampler: Sampler = field(default_factory=OneStep)
    draws: int | None = None
    chains: int = 4
    accelerate: bool | None = None
    tolerance: float = 0.04
    start: str = "mode"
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
        if self.start not in ("mode", "naive"):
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
        mode = posterior_mode(problem)
        if mode.unidentified or not problem.noisy_inputs:
            # With no input to draw, EM is its own M-step.
            return mode_fit(problem, mode)
        moving = self.draws is None if self.accelerate is None else self.accelerate
        landmarks, motion = survey(mode, moving and problem.curve.identified)
        record = Record(self, problem, mode, progress)
        target, state = self.first_state(mode, landmarks, rng)
        m_step = partial(maximise, mode.posterior, motion=motion)
        try:
            if not problem.curve.identified:
                state = self.run_in(target, state, rng)
            iterate(self.sampler, target, state, m_step, record, rng)
        except FitError as error:
            return record.result(str(error))
        return record.result()

    def run_in(self, target: Target, state: Any, rng: np.random.Generator) -> Any:
        """Let the draws spread over each row's modes before θ moves.

        A flexible curve would follow the first draws, and take thousands of iterations to return.
        """
        proposed = 0.0
        while proposed < RUN_IN_PROPOSALS:
            state, report = self.sampler.step(target, state, rng)
            proposed += max(float(np.mean(report.proposed)), 1.0)
        return state

    def first_state(
        self, mode: Mode, landmarks: Landmarks, rng: np.random.Generator
    ) -> tuple[Target, Any]:
        """Start the chains apart, so that R-hat can tell whether they come together."""
        model = mode.model
        draws = self.draws or int(np.ceil(DRAWS_TIMES_ROOT_ROWS / np.sqrt(model.rows)))
        shape = self.chains, draws, model.rows
        if np.prod(shape) * len(model.inputs) > MOST_POINTS:
            raise InputError(f"chains × draws × rows is limited to {MOST_POINTS:,}")
        spread = np.where(np.arange(model.size) < len(model.names), 2.0, 0.5)
        jitter: Array = spread * (rng.standard_normal((self.chains, model.size)) @ mode.root.T)
        count = len(model.curve.parameters)
        jitter[:, count:] = jitter[:, count:].clip(-0.7, 0.7)
        apart = self.start == "mode" and model.curve.curve.identified
        if apart and model.rows < FEW_ROWS:
            jitter = _drawn_in(mode, jitter)
        centre = mode.coordinates
        for scale in (1.0, 0.25, 0.0) if apart else (0.0,):
            coordinates = (centre + scale * jitter).clip(*mode.posterior.box)
            target = Target(model.at(coordinates.T[..., None, None]), shape, landmarks)
            state = self.sampler.init(target, rng)
            if np.shape(state.position) != (len(model.inputs), *shape):
                raise InputError(
                    f"the sampler's position must have the shape {(len(model.inputs), *shape)}, "
                    f"not {np.shape(state.position)}"
                )
            if np.isfinite(target.log_density(state.position)).all():
                return target, state
        raise FitError("the sampler found no start at which the curve is defined in every row")


def _drawn_in(mode: Mode, steps: Array) -> Array:
    """Halve steps from the mode, (chains, size), that lose far more than a normal law would."""
    posterior, likelihood = mode.posterior, mode.likelihood()
    # Two standard errors lose about 2 for each coordinate.
    allowed = 4.0 * len(mode.model.names) + 8
    for _ in range(MOST_HALVINGS):
        points = np.vstack([mode.coordinates, mode.coordinates + steps]).clip(*posterior.box).T
        rows = np.vstack(list(likelihood.by_draw(points)))
        densities = rows.sum(axis=1) + posterior.log_prior(points)
        if (near := densities[1:] > densities[0] - allowed).all():
            break
        steps = np.where(near[:, None], steps, steps / 2)
    return steps
