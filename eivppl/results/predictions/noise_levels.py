"""How the uncertainty of estimated noise levels enters a prediction: through Student's t."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf

import numpy as np
from scipy.special import stdtrit

from eivppl.inference.estimator import posterior_mode
from eivppl.model.noise.channel import Channel, Levels
from eivppl.numerics.arrays import Array, Values
from eivppl.results.estimate import Estimate
from eivppl.results.uncertainty import Wald

STEP = 1e-4


@dataclass(frozen=True)
class NoiseLevels:
    """The levels at which a prediction holds the noise, and how well they are known.

    Attributes
    ----------
    unshown : tuple of str
        The outputs whose scatter the data do not show.
    """

    uncertainty: Wald
    unshown: tuple[str, ...] = ()

    @classmethod
    def of(cls, fit: Estimate) -> "NoiseLevels":
        """Take a scatter that the data do not show at its posterior mode, which is never zero."""
        unshown = fit.resolved.unshown if fit.resolved else ()
        if not unshown or fit.is_posterior:
            return cls(fit.uncertainty, unshown)
        mode, coordinates = posterior_mode(fit.problem), fit.coordinates.copy()
        at = [fit.model.layout.index[fit.model.scattered[output]] for output in unshown]
        coordinates[at] = mode.coordinates[at]
        return cls(replace(fit.uncertainty, coordinates=coordinates, root=mode.root), unshown)

    def degrees(self, variance: Callable[[Levels], Values], whole: Values = None) -> Values:
        """Return Satterthwaite's degrees of freedom for a variance, or a `whole` that holds it."""
        layout, centre = self.uncertainty.model.layout, self.uncertainty.coordinates
        whole = variance(layout.natural(centre)) if whole is None else whole
        changes = [
            variance(layout.natural(centre + step)) - variance(layout.natural(centre - step))
            for step in STEP * np.eye(layout.size)[layout.noise]
        ]
        if not changes:
            return inf
        slopes = np.stack(np.broadcast_arrays(*changes), axis=-1) / (2 * STEP)
        spread = ((slopes @ self.uncertainty.root[layout.noise]) ** 2).sum(axis=-1)
        return np.fmax(np.where(spread > 0, 2 * whole**2 / spread, inf), 1.0)

    def reach(self, level: float, channel: Channel, true: Levels, whole: Array) -> Values:
        """Return how many sds an interval reaches, for an output of this `whole` variance.

        A constant level is worth the residuals' degrees of freedom. A formula is worth fewer where
        few rows bear on it, and a scatter that is held above its estimate is worth more.
        """
        fitted = any(formula.coefficients for formula in channel.formulas)
        if not fitted and channel.name not in self.unshown:
            return self.uncertainty.reach(level)
        own = self.degrees(
            lambda v: channel.widened(channel.noise_sd(v, true), v, true) ** 2, whole
        )
        degrees = (np.minimum if fitted else np.maximum)(own, self.uncertainty.model.freedom)
        return stdtrit(degrees, (1 + level) / 2)
