"""Variables in which a posterior is as near to standard normal as is easily arranged."""

from collections.abc import Callable

import numpy as np

from eivppl.inference.mode import Mode
from eivppl.numerics.arrays import Array
from eivppl.numerics.importance import LogDensity

# Trial points from the bulk: fewer where the posterior is narrow and they are costly.
BULK_TRIALS, NARROW_TRIALS, NARROW_ROWS = 8, 3, 100
MOST_TAILS = 5
# With fewer rows than this for each coordinate, tails can be long and uneven.
MANY_ROWS = 20
# Shares of the residuals' variance, and of an sd's own variance at the mode.
SMALL_SHARE, LEVEL_BELOW = 0.5, 0.25


class Standardisation:
    """Points u, (count, size), whose coordinates are about mode + root × u.

    That straight map is bent to follow a curved valley in θ, and for an sd that is a small part of
    the noise that the data show.
    """

    def __init__(self, mode: Mode, root: Array) -> None:
        self.mode, self.model, self.root = mode, mode.model, root
        self.noise_shares = _noise_shares(mode)

    def transform(self, points: Array) -> tuple[Array, Array]:
        """Return the coordinates of points, and the log Jacobian of that map."""
        origin, steps = self.mode.coordinates, points @ self.root.T
        determinants = np.ones(len(points))
        if self.model.meaningful:
            steps, determinants = self.mode.posterior.valley.project(origin, steps)
        log_jacobian = np.log(np.fmax(determinants, 0.0))
        for index, share in self.noise_shares.items():
            steps[:, index], log_slope = _through_total_variance(steps[:, index], share)
            log_jacobian += log_slope
        return origin + steps, log_jacobian

    def coordinates(self, points: Array) -> Array:
        return self.transform(points.reshape(-1, self.model.size))[0].reshape(points.shape)

    def allowed(self, coordinates: Array) -> Array:
        """Keep to the bounds, and to one numbering of a mixture's components."""
        lower, upper = self.mode.posterior.box
        inside = ((coordinates >= lower) & (coordinates <= upper)).all(axis=1)
        if (population := self.model.population).is_learned_mixture:
            mixtures = coordinates[:, self.model.layout.population]
            intercepts = mixtures[:, [part[0].start for part in population.regressions]]
            inside &= (np.diff(intercepts, axis=1) > 0).all(axis=1)
        return np.asarray(inside)

    def log_density(self, log_likelihood: Callable[[Array], Array]) -> LogDensity:
        """Return the points' log posterior, given a function of coordinates (size, count)."""

        def density(points: Array) -> Array:
            coordinates, values = self.transform(points)
            inside = self.allowed(coordinates)
            if inside.any():
                chosen = np.ascontiguousarray(coordinates[inside].T)
                values[inside] += log_likelihood(chosen) + self.mode.posterior.log_prior(chosen)
            return np.where(inside & np.isfinite(values), values, -np.inf)

        return density

    def within_bounds(self, density: LogDensity) -> LogDensity:
        """Cut a density that knows nothing of the bounds short at them."""
        if not (self.mode.posterior.bounded or self.noise_shares):
            return density
        return lambda u: np.where(self.allowed(self.coordinates(u)), density(u), -np.inf)

    def trial_points(self, points: Array) -> Array:
        """Choose a few of these points, and some just past the extremes of θ and the noise levels.

        A rule that lost a tail would keep the draws out of it, and so pass any check at the draws.
        """
        values = points @ self.root[self.model.layout.named][:MOST_TAILS].T
        # The extremes show a tail that is missing, and the 2% points one that is cut short.
        edge, rows = len(points) // 50, self.model.rows / self.model.size
        ranks = [0, -1] if rows >= MANY_ROWS else [0, edge, -1 - edge, -1]
        tails = 1.1 * points[np.unique(np.argsort(values, axis=0)[ranks])]
        bulk = points[: 10 * BULK_TRIALS]
        bulk, tails = (some[self.allowed(self.coordinates(some))] for some in (bulk, tails))
        return np.vstack([bulk[: NARROW_TRIALS if rows >= NARROW_ROWS else BULK_TRIALS], tails])


def _noise_shares(mode: Mode) -> dict[int, float]:
    """Return, by coordinate, the outputs' sds that make a small share of the residuals' variance.

    A row tells 2 × share² about the log of such an sd.
    """
    model, information = mode.model, mode.point.derivatives.information
    names = [n for c in model.outputs.channels for n in (c.level, c.scatter) if n]
    shares = np.sqrt(np.abs(information.diagonal()) / (2 * model.rows))
    indices = [model.layout.index[name] for name in names]
    return {i: shares[i] for i in indices if 0 < shares[i] < SMALL_SHARE}


def _through_total_variance(steps: Array, share: float) -> tuple[Array, Array]:
    """Bend steps in a log sd, so that what moves evenly is the log of the total variance.

    Near zero the sd itself moves evenly, since there its density is level, and beyond zero the
    result is NaN. Returned are the bent steps, and the log of their slope.
    """
    ratio = 1 + np.expm1(2 * share * steps) / share
    root = np.sqrt(np.maximum(ratio, LEVEL_BELOW))
    sd = (root + ratio / root) / 2
    return np.log(sd), 2 * share * steps - np.log(root * sd)
