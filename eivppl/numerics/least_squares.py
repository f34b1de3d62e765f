"""Nonlinear least squares for a batch of problems at once.

A Jacobian is (batch, parameters, points) and belongs to the fitted values, so that a step δ
changes the residuals (batch, points) by −δ·J.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from eivppl.numerics.arrays import Array, Indices, Mask

# Directions that move the fit by less than this, relative to their parameters, are rounding noise.
SINGULAR = 1e-13

# The slopes and curvatures, each (batch, parameters), of a log prior on single parameters.
type Penalty = tuple[Array, Array]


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


def principal_axes(jacobian: Array, curvature: Array | None = None) -> Array:
    """Return directions (batch, parameters, axes) that are orthonormal once columns are scaled.

    Along them the normal equations are close to diagonal, and so are as accurate as a QR
    factorisation, even where the parameters as written are almost perfectly correlated.
    """
    gram = jacobian @ jacobian.mT
    if curvature is not None:
        gram += curvature[..., None] * np.eye(gram.shape[-1])
    norms = np.sqrt(gram.diagonal(axis1=-2, axis2=-1))[..., None]
    scales = np.where((norms > 0) & (norms < np.inf), 1 / norms, 0.0)
    scaled = gram * scales * scales.mT
    return np.asarray(scales * np.linalg.eigh(np.where(np.isfinite(scaled), scaled, 0.0))[1])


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


def gauss_newton_step(
    point: Linearisation, frozen: Mask | None = None, damping: Array | float = 0.0
) -> tuple[Array, Array]:
    """Return Marquardt's step, and the fall in cost that an undamped one would bring.

    Parameters that are `frozen` stay where they are, and so do directions that change nothing.
    """
    jacobian, penalty = point.jacobian, point.penalty
    if frozen is not None:
        jacobian = jacobian * ~frozen[..., None]
        penalty = penalty and (penalty[0] * ~frozen, penalty[1] * ~frozen)
    axes = principal_axes(jacobian, penalty and penalty[1])
    gram, pull = normal_equations(jacobian, point.residual, axes, penalty)
    diagonal = np.einsum("...ii->...i", gram)
    diagonal[...] = np.where(diagonal > SINGULAR**2, diagonal * (1 + 1e-13), 1.0)
    fall = (pull[..., 0] ** 2 / diagonal).sum(axis=-1)
    diagonal += np.asarray(damping)[..., None]
    return (axes @ np.linalg.solve(gram, pull))[..., 0], fall


def pressed(point: Linearisation, theta: Array, lower: Array, upper: Array) -> Mask | None:
    """Return the parameters that sit on a bound and are pushed against it, if there are any."""
    if not ((theta <= lower) | (theta >= upper)).any():
        return None
    push = (point.jacobian @ point.residual[..., None])[..., 0]
    if point.penalty is not None:
        push += point.penalty[0]
    return np.asarray(((theta <= lower) & (push < 0)) | ((theta >= upper) & (push > 0)))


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
    theta = np.clip(start, *box)
    members = np.arange(len(theta))
    point = _sound(evaluate(theta, members))
    cost, converged = point.cost.copy(), np.zeros(len(theta), dtype=bool)
    # The fit can be exact, and then residuals are as small as rounding leaves them.
    reach = np.abs(theta) * np.sqrt(np.einsum("bpn,bpn->bp", point.jacobian, point.jacobian))
    floor = 1e-18 * reach.min(axis=1) ** 2 + 1e-300
    damping, last_fall = np.zeros(len(theta)), np.full(len(theta), np.inf)
    iteration = 0
    for iteration in range(1, iterations + 1):  # noqa: B007
        here = theta[members]
        step, fall = gauss_newton_step(point, pressed(point, here, *box), damping)
        fall = (fall + point.slack) * point.residual.shape[1] / (point.cost + floor[members])
        trial = np.clip(here + step, *box)
        # So near the minimum, rounding hides the gain; trust the step while the fall shrinks.
        near = (fall < max(tolerance, 1e-5)) & np.isfinite(point.cost)
        settled = near & ((fall < tolerance) | (fall >= last_fall))
        converged[members] = near
        if settled.any():
            theta[members[settled]] = trial[settled]
        moving = ~settled & (damping < 1e8) & np.isfinite(point.cost)
        if not moving.all():
            members, trial, damping = members[moving], trial[moving], damping[moving]
            near, fall = near[moving], fall[moving]
            point = _choose(point, moving)
            if not len(members):
                break
        tried = _sound(evaluate(trial, members))
        better = (tried.cost < point.cost) | (near & (tried.cost < point.cost * (1 + 1e-6)))
        point = tried if better.all() else _merge(point, tried, better)
        theta[members[better]], cost[members] = trial[better], point.cost
        last_fall = np.where(better, fall, np.where(near, 0.0, np.inf))
        damping = np.where(better, damping / 7, np.where(damping > 0, damping * 5, 1e-3))
    return Solution(theta, cost, converged, iteration)


def _sound(point: Linearisation) -> Linearisation:
    """Give infinite cost, and harmless derivatives, to members where anything is not finite."""
    check = point.cost + np.einsum("bpn,bpn->b", point.jacobian, point.jacobian)
    broken = ~np.isfinite(check)
    if broken.any():
        point.cost = np.where(broken, np.inf, point.cost)
        point.residual = np.where(broken[:, None], 0.0, point.residual)
        point.jacobian = np.where(broken[:, None, None], 0.0, point.jacobian)
    return point


def _choose(point: Linearisation, chosen: Mask) -> Linearisation:
    penalty = point.penalty and (point.penalty[0][chosen], point.penalty[1][chosen])
    return Linearisation(
        point.cost[chosen],
        point.residual[chosen],
        point.jacobian[chosen],
        penalty,
        np.broadcast_to(point.slack, chosen.shape)[chosen],
    )


def _merge(old: Linearisation, new: Linearisation, better: Mask) -> Linearisation:
    def pick(before: Array, after: Array) -> Array:
        return np.where(better.reshape(-1, *[1] * (after.ndim - 1)), after, before)

    penalty = old.penalty
    if penalty is not None and new.penalty is not None:
        penalty = pick(penalty[0], new.penalty[0]), pick(penalty[1], new.penalty[1])
    return Linearisation(
        pick(old.cost, new.cost),
        pick(old.residual, new.residual),
        pick(old.jacobian, new.jacobian),
        penalty,
        np.where(better, new.slack, old.slack),
    )


def standard_axes(jacobian: Array, curvature: Array | None = None) -> tuple[Array, Array]:
    """Return a square root of the covariance of one problem, and how well each axis is known.

    The second is the singular values of the Jacobian once its columns are scaled to unit length.
    An axis that is singular is left at unit length, so that the root is always invertible.
    """
    if curvature is not None:
        jacobian = np.hstack([jacobian, np.diag(np.sqrt(curvature))])
    norms = np.linalg.norm(jacobian, axis=1)
    norms[~(norms > 0)] = 1.0
    square = np.zeros((len(jacobian), len(jacobian)))
    triangle = np.linalg.qr((jacobian / norms[:, None]).T, mode="r")
    square[: len(triangle)] = triangle
    _, singular, directions = np.linalg.svd(square)
    return directions.T / norms[:, None] / np.where(singular > SINGULAR, singular, 1.0), singular


def stack_outputs(residuals: Sequence[Array], jacobians: Sequence[Array]) -> tuple[Array, Array]:
    """Join each output's residuals (batch, ...) and Jacobian (parameters, batch, ...)."""
    flat = [r.reshape(len(r), -1) for r in residuals]
    turned = [j.reshape(*j.shape[:2], -1).swapaxes(0, 1) for j in jacobians]
    if len(flat) == 1:
        return flat[0], turned[0]
    return np.concatenate(flat, axis=-1), np.concatenate(turned, axis=-1)
