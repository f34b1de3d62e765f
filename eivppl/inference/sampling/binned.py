"""A surrogate for the posterior of a mixture, whose cost hardly grows with the rows.

A row's likelihood is linear in the population's density, and so nearly a sum over a few points.
Rows whose true inputs lie alike are merged into one bin, which loses nothing to first order. In θ
and the noise levels the log posterior is taken to be quadratic, so that they integrate out.
"""

import numpy as np

from eivppl.inference.mode import Mode
from eivppl.inference.sampling.bins import Bins, Summarise
from eivppl.inference.sampling.gaussian_rows import GaussianRows
from eivppl.numerics.arrays import Array
from eivppl.numerics.compiled import dense

# Mixtures are worked on so many at a time, which keeps their terms in the cache.
MIXTURES_PER_BATCH = 64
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

    def __init__(self, mode: Mode, summarise: Summarise) -> None:
        self.population = mode.model.population
        named, own = mode.model.layout.named, mode.model.layout.population
        curvatures, axes = np.linalg.eigh(mode.point.derivatives.information[named, named])
        whiten = axes / np.sqrt(np.abs(curvatures))
        self.root = mode.posterior.directions[named, named] @ whiten
        usual = np.sum(np.linalg.solve(self.root, mode.root[named]) ** 2) - len(self.root)
        self._most_gain = LEAST_CAP + CAP_FACTOR * max(usual, 0.0)
        self.rows: Bins | GaussianRows = summarise(whiten)
        # The true gradient is zero at the mode, so what the bins give there is their error.
        self._tilt = np.zeros(self.population.size)
        self._tilt = self.with_gradient(mode.coordinates[own, None])[1][:, 0]
        self.error = float(np.linalg.norm(self._tilt @ mode.root[own]))

    def values(self, parameters: Array) -> tuple[Array, Array]:
        """Return the log density, and the mean of the rest in units of `root`.

        `parameters` is (size, count), and the results are (count,) and (named, count).
        """
        starts = range(0, parameters.shape[1], MIXTURES_PER_BATCH)
        runs = [self._at(parameters[:, i : i + MIXTURES_PER_BATCH], False)[:2] for i in starts]
        values, shifts = zip(*runs, strict=True)
        return np.hstack(values), np.hstack(shifts)

    def with_gradient(self, parameters: Array) -> tuple[Array, Array]:
        """Return the log density and its gradient, (size, count)."""
        values, _, gradients = self._at(parameters, True)
        return values, gradients

    def gain(self, shift: Array) -> Array:
        """Return what the log density gains as the rest moves by its shift: about ½ |shift|².

        It levels off, because narrow components pull hard on θ but also pin it down, which the
        quadratic misses. Unchecked, that would make false peaks.
        """
        return np.asarray(self._most_gain * np.tanh(0.5 * (shift**2).sum(axis=0) / self._most_gain))

    def _at(self, parameters: Array, sloped: bool) -> tuple[Array, Array, Array]:
        parameters = dense(parameters, parameters.shape)
        value, shift, gradient = self.rows.at(parameters, self._most_gain, sloped)
        prior, slopes, _ = self.population.prior_terms(parameters, curved=False)
        value += prior - self._tilt @ parameters
        return value, shift, gradient + (slopes - self._tilt).T
