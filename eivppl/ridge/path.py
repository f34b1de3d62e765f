"""Kernel ridge fits for many λ at once, and the criteria that choose among them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eivppl.numerics.arrays import Array
from eivppl.ridge.spectrum import Spectrum

ENTRIES_PER_BLOCK = 2_000_000
LEAST_PILOT_RIDGE = 1e-4
PILOT_RIDGES_PER_DECADE = 4


@dataclass(frozen=True, eq=False)
class Noise:
    """How y departs from f at the measured inputs.

    Attributes
    ----------
    variances, shift : array
        Each row's variance, and the mean of y − f(x), which is zero without input noise.
    leak : pair of arrays, optional
        A and B with shift = A Bᵀ y, if the shift was estimated from the same y.
    """

    variances: Array
    shift: Array | float = 0.0
    leak: tuple[Array, Array] | None = None


@dataclass(frozen=True, eq=False)
class Path:
    """The fits α = (K² + λI)⁻¹K y. Each method takes a vector of λ, and answers for each."""

    spectrum: Spectrum
    y: Array

    @cached_property
    def projections(self) -> Array:
        """Uᵀy."""
        return np.asarray(self.y @ self.spectrum.vectors)

    def spectral_coefficients(self, ridges: Array) -> Array:
        """Return Uᵀα, of shape (ridges, rank)."""
        return np.asarray(self.spectrum.gains(ridges) * self.projections)

    def leave_one_out(self, ridges: Array) -> Array:
        """Return the mean squared error at rows left out in turn. Their kernels stay in."""
        values, vectors = self.spectrum.values, self.spectrum.vectors
        squares = vectors * vectors
        # What U does not span is kept apart, so that a leverage near 1 loses no digits.
        complete = len(values) == len(self.y)
        outside = 0.0 if complete else self.y - vectors @ self.projections
        room = 0.0 if complete else np.maximum(1 - squares.sum(axis=1), 0.0)
        errors = []
        for block in np.array_split(ridges, 1 + len(ridges) * len(self.y) // ENTRIES_PER_BLOCK):
            lost = block[:, None] / (values**2 + block[:, None])
            residuals = (lost * self.projections) @ vectors.T + outside
            errors.append(np.mean((residuals / (lost @ squares.T + room)) ** 2, axis=1))
        return np.concatenate(errors)

    def products(self, noise: Noise) -> Array:
        """Estimate ⟨u, y⟩⟨u, f(x)⟩ for each eigenvector u: all that SIC needs to know of f."""
        vectors = self.spectrum.vectors
        weighted = vectors * noise.variances[:, None]
        covariances = np.einsum("nr,nr->r", vectors, weighted)
        if noise.leak is not None:
            left, right = noise.leak
            covariances -= np.einsum("pr,pr->r", left.T @ vectors, right.T @ weighted)
        return np.asarray(self.projections * ((self.y - noise.shift) @ vectors) - covariances)

    def error(self, ridges: Array, products: Array) -> Array:
        """Return ‖f̂ − f‖² − ‖f‖² in the kernel's norm. With estimated `products`, this is SIC."""
        gains = self.spectrum.gains(ridges)
        norms = (gains * self.projections) ** 2 @ self.spectrum.values
        return np.asarray(norms - 2 * gains @ products)

    def error_at_inputs(self, ridges: Array, products: Array) -> Array:
        """Return the same in the norm Σ f(xᵢ)², which kernels of every width share."""
        gains = self.spectrum.gains(ridges) * self.spectrum.values
        return np.asarray(gains**2 @ self.projections**2 - 2 * gains @ products)

    @cached_property
    def pilot(self) -> tuple[float, float]:
        """The leave-one-out error and the λ of the fit that supplies f′ and f″.

        It has its own grid, so that a criterion's value at one λ does not depend on the others.
        """
        low, high = np.log10([LEAST_PILOT_RIDGE, 10 * self.spectrum.values.max() ** 2])
        ridges = 10 ** np.arange(low, high, 1 / PILOT_RIDGES_PER_DECADE)
        errors = self.leave_one_out(ridges)
        return float(errors.min()), float(ridges[errors.argmin()])

    def noise(self, sy: Array, sx: Array, refined: bool = True) -> Noise:
        """Carry input noise, of sd (rows, inputs), into y through the pilot fit.

        To second order y − f(x) has mean sx² f″/2 and variance sy² + sx² f′² + sx⁴ f″²/2. Unless
        `refined`, the last term is dropped and the pilot is taken to be independent of y.
        """
        spectrum = self.spectrum
        to_weights = spectrum.weights * spectrum.gains(np.array([self.pilot[1]]))
        weights = to_weights @ self.projections
        variances, bends = sy**2, np.zeros((len(self.y), len(weights)))
        for sd, (first, second) in zip(sx.T, spectrum.derivatives(), strict=True):
            second *= sd[:, None] ** 2 / 2
            variances = variances + (sd * (first @ weights)) ** 2
            variances += 2 * (second @ weights) ** 2 if refined else 0.0
            bends += second
        leak = (bends @ to_weights, spectrum.vectors) if refined else None
        return Noise(variances, bends @ weights, leak)
