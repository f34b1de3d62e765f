"""Many small Gaussians at once, one for each element of a batch.

A vector is a sequence of arrays and a matrix a sequence of such rows, so the linear algebra is
a few elementwise operations. For one to five dimensions that beats a batched LAPACK call.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from math import log, prod

import numpy as np

from eivppl.numerics.arrays import LOG_ROOT_2PI, Array, Values, log_sum_exp, total
from eivppl.numerics.compiled import dense, stacked
from eivppl.numerics.gaussian_sum import coloured, log_terms
from eivppl.numerics.mixture import into_shares
from eivppl.numerics.rows import PerRow

type Vector = Sequence[Values] | Array
type Lower = Sequence[Sequence[Values]]


def dot(left: Vector, right: Vector) -> Values:
    """Return the inner product over the entries that both vectors have."""
    # Iterating over an array ends in a costly exception, so this indexes instead.
    return total([left[i] * right[i] for i in range(min(len(left), len(right)))])


def cholesky(matrix: Lower) -> tuple[tuple[Values, ...], ...]:
    """Factor symmetric matrices given by their lower triangles."""
    root: list[tuple[Values, ...]] = []
    for i, entries in enumerate(matrix):
        row = solve_lower(root, entries[:i])
        root.append((*row, np.sqrt(entries[i] - dot(row, row) if i else entries[i])))
    return tuple(root)


def solve_lower(root: Lower, vector: Vector) -> list[Values]:
    """Solve L s = vector."""
    solution: list[Values] = []
    for i in range(len(vector)):
        entry = vector[i]
        solution.append((entry - dot(root[i], solution) if i else entry) / root[i][i])
    return solution


def solve_upper(root: Lower, vector: Vector) -> list[Values]:
    """Solve Lᵀ s = vector."""
    solution: list[Values] = []
    for i in reversed(range(len(root))):
        below = [row[i] for row in root[i + 1 :]]
        solution.insert(0, (vector[i] - dot(below, solution) if below else vector[i]) / root[i][i])
    return solution


@dataclass(frozen=True, eq=False)
class Gaussian(PerRow):
    """Gaussians with this mean and precision L Lᵀ (`root` is L), scaled to exp(`log_mass`)."""

    mean: tuple[Values, ...]
    root: tuple[tuple[Values, ...], ...]
    log_mass: Values = 0.0

    @classmethod
    def from_quadratic(cls, precision: Lower, pull: Vector, constant: Values) -> "Gaussian":
        """Build exp(constant + pullᵀz − ½ zᵀ precision z)."""
        root = cholesky(precision)
        whitened = solve_lower(root, pull)
        log_mass = constant + 0.5 * dot(whitened, whitened) - _log_height(root)
        return cls(tuple(solve_upper(root, whitened)), root, log_mass)

    @classmethod
    def centred(cls, precision: Lower, pull: Vector) -> "Gaussian":
        """Build the same Gaussian with unit mass."""
        root = cholesky(precision)
        return cls(tuple(solve_upper(root, solve_lower(root, pull))), root)

    @cached_property
    def log_peak(self) -> Values:
        return self.log_mass + _log_height(self.root)

    def scaled(self, width: float, mass: float) -> "Gaussian":
        """Return Gaussians `width` times as wide, with this mass."""
        root = tuple(tuple(entry / width for entry in row) for row in self.root)
        return Gaussian(self.mean, root, log(mass))

    def whiten(self, offset: Vector) -> list[Values]:
        """Return Lᵀ offset."""
        return [dot([row[i] for row in self.root[i:]], offset[i:]) for i in range(len(self.root))]

    def colour(self, standard: Vector) -> list[Values]:
        """Map standard normal points to points of these Gaussians."""
        return [m + s for m, s in zip(self.mean, solve_upper(self.root, standard), strict=True)]

    def log_density(self, z: Vector) -> Values:
        standard = self.whiten([z[i] - mean for i, mean in enumerate(self.mean)])
        return self.log_peak - 0.5 * dot(standard, standard)


def _log_height(root: Lower) -> Values:
    return total([np.log(row[-1]) for row in root]) - len(root) * LOG_ROOT_2PI


@dataclass(frozen=True, eq=False)
class GaussianSum(PerRow):
    """A sum of scaled Gaussians."""

    components: tuple[Gaussian, ...]

    @classmethod
    def of(cls, stack: Gaussian) -> "GaussianSum":
        """Split Gaussians along the first axis of their masses. What lacks that axis is shared."""
        rank = stack.log_mass.ndim

        def part(values: tuple[Values, ...], k: int) -> tuple[Values, ...]:
            return tuple([value[k] if np.ndim(value) == rank else value for value in values])

        return cls(
            tuple(
                Gaussian(part(stack.mean, k), tuple(part(row, k) for row in stack.root), mass)
                for k, mass in enumerate(stack.log_mass)
            )
        )

    @cached_property
    def log_mass(self) -> Values:
        return log_sum_exp([component.log_mass for component in self.components])

    @cached_property
    def shares(self) -> list[Values]:
        return [np.exp(component.log_mass - self.log_mass) for component in self.components]

    @cached_property
    def _tables(self) -> tuple[Array, Array, Array]:
        """The log masses, means and roots of all the components, each ending in the batch."""
        entries = [(g.log_mass, *g.mean, *chain(*g.root)) for g in self.components]
        batch = np.broadcast_shapes(*{getattr(entry, "shape", ()) for entry in chain(*entries)})
        count, size = len(entries), len(self.components[0].mean)
        masses, means = np.empty((count, *batch)), np.empty((count, size, *batch))
        roots = np.zeros((count, size, size, *batch))
        for k, component in enumerate(self.components):
            masses[k] = component.log_mass
            for i, row in enumerate(component.root):
                means[k, i] = component.mean[i]
                for j, entry in enumerate(row):
                    roots[k, i, j] = entry
        return masses, means, roots

    def _laid_out(self, shape: tuple[int, ...]) -> tuple[tuple[int, int, int], list[Array]]:
        """Return points of this shape as the kernels' three axes, and the tables to match."""
        own = self._tables[0].shape[1:]
        padded = (1,) * (len(shape) - len(own)) + own
        repeats = shape[-2] if padded[-2:-1] == (1,) else 1
        batch = (*shape[:-2], 1, shape[-1]) if repeats > 1 else shape
        outer, tables = prod(batch[:-1]), []
        for rank, table in enumerate(self._tables, 1):
            first = table.shape[:rank]
            if padded != batch:
                table = dense(table.reshape(*first, *padded), (*first, *batch))
            tables.append(table.reshape(*first, outer, shape[-1]))
        return (outer, repeats, shape[-1]), tables

    def log_density(self, z: Vector) -> Array:
        shape = np.broadcast_shapes(np.shape(z[0]), self._tables[0].shape[1:])
        axes, (masses, means, roots) = self._laid_out(shape)
        terms = log_terms(masses, means, roots, stacked(z, shape).reshape(len(z), *axes))
        return into_shares(terms.reshape(len(terms), -1)).reshape(shape)

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Draw points of shape (dimensions, *shape) from the normalised sum."""
        axes, (masses, means, roots) = self._laid_out(shape)
        shares, whole = masses.copy(), (means.shape[1], *shape)
        into_shares(shares.reshape(len(shares), -1))
        standard = dense(rng.standard_normal(whole), whole).reshape(whole[0], *axes)
        uniform = dense(rng.random(shape) if len(shares) > 1 else 0.0, shape).reshape(axes)
        return coloured(shares, means, roots, standard, uniform).reshape(whole)

    def merged(self) -> Gaussian:
        """Return one Gaussian with the same mean and variances."""
        if len(self.components) == 1:
            return self.components[0]
        size = len(self.components[0].mean)
        mean, root = [], []
        for i in range(size):
            centre = dot(self.shares, [component.mean[i] for component in self.components])
            columns = [
                solve_lower(component.root, np.eye(size)[i]) for component in self.components
            ]
            spreads = [
                dot(column, column) + (component.mean[i] - centre) ** 2
                for component, column in zip(self.components, columns, strict=True)
            ]
            mean.append(centre)
            root.append((*[0.0] * i, dot(self.shares, spreads) ** -0.5))
        return Gaussian(tuple(mean), tuple(root), self.log_mass)
