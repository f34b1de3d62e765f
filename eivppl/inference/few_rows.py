"""How far intervals must reach when the output noise is estimated from few rows.

Everything here is exact for a linear model whose rows have equal noise. There the interval is
Student's, from the mean squared residual, but never shorter than the stated sds alone would make
it (Hartung and Knapp's rule, with a floor). The same depth then serves any curve's profile.
"""

from collections.abc import Collection
from dataclasses import dataclass
from math import inf, log, log1p, sqrt

from scipy import special

from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array


def multiplier(level: float, degrees: float) -> float:
    """Return how many standard errors an interval reaches to either side."""
    tail = (1 + level) / 2
    return float(special.ndtri(tail) if degrees == inf else special.stdtrit(degrees, tail))


@dataclass(frozen=True)
class EqualRows:
    """Rows of stated variance 1, whose scatter is as well known as a fit's.

    The mode is taken in the log of the scatter, which keeps that from zero. So the `variance` at
    the mode is above 1 even where the `squares` of the residuals sum to less than the `rows`.
    """

    rows: float
    freedom: float
    variance: float

    @classmethod
    def like(cls, model: Model, root: Array, output: str) -> "EqualRows":
        rows = model.freedom + max(len(model.meaningful), 1)
        own = root[model.layout.index[model.scattered[output]]]
        # The curvature in log scatter is 2nω² − 4ω + 2, where ω is its share of the variance.
        share = (1 + sqrt(max(1 + rows * (1 / float(own @ own) - 2) / 2, 0.0))) / rows
        return cls(rows, model.freedom, 1 / max(1 - share, 1e-6))

    @property
    def squares(self) -> float:
        return max(self.rows * self.variance - self.variance**2 / (self.variance - 1), 0.0)

    @property
    def unbiased_variance(self) -> float:
        return max(self.squares / self.freedom, 1.0)

    def _height(self, squares: float) -> float:
        both = self.rows + squares
        variance = (both + sqrt(both**2 - 4 * (self.rows - 1) * squares)) / (2 * self.rows - 2)
        return log(variance - 1) - self.rows * log(variance) - squares / variance

    def depth(self, level: float) -> float:
        student = multiplier(level, self.freedom) ** 2 * self.squares / self.freedom
        reach = max(multiplier(level, inf) ** 2, student)
        return sqrt(self._height(self.squares) - self._height(self.squares + reach))


def profile_depth(model: Model, root: Array, level: float, unshown: Collection[str]) -> float:
    """Return the root of twice the fall in log posterior at which an interval ends.

    `unshown` are the outputs whose data show no scatter, where the floor comes into play.
    """
    degrees, channels = model.freedom, model.outputs.channels
    reach = multiplier(level, degrees)
    if degrees == inf:
        return reach
    if any(c.estimated or (c.scatter and c.name not in unshown) for c in channels):
        return sqrt((degrees + len(model.layout.parameters) - 1) * log1p(reach**2 / degrees))
    return max(EqualRows.like(model, root, output).depth(level) for output in unshown)
