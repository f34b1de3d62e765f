"""Following the curved valleys in a network's weights."""

import numpy as np

from eivppl.marginal.likelihood import representative_rows
from eivppl.model.density import Model
from eivppl.numerics.arrays import Array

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
