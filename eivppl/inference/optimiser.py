"""Newton's method on the posterior with x* integrated out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.inference.marginal.louis import Derivatives, louis, untwisted
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.parameters.valley import Valley, bends_sharply, level_linear
from eivppl.numerics.arrays import Array

# Damping relative to the complete-data information: 0 is Newton's step, and 1 about an EM step.
DAMPINGS = np.concatenate([[0.0], np.geomspace(1e-6, 1e5, 34)])
# No log sd, log ratio or standardised mean moves by more than this in one step.
LONGEST_STEP = 1.2
GAUSS_NEWTON_ITERATIONS = 6
# A flexible curve has settled when this little is left to gain, or so many steps gain so little.
FLEXIBLE_TOLERANCE = 0.02
STALLED_STEPS, STALLED_GAIN = 12, 0.15


@dataclass(frozen=True)
class Point:
    """The log posterior at some coordinates, with derivatives along the posterior's directions.

    Attributes
    ----------
    error : float
        The largest estimated relative error of any row's integral.
    held : tuple of int
        Coordinates that a bound stopped, once `maximise` has returned the point.
    """

    coordinates: Array
    value: float
    log_likelihood: float
    derivatives: Derivatives
    error: float = 0.0
    converged: bool = False
    held: tuple[int, ...] = ()
    iterations: int = 0


@np.errstate(all="ignore")
def evaluate(
    posterior: Posterior,
    likelihood: Likelihood,
    coordinates: Array,
    fine: bool,
    curved: bool = True,
    worth: float = -np.inf,
) -> Point:
    """Evaluate the log posterior, and its derivatives unless it is plainly not above `worth`."""
    gradient, curvature = posterior.prior_derivatives(coordinates)
    metric = np.zeros_like(curvature)
    count = len(posterior.basis)
    metric[:count, :count] = np.abs(curvature[:count, :count].diagonal()) * np.eye(count)
    derivatives, twist = Derivatives(gradient, curvature, metric), np.zeros((count,) * 3)
    log_prior, log_likelihood, error = float(posterior.log_prior(coordinates)), 0.0, 0.0
    for conditional, rule in likelihood.blocks(coordinates, fine):
        log_likelihood += float((rule.log_integral + conditional.log_remainder).sum())
        error = max(error, float(np.max(rule.error)))
        whole = conditional.model.rows == posterior.model.rows
        if not log_likelihood > (worth - log_prior if whole else -np.inf):
            return Point(coordinates, -np.inf, -np.inf, derivatives)
        block, more = louis(rule.spread(conditional), rule, posterior.basis, curved)
        derivatives, twist = derivatives + block, twist + more
    if not np.isfinite(derivatives.information.sum() + log_prior):
        return Point(coordinates, -np.inf, -np.inf, derivatives)
    if twist.any():
        derivatives = untwisted(derivatives, twist)
    return Point(coordinates, log_likelihood + log_prior, log_likelihood, derivatives, error)


class Quadratic:
    """The log posterior's local model, made concave, with some coordinates held still.

    Attributes
    ----------
    axes : array
        Directions in the coordinates, of unit length in the metric, along which it is diagonal.
    curvatures, slopes : array
        Along those axes. A curvature is the share of the complete-data information observed.
    """

    def __init__(self, posterior: Posterior, point: Point, held: Sequence[int] = ()) -> None:
        derivatives, directions = point.derivatives, posterior.directions
        free = np.eye(len(directions))
        if len(held):
            rows = directions[list(held)]
            rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
            free = np.linalg.qr(rows.T, mode="complete")[0][:, len(held) :]
        scales, turn = np.linalg.eigh(free.T @ derivatives.metric @ free)
        unit = free @ turn / np.sqrt(np.maximum(scales, 1e-12))
        curvatures, turn = np.linalg.eigh(unit.T @ derivatives.information @ unit)
        self.curvatures = np.maximum(np.abs(curvatures), 1e-11)
        self.slopes = derivatives.gradient @ unit @ turn
        self.axes = directions @ (unit @ turn)
        self.axes[list(held)] = 0.0
        self.held = tuple(held)
        self._nuisance = len(posterior.basis)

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


def local_model(posterior: Posterior, point: Point, fixed: Sequence[int] = ()) -> Quadratic:
    """Return the local model with `fixed` held, and any coordinate pressed against a bound."""
    held = list(fixed)
    while True:
        quadratic = Quadratic(posterior, point, held)
        if not posterior.bounded:
            return quadratic
        step, (lower, upper) = quadratic.step(np.inf)[0], posterior.box
        here = point.coordinates
        pressed = np.flatnonzero(((here <= lower) & (step < 0)) | ((here >= upper) & (step > 0)))
        if not len(pressed):
            return quadratic
        held.append(int(pressed[0]))


def advance(posterior: Posterior, coordinates: Array, step: Array) -> Array:
    """Take a step, or as much of it as the bounds allow."""
    if not posterior.bounded:
        return np.asarray(coordinates + step)
    lower, upper = posterior.box
    wall = np.where(step < 0, lower, upper)
    with np.errstate(all="ignore"):
        room = np.where((step != 0) & (wall != coordinates), (wall - coordinates) / step, np.inf)
    share = min(1.0, room.min())
    return np.asarray(np.where(room <= share, wall, coordinates + share * step).clip(lower, upper))


def maximise(
    posterior: Posterior,
    likelihood: Likelihood,
    start: Array,
    tolerance: float,
    *,
    fine: bool = False,
    curved: bool = False,
    fixed: Sequence[int] = (),
    iterations: int = 80,
    to_beat: float = -np.inf,
) -> Point:
    """Climb until less than `tolerance` remains to be gained, then take that last step unseen.

    `fine` and `curved` make the integrals and the information good enough to report.
    It gives up early, unconverged, once the log-likelihood is plainly going to miss `to_beat`.
    """
    if not posterior.model.curve.curve.identified:
        point = _climb_flexible(posterior, likelihood, start, tolerance, fixed, iterations, to_beat)
        if fine:
            exact = evaluate(posterior, likelihood, point.coordinates, fine, curved)
            point = replace(exact, converged=point.converged and exact.value > -np.inf)
        return point
    point = evaluate(posterior, likelihood, start, fine, curved)
    radius, stumbles = np.inf, 0
    for iteration in range(iterations):
        if point.value == -np.inf:
            return point
        quadratic = local_model(posterior, point, fixed)
        if quadratic.gain < tolerance or (stumbles > 2 and quadratic.gain < 0.02):
            return _finish(posterior, point, quadratic, iteration)
        if iteration and point.log_likelihood + 4 * quadratic.gain + 0.5 < to_beat:
            break
        step, length, promised = quadratic.step(radius)
        if radius < np.inf:
            step = level_linear(posterior.model, point.coordinates, step, quadratic.held)
        # A gain this small can be lost in the rule's own error, so it is not insisted on.
        slack = 0.01 if quadratic.gain < 0.02 and stumbles < 2 else 0.0
        memory = likelihood.memory.copy()
        trial = evaluate(
            posterior,
            likelihood,
            advance(posterior, point.coordinates, step),
            fine,
            curved=curved or iteration >= GAUSS_NEWTON_ITERATIONS,
            worth=point.value - slack,
        )
        gained = trial.value - point.value
        if gained > -slack:
            point = trial
        else:
            likelihood.memory = memory
        if gained < 0.25 * promised:
            radius, stumbles = length / 3, stumbles + (quadratic.gain < 0.02)
        else:
            radius = max(radius, 2.5 * length)
        if radius < 1e-7:
            break
    return replace(point, iterations=iterations)


def _climb_flexible(
    posterior: Posterior,
    likelihood: Likelihood,
    start: Array,
    tolerance: float,
    fixed: Sequence[int],
    iterations: int,
    to_beat: float,
) -> Point:
    """Climb until the curve has settled, though weights that are not identified may drift on.

    No step is taken unseen, since one that promises little can still be long enough to do harm.
    """
    model = posterior.model
    valley = Valley(model) if model.curve.flexible_features else None

    def visit(coordinates: Array, worth: float) -> Point:
        # A flexible curve grows new peaks in a row's conditional, which old panels would miss.
        fresh = Likelihood(model, likelihood.effort)
        return evaluate(posterior, fresh, coordinates, fine=False, worth=worth)

    point, radius, values = visit(start, -np.inf), np.inf, []
    for iteration in range(iterations if point.value > -np.inf else 0):
        quadratic = local_model(posterior, point, fixed)
        values.append(point.value)
        stalled = iteration >= STALLED_STEPS and point.value < values[-STALLED_STEPS] + STALLED_GAIN
        if stalled or quadratic.gain < max(tolerance, FLEXIBLE_TOLERANCE):
            return replace(point, converged=True, held=quadratic.held, iterations=iteration)
        if iteration and point.log_likelihood + 4 * quadratic.gain + 0.5 < to_beat:
            break
        step, length, promised = quadratic.step(radius)
        if valley and not (fixed or quadratic.held):
            step = valley.bend(point.coordinates, step)
        trial = visit(advance(posterior, point.coordinates, step), point.value)
        share = (trial.value - point.value) / promised
        radius = max(radius, 2.5 * length) if share > 0.6 else length / (1 if share > 0.25 else 3)
        point = trial if share > 0 else point
    return replace(point, iterations=iterations)


def _finish(posterior: Posterior, point: Point, quadratic: Quadratic, iterations: int) -> Point:
    step, _, gain = quadratic.step(np.inf)
    if bends_sharply(posterior.model, point.coordinates, quadratic.root):
        step = level_linear(posterior.model, point.coordinates, step, quadratic.held)
    coordinates = advance(posterior, point.coordinates, step)
    value = point.value + gain
    return replace(
        point,
        coordinates=coordinates,
        value=value,
        log_likelihood=value - float(posterior.log_prior(coordinates)),
        derivatives=replace(point.derivatives, gradient=0 * point.derivatives.gradient),
        converged=True,
        held=quadratic.held,
        iterations=iterations,
    )
