"""The mode of each row's conditional, and the Gaussian that touches it there."""

import numpy as np

from eivppl.model.rows import Conditional
from eivppl.numerics.arrays import Array, Values
from eivppl.numerics.gaussian import Gaussian, Vector, dot

# Where to look for a defined point, in sds, when the curve is undefined at the start.
RESCUE_OFFSETS = (0.5, -0.5, 1.5, -1.5, 3.0, -3.0, 6.0, -6.0)


def conditional_mode(
    conditional: Conditional, base: Gaussian, start: Vector, tolerance: float, iterations: int
) -> tuple[Array, Gaussian, Array, list[Values]]:
    """Climb from `start` by Gauss-Newton steps, which each row shortens if they do not help.

    Returns the best z, and what `Conditional.linearise` gives there. It stops when no row
    stands to gain more than `tolerance` in log density.
    """
    fit, density, direction = conditional.linearise(start, base)
    z = np.array([np.broadcast_to(value, density.shape) for value in start])
    if density.min() == -np.inf:
        for offset in RESCUE_OFFSETS:
            z = np.where(density == -np.inf, base.colour(np.full(z.shape, offset)), z)
            fit, density, direction = conditional.linearise(z, base)
            if density.min() > -np.inf:
                break
    step, length = np.array(fit.mean) - z, np.ones(density.shape)
    for _ in range(iterations):
        whitened = fit.whiten(step)
        if not (dot(whitened, whitened) * length > 2 * tolerance).any():
            break
        trial = z + length * step
        tried = conditional.linearise(trial, base)
        worse = ~(tried[1] >= density - tolerance / 4)
        if worse.any():
            trial = np.where(worse, z, trial)
            tried = conditional.linearise(trial, base)
            length = np.where(worse, length / 4, np.minimum(1.5 * length, 1.0))
        z, (fit, density, direction) = trial, tried
        step = np.array(fit.mean) - z
    return z, fit, density, direction
