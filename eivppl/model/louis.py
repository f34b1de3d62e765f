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
from eivppl.numerics import moments
from eivppl.numerics.arrays import Array, Indices, finite_or, total
from eivppl.numerics.compiled import dense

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

    terms, basis = conditional.terms(z, in_theta=True), dense(basis, basis.shape)
    # With exact inputs the curve has no axis for the nodes, and each row has one.
    points, weighted = mass.shape if len(z) else mass.shape[1:], []
    shape = count, *points
    for slopes, score, weight, bend in zip(
        terms.in_theta, terms.scores, terms.weights, terms.curvatures, strict=True
    ):
        flat = dense(weight, mass.shape).ravel()
        bend = flat if bend is weight else dense(bend, mass.shape).ravel()
        own = dense(score, mass.shape).ravel(), flat, bend
        weighted.append(
            moments.add_output(
                dense(slopes, shape).reshape(count, mass.size),
                basis,
                own,
                mass,
                scores,
                curvature,
                fisher,
            )
        )
    twist = np.zeros((count,) * 3)
    if curved and not model.curve.is_linear:
        bends, twist = _bends(conditional, terms, mass, basis, weighted)
        curvature[theta, theta] -= bends
    for factor in factors(conditional, terms, pulls=True) if model.levels else ():
        at, weights = factor.levels, factor.weights
        shifts = weights.shape[-1], *points
        density = dense(factor.density, shifts).reshape(shifts[0], -1)
        moments.add_levels(at, density, weights, mass, scores, curvature)
        for j, pulls in factor.pulls.items():
            pulls = dense(pulls[: 2 * len(at)], (2 * len(at), *points)).reshape(-1, mass.size)
            slopes = dense(terms.of_curve[j], shape).reshape(count, mass.size)
            moments.add_tilts(at, pulls, weights, slopes, basis, mass, curvature)
    return scores, curvature, fisher, twist


def _bends(
    conditional: Conditional, terms: Terms, mass: Array, basis: Array, weighted: list[Array]
) -> tuple[Array, Array]:
    """Return Σ p × score × ∂²f/∂θ², and the twist, by the curve's formula or by differences."""
    curve, outputs, count = conditional.model.curve, conditional.outputs, len(basis)
    bends, twist = np.empty((count, count)), np.zeros((count,) * 3)
    pulls = mass.reshape(terms.f.shape[1:]) * np.array(terms.pulls)
    if (own := curve.bends(terms.z, conditional.theta, pulls)) is not None:
        return basis.T @ own @ basis, twist
    # A coarse curve's Jacobian is noisy, which a short step would magnify.
    step = max(THETA_STEP, min(40 * curve.curve.noise ** (1 / 3), 1.0))
    for i, direction in enumerate(basis.T):
        moved = curve.jacobian(terms.z, conditional.theta + step * direction)[1] - terms.jacobian
        moved = finite_or(moved, 0.0)
        bends[i] = (
            total(j.reshape(count, -1) @ p.ravel() for j, p in zip(moved, pulls, strict=True))
            @ basis
            / step
        )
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
    population = conditional.model.population
    if population.size:
        v = population.standardise(z)
        parts = population.decomposed(v, conditional.population)[1:]
        if component is not None:
            parts[0][:] = (component == np.arange(population.components)[:, None])[:, None]
        more = score_moments(population, v, conditional.population, parts, mass, scores)
    else:
        more = np.empty((0, 0)), np.empty((0, 0))
    return *moments.joined(scores, curvature, mass, *more), fisher, twist


def louis(
    conditional: Conditional, rule: Rule, basis: Array, curved: bool
) -> tuple[Derivatives, Array]:
    """Return a block's derivatives and its twist. `conditional` has a row for each column."""
    by_column, information, fisher, twist = weighted_sums(
        conditional, rule.sound_nodes, rule.probabilities, basis, curved, rule.component
    )
    return Derivatives(*moments.completed(by_column, information, fisher, rule.row)), twist


def prior_derivatives(posterior: Posterior, coordinates: Array) -> tuple[Derivatives, Array]:
    """Return the log prior's derivatives and its twist, to which each block's are added."""
    return prior_terms(posterior, coordinates)[1:]


def prior_terms(posterior: Posterior, coordinates: Array) -> tuple[float, Derivatives, Array]:
    """Return the log prior too."""
    count = posterior.layout.theta.stop
    value, gradient, curvature = posterior.prior_terms(coordinates)
    scales = np.abs(curvature.diagonal())
    scales[count:] = 0.0
    return value, Derivatives(gradient, curvature, np.diag(scales)), np.zeros((count,) * 3)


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
