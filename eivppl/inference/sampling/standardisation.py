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


class Standardisation:
    """Points u, (count, size), whose coordinates are mode + root × u, bent along any valley."""

    def __init__(self, mode: Mode, root: Array) -> None:
        self.mode, self.model, self.root = mode, mode.model, root

    def transform(self, points: Array) -> tuple[Array, Array]:
        """Return the coordinates of points, and the log Jacobian of that map."""
        origin, steps = self.mode.coordinates, points @ self.root.T
        determinants = np.ones(len(points))
        if self.model.meaningful:
            steps, determinants = self.mode.posterior.valley.project(origin, steps)
        return origin + steps, np.log(np.fmax(determinants, 0.0))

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
        if not self.mode.posterior.bounded:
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
