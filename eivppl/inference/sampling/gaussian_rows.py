"""Rows whose likelihoods are taken to be Gaussian in their true inputs, as they are for a plane.

Against a mixture each then has a closed form, however narrow a component becomes. That takes one
term for each row and component, where a rule over several inputs takes dozens.
"""

from dataclasses import replace

import numpy as np

from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.inference.mode import Mode
from eivppl.inference.sampling.components import regressors
from eivppl.model.louis import centred_scores
from eivppl.model.population.mixture import Population
from eivppl.model.rows import Model
from eivppl.model.rule import Rule
from eivppl.numerics.arrays import Array, Indices, finite_or
from eivppl.numerics.compiled import dense, inlined, kernel
from eivppl.numerics.elementary import exp, log
from eivppl.numerics.moments import weighted_dot
from eivppl.numerics.threads import each_block

ROWS_PER_BLOCK = 256
# A row that tells nothing in some direction is given this precision in it.
LEAST_PRECISION = 1e-3
# The narrowest component that nodes can see, in sds of the rows' conditionals.
NARROWEST = 0.45
# For the derivative along the move that θ's shift gives each row's mean.
STEP = 1e-6

type Likelihoods = tuple[Array, Array, Array]


def standard_normal(model: Model, coordinates: Array) -> tuple[Model, Array]:
    """Return the model and its coordinates with a standard normal population for the mixture."""
    other = replace(model, population=replace(model.population, components=1))
    return other, np.append(coordinates[model.layout.named], np.zeros(other.population.size))


def likelihoods(population: Population, rule: Rule, scores: Array) -> Likelihoods:
    """Match Gaussians to conditionals under `standard_normal`, and divide that population out.

    `population` and `scores` (named, nodes, columns) are by column of the rule. Returned are the
    `means`, `spread` and `moves` that `_marginals` takes.
    """
    u, exact = regressors(population, rule.sound_nodes), len(population.covariates)
    mean = rule.expect(u)
    u = (u - rule.per_column(mean)[:, None])[exact:]
    spread, moves = rule.expect(u[:, None] * u).T, rule.expect(scores[:, None] * u).T
    variances, axes = np.linalg.eigh(finite_or(spread, 0.0))
    widening = axes / np.maximum(1 - variances, LEAST_PRECISION)[:, None] @ axes.mT
    mean[exact:] = np.einsum("rij,jr->ir", widening, mean[exact:])
    return mean.copy(), (widening @ spread).T.copy(), (widening @ moves).T.copy()


class GaussianControl:
    """A control variate for a rule that was made under `standard_normal`.

    A few nodes miss the detail of a mixture, but they miss it alike for a row and for its
    Gaussian, whose true integral is known.

    Attributes
    ----------
    log_density : array
        The Gaussian likelihood at the nodes, (nodes, columns).
    """

    def __init__(self, population: Population, rule: Rule) -> None:
        self._log_sds = population.log_sds
        self._rows = likelihoods(population, rule, np.empty((0, *rule.log_weights.shape)))
        z = rule.z - rule.per_column(rule.expect(rule.z))[:, None]
        sds = rule.per_column(rule.moments()[1][list(population.inputs)])
        widths = [np.mean(sd * gain) for sd, gain in zip(sds, population.gains, strict=True)]
        self._least = np.log(NARROWEST * np.array(widths))
        variances, axes = np.linalg.eigh(finite_or(rule.expect(z[:, None] * z).T, 0.0))
        standard = np.einsum(
            "jic,inc->jnc", rule.per_column(axes.T / variances.T[:, None] ** 0.5), z
        )
        normal, zeros = replace(population, components=1), np.zeros(population.component_size)
        volume = np.log(2 * np.pi * variances).sum(axis=1) / 2
        # So scaled that, against the standard normal, it has the integral that `_marginals` gives.
        height = self._closed_form(zeros[:, None], normal.log_sds)[0] - volume
        self.log_density = rule.per_column(height) - 0.5 * (standard**2).sum(axis=0)
        self.log_density -= normal.log_density(rule.z, zeros)

    def widened(self, parameters: Array) -> Array:
        """Return mixtures (size, count) with no component that would slip between the nodes."""
        widened = parameters.copy()
        widened[self._log_sds] = np.maximum(parameters[self._log_sds], self._least[:, None])
        return widened

    def log_integrals(self, parameters: Array) -> Array:
        """Return its integrals (count, rows) against mixtures (size, count)."""
        return self._closed_form(parameters, self._log_sds)

    def _closed_form(self, parameters: Array, log_sds: Indices) -> Array:
        given = dense(parameters, parameters.shape), log_sds, np.empty((0, parameters.shape[1]))
        return _marginals(*given, *self._rows, False)[0]


