"""The table's readings, gathered by row or group without the engines' reductions.

A wrong mean, sum of squares or constant in those then shows as a difference from the PyMC model.
"""

from dataclasses import dataclass

import numpy as np

from eivppl.model.noise.channel import Channel
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array, Indices, Values


@dataclass(frozen=True)
class Measurements:
    """Every measurement of one variable, in the data's units.

    Attributes
    ----------
    unit : array
        The row or group of the model that each belongs to.
    sd, upper_sd, side : array
        As stated. `sd` is 1 where it is estimated or an `Sd`, and `side` is 0 except at a limit.
    """

    values: Array
    unit: Indices
    sd: Array
    upper_sd: Array
    side: Array

    @classmethod
    def of(cls, problem: Problem, name: str) -> "Measurements":
        reading, units = problem.readings[name], problem.units
        position, column = np.nonzero(~np.isnan(reading.values[:, units.rows].T))
        rows, unit = units.rows[position], units.unit[position]
        values = reading.values[column, rows]
        _, first, peer = np.unique(unit, return_index=True, return_inverse=True)
        copied = len(reading.values) == 1 and np.array_equal(values, values[first][peer])
        if copied or reading.exact or reading.berkson:
            rows, unit, values = rows[first], unit[first], values[first]

        def stated(given: Array | None, default: float) -> Array:
            return np.broadcast_to(default if given is None else given, problem.sources.rows)[rows]

        sds = stated(reading.sd, 1.0), stated(reading.upper_sd, 1.0)
        return cls(values, unit, *sds, stated(reading.side, 0.0))

    def channel(self, described: Channel, rows: int) -> Channel:
        """Return each unit's weighted mean and its sd, or its total if the response is discrete.

        `described` gives the kind of noise, its formulas and the names of its levels.
        """

        def total(values: Array) -> Array:
            return np.bincount(self.unit, values, rows)

        def each(values: Array, absent: float) -> Array:
            placed = np.full(rows, absent)
            placed[self.unit] = values
            return placed

        count = np.bincount(self.unit, minlength=rows)
        working = np.log(self.values) if described.logarithmic else self.values
        observed, sd = each(working, 0.0), each(self.sd, 1.0)
        if described.family.discrete:
            observed = total(working)
        elif count.max() > 1:
            precision = np.where(count > 0, total(self.sd**-2), 1.0)
            observed += total((working - observed[self.unit]) * self.sd**-2) / precision
            sd = precision**-0.5
        return Channel(
            described.name,
            observed,
            compact(sd),
            family=described.family,
            logarithmic=described.logarithmic,
            upper_sd=None if described.upper_sd is None else compact(each(self.upper_sd, 1.0)),
            level=described.level,
            scatter=described.scatter,
            shapes=described.shapes,
            formula=described.formula,
            growth=described.growth,
            wild=described.wild,
            side=each(self.side, 0.0),
            present=None if count.all() else count > 0,
            replicates=np.maximum(count, 1) if count.max() > 1 else 1.0,
        )


def compact(values: Values) -> Values:
    """Return one number if every row has the same, which makes a quicker gradient."""
    return values if np.ptp(values) else float(np.ravel(values)[0])
