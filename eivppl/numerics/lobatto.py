"""Judging Gauss-Lobatto panels: which are resolved, which cannot matter, and what to try next.

Arrays over nodes have the shape (ORDER, panels), so that every inner loop runs along the panels.
"""

import numpy as np
from numpy.polynomial import legendre

from eivppl.numerics.arrays import Array, Indices, Mask
from eivppl.numerics.compiled import inlined, kernel
from eivppl.numerics.elementary import exp, log

ORDER = 24
# No line is split into more pending panels than this; what is left counts as its error.
MOST_PANELS = 400
TINY = float(np.finfo(float).tiny)
# The rows of a search's `state`, which has a column for each line.
BEST, MASS, ERROR = 0, 1, 2
NOTHING = -1e300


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
_GAPS = np.diff(NODES)


@inlined
def amplification(width: float) -> float:
    """Return how much tighter a narrow peak must be integrated.

    The observed information is then a small difference of large moments of the score.
    """
    return min(max((8 / width) ** 2, 1.0), 1e7)


@kernel
def judge(
    smooth: Array,
    peaked: Array,
    side: Mask,
    line: Indices,
    left: Array,
    right: Array,
    bound: Array,
    state: Array,
    depth: float,
    tolerance: float,
    reused: bool,
    final: bool,
) -> tuple[Array, Indices, Indices, Array, Indices]:
    """Add the resolved panels to `state`: each line's top log density, mass below that, and error.

    Returns the log density, the panels to keep, the lines and ends (2, count) of those to try
    next, and the lines whose density spills out of panels that were `reused`. `side` may be empty.
    What lies more than `depth` below the top cannot matter.
    """
    count, lines = len(line), len(bound)
    density, height, lowest = np.empty((ORDER, count)), np.empty(count), np.empty(count)
    height[:], lowest[:] = -np.inf, 0.0
    for k in range(ORDER):
        for p in range(count):
            value = smooth[k, p] + peaked[k, p]
            value = density[k, p] = value if value < np.inf else -np.inf
            height[p] = value if value > height[p] else height[p]
            lowest[p] = value if value < lowest[p] else lowest[p]
    for p in range(count):
        rise = height[p] - state[BEST, line[p]]
        if rise > 0:
            if state[MASS, line[p]] > 0:
                state[MASS, line[p]] *= exp(-rise)
            state[BEST, line[p]] = height[p]
    best, ceiling = np.empty(count), np.empty(count)
    for p in range(count):
        best[p], ceiling[p] = state[BEST, line[p]], bound[line[p]]

    summary = np.zeros((5, count))
    values = np.empty(count)
    for k in range(ORDER):
        for p in range(count):
            values[p] = exp(density[k, p] - best[p]) * (right[p] - left[p])
        for j in range(5):
            for p in range(count):
                summary[j, p] += _SUMMARY[j, k] * values[p]
    mass, share = state[MASS].copy(), np.empty(count)
    for p in range(count):
        mass[line[p]] += summary[0, p]
    for p in range(count):
        share[p] = 1 / (mass[line[p]] + TINY)

    error, floor, tighter = np.empty(count), np.empty(count), np.empty(count)
    tail = np.empty(count)
    for p in range(count):
        middle = (abs(summary[1, p]) + abs(summary[2, p])) * share[p]
        tail[p] = (abs(summary[3, p]) + abs(summary[4, p])) * share[p]
        # The rule is exact up to twice its order, so follow the coefficients' decay that far.
        # They can dip by chance, so the decay is also judged from the very first of them.
        near, whole = tail[p] / (middle + TINY), tail[p] / (summary[0, p] * share[p] + TINY)
        error[p] = tail[p] * exp(3.3 * min(max(log(near), 0.4 * log(whole)), 0.0))
    for p in range(count):
        tighter[p] = amplification(right[p] - left[p])
        floor[p] = best[p] - depth - log(tighter[p])
    hope, live = _hidden_peaks(smooth, peaked, side, density, ceiling, floor)

    spilled, crowd = np.zeros(lines, np.bool_), np.zeros(lines, np.intp)
    for p in range(count):
        crowd[line[p]] += max(height[p], hope[p]) > floor[p]
        if reused:
            before = p > 0 and line[p - 1] == line[p] and right[p - 1] == left[p]
            after = p + 1 < count and line[p + 1] == line[p] and left[p + 1] == right[p]
            end = max(-np.inf if before else density[0, p], -np.inf if after else density[-1, p])
            # A narrow peak that has moved right out leaves a panel that rises toward it.
            spilled[line[p]] |= (
                end > floor[p] + 4 or end == height[p] > -np.inf or best[p] <= NOTHING
            )

    kept, keeping = np.empty(count, np.intp), 0
    owners, ends, pending = np.empty(2 * count, np.intp), np.empty((2, 2 * count)), 0
    for p in range(count):
        if spilled[line[p]] or not max(height[p], hope[p]) > floor[p]:
            continue
        width, edge = right[p] - left[p], 0
        if lowest[p] == -np.inf:
            jump, at = _domain_edge(density, p, best[p])
            edge = at if jump * width * share[p] > error[p] else 0
            error[p] += jump * width * share[p]
        resolved = error[p] * tighter[p] < tolerance and tail[p] < 0.05
        if hope[p] > floor[p]:
            # A peak can hold no more than its height times the panel's width. That matters at a
            # pole, which looks like a crossing however narrow the panel.
            error[p] += min(exp(hope[p] - best[p]) * width * share[p], 1.0)
            resolved = False
        # Rounding error in the curve sets in somewhere; no panel is refined for ever.
        if resolved or final or crowd[line[p]] > MOST_PANELS or width < 1e-9:
            kept[keeping], keeping = p, keeping + 1
            state[MASS, line[p]] += summary[0, p]
            state[ERROR, line[p]] += error[p]
            continue
        # Trim the panel to its live nodes, and split it if that hardly shrinks it.
        start, stop = NODES[max(int(live[0, p]) - 1, 0)], NODES[min(int(live[1, p]) + 1, ORDER - 1)]
        low, high = left[p] + start * width, right[p] - (1 - stop) * width
        cut = left[p] + NODES[edge] * width
        at_edge = edge > 0 and low < cut < high
        if at_edge or stop - start > 0.8:
            cut = cut if at_edge else (low + high) / 2
            owners[pending], ends[0, pending], ends[1, pending] = line[p], low, cut
            low, pending = cut, pending + 1
        owners[pending], ends[0, pending], ends[1, pending] = line[p], low, high
        pending += 1
    return density, kept[:keeping], owners[:pending], ends, np.nonzero(spilled)[0]


