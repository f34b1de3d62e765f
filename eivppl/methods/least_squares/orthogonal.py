"""The sum of squares in x and y together, as least squares in θ alone."""

from dataclasses import dataclass

import numpy as np

from eivppl.methods.least_squares.weighted import LeastSquares
from eivppl.model.laplace import conditional_mode
from eivppl.model.rows import Conditional, Model
from eivppl.numerics.arrays import Array, Indices, Mask, finite_or, total
from eivppl.numerics.gaussian import Gaussian, cholesky, dot, solve_lower
from eivppl.numerics.least_squares import Linearisation, stack_outputs

INNER_ITERATIONS = 30
STUCK = 1e-4
MANY_ROWS = 500


@dataclass(frozen=True)
class Projection:
    """The problem linearised at some θ and z, with z then eliminated. All have a batch axis first.

    Attributes
    ----------
    influence : array
        Of shape (batch, inputs, outputs, rows): the best z is this times the residuals.
    anchor : array or None
        The z of rows that cannot move, and 0 in the others.
    slack : array
        What moving z alone would still gain.
    """

    z: Array
    cost: Array
    residual: Array
    jacobian: Array
    influence: Array | None = None
    anchor: Array | None = None
    slack: Array | float = 0.0


def _squares(parts: list[Array]) -> Array:
    return np.asarray(total([np.vecdot(part, part) for part in parts]))


def _lagging(projection: Projection) -> Mask:
    """Return the rows worth solving for: all of a few, or those furthest from their best z."""
    assert projection.influence is not None
    batch, _, outputs, rows = projection.influence.shape
    if rows < MANY_ROWS:
        return np.ones(rows, dtype=bool)
    best = (projection.influence * projection.residual.reshape(batch, 1, outputs, rows)).sum(axis=2)
    gaps = ((best - projection.z) ** 2).sum(axis=1).max(axis=0)
    return np.asarray(~(gaps < np.mean(finite_or(gaps, 0.0))))


class JointCost:
    """Evaluates the cost for `minimise`, and carries each start's true inputs along with its θ.

    A step in θ brings the step in z that the same linearisation gives (Snoussi et al., eq. 10).
    Only if that leaves z behind are the rows solved for one by one, which cannot raise the cost.
    """

    def __init__(self, squares: LeastSquares, model: Model) -> None:
        self.squares, self.model = squares, model
        self.best: dict[int, tuple[float, Array, Projection, int]] = {}

    def restart(self) -> "JointCost":
        self.best = {}
        return self

    def __call__(self, theta: Array, members: Indices) -> Linearisation:
        conditional, starts = self.squares.at(theta, self.model), members.tolist()
        before = np.array([self.best[m][0] if m in self.best else np.inf for m in starts])
        z = np.stack([self.predicted(m, t) for m, t in zip(starts, theta, strict=True)], axis=1)
        projection = self.project(conditional, z)
        point = self.linearisation(theta, projection)
        keeping_up = point.slack < 0.3 * (before - point.cost) + 1e-12 * point.cost
        if len(z) and projection.influence is not None and not keeping_up.all():
            lagging = _lagging(projection)
            rows = np.flatnonzero(lagging)
            z[..., rows] = self.solved(conditional.take(rows), z[..., rows])
            projection = self.project(conditional, z, lagging)
            point = self.linearisation(theta, projection)
        for i, member in enumerate(starts):
            if point.cost[i] < before[i]:
                self.best[member] = point.cost[i], theta[i].copy(), projection, i
        return point

    def linearisation(self, theta: Array, projection: Projection) -> Linearisation:
        point = self.squares.penalised(
            theta, projection.cost, projection.residual, projection.jacobian
        )
        point.slack = projection.slack
        return point

    def predicted(self, member: int, theta: Array) -> Array:
        """Return the z, (inputs, rows), that a start's best linearisation gives for this θ."""
        if member not in self.best:
            return np.zeros((len(self.model.inputs), self.model.rows))
        _, old, projection, i = self.best[member]
        if projection.influence is None:
            return np.asarray(projection.z[i])
        residual = projection.residual[i] - (theta - old) @ projection.jacobian[i]
        influence = projection.influence[i]
        z = (influence * residual.reshape(influence.shape[1:])).sum(axis=1)
        return np.asarray(z if projection.anchor is None else z + projection.anchor[i])

    def solved(self, conditional: Conditional, z: Array) -> Array:
        sds = [np.sqrt(law.least_precision) for law in conditional.input_laws]
        base = Gaussian((0.0,) * len(sds), tuple((*[0.0] * i, sd) for i, sd in enumerate(sds)))
        # A row that the joint step has thrown further than its measurement begins again there.
        home = np.zeros(z.shape)
        z = np.where(conditional.log_density(z) >= conditional.log_density(home), z, home)
        return conditional_mode(conditional, base, z, 1e-9, INNER_ITERATIONS)[0]

    def project(self, conditional: Conditional, z: Array, solved: Mask | None = None) -> Projection:
        terms = conditional.terms(z, in_theta=True, in_z=True)
        columns, jacobians = terms.in_z, terms.in_theta
        spreads = [law.weight(z[i]) ** -0.5 for i, law in enumerate(conditional.input_laws)]
        inputs = [z[i] / spread for i, spread in enumerate(spreads)]
        roots, misses = [np.sqrt(weight) for weight in terms.weights], terms.deviations
        cost = _squares([*inputs, *misses])
        # Eliminating z leaves each row's residuals with the covariance I + G Gᵀ.
        gains = [
            [column[j] * (root * spread) for column, spread in zip(columns, spreads, strict=True)]
            for j, root in enumerate(roots)
        ]
        anchor, movable = None, cost
        if solved is not None:
            # A solved row that is still pulled on sits at a kink, or where the curve's domain ends.
            pulls = [
                dot(misses, [own[i] for own in gains]) - value for i, value in enumerate(inputs)
            ]
            steepness = 1 + total(dot(own, own) for own in gains)
            stuck = dot(pulls, pulls) > STUCK * steepness
            stuck &= solved
            gains = [[np.where(stuck, 0.0, gain) for gain in own] for own in gains]
            anchor, inputs = (z * stuck).swapaxes(0, 1), [value * ~stuck for value in inputs]
            movable = _squares([*inputs, *misses])
        factor = cholesky(
            [[dot(own, gains[k]) + (k == j) for k in range(j + 1)] for j, own in enumerate(gains)]
        )
        misses = [miss + dot(own, inputs) for miss, own in zip(misses, gains, strict=True)]
        weighted = solve_lower(factor, [jacobians[j] * root for j, root in enumerate(roots)])
        influence = np.empty((len(cost), len(z), len(roots), self.model.rows))
        for i, spread in enumerate(spreads):
            for j, gain in enumerate(solve_lower(factor, [own[i] for own in gains])):
                np.multiply(gain, spread, out=influence[:, i, j])
        residual, jacobian = stack_outputs(solve_lower(factor, misses), weighted)
        slack = np.maximum(movable - _squares([residual]), 0.0)
        return Projection(z.swapaxes(0, 1), cost, residual, jacobian, influence, anchor, slack)

    def at_solution(self, theta: Array) -> tuple[Linearisation, Array]:
        """Return the linearisation at θ, (1, parameters), and z with its sd given θ."""
        nearest = min(self.best, key=lambda m: np.abs(self.best[m][1] - theta[0]).sum(), default=0)
        conditional = self.squares.at(theta)
        projection = self.project(conditional, self.predicted(nearest, theta[0])[:, None])
        if nearest in self.best and not projection.cost[0] <= self.best[nearest][0] * (1 + 1e-9):
            _, _, last, i = self.best[nearest]
            projection = self.project(
                conditional, last.z[i][:, None], np.ones(self.model.rows, dtype=bool)
            )
        z = projection.z[0]
        variance = np.empty(z.shape)
        for i, law in enumerate(conditional.input_laws):
            variance[i] = 1 / law.weight(z[i])
        if projection.influence is not None:
            variance -= (projection.influence[0] ** 2).sum(axis=1)
        return self.linearisation(theta, projection), np.array([z, np.sqrt(np.abs(variance))])


