"""Many Metropolis-Hastings chains that advance together, for when importance sampling fails."""

import numpy as np

from eivppl.numerics.arrays import Array
from eivppl.numerics.importance import LogDensity, StudentMixture


class Ensemble:
    """Chains that alternate two moves: a fresh proposal, and a step of differential evolution.

    The second adds a multiple of the difference between two `guides`. Unlike the first it can
    climb out of a tail that the proposal neglects. Between calls of `adapt` both are fixed, so
    every chain is an ordinary Markov chain, independent of the others.
    """

    def __init__(
        self, log_density: LogDensity, proposal: StudentMixture, guides: Array, chains: int
    ) -> None:
        self.log_density, self.proposal, self.guides = log_density, proposal, guides
        self.points = guides[:: len(guides) // chains][:chains]
        self.densities = log_density(self.points)

    def run(self, sweeps: int, rng: np.random.Generator) -> Array:
        """Make both moves `sweeps` times. Return the points after each, (chains, sweeps, size)."""
        chains, size = self.points.shape
        # Fresh proposals do not depend on the chains, so they can all be evaluated at once.
        fresh = self.proposal.draw(sweeps * chains, rng)
        densities = self.log_density(fresh)
        weights = (densities - self.proposal.log_density(fresh)).reshape(sweeps, chains)
        fresh, densities = fresh.reshape(sweeps, chains, size), densities.reshape(sweeps, chains)
        pairs = self.guides[rng.integers(len(self.guides), size=(2, sweeps, chains))]
        lengths = 1.7 / np.sqrt(size) * np.exp(rng.normal(-0.2, 0.6, (sweeps, chains, 1)))
        steps, visited = lengths * (pairs[0] - pairs[1]), np.empty((chains, sweeps, size))
        for sweep in range(sweeps):
            current = self.densities - self.proposal.log_density(self.points)
            self._move(fresh[sweep], densities[sweep], weights[sweep] - current, rng)
            trial = self.points + steps[sweep]
            density = self.log_density(trial)
            self._move(trial, density, density - self.densities, rng)
            visited[:, sweep] = self.points
        return visited

    def _move(
        self, points: Array, densities: Array, log_ratio: Array, rng: np.random.Generator
    ) -> None:
        accepted = log_ratio + rng.standard_exponential(len(points)) > 0
        self.points = np.where(accepted[:, None], points, self.points)
        self.densities = np.where(accepted, densities, self.densities)

    def adapt(self, visited: Array) -> None:
        self.guides = visited.reshape(-1, visited.shape[-1])
        count = len(self.proposal.shares) + 2
        self.proposal = self.proposal.refitted(self.guides, np.zeros(len(self.guides)), count)
