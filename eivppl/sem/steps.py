"""The safeguarded steps that an M-step is made of, for all chains at once."""

import numpy as np

from eivppl.errors import FitError
from eivppl.model.levels import level_derivatives
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.rows import Conditional
from eivppl.model.terms import Terms
from eivppl.numerics.arrays import Array
from eivppl.numerics.gaussian import Vector
from eivppl.numerics.least_squares import normal_equations, stack_outputs

# The gradient (chains, axes, 1) and curvature (chains, axes, axes) along the posterior's basis.
type Quadratic = tuple[Array, Array]

SHORTENINGS = 8
# Noise in the draws would fling a network's standardised weights along their flat directions.
NETWORK_DAMPING = 30.0
# Of the logarithm of a noise level.
LONGEST_STEP = 0.7


def prior_on_theta(posterior: Posterior, at: Conditional) -> Quadratic:
    """Return the log prior's local model."""
    basis, theta = posterior.basis, at.model.layout.theta
    slope, bend = posterior.named_prior_derivatives(at.coordinates[..., 0, 0])
    bend = np.abs(bend[theta].T) + NETWORK_DAMPING * at.model.curve.flexible_features
    return (slope[theta].T @ basis)[..., None], (basis.T * bend[:, None]) @ basis


def curve_step(
    posterior: Posterior,
    at: Conditional,
    terms: Terms,
    derivatives: Vector,
    rest: Quadratic,
    shift: Array | None = None,
) -> tuple[Conditional, Terms]:
    """Take a Gauss-Newton step in θ, shortened in each chain until it gains.

    The objective is the outputs' mean log density, whose locations have these `derivatives`, plus
    `rest`. The draws move by `shift` (inputs, parameters, rows) times the step, if that is given.
    Returned are the conditional and the terms where the step ends.
    """
    z, layout = np.asarray(terms.z), at.model.layout
    residual, jacobian = stack_outputs(*terms.least_squares(1 / z.shape[2], derivatives))
    gram, pull = normal_equations(jacobian, residual, posterior.basis, None)
    coordinates, theta = at.coordinates.copy(), at.theta[..., 0, 0].T
    turned = _solve_within_bounds(posterior, theta, gram + rest[1], pull + rest[0])
    # A step may lose a little to rounding.
    least = terms.log_density.sum(axis=(1, 2)) / z.shape[2] - 1e-3
    for remaining in reversed(range(SHORTENINGS)):
        step = turned[..., 0] @ posterior.basis.T
        coordinates[layout.theta, :, 0, 0] = (theta + step).T
        new = at.model.at(coordinates)
        moved = z if shift is None else z + (step @ shift)[:, :, None]
        reached = new.terms(moved)
        gain = (turned.mT @ (rest[0] - rest[1] @ turned / 2))[:, 0, 0]
        sound = reached.log_density.sum(axis=(1, 2)) / z.shape[2] + gain > least
        if sound.all():
            return new, reached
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


def level_scores(posterior: Posterior, at: Conditional, terms: Terms) -> tuple[Array, Array, Array]:
    """Return the objective's slope and curvature in each log level, (levels, chains).

    Also returned are the scores of the single draws, (levels, chains, m, rows).
    """
    scores, bends = level_derivatives(at, terms)
    prior = posterior.named_prior_derivatives(at.coordinates[..., 0, 0])
    slope, bend = (
        own.sum(axis=(2, 3)) / own.shape[2] + added[at.model.layout.noise]
        for own, added in zip((scores, bends), prior, strict=True)
    )
    return slope, bend, scores


def level_step(posterior: Posterior, at: Conditional, terms: Terms) -> Array:
    """Return Newton's step in the log noise levels, (levels, chains), whatever they stand for."""
    if not at.levels:
        return np.empty((0, len(terms.log_density)))
    slope, bend, scores = level_scores(posterior, at, terms)
    # Levels that trade off, such as a scale and an exponent, have scores that are correlated.
    flat = scores.reshape(*slope.shape, -1).swapaxes(0, 1)
    flat = flat / (np.linalg.norm(flat, axis=2, keepdims=True) + 1e-300)
    correlation = 0.999 * flat @ flat.mT
    np.einsum("cii->ci", correlation)[...] = 1.0
    scale = np.sqrt(np.maximum(bend, np.abs(slope)) + 1e-300).T[..., None]
    return limited_step(scale * correlation * scale.mT, slope)


def limited_step(curvature: Array, slope: Array) -> Array:
    """Solve for steps in the log levels, (levels, chains), and keep them where they are trusted."""
    step = np.linalg.solve(curvature, slope.T[..., None])[..., 0].T
    return np.asarray(step / np.maximum(np.abs(step).max(axis=0) / LONGEST_STEP, 1.0))
