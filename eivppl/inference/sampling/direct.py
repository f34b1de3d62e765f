"""Draws of all the coordinates together: by importance sampling or, if that fails, by MCMC."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from eivppl.inference.diagnostics import worst
from eivppl.inference.mode import Mode
from eivppl.inference.sampling import weighing
from eivppl.inference.sampling.standardisation import Standardisation
from eivppl.inference.sampling.weighing import TYPICAL_POINTS, Sample
from eivppl.inference.sampling.work import Work
from eivppl.numerics.arrays import Array
from eivppl.numerics.ensemble import Ensemble
from eivppl.numerics.importance import ImportanceSampler, LogDensity, resample, tempered
from eivppl.numerics.interpolant import polynomial_surrogate

MOST_R_HAT = 1.01
CHAINS, WARM_UP = 40, (30, 30, 60)
# The moves adapt each time that the run is doubled, until it is thinned by the first of these.
ADAPTED_THINNING, MOST_THINNING = 8, 64


class Direct:
    """The sampler that suits any posterior. `typical` holds points of its normal approximation."""

    def __init__(self, mode: Mode, draws: int, rng: np.random.Generator) -> None:
        self.model, self.draws, self.space = mode.model, draws, Standardisation(mode, mode.root)
        self.typical = self.space.centre + 1.1 * rng.standard_normal(
            (TYPICAL_POINTS, self.model.size)
        )

    def surrogate(self, density: LogDensity, rng: np.random.Generator) -> LogDensity | None:
        return polynomial_surrogate(density, self.space.smooth, self.space.centre, self.draws, rng)

    def draw(
        self, density: LogDensity, cheap: bool, rng: np.random.Generator, work: Work
    ) -> Iterator[Sample]:
        """Yield draws from a density, after those of any warm-up.

        If the density is `cheap`, their effective size is made larger.
        """
        draws, size = self.draws, self.model.size
        proposal = weighing.standard_proposal(self.model.rows, self.space.centre)
        sampler = ImportanceSampler(density, proposal)
        statistics = weighing.weigh(sampler, draws, cheap, rng, work)
        if weighing.reliable(statistics, draws):
            order = rng.permutation(len(sampler.points))
            points, log_weights = sampler.points[order], sampler.log_weights[order]
            points = weighing.resampled(points, log_weights, draws, rng)
            yield Sample(self.space, points, statistics)
            return
        guides = _spread(sampler, 10 * CHAINS, 25 * CHAINS, rng)
        # Failed weights may have crowded into one spot, where all the chains would agree.
        apart = 0.5 * rng.standard_normal((len(guides) // 4, size))
        guides = rng.permutation(np.vstack([guides, apart[np.isfinite(density(apart))]]))
        ensemble = Ensemble(density, sampler.proposal, guides, CHAINS, work.expect)
        for sweeps in WARM_UP:
            ensemble.adapt(visited := ensemble.run(sweeps, rng)[:, sweeps // 3 :], rng)
        yield Sample(self.space, visited, {})
        sample = self._by_mcmc(ensemble, rng)
        sample.statistics.update(statistics)
        yield sample

    def _by_mcmc(self, ensemble: Ensemble, rng: np.random.Generator) -> Sample:
        """Double the run until R-hat is small."""
        length = max(self.draws // CHAINS, min(self.draws // 4, 100))
        visited, thinning = ensemble.run(length, rng), 1
        while True:
            points = visited[:, thinning - 1 :: thinning]
            sample = Sample(self.space, points, {"thinning": float(thinning)})
            r_hat = sample.statistics["r_hat"] = worst(sample.diagnostics, "r_hat")[1]
            # Short chains leave R-hat above 1 by chance alone.
            if r_hat < MOST_R_HAT + 1 / length or thinning >= MOST_THINNING:
                kept = points[: self.draws // length]
                return sample if len(kept) == CHAINS else replace(sample, points=kept)
            if thinning < ADAPTED_THINNING:
                ensemble.adapt(visited, rng)
                visited = visited[:, :0]
            thinning *= 2
            more = ensemble.run(thinning * length - visited.shape[1], rng)
            visited = np.concatenate([visited, more], axis=1)


def _spread(sampler: ImportanceSampler, least: int, count: int, rng: np.random.Generator) -> Array:
    """Resample `count` points, with the weights flattened until `least` of them count."""
    return np.asarray(sampler.points[resample(tempered(sampler.log_weights, least), count, rng)])
