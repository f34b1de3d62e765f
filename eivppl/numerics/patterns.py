"""Patterns in residuals along one input: local bumps, by a scan statistic, and waves.

The input x is sorted, and residuals are standardised so that noise has a variance of about one.
"""

from functools import lru_cache

import numpy as np
from scipy.special import betainc

from eivppl.numerics.arrays import Array, Indices

SHORTEST_RUN = 4
# No row counts for more than this many sds, so that a few wild ones make no pattern.
CLIP = 3.0
# In sds. A fainter pattern adds little to the noise, and skewed noise leaves one in many rows.
FAINTEST = 0.3
MOST_BINS = 2**15
BLOCK_ROWS = 24


@lru_cache(maxsize=4)
def _runs(rows: int) -> tuple[Indices, Indices]:
    """Return the starts and stops of overlapping runs of rows, of every length up to half."""
    starts, stops, length = list[Indices](), list[Indices](), min(SHORTEST_RUN, rows)
    while not starts or length <= rows // 2:
        starts.append(np.append(np.arange(0, rows - length, -(-length // 4)), rows - length))
        stops.append(starts[-1] + length)
        length += -(-length // 2)
    return np.concatenate(starts), np.concatenate(stops)


def _sums(values: Array, starts: Indices, stops: Indices) -> Array:
    running = np.concatenate([[0.0], values.cumsum()])
    return np.asarray(running[stops] - running[starts])


def bumps(residuals: Array, count: int) -> list[slice]:
    """Return separate runs of rows whose residuals lie farthest to one side, strongest first."""
    padded = np.pad(residuals, 1, mode="reflect")
    without_spikes = np.median([padded[:-2], residuals, padded[2:]], axis=0)
    starts, stops = _runs(len(residuals))
    strength = np.abs(_sums(without_spikes, starts, stops)) / np.sqrt(stops - starts)
    found: list[slice] = []
    while len(found) < count and strength[best := strength.argmax()] > 0:
        found.append(slice(starts[best], stops[best]))
        shared = np.minimum(stops, stops[best]) - np.maximum(starts, starts[best])
        strength[3 * shared > np.minimum(stops - starts, 2 * (stops[best] - starts[best]))] = 0.0
    return found


def periodogram(x: Array, residuals: Array) -> tuple[Array, Array]:
    """Return angular frequencies, and a lower bound on the sum of squares that each explains.

    The bound is close unless the rows, or their noise, gather at one phase.
    """
    bins = min(1 << (4 * len(x) - 1).bit_length(), MOST_BINS)
    width = (x[-1] - x[0]) / (bins - 1)
    places, squares = np.rint((x - x[0]) / width).astype(np.intp), residuals**2
    binned = [np.bincount(places, residuals), np.bincount(places, squares)]
    spectrum, gathered = np.abs(np.fft.rfft(binned, 4 * bins))
    steps = np.arange(1, min(2 * len(x), bins))
    power = 2 * spectrum[steps] ** 2 / len(x) / (1 + gathered[2 * steps] / (gathered[0] or 1.0))
    return 2 * np.pi * steps / (4 * bins * width), power


def waves(x: Array, residuals: Array, count: int) -> Array:
    """Return the angular frequencies of the periodogram's highest peaks."""
    frequencies, power = periodogram(x, residuals)
    padded = np.pad(power, 1)
    peaks = np.flatnonzero((power >= padded[:-2]) & (power > padded[2:]))
    return np.asarray(frequencies[peaks[np.argsort(-power[peaks])[:count]]])


def _block_scales(steps: Array, edges: Indices) -> Array:
    """Return for each row the sd that its block's successive differences imply."""
    sizes = np.diff(edges)
    # Cutting off the largest keeps an outlier, or a narrow line's flanks, from setting the scale.
    means = np.add.reduceat(steps, edges[:-1]) / sizes
    means = np.add.reduceat(np.minimum(steps, 2.5 * means.repeat(sizes)), edges[:-1]) / sizes
    return np.asarray(means.repeat(sizes))


def local_scale(residuals: Array, fitted: Array) -> Array:
    """Return the noise's sd where it is above one, as it changes with x and with the curve."""
    rows = len(residuals)
    gaps = np.abs(np.diff(residuals))
    steps = (np.append(gaps[0], gaps) + np.append(gaps, gaps[-1])) / 2
    edges = np.linspace(0, rows, max(rows // BLOCK_ROWS, 1) + 1).astype(np.intp)
    scale = np.maximum(_block_scales(steps, edges), 1.0)
    # The few rows at the top of a peak can be far noisier than any block along x.
    if rows > 3 * BLOCK_ROWS:
        edges = np.concatenate([[0, 8], edges[1:-1], [rows - 8, rows]])
    order = np.argsort(fitted, kind="stable")
    scale[order] = np.maximum(scale[order], _block_scales(steps[order], edges))
    return scale


def _drift(scores: Array) -> float:
    """Return the chance that neighbours' ranks are so close. Bartels' test suits few rows."""
    rows, order = len(scores), np.sort(scores)
    ranks = (np.searchsorted(order, scores) + np.searchsorted(order, scores, "right")) / 2
    ratio = (np.diff(ranks) ** 2).mean() / (ranks.var() or np.nan) * (rows - 1) / rows
    # Noise that changes its size along x brings the ranks a little closer.
    # The quartiles ignore a few wild rows, and so the pull that those have on the curve.
    if not (ratio < 1 and order[3 * rows // 4] - order[rows // 4] > 2 * FAINTEST):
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
    sums, lengths = np.abs(_sums(scores, starts, stops)), stops - starts
    roughness = _sums(np.diff(scores) ** 2 / 2, starts, stops - 1)
    squares = (sums > FAINTEST * lengths) * sums**2 / np.maximum(lengths, roughness)
    best = squares.argmax()
    bump = rows * np.exp(-squares[best] / 2)
    explained = periodogram(x, scores)[1].max()
    share = (explained > FAINTEST**2 * rows) * explained / (scores @ scores or 1.0)
    wave = 2 * rows * max(1 - share, 1e-3) ** (rows / 2 - 1)
    # Among 0s and 1s, say, residuals are close to their neighbours' without any pattern.
    wave = min(wave, _drift(scores) if continuous else 1.0)
    return float(min(bump, wave)), slice(starts[best], stops[best]) if bump <= wave else None
