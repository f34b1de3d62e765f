"""Choosing the size of the mixture and whether there is intrinsic scatter."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from eivppl.inference.choice.priors import with_parts
from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.inference.optimiser import Point, Quadratic, maximise
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.population.start import most_parts, population_start
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array

# Enough to tell one choice from another, in log posterior.
CHOICE_TOLERANCE = 0.05
# In log-likelihood, and in standard errors.
NEAR_MISS, NOTABLE_MOVE = 2.0, 0.1
# For each parameter of the mixture.
AMPLE_ROWS = 25
SCATTER_LEVEL = 0.05
# In standard errors, of the 1.64 that the test asks for.
HOPELESS_SCORE = 0.4
# A log scatter known this well is over three standard errors from none: no test is needed.
CERTAIN_SCATTER = 0.15


@dataclass(frozen=True)
class Candidate:
    """A posterior, and the best point found on it."""

    posterior: Posterior
    likelihood: Likelihood
    point: Point

    @classmethod
    def climb(
        cls, posterior: Posterior, likelihood: Likelihood, start: Array, to_beat: float = -np.inf
    ) -> "Candidate":
        start = start.clip(*posterior.box)
        point = maximise(posterior, likelihood, start, CHOICE_TOLERANCE, to_beat=to_beat)
        return cls(posterior, likelihood, point)

    @property
    def model(self) -> Model:
        return self.posterior.model

    def variant(self, model: Model, start: Array, to_beat: float = -np.inf) -> "Candidate":
        """Fit another model of the same rows."""
        posterior = replace(self.posterior, model=model)
        return self.climb(posterior, self.likelihood.like(model), start, to_beat)

    def carried_to(self, model: Model, levels: dict[str, float]) -> Array:
        """Return the coordinates for a model with other noise levels, `levels` for new ones."""
        known = dict(zip(self.model.names, self.point.coordinates, strict=False))
        named = [known[name] if name in known else np.log(levels[name]) for name in model.names]
        return np.concatenate([named, self.point.coordinates[len(known) :]])


def grow_mixture(current: Candidate, parts: int | None, flat: bool) -> Candidate:
    """Go to the stated number of `parts`, or else add parts for as long as they matter.

    A part matters if it improves AIC, or if it nearly does and it moves θ. With ample rows it is
    also added while θ is still drifting, that is, after a third or later part has moved it. AIC
    alone stops too soon where θ hangs on a thin tail of the population, and leaves it biased.
    """
    population = current.model.population
    sizes = [parts] if parts else range(2, most_parts(population, current.model.rows) + 1)
    if not population.size or parts == 1 or not sizes:
        return current
    mean, sd = current.likelihood.moments(current.point.coordinates)
    drifting = False
    for size in sizes:
        model = with_parts(current.model, size, flat)
        named = current.point.coordinates[: len(model.names)]
        start = np.concatenate([named, population_start(model.population, mean, sd**2)])
        even = current.point.log_likelihood + population.part_size + 1
        least = current.point.log_likelihood - 1 if drifting else even - NEAR_MISS
        larger = current.variant(model, start, -np.inf if parts else least)
        reached = larger.point.log_likelihood
        moved = reached > least and _distance(current, larger) > NOTABLE_MOVE
        if not (parts or reached > even or moved or (drifting and reached > least)):
            break
        ample = model.rows >= AMPLE_ROWS * (population.part_size + 1) * (size + 1)
        current, drifting = larger, moved and size > 2 and ample
    return current


def _distance(one: Candidate, other: Candidate) -> float:
    """Return the most that any parameter of the curve differs, in standard errors."""
    count = len(one.posterior.basis)
    errors = np.linalg.norm(Quadratic(one.posterior, one.point).root[:count], axis=1)
    gaps = np.abs(other.point.coordinates[:count] - one.point.coordinates[:count]) / errors
    return float(gaps.max()) if one.model.curve.curve.identified else 0.0


def settle_scatter(current: Candidate, plain: Model, levels: dict[str, float]) -> Candidate:
    """Keep intrinsic scatter if a likelihood-ratio test asks for it.

    `current` may be with or without it, `plain` is the model without, and `levels` holds a start
    for each scatter. On the boundary of its range the statistic is ½χ², not χ².
    """
    plain = replace(plain, population=current.model.population)
    scattered = plain.with_scatter()
    added = [i for i, name in enumerate(scattered.names) if name not in plain.names]
    if not added:
        return current
    margin = chdtri(len(added), 2 * SCATTER_LEVEL) / 2
    if current.model.names == scattered.names:
        errors = np.linalg.norm(Quadratic(current.posterior, current.point).root[added], axis=1)
        if errors.min() < CERTAIN_SCATTER:
            return current
        needed = current.point.log_likelihood - margin
        without = current.variant(plain, current.carried_to(plain, levels), needed)
        return without if without.point.log_likelihood > needed else current
    needed = current.point.log_likelihood + margin
    share = min(0.2, plain.rows**-0.25)
    trace = {name: share * level for name, level in levels.items()}
    if len(added) == 1:
        # A score test, from each row's gain with a trace of scatter, spares most of the fits.
        probe = current.carried_to(scattered, trace)
        gains = current.likelihood.like(scattered).by_row(probe, fine=False)
        gains -= current.likelihood.by_row(current.point.coordinates, fine=False)
        if gains.sum() <= HOPELESS_SCORE * np.linalg.norm(gains):
            return current
        growth = np.sqrt(max(gains.sum() / (gains @ gains), 1.0))
        levels = {name: growth * level for name, level in trace.items()}
    more = current.variant(scattered, current.carried_to(scattered, levels), needed)
    return more if more.point.log_likelihood > needed else current
