"""What a run of stochastic EM has seen, and the rule that stops it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from eivppl.arguments import Progress
from eivppl.inference.diagnostics import diagnose, is_of_population, watched
from eivppl.model.parameters.posterior import Posterior
from eivppl.numerics.arrays import Array, Indices
from eivppl.sem.adaptation import centre, information_at
from eivppl.sem.blocks import Block
from eivppl.sem.importance import fewest_draws
from eivppl.sem.information import Information

WARMUP_SHARE = 0.25
MOST_R_HAT = 1.05
# The true inputs are watched in the rows that accept least, from this iteration on.
SLOW_ROWS, SETTLING_IN = 6, 10
INPUT_R_HAT, INPUT_ERROR = 1.1, 0.15
STEADY_ERRORS = 0.05
# Standard errors get weighted draws in proportion to the draws that the chains have made.
LEAST_SHARE, MOST_SHARE = 1 / 32, 1 / 2
# A flexible curve's Monte Carlo error may be this many times the tolerance.
CURVE_LENIENCY = 6
# Its distance from the mode may be this many times that again.
MODE_LENIENCY = 4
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


def _agree(one: Information, other: Information) -> bool:
    """Say whether two estimates of the standard errors are steady, those of a population aside."""
    errors = [[e for n, e in own.errors.items() if not is_of_population(n)] for own in (one, other)]
    return np.allclose(errors[0], errors[1], STEADY_ERRORS, 0)


@dataclass(frozen=True)
class Limits:
    """When a run may stop and when it must, as `SEM` describes them."""

    tolerance: float
    min_iterations: int
    max_iterations: int
    max_evaluations: int | None


class Record:
    """The iterates, the running moments of z, and the acceptance of each row.

    The run has settled when, for everything in `watched`, R-hat is under 1.05 and the MCSE under
    the tolerance; the true inputs of the slowest rows pass looser tests of the same kind; and the
    standard errors from each half of the run agree with those from all of it within 5%.
    """

    def __init__(
        self, limits: Limits, posterior: Posterior, rng: np.random.Generator, progress: Progress
    ) -> None:
        self.limits, self.posterior, self.rng = limits, posterior, rng
        self.model, self.progress = posterior.model, progress
        self.evaluations = 0
        self.iterates: list[Array] = []
        self.slow_inputs: list[Array] = []
        self.slow_rows: Indices | None = None
        self.sums: list[Array] = []
        self.next_check = min(max(limits.min_iterations, 2 * SETTLING_IN), limits.max_iterations)
        self.complaint: str | None = "there were too few iterations to judge"
        self.diagnostics: dict[str, dict[str, float]] = {}
        self.statistics: dict[str, float] = {}
        self.information: Information | None = None
        self.weighted_draws = 0

    def add(self, blocks: list[Block]) -> None:
        self.iterates.append(blocks[0].conditional.coordinates)
        self.evaluations = sum(block.conditional.model.curve.tally.count for block in blocks)
        self.information = None
        if not self.sums:
            shape = *blocks[0].z.shape[:-1], self.model.rows
            self.sums = [np.zeros(own) for own in (shape, shape, shape[1:], shape[1:])]
        for block in blocks:
            first, second, accepted, proposed = (own[..., block.rows] for own in self.sums)
            accepted += block.report.accepted
            proposed += block.report.proposed
            if self.slow_rows is not None:
                # Later draws count for more, so that the way from the start is soon forgotten.
                weighted = (len(self.slow_inputs) + 1) * block.z
                first += weighted
                second += weighted * block.z
        if self.slow_rows is not None:
            z = np.concatenate([block.z[:, :, 0] for block in blocks], axis=-1)
            self.slow_inputs.append(z.take(self.slow_rows, axis=-1))
        elif len(self.iterates) == SETTLING_IN:
            self.slow_rows = np.argsort(self._acceptance())[:SLOW_ROWS]

    def _acceptance(self) -> Array:
        return np.asarray(self.sums[2].sum(axis=(0, 1)) / self.sums[3].sum(axis=(0, 1)))

    def finished(self) -> bool:
        done, budget = len(self.iterates), self.limits.max_evaluations
        spent = budget is not None and self.evaluations >= budget
        self.progress(done, self.next_check)
        if done < self.next_check and not spent:
            return False
        shortfall = self._judge() if done >= 12 else np.inf
        self.next_check = min(int(done * np.clip(shortfall, 1.3, 2.5)), self.limits.max_iterations)
        if self.complaint and spent:
            self.statistics["out_of_budget"] = 1
            self.complaint += f", and the budget of {budget:,} evaluations is spent"
        return not self.complaint or spent or done >= self.limits.max_iterations

    def _draws(self) -> tuple[Array, int]:
        """Return all the iterates, (chain, draw, size), and how many of them are warm-up."""
        draws = np.array(self.iterates)[..., 0, 0].transpose(2, 0, 1)
        return draws, int(WARMUP_SHARE * draws.shape[1])

    def _judge(self) -> float:
        """Set `complaint`, and return by what factor the run looks too short."""
        draws, warmup = self._draws()
        kept = draws[:, warmup:]
        information = self.information = self._at_mean(kept)
        series = watched(self.model, kept)
        self.diagnostics = diagnose(series)
        if self.model.meaningful:
            shortfall = self._judge_parameters(information, warmup)
            repeats = np.array_split(kept, 2, axis=1)
        else:
            shortfall, repeats = self._judge_curve(series, information), [kept]
        if shortfall <= 1:
            steady = all(_agree(self._at_mean(part), information) for part in repeats)
            self.complaint = None if steady else "the standard errors are not steady"
            self.weighted_draws *= 1 if steady else 4
        return 1.1 * shortfall

    def _judge_parameters(self, information: Information, warmup: int) -> float:
        """Judge the mixing of what is watched, and then that of the slowest true inputs."""
        limits = {name: self.limits.tolerance * error for name, error in information.errors.items()}
        # Chains can settle on different mixtures that fit alike. That matters only if θ shows it.
        mixture = self.model.population.is_learned_mixture
        judged = {
            n: r for n, r in self.diagnostics.items() if not (mixture and is_of_population(n))
        }
        shortfall = self._shortfall(judged, MOST_R_HAT, limits)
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
        return shortfall

    def _judge_curve(self, series: dict[str, Array], information: Information) -> float:
        """Judge a flexible curve, whose iterates wander too slowly for R-hat ever to pass."""
        allowed = CURVE_LENIENCY * self.limits.tolerance
        scales = {name: error or np.inf for name, error in information.errors.items()}
        errors = {name: error_of_mean(values) / scales[name] for name, values in series.items()}
        points = [name for name in series if name.startswith("curve[")]
        errors["the curve"] = float(np.sqrt(np.mean([errors.pop(name) ** 2 for name in points])))
        # EM can crawl so slowly that chains which are far from the mode seem to be at rest.
        mode = information.at_mode
        gaps = [(series[name].mean() - mode[name]) / scales[name] for name in points]
        errors["the curve, with the mode"] = (
            float(np.sqrt(np.mean(np.square(gaps)))) / MODE_LENIENCY
        )
        name = max(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf))
        self.statistics["monte_carlo_error"] = errors[name]
        self.complaint = f"the chains disagree on {name}"
        if not self._acceptance().any():
            self.complaint = "the sampler never moves the true inputs"
            return np.inf
        return float(np.nan_to_num((errors[name] / allowed) ** 2, nan=np.inf))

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

    def _at_mean(self, kept: Array) -> Information:
        """Return the observed information at the mean of these iterates."""
        made = len(self.iterates) * self.sums[2][..., 0].size
        count = np.clip(self.weighted_draws, LEAST_SHARE * made, MOST_SHARE * made)
        self.weighted_draws = max(int(count), fewest_draws(self.model))
        mean = centre(self.model, kept)
        return information_at(self.posterior, mean, self.weighted_draws, self.rng)

    def result(self, start: Information, failure: str | None = None) -> dict[str, Any]:
        """Return the fields of a fit: of one at the `start`, if there has been no iteration."""
        if not failure and self.complaint:
            failure = f"not converged after {len(self.iterates):,} iterations: {self.complaint}"
        fields: dict[str, Any] = {"failure": failure, "evaluations": self.evaluations}
        information = start
        if self.iterates:
            draws, warmup = self._draws()
            information = self.information or self._at_mean(draws[:, warmup:])
            counts = {"iterations": draws.shape[1], "draws_per_row": self.sums[2].shape[1]}
            fields |= {"draws": draws, "warmup": warmup, "statistics": self.statistics | counts}
            fields |= {"acceptance": self._acceptance(), "diagnostics": self.diagnostics}
        if count := len(self.slow_inputs):
            weight = count * (count + 1) / 2
            mean, square = (part.mean(axis=(1, 2)) / weight for part in self.sums[:2])
            fields["offsets"] = np.array([mean, np.sqrt(np.maximum(square - mean**2, 0))])
        return fields | {
            "coordinates": information.coordinates,
            "root": information.root,
            "log_likelihood": information.log_likelihood,
            "notes": () if self.model.meaningful else (CURVE_NOTE,),
        }
