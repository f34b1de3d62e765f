"""A surrogate for the posterior of a mixture, whose cost hardly grows with the rows.

A row's likelihood is linear in the population's density, and so nearly a sum over a few points.
Rows whose true inputs lie alike are merged into one bin, which loses nothing to first order. In θ
and the noise levels the log posterior is taken to be quadratic, so that they integrate out.
"""

import numpy as np

from eivppl.inference.mode import Mode
from eivppl.inference.sampling.bins import Bins
from eivppl.model.population.mixture import WEIGHT_CONCENTRATION
from eivppl.numerics.arrays import Array, Indices
from eivppl.numerics.compiled import dense, inlined, kernel
from eivppl.numerics.elementary import exp, log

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

    def __init__(self, mode: Mode, bins: Bins) -> None:
        self.population, self.bins = mode.model.population, bins
        named, own = mode.model.layout.named, mode.model.layout.population
        curvatures, axes = np.linalg.eigh(mode.point.derivatives.information[named, named])
        self._whiten = axes / np.sqrt(np.abs(curvatures))
        self.root = mode.posterior.directions[named, named] @ self._whiten
        usual = np.sum(np.linalg.solve(self.root, mode.root[named]) ** 2) - len(self.root)
        self._most_gain = LEAST_CAP + CAP_FACTOR * max(usual, 0.0)
        weights = np.vstack([bins.weights[0], self._whiten.T @ bins.weights[1:]])
        self._table = bins.points, bins.starts, bins.columns, weights.T.copy(), bins.counts
        means, sds = self.population.normal_priors
        self._prior, self._log_sds = np.array([means, sds**-2]), self.population.log_sds.copy()
        self._limits = self._most_gain, bins.narrowest**2, bins.blur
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
        given = dense(parameters, parameters.shape), self._log_sds, self._prior, self._tilt
        return _posterior(*given, *self._table, *self._limits, sloped)


