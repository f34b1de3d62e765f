"""What the least-squares methods share: no population, no default priors, and chi-square."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from eivppl.errors import FitError
from eivppl.inference.choice.smoothness import baseline_priors
from eivppl.inference.start.expansion import unidentified
from eivppl.inference.start.least_squares import prior_penalty
from eivppl.inference.start.search import Search, given_start, theta_box
from eivppl.methods.base import not_identified
from eivppl.methods.least_squares.held_sds import check_positive, true_values, with_held_sds
from eivppl.model.noise.channel import Channel
from eivppl.model.parameters.priors import Uniform
from eivppl.model.population.mixture import Population
from eivppl.model.problem import Problem
from eivppl.model.rows import Conditional, Model
from eivppl.model.terms import Terms
from eivppl.numerics.arrays import Array, Indices, finite_or
from eivppl.numerics.least_squares import Linearisation, Solution, minimise, stack_outputs
from eivppl.numerics.qr import standard_axes
from eivppl.results.fit import Fit

ITERATIONS = 500
# With this many rows, a good fit from the user's start is taken without a search for a better.
CONVINCING_ROWS = 300
# Weights have settled once no sd changes by more than this share.
REWEIGHTINGS, SETTLED = 200, 1e-6

type Evaluate = Callable[[Array, Indices], Linearisation]


class LeastSquares:
    """A problem as least squares sees it.

    Attributes
    ----------
    stated, model : Model
        With a flat population. In the second each `Sd` is held still, and its factor is a level.
    levels : dict
        The noise levels that weight the rows: from replicates, or from the residuals.
    from_residuals : list of str
        The levels that no replicates speak of.
    """

    def __init__(self, problem: Problem, ignore_input_noise: bool) -> None:
        self.problem, self.priors, self.box = problem, baseline_priors(problem), theta_box(problem)
        outputs = problem.model.outputs
        if ignore_input_noise:
            for channel in outputs.channels:
                _refuse_exact_rows(problem, channel.name)
            outputs = outputs.apart_from_inputs()
        # An sx that only a prior speaks of is not estimated here.
        inputs = tuple(c if c.pooled_level else c.as_stated() for c in problem.model.inputs)
        self.stated = replace(
            problem.model, population=Population(), inputs=inputs, outputs=outputs
        )
        self.model = with_held_sds(self.stated)
        pooled = self._pooled_levels()
        guesses = {c.level: c.spread / 10 / np.mean(c.sd) for c in self._outputs if c.level}
        self.levels = guesses | pooled
        self.from_residuals = [name for name in guesses if name not in pooled]
        self.has_chi_square = all(channel.quadratic for channel in outputs.channels)
        # A prior from the user counts as one more measurement, unless it is only a pair of bounds.
        self.measurements = {
            i: prior
            for i, name in enumerate(self.model.curve.parameters)
            if (prior := problem.constraints.priors.get(name)) and not isinstance(prior, Uniform)
        }
        self.freedom = (
            problem.observations + len(self.measurements) - len(self.model.curve.parameters)
        )

    @property
    def _outputs(self) -> tuple[Channel, ...]:
        return self.model.outputs.channels

    def _replicated(self, level: str) -> tuple[float, float]:
        """Return the squares and the degrees of freedom within the replicates at one level."""
        own = [channel for channel in self.model.channels if channel.level == level]
        return sum(np.sum(c.within) for c in own), sum(np.sum(c.replicates - 1) for c in own)

    def _pooled_levels(self) -> dict[str, float]:
        sums = {level: self._replicated(level) for level in self.model.levels}
        return {
            name: float(np.sqrt(total / count)) for name, (total, count) in sums.items() if total
        }

    def at(self, theta: Array, model: Model | None = None) -> Conditional:
        """Return the conditional for θ of shape (batch, parameters)."""
        layout = self.model.layout
        coordinates = np.empty((layout.size, len(theta), 1))
        coordinates[layout.theta, :, 0] = theta.T
        for name, level in self.levels.items():
            coordinates[layout.index[name]] = np.log(level)
        return (model or self.model).at(coordinates)

    def terms(self, theta: Array, z: Array | None, in_theta: bool = False) -> Terms:
        """Return the outputs' terms with the true inputs at z, or as measured."""
        return self.at(theta).terms(np.zeros(len(self.model.inputs)) if z is None else z, in_theta)

    def penalised(
        self, theta: Array, cost: Array, residual: Array, jacobian: Array
    ) -> Linearisation:
        extra, penalty = prior_penalty(self.priors, theta)
        return Linearisation(cost + extra, residual, jacobian, penalty)

    def known_inputs(self, z: Array | None = None, emphasis: Array | None = None) -> Evaluate:
        """Return least squares with the true inputs at z (inputs, batch, rows), or as measured.

        A z with a batch of one serves every member.
        """

        def evaluate(theta: Array, members: Indices) -> Linearisation:
            weights = 1.0 if emphasis is None else emphasis[members]
            own = z if z is None or z.shape[1] == 1 else z[:, members]
            terms = self.terms(theta, own, in_theta=True)
            residual, jacobian = stack_outputs(*terms.least_squares(weights))
            if self.has_chi_square:
                cost = np.einsum("bn,bn->b", residual, residual)
            else:
                cost = (terms.deviance() * weights).sum(axis=1)
            return self.penalised(theta, cost, residual, jacobian)

        return evaluate

    def point(self, theta: Array, z: Array | None = None) -> Linearisation:
        """Linearise `known_inputs` at one θ, of shape (1, parameters)."""
        return self.known_inputs(z)(theta, np.arange(1))

    def solve(self, evaluate: Evaluate, starts: Array, tolerance: float) -> Solution:
        return minimise(evaluate, starts, self.box, tolerance, ITERATIONS)

    def best(
        self, make: Callable[[], Evaluate], more: Callable[[Search], Array], tolerance: float
    ) -> Solution:
        """Solve from the user's start if that is convincing, or else from the starts in `more`."""
        given = given_start(self.problem)
        if not np.isnan(given).any() and self.model.rows >= CONVINCING_ROWS:
            solution = self.solve(make(), given[None], tolerance)
            plausible = solution.cost[0] < self.freedom + 5 * np.sqrt(2 * self.freedom)
            if solution.converged[0] and plausible and not self.from_residuals:
                return solution
        solution = self.solve(make(), more(Search(self.problem)), tolerance)
        # The first start is the preferred one, and keeps its place in a tie.
        best = int(np.argmax(solution.cost <= solution.cost.min() * (1 + 1e-6) + 1e-12))
        return replace(
            solution,
            theta=solution.theta[[best]],
            cost=solution.cost[[best]],
            converged=solution.converged[[best]],
        )

    def naive(self, tolerance: float, z: Array | None = None) -> Solution:
        """Fit with the inputs taken as exact, and estimate any unknown sy from the residuals."""
        evaluate = self.known_inputs(z)

        def refit(theta: Array) -> Solution:
            return self._with_levels(self.solve(evaluate, theta, tolerance), z, tolerance)

        solution = self.best(lambda: evaluate, Search.optima, tolerance)
        solution = self._with_levels(solution, z, tolerance)
        if any(channel.varies for channel in self.stated.outputs.channels):
            return self.reweighted(solution, refit, lambda theta: None)
        return solution

    def reweighted(
        self,
        solution: Solution,
        refit: Callable[[Array], Solution],
        offsets: Callable[[Array], Array | None],
    ) -> Solution:
        """Take each `Sd` at the fitted values and `refit`, until the weights settle.

        `offsets` gives the z that goes with a θ, or None for the measured inputs.
        """
        for _ in range(REWEIGHTINGS):
            if not np.isfinite(solution.cost[0]):
                return solution
            before = self._log_sds()
            true = true_values(self.stated, solution.theta, offsets(solution.theta))
            self.model = with_held_sds(self.stated, true)
            self.levels |= self._pooled_levels()
            solution = refit(solution.theta)
            if settled := np.abs(self._log_sds() - before).max() < SETTLED:
                break
        check_positive(self.problem, self.stated, true)
        if settled:
            return solution
        raise FitError(
            "the weights from Sd did not settle, as when an sd nearly vanishes at a fitted value; "
            "add a floor to it, or use the default method"
        )

    def _log_sds(self) -> Array:
        return np.log(np.hstack([channel.noise_sd(self.levels) for channel in self.model.channels]))

    def _with_levels(self, solution: Solution, z: Array | None, tolerance: float) -> Solution:
        # One output's level only matters against a prior or another output.
        coupled = bool(self.priors) or len(self.model.outputs.channels) > 1
        for _ in range(20 if self.from_residuals else 0):
            if self._update_levels(solution.theta, z) < 1e-4 or not coupled:
                break
            solution = self.solve(self.known_inputs(z), solution.theta, tolerance)
        return solution

    def _update_levels(self, theta: Array, z: Array | None) -> float:
        """Set each unknown sy to its residual sd, and return the largest relative change."""
        f = self.terms(theta, z).f[:, 0]
        change = 0.0
        for name in self.from_residuals:
            own = [
                ((c.observed - f[j]) / c.sd)[slice(None) if c.present is None else c.present]
                for j, c in enumerate(self._outputs)
                if c.level == name
            ]
            residual = np.concatenate(own)
            left = len(residual) - self._fitted(theta, z) * len(own) / len(f)
            change = max(change, self.set_level(name, residual @ residual, left))
        return change

    def set_level(self, name: str, squares: float, left: float) -> float:
        """Set a level from the squares at a level of 1, and return its relative change."""
        level, before = float(np.sqrt(squares / max(left, 1))), self.levels[name]
        if left < 1 and self.model.policy.interpolates:
            # The curve all but passes through the rows, and a lower sy would only help it to.
            level = max(level, before)
        if np.isfinite(level):
            least = min(c.spread / np.mean(c.sd) for c in self._outputs if c.level == name)
            self.levels[name] = max(level, 1e-16 * least)
        return abs(self.levels[name] / before - 1)

    def rescale(self, name: str, point: Linearisation) -> None:
        """Set the level that all the sds share, so that the reduced chi-square is 1."""
        fitted = _effective_parameters(point) if self.priors else point.jacobian.shape[1]
        squares = self.levels[name] ** 2 * float(point.residual[0] @ point.residual[0])
        self.set_level(name, squares, self.problem.observations - fitted)

    def _fitted(self, theta: Array, z: Array | None) -> float:
        """Count the parameters that the data determine, which is all of them without priors."""
        if not self.priors:
            return float(theta.shape[1])
        return _effective_parameters(self.point(theta, z))

    def excess_curvature(self, theta: Array, z: Array | None, jacobian: Array) -> Array:
        """Return what the laws' own curvature adds to J Jᵀ, given J (batch, axes, points)."""
        terms = self.terms(theta, z)
        each = zip(terms.curvatures, terms.weights, terms.locations, strict=True)
        shares = [curvature / weight + 0 * location for curvature, weight, location in each]
        excess = finite_or(np.concatenate(shares, axis=-1), 1.0) - 1
        return np.asarray(jacobian * excess[:, None] @ jacobian.mT)

    def naive_result(self, solution: Solution) -> Fit:
        """Return the fit at the measured inputs, with a covariance from the laws' own curvature.

        The weights of Student's t, which least squares iterates with, would overstate it.
        """
        point, block = self.point(solution.theta), self.model.layout.theta
        fit = self.result(solution, point)
        root = fit.root[block, block]
        excess = self.excess_curvature(solution.theta, None, root.T @ point.jacobian)[0]
        curvatures, axes = np.linalg.eigh(np.eye(len(root)) + finite_or(excess, 0.0))
        fit.root[block, block] = root @ axes / np.sqrt(np.abs(curvatures)) @ axes.T
        return fit

    def result(self, solution: Solution, point: Linearisation) -> Fit:
        """Return the fit at a solution, with the Gauss-Newton covariance."""
        theta, jacobian = solution.theta[0], point.jacobian[0]
        if not np.isfinite(point.cost[0]):
            raise FitError(self._undefined(point))
        layout = self.model.layout
        whole = np.zeros((layout.size, layout.size))
        whole[layout.theta, layout.theta] = _root(point)
        for name in layout.levels:
            degrees = self._replicated(name)[1] or max(self.freedom, 1)
            whole[layout.index[name], layout.index[name]] = (2 * degrees) ** -0.5
        statistics = {"iterations": float(solution.iterations)}
        if self.has_chi_square:
            chi_square = float(point.cost[0] - np.sum(prior_penalty(self.priors, theta[None])[0]))
            chi_square += sum(
                prior.deviation(theta[i]) ** 2 for i, prior in self.measurements.items()
            )
            freedom = float(self.freedom)
            if not self.model.meaningful:
                freedom = self.problem.observations - _effective_parameters(point)
            statistics |= {"chi_square": chi_square, "degrees_of_freedom": freedom}
            if freedom > 0:
                statistics["reduced_chi_square"] = chi_square / freedom
        failure = not_identified(self.model, unidentified(self.model, jacobian, self.priors))
        if not (failure or solution.converged[0] or not self.model.meaningful):
            # Restored inputs can drift apart and hide that the measured ones do not fix θ.
            measured = finite_or(self.point(theta[None]).jacobian[0], 0.0)
            failure = not_identified(self.model, unidentified(self.model, measured, self.priors))
            failure = failure or "least squares did not converge; try start= or bounds="
        return Fit(
            self.problem,
            self.stated,
            self.at(theta[None]).coordinates[:, 0, 0],
            whole,
            absorbs_input_noise=self.model.outputs.residual_noise,
            statistics=statistics,
            notes=tuple(_unused(self.problem, self.levels)),
            failure=failure,
        )

    def _undefined(self, point: Linearisation) -> str:
        bad = ~np.isfinite(point.residual[0]).reshape(-1, self.model.rows).all(axis=0)
        if not bad.any():
            return "the curve overflows at every start value; give start="
        where = self.problem.sources.table.row_labels(self.model.labels[bad])
        return f"the curve is undefined at the input of {where}; the default method allows for that"


