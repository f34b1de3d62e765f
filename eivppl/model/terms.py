"""The one place where a curve's values become residuals, scores and weights."""

from functools import cached_property

import numpy as np

from eivppl.model.noise.outputs import Outputs
from eivppl.numerics.arrays import Array, Values, finite_or
from eivppl.numerics.gaussian import Vector, dot


class Terms:
    """The outputs' laws at some true inputs z. Each list has an entry for each output.

    Parameters
    ----------
    f, jacobian, slopes : array
        The curve at z and, where they will be needed, its derivatives in θ and in z. Those count
        as zero where the curve is undefined.
    """

    def __init__(
        self,
        outputs: Outputs,
        z: Vector,
        f: Array,
        jacobian: Array | None = None,
        slopes: Array | None = None,
    ) -> None:
        self.outputs, self.z, self.f, self.jacobian, self.slopes = outputs, z, f, jacobian, slopes
        self.locations = outputs.locate(f, z)
        self._pairs = [(law, self.locations[j]) for j, law in enumerate(outputs.laws)]

    def under(self, outputs: Outputs) -> "Terms":
        """Return the terms of the same curve at other noise levels."""
        return Terms(outputs, self.z, self.f, self.jacobian, self.slopes)

    @cached_property
    def log_density(self) -> Array:
        return self.outputs.log_density(self.locations)

    @cached_property
    def scores(self) -> list[Array]:
        return [law.score(location) for law, location in self._pairs]

    @property
    def pulls(self) -> list[Array]:
        """The log density's derivatives in the curve's values."""
        return self.outputs.pull_back(self.scores)

    @cached_property
    def weights(self) -> list[Values]:
        return [law.weight(location) for law, location in self._pairs]

    @property
    def curvatures(self) -> list[Values]:
        return [law.curvature(location) for law, location in self._pairs]

    @property
    def deviations(self) -> list[Array]:
        return [law.deviation(location) for law, location in self._pairs]

    @property
    def wildness(self) -> list[Values]:
        return [law.wildness(location) for law, location in self._pairs]

    @cached_property
    def of_curve(self) -> Array:
        """The curve's derivatives in θ, of shape (outputs, parameters, *points)."""
        assert self.jacobian is not None
        return finite_or(self.jacobian, 0.0)

    @cached_property
    def in_theta(self) -> Vector:
        """The locations' derivatives in θ, each of shape (parameters, *points)."""
        return self.outputs.propagate(self.of_curve)

    @cached_property
    def in_z(self) -> list[Vector]:
        """The locations' derivatives in z, indexed [input][output]."""
        assert self.slopes is not None
        return self.outputs.slopes(finite_or(self.slopes, 0.0))

    def pull(self, derivatives: Vector) -> Array:
        """Return the log density's derivative, given each location's."""
        return np.asarray(dot(derivatives, self.scores))

    def z_information(self) -> list[list[Values]]:
        """Return the lower triangle of what the outputs say about z, by Fisher scoring."""
        return [
            [dot(weighted, other) for other in self.in_z[: i + 1]]
            for i, column in enumerate(self.in_z)
            for weighted in [[w * slope for w, slope in zip(self.weights, column, strict=True)]]
        ]

    def least_squares(
        self, emphasis: Values = 1.0, derivatives: Vector | None = None
    ) -> tuple[list[Array], list[Array]]:
        """Return the residuals and Jacobians whose Gauss-Newton step is Fisher scoring's.

        `emphasis` reweights the rows, and `derivatives` take the place of `in_theta`.
        """
        derivatives = self.in_theta if derivatives is None else derivatives
        roots = [np.sqrt(weight * emphasis + 1e-300) for weight in self.weights]
        residuals = [s * (emphasis / root) for s, root in zip(self.scores, roots, strict=True)]
        return residuals, [derivatives[j] * root for j, root in enumerate(roots)]

    def deviance(self) -> Array:
        """Return twice the fall of the log density below its bound."""
        return np.asarray(2 * (self.outputs.bound - self.log_density))
