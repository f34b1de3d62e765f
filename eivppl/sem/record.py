"""What a run of stochastic EM has seen, and the rule that stops it."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from eivppl.arguments import Progress
from eivppl.inference.choice.resolve import resolve
from eivppl.inference.diagnostics import diagnose, watched
from eivppl.inference.marginal.posterior import Point
from eivppl.inference.mode import Mode
from eivppl.inference.optimiser import Quadratic
from eivppl.methods.posterior import mode_fit
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array, Indices
from eivppl.results.fit import Fit
from eivppl.sem.samplers.base import Report
from eivppl.sem.samplers.target import Target

if TYPE_CHECKING:
    from eivppl.methods.sem import SEM

WARMUP_SHARE = 0.25
MOST_R_HAT = 1.05
# The true inputs are watched in the rows that accept least, from this iteration on.
SLOW_ROWS, SETTLING_IN = 6, 10
INPUT_R_HAT, INPUT_ERROR = 1.1, 0.15
STEADY_ERRORS = 0.05
# A flexible curve's Monte Carlo error may be this many times the tolerance.
CURVE_LENIENCY = 6
CURVE_NOTE = (
    "The iterates of a flexible curve wander slowly, so the run is judged by how well its chains "
    "agree on the curve, in standard errors, and not by R-hat."
)


def error_of_mean(values: Array) -> float:
    """Return the error of the mean of (chain, draw), from the means of each chain's halves.

    Halves that differ alike in every chain show a drift, and that counts in full.
    """
    halves = np.array([half.mean(axis=1) for half in np.array_split(values, 2, axis=1)])
    drift = abs(halves[1].mean() - halves[0].mean()) / 2
    return float(max(halves.std(ddof=1) / np.sqrt(len(values)), drift))


class Record:
    """The iterates, the running moments of z, and the acceptance of each row.

    The run has settled when, for everything in `watched`, R-hat is under 1.05 and the MCSE under
    the tolerance; the true inputs of the slowest rows pass looser tests of the same kind; and the
    standard errors at the means of two halves of the run agree within 5%.
    """

    def __init__(self, settings: "SEM", problem: Problem, mode: Mode, progress: Progress) -> None:
        self.settings, self.problem, self.mode = settings, problem, mode
        self.model, self.progress = mode.model, progress
        self.counted = self.model.curve.tally.count
        self.iterates: list[Array] = []
        self.slow_inputs: list[Array] = []
        self.slow_rows: Indices | None = None
        self.sums: list[Array] = []
        self.next_check = min(
            max(settings.min_iterations, 2 * SETTLING_IN), settings.max_iterations
        )
        self.complaint: str | None = "there were too few iterations to judge"
        self.diagnostics: dict[str, dict[str, float]] = {}
        self.statistics: dict[str, float] = {}
        self.point: Point | None = None
        self.likelihood = mode.likelihood()
        # Standard errors of everything watched, by the delta method.
        steps = mode.coordinates + 1e-3 * np.vstack([0 * mode.coordinates, mode.root.T])
        self.errors = {
            name: 1e3 * float(np.linalg.norm(values[1:] - values[0]))
            for name, values in watched(self.model, steps).items()
        }

    @property
    def evaluations(self) -> int:
        return self.model.curve.tally.count - self.counted

    def add(self, target: Target, z: Array, report: Report) -> None:
        self.iterates.append(target.conditional.coordinates)
        if not self.sums:
            self.sums = [np.zeros(shape) for shape in (z.shape, z.shape, z.shape[1:], z.shape[1:])]
        self.sums[2] += report.accepted
        self.sums[3] += report.proposed
        if self.slow_rows is not None:
            self.sums[0] += z
            self.sums[1] += z * z
            self.slow_inputs.append(z[:, :, 0].take(self.slow_rows, axis=-1))
        elif len(self.iterates) == SETTLING_IN:
            self.slow_rows = np.argsort(self._acceptance())[:SLOW_ROWS]

    def _acceptance(self) -> Array:
        return np.asarray(self.sums[2].sum(axis=(0, 1)) / self.sums[3].sum(axis=(0, 1)))

    def finished(self) -> bool:
        done, budget = len(self.iterates), self.settings.max_evaluations
        spent = budget is not None and self.evaluations >= budget
        if not done % 64:
            self.progress(done, self.next_check)
        if done < self.next_check and not spent:
            return False
        before = self.evaluations
        shortfall = self._judge() if done >= 12 else np.inf
        # Judging is not part of the chains' cost.
        self.counted += self.evaluations - before
        self.next_check = min(
            int(done * np.clip(shortfall, 1.3, 2.5)), self.settings.max_iterations
        )
        if self.complaint and spent:
            self.statistics["out_of_budget"] = 1
            self.complaint += f", and the budget of {budget:,} evaluations is spent"
        return not self.complaint or spent or done >= self.settings.max_iterations

    def _draws(self) -> tuple[Array, int]:
        """Return all the iterates, (chain, draw, size), and how many of them are warm-up."""
        draws = np.array(self.iterates)[..., 0, 0].transpose(2, 0, 1)
        return draws, int(WARMUP_SHARE * draws.shape[1])

    def _judge(self) -> float:
        """Set `complaint`, and return by what factor the run looks too short."""
        draws, warmup = self._draws()
        self.point = None
        if not self.problem.curve.identified:
            return self._judge_curve(watched(self.model, draws[:, warmup:]))
        self.diagnostics = diagnose(watched(self.model, draws[:, warmup:]))
        limits = {name: self.settings.tolerance * error for name, error in self.errors.items()}
        shortfall = self._shortfall(self.diagnostics, MOST_R_HAT, limits)
        if shortfall <= 1:
            assert self.slow_rows is not None
            inputs = np.array(self.slow_inputs[max(warmup - SETTLING_IN, 0) :]).T
            series = {
                f"true {channel.name} in row {self.model.labels[row] + 1}": inputs[r, :, i]
                for r, row in enumerate(self.slow_rows)
                for i, channel in enumerate(self.model.inputs)
            }
            if any(np.ptp(values) == 0 for values in series.values()):
                self.complaint = "the sampler never moves the true inputs of some rows"
                return np.inf
            limits = {name: INPUT_ERROR * values.std() for name, values in series.items()}
            shortfall = self._shortfall(diagnose(series), INPUT_R_HAT, limits)
        if shortfall <= 1:
            self.point = self._at_mean(draws[:, warmup:])
            early = self._at_mean(draws[:, warmup : (warmup + draws.shape[1]) // 2])
            steady = np.allclose(self._errors(early), self._errors(self.point), STEADY_ERRORS, 0)
            self.complaint = None if steady else "the standard errors are not steady"
        return 1.1 * shortfall

    def _judge_curve(self, series: dict[str, Array]) -> float:
        """Judge a flexible curve, whose iterates wander too slowly for R-hat ever to pass."""
        self.diagnostics = diagnose(series)
        allowed = CURVE_LENIENCY * self.settings.tolerance
        errors = {n: error_of_mean(v) / (self.errors[n] or np.inf) for n, v in series.items()}
        points = [name for name in series if name.startswith("curve[")]
        errors["the curve"] = float(np.sqrt(np.mean([errors.pop(name) ** 2 for name in points])))
        if self.settings.start != "mode":
            # EM can crawl so slowly that chains which are far from the mode seem to be at rest.
            mode = watched(self.model, self.mode.coordinates)
            gaps = [(series[n].mean() - mode[n]) / (self.errors[n] or np.inf) for n in points]
            errors["the curve, with the mode"] = float(np.sqrt(np.mean(np.square(gaps)))) / 4
        name = max(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf))
        self.statistics["monte_carlo_error"] = errors[name]
        self.complaint = None if errors[name] <= allowed else f"the chains disagree on {name}"
        if not self._acceptance().any():
            self.complaint = "the sampler never moves the true inputs"
        return float(np.nan_to_num(1.1 * (errors[name] / allowed) ** 2, nan=np.inf))

    def _shortfall(
        self, table: dict[str, dict[str, float]], most_r_hat: float, limits: dict[str, float]
    ) -> float:
        # Both R-hat's excess over 1 and the squared MCSE fall in proportion to the run's length.
        factors = {}
        for name, row in table.items():
            factors[f"R-hat of {name} is {row['r_hat']:.2f}"] = (row["r_hat"] - 1) / (
                most_r_hat - 1
            )
            if row["mcse"]:
                factors[f"the Monte Carlo error of {name} is too large"] = (
                    row["mcse"] / limits[name]
                ) ** 2
        self.complaint = max(factors, key=lambda key: np.nan_to_num(factors[key], nan=np.inf))
        return float(np.nan_to_num(factors[self.complaint], nan=np.inf))

    def _at_mean(self, kept: Array) -> Point:
        """Return the observed information at the mean of these iterates."""
        flat, named = kept.reshape(-1, kept.shape[-1]).copy(), len(self.model.names)
        flat[:, named:] = self.model.population.ordered(flat[:, named:].T).T
        mean = self.model.centre_of(flat, flat.mean(axis=0))
        mean[named:] = self.mode.coordinates[named:]
        return self.mode.marginal().at(mean, True, self.problem.curve.identified)

    def _errors(self, point: Point) -> Array:
        root = Quadratic(self.mode.posterior, point).root
        return np.asarray(np.linalg.norm(root[: len(self.model.names)], axis=1))

    def result(self, failure: str | None = None) -> Fit:
        if not failure and self.complaint:
            failure = f"not converged after {len(self.iterates):,} iterations: {self.complaint}"
        if not self.iterates:
            return replace(mode_fit(self.problem, self.mode), failure=failure)
        (draws, warmup), evaluations = self._draws(), self.evaluations
        point = self.point or self._at_mean(draws[:, warmup:])
        offsets = None
        if self.slow_inputs:
            mean, square = (
                part.mean(axis=(1, 2)) / len(self.slow_inputs) for part in self.sums[:2]
            )
            offsets = np.array([mean, np.sqrt(np.maximum(square - mean**2, 0))])
        return Fit(
            self.problem,
            self.model,
            point.coordinates,
            Quadratic(self.mode.posterior, point).root,
            resolve(self.problem),
            draws,
            warmup,
            offsets=offsets,
            acceptance=self._acceptance(),
            log_likelihood=point.log_likelihood,
            statistics=self.statistics
            | {"iterations": draws.shape[1], "draws_per_row": self.sums[2].shape[1]},
            diagnostics=self.diagnostics,
            notes=() if self.problem.curve.identified else (CURVE_NOTE,),
            failure=failure,
            evaluations=evaluations,
        )
