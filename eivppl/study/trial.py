"""One repeat of one method: simulate, fit, and set the answers beside the truth."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from eivppl.curves.formula import Formula
from eivppl.errors import FitError, InputError
from eivppl.files import user_path
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array
from eivppl.numerics.compiled import clocks
from eivppl.results.fit import Fit
from eivppl.study.cells import Outcome, failure
from eivppl.study.data_generation import Columns
from eivppl.study.design import Design, problem_options, read_curve
from eivppl.study.estimators import Estimator
from eivppl.study.schema import plain, under
from eivppl.study.simulate import Simulator
from eivppl.study.summary import NOISE
from eivppl.study.usercode import is_reference, read_response, source_digest

if TYPE_CHECKING:
    import xarray as xr

_CURVE_POINTS = 500
_DRAWN_POINTS = 300


class Answer(NamedTuple):
    """What a fit says of one quantity, and what is so."""

    estimate: float
    stderr: float
    lower: float
    upper: float
    truth: float


@dataclass(frozen=True)
class FitJob:
    """One method on one design at one level of each factor.

    Attributes
    ----------
    keys : tuple of str
        Where the design and the method stand in the spec, for messages.
    """

    trial_type: type["Trial"]
    design: Design
    estimator: Estimator
    seed: int
    level: float
    budget: int | None
    folder: Path
    keys: tuple[str, str]

    def definition(self) -> dict[str, Any]:
        with under(self.keys[0]):
            files = self._files()
        curves = (self.design.curve, self.design.fit.curve, self.estimator.fit.curve)
        with under(" with ".join(self.keys)):
            code = {c: source_digest(read_curve(c, self.folder)) for c in curves if is_reference(c)}
            for stated in (self.design, self.design.fit, self.estimator.fit):
                if (law := read_response(stated.response, self.folder)) is not stated.response:
                    code[str(stated.response)] = source_digest(law.__class__)
        return {
            "kind": self.trial_type.__name__,
            "eivppl": version("eivppl"),
            "seed": self.seed,
            "level": self.level,
            "budget": self.budget,
            "design": plain(self.design.without("factors", "repeats")),
            "method": plain(self.estimator.without("factors", "repeats", "designs")),
            "code": code | self.estimator.code(self.folder),
            "files": files,
        }

    def prepare(self) -> Callable[[int], Outcome]:
        return self.trial_type(self).outcome

    def _files(self) -> dict[str, str]:
        named = (self.design.data, *(self.design.covariance or {}).values())
        digests = {}
        for name in (str(name) for name in named if isinstance(name, str | Path)):
            try:
                with (self.folder / user_path(name)).open("rb") as file:
                    digests[name] = hashlib.file_digest(file, "sha256").hexdigest()[:24]
            except (OSError, ValueError) as error:
                raise InputError(f"cannot read {name!r:.100} beside the spec: {error}") from None
        return digests


class Trial:
    """A job that is ready to run. Making one checks the design against the method's options."""

    def __init__(self, job: FitJob) -> None:
        self.job = job
        with under(job.keys[0]):
            self.simulator = Simulator(job.design, job.seed, job.folder)
            self._derived = {
                name: self._true_value(name, text) for name, text in job.design.derived.items()
            }
        assumed = job.design.fit.without() | job.estimator.fit.without()
        self._same_curve = "curve" not in assumed
        with under(" with ".join(job.keys) if job.estimator.fit.without() else job.keys[0]):
            self.options = self.simulator.options | problem_options(assumed, job.folder)
            self.set_up()

    def set_up(self) -> None:
        """Do what is the same for every repeat."""
        simulator = self.simulator
        rng = simulator.stream("curve")
        sample = simulator.sample(rng)
        problem = Problem(data=sample.table, **self.options)
        if self.job.design.predict:
            variables = list(problem.readings.values())
            simple = len(variables) == 2 and len(problem.noisy_inputs) == 1
            if not simple or variables[0].berkson or len(problem.sources.used) != 2:
                raise InputError("predict needs one noisy input, one output and constant sds.")
        rows = len(next(iter(sample.true_inputs.values())))
        samples = [sample, *(simulator.sample(rng) for _ in range(_CURVE_POINTS // rows))]
        points = np.hstack([list(sample.true_inputs.values()) for sample in samples])
        points = rng.permutation(points[:, np.isfinite(points).all(axis=0)], axis=1)
        self._points = dict(zip(sample.true_inputs, points[:, :_CURVE_POINTS].copy(), strict=True))

    def problem(self, repeat: int) -> Problem:
        """Return a repeat's data as the method is given them."""
        sample = self.simulator.sample(self.simulator.stream("data", repeat))
        return Problem(data=sample.table, **self.options)

    def fit(self, problem: Problem, repeat: int) -> Fit:
        """Fit with a new instance of the method, so that no repeat can affect another."""
        method = self.job.estimator.build(self.job.folder, self.job.budget)
        return method.fit(problem, seed=int(self.simulator.stream("fit", repeat).integers(2**31)))

    def outcome(self, repeat: int) -> Outcome:
        """Run a repeat. Each method resolves its own problem, and is timed doing so."""
        problem = self.problem(repeat)
        began = clocks()
        try:
            fit, stopped = self._fit_within_budget(problem, repeat)
            if self._same_curve:
                fit.interval(self.job.level)  # Worked out on demand, but part of the cost.
        except (FitError, InputError) as error:
            return replace(failure(error), values={"seconds": float((clocks() - began)[0])})
        seconds, wall = (clocks() - began).tolist()
        if not all(map(math.isfinite, fit.estimates.values())):
            raise FitError("an estimate is not a finite number")
        answers = self.answers(fit, repeat)
        values: dict[str, Any] = {
            field: {name: getattr(answer, field) for name, answer in answers.items()}
            for field in Answer._fields
        }
        values |= {"seconds": seconds, "wall_seconds": wall, **self.extras(fit, repeat)}
        if fit.evaluations:
            values["evaluations"] = fit.evaluations
        if self.job.budget is not None:
            values["stopped_at_budget"] = stopped
        # SEM's iterates have an ESS too, but it does not count draws from the posterior.
        sizes = [d["ess"] for n, d in fit.diagnostics.items() if n in problem.curve.parameters]
        if fit.is_posterior and sizes and seconds > 0:
            values["ess_per_second"] = min(sizes) / seconds
        if fit.acceptance is not None:
            values["lowest_acceptance"] = float(np.min(fit.acceptance))
        return Outcome(values, example=None if repeat else self._example(fit))

    def truth(self, repeat: int) -> dict[str, float]:
        """Return the true value of everything that a fit may estimate."""
        return self.simulator.noise_levels | self.simulator.truth if self._same_curve else {}

    def answers(self, fit: Fit, repeat: int) -> dict[str, Answer]:
        """Return the estimates that have a true value, by the label that the results use."""
        level, truth = self.job.level, self.truth(repeat)
        intervals = fit.interval(level) if truth else {}
        answers = {
            self.label(name): Answer(estimate, fit.stderr[name], *intervals[name], truth[name])
            for name, estimate in fit.estimates.items()
            if name in truth
        }
        for name, true in self._derived.items():
            derived = fit.derive(self.job.design.derived[name], level=level)
            answers[name] = _answer(derived, true)
        return answers | (self._predictions(fit, repeat) if self.job.design.predict else {})

    def label(self, name: str) -> str:
        """Return how the results name a parameter or a noise level."""
        return name if name in self.simulator.truth else f"{NOISE}{name}"

    def extras(self, fit: Fit, repeat: int) -> dict[str, Any]:
        """Return the curve's root mean square error over the population of true inputs."""
        error = _fitted_curve(fit, self._points) - self.simulator.true_curve(self._points)
        return {"curve_error": float(np.sqrt(np.mean(error**2)))}

    def _fit_within_budget(self, problem: Problem, repeat: int) -> tuple[Fit, bool]:
        """Under a budget, where a method had got to when it ran out is its answer."""
        try:
            return self.fit(problem, repeat), False
        except FitError as error:
            budget, partial = self.job.budget, error.partial
            if budget is None or partial is None or not partial.statistics.get("out_of_budget"):
                raise
            return partial, True

    def _predictions(self, fit: Fit, repeat: int) -> dict[str, Answer]:
        """Ask the four questions about one new row."""
        simulator, level = self.simulator, self.job.level
        rng = simulator.stream("new row", repeat)
        sample = simulator.sample(rng)
        (x,), (y,) = simulator.curve.inputs, simulator.curve.outputs
        row = rng.choice(np.flatnonzero(np.isfinite(sample.table[x] + sample.table[y])), 1)
        true_x, reading, new_y = (
            sample.true_inputs[x][row],
            sample.table[x][row],
            sample.table[y][row],
        )
        curve = simulator.true_curve({x: true_x})
        asked = {
            "curve at a true input": (fit.predict(true_x, level=level), curve),
            "curve at a reading": (fit.predict_from_reading(reading, level=level), curve),
            "new y": (fit.predict_new_y(reading, level=level), new_y),
            "true input": (fit.predict_true_input(new_y, level=level), true_x),
        }
        return {name: _answer(found, true.item()) for name, (found, true) in asked.items()}

    def _true_value(self, name: str, text: str) -> float:
        truth = self.simulator.truth
        with under(f"derived.{name}"), np.errstate(all="ignore"):
            if name in truth:
                raise InputError("that is a parameter's name. Choose another.")
            return float(Formula(text, (), tuple(truth)).value([], np.array([*truth.values()]))[0])

    def _example(self, fit: Fit) -> dict[str, Any]:
        example: dict[str, Any] = {}
        if fit.chains and not fit.is_posterior:
            truth = self.truth(0)
            example["traces"] = {
                name: _trace(chains[0], truth[name])
                for name, chains in fit.chains.items()
                if name in truth
            }
        curve, columns = self.simulator.curve, fit.problem.columns
        if len(curve.inputs) == len(curve.outputs) == 1:
            (x,), (y,) = curve.inputs, curve.outputs
            grid = {x: np.linspace(self._points[x].min(), self._points[x].max(), _DRAWN_POINTS)}
            shown = _evenly(fit.problem.rows)
            example["curve"] = {
                "names": [x, y],
                "data": [columns[x][shown].tolist(), columns[y][shown].tolist()],
                "grid": grid[x].tolist(),
                "true": self.simulator.true_curve(grid)[0].tolist(),
                "fitted": _fitted_curve(fit, grid)[0].tolist(),
            }
        return example


def _answer(found: "xr.Dataset", truth: float) -> Answer:
    estimate, stderr, lower, upper = (found[key].item() for key in Answer._fields[:4])
    return Answer(estimate, stderr, lower, upper, truth)


@np.errstate(all="ignore")
def _fitted_curve(fit: Fit, inputs: Columns) -> Array:
    curve = fit.problem.curve
    known = {**fit.problem.fixed, **fit.estimates}
    if fit.problem.model.meaningful and known.keys() >= set(curve.parameters):
        theta = [np.asarray(known[name]) for name in curve.parameters]
        return curve.value([inputs[name] for name in curve.inputs], theta)
    return np.asarray(np.atleast_2d(fit.predict(inputs)["estimate"].transpose(..., "point")))


def _evenly(count: int) -> Array:
    return np.linspace(0, count - 1, min(count, _DRAWN_POINTS)).astype(int)


def _trace(iterates: Array, truth: float) -> dict[str, Any]:
    shown = _evenly(len(iterates))
    running = np.cumsum(iterates) / np.arange(1, len(iterates) + 1)
    series = {"iteration": shown + 1, "iterate": iterates[shown], "mean": running[shown]}
    return {name: values.tolist() for name, values in series.items()} | {"truth": truth}
