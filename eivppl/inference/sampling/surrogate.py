"""The log posterior as samplers need it: at very many points, and to a checked accuracy."""

import numpy as np
from scipy.linalg import block_diag

from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.inference.marginal.posterior import Point
from eivppl.inference.sampling.binned import BinnedPosterior
from eivppl.inference.sampling.fixed_rules import NearbyLikelihood
from eivppl.inference.sampling.standardisation import Chart
from eivppl.model.parameters.posterior import Posterior
from eivppl.numerics.arrays import Array
from eivppl.numerics.importance import LogDensity
from eivppl.numerics.interpolant import interpolated, points_needed

# Points from the bulk to try the rules at: fewer where the posterior is narrow and they are costly.
BULK_TRIALS, NARROW_TRIALS, NARROW_ROWS = 8, 3, 100
MOST_TAILS = 5
# With fewer rows than this for each coordinate, tails can be long and uneven.
MANY_ROWS = 20
# With fewer rows, θ and a mixture are too entangled for the binned posterior to stand in. With
# several inputs, the bins are too rough for it.
FEWEST_BINNED_ROWS = 500


class QuickPosterior(Chart):
    """The log posterior of a chart's points, (count, size). Call `tune` first."""

    def __init__(
        self, posterior: Posterior, likelihood: Likelihood, peak: Point, root: Array
    ) -> None:
        super().__init__(posterior, peak, root)
        self.likelihood = likelihood
        self.stand_in: LogDensity | None = None

    def trials(self, points: Array) -> Array:
        """Choose a few of these points, and some just past the extremes of θ and the noise levels.

        A rule that lost a tail would keep the draws out of it, and so pass any check at the draws.
        """
        values = points @ self.root[: min(len(self.model.names), MOST_TAILS)].T
        # The extremes show a tail that is missing, and the 2% points one that is cut short.
        edge, many = len(points) // 50, self.model.rows >= MANY_ROWS * self.model.size
        ranks = np.argsort(values, axis=0)[[0, -1] if many else [0, edge, -1 - edge, -1]]
        tails = 1.1 * points[np.unique(ranks)]
        bulk = points[: 10 * BULK_TRIALS]
        bulk, tails = (some[self.allowed(self.coordinates(some))] for some in (bulk, tails))
        count = NARROW_TRIALS if self.model.rows >= NARROW_ROWS * self.model.size else BULK_TRIALS
        return np.vstack([bulk[:count] if len(bulk) else 0 * points[:1], tails])

    def tune(self, trials: Array, tolerance: float) -> None:
        """Choose rules that are accurate at these points."""
        chosen = self.coordinates(trials).T
        self.nearby = NearbyLikelihood(
            self.posterior, self.likelihood, self.mode, chosen, tolerance
        )
        self.stand_in = None

    def interpolate(self, count: int, tolerance: float, rng: np.random.Generator) -> None:
        """Let a polynomial stand in for the bulk, if it is accurate and `count` points repay it."""
        if self.model.population.parts == 1 and _repays(self.model.size, count):
            self.stand_in = interpolated(self._by_rules, self.model.size, tolerance, rng)

    def error(self, trials: Array) -> float:
        """Return the size of the error at these points, against the adaptive rule."""
        # The mode shows up an error that all the others share.
        trials = np.vstack([np.zeros(self.model.size), trials])
        chosen, log_jacobian = self.charted(trials)
        rough = self(trials) - log_jacobian - self.posterior.log_prior(chosen.T)
        return self.nearby.error(chosen.T, rough)

    def __call__(self, points: Array) -> Array:
        if self.stand_in is None:
            return self._by_rules(points)
        if not (self.posterior.bounded or self.noise_shares):
            return self.stand_in(points)
        return np.where(self.allowed(self.coordinates(points)), self.stand_in(points), -np.inf)

    def _by_rules(self, points: Array) -> Array:
        coordinates, values = self.charted(points)
        inside = self.allowed(coordinates)
        values[~inside] = -np.inf
        if inside.any():
            chosen = np.ascontiguousarray(coordinates[inside].T)
            values[inside] += self.nearby.total(chosen) + self.posterior.log_prior(chosen)
        return np.where(np.isnan(values), -np.inf, values)


class BinnedQuickPosterior(QuickPosterior):
    """The same for a mixture. Its own part of a point is a step from the mode."""

    def __init__(
        self, posterior: Posterior, likelihood: Likelihood, peak: Point, binned: BinnedPosterior
    ) -> None:
        self.binned, self.named = binned, len(binned.root)
        root = block_diag(binned.root, np.eye(posterior.model.population.size))
        super().__init__(posterior, likelihood, peak, root)

    def centres(self, mixtures: Array) -> tuple[Array, Array]:
        """For mixtures (..., size), return the likeliest points and their binned log densities."""
        ordered = self.model.population.ordered(mixtures.reshape(-1, mixtures.shape[-1]).T)
        values, shifts = self.binned.values(ordered)
        return np.hstack([shifts.T, ordered.T - self.mode[self.named :]]), values

    def interpolate(self, count: int, tolerance: float, rng: np.random.Generator) -> None:
        """Stand in with the binned posterior, and a polynomial for what θ adds to its quadratic."""
        named, size = self.named, self.model.size
        accurate = self.model.rows >= FEWEST_BINNED_ROWS and len(self.model.inputs) == 1
        if not (accurate and _repays(named, count)):
            return
        at_mode = interpolated(
            lambda points: self._by_rules(np.pad(points, [(0, 0), (0, size - named)])),
            named,
            tolerance,
            rng,
        )
        if at_mode is None:
            return

        peak = self.binned.values(self.mode[named:, None])[0]

        def stand_in(points: Array) -> Array:
            mixtures = (self.mode + points)[:, named:].T
            values, shifts = self.binned.values(mixtures)
            coupling = (shifts * points[:, :named].T).sum(axis=0) - self.binned.gain(shifts)
            return np.asarray(values - peak + coupling + at_mode(points[:, :named]))

        self.stand_in = stand_in


def _repays(size: int, count: int) -> bool:
    return 3 * points_needed(size) < min(count, 6000)