class GaussianRows:
    """What the rows say of the mixture, at the mode's θ and noise levels. See `Bins`."""

    def __init__(self, mode: Mode, whiten: Array) -> None:
        self.cost, self._log_sds = mode.model.rows, mode.model.population.log_sds
        (model, coordinates), pieces = standard_normal(mode.model, mode.coordinates), []
        for conditional, rule in Likelihood(model, mode.effort).blocks(coordinates, fine=False):
            columns = rule.spread(conditional)
            scores = np.tensordot(whiten.T, centred_scores(columns, rule, mode.posterior.basis), 1)
            pieces.append(likelihoods(columns.model.population, rule, scores))
        parts = [np.concatenate(part, axis=-1) for part in zip(*pieces, strict=True)]
        self._blocks = [
            [part[..., start : start + ROWS_PER_BLOCK].copy() for part in parts]
            for start in range(0, model.rows, ROWS_PER_BLOCK)
        ]
        at_mode = mode.coordinates[mode.model.layout.population, None]
        self._rest = self._sums(at_mode, np.zeros((len(whiten), 1)))[1]

    def at(self, parameters: Array, most_gain: float, sloped: bool) -> tuple[Array, Array, Array]:
        """Return the log-likelihood with its gain, the shifts and, if `sloped`, the gradient."""
        steps = np.zeros((len(self._rest), parameters.shape[1]))
        value, shift, gradient = self._sums(parameters, steps)
        shift -= self._rest
        level = np.tanh(0.5 * (shift**2).sum(axis=0) / most_gain)
        if sloped:
            gradient += (self._sums(parameters, STEP * shift * (1 - level**2))[2] - gradient) / STEP
        return value + most_gain * level, shift, gradient

    def _sums(self, parameters: Array, steps: Array) -> list[Array]:
        given = dense(parameters, parameters.shape), self._log_sds, steps

        def summed(block: list[Array]) -> tuple[Array, Array, Array]:
            means, spread, moves = block
            values, slopes, gradients = _marginals(*given, means, spread, moves, True)
            return values.sum(axis=1), slopes, gradients

        results = each_block(summed, self._blocks)
        return [np.sum(part, axis=0) for part in zip(*results, strict=True)]


@inlined
def _add(out: Array, factor: float, values: Array) -> None:
    for r in range(len(out)):
        out[r] += factor * values[r]


@inlined
def _add_product(out: Array, factor: float, first: Array, second: Array) -> None:
    for r in range(len(out)):
        out[r] += factor * first[r] * second[r]


@inlined
def _set(out: Array, factor: float, values: Array, constant: float) -> None:
    for r in range(len(out)):
        out[r] = factor * values[r] + constant


