"""Merging rows into bins, each of whose likelihoods is a sum of a mixture's density over points."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.model.louis import centred_scores
from eivppl.model.parameters.posterior import Posterior
from eivppl.model.population.mixture import Population
from eivppl.model.population.quadratics import Quadratics, products, regressors
from eivppl.model.rule import Rule
from eivppl.numerics.arrays import Array, Indices

# In sds of the narrowest part at the mode: the lattice's step, the width of a bin on it, that of
# a bin in several dimensions, and the narrowest part that either can see.
LATTICE_STEP, LATTICE_BIN, CELL, NARROWEST = 0.4, 0.16, 0.5, 0.3
# Bins in several dimensions are widened, up to this, until there are no more than so many.
WIDEST_CELL, ENOUGH_BINS = 1.0, 500
# Rows whose covariates are this close, in sds, share a lattice; there may be so many lattices.
STRATUM, MOST_STRATA = 0.3, 32
LEAST_SHARE = 1e-4
# A dense product is about this much quicker than a sparse one, for each entry.
DENSE_SPEED = 12
# The cubic B-spline: the points that it spreads over, and their weights by power of the offset.
_STENCIL = np.arange(-1, 3)
_SPLINE = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
# A bin on a lattice is a stratum, a place and a class of width, packed into one integer.
_PLACES, _WIDTHS = 2**24, 16

# A rule, its rows, and at its nodes the `regressors` and the scores about their rows' means.
type Block = tuple[Rule, slice, Array, Array]
# The points, the table's entries (bin, point, values for each slice), and the bins' counts.
type Entries = tuple[Array, tuple[Indices, Indices, Array], Array]


@dataclass(frozen=True)
class Bins:
    """What the rows say of the mixture, at the mode's θ and noise levels.

    Attributes
    ----------
    points : array
        The population's `regressors`, (entries, points).
    table : array or sparse array
        Of shape ((1 + named) × bins, points). Times the density at the points, it gives each
        bin's likelihood, and then that times its rows' total score in each named coordinate.
    counts : array
        The rows in each bin.
    narrowest : float
        The sd below which a part would slip between the points.
    blur : float
        The variance that spreading over the points adds, and so must be taken from each part.
    """

    points: Array
    table: Any
    counts: Array
    narrowest: float
    blur: float


def binnings(posterior: Posterior, likelihood: Likelihood, mode: Array) -> Iterator[Bins]:
    """Yield bins for a learned mixture: first quick ones, then surer ones for each row."""
    model = posterior.model
    mixture = _Mixture(model.population, mode[model.layout.population])
    blocks = partial(_blocks, posterior, likelihood, mode)
    covariates = np.reshape(model.population.covariates, (-1, model.rows)).T
    strata = _groups(covariates / STRATUM) if covariates.size else np.zeros(model.rows, np.intp)
    if len(model.population.inputs) == 1 and strata.max() < MOST_STRATA:
        entries = _on_lattice(blocks(), mixture, strata, _means(strata, covariates))
        yield _tabulated(entries, mixture, (LATTICE_STEP * mixture.unit) ** 2 / 3)
    else:
        yield _tabulated(_by_moments(blocks(), mixture), mixture)
    if model.population.part_size > 2:
        for level in dict.fromkeys([likelihood, likelihood.finer()]):
            yield _tabulated(_at_nodes(_blocks(posterior, level, mode), mixture), mixture)


def _tabulated(entries: Entries, mixture: "_Mixture", blur: float = 0.0) -> Bins:
    points, (row, column, weights), counts = entries
    weights[1:] *= counts[row]
    rows = row + len(counts) * np.arange(len(weights))[:, None]
    table = sparse.csr_array((weights.ravel(), (rows.ravel(), np.tile(column, len(weights)))))
    table = table.toarray() if DENSE_SPEED * table.nnz > np.prod(table.shape) else table
    return Bins(points, table, counts.astype(float), NARROWEST * mixture.unit, blur)


class _Mixture:
    """The mixture at the mode. `unit` is its narrowest sd, and `slopes` its mean regression."""

    def __init__(self, population: Population, parameters: Array) -> None:
        parts = Quadratics(population, parameters[:, None])
        self.coefficients = parts.coefficients
        self.unit = float(np.exp(parameters[population.log_sds].min()))
        slopes = [parameters[part[0]][1:] for part in population.regressions]
        self.slopes = np.exp(parts.log_weights[:, 0]) @ slopes

    def density(self, u: Array) -> Array:
        return np.asarray(np.exp(self.coefficients.T @ products(u)).sum(axis=0))


def _blocks(posterior: Posterior, likelihood: Likelihood, mode: Array) -> Iterator[Block]:
    stop = 0
    for conditional, rule in likelihood.blocks(mode, fine=False):
        columns, start, stop = rule.spread(conditional), stop, stop + conditional.model.rows
        u = regressors(columns.model.population, rule.sound_nodes)
        yield rule, slice(start, stop), u, centred_scores(columns, rule, posterior.basis)


def _groups(points: Array) -> Indices:
    """Number the cells of the unit grid that the points (count, dimensions) lie in."""
    return np.unique(np.rint(points), axis=0, return_inverse=True)[1]


def _means(groups: Indices, values: Array) -> Array:
    """Average values (count, ...) within each group."""
    shares = sparse.csr_array((1 / np.bincount(groups)[groups], (groups, np.arange(len(groups)))))
    means = shares @ values.reshape(len(groups), -1)
    return np.asarray(means).reshape(len(means), *values.shape[1:])


def _on_lattice(
    blocks: Iterator[Block], mixture: _Mixture, strata: Indices, centres: Array
) -> Entries:
    """Spread the conditionals of one input over a lattice, which suits any shape that they have."""
    pieces, step = [], LATTICE_STEP * mixture.unit
    for rule, rows, u, scores in blocks:
        # Each row slides along the mean regression to its stratum's covariates.
        slide = rule.per_column(centres[strata[rows]].T)[:, None] - u[1:-1]
        u[1:-1] += slide
        u[-1] += np.tensordot(mixture.slopes, slide, 1)
        mean = rule.expect(u[-1])
        sd = np.sqrt(rule.expect((u[-1] - rule.per_column(mean)) ** 2))
        place = np.rint(mean / (LATTICE_BIN * mixture.unit)).astype(np.intp) + _PLACES // 2
        width = np.log2((sd / step).clip(1, 2 ** (_WIDTHS - 1))).astype(np.intp)
        bins = (strata[rows] * _PLACES + place) * _WIDTHS + width

        live = rule.probabilities > 1e-9
        weights = rule.probabilities[live] / mixture.density(u[:, live])
        below, fraction = np.divmod(u[-1, live] / step, 1.0)
        owner = np.broadcast_to(rule.per_column(bins), live.shape)[live]
        keys, index = np.unique(owner * _PLACES + below.astype(np.intp), return_inverse=True)
        moments = np.empty((1 + len(scores), len(keys), len(_STENCIL)))
        for own, values in zip(moments, [weights, *(scores[:, live] * weights)], strict=True):
            for power in range(len(_STENCIL)):
                own[:, power], values = np.bincount(index, values), values * fraction
        keys = keys[:, None] + _STENCIL + _PLACES // 2
        pieces.append((bins, keys.ravel(), (moments @ _SPLINE).reshape(len(moments), -1)))
    bins, keys, sums = (np.concatenate(part, axis=-1) for part in zip(*pieces, strict=True))
    (bins, counts), (owner, place) = np.unique(bins, return_counts=True), np.divmod(keys, _PLACES)
    keys, column = np.unique(owner // (_PLACES * _WIDTHS) * _PLACES + place, return_inverse=True)
    stratum, place = np.divmod(keys, _PLACES)
    points = np.vstack([np.ones(len(keys)), centres[stratum].T, (place - _PLACES // 2) * step])
    return points, (np.searchsorted(bins, owner), column, sums), counts


def _by_moments(blocks: Iterator[Block], mixture: _Mixture) -> Entries:
    """Give each bin a few points that have the mean and covariance of its rows' regressors."""
    pieces = [
        [rule.expect(u[1:]), rule.expect(u[1:, None] * u[1:]), rule.expect(scores[:, None] * u[1:])]
        for rule, _, u, scores in blocks
    ]
    moments = [np.concatenate(part, axis=-1).T for part in zip(*pieces, strict=True)]
    cell = CELL
    while (owner := _groups(moments[0] / (cell * mixture.unit))).max() >= ENOUGH_BINS:
        if (cell := 1.25 * cell) > WIDEST_CELL:
            break
    mean, square, coupling = (_means(owner, values) for values in moments)
    variances, axes = np.linalg.eigh(square - mean[:, None] * mean[..., None])
    # A point at the centre, and one on each side of it along every axis that is not negligible.
    bins, axis = np.nonzero(variances > (0.02 * mixture.unit) ** 2)
    directions, reach = axes[bins, :, axis], np.sqrt(max(mean.shape[1], 3))
    sds, shares = np.sqrt(variances[bins, axis])[:, None], np.full(len(bins), 0.5 / reach**2)
    slopes = np.einsum("pe,pen->np", directions / sds, coupling[bins])
    centres = np.zeros((1 + len(slopes), len(mean)))
    centres[0] = 1 - 2 * np.bincount(bins, shares, len(mean))
    sides = [np.vstack([shares, sign * reach * shares * slopes]) for sign in (1, -1)]
    places = np.vstack([mean, *(mean[bins] + sign * reach * sds * directions for sign in (1, -1))])
    points = np.vstack([np.ones(len(places)), places.T])
    row = np.concatenate([np.arange(len(mean)), bins, bins])
    weights = np.hstack([centres, *sides]) / mixture.density(points)
    return points, (row, np.arange(len(row)), weights), np.bincount(owner)


def _at_nodes(blocks: Iterator[Block], mixture: _Mixture) -> Entries:
    """Leave each row in a bin of its own, with the nodes of its rule that matter."""
    pieces = []
    for rule, rows, u, scores in blocks:
        live = rule.probabilities > LEAST_SHARE
        weights = rule.probabilities[live] / mixture.density(u[:, live])
        row = np.broadcast_to(rows.start + rule.row, live.shape)[live]
        pieces.append((u[:, live], row, np.vstack([weights, scores[:, live] * weights])))
    points, row, sums = (np.concatenate(part, axis=-1) for part in zip(*pieces, strict=True))
    return points, (row, np.arange(len(row)), sums), np.ones(rows.stop)
