"""One grid in x for each θ, in place of a call for every row and node.

The grid follows from the points that are asked for, and not from earlier requests, so that results
can be repeated exactly.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from eivppl.curves.calling import Evaluator, groups
from eivppl.curves.program import common_shape
from eivppl.numerics.arrays import Array
from eivppl.numerics.chebyshev import Panel, Piece, cover, relative_error, repays, tail

# Relative errors: for a function that is exact, and the most that is put down to its own solver.
TOLERANCE, LOOSEST = 1e-11, 1e-6
# How much less exact than f its differences are.
DIFFERENCING = 1e3
SURVEY_PANELS, SURVEY_DEGREE, SURVEY_TRIALS = 8, 32, 2

# Maps [x, *θ], f there, and positions in that list to derivatives (outputs, positions, *shape).
type Differences = Callable[[list[Any], Array, tuple[int, ...]], Array]


class Grid:
    """Interpolates a function of one input whose cost is by the point.

    Parameters
    ----------
    evaluate : callable
    x : array of shape (points,)
        Inputs that span the data.
    trials : array of shape (parameters, trials)
        Values of θ at which to learn how smooth the function is.
    """

    def __init__(self, evaluate: Evaluator, x: Array, trials: Array) -> None:
        self.evaluate, self.x, self.trials = evaluate, x, trials

    @cached_property
    def tolerance(self) -> float | None:
        """The error allowed, which no grid can bring below the function's own. None forbids it."""
        edges = np.linspace(self.x.min(), self.x.max(), SURVEY_PANELS + 1)
        panels = [Panel(low, high, SURVEY_DEGREE) for low, high in pairwise(edges)]
        nodes = np.array([panel.nodes for panel in panels])
        if not np.diff(nodes).all():
            return None
        surveys = []
        for theta in self.trials.T:
            few = self.evaluate([self.x, *theta], True)
            if np.isfinite(few).mean() > 0.5 and np.nanmax(few) > np.nanmin(few):
                surveys.append((theta, self.evaluate([nodes, *theta], True)))
            if len(surveys) == SURVEY_TRIALS:
                break
        own = [10 * _roughness(panels, values) for _, values in surveys]
        if not (own := [error for error in own if error <= LOOSEST]):
            return None
        tolerance = max(TOLERANCE, *own)
        # A narrow feature that is written into the function may lie between a grid's nodes.
        x, first = np.unique(nodes, return_index=True)
        for theta, values in surveys:
            values = values.reshape(len(values), -1)[:, first]
            for piece in self._pieces(x, theta, tolerance):
                miss = np.abs(piece.panel.at(piece.series, x[piece.run]) - values[:, piece.run])
                if not (
                    miss.max(axis=1) <= 100 * tolerance * np.abs(piece.values).max(axis=1)
                ).all():
                    return None
        return tolerance

    @np.errstate(all="ignore")
    def __call__(
        self, variables: list[Any], lenient: bool, wrt: tuple[int, ...], differences: Differences
    ) -> tuple[Array, Array]:
        """Return f at [x, *θ], and its derivatives (outputs, wrt, *shape) in some of those."""
        shape = common_shape(variables)
        x = np.broadcast_to(variables[0], shape).ravel()
        left, parts = np.ones(len(x), dtype=bool), []
        for theta, places in groups(variables[1:], shape) if repays(np.size(variables[0])) else ():
            if not repays(len(places := places[np.isfinite(x[places])])):
                continue
            distinct, back = np.unique(x[places], return_inverse=True)
            if (found := self._interpolated(distinct, theta, wrt, differences)) is not None:
                covered = ~np.isnan(found[0, 0, back])
                parts.append((places[covered], found[..., back[covered]]))
                left[places[covered]] = False
        if not parts:
            value = self.evaluate(variables, lenient)
            return value, differences(variables, value, wrt)
        result = np.full((*parts[0][1].shape[:2], len(x)), np.nan)
        if left.any():
            flat = np.array([np.broadcast_to(variable, shape).ravel() for variable in variables])
            result[:, 0, left] = self.evaluate([*flat[:, left]], lenient)
            left[left] = np.isfinite(result[:, 0, left]).any(axis=0)
            result[:, 1:, left] = differences([*flat[:, left]], result[:, 0, left], wrt)
        for places, found in parts:
            result[..., places] = found
        result = result.reshape(*result.shape[:2], *shape)
        return result[:, 0], result[:, 1:]

    def _interpolated(
        self, x: Array, theta: Array, wrt: tuple[int, ...], differences: Differences
    ) -> Array | None:
        """Return f and its derivatives as (outputs, 1 + wrt, points), NaN where a check fails."""
        if not repays(len(x)) or self.tolerance is None:
            return None
        if not (pieces := self._pieces(x, theta, self.tolerance)):
            return None
        nodes = np.concatenate([piece.panel.nodes for piece in pieces])
        values = np.hstack([piece.values for piece in pieces])
        if not self._shows_every_parameter(nodes, theta, values):
            return None
        result = np.full((len(values), 1 + len(wrt), len(x)), np.nan)
        if wrt == (0,):
            for piece in pieces:
                panel, run, series = piece.panel, piece.run, piece.series
                # Differentiating magnifies the kth term by up to k².
                gains = np.arange(panel.degree + 1) ** 2
                allowed = DIFFERENCING * self.tolerance * (np.abs(series) @ gains)
                if (tail(series) * gains[-1] <= allowed).all():
                    result[:, 0, run] = panel.at(series, x[run])
                    result[:, 1, run] = panel.slopes(series, x[run])
            return result
        derivatives = differences([nodes, *theta], values, wrt)
        size = np.max(np.abs(derivatives), axis=2, where=np.isfinite(derivatives), initial=0)
        ends = np.cumsum([piece.panel.degree + 1 for piece in pieces])
        for piece, own in zip(pieces, np.split(derivatives, ends[:-1], axis=2), strict=True):
            series = piece.panel.series(own)
            if (tail(series) <= DIFFERENCING * self.tolerance * size).all():
                both = np.concatenate([piece.series[:, None], series], axis=1)
                result[..., piece.run] = piece.panel.at(both, x[piece.run])
        return result

    def _pieces(self, x: Array, theta: Array, tolerance: float) -> list[Piece]:
        return cover(lambda nodes: self.evaluate([nodes, *theta], True), x, tolerance)

    def _shows_every_parameter(self, nodes: Array, theta: Array, values: Array) -> bool:
        """Return whether each parameter moves f at some node.

        One that does not may belong to a narrow peak between the nodes, which no series can show.
        """
        assert self.tolerance is not None
        steps = np.where(theta == 0, 1.0, theta) * max(1e-4, self.tolerance**0.5)
        for moved in theta + np.diag(steps):
            for some in (
                slice(len(nodes) // 2, len(nodes) // 2 + 1),
                slice(1, None, 8),
                slice(None),
            ):
                change = np.abs(self.evaluate([nodes[some], *moved], True) - values[:, some])
                if (change > self.tolerance * np.abs(values[:, some])).any():
                    break
            else:
                return False
        return True


def _roughness(panels: list[Panel], values: Array) -> float:
    """Return the level at which the coefficients stop falling in most panels: a solver's error.

    A kink or a pole spoils only a panel or two, and an analytic function's coefficients fall on.
    """
    levels = []
    for panel, own in zip(panels, values.swapaxes(0, 1), strict=True):
        series = panel.series(own)
        error = relative_error(series, own)
        stalls = error > 1e-2 * relative_error(series[:, : panel.degree // 2], own)
        levels.append(error if stalls else 0.0)
    return sorted(levels)[-3]
