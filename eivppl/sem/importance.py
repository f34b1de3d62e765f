"""Weighted draws of the true inputs at fixed coordinates, by stratified importance sampling.

Louis' identity subtracts the score's variance from the complete-data information. Where most of
the information is missing the two all but cancel, and the noise of independent draws would swamp
the rest. Each row's draws therefore lie on a lattice of quantiles that is shifted at random.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri

from eivppl.model.laplace import conditional_mode
from eivppl.model.rows import Conditional, Model
from eivppl.model.rule import Rule
from eivppl.numerics.arrays import Array
from eivppl.numerics.gaussian import Gaussian
from eivppl.numerics.mixture import into_shares
from eivppl.numerics.threads import each_block
from eivppl.sem.blocks import split
from eivppl.sem.samplers.target import MODE_STEPS, sound_or

DRAWS_PER_INPUT = 32
# Where the searches for a row's modes begin, in sds of x* given x.
SEARCHES = np.array([[0.0], [-1.5], [1.5]])
# Each proposal answers for a share of the density in proportion to this power of its own (Veach's
# power heuristic). With 1, the few wide draws that hit a narrow peak would add most of the noise.
POWER = 3


def fewest_draws(model: Model) -> int:
    """Return how many weighted draws of a row are enough for most curves."""
    return DRAWS_PER_INPUT * len(model.inputs)


def weighted_draws(
    model: Model,
    coordinates: Array,
    count: int,
    rng: np.random.Generator,
    work: Callable[[Conditional, Rule, np.random.Generator], Any] = lambda at, rule, _: (at, rule),
) -> list[Any]:
    """Make about `count` draws for each row, and return `work` on each block of rows.

    That is given the block's conditional, its draws and its random stream.
    """

    def on_block(block: tuple[slice, np.random.Generator]) -> Any:
        rows, stream = block
        conditional = model.take(rows).at(coordinates)
        return work(conditional, _drawn(conditional, count, stream), stream)

    return each_block(on_block, split(model.rows, count, rng), model.thread_safe)


def _drawn(conditional: Conditional, count: int, rng: np.random.Generator) -> Rule:
    parts, model = _proposals(conditional), conditional.model
    each = count // len(parts)
    normal = _lattice(len(model.inputs), each * len(parts), model.rows, rng)
    z = np.hstack([part.colour(normal[:, k :: len(parts)]) for k, part in enumerate(parts)])
    densities = np.array([part.log_density(z) for part in parts])
    own = densities[np.arange(len(parts)).repeat(each), np.arange(z.shape[1])]
    densities *= POWER
    powered = into_shares(densities.reshape(len(parts), -1)).reshape(own.shape)
    log_weights = (POWER - 1) * own - powered - np.log(each)
    return Rule(z, log_weights, conditional.log_density(z), np.arange(model.rows))


def _proposals(conditional: Conditional) -> list[Gaussian]:
    """Return Laplace's approximation at each mode found, and that of x* given x."""
    base = conditional.envelope.merged()
    starts = base.colour([SEARCHES] * len(base.mean))
    modes = conditional_mode(conditional, base, starts, 0.02, MODE_STEPS)[1]
    parts = [sound_or(_member(modes, k), base) for k in range(len(SEARCHES))] + [base]
    # Wide proposals make the weights fade in the tails, at a cost that grows with the dimension.
    return [part.scaled(1 + 2 / len(base.mean), 1.0) for part in parts]


def _member(batch: Gaussian, k: int) -> Gaussian:
    """Return the Gaussians that one search found, from a batch of shape (searches, rows)."""
    shape = np.shape(batch.mean[0])
    root = tuple(tuple(np.broadcast_to(entry, shape)[k] for entry in row) for row in batch.root)
    return Gaussian(tuple(mean[k] for mean in batch.mean), root)


def _lattice(inputs: int, count: int, rows: int, rng: np.random.Generator) -> Array:
    """Return standard normal points (inputs, count, rows), evenly spread within each row."""
    irrational = 2 ** (np.arange(1, inputs) / inputs)
    points = np.outer([1 / count, *irrational], np.arange(count))
    shares = points[..., None] + rng.random((inputs, 1, rows))
    shares -= np.floor(shares)
    return np.asarray(ndtri(shares.clip(1e-12)))


def resample(rule: Rule, count: int, rng: np.random.Generator) -> Array:
    """Return `count` draws of equal weight, (inputs, count, rows)."""
    rows = np.arange(len(rule.row))
    # Row r's cumulative probabilities run from r to r + 1, so one search serves all rows.
    cumulative = rule.probabilities.T.cumsum()
    chosen = np.searchsorted(cumulative[:-1], rows + rng.random((count, len(rows))))
    return rule.z.mT.reshape(len(rule.z), -1)[:, chosen]
