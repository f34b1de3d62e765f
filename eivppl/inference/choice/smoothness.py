"""Learning how smooth a flexible curve is, from Laplace's approximation to the marginal likelihood.

The curve's features stay as they are, and only the prior sds of their weights are chosen. Bands
from the resulting posterior then allow for the bias of smoothing, and hold their level on average
along the curve (Wahba, Nychka).
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from eivppl.curves.base import Roughness
from eivppl.inference.choice.priors import weight_priors
from eivppl.inference.choice.selection import Proposal, Selection
from eivppl.inference.optimiser import Quadratic
from eivppl.inference.start.expansion import Expansion
from eivppl.inference.start.least_squares import prior_penalty
from eivppl.inference.start.search import Search, stated_priors
from eivppl.model.parameters.priors import Prior
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array
from eivppl.numerics.qr import standard_axes

# In sds of the output. The prior on them is half-Cauchy, here as a density in their logarithm.
AMPLITUDES = np.geomspace(1e-7, 1e6, 240)
LOG_PRIOR = -np.log(AMPLITUDES + 1 / AMPLITUDES)
# In standard errors: the most that the quadratic is believed to promise in any one direction.
LONGEST_PULL = 3.0
MOST_STEPS = 5
# The smoothness has settled once a step changes the effective number of parameters by this share.
SETTLED = 0.05


def linearised(problem: Problem, expansion: Expansion) -> tuple[Mapping[str, float], Expansion]:
    """Return the sds for the curve linearised at the readings, and least squares under them."""
    if not _is_open(problem):
        return problem.choices.smoothness, expansion
    curve, guess = problem.model.curve, problem.curve.prior_sds()
    assert guess is not None
    learned = (i for group in _groups(problem) for i in group.positions)
    sds = {curve.parameters[i]: float(guess[curve.free[i]]) for i in learned}
    for _ in range(MOST_STEPS):
        sds, change = _updated(problem, sds, *_least_squares(expansion, with_sds(problem, sds)))
        moved = Expansion(expansion.model, _least_squares(expansion, with_sds(problem, sds))[0])
        if (expansion.usable & ~moved.usable).any():
            break
        expansion = moved
        if change < SETTLED:
            break
    return sds, expansion


def baseline_priors(problem: Problem) -> dict[int, Prior]:
    """Return the priors on θ for least squares, which integrates nothing to learn them."""
    sds = problem.choices.smoothness
    return with_sds(problem, problem.once("smoothness", _by_search) if _is_open(problem) else sds)


def _by_search(problem: Problem) -> Mapping[str, float]:
    return linearised(problem, Expansion(problem.model, Search(problem).optima()[0]))[0]


def refined(current: Selection) -> Selection:
    """Alternate between the mode and the smoothness, with the true inputs integrated out."""
    for _ in range(MOST_STEPS if _is_open(current.problem) else 0):
        fit, theta = current.fit, current.model.layout.theta
        if not np.isfinite(fit.point.value):
            break
        root = Quadratic(fit.marginal.posterior, fit.point).root[theta]
        sds, change = _updated(
            current.problem, current.choices.smoothness, fit.point.coordinates[theta], root
        )
        if change < SETTLED:
            break
        current = current.varied(Proposal(replace(current.choices, smoothness=sds), 0))
    return current


def with_sds(problem: Problem, sds: Mapping[str, float]) -> dict[int, Prior]:
    """Return the priors on θ by position, with these sds in place of the curve's first guess."""
    index = problem.model.layout.index
    return stated_priors(problem) | {index[n]: prior for n, prior in weight_priors(sds).items()}


def averaged_sds(spectra: Array, sds: Array, mode: Array, root: Array) -> tuple[Array, float]:
    """Return the posterior mean of some weights' prior sds, over amplitudes and spectra.

    The likelihood is the quadratic that gives, under the prior `sds`, a posterior with this `mode`
    and this `root` of its covariance. Also returned is the change in their effective number.
    """
    axes, singular, _ = np.linalg.svd(root / sds[:, None], full_matrices=False)
    # At the mode the likelihood's slope balances the prior's.
    slope = axes.T @ (mode / sds)
    information = np.maximum(singular**-2 - 1, (slope / LONGEST_PULL) ** 2 + 1e-12)
    # The same quadratic as a regression with unit noise.
    design = np.sqrt(information)[:, None] * axes.T / sds
    response = slope * (information + 1) / np.sqrt(information)
    turns, gains, _ = np.linalg.svd(design * spectra[:, None])
    variances = 1 + (AMPLITUDES[:, None, None] * gains) ** 2
    deviance = (np.log(variances) + (response @ turns) ** 2 / variances).sum(axis=2)
    log_weights = LOG_PRIOR[:, None] - deviance / 2
    weights = np.exp(log_weights - log_weights.max())
    new = AMPLITUDES @ weights @ spectra / weights.sum()
    before, after = (
        np.sum(1 - 1 / (1 + np.linalg.svdvals(design * each) ** 2)) for each in (sds, new)
    )
    return new, float(abs(after - before) / (1 + after))


def _is_open(problem: Problem) -> bool:
    return not problem.choices.smoothness and any(True for _ in _groups(problem))


def _groups(problem: Problem) -> Iterator[Roughness]:
    """Yield the curve's groups, as positions among the free weights that have no stated prior."""
    curve, constraints = problem.model.curve, problem.constraints
    free = [
        at
        for at, name in zip(curve.free, curve.parameters, strict=True)
        if name not in constraints.priors
    ]
    for positions, spectra in [] if constraints.flat else curve.curve.roughness():
        kept = np.isin(positions, free)
        if kept.any():
            yield Roughness(np.searchsorted(curve.free, positions[kept]), spectra[:, kept])


def _updated(
    problem: Problem, sds: Mapping[str, float], mode: Array, root: Array
) -> tuple[dict[str, float], float]:
    """Update each group with everything else integrated out, and return the largest change."""
    updated, changes = dict[str, float](), []
    for positions, spectra in _groups(problem):
        names = [problem.model.curve.parameters[i] for i in positions]
        old = np.array([sds[name] for name in names])
        new, change = averaged_sds(spectra, old, mode[positions], root[positions])
        updated |= zip(names, new.tolist(), strict=True)
        changes.append(change)
    return updated, max(changes)


def _least_squares(expansion: Expansion, priors: Mapping[int, Prior]) -> tuple[Array, Array]:
    """Return the linearised problem's mode, and a root of its covariance."""
    usable, variances = expansion.usable, expansion.variances
    # Whatever the stated noise leaves unexplained is scatter.
    squares = np.array([[expansion.excess(j)[0]] for j in range(len(usable))])
    usual = (variances * usable).sum(axis=1, keepdims=True) / usable.sum(axis=1, keepdims=True)
    weights = usable / np.sqrt(variances + np.maximum(squares - usual, 1e-6 * squares))
    jacobian = np.hstack(list(expansion.jacobian * weights[:, None]))
    penalty = prior_penalty(priors, expansion.theta[None])[1]
    assert penalty is not None
    slope, curvature = penalty
    root = standard_axes(jacobian, curvature[0])[0]
    gradient = jacobian @ (expansion.residuals * weights).ravel() + slope[0]
    return expansion.theta + root @ (gradient @ root), root
