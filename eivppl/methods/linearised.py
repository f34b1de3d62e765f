"""The usual approximation: the curve expanded at the measured inputs."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from eivppl.arguments import Progress
from eivppl.inference.estimator import mode_without_scatter
from eivppl.methods.base import Method
from eivppl.methods.posterior import mode_fit
from eivppl.model.choices import Choices
from eivppl.model.features import ROW_MODEL, Feature
from eivppl.model.latent import LatentCurve
from eivppl.model.problem import Problem
from eivppl.model.rows import Model
from eivppl.model.statement import Statement
from eivppl.numerics.arrays import Array, total
from eivppl.numerics.gaussian import Vector
from eivppl.results.fit import Fit
from eivppl.results.notes import choices
from eivppl.results.uncertainty import Wald

SLOPE_STEP = 1e-3


@dataclass(frozen=True, eq=False)
class TangentCurve(LatentCurve):
    """Each row's tangent at its measured inputs."""

    def _origin(self, z: Vector) -> Array:
        """Return z = 0, with as many axes as z."""
        return np.zeros((len(z), *[1] * (np.ndim(z[0]) if len(z) else 0)))

    def value(self, z: Vector, theta: Vector) -> Array:
        return self.slopes(z, theta)[0] if self.noisy else LatentCurve.value(self, z, theta)

    def slopes(self, z: Vector, theta: Vector) -> tuple[Array, Array]:
        f, slopes = LatentCurve.slopes(self, self._origin(z), theta)
        f = f + total(slopes[:, i] * z[i] for i in range(len(z)))
        return f, np.broadcast_to(slopes, (*slopes.shape[:2], *f.shape[1:]))

    def jacobian(self, z: Vector, theta: Vector) -> tuple[Array, Array]:
        origin = self._origin(z)
        jacobian = LatentCurve.jacobian(self, origin, theta)[1]
        for i in range(len(z)):
            step = origin.copy()
            step[i] = SLOPE_STEP
            above, below = (LatentCurve.jacobian(self, s, theta)[1] for s in (step, -step))
            jacobian = jacobian + (above - below) / (2 * SLOPE_STEP) * z[i]
        return self.value(z, theta), jacobian


class TangentStatement(Statement):
    """The same statement, about the tangents."""

    def model(self, choices: Choices) -> Model:
        model = super().model(choices)
        return replace(model, curve=TangentCurve(**_fields(model.curve)))


def _fields(part: LatentCurve | Statement) -> dict[str, Any]:
    return {field.name: getattr(part, field.name) for field in fields(part)}


@dataclass(frozen=True)
class Linearised(Method):
    """The likelihood with f replaced by its tangent at each measured x, and a normal population.

    It is exact for a straight line, and biased where the curve bends within the input noise.
    It has intrinsic scatter where the data show some, and nothing that `adapt` would add.
    """

    exactness = 3
    supports = ROW_MODEL - {Feature.INPUT_LIMITS}

    def run(self, problem: Problem, rng: np.random.Generator, progress: Progress) -> Fit:
        normal = problem.with_options(population="normal", adapt=False)
        normal.statement = TangentStatement(**_fields(normal.statement))
        normal.model = normal.statement.model(Choices())
        mode = mode_without_scatter(normal)
        fit = mode_fit(normal, mode)
        notes = choices(fit)
        if problem.options["population"] not in ("auto", "normal"):
            notes.append("This method always uses a normal population.")
        return replace(
            fit,
            problem=problem,
            # Predictions are about the curve itself, not its tangents.
            model=replace(fit.model, curve=LatentCurve(**_fields(fit.model.curve))),
            evaluations=normal.model.curve.tally.count,
            interval_kind=Wald.kind,
            resolved=None,
            notes=tuple(notes),
            offsets=mode.likelihood().moments(fit.coordinates),
        )
