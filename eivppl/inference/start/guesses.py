"""Guesses for parameters whose meaning is unknown, made from the scales in the data."""

import numpy as np

from eivppl.inference.start.least_squares import Trial
from eivppl.numerics.arrays import Array, finite_or, standard_deviation

MOST_FREQUENCIES = 3000


def guesses(trial: Trial, count: int, size: int, rng: np.random.Generator) -> Array:
    """Return guesses (count, size). Each is a pure number, a rate, a width, a place or a height."""
    inputs = np.array(trial.curve.inputs(trial.z[:, 0]))
    which = rng.integers(len(inputs), size=(count, size))
    spread = np.array([standard_deviation(x) or 1.0 for x in inputs])[which]
    extent = np.maximum(np.abs(inputs).max(axis=1)[which], spread)
    place = inputs[which, rng.integers(inputs.shape[1], size=which.shape)]
    height = trial.target.take(rng.integers(trial.target.size, size=which.shape))
    sign = np.where(rng.random(which.shape) < 0.7, 1.0, -1.0)
    factor = sign * 10 ** rng.uniform(-1.2, 1.2, which.shape)
    magnitude = np.abs(factor)
    number, rate = magnitude**0.6 * sign, factor / spread
    kinds = [
        *(number, number, rate, rate, factor / extent, rate / spread),
        *(factor * spread, factor * extent, place, place),
        *(height * magnitude**0.4 * sign, sign * magnitude**5),
    ]
    return np.asarray(rng.integers(len(kinds), size=which.shape).choose(kinds))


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


def anew(trial: Trial, current: Array, rng: np.random.Generator) -> Array:
    """Return guesses for a term's shape, in which some of the `current` values are kept."""
    guessed = guesses(trial, min(24 * len(current), 96), len(current), rng)
    return np.where(rng.random(guessed.shape) < 0.5 - 0.5 / len(current), current, guessed)


def at_bump(x: Array, like: Array) -> Array:
    """Return shapes that put a term on these sorted inputs, however its width is written."""
    place, width = (x[0] + x[-1]) / 2, (x[-1] - x[0]) / 2.5
    widths = [width, 2.5 * width, 1 / width, width**2, 0.5 / width**2, width / place]
    return _assigned([place], widths, like)


def at_wave(angular: float, x: Array, like: Array) -> Array:
    """Return shapes that give a term this frequency, with phases as angles and as delays."""
    rates = [angular, angular / (2 * np.pi), 2 * np.pi / angular, 1 / angular]
    span = x[-1] - x[0]
    return _assigned(rates, [0.0, 1.0, -1.0, np.pi / 2 / angular, 1 / span, span], like)


def between_rows(x: Array, current: Array) -> Array:
    """Return shapes in which one parameter at a time lies in each gap of the sorted inputs."""
    levels = np.unique(x)
    gaps = (levels[1:] + levels[:-1]) / 2
    shapes = np.where(np.eye(len(current), dtype=bool), gaps[:, None, None], current)
    return shapes.reshape(-1, len(current))


def _assigned(keys: list[float], companions: list[float], like: Array) -> Array:
    """Give each parameter in turn each key, and the rest companions or a like term's values."""
    size = like.shape[1]
    rest = np.tile(np.array(companions)[:, None], size)
    if size > 2:
        # Too many combinations to try them all. A parameter may also be a plain share.
        choices = np.vstack([rest, like[:2], np.full((3, size), 0.5)])
        picks = np.random.default_rng(0).integers(len(choices), size=(40, size))
        rest = choices[picks, np.arange(size)]
    rest = np.vstack([rest, like])[: 1 if size == 1 else None]
    shapes = np.where(np.eye(size, dtype=bool)[:, None, None], np.array(keys)[:, None, None], rest)
    return finite_or(shapes.reshape(-1, size), 1.0)
