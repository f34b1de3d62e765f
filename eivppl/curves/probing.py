"""Learning by experiment how a user's function may be called, and where it is linear."""

from collections.abc import Callable
from dataclasses import replace
from math import comb
from typing import Any

import numpy as np

from eivppl.curves.calling import Caller
from eivppl.curves.signature import function_name
from eivppl.errors import InputError
from eivppl.numerics.adaptive import Panels
from eivppl.numerics.arrays import Array, Indices
from eivppl.numerics.jumps import locate

type Evaluator = Callable[..., Array]


def trial_parameters(x: Array, count: int) -> Array:
    """Return (count, trials) values of θ of both signs, of order one and on the scales of x."""
    rng = np.random.default_rng(0)
    size, spread = np.abs(x).max() or 1.0, np.ptp(x, axis=1).max() or 1.0
    scales = np.array([1.0, 1.0, size, 1 / size, spread, 1 / spread])
    plain = np.ones((count, 1)) * [1, 1, 1, 1 / size, spread]
    mixed = rng.choice(scales, (count, 14))
    signed = rng.choice([-1.0, 1.0], (count, 6)) * rng.choice([*scales, 100.0], (count, 6))
    trials = np.hstack([plain, mixed, signed, -np.ones((count, 1))])
    trials *= rng.uniform(0.5, 1.5, trials.shape)
    # Each parameter in turn is a place among the data.
    located = np.where(np.eye(count), np.median(x[0]), rng.uniform(0.5, 1.5, count) * spread)
    return np.hstack([trials, located])


def beyond(x: Array) -> Array:
    """Return x and some points outside its range, where true inputs may also be sought."""
    low, high = x.min(axis=1), x.max(axis=1)
    return np.column_stack([x, low - (high - low) / 3, high + (high - low) / 3, -np.abs(high)])


def agree(first: Array | None, second: Array) -> bool:
    """Return whether two results are equal, but for rounding, and undefined at the same points."""
    if first is None or first.shape != second.shape:
        return False
    defined = np.isfinite(second)
    scale = np.where(defined, np.abs(second), 0).max(axis=-1, keepdims=True)
    close = np.abs(first - second) <= 1e-6 * np.abs(second) + 1e-12 * scale
    return bool(np.where(defined, close, ~np.isfinite(first)).all())


def choose_evaluator(caller: Caller, x: Array, theta: Array) -> Evaluator:
    """Return the quickest way of calling that gives the same answers as one call per point."""
    caller = _working(caller, x, theta)
    rows, wide = x.shape[1], beyond(x)
    truth = caller.pointwise([*wide, *theta[:, :, None]], lenient=True)
    few = np.resize(x.T, (caller.outputs + 1, len(x))).T  # Not square, so its axes are told apart.
    turned = replace(caller, outputs_last=True)
    if caller.outputs > 1 and any(
        turned.attempt([*few.copy(), *trial], few.shape[1:]) is not None for trial in theta.T
    ):
        caller = turned
    takes_vectors = False
    for trial, expected in zip(theta.T, truth.transpose(1, 0, 2), strict=True):
        inside = caller.attempt([*x.copy(), *trial], (rows,))
        if inside is None:
            continue
        if not agree(inside, expected[:, :rows]):
            _check_independent(caller, inside, expected[:, :rows])
            return caller.pointwise
        outside = caller.attempt([*wide.copy(), *trial], wide.shape[1:])
        if outside is not None and not agree(outside, expected):
            return caller.pointwise
        takes_vectors = True
    if not takes_vectors:
        return caller.pointwise

    shape = truth.shape[1:]
    grid = np.array(np.broadcast_arrays(*wide, *theta[:, :, None]))
    layouts: list[tuple[list[Any], Array]] = [
        ([*grid[: len(x)].copy(), *theta[:, :, None].copy()], truth),
        ([*grid.reshape(len(grid), -1).copy()], truth.reshape(len(truth), -1)),
        ([*grid[: len(x)].reshape(len(x), 1, *shape).copy(), *theta[:, :, None]], truth[:, None]),
    ]
    for values, expected in layouts:
        if not agree(caller.attempt(values, expected.shape[1:]), expected):
            return caller.grouped
    return caller.broadcast


