"""Interval limits from the profile of the log posterior, for a parameter or a function of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from eivppl.inference.extremes import Smooth
from eivppl.inference.marginal.posterior import Marginal
from eivppl.inference.mode import Mode
from eivppl.inference.optimiser import advance, local_model, maximise
from eivppl.model.parameters.posterior import Posterior
from eivppl.numerics.arrays import Array

# A last step is taken on trust if its likely error is under this, in standard errors.
TRUSTED = 0.02
MOST_STEPS = 40


@dataclass(frozen=True)
class Coordinate:
    """One coordinate, as a function of them all."""

    index: int

    def value(self, coordinates: Array) -> Array:
        return np.asarray(coordinates[self.index])

    def gradient(self, coordinates: Array) -> Array:
        return np.asarray(1.0 * (np.arange(len(coordinates)) == self.index))


@dataclass(frozen=True)
class Level:
    """The surface on which a function has the value `target`, reached along the covariance."""

    function: Smooth
    target: float
    posterior: Posterior
    root: Array

    def normal(self, coordinates: Array) -> Array:
        return self.function.gradient(coordinates)

    def _miss(self, coordinates: Array) -> float:
        return self.target - float(self.function.value(coordinates[:, None])[0])

    def toward(self, origin: Array, step: Array) -> Array:
        """Reach the surface by way of a step, unless that leads away from it, as past a pole."""
        trial = (origin + step).clip(*self.posterior.box)
        return self.onto(trial if abs(self._miss(trial)) < abs(self._miss(origin)) else origin)

    def onto(self, coordinates: Array) -> Array:
        """Solve by Newton's method, halving steps that overshoot, as they do beside a pole."""
        miss, share = self._miss(coordinates), 1.0
        for _ in range(2 * MOST_STEPS):
            if not miss:
                return coordinates
            normal = self.normal(coordinates)
            spread = normal @ self.root
            if abs(miss) < 1e-6 * np.linalg.norm(spread):
                return coordinates
            # Only what the function depends on moves, so that a valley stays followed.
            step = (normal != 0) * (self.root @ spread) * (share * miss / (spread @ spread))
            trial = (coordinates + step).clip(*self.posterior.box)
            if abs(left := self._miss(trial)) < abs(miss):
                coordinates, miss, share = trial, left, 1.0
            else:
                share /= 2
        return np.full(len(coordinates), np.nan)


def coordinate_limit(mode: Mode, marginal: Marginal, index: int, depth: float) -> float:
    """Return `profile_limit` for one coordinate, which ends at its bound."""
    side, centre, model = np.sign(depth), mode.coordinates[index], marginal.model
    bound, stops = marginal.posterior.box[int(side > 0)][index], list[float]()
    if index >= model.layout.theta.stop:
        # A noise level that can change by a factor of 1e11 can go all the way.
        farthest = 25.0
    else:
        farthest, to_zero = np.inf, -side * centre
        nonlinear = model.curve.free[index] not in model.curve.curve.linear
        if nonlinear and to_zero > 0.02 * np.linalg.norm(mode.root[index]):
            # A rate or a scale often has a pole at zero, which one long step could clear.
            stops = [share * to_zero for share in (0.6, 0.85, 0.96)]
    stops.append(min(side * (bound - centre), farthest))
    limit, found = profile_limit(mode, marginal, Coordinate(index), depth, stops)
    return float(limit if found else bound)


