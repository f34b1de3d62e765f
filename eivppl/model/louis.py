"""Derivatives of the likelihood with x* integrated out, from those of the complete data.

The gradient is the conditional mean of the score (Fisher's identity). The observed information
is the mean of the complete-data information less the score's variance (Louis' identity).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eivppl.model.levels import factors
from eivppl.model.output_groups import OutputGroup, evaluated
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.population.derivatives import score_moments
from eivppl.model.rows import Conditional
from eivppl.model.rule import Rule
from eivppl.model.terms import Terms
from eivppl.numerics import moments
from eivppl.numerics.arrays import Array, Indices, Values, total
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


class Twist(NamedTuple):
    """A term of Σ p × weight × ∂²f/∂θ² × ∂f/∂θ.

    The first two axes of `sums` are along the directions that `rotation` takes to the basis, though
    the first has only those that bend the curve. The third is along the basis.
    """

    sums: Array
    rotation: Array


type Twists = tuple[Twist, ...]


def _named_terms(
    conditional: Conditional, z: Array, mass: Array, basis: Array, curved: bool
) -> tuple[Array, Array, Array, Twists]:
    """Return the scores in θ and the levels, (named, nodes, columns), and three sums over nodes.

    One is −Σ p × Hessian. The second is the part of it that Fisher scoring would use for θ. The
    third is the twist. Without `curved`, the curve's own second
    derivatives are left out, as in Gauss-Newton.
    """
    model, count = conditional.model, len(basis)
    named, twists = model.layout.named.stop, list[Twist]()
    scores = np.zeros((named, *mass.shape))
    curvature, fisher = np.zeros((named, named)), np.zeros((count, count))
    terms, groups = evaluated(conditional, z)
    # With exact inputs the curve has no axis for the nodes, and each row has one.
    points, bends, of_output = terms.f.shape[1:], terms.curvatures, {}

    def flat(values: Values, *leading: int) -> Array:
        return dense(values, (*leading, *points)).reshape(*leading, mass.size)

    for group, jacobian in groups:
        frame, weighted = group.directions(basis), []
        for j, own, slopes in zip(
            group.outputs, jacobian, _propagated(terms, jacobian), strict=True
        ):
            weight, of_output[j] = flat(terms.weights[j]), (own, basis.take(group.uses, axis=0))
            law = (
                flat(terms.scores[j]),
                weight,
                weight if bends[j] is terms.weights[j] else flat(bends[j]),
            )
            weighted.append(
                moments.add_output(slopes, *frame, law, mass, scores, curvature, fisher)
            )
        if curved and not model.curve.is_linear:
            bent, more = _bends(conditional, terms, mass, basis, group, jacobian, weighted)
            curvature[:count, :count] -= bent
            twists += more
    for factor in factors(conditional, terms, pulls=True):
        at, weights = factor.levels, factor.weights
        moments.add_levels(
            at, flat(factor.density, weights.shape[-1]), weights, mass, scores, curvature
        )
        for j, pulls in factor.pulls.items():
            pulls = flat(pulls[: 2 * len(at)], 2 * len(at))
            moments.add_tilts(at, pulls, weights, *of_output[j], mass, curvature)
    return scores, curvature, fisher, tuple(twists)


def _propagated(terms: Terms, jacobian: Array) -> Array:
    """Turn a group's derivatives of f into those of the locations."""
    if len(terms.outputs.links) < 2:
        return jacobian
    shaped = jacobian.reshape(*jacobian.shape[:2], *terms.f.shape[1:])
    return np.reshape(terms.outputs.propagate(shaped), jacobian.shape)


def _bends(
    conditional: Conditional,
    terms: Terms,
    mass: Array,
    basis: Array,
    group: OutputGroup,
    jacobian: Array,
    weighted: list[Array],
) -> tuple[Array, Twists]:
    """Return a group's Σ p × score × ∂²f/∂θ² and its twist, by a formula or by differences."""
    curve, z, pulls = group.curve, np.asarray(terms.z), terms.pulls
    weights = mass.reshape(terms.f.shape[1:]) * np.array([pulls[j] for j in group.outputs])
    if (own := curve.bends(z, conditional.theta, weights)) is not None:
        return basis.T @ own @ basis, ()
    # A coarse curve's Jacobian is noisy, which a short step would magnify.
    step = max(THETA_STEP, min(40 * curve.curve.noise ** (1 / 3), 1.0))
    directions, rotation, count = group.bending(basis)
    bends, twist = np.empty((count, len(directions))), np.empty((count, *directions.shape))
    for i in range(count):
        theta = conditional.theta.copy()
        theta[group.uses] += step * directions[:, i]
        moved = group.jacobian(z, theta)[1] - jacobian
        bends[i] = total(map(np.matmul, moved, weights.reshape(len(moved), -1))) @ directions
        pairs = zip(_propagated(terms, moved), weighted, strict=True)
        twist[i] = directions.T @ total(change @ slopes.T for change, slopes in pairs)
    twist = twist @ group.directions(basis)[1] / step
    return _symmetric(bends / step, rotation), (Twist(twist, rotation),)


