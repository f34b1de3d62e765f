"""Variables in which a posterior is as near to standard normal as is easily arranged."""

from collections.abc import Callable

import numpy as np

from eivppl.inference.mode import Mode
from eivppl.inference.sampling.small_sd import SmallSd
from eivppl.numerics.arrays import Array, Values
from eivppl.numerics.importance import LogDensity

# Trial points from the bulk: fewer where the posterior is narrow and they are costly.
BULK_TRIALS, NARROW_TRIALS, NARROW_ROWS = 8, 3, 100
MOST_TAILS = 5
# With fewer rows than this for each coordinate, tails can be long and uneven.
MANY_ROWS = 20


class Standardisation:
    """Points u, (count, size), whose coordinates are about mode + root × u.

    That straight map is bent to follow a curved valley in θ, and to give each estimated sd of an
    output its lopsided posterior. The mode stays at u = 0.

    Attributes
    ----------
    centre : array
        The point that the posterior is about standard normal around.
    """

    def __init__(self, mode: Mode, root: Array) -> None:
        self.mode, self.model, self.root = mode, mode.model, root
        names = [n for c in self.model.outputs.channels for n in (c.level, c.scatter) if n]
        errors = np.linalg.norm(root, axis=1)
        self.sds = [SmallSd(mode, name, errors[self.model.layout.index[name]]) for name in names]
        # For each sd, the shortest step in u that moves it by 1 and leaves the other sds alone.
        self._leans = np.linalg.pinv(root[[sd.index for sd in self.sds]]).T
        self.centre = np.array([sd.median * sd.error for sd in self.sds]) @ self._leans

    def _bent(self, points: Array) -> tuple[Array, list[Array], Array]:
        """Return the variables of `smooth`, the steps in the log sds, and their log Jacobian."""
        variables, steps, log_jacobian = points.T, [], np.zeros(len(points))
        for sd, lean in zip(self.sds, self._leans, strict=True):
            straight = points @ self.root[sd.index]
            step, log_slope = sd.from_scores(straight / sd.error)
            # The other coordinates follow the total variance, not the log sd.
            variables = variables + lean[:, None] * (sd.smooth(step) - straight)
            steps.append(step)
            log_jacobian += log_slope - np.log(sd.error)
        return variables.T, steps, log_jacobian

    def smooth(self, points: Array) -> tuple[Array, Values]:
        """Return variables that the likelihood is smooth in, and what of the density is not."""
        variables, steps, known = self._bent(points)
        for sd, step in zip(self.sds, steps, strict=True):
            known += sd.log_prior(step)
        return variables, known

    def transform(self, points: Array) -> tuple[Array, Array]:
        """Return the coordinates of points, and the log Jacobian of that map."""
        variables, log_sds, log_jacobian = self._bent(points)
        origin, steps = self.mode.coordinates, variables @ self.root.T
        for sd, step in zip(self.sds, log_sds, strict=True):
            steps[:, sd.index] = step
        if self.model.meaningful:
            steps, determinants = self.mode.posterior.valley.project(origin, steps)
            log_jacobian += np.log(np.fmax(np.abs(determinants), 0.0))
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
