"""One look at each row's conditional at the mode, to guide the chains.

Nothing here can bias a run. It only shapes proposals, which the Metropolis test corrects, and
adds terms of mean zero to the M-step.
"""

from dataclasses import dataclass

import numpy as np

from eivppl.marginal.rule import Rule
from eivppl.model.density import Conditional
from eivppl.numerics.arrays import Array, finite_or
from eivppl.numerics.gaussian import Gaussian, dot
from eivppl.resolve import Resolved
from eivppl.samplers.target import Landmarks


@dataclass(frozen=True)
class Motion:
    """How the true inputs move with θ in the M-step.

    Where slope × sx exceeds sy, drawn inputs pin θ where it already is, and EM crawls. Taking
    z − shift × θ as the missing data instead leaves the mode where it is, but most of the
    information is no longer missing (Meng and van Dyk's efficient augmentation).

    Attributes
    ----------
    shift : array
        Of shape (noisy inputs, parameters, 1, 1, rows).
    curvature : array
        What the input side adds to the M-step's information, along the posterior's basis.
    """

    shift: Array
    curvature: Array


def survey(resolved: Resolved, moving: bool) -> tuple[Landmarks, Motion | None]:
    basis = resolved.posterior.basis
    moments, shifts, curvature = [], [], np.zeros_like(basis)
    for conditional, rule in resolved.likelihood().blocks(resolved.mode, fine=False):
        moments.append(rule.moments())
        if moving:
            shift, added = _best_shift(conditional, rule, basis)
            shifts.append(shift @ np.linalg.inv(basis))
            curvature += added
    mean, sd = np.concatenate(moments, axis=-1)
    root = tuple((*[0.0] * i, 1 / value) for i, value in enumerate(sd))
    landmarks = Landmarks(
        resolved.model.at(resolved.mode).envelope.merged(), Gaussian(tuple(mean), root)
    )
    if not moving:
        return landmarks, None
    shift = np.ascontiguousarray(np.concatenate(shifts).transpose(1, 2, 0))
    return landmarks, Motion(shift[:, :, None, None], curvature)


def _best_shift(conditional: Conditional, rule: Rule, basis: Array) -> tuple[Array, Array]:
    """Return the shift (rows, inputs, parameters) that minimises the complete-data information."""
    spread, z, size = rule.spread(conditional), rule.sound_nodes, len(rule.z)
    outputs, curve = spread.outputs, spread.model.curve
    f, slopes = curve.slopes(z, spread.theta)
    jacobians = outputs.propagate(finite_or(curve.jacobian(z, spread.theta)[1], 0.0))
    weights = [law.weight(m) for law, m in zip(outputs.laws, outputs.locate(f, z), strict=True)]
    columns = outputs.slopes(finite_or(slopes, 0.0))
    parts, shares = conditional.envelope.parts, conditional.envelope.shares
    inputs, pinned = np.empty((2, conditional.model.rows, size, size))
    coupling = np.empty((conditional.model.rows, size, len(basis)))
    for i, column in enumerate(columns):
        weighted = [weight * slope for weight, slope in zip(weights, column, strict=True)]
        coupling[:, i] = rule.expect(dot(weighted, jacobians)).T @ basis
        for j in range(size):
            pinned[:, i, j] = rule.expect(dot(weighted, columns[j]))
            inputs[:, i, j] = dot(shares, [dot(part.root[i], part.root[j]) for part in parts])
        inputs[:, i, i] += conditional.model.inputs[i].side is not None
    shift = finite_or(-np.linalg.solve(inputs + pinned, coupling), 0.0)
    # The added term has mean zero only if the density fades before the curve's domain ends.
    shift[rule.per_row(rule.log_density, np.minimum) == -np.inf] = 0.0
    return shift, (shift.mT @ inputs @ shift).sum(axis=0)
