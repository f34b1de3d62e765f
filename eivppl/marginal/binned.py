"""A stand-in for the posterior of a mixture over one input, whose cost does not grow with the rows.

A row's likelihood is linear in the population's density, which its values on a lattice describe.
Rows whose true inputs lie alike are merged into one bin, which loses nothing to first order. In θ
and the noise levels the log posterior is taken to be quadratic, so that they integrate out.
"""

from dataclasses import dataclass

import numpy as np

from eivppl.marginal.likelihood import Likelihood
from eivppl.marginal.louis import complete_data_terms
from eivppl.marginal.mode import Point
from eivppl.marginal.rule import Rule
from eivppl.model.density import Conditional
from eivppl.model.population import WEIGHT_CONCENTRATION, Population
from eivppl.model.posterior import Posterior
from eivppl.numerics.arrays import Array, Indices

# Lattice points within one sd of the narrowest part, and bins between two lattice points.
POINTS_PER_SD, BINS_PER_CELL = 2.5, 2.5
# A part narrower than this many cells would slip between the points, so it counts as this wide.
NARROWEST = 0.7
MOST_ENTRIES, POINTS_PER_BATCH = 2_000_000, 100
_STENCIL = np.arange(-2, 4)
_LAGRANGE = np.linalg.inv(np.vander(_STENCIL, increasing=True))
# A bin is a place and a class of width, and a key is a bin and a cell; each is one integer.
_WIDTHS, _CELLS = 16, 2**26


