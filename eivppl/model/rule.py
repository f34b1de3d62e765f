"""Weighted nodes that stand for each row's conditional, whether they were placed or drawn."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eivppl.model.rows import Conditional
from eivppl.numerics.arrays import Array, Indices, Values
from eivppl.numerics.compiled import dense
from eivppl.numerics.lines import Guide
from eivppl.numerics.shares import normalised


@dataclass(frozen=True, eq=False)
class Rule:
    """Nodes in columns of equal length. Every row has at least one column, and they are in order.

    Attributes
    ----------
    z : array
        Of shape (noisy inputs, nodes, columns).
    log_weights, log_density : array
        The rule's weights, and the integrand that it was made for; (nodes, columns).
    row : array
        The row that each column belongs to.
    error : array or float
        The estimated relative error of each row's integral, where the rule has an estimate.
    guide : Guide or None
        Where to begin when the integrand has changed a little.
    component : array or None
        The component of the population that each column integrates, if they are split that way.
    columns : Conditional or None
        What `spread` returns, where that was made on the way.
    """

    z: Array
    log_weights: Array
    log_density: Array
    row: Indices
    error: Values = 0.0
    guide: Guide | None = None
    component: Indices | None = None
    columns: Conditional | None = None

    @cached_property
    def starts(self) -> Indices | None:
        """Each row's first column, or None if every row has just one."""
        if self.row[-1] + 1 == len(self.row):
            return None
        return np.searchsorted(self.row, np.arange(self.row[-1] + 1))

    def per_row(self, values: Array, combine: np.ufunc = np.add) -> Array:
        """Reduce values (..., nodes, columns) to (..., rows)."""
        columns = combine.reduce(values, axis=-2)
        return np.asarray(
            columns if self.starts is None else combine.reduceat(columns, self.starts, axis=-1)
        )

    def per_column(self, values: Array) -> Array:
        """Spread values (..., rows) to (..., columns)."""
        return values if self.starts is None else values.take(self.row, axis=-1)

    def spread(self, conditional: Conditional) -> Conditional:
        """Return the conditional with one row for each column."""
        return self.columns or (conditional if self.starts is None else conditional.take(self.row))

    @cached_property
    def _normalised(self) -> tuple[Array, Array]:
        shape = self.log_density.shape
        return normalised(dense(self.log_density, shape), dense(self.log_weights, shape), self.row)

    @property
    def log_integral(self) -> Array:
        return self._normalised[0]

    @property
    def probabilities(self) -> Array:
        """Each node's share of its row's conditional distribution."""
        return self._normalised[1]

    @cached_property
    def sound_nodes(self) -> Array:
        """The nodes, with those of no weight moved onto their row's mean or mode.

        There the curve and its derivatives are finite, so that sums need no masks.
        """
        if self.log_density.min() > -1e30 or not (dead := self.probabilities < 1e-30).any():
            return self.z
        top = self.probabilities == self.per_column(self.per_row(self.probabilities, np.maximum))
        position = np.arange(top.size).reshape(top.shape)
        best = self.per_column(self.per_row(position * top, np.maximum))
        return np.where(dead, self.z.reshape(len(self.z), -1)[:, None, best], self.z)

    def expect(self, values: Array) -> Array:
        """Return the conditional mean, for each row, of values (..., nodes, columns)."""
        return self.per_row(values * self.probabilities)

    def moments(self) -> tuple[Array, Array]:
        """Return the conditional mean and sd of z, each (noisy inputs, rows)."""
        mean = self.expect(self.z)
        return mean, np.sqrt(self.expect((self.z - self.per_column(mean)[:, None]) ** 2))
