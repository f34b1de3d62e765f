"""Choosing the size of the mixture and each output's intrinsic scatter, by fitting each way."""

import numpy as np
from scipy.special import chdtri

from eivppl.inference.mode import Candidate
from eivppl.model.population.start import most_parts, population_start
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array

# In log-likelihood, and in standard errors.
NEAR_MISS, NOTABLE_MOVE = 2.0, 0.1
# For each parameter of the mixture.
AMPLE_ROWS = 25
# The gain in log-likelihood at p = 0.05. On the edge of its range the statistic is ½χ², not χ².
SCATTER_MARGIN = chdtri(1, 2 * 0.05) / 2
# In standard errors, of the 1.64 that the test asks for.
HOPELESS_SCORE = 0.4
# A log scatter known this well is over three standard errors from none: no test is needed.
CERTAIN_SCATTER = 0.15


def grow_mixture(current: Candidate) -> Candidate:
    """Add components to a normal population for as long as they matter.

    One matters if it improves AIC, or if it nearly does and it moves θ. With ample rows it is
    also added while θ is still drifting, that is, after a third or later one has moved it. AIC
    alone stops too soon where θ hangs on a thin tail of the population, and leaves it biased.
    """
    population = current.model.population
    sizes = range(2, most_parts(population, current.model.rows) + 1)
    if not sizes:
        return current
    mean, sd = current.marginal.likelihood.moments(current.point.coordinates)
    drifting = False
    for size in sizes:
        model = current.model.with_parts(size)
        named = current.point.coordinates[model.layout.named]
        start = np.concatenate([named, population_start(model.population, mean, sd**2)])
        even = current.point.log_likelihood + population.part_size + 1
        least = current.point.log_likelihood - 1 if drifting else even - NEAR_MISS
        larger = current.variant(model, start, least)
        reached = larger.point.log_likelihood
        moved = reached > least and _distance(current, larger) > NOTABLE_MOVE
        if not (reached > even or moved or (drifting and reached > least)):
            break
        ample = model.rows >= AMPLE_ROWS * (population.part_size + 1) * (size + 1)
        current, drifting = larger, moved and size > 2 and ample
    return current


def _distance(one: Candidate, other: Candidate) -> float:
    """Return the most that any meaningful parameter differs, in standard errors."""
    at = [one.model.layout.index[name] for name in one.model.meaningful]
    gaps = np.abs(other.point.coordinates[at] - one.point.coordinates[at]) / one.stderr[at]
    return float(gaps.max(initial=0.0))


def settle_scatter(current: Candidate, output: str, typical: float) -> Candidate:
    """Keep an output's intrinsic scatter if a likelihood-ratio test asks for it.

    `current` may be with or without it. A search for it begins at a share of `typical`.
    """
    model, reached = current.model, current.point.log_likelihood
    other = model.with_scatter(set(model.scattered) ^ {output})
    name = (model.scattered | other.scattered)[output]
    if output in model.scattered:
        if current.stderr[model.layout.index[name]] < CERTAIN_SCATTER:
            return current
        needed, start = reached - SCATTER_MARGIN, _carried(current, other, {})
    else:
        # A score test, from each row's gain with a trace of scatter, spares most of the fits.
        trace, likelihood = typical * min(0.2, model.rows**-0.25), current.marginal.likelihood
        gains = likelihood.like(other).by_row(_carried(current, other, {name: trace}), fine=False)
        gains -= likelihood.by_row(current.point.coordinates, fine=False)
        if gains.sum() <= HOPELESS_SCORE * np.linalg.norm(gains):
            return current
        growth = np.sqrt(max(gains.sum() / (gains @ gains), 1.0))
        needed, start = reached + SCATTER_MARGIN, _carried(current, other, {name: growth * trace})
    rival = current.variant(other, start, needed)
    return rival if rival.point.log_likelihood > needed else current


def _carried(current: Candidate, model: Model, levels: dict[str, float]) -> Array:
    """Return the same coordinates for a model with other noise levels, `levels` for new ones."""
    layout, coordinates = current.model.layout, current.point.coordinates
    values = layout.natural(coordinates) | levels
    return model.layout.coordinates(values, coordinates[layout.population])
