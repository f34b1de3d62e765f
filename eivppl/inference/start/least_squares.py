"""Plain weighted least squares on a few rows: cheap enough to try thousands of start values."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import inf, isfinite, isinf, isnan

import numpy as np

from eivppl.curves.function import Function
from eivppl.model.parameters.priors import Prior
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array, Indices, finite_or, median, standard_deviation
from eivppl.numerics.compiled import dense, kernel
from eivppl.numerics.least_squares import Linearisation
from eivppl.numerics.qr import Penalty, solve

POINTS_PER_BATCH = 15_000
# A curve that is undefined on more than this share of the rows is no candidate.
MOST_UNDEFINED = 0.7


def prior_penalty(
    priors: Mapping[int, Prior], theta: Array
) -> tuple[Array | float, Penalty | None]:
    """Return what priors add to a sum of squares at θ (batch, parameters), and their penalty."""
    if not priors:
        return 0.0, None
    cost, (slope, curvature) = np.zeros(len(theta)), np.zeros((2, *theta.shape))
    for i, prior in priors.items():
        cost -= 2 * (prior.log_density(theta[:, i]) - prior.log_density(prior.typical))
        slope[:, i], bend = prior.derivatives(theta[:, i])
        curvature[:, i] = np.abs(bend)
    return cost, (slope, curvature)


class Trial:
    """Some rows of a model, in order of its first input, with the inputs taken as exact.

    Outputs with relative errors are fitted in the data's units, where linear parameters still
    are linear. A row where the curve is undefined costs as much as a gross misfit.
    """

    def __init__(self, model: Model, rows: int, priors: Mapping[int, Prior]) -> None:
        self.model = model.sample(rows)
        self.priors = priors
        channels = self.model.outputs.channels
        # Wild guesses may be ones that a user's function refuses.
        curve = model.curve.curve.lenient()
        self.curve = replace(self.model.curve, curve=curve, log_outputs=(False,) * len(channels))
        self.linear = [i for i, at in enumerate(self.curve.free) if at in curve.linear]
        self.target, self.weight, self.misfit = np.empty((3, len(channels), 1, self.model.rows))
        # A row whose input is unusually noisy may lie past a pole, and must not decide the start.
        # It is drawn in toward the mean, as regression calibration would, and given less weight.
        self.z, blur = np.zeros((len(model.inputs), 1, self.model.rows)), 0.0
        for i, noisy in enumerate(self.model.inputs):
            if np.ndim(noisy.unit):
                share = np.square(noisy.unit / (standard_deviation(noisy.origin) or np.inf))
                excess = np.maximum(share - median(share), 0.0)
                pull = (noisy.origin.mean() - noisy.origin) * excess / (1 + excess)
                np.divide(pull, noisy.unit, out=self.z[i], where=excess > 0)
                blur = blur + excess
        for j, channel in enumerate(channels):
            spread = channel.spread
            # Stated noise is never trusted to be tiny, since input noise has been left out.
            stated = 0.0 if channel.level or channel.family.discrete else channel.sd
            least = 0.05 if np.count_nonzero(stated) else 0.3
            sd = np.hypot(stated, np.sqrt(least**2 + blur) * spread)
            sd = sd if channel.side is None else sd * np.where(channel.side, 3.0, 1.0)
            self.target[j] = channel.from_working(channel.rough_location()[0])
            self.misfit[j] = 3 * spread / sd
            self.weight[j] = (True if channel.present is None else channel.present) / sd
            if channel.logarithmic:
                self.weight[j] /= self.target[j]

    @property
    def opaque(self) -> bool:
        """Whether the curve is a black box: slow to differentiate, and of unknown kind."""
        return isinstance(self.curve.curve, Function)

    @property
    def may_oscillate(self) -> bool:
        return self.curve.curve.periodic or self.opaque

    def residuals(self, theta: Array, z: Array | None = None) -> Array:
        """Return the weighted residuals (outputs, batch, rows) at θ (batch, parameters)."""
        f = self.curve.value(self.z if z is None else z, theta.T[..., None])
        residuals: Array = self.target - f
        residuals *= self.weight
        return residuals

    def bounded_residuals(self, theta: Array) -> Array:
        """Return the same, with a gross misfit where the curve is undefined."""
        return finite_or(self.residuals(theta), self.misfit)

    def squares(self, theta: Array) -> Array:
        """Return each output's sum of squares, (outputs, batch)."""
        squares = np.empty((len(self.target), len(theta)))
        for run in self._batches(len(theta)):
            residuals = self.bounded_residuals(theta[run])
            squares[:, run] = np.vecdot(residuals, residuals)
        return squares

    def cost(self, theta: Array) -> Array:
        cost = self.squares(theta).sum(axis=0) + prior_penalty(self.priors, theta)[0]
        return np.asarray(np.fmin(cost, np.inf))

    def _batches(self, count: int) -> list[slice]:
        size = max(POINTS_PER_BATCH // self.target.size, 1)
        return [slice(start, start + size) for start in range(0, count, size)]

    def best(self, theta: Array, cost: Array, count: int) -> Array:
        """Return the best few candidates, given their costs.

        Where outputs share no parameter, each group of them picks its own part of θ.
        """
        ranked = theta[np.argsort(cost)]
        if len(self.target) == 1 or len(theta) <= count:
            return np.asarray(ranked[:count])
        jacobian = self.curve.jacobian(self.z, ranked[:count].T[..., None])[1]
        uses = (jacobian != 0).any(axis=(2, 3))
        # A parameter that shows in no output here might belong to any.
        uses[:, ~uses.any(axis=0)] = True
        while not np.array_equal(linked := uses @ uses.T @ uses, uses):
            uses = linked
        if uses.all():
            return np.asarray(ranked[:count])
        squares = self.squares(ranked)
        costs = np.array([squares[outputs].sum(axis=0) for outputs in uses.T]).T
        for i, prior in self.priors.items():
            group = uses[uses[:, i].argmax()]
            costs[:, group] += np.reshape(prior_penalty({i: prior}, ranked)[0], (-1, 1))
        return np.take_along_axis(ranked, costs.argsort(axis=0, kind="stable")[:count], axis=0)

    def deviance(self, cost: Array, least: float) -> Array:
        """Return twice the log-likelihood that a cost loses, with the noise's size unknown."""
        return np.asarray(self.target.size * np.log((cost + 1e-12) / (least + 1e-12)))

    def roughness(self, theta: Array) -> Array:
        """Return the sum of squared slopes along the first input, for each θ of a batch."""
        x, whole = self.curve.inputs(self.z), self.curve.whole(theta.T[..., None])
        slopes = finite_or(self.curve.curve.slopes(x, whole, (0,))[1], 0.0)
        return np.asarray((slopes**2).sum(axis=(0, 1, 3)))

    def columns(self, theta: Array, linear: list[int]) -> Array:
        """Return what linear parameters multiply, (batch, linear, points), or 0 if undefined."""
        columns = finite_or(self._in_linear(theta, linear)[1], 0.0)
        return columns.transpose(2, 1, 0, 3).reshape(len(theta), len(linear), self.target.size)

    def _in_linear(self, theta: Array, linear: list[int]) -> tuple[Array, Array]:
        """Return f, and its derivatives in some linear parameters."""
        if not self.opaque:
            return self.curve.partials(self.z, theta.T[..., None], linear)
        step = np.abs(self.target).max() or 1.0
        points = np.tile(theta.T[:, None], (1, len(linear) + 1, 1))
        points[linear] = step * np.eye(len(linear), len(linear) + 1, 1)[..., None]
        values = self.curve.value(self.z, points[..., None])
        columns = (values[:, 1:] - values[:, :1]) / step
        return values[:, 0] + (columns * theta.T[linear, :, None]).sum(axis=1), columns

    def linearise(self, theta: Array) -> Linearisation:
        """Linearise at θ (batch, parameters)."""
        f, jacobian = self.curve.jacobian(self.z, theta.T[..., None])
        return self._weighted(theta, f, jacobian, self.target, self.weight, self.misfit)

    def on_subsets(
        self, rows: Indices, counted: Array
    ) -> Callable[[Array, Indices], Linearisation]:
        """Return least squares in which each member has its own `rows`, (batch, count).

        Rows where `counted` is 0 only fill the array up.
        """
        data = np.array([self.target, self.weight, self.misfit])[:, :, 0, rows]
        data[1] *= counted

        def evaluate(theta: Array, members: Indices) -> Linearisation:
            own = rows[members]
            f, jacobian = self.curve.take(own).jacobian(self.z[:, 0, own], theta.T[..., None])
            return self._weighted(theta, f, jacobian, *data.take(members, axis=2))

        return evaluate

    def _weighted(self, theta: Array, f: Array, jacobian: Array, *data: Array) -> Linearisation:
        batch, (outputs, size, *_, rows) = len(theta), jacobian.shape
        cost, residual = np.empty(batch), np.empty((batch, outputs * rows))
        weighted = np.empty((batch, size, outputs * rows))
        curve = dense(f, (outputs, batch, rows)), dense(jacobian, (outputs, size, batch, rows))
        _weigh(cost, residual, weighted, *curve, *[dense(part, part.shape) for part in data])
        if not self.priors:
            return Linearisation(cost, residual, weighted)
        prior_cost, penalty = prior_penalty(self.priors, theta)
        return Linearisation(cost + prior_cost, residual, weighted, penalty)

    def solve_linear(self, theta: Array, linear: list[int]) -> tuple[Array, Array]:
        """Set the linear parameters of each candidate to their best. Return it and its cost."""
        theta, costs = theta.copy(), np.empty(len(theta))
        data = self.target, self.weight, self.misfit
        for batch in self._batches(len(theta)):
            run = theta[batch]
            point = self._weighted(run, *self._in_linear(run, linear), *data)
            cost, penalty = point.cost, point.penalty
            if linear:
                penalty = penalty and (penalty[0][:, linear], penalty[1][:, linear])
                step = solve(point.jacobian, point.residual[:, None], penalty)[0][:, 0]
                left = point.residual - np.einsum("bp,bpn->bn", step, point.jacobian)
                run[:, linear] += finite_or(step, 0.0)
                cost = np.vecdot(left, left) + prior_penalty(self.priors, run)[0]
            costs[batch] = np.where(np.isfinite(cost + point.cost), cost, np.inf)
        return theta, costs

    def solve_within(
        self, theta: Array, linear: list[int], box: tuple[Array, Array]
    ) -> tuple[Array, Array]:
        """Solve for the linear parameters, and bring what strays back within its bounds."""
        solved, cost = self.solve_linear(theta, linear)
        stray = ((solved < box[0]) | (solved > box[1])).any(axis=1)
        if stray.any():
            solved[stray], cost[stray] = self.solve_linear(solved[stray].clip(*box), [])
        return solved, cost


@kernel
def _weigh(
    costs: Array,
    residuals: Array,
    weighted: Array,
    f: Array,
    jacobian: Array,
    target: Array,
    weight: Array,
    misfit: Array,
) -> None:
    """Fill in a batch's first three arguments. The last three are (outputs, batch or 1, rows)."""
    outputs, size, batch, rows = jacobian.shape
    live = np.empty(rows)
    for member in range(batch):
        own, cost, undefined = member % target.shape[1], 0.0, 0
        for j in range(outputs):
            residual = residuals[member, j * rows :]
            for i in range(rows):
                value, share, gross = f[j, member, i], weight[j, own, i], misfit[j, own, i]
                miss = (target[j, own, i] - value) * share
                lost = isnan(miss) | isinf(value)
                residual[i] = (gross if share > 0 else 0.0) if lost else miss
                live[i] = 0.0 if lost else share
                cost += residual[i] * residual[i]
                undefined += lost
            for k in range(size):
                column = weighted[member, k, j * rows :]
                for i in range(rows):
                    entry = jacobian[j, k, member, i] * live[i]
                    column[i] = entry if isfinite(entry) else 0.0
        costs[member] = inf if undefined > MOST_UNDEFINED * outputs * rows else cost
