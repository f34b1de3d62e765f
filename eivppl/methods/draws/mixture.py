"""Draws for a mixture over one input: the mixture first, and then the rest given it.

A mixture's parts trade off along thin, curved ridges that defeat importance sampling. Hamiltonian
chains follow them on the binned posterior, where a step costs microseconds. The rest is nearly
normal given the mixture, and importance weights against the true posterior correct both stages.
"""

import numpy as np

from eivppl.marginal.binned import BinnedPosterior
from eivppl.marginal.quick import BinnedQuickPosterior
from eivppl.methods.base import Progress
from eivppl.methods.draws import weighing
from eivppl.methods.draws.weighing import FAILING_R_HAT, TYPICAL_POINTS, Drawn
from eivppl.numerics.arrays import Array
from eivppl.numerics.hamiltonian import Hamiltonian
from eivppl.numerics.importance import ImportanceSampler
from eivppl.resolve import Resolved
from eivppl.results.diagnostics import largest_r_hat

CHAINS, FEWEST_MOVES, MOST_THINNING = 64, 60, 16


class MixtureFirst:
    """The quick route for such a mixture.

    Attributes
    ----------
    centres : array
        Of shape (moves × chains, size), a move at a time: each mixture that the chains drew, with
        the rest at its mean given that mixture.
    densities : array
        The binned log density of each.
    points, typical : array
        The same with the rest drawn, and a few of those at random.
    """

    def __init__(
        self,
        density: BinnedQuickPosterior,
        centres: tuple[Array, Array],
        draws: int,
        rng: np.random.Generator,
    ) -> None:
        self.density, self.draws, self.named = density, draws, density.named
        self.centres, self.densities = centres
        self.points = self.centres.copy()
        self.points[:, : self.named] += rng.standard_normal((len(self.points), self.named))
        self.typical = rng.permutation(self.points)[:TYPICAL_POINTS]

    @property
    def mixed(self) -> bool:
        density = self.density
        draws = (density.mode + self.points @ density.root.T).reshape(-1, CHAINS, len(density.mode))
        return largest_r_hat(density.model, draws.swapaxes(0, 1)) < FAILING_R_HAT

    @classmethod
    def of(cls, resolved: Resolved, draws: int, rng: np.random.Generator) -> "MixtureFirst | None":
        """Run the chains. Return None if the population is of another kind, or they do not mix."""
        likelihood, model = resolved.likelihood(), resolved.model
        binned = BinnedPosterior.at_mode(resolved.posterior, likelihood, resolved.point)
        if binned is None:
            return None
        density = BinnedQuickPosterior(resolved.posterior, likelihood, resolved.mode, binned)
        named = len(model.names)
        root = np.linalg.qr(resolved.root[named:].T, mode="r").T
        start = resolved.mode[named:, None] + 0.1 * root @ rng.standard_normal((len(root), CHAINS))
        chains = Hamiltonian(binned.with_gradient, start, root)
        chains.warm_up(rng)
        visited, thinning = chains.run(max(-(-draws // CHAINS), FEWEST_MOVES), rng), 1
        while True:
            route = cls(density, density.centres(visited[thinning - 1 :: thinning]), draws, rng)
            if route.mixed:
                return route
            if thinning >= MOST_THINNING:
                return None
            visited = np.concatenate([visited, chains.run(len(visited), rng)])
            thinning *= 2

    def draw(self, rng: np.random.Generator, progress: Progress) -> Drawn | None:
        """Pair each proposal with the next mixture in turn. Return None if the weights fail."""
        rounds: list[Array] = []

        def given_mixtures(offsets: Array) -> Array:
            turns = (sum(map(len, rounds)) + np.arange(len(offsets))) % len(self.centres)
            rounds.append(self.centres[turns])
            rounds[-1][:, : self.named] += offsets
            return np.asarray(self.density(rounds[-1]) - self.densities[turns])

        proposal = weighing.standard_proposal(self.density.model.rows, self.named)
        sampler = ImportanceSampler(given_mixtures, proposal)
        statistics = weighing.weigh(sampler, self.draws, False, rng, progress)
        if not weighing.reliable(statistics, self.draws):
            return None
        # Back in the chains' own order, so that the diagnostics see their autocorrelation.
        move, chain = np.divmod(np.arange(len(sampler.points)) % len(self.centres), CHAINS)
        order = np.lexsort((move, chain))
        points, log_weights = np.vstack(rounds)[order], sampler.log_weights[order]
        return weighing.resampled(points, log_weights, self.draws, rng), statistics
