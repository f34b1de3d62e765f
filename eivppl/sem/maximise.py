"""The M-step: one safeguarded scoring step on θ, the noise levels and the population."""

import numpy as np

from eivppl.errors import FitError
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.population.derivatives import scoring_step
from eivppl.model.rows import Conditional
from eivppl.numerics.arrays import Array
from eivppl.numerics.gaussian import dot
from eivppl.numerics.least_squares import (
    Linearisation,
    Penalty,
    gauss_newton_step,
    normal_equations,
    pressed,
    stack_outputs,
)
from eivppl.sem.levels import PriorTerms, level_steps, steadied_steps
from eivppl.sem.samplers.target import Target
from eivppl.sem.survey import Motion

HALVINGS = 8
# In standard errors.
LONGEST_MOVING_STEP = 3.0
# Noise in the draws would fling a network's standardised weights along their flat directions.
NETWORK_DAMPING = 30.0


def maximise(
    posterior: Posterior, target: Target, z: Array, motion: Motion | None = None
) -> Target:
    """Return the target at coordinates that better fit the draws z (inputs, chains, m, rows).

    They have moved little since the last iteration, so one step all but reaches the maximum of
    eq. 16: the mean over the m draws of the log density, plus the log prior. With a `motion`
    the draws move too, and the target holds them where they end.
    """
    old, model = target.conditional, posterior.model
    count = len(old.theta)
    coordinates = old.coordinates[..., 0, 0].copy()
    theta = coordinates[:count].T.copy()
    prior = posterior.named_prior_derivatives(coordinates) if posterior.priors else None
    penalty = prior and (prior[0][:count].T, np.abs(prior[1][:count].T))
    if model.curve.flexible_features:
        slope, curvature = penalty or (np.zeros(theta.shape), np.zeros(theta.shape))
        penalty = slope, curvature + NETWORK_DAMPING
    step, least = _theta_step(posterior, old, z, penalty, motion)
    for remaining in reversed(range(HALVINGS)):
        coordinates[:count] = (theta + step).T
        new = model.at(coordinates[..., None, None])
        moved = z if motion is None else z + (step @ motion.shift)[:, :, None]
        f = model.curve.value(moved, new.theta)
        density = new.output_density(moved, f)
        sound = np.add.reduce(density, axis=(1, 2)) > least
        if sound.all():
            break
        step[~sound] *= 0.3 if remaining > 1 else 0.0
    else:
        raise FitError("the sampler moved to inputs at which the curve is undefined")

    steps = None
    if motion is not None and motion.steadying is not None:
        steps = steadied_steps(target, z, motion.steadying, prior)
    return maximise_rest(posterior, target, new, moved, f, density, prior, steps)


def maximise_rest(
    posterior: Posterior,
    target: Target,
    new: Conditional,
    z: Array,
    f: Array,
    density: Array,
    prior: PriorTerms,
    steps: Array | None = None,
) -> Target:
    """Finish an M-step with the noise levels and the population, in `new`'s own coordinates.

    `f` and `density` are the new curve and the outputs' log density at z. The levels take
    `steps`, if those are given.
    """
    model, coordinates = new.model, new.coordinates[..., 0, 0]
    count, named = len(new.theta), len(model.names)
    if named > count:
        coordinates[count:named] += (
            level_steps(new, z, f, density, prior) if steps is None else steps
        )
    if posterior.bounded:
        coordinates[:] = coordinates.T.clip(*posterior.box).T
    if model.population.size:
        coordinates[named:] = scoring_step(model.population, z, coordinates[named:])
    if named > count:
        new = model.at(coordinates[..., None, None])
        density = new.output_density(z, f)
    return target.moved(new, z, density)


def _theta_step(
    posterior: Posterior, at: Conditional, z: Array, penalty: Penalty | None, motion: Motion | None
) -> tuple[Array, Array | float]:
    """Return the Gauss-Newton step, and the least that the outputs' log density may come to."""
    basis, draws = posterior.basis, z.shape[2]
    terms = at.terms(z, in_theta=True, in_z=motion is not None)
    slopes, density = terms.in_theta, terms.log_density
    if motion is not None:
        shift = motion.shift[:, :, None, None]
        slopes = [own + dot(shift, [c[j] for c in terms.in_z]) for j, own in enumerate(slopes)]
    residual, jacobian = stack_outputs(*terms.least_squares(1 / draws, slopes))
    gram, pull = normal_equations(jacobian, residual, basis, penalty)
    if motion is not None:
        gram += motion.curvature
        for shift, slope in zip(motion.shift, at.input_gradient(z), strict=True):
            pull[..., 0] += slope.mean(axis=1) @ shift.T @ basis
    try:
        turned = np.linalg.solve(gram, pull)[..., 0]
    except np.linalg.LinAlgError:
        raise FitError("the curve no longer depends on all of its parameters") from None
    if motion is not None:
        # The outputs alone cannot vouch for this step, so it is kept to where it can be trusted.
        length = np.sqrt(np.einsum("cp,cp->c", turned, pull[..., 0]))
        turned *= (LONGEST_MOVING_STEP / np.maximum(length, LONGEST_MOVING_STEP))[:, None]
    step = turned @ basis.T
    if posterior.bounded:
        theta, (lower, upper) = at.theta[..., 0, 0].T, (end[: len(basis)] for end in posterior.box)
        if ((theta + step < lower) | (theta + step > upper)).any():
            if motion is not None:
                return _theta_step(posterior, at, z, penalty, None)
            point = Linearisation(density, residual, jacobian, penalty)
            step = gauss_newton_step(point, pressed(point, theta, lower, upper))[0]
            step = (theta + step).clip(lower, upper) - theta
    if motion is not None:
        return step, -np.inf
    # A step may give up a little likelihood to the prior, or to rounding, but no more.
    slack = 1e-3 if penalty is None else 1e-3 + np.abs(penalty[0] * step).sum(axis=1)
    return step, np.add.reduce(density, axis=(1, 2)) - draws * slack
