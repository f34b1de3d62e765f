"""Where along one input the curve meets measured outputs, and how far from there it still could."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special
from scipy.optimize.elementwise import find_root

from eivppl.model.laws.discrete import DiscreteLaw
from eivppl.model.noise.channel import Channel
from eivppl.numerics.arrays import Array, Indices
from eivppl.numerics.gaussian import cholesky, dot, solve_lower, solve_upper
from eivppl.results.predictions.band import VALUES_PER_BLOCK, Band
from eivppl.results.predictions.curve import FittedCurve
from eivppl.results.predictions.points import noise_quantile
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
    def reach(self) -> float:
        return multiplier(self.level, self.fitted.fit.freedom)

    @cached_property
    def _outputs(self) -> list[int]:
        return [self.fitted.curve.outputs.index(channel.name) for channel in self.channels]

    @cached_property
    def _targets(self) -> Array:
        observed = np.array([channel.observed for channel in self.channels])
        law = self.channels[0].family
        return observed if law.has_spread else law.link(observed)

    @cached_property
    def _counted(self) -> list[DiscreteLaw]:
        """The outputs' laws, if their noise depends on their mean."""
        laws = [channel.complete_law(self.fitted.fit.estimates) for channel in self.channels]
        return [law for law in laws if isinstance(law, DiscreteLaw) and law.has_spread]

    @cached_property
    def _sds(self) -> Array:
        """Normal sds, (2, outputs, points), with the noise's own quantiles below and above."""
        tails = np.array([[1 - self.level], [1 + self.level]]) / 2
        sds = np.zeros((2, *self._targets.shape))
        for j, channel in enumerate(self.channels):
            if not channel.family.discrete:
                ends = noise_quantile(channel, self.fitted.fit.estimates, tails)
                sds[:, j] = np.abs(ends / special.ndtri(tails))
        return sds

    def _noise(self, f: Array, rows: Indices, sided: bool = True) -> list[list[Array]]:
        """Return the lower triangle of the outputs' covariance, if the curve were f."""
        fit = self.fitted.fit
        both = self._sds[:, :, rows]
        sds = np.where(f < self._targets[:, rows], *both) if sided else both.mean(axis=0)
        if self._counted:
            sds = np.array([law.outcome_sd(m) for law, m in zip(self._counted, f, strict=True)])
        matrix = [[*[0 * sd] * j, sd**2] for j, sd in enumerate(sds)]
        if fit.model.outputs.with_outputs:
            errors = [channel.take(rows).noise_sd(fit.estimates) for channel in self.channels]
            for j, k in zip(*np.tril_indices(len(sds), -1), strict=True):
                rho = fit.model.outputs.with_outputs[self._outputs[j]][self._outputs[k]]
                matrix[j][k] = matrix[j][k] + np.mean(rho) * errors[j] * errors[k]
        return matrix

    def _inputs(self, x: Array, rows: Indices) -> list[Array]:
        return [x if column is None else column[rows] for column in self.known]

    def _working(self, f: Array) -> tuple[Array, Array]:
        """Return the measured outputs' curves on the scale of their noise, and its slope."""
        f = f[self._outputs]
        if self._counted:
            return self._counted[0].mean(f), self._counted[0].mean_slope(f)
        logs = np.array([c.logarithmic for c in self.channels]).reshape(-1, *[1] * (f.ndim - 1))
        if not logs.any():
            return f, np.ones(f.shape)
        return np.where(logs, np.log(f), f), np.where(logs, 1 / f, 1.0)

    def _curve(self, x: Array, rows: Indices) -> Array:
        return self._working(self.fitted.centre(self._inputs(x, rows)))[0]

    def _slopes(self, x: Array, rows: Indices) -> Array:
        fitted, wrt = self.fitted, ([column is None for column in self.known].index(True),)
        inputs = self._inputs(x, rows)
        if fitted.draws is None:
            f, slopes = fitted.curve.slopes(inputs, fitted.theta(fitted.fit.coordinates), wrt)
        else:
            theta = fitted.theta(fitted.draws)
            each = fitted.curve.slopes([column[..., None] for column in inputs], theta, wrt)
            f, slopes = (values.mean(axis=-1) for values in each)
        return np.asarray(slopes[self._outputs, 0] * self._working(f)[1])

    def _pull(self, x: Array, rows: Indices) -> Array:
        """Return what is zero at a solution: the gap, or for several outputs the misfit's slope."""
        f = self._curve(x, rows)
        gaps = self._targets[:, rows] - f
        if len(gaps) == 1:
            return np.asarray(gaps[0])
        root = self._root(self._noise(f, rows), rows)
        slopes = solve_lower(root, self._slopes(x, rows) * np.isfinite(self._targets[:, rows]))
        seen = np.where(np.isnan(self._targets[:, rows]), 0.0, gaps)
        return np.asarray(dot(solve_lower(root, seen), slopes))

    def _root(self, matrix: list[list[Array]], rows: Indices) -> Sequence[Sequence[Array]]:
        """Factor a covariance, with the outputs that a point lacks cut loose from the others."""
        seen = np.isfinite(self._targets[:, rows])
        return cholesky(
            [
                [
                    np.where(seen[j] & seen[k], v, j == k) + 1e-200 * (j == k)
                    for k, v in enumerate(row)
                ]
                for j, row in enumerate(matrix)
            ]
        )

    def _misfit(
        self, x: Array, rows: Indices, sided: bool = True
    ) -> tuple[Array, Sequence[Sequence[Array]], Array]:
        """Return the chi-square, with the factor of its covariance and the fit's share of that."""
        f, shared = self.fitted.spread(self._inputs(x, rows))
        f, gain = self._working(f)
        shared, matrix = shared[self._outputs] * gain[:, None], self._noise(f, rows, sided)
        for j, k in zip(*np.tril_indices(len(f)), strict=True):
            matrix[j][k] = matrix[j][k] + np.einsum("kp,kp->p", shared[j], shared[k])
        root, targets = self._root(matrix, rows), self._targets[:, rows]
        standard = solve_lower(root, np.where(np.isnan(targets), 0.0, targets - f))
        return dot(standard, standard), root, shared

    def grid_size(self, points: int) -> int:
        """Without other inputs, one row of the curve serves all the points, and can be finer."""
        shared = len(self.known) == len(self.channels) == 1
        return 1025 if shared or points * self.fitted.cost < 100_000 else 129

    def brackets(self, grid: Array) -> tuple[Indices, Array, Array]:
        """Return, for each cell of the grid that may hold a solution, its point and its ends."""
        points, found = self._targets.shape[1], []
        shared = len(self.known) == len(self.channels) == 1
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
        least, (_, root, shared) = self._misfit(x, rows)[0], self._misfit(x, rows, sided=False)
        seen = np.isfinite(self._targets[:, rows])
        slopes = solve_lower(root, np.where(seen, self._slopes(x, rows), 0.0))
        stderr = dot(slopes, slopes) ** -0.5
        gains = np.array(solve_upper(root, slopes)) * stderr**2
        if len(self.channels) == 1:
            ends = np.abs([self._pull(end, rows) for end in (left, right)])
            sound = np.abs(self._pull(x, rows)) <= 1e-3 * ends.max(axis=0)
            sound &= np.isfinite(ends).all(axis=0) | (least < 1e-6)
        else:
            sound = least < special.chdtri(np.maximum(seen.sum(axis=0) - 1, 0.01), DISAGREEMENT)
        step = np.fmin(self.reach * stderr, 20 * (right - left))
        limit = np.sqrt(least + self.reach**2)
        lower, upper = (self._end(x, side * step, limit, rows, sound) for side in (-1, 1))
        x, stderr, lower, upper = np.where(sound, [x, stderr, lower, upper], np.nan)[:, None]
        return Band(x, stderr, lower, upper, -np.einsum("op,okp->kp", gains, shared)[None])

    def _end(self, x: Array, step: Array, limit: Array, rows: Indices, wanted: Array) -> Array:
        """Walk out from x until the misfit passes its limit or the curve ends, then close in."""

        def excess(at: Array, which: Indices) -> Array:
            misfit = np.sqrt(self._misfit(at, rows[which])[0]) - limit[which]
            return np.where(np.isfinite(misfit), misfit, self.reach)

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
