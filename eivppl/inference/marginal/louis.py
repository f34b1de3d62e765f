"""Derivatives of the likelihood with x* integrated out, from those of the complete data.

The gradient is the conditional mean of the score (Fisher's identity). The observed information
is the mean of the complete-data information less the score's variance (Louis' identity).
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from eivppl.inference.marginal.rule import Rule
from eivppl.model.population.derivatives import scores_and_curvature
from eivppl.model.rows import Conditional
from eivppl.numerics.arrays import Array, finite_or, total
from eivppl.numerics.gaussian import Vector

# Noise levels are logarithms, so one step suits them all, whatever the law and the units.
LEVEL_STEP = 1e-3
# In units of the basis, which are about a standard error.
THETA_STEP = 1e-3


@dataclass(frozen=True)
class Derivatives:
    """Along the basis for θ, and along the other coordinates as they are.

    Attributes
    ----------
    metric : array
        Roughly the complete-data information, and positive definite: the natural scale of a step.
    """

    gradient: Array
    information: Array
    metric: Array

    def __add__(self, other: "Derivatives") -> "Derivatives":
        return Derivatives(
            self.gradient + other.gradient,
            self.information + other.information,
            self.metric + other.metric,
        )


def _theta_scores(conditional: Conditional, z: Vector, f: Array, jacobian: Array) -> Array:
    outputs = conditional.outputs
    laws = zip(outputs.laws, outputs.locate(f, z), outputs.propagate(jacobian), strict=True)
    return np.asarray(total(slopes * law.score(location) for law, location, slopes in laws))


def _turned(jacobian: Array, basis: Array, shape: tuple[int, ...]) -> Array:
    flat = finite_or(jacobian.reshape(len(jacobian), len(basis), -1), 0.0)
    return np.asarray((basis.T @ flat).reshape(len(jacobian), len(basis), *shape))


def _own_bends(conditional: Conditional, z: Vector, f: Array, weights: Array) -> Array | None:
    """Return Σ p × score × ∂²f/∂θ² in the free parameters, from a network's own formula."""
    latent = conditional.model.curve
    if latent.curve.identified or True in latent.log_outputs or conditional.theta.ndim > 1:
        return None
    pulls = weights * _theta_scores(conditional, z, f, np.eye(len(f))[..., None, None])
    bends = latent.curve.bends(latent.inputs(z), np.array(latent.whole(conditional.theta)), pulls)
    return None if bends is None else bends[np.ix_(latent.free, latent.free)]


