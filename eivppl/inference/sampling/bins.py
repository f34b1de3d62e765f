"""Merging rows into bins, each of whose likelihoods is a sum of a mixture's density over points."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from eivppl.inference.marginal.likelihood import Likelihood
from eivppl.inference.mode import Mode
from eivppl.inference.sampling.bin_sums import Sparse, binned_sums
from eivppl.inference.sampling.components import regressors
from eivppl.inference.sampling.gaussian_rows import GaussianRows
from eivppl.model.louis import centred_scores
from eivppl.model.rule import Rule
from eivppl.numerics.arrays import Array, Indices

# In sds of the narrowest component at the mode: the lattice's step, the width of a bin on it, that
# of a bin in several dimensions, and the narrowest component that either can see.
LATTICE_STEP, LATTICE_BIN, CELL, NARROWEST = 0.4, 0.16, 0.5, 0.3
# Bins in several dimensions are widened, up to this, until there are no more than so many.
WIDEST_CELL, ENOUGH_BINS = 1.0, 500
LEAST_SHARE = 1e-4
# With so many points for each row, bins are no quicker than rows taken as Gaussians.
POINTS_PER_ROW = 2
# The cubic B-spline: the points that it spreads over, and their weights by power of the offset.
_STENCIL = np.arange(-1, 3)
_SPLINE = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
# A bin on a lattice is a place and a class of width, packed into one integer.
_PLACES, _WIDTHS = 2**24, 16

# A rule, and at its nodes the covariates and standardised inputs, and the centred scores.
type Block = tuple[Rule, Array, Array]
# The points, the table's entries (bin, point, values for each slice), and the bins' counts.
type Entries = tuple[Array, tuple[Indices, Indices, Array], Array]
# The mixture's density at the mode, at points (dimensions, count).
type Density = Callable[[Array], Array]
# Sums up the rows, given the matrix that turns θ and the noise levels into standard variables.
type Summarise = Callable[[Array], Bins | GaussianRows]


@dataclass(frozen=True)
class Bins:
    """What the rows say of the mixture, at the mode's θ and noise levels.

    Attributes
    ----------
    points : array
        The population's covariates, then its standardised inputs; (dimensions, points).
    table, transposed : tuple
        A sparse matrix of shape (bins × (1 + named), points), and its transpose. Times the density
        at the points, it gives each bin's likelihood, and then that times its rows' total score in
        each named coordinate.
    counts : array
        The rows in each bin.
    narrowest : float
        The sd below which a component would slip between the points.
    blur : float
        The variance that spreading over the points adds, and so is taken from each component.
    """

    log_sds: Indices
    points: Array
    table: Sparse
    transposed: Sparse
    counts: Array
    narrowest: float
    blur: float

    @property
    def cost(self) -> int:
        """At how many points each mixture is evaluated."""
        return int(self.points.shape[1])

    def at(self, parameters: Array, most_gain: float, sloped: bool) -> tuple[Array, Array, Array]:
        """Return the log-likelihood with its gain, the shifts and, if `sloped`, the gradient."""
        slices = (len(self.table[0]) - 1) // len(self.counts)
        table = self.points, self.table, self.transposed, slices, self.counts
        limits = most_gain, self.narrowest**2, self.blur
        return binned_sums(parameters, self.log_sds, *table, *limits, sloped)


def binnings(mode: Mode) -> Iterator[Summarise]:
    """Yield ways to sum up the rows for a learned mixture: first quick ones, then surer ones."""
    population, likelihood = mode.model.population, mode.likelihood()
    parameters, exact = mode.coordinates[mode.model.layout.population], len(population.covariates)
    unit = float(np.exp(parameters[population.log_sds].min()))

    def tabulated(entries: Entries, whiten: Array, blur: float = 0.0) -> Bins:
        points, (row, column, weights), counts = entries
        weights[1:] = whiten.T @ weights[1:] * counts[row]
        rows = row * len(weights) + np.arange(len(weights))[:, None]
        table = sparse.csr_array((weights.ravel(), (rows.ravel(), np.tile(column, len(weights)))))
        both = [
            (m.indptr.astype(np.intp), m.indices.astype(np.intp), m.data)
            for m in (table, table.T.tocsr())
        ]
        points = np.array(points, order="C")
        return Bins(
            population.log_sds, points, both[0], both[1], 1.0 * counts, NARROWEST * unit, blur
        )

    def density(points: Array) -> Array:
        own = replace(population, covariates=tuple(points[:exact]))
        return np.asarray(np.exp(own.decomposed(list(points[exact:]), parameters)[0]))

    if len(population.inputs) + exact == 1:
        entries = _on_lattice(_blocks(mode, likelihood), density, unit)
        yield partial(tabulated, entries, blur=(LATTICE_STEP * unit) ** 2 / 3)
        return
    entries = _by_moments(_blocks(mode, likelihood), density, unit)
    if entries[0].shape[1] < POINTS_PER_ROW * mode.model.rows:
        yield partial(tabulated, entries)
    yield partial(GaussianRows, mode)
    for level in dict.fromkeys([likelihood, likelihood.finer()]):
        yield partial(tabulated, _at_nodes(_blocks(mode, level), density))


def _blocks(mode: Mode, likelihood: Likelihood) -> Iterator[Block]:
    for conditional, rule in likelihood.blocks(mode.coordinates, fine=False):
        columns = rule.spread(conditional)
        u = regressors(columns.model.population, rule.sound_nodes)
        yield rule, u, centred_scores(columns, rule, mode.posterior.basis)


def _groups(points: Array) -> Indices:
    """Number the cells of the unit grid that the points (count, dimensions) lie in."""
    return np.unique(np.rint(points), axis=0, return_inverse=True)[1]


def _means(groups: Indices, values: Array) -> Array:
    """Average values (count, ...) within each group."""
    shares = sparse.csr_array((1 / np.bincount(groups)[groups], (groups, np.arange(len(groups)))))
    means = shares @ values.reshape(len(groups), -1)
    return np.asarray(means).reshape(len(means), *values.shape[1:])


def _on_lattice(blocks: Iterator[Block], density: Density, unit: float) -> Entries:
    """Spread the conditionals of one input over a lattice, which suits any shape that they have."""
    pieces, step = [], LATTICE_STEP * unit
    for rule, (u,), scores in blocks:
        mean = rule.expect(u)
        sd = np.sqrt(rule.expect((u - rule.per_column(mean)) ** 2))
        width = np.log2((sd / step).clip(1, 2 ** (_WIDTHS - 1))).astype(np.intp)
        bins = np.rint(mean / (LATTICE_BIN * unit)).astype(np.intp) * _WIDTHS + width

        live = rule.probabilities > 1e-9
        weights = rule.probabilities[live] / density(u[live][None])
        below, fraction = np.divmod(u[live] / step, 1.0)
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
    places, column = np.unique(place, return_inverse=True)
    points = (places[None] - _PLACES // 2) * step
    return points, (np.searchsorted(bins, owner), column, sums), counts


def _by_moments(blocks: Iterator[Block], density: Density, unit: float) -> Entries:
    """Give each bin a few points that have the mean and covariance of its rows' nodes."""
    pieces = [
        [rule.expect(u), rule.expect(u[:, None] * u), rule.expect(scores[:, None] * u)]
        for rule, u, scores in blocks
    ]
    moments = [np.concatenate(part, axis=-1).T for part in zip(*pieces, strict=True)]
    cell = CELL
    while (owner := _groups(moments[0] / (cell * unit))).max() >= ENOUGH_BINS:
        if (cell := 1.25 * cell) > WIDEST_CELL:
            break
    mean, square, coupling = (_means(owner, values) for values in moments)
    variances, axes = np.linalg.eigh(square - mean[:, None] * mean[..., None])
    # A point at the centre, and one on each side of it along every axis that is not negligible.
    bins, axis = np.nonzero(variances > (0.02 * unit) ** 2)
    directions, reach = axes[bins, :, axis], np.sqrt(max(mean.shape[1], 3))
    sds, shares = np.sqrt(variances[bins, axis])[:, None], np.full(len(bins), 0.5 / reach**2)
    slopes = np.einsum("pe,pen->np", directions / sds, coupling[bins])
    centres = np.zeros((1 + len(slopes), len(mean)))
    centres[0] = 1 - 2 * np.bincount(bins, shares, len(mean))
    sides = [np.vstack([shares, sign * reach * shares * slopes]) for sign in (1, -1)]
    places = np.vstack([mean, *(mean[bins] + sign * reach * sds * directions for sign in (1, -1))])
    row = np.concatenate([np.arange(len(mean)), bins, bins])
    weights = np.hstack([centres, *sides]) / density(places.T)
    return places.T, (row, np.arange(len(row)), weights), np.bincount(owner)


def _at_nodes(blocks: Iterator[Block], density: Density) -> Entries:
    """Leave each row in a bin of its own, with the nodes of its rule that matter."""
    pieces, rows = [], 0
    for rule, u, scores in blocks:
        live = rule.probabilities > LEAST_SHARE
        weights = rule.probabilities[live] / density(u[:, live])
        row = np.broadcast_to(rows + rule.row, live.shape)[live]
        rows += len(rule.log_integral)
        pieces.append((u[:, live], row, np.vstack([weights, scores[:, live] * weights])))
    points, row, sums = (np.concatenate(part, axis=-1) for part in zip(*pieces, strict=True))
    return points, (row, np.arange(len(row)), sums), np.ones(rows)
