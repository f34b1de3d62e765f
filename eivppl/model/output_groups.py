"""Outputs in groups that depend on the same parameters, so that no zero derivative is formed."""

from copy import copy
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from eivppl.model.latent import LatentCurve, Tally
from eivppl.model.rows import Conditional
from eivppl.model.terms import Terms
from eivppl.numerics.arrays import Array, finite_or
from eivppl.numerics.compiled import dense


@lru_cache(maxsize=256)
def _factored(rows: bytes, shape: tuple[int, ...]) -> tuple[Array, Array]:
    orthonormal, triangle = np.linalg.qr(np.frombuffer(rows).reshape(shape).T)
    return triangle.T.copy(), orthonormal.T.copy()


def local_basis(rows: Array) -> tuple[Array, Array]:
    """Factor some parameters' rows of a basis into directions of their own, and a rotation.

    The directions are the columns of a lower triangle, and are as well conditioned as the basis.
    The rotation, (those parameters, all), takes sums along them on to the basis.
    """
    return _factored(rows.tobytes(), rows.shape)


@dataclass(frozen=True)
class OutputGroup:
    """Some outputs as a curve of their own, and the free parameters that they depend on."""

    curve: LatentCurve
    outputs: tuple[int, ...]
    uses: list[int]

    def jacobian(self, z: Array, theta: Array) -> tuple[Array, Array]:
        """Return f, and its derivatives (outputs, uses, points), which are 0 where undefined."""
        whole = len(self.uses) == len(theta)
        f, slopes = (
            self.curve.jacobian(z, theta) if whole else self.curve.partials(z, theta, self.uses)
        )
        slopes = dense(finite_or(slopes, 0.0), slopes.shape)
        return f, slopes.reshape(len(f), len(self.uses), f[0].size)

    def directions(self, basis: Array) -> tuple[Array, Array]:
        """Return `local_basis`, or the basis itself if the group uses every parameter."""
        if len(self.uses) == len(basis):
            return dense(basis, basis.shape), np.eye(len(basis))
        return local_basis(basis[self.uses])

    def bending(self, basis: Array) -> tuple[Array, Array, int]:
        """Return a `local_basis` of which only the first few directions, so many, can bend f."""
        curve = self.curve
        linear = () if True in curve.log_outputs else curve.curve.linear
        straight = [curve.free[i] in linear for i in self.uses]
        order = np.argsort(straight, kind="stable")
        directions, rotation = local_basis(basis[self.uses][order])
        return directions[np.argsort(order)], rotation, straight.count(False)


def output_groups(conditional: Conditional) -> list[OutputGroup]:
    curve, noise = conditional.model.curve, conditional.model.outputs
    # Correlations pass each output's derivatives on to the later ones.
    parts = () if noise.with_inputs else curve.curve.parts()
    if len(parts) < 2:
        return [OutputGroup(curve, tuple(range(len(noise.channels))), list(range(len(curve.free))))]
    groups: list[OutputGroup] = []
    for part, outputs, uses in parts:
        # A copy keeps what the curve has worked out. Only one group counts the evaluations.
        own, logs = copy(curve), tuple(curve.log_outputs[j] for j in outputs)
        own.__dict__.update(curve=part, log_outputs=logs, tally=Tally() if groups else curve.tally)
        groups.append(
            OutputGroup(own, outputs, [i for i, at in enumerate(curve.free) if at in uses])
        )
    return groups


def evaluated(conditional: Conditional, z: Array) -> tuple[Terms, list[tuple[OutputGroup, Array]]]:
    """Return the terms at z, and each group with its Jacobian."""
    groups = output_groups(conditional)
    values, jacobians = zip(*(g.jacobian(z, conditional.theta) for g in groups), strict=True)
    f = values[0]
    if len(groups) > 1:
        f = np.concatenate(values)[np.argsort([j for group in groups for j in group.outputs])]
    return Terms(conditional.outputs_at(z), z, f), list(zip(groups, jacobians, strict=True))
