"""Variable projection: following the curved valleys along which parameters trade off.

In A·exp(−E/x), A must grow exponentially with E to leave the curve where it is, so a straight step
soon leaves the posterior. Solving for the linear parameters bends the step back (Golub and
Pereyra). Whatever moves θ does so through `Valley`.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np

from eivppl.model.jumps import jump_movers
from eivppl.model.latent import LatentCurve
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array, finite_or
from eivppl.numerics.least_squares import principal_axes

# A valley is followed if a straight step of two standard errors ends this many from it.
MOST_STRAY = 0.5
ROWS_PER_PARAMETER = 10


class Valley:
    """The valley through `theta`, whose covariance has about the square root `root`."""

    def __init__(self, model: Model, theta: Array, root: Array) -> None:
        self.model, self.theta, self.root = model, theta, root
        curve = model.curve
        linear = [i for i, at in enumerate(curve.free) if at in curve.curve.linear]
        self.linear = linear if len(linear) < len(curve.free) else []

    @cached_property
    def error_steps(self) -> Array:
        """For each parameter, a step of one standard error in which the rest follow it."""
        return np.asarray(self.root / np.linalg.norm(self.root, axis=1)[:, None] @ self.root.T)

    @cached_property
    def curved(self) -> bool:
        # Projection keeps to the curve's linearisation, which cannot see a jump move.
        if not self.linear or jump_movers(self.model.curve, self.theta):
            return False
        steps = 2 * self.error_steps
        bends = self._solved(self.theta, steps, self.linear)[0] - steps
        return bool(np.linalg.norm(np.linalg.solve(self.root, bends.T), axis=0).max() > MOST_STRAY)

    def project(
        self, origin: Array, steps: Array, held: Collection[int] = ()
    ) -> tuple[Array, Array]:
        """Bend steps (count, size), so that each changes the curve as its linearisation promised.

        Also returned is the determinant of that map. The coordinates in `held` are left alone.
        """
        linear = [i for i in self.linear if i not in held]
        if not (linear and self.curved):
            return steps, np.ones(len(steps))
        return self._solved(origin[: len(self.theta)], steps, linear)

    def bend(self, origin: Array, step: Array, held: Collection[int] = ()) -> Array:
        """Project one step, unless that leads to where the curve is undefined."""
        bent = self.project(origin, step[None], held)[0][0]
        return bent if np.isfinite(bent).all() else step

    def tilts(self) -> Array:
        """Return by how many standard errors an exponential widening moves each posterior mean."""
        up, down = (np.log(self.project(self.theta, s * self.error_steps)[1]) for s in (1, -1))
        tilts = np.abs(up - down) / 2
        return np.where(np.abs(up + down) < 0.05 * tilts, tilts, 0.0)

    @cached_property
    def _points(self) -> tuple[LatentCurve, Array]:
        """The curve and z at a sample of rows, and at those of a feature too narrow for it."""
        model, population = self.model, self.model.population
        # A very noisy reading may lie by a pole, so each is drawn in as the population would.
        z = np.zeros((len(model.inputs), model.rows))
        for i, offset, gain in zip(
            population.inputs, population.offsets, population.gains, strict=True
        ):
            z[i] = -offset * gain / (1 + gain**2)
        rows = model.representative_rows(ROWS_PER_PARAMETER * len(self.theta))
        jacobian = model.curve.jacobian(z, self.theta)[1]
        for squares in (finite_or(jacobian, 0.0) ** 2).sum(axis=0):
            if len(rows) < model.rows and squares.mean() * len(rows) < squares.max() / 2:
                rows = np.union1d(rows, np.argsort(squares)[-ROWS_PER_PARAMETER:])
        curve = model.curve.take(rows)
        return replace(curve, log_outputs=(False,) * len(curve.log_outputs)), z[:, rows]

    def _solved(self, theta: Array, steps: Array, linear: list[int]) -> tuple[Array, Array]:
        (curve, z), count = self._points, len(theta)
        f, jacobian = curve.jacobian(z, theta)
        f, jacobian = f.ravel(), finite_or(jacobian.swapaxes(0, 1).reshape(count, -1), 0.0)
        # Solving from zero, not from the straight step, keeps its precision when that is far off.
        targets = theta + steps[:, :count]
        straight, targets[:, linear] = targets[:, linear, None], 0.0
        values, moved = curve.jacobian(z, targets.T[..., None])
        misses = f + steps[:, :count] @ jacobian - values.swapaxes(0, 1).reshape(len(steps), -1)
        columns = moved[:, linear].transpose(2, 1, 0, 3).reshape(len(steps), len(linear), -1)
        columns = finite_or(columns * np.isfinite(misses)[:, None], 0.0)
        unmoved = jacobian[linear]
        if (sds := curve.curve.prior_sds()) is not None:
            # A curve's own prior keeps its nearly collinear weights near the straight step.
            noise = np.linalg.norm(self.root.T @ jacobian) / np.sqrt(count)
            ridge = np.diag(noise / sds[curve.free][linear])
            misses, unmoved = (
                np.hstack([misses, straight[..., 0] @ ridge]),
                np.hstack([unmoved, ridge]),
            )
            columns = np.concatenate([columns, np.tile(ridge, (len(steps), 1, 1))], axis=2)
        axes = principal_axes(columns)
        solver = axes @ np.linalg.pinv((axes.mT @ columns).mT)
        # What these rows cannot tell keeps its straight step.
        unseen = np.eye(len(linear)) - solver @ columns.mT
        unseen *= np.abs(unseen.trace(axis1=1, axis2=2))[:, None, None] > 0.5
        bent, solved = steps.copy(), solver @ finite_or(misses, 0.0)[..., None] + unseen @ straight
        bent[:, linear] = solved[..., 0] - theta[linear]
        return bent, np.linalg.det(solver @ unmoved.T + unseen)
