"""Learning by experiment how a user's function may be called, and where it is linear."""

import sys
from dataclasses import dataclass, replace
from math import comb
from typing import Any

import numpy as np

from eivppl.curves.calling import Caller, Evaluator
from eivppl.curves.signature import function_name
from eivppl.errors import InputError
from eivppl.numerics.adaptive import Panels
from eivppl.numerics.arrays import Array, Indices
from eivppl.numerics.jumps import locate

# A costly function is compared with its single points at this many trials that show something.
TELLING_TRIALS = 2
# Shares of a function's size, by which its value at a point may vary with the other points.
ROUNDING, SOLVER_ERROR = 1e-12, 1e-2


@dataclass(frozen=True)
class Calling:
    """How to evaluate a function, and whether each θ, and each point too, adds to the cost."""

    evaluate: Evaluator
    pointwise: Evaluator
    by_theta: bool
    by_point: bool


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


def few_trials(theta: Array) -> Array:
    """Return one or two of each kind of `trial_parameters`, and all those among the data."""
    return theta[:, [0, 3, 4, 7, 12, 19, 22, *range(25, theta.shape[1])]]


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


def choose_calling(caller: Caller, x: Array, theta: Array) -> Calling:
    """Return the quickest way of calling that gives the same answers as one call per point."""
    caller = _working(caller, x, theta)
    few = np.resize(x.T, (caller.outputs + 1, len(x))).T  # Not square, so its axes are told apart.
    turned = replace(caller, outputs_last=True)
    if caller.outputs > 1:
        few[0] += np.ptp(x[0]) * 1e-6 * np.arange(few.shape[1])
        few = few[:, np.argsort(few[0])]
        for trial in theta.T:
            if turned.attempt([*few.copy(), *trial], few.shape[1:]) is not None:
                caller = turned
                break
            if caller.attempt([*few.copy(), *trial], few.shape[1:]) is not None:
                break
    if not _takes_apart(caller, x, theta[:, 0]) and _broadcasts(caller, x, theta):
        return Calling(caller.broadcast, caller.pointwise, False, False)
    vectorised = _vectorised(caller, x, theta)
    if vectorised is None and x[0].min() < 0 < np.median(x[0]):
        # A solver may take only one side of zero at a time.
        x = x[:, x[0] > 0]
        vectorised = _vectorised(replace(caller, ordered=True), x, theta)
    if vectorised is None:
        return Calling(caller.pointwise, caller.pointwise, True, True)
    if _loops(vectorised, x, theta):
        return Calling(replace(vectorised, ordered=True).grouped, caller.pointwise, True, True)
    return Calling(vectorised.grouped, caller.pointwise, True, False)


def _vectorised(caller: Caller, x: Array, theta: Array) -> Caller | None:
    """Return a caller that passes vectors of inputs, if they give the values of single points."""
    ordered, telling, has_failed = replace(caller, ordered=True), 0, False
    chosen: Caller | None = None
    for trial in theta.T:
        if telling == TELLING_TRIALS:
            break
        way = chosen or caller
        if (inside := way.together(x, trial)) is None and not way.ordered:
            inside = (way := ordered).together(x, trial)
        if inside is None:
            has_failed = True
            continue
        alone = _alone(way, x, trial, inside)
        if not _within(inside, alone, SOLVER_ERROR):
            if not way.ordered:
                _check_independent(caller, inside, alone)
            return None
        if way.end is None and not _within(inside, alone, ROUNDING):
            way = _ended(ordered, x, trial) or way
        if not _is_faithful(way, beyond(x), trial, x.shape[1]):
            return None
        chosen, telling = way, telling + (len(np.unique(inside[np.isfinite(inside)])) > 1)
    if has_failed and not telling:
        return None  # Only a guard, as in `if a < 0: return 0 * x`, let a vector through.
    # A branch on the whole vector, as in `if any(x < c)`, shows only where θ sets it off.
    ends = x[:, [x[0].argmin(), x[0].argmax()]]
    if chosen and all(_is_faithful(chosen, ends, trial, 2) for trial in few_trials(theta).T):
        return chosen
    return None


def _is_faithful(caller: Caller, x: Array, theta: Array, rows: int) -> bool:
    """Return whether a vector fails or gives the values of its points, the first `rows` of data."""
    if (together := caller.together(x, theta)) is None:
        return True
    if caller.end is None:
        return _within(together, _alone(caller, x, theta, together), 1e-6)
    # Before its start a solver extrapolates, where for a single point it would run backward.
    together = together[:, :rows]
    return _within(together, _alone(caller, x[:, :rows], theta, together), SOLVER_ERROR)


def _alone(caller: Caller, x: Array, theta: Array, together: Array) -> Array:
    """Return f by single points. A solver may refuse zero alone, as a span of no length."""
    alone = caller.pointwise([*x, *theta], lenient=True)
    return np.where(np.isnan(alone) & (x[0] == 0), together, alone)


def _within(first: Array, second: Array, share: float) -> bool:
    """Return whether results differ by at most a share of the largest, and are undefined alike."""
    defined = np.isfinite(second)
    scale = np.where(defined, np.abs(second), 0).max(axis=-1, keepdims=True)
    return bool(
        np.where(defined, np.abs(first - second) <= share * scale, ~np.isfinite(first)).all()
    )


