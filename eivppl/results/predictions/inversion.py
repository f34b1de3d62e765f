"""Where along one input the curve meets measured outputs, and how far from there it still could."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np
from scipy import special
from scipy.optimize.elementwise import find_root

from eivppl.model.laws import Law
from eivppl.model.noise.channel import Channel
from eivppl.numerics.arrays import Array, Indices
from eivppl.numerics.gaussian import Lower, cholesky, dot, solve_lower, solve_upper
from eivppl.numerics.rows import take_rows
from eivppl.results.predictions.band import VALUES_PER_BLOCK, Band
from eivppl.results.predictions.curve import FittedCurve
from eivppl.results.uncertainty import multiplier

# An interval's end is sought at this many distances, each half as far again as the last.
OUTWARD_STEPS = 40
# Several outputs have no common solution if they disagree by more than they do this rarely.
DISAGREEMENT = 1e-4


@dataclass(frozen=True)
class Inversion:
    """Measured outputs, held against the curve along one input.

    Attributes
    ----------
    known : sequence
        Each input's true values, and None for the one that is sought.
    channels : sequence of Channel
        The measured outputs. A NaN is an output that the point lacks.
    """

    fitted: FittedCurve
    known: Sequence[Array | None]
    channels: Sequence[Channel]
    level: float

    @cached_property
    def _outputs(self) -> list[int]:
        return [self.fitted.curve.outputs.index(channel.name) for channel in self.channels]

    @cached_property
    def _laws(self) -> list[Law]:
        return [channel.complete_law(self.fitted.levels) for channel in self.channels]

    @cached_property
    def _targets(self) -> Array:
        """What was measured. A probability has no noise, and is met on the curve's own scale."""
        observed, law = np.array([c.observed for c in self.channels]), self._laws[0]
        return observed if law.has_spread else law.link(observed)

    @cached_property
    def _between(self) -> Lower:
        """The covariance of each output's error with those before it."""
        rho, outputs = self.fitted.uncertainty.model.outputs.with_outputs, self._outputs
        sds = [channel.noise_sd(self.fitted.levels) for channel in self.channels]
        return tuple(
            tuple(np.mean(rho[j][outputs[k]]) * sds[i] * sds[k] if rho else 0.0 for k in range(i))
            for i, j in enumerate(outputs)
        )

    def _inputs(self, x: Array, rows: Indices) -> list[Array]:
        return [x if column is None else column[rows] for column in self.known]

    def _working(self, f: Array) -> tuple[Array, Array]:
        """Return the measured outputs' curves on the scale of `_targets`, and its slope."""
        f, law = f[self._outputs], self._laws[0]
        f, gain = (law.mean(f), law.mean_slope(f)) if law.has_spread else (f, np.ones(f.shape))
        for j in np.flatnonzero([channel.logarithmic for channel in self.channels]):
            f[j], gain[j] = np.log(f[j]), 1 / f[j]
        return f, gain

    def _curve(self, x: Array, rows: Indices) -> Array:
        return self._working(self.fitted.centre(self._inputs(x, rows)))[0]

    def _slopes(self, x: Array, rows: Indices) -> Array:
        sought = [column is None for column in self.known].index(True)
        f, slopes = self.fitted.slope(self._inputs(x, rows), sought)
        return self._seen(slopes[self._outputs] * self._working(f)[1], rows)

    def _seen(self, values: Array, rows: Indices) -> Array:
        return np.where(np.isnan(self._targets[:, rows]), 0.0, values)

    def _root(self, f: Array, shared: Array, rows: Indices, sided: bool = True) -> Lower:
        """Factor the covariance of the targets about f, to which the fit adds its `shared` root.

        The noise counts as normal, with its law's own quantile on the side where the target lies.
        An output that a point lacks is cut loose from the others.
        """
        targets, score, matrix = self._targets[:, rows], multiplier(self.level, inf), []
        seen = np.isfinite(targets)
        for j, between in enumerate(take_rows(self._between, rows)):
            law = self._laws[j].take(rows)
            above, below = law.matched_sd(f[j], score), law.matched_sd(f[j], -score)
            sd = np.where(f[j] < targets[j], above, below) if sided else (above + below) / 2
            fitted = np.einsum("k...,ok...->o...", shared[j], shared[: j + 1])
            row = enumerate((*between, sd**2 + 1e-200))
            matrix.append([np.where(seen[j] & seen[k], v + fitted[k], j == k) for k, v in row])
        return cholesky(matrix)

    def _pull(self, x: Array, rows: Indices) -> Array:
        """Return what is zero at a solution: the gap, or for several outputs the misfit's slope."""
        f = self._curve(x, rows)
        gaps = self._targets[:, rows] - f
        if len(gaps) == 1:
            return np.asarray(gaps[0])
        root = self._root(f, np.empty((len(f), 0)), rows)
        slopes = solve_lower(root, self._slopes(x, rows))
        return np.asarray(dot(solve_lower(root, self._seen(gaps, rows)), slopes))

    def _spread(self, x: Array, rows: Indices) -> tuple[Array, Array]:
        f, shared = self.fitted.spread(self._inputs(x, rows))
        f, gain = self._working(f)
        return f, shared[self._outputs] * gain[:, None]

    def _misfit(self, f: Array, shared: Array, rows: Indices) -> Array:
        """Return the chi-square of the targets about f."""
        gaps = self._seen(self._targets[:, rows] - f, rows)
        standard = solve_lower(self._root(f, shared, rows), gaps)
        return np.asarray(dot(standard, standard))

    def brackets(self, spaced: Callable[[int], Array]) -> tuple[Indices, Array, Array]:
        """Return, for each cell of a `spaced` grid that may hold a solution, its point and ends."""
        points, found = self._targets.shape[1], []
        # Without other inputs, one row of the curve serves all the points, and can be finer.
        shared = len(self.known) == len(self.channels) == 1
        grid = spaced(1025 if shared or points * self.fitted.cost < 100_000 else 129)
        curve = self._curve(grid, np.arange(1))[0] if shared else grid
        size = max(10 * VALUES_PER_BLOCK // (len(grid) * (1 if shared else self.fitted.cost)), 1)
        for start in range(0, points, size):
            rows = np.arange(start, min(start + size, points))[:, None]
            pull = self._targets[0, rows] - curve if shared else self._pull(grid[None], rows)
            above, below = pull > 0, pull <= 0
            crossed = above[:, :-1] & below[:, 1:]
            if len(self.channels) == 1:
                crossed |= below[:, :-1] & above[:, 1:]
            found.append(start * (len(grid) - 1) + np.flatnonzero(crossed))
        owner, cell = np.divmod(np.concatenate(found), len(grid) - 1)
        return owner, grid[cell], grid[cell + 1]

    def solve(self, rows: Indices, left: Array, right: Array) -> Band:
        """Return the solution in each bracket. It is NaN where there was a pole or a jump."""
        x = _crossing(self._pull, left, right, rows, 1e-9)
        f, shared = self._spread(x, rows)
        least, root = self._misfit(f, shared, rows), self._root(f, shared, rows, sided=False)
        slopes = solve_lower(root, self._slopes(x, rows))
        stderr = dot(slopes, slopes) ** -0.5
        gains = np.array(solve_upper(root, slopes)) * stderr**2
        if len(self.channels) == 1:
            ends = np.abs([self._pull(end, rows) for end in (left, right)])
            sound = np.abs(self._pull(x, rows)) <= 1e-3 * ends.max(axis=0)
            sound &= np.isfinite(ends).all(axis=0) | (least < 1e-6)
        else:
            spare = np.isfinite(self._targets[:, rows]).sum(axis=0) - 1
            sound = least < special.chdtri(np.maximum(spare, 0.01), DISAGREEMENT)
        reach = self.fitted.uncertainty.reach(self.level)
        step, limit = np.fmin(reach * stderr, 20 * (right - left)), np.sqrt(least + reach**2)
        lower, upper = (self._end(x, side * step, limit, rows, sound) for side in (-1, 1))
        x, stderr, lower, upper = np.where(sound, [x, stderr, lower, upper], np.nan)[:, None]
        return Band(x, stderr, lower, upper, -np.einsum("op,okp->kp", gains, shared)[None])

    def _end(self, x: Array, step: Array, limit: Array, rows: Indices, wanted: Array) -> Array:
        """Walk out from x until the misfit passes its limit or the curve ends, then close in."""

        def excess(at: Array, which: Indices) -> Array:
            misfit = np.sqrt(self._misfit(*self._spread(at, rows[which]), rows[which]))
            return np.where(np.isfinite(misfit), misfit - limit[which], limit[which])

        inside, outside = x.copy(), np.copysign(np.inf, step)
        walking = np.flatnonzero(wanted)
        for distance in 1.1 * 1.5 ** np.arange(OUTWARD_STEPS):
            if not len(walking):
                break
            at = x[walking] + distance * step[walking]
            passed = excess(at, walking) > 0
            outside[walking[passed]], inside[walking[~passed]] = at[passed], at[~passed]
            walking = walking[~passed]
        closed = np.flatnonzero(np.isfinite(outside))
        if len(closed):
            outside[closed] = _crossing(excess, inside[closed], outside[closed], closed, 1e-6)
        return np.asarray(outside)


def _crossing(
    function: Callable[[Array, Indices], Array], a: Array, b: Array, rows: Indices, tolerance: float
) -> Array:
    """Return where a function changes sign, to a share of the distance from a to b."""

    def along(share: Array, which: Array) -> Array:
        which = which.astype(np.intp)
        return function(a[which] + share * (b - a)[which], rows[which])

    found = find_root(
        along, (0 * a, 0 * a + 1), args=(np.arange(len(a)),), tolerances={"xatol": tolerance}
    )
    return np.asarray(a + np.where(a == b, 0.0, found.x) * (b - a))
