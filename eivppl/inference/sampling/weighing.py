"""Running importance sampling until its weights can be trusted, or plainly cannot."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eivppl.inference.diagnostics import diagnose, watched
from eivppl.inference.sampling.standardisation import Standardisation
from eivppl.inference.sampling.work import Work
from eivppl.numerics.arrays import Array
from eivppl.numerics.importance import (
    ImportanceSampler,
    StudentMixture,
    normalised,
    pareto_k,
    resample,
)

TYPICAL_POINTS = 200
MOST_PARETO_K = 0.7
# Where no weight is this many times their mean there is no tail, and its k is only noise.
EVEN_WEIGHTS = 5.0
# Importance sampling aims at this share of the draws as its ESS, within so many points per draw.
WANTED_SHARE, POINTS_PER_DRAW = 0.5, 6
# The draws are dealt into this many chains, for ArviZ's diagnostics.
GROUPS = 4


@dataclass(frozen=True)
class Sample:
    """Standardised points of shape (chain, draw, size), and the statistics of their making."""

    space: Standardisation
    points: Array
    statistics: dict[str, float]

    @cached_property
    def coordinates(self) -> Array:
        return self.space.coordinates(self.points)

    @cached_property
    def diagnostics(self) -> dict[str, dict[str, float]]:
        return diagnose(watched(self.space.model, self.coordinates))


def standard_proposal(rows: int, centre: Array) -> StudentMixture:
    """The fewer rows there are for each coordinate, the heavier the tails."""
    return StudentMixture.standard(centre, float(np.clip(rows / len(centre), 5, 30)))


def weigh(
    sampler: ImportanceSampler,
    draws: int,
    cheap: bool,
    rng: np.random.Generator,
    work: Work,
) -> dict[str, float]:
    """Add rounds of points until enough count. If they are `cheap`, aim at as many as `draws`."""
    wanted = max((1 if cheap else WANTED_SHARE) * draws, 400)
    count = max(draws // 8, 40 * sampler.points.shape[1])
    budget = POINTS_PER_DRAW * max(draws, 2000)
    work.expect(draws)
    while True:
        sampler.add(count, rng)
        log_weights, effective = sampler.log_weights, sampler.effective_size
        done = len(log_weights)
        hopeless = done >= budget or (done >= budget / 3 and effective < wanted / 8)
        if (effective >= wanted and done >= draws) or hopeless:
            statistics = {
                "pareto_k": pareto_k(log_weights[np.isfinite(log_weights)]),
                "largest_weight": float(normalised(log_weights).max() * done),
                "importance_ess": effective,
                "proposals": float(done),
            }
            if hopeless or reliable(statistics, draws):
                return statistics
        sampler.adapt()
        missing = max((wanted - effective) * done / effective, draws - done, done // 4)
        count = int(min(missing, done if effective < 0.5 * done else np.inf, budget - done))


def reliable(statistics: dict[str, float], draws: int) -> bool:
    tame = statistics["pareto_k"] < MOST_PARETO_K or statistics["largest_weight"] < EVEN_WEIGHTS
    return tame and statistics["importance_ess"] >= draws / 4


def resampled(points: Array, log_weights: Array, draws: int, rng: np.random.Generator) -> Array:
    """Return equally weighted draws, (chain, draw, size), in the order of the points."""
    chosen = resample(normalised(log_weights), draws - draws % GROUPS, rng)
    return np.asarray(points[chosen].reshape(GROUPS, -1, points.shape[1]))
