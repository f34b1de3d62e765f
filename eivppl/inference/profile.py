"""Interval limits from the profile of the log posterior."""

import numpy as np

from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.inference.optimiser import Point, advance, evaluate, local_model, maximise
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.parameters.valley import bends_sharply, level_linear
from eivppl.numerics.arrays import Array

# A correction shorter than this, in standard errors, is trusted without another look.
TRUSTED = 0.25
MOST_STEPS = 40
SHORT_STEP = 0.02

# A log noise level that can go this far can go all the way.
OPEN_ENDED = 25.0


def profile_limit(
    posterior: Posterior, likelihood: Likelihood, mode: Point, root: Array, index: int, depth: float
) -> float:
    """Return where coordinate `index` has lowered the profile by ½ depth², on depth's side.

    `root` is a square root of the covariance at the mode. The search is Newton's method on the
    signed root of the profile, which is nearly straight, within a bracket that it maintains.
    Distances are measured outward from the mode.
    """
    side, depth, error = np.sign(depth), abs(depth), float(np.linalg.norm(root[index]))
    centre, bound = mode.coordinates[index], posterior.box[int(side > 0)][index]
    inside, outside, wall, count = 0.0, np.inf, side * (bound - centre), len(posterior.basis)
    if wall <= 0:
        return float(bound)
    stops = [*_approach(posterior, index, -side * centre, error), wall]
    origin, tangent, distance = mode.coordinates, root @ root[index] / error**2, depth * error
    curved = bends_sharply(posterior.model, origin, root)
    for _ in range(MOST_STEPS):
        distance = min(distance, *(stop for stop in stops if stop > inside))
        target = bound if distance == wall else centre + side * distance
        step = tangent * (target - origin[index])
        if curved:
            step = level_linear(posterior.model, origin, step, [index])
        start = (origin + step).clip(*posterior.box)
        start[index] = target
        point, value, slope = _on_profile(posterior, likelihood, start, origin, index)
        height = np.sqrt(2 * max(mode.value - value, 0.0))
        if height < depth:
            if distance == wall or (index >= count and distance > OPEN_ENDED):
                return float(bound)
            inside = distance
        elif point is not None or distance - inside < SHORT_STEP * distance:
            outside = distance
        else:
            # The path was lost on a long step, which says nothing of the profile; go half as far.
            distance = (inside + distance) / 2
            continue
        falling = -side * slope
        proposal = distance + (depth - height) * height / falling if falling > 0 else np.nan
        if abs(depth - height) < TRUSTED and 0.5 * distance < proposal < 1.5 * distance:
            return float(centre + side * min(proposal, wall))
        if outside - inside < 1e-3 * inside:
            break
        farthest = max(3 * distance, depth * error)
        if not inside < proposal < min(outside, farthest):
            proposal = farthest if outside == np.inf else (inside + outside) / 2
        distance = proposal
        # A point far outside may lie past a pole, and is no guide to the path.
        if point is not None and height < depth + 1:
            tangent = (point - origin) / (point[index] - origin[index] or np.inf)
            origin = point
    return float(centre + side * min((inside + outside) / 2, wall))


def _approach(posterior: Posterior, index: int, to_zero: float, error: float) -> list[float]:
    """Return distances to pause at on the way to zero, where a rate or a scale often has a pole.

    One long step could clear the pole, and land on another branch that fits just as well.
    """
    curve = posterior.model.curve
    nonlinear = index < len(curve.free) and curve.free[index] not in curve.curve.linear
    return [share * to_zero for share in (0.6, 0.85, 0.96)] * (
        nonlinear and bool(to_zero > 0.02 * error)
    )


def _on_profile(
    posterior: Posterior, likelihood: Likelihood, start: Array, origin: Array, index: int
) -> tuple[Array | None, float, float]:
    """Maximise over the rest. Return the point if found, the profile and its slope."""
    point = evaluate(posterior, likelihood, start, fine=False, curved=False)
    if point.value == -np.inf:
        # The straight path has left the curve's domain; move the one coordinate alone.
        start = np.where(np.arange(len(start)) == index, start, origin)
    if point.value == -np.inf or local_model(posterior, point, [index]).gain > 0.3:
        best = maximise(posterior, likelihood, start, 0.05, fixed=[index], iterations=30)
        point = evaluate(posterior, likelihood, best.coordinates, fine=False, curved=False)
    if point.value == -np.inf:
        return None, -np.inf, np.nan
    quadratic = local_model(posterior, point, [index])
    step, _, gain = quadratic.step(np.inf)
    directions = posterior.directions
    # At the profile's point the gradient has no other component, so any path gives its slope.
    gradient = point.derivatives.gradient - point.derivatives.information @ np.linalg.solve(
        directions, step
    )
    path = directions[index] / (directions[index] @ directions[index])
    if len(quadratic.held) > 1:
        path = np.linalg.pinv(directions[list(quadratic.held)])[:, 0]
    found = advance(posterior, point.coordinates, step) if quadratic.gain < 1 else None
    return found, point.value + gain * (found is not None), float(gradient @ path)
