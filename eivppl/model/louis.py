"""Derivatives of the likelihood with x* integrated out, from those of the complete data.

The gradient is the conditional mean of the score (Fisher's identity). The observed information
is the mean of the complete-data information less the score's variance (Louis' identity).
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from eivppl.model.parameters.posterior import Posterior
from eivppl.model.population.derivatives import scores_and_curvature
from eivppl.model.rows import LEVEL_STEP, Conditional
from eivppl.model.rule import Rule
from eivppl.model.terms import Terms
from eivppl.numerics.arrays import Array, finite_or, total
from eivppl.numerics.gaussian import Vector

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


def _turned(derivatives: Vector, basis: Array, shape: tuple[int, ...]) -> list[Array]:
    """Take each output's derivatives in θ along the basis."""
    return [(basis.T @ own.reshape(len(basis), -1)).reshape(-1, *shape) for own in derivatives]


def complete_data_terms(
    conditional: Conditional, rule: Rule, basis: Array, curved: bool
) -> tuple[Array, Array, Array, Array]:
    """Return the scores (size, nodes, columns), and three sums over the nodes.

    One is −Σ p × Hessian, less Σ p × score scoreᵀ in the population's block. The second is the
    part of it that Fisher scoring would use for θ. The third, the twist, is Σ p × weight × ∂f/∂θ ×
    ∂²f/∂θ². Without `curved`, the curve's own second derivatives are left out, as in Gauss-Newton.
    """
    model, z, mass = conditional.model, rule.sound_nodes, rule.probabilities
    theta, own, count = model.layout.theta, model.layout.population, len(basis)
    scores = np.empty((model.size, *mass.shape))
    curvature, fisher = np.zeros((model.size, model.size)), np.zeros((count, count))

    terms = conditional.terms(z, in_theta=True)
    slopes, weighted = _turned(terms.in_theta, basis, mass.shape), []
    scores[theta] = terms.pull(slopes)
    for slope, weight, bend in zip(slopes, terms.weights, terms.curvatures, strict=True):
        flat = slope.reshape(count, -1)
        weighted.append(flat * (mass * weight).ravel())
        fisher += (expected := weighted[-1] @ flat.T)
        same = bend is weight
        curvature[theta, theta] += expected if same else (flat * (mass * bend).ravel()) @ flat.T
    twist = np.zeros((count,) * 3)
    if curved and not model.curve.is_linear:
        bends, twist = _bends(conditional, terms, mass, basis, weighted)
        curvature[theta, theta] -= bends
    if model.levels:
        _add_levels(conditional, terms, mass, basis, scores, curvature)
    if model.population.size:
        curvature[own, own] = scores_and_curvature(
            model.population, z, conditional.population, mass, scores[own], rule.component
        )
    return scores, curvature, fisher, twist


def _summed(values: Array, mass: Array) -> Array:
    return np.asarray(values.reshape(len(values), -1) @ mass.ravel())


def _mean_pull(terms: Terms, mass: Array) -> Array:
    pairs = zip(terms.in_theta, terms.scores, strict=True)
    return np.asarray(total([_summed(slopes, mass * score) for slopes, score in pairs]))


def _bends(
    conditional: Conditional, terms: Terms, mass: Array, basis: Array, weighted: list[Array]
) -> tuple[Array, Array]:
    """Return Σ p × score × ∂²f/∂θ², and the twist, by the curve's formula or by differences."""
    curve, outputs, count = conditional.model.curve, conditional.outputs, len(basis)
    bends, twist = np.empty((count, count)), np.zeros((count,) * 3)

    def pulls() -> Array:
        return np.asarray(
            mass * terms.pull(outputs.propagate(np.eye(len(terms.f))[..., None, None]))
        )

    if (own := curve.bends(terms.z, conditional.theta, pulls)) is not None:
        return basis.T @ own @ basis, twist
    # A coarse curve's Jacobian is noisy, which a short step would magnify.
    step = max(THETA_STEP, min(40 * curve.curve.noise ** (1 / 3), 1.0))
    for i, direction in enumerate(basis.T):
        moved = curve.jacobian(terms.z, conditional.theta + step * direction)[1] - terms.jacobian
        changes = _turned(outputs.propagate(finite_or(moved, 0.0)), basis, mass.shape)
        bends[i] = _summed(terms.pull(changes), mass) / step
        for slopes, change in zip(weighted, changes, strict=True):
            twist[i] += change.reshape(count, -1) @ slopes.T / step
    return (bends + bends.T) / 2, twist


def _add_levels(
    conditional: Conditional,
    terms: Terms,
    mass: Array,
    basis: Array,
    scores: Array,
    curvature: Array,
) -> None:
    """Fill in the noise levels' scores, and their rows and columns of the curvature."""
    layout = conditional.model.layout
    theta, levels = layout.theta, [layout.index[name] for name in layout.levels]
    for i, (scores[i], bend, above, below) in zip(
        levels, conditional.level_derivatives(terms), strict=True
    ):
        curvature[i, i] = np.vdot(mass, bend)
        tilt = _mean_pull(below, mass) - _mean_pull(above, mass)
        curvature[i, theta] = curvature[theta, i] = tilt @ basis / (2 * LEVEL_STEP)
    for i, j in combinations(levels, 2):
        centre, high, low = (
            conditional.shifted(terms, {i: step, j: step} if step else {})[1]
            for step in (0, LEVEL_STEP, -LEVEL_STEP)
        )
        both = np.vdot(mass, 2 * centre - high - low) / LEVEL_STEP**2
        curvature[i, j] = curvature[j, i] = (both - curvature[i, i] - curvature[j, j]) / 2


def centred_scores(conditional: Conditional, rule: Rule, basis: Array) -> Array:
    """Return the scores in θ and the noise levels, about their rows' means."""
    scores = complete_data_terms(conditional, rule, basis, curved=False)[0]
    scores = scores[conditional.model.layout.named]
    return np.asarray(scores - rule.per_column(rule.expect(scores))[:, None])


def louis(
    conditional: Conditional, rule: Rule, basis: Array, curved: bool
) -> tuple[Derivatives, Array]:
    """Return a block's derivatives and its twist. `conditional` has a row for each column."""
    scores, information, fisher, twist = complete_data_terms(conditional, rule, basis, curved)
    layout = conditional.model.layout
    named, own = layout.named, layout.population
    weighted = scores[named] * rule.probabilities
    by_column = np.einsum("skc,kc->sc", scores, rule.probabilities)
    by_row = rule.per_row(by_column[:, None])
    outer = by_row @ by_row.T
    # Each row adds about 1 to the information on a log sd, a log ratio or a standardised mean.
    metric = np.diag(np.maximum(outer.diagonal(), 0.1 * by_row.shape[1]))
    metric[layout.theta, layout.theta] = fisher
    second = weighted.reshape(len(weighted), -1) @ scores.reshape(len(scores), -1).T
    information[named] -= second
    information[own, named] -= second[:, own].T
    return Derivatives(by_row.sum(axis=1), information + outer, metric), twist


def prior_derivatives(posterior: Posterior, coordinates: Array) -> tuple[Derivatives, Array]:
    """Return the log prior's derivatives and its twist, to which each block's are added."""
    theta = posterior.layout.theta
    gradient, curvature = posterior.prior_derivatives(coordinates)
    metric = np.zeros_like(curvature)
    metric[theta, theta] = np.diag(np.abs(curvature[theta, theta].diagonal()))
    return Derivatives(gradient, curvature, metric), np.zeros((theta.stop,) * 3)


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
