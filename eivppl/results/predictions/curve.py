"""The fitted curve at true inputs, with the uncertainty that the fit leaves in it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from eivppl.curves.base import Curve
from eivppl.numerics.arrays import Array
from eivppl.numerics.conditions import engine_conditions
from eivppl.results.estimate import Estimate
from eivppl.results.predictions.band import Band, in_blocks
from eivppl.results.predictions.points import read_points
from eivppl.results.uncertainty import check_level, multiplier

MOST_DRAWS, FEWEST_DRAWS, MOST_ITERATES = 8000, 1000, 200
# Draws times points. Beyond it the draws are thinned, though never below the fewest.
BUDGET = 50_000_000


def spaced(draws: Array, count: int) -> Array:
    """Return `count` evenly spaced draws, (size, count), from (chain, draw, size)."""
    flat = draws.reshape(-1, draws.shape[-1])
    return np.ascontiguousarray(flat[np.arange(count) * len(flat) // count].T)


@dataclass(frozen=True)
class FittedCurve:
    """The curve as it is written: for a binary or count response, on the link's scale.

    Attributes
    ----------
    draws : array or None
        Of shape (size, draws): the posterior's, or SEM's iterates if θ is not identified.
    """

    fit: Estimate
    curve: Curve
    draws: Array | None

    @classmethod
    def of(cls, fit: Estimate, points: int, fewest: int = FEWEST_DRAWS) -> "FittedCurve":
        curve = fit.problem.curve
        if fit.draws is None or (fit.model.meaningful and not fit.is_posterior):
            return cls(fit, curve, None)
        kept = fit.draws[:, fit.warmup :]
        most = min(max(BUDGET // points, fewest), MOST_DRAWS if fit.is_posterior else MOST_ITERATES)
        return cls(fit, curve, spaced(kept, min(most, kept[..., 0].size)))

    def lenient(self) -> "FittedCurve":
        """Return the curve that is NaN, and not an error, where a user's function raises."""
        return replace(self, curve=self.curve.lenient())

    @property
    def cost(self) -> int:
        draws = 0 if self.draws is None else self.draws.shape[1]
        return len(self.curve.outputs) * (draws + self.fit.model.size)

    def theta(self, coordinates: Array) -> Any:
        return self.fit.model.curve.whole(coordinates[: len(self.fit.parameters)])

    def value(self, x: Sequence[Array]) -> Array:
        """Return the curve at the estimate's own θ, (outputs, ...)."""
        return self.curve.value(x, self.theta(self.fit.coordinates))

    def by_draw(self, x: Sequence[Array]) -> Array:
        assert self.draws is not None
        return self.curve.value([column[..., None] for column in x], self.theta(self.draws))

    def centre(self, x: Sequence[Array]) -> Array:
        """Return the mean curve over the draws, if there are any."""
        return self.value(x) if self.draws is None else self.by_draw(x).mean(axis=-1)

    def spread(self, x: Sequence[Array]) -> tuple[Array, Array]:
        """Return `centre`, and a root of its covariance of shape (outputs, any, points)."""
        fit = self.fit
        if fit.is_posterior and self.draws is not None:
            draws = self.by_draw(x)
            mean = draws.mean(axis=-1)
            return mean, (draws - mean[..., None]).swapaxes(1, 2) / np.sqrt(draws.shape[-1] - 1)
        f, jacobian = self.curve.jacobian(x, self.theta(fit.coordinates))
        # The root, unlike the covariance, keeps its digits when θ is correlated to the last one.
        shared = fit.root[: len(fit.parameters)].T @ jacobian[:, fit.model.curve.free]
        return f if self.draws is None else self.centre(x), shared

    def band(self, x: Sequence[Array], level: float) -> Band:
        if self.fit.is_posterior and self.draws is not None:
            return Band.of_draws(self.by_draw(x), level, median=bool(self.fit.model.meaningful))
        return Band.of_root(*self.spread(x), multiplier(level, self.fit.freedom))


def on_response_scale(fit: Estimate, band: Band) -> Band:
    """Turn logits into probabilities, and the logarithms of mean counts into mean counts."""
    law = fit.problem.response
    return band.through(law.mean, law.mean_slope(band.estimate)) if law.discrete else band


@engine_conditions()
def predict(fit: Estimate, x: Any, level: float, covariance: bool) -> xr.Dataset:
    level, points = check_level(level), read_points(fit, x, fit.problem.curve.inputs)
    fitted = FittedCurve.of(fit, points.rows)

    def compute(rows: slice) -> Band:
        return fitted.band([column[rows] for column in points.columns.values()], level)

    band = on_response_scale(fit, in_blocks(compute, points.rows, fitted.cost, covariance))
    return points.label(band, "the curve at true inputs", level, covariance)
