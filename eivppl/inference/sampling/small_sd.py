"""Variables for an estimated sd, which may be only a small part of the noise that the data show.

The likelihood is smooth in the log of the total variance, and levels off as the sd goes to zero.
So the posterior of the log sd has a wall on one side and a long tail on the other.
"""

import numpy as np
from scipy.special import ndtri

from eivppl.inference.mode import Mode
from eivppl.numerics.arrays import Array, Values

# The table's knots, in sds of a standard normal from the mode. Beyond them it goes on straight.
KNOT_STEP = 0.125
KNOTS = np.arange(-36, 37) * KNOT_STEP
# Where the rough posterior is summed, in standard errors of the log sd.
GRID = np.sinh(np.linspace(-4.5, 4.5, 601))


class SmallSd:
    """The posterior that an sd would have if all rows had equal noise, matched at the mode.

    Attributes
    ----------
    index : int
        The sd's coordinate, whose standard error is `error`.
    share : float
        Its share of the residuals' variance, at the mode.
    median : float
        The normal score of its median. That of the mode is 0.
    """

    def __init__(self, mode: Mode, name: str, error: float) -> None:
        self.index, self.error = mode.model.layout.index[name], error
        self._prior, self._origin = mode.posterior.priors.get(name), mode.coordinates[self.index]
        slopes, curvatures = mode.posterior.named_prior_derivatives(mode.coordinates)
        # The likelihood's slope in the log sd cancels the prior's. For n rows its curvature is
        # then 2 n share² + (2 − 4 share) × the prior's slope.
        slope, rows = slopes[self.index], mode.model.rows
        curvature = error**-2 - curvatures[self.index]
        excess = max(slope**2 + rows * (curvature / 2 - slope), 0.0)
        self.share = float(np.clip((slope + np.sqrt(excess)) / rows, 1 / rows, 1.0))
        rows = max(rows, curvature / 2 + slope)
        squares = max(rows - slope / self.share, 0.0)

        steps = GRID * min(error, 1.0)
        total = 2 * self.share * self.smooth(steps)
        density = self.log_prior(steps) - (rows * total + squares * np.exp(-total)) / 2
        density = np.exp(density - np.nanmax(density))
        masses = np.nan_to_num(density[1:] + density[:-1]) * np.diff(steps)
        scores = ndtri(masses.cumsum()[:-1] / masses.sum())
        self.median = -float(scores[len(scores) // 2].clip(-2, 2))
        known = np.abs(scores) < 7
        table = np.interp(KNOTS - self.median, scores[known], steps[1:-1][known])
        # The map must pass through the mode, and reach every sd even if this posterior does not.
        self._rises = np.maximum(np.diff(table), 0.1 * KNOT_STEP * min(error, 1.0))
        table = np.append(0.0, self._rises.cumsum())
        self._table = table - table[len(table) // 2]

    def from_scores(self, scores: Array) -> tuple[Array, Array]:
        """Return the steps in the log sd that have these normal scores, and their log slope."""
        places = (scores - KNOTS[0]) / KNOT_STEP
        below = places.clip(0, len(KNOTS) - 2).astype(np.intp)
        rises = self._rises.take(below)
        return self._table.take(below) + (places - below) * rises, np.log(rises / KNOT_STEP)

    def smooth(self, steps: Array) -> Array:
        """Return the log of the total variance, scaled to equal small `steps` in the log sd."""
        return np.asarray(np.log1p(self.share * np.expm1(2 * steps)) / (2 * self.share))

    def log_prior(self, steps: Array) -> Values:
        if self._prior is None:
            return 0.0
        return self._prior.log_density(np.exp(self._origin + steps)) + steps
