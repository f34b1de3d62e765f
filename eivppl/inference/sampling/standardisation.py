"""Variables in which a posterior is as near to standard normal as is easily arranged."""

import numpy as np

from eivppl.inference.marginal.posterior import Point
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array

# Shares of the residuals' variance, and of an sd's own variance at the mode.
SMALL_SHARE, LEVEL_BELOW = 0.5, 0.25


class Chart:
    """Points u, (count, size), whose coordinates are about mode + root × u.

    That straight map is bent to follow a curved valley in θ, and for an sd that is a small part of
    the noise that the data show.
    """

    def __init__(self, posterior: Posterior, peak: Point, root: Array) -> None:
        self.posterior, self.model = posterior, posterior.model
        self.mode, self.root = peak.coordinates, root
        self.noise_shares = _noise_shares(self.model, peak)
        self.bent = bool(self.model.meaningful) and posterior.valley.curved

    def coordinates(self, points: Array) -> Array:
        return self.charted(points.reshape(-1, self.model.size))[0].reshape(points.shape)

    def charted(self, points: Array) -> tuple[Array, Array]:
        """Return the coordinates of points, and the log Jacobian of that map."""
        steps, log_jacobian = points @ self.root.T, np.zeros(len(points))
        if self.bent:
            steps, determinants = self.posterior.valley.project(self.mode, steps)
            log_jacobian += np.log(np.fmax(determinants, 0.0))
        for index, share in self.noise_shares.items():
            steps[:, index], log_slope = _through_total_variance(steps[:, index], share)
            log_jacobian += log_slope
        return self.mode + steps, log_jacobian

    def allowed(self, coordinates: Array) -> Array:
        """Keep to the bounds, and to one numbering of a mixture's parts."""
        lower, upper = self.posterior.box
        inside = ((coordinates >= lower) & (coordinates <= upper)).all(axis=1)
        population, named = self.model.population, len(self.model.names)
        if population.size:
            firsts = named + population.part_size * np.arange(population.parts)
            inside &= (np.diff(coordinates[:, firsts], axis=1) > 0).all(axis=1)
        return np.asarray(inside)


def _noise_shares(model: Model, peak: Point) -> dict[int, float]:
    """Return, by coordinate, the outputs' sds that make a small share of the residuals' variance.

    A row tells 2 × share² about the log of such an sd.
    """
    names = [n for c in model.outputs.channels for n in (c.level, c.scatter) if n]
    shares = np.sqrt(np.abs(peak.derivatives.information.diagonal()) / (2 * model.rows))
    return {i: shares[i] for i in map(model.names.index, names) if 0 < shares[i] < SMALL_SHARE}


def _through_total_variance(steps: Array, share: float) -> tuple[Array, Array]:
    """Bend steps in a log sd, so that what moves evenly is the log of the total variance.

    Near zero the sd itself moves evenly, since there its density is level, and beyond zero the
    result is NaN. Returned are the bent steps, and the log of their slope.
    """
    ratio = 1 + np.expm1(2 * share * steps) / share
    root = np.sqrt(np.maximum(ratio, LEVEL_BELOW))
    sd = (root + ratio / root) / 2
    return np.log(sd), 2 * share * steps - np.log(root * sd)
