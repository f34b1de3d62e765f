"""The curve at a noisy reading, as in ISO 6143: no output noise, and no pull to the population."""

from dataclasses import replace
from math import inf, sqrt
from typing import Any

import numpy as np
import xarray as xr

from eivppl.model.noise.channel import Channel
from eivppl.numerics.arrays import Array
from eivppl.numerics.conditions import engine_conditions
from eivppl.results.estimate import Estimate
from eivppl.results.predictions.band import Band, correlations, in_blocks
from eivppl.results.predictions.curve import FittedCurve
from eivppl.results.predictions.points import read_points
from eivppl.results.uncertainty import Wald, check_level, multiplier

# The three-point Gauss-Hermite rule: these have weight 1/6, and the reading itself the rest.
HERMITE = np.array([-sqrt(3), sqrt(3)])
# Places within a reading's interval, so that a turning point inside it is noticed.
ACROSS = np.linspace(-1, 1, 12)


def _freedom(uncertainty: Wald, channel: Channel) -> float:
    """Return the degrees of freedom that an estimated sd is worth."""
    if channel.level is None:
        return inf
    row = uncertainty.root[uncertainty.model.layout.index[channel.level]]
    return max(0.5 / float(row @ row), 1.0) if row.any() else inf


def _widened(fitted: FittedCurve, x: list[Array], channels: list[Channel], level: float) -> Band:
    """Add each input's noise to the curve's band.

    An input's interval is carried through the curve itself, and the reaches of all the sources
    are added in squares on each side, so that bends and asymmetric errors keep their shape.
    """
    uncertainty, band, centre = fitted.uncertainty, fitted.band(x, level), fitted.value(x)
    below, above = (band.estimate - band.lower) ** 2, (band.upper - band.estimate) ** 2
    own = np.zeros((len(centre), *centre.shape))
    for i, channel in enumerate(channels):
        if not np.any(channel.sd):
            continue
        scores = np.append(HERMITE, ACROSS * multiplier(level, _freedom(uncertainty, channel)))
        offsets = -channel.complete_law(fitted.levels).error_at(-scores[:, None])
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
    channels = [points.channel(reading) for reading in points.readings(inputs, sx, "sx")]
    fitted = FittedCurve.of(fit, points.rows)

    def compute(rows: slice) -> Band:
        columns = [column[rows] for column in points.columns.values()]
        return _widened(fitted, columns, [channel.take(rows) for channel in channels], level)

    band = in_blocks(compute, points.rows, fitted.cost + len(ACROSS), covariance)
    return points.label(
        band.of_mean(fit.problem.response), "the curve at a reading", level, covariance
    )
