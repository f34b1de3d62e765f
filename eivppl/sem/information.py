"""The observed information and the likelihood at one point, from weighted draws there."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eivppl.errors import FitError
from eivppl.inference.diagnostics import watched
from eivppl.model.louis import Derivatives, Twists, louis, prior_terms, untwisted
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.rows import Conditional
from eivppl.model.rule import Rule
from eivppl.numerics.arrays import Array, total

# A block's log-likelihood, its derivatives and its twist.
type Share = tuple[float, Derivatives, Twists]

# For the delta method, in standard errors.
DELTA = 1e-3


@dataclass(frozen=True)
class Information:
    """Monte Carlo estimates of the log-likelihood, and of the log posterior's derivatives."""

    posterior: Posterior
    coordinates: Array
    log_likelihood: float
    derivatives: Derivatives

    @cached_property
    def _axes(self) -> Array:
        """Uncorrelated steps of one standard error, along the posterior's directions."""
        scales, turn = np.linalg.eigh(self.derivatives.metric)
        unit = turn / np.sqrt(np.maximum(scales, 1e-12))
        observed, turn = np.linalg.eigh(unit.T @ self.derivatives.information @ unit)
        # Away from the mode, the log posterior need not be concave.
        return np.asarray(unit @ turn / np.sqrt(np.maximum(np.abs(observed), 1e-11)))

    @property
    def root(self) -> Array:
        """A square root of the coordinates' covariance."""
        return np.asarray(self.posterior.directions @ self._axes)

    @cached_property
    def _watched(self) -> dict[str, tuple[float, Array]]:
        """Each watched quantity, and how far each of the axes moves it."""
        points = self.coordinates + DELTA * np.vstack([0 * self.coordinates, self.root.T])
        series = watched(self.posterior.model, points)
        return {name: (v[0], (v[1:] - v[0]) / DELTA) for name, v in series.items()}

    @property
    def values(self) -> dict[str, float]:
        return {name: value for name, (value, _) in self._watched.items()}

    @property
    def errors(self) -> dict[str, float]:
        """The standard errors of `values`."""
        return {name: float(np.linalg.norm(moves)) for name, (_, moves) in self._watched.items()}

    @property
    def at_mode(self) -> dict[str, float]:
        """What one step of Newton's method would make of `values`."""
        step = self.derivatives.gradient @ self._axes
        return {name: value + moves @ step for name, (value, moves) in self._watched.items()}


def block_information(posterior: Posterior, conditional: Conditional, rule: Rule) -> Share:
    """Apply Fisher's and Louis' identities to one block's draws."""
    log_likelihood = float((rule.log_integral + conditional.log_remainder).sum())
    # Weights that trade off freely never reach a mode, and elsewhere their curvature misleads.
    curved = bool(posterior.model.meaningful)
    return log_likelihood, *louis(conditional, rule, posterior.basis, curved)


def observed_information(
    posterior: Posterior, coordinates: Array, blocks: Iterable[Share]
) -> Information:
    """Add up the blocks' shares and the prior's."""
    prior = 0.0, prior_terms(posterior, coordinates)[1], ()
    log_likelihood, derivatives, twist = map(total, zip(prior, *blocks, strict=True))
    if not np.isfinite(log_likelihood + derivatives.information.sum()):
        raise FitError("the curve or its derivatives are undefined at every draw of some row")
    return Information(posterior, coordinates, log_likelihood, untwisted(derivatives, twist))
