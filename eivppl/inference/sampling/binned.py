"""A surrogate for the posterior of a mixture, whose cost hardly grows with the rows.

A row's likelihood is linear in the population's density, and so nearly a sum over a few points.
Rows whose true inputs lie alike are merged into one bin, which loses nothing to first order. In θ
and the noise levels the log posterior is taken to be quadratic, so that they integrate out.
"""

from collections.abc import Callable

import numpy as np

from eivppl.inference.mode import Mode
from eivppl.inference.sampling.bins import Bins
from eivppl.model.population.derivatives import Components, prior_gradient
from eivppl.numerics.arrays import Array
from eivppl.numerics.interpolant import quadratic_interpolation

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

    def __init__(self, mode: Mode, bins: Bins) -> None:
        self.population, self.bins = mode.model.population, bins
        named, own = mode.model.layout.named, mode.model.layout.population
        curvatures, axes = np.linalg.eigh(mode.point.derivatives.information[named, named])
        self._whiten = axes / np.sqrt(np.abs(curvatures))
        self.root = mode.posterior.directions[named, named] @ self._whiten
        usual = np.sum(np.linalg.solve(self.root, mode.root[named]) ** 2) - len(self.root)
        self._most_gain = LEAST_CAP + CAP_FACTOR * max(usual, 0.0)
        # A component's log density is a quadratic, so its values at a few anchors give the rest.
        anchors, self._lagrange = quadratic_interpolation(bins.points)
        self._components, self._transposed = Components(self.population, anchors), bins.table.T
        # The true gradient is zero at the mode, so what the bins give there is their error.
        self._tilt = np.zeros(self.population.size)
        self._tilt = self.with_gradient(mode.coordinates[own, None])[1][:, 0]
        self.error = float(np.linalg.norm(self._tilt @ mode.root[own]))

    def values(self, parameters: Array) -> tuple[Array, Array]:
        """Return the log density, and the mean of the rest in units of `root`.

        `parameters` is (size, count), and the results are (count,) and (named, count).
        """
        values, shifts = zip(*(self._at(run)[:2] for run in self._runs(parameters)), strict=True)
        return np.hstack(values), np.hstack(shifts)

    def with_gradient(self, parameters: Array) -> tuple[Array, Array]:
        """Return the log density and its gradient, (size, count)."""
        results = map(self._at, self._runs(parameters))
        values, gradients = zip(*((value, slope()) for value, _, slope in results), strict=True)
        return np.hstack(values), np.hstack(gradients)

    def gain(self, shift: Array) -> Array:
        """Return what the log density gains as the rest moves by its shift: about ½ |shift|².

        It levels off, because narrow components pull hard on θ but also pin it down, which the
        quadratic misses. Unchecked, that would make false peaks.
        """
        return np.asarray(self._most_gain * np.tanh(0.5 * (shift**2).sum(axis=0) / self._most_gain))

    def _runs(self, parameters: Array) -> list[Array]:
        size = max(TERMS_PER_BATCH // (len(self._lagrange) * self.population.components), 16)
        return [
            parameters[:, start : start + size] for start in range(0, parameters.shape[1], size)
        ]

    def _at(self, parameters: Array) -> tuple[Array, Array, Callable[[], Array]]:
        """Return `values`, and a function that gives the gradient. It may be called once."""
        population, bins, count = self.population, self.bins, parameters.shape[1]
        # These are the components that the bins' blur widens to those given.
        sharp, stated = parameters.copy(), np.exp(2 * parameters[population.log_sds])
        variances = np.maximum(stated, bins.narrowest**2) - bins.blur
        sharp[population.log_sds] = 0.5 * np.log(variances)
        at_anchors, pull_back = self._components.at(sharp)
        terms = self._lagrange @ at_anchors.reshape(len(at_anchors), -1)
        # Numbers too small to be normal floats are very slow to work with.
        np.exp(np.maximum(terms, -300.0, out=terms), out=terms)
        by_component = terms.reshape(len(terms), -1, count)
        sums = (bins.table @ by_component.sum(axis=1)).reshape(-1, len(bins.counts), count)
        sums[1:] /= np.maximum(sums[0], 1e-100, out=sums[0])
        shift = self._whiten.T @ sums[1:].sum(axis=1)
        gain = self.gain(shift)
        value = gain + bins.counts @ np.log(sums[0])
        value += population.log_prior(parameters) - self._tilt @ parameters

        def gradient() -> Array:
            """Apply the chain rule, back through the bins and the points to the anchors."""
            inverse, pull = 1 / sums[0], self._whiten @ shift * (1 - (gain / self._most_gain) ** 2)
            sums[0] = (bins.counts[:, None] - np.einsum("nbc,nc->bc", sums[1:], pull)) * inverse
            np.multiply(pull[:, None], inverse, out=sums[1:])
            by_component[:] *= (self._transposed @ sums.reshape(-1, count))[:, None]
            slopes = pull_back((self._lagrange.T @ terms).reshape(at_anchors.shape))
            slopes[population.log_sds] *= stated / variances * (stated > bins.narrowest**2)
            slopes += prior_gradient(population, parameters) - self._tilt[:, None]
            return slopes

        return value, shift, gradient
