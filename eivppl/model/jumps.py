"""Where a curve jumps along one input, and how those places move with θ.

The jumps are found from the curve's values, so that a formula and a black box are treated alike.
"""

from functools import cached_property

import numpy as np

from eivppl.model.latent import LatentCurve
from eivppl.numerics.adaptive import Panels
from eivppl.numerics.arrays import LOG_ROOT_2PI, Array, Indices
from eivppl.numerics.jumps import locate

# In sds of the input.
ON_JUMP, FARTHEST = 1e-3, 60.0
CELLS, FEWEST_CELLS = 128, 12
# A jump is followed as θ moves it by up to this share of the input's range.
FOLLOWED = 1e-3
# The steps that are tried for each parameter, relative to its size.
LADDER = np.geomspace(1e-13, 1e5, 13)


class Jumps:
    """The jumps of a curve's rows along the input `index`, on the scale on which its noise acts.

    Rows that share θ and the other inputs lie on one line, which is searched once.

    Parameters
    ----------
    theta : array
        Of shape (parameters,), or (parameters, rows).

    Attributes
    ----------
    row, jump : array
        Each pair of a row and a jump on its line, in order of row.
    places : array
        Of shape (jumps,).
    """

    def __init__(self, curve: LatentCurve, theta: Array, index: int) -> None:
        self.curve, self.index = curve, index
        self.centres = curve.centres[index]
        self.scales, self._logarithmic = np.zeros(len(self.centres)), False
        if index in curve.noisy:
            self.scales += curve.scales[curve.noisy.index(index)]
            self._logarithmic = curve.log_inputs[curve.noisy.index(index)]
        x = curve.inputs(np.zeros(len(curve.noisy)))
        settings = np.array(np.broadcast_arrays(*x, *theta))
        settings[index] = 0.0
        if (settings == settings[:, :1]).all():
            self._lines, line = settings[:, :1], np.zeros(len(self.centres), dtype=np.intp)
        else:
            self._lines, line = np.unique(settings, axis=1, return_inverse=True)
        self._found = self._locate(self._lines, self._cells())
        self.places = (self._found.left + self._found.right) / 2
        first, stop = (np.searchsorted(self._found.line, line, side) for side in ("left", "right"))
        self.row = np.repeat(np.arange(len(line)), stop - first)
        self.jump = np.arange(len(self.row)) + (stop - (stop - first).cumsum())[self.row]

    def _cells(self) -> Panels:
        lines, reach = self._lines.shape[1], FARTHEST * self.scales
        count = max(CELLS // lines, FEWEST_CELLS)
        ranks = np.linspace(0, len(self.centres) - 1, count).astype(np.intp)
        ends = (self.centres - reach).min(), (self.centres + reach).max()
        edges = np.unique(np.append(np.sort(self.centres)[ranks], ends))
        self._reach = FOLLOWED * (edges[-1] - edges[0])
        line = np.repeat(np.arange(lines), len(edges) - 1)
        return Panels(line, np.tile(edges[:-1], lines), np.tile(edges[1:], lines))

    def _locate(self, lines: Array, cells: Panels) -> Panels:
        inputs, curve = len(self.curve.centres), self.curve.curve.lenient()

        def values(points: Array, chosen: Indices) -> Array:
            x = list(lines[:inputs, chosen])
            x[self.index] = np.exp(points) if self._logarithmic else points
            return curve.value(x, self.curve.whole(lines[inputs:, chosen]))

        return locate(values, cells)

    def _shifts(self, steps: Array) -> Array:
        """Return how far steps (count, parameters) move each jump, or NaN if they lose it."""
        lines = np.tile(self._lines[:, self._found.line], len(steps))
        lines[len(self.curve.centres) :] += steps.T.repeat(len(self.places), axis=1)
        places = np.tile(self.places, len(steps))
        # Off centre, so that a jump that stays does not fall on the edge of a piece.
        cells = Panels(np.arange(len(places)), places - self._reach, places + 0.9 * self._reach)
        found, shifts = self._locate(lines, cells), np.full(len(places), np.nan)
        shifts[found.line] = (found.left + found.right) / 2 - places[found.line]
        return shifts.reshape(len(steps), -1)

    @cached_property
    def derivatives(self) -> tuple[Array, Array]:
        """The places' gradients (parameters, jumps) and Hessians in a θ that all rows share."""
        theta = self._lines[len(self.curve.centres) :, 0]
        count, jumps = len(theta), len(self.places)
        slopes, bends = np.zeros((count, jumps)), np.zeros((count, count, jumps))
        if not jumps:
            return slopes, bends
        ladder = LADDER[:, None, None] * np.diag(np.where(theta == 0, 1.0, np.abs(theta)))
        shifts = self._shifts(ladder.reshape(-1, count)).reshape(len(LADDER), count, jumps)
        followed = np.logical_and.accumulate((np.isnan(shifts) <= np.isnan(shifts[0])).all(axis=2))
        rung = np.maximum(followed.sum(axis=0) - 1, 0), np.arange(count)
        movers = np.flatnonzero((np.abs(shifts[rung]) > 1e-6 * self._reach).any(axis=1))
        if not len(movers):
            return slopes, bends
        steps = ladder[rung][movers] / 4
        sizes = steps.sum(axis=1)
        signs = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])[..., None, None, None]
        corners = signs[:, 0] * steps[:, None] + signs[:, 1] * steps
        moved = self._shifts(corners.reshape(-1, count)).reshape(*corners.shape[:3], jumps)
        slopes[movers] = (moved[0] - moved[3]).diagonal().T / (4 * sizes[:, None])
        second = (moved[0] - moved[1] - moved[2] + moved[3]) / np.outer(sizes, sizes)[..., None]
        bends[np.ix_(movers, movers)] = second / 4
        return np.nan_to_num(slopes), np.nan_to_num(bends)

    @property
    def movers(self) -> list[int]:
        return [int(i) for i in np.flatnonzero(self.derivatives[0].any(axis=1))]

    @cached_property
    def gaps(self) -> tuple[Panels, Indices]:
        """For the noisy rows within reach: a sliver of z that holds each jump, and its number."""
        centres, scales = self.centres[self.row], self.scales[self.row]
        near = np.abs(self.places[self.jump] - centres) < FARTHEST * scales
        jump, centres, scales = self.jump[near], centres[near], scales[near]
        left, right = self._found.left[jump], self._found.right[jump]
        rounding = 1e-10 * scales + 8 * np.spacing(np.abs(left) + np.abs(centres))
        ends = (left - rounding - centres) / scales, (right + rounding - centres) / scales
        return Panels(self.row[near], *ends), jump


