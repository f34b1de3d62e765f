"""The curve expanded at the measured inputs, which sets the scales of priors and steps."""

from collections.abc import Collection, Mapping

import numpy as np

from eivppl.inference.start.least_squares import output_spread
from eivppl.model.parameters.priors import Prior
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array, finite_or
from eivppl.numerics.least_squares import standard_axes


class Expansion:
    """A model's rows at one θ. Rows where the curve is undefined are given no weight.

    Attributes
    ----------
    residuals, carried, stated, usable : array
        Of shape (outputs, rows): y − f, the variance that input noise carries into it, the
        variance of the output noise (at level 1 if that is estimated), and whether the row counts.
    """

    def __init__(self, model: Model, theta: Array) -> None:
        self.model, channels = model, model.outputs.channels
        z = np.zeros((len(model.inputs), model.rows))
        f, jacobian = model.curve.jacobian(z, theta)
        self.jacobian = finite_or(jacobian, 0.0)
        self.carried = (finite_or(model.curve.slopes(z, theta)[1], 0.0) ** 2).sum(axis=1)
        self.spreads = np.array([output_spread(channel) for channel in channels])
        self.usable = np.isfinite(f)
        self.residuals, self.stated = np.empty((2, *f.shape))
        for j, channel in enumerate(channels):
            self.residuals[j], self.stated[j] = channel.rough_location() - f[j], channel.sd**2
            if channel.discrete:
                self.stated[j] = 1 / channel.law({}).weight(channel.rough_location())
            if channel.present is not None:
                self.usable[j] &= channel.present
        self.residuals[~self.usable] = 0.0

    def excess(self, output: int) -> tuple[float, float]:
        """Return the mean squared residual, and the part that input noise does not explain."""
        usable = self.usable[output]
        freedom = max(usable.sum() - self.jacobian.shape[1] / len(self.usable), 1)
        squares = float(self.residuals[output] @ self.residuals[output]) / freedom
        squares = max(squares, (1e-9 * self.spreads[output]) ** 2)
        return squares, squares - float(self.carried[output] @ usable) / max(usable.sum(), 1)

    def variances(self) -> Array:
        """Return each residual's variance, with an unknown sy taken from the residuals."""
        variances = self.carried + self.stated
        for j, channel in enumerate(self.model.outputs.channels):
            if channel.level:
                squares, left = self.excess(j)
                variances[j] = self.carried[j] + max(left, 0.1 * squares)
        return np.asarray(variances)

    def misfit(self) -> float:
        """Return how many standard errors the residuals' size is above what was stated."""
        ratios = (self.residuals**2 / self.variances())[self.usable]
        return float((ratios.mean() - 1) * np.sqrt(ratios.size / 2)) if ratios.size else 0.0

    def _weighted(self, variances: Array) -> Array:
        weighted = self.jacobian * (self.usable / np.sqrt(variances))[:, None]
        return np.asarray(weighted.transpose(1, 0, 2).reshape(weighted.shape[1], -1))

    def basis(self, priors: Mapping[int, Prior], theta: Array, rows: int) -> Array:
        """Return a root of θ's approximate covariance in a data set of `rows` such rows."""
        curvature = np.zeros(len(theta))
        for i, prior in priors.items():
            curvature[i] = abs(prior.derivatives(theta[i])[1])
        variances = np.maximum(
            self.variances(), (self.residuals**2).mean(axis=1, keepdims=True) / 4
        )
        weighted = self._weighted(variances * self.model.rows / rows)
        return standard_axes(weighted, finite_or(curvature, 0.0))[0]

    def reach(self) -> Array:
        """Return how far each parameter goes, the others following, as f moves by y's sd."""
        spreads = self.spreads[:, None] ** 2 * self.model.rows
        return np.asarray(np.linalg.norm(standard_axes(self._weighted(spreads))[0], axis=1))

    def tangled(self, pinned: Collection[int]) -> list[str]:
        """Return the parameters that can change together without changing the curve."""
        return tangled_parameters(self.model, self._weighted(self.spreads[:, None] ** 2), pinned)


def tangled_parameters(model: Model, jacobian: Array, pinned: Collection[int]) -> list[str]:
    """Name the parameters in the null space of a Jacobian of shape (parameters, points).

    Those in `pinned` have a prior from the user, which identifies them.
    """
    curve = model.curve.curve
    free = [i for i in range(len(jacobian)) if i not in pinned]
    if not (curve.identified and free):
        return []
    jacobian = jacobian[free] if pinned else jacobian
    root, singular = standard_axes(jacobian)
    norms = np.linalg.norm(jacobian, axis=1)
    null = root[:, singular < 100 * curve.derivative_error] * np.where(norms > 0, norms, 1)[:, None]
    involved = (np.abs(null) > 0.05 * np.linalg.norm(null, axis=0)).any(axis=1)
    return [model.curve.parameters[i] for i, flag in zip(free, involved, strict=True) if flag]
