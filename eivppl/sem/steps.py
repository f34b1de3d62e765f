"""The safeguarded steps that an M-step is made of, for all chains at once.

Each is worked out from sums over the blocks of rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eivppl.errors import FitError
from eivppl.model.levels import level_derivatives
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.rows import Conditional
from eivppl.model.terms import Terms
from eivppl.numerics.arrays import Array, total
from eivppl.numerics.gaussian import Vector
from eivppl.numerics.least_squares import normal_equations, stack_outputs
from eivppl.sem.blocks import Block, each, summed

# The gradient (chains, axes, 1) and curvature (chains, axes, axes) along the posterior's basis.
type Quadratic = tuple[Array, Array]

SHORTENINGS = 8
# Noise in the draws would fling a network's standardised weights along their flat directions.
NETWORK_DAMPING = 30.0
# Of the logarithm of a noise level.
LONGEST_STEP = 0.7


class Reached(NamedTuple):
    """A block after a step in θ: its conditional, and its terms at the draws."""

    conditional: Conditional
    terms: Terms


def prior_on_theta(posterior: Posterior, at: Conditional) -> Quadratic:
    """Return the log prior's local model."""
    basis, theta = posterior.basis, at.model.layout.theta
    slope, bend = posterior.named_prior_derivatives(at.coordinates[..., 0, 0])
    bend = np.abs(bend[theta].T) + NETWORK_DAMPING * at.model.curve.flexible_features
    return (slope[theta].T @ basis)[..., None], (basis.T * bend[:, None]) @ basis


def curve_sums(basis: Array, terms: Terms, derivatives: Vector) -> tuple[Array, Array, Array]:
    """Return the outputs' mean log density, with its gradient and curvature along the basis.

    `derivatives` are those of the outputs' locations in θ.
    """
    draws = terms.log_density.shape[1]
    residual, jacobian = stack_outputs(*terms.least_squares(1 / draws, derivatives))
    gram, pull = normal_equations(jacobian, residual, basis, None)
    return _height(terms), pull, gram


def _height(terms: Terms) -> Array:
    return np.asarray(terms.log_density.sum(axis=(1, 2)) / terms.log_density.shape[1])


def curve_step(
    posterior: Posterior,
    blocks: Sequence[Block],
    sums: Sequence[Array],
    rest: Quadratic,
    shift: Array | None = None,
) -> list[Reached]:
    """Take a Gauss-Newton step in θ, shortened in each chain until it gains.

    The objective is that of `curve_sums`, plus `rest`. The draws move by `shift` (inputs,
    parameters, rows) times the step, if that is given.
    """
    at, (height, pull, gram) = blocks[0].conditional, sums
    coordinates, theta = at.coordinates.copy(), at.theta[..., 0, 0].T
    turned = _solve_within_bounds(posterior, theta, gram + rest[1], pull + rest[0])

    def reach(block: Block) -> tuple[Reached, Array]:
        new, z = block.conditional.model.at(coordinates), block.z
        terms = new.terms(z if shift is None else z + (step @ shift[..., block.rows])[:, :, None])
        return Reached(new, terms), _height(terms)

    for remaining in reversed(range(SHORTENINGS)):
        step = turned[..., 0] @ posterior.basis.T
        coordinates[posterior.layout.theta, :, 0, 0] = (theta + step).T
        reached, heights = zip(*each(reach, blocks), strict=True)
        gain = (turned.mT @ (rest[0] - rest[1] @ turned / 2))[:, 0, 0]
        # A step may lose a little to rounding.
        sound = total(heights) + gain > height - 1e-3
        if sound.all():
            return list(reached)
        turned[~sound] *= 0.3 if remaining > 1 else 0.0
    raise FitError("the sampler moved to inputs at which the curve is undefined")


def _solve_within_bounds(posterior: Posterior, theta: Array, gram: Array, pull: Array) -> Array:
    """Solve the normal equations, with multipliers that hold θ (chains, parameters) in bounds."""
    try:
        free = turned = np.linalg.solve(gram, pull)
    except np.linalg.LinAlgError:
        raise FitError("the curve no longer depends on all of its parameters") from None
    if not posterior.bounded:
        return np.asarray(free)
    basis = posterior.basis
    lower, upper = ((end[posterior.layout.theta] - theta)[..., None] for end in posterior.box)
    response, force = np.linalg.solve(gram, basis.T), np.zeros(free.shape)
    for _ in range(2 * len(basis)):
        step = basis @ turned
        below = np.where(force == 0, step < lower, (force > 0) & (step < upper / 2 + lower / 2))
        above = np.where(force == 0, step > upper, (force < 0) & (step > upper / 2 + lower / 2))
        held = below | above
        if (held == (force != 0)).all():
            break
        gap = np.where(held, np.where(below, lower, upper) - basis @ free, 0.0)
        coupling = np.where(held & held.mT, basis @ response, np.eye(len(basis)))
        force = np.linalg.solve(coupling, gap)
        turned = free + response @ force
    return np.asarray(turned)


def prior_on_levels(posterior: Posterior, at: Conditional) -> list[Array]:
    """Return the log prior's slope and curvature in each log level, (levels, chains)."""
    prior = posterior.named_prior_derivatives(at.coordinates[..., 0, 0])
    return [own[at.model.layout.noise] for own in prior]


def _level_sums(_: Block, reached: Reached) -> tuple[Array, Array, Array]:
    """Return the slope and curvature (levels, chains), and the scores' products in each chain."""
    scores, bends = level_derivatives(*reached)
    flat, draws = scores.reshape(*scores.shape[:2], -1).swapaxes(0, 1), scores.shape[2]
    return scores.sum(axis=(2, 3)) / draws, bends.sum(axis=(2, 3)) / draws, flat @ flat.mT


def level_step(posterior: Posterior, blocks: Sequence[Block], reached: Sequence[Reached]) -> Array:
    """Return Newton's step in the log noise levels, (levels, chains), whatever they stand for."""
    at = reached[0].conditional
    if not at.levels:
        return np.empty((0, blocks[0].target.shape[0]))
    slope, bend, products = summed(_level_sums, blocks, reached)
    prior = prior_on_levels(posterior, at)
    slope, bend = slope + prior[0], bend + prior[1]
    # Levels that trade off, such as a scale and an exponent, have scores that are correlated.
    norms = np.sqrt(np.einsum("cii->ci", products))[..., None] + 1e-150
    correlation = 0.999 * products / norms / norms.mT
    np.einsum("cii->ci", correlation)[...] = 1.0
    scale = np.sqrt(np.maximum(bend, np.abs(slope)) + 1e-300).T[..., None]
    return limited_step(scale * correlation * scale.mT, slope)


def limited_step(curvature: Array, slope: Array) -> Array:
    """Solve for steps in the log levels, (levels, chains), and keep them where they are trusted."""
    step = np.linalg.solve(curvature, slope.T[..., None])[..., 0].T
    return np.asarray(step / np.maximum(np.abs(step).max(axis=0) / LONGEST_STEP, 1.0))