@dataclass(frozen=True)
class BinnedPosterior:
    """The log posterior of a mixture's parameters alone, up to a constant.

    Attributes
    ----------
    root : array
        A square root of the covariance of θ and the log noise levels, given the mixture.
    table : array
        Of shape (1 + those coordinates, bins, lattice points). Times the density on the lattice,
        its first slice is each bin's likelihood, and the others that times the bin's score.
    counts : array
        The rows in each bin.
    powers : array
        1, v and v² at the lattice's points.
    """

    population: Population
    root: Array
    table: Array
    counts: Array
    powers: Array
    least_log_sd: float

    @classmethod
    def at_mode(
        cls, posterior: Posterior, likelihood: Likelihood, mode: Point
    ) -> "BinnedPosterior | None":
        """Return the stand-in, or None if the population is of another kind or spans too much."""
        population, named = posterior.model.population, len(posterior.model.names)
        if population.part_size != 2 or population.size <= 2:
            return None
        cell = float(np.exp(population.split(mode.coordinates[named:])[1].min())) / POINTS_PER_SD
        blocks = likelihood.blocks(mode.coordinates, fine=False)
        pieces = [_on_lattice(*block, posterior.basis, cell) for block in blocks]
        bins, keys, sums = (np.concatenate(part, axis=-1) for part in zip(*pieces, strict=True))
        bins, counts = np.unique(bins, return_counts=True)
        cells, column = np.unique(keys % _CELLS, return_inverse=True)
        if len(sums) * len(bins) * len(cells) > MOST_ENTRIES:
            return None
        table = np.zeros((len(sums), len(bins), len(cells)))
        np.add.at(table.T, (column, np.searchsorted(bins, keys // _CELLS)), sums.T)
        curvatures, axes = np.linalg.eigh(mode.derivatives.information[:named, :named])
        root = axes / np.sqrt(np.abs(curvatures))
        table[1:] = np.tensordot(root.T, table[1:], 1) * counts[:, None]
        powers = np.vander((cells - _CELLS // 2) * cell, 3, increasing=True).T
        root = posterior.directions[:named, :named] @ root
        return cls(population, root, table, counts.astype(float), powers, np.log(NARROWEST * cell))

    def values(self, parameters: Array) -> tuple[Array, Array]:
        """Return the log density, and the mean of the rest in units of `root`.

        `parameters` is (size, count), and the results are (count,) and (named, count).
        """
        runs = np.array_split(parameters, 1 + parameters.shape[1] // POINTS_PER_BATCH, axis=1)
        passes = [self._forward(run)[:2] for run in runs]
        values, shifts = (np.concatenate(part, axis=-1) for part in zip(*passes, strict=True))
        return values, shifts

    def _forward(self, parameters: Array) -> tuple[Array, ...]:
        """Return the same, then the parts' quadratics and densities and the table's sums."""
        population, table = self.population, self.table.reshape(-1, self.powers.shape[1])
        means, log_sds = population.split(parameters)
        log_weights = np.array(population.log_weights(parameters))
        resolved = np.maximum(log_sds, self.least_log_sd)
        quadratics = population.quadratics(log_weights, means, resolved)
        # Numbers too small to be normal floats are very slow to work with.
        terms = np.maximum(self.powers.T @ quadratics.reshape(3, -1), -300.0)
        terms = np.exp(terms, out=terms).reshape(-1, *means.shape)
        sums = (table @ terms.sum(axis=1)).reshape(*self.table.shape[:2], -1)
        np.maximum(sums[0], 1e-100, out=sums[0])
        sums[1:] /= sums[0]
        shift = sums[1:].sum(axis=1)
        value = 0.5 * (shift * shift).sum(axis=0) + self.counts @ np.log(sums[0])
        return value + population.log_prior(parameters), shift, quadratics, terms, sums

    def with_gradient(self, parameters: Array) -> tuple[Array, Array]:
        """Return the log density and its gradient, (size, count)."""
        population, table = self.population, self.table.reshape(-1, self.powers.shape[1])
        means, log_sds = population.split(parameters)
        value, shift, quadratics, terms, sums = self._forward(parameters)
        # The chain rule, back through the bins and the lattice to each part's moments.
        inverse = 1 / sums[0]
        sums[0] = self.counts[:, None] - np.einsum("nbc,nc->bc", sums[1:], shift)
        sums[1:] = shift[:, None]
        sums *= inverse
        terms *= (table.T @ sums.reshape(len(table), -1))[:, None]
        mass, first, second = (self.powers @ terms.reshape(len(terms), -1)).reshape(
            quadratics.shape
        )
        precisions, first = -2 * quadratics[2], first - means * mass
        spread = precisions * (second - means * (2 * first + means * mass)) - mass
        gradient = np.empty(parameters.shape)
        in_means, in_sds = population.split(gradient)
        in_means[:], in_sds[:] = precisions * first, spread * (log_sds > self.least_log_sd)
        centres, sds = population.normal_priors
        gradient[: len(sds)] += (centres[:, None] - parameters[: len(sds)]) / sds[:, None] ** 2
        mass += WEIGHT_CONCENTRATION
        gradient[len(sds) :] = (
            mass - np.exp(population.log_weights(parameters)) * mass.sum(axis=0)
        )[:-1]
        return value, gradient


def _on_lattice(
    conditional: Conditional, rule: Rule, basis: Array, cell: float
) -> tuple[Indices, Indices, Array]:
    """Return each row's bin, and keys with the sums (1 + named, keys) that belong to them."""
    columns, z, shares = rule.spread(conditional), rule.sound_nodes, rule.probabilities
    model = columns.model
    scores = complete_data_terms(columns, rule, basis, curved=False)[0][: len(model.names)]
    scores -= rule.per_column(rule.expect(scores))[:, None]
    place = model.population.standardise(z)[0] / cell
    mean = rule.expect(place)
    sd = np.sqrt(rule.expect((place - rule.per_column(mean)) ** 2))
    width = np.log2(sd.clip(1, 2 ** (_WIDTHS - 1))).astype(np.intp)
    bins = np.rint(mean * BINS_PER_CELL).astype(np.intp) * _WIDTHS + width

    live = shares > 1e-9
    weights = (shares * np.exp(-model.population.log_density(z, columns.population)))[live]
    below, fraction = np.divmod(place[live], 1.0)
    owner = np.broadcast_to(rule.per_column(bins), live.shape)[live]
    keys, index = np.unique(owner * _CELLS + below.astype(np.intp), return_inverse=True)
    moments = np.empty((1 + len(scores), len(keys), len(_STENCIL)))
    for own, values in zip(moments, [weights, *(scores[:, live] * weights)], strict=True):
        for power in range(len(_STENCIL)):
            own[:, power], values = np.bincount(index, values), values * fraction
    keys = keys[:, None] + _STENCIL + _CELLS // 2
    return bins, keys.ravel(), (moments @ _LAGRANGE).reshape(len(moments), -1)
