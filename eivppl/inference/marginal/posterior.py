"""The log posterior with the true inputs integrated out: its values and its derivatives."""

from dataclasses import dataclass

import numpy as np

from eivppl.inference.marginal.jumps import louis_across_jumps
from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.model.louis import Derivatives, prior_derivatives, untwisted
from eivppl.model.parameters.posterior import Posterior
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

    @np.errstate(all="ignore")
    def at(
        self, coordinates: Array, fine: bool = False, curved: bool = False, worth: float = -np.inf
    ) -> Point:
        """Evaluate the log posterior, and its derivatives unless it is plainly not above `worth`.

        `fine` makes the integrals good enough to report. Without `curved` the information leaves
        out the curve's second derivatives, as in Gauss-Newton.
        """
        posterior = self.posterior
        derivatives, twist = prior_derivatives(posterior, coordinates)
        log_prior, log_likelihood, error = float(posterior.log_prior(coordinates)), 0.0, 0.0
        closed = self.likelihood.closed_form
        if closed:
            for value, block, more in self.likelihood.in_closed_form(
                lambda rows: (rows.log_likelihood.sum(), *rows.louis(posterior.basis, curved)),
                coordinates,
                in_theta=True,
            ):
                log_likelihood += float(value)
                derivatives, twist = derivatives + block, twist + more
            if not log_likelihood > worth - log_prior:
                return Point(coordinates, -np.inf, -np.inf, derivatives)
        for conditional, rule in () if closed else self.likelihood.blocks(coordinates, fine):
            log_likelihood += float((rule.log_integral + conditional.log_remainder).sum())
            error = max(error, float(np.max(rule.error)))
            whole = conditional.model.rows == self.model.rows
            if not log_likelihood > (worth - log_prior if whole else -np.inf):
                return Point(coordinates, -np.inf, -np.inf, derivatives)
            block, more = louis_across_jumps(conditional, rule, posterior.basis, curved)
            derivatives, twist = derivatives + block, twist + more
        if not np.isfinite(derivatives.information.sum() + log_prior):
            return Point(coordinates, -np.inf, -np.inf, derivatives)
        if twist.any():
            derivatives = untwisted(derivatives, twist)
        return Point(coordinates, log_likelihood + log_prior, log_likelihood, derivatives, error)