def linear_parameters(evaluate: Evaluator, x: Array, theta: Array) -> tuple[int, ...]:
    """Return parameters in which the function is jointly affine at every trial."""

    def at(trials: Array) -> Array:
        return evaluate([*x, *trials[:, :, None]], True)

    start, other = at(theta), np.roll(theta, 1, axis=1)
    linear: list[int] = []
    for index in range(len(theta)):
        step = np.zeros_like(theta)
        step[[*linear, index]] = (other - theta)[[*linear, index]]
        alone = np.where(np.arange(len(theta))[:, None] == index, other, theta)
        middle, end = at(theta + 0.37 * step), at(theta + step)
        size = np.abs([start, middle, end]).max(axis=(0, 3))[..., None]
        bends = np.abs(middle - start - 0.37 * (end - start)) > 1e-11 * size + 1e-300
        # A parameter that made no difference at any trial has shown nothing.
        moves = np.abs(at(alone) - start) > 1e-3 * size + 1e-300
        has_holes = np.isfinite(start) != np.isfinite(end)
        if moves.any() and not bends.any() and not has_holes.any():
            linear.append(index)
    return tuple(linear)


def relative_noise(evaluate: Evaluator, x: Array, theta: Array) -> float:
    """Return the relative error of a function that rounds its result: 3e-8 in float32, or else 0.

    Such a function stays as it is when θ barely changes. Its error shows in high differences along
    longer lines in θ (Moré and Wild's idea), of which the smoothest is believed.
    """
    order, spacings = 6, np.array([1e-2, 1e-4, 1e-6, 1e-11])
    lines = 1 + spacings[:, None] * np.arange(order + 2)
    values = evaluate([*x[:, :3], *(theta[:, :3, None, None] * lines)[..., None]], True)
    squares = np.mean(np.diff(values, order, axis=3) ** 2, axis=(3, 4)) / comb(2 * order, order)
    noise = np.sqrt(squares) / np.abs(values).max(axis=(3, 4))
    changes = (np.diff(values, axis=3) != 0).mean(axis=(3, 4)) > 0.5
    least = np.where(changes & np.isfinite(noise), noise, np.inf).min(axis=2)
    least = np.where(changes[..., -1], 0.0, least)[least < np.inf]
    return float(np.median(least)) if len(least) else 0.0


def has_jumps(evaluate: Evaluator, x: Array, theta: Array) -> bool:
    """Return whether the function jumps, at some trial, on a line across the inputs' ranges."""
    low, span = x.min(axis=1)[:, None, None], np.ptp(x, axis=1)[:, None, None]
    # The first are on the scales of x, and the last put each parameter in turn among the data.
    trials = theta[:, [*range(5), *range(-len(theta), 0)]]

    def values(shares: Array, chosen: Indices) -> Array:
        return evaluate([*(low + span * shares), *trials[:, chosen]], True)

    lines = np.arange(trials.shape[1])
    found = locate(values, Panels(lines, lines * 0.0, lines * 0.0 + 1))
    if not len(found.line):
        return False
    # An adaptive solver makes small jumps too, but not where an input equals a parameter.
    sides = values(np.array([found.left, found.right]), found.line)
    large = np.abs(sides[:, 1] - sides[:, 0]) > 0.2 * np.abs(sides).max(axis=1)
    placed = np.abs(low + span * found.left - trials[:, found.line]) < 1e-9 * span
    return bool(large.any() or placed.any())


def _working(caller: Caller, x: Array, theta: Array) -> Caller:
    """Return a caller that can evaluate single points, or raise what the function raises."""
    errors = []
    for trial in theta.T:
        for candidate in (caller, replace(caller, needs_arrays=True)):
            try:
                candidate.pointwise([*x, *trial])
            except InputError as error:
                errors.append(error)
            else:
                return candidate
    # It may be defined on only part of the data, or for parameters unlike any of the trials.
    if np.isfinite(caller.pointwise([*x, *theta[:, :, None]], lenient=True)).any():
        return caller
    if isinstance(errors[0].__cause__, ValueError | AssertionError):
        return caller
    raise errors[0]


def _check_independent(caller: Caller, together: Array, alone: Array) -> None:
    both = np.isfinite(together) & np.isfinite(alone)
    if both.any() and np.abs(together - alone)[both].max() > 1e-2 * np.abs(together[both]).max():
        raise InputError(
            f"The value of the curve {function_name(caller.call.function)} at one row depends on "
            "the other rows, as with x.mean(), x[0] or a cumulative sum. Each row's true input "
            "is sought separately, so compute such numbers outside the function."
        )
