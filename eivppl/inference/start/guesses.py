"""Guesses for parameters whose meaning is unknown, made from the scales in the data."""

import numpy as np

from eivppl.inference.start.least_squares import Trial
from eivppl.numerics.arrays import Array

MOST_FREQUENCIES = 3000


def guesses(trial: Trial, count: int, size: int, rng: np.random.Generator) -> Array:
    """Return guesses (count, size). Each is a pure number, a rate, a width, a place or a height."""
    inputs = np.array(trial.curve.inputs(trial.z[:, 0]))
    which = rng.integers(len(inputs), size=(count, size))
    spread = np.where(inputs.std(axis=1) > 0, inputs.std(axis=1), 1.0)[which]
    extent = np.maximum(np.abs(inputs).max(axis=1)[which], spread)
    place = inputs[which, rng.integers(inputs.shape[1], size=which.shape)]
    height = rng.choice(trial.target.ravel(), which.shape)
    sign = np.where(rng.random(which.shape) < 0.7, 1.0, -1.0)
    factor = sign * 10 ** rng.uniform(-1.2, 1.2, which.shape)
    kinds = [
        *(np.abs(factor) ** 0.6 * sign, np.abs(factor) ** 0.6 * sign),
        *(factor / spread, factor / spread, factor / extent, factor / spread**2),
        *(factor * spread, factor * extent, place, place),
        *(height * np.abs(factor) ** 0.4 * sign, sign * np.abs(factor) ** 5),
    ]
    return np.asarray(np.choose(rng.integers(len(kinds), size=which.shape), kinds))


def frequencies(trial: Trial, rows: int, has_phase: bool) -> Array:
    """Return a grid fine enough to catch an oscillation, as frequencies and as periods.

    It ends where the rows are too sparse, or their inputs too noisy, to show one.
    """
    curve, grids = trial.curve, []
    for index, x in enumerate(curve.inputs(trial.z[:, 0])):
        span = np.ptp(x)
        if span == 0:
            continue
        highest = np.pi * rows / span
        if index in curve.noisy and not curve.log_inputs[position := curve.noisy.index(index)]:
            highest = min(highest, 2.5 / max(float(np.median(curve.scales[position])), 1e-300))
        # With no phase to absorb it, an error in frequency grows with the distance from x = 0.
        step = 0.8 / (span if has_phase else max(span, np.abs(x).max()))
        angular = np.linspace(
            step, max(highest, step), int(np.clip(highest / step, 2, MOST_FREQUENCIES))
        )
        grids += [angular, angular / (2 * np.pi), 2 * np.pi / angular, 1 / angular]
    return np.concatenate(grids) if grids else np.ones(1)