class CorrelatedRowsCost(JointCost):
    """The same with dense matrices, for errors that are correlated between rows."""

    def __init__(self, squares: LeastSquares, model: Model) -> None:
        super().__init__(squares, model)
        used = np.ix_(model.labels, model.labels)

        def covariance(name: str, sd: Array) -> Array:
            stated = squares.problem.covariances.get(name)
            return np.diag(sd**2 + np.zeros(model.rows)) if stated is None else stated[used]

        output = model.outputs.channels[0]
        self.output_covariance = covariance(output.name, output.sd)
        self.correlations = []
        for channel, scale in zip(model.inputs, model.curve.scales, strict=True):
            unit = np.where(scale > 0, scale, 1.0)
            self.correlations.append(covariance(channel.name, scale) / np.outer(unit, unit))

    def project(self, conditional: Conditional, z: Array, solved: Mask | None = None) -> Projection:
        members = map(self.model.at, conditional.coordinates[..., 0].T)
        each = [self._one(member, z[:, b]) for b, member in enumerate(members)]
        return Projection(*map(np.array, zip(*each, strict=True)))

    def _one(self, conditional: Conditional, z: Array) -> tuple[Array, float, Array, Array]:
        from scipy.linalg import cho_solve, solve_triangular

        (law,) = conditional.outputs.laws
        for _ in range(4 * INNER_ITERATIONS):
            terms = conditional.terms(z, in_z=True)
            slopes = [column[0] for column in terms.in_z]
            miss = terms.deviations[0] * law.sd + dot(slopes, z)
            if not np.isfinite(miss).all():
                break
            carried = (np.outer(g, g) * c for g, c in zip(slopes, self.correlations, strict=True))
            try:
                factor = np.linalg.cholesky(self.output_covariance + total(carried))
            except np.linalg.LinAlgError:
                break
            pull = cho_solve((factor, True), miss)
            moved = np.array(
                [c @ (g * pull) for g, c in zip(slopes, self.correlations, strict=True)]
            )
            change, z = np.abs(moved.reshape(z.shape) - z).max(initial=0.0), moved.reshape(z.shape)
            if change < 1e-6:
                jacobian = conditional.terms(z, in_theta=True).in_theta[0]
                both = solve_triangular(factor, np.vstack([miss, jacobian]).T, lower=True).T
                return z, float(both[0] @ both[0]), both[0], both[1:]
        return z, np.inf, miss, np.zeros((len(conditional.theta), len(miss)))
