"""The M-step for the noise levels, by differences, so that any law will do."""

import numpy as np

from eivppl.model.rows import LEVEL_STEP, Conditional
from eivppl.numerics.arrays import Array, total
from eivppl.sem.samplers.target import Target
from eivppl.sem.survey import Steadying

# The slopes and curvatures of the log priors, as `Posterior.named_prior_derivatives` gives them.
type PriorTerms = tuple[Array, Array] | None

LONGEST_STEP = 0.7


def level_steps(at: Conditional, z: Array, f: Array, density: Array, prior: PriorTerms) -> Array:
    """Return a Newton step in each log level, (levels, chains), with the draws z held still."""
    slope, bend = _derivatives(at, z, f, density, prior)
    # For a normal sd, −½ log(1 − 2 slope / bend) is the exact step; elsewhere it is Newton's.
    ratio = (slope / np.maximum(bend, np.abs(slope))).clip(-0.5, 0.4)
    return np.asarray((-0.5 * np.log1p(-2 * ratio)).clip(-LONGEST_STEP, LONGEST_STEP))


def steadied_steps(target: Target, z: Array, steadying: Steadying, prior: PriorTerms) -> Array:
    """Return the same for draws that shift and spread as the levels change."""
    at = target.conditional
    f = at.model.curve.value(z, at.theta)
    slope = _derivatives(at, z, f, at.output_density(z, f), prior)[0]
    slope += np.einsum(
        "tcr,ltr->lc", steadying.terms(target, z).mean(axis=2), steadying.coefficients
    )
    return np.asarray((slope / steadying.information[:, None]).clip(-LONGEST_STEP, LONGEST_STEP))


def _derivatives(
    conditional: Conditional, z: Array, f: Array, density: Array, prior: PriorTerms
) -> tuple[Array, Array]:
    """Return the slope and the curvature of the M-step's objective, each (levels, chains)."""
    model, count = conditional.model, len(conditional.theta)
    on_inputs = any(channel.level for channel in model.inputs)

    def objective(at: Conditional, outputs: Array) -> Array:
        terms = total([outputs, at.measurement_density(z)] if on_inputs else [outputs])
        return np.asarray((terms.mean(axis=1, keepdims=True) + at.log_remainder).sum(axis=(1, 2)))

    def moved(index: int, sign: int) -> Array:
        coordinates = conditional.coordinates.copy()
        coordinates[index] += sign * LEVEL_STEP
        at = model.at(coordinates)
        return objective(at, at.output_density(z, f))

    levels = range(count, len(model.names))
    above, below = (np.array([moved(index, sign) for index in levels]) for sign in (1, -1))
    slope = (above - below) / (2 * LEVEL_STEP)
    bend = (2 * objective(conditional, density) - above - below) / LEVEL_STEP**2
    return (slope, bend) if prior is None else (slope + prior[0][count:], bend + prior[1][count:])
