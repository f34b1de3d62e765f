"""Patterns in residuals along one input: local bumps, by a scan statistic, and waves.

The input x is sorted, and residuals are standardised so that noise has a variance of about one.
"""

from functools import lru_cache
from math import exp, nan

import numpy as np
from scipy.special import betainc

from eivppl.numerics.arrays import Array, Indices
from eivppl.numerics.compiled import dense, kernel

SHORTEST_RUN = 4
# No row counts for more than this many sds, so that a few wild ones make no pattern.
CLIP = 3.0
# In sds. A fainter pattern adds little to the noise, and skewed noise leaves one in many rows.
FAINTEST = 0.3
MOST_BINS = 2**15
BLOCK_ROWS = 24
GRADES = 4096


@lru_cache(maxsize=4)
def _runs(rows: int) -> tuple[Indices, Indices]:
    """Return the starts and stops of overlapping runs of rows, of every length up to half."""
    starts, stops, length = list[Indices](), list[Indices](), min(SHORTEST_RUN, rows)
    while not starts or length <= rows // 2:
        starts.append(np.append(np.arange(0, rows - length, -(-length // 4)), rows - length))
        stops.append(starts[-1] + length)
        length += -(-length // 2)
    return np.concatenate(starts), np.concatenate(stops)


def bumps(residuals: Array, count: int) -> list[slice]:
    """Return separate runs of rows whose residuals lie farthest to one side, strongest first."""
    starts, stops = _runs(len(residuals))
    found = np.empty(count, dtype=np.intp)
    count = _strongest_runs(found, dense(residuals, residuals.shape), starts, stops)
    return [slice(starts[run], stops[run]) for run in found[:count]]


@kernel
def _strongest_runs(found: Indices, residuals: Array, starts: Indices, stops: Indices) -> int:
    rows = len(residuals)
    running = np.empty(rows + 1)
    running[0] = 0.0
    for i in range(rows):
        # The median of three neighbours has no spikes.
        before, after = residuals[abs(i - 1)], residuals[i + 1 if i + 1 < rows else i - 1]
        middle = min(max(residuals[i], min(before, after)), max(before, after))
        running[i + 1] = running[i] + middle
    for count in range(len(found)):
        strongest = 0.0
        for run in range(len(starts)):
            start, stop = starts[run], stops[run]
            square = (running[stop] - running[start]) ** 2
            apart = square > strongest * (stop - start)
            for other in range(count if apart else 0):
                first, last = starts[found[other]], stops[found[other]]
                shared = min(stop, last) - max(start, first)
                apart = apart and 3 * shared <= min(stop - start, 2 * (last - first))
            if apart:
                found[count], strongest = run, square / (stop - start)
        if strongest == 0.0:
            return count
    return len(found)


def periodogram(x: Array, residuals: Array, least: float = 0.0) -> tuple[float, Array]:
    """Return an angular frequency, and a lower bound on the squares that its multiples explain.

    The bound is close unless the rows, or their noise, gather at one phase. It is 0 throughout
    if none can explain more than `least`.
    """
    bins = min(1 << (4 * len(x) - 1).bit_length(), MOST_BINS)
    width, stop = (x[-1] - x[0]) / (bins - 1), min(2 * len(x), bins)
    places = np.rint((x - x[0]) / width).astype(np.intp)
    spectrum = np.fft.rfft(np.bincount(places, residuals), 4 * bins)[1:stop]
    power = np.abs(spectrum) ** 2 * (2 / len(x))
    if power.max() <= least:
        power[:] = 0.0
    else:
        gathered = np.abs(np.fft.rfft(np.bincount(places, residuals**2), 2 * bins)[:stop])
        power /= 1 + gathered[1:] / (gathered[0] or 1.0)
    return np.pi / (2 * bins * width), power


def waves(x: Array, residuals: Array, count: int) -> Array:
    """Return the angular frequencies of the periodogram's highest peaks."""
    lowest, power = periodogram(x, residuals)
    padded = np.concatenate([[0.0], power, [0.0]])
    peaks = np.flatnonzero((power >= padded[:-2]) & (power > padded[2:]))
    return np.asarray(lowest * (1 + peaks[np.argsort(-power[peaks])[:count]]))


@lru_cache(maxsize=4)
def _blocks(rows: int) -> tuple[Indices, Indices]:
    """Return the edges of blocks of rows along x, and in order of the fitted values."""
    edges = np.linspace(0, rows, max(rows // BLOCK_ROWS, 1) + 1).astype(np.intp)
    if rows <= 3 * BLOCK_ROWS:
        return edges, edges
    # The few rows at the top of a peak can be far noisier than any block along x.
    return edges, np.concatenate([[0, 8], edges[1:-1], [rows - 8, rows]]).astype(np.intp)


@kernel
def _raise_scales(scales: Array, residuals: Array, order: Indices, edges: Indices) -> None:
    """Raise each row's scale to the sd that its block's successive differences imply."""
    last, steps = len(residuals) - 1, np.empty(2 * BLOCK_ROWS)
    for block in range(len(edges) - 1):
        rows, mean, trimmed = order[edges[block] : edges[block + 1]], 0.0, 0.0
        for i, row in enumerate(rows):
            before, after = residuals[abs(row - 1)], residuals[row + 1 if row < last else row - 1]
            steps[i] = (abs(residuals[row] - before) + abs(residuals[row] - after)) / 2
            mean += steps[i] / len(rows)
        # Cutting off the largest keeps an outlier, or a narrow line's flanks, from setting it.
        for i in range(len(rows)):
            trimmed += min(steps[i], 2.5 * mean) / len(rows)
        for row in rows:
            scales[row] = max(scales[row], trimmed)


def local_scale(residuals: Array, fitted: Array) -> Array:
    """Return the noise's sd where it is above one, as it changes with x and with the curve."""
    scales, residuals = np.ones(len(residuals)), dense(residuals, residuals.shape)
    orders = np.arange(len(scales)), fitted.argsort(kind="stable")
    for order, edges in zip(orders, _blocks(len(scales)), strict=True):
        _raise_scales(scales, residuals, order, edges)
    return scales


@kernel
def _scan(scores: Array, starts: Indices, stops: Indices) -> tuple[int, float]:
    """Return the run whose scores' sum is most sds from zero, and the square of that number."""
    sums, roughness = np.empty(len(scores) + 1), np.empty(len(scores))
    sums[0], sums[1], roughness[0] = 0.0, scores[0], 0.0
    for i in range(1, len(scores)):
        sums[i + 1] = sums[i] + scores[i]
        roughness[i] = roughness[i - 1] + (scores[i] - scores[i - 1]) ** 2 / 2
    best, most = 0, 0.0
    for run in range(len(starts)):
        start, stop = starts[run], stops[run]
        total = abs(sums[stop] - sums[start])
        variance = max(float(stop - start), roughness[stop - 1] - roughness[start])
        if total**2 > most * variance and total > FAINTEST * (stop - start):
            best, most = run, total**2 / variance
    return best, most


@kernel
def _rank_ratio(scores: Array) -> tuple[float, float]:
    """Return von Neumann's ratio for the ranks of clipped scores, and their interquartile range.

    They are ranked by counting, and those that agree to one part in `GRADES` tie.
    """
    rows, counts, width = len(scores), np.zeros(GRADES + 1), 2 * CLIP / GRADES
    for score in scores:
        if not abs(score) <= CLIP:
            return nan, nan
        counts[int((score + CLIP) / width)] += 1
    below, between = 0.0, 0.0
    for grade, count in enumerate(counts):
        between += width if rows // 4 < below + count <= 3 * rows // 4 else 0.0
        counts[grade], below = below + (count - rows) / 2, below + count
    steps, squares, last = 0.0, 0.0, counts[int((scores[0] + CLIP) / width)]
    for score in scores:
        rank = counts[int((score + CLIP) / width)]
        steps, squares, last = steps + (rank - last) ** 2, squares + rank**2, rank
    return steps / squares, between


def _drift(scores: Array) -> float:
    """Return the chance that neighbours' ranks are so close. Bartels' test suits few rows."""
    rows, (ratio, quartiles) = len(scores), _rank_ratio(scores)
    # Noise that changes its size along x brings the ranks a little closer.
    # The quartiles ignore a few wild rows, and so the pull that those have on the curve.
    if not (ratio < 1 and quartiles > 2 * FAINTEST):
        return 1.0
    shape = (
        5 * rows * (rows + 1) * (rows - 1) ** 2 / (2 * (rows - 2) * (5 * rows**2 - 2 * rows - 9))
    )
    return float(betainc(shape - 0.5, shape - 0.5, ratio / 4))


def strongest_pattern(
    x: Array, residuals: Array, fitted: Array, continuous: bool
) -> tuple[float, slice | None]:
    """Return a bound on the chance of noise making so strong a pattern, and the pattern's rows.

    The rows are None for a wave, which involves them all. The bound is Bonferroni's.
    """
    rows = len(x)
    scores = (residuals / local_scale(residuals, fitted)).clip(-CLIP, CLIP)
    starts, stops = _runs(rows)
    best, square = _scan(scores, starts, stops)
    bump = rows * exp(-square / 2)
    explained = periodogram(x, scores, FAINTEST**2 * rows)[1].max()
    share = (explained > FAINTEST**2 * rows) * explained / (scores @ scores or 1.0)
    wave = 2 * rows * max(1 - share, 1e-3) ** (rows / 2 - 1)
    # Among 0s and 1s, say, residuals are close to their neighbours' without any pattern.
    wave = min(wave, _drift(scores) if continuous else 1.0)
    return float(min(bump, wave)), slice(starts[best], stops[best]) if bump <= wave else None
