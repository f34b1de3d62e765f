"""Many Metropolis-Hastings chains that advance together, for when importance sampling fails."""

from collections.abc import Callable

import numpy as np

from eivppl.numerics.arrays import Array, Mask
from eivppl.numerics.importance import LogDensity, StudentMixture

# Fresh proposals are evaluated in bulk. So where they are accepted more often than this over the
# dimension, which is a random walk's efficiency, each sweep has so many of them.
WORTHWHILE, MOST_TRIES = 0.3, 4
SWEEPS_PER_BATCH, FITTED_POINTS = 50, 3000


class Ensemble:
    """Chains that alternate two moves: fresh proposals, and a step of differential evolution.

    The second adds a multiple of the difference between two `guides`. Unlike the first it can
    climb out of a tail that the proposal neglects. Between calls of `adapt` both are fixed, so
    every chain is an ordinary Markov chain, independent of the others. Before each run, `expect`
    is told how many points it will evaluate.
    """

    def __init__(
        self,
        log_density: LogDensity,
        proposal: StudentMixture,
        guides: Array,
        chains: int,
        expect: Callable[[int], None],
    ) -> None:
        self.log_density, self.proposal, self.guides = log_density, proposal, guides
        self.points = guides[:: len(guides) // chains][:chains]
        self.densities, self.expect = log_density(self.points), expect
        self.tries, self.acceptance = 1, 0.0

    def run(self, sweeps: int, rng: np.random.Generator) -> Array:
        """Make both moves `sweeps` times. Return the points after each, (chains, sweeps, size)."""
        self.expect(sweeps * len(self.points) * (self.tries + 1))
        starts = range(0, sweeps, SWEEPS_PER_BATCH)
        return np.hstack([self._batch(min(SWEEPS_PER_BATCH, sweeps - i), rng) for i in starts])

    def _batch(self, sweeps: int, rng: np.random.Generator) -> Array:
        chains, size = self.points.shape
        # Fresh proposals do not depend on the chains, so they can all be evaluated at once.
        fresh = self.proposal.draw(sweeps * self.tries * chains, rng)
        densities = self.log_density(fresh)
        weights = densities - self.proposal.log_density(fresh)
        bars = weights + rng.standard_exponential(len(fresh))
        pairs = self.guides[rng.integers(len(self.guides), size=(2, sweeps, chains))]
        lengths = 1.7 / np.sqrt(size) * np.exp(rng.normal(-0.2, 0.6, (sweeps, chains, 1)))
        steps, visited = lengths * (pairs[0] - pairs[1]), np.empty((chains, sweeps, size))
        taken = np.zeros(len(fresh), dtype=bool)
        for sweep, turns in enumerate(np.arange(len(fresh)).reshape(sweeps, -1, chains)):
            current = self.densities - self.proposal.log_density(self.points)
            for turn in turns:
                taken[turn] = accepted = bars[turn] > current
                current = np.where(accepted, weights[turn], current)
                self._move(fresh[turn], densities[turn], accepted)
            trial = self.points + steps[sweep]
            density = self.log_density(trial)
            self._move(trial, density, density + rng.standard_exponential(chains) > self.densities)
            visited[:, sweep] = self.points
        self.acceptance = float(taken.mean())
        return visited

    def _move(self, points: Array, densities: Array, accepted: Mask) -> None:
        self.points = np.where(accepted[:, None], points, self.points)
        self.densities = np.where(accepted, densities, self.densities)

    def adapt(self, visited: Array, rng: np.random.Generator) -> None:
        self.guides = visited.reshape(-1, size := visited.shape[-1])
        some = rng.permutation(self.guides)[:FITTED_POINTS]
        count = len(self.proposal.shares) + 2
        self.proposal = self.proposal.refitted(some, np.zeros(len(some)), count)
        self.tries = MOST_TRIES if self.acceptance > WORTHWHILE / size else 1
