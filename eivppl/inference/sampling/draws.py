"""The one rule by which posterior draws are made.

There are two ordered lists: samplers, and ever more exact evaluations of the posterior. A sampler
that fails its own diagnostics gives way to the next sampler. An evaluation that disagrees with the
exact posterior at some of the draws gives way to the next evaluation. The first draws that pass
both tests are kept.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from eivppl.inference.mode import Mode
from eivppl.inference.sampling.binned import BinnedPosterior
from eivppl.inference.sampling.bins import binnings
from eivppl.inference.sampling.direct import Direct
from eivppl.inference.sampling.fixed_rules import FixedRules, Trials
from eivppl.inference.sampling.mixture import MixtureFirst
from eivppl.inference.sampling.standardisation import Standardisation
from eivppl.inference.sampling.weighing import Sample
from eivppl.inference.sampling.work import Work
from eivppl.numerics.arrays import Array
from eivppl.numerics.importance import LogDensity

# The sd allowed to the error in the log posterior. It bounds the error of a mean, in sds.
WORST_ERROR = 0.05
# The error that each evaluation's rules aim at. At 0 every row's integral is adaptive.
TOLERANCES = (0.01, 0.0025, 0.0)
# With several inputs the cost rises so steeply with the accuracy that this is tried before them.
ROUGH_TOLERANCE = 0.03
# In standard errors. Bins that miss the mode by more also miss the posterior's shape.
WORST_BINS = 2.0

type Sampler = Direct | MixtureFirst


def sample_posterior(mode: Mode, draws: int, rng: np.random.Generator, work: Work) -> Sample:
    """Return the first draws that pass, or else those of the last sampler and evaluation.

    Raises `TooMuchWork` if they take more evaluations than `work` allows.
    """
    mode = _in_order(mode)
    samples = (_checked(sampler, rng, work) for sampler in _samplers(mode, draws, rng, work))
    return next(filter(None, samples))


def _in_order(mode: Mode) -> Mode:
    """Number a mixture's components as the draws' are. They may have crossed during the search."""
    coordinates, own = mode.coordinates.copy(), mode.model.layout.population
    coordinates[own] = mode.model.population.ordered(coordinates[own])
    if np.allclose(coordinates, mode.coordinates):
        return mode
    return replace(mode, point=mode.marginal().at(coordinates, fine=True, curved=True))


def _samplers(mode: Mode, draws: int, rng: np.random.Generator, work: Work) -> Iterator[Sampler]:
    """Yield samplers, each slower and surer than the one before. The last never gives way."""
    if mode.model.population.is_learned_mixture:
        for summarise in binnings(mode):
            if (binned := BinnedPosterior(mode, summarise)).error < WORST_BINS:
                yield MixtureFirst(mode, binned, draws, rng, work)
    yield Direct(mode, draws, rng)


def _checked(sampler: Sampler, rng: np.random.Generator, work: Work) -> Sample | None:
    """Draw on each evaluation in turn until one passes. Return None if the sampler gives way."""
    space = sampler.space
    points = np.vstack([np.zeros(space.model.size), space.trial_points(sampler.typical)])
    tolerances = (ROUGH_TOLERANCE,) * (len(space.model.inputs) > 1) + TOLERANCES
    for tolerance in tolerances:
        trials = _trials(space, points, work)
        density = space.log_density(FixedRules(trials, tolerance).total)
        surrogate = sampler.surrogate(density, rng) if tolerance == tolerances[0] else None
        if surrogate and _error(space, surrogate, points, trials) < WORST_ERROR:
            density, cheap = space.within_bounds(surrogate), True
        else:
            cheap = False
        sample = None
        # A long run is checked early too, so that it is not spent on a wrong evaluation.
        for sample in sampler.draw(work.counted(density), cheap, rng, work):
            drawn = rng.permutation(sample.points.reshape(-1, space.model.size))
            # The mode shows up an error that all the draws share.
            checks = np.vstack([points[0], space.trial_points(drawn)])
            error = _error(space, density, checks, _trials(space, checks, work))
            sample.statistics["log_likelihood_error"] = error
            if tolerance and not error < WORST_ERROR:
                points = np.vstack([points, checks[1:]])
                break
        else:
            break
    return sample


def _trials(space: Standardisation, points: Array, work: Work) -> Trials:
    return Trials(space.mode.posterior, space.mode.likelihood(), space.coordinates(points).T, work)


def _error(space: Standardisation, density: LogDensity, points: Array, trials: Trials) -> float:
    return trials.error(density(points) - space.transform(points)[1])
