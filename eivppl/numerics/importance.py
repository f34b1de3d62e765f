"""Adaptive importance sampling for a density that is roughly standard normal."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from eivppl.numerics.arrays import Array, Indices, log_sum_exp

type LogDensity = Callable[[Array], Array]

# Effective points needed for each dimension, to fit a covariance or add a component.
POINTS_PER_DIMENSION = 12
MOST_COMPONENTS = 6


@dataclass(frozen=True)
class StudentMixture:
    """Multivariate t laws: `means` are (count, size), and `roots` (count, size, size)."""

    shares: Array
    means: Array
    roots: Array
    nu: float

    @classmethod
    def standard(cls, centre: Array, nu: float) -> "StudentMixture":
        return cls(np.ones(1), centre[None], np.eye(len(centre))[None], nu)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return points of shape (count, size)."""
        standard = rng.standard_normal((self.means.shape[1], count))
        standard *= np.sqrt(self.nu / rng.chisquare(self.nu, count))
        each = self.roots @ standard + self.means[..., None]
        chosen = self.shares.cumsum()[:-1].searchsorted(rng.random(count))
        return np.asarray(each[chosen, :, np.arange(count)])

    @cached_property
    def _whitening(self) -> tuple[Array, Array, Array]:
        """The inverse roots, the means after them, and the log density at each mean."""
        size, nu, inverses = self.means.shape[1], self.nu, np.linalg.inv(self.roots)
        constant = gammaln((nu + size) / 2) - gammaln(nu / 2) - size / 2 * np.log(nu * np.pi)
        heights = np.log(self.shares) - np.log(self.roots.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return inverses, inverses @ self.means[..., None], (constant + heights)[:, None]

    def component_densities(self, points: Array) -> Array:
        (inverses, means, heights), nu = self._whitening, self.nu
        standard = inverses @ points.T
        standard -= means
        squares = np.einsum("ksn,ksn->kn", standard, standard)
        return np.asarray(heights - (nu + points.shape[1]) / 2 * np.log(1 + squares / nu))

    def log_density(self, points: Array) -> Array:
        return np.asarray(log_sum_exp(list(self.component_densities(points))))

    def refitted(self, points: Array, log_weights: Array, components: int) -> "StudentMixture":
        """Fit to weighted points by EM, splitting the largest until there are `components`."""
        size = points.shape[1]
        weights = tempered(log_weights, 2 * POINTS_PER_DIMENSION * size)
        useful = weights > 1e-2 / len(weights)
        points, weights, count = points[useful], weights[useful], effective_size(weights)
        mixture = self
        while len(mixture.shares) < min(components, count / (POINTS_PER_DIMENSION * size)):
            mixture = mixture._split()
        for _ in range(1 if len(mixture.shares) == 1 else 5):
            densities = mixture.component_densities(points)
            own = np.exp(densities - log_sum_exp(list(densities))) * weights + 1e-300
            shares = own.sum(axis=1)
            own /= shares[:, None]
            means = own @ points
            centred = points.T - means[..., None]
            covariances = (centred * own[:, None]) @ centred.mT
            # A component that rests on few points leans on the shape it had.
            trust = (1 / (1 + (size + 2) * (own**2).sum(axis=1)))[:, None, None]
            scales = (
                trust * covariances * (1 - 1 / self.nu)
                + (1 - trust) * mixture.roots @ mixture.roots.mT
            )
            shares = shares + 0.02 * shares.sum()
            mixture = StudentMixture(
                shares / shares.sum(), means, np.linalg.cholesky(scales), self.nu
            )
        return mixture

    def _split(self) -> "StudentMixture":
        k = int(self.shares.argmax())
        turn, lengths, _ = np.linalg.svd(self.roots[k])
        offset = 0.7 * lengths[0] * turn[:, 0]
        shares, means = (
            np.append(self.shares, self.shares[k] / 2),
            np.vstack([self.means, self.means[k] + offset]),
        )
        shares[k], means[k] = shares[-1], means[k] - offset
        return StudentMixture(shares, means, np.vstack([self.roots, self.roots[[k]]]), self.nu)


def normalised(log_weights: Array) -> Array:
    weights = np.exp(log_weights - log_weights.max())
    return np.asarray(weights / weights.sum())


def effective_size(weights: Array) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def pareto_k(log_weights: Array) -> float:
    """Return the shape of the weights' tail, as in Pareto-smoothed importance sampling.

    It is Zhang and Stephens' estimate, drawn a little toward 0.5.
    """
    count = int(min(3 * np.sqrt(len(log_weights)), len(log_weights) / 5))
    if count < 5:
        return np.inf
    largest = np.exp(np.sort(log_weights)[-count - 1 :] - log_weights.max())
    tail, grid = largest[1:] - largest[0], 30 + int(np.sqrt(count))
    quartile = tail[int(count / 4 + 0.5) - 1]
    rates = 1 / tail[-1] + (1 - np.sqrt(grid / np.arange(0.5, grid))) / (3 * quartile)
    shapes = np.log1p(-rates[:, None] * tail).mean(axis=1)
    rate = rates @ normalised(count * (np.log(-rates / shapes) - shapes - 1))
    return float((np.log1p(-rate * tail).sum() + 5) / (count + 10))


def tempered(log_weights: Array, least: float) -> Array:
    """Return weights, flattened as far as it takes for `least` points to count."""
    for power in 0.75 ** np.arange(16):
        weights = normalised(power * log_weights)
        if effective_size(weights) >= min(least, 0.3 * len(weights)):
            break
    return weights


def resample(weights: Array, count: int, rng: np.random.Generator) -> Indices:
    """Resample systematically, which keeps the points' order and their copies side by side.

    Diagnostics made for chains then see the copies as autocorrelation, and so give an honest ESS.
    """
    marks = (np.arange(count) + rng.random()) / count
    cumulative = weights.cumsum()
    return np.searchsorted(cumulative / cumulative[-1], marks)


class ImportanceSampler:
    """Rounds of draws, each weighted as if it came from the mixture of all rounds' proposals."""

    def __init__(self, log_density: LogDensity, proposal: StudentMixture) -> None:
        self.log_density, self.proposal = log_density, proposal
        self.rounds: list[tuple[StudentMixture, int]] = []
        self.points = np.empty((0, proposal.means.shape[1]))
        self.densities, self._proposed = np.empty(0), np.empty(0)

    def add(self, count: int, rng: np.random.Generator) -> None:
        points = self.proposal.draw(count, rng)
        earlier = np.logaddexp(
            self._proposed, self.proposal.log_density(self.points) + np.log(count)
        )
        self.rounds.append((self.proposal, count))
        new = log_sum_exp([law.log_density(points) + np.log(size) for law, size in self.rounds])
        self.points, self._proposed = (
            np.vstack([self.points, points]),
            np.concatenate([earlier, new]),
        )
        self.densities = np.concatenate([self.densities, self.log_density(points)])

    @property
    def log_weights(self) -> Array:
        return np.asarray(self.densities - self._proposed)

    @property
    def effective_size(self) -> float:
        return effective_size(normalised(self.log_weights))

    def adapt(self) -> None:
        """Move the proposal toward the weighted points, with more components if it fits badly."""
        poor = self.effective_size < 0.5 * len(self.points)
        components = min(len(self.proposal.shares) + 2 * poor, MOST_COMPONENTS)
        self.proposal = self.proposal.refitted(self.points, self.log_weights, components)