@kernel
def _posterior(
    parameters: Array,
    log_sds: Indices,
    prior: Array,
    tilt: Array,
    points: Array,
    starts: Indices,
    columns: Indices,
    weights: Array,
    counts: Array,
    most_gain: float,
    least_variance: float,
    blur: float,
    sloped: bool,
) -> tuple[Array, Array, Array]:
    """Return the log density, the shifts and, if `sloped`, the gradient.

    The innermost loops all run over the mixtures. A regression's intercept and slopes lie just
    before its log sd, and the log ratios of the weights come last.
    """
    (size, count), (components, inputs) = parameters.shape, log_sds.shape
    exact, slices, ratios = len(points) - inputs, weights.shape[1], size - components + 1
    value, gradient = np.zeros(count), np.zeros((size, count))
    shift, total = np.zeros((slices - 1, count)), np.zeros(count)

    # The prior, and the components that the bins' blur widens to those given.
    shares, heights = np.empty((components, count)), np.empty((components, count))
    gains, chain = np.empty((components, inputs, count)), np.empty((components, inputs, count))
    for k in range(components):
        for c in range(count):
            heights[k, c] = parameters[ratios + k, c] if k + 1 < components else 0.0
            shares[k, c] = exp(heights[k, c])
            total[c] += shares[k, c]
    for k in range(components):
        for c in range(count):
            shares[k, c] /= total[c]
            heights[k, c] -= log(total[c])
            value[c] += WEIGHT_CONCENTRATION * heights[k, c]
        for i in range(inputs):
            log_sd = parameters[log_sds[k, i]]
            for c in range(count):
                stated = exp(2 * log_sd[c])
                variance = max(stated, least_variance) - blur
                chain[k, i, c] = stated / variance if stated > least_variance else 0.0
                gains[k, i, c] = 1 / np.sqrt(variance)
                heights[k, c] -= 0.5 * log(variance)

    terms = np.empty((points.shape[1], components, count))
    densities, residual = np.zeros((points.shape[1], count)), np.empty(count)
    for p in range(points.shape[1]):
        for k in range(components):
            for c in range(count):
                total[c] = heights[k, c]
            for i in range(inputs):
                _residual(parameters, log_sds[k, i], points, p, exact + i, residual)
                for c in range(count):
                    total[c] -= 0.5 * (residual[c] * gains[k, i, c]) ** 2
            for c in range(count):
                # Numbers too small to be normal floats are very slow to work with.
                term = exp(max(total[c], -300.0))
                terms[p, k, c] = term
                densities[p, c] += term

    sums = np.zeros((len(counts), slices, count))
    for b in range(len(counts)):
        for entry in range(starts[b], starts[b + 1]):
            p = columns[entry]
            for s in range(slices):
                weight = weights[entry, s]
                for c in range(count):
                    sums[b, s, c] += weight * densities[p, c]
        rows = counts[b]
        for c in range(count):
            likelihood = max(sums[b, 0, c], 1e-100)
            value[c] += rows * log(likelihood)
            sums[b, 0, c] = 1 / likelihood
        for s in range(1, slices):
            for c in range(count):
                sums[b, s, c] *= sums[b, 0, c]
                shift[s - 1, c] += sums[b, s, c]
    damping = np.zeros(count)
    for s in range(slices - 1):
        for c in range(count):
            damping[c] += shift[s, c] ** 2
    for c in range(count):
        level = 1 - 2 / (1 + exp(damping[c] / most_gain))
        value[c] += most_gain * level
        damping[c] = 1 - level**2

    if sloped:
        # The chain rule, back through the bins and the points to the components.
        pulls, masses = np.empty((slices, count)), np.zeros((points.shape[1], count))
        for b in range(len(counts)):
            rows = counts[b]
            for c in range(count):
                total[c] = rows * sums[b, 0, c]
            for s in range(1, slices):
                for c in range(count):
                    pull = shift[s - 1, c] * damping[c] * sums[b, 0, c]
                    pulls[s, c] = pull
                    total[c] -= pull * sums[b, s, c]
            for c in range(count):
                pulls[0, c] = total[c]
            for entry in range(starts[b], starts[b + 1]):
                p = columns[entry]
                for s in range(slices):
                    weight = weights[entry, s]
                    for c in range(count):
                        masses[p, c] += weight * pulls[s, c]
        members = np.zeros((components, count))
        for p in range(points.shape[1]):
            for k in range(components):
                for c in range(count):
                    total[c] = masses[p, c] * terms[p, k, c]
                    members[k, c] += total[c]
                for i in range(inputs):
                    last, first = log_sds[k, i], log_sds[k, i] - exact - i - 1
                    _residual(parameters, last, points, p, exact + i, residual)
                    for c in range(count):
                        pull = total[c] * residual[c] * gains[k, i, c] ** 2
                        gradient[last, c] += pull * residual[c]
                        residual[c] = pull
                    for j in range(exact + i + 1):
                        regressor = points[j - 1, p] if j else 1.0
                        for c in range(count):
                            gradient[first + j, c] += regressor * residual[c]
        for c in range(count):
            total[c] = WEIGHT_CONCENTRATION * components
        for k in range(components):
            for c in range(count):
                total[c] += members[k, c]
            for i in range(inputs):
                last = log_sds[k, i]
                for c in range(count):
                    gradient[last, c] = (gradient[last, c] - members[k, c]) * chain[k, i, c]
        for k in range(components - 1):
            for c in range(count):
                own = members[k, c] + WEIGHT_CONCENTRATION
                gradient[ratios + k, c] = own - shares[k, c] * total[c]

    for j in range(size):
        mean, precision = (prior[0, j], prior[1, j]) if j < ratios else (0.0, 0.0)
        for c in range(count):
            value[c] -= 0.5 * precision * (parameters[j, c] - mean) ** 2 + tilt[j] * parameters[j, c]
            gradient[j, c] -= precision * (parameters[j, c] - mean) + tilt[j]
    return value, shift, gradient


@inlined
def _residual(parameters: Array, log_sd: int, points: Array, p: int, own: int, out: Array) -> None:
    """Fill `out` with the regressor `own` at point p, less its regression on those before it."""
    first, value = log_sd - own - 1, points[own, p]
    for c in range(len(out)):
        out[c] = value - parameters[first, c]
    for j in range(own):
        regressor = points[j, p]
        for c in range(len(out)):
            out[c] -= regressor * parameters[first + 1 + j, c]
