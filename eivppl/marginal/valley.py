"""Following the curved valleys along which parameters trade off."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from eivppl.marginal.likelihood import representative_rows
from eivppl.model.density import Model
from eivppl.numerics.arrays import Array, finite_or
from eivppl.numerics.least_squares import Linearisation, gauss_newton_step

ROWS_PER_PARAMETER = 3
CORRECTIONS = 2
# The curve is matched on both sides of each row, this many sds of its inputs away.
SIDES = np.array([[-0.7], [0.7]])
# The share of the variance carried from the inputs that blurs a change in the curve.
CARRIED_SHARE = 0.3


class Valley:
    """Bends a step in θ so that the curve changes as the step's linearisation promised.

    Weights that trade off against one another lie along curved valleys, which a straight step
    soon leaves. The likelihood is far nearer to quadratic in the curve than in the weights.
    """

    def __init__(self, model: Model) -> None:
        self.count = len(model.curve.parameters)
        self.sample = model.take(representative_rows(model, ROWS_PER_PARAMETER * self.count))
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


def level_linear(model: Model, coordinates: Array, step: Array, held: Collection[int]) -> Array:
    """Bend a step in an identified curve, by solving exactly for its free linear parameters.

    In A·exp(−E/x), say, A must grow exponentially with E to leave the curve where it is.
    """
    curve = model.curve
    linear = [i for i, at in enumerate(curve.free) if at in curve.curve.linear and i not in held]
    count = len(curve.parameters)
    if not linear or set(curve.free) <= set(curve.curve.linear):
        return step
    sample = model.take(representative_rows(model, 10 * count)).curve
    sample = replace(sample, log_outputs=(False,) * len(curve.log_outputs))
    z, theta = np.zeros(len(model.inputs)), coordinates[:count]
    f, jacobian = sample.jacobian(z, theta)
    values, moved = sample.jacobian(z, theta + step[:count])
    miss = finite_or(f + step[:count] @ jacobian - values, 0.0).reshape(1, -1)
    columns = finite_or(moved[:, linear], 0.0).swapaxes(0, 1).reshape(1, len(linear), -1)
    bent = step.copy()
    bent[linear] += gauss_newton_step(Linearisation(np.zeros(1), miss, columns))[0][0]
    return bent if np.isfinite(bent).all() else step
