"""Newton's method in a trust region, within bounds and on a constraint."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from eivppl.inference.marginal.posterior import Marginal, Point
from eivppl.model.parameters.posterior import Posterior
from eivppl.numerics.arrays import Array

# Damping relative to the complete-data information: 0 is Newton's step, and 1 about an EM step.
DAMPINGS = np.concatenate([[0.0], np.geomspace(1e-6, 1e5, 34)])
# No log sd, log ratio or standardised mean moves by more than this in one step.
LONGEST_STEP = 1.2
# A gain under this can be lost in the error of the integrals.
NOISY_GAIN = 0.02


class Constraint(Protocol):
    """A surface in the coordinates that a search must stay on."""

    def normal(self, coordinates: Array) -> Array: ...

    def onto(self, coordinates: Array) -> Array:
        """Return a point of the surface near these coordinates, or NaN if none is found."""


class Quadratic:
    """The log posterior's local model, made concave, for steps at right angles to `normals`.

    Attributes
    ----------
    axes : array
        Directions in the coordinates, of unit length in the metric, along which it is diagonal.
    curvatures, slopes : array
        Along those axes. A curvature is the share of the complete-data information observed.
    held : list of int
        The coordinates that the normals involve.
    """

    def __init__(self, posterior: Posterior, point: Point, normals: Sequence[Array] = ()) -> None:
        derivatives, directions = point.derivatives, posterior.directions
        free, self.normals = np.eye(len(directions)), list(normals)
        if self.normals:
            rows = np.array(normals) @ directions
            rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
            free = np.linalg.qr(rows.T, mode="complete")[0][:, len(normals) :]
        scales, turn = np.linalg.eigh(free.T @ derivatives.metric @ free)
        unit = free @ turn / np.sqrt(np.maximum(scales, 1e-12))
        curvatures, turn = np.linalg.eigh(unit.T @ derivatives.information @ unit)
        self.curvatures = np.maximum(np.abs(curvatures), 1e-11)
        self.slopes = derivatives.gradient @ unit @ turn
        self.axes = directions @ (unit @ turn)
        self.held: list[int] = []
        for involved in map(np.flatnonzero, normals):
            self.held += involved.tolist()
            if len(involved) == 1:
                self.axes[involved] = 0.0  # Rounding must not move it off its bound.
        self._nuisance = posterior.layout.theta.stop

    @property
    def gain(self) -> float:
        """How much a full Newton step promises."""
        return 0.5 * float(self.slopes**2 @ (1 / self.curvatures))

    @property
    def root(self) -> Array:
        """A square root of the covariance."""
        return np.asarray(self.axes / np.sqrt(self.curvatures))

    def step(self, radius: float) -> tuple[Array, float, float]:
        """Return the least damped step within `radius`, its length, and the gain it promises."""
        moves = self.slopes / (self.curvatures + DAMPINGS[:, None])
        lengths = np.sqrt((moves * moves).sum(axis=1))
        reach = np.abs(moves @ self.axes[self._nuisance :].T).max(axis=1, initial=0.0)
        allowed = (lengths <= radius) & (reach <= LONGEST_STEP)
        move = (
            moves[allowed.argmax()] if allowed.any() else moves[-1] * min(radius / lengths[-1], 1)
        )
        gain = move @ (self.slopes - 0.5 * self.curvatures * move)
        return self.axes @ move, float(np.sqrt(move @ move)), float(gain)


def local_model(posterior: Posterior, point: Point, on: Constraint | None = None) -> Quadratic:
    """Return the local model on a constraint, with any coordinate held that a bound stops."""
    here, normals = point.coordinates, [] if on is None else [on.normal(point.coordinates)]
    while True:
        quadratic = Quadratic(posterior, point, normals)
        if not posterior.bounded:
            return quadratic
        step, (lower, upper) = quadratic.step(np.inf)[0], posterior.box
        pressed = np.flatnonzero(((here <= lower) & (step < 0)) | ((here >= upper) & (step > 0)))
        if not len(pressed):
            return quadratic
        normals.append(np.eye(len(here))[pressed[0]])


def advance(
    posterior: Posterior, origin: Array, step: Array, held: Sequence[int], on: Constraint | None
) -> Array:
    """Take a step along the valley, or as much of it as the bounds allow."""
    step = posterior.valley.bend(origin, step, held)
    reached = origin + step
    if posterior.bounded:
        wall = np.where(step < 0, *posterior.box)
        with np.errstate(all="ignore"):
            room = np.where((step != 0) & (wall != origin), (wall - origin) / step, np.inf)
        share = min(1.0, room.min())
        reached = np.where(room <= share, wall, origin + share * step).clip(*posterior.box)
    return np.asarray(reached if on is None else on.onto(reached))


def maximise(
    marginal: Marginal,
    start: Array,
    tolerance: float,
    *,
    final: bool = False,
    on: Constraint | None = None,
    iterations: int = 80,
    to_beat: float = -np.inf,
) -> Point:
    """Climb until less than `tolerance` remains to be gained, then take that last step unseen.

    `final` makes the integrals and the information good enough to report. The search gives up
    early, unconverged, once the log-likelihood is plainly going to miss `to_beat`.
    """
    posterior, likelihood, policy = marginal.posterior, marginal.likelihood, marginal.model.policy
    newton_from = 0 if final else policy.gauss_newton_steps
    point = marginal.at(start, final, curved=not newton_from)
    radius, stumbles, values = np.inf, 0, list[float]()
    for iteration in range(iterations if point.value > -np.inf else 0):
        quadratic = local_model(posterior, point, on)
        values.append(point.value)
        enough = max(tolerance, policy.least_gain, NOISY_GAIN * (stumbles > 2))
        stalled = iteration >= 12 and point.value < values[-12] + policy.stalled_gain
        if quadratic.gain < enough or stalled:
            step, _, gain = quadratic.step(policy.unseen_step)
            return _unseen(
                posterior,
                point,
                advance(posterior, point.coordinates, step, quadratic.held, on),
                gain,
            )
        if iteration and point.log_likelihood + 4 * quadratic.gain + 0.5 < to_beat:
            break
        step, length, promised = quadratic.step(radius)
        noisy, memory = quadratic.gain < NOISY_GAIN, likelihood.memory.copy()
        worth = point.value - NOISY_GAIN / 2 * (noisy and stumbles < 2)
        reached = advance(posterior, point.coordinates, step, quadratic.held, on)
        trial = marginal.at(reached, final, iteration >= newton_from, worth)
        if trial.value - point.value < 0.25 * promised:
            radius, stumbles = length / 3, stumbles + noisy
        else:
            radius = max(radius, 2.5 * length)
        if trial.value > worth:
            point = trial
        else:
            likelihood.memory = memory
        if radius < 1e-7:
            break
    return point


def _unseen(posterior: Posterior, point: Point, coordinates: Array, gain: float) -> Point:
    value = point.value + gain
    return replace(
        point,
        coordinates=coordinates,
        value=value,
        log_likelihood=value - float(posterior.log_prior(coordinates)),
        derivatives=replace(point.derivatives, gradient=0 * point.derivatives.gradient),
        converged=True,
    )
