"""Estimates with their uncertainty, worked out in blocks and labelled at the end."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from eivppl.errors import InputError
from eivppl.numerics.arrays import Array, Values

COLUMNS = ("estimate", "stderr", "lower", "upper")
RESERVED = (*COLUMNS, "covariance", "point", "point_", "output", "output_", "solution", "solutions")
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
        count, mean = draws.shape[-1], draws.mean(axis=-1)
        centred = (draws - mean[..., None]) / np.sqrt(count - 1)
        stderr = np.sqrt(np.einsum("opd,opd->op", centred, centred))
        lower, middle, upper = quantiles(draws, [(1 - level) / 2, 0.5, (1 + level) / 2]) + 0 * mean
        return cls(middle if median else mean, stderr, lower, upper, centred.swapaxes(1, 2))

    @classmethod
    def of_root(cls, estimate: Array, shared: Array, reach: float) -> "Band":
        """Return the band that reaches this many standard errors to either side."""
        stderr = np.sqrt(np.einsum("okp,okp->op", shared, shared)) + 0 * estimate
        return cls(estimate, stderr, estimate - reach * stderr, estimate + reach * stderr, shared)

    def through(self, function: Callable[[Array], Array], slope: Values) -> "Band":
        """Map the band through a rising function that has this slope at the estimate."""
        estimate, lower, upper = map(function, (self.estimate, self.lower, self.upper))
        return Band(
            estimate, self.stderr * slope, lower, upper, self.shared * slope[:, None], self.own
        )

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


def free_name(name: str) -> str:
    """Return a column's name, changed if a prediction has a variable of that name."""
    return f"given_{name}" if name in RESERVED or name.startswith("candidate") else name


def labelled(
    band: Band,
    outputs: Sequence[str],
    given: Mapping[str, Array],
    covariance: bool,
    **attrs: object,
) -> xr.Dataset:
    """Return the Dataset, with no `output` dimension if there is only one output."""
    dataset = xr.Dataset(
        {name: (("point", "output"), getattr(band, name).T) for name in COLUMNS},
        coords={free_name(name): ("point", values) for name, values in given.items()},
        attrs=attrs,
    )
    if covariance:
        dataset["covariance"] = (("point", "output", "point_", "output_"), band.covariance())
    if len(outputs) == 1:
        return dataset.isel(output=0, output_=0, missing_dims="ignore")
    names = {dimension: list(outputs) for dimension in ("output", "output_")}
    return dataset.assign_coords({key: names[key] for key in names if key in dataset.dims})
