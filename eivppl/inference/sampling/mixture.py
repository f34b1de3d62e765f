"""Draws for a mixture: the mixture first, and then the rest given it.

A mixture's components trade off along thin, curved ridges that defeat importance sampling.
Hamiltonian chains follow them on the binned posterior, where a step costs microseconds. The rest
is nearly normal given the mixture, and importance weights correct both stages.
"""

from collections.abc import Iterator

import numpy as np

from eivppl.inference.diagnostics import is_of_population
from eivppl.inference.mode import Mode
from eivppl.inference.sampling import weighing
from eivppl.inference.sampling.binned import BinnedPosterior
from eivppl.inference.sampling.standardisation import Standardisation
from eivppl.inference.sampling.weighing import TYPICAL_POINTS, Sample
from eivppl.inference.sampling.work import Work
from eivppl.numerics.arrays import Array, Values
from eivppl.numerics.hamiltonian import WARM_UP, Hamiltonian
from eivppl.numerics.importance import ImportanceSampler, LogDensity
from eivppl.numerics.interpolant import polynomial_surrogate

CHAINS, FEWEST_MOVES, MOST_THINNING = 64, 16, 4
LEAST_ESS, LEAST_POPULATION_ESS = 400, 120


class MixtureFirst:
    """The sampler for a learned mixture. The mixture's part of a point is a step from the mode.

    Attributes
    ----------
    centres, densities : array
        The chains' mixtures, each with the rest at its mean, and their binned log densities.
    typical : array
        A few of those points, with the rest drawn.
    """

    def __init__(
        self, mode: Mode, binned: BinnedPosterior, draws: int, rng: np.random.Generator, work: Work
    ) -> None:
        self.binned, self.draws, layout = binned, draws, mode.model.layout
        self.named, self.own, root = layout.named, layout.population, np.eye(layout.size)
        root[self.named, self.named] = binned.root
        self.space, self.origin = Standardisation(mode, root), mode.coordinates[self.own, None]
        spread = np.linalg.qr(mode.root[self.own].T, mode="r").T
        start = self.origin + 0.1 * spread @ rng.standard_normal((len(spread), CHAINS))
        self.work, self.centre = work, self.space.centre[self.named]
        self.chains = Hamiltonian(binned.with_gradient, start, spread, self._count_move)
        work.expect(CHAINS * sum(WARM_UP) + draws)
        self.chains.warm_up(rng)
        self._run_chains(1, rng)
        self.typical = rng.choice(self.centres, TYPICAL_POINTS)
        offsets = 1.1 * rng.standard_normal((TYPICAL_POINTS, len(self.centre)))
        self.typical[:, self.named] += self.centre + offsets

    def _count_move(self, steps: int) -> None:
        self.work.advance(CHAINS, CHAINS * steps * self.binned.rows.cost)

    def _run_chains(self, thinning: int, rng: np.random.Generator) -> None:
        moves = thinning * max(-(-self.draws // CHAINS), FEWEST_MOVES)
        self.work.expect(CHAINS * moves + self.draws)
        visited = self.chains.run(moves, rng)
        mixtures = visited[thinning - 1 :: thinning].reshape(-1, len(self.origin)).T
        mixtures = self.space.model.population.ordered(mixtures)
        self.thinning, (self.densities, shifts) = thinning, self.binned.values(mixtures)
        self.centres = self._points(shifts.T, (mixtures - self.origin).T)

    def _points(self, named: Array, steps: Array | float) -> Array:
        points = np.empty((len(named), self.space.model.size))
        points[:, self.named], points[:, self.own] = named, steps
        return points

    def surrogate(self, density: LogDensity, rng: np.random.Generator) -> LogDensity | None:
        """Return the binned posterior, with a polynomial in place of its quadratic in the rest."""
        binned = self.binned

        def smooth(named: Array) -> tuple[Array, Values]:
            variables, known = self.space.smooth(self._points(named, 0.0))
            return variables[:, self.named], known

        at_mode = polynomial_surrogate(
            lambda named: density(self._points(named, 0.0)), smooth, self.centre, self.draws, rng
        )
        if at_mode is None:
            return None
        peak = binned.values(self.origin)[0]

        def surrogate(points: Array) -> Array:
            values, shifts = binned.values(self.origin + points[:, self.own].T)
            named = points[:, self.named]
            coupling = (shifts * smooth(named)[0].T).sum(axis=0) - binned.gain(shifts)
            return np.asarray(values - peak + coupling + at_mode(named))

        return surrogate

    def draw(
        self, density: LogDensity, cheap: bool, rng: np.random.Generator, work: Work
    ) -> Iterator[Sample]:
        """Yield nothing if the weights fail, or if even thinned chains have not mixed."""
        while sample := self._weighed(density, rng, work):
            if mixed := self._mixed(sample):
                yield sample
            if mixed or self.thinning == MOST_THINNING:
                return
            self._run_chains(MOST_THINNING, rng)

    def _weighed(self, density: LogDensity, rng: np.random.Generator, work: Work) -> Sample | None:
        """Pair each proposal for the rest with the next mixture in turn."""
        rounds: list[Array] = []

        def given_mixtures(offsets: Array) -> Array:
            turns = (sum(map(len, rounds)) + np.arange(len(offsets))) % len(self.centres)
            rounds.append(self.centres[turns] + self._points(offsets, 0.0))
            return np.asarray(density(rounds[-1]) - self.densities[turns])

        proposal = weighing.standard_proposal(self.space.model.rows, self.centre)
        sampler = ImportanceSampler(given_mixtures, proposal)
        statistics = weighing.weigh(sampler, self.draws, False, rng, work)
        if not weighing.reliable(statistics, self.draws):
            return None
        # Back in the chains' own order, so that the diagnostics see their autocorrelation.
        move, chain = np.divmod(np.arange(len(sampler.points)) % len(self.centres), CHAINS)
        order = np.lexsort((move, chain))
        points, log_weights = np.vstack(rounds)[order], sampler.log_weights[order]
        points = weighing.resampled(points, log_weights, self.draws, rng)
        return Sample(self.space, points, statistics)

    def _mixed(self, sample: Sample) -> bool:
        """Judge the chains by their effective size, in which one that is stuck counts once."""
        needed = min(LEAST_ESS, self.draws / 4)
        return all(
            row["ess"] >= (min(needed, LEAST_POPULATION_ESS) if is_of_population(name) else needed)
            for name, row in sample.diagnostics.items()
        )