def _symmetric(rows: Array, rotation: Array) -> Array:
    """Rotate the symmetric matrix that has these first rows, and no other entries."""
    half = rows.copy()
    half[:, : len(rows)] /= 2
    half = rotation[: len(rows)].T @ half @ rotation
    return np.asarray(half + half.T)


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
) -> tuple[Array, Array, Array, Twists]:
    """Return each column's Σ mass × score, and −Σ mass × (Hessian + score scoreᵀ) over them all.

    Fisher's part and the twist follow. Where a column's `component` is given, it counts as known.
    """
    scores, curvature, fisher, twist = _named_terms(conditional, z, mass, basis, curved)
    more = _of_population(conditional, z, mass, component, scores)
    return *moments.joined(scores, curvature, mass, *more), fisher, twist


def _of_population(
    conditional: Conditional, z: Array, mass: Array, component: Indices | None, others: Array | None
) -> tuple[Array, Array]:
    population = conditional.model.population
    if not population.size:
        return np.empty((0, 0)), np.empty((0, 0))
    v = population.standardise(z)
    parts = population.decomposed(v, conditional.population)[1:]
    if component is not None:
        parts[0][:] = (component == np.arange(population.components)[:, None])[:, None]
    return score_moments(population, v, conditional.population, parts, mass, others)


def fisher_gradient(conditional: Conditional, rule: Rule, basis: Array) -> Array:
    """Return a block's gradient alone, at a cost that is only linear in the coordinates."""
    z, mass, layout = rule.sound_nodes, rule.probabilities.ravel(), conditional.model.layout
    gradient, (terms, groups) = np.zeros(layout.size), evaluated(conditional, z)
    pulls = terms.pulls
    for group, jacobian in groups:
        for j, slopes in zip(group.outputs, jacobian, strict=True):
            gradient[layout.theta] += slopes @ (mass * pulls[j].ravel()) @ basis[group.uses]
    for factor in factors(conditional, terms):
        density = dense(factor.density, (len(factor.density), *terms.f.shape[1:]))
        gradient[factor.levels] += factor.weights[:, -1] @ (
            density.reshape(len(density), -1) @ mass
        )
    means = _of_population(conditional, z, rule.probabilities, rule.component, None)[0]
    gradient[layout.population] = means.sum(axis=1)
    return gradient


def louis(
    conditional: Conditional, rule: Rule, basis: Array, curved: bool
) -> tuple[Derivatives, Twists]:
    """Return a block's derivatives and its twist. `conditional` has a row for each column."""
    by_column, information, fisher, twist = weighted_sums(
        conditional, rule.sound_nodes, rule.probabilities, basis, curved, rule.component
    )
    return Derivatives(*moments.completed(by_column, information, fisher, rule.row)), twist


def prior_terms(posterior: Posterior, coordinates: Array) -> tuple[float, Derivatives]:
    """Return the log prior and its derivatives."""
    count = posterior.layout.theta.stop
    value, gradient, curvature = posterior.prior_terms(coordinates)
    scales = np.abs(curvature.diagonal())
    scales[count:] = 0.0
    return value, Derivatives(gradient, curvature, np.diag(scales))


def untwisted(derivatives: Derivatives, twists: Twists) -> Derivatives:
    """Remove from the information what is due only to how the curve's parameters are written.

    That part is proportional to the gradient, so it vanishes at the mode. But for a·exp(−bx) with
    x a calendar year, it swamps the rest a thousandth of a standard error away.
    """
    if not twists:
        return derivatives
    count, information = twists[0].rotation.shape[1], derivatives.information.copy()
    step = np.linalg.lstsq(derivatives.metric[:count, :count], derivatives.gradient[:count])[0]
    information[:count, :count] += total(_symmetric(sums @ step, turn) for sums, turn in twists)
    return Derivatives(derivatives.gradient, information, derivatives.metric)
