"""Draws of all the coordinates together: by importance sampling or, if that fails, by MCMC."""

import numpy as np

from eivppl.arguments import Progress
from eivppl.inference.diagnostics import diagnose, watched, worst
from eivppl.inference.mode import Mode
from eivppl.inference.sampling import weighing
from eivppl.inference.sampling.surrogate import QuickPosterior
from eivppl.inference.sampling.weighing import TYPICAL_POINTS, Drawn
from eivppl.numerics.arrays import Array
from eivppl.numerics.ensemble import Ensemble
from eivppl.numerics.importance import ImportanceSampler, StudentMixture, resample, tempered

# In log-likelihood: what the pilot's rules aim at, and what shows that they led it astray.
PILOT_ERROR, MISLED_PILOT = 0.3, 3.0
MOST_R_HAT = 1.01
CHAINS, MOST_THINNING = 40, 64
# Of the curve. The chains are not lengthened once they have cost this many.
MOST_EVALUATIONS = 1_000_000_000


class Direct:
    """The route that suits any posterior.

    Attributes
    ----------
    typical : array
        Points that are typical of it, as far as is known before drawing.
    """

    def __init__(self, mode: Mode, draws: int, rng: np.random.Generator) -> None:
        model, self.draws = mode.model, draws
        self.density = QuickPosterior(mode.posterior, mode.likelihood(), mode.point, mode.root)
        self.proposal = weighing.standard_proposal(model.rows, model.size)
        self.typical = 1.1 * rng.standard_normal((TYPICAL_POINTS, model.size))
        if model.population.is_learned_mixture:
            self._learn_shape(rng)

    def _learn_shape(self, rng: np.random.Generator) -> None:
        """A mixture's posterior is far from normal, so learn its shape first, on rough rules."""
        density, size = self.density, self.density.model.size
        density.tune(density.trials(0.8 * self.typical), PILOT_ERROR)
        pilot = ImportanceSampler(density, StudentMixture.standard(size, 7.0))
        for count in (30, 30, 60, 120, 240):
            pilot.add(count * size, rng)
            pilot.adapt()
            if pilot.effective_size > max(0.3 * len(pilot.points), 20 * size):
                break
        typical = rng.permutation(_spread(pilot, TYPICAL_POINTS, TYPICAL_POINTS, rng))
        if density.error(density.trials(typical)) < MISLED_PILOT:
            self.proposal, self.typical = pilot.proposal, typical

    def draw(self, rng: np.random.Generator, progress: Progress) -> Drawn:
        density, draws = self.density, self.draws
        sampler = ImportanceSampler(density, self.proposal)
        statistics = weighing.weigh(sampler, draws, bool(density.stand_in), rng, progress)
        if weighing.reliable(statistics, draws):
            order = rng.permutation(len(sampler.points))
            points, log_weights = sampler.points[order], sampler.log_weights[order]
            return weighing.resampled(points, log_weights, draws, rng), statistics
        guides = _spread(sampler, 10 * CHAINS, 25 * CHAINS, rng)
        # Failed weights may have crowded into one spot, where all the chains would agree.
        apart = 0.5 * rng.standard_normal((len(guides) // 4, density.model.size))
        guides = rng.permutation(np.vstack([guides, apart[np.isfinite(density(apart))]]))
        ensemble = Ensemble(density, sampler.proposal, guides, CHAINS)
        points, more = self._by_mcmc(ensemble, rng, progress)
        return points, statistics | more

    def _by_mcmc(self, ensemble: Ensemble, rng: np.random.Generator, progress: Progress) -> Drawn:
        """Warm up, then double the run until R-hat is small."""
        length = max(self.draws // CHAINS, min(self.draws // 4, 100))
        tally = self.density.model.curve.tally
        budget = tally.count + MOST_EVALUATIONS
        for _ in range(2):
            ensemble.adapt(ensemble.run(100, rng)[:, 30:])
        visited, thinning = ensemble.run(2 * length, rng), 2
        while True:
            points = visited[:, thinning - 1 :: thinning]
            series = watched(self.density.model, self.density.coordinates(points))
            r_hat = worst(diagnose(series), "r_hat")[1]
            progress(thinning, MOST_THINNING)
            # Short chains leave R-hat above 1 by chance alone.
            settled = r_hat < MOST_R_HAT + 1 / length
            if settled or thinning >= MOST_THINNING or tally.count > budget:
                return points[: self.draws // length], {"thinning": float(thinning), "r_hat": r_hat}
            visited = np.concatenate([visited, ensemble.run(visited.shape[1], rng)], axis=1)
            thinning *= 2


def _spread(sampler: ImportanceSampler, least: int, count: int, rng: np.random.Generator) -> Array:
    """Resample `count` points, with the weights flattened until `least` of them count."""
    return np.asarray(sampler.points[resample(tempered(sampler.log_weights, least), count, rng)])
