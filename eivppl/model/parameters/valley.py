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
from eivppl.numerics.qr import solve

# A valley is followed if a straight step of two standard errors ends this many from it.
MOST_STRAY = 0.5
ROWS_PER_PARAMETER = 10
# Of more steps than this, only those that stray most from the tangent are tested for a bend.
MOST_STEPS = 8


class Rows:
    """The rows that a valley is followed on: a sample, and those of a feature too narrow for it."""

    def __init__(self, model: Model, theta: Array) -> None:
        self.model, self.theta = model, theta

    @cached_property
    def points(self) -> tuple[LatentCurve, Array]:
        """The curve, in the outputs' own units, and z."""
        model, population = self.model, self.model.population
        # A very noisy reading may lie by a pole, so each is drawn in as the population would.
        z = np.zeros((len(model.inputs), model.rows))
        for i, offset, gain in zip(
            population.inputs, population.offsets, population.gains, strict=True
        ):
            z[i] = offset * (-gain / (1 + gain**2))
        rows = model.representative_rows(ROWS_PER_PARAMETER * len(self.theta))
        if len(rows) < model.rows:
            jacobian = finite_or(model.curve.jacobian(z, self.theta)[1], 0.0)
            squares = np.einsum("jpn,jpn->pn", jacobian, jacobian)
            ends = squares.sum(axis=1).tolist(), squares.max(axis=1).tolist()
            for own, total, most in zip(squares, *ends, strict=True):
                if total / model.rows * len(rows) < most / 2:
                    rows = np.union1d(
                        rows, own.argpartition(-ROWS_PER_PARAMETER)[-ROWS_PER_PARAMETER:]
                    )
        curve = model.curve.take(rows)
        if True in curve.log_outputs:
            curve = replace(curve, log_outputs=(False,) * len(curve.log_outputs))
        return curve, z[:, rows]

    def tangent(self, theta: Array) -> tuple[Array, Array]:
        """Return f (points,) and its Jacobian (parameters, points)."""
        return self._own_tangent if theta is self.theta else self._tangent(theta)

    @cached_property
    def _own_tangent(self) -> tuple[Array, Array]:
        return self._tangent(self.theta)

    def _tangent(self, theta: Array) -> tuple[Array, Array]:
        curve, z = self.points
        f, jacobian = curve.jacobian(z, theta)
        return f.ravel(), finite_or(jacobian.swapaxes(0, 1).reshape(len(theta), -1), 0.0)


