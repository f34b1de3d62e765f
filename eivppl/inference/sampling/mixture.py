"""Draws for a mixture: the mixture first, and then the rest given it.

A mixture's parts trade off along thin, curved ridges that defeat importance sampling. Hamiltonian
chains follow them on the binned posterior, where a step costs microseconds. The rest is nearly
normal given the mixture, and importance weights against the true posterior correct both stages.
"""

from collections.abc import Iterator

import numpy as np

from eivppl.arguments import Progress
from eivppl.inference.mode import Mode
from eivppl.inference.sampling import weighing
from eivppl.inference.sampling.binned import BinnedPosterior
from eivppl.inference.sampling.bins import binnings
from eivppl.inference.sampling.surrogate import BinnedQuickPosterior
from eivppl.inference.sampling.weighing import TYPICAL_POINTS, Drawn
from eivppl.numerics.arrays import Array
from eivppl.numerics.hamiltonian import Hamiltonian
from eivppl.numerics.importance import ImportanceSampler

CHAINS, FEWEST_MOVES, THINNINGS = 64, 16, (1, 4)
# In standard errors. Bins that miss the mode by more also miss the posterior's shape.
WORST_BINS = 2.0


def mixture_routes(mode: Mode, draws: int, rng: np.random.Generator) -> Iterator["MixtureFirst"]:
    """Yield routes for a learned mixture, each slower and surer than the last."""
    posterior, likelihood, model = mode.posterior, mode.likelihood(), mode.model
    if not model.population.is_learned_mixture:
        return
    named = len(model.names)
    root = np.linalg.qr(mode.root[named:].T, mode="r").T
    for bins in binnings(posterior, likelihood, mode.coordinates):
        binned = BinnedPosterior(posterior, mode.point, mode.root, bins)
        if not binned.error < WORST_BINS:
            continue
        density = BinnedQuickPosterior(posterior, likelihood, mode.point, binned)
        start = mode.coordinates[named:, None] + 0.1 * root @ rng.standard_normal(
            (len(root), CHAINS)
        )
        chains = Hamiltonian(binned.with_gradient, start, root)
        chains.warm_up(rng)
        for thinning in THINNINGS:
            visited = chains.run(thinning * max(-(-draws // CHAINS), FEWEST_MOVES), rng)
            yield (route := MixtureFirst(density, visited[thinning - 1 :: thinning], draws, rng))
            if not route.weights_held:
                break


class MixtureFirst:
    """The route from mixtures of shape (moves, chains, size) to draws.

    Attributes
    ----------
    centres, densities : array
        Each mixture with the rest at its mean given that mixture, and its binned log density.
    typical : array
        A few of those points, with the rest drawn.
    weights_held : bool
        False once the weights have failed, which longer chains would not mend.
    """

    def __init__(
        self, density: BinnedQuickPosterior, mixtures: Array, draws: int, rng: np.random.Generator
    ) -> None:
        self.density, self.draws, self.named = density, draws, density.named
        self.centres, self.densities = density.centres(mixtures)
        self.typical = rng.choice(self.centres, TYPICAL_POINTS)
        self.typical[:, : self.named] += 1.1 * rng.standard_normal((TYPICAL_POINTS, self.named))
        self.weights_held = True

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
        self.weights_held = weighing.reliable(statistics, self.draws)
        if not self.weights_held:
            return None
        # Back in the chains' own order, so that the diagnostics see their autocorrelation.
        move, chain = np.divmod(np.arange(len(sampler.points)) % len(self.centres), CHAINS)
        order = np.lexsort((move, chain))
        points, log_weights = np.vstack(rounds)[order], sampler.log_weights[order]
        return weighing.resampled(points, log_weights, self.draws, rng), statistics