def complete_data_terms(
    conditional: Conditional, rule: Rule, basis: Array, curved: bool
) -> tuple[Array, Array, Array, Array]:
    """Return the scores (size, nodes, columns), and three sums over the nodes.

    One is −Σ p × Hessian, less Σ p × score scoreᵀ in the population's block. The second is the
    part of it that Fisher scoring would use for θ. The third, the twist, is Σ p × weight × ∂f/∂θ ×
    ∂²f/∂θ². Without `curved`, the curve's own second derivatives are left out, as in Gauss-Newton.
    """
    model, z, weights = conditional.model, rule.sound_nodes, rule.probabilities
    count, named = len(basis), len(model.names)
    scores = np.empty((model.size, *weights.shape))
    curvature, fisher = np.zeros((model.size, model.size)), np.zeros((count, count))

    f, raw = model.curve.jacobian(z, conditional.theta)
    f, jacobian = f.reshape(-1, *weights.shape), _turned(raw, basis, weights.shape)
    outputs = conditional.outputs
    scores[:count] = _theta_scores(conditional, z, f, jacobian)
    twist, weighted = np.zeros((count,) * 3), []
    for law, location, slopes in zip(
        outputs.laws, outputs.locate(f, z), outputs.propagate(jacobian), strict=True
    ):
        flat = slopes.reshape(count, -1)
        weight, bend = law.weight(location), law.curvature(location)
        weighted.append(flat * (weights * weight).ravel())
        expected = weighted[-1] @ flat.T
        fisher += expected
        same = bend is weight
        curvature[:count, :count] += (
            expected if same else (flat * (weights * bend).ravel()) @ flat.T
        )

    def summed(values: Array) -> Array:
        return np.asarray(values.reshape(len(values), -1) @ weights.ravel())

    linear = set(model.curve.free) <= set(model.curve.curve.linear)
    curved = curved and not (linear and True not in model.curve.log_outputs)
    if curved and (own := _own_bends(conditional, z, f, weights)) is not None:
        curvature[:count, :count] -= basis.T @ own @ basis
    elif curved:
        bends = np.empty((count, count))
        # A coarse curve's Jacobian is noisy, which a short step would magnify.
        step = max(THETA_STEP, min(40 * model.curve.curve.noise ** (1 / 3), 1.0))
        for i, direction in enumerate(basis.T):
            moved = model.curve.jacobian(z, conditional.theta + step * direction)[1]
            change = _turned(moved - raw, basis, weights.shape)
            bends[i] = summed(_theta_scores(conditional, z, f, change)) / step
            for slopes, own in zip(weighted, outputs.propagate(change), strict=True):
                twist[i] += own.reshape(count, -1) @ slopes.T / step
        curvature[:count, :count] -= (bends + bends.T) / 2

    if model.levels:

        def shifted(*steps: tuple[int, float]) -> tuple[Conditional, Array]:
            coordinates = conditional.coordinates.copy()
            for index, sign in steps:
                coordinates[index] += sign * LEVEL_STEP
            other = model.at(coordinates) if steps else conditional
            density = other.output_density(z, f) + other.log_remainder
            if any(channel.level for channel in model.inputs):
                density = density + other.measurement_density(z)
            return other, density

        centre = shifted()[1]
        for i in range(count, named):
            (above, high), (below, low) = shifted((i, 1)), shifted((i, -1))
            scores[i] = (high - low) / (2 * LEVEL_STEP)
            curvature[i, i] = np.vdot(weights, 2 * centre - high - low) / LEVEL_STEP**2
            tilt = _theta_scores(below, z, f, jacobian) - _theta_scores(above, z, f, jacobian)
            curvature[i, :count] = curvature[:count, i] = summed(tilt) / (2 * LEVEL_STEP)
        for i, j in combinations(range(count, named), 2):
            diagonal = 2 * centre - shifted((i, 1), (j, 1))[1] - shifted((i, -1), (j, -1))[1]
            both = np.vdot(weights, diagonal) / LEVEL_STEP**2
            curvature[i, j] = curvature[j, i] = (both - curvature[i, i] - curvature[j, j]) / 2

    if model.population.size:
        curvature[named:, named:] = scores_and_curvature(
            model.population, z, conditional.population, weights, scores[named:], rule.part
        )
    return scores, curvature, fisher, twist


def centred_scores(conditional: Conditional, rule: Rule, basis: Array) -> Array:
    """Return the scores in θ and the noise levels, about their rows' means."""
    scores = complete_data_terms(conditional, rule, basis, curved=False)[0]
    scores = scores[: len(conditional.model.names)]
    return np.asarray(scores - rule.per_column(rule.expect(scores))[:, None])


def louis(
    conditional: Conditional, rule: Rule, basis: Array, curved: bool
) -> tuple[Derivatives, Array]:
    """Return a block's derivatives and its twist. `conditional` has a row for each column."""
    scores, information, fisher, twist = complete_data_terms(conditional, rule, basis, curved)
    size, count, named = len(scores), len(basis), len(conditional.model.names)
    weighted = scores[:named] * rule.probabilities
    by_column = np.einsum("skc,kc->sc", scores, rule.probabilities)
    by_row = rule.per_row(by_column[:, None])
    outer = by_row @ by_row.T
    # Each row adds about 1 to the information on a log sd, a log ratio or a standardised mean.
    metric = np.diag(np.maximum(outer.diagonal(), 0.1 * by_row.shape[1]))
    metric[:count, :count] = fisher
    second = weighted.reshape(named, -1) @ scores.reshape(size, -1).T
    information[:named] -= second
    information[named:, :named] -= second[:, named:].T
    return Derivatives(by_row.sum(axis=1), information + outer, metric), twist


def untwisted(derivatives: Derivatives, twist: Array) -> Derivatives:
    """Remove from the information what is due only to how the curve's parameters are written.

    That part is proportional to the gradient, so it vanishes at the mode. But for a·exp(−bx) with
    x a calendar year, it swamps the rest a thousandth of a standard error away.
    """
    count = len(twist)
    step = np.linalg.lstsq(derivatives.metric[:count, :count], derivatives.gradient[:count])[0]
    part, information = twist @ step, derivatives.information.copy()
    information[:count, :count] += (part + part.T) / 2
    return Derivatives(derivatives.gradient, information, derivatives.metric)
