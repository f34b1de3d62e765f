"""Joint maximum likelihood over θ and the true inputs: ODR, Deming, York and ISO 6143."""

from dataclasses import dataclass, replace

import numpy as np

from eivppl.errors import InputError
from eivppl.marginal.laplace import conditional_mode
from eivppl.marginal.likelihood import representative_rows
from eivppl.methods.base import Method, Progress
from eivppl.methods.textbook import Textbook, stack_outputs
from eivppl.model.density import Conditional, Model
from eivppl.model.problem import Problem
from eivppl.numerics.arrays import Array, Indices, finite_or, total
from eivppl.numerics.gaussian import Gaussian, cholesky, dot, solve_lower
from eivppl.numerics.least_squares import Linearisation, minimise
from eivppl.resolve.start import Search
from eivppl.results.fit import Fit

# Within about 3e-6 standard errors of the minimum.
TOLERANCE = 1e-11
INNER_ITERATIONS = 30
SEARCH_ROWS = 160


@dataclass(frozen=True)
class ODR(Method):
    """Minimise the weighted squares in x and y together (Snoussi et al., eq. 5 to 11).

    The true inputs are solved for at each θ, so every step can be checked against the true cost.
    Standard errors are the Gauss-Newton ones, with the stated sds taken as absolute. An unknown
    sy is the naive fit's residual sd, and an unknown sx is pooled from its replicates.
    """

    refuses = (
        "limits on an input",
        "limits on an output",
        "Student-t noise",
        "a binary or count response",
        "an sx known only through a prior",
    )

    def check(self, problem: Problem) -> None:
        super().check(problem)
        model = problem.model
        simple = all(c.gaussian and not c.logarithmic and not c.level for c in model.channels)
        if problem.covariances and not (
            simple
            and len(model.outputs.channels) == 1
            and not (
                model.outputs.with_inputs or problem.units.grouped or problem.sources.replicates
            )
        ):
            raise InputError(
                "a covariance between rows needs one output and stated, symmetric, absolute "
                "errors, with no rho and no replicates"
            )

    def run(self, problem: Problem, rng: np.random.Generator, progress: Progress) -> Fit:
        book = Textbook(problem, ignore_input_noise=False)
        notes: tuple[str, ...] = ()
        if book.from_residuals:
            plain = Textbook(problem, ignore_input_noise=True)
            plain.naive(1e-8)
            book.levels, book.from_residuals = plain.levels, []
            notes = ("ODR cannot estimate sy, so it used the residual sd of the naive fit.",)
        kind = _CorrelatedRows if problem.covariances else _Rows
        rows = kind(book, book.model)
        solution = book.best(rows.restart, lambda search: _starts(book, search), TOLERANCE)
        rows.keep_best()
        fit = book.result(solution, rows(solution.theta, np.arange(1)))
        return replace(fit, offsets=rows.offsets(solution.theta), notes=(*fit.notes, *notes))


def _starts(book: Textbook, search: Search) -> Array:
    """Return the least-squares optima, and any better minimum that a sample of rows shows.

    Where the sds differ from row to row, even a straight line can have two minima.
    """
    optima, problem = search.optima(), book.problem
    uneven = any(
        np.ndim(sd) for sd in (*book.model.curve.scales, *(c.sd for c in book.model.channels))
    )
    if not (uneven and book.model.inputs and problem.curve.identified) or problem.curve.periodic:
        return optima
    starts = np.vstack([optima, search.subset_fits(optima[0], 16)])
    sample = book.model.take(representative_rows(book.model, SEARCH_ROWS))
    trial = minimise(_Rows(book, sample).restart(), starts, book.box, 1e-3, 25)
    best = trial.cost.argmin()
    if trial.cost[best] > trial.cost[: len(optima)].min() - 0.01:
        return optima
    return np.vstack([optima, trial.theta[best]])