class Valley:
    """The valley through `theta`, whose covariance has about the square root `root`.

    Valleys of one model through one θ may share their `rows`.
    """

    def __init__(self, model: Model, theta: Array, root: Array, rows: Rows | None = None) -> None:
        self.model, self.theta, self.root = model, theta, root
        self.rows = rows or Rows(model, theta)
        curve = model.curve
        linear = [i for i, at in enumerate(curve.free) if at in curve.curve.linear]
        self.linear = linear if len(linear) < len(curve.free) else []

    @cached_property
    def _errors(self) -> Array:
        return np.asarray(np.sqrt(np.vecdot(self.root, self.root)))

    @cached_property
    def error_steps(self) -> Array:
        """For each parameter, a step of one standard error in which the rest follow it."""
        return np.asarray(self.root / self._errors[:, None] @ self.root.T)

    @cached_property
    def curved(self) -> bool:
        # Projection keeps to the curve's linearisation, which cannot see a jump move.
        if not self.linear or jump_movers(self.model.curve, self.theta):
            return False
        steps = self._least_straight(2 * self.error_steps)
        bends = self._solved(self.theta, steps, self.linear)[0] - steps
        strays = solve((self.root.T / self._errors)[None], (bends / self._errors)[None])[0]
        return bool(np.vecdot(strays, strays).max() > MOST_STRAY**2)

    def _least_straight(self, steps: Array) -> Array:
        if len(steps) <= MOST_STEPS:
            return steps
        (curve, z), (f, jacobian) = self.rows.points, self.rows.tangent(self.theta)
        values = curve.value(z, (self.theta + steps).T[..., None]).swapaxes(0, 1)
        misses = values - (f + steps @ jacobian).reshape(values.shape)
        errors = np.square(self.root.T @ jacobian).reshape(-1, *values.shape[1:]).sum(axis=(0, 2))
        sizes = finite_or(np.square(finite_or(misses, 0.0)).sum(axis=2) / errors, 0.0)
        return np.asarray(steps[sizes.sum(axis=1).argsort()[-MOST_STEPS:]])

    def _following(self, held: Collection[int]) -> list[int]:
        linear = [i for i in self.linear if i not in held]
        return linear if linear and self.curved else []

    def bent(self, origin: Array, steps: Array, held: Collection[int] = ()) -> Array:
        """Bend steps (count, size), so that each changes the curve as its linearisation promised.

        The coordinates in `held` are left alone.
        """
        linear = self._following(held)
        return self._solved(origin, steps, linear)[0] if linear else steps

    def project(
        self, origin: Array, steps: Array, held: Collection[int] = ()
    ) -> tuple[Array, Array]:
        """Return the bent steps, and the determinant of that map."""
        if not (linear := self._following(held)):
            return steps, np.ones(len(steps))
        bent, derivative = self._solved(origin, steps, linear, differentiate=True)
        return bent, np.linalg.det(derivative)

    def bend(self, origin: Array, step: Array, held: Collection[int] = ()) -> Array:
        """Bend one step, unless that leads to where the curve is undefined."""
        if not (linear := self._following(held)):
            return step
        bent = self._solved(origin, step[None], linear)[0][0]
        return bent if np.isfinite(bent).all() else step

    def tilts(self) -> Array:
        """Return by how many standard errors an exponential widening moves each posterior mean."""
        up, down = (np.log(self.project(self.theta, s * self.error_steps)[1]) for s in (1, -1))
        tilts = np.abs(up - down) / 2
        return np.where(np.abs(up + down) < 0.05 * tilts, tilts, 0.0)

    def _solved(
        self, origin: Array, steps: Array, linear: list[int], differentiate: bool = False
    ) -> tuple[Array, Array]:
        """Return the bent steps and, if asked, their derivatives in the steps' linear parts."""
        theta = origin if len(origin) == len(self.theta) else origin[: len(self.theta)]
        (curve, z), (f, jacobian) = self.rows.points, self.rows.tangent(theta)
        count, size = len(theta), len(linear)
        # Solving from zero, not from the straight step, keeps its precision when that is far off.
        ends = theta + steps[:, :count]
        straight, ends[:, linear] = ends[:, None, linear], 0.0
        values, moved = curve.partials(z, ends.T[..., None], linear)
        misses = f + steps[:, :count] @ jacobian - values.swapaxes(0, 1).reshape(len(steps), -1)
        columns = moved.transpose(2, 1, 0, 3).reshape(len(steps), size, -1)
        columns = finite_or(columns * np.isfinite(misses)[:, None], 0.0)
        targets, unmoved = finite_or(misses, 0.0)[:, None], jacobian[linear]
        if (sds := curve.curve.prior_sds()) is not None:
            # A curve's own prior keeps its nearly collinear weights near the straight step.
            noise = np.linalg.norm(self.root.T @ jacobian) / np.sqrt(count)
            ridge = np.diag(noise / sds[curve.free][linear])
            targets, unmoved = np.dstack([targets, straight @ ridge]), np.hstack([unmoved, ridge])
            columns = np.dstack([columns, np.tile(ridge, (len(steps), 1, 1))])
        if differentiate:
            targets = np.hstack([targets, np.broadcast_to(unmoved, columns.shape)])
        solved, unique = solve(columns, targets)
        if not unique.all():
            # What these rows cannot tell keeps its straight step.
            unseen = np.eye(size) - solve(columns[~unique], columns[~unique])[0]
            solved[~unique, :1] += straight[~unique] @ unseen
            solved[~unique, 1:] += unseen if differentiate else 0.0
        bent = steps.copy()
        bent[:, linear] = solved[:, 0] - theta[linear]
        return bent, solved[:, 1:]
