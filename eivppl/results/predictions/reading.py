"""The curve at a noisy reading, as in ISO 6143: no output noise, and no pull to the population."""

from dataclasses import replace
from math import sqrt
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from eivppl.model.noise.channel import Channel, Levels
from eivppl.numerics.arrays import Array, Indices
from eivppl.numerics.conditions import engine_conditions
from eivppl.results.estimate import Estimate
from eivppl.results.predictions.band import Band, correlations, in_blocks
from eivppl.results.predictions.curve import FittedCurve
from eivppl.results.predictions.inversion import first_crossing
from eivppl.results.predictions.new_noise import new_channels, read_readings
from eivppl.results.predictions.noise_levels import NoiseLevels
from eivppl.results.predictions.points import read_points
from eivppl.results.uncertainty import check_level

# The three-point Gauss-Hermite rule: these have weight 1/6, and the reading itself the rest.
HERMITE = np.array([-sqrt(3), sqrt(3)])
# Places within a reading's interval, so that a turning point inside it is noticed.
ACROSS = np.linspace(-1, 1, 12)


def _scores(noise: NoiseLevels, channel: Channel, level: float) -> Array:
    """Return `HERMITE`, then the places `ACROSS` each reading's interval, (places, points or 1)."""
    degrees = noise.degrees(lambda levels: channel.noise_sd(levels) ** 2)
    across = np.outer(ACROSS, stdtrit(degrees, (1 + level) / 2))
    return np.vstack([HERMITE[:, None] + 0 * across[0], across])


def _offsets(channel: Channel, levels: Levels, scores: Array) -> Array:
    """Return (true − measured) for the true values whose own noise puts the reading at `scores`."""
    offsets = -channel.complete_law(levels).error_at(-scores)
    if not channel.varies:
        return np.asarray(offsets)
    points, scores = np.indices(offsets.shape)[1].ravel(), (scores + 0 * offsets).ravel()

    def excess(offset: Array, which: Indices) -> Array:
        own = channel.take(points[which])
        sd = own.noise_sd(levels, {own.name: own.from_working(own.observed + offset)})
        return np.asarray(np.abs(offset) - np.abs(scores[which]) * np.fmax(sd, 0.0))

    steps = offsets.ravel()
    found = first_crossing(excess, 0 * steps, steps, np.isfinite(steps))
    return np.where(np.isfinite(offsets), found.reshape(offsets.shape), np.nan)


def _widened(fitted: FittedCurve, x: list[Array], channels: list[Channel], level: float) -> Band:
    """Add each input's noise to the curve's band.

    An input's interval is carried through the curve itself, and the reaches of all the sources
    are added in squares on each side, so that bends and asymmetric errors keep their shape.
    """
    noise, band, centre = NoiseLevels(fitted.uncertainty), fitted.band(x, level), fitted.value(x)
    below, above = (band.estimate - band.lower) ** 2, (band.upper - band.estimate) ** 2
    own = np.zeros((len(centre), *centre.shape))
    for i, channel in enumerate(channels):
        if not np.any(channel.sd):
            continue
        offsets = _offsets(channel, fitted.levels, _scores(noise, channel, level))
        moved = [*x[:i], channel.from_working(channel.observed + offsets), *x[i + 1 :]]
        changes = fitted.lenient().value(moved) - centre[:, None]
        # Where the curve ends within the noise, the other side stands in.
        pair = np.where(np.isnan(changes[:, :2]), changes[:, 1::-1], changes[:, :2])
        own += np.einsum("anp,bnp->abp", pair, pair) / 6
        below += np.minimum(np.fmin.reduce(changes[:, 2:], axis=1), 0) ** 2
        above += np.maximum(np.fmax.reduce(changes[:, 2:], axis=1), 0) ** 2
    return replace(
        band,
        stderr=np.sqrt(band.stderr**2 + np.einsum("oop->op", own)),
        lower=band.estimate - np.sqrt(below),
        upper=band.estimate + np.sqrt(above),
        own=correlations(own),
    )


@engine_conditions()
def predict_from_reading(
    fit: Estimate, x: Any, sx: Any, level: float, covariance: bool
) -> xr.Dataset:
    inputs = fit.problem.curve.inputs
    level, points = check_level(level), read_points(fit, x, inputs)
    channels = new_channels(points, read_readings(points, inputs, sx, "sx"))
    fitted = FittedCurve.of(fit, points.rows)

    def compute(rows: slice) -> Band:
        columns = [column[rows] for column in points.columns.values()]
        return _widened(fitted, columns, [channel.take(rows) for channel in channels], level)

    band = in_blocks(compute, points.rows, fitted.cost + len(ACROSS), covariance)
    return points.label(
        band.of_mean(fit.problem.response), "the curve at a reading", level, covariance
    )