def jump_movers(curve: LatentCurve, theta: Array) -> list[int]:
    """Return the parameters that move a jump along any input."""
    along = range(len(curve.centres) if curve.curve.may_jump else 0)
    return sorted({i for index in along for i in Jumps(curve, theta, index).movers})


def beside_jumps(curve: LatentCurve, theta: Array) -> Array:
    """Return z = 0 for each row, except that a row on a jump steps off it.

    A start value is often some row's input, and there a black box's differences have no limit.
    """
    z, gaps = np.zeros(len(curve.centres[0])), Jumps(curve, theta, curve.noisy[0]).gaps[0]
    z[gaps.line[np.abs(gaps.left) < ON_JUMP]] = 2 * ON_JUMP
    return z


def blurred(curve: LatentCurve, theta: Array) -> tuple[Array, Array]:
    """Return what jumps add, once input noise blurs them, to ∂f/∂θ and to the variance of f.

    The shapes are (outputs, parameters, rows) and (outputs, rows). There is one noisy input.
    """
    jumps = Jumps(curve, theta, curve.noisy[0])
    (gaps, jump), outputs = jumps.gaps, len(curve.log_outputs)
    jacobian = np.zeros((outputs, len(theta), len(jumps.centres)))
    variance = np.zeros((outputs, len(jumps.centres)))
    if len(jump):
        sides = curve.take(gaps.line).value(np.array([[gaps.left, gaps.right]]), theta)
        falls = np.nan_to_num(sides[:, 0] - sides[:, 1])
        # The nearest row always feels a jump, however sharp the inputs are.
        blur = max(float(np.abs(gaps.left).min()), 1.0)
        density = np.exp(-0.5 * (gaps.left / blur) ** 2 - LOG_ROOT_2PI)
        motion = jumps.derivatives[0][:, jump] / (blur * jumps.scales[gaps.line])
        np.add.at(jacobian.T, gaps.line, (falls[:, None] * density * motion).T)
        # Φ(1 − Φ) is close to 0.63 φ.
        np.add.at(variance.T, gaps.line, (0.63 * falls**2 * density).T)
    return jacobian, variance
