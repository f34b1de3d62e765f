"""Adaptive quadrature of many one-dimensional densities at once.

Each *line* has a density of the form exp(smooth + peaked). The smooth factor lies under a known
sum of Gaussians. The peaked one has a known bound, but may hold any number of peaks that are
far narrower than the gaps between nodes. Every pass evaluates a Gauss-Lobatto rule on all the
pending panels, drops those that cannot matter, keeps those that are resolved, and trims or
splits the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import log

import numpy as np

from eivppl.numerics.arrays import Array, Indices, Mask
from eivppl.numerics.compiled import dense
from eivppl.numerics.lobatto import BEST, ERROR, MASS, NODES, NOTHING, ORDER, WEIGHTS, judge

MOST_PASSES = 40
# The first window reaches this much further than the tolerance, in log density, below the smooth
# factor's peak.
FIRST_MARGIN = 16.0
WIDENINGS = 5
LOG_WEIGHTS = np.log(WEIGHTS)[:, None]
NO_SIDES = np.empty((0, 0), dtype=bool)

# The logs of the smooth and the peaked factor, and a flag that flips wherever the latter passes
# through its bound (or None, if there is no such thing).
type Sample = tuple[Array, Array, Mask | None]
type Integrand = Callable[[Array, Indices], Sample]


@dataclass(frozen=True)
class Panels:
    """Intervals, each on the line that `line` names."""

    line: Indices
    left: Array
    right: Array

    def __getitem__(self, chosen: Indices | Mask) -> "Panels":
        return Panels(self.line[chosen], self.left[chosen], self.right[chosen])

    def nodes(self) -> Array:
        """Return the rule's nodes, of shape (ORDER, panels)."""
        return np.asarray(NODES[:, None] * (self.right - self.left) + self.left)

    def log_weights(self) -> Array:
        return np.asarray(LOG_WEIGHTS + np.log(self.right - self.left))

    def halved(self) -> "Panels":
        ends = np.array([self.left, (self.left + self.right) / 2, self.right]).T
        return Panels(self.line.repeat(2), ends[:, :2].ravel(), ends[:, 1:].ravel())

    @staticmethod
    def join(pieces: list["Panels"]) -> "Panels":
        if len(pieces) == 1:
            return pieces[0]
        return Panels(
            np.concatenate([piece.line for piece in pieces]),
            np.concatenate([piece.left for piece in pieces]),
            np.concatenate([piece.right for piece in pieces]),
        )


@dataclass(frozen=True)
class Envelope:
    """Gaussians whose sum lies above the smooth factor. Each array is (parts, lines)."""

    log_peaks: Array
    means: Array
    sds: Array

    def window(self, level: Array) -> tuple[Array, Array, Array]:
        """Return the span in which any part is above `level`, and the narrowest such part."""
        depth = self.log_peaks - level
        reach = np.where(depth > 0, self.sds * np.sqrt(2 * np.abs(depth)), np.nan)
        narrowest = np.where(depth > 0, self.sds, np.inf).min(axis=0)
        return np.fmin.reduce(self.means - reach), np.fmax.reduce(self.means + reach), narrowest


@dataclass(frozen=True)
class Integral:
    """Panels in order of line and position, with the integrand at their nodes.

    Attributes
    ----------
    log_density : array
        Of shape (ORDER, panels).
    error : array
        For each line, the estimated relative error of its integral.
    """

    panels: Panels
    log_density: Array
    error: Array


def integrate(
    integrand: Integrand,
    envelope: Callable[[Indices], Envelope],
    bound: Array,
    tolerance: float,
    warm: Panels | None = None,
    gaps: Panels | None = None,
    resolution: float = 0.0,
) -> Integral:
    """Find panels that integrate each line's density to a relative `tolerance`.

    `integrand(nodes, lines)` returns a `Sample`, and `bound` is the most that the peaked factor
    can be on each line. A line's unit should be about the width of its smooth factor.

    With `warm`, panels that suited a similar integrand are tried first, and only their lines are
    integrated. That cannot find a peak that has risen far from them, so confirm a final result
    without. `gaps`, in order of line, are slivers that hold the integrand's jumps. No new panel
    spans one. A coarser `resolution` still finds all the mass that matters at `tolerance`.
    """
    search = _Search(integrand, bound, tolerance, max(resolution, tolerance), gaps)
    fresh = np.arange(len(bound)) if warm is None else search.reuse(warm)
    if len(fresh):
        search.explore(fresh, envelope(fresh))
    return search.result(warm, fresh)


