"""One look at each row's conditional at the mode, to guide the chains.

Nothing here can bias a run. It only shapes proposals, which the Metropolis test corrects, and
adds terms of mean zero to the M-step.
"""

from dataclasses import dataclass

import numpy as np

from eivppl.inference.mode import Mode
from eivppl.model.louis import centred_scores
from eivppl.model.rows import Conditional
from eivppl.model.rule import Rule
from eivppl.numerics.arrays import Array, Mask, finite_or
from eivppl.numerics.gaussian import Gaussian, dot
from eivppl.sem.samplers.target import Landmarks, Target


@dataclass(frozen=True)
class Steadying:
    """How the true inputs shift and spread with the noise levels in the M-step.

    Drawn inputs all but fix a small sd too. Stein's identity gives terms of mean zero, whose
    multiples cancel most of the noise in its score; what is left allows a far longer step.

    Attributes
    ----------
    coefficients : array
        Of `terms`, with the shape (levels, terms, rows).
    information : array
        On each level: what was observed, plus the variance left in its score.
    """

    coefficients: Array
    information: Array

    @staticmethod
    def terms(target: Target, z: Array) -> Array:
        """Return what a shift and a stretch of each input do to the log density.

        Both are in the linearisation's terms, so that they stay apt as the coordinates move.
        """
        near, gradient = target.linearisation, finite_or(target.gradient(z), 0.0)
        shifts = [gradient[i] / row[-1] ** 2 for i, row in enumerate(near.root)]
        stretches = [gradient[i] * (z[i] - mean) + 1 for i, mean in enumerate(near.mean)]
        return np.array([*shifts, *stretches])


@dataclass(frozen=True)
class Motion:
    """How the true inputs move with θ in the M-step.

    Where slope × sx exceeds sy, drawn inputs pin θ where it already is, and EM crawls. Taking
    z − shift × θ as the missing data instead leaves the mode where it is, but most of the
    information is no longer missing (Meng and van Dyk's efficient augmentation).

    Attributes
    ----------
    shift : array
        Of shape (noisy inputs, parameters, rows).
    curvature : array
        What the input side adds to the M-step's information, along the posterior's basis.
    """

    shift: Array
    curvature: Array
    steadying: Steadying | None


def survey(mode: Mode, moving: bool) -> tuple[Landmarks, Motion | None]:
    basis, model = mode.posterior.basis, mode.model
    moments, shifts, fits, curvature = [], [], [], np.zeros_like(basis)
    for conditional, rule in mode.likelihood().blocks(mode.coordinates, fine=False):
        moments.append(rule.moments())
        if not moving:
            continue
        # The added terms have mean zero only if the density fades before the curve's domain ends.
        fades = rule.per_row(rule.log_density, np.minimum) > -np.inf
        shift, added = _best_shift(conditional, rule, basis, fades)
        shifts.append(shift @ np.linalg.inv(basis))
        curvature += added
        if model.levels:
            fits.append(_best_multiples(conditional, rule, basis, fades))
    landmarks = _landmarks(model.at(mode.coordinates), np.concatenate(moments, axis=-1))
    if not moving:
        return landmarks, None
    steadying = None
    if fits:
        coefficients, left = (np.concatenate(part, axis=-1) for part in zip(*fits, strict=True))
        observed = mode.point.derivatives.information.diagonal()[len(basis) : len(model.names)]
        steadying = Steadying(coefficients, np.abs(observed) + left.sum(axis=1))
    shift = np.ascontiguousarray(np.concatenate(shifts).transpose(1, 2, 0))
    return landmarks, Motion(shift, curvature, steadying)


def _landmarks(conditional: Conditional, moments: Array) -> Landmarks:
    root = tuple((*[0.0] * i, 1 / sd) for i, sd in enumerate(moments[1]))
    return Landmarks(conditional.envelope.merged(), Gaussian(tuple(moments[0]), root))


def _best_multiples(
    conditional: Conditional, rule: Rule, basis: Array, fades: Mask
) -> tuple[Array, Array]:
    """Regress each row's scores in the levels on the terms. Also return the variance left."""
    spread, z = rule.spread(conditional), rule.sound_nodes
    scores = centred_scores(spread, rule, basis)[len(basis) :]
    landmarks = _landmarks(spread, rule.per_column(np.array(rule.moments())))
    terms = Steadying.terms(Target(spread, z.shape[1:], landmarks), z)
    gram, cross = (
        rule.expect(terms[:, None] * other).transpose(2, 0, 1) for other in (terms, scores)
    )
    gram += np.eye(len(terms)) * (1e-9 * gram + 1e-200)
    multiples = finite_or(-np.linalg.solve(gram, cross), 0.0) * fades[:, None, None]
    left = rule.expect(scores**2) + (multiples * cross).sum(axis=1).T
    return multiples.T, left


def _best_shift(
    conditional: Conditional, rule: Rule, basis: Array, fades: Mask
) -> tuple[Array, Array]:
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
    shift[~fades] = 0.0
    return shift, (shift.mT @ inputs @ shift).sum(axis=0)
