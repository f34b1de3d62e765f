"""Nonlinear least squares for a batch of problems at once.

A Jacobian is (batch, parameters, points) and belongs to the fitted values, so that a step δ
changes the residuals (batch, points) by −δ·J.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf, isfinite

import numpy as np

from eivppl.numerics.arrays import Array, Indices, Mask
from eivppl.numerics.compiled import dense, kernel
from eivppl.numerics.qr import (
    BLOCK,
    Penalty,
    add_ridge,
    column_norm,
    dense_penalty,
    factorise,
    substitute,
)

# What is kept of each member of a batch between steps.
COST, SLACK, FLOOR, DAMPING, FALL, LAST_FALL = range(6)
MOST_DAMPING = 1e8


@dataclass
class Linearisation:
    """A batch of least-squares problems at a point. `cost` is on the scale of Σ residual².

    `slack` is what the cost would still fall by at this θ, if it has hidden variables of its own.
    """

    cost: Array
    residual: Array
    jacobian: Array
    penalty: Penalty | None = None
    slack: Array | float = 0.0


@dataclass(frozen=True)
class Solution:
    theta: Array
    cost: Array
    converged: Mask
    iterations: int


def normal_equations(
    jacobian: Array, residual: Array, axes: Array, penalty: Penalty | None
) -> tuple[Array, Array]:
    """Return the curvature (batch, axes, axes) and the pull (batch, axes, 1) along `axes`."""
    turned = axes.mT @ jacobian
    gram, pull = turned @ turned.mT, turned @ residual[..., None]
    if penalty is not None:
        gram += (axes.mT * penalty[1][:, None]) @ axes
        pull += axes.mT @ penalty[0][..., None]
    return gram, pull


def minimise(
    evaluate: Callable[[Array, Indices], Linearisation],
    start: Array,
    box: tuple[Array, Array],
    tolerance: float,
    iterations: int,
) -> Solution:
    """Run Levenberg-Marquardt from each row of `start`, within the bounds `box`.

    `evaluate(theta, members)` is asked only about the members of the batch that still move. One
    stops when the fall in cost that remains is under `tolerance` times its residual variance,
    that is, within √tolerance standard errors of its minimum.
    """
    batch, size = start.shape
    bounds = np.array(box, dtype=float)
    theta = dense(np.minimum(np.maximum(start, bounds[0]), bounds[1]), start.shape)
    trial, members, moving = theta.copy(), np.arange(batch), batch
    state, near = np.zeros((6, batch)), np.zeros(batch, dtype=bool)
    triangles, slopes = np.empty((batch, size, size + 1)), np.empty((batch, size))
    iteration = 0
    while moving:
        point = evaluate(trial[:moving].copy(), members[:moving].copy())
        shape = moving, size, point.residual.shape[1]
        moving = _advance(
            dense(point.cost, (moving,)),
            dense(point.slack, (moving,)),
            dense(point.residual[:, None], (moving, 1, shape[2])),
            dense(point.jacobian, shape),
            *dense_penalty(point.penalty, moving, size),
            members,
            trial,
            theta,
            triangles,
            slopes,
            state,
            near,
            bounds,
            float(tolerance),
            iteration == 0,
            iteration == iterations,
        )
        iteration += 1
    return Solution(theta, state[COST], near, min(iteration, iterations))


@kernel
def _advance(
    costs: Array,
    slacks: Array,
    residuals: Array,
    jacobians: Array,
    prior_slopes: Array,
    curvatures: Array,
    members: Indices,
    trial: Array,
    theta: Array,
    triangles: Array,
    slopes: Array,
    state: Array,
    near: Mask,
    bounds: Array,
    tolerance: float,
    first: bool,
    last: bool,
) -> int:
    """Accept or refuse each member's trial point, and put the next in its place.

    The arguments up to `trial` are by member that still moves, and the next five by member of the
    whole batch. Those that go on moving are brought to the front, and counted.
    """
    count, size, points = jacobians.shape
    triangle, block = np.empty((size, size + 1)), np.empty((size + 1, BLOCK + size))
    slope, step, moving = np.empty(size), np.empty((1, size)), 0
    for at in range(count):
        m, cost, reach = members[at], costs[at], inf
        allowed = inf if first else state[COST, m] * (1 + 1e-6 if near[m] else 1.0)
        better = cost < allowed and isfinite(cost)
        if better:
            factorise(triangle, jacobians[at], residuals[at], block)
            for k in range(size):
                norm = column_norm(triangle, k)
                better, reach = better and isfinite(norm), min(reach, abs(trial[at, k]) * norm)
        if better:
            add_ridge(triangle, curvatures[at], block)
            for k in range(size):
                theta[m, k], slopes[m, k] = trial[at, k], prior_slopes[at, k]
                for j in range(size + 1):
                    triangles[m, k, j] = triangle[k, j]
            state[COST, m], state[SLACK, m] = cost, slacks[at]
            state[LAST_FALL, m] = inf if first else state[FALL, m]
            state[DAMPING, m] /= 7
            if first:
                # The fit can be exact, and then residuals are as small as rounding leaves them.
                state[FLOOR, m] = 1e-18 * reach**2 + 1e-300
        elif first:
            state[COST, m] = inf
            continue
        else:
            state[LAST_FALL, m] = 0.0 if near[m] else inf
            state[DAMPING, m] = state[DAMPING, m] * 5 if state[DAMPING, m] > 0 else 1e-3
        if last:
            continue

        for k in range(size):
            push = slopes[m, k]
            for i in range(size):
                push += triangles[m, i, k] * triangles[m, i, size]
            # A parameter that is pushed against its bound sits this step out.
            low, high = theta[m, k] <= bounds[0, k], theta[m, k] >= bounds[1, k]
            free = 0.0 if (low and push < 0) or (high and push > 0) else 1.0
            for i in range(size):
                triangle[i, k] = triangles[m, i, k] * free
            slope[k], triangle[k, size] = slopes[m, k] * free, triangles[m, k, size]
        fall = substitute(step, triangle, slope, state[DAMPING, m], block)[0] + state[SLACK, m]
        state[FALL, m] = fall = fall * points / (state[COST, m] + state[FLOOR, m])
        # So near the minimum, rounding hides the gain; trust the step while the fall shrinks.
        near[m] = fall < max(tolerance, 1e-5)
        settled = near[m] and (fall < tolerance or fall >= state[LAST_FALL, m])
        for k in range(size):
            value, lower, upper = theta[m, k] + step[0, k], bounds[0, k], bounds[1, k]
            trial[moving, k] = lower if value < lower else upper if value > upper else value
            if settled:
                theta[m, k] = trial[moving, k]
        if not settled and state[DAMPING, m] < MOST_DAMPING:
            members[moving] = m
            moving += 1
    return moving


def stack_outputs(residuals: Sequence[Array], jacobians: Sequence[Array]) -> tuple[Array, Array]:
    """Join each output's residuals (batch, ...) and Jacobian (parameters, batch, ...)."""
    flat = [r.reshape(len(r), -1) for r in residuals]
    turned = [j.reshape(*j.shape[:2], -1).swapaxes(0, 1) for j in jacobians]
    if len(flat) == 1:
        return flat[0], turned[0]
    return np.concatenate(flat, axis=-1), np.concatenate(turned, axis=-1)
