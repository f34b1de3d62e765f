"""A stand-in for the posterior of a mixture, whose cost hardly grows with the rows.

A row's likelihood is linear in the population's density, and so nearly a sum over a few points.
Rows whose true inputs lie alike are merged into one bin, which loses nothing to first order. In θ
and the noise levels the log posterior is taken to be quadratic, so that they integrate out.
"""

import numpy as np

from eivppl.inference.marginal.posterior import Point
from eivppl.inference.sampling.bins import Bins
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.population.derivatives import prior_gradient
from eivppl.model.population.quadratics import Quadratics, products
from eivppl.numerics.arrays import Array

TERMS_PER_BATCH = 60_000
# What moving θ can gain is capped at this, plus so many times the mean of the squared shift.
LEAST_CAP, CAP_FACTOR = 6.0, 4.0


class BinnedPosterior:
    """The log posterior of a mixture's parameters alone, up to a constant.

    Attributes
    ----------
    root : array
        A square root of the covariance of θ and the log noise levels, given the mixture.
    error : float
        How many standard errors the bins alone would move the mode by, before that is corrected.
    """

    def __init__(self, posterior: Posterior, mode: Point, root: Array, bins: Bins) -> None:
        """`root` is a square root of the covariance of all the coordinates."""
        self.population, self.bins = posterior.model.population, bins
        named = len(posterior.model.names)
        curvatures, axes = np.linalg.eigh(mode.derivatives.information[:named, :named])
        self._whiten = axes / np.sqrt(np.abs(curvatures))
        self.root = posterior.directions[:named, :named] @ self._whiten
        usual = np.sum(np.linalg.solve(self.root, root[:named]) ** 2) - named
        self._most_gain = LEAST_CAP + CAP_FACTOR * max(usual, 0.0)
        self._features, self._transposed = products(bins.points), bins.table.T
        # The true gradient is zero at the mode, so what the bins give there is their error.
        self._tilt = np.zeros(self.population.size)
        self._tilt = self.with_gradient(mode.coordinates[named:, None])[1][:, 0]
        self.error = float(np.linalg.norm(self._tilt @ root[named:]))

    def values(self, parameters: Array) -> tuple[Array, Array]:
        """Return the log density, and the mean of the rest in units of `root`.

        `parameters` is (size, count), and the results are (count,) and (named, count).
        """
        values, shifts = zip(
            *(self._forward(run)[:2] for run in self._runs(parameters)), strict=True
        )
        return np.hstack(values), np.hstack(shifts)

    def with_gradient(self, parameters: Array) -> tuple[Array, Array]:
        """Return the log density and its gradient, (size, count)."""
        values, gradients = zip(*map(self._backward, self._runs(parameters)), strict=True)
        return np.hstack(values), np.hstack(gradients)

    def gain(self, shift: Array) -> Array:
        """Return what the log density gains as the rest moves by its shift: about ½ |shift|².

        It levels off, because narrow parts pull hard on θ but also pin it down, which the quadratic
        misses. Unchecked, that would make false peaks.
        """
        return np.asarray(self._most_gain * np.tanh(0.5 * (shift**2).sum(axis=0) / self._most_gain))

    def _runs(self, parameters: Array) -> list[Array]:
        size = max(TERMS_PER_BATCH // (self._features.shape[1] * self.population.parts), 16)
        return [
            parameters[:, start : start + size] for start in range(0, parameters.shape[1], size)
        ]

    def _sharpened(self, parameters: Array) -> Array:
        """Return the parameters of parts that the bins' blur widens to those given."""
        bins, log_sds, sharp = self.bins, self.population.log_sds, parameters.copy()
        variances = np.maximum(np.exp(2 * parameters[log_sds]), bins.narrowest**2)
        sharp[log_sds] = 0.5 * np.log(variances - bins.blur)
        return sharp

    def _forward(self, parameters: Array) -> tuple[Array, Array, Quadratics, Array, Array]:
        """Return `values`, then the parts, their densities at the points and the bins' sums."""
        population, counts = self.population, self.bins.counts
        parts = Quadratics(population, self._sharpened(parameters))
        terms = self._features.T @ parts.coefficients
        # Numbers too small to be normal floats are very slow to work with.
        np.exp(np.maximum(terms, -300.0, out=terms), out=terms)
        terms = terms.reshape(len(terms), population.parts, -1)
        sums = (self.bins.table @ terms.sum(axis=1)).reshape(-1, len(counts), terms.shape[2])
        sums[1:] /= np.maximum(sums[0], 1e-100, out=sums[0])
        shift = self._whiten.T @ sums[1:].sum(axis=1)
        value = self.gain(shift) + counts @ np.log(sums[0])
        value += population.log_prior(parameters) - self._tilt @ parameters
        return value, shift, parts, terms, sums

    def _backward(self, parameters: Array) -> tuple[Array, Array]:
        """Apply the chain rule, back through the bins and the points to each part's moments."""
        value, shift, parts, terms, sums = self._forward(parameters)
        inverse = 1 / sums[0]
        pull = self._whiten @ shift * (1 - (self.gain(shift) / self._most_gain) ** 2)
        sums[0] = self.bins.counts[:, None] - np.einsum("nbc,nc->bc", sums[1:], pull)
        sums[1:] = pull[:, None]
        sums *= inverse
        terms *= (self._transposed @ sums.reshape(-1, len(value)))[:, None]
        gradient = parts.gradient(self._features @ terms.reshape(len(terms), -1))
        log_sds = self.population.log_sds
        stated, sharp = parameters[log_sds], parts.parameters[log_sds]
        gradient[log_sds] *= np.exp(2 * (stated - sharp)) * (stated > np.log(self.bins.narrowest))
        return value, gradient + prior_gradient(self.population, parameters) - self._tilt[:, None]
