"""Plain weighted least squares on a few rows: cheap enough to try thousands of start values."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from eivppl.curves.function import Function
from eivppl.model.parameters.priors import Prior
from eivppl.model.rows import Model
from eivppl.numerics.arrays import Array, finite_or
from eivppl.numerics.least_squares import Linearisation, Penalty, gauss_newton_step

POINTS_PER_BATCH = 60_000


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
        self.z, excess = np.zeros((2, len(model.inputs), 1, self.model.rows))
        for i, noisy in enumerate(self.model.inputs):
            share = np.square(noisy.unit / (noisy.origin.std() or np.inf))
            excess[i] = np.maximum(share - np.median(share), 0.0)
            pull = (noisy.origin.mean() - noisy.origin) * excess[i] / (1 + excess[i])
            np.divide(pull, noisy.unit, out=self.z[i], where=excess[i] > 0)
        blur = np.sqrt(excess.sum(axis=(0, 1)))
        for j, channel in enumerate(channels):
            spread = channel.spread
            # Stated noise is never trusted to be tiny, since input noise has been left out.
            stated = 0.0 if channel.level or channel.family.discrete else channel.sd
            sd = np.hypot(stated, (0.3 if np.all(stated == 0) else 0.05) * spread)
            sd = np.hypot(sd, blur * spread)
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
        return np.asarray((self.target - f) * self.weight)

    def cost(self, theta: Array) -> Array:
        residuals = self.residuals(theta)
        residuals = np.where(np.isfinite(residuals), residuals, self.misfit)
        cost = (residuals**2).sum(axis=(0, 2)) + prior_penalty(self.priors, theta)[0]
        return np.asarray(np.nan_to_num(cost, nan=np.inf, posinf=np.inf))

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
            f, jacobian = self.curve.jacobian(self.z, theta.T[..., None])
            return f, jacobian[:, linear]
        step = np.abs(self.target).max() or 1.0
        points = np.tile(theta.T[:, None], (1, len(linear) + 1, 1))
        points[linear] = step * np.eye(len(linear), len(linear) + 1, 1)[..., None]
        values = self.curve.value(self.z, points[..., None])
        columns = (values[:, 1:] - values[:, :1]) / step
        return values[:, 0] + (columns * theta.T[linear, :, None]).sum(axis=1), columns

    def linearise(self, theta: Array, emphasis: Array | None = None) -> Linearisation:
        """Linearise at θ (batch, parameters), with rows reweighted by `emphasis` if given."""
        return self._weighted(theta, *self.curve.jacobian(self.z, theta.T[..., None]), emphasis)

    def _weighted(
        self, theta: Array, f: Array, jacobian: Array, emphasis: Array | None = None
    ) -> Linearisation:
        weight = self.weight if emphasis is None else self.weight * emphasis
        residual, jacobian = (self.target - f) * weight, jacobian * weight[:, None]
        undefined = np.isnan(residual) | np.isinf(f)
        if undefined.any():
            residual = np.where(undefined, self.misfit * (weight > 0), residual)
            jacobian = np.where(undefined[:, None], 0.0, jacobian)
            residual[:, undefined.mean(axis=(0, 2)) > 0.7] = np.inf
        residual = residual.transpose(1, 0, 2).reshape(len(theta), -1)
        jacobian = finite_or(jacobian, 0.0).transpose(2, 1, 0, 3)
        jacobian = jacobian.reshape(*jacobian.shape[:2], self.target.size)
        prior_cost, penalty = prior_penalty(self.priors, theta)
        cost = np.einsum("bn,bn->b", residual, residual) + prior_cost
        return Linearisation(cost, residual, jacobian, penalty)

    def solve_linear(self, theta: Array, linear: list[int]) -> tuple[Array, Array]:
        """Set the linear parameters of each candidate to their best. Return it and its cost."""
        theta, costs = theta.copy(), np.empty(len(theta))
        size = max(POINTS_PER_BATCH // self.target.size, 1)
        for start in range(0, len(theta), size):
            run = slice(start, start + size)
            point = self._weighted(theta[run], *self._in_linear(theta[run], linear))
            sound = np.isfinite(point.cost)
            if linear:
                jacobian = point.jacobian
                sound &= np.isfinite(np.einsum("bpn,bpn->b", jacobian, jacobian))
                jacobian[~sound], point.residual[~sound] = 0.0, 0.0
                penalty = point.penalty and (
                    point.penalty[0][:, linear],
                    point.penalty[1][:, linear],
                )
                step = gauss_newton_step(
                    Linearisation(point.cost, point.residual, jacobian, penalty)
                )[0]
                theta[run, linear] += step
                left = point.residual - (step[:, None] @ jacobian)[:, 0]
                point.cost = np.einsum("bn,bn->b", left, left)
                point.cost += prior_penalty(self.priors, theta[run])[0]
            costs[run] = np.where(sound & np.isfinite(point.cost), point.cost, np.inf)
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
