"""Following the curved valleys along which parameters trade off."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array, finite_or
from eivppl.numerics.least_squares import principal_axes

ROWS_PER_PARAMETER = 3
CORRECTIONS = 2
# The curve is matched on both sides of each row, this many sds of its inputs away.
SIDES = np.array([[-0.7], [0.7]])
# The share of the variance carried from the inputs that blurs a change in the curve.
CARRIED_SHARE = 0.3
# A standard error, as a share of its estimate.
UNCERTAIN = 0.15


class Valley:
    """Bends a step in θ so that the curve changes as the step's linearisation promised.

    Weights that trade off against one another lie along curved valleys, which a straight step
    soon leaves. The likelihood is far nearer to quadratic in the curve than in the weights.
    """

    def __init__(self, model: Model) -> None:
        self.count = len(model.curve.parameters)
        self.sample = model.sample(ROWS_PER_PARAMETER * self.count)
        self.rows = model.rows
        self.z = np.broadcast_to(SIDES, (len(model.inputs), *SIDES.shape))

    def bend(self, coordinates: Array, step: Array) -> Array:
        curve, theta = self.sample.curve, coordinates[: self.count]
        f, slopes = curve.slopes(self.z, theta)
        laws = self.sample.at(coordinates).outputs.laws
        variances = CARRIED_SHARE * (slopes**2).sum(axis=1)
        for variance, law, location in zip(variances, laws, f, strict=True):
            variance += 1 / law.weight(location)
        weights = (self.rows / f[0].size / variances).ravel()
        promised = f.ravel() + step[: self.count] @ self._linearise(theta)[1]
        bent = step.copy()
        for _ in range(CORRECTIONS):
            values, jacobian = self._linearise(theta + bent[: self.count])
            # Weights are standardised, so a unit ridge keeps the correction modest.
            gram = (jacobian * weights) @ jacobian.T
            gram += (1 + 1e-12 * gram.trace()) * np.eye(self.count)
            bent[: self.count] += np.linalg.solve(gram, jacobian @ (weights * (promised - values)))
        return bent if np.isfinite(bent).all() else step

    def _linearise(self, theta: Array) -> tuple[Array, Array]:
        f, jacobian = self.sample.curve.jacobian(self.z, theta)
        return f.ravel(), jacobian.swapaxes(0, 1).reshape(self.count, -1)


def _linear(model: Model) -> list[int]:
    """Return the free linear parameters of a curve that also has others."""
    curve = model.curve
    linear = [i for i, at in enumerate(curve.free) if at in curve.curve.linear]
    return linear if len(linear) < len(curve.free) else []


def bends_sharply(model: Model, coordinates: Array, root: Array) -> bool:
    """Say whether a linear parameter is so uncertain that its valley is unlikely to be straight."""
    linear = _linear(model)
    return bool(
        (np.linalg.norm(root[linear], axis=1) > UNCERTAIN * np.abs(coordinates[linear])).any()
    )


def error_steps(model: Model, root: Array) -> Array:
    """Return, for each of θ, a step of one standard error in which the rest follow it."""
    rows = root[: len(model.curve.parameters)]
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True) @ root.T)


def exponential_tilt(model: Model, coordinates: Array, root: Array) -> float:
    """Return how many standard errors a valley that widens exponentially moves the posterior."""
    steps = error_steps(model, root)
    up, down = (np.log(levelled(model, coordinates, sign * steps)[1]) for sign in (1, -1))
    tilts = np.abs(up - down) / 2
    return float(tilts.max(where=np.abs(up + down) < 0.05 * tilts, initial=0.0))


def level_linear(model: Model, coordinates: Array, step: Array, held: Collection[int]) -> Array:
    """Bend one step in an identified curve; see `levelled`."""
    bent = levelled(model, coordinates, step[None], held)[0][0]
    return bent if np.isfinite(bent).all() else step


def levelled(
    model: Model, coordinates: Array, steps: Array, held: Collection[int] = ()
) -> tuple[Array, Array]:
    """Solve for the free linear parameters, so that each step changes the curve as it promised.

    In A·exp(−E/x), say, A must grow exponentially with E to leave the curve where it is. Returned
    are the bent steps (count, size), and the determinant of the map from the straight ones.
    """
    linear, count = [i for i in _linear(model) if i not in held], len(model.curve.parameters)
    if not linear:
        return steps, np.ones(len(steps))
    curve = model.sample(10 * count).curve
    curve = replace(curve, log_outputs=(False,) * len(curve.log_outputs))
    z, theta = np.zeros(len(model.inputs)), coordinates[:count]
    f, jacobian = curve.jacobian(z, theta)
    f, jacobian = f.ravel(), finite_or(jacobian.swapaxes(0, 1).reshape(count, -1), 0.0)
    # Solving from zero, not from the straight step, keeps its precision when that is far off.
    targets = theta + steps[:, :count]
    targets[:, linear] = 0.0
    values, moved = curve.jacobian(z, targets.T[..., None])
    misses = f + steps[:, :count] @ jacobian - values.swapaxes(0, 1).reshape(len(steps), -1)
    columns = moved[:, linear].transpose(2, 1, 0, 3).reshape(len(steps), len(linear), -1)
    columns = finite_or(columns * np.isfinite(misses)[:, None], 0.0)
    axes = principal_axes(columns)
    solver = axes @ np.linalg.pinv((axes.mT @ columns).mT)
    bent = steps.copy()
    bent[:, linear] = (solver @ finite_or(misses, 0.0)[..., None])[..., 0] - theta[linear]
    # What these rows cannot tell keeps its straight step.
    unseen = np.eye(len(linear)) - solver @ columns.mT
    unseen *= np.abs(unseen.trace(axis1=1, axis2=2))[:, None, None] > 0.5
    bent[:, linear] += (unseen @ (theta + steps[:, :count])[:, linear, None])[..., 0]
    return bent, np.linalg.det(solver @ jacobian[linear].T + unseen)