@kernel
def _hidden_peaks(
    smooth: Array, peaked: Array, side: Mask, density: Array, bound: Array, floor: Array
) -> tuple[Array, Array]:
    """Return how high a peak between each panel's nodes could be, and its first and last live node.

    The signed root of the peaked factor's depth is a residual, which is smooth however narrow the
    peaks are. Between nodes it may come nearer to zero by as much as it bends, or change sign.
    """
    count = len(bound)
    residual, hopes = np.empty((ORDER, count)), np.empty(count)
    highest, live = np.empty(count), np.empty((2, count))
    highest[:], live[0], live[1] = -np.inf, ORDER, 0.0
    for k in range(ORDER):
        for p in range(count):
            residual[k, p] = np.sqrt(abs(bound[p] - peaked[k, p]))
        if len(side):
            for p in range(count):
                residual[k, p] = residual[k, p] if side[k, p] else -residual[k, p]
    for k in range(ORDER):
        if 0 < k < ORDER - 1:
            before, after = 1 / _GAPS[k - 1], 1 / _GAPS[k]
            # Eight times what a parabola through three nodes strays from its chords.
            reach = max(_GAPS[k - 1], _GAPS[k])
            for p in range(count):
                low, mid, high = residual[k - 1, p], residual[k, p], residual[k + 1, p]
                margin = abs((high - mid) * after - (mid - low) * before) * reach
                nearest = min(min(abs(low), abs(high)), abs(mid))
                first, second = low * mid, mid * high
                crossed = ((first < 0) & (first > -np.inf)) | ((second < 0) & (second > -np.inf))
                suspect = crossed | ((margin * nearest > 0.5) & (margin < np.inf))
                least = 0.0 if crossed else max(nearest - margin, 0.0) ** 2
                hope = max(smooth[k - 1, p], smooth[k + 1, p]) + bound[p] - least
                hopes[p] = hope if suspect & (nearest * nearest - least > 1) else -np.inf
        else:
            hopes[:] = -np.inf
        for p in range(count):
            highest[p] = max(highest[p], hopes[p])
            alive = (hopes[p] > floor[p]) | (density[k, p] > floor[p])
            live[0, p] = min(live[0, p], k if alive else ORDER)
            live[1, p] = max(live[1, p], k if alive else 0)
    return highest, live


@kernel
def _domain_edge(density: Array, panel: int, best: float) -> tuple[float, int]:
    """Return the largest jump of the density to zero, times its gap, and the node to cut at."""
    largest, cut = 0.0, 0
    for k in range(ORDER - 1):
        low, high = density[k, panel], density[k + 1, panel]
        if (low == -np.inf) != (high == -np.inf):
            size = exp(max(low, high) - best) * _GAPS[k]
            if size > largest:
                # The last node that is defined leaves one clean panel and one small one.
                largest, cut = size, k + (low == -np.inf)
    return largest, cut if cut < ORDER - 1 else 0