def _root(point: Linearisation) -> Array:
    """Return a square root of θ's Gauss-Newton covariance."""
    return standard_axes(point.jacobian[0], point.penalty and point.penalty[1][0])[0]


def _effective_parameters(point: Linearisation) -> float:
    return float(np.sum((_root(point).T @ point.jacobian[0]) ** 2))


def corrected(fit: Fit, theta: Array, spread: Array) -> Fit:
    """Return a least-squares fit with another θ, whose covariance is spread × spreadᵀ."""
    coordinates, root, block = fit.coordinates.copy(), fit.root.copy(), fit.model.layout.theta
    triangle = np.linalg.qr(spread.T, mode="r").T
    coordinates[block] = theta
    root[block, block] = np.pad(triangle, [(0, 0), (0, len(theta) - triangle.shape[1])])
    notes = ("Here sy is the residual sd, which includes what input noise adds.",)
    estimated = any(channel.estimated for channel in fit.model.outputs.channels)
    return replace(
        fit,
        coordinates=coordinates,
        root=root,
        statistics={},
        notes=fit.notes + notes * estimated,
    )


def _refuse_exact_rows(problem: Problem, output: str) -> None:
    reading = problem.readings[output]
    if reading.sharp is not None:
        problem.sources.refuse(
            reading.sharp & reading.seen & (reading.side is None or reading.side == 0),
            f"least squares would give an infinite weight to {output}, whose sd is zero",
            "The default method and odr allow for the noise on the inputs there.",
        )


def _unused(problem: Problem, levels: Mapping[str, float]) -> list[str]:
    stated = {
        "scatter=True": any(problem.scatter.values()),
        "the population": problem.options["population"] != "auto" and problem.population,
        "priors and bounds on noise levels": any(n in problem.constraints.bounds for n in levels),
    }
    unused = [name for name, given in stated.items() if given]
    return [f"This method keeps its textbook form, without {' or '.join(unused)}."] * bool(unused)