def _ended(ordered: Caller, x: Array, theta: Array) -> Caller | None:
    """Return a caller with a fixed last input, if that makes each value independent of the rest.

    A solver's steps, and so its small errors, depend on where it is told to stop.
    """
    if len(x) > 1:
        return None
    ended, first = replace(ordered, end=x.max() + np.ptp(x) / 2), x[0] <= np.median(x)
    whole, part = ended.together(x, theta), ended.together(x[:, first], theta)
    last = ended.together(x[:, ~first], theta) if not first.all() else None
    if whole is None or part is None or last is None:
        return None
    alike = _within(part, whole[:, first], ROUNDING) and _within(last, whole[:, ~first], ROUNDING)
    return ended if alike else None


def _loops(caller: Caller, x: Array, theta: Array) -> bool:
    """Return whether a function that takes vectors goes through their points one by one.

    Its work is counted in Python's calls which, unlike time, are the same in every run.
    """
    if sys.getprofile() is not None:
        return False
    low, span = x.min(axis=1)[:, None], np.ptp(x, axis=1)[:, None]

    def work(points: int, trial: Array) -> int | None:
        events: list[None] = []
        inputs = low + span * np.arange(1, points + 1) / points
        sys.setprofile(lambda *_: events.append(None))
        try:
            result = caller.attempt([*inputs, *trial], (points,))
        finally:
            sys.setprofile(None)
        return None if result is None else len(events)

    for trial in theta.T:
        if (little := work(5, trial)) and (much := work(31, trial)):
            return much > 2 * little
    return False


def _takes_apart(caller: Caller, x: Array, theta: Array) -> bool:
    """Return whether arguments become Python objects, as where `np.vectorize` hides a loop."""
    kinds = set()

    class Watched(np.ndarray[Any, Any]):
        def __array_finalize__(self, _: object) -> None:
            kinds.add(self.dtype.kind)

    arguments = np.broadcast_arrays(*x[:, :2], *theta)
    caller.attempt([argument.copy().view(Watched) for argument in arguments], arguments[0].shape)
    return "O" in kinds


def _broadcasts(caller: Caller, x: Array, theta: Array) -> bool:
    """Return whether arrays of parameters give the values of single points, at every trial."""
    wide = beyond(x)
    shape = theta.shape[1], wide.shape[1]
    grid = np.array(np.broadcast_arrays(*wide, *theta[:, :, None]))
    layouts: list[list[Any]] = [
        [*grid[: len(x)].copy(), *theta[:, :, None].copy()],
        [*grid.reshape(len(grid), -1).copy()],
        [*grid[: len(x)].reshape(len(x), 1, *shape).copy(), *theta[:, :, None].copy()],
    ]
    results = []
    for values in layouts:
        if (result := caller.attempt(values, values[0].shape)) is None:
            return False
        results.append(result.reshape(-1, *shape))
    truth = caller.pointwise([*wide, *theta[:, :, None]], lenient=True)
    # Plain numbers as parameters must serve too.
    plain = [
        caller.attempt([*wide.copy(), *trial], shape[1:]) for trial in theta.T[:TELLING_TRIALS]
    ]
    return all(agree(result, truth) for result in results) and all(
        result is None or agree(result, truth[:, i]) for i, result in enumerate(plain)
    )


def linear_parameters(
    evaluate: Evaluator, x: Array, theta: Array, costly: bool = False
) -> tuple[int, ...]:
    """Return parameters in which the function is jointly affine at every trial.

    A `costly` function is first tried at one, which is enough to rule most parameters out.
    """

    def at(trials: Array) -> Array:
        return evaluate([*x, *trials[:, :, None]], True)

    def is_affine(theta: Array, other: Array, indices: list[int]) -> bool:
        step = np.zeros_like(theta)
        step[indices] = (other - theta)[indices]
        start, middle, end = at(theta), at(theta + 0.37 * step), at(theta + step)
        size = np.abs([start, middle, end]).max(axis=(0, 3))[..., None]
        bends = np.abs(middle - start - 0.37 * (end - start)) > 1e-11 * size + 1e-300
        if bends.any() or (np.isfinite(start) != np.isfinite(end)).any():
            return False
        # A parameter that made no difference at any trial has shown nothing.
        step[indices[:-1]] = 0.0
        return theta.shape[1] == 1 or bool(
            (np.abs(at(theta + step) - start) > 1e-3 * size + 1e-300).any()
        )

    other = np.roll(theta, 1, axis=1)
    stages = [slice(1, 2)] * costly + [slice(None)]
    linear: list[int] = []
    for index in range(len(theta)):
        if all(is_affine(theta[:, some], other[:, some], [*linear, index]) for some in stages):
            linear.append(index)
    return tuple(linear)


def relative_noise(evaluate: Evaluator, x: Array, theta: Array) -> float:
    """Return the relative error of a function that rounds its result: 3e-8 in float32, or else 0.

    Such a function stays as it is when θ barely changes. Its error shows in high differences along
    longer lines in θ (Moré and Wild's idea), of which the smoothest is believed.
    """
    order, spacings = 6, np.array([1e-2, 1e-4, 1e-6, 1e-11])
    barely = evaluate([*x[:, :3], *(theta[:, :3, None] * [1, 1 + spacings[-1]])[..., None]], True)
    if (np.abs(np.diff(barely, axis=2)) > 0).mean(axis=(2, 3)).min() > 0.5:
        return 0.0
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
    errors, x = [], x[:, x[0] != 0] if x[0].any() else x  # See `_alone`.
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
