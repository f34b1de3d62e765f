"""The fitted curve at true inputs, with the uncertainty that the fit leaves in it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from eivppl.curves.base import Curve
from eivppl.model.jumps import jump_movers
from eivppl.model.noise.channel import Levels
from eivppl.numerics.arrays import Array
from eivppl.numerics.conditions import engine_conditions
from eivppl.results.estimate import Estimate
from eivppl.results.predictions.band import Band, in_blocks, moments
from eivppl.results.predictions.points import read_points
from eivppl.results.uncertainty import Draws, Wald, check_level

# Draws times points. Beyond it the draws are thinned, though never below the fewest.
BUDGET = 50_000_000


@dataclass(frozen=True)
class FittedCurve:
    """The curve as it is written: for a binary or count response, on the link's scale.

    Attributes
    ----------
    sample : array
        As much of the uncertainty's `sample` as the budget allows.
    """

    uncertainty: Wald
    curve: Curve
    sample: Array

    @classmethod
    def of(cls, fit: Estimate, points: int, fewest: int = 1000) -> "FittedCurve":
        uncertainty = fit.uncertainty
        count = min(max(BUDGET // points, fewest), uncertainty.enough, uncertainty.sample.shape[1])
        return cls(uncertainty, fit.problem.curve, uncertainty.spaced(count))

    def lenient(self) -> "FittedCurve":
        """Return the curve that is NaN, and not an error, where a user's function raises."""
        return replace(self, curve=self.curve.lenient())

    @property
    def cost(self) -> int:
        return len(self.curve.outputs) * sum(self.sample.shape)

    @property
    def levels(self) -> Levels:
        """The estimated noise levels, at which predictions hold them."""
        return self.uncertainty.model.layout.natural(self.uncertainty.coordinates)

    def _theta(self, coordinates: Array) -> Any:
        model = self.uncertainty.model
        return model.curve.whole(coordinates[model.layout.theta])

    def value(self, x: Sequence[Array]) -> Array:
        """Return the curve at the estimate's own θ, (outputs, ...)."""
        return self.curve.value(x, self._theta(self.uncertainty.coordinates))

    def _each(self, x: Sequence[Array]) -> Array:
        return self.curve.value([column[..., None] for column in x], self._theta(self.sample))

    def centre(self, x: Sequence[Array]) -> Array:
        """Return the mean curve over the sample."""
        return np.asarray(self._each(x).mean(axis=-1))

    def slope(self, x: Sequence[Array], index: int) -> tuple[Array, Array]:
        """Return `centre`, and its derivative in one input."""
        columns, theta = [column[..., None] for column in x], self._theta(self.sample)
        f, slopes = self.curve.slopes(columns, theta, (index,))
        return f.mean(axis=-1), slopes[:, 0].mean(axis=-1)

    def spread(self, x: Sequence[Array]) -> tuple[Array, Array]:
        """Return `centre`, and a root of its covariance of shape (outputs, any, points)."""
        uncertainty, model = self.uncertainty, self.uncertainty.model
        if isinstance(uncertainty, Draws):
            return moments(self._each(x))
        f, jacobian = self.curve.jacobian(x, self._theta(uncertainty.coordinates))
        # The root, unlike the covariance, keeps its digits when θ is correlated to the last one.
        shared = uncertainty.root[model.layout.theta].T @ jacobian[:, model.curve.free]
        return self.centre(x) if self.sample.shape[1] > 1 else f, shared

    def band(self, x: Sequence[Array], level: float) -> Band:
        uncertainty = self.uncertainty
        if isinstance(uncertainty, Draws):
            return Band.of_draws(self._each(x), level, median=bool(uncertainty.model.meaningful))
        band = Band.of_root(*self.spread(x), uncertainty.reach(level))
        return self._across_jumps(band, x, level) if self.curve.may_jump else band

    def _across_jumps(self, band: Band, x: Sequence[Array], level: float) -> Band:
        """Stretch the band over both sides of a jump, wherever that may lie."""
        uncertainty, model = self.uncertainty, self.uncertainty.model
        theta = uncertainty.coordinates[model.layout.theta]
        f, jacobian = self.curve.jacobian(x, model.curve.whole(theta))
        lower, upper = band.lower, band.upper
        for i in jump_movers(model.curve, theta):
            reach = uncertainty.reach(level) * np.linalg.norm(uncertainty.root[i])
            for step in (-reach, reach):
                moved = model.curve.whole(theta + step * (np.arange(len(theta)) == i))
                leap = self.curve.value(x, moved) - f - step * jacobian[:, model.curve.free[i]]
                lower, upper = np.fmin(lower, band.lower + leap), np.fmax(upper, band.upper + leap)
        return replace(band, lower=lower, upper=upper)


@engine_conditions()
def predict(fit: Estimate, x: Any, level: float, covariance: bool) -> xr.Dataset:
    level, points = check_level(level), read_points(fit, x, fit.problem.curve.inputs)
    fitted = FittedCurve.of(fit, points.rows)

    def compute(rows: slice) -> Band:
        return fitted.band([column[rows] for column in points.columns.values()], level)

    band = in_blocks(compute, points.rows, fitted.cost, covariance).of_mean(fit.problem.response)
    return points.label(band, "the curve at true inputs", level, covariance)
