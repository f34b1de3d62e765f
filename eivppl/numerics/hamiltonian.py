"""Many chains of Hamiltonian Monte Carlo that advance as one batch."""

from collections.abc import Callable
from math import ceil

import numpy as np

from eivppl.numerics.arrays import Array

# Takes points (size, chains) to their log densities and gradients.
type Gradient = Callable[[Array], tuple[Array, Array]]

ACCEPTANCE = 0.8
# A trajectory's length in sds, and the most leapfrog steps that it may take.
TRAJECTORY, MOST_STEPS = 2.0, 24
WARM_UP = (6, 6, 8, 10)


class Hamiltonian:
    """Chains that share a metric and a step, each jittering the step by itself.

    `root` is a first guess at a square root of the covariance. After `warm_up` nothing adapts, so
    every chain is an ordinary Markov chain, independent of the others. `moved` is told the
    steps of each move.
    """

    def __init__(
        self, gradient: Gradient, points: Array, root: Array, moved: Callable[[int], None]
    ) -> None:
        self.moved = moved
        self.gradient, self.points, self.root, self.step = gradient, points, root, 0.4
        self.densities, self.slopes = gradient(points)

    def warm_up(self, rng: np.random.Generator) -> None:
        for length in WARM_UP:
            points, slopes = [], []
            for _ in range(length):
                self.step *= np.exp(1.5 * (self._move(rng) - ACCEPTANCE))
                points.append(np.linalg.solve(self.root, self.points))
                slopes.append(self.root.T @ self.slopes)
            # Each chain is taken about its own mean, since they may be in different modes.
            spread = np.cov(np.concatenate(points - np.mean(points, axis=0), axis=1))
            pull = np.cov(np.hstack(slopes))
            self.root = self.root @ _between(spread, pull)

    def run(self, moves: int, rng: np.random.Generator) -> Array:
        """Return the points after each move, of shape (moves, chains, size)."""
        visited = np.empty((moves, *self.points.shape))
        for points in visited:
            self._move(rng)
            points[:] = self.points
        return visited.swapaxes(1, 2)

    @np.errstate(all="ignore")  # A trajectory that diverges is simply rejected.
    def _move(self, rng: np.random.Generator) -> float:
        """Follow one trajectory in each chain, and return the share that was accepted."""
        step = self.step * np.exp(rng.uniform(-0.8, 0.3, len(self.densities)))
        momenta = rng.standard_normal(self.points.shape)
        before = self.densities - 0.5 * (momenta * momenta).sum(axis=0)
        points, half = self.points, 0.5 * step
        momenta += half * (self.root.T @ self.slopes)
        steps = min(max(ceil(TRAJECTORY / self.step), 2), MOST_STEPS)
        for left in range(steps, 0, -1):
            points = points + self.root @ (step * momenta)
            densities, slopes = self.gradient(points)
            momenta += (step if left > 1 else half) * (self.root.T @ slopes)
        self.moved(steps)
        after = densities - 0.5 * (momenta * momenta).sum(axis=0)
        accepted = after - before + rng.standard_exponential(len(step)) > 0
        self.points = np.where(accepted, points, self.points)
        self.densities = np.where(accepted, densities, self.densities)
        self.slopes = np.where(accepted, slopes, self.slopes)
        return float(accepted.mean())


def _between(spread: Array, pull: Array) -> Array:
    """Return a root of the geometric mean of the points' covariance and the gradients' inverse one.

    For a Gaussian the two are the same. Along a curved ridge one is too wide, and one too narrow.
    """
    ridge = 1e-3 * np.eye(len(spread))
    outer = np.linalg.cholesky(spread + ridge)
    values, axes = np.linalg.eigh(outer.T @ (pull + ridge) @ outer)
    return np.asarray(outer @ axes / values**0.25)
