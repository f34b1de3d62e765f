"""Counting the work that draws take: to show its progress, to bound it, and to share it out."""

from collections.abc import Callable
from math import inf

import numpy as np

from eivppl.arguments import Progress, no_progress
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array
from eivppl.numerics.importance import LogDensity
from eivppl.numerics.threads import each_block

# The bound on evaluations of the curve, or of the mixture, at one true input: so many in any case,
# and so many more for each row and each draw.
BASE_EVALUATIONS, EVALUATIONS_PER_DRAW = 1_000_000_000, 1000
# A core takes a block of this many nodes at a time, and progress is shown after so many blocks.
NODES_PER_BLOCK, FEWEST_POINTS, BLOCKS_PER_REPORT = 1_000_000, 4, 16


class TooMuchWork(Exception):
    """The draws have reached their bound on evaluations."""


class Work:
    """The work on one set of draws. Its progress is counted in points of the posterior.

    Attributes
    ----------
    limit : float
        The evaluations after which `advance` raises `TooMuchWork`.
    """

    def __init__(self, model: Model, draws: float = inf, progress: Progress = no_progress) -> None:
        self.limit = BASE_EVALUATIONS + EVALUATIONS_PER_DRAW * model.rows * draws
        self._curve, self._safe, self._progress = model.curve, model.thread_safe, progress
        self._done, self._expected, self._others = 0, 0, -model.curve.tally.count

    def expect(self, points: int) -> None:
        """Say that at least so many points are still to come."""
        self._expected = max(self._expected, self._done + points)

    def advance(self, points: int, evaluations: int = 0) -> None:
        """Count points as done, and any `evaluations` that were not of the curve."""
        self._done, self._others = self._done + points, self._others + evaluations
        self._progress(self._done, max(self._done, self._expected))
        if self._curve.tally.count + self._others > self.limit:
            raise TooMuchWork

    def counted(self, density: LogDensity) -> LogDensity:
        """Count a density's points even where it needs no integrals, as out of bounds."""

        def counting(points: Array) -> Array:
            after, values = self._done + len(points), density(points)
            self.advance(after - self._done)
            return values

        return counting

    def over(self, function: Callable[[Array], Array], points: Array, nodes: int) -> Array:
        """Return (count, ...) from a function of points (size, count) that each take `nodes`."""
        size, count = max(NODES_PER_BLOCK // nodes, FEWEST_POINTS), points.shape[1]
        blocks, results = [points[:, i : i + size] for i in range(0, count, size)], []
        self.expect(count)
        for start in range(0, len(blocks), BLOCKS_PER_REPORT):
            chosen = blocks[start : start + BLOCKS_PER_REPORT]
            results += each_block(function, chosen, self._safe)
            self.advance(sum(block.shape[1] for block in chosen))
        return np.concatenate(results)
