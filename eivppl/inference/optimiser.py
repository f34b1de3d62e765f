"""Newton's method in a trust region, within bounds and on a constraint."""

from collections.abc import Collection, Sequence
from typing import Protocol

import numpy as np

from eivppl.inference.marginal.posterior import Point
from eivppl.model.louis import Derivatives
from eivppl.model.policy import Policy
from eivppl.numerics import trust_region
from eivppl.numerics.arrays import Array, Values

# No log sd, log ratio or standardised mean moves by more than this in one step.
LONGEST_STEP = 1.2
# A gain under this can be lost in the error of the integrals.
NOISY_GAIN = 0.02


class Space(Protocol):
    """The coordinates of a search, as a `Posterior` describes them."""

    @property
    def directions(self) -> Array: ...
    @property
    def nuisance(self) -> int: ...
    @property
    def bounded(self) -> bool: ...
    @property
    def box(self) -> tuple[Array, Array]: ...

    def bend(self, origin: Array, step: Array, held: Collection[int]) -> Array: ...

    def log_prior(self, coordinates: Array) -> Values: ...


class Objective(Protocol):
    """A log posterior. See `Marginal`."""

    @property
    def space(self) -> Space: ...
    @property
    def policy(self) -> Policy: ...

    def at(self, coordinates: Array, fine: bool, curved: bool, worth: float, /) -> Point: ...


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

    def __init__(self, space: Space, point: Point, normals: Sequence[Array] = ()) -> None:
        derivatives, directions, self.normals = point.derivatives, space.directions, list(normals)
        free = trust_region.at_right_angles(np.reshape(normals, (-1, len(directions))) @ directions)
        axes, self.slopes, self.curvatures = trust_region.diagonalised(
            derivatives.gradient, derivatives.information, derivatives.metric, free
        )
        self.axes = directions @ axes
        # How much a full Newton step promises.
        self.gain = 0.5 * float(self.slopes @ (self.slopes / self.curvatures))
        self.held: list[int] = []
        for involved in map(np.flatnonzero, normals):
            self.held += involved.tolist()
            if len(involved) == 1:
                self.axes[involved] = 0.0  # Rounding must not move it off its bound.
        self._nuisance = space.nuisance

    @property
    def root(self) -> Array:
        """A square root of the covariance."""
        return np.asarray(self.axes / np.sqrt(self.curvatures))

    def step(self, radius: float) -> tuple[Array, float, float]:
        """Return the least damped step within `radius`, its length, and the gain it promises."""
        return trust_region.damped_step(
            self.axes, self.slopes, self.curvatures, float(radius), self._nuisance, LONGEST_STEP
        )


def local_model(space: Space, point: Point, on: Constraint | None = None) -> Quadratic:
    """Return the local model on a constraint, with any coordinate held that a bound stops."""
    here, normals = point.coordinates, [] if on is None else [on.normal(point.coordinates)]
    while True:
        quadratic = Quadratic(space, point, normals)
        if not space.bounded:
            return quadratic
        step, (lower, upper) = quadratic.step(np.inf)[0], space.box
        pressed = np.flatnonzero(((here <= lower) & (step < 0)) | ((here >= upper) & (step > 0)))
        if not len(pressed):
            return quadratic
        normals.append(np.eye(len(here))[pressed[0]])


def advance(
    space: Space, origin: Array, step: Array, held: Sequence[int], on: Constraint | None
) -> Array:
    """Take a step along the valley, or as much of it as the bounds allow."""
    step = space.bend(origin, step, held)
    reached = origin + step
    if space.bounded:
        wall = np.where(step < 0, *space.box)
        with np.errstate(all="ignore"):
            room = np.where((step != 0) & (wall != origin), (wall - origin) / step, np.inf)
        share = min(1.0, room.min())
        reached = np.where(room <= share, wall, origin + share * step).clip(*space.box)
    return np.asarray(reached if on is None else on.onto(reached))


def maximise(
    objective: Objective,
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
    space, policy = objective.space, objective.policy
    newton_from = 0 if final else policy.gauss_newton_steps
    point = objective.at(start, final, not newton_from, -np.inf)
    radius, stumbles, values = np.inf, 0, list[float]()
    for iteration in range(iterations if point.value > -np.inf else 0):
        quadratic = local_model(space, point, on)
        values.append(point.value)
        enough = max(tolerance, policy.least_gain, NOISY_GAIN * (stumbles > 2))
        stalled = iteration >= 12 and point.value < values[-12] + policy.stalled_gain
        if quadratic.gain < enough or stalled:
            step, _, gain = quadratic.step(policy.unseen_step)
            return _unseen(
                space, point, advance(space, point.coordinates, step, quadratic.held, on), gain
            )
        if iteration and point.log_likelihood + 4 * quadratic.gain + 0.5 < to_beat:
            break
        step, length, promised = quadratic.step(radius)
        noisy = quadratic.gain < NOISY_GAIN
        worth = point.value - NOISY_GAIN / 2 * (noisy and stumbles < 2)
        reached = advance(space, point.coordinates, step, quadratic.held, on)
        trial = objective.at(reached, final, iteration >= newton_from, worth)
        if trial.value - point.value < 0.25 * promised:
            radius, stumbles = length / 3, stumbles + noisy
        else:
            radius = max(radius, 2.5 * length)
        if trial.value > worth:
            point = trial
        if radius < 1e-7:
            break
    return point


def _unseen(space: Space, point: Point, coordinates: Array, gain: float) -> Point:
    old, value = point.derivatives, point.value + gain
    derivatives = Derivatives(0 * old.gradient, old.information, old.metric)
    return Point(
        coordinates,
        value,
        value - float(space.log_prior(coordinates)),
        derivatives,
        point.error,
        converged=True,
    )
