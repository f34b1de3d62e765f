"""Derivatives of the likelihood with x* integrated out, from those of the complete data.

The gradient is the conditional mean of the score (Fisher's identity). The observed information
is the mean of the complete-data information less the score's variance (Louis' identity).
"""

from dataclasses import dataclass

import numpy as np

from eivppl.model.levels import factors
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.population.derivatives import score_moments
from eivppl.model.rows import Conditional
from eivppl.model.rule import Rule
from eivppl.model.terms import Terms
from eivppl.numerics.arrays import Array, Indices, finite_or, total
from eivppl.numerics.gaussian import Vector
from eivppl.numerics.shares import row_sums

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


def _named_terms(
    conditional: Conditional, z: Array, mass: Array, basis: Array, curved: bool
) -> tuple[Array, Array, Array, Array]:
    """Return the scores in θ and the levels, (named, nodes, columns), and three sums over nodes.

    One is −Σ p × Hessian. The second is the part of it that Fisher scoring would use for θ. The
    third, the twist, is Σ p × weight × ∂f/∂θ × ∂²f/∂θ². Without `curved`, the curve's own second
    derivatives are left out, as in Gauss-Newton.
    """
    model, count = conditional.model, len(basis)
    theta, named = model.layout.theta, model.layout.named.stop
    scores = np.zeros((named, *mass.shape))
    curvature, fisher = np.zeros((named, named)), np.zeros((count, count))

    terms = conditional.terms(z, in_theta=True)
    slopes, weighted = _turned(terms.in_theta, basis, mass.shape), []
    for slope, score, weight, bend in zip(
        slopes, terms.scores, terms.weights, terms.curvatures, strict=True
    ):
        scores[theta] += slope * score
        flat = slope.reshape(count, -1)
        weighted.append(flat * (mass * weight).ravel())
        fisher += (expected := weighted[-1] @ flat.T)
        same = bend is weight
        curvature[theta, theta] += expected if same else (flat * (mass * bend).ravel()) @ flat.T
    twist = np.zeros((count,) * 3)
    if curved and not model.curve.is_linear:
        bends, twist = _bends(conditional, terms, mass, basis, weighted)
        curvature[theta, theta] -= bends
    for factor in factors(conditional, terms, pulls=True) if model.levels else ():
        own = factor.curvature(_summed(factor.density, mass))
        tilts = np.zeros((len(own), count))
        for j, pulls in factor.pulls.items():
            tilts -= _summed(factor.slopes(pulls) * mass, terms.of_curve[j]) @ basis
        for i, (at, score) in enumerate(
            zip(factor.levels, factor.slopes(factor.density), strict=True)
        ):
            scores[at] += score
            curvature[at, factor.levels] += own[i]
            curvature[at, theta] += tilts[i]
            curvature[theta, at] += tilts[i]
    return scores, curvature, fisher, twist


def _summed(values: Array, mass: Array) -> Array:
    """Sum products over the nodes and columns, which are the last two axes of both."""
    points = mass.shape[-2] * mass.shape[-1]
    return np.asarray(values.reshape(-1, points) @ mass.reshape(*mass.shape[:-2], points).T)


def _bends(
    conditional: Conditional, terms: Terms, mass: Array, basis: Array, weighted: list[Array]
) -> tuple[Array, Array]:
    """Return Σ p × score × ∂²f/∂θ², and the twist, by the curve's formula or by differences."""
    curve, outputs, count = conditional.model.curve, conditional.outputs, len(basis)
    bends, twist = np.empty((count, count)), np.zeros((count,) * 3)
    pulls = mass * np.array(terms.pulls)
    if (own := curve.bends(terms.z, conditional.theta, pulls)) is not None:
        return basis.T @ own @ basis, twist
    # A coarse curve's Jacobian is noisy, which a short step would magnify.
    step = max(THETA_STEP, min(40 * curve.curve.noise ** (1 / 3), 1.0))
    for i, direction in enumerate(basis.T):
        moved = curve.jacobian(terms.z, conditional.theta + step * direction)[1] - terms.jacobian
        moved = finite_or(moved, 0.0)
        bends[i] = total(map(_summed, moved, pulls)) @ basis / step
        for slopes, change in zip(weighted, outputs.propagate(moved), strict=True):
            twist[i] += basis.T @ (change.reshape(count, -1) @ slopes.T) / step
    return (bends + bends.T) / 2, twist


def centred_scores(conditional: Conditional, rule: Rule, basis: Array) -> Array:
    """Return the scores in θ and the noise levels, about their rows' means."""
    scores = _named_terms(conditional, rule.sound_nodes, rule.probabilities, basis, False)[0]
    return np.asarray(scores - rule.per_column(rule.expect(scores))[:, None])


def weighted_sums(
    conditional: Conditional,
    z: Array,
    mass: Array,
    basis: Array,
    curved: bool = False,
    component: Indices | None = None,
) -> tuple[Array, Array, Array, Array]:
    """Return each column's Σ mass × score, and −Σ mass × (Hessian + score scoreᵀ) over them all.

    Fisher's part and the twist follow. Where a column's `component` is given, it counts as known.
    """
    scores, curvature, fisher, twist = _named_terms(conditional, z, mass, basis, curved)
    layout, population = conditional.model.layout, conditional.model.population
    named, own = layout.named, layout.population
    by_column, information = np.empty((layout.size, mass.shape[1])), np.empty((layout.size,) * 2)
    weighted = scores * mass
    weighted.sum(axis=1, out=by_column[named])
    information[named, named] = curvature - _summed(weighted, scores)
    if population.size:
        v = population.standardise(z)
        parts = population.decomposed(v, conditional.population)[1:]
        if component is not None:
            parts[0][:] = (component == np.arange(population.components)[:, None])[:, None]
        by_column[own], information[own] = score_moments(
            population, v, conditional.population, parts, mass, scores
        )
        information[named, own] = information[own, named].T
    return by_column, information, fisher, twist


def from_sums(by_column: Array, information: Array, fisher: Array, row: Indices) -> Derivatives:
    """Complete Louis' identity with the outer products of the rows' mean scores."""
    by_row = by_column if row[-1] + 1 == len(row) else row_sums(by_column, row)
    outer = by_row @ by_row.T
    # Each row adds about 1 to the information on a log sd, a log ratio or a standardised mean.
    metric = np.diag(np.maximum(outer.diagonal(), 0.1 * by_row.shape[1]))
    metric[: len(fisher), : len(fisher)] = fisher
    return Derivatives(by_row.sum(axis=1), information + outer, metric)


def louis(
    conditional: Conditional, rule: Rule, basis: Array, curved: bool
) -> tuple[Derivatives, Array]:
    """Return a block's derivatives and its twist. `conditional` has a row for each column."""
    by_column, information, fisher, twist = weighted_sums(
        conditional, rule.sound_nodes, rule.probabilities, basis, curved, rule.component
    )
    return from_sums(by_column, information, fisher, rule.row), twist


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
