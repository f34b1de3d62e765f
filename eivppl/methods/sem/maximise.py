"""The M-step: one safeguarded scoring step on θ, the noise levels and the population."""

import numpy as np

from eivppl.errors import FitError
from eivppl.methods.textbook import whitened
from eivppl.model.density import Conditional
from eivppl.model.population_derivatives import scoring_step
from eivppl.model.posterior import Posterior
from eivppl.numerics.arrays import Array, total
from eivppl.numerics.least_squares import (
    Linearisation,
    gauss_newton_step,
    normal_equations,
    pressed,
)
from eivppl.samplers.target import Target

HALVINGS = 8
LEVEL_STEP = 1e-3
LONGEST_LEVEL_STEP = 0.7


def maximise(posterior: Posterior, target: Target, z: Array) -> Target:
    """Return the target at coordinates that better fit the draws z (inputs, chains, m, rows).

    θ has moved little since the last iteration, so one Gauss-Newton step all but reaches the
    maximum of eq. 16: the mean over the m draws of the log density, plus the log prior.
    """
    old, model, share = target.conditional, posterior.model, 1 / z.shape[2]
    count, named = len(old.theta), len(model.names)
    before, residual, jacobian = whitened(old, z, share)
    coordinates = old.coordinates[..., 0, 0].copy()
    theta = coordinates[:count].T.copy()
    penalty, prior = None, None
    if posterior.priors:
        prior = posterior.named_prior_derivatives(coordinates)
        penalty = prior[0][:count].T, np.abs(prior[1][:count].T)
    if posterior.bounded:
        point = Linearisation(before, residual, jacobian, penalty)
        lower, upper = (ends[:count] for ends in posterior.box)
        step = gauss_newton_step(point, pressed(point, theta, lower, upper))[0]
        step = (theta + step).clip(lower, upper) - theta
    else:
        gram, pull = normal_equations(jacobian, residual, posterior.basis, penalty)
        try:
            step = np.linalg.solve(gram, pull)[..., 0] @ posterior.basis.T
        except np.linalg.LinAlgError:
            step = gauss_newton_step(Linearisation(before, residual, jacobian, penalty))[0]

    # A step may give up a little likelihood to the prior, or to rounding, but no more.
    allowed = -1e-3 if penalty is None else -1e-3 - np.abs(penalty[0] * step).sum(axis=1)
    for remaining in reversed(range(HALVINGS)):
        coordinates[:count] = (theta + step).T
        new = model.at(coordinates[..., None, None])
        f = model.curve.value(z, new.theta)
        after = new.output_density(z, f)
        sound = (after - before).sum(axis=(1, 2)) * share > allowed
        if sound.all():
            break
        step[~sound] *= 0.3 if remaining > 1 else 0.0
    else:
        raise FitError("the sampler moved to inputs at which the curve is undefined")

    if named > count:
        coordinates[count:named] += _level_steps(new, z, f, after, prior)
        if posterior.bounded:
            coordinates[:] = coordinates.T.clip(*posterior.box).T
    if model.population.size:
        coordinates[named:] = scoring_step(model.population, z, coordinates[named:])
    if named > count:
        new = model.at(coordinates[..., None, None])
        after = new.output_density(z, f)
    return Target(new, target.shape, (z, after))


def _level_steps(
    conditional: Conditional, z: Array, f: Array, density: Array, prior: tuple[Array, Array] | None
) -> Array:
    """Take a Newton step in each log noise level, by differences, so that any law will do."""
    model, count = conditional.model, len(conditional.theta)
    on_inputs = any(channel.level for channel in model.inputs)

    def objective(at: Conditional, outputs: Array) -> Array:
        terms = [outputs, at.measurement_density(z)] if on_inputs else [outputs]
        return np.asarray(
            (total(terms).mean(axis=1, keepdims=True) + at.log_remainder).sum(axis=(1, 2))
        )

    centre, steps = objective(conditional, density), []
    for index in range(count, len(model.names)):
        values = []
        for sign in (1, -1):
            coordinates = conditional.coordinates.copy()
            coordinates[index] += sign * LEVEL_STEP
            moved = model.at(coordinates)
            values.append(objective(moved, moved.output_density(z, f)))
        slope = (values[0] - values[1]) / (2 * LEVEL_STEP)
        bend = (2 * centre - values[0] - values[1]) / LEVEL_STEP**2
        if prior is not None:
            slope, bend = slope + prior[0][index], bend + prior[1][index]
        # For a normal sd, −½ log(1 − 2 slope / bend) is the exact step; elsewhere it is Newton's.
        ratio = (slope / np.maximum(bend, np.abs(slope))).clip(-0.5, 0.4)
        steps.append((-0.5 * np.log1p(-2 * ratio)).clip(-LONGEST_LEVEL_STEP, LONGEST_LEVEL_STEP))
    return np.array(steps)
