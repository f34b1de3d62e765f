"""Blocks of rows that fit the cache. Each has its own random numbers, whichever core takes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from eivppl.model.latent import Tally
from eivppl.model.rows import Conditional, Model
from eivppl.numerics.arrays import Array, total
from eivppl.numerics.threads import each_block
from eivppl.sem.samplers.base import Report, Sampler, placed
from eivppl.sem.samplers.target import Target

POINTS_PER_BLOCK = 32_000
NOTHING_PROPOSED = Report(0, 0)


def split(
    rows: int, points: int, rng: np.random.Generator
) -> list[tuple[slice, np.random.Generator]]:
    """Return the rows and the random stream of each block, given the points of one row."""
    count = -(-rows // max(POINTS_PER_BLOCK // points, 1))
    edges = [rows * i // count for i in range(count + 1)]
    streams = [rng, *rng.spawn(count - 1)]
    return [(slice(*ends), own) for ends, own in zip(pairwise(edges), streams, strict=True)]


def counted_apart(model: Model) -> Model:
    """Return the model with a tally of evaluations that nothing else adds to."""
    return replace(model, curve=replace(model.curve, tally=Tally()))


@dataclass(frozen=True)
class Block:
    """All the chains' draws for some rows.

    Attributes
    ----------
    rows : slice
        Which rows of the whole model these are.
    state, report
        The sampler's, from its last step.
    """

    rows: slice
    target: Target
    state: Any
    rng: np.random.Generator
    report: Report = NOTHING_PROPOSED

    @property
    def z(self) -> Array:
        """The draws, of shape (noisy inputs, chains, m, rows)."""
        return np.asarray(self.state.position)

    @property
    def conditional(self) -> Conditional:
        return self.target.conditional

    def sampled(self, sampler: Sampler) -> "Block":
        """Return the block after an S-step."""
        state, report = sampler.step(self.target, self.state, self.rng)
        return Block(self.rows, self.target, state, self.rng, report)

    def moved(self, target: Target) -> "Block":
        """Return the block with another target. An accelerated M-step has moved the draws too."""
        return Block(self.rows, target, placed(self.state, target.position), self.rng, self.report)


def each[R](work: Callable[..., R], blocks: Sequence[Block], *more: Sequence[Any]) -> list[R]:
    """Return `work` on each block, and on what `more` holds for that block."""
    safe = blocks[0].conditional.model.thread_safe
    return each_block(lambda own: work(*own), list(zip(blocks, *more, strict=True)), safe)


def summed(
    work: Callable[..., Sequence[Array]], blocks: Sequence[Block], *more: Sequence[Any]
) -> list[Array]:
    """Add up over the blocks, in their order, each of the arrays that `work` returns."""
    return [total(parts) for parts in zip(*each(work, blocks, *more), strict=True)]
