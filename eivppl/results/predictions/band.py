"""Estimates with their uncertainty, worked out in blocks of points."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from eivppl.errors import InputError
from eivppl.model.laws import Law
from eivppl.numerics.arrays import Array

COLUMNS = ("estimate", "stderr", "lower", "upper")
MOST_COVARIANCES = 5000
VALUES_PER_BLOCK = 100_000


@dataclass(frozen=True)
class Band:
    """Arrays of shape (outputs, points).

    Attributes
    ----------
    shared : array
        A square root, (outputs, any, points), of the part of the covariance that the fit causes.
    own : array or None
        The correlations, (outputs, outputs, points), of the rest, which no two points share.
    """

    estimate: Array
    stderr: Array
    lower: Array
    upper: Array
    shared: Array
    own: Array | None = None

    @classmethod
    def of_draws(cls, draws: Array, level: float, median: bool = True) -> "Band":
        """Summarise draws of shape (outputs, points, draws)."""
        mean, shared = moments(draws)
        stderr = np.sqrt(np.einsum("okp,okp->op", shared, shared))
        lower, middle, upper = quantiles(draws, [(1 - level) / 2, 0.5, (1 + level) / 2]) + 0 * mean
        return cls(middle if median else mean, stderr, lower, upper, shared)

    @classmethod
    def of_root(cls, estimate: Array, shared: Array, reach: float) -> "Band":
        """Return the band that reaches this many standard errors to either side."""
        stderr = np.sqrt(np.einsum("okp,okp->op", shared, shared)) + 0 * estimate
        return cls(estimate, stderr, estimate - reach * stderr, estimate + reach * stderr, shared)

    def of_mean(self, law: Law) -> "Band":
        """Turn logits into probabilities, and the logarithms of mean counts into mean counts."""
        estimate, lower, upper = map(law.mean, (self.estimate, self.lower, self.upper))
        slope = law.mean_slope(self.estimate)
        shared = self.shared * slope[:, None]
        return Band(estimate, self.stderr * slope, lower, upper, shared, self.own)

    def map(self, function: Callable[[Array], Array]) -> "Band":
        """Apply a function of the last axis to every part, so as to choose or move points."""
        return Band(*(v if v is None else function(v) for v in vars(self).values()))  # type: ignore[arg-type]

    def covariance(self) -> Array:
        """Return the covariance, of shape (points, outputs, points, outputs)."""
        outputs, points = self.estimate.shape
        root = self.shared.transpose(2, 0, 1).reshape(points * outputs, -1)
        covariance = (root @ root.T).reshape(points, outputs, points, outputs)
        rest = np.sqrt(np.maximum(self.stderr**2 - (self.shared**2).sum(axis=1), 0))
        own = np.eye(outputs)[..., None] if self.own is None else self.own
        each = np.arange(points)
        covariance[each, :, each] += (own * rest * rest[:, None]).transpose(2, 0, 1)
        return np.asarray(covariance)


def moments(draws: Array) -> tuple[Array, Array]:
    """Return the mean of draws (outputs, points, draws), and a root of their covariance."""
    mean = draws.mean(axis=-1)
    return mean, (draws - mean[..., None]).swapaxes(1, 2) / np.sqrt(draws.shape[-1] - 1)


def quantiles(draws: Array, shares: Sequence[float]) -> Array:
    """Return quantiles along the last axis. Sorting is several times quicker than `np.quantile`."""
    ordered, count = np.sort(draws, axis=-1), draws.shape[-1]
    places = np.clip(np.array(shares) * count - 0.5, 0, count - 1)
    below = np.minimum(places.astype(int), count - 2)
    first, second = ordered[..., below], ordered[..., below + 1]
    return np.asarray(np.moveaxis(first + (second - first) * (places - below), -1, 0))


def correlations(covariance: Array) -> Array:
    """Scale matrices of shape (outputs, outputs, points) to a unit diagonal."""
    sds = np.sqrt(np.einsum("oop->op", covariance))
    scaled = np.nan_to_num(covariance / sds / sds[:, None], posinf=0.0, neginf=0.0)
    return np.where(np.eye(len(sds), dtype=bool)[..., None], 1.0, scaled)


def check_covariance(wanted: bool, values: int) -> None:
    if wanted and values > MOST_COVARIANCES:
        raise InputError(
            f"covariance=True is limited to {MOST_COVARIANCES:,} predictions, and these are "
            f"{values:,}. Ask for the points whose covariance you need."
        )


def in_blocks(compute: Callable[[slice], Band], points: int, cost: int, covariance: bool) -> Band:
    """Join the bands of runs of points, each of which takes `cost` values in memory."""
    size, bands = max(VALUES_PER_BLOCK // cost, 1), []
    for start in range(0, points, size):
        band = compute(slice(start, start + size))
        check_covariance(covariance, points * len(band.estimate))
        bands.append(
            band if covariance else replace(band, shared=band.shared[:, :0].copy(), own=None)
        )
    parts = zip(*(vars(band).values() for band in bands), strict=True)
    return Band(*(None if part[0] is None else np.concatenate(part, axis=-1) for part in parts))  # type: ignore[arg-type]