class _Search:
    def __init__(
        self,
        integrand: Integrand,
        bound: Array,
        tolerance: float,
        resolution: float,
        gaps: Panels | None,
    ) -> None:
        self.integrand, self.bound, self.gaps = integrand, bound, gaps
        self.tolerance, self.resolution = tolerance, resolution
        self.state = np.zeros((3, len(bound)))
        self.state[BEST] = NOTHING
        self.kept: list[tuple[Panels, Array]] = []

    def reuse(self, panels: Panels) -> Indices:
        """Refine old panels, and return the lines whose density now spills out of them."""
        pending, spilled = self._judge(panels, reused=True)
        self.refine(pending)
        return spilled

    def explore(self, lines: Indices, envelope: Envelope) -> None:
        """Search a window on each line, and widen it until what lies outside cannot matter.

        The envelope has a column for each of these lines.
        """
        peak, reached = envelope.log_peaks.max(axis=0), FIRST_MARGIN - log(self.tolerance)
        left, right, narrowest = envelope.window(peak - reached)
        self.refine(_divide(Panels(lines, left, right), 30 * narrowest))
        for _ in range(WIDENINGS):
            # Beyond a Gaussian's level L, its tail holds less than exp(L) × sd / 3.
            best, mass = self.state[[BEST, MASS]][:, lines]
            wanted = best + np.log(mass * self.tolerance / narrowest) - self.bound[lines]
            short = wanted < peak - reached
            if not short.any():
                return
            reached *= 16
            wider = envelope.window(np.maximum(wanted - 1, peak - reached))
            ends = np.concatenate([wider[0], right]), np.concatenate([left, wider[1]])
            self.refine(Panels(np.tile(lines, 2), *ends)[np.tile(short, 2) & (ends[0] < ends[1])])
            left = np.where(short, np.fmin(wider[0], left), left)
            right = np.where(short, np.fmax(wider[1], right), right)

    def refine(self, panels: Panels) -> None:
        if self.gaps is not None:
            panels = _cut(panels, self.gaps)
        for remaining in reversed(range(MOST_PASSES)):
            if not len(panels.line):
                return
            panels = self._judge(panels, final=not remaining)[0]

    def _judge(
        self, panels: Panels, reused: bool = False, final: bool = False
    ) -> tuple[Panels, Indices]:
        """Keep the resolved panels, and return the ones to try next."""
        nodes = panels.nodes()
        smooth, peaked, side = self.integrand(nodes, panels.line)
        density, kept, line, ends, spilled = judge(
            dense(smooth, nodes.shape),
            dense(peaked, nodes.shape),
            NO_SIDES if side is None else np.ascontiguousarray(side),
            panels.line,
            panels.left,
            panels.right,
            self.bound,
            self.state,
            3.0 - log(self.tolerance),
            self.resolution,
            reused,
            final,
        )
        if len(kept) == len(panels.line):
            self.kept.append((panels, density))
        elif len(kept):
            self.kept.append((panels[kept], density.take(kept, axis=1)))
        return Panels(line, ends[0, : len(line)], ends[1, : len(line)]), spilled

    def result(self, warm: Panels | None, fresh: Indices) -> Integral:
        if len(self.kept) == 1 and self.kept[0][0] is warm and (np.diff(warm.line) >= 0).all():
            return Integral(*self.kept[0], self.state[ERROR])
        # A line with no density anywhere still gets a panel, so that every line has one.
        lines = fresh if warm is None else warm.line
        empty = lines[~(self.state[MASS, lines] > 0)]
        if len(empty):
            empty = np.unique(empty)
            blank = Panels(empty, np.zeros(len(empty)), np.ones(len(empty)))
            self.kept.append((blank, np.full((ORDER, len(empty)), -np.inf)))
        panels = Panels.join([panels for panels, _ in self.kept])
        density = np.concatenate([density for _, density in self.kept], axis=1)
        order = np.lexsort((panels.left, panels.line))
        return Integral(panels[order], density.take(order, axis=1), self.state[ERROR])


def _cut(panels: Panels, gaps: Panels) -> Panels:
    """Take the gaps out of the panels: each line's first gap, then its second, and so on."""
    ranks = np.arange(len(gaps.line)) - np.searchsorted(gaps.line, gaps.line)
    for rank in np.unique(ranks):
        own = gaps[ranks == rank]
        at = np.searchsorted(own.line, panels.line).clip(max=len(own.line) - 1)
        start, stop = np.where(own.line[at] == panels.line, [own.left[at], own.right[at]], np.inf)
        before = Panels(panels.line, panels.left, np.minimum(panels.right, start))
        after = Panels(panels.line, np.maximum(panels.left, stop), panels.right)
        panels = Panels.join([side[side.left < side.right] for side in (before, after)])
    return panels


def _divide(panels: Panels, widest: Array) -> Panels:
    """Cut panels into equal pieces no wider than `widest`."""
    width = panels.right - panels.left
    pieces = np.minimum(np.ceil(np.fmax(width / widest, 1)), 64).astype(np.intp)
    if pieces.max() == 1:
        return panels
    source = np.repeat(np.arange(len(pieces)), pieces)
    index = np.arange(len(source)) - (np.cumsum(pieces) - pieces)[source]
    step, left = (width / pieces)[source], panels.left[source]
    return Panels(panels.line[source], left + index * step, left + (index + 1) * step)
