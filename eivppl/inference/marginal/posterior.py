"""The log posterior with the true inputs integrated out: its values and its derivatives."""

from dataclasses import dataclass
from math import isfinite

import numpy as np

from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.model.louis import Derivatives, prior_terms, untwisted
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.policy import Policy
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array


@dataclass(frozen=True)
class Point:
    """The log posterior at some coordinates, with derivatives along the posterior's directions.

    Attributes
    ----------
    error : float
        The largest estimated relative error of any row's integral.
    converged : bool
        Whether `maximise` has found this to be the mode.
    """

    coordinates: Array
    value: float
    log_likelihood: float
    derivatives: Derivatives
    error: float = 0.0
    converged: bool = False


@dataclass(frozen=True)
class Marginal:
    """A posterior, and the integrals over its rows."""

    posterior: Posterior
    likelihood: Likelihood

    @property
    def model(self) -> Model:
        return self.posterior.model

    @property
    def space(self) -> Posterior:
        return self.posterior

    @property
    def policy(self) -> Policy:
        return self.posterior.model.policy

    @np.errstate(all="ignore")
    def at(
        self, coordinates: Array, fine: bool = False, curved: bool = False, worth: float = -np.inf
    ) -> Point:
        """Evaluate the log posterior, and its derivatives unless it is plainly not above `worth`.

        `fine` makes the integrals good enough to report. Without `curved` the information leaves
        out the curve's second derivatives, as in Gauss-Newton.
        """
        log_prior, derivatives, _ = prior_terms(self.posterior, coordinates)
        basis, least = self.posterior.basis, worth - log_prior
        sums = self.likelihood.sums(coordinates, basis, fine, curved, least)
        if sums is None or not isfinite(sums.derivatives.information.sum() + log_prior):
            return Point(coordinates, -np.inf, -np.inf, derivatives)
        derivatives, value = derivatives + sums.derivatives, sums.log_likelihood
        if curved and sums.twist.any():
            derivatives = untwisted(derivatives, sums.twist)
        return Point(coordinates, value + log_prior, value, derivatives, sums.error)
