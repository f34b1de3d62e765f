"""The reference method: the PyMC model, sampled by nutpie's NUTS."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from time import perf_counter
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from eivppl.arguments import Progress, check_count
from eivppl.errors import InputError
from eivppl.inference.diagnostics import diagnose, worst
from eivppl.inference.estimator import posterior_mode
from eivppl.inference.mode import Mode
from eivppl.methods.base import Method, not_identified
from eivppl.methods.posterior import mode_fit, posterior_fit, tilted
from eivppl.model.laws.base import NO_PYMC
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array
from eivppl.results.fit import Fit

if TYPE_CHECKING:
    from eivppl.reference.sampling import Run

R_HAT_LIMIT = 1.01
# Each attempt: its multiples of the draws and of the warm-up, and nutpie's settings. Its low-rank
# mass matrix is not among them: with 200 rows, adapting that costs far more than all the draws.
ATTEMPTS: tuple[tuple[int, int, dict[str, Any]], ...] = (
    (1, 1, {}),
    (3, 2, {"target_accept": 0.85}),
    (10, 3, {"target_accept": 0.9}),
)
# No further attempt is begun if it would take the gradients times the rows beyond this.
BUDGET = 4e9
# Up to this many values of the true inputs are kept, to find their means and sds.
MOST_STORED = 8e6
WORRYING_DIVERGENCES = 0.01


@dataclass(frozen=True)
class NUTS(Method):
    """Sample θ and every row's true inputs together, with PyMC and nutpie.

    If an R-hat is 1.01 or more, sampling starts again with up to ten times the draws and
    smaller steps. If that does not help, the fit fails.

    Parameters
    ----------
    draws, tune : int
        Draws kept, and warm-up draws, in each chain of the first attempt.
    chains : int
    model : pymc.Model or function, optional
        An extension of `pymc_model(problem)`, or a function that is given that model, inside
        its context, and adds to it.
    cores : int, optional
        How many chains run at once; by default one for each core. It does not alter the result.
    """

    draws: int = 1000
    chains: int = 4
    tune: int = 400
    model: Any = None
    cores: int | None = None

    random: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_count(self.draws, "draws", 20, 1_000_000)
        check_count(self.chains, "chains", 1, 64)
        check_count(self.tune, "tune", 20, 100_000)
        if self.cores is not None:
            check_count(self.cores, "cores", 1, 1024)
        if not (self.model is None or callable(self.model) or hasattr(self.model, "named_vars")):
            raise InputError(
                "model must be an extension of pymc_model(problem), or a function that extends "
                f"it, not {self.model!r}"
            )

    @property
    def name(self) -> str:
        return "nuts" if self.model is None else "nuts:extended"

    @property
    def exactness(self) -> int:  # type: ignore[override]
        """An extended model answers another question."""
        return 6 if self.model is None else Method.exactness

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if not problem.response.has_pymc:
            raise InputError(f"nuts cannot be used: {problem.response.name} {NO_PYMC}")

    def run(self, problem: Problem, rng: np.random.Generator, progress: Progress) -> Fit:
        # PyMC takes seconds to import, which naming or checking this method should not cost.
        try:
            from eivppl.reference import compiling, sampling
        except PermissionError as error:
            raise InputError(
                f"PyMC keeps compiled code in the home folder, and cannot use {error.filename}. "
                "Set HOME to a folder that you can write to."
            ) from error
        from eivppl.reference.workspace import Stored

        mode = posterior_mode(problem)
        failure = not_identified(mode.model, mode.unidentified) or tilted(problem, mode)
        if failure and self.model is None:
            return replace(mode_fit(problem, mode), failure=failure)
        began = perf_counter()
        progress(0, self.chains * (self.tune + self.draws))
        if self.model is None:
            compiled, added = compiling.compile_posterior(problem, mode), list[str]()
        else:
            compiled, added = compiling.compile_extension(problem, self.model)
        compiled_at = perf_counter()
        model, stored = mode.model, Stored.of(mode.model)
        done = gradients = 0
        for attempt, (more_draws, more_tuning, settings) in enumerate(ATTEMPTS, start=1):
            draws, tune = self.draws * more_draws, self.tune * more_tuning
            length = self.chains * (draws + tune)
            if done and gradients * (1 + length / done) * model.rows > BUDGET:
                break
            names = [*stored.coordinates, *added]
            small = length * model.rows * len(model.inputs) <= MOST_STORED
            run = sampling.sample(
                compiled if small else compiling.storing_only(compiled, names),
                [*names, *stored.offsets] if small else names,
                lambda made, done=done, length=length: progress(done + made, done + length),  # type: ignore[misc]
                draws=draws,
                tune=tune,
                chains=self.chains,
                cores=self.cores,
                seed=int(rng.integers(2**31)),
                **settings,
            )
            done, gradients = done + length, gradients + run.gradients
            fit, attempts = _as_fit(problem, mode, run, added), attempt
            if fit.converged:
                break
        progress(done, done)
        statistics = {
            "attempts": attempts,
            "gradients": gradients,
            "compile_seconds": compiled_at - began,
            "sampling_seconds": perf_counter() - compiled_at,
        }
        return replace(
            fit,
            extended=self.model is not None,
            statistics=fit.statistics | statistics,
            evaluations=gradients * model.rows,
        )


def _as_fit(problem: Problem, mode: Mode, run: "Run", added: list[str]) -> Fit:
    from eivppl.reference.model import coordinates_of
    from eivppl.reference.workspace import Stored

    model = mode.model
    draws = coordinates_of(model, run.draws)
    z = [run.draws[name] for name in Stored.of(model).offsets if name in run.draws]
    moments = [(values.mean(axis=(0, 1)), values.std(axis=(0, 1))) for values in z]
    fit = posterior_fit(
        problem,
        mode,
        draws,
        offsets=np.swapaxes(moments, 0, 1) if moments else None,
        statistics={"divergences": run.divergences},
    )
    diagnostics = fit.diagnostics | diagnose(_series({name: run.draws[name] for name in added}))
    count = draws.shape[0] * draws.shape[1]
    notes = []
    if run.divergences:
        advice = ", so part of the posterior may have been missed"
        worrying = run.divergences > WORRYING_DIVERGENCES * count
        notes.append(f"{run.divergences} of {count} draws diverged{advice if worrying else ''}.")
    name, r_hat = worst(diagnostics, "r_hat")
    failure = None
    if not r_hat < R_HAT_LIMIT:
        failure = (
            f"the chains disagree: R-hat of {name} is {r_hat:.3f} after {draws.shape[1]} draws in "
            f"each, with {run.divergences} divergences. NUTS mixes poorly where a row's true input "
            "has separate solutions, or y pins it down tightly; use quadrature, or more draws"
        )
    return replace(fit, diagnostics=diagnostics, notes=tuple(notes), failure=failure)


def _series(variables: Mapping[str, Array]) -> dict[str, Array]:
    """Split variables (chain, draw, flattened) into one series for each element."""
    return {
        name if values.shape[-1] == 1 else f"{name}[{i}]": values[..., i]
        for name, values in variables.items()
        for i in range(values.shape[-1])
    }