def profile_limit(
    mode: Mode, marginal: Marginal, function: Smooth, depth: float, stops: list[float]
) -> tuple[float, bool]:
    """Return where a function has lowered the profile by ½ depth², on the side of depth's sign.

    The search is Newton's method on the signed root of the profile, which is nearly straight,
    within a bracket. It pauses at each distance in `stops`. If it is still within the interval at
    the last of them, or where the function can go no further, the flag is False.
    """
    posterior, root, origin = marginal.posterior, mode.root, mode.coordinates
    side, depth, normal = np.sign(depth), abs(depth), function.gradient(origin)
    centre, error = float(function.value(origin[:, None])[0]), np.linalg.norm(normal @ root)
    if not (max(stops) > 0 and error > 0):
        return centre, False
    tangent, held = root @ (normal @ root) / error**2, np.flatnonzero(normal).tolist()
    inside, outside, distance, reached = 0.0, np.inf, float(depth * error), centre
    for _ in range(MOST_STEPS):
        distance = min(distance, *(stop for stop in stops if stop > inside))
        level = Level(function, centre + side * distance, posterior, root)
        step = posterior.valley.bend(origin, tangent * (level.target - reached), held)
        start = level.toward(origin, step)
        locate, value, slope, doubt = _on_profile(marginal, level, start, origin)
        height = np.sqrt(2 * max(mode.point.value - value, 0.0))
        if height < depth:
            if distance == max(stops):
                return level.target, False
            inside = distance
        elif distance - inside >= 0.02 * distance and not locate:
            # The path was lost on a long step, which says nothing of the profile; go half as far.
            distance = (inside + distance) / 2
            continue
        elif np.isnan(start).any():
            return centre + side * inside, False
        else:
            outside = distance
        # The distance for each unit of height: the standard error at the mode, and `pace` here.
        pace, left = height / (-side * slope) if side * slope < 0 else np.nan, depth - height
        second_order = (2 * pace + error - 3 * distance / height) / height * left**2
        proposal = distance + pace * left
        if abs(left) < 0.5 and abs(second_order) + doubt * pace / (4 * height) < TRUSTED * error:
            proposal += second_order
            return centre + side * proposal, proposal < max(stops)
        if outside - inside < 1e-3 * inside:
            break
        farthest = max(3 * distance, depth * error)
        if not inside < proposal < min(outside, farthest):
            proposal = farthest if outside == np.inf else (inside + outside) / 2
        distance = proposal
        # A point far outside may lie past a pole, and is no guide to the path.
        if locate and height < depth + 1 and not np.isnan(point := locate()).any():
            tangent = (point - origin) / (level.target - reached or np.inf)
            origin, reached = point, level.target
    return centre + side * (inside + outside) / 2, outside < np.inf


def _on_profile(
    marginal: Marginal, level: Level, start: Array, origin: Array
) -> tuple[Callable[[], Array] | None, float, float, float]:
    """Return a way to a level's top, if there is one, its height and slope, and the gain unseen."""
    posterior, lost = marginal.posterior, (None, -np.inf, np.nan, np.nan)
    if np.isnan(start).any():
        return lost
    point = marginal.at(start)
    quadratic = None if point.value == -np.inf else local_model(posterior, point, level)
    if quadratic is None or quadratic.gain > 0.3:
        # Where the straight path has left the curve's domain, move no more than is needed.
        start = start if quadratic else level.onto(origin)
        point = marginal.at(maximise(marginal, start, 0.05, on=level, iterations=30).coordinates)
        if point.value == -np.inf:
            return lost
        quadratic = local_model(posterior, point, level)
    (step, _, gain), derivatives = quadratic.step(np.inf), point.derivatives
    # At the profile's point the gradient lies along the normals, and the first share is its slope.
    along = np.linalg.solve(posterior.directions, step)
    normals = np.array(quadratic.normals) @ posterior.directions
    lengths = np.sqrt((normals * normals).sum(axis=1))
    normals /= lengths[:, None]
    left = derivatives.gradient - derivatives.information @ along
    shares = np.linalg.lstsq(normals.T, left)[0] if len(normals) > 1 else normals @ left
    slope = float(shares[0] / lengths[0])
    if quadratic.gain >= 1:
        return None, point.value, slope, gain
    locate = partial(advance, posterior, point.coordinates, step, quadratic.held, level)
    return locate, point.value + gain, slope, gain
