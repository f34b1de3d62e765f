"""What a run with a regressor has seen, and its result."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from eivppl.arguments import Progress
from eivppl.data import as_numbers, read_table
from eivppl.data.sources import Sources
from eivppl.errors import InputError
from eivppl.methods.learner.curve import Regressor, Regressors, predictions
from eivppl.model.problem import Problem
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array
from eivppl.results.population import FittedPopulation
from eivppl.results.predictions.points import is_table
from eivppl.sem.blocks import Block
from eivppl.sem.samplers.target import Target

KEPT_ITERATIONS = 20
WATCHED_ROWS = 200
# The curve has settled if its late drift is under this share of the whole correction.
SETTLED_SHARE = 0.1
# Or if it is no more than a random walk of the kept iterates would give, in steps of that walk.
CHANCE_DRIFT = 2.5


@dataclass(frozen=True, eq=False, repr=False)
class LearnerFit:
    """The mean of the regressors from the second half of a run. It has no standard errors.

    Attributes
    ----------
    regressors : tuple
        The fitted copies that `predict` averages.
    estimates : dict
        The noise levels that were estimated.
    restored : dict
        The mean of each noisy input's draws, for each row that was used.
    acceptance : array
        The share of proposals that each row accepted.
    correction, drift : float
        How far the curve moved, as a root mean square over the rows: from the fit to the measured
        inputs to the result, and from the run's third quarter to its last.
    """

    problem: Problem
    regressors: tuple[Regressor, ...]
    estimates: dict[str, float]
    population: FittedPopulation | None
    restored: dict[str, Array]
    acceptance: Array
    correction: float
    drift: float
    settled: bool
    seed: int

    @property
    def notes(self) -> tuple[str, ...]:
        unsettled = "The curve was still moving when the run ended; raise iterations."
        return (*self.problem.notes, *[unsettled] * (not self.settled))

    def predict(self, x: Any) -> Array:
        """Return the curve at true inputs: a table, or an array (rows,) or (rows, inputs)."""
        names = self.problem.curve.inputs
        if is_table(x):
            new = Sources(
                read_table(x), None, self.problem.options["missing"], self.problem.sources
            )
            x = np.column_stack([*map(new.numbers, names)])
        points = as_numbers(x, "x")
        points = points.reshape(-1, 1) if points.ndim < 2 else points
        if points.shape[1:] != (len(names),) or not np.isfinite(points).all():
            raise InputError(f"x must hold a finite {', '.join(names)} in each row")
        return _mean_curve(self.regressors, points)

    def __repr__(self) -> str:
        levels = [f"{name} = {value:.4g}" for name, value in self.estimates.items()]
        lines = [
            f"{self.problem.curve.label}: stochastic EM on {self.problem.rows:,} rows.",
            f"Allowing for input noise moved the curve by {self.correction:.3g} (RMS).",
        ]
        return "\n".join([*lines, *levels, *self.notes])


def _mean_curve(regressors: Any, points: Array) -> Array:
    return np.asarray(sum(predictions(each, points) for each in regressors) / len(regressors))


def _members(target: Target) -> list[Regressor]:
    curve = target.conditional.model.curve.curve
    assert isinstance(curve, Regressors)
    return [regressor for chain in curve.members for regressor in chain]


class Record:
    """Sums over the second half of a run of fixed length, and some of its regressors."""

    def __init__(self, model: Model, first: Target, iterations: int, progress: Progress) -> None:
        self.model, self.first, self.progress = model, _members(first), progress
        self.done, self.iterations, self.warmup = 0, iterations, iterations // 2
        spaced = np.linspace(self.warmup + 1, iterations, KEPT_ITERATIONS)
        self.keep = set(spaced.round().astype(int).tolist())
        self.kept: list[list[Regressor]] = []
        self.iterates: list[Array] = []
        self.inputs = np.zeros((len(model.curve.centres), model.rows))
        self.accepted, self.proposed = np.zeros((2, *first.shape))

    def finished(self) -> bool:
        self.progress(self.done, self.iterations)
        return self.done == self.iterations

    def add(self, blocks: list[Block]) -> None:
        (block,) = blocks
        target, z, report = block.target, block.z, block.report
        self.done += 1
        if self.done <= self.warmup:
            return
        self.iterates.append(target.conditional.coordinates[..., 0, 0])
        self.accepted += report.accepted
        self.proposed += report.proposed
        for total, values in zip(self.inputs, self.model.curve.inputs(z), strict=True):
            total += np.broadcast_to(values, target.shape).mean(axis=(0, 1))
        if self.done in self.keep:
            self.kept.append(_members(target))

    def result(self, problem: Problem, seed: int) -> LearnerFit:
        model, inputs = self.model, self.inputs / len(self.iterates)
        points = inputs.T[:: 1 + model.rows // WATCHED_ROWS]
        curves = np.array([_mean_curve(members, points) for members in self.kept])
        early, late = (half.mean(axis=0) for half in np.array_split(curves, 2))
        correction = _rms(curves.mean(axis=0) - _mean_curve(self.first, points))
        steps = np.diff(curves, axis=0)
        wander = CHANCE_DRIFT * _rms(steps - steps.mean(axis=0))
        levels = model.layout.natural(np.concatenate(self.iterates, axis=1))
        last = self.iterates[-1][:, 0]
        return LearnerFit(
            problem,
            tuple(regressor for members in self.kept for regressor in members),
            {name: float(np.mean(levels[name])) for name in model.levels},
            FittedPopulation.of(model, last) if model.population.inputs else None,
            {name: inputs[problem.curve.inputs.index(name)] for name in problem.noisy_inputs},
            self.accepted.sum(axis=(0, 1)) / self.proposed.sum(axis=(0, 1)),
            correction,
            _rms(late - early),
            _rms(late - early) <= max(SETTLED_SHARE * correction, wander),
            seed,
        )


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
