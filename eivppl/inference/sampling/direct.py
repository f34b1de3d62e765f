"""Draws of all the coordinates together: by importance sampling or, if that fails, by MCMC."""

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
CHAINS, MOST_THINNING = 40, 64
# Of the curve. The chains are not lengthened once they have cost this many.
MOST_EVALUATIONS = 1_000_000_000


class Direct:
    """The sampler that suits any posterior. `typical` holds points of its normal approximation."""

    def __init__(self, mode: Mode, draws: int, rng: np.random.Generator) -> None:
        self.model, self.draws, self.space = mode.model, draws, Standardisation(mode, mode.root)
        self.typical = self.space.centre + 1.1 * rng.standard_normal((TYPICAL_POINTS, self.model.size))

    def surrogate(self, density: LogDensity, rng: np.random.Generator) -> LogDensity | None:
        return polynomial_surrogate(density, self.space.smooth, self.space.centre, self.draws, rng)

    def draw(
        self, density: LogDensity, cheap: bool, rng: np.random.Generator, work: Work
    ) -> Sample:
        """Return draws from a density. If it is `cheap`, their effective size is made larger."""
        draws, size = self.draws, self.model.size
        sampler = ImportanceSampler(density, weighing.standard_proposal(self.model.rows, self.space.centre))
        statistics = weighing.weigh(sampler, draws, cheap, rng, work)
        if weighing.reliable(statistics, draws):
            order = rng.permutation(len(sampler.points))
            points, log_weights = sampler.points[order], sampler.log_weights[order]
            points = weighing.resampled(points, log_weights, draws, rng)
            return Sample(self.space, points, statistics)
        guides = _spread(sampler, 10 * CHAINS, 25 * CHAINS, rng)
        # Failed weights may have crowded into one spot, where all the chains would agree.
        apart = 0.5 * rng.standard_normal((len(guides) // 4, size))
        guides = rng.permutation(np.vstack([guides, apart[np.isfinite(density(apart))]]))
        ensemble = Ensemble(density, sampler.proposal, guides, CHAINS)
        points, more = self._by_mcmc(ensemble, rng, work)
        return Sample(self.space, points, statistics | more)

    def _by_mcmc(
        self, ensemble: Ensemble, rng: np.random.Generator, work: Work
    ) -> tuple[Array, dict[str, float]]:
        """Warm up, then double the run until R-hat is small."""
        length = max(self.draws // CHAINS, min(self.draws // 4, 100))
        tally = self.model.curve.tally
        budget = tally.count + MOST_EVALUATIONS
        for _ in range(2):
            ensemble.adapt(ensemble.run(100, rng)[:, 30:])
        visited, thinning = ensemble.run(2 * length, rng), 2
        while True:
            points = visited[:, thinning - 1 :: thinning]
            r_hat = worst(Sample(self.space, points, {}).diagnostics, "r_hat")[1]
            # Short chains leave R-hat above 1 by chance alone.
            settled = r_hat < MOST_R_HAT + 1 / length
            if settled or thinning >= MOST_THINNING or tally.count > budget:
                return points[: self.draws // length], {"thinning": float(thinning), "r_hat": r_hat}
            visited = np.concatenate([visited, ensemble.run(visited.shape[1], rng)], axis=1)
            thinning *= 2


def _spread(sampler: ImportanceSampler, least: int, count: int, rng: np.random.Generator) -> Array:
    """Resample `count` points, with the weights flattened until `least` of them count."""
    return np.asarray(sampler.points[resample(tempered(sampler.log_weights, least), count, rng)])
