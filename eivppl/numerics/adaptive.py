"""Adaptive quadrature of many one-dimensional densities at once.

Each *line* has a density of the form exp(smooth + peaked). The smooth factor lies under a known
sum of Gaussians. The peaked one has a known bound, but may hold any number of peaks that are
far narrower than the gaps between nodes. Every pass evaluates a Gauss-Lobatto rule on all the
pending panels, drops those that cannot matter, keeps those that are resolved, and trims or
splits the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from eivppl.numerics.arrays import Array, Indices, Mask
from eivppl.numerics.rows import take_rows

ORDER = 23
MOST_PASSES = 40
# No line is split into more pending panels than this; what is left counts as its error.
MOST_PANELS = 400
# The first window reaches this far, in log density, below the smooth factor's peak.
FIRST_DEPTH = 24.0
WIDENINGS = 5
TINY = np.finfo(float).tiny

# The logs of the smooth and the peaked factor, and a flag that flips wherever the latter passes
# through its bound (or None, if there is no such thing).
type Sample = tuple[Array, Array, Mask | None]
type Integrand = Callable[[Array, Indices], Sample]


def _lobatto(order: int) -> tuple[Array, Array, Array]:
    """Return nodes and weights on [0, 1], and the map from values to four Legendre coefficients."""
    top = legendre.Legendre.basis(order - 1)
    nodes = np.concatenate([[-1.0], np.sort(top.deriv().roots().real), [1.0]])
    nodes = (nodes - nodes[::-1]) / 2
    weights = 1 / (order * (order - 1) * top(nodes) ** 2)
    coefficients = np.linalg.inv(legendre.legvander(nodes, order - 1))
    return (nodes + 1) / 2, weights, coefficients[[-8, -7, -2, -1]]


NODES, WEIGHTS, _COEFFICIENTS = _lobatto(ORDER)
_SUMMARY = np.vstack([WEIGHTS, _COEFFICIENTS])
_PER_GAP = 1 / np.diff(NODES)[:, None]
# Eight times what a parabola through three nodes strays from its chords.
_BEND_MARGIN = np.maximum(np.diff(NODES)[1:], np.diff(NODES)[:-1])[:, None]
_POSITIONS = np.arange(ORDER, dtype=np.int8)[:, None]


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
    envelope: Callable[[], Envelope],
    bound: Array,
    tolerance: float,
    warm: Panels | None = None,
    gaps: Panels | None = None,
) -> Integral:
    """Find panels that integrate each line's density to a relative `tolerance`.

    `integrand(nodes, lines)` returns a `Sample`, and `bound` is the most that the peaked factor
    can be on each line. A line's unit should be about the width of
    its smooth factor. With `warm`, panels that suited a similar integrand are tried first. That
    cannot find a peak that has risen far from them, so confirm a final result without.
    `gaps`, in order of line, are slivers that hold the integrand's jumps. No new panel spans one.
    """
    search = _Search(integrand, bound, tolerance, gaps)
    fresh = np.arange(len(bound))
    if warm is not None:
        fresh = search.reuse(warm)
    if len(fresh):
        search.explore(fresh, envelope())
    return search.result()


class _Search:
    def __init__(
        self, integrand: Integrand, bound: Array, tolerance: float, gaps: Panels | None
    ) -> None:
        self.integrand, self.bound, self.tolerance, self.gaps = integrand, bound, tolerance, gaps
        self.depth = 3.0 - np.log(tolerance)
        count = len(bound)
        self.best = np.full(count, -1e300)
        self.log_mass = np.full(count, -np.inf)
        self.error = np.zeros(count)
        self.kept: list[tuple[Panels, Array]] = []

    def reuse(self, panels: Panels) -> Indices:
        """Refine old panels, and return the lines whose density now spills out of them."""
        sample = self.integrand(panels.nodes(), panels.line)
        density = sample[0] + sample[1]
        np.fmax.at(self.best, panels.line, density.max(axis=0))
        joined = (panels.line[1:] == panels.line[:-1]) & (panels.left[1:] == panels.right[:-1])
        first, last = density[0].copy(), density[-1].copy()
        first[1:][joined] = last[:-1][joined] = -np.inf
        depth = self._depth(panels) - 4
        spilled = np.zeros(len(self.best), dtype=bool)
        spilled[panels.line[np.maximum(first, last) > self.best[panels.line] - depth]] = True
        spilled |= self.best <= -1e300
        if spilled.any():
            sound = np.flatnonzero(~spilled[panels.line])
            panels, sample = panels[sound], take_rows(sample, sound)
        self.refine(panels, sample)
        return np.flatnonzero(spilled)

    def explore(self, lines: Indices, envelope: Envelope) -> None:
        """Search a window on each line, and widen it until what lies outside cannot matter."""
        peak = envelope.log_peaks.max(axis=0)
        left, right, narrowest = envelope.window(peak - FIRST_DEPTH)
        self.refine(_divide(Panels(lines, left[lines], right[lines]), 30 * narrowest[lines]))
        reached = FIRST_DEPTH
        for _ in range(WIDENINGS):
            # Beyond a Gaussian's level L, its tail holds less than exp(L) × sd / 3.
            wanted = self.log_mass + np.log(self.tolerance / narrowest) - self.bound
            lines = lines[wanted[lines] < peak[lines] - reached]
            if not len(lines):
                return
            reached *= 16
            wider = envelope.window(np.maximum(wanted - 1, peak - reached))
            sides = Panels(
                np.tile(lines, 2),
                np.concatenate([wider[0][lines], right[lines]]),
                np.concatenate([left[lines], wider[1][lines]]),
            )
            left, right = np.fmin(wider[0], left), np.fmax(wider[1], right)
            self.refine(sides[sides.left < sides.right])

    def _depth(self, panels: Panels) -> Array:
        return np.asarray(self.depth + np.log(self._amplification(panels)))

    def _amplification(self, panels: Panels) -> Array:
        """How much tighter a narrow peak must be integrated.

        The observed information is then a small difference of large moments of the score.
        """
        narrowness = 8 / (panels.right - panels.left)
        return np.asarray(np.minimum(np.maximum(narrowness * narrowness, 1.0), 1e7))

    def refine(self, panels: Panels, sample: Sample | None = None) -> None:
        if self.gaps is not None and sample is None:
            panels = _cut(panels, self.gaps)
        for remaining in reversed(range(MOST_PASSES)):
            if not len(panels.line):
                return
            sample = sample or self.integrand(panels.nodes(), panels.line)
            panels, sample = self._judge(panels, sample, final=not remaining), None

    def _judge(self, panels: Panels, sample: Sample, final: bool) -> Panels:
        """Keep the resolved panels, and return the ones to try next."""
        line, width = panels.line, panels.right - panels.left
        density = sample[0] + sample[1]
        height = density.max(axis=0)
        np.fmax.at(self.best, line, height)
        best = self.best[line]
        summary = _SUMMARY @ np.exp(density - best)
        summary *= width
        mass = np.bincount(line, summary[0], len(self.best)) + np.exp(self.log_mass - self.best)
        summary = np.abs(summary) / (mass[line] + TINY)
        middle, tail = summary[1] + summary[2], summary[3] + summary[4]
        # The rule is exact up to twice its order, so follow the coefficients' decay that far.
        # They can dip by chance, so the decay is also judged from the very first of them.
        decay = np.maximum(tail / (middle + TINY), (tail / (summary[0] + TINY)) ** 0.4)
        error = tail * np.minimum(decay, 1.0) ** 3.3
        amplification = self._amplification(panels)
        floor = best - self.depth - np.log(amplification)
        hidden, hope = _hidden_peaks(sample, self.bound[line], floor)
        share = width / (mass[line] + TINY)
        edge = _domain_edges(density, best, share, error)
        resolved = (error * amplification < self.tolerance) & (tail < 0.05)
        resolved[hidden[1]] = False
        # A peak can hold no more than its height times the panel's width. That matters at a pole,
        # which looks like a crossing however narrow the panel.
        error[hidden[1]] += np.minimum(np.exp(hope - best[hidden[1]]) * share[hidden[1]], 1.0)
        alive = height > floor
        alive[hidden[1]] = True
        if final:
            resolved[:] = True
        elif len(line) > MOST_PANELS:
            resolved |= np.bincount(line[alive], minlength=len(self.best))[line] > MOST_PANELS
        # Rounding error in the curve sets in somewhere; no panel is refined for ever.
        resolved |= width < 1e-9
        done = np.flatnonzero(resolved & alive)
        if len(done):
            self.kept.append((panels[done], density.take(done, axis=1)))
            np.add.at(self.error, line[done], error[done])
            found = np.bincount(line[done], (summary[0] * mass[line])[done], len(self.best))
            self.log_mass = np.logaddexp(self.log_mass, np.log(found) + self.best)
        pending = np.flatnonzero(alive & ~resolved)
        if not len(pending):
            return panels[pending]
        live = density > floor
        live[hidden] = True
        return _narrow(panels[pending], live.take(pending, axis=1), edge[pending])

    def result(self) -> Integral:
        # A line with no density anywhere still gets a panel, so that every line has one.
        empty = np.flatnonzero(self.log_mass == -np.inf)
        if len(empty):
            blank = Panels(empty, np.zeros(len(empty)), np.ones(len(empty)))
            self.kept.append((blank, np.full((ORDER, len(empty)), -np.inf)))
        panels = Panels.join([panels for panels, _ in self.kept])
        density = np.concatenate([density for _, density in self.kept], axis=1)
        order = np.lexsort((panels.left, panels.line))
        return Integral(panels[order], density.take(order, axis=1), self.error)


def _hidden_peaks(
    sample: Sample, bound: Array, floor: Array
) -> tuple[tuple[Indices, Indices], Array]:
    """Find the nodes beside which a peak that matters could hide, and how high it could be.

    The signed root of the peaked factor's depth is a residual, which is smooth however narrow the
    peaks are. Between nodes it may come nearer to zero by as much as it bends, or change sign.
    """
    smooth, peaked, side = sample
    size = np.sqrt(np.abs(bound - peaked))
    residual = size if side is None else np.copysign(size, side - 0.5)
    slopes = (residual[1:] - residual[:-1]) * _PER_GAP
    margin = np.abs(slopes[1:] - slopes[:-1]) * _BEND_MARGIN
    nearest = np.minimum(np.minimum(size[:-2], size[2:]), size[1:-1])
    suspect = (margin * nearest > 0.5) & (margin < np.inf)
    if side is not None:
        crossed = side[1:] != side[:-1]
        crossed &= np.isfinite(slopes)
        crossed = crossed[1:] | crossed[:-1]
        margin[crossed] = np.inf
        suspect |= crossed
    node, panel = np.divmod(np.flatnonzero(suspect), peaked.shape[1])
    seen = nearest[node, panel]
    least = np.maximum(seen - margin[node, panel], 0.0) ** 2
    hope = np.maximum(smooth[node, panel], smooth[node + 2, panel]) + bound[panel] - least
    hidden = (seen**2 - least > 1) & (hope > floor[panel])
    return (node[hidden] + 1, panel[hidden]), hope[hidden]


def _domain_edges(density: Array, best: Array, share: Array, error: Array) -> Array:
    """Find where the density jumps to zero, add that jump to `error`, and return its node or 0."""
    edge = np.zeros(density.shape[1], dtype=np.intp)
    if density.min(initial=0.0) > -np.inf:
        return edge
    defined = density > -np.inf
    jumps = defined[1:] != defined[:-1]
    sizes = np.where(jumps, np.exp(np.maximum(density[1:], density[:-1]) - best), 0.0)
    sizes *= np.diff(NODES)[:, None]
    gap, size = sizes.argmax(axis=0), sizes.max(axis=0) * share
    dominant = size > error
    error += size
    # Cut at the last node that is defined, which leaves one clean panel and one small one.
    cut = gap + ~defined[gap, np.arange(len(gap))]
    return np.where(dominant & (cut < ORDER - 1), cut, 0)


def _narrow(panels: Panels, live: Mask, edge: Array) -> Panels:
    """Trim panels to their live nodes, and split those that this hardly shrinks."""
    first = ORDER - 2 - (live * _POSITIONS[::-1]).max(axis=0)
    last = (live * _POSITIONS).max(axis=0) + 1
    start, stop = NODES[np.maximum(first, 0)], NODES[np.minimum(last, ORDER - 1)]
    width = panels.right - panels.left
    left, right = panels.left + start * width, panels.right - (1 - stop) * width
    cut = np.where(edge > 0, panels.left + NODES[edge] * width, (left + right) / 2)
    split = np.flatnonzero((stop - start > 0.8) | ((edge > 0) & (left < cut) & (cut < right)))
    second = Panels(panels.line[split], cut[split], right[split])
    right[split] = cut[split]
    return Panels.join([Panels(panels.line, left, right), second])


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