@kernel
def _marginals(
    parameters: Array,
    log_sds: Indices,
    steps: Array,
    means: Array,
    spread: Array,
    moves: Array,
    sloped: bool,
) -> tuple[Array, Array, Array]:
    """Return log-likelihoods (count, rows) and, if `sloped`, their sum's gradients.

    Those are in `steps`, and in `parameters` (size, count).

    A row's likelihood is N(u; m, S), where m is `means` (regressors, rows) plus `steps` (named,
    count) times `moves` (named, inputs, rows), and S is `spread` (inputs, inputs, rows). Under a
    component the residuals r = A u − b have a diagonal covariance D. So the row gives
    N(A m − b; 0, C), where C = D + A S Aᵀ. The innermost loops all run over the rows.
    """
    (size, count), (components, inputs), rows = parameters.shape, log_sds.shape, means.shape[1]
    exact, ratios = len(means) - inputs, size - components + 1
    value = np.empty((count, rows))
    slope, gradient = np.zeros(steps.shape), np.zeros((size, count))
    m, residuals, pushes = means.copy(), np.empty((inputs, rows)), np.empty((inputs, rows))
    terms, pulls = np.empty((components, rows)), np.empty((components, inputs, rows))
    turned = np.empty((components, inputs, inputs, rows))  # A S
    inverses = np.empty((components, inputs, inputs, rows))
    ones, total, work, squares = np.ones(rows), np.empty(rows), np.empty(rows), np.empty(rows)
    for c in range(count):
        own, whole = parameters[:, c], 1.0
        for k in range(components - 1):
            whole += exp(own[ratios + k])
        for i in range(inputs):
            _set(m[exact + i], 1.0, means[exact + i], 0.0)
            _set(pushes[i], 0.0, ones, 0.0)
            for n in range(len(steps)):
                _add(m[exact + i], steps[n, c], moves[n, i])
        _set(total, 0.0, ones, 0.0)
        for k in range(components):
            product, inverse, term = turned[k], inverses[k], terms[k]
            for i in range(inputs):
                first = log_sds[k, i] - i
                _set(residuals[i], 1.0, m[exact + i], -own[first - exact - 1])
                for j in range(exact + i):
                    _add(residuals[i], -own[first - exact + j], m[j])
                for j in range(inputs):
                    _set(product[i, j], 1.0, spread[i, j], 0.0)
                    for h in range(i):
                        _add(product[i, j], -own[first + h], spread[h, j])
                for j in range(inputs):
                    variance = exp(2 * own[first + i]) if i == j else 0.0
                    _set(inverse[i, j], 1.0, product[i, j], variance)
                    for h in range(j):
                        _add(inverse[i, j], -own[log_sds[k, j] - j + h], product[i, h])
            # Gauss-Jordan elimination inverts C in place. `term` gathers 1 / its determinant.
            _set(term, 1.0, ones, 0.0)
            for p in range(inputs):
                pivot = inverse[p, p]
                for r in range(rows):
                    work[r], pivot[r] = 1 / pivot[r], 1.0
                    term[r] *= work[r]
                for j in range(inputs):
                    entry = inverse[p, j]
                    for r in range(rows):
                        entry[r] *= work[r]
                for i in range(inputs):
                    if i != p:
                        entry = inverse[i, p]
                        for r in range(rows):
                            work[r], entry[r] = entry[r], 0.0
                        for j in range(inputs):
                            _add_product(inverse[i, j], -1.0, work, inverse[p, j])
            _set(squares, 0.0, ones, (own[ratios + k] if k + 1 < components else 0.0) - log(whole))
            for i in range(inputs):
                _set(pulls[k, i], 0.0, ones, 0.0)
                for j in range(inputs):
                    _add_product(pulls[k, i], 1.0, inverse[i, j], residuals[j])
                _add_product(squares, -0.5, pulls[k, i], residuals[i])
            for r in range(rows):
                term[r] = exp(max(squares[r], -300.0)) * np.sqrt(term[r])
                total[r] += term[r]
        for r in range(rows):
            value[c, r], total[r] = log(total[r]), 1 / total[r]
        if not sloped:
            continue

        # Fisher's identity, with the moments of u given the row and the component.
        for k in range(components):
            share, product, inverse, pull = terms[k], turned[k], inverses[k], pulls[k]
            for r in range(rows):
                share[r] *= total[r]
            if k + 1 < components:
                expected = rows * exp(own[ratios + k]) / whole
                gradient[ratios + k, c] = weighted_dot(share, ones, ones) - expected
            for i in range(inputs):
                first = log_sds[k, i] - i
                gradient[first - exact - 1, c] = weighted_dot(share, pull[i], ones)
                for j in range(exact + i):
                    gradient[first - exact + j, c] = weighted_dot(share, pull[i], m[j])
                for h in range(inputs):
                    _set(work, 1.0, inverse[i, h], 0.0)
                    _add_product(work, -1.0, pull[i], pull[h])
                    if h == i:
                        gradient[first + i, c] = -exp(2 * own[first + i]) * weighted_dot(
                            share, work, ones
                        )
                    for j in range(i):
                        gradient[first + j, c] += weighted_dot(share, work, product[h, j])
                for j in range(i + 1):
                    _add_product(pushes[j], own[first + j] if j < i else -1.0, share, pull[i])
        for n in range(len(steps)):
            for i in range(inputs):
                slope[n, c] += weighted_dot(moves[n, i], pushes[i], ones)
    return value, slope, gradient