class _Rows:
    """The cost as a function of θ alone. It remembers each start's best z, to begin from."""

    def __init__(self, book: Textbook, model: Model) -> None:
        self.book, self.model = book, model
        self.restart()

    def restart(self) -> "_Rows":
        self.z, self.cost = np.zeros((len(self.model.inputs), 0, self.model.rows)), np.zeros(0)
        return self

    def keep_best(self) -> None:
        best = [int(np.argmax(self.cost <= self.cost.min() * (1 + 1e-6) + 1e-12))]
        self.z, self.cost = self.z[:, best], np.full(1, np.inf)

    def __call__(self, theta: Array, members: Indices) -> Linearisation:
        if not len(self.cost):
            self.z = np.zeros((len(self.z), len(theta), self.model.rows))
            self.cost = np.full(len(theta), np.inf)
        z, cost, residual, jacobian = self.project(
            self.book.at(theta, self.model), self.z[:, members]
        )
        point = self.book.penalised(theta, cost, residual, jacobian)
        better = point.cost < self.cost[members]
        self.z[:, members[better]], self.cost[members[better]] = z[:, better], point.cost[better]
        return point

    def project(self, conditional: Conditional, z: Array) -> tuple[Array, Array, Array, Array]:
        """Solve for z. Return it, the cost, and the least squares in θ that is left."""
        curve, outputs = self.model.curve, conditional.outputs
        if len(z):
            z = conditional_mode(conditional, self.base(conditional), z, 1e-7, INNER_ITERATIONS)[0]
        f, slopes = curve.slopes(z, conditional.theta)
        locations, columns = outputs.locate(f, z), outputs.slopes(finite_or(slopes, 0.0))
        jacobians = outputs.propagate(finite_or(curve.jacobian(z, conditional.theta)[1], 0.0))
        spreads = [law.weight(z[i]) ** -0.5 for i, law in enumerate(conditional.input_laws)]
        inputs = [z[i] / spread for i, spread in enumerate(spreads)]
        roots = [np.sqrt(law.weight(locations[j])) for j, law in enumerate(outputs.laws)]
        misses = [(law.observed - locations[j]) * roots[j] for j, law in enumerate(outputs.laws)]
        cost = (dot(inputs, inputs) + dot(misses, misses)).sum(axis=-1)
        # Eliminating z leaves each row's residuals with the covariance I + G Gᵀ.
        gains = [
            [column[j] * (root * spread) for column, spread in zip(columns, spreads, strict=True)]
            for j, root in enumerate(roots)
        ]
        factor = cholesky(
            [[dot(own, gains[k]) + (k == j) for k in range(j + 1)] for j, own in enumerate(gains)]
        )
        residuals = solve_lower(
            factor, [miss + dot(g, inputs) for miss, g in zip(misses, gains, strict=True)]
        )
        weighted = solve_lower(factor, [jacobians[j] * root for j, root in enumerate(roots)])
        return z, cost, *stack_outputs(residuals, weighted)

    def base(self, conditional: Conditional) -> Gaussian:
        sds = [np.sqrt(law.least_precision) for law in conditional.input_laws]
        return Gaussian((0.0,) * len(sds), tuple((*[0.0] * i, sd) for i, sd in enumerate(sds)))

    def offsets(self, theta: Array) -> Array | None:
        """Return z at the solution, and its sd with θ held there."""
        if not len(self.z):
            return None
        conditional = self.book.at(theta)
        root = conditional.linearise(self.z, self.base(conditional))[0].root
        columns = [solve_lower(root, unit) for unit in np.eye(len(root))]
        return np.array([self.z, [np.sqrt(dot(c, c)) + 0 * self.z[0] for c in columns]])[:, :, 0]


class _CorrelatedRows(_Rows):
    """The same with dense matrices, for errors that are correlated between rows."""

    def __init__(self, book: Textbook, model: Model) -> None:
        super().__init__(book, model)
        used = np.ix_(model.labels, model.labels)

        def covariance(name: str, sd: Array) -> Array:
            stated = book.problem.covariances.get(name)
            return np.diag(sd**2 + np.zeros(model.rows)) if stated is None else stated[used]

        output = model.outputs.channels[0]
        self.output_covariance = covariance(output.name, output.sd)
        self.correlations = []
        for channel, scale in zip(model.inputs, model.curve.scales, strict=True):
            unit = np.where(scale > 0, scale, 1.0)
            self.correlations.append(covariance(channel.name, scale) / np.outer(unit, unit))

    def project(self, conditional: Conditional, z: Array) -> tuple[Array, Array, Array, Array]:
        solved = [self._one(theta, z[:, b]) for b, theta in enumerate(conditional.theta[..., 0].T)]
        offsets, costs, residuals, jacobians = map(np.array, zip(*solved, strict=True))
        return offsets.swapaxes(0, 1), costs, residuals, jacobians

    def _one(self, theta: Array, z: Array) -> tuple[Array, float, Array, Array]:
        from scipy.linalg import cho_solve, solve_triangular

        curve, observed = self.model.curve, self.model.outputs.channels[0].observed
        for _ in range(4 * INNER_ITERATIONS):
            f, slopes = (value[0] for value in curve.slopes(z, theta))
            miss = observed - f + (slopes * z).sum(axis=0)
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
                jacobian = finite_or(curve.jacobian(z, theta)[1][0], 0.0)
                both = solve_triangular(factor, np.vstack([miss, jacobian]).T, lower=True).T
                return z, float(both[0] @ both[0]), both[0], both[1:]
        return z, np.inf, miss, np.zeros((len(theta), len(miss)))
